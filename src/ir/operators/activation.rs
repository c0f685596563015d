//! Activations that have options, and those that a layer applies itself.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::broadcast::{map_reals, map_vectorized, same_reals, zip_f32};
use crate::ir::operators::{
    Conv2d, Conv3d, DepthwiseConv2d, FullyConnected, Pairwise, Pool, TransposeConv2d, Unary,
    broadcast_shape,
};
use crate::ir::{
    Bits, Effect, Encoded, Encoding, Fact, Field, Integers, Op, Operands, Operator, Run, Scaling,
    Tensor, operands, option, options,
};
use crate::support::diagnostic::Result;
use crate::support::schema::{ActivationFunctionType, BuiltinOperator as B};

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

    /// The same function as an operator of its own.
    pub fn as_unary(self) -> Option<Unary> {
        match self {
            Self::None => None,
            Self::Relu => Some(Unary::Relu),
            Self::Relu6 => Some(Unary::Relu6),
            Self::ReluN1To1 => Some(Unary::ReluN1To1),
            Self::Tanh => Some(Unary::Tanh),
        }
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LeakyRelu {
    pub alpha: f32,
}

operands!(LeakyRelu { INPUT: Data });

impl Operator for LeakyRelu {
    const EFFECT: Effect = Effect::ELEMENTWISE;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        same_reals(&x[Self::INPUT])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        map_reals(&x[Self::INPUT], run, |x| if x > 0.0 { x } else { x * f64::from(self.alpha) })
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let options = options!(LeakyReluOptions LeakyReluOptionsArgs { alpha: self.alpha });
        Encoding::builtin(B::LEAKY_RELU, (1, "1.13.1"), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::LEAKY_RELU)?;
        Some(Self { alpha: option!(from, LeakyReluOptions::VT_ALPHA) })
    }

    fn integers(&self) -> Integers {
        Scaling::Free.since((1, "2.3.0"), (2, "2.3.0"))
    }
}

/// A leaky ReLU whose slope is a tensor that broadcasts to the input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prelu;

operands!(Prelu { INPUT: Data, ALPHA: Data });

impl Operator for Prelu {
    const EFFECT: Effect = Effect::ELEMENTWISE;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, alpha] = x.first();
        same_reals(&Fact::new(input.dtype, broadcast_shape([input.dims(), alpha.dims()])?))
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        zip_f32(x.first(), run, Activation::None, |x, alpha| if x >= 0.0 { x } else { x * alpha })
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::PRELU, (1, "1.8.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::PRELU).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Free.only(Bits::Eight, (1, "2.3.0"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gelu {
    pub approximate: bool,
}

operands!(Gelu { INPUT: Data });

impl Operator for Gelu {
    const EFFECT: Effect = Effect::ELEMENTWISE;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        same_reals(&x[Self::INPUT])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input] = x.first();
        if !self.approximate {
            let exact = |x: f64| 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2);
            return map_vectorized(input, run, rten_vecmath::Gelu {}, exact);
        }
        let cubic = |x: f64| FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x);
        map_vectorized(input, run, rten_vecmath::ApproxGelu {}, |x| {
            0.5 * x * (1.0 + libm::tanh(cubic(x)))
        })
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let options = options!(GeluOptions GeluOptionsArgs { approximate: self.approximate });
        Encoding::builtin(B::GELU, (1, "2.9.0"), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::GELU)?;
        Some(Self { approximate: option!(from, GeluOptions::VT_APPROXIMATE) })
    }

    fn integers(&self) -> Integers {
        Scaling::Free.only(Bits::Eight, (2, "2.9.0"))
    }
}

/// The activation that the operator applies itself, if it can apply one.
pub fn activation_mut(op: &mut Op) -> Option<&mut Activation> {
    fn of<T: Operator>(
        op: &mut Op,
        field: fn(&mut T) -> &mut Activation,
    ) -> Option<&mut Activation> {
        op.get_mut().map(field)
    }
    match op {
        _ if op.is::<FullyConnected>() => of(op, |op: &mut FullyConnected| &mut op.activation),
        _ if op.is::<Conv2d>() => of(op, |op: &mut Conv2d| &mut op.1),
        _ if op.is::<DepthwiseConv2d>() => of(op, |op: &mut DepthwiseConv2d| &mut op.1),
        _ if op.is::<Conv3d>() => of(op, |op: &mut Conv3d| &mut op.1),
        _ if op.is::<TransposeConv2d>() => of(op, |op: &mut TransposeConv2d| &mut op.1),
        _ if op.is::<Pool>() => of(op, |op: &mut Pool| &mut op.activation),
        _ => op.get_mut().filter(|op: &&mut Pairwise| op.0.takes_activation()).map(|op| &mut op.1),
    }
}
