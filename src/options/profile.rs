//! What the stages before legalization must know of each target. Its kernels are in `crate::backends`.

use std::fmt;

use crate::ir::Bits;
use crate::options::{Kernels, Options, Quantization, Remedy, RnnForm, Target};

pub struct Profile {
    /// As `--target` spells it.
    pub name: &'static str,
    /// As messages name it.
    pub runtime: &'static str,
    pub needs_fixed_shapes: bool,
    pub kernels: RecurrentKernels,
    pub loops: LoopStyle,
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

const INTERPRETER: Profile = Profile {
    name: "interpreter",
    runtime: "LiteRT's Interpreter",
    needs_fixed_shapes: false,
    kernels: RecurrentKernels::All,
    loops: LoopStyle::Fast,
};

const COMPILED: Profile = Profile {
    name: "compiled",
    runtime: "LiteRT's CompiledModel",
    kernels: RecurrentKernels::None,
    loops: LoopStyle::Static,
    ..INTERPRETER
};

const GPU: Profile = Profile {
    name: "gpu",
    runtime: "LiteRT's GPU accelerator",
    needs_fixed_shapes: true,
    kernels: RecurrentKernels::None,
    loops: LoopStyle::Unrolled,
};

const MICRO: Profile = Profile {
    name: "micro",
    runtime: "TFLite Micro",
    needs_fixed_shapes: true,
    kernels: RecurrentKernels::PlainLstm,
    loops: LoopStyle::Small,
};

const NPU: Profile = Profile { name: "npu", runtime: "Vela", ..GPU };

impl Target {
    pub(crate) fn profile(self) -> &'static Profile {
        match self {
            Self::Interpreter => &INTERPRETER,
            Self::Compiled => &COMPILED,
            Self::Gpu => &GPU,
            Self::Micro => &MICRO,
            Self::Npu => &NPU,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.profile().name)
    }
}

impl fmt::Display for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CmsisNn => "CMSIS-NN",
            Self::EspNn => "ESP-NN",
            Self::Reference => "the reference kernels",
        })
    }
}

/// What decides the form of a recurrent layer. A form that the user asks for wins.
#[derive(Clone, Copy, Default)]
pub struct Recurrence {
    pub asked: Option<RnnForm>,
    pub target: Target,
    /// Those of an integer model's activations.
    pub bits: Option<Bits>,
}

impl From<RnnForm> for Recurrence {
    fn from(form: RnnForm) -> Self {
        Self { asked: Some(form), ..Self::default() }
    }
}

impl Recurrence {
    pub fn is(self, form: RnnForm) -> bool {
        self.asked == Some(form)
    }

    pub fn kernels(self) -> RecurrentKernels {
        let of_type = match self.bits {
            None => RecurrentKernels::All,
            Some(Bits::Eight) => RecurrentKernels::PlainLstm,
            Some(Bits::Sixteen) => RecurrentKernels::None,
        };
        self.target.profile().kernels.max(of_type)
    }

    /// Whether an LSTM is fused only if it starts from zeros and its cell state is not read. A file for
    /// no target may end up on a microcontroller too.
    pub fn fuses_only_from_zeros(self) -> bool {
        self.asked.is_none() && self.bits == Some(Bits::Eight)
    }

    /// Why a layer that [`Self::kernels`] leaves out is not fused.
    pub fn why_not_fused(self) -> String {
        let Profile { runtime, kernels, .. } = *self.target.profile();
        match (self.kernels(), self.kernels() == kernels) {
            (RecurrentKernels::None, true) if self.target == Target::Npu => {
                "Vela leaves the operators that set the kernel's state to the CPU".into()
            }
            (RecurrentKernels::None, true) => {
                format!("{runtime} refuses the variable tensors that the kernel needs")
            }
            (RecurrentKernels::None, false) => {
                "LiteRT has no recurrent kernel for 16-bit activations".into()
            }
            (_, true) => format!("{runtime} computes only a plain LSTM with tanh rightly"),
            (_, false) => "only a plain LSTM with tanh has an int8 kernel".into(),
        }
    }
}

impl Options {
    /// The most that any layer of an integer model may get.
    pub(crate) fn widest_bits(&self) -> Option<Bits> {
        let may_lift = self.remedy >= Remedy::Wide || self.min_snr.is_some_and(|goal| goal > 0.0);
        self.bits().map(|bits| if may_lift { Bits::Sixteen } else { bits })
    }

    pub(crate) fn recurrence(&self) -> Recurrence {
        Recurrence { asked: self.rnn, target: self.target, bits: self.bits() }
    }

    /// Those of the activations, if the model is to be an integer one.
    pub(crate) fn bits(&self) -> Option<Bits> {
        match self.quantize? {
            Quantization::Int8 => Some(Bits::Eight),
            Quantization::Int16x8 => Some(Bits::Sixteen),
            Quantization::Fp16 | Quantization::DynamicInt8 | Quantization::DynamicInt4 => None,
        }
    }

    /// Why no fusion may write a kernel that the runtime lacks, if none may.
    pub(crate) fn why_portable(&self) -> Option<String> {
        match self.target {
            _ if self.portable => Some("a portable model was asked for".into()),
            Target::Interpreter => None,
            target => (!self.allow_custom_ops)
                .then(|| format!("--target {target} was asked for without --allow-custom-ops")),
        }
    }
}
