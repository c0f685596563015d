//! Functions of one operand.

use super::broadcast::{integers, map_reals, map_vectorized, same_reals};
use crate::ir::DType::{Bool, C64, F32, F64, I32, I64};
use crate::ir::operators::Bitcast;
use crate::ir::{
    AxisMap, Bits, Constants, Effect, Encoded, Encoding, FIRST_RELEASE, Fact, Integers, Operands,
    Operator, Run, Scaling, Tensor, Work, operands, options, vector,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::BuiltinOperator as B;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Abs,
    Neg,
    Sign,
    Square,
    Sqrt,
    Rsqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Floor,
    Ceil,
    Round,
    Not,
    Tanh,
    Logistic,
    Relu,
    Relu6,
    ReluN1To1,
    Elu,
    HardSwish,
    Real,
    Imag,
    ComplexAbs,
}

operands!(Unary { INPUT: Data });

impl Operator for Unary {
    const EFFECT: Effect = Effect::ELEMENTWISE;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        use Unary::*;
        let dtype = x[Self::INPUT].dtype;
        let (defined, result) = match self {
            Not => (dtype == Bool, dtype),
            Real | Imag | ComplexAbs => (dtype.is_complex(), if dtype == C64 { F32 } else { F64 }),
            Abs | Neg | Sign | Square | Floor | Ceil | Round | Relu | Relu6 => {
                (dtype.is_number(), dtype)
            }
            Sqrt | Rsqrt | Exp | Log | Sin | Cos | Tanh | Logistic | ReluN1To1 | Elu
            | HardSwish => (dtype.is_float(), dtype),
        };
        ensure!(defined, InvalidModel, "{self:?} is not defined for {dtype}");
        Ok(vec![Fact::new(result, x[Self::INPUT].dims())])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input] = x.first();
        let real = |x| self.of_real(x);
        match self {
            Self::Real | Self::Imag | Self::ComplexAbs => {
                let parts = Constants::apply(Bitcast { to: run.dtype() }, &[input])?.floats()?;
                run.floats(parts.as_chunks().0.iter().map(|&[re, im]| match self {
                    Self::Real => re,
                    Self::Imag => im,
                    _ => libm::hypot(re, im),
                }))
            }
            _ if !input.dtype().is_float() => {
                run.ints(integers(input)?.into_iter().map(|x| self.of_integer(x) as i64))
            }
            Self::Exp => map_vectorized(input, run, rten_vecmath::Exp {}, real),
            Self::Tanh => map_vectorized(input, run, rten_vecmath::Tanh {}, real),
            Self::Logistic => map_vectorized(input, run, rten_vecmath::Sigmoid {}, real),
            // A loop of its own for each of the common ones becomes vector instructions.
            Self::Relu => map_reals(input, run, |x| Self::Relu.of_real(x)),
            Self::Square => map_reals(input, run, |x| Self::Square.of_real(x)),
            Self::HardSwish => map_reals(input, run, |x| Self::HardSwish.of_real(x)),
            _ => map_reals(input, run, real),
        }
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let (code, version) = match (self, x[Self::INPUT].dtype) {
            (Self::Abs, I32) => (B::ABS, (5, "2.12.0")),
            (Self::Abs, _) => (B::ABS, (1, "1.13.0")),
            (Self::Neg, _) => (B::NEG, (1, "1.9.0")),
            (Self::Sign, I32) => (B::SIGN, (2, "2.12.0")),
            (Self::Sign, _) => (B::SIGN, (1, "2.11.0")),
            (Self::Square, _) => (B::SQUARE, (1, "1.12.0")),
            (Self::Sqrt, _) => (B::SQRT, (1, "1.10.0")),
            (Self::Rsqrt, _) => (B::RSQRT, (1, "1.10.0")),
            (Self::Exp, _) => (B::EXP, (1, "1.7.0")),
            (Self::Log, _) => (B::LOG, (1, "1.14.0")),
            (Self::Sin, _) => (B::SIN, (1, "1.9.0")),
            (Self::Cos, _) => (B::COS, (1, "1.14.0")),
            (Self::Floor, _) => (B::FLOOR, (1, "1.9.0")),
            (Self::Ceil, _) => (B::CEIL, (1, "1.14.0")),
            (Self::Round, _) => (B::ROUND, (1, "1.14.0")),
            (Self::Not, _) => (B::LOGICAL_NOT, (1, "1.11.0")),
            (Self::Tanh, _) => (B::TANH, (1, "1.14.0")),
            (Self::Logistic, _) => (B::LOGISTIC, (1, "1.14.0")),
            (Self::Relu, _) => (B::RELU, FIRST_RELEASE),
            (Self::Relu6, _) => (B::RELU6, FIRST_RELEASE),
            (Self::ReluN1To1, _) => (B::RELU_N1_TO_1, FIRST_RELEASE),
            (Self::Elu, _) => (B::ELU, (1, "1.14.0")),
            (Self::HardSwish, _) => (B::HARD_SWISH, (1, "1.15.0")),
            (Self::Real, _) => (B::REAL, (1, "2.5.0")),
            (Self::Imag, _) => (B::IMAG, (1, "2.5.0")),
            (Self::ComplexAbs, _) => (B::COMPLEX_ABS, (1, "2.5.0")),
        };
        Encoding::builtin(code, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        Some(match from.code {
            B::ABS => Self::Abs,
            B::NEG => Self::Neg,
            B::SIGN => Self::Sign,
            B::SQUARE => Self::Square,
            B::SQRT => Self::Sqrt,
            B::RSQRT => Self::Rsqrt,
            B::EXP => Self::Exp,
            B::LOG => Self::Log,
            B::SIN => Self::Sin,
            B::COS => Self::Cos,
            B::FLOOR => Self::Floor,
            B::CEIL => Self::Ceil,
            B::ROUND => Self::Round,
            B::LOGICAL_NOT => Self::Not,
            B::TANH => Self::Tanh,
            B::LOGISTIC => Self::Logistic,
            B::RELU => Self::Relu,
            B::RELU6 => Self::Relu6,
            B::RELU_N1_TO_1 => Self::ReluN1To1,
            B::ELU => Self::Elu,
            B::HARD_SWISH => Self::HardSwish,
            B::REAL => Self::Real,
            B::IMAG => Self::Imag,
            B::COMPLEX_ABS => Self::ComplexAbs,
            _ => return None,
        })
    }

    fn integers(&self) -> Integers {
        match self {
            Self::Abs => Scaling::Free.since((2, "2.4.0"), (3, "2.5.0")),
            Self::Rsqrt => Scaling::Free.since((2, "2.5.0"), (3, "2.15.0")),
            Self::Exp => Scaling::Free.since((2, "2.12.0"), (2, "2.12.0")),
            Self::Log => Scaling::Free.since((2, "2.15.0"), (2, "2.15.0")),
            Self::Tanh => Scaling::SIGNED_UNIT.since((2, "1.14.0"), (3, "2.3.0")),
            Self::Logistic => Scaling::PROBABILITY.since((2, "1.14.0"), (3, "2.3.0")),
            Self::Relu => Scaling::Free.since((2, "2.1.0"), (3, "2.5.0")),
            // TFLite Micro's kernel does not rescale.
            Self::Relu6 => Scaling::Moves.since((2, "1.14.0"), (3, "2.5.0")),
            Self::ReluN1To1 => Scaling::Free.only(Bits::Eight, (1, "2.3.0")),
            Self::Elu => Scaling::Free.only(Bits::Eight, (1, "2.5.0")),
            Self::HardSwish => Scaling::Free.only(Bits::Eight, (1, "1.15.0")),
            _ => Integers::NONE,
        }
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::elementwise(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

impl Unary {
    #[inline(always)]
    pub(super) fn of_real(self, x: f64) -> f64 {
        match self {
            Self::Abs | Self::ComplexAbs => x.abs(),
            Self::Neg => -x,
            Self::Sign if x == 0.0 => 0.0,
            Self::Sign => x.signum(),
            Self::Square => x * x,
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => x.sqrt().recip(),
            Self::Exp => libm::exp(x),
            Self::Log => libm::log(x),
            Self::Sin => libm::sin(x),
            Self::Cos => libm::cos(x),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Not => f64::from(x == 0.0),
            Self::Tanh => libm::tanh(x),
            Self::Logistic => 1.0 / (1.0 + libm::exp(-x)),
            Self::Relu => x.clamp(0.0, f64::INFINITY),
            Self::Relu6 => x.clamp(0.0, 6.0),
            Self::ReluN1To1 => x.clamp(-1.0, 1.0),
            Self::Elu if x < 0.0 => libm::expm1(x),
            Self::HardSwish => x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
            Self::Elu | Self::Real => x,
            Self::Imag => 0.0,
        }
    }

    fn of_integer(self, x: i128) -> i128 {
        match self {
            Self::Abs => x.abs(),
            Self::Neg => -x,
            Self::Sign => x.signum(),
            Self::Square => x.wrapping_mul(x),
            Self::Not => 1 - x,
            Self::Relu => x.max(0),
            Self::Relu6 => x.clamp(0, 6),
            _ => x,
        }
    }
}

/// Virtual: a real function that has no builtin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RealFunction {
    Acos,
    Acosh,
    Asin,
    Asinh,
    Atan,
    Atanh,
    Cosh,
    Erf,
    Erfc,
    Expm1,
    Lgamma,
    Log1p,
    Sinh,
    Softplus,
    Tan,
}

operands!(RealFunction { INPUT: Data });

impl Operator for RealFunction {
    const EFFECT: Effect = Effect::ELEMENTWISE;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let dtype = x[Self::INPUT].dtype;
        ensure!(dtype.is_float(), UnsupportedUse, "takes real numbers, not {dtype}");
        same_reals(&x[Self::INPUT])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let exact: fn(f64) -> f64 = match self {
            Self::Acos => libm::acos,
            Self::Acosh => libm::acosh,
            Self::Asin => libm::asin,
            Self::Asinh => libm::asinh,
            Self::Atan => libm::atan,
            Self::Atanh => libm::atanh,
            Self::Cosh => libm::cosh,
            Self::Erf => libm::erf,
            Self::Erfc => libm::erfc,
            Self::Expm1 => libm::expm1,
            Self::Lgamma => libm::lgamma,
            Self::Log1p => libm::log1p,
            Self::Sinh => libm::sinh,
            Self::Tan => libm::tan,
            Self::Softplus => |x| x.max(0.0) + libm::log1p(libm::exp(-x.abs())),
        };
        map_reals(&x[Self::INPUT], run, exact)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Ok(Encoding::Virtual)
    }

    fn decode(_: &Encoded) -> Option<Self> {
        None
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::elementwise(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// For each element, the number of boundaries that are not above it.
#[derive(Clone, Debug, PartialEq)]
pub struct Bucketize {
    pub boundaries: Vec<f32>,
}

operands!(Bucketize { INPUT: Data });

impl Operator for Bucketize {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input] = x.first();
        ensure!(self.boundaries.is_sorted(), InvalidModel, "the boundaries must be sorted");
        let known = matches!(input.dtype, I32 | I64 | F32 | F64);
        ensure!(known, InvalidModel, "cannot put {} into buckets", input.dtype);
        Ok(vec![Fact::new(I32, input.dims())])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input] = x.first();
        // C++ compares an integer with a float32 as a float32.
        let compared = |x: f64| if input.dtype() == F64 { x } else { f64::from(x as f32) };
        let bucket =
            |x: f64| self.boundaries.partition_point(|&edge| x.is_nan() || x >= edge.into());
        run.ints(input.floats()?.into_iter().map(|x| bucket(compared(x)) as i64))
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let options = options!(|sink| BucketizeOptions BucketizeOptionsArgs {
            boundaries: {
                sink.reserve(4 * self.boundaries.len())?;
                Some(sink.builder().create_vector(&self.boundaries))
            },
        });
        Encoding::builtin(B::BUCKETIZE, (1, "2.8.0"), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::BUCKETIZE)?;
        let bytes = vector!(from, BucketizeOptions::VT_BOUNDARIES, 4);
        Some(Self {
            boundaries: bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
        })
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::elementwise(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}
