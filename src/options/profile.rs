//! What follows from the options and the target together.

use crate::backends::{Profile, RecurrentKernels, Target};
use crate::ir::{Bits, Rewrite};
use crate::options::{Options, Quantization, Remedy, RnnForm};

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
        self.target.profile().recurrent_kernels.max(of_type)
    }

    /// Whether an LSTM is fused only if it starts from zeros and its cell state is not read. A file for
    /// no target may end up on a microcontroller too.
    pub fn fuses_only_from_zeros(self) -> bool {
        self.asked.is_none() && self.bits == Some(Bits::Eight)
    }

    /// Why a layer that [`Self::kernels`] leaves out is not fused.
    pub fn why_not_fused(self) -> String {
        let Profile { recurrent_kernels, lacks_recurrent, .. } = *self.target.profile();
        match self.kernels() {
            kernels if kernels == recurrent_kernels => lacks_recurrent.into(),
            RecurrentKernels::None => {
                "LiteRT has no recurrent kernel for 16-bit activations".into()
            }
            _ => "only a plain LSTM with tanh has an int8 kernel".into(),
        }
    }
}

impl Options {
    /// Whether operators may become others that round otherwise. A quantized source keeps its integers.
    pub(crate) fn optimizes(&self) -> bool {
        !self.skip_optimization && self.prequantized.is_none()
    }

    /// The target's rewrites for speed that suit the model, a list for each pass.
    pub(crate) fn faster_forms(&self) -> impl Iterator<Item = &'static [Rewrite]> {
        let (forms, is_integer) = (&self.target.profile().faster_forms, self.bits().is_some());
        let lists = [
            (forms.float_weights, self.quantize.is_none()),
            (forms.float_caches, !is_integer),
            (forms.always, true),
            (forms.float_activations, !is_integer),
            (forms.integers, is_integer),
        ];
        lists.into_iter().filter_map(|(list, suits)| (suits && !list.is_empty()).then_some(list))
    }

    /// The most that any layer of an integer model may get.
    pub(crate) fn widest_bits(&self) -> Option<Bits> {
        let has_wide =
            self.prequantized.as_ref().is_some_and(|source| source.bits[1] == Bits::Sixteen);
        let may_lift =
            has_wide || self.remedy >= Remedy::Wide || self.min_snr.is_some_and(|goal| goal > 0.0);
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
            target if target.profile().links_custom_kernels => None,
            target => (!self.allow_custom_ops)
                .then(|| format!("--target {target} was asked for without --allow-custom-ops")),
        }
    }
}
