//! What the stages outside `backends` know of a runtime. None of them names a target.

use crate::ir::Rewrite;
use crate::passes::optimize::{low_rank_update, pointwise_first};

pub struct Profile {
    /// As messages name it.
    pub runtime: &'static str,
    /// What runs the operators that are not left to the CPU.
    pub processor: &'static str,
    pub needs_fixed_shapes: bool,
    /// Whether an app can call more than one.
    pub has_signatures: bool,
    /// Whether XNNPACK runs its float layers, by default.
    pub runs_on_xnnpack: bool,
    /// Whether it has DENSIFY, which expands sparse weights.
    pub reads_sparse: bool,
    pub faster_forms: FasterForms,
    pub activations: Activations,
    pub small_weights: SmallWeights,
    pub recurrent_kernels: RecurrentKernels,
    /// Why it lacks the others.
    pub lacks_recurrent: &'static str,
    pub loops: LoopStyle,
    pub attention: FusedAttention,
    /// Whether a fusion may write a kernel that the app must register, unasked.
    pub links_custom_kernels: bool,
    /// Whether samples show what its precision loses, also without `--quantize`.
    pub tries_precision: bool,
    /// Whether `--kernels` applies.
    pub has_kernel_libraries: bool,
}

/// The optional rewrites that pay on a runtime, by the models that they are for.
pub struct FasterForms {
    /// These come first, since the others hide the slices and updates that they look for.
    pub float_caches: &'static [Rewrite],
    pub always: &'static [Rewrite],
    pub float_activations: &'static [Rewrite],
    pub float_weights: &'static [Rewrite],
    pub integers: &'static [Rewrite],
}

impl FasterForms {
    /// For a runtime whose kernels end at rank 4.
    pub const AT_LOW_RANKS: Self = Self {
        float_caches: &[],
        always: &[pointwise_first, low_rank_update],
        float_activations: &[],
        float_weights: &[],
        integers: &[],
    };
}

/// The types that a model's activations may have. A limit comes with its reason.
#[derive(Clone, Copy, PartialEq)]
pub enum Activations {
    Any,
    Float(&'static str),
    Integer(&'static str),
}

/// What its float kernels do with weights of 4 or 8 bits.
#[derive(Clone, Copy, PartialEq)]
pub enum SmallWeights {
    /// They round each input to 8 bits, and multiply integers.
    Hybrid,
    /// They expand the weights, as a GPU does.
    Expanded,
    /// One file runs on both kinds.
    Either,
    /// They take only float32.
    None,
}

/// Which attention it runs as one operator.
#[derive(Clone, Copy, PartialEq)]
pub enum FusedAttention {
    /// Only that of a StableHLO composite, since other files also run on old releases.
    OfComposites,
    AtFixedShapes,
    None,
}

/// The fused recurrent operators that a runtime computes rightly.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecurrentKernels {
    All,
    /// Only a sequence LSTM with tanh, four full gates and nothing more.
    PlainLstm,
    /// It refuses the variable tensors that all of them need.
    None,
}

/// What becomes of a loop that is not fused.
#[derive(Clone, Copy, PartialEq)]
pub enum LoopStyle {
    /// It spends memory to save time.
    Fast,
    /// Like `Fast`, but without dynamic tensors, so that sizes are known before the run. A loop over
    /// no steps may then be an error.
    Static,
    /// It holds as few and as small tensors as it can.
    Small,
    /// It is unrolled if its length is fixed and not too great.
    Unrolled,
}
