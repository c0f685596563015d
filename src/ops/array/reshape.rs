//! Ops that keep every element in its place. All become RESHAPE, which XNNPACK accepts.

use std::ops::Range;

use crate::diagnostic::{Result, bail, ensure};
use crate::ir::{Builder, Dim, Dims, Op, Shape, Value, element_count, fixed_dims};
use crate::ops::{Entry, op, resolve_axis};

pub const ENTRIES: &[Entry] = &[
    op("Reshape", |b, args| {
        let [x, shape] = args.operands()?;
        b.reshape(x, shape)
    }),
    op("ExpandDims", |b, args| {
        let [x, axis] = args.operands()?;
        b.expand_dims(x, resolve_axis(b.const_int(axis, "the axis")?, b.rank(x) + 1)?)
    }),
    op("Squeeze", |b, args| {
        let [x] = args.operands()?;
        let listed: Vec<i64> = args.attrs.get_or("squeeze_dims", Vec::new())?;
        let axes = listed.iter().map(|&axis| resolve_axis(axis, b.rank(x)));
        let axes = if listed.is_empty() { unit_axes(&b.shape(x)) } else { axes.collect() }?;
        b.squeeze(x, &axes)
    })
    .note("Needs its axes listed if a dimension is free."),
];

fn unit_axes(shape: &[Dim]) -> Result<Vec<usize>> {
    ensure!(
        fixed_dims(shape).is_some(),
        UnsupportedUse,
        "without a list of axes, the rank of the result depends on the free sizes in {}",
        Dims(shape)
    );
    Ok((0..shape.len()).filter(|&axis| shape[axis].is(1)).collect())
}

/// The size that axis `open` of `target` must have to hold the elements of `source`.
fn remaining_size(source: &[Dim], target: &[Dim], open: usize) -> Dim {
    let (mut symbols, sizes): (Vec<Dim>, Vec<Dim>) =
        source.iter().partition(|dim| dim.fixed().is_none());
    let mut divisor = 1i64;
    for (_, dim) in target.iter().enumerate().filter(|&(axis, _)| axis != open) {
        match (dim.fixed(), symbols.iter().position(|symbol| symbol == dim)) {
            (Some(size @ 1..), _) => divisor = divisor.saturating_mul(size),
            (None, Some(at)) => drop(symbols.swap_remove(at)),
            _ => return Dim::Unknown,
        }
    }
    match element_count(&sizes) {
        Dim::Fixed(count) if count % divisor == 0 => {
            element_count(&symbols) * Dim::Fixed(count / divisor)
        }
        _ => Dim::Unknown,
    }
}

impl Builder {
    pub fn reshape(&mut self, x: Value, shape: Value) -> Result<Value> {
        let mut target = self.vector_elements(shape, "the shape")?;
        let stretched = target.iter().filter(|dim| dim.is(-1)).count();
        ensure!(stretched <= 1, InvalidModel, "shape {} has several sizes of -1", Dims(&target));
        let only_sizes = self.has_sizes(&target);
        target.iter_mut().filter(|dim| dim.is(-1)).for_each(|dim| *dim = Dim::Unknown);
        self.reshape_with(x, target, (!only_sizes).then_some(shape))
    }

    /// `target` may have one `Unknown`, which takes the elements that the others leave.
    pub fn reshape_to(&mut self, x: Value, target: &[Dim]) -> Result<Value> {
        self.reshape_with(x, target.to_vec(), None)
    }

    pub fn reshape_like(&mut self, x: Value, like: Value) -> Result<Value> {
        self.reshape_to(x, &self.shape(like))
    }

    pub fn flatten(&mut self, x: Value) -> Result<Value> {
        self.reshape_to(x, &[Dim::Unknown])
    }

    pub fn expand_dims(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.shape(x);
        shape.insert(resolve_axis(axis as i64, shape.len() + 1)?, Dim::Fixed(1));
        self.reshape_to(x, &shape)
    }

