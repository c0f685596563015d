//! The attributes and the geometry that convolutions, pools and patches share.

use crate::ir::build::{Gathers, Pads, Sizes, Transposes};
use crate::ir::operators::{MAX_STEP, Padding, Window};
use crate::ir::source::Attrs;
use crate::ir::{Builder, Value};
use crate::support::diagnostic::{Result, bail, ensure, error};

/// Where the channels are in a tensor that has a batch axis and some spatial axes.
#[derive(Clone, Copy)]
pub struct Layout {
    pub channels_first: bool,
}

impl Layout {
    pub fn of(attrs: &Attrs) -> Result<Self> {
        let channels_first = match attrs.get_or("data_format", "NHWC")? {
            "NHWC" | "NDHWC" | "CHANNELS_LAST" => false,
            "NCHW" | "NCDHW" | "CHANNELS_FIRST" => true,
            other => bail!(UnsupportedUse, "data format `{other}` is not supported"),
        };
        Ok(Self { channels_first })
    }

    /// One item for each axis, in the order that has the channels last.
    pub fn arrange<T>(self, mut items: Vec<T>) -> Vec<T> {
        if self.channels_first && items.len() > 1 {
            items[1..].rotate_left(1);
        }
        items
    }

    /// The items for the spatial axes, if those for the batch and the channels are `neutral`.
    pub fn spatial<T: PartialEq, const N: usize>(
        self,
        items: Vec<T>,
        neutral: T,
        name: &str,
    ) -> Result<[T; N]> {
        let mut items = self.arrange(items);
        ensure!(items.len() == N + 2, InvalidModel, "`{name}` must cover {} axes", N + 2);
        let plain = items.remove(N + 1) == neutral && items.remove(0) == neutral;
        let spatial = items.try_into().ok().filter(|_| plain);
        spatial.ok_or_else(|| error!(UnsupportedUse, "`{name}` must skip the batch and channels"))
    }

    pub fn channels_last(self, b: &mut Builder, x: Value) -> Result<Value> {
        b.transpose(x, &self.arrange((0..b.rank(x)).collect()))
    }

    /// A vector with the sizes of `rank` axes, as int32.
    pub fn sizes_with_channels_last(
        self,
        b: &mut Builder,
        sizes: Value,
        rank: usize,
    ) -> Result<Value> {
        let fits = b.vector_elements(sizes, "the sizes")?.len() == rank;
        ensure!(fits, InvalidModel, "there must be {rank} sizes, not {}", b.fact(sizes));
        let (sizes, order) =
            (b.int32_vector(sizes)?, b.int_vector(&self.arrange((0..rank as i64).collect())));
        if self.channels_first { b.gather(sizes, order, 0, 0) } else { Ok(sizes) }
    }

    /// Runs `layer`, which wants the channels last, on `x`.
    pub fn apply(
        self,
        b: &mut Builder,
        x: Value,
        layer: impl FnOnce(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Value> {
        if !self.channels_first {
            return layer(b, x);
        }
        let rank = b.rank(x);
        let x = self.channels_last(b, x)?;
        let y = layer(b, x)?;
        b.transpose(y, &Vec::from_iter([0, rank - 1].into_iter().chain(1..rank - 1)))
    }
}

/// How a source op moves its filter over `N` spatial axes.
#[derive(Clone, Copy)]
pub struct Sliding<const N: usize> {
    pub layout: Layout,
    pub window: Window<N>,
    /// Explicit padding, which no kernel has. With it, the window's own is `Valid`.
    pub margins: [[i64; 2]; N],
}

impl<const N: usize> Sliding<N> {
    pub fn of(attrs: &Attrs) -> Result<Self> {
        Self::with_strides(attrs, attrs.get("strides")?)
    }

    pub fn with_strides(attrs: &Attrs, strides: Vec<i64>) -> Result<Self> {
        let layout = Layout::of(attrs)?;
        let strides = layout.spatial(strides, 1, "strides")?;
        let name = if attrs.raw("rates").is_some() { "rates" } else { "dilations" };
        let dilations = match attrs.get_or(name, Vec::new())? {
            dilations if dilations.is_empty() => [1; N],
            dilations => layout.spatial(dilations, 1, name)?,
        };
        let in_range = strides.iter().chain(&dilations).all(|step| (1..=MAX_STEP).contains(step));
        ensure!(in_range, UnsupportedUse, "strides and dilations must be from 1 to {MAX_STEP}");
        let (padding, margins) = match attrs.get("padding")? {
            "SAME" => (Padding::Same, [[0; 2]; N]),
            "VALID" => (Padding::Valid, [[0; 2]; N]),
            "EXPLICIT" => {
                let amounts: Vec<i64> = attrs.get("explicit_paddings")?;
                let in_range = amounts.iter().all(|amount| (0..=MAX_STEP).contains(amount));
                ensure!(in_range, UnsupportedUse, "padding must be from 0 to {MAX_STEP}");
                let pairs = amounts.as_chunks().0.to_vec();
                (Padding::Valid, layout.spatial(pairs, [0; 2], "explicit_paddings")?)
            }
            other => bail!(InvalidModel, "there is no padding `{other}`"),
        };
        Ok(Self { layout, window: Window { padding, strides, dilations }, margins })
    }

    /// Runs `layer` on `x` with its channels last and its margins filled with `fill`.
    pub fn apply(
        &self,
        b: &mut Builder,
        x: Value,
        fill: Option<Value>,
        layer: impl FnOnce(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Value> {
        expect_rank(b, x, N + 2, "the input")?;
        self.layout.apply(b, x, |b, x| {
            let x = if self.has_margins() { b.pad(x, &self.paddings(), fill)? } else { x };
            layer(b, x)
        })
    }

    pub fn has_margins(&self) -> bool {
        self.margins != [[0; 2]; N]
    }

    /// The margins of all axes, with the channels last.
    pub fn paddings(&self) -> Vec<[i64; 2]> {
        [&[[0; 2]], &self.margins[..], &[[0; 2]]].concat()
    }
}

pub fn expect_rank(b: &Builder, x: Value, rank: usize, role: &str) -> Result<()> {
    ensure!(b.rank(x) == rank, InvalidModel, "{role} must have rank {rank}, not {}", b.fact(x));
    Ok(())
}
