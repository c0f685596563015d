//! Makes a function's large sizes small.
//!
//! Tracing bakes sizes into a body: the depth of a one-hot, the count of a loop, `height - 2`. So each
//! constant that is a size, or follows from sizes in a usual way, shrinks with them. If a larger
//! integer is left over, the small body may not be a faithful model of the real one.

use std::cell::Cell;
use std::collections::HashMap;

use crate::frontend::lower::stablehlo::RESULT_SHAPE;
use crate::ir::source::{Attr, Attrs, Name, Node};
use crate::ir::{Dim, Tensor};
use crate::support::diagnostic::Result;
use crate::support::limits::MAX_RANK;

/// Integers up to this are taken to mean themselves.
const MAX_PLAIN: i64 = 8;

/// Sizes up to this stay as they are, and larger ones come to lie between the two.
const MAX_KEPT: i64 = 12;

/// From here on, an integer stands for "no limit".
const UNBOUNDED: i64 = 1 << 30;

/// A constant with more elements is data, and not a list of sizes.
const MAX_SIZES: i64 = 2 * MAX_RANK as i64;

#[derive(Default)]
pub struct Shrinking {
    /// What stands for each of the probe's sizes.
    pub sizes: Vec<i64>,
    /// Each fixed size, with what stands for it.
    pairs: Vec<[i64; 2]>,
    numbers: HashMap<i64, i64>,
    left_over: Cell<bool>,
    cut_data: Cell<bool>,
}

impl Shrinking {
    /// Only picks the sizes that the call leaves dynamic.
    pub fn of_dynamic_sizes(sizes: &[Dim]) -> Self {
        let sizes = (0..).zip(sizes).map(|(at, size)| size.fixed().unwrap_or(3 + at % 4 * 2));
        Self { sizes: sizes.collect(), ..Self::default() }
    }

    pub fn new(given: &[Dim]) -> Self {
        let mut shrinking = Self::of_dynamic_sizes(given);
        let mut pairs: Vec<[i64; 2]> = Vec::new();
        for (size, _) in
            shrinking.sizes.iter_mut().zip(given).filter(|(_, given)| given.fixed().is_some())
        {
            let (real, shrunk) =
                (*size, pairs.iter().filter(|[real, small]| real != small).count() as i64);
            let same = pairs.iter().find(|pair| pair[0] == real).map(|pair| pair[1]);
            *size = same.unwrap_or(if real <= MAX_KEPT {
                real
            } else {
                MAX_PLAIN + 1 + shrunk % (MAX_KEPT - MAX_PLAIN)
            });
            pairs.push([real, *size]);
        }
        if pairs.iter().any(|[real, small]| real != small) {
            shrinking.numbers = derived_numbers(&pairs);
        }
        Self { pairs, ..shrinking }
    }

    pub fn changes_nothing(&self) -> bool {
        self.numbers.is_empty()
    }

    /// Whether every constant so far was either small or understood.
    pub fn was_faithful(&self) -> bool {
        !self.left_over.get()
    }

    /// Whether some constant's elements were left out, which the real body might treat otherwise.
    pub fn has_cut_data(&self) -> bool {
        self.cut_data.get()
    }

    /// The attributes of a node of the small body, unless they hold no sizes. StableHLO has sizes in attributes.
    pub fn attrs(&self, node: &Node) -> Result<Option<Attrs>> {
        const SIZES: [&str; 5] =
            ["value", RESULT_SHAPE, "slice_sizes", "start_indices", "limit_indices"];
        if &*node.op != "Const" && !node.op.starts_with("stablehlo.") {
            return Ok(None);
        }
        let entry = |(name, attr): (&Name, &Attr)| {
            Ok((
                name.clone(),
                if SIZES.contains(&&**name) { self.attr(attr)? } else { attr.clone() },
            ))
        };
        node.attrs.iter().map(entry).collect::<Result<_>>().map(Some)
    }

    fn attr(&self, attr: &Attr) -> Result<Attr> {
        Ok(match attr {
            _ if self.changes_nothing() => attr.clone(),
            Attr::Int(size) => Attr::Int(self.integer(*size)),
            Attr::List(items) => {
                Attr::List(items.iter().map(|item| self.attr(item)).collect::<Result<_>>()?)
            }
            Attr::Shape(Some(shape)) => Attr::Shape(Some(
                shape.iter().map(|dim| dim.map(|size| self.integer(size))).collect(),
            )),
            Attr::Tensor(tensor) => Attr::Tensor(self.constant(tensor)?),
            _ => attr.clone(),
        })
    }

    /// What stands for a constant of the body.
    fn constant(&self, tensor: &Tensor) -> Result<Tensor> {
        let dtype = tensor.dtype();
        if self.changes_nothing() || !dtype.is_number() {
            return Ok(tensor.clone());
        }
        if let Some(element) = tensor.splat_element().filter(|_| tensor.len() > 1) {
            let shape = Vec::from_iter(tensor.shape().iter().map(|&size| self.integer(size)));
            return self.constant(&element.reshape(&[])?)?.broadcast(&shape);
        }
        if let Some(corner) = self.corner(tensor) {
            self.cut_data.set(true);
            return corner.peek();
        }
        if tensor.len() > MAX_SIZES {
            self.left_over.set(true);
            return Ok(tensor.clone());
        }
        if dtype.is_integer() {
            return Tensor::from_ints(
                dtype,
                tensor.shape(),
                tensor.ints()?.into_iter().map(|x| self.integer(x)),
            );
        }
        let real = |x: f64| {
            self.numbers
                .get(&(x as i64))
                .filter(|_| x.fract() == 0.0)
                .map_or(x, |&small| small as f64)
        };
        Tensor::from_floats(dtype, tensor.shape(), tensor.floats()?.into_iter().map(real))
    }

    /// The start of data that lies along the probe's axes, such as a scale for each row.
    fn corner(&self, tensor: &Tensor) -> Option<Tensor> {
        let small = |&size: &i64| match self.pairs.iter().find(|pair| pair[0] == size) {
            Some(pair) => Some(pair[1]),
            None => (size <= MAX_PLAIN).then_some(size),
        };
        let shape = tensor.shape().iter().map(small).collect::<Option<Vec<_>>>()?;
        (shape != tensor.shape()).then(|| tensor.corner(&shape))?
    }

    fn integer(&self, x: i64) -> i64 {
        let small = self.numbers.get(&x.saturating_abs()).map(|small| small * x.signum());
        if small.is_none() && (MAX_PLAIN + 1..UNBOUNDED).contains(&x.saturating_abs()) {
            self.left_over.set(true);
        }
        small.unwrap_or(x)
    }
}

/// What each number becomes that follows from the sizes, each given with its small stand-in. Of two
/// ways to get a number, the more usual counts.
fn derived_numbers(sizes: &[[i64; 2]]) -> HashMap<i64, i64> {
    let each =
        |change: &dyn Fn(i64) -> i64| Vec::from_iter(sizes.iter().map(|pair| pair.map(change)));
    let mut candidates =
        [each(&|n| n), each(&|n| n - 1), each(&|n| n - 2), each(&|n| n + 1)].concat();
    candidates.extend((2..=4).flat_map(|factor| each(&move |n| n * factor)));
    for first in 0..sizes.len() {
        let mut product = sizes[first];
        for next in &sizes[first + 1..] {
            product = [0, 1].map(|side| product[side].saturating_mul(next[side]));
            candidates.push(product);
        }
    }
    candidates
        .into_iter()
        .rev()
        .filter(|[real, _]| *real > MAX_PLAIN)
        .map(|[real, small]| (real, small))
        .collect()
}