    pub fn squeeze(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        for &axis in axes {
            let is_unit = self.axis_size(x, axis)?.may_equal(Dim::Fixed(1));
            ensure!(is_unit, InvalidModel, "axis {axis} of {} is not of size 1", self.fact(x));
        }
        let kept = self.shape(x).into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.reshape_to(x, &kept.map(|(_, dim)| dim).collect::<Shape>())
    }

    /// Makes one axis of each of the `groups`, which together cover the axes in order.
    pub fn merge_axes(&mut self, x: Value, groups: &[Range<usize>]) -> Result<Value> {
        let sizes = groups.iter().map(|group| self.size_of(x, group.clone()));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        self.reshape_to_sizes(x, &sizes)
    }

    /// Makes one axis of the first `count`, which may be none.
    pub(super) fn merge_leading(&mut self, x: Value, count: usize) -> Result<Value> {
        let rest = (count..self.rank(x)).map(|axis| axis..axis + 1);
        self.merge_axes(x, &Some(0..count).into_iter().chain(rest).collect::<Vec<_>>())
    }

    /// Takes one int32 scalar for each axis.
    pub(super) fn reshape_to_sizes(&mut self, x: Value, sizes: &[Value]) -> Result<Value> {
        let shape = self.pack(sizes, 0)?;
        self.reshape(x, shape)
    }

    /// `computed` holds the sizes, if those in `target` do not say everything.
    fn reshape_with(
        &mut self,
        x: Value,
        mut target: Shape,
        computed: Option<Value>,
    ) -> Result<Value> {
        let earlier = self.producer(x).filter(|node| node.op == Op::Reshape);
        let source = earlier.map_or(x, |node| node.inputs[0]);
        for value in [x, source] {
            self.infer_open_size(value, &mut target)?;
            if self.shape(value) == target {
                return Ok(value);
            }
        }
        if let (Some(tensor), Some(sizes)) = (self.tensor(source), fixed_dims(&target)) {
            return Ok(self.constant(tensor.reshape(&sizes)?));
        }
        let shape = self.shape_operand(&target, computed)?;
        let result = self.rearranged(&[x], target, |x, shape| x[0].reshape(shape))?;
        match self.shape_arithmetic(&result)? {
            Some(value) => Ok(value),
            None => self.push(Op::Reshape, &[source, shape], result),
        }
    }

    /// Fills in the one size of `target` that is least known, and checks the number of elements.
    fn infer_open_size(&self, x: Value, target: &mut [Dim]) -> Result<()> {
        let source = self.shape(x);
        let free: Vec<usize> = (0..target.len()).filter(|&a| target[a].fixed().is_none()).collect();
        let open = free.iter().find(|&&axis| !source.contains(&target[axis]));
        if let Some(&open) = open {
            let size = remaining_size(&source, target, open);
            target[open] = size.meet(target[open]).unwrap_or(size);
        }
        let fits = match (element_count(&source), element_count(target)) {
            (Dim::Fixed(before), Dim::Fixed(after)) => before == after,
            // A single free size would be fixed by now, if any fitted.
            (Dim::Fixed(1..), _) => free.len() > 1,
            _ => true,
        };
        if !fits || target.iter().any(|dim| dim.fixed().is_some_and(|size| size < 0)) {
            bail!(InvalidModel, "cannot reshape {} to {}", self.fact(x), Dims(target));
        }
        Ok(())
    }

    fn shape_operand(&mut self, target: &[Dim], computed: Option<Value>) -> Result<Value> {
        let free = target.iter().filter(|dim| dim.fixed().is_none()).count();
        // Beside a size of 0, the number of elements does not determine the free one.
        if free == 0 || free == 1 && !target.contains(&Dim::Fixed(0)) {
            let sizes: Vec<i64> = target.iter().map(|dim| dim.fixed().unwrap_or(-1)).collect();
            return Ok(self.int_vector(&sizes));
        }
        if let Some(computed) = computed.filter(|_| !self.has_sizes(target)) {
            return self.int32_vector(computed);
        }
        let stretch = |&dim: &Dim| if matches!(dim, Dim::Unknown) { Dim::Fixed(-1) } else { dim };
        self.dims_vector(&target.iter().map(stretch).collect::<Shape>())
    }
}
