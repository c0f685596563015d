//! Activations that are operators with options.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::broadcast::{map_reals, map_vectorized, same_reals, zip_f32};
use super::fused_activation::Activation;
use crate::ir::operators::{
    Conv2d, Conv3d, DepthwiseConv2d, FullyConnected, Pairwise, Pool, TransposeConv2d, Unary,
    broadcast_shape,
};
use crate::ir::{
    AxisMap, Bits, Effect, Encoded, Encoding, Fact, Integers, Op, Operands, Operator, Run, Scaling,
    Tensor, Work, operands, option, options,
};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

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

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::elementwise(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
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

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::elementwise(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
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

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::elementwise(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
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

impl Activation {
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
}
