//! How a runtime computes on quantized reals.

use super::forms;
use super::resizing::Resizing;
use crate::backends::common::obstacle::Obstacle;
use crate::backends::common::site::Site;
use crate::ir::operators::{Lstm, ResizeBilinear, Tabulated, Unary};
use crate::ir::{Bits, DType, Effect, Rewrite, Role, Scaling};

/// A back end's rules for integer models.
pub struct IntegerKernels {
    /// Whether it has the operator's integer kernel, if LiteRT does.
    pub has_kernel: fn(&Site, Bits) -> bool,
    /// Whether GATHER can look functions up.
    pub has_tables: fn(Bits) -> bool,
    /// Whether an operator that orders its operand may get the quantized values as int32.
    pub orders_as_int32: fn(&Site) -> bool,
    /// What runs the nodes that it cannot.
    pub host: Option<&'static Self>,
    pub forms: Forms,
    pub floats: Floats,
    pub per_tensor_weights: PerTensorWeights,
    /// Whether a layer may have int4 weights, with activations of these bits.
    pub takes_int4: fn(&Site, Bits) -> bool,
    /// Whether it avoids the versions that only the newest LiteRT has.
    pub suits_old_releases: bool,
    /// Whether CAST takes uint8.
    pub casts_bytes: bool,
    /// Whether an int8 QUANTIZE rounds twice.
    pub rounds_twice: bool,
    /// Whether the int8 LSTM kernel starts from the state that it left.
    pub keeps_lstm_state: bool,
    /// Whether an int8 BATCH_MATMUL is fast only if the zero point of its right operand is 0.
    pub centres_factors: bool,
    /// Whether it has the uint8 kernels that old converters wrote for.
    pub takes_unsigned: bool,
}

/// A back end's own rewrites of float nodes, by their place among those that all get.
pub struct Forms {
    /// If all activations have 16 bits.
    pub wide: &'static [Rewrite],
    /// If some may get 16 bits, before long sums are split.
    pub before_sums: &'static [Rewrite],
    /// Likewise, after that.
    pub after_sums: &'static [Rewrite],
    /// A pass for each.
    pub always: &'static [&'static [Rewrite]],
    /// It sees the functions that were to become tables.
    pub last: &'static [Rewrite],
}

/// What float32 nodes mean in an integer model.
#[derive(Clone, Copy)]
pub enum Floats {
    /// They run about as fast.
    Cheap,
    /// They are an error unless the user asks for them. `obstacle` says why `runtime` cannot run one at all.
    Costly { runtime: &'static str, obstacle: fn(&Site) -> Option<Obstacle> },
}

/// When a dense layer gets one scale, which more kernels take.
#[derive(Clone, Copy, PartialEq)]
pub enum PerTensorWeights {
    Never,
    /// Where the trained ranges allow it.
    WithoutSamples,
    WhereHarmless,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Kernel,
    /// GATHER looks each quantized value up in a table of the function's values.
    Table,
    /// The operator's int32 kernel gets the quantized values.
    QuantizedValues,
}

impl IntegerKernels {
    /// Those of LiteRT on a CPU, which each operator states itself.
    pub const OF_LITERT: Self = Self {
        has_kernel: |_, _| true,
        has_tables: |_| true,
        orders_as_int32: |_| true,
        host: None,
        forms: Forms {
            wide: forms::WIDE_ON_LITERT,
            before_sums: forms::PROMOTABLE_ON_CPU,
            after_sums: forms::PROMOTABLE_ON_LITERT,
            always: &[],
            last: &[],
        },
        floats: Floats::Cheap,
        per_tensor_weights: PerTensorWeights::Never,
        takes_int4: |_, _| false,
        suits_old_releases: true,
        casts_bytes: true,
        rounds_twice: true,
        keeps_lstm_state: true,
        centres_factors: true,
        takes_unsigned: true,
    };

    pub fn has_cheap_floats(&self) -> bool {
        matches!(self.floats, Floats::Cheap)
    }

    /// How it runs the node with the `wanted` bits, or else with the others.
    pub fn way(&self, site: &Site, wanted: Bits) -> Option<(Bits, Way)> {
        let order = if wanted == Bits::Eight { Bits::BOTH } else { [Bits::Sixteen, Bits::Eight] };
        let own = order.into_iter().find_map(|bits| Some((bits, self.way_with(site, bits)?)));
        own.or_else(|| self.host?.way(site, wanted))
    }

    fn way_with(&self, site: &Site, bits: Bits) -> Option<Way> {
        let integers = site.op.integers();
        // Without the sizes, neither the kernel nor another form is known to be right.
        let lacks_sizes = site.op.is::<ResizeBilinear>() && Resizing::of(site).is_none();
        let has_kernel = !lacks_sizes && (self.has_kernel)(site, bits);
        if integers.version(bits).is_some() && has_kernel && has_plain_weights(site) {
            return Some(Way::Kernel);
        }
        match integers.scaling {
            Scaling::Orders => (self.orders_as_int32)(site).then_some(Way::QuantizedValues),
            _ => (is_function(site) && (self.has_tables)(bits)).then_some(Way::Table),
        }
    }
}

/// Whether it maps each real to a real. Rounding to whole numbers would turn the least error of its
/// operand into a whole one.
fn is_function(site: &Site) -> bool {
    let rounds = matches!(site.op.get(), Some(Unary::Floor | Unary::Ceil | Unary::Round));
    let is_unary =
        site.x.len() == 1 && site.op.effect() == Effect::ELEMENTWISE || site.op.is::<Tabulated>();
    is_unary && !rounds && site.tensors().all(|fact| fact.dtype == DType::F32)
}

/// An integer layer takes only constant weights, and the LSTM only the four usual gates.
fn has_plain_weights(site: &Site) -> bool {
    let is_parameter = |&slot: &usize| matches!(site.op.role(slot), Role::Weights(_) | Role::Bias);
    let is_constant = !(0..site.x.len()).filter(is_parameter).any(|slot| site.is_computed(slot));
    is_constant && !(site.op.is::<Lstm>() && Lstm::has_extras(site.x))
}
