//! The activation that a layer applies itself.

use crate::ir::Field;
use crate::support::schema::ActivationFunctionType;

/// `Tanh` is for recurrent ops only: other kernels ignore or reject it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    None,
    Relu,
    Relu6,
    ReluN1To1,
    Tanh,
}

impl Activation {
    /// Itself, if a kernel that is not recurrent applies it.
    pub(super) fn of_layer(self) -> Option<Self> {
        (self != Self::Tanh).then_some(self)
    }

    pub(super) fn apply(self, elements: &mut [f32]) {
        let mut clamp = |low, high| elements.iter_mut().for_each(|x| *x = x.clamp(low, high));
        match self {
            Self::None => {}
            Self::Relu => clamp(0.0, f32::INFINITY),
            Self::Relu6 => clamp(0.0, 6.0),
            Self::ReluN1To1 => clamp(-1.0, 1.0),
            Self::Tanh => elements.iter_mut().for_each(|x| *x = libm::tanhf(*x)),
        }
    }

    /// Adds `bias` to each row of `elements`, and applies the activation.
    pub(super) fn after_bias(self, bias: Option<&[f32]>, elements: &mut [f32]) {
        if let Some(bias) = bias {
            for row in elements.chunks_mut(bias.len()) {
                row.iter_mut().zip(bias).for_each(|(y, bias)| *y += bias);
            }
        }
        self.apply(elements);
    }
}

impl Field for Activation {
    fn from_bytes(bytes: [u8; 8]) -> Option<Self> {
        let all = [Self::None, Self::Relu, Self::Relu6, Self::ReluN1To1, Self::Tanh];
        all.into_iter().find(|&own| ActivationFunctionType::from(own).0 == bytes[0] as i8)
    }
}

impl From<Activation> for ActivationFunctionType {
    fn from(activation: Activation) -> Self {
        match activation {
            Activation::None => Self::NONE,
            Activation::Relu => Self::RELU,
            Activation::Relu6 => Self::RELU6,
            Activation::ReluN1To1 => Self::RELU_N1_TO_1,
            Activation::Tanh => Self::TANH,
        }
    }
}
