//! Virtual operators that round float32 to the quantized values of an integer type and leave it float32. Each
//! follows the steps of TensorFlow's kernel, because another order would round some values the other way.

use crate::ir::DType::F32;
use crate::ir::operators::broadcast_shape;
use crate::ir::{
    AxisMap, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Run, Tensor, Work,
    operands,
};
use crate::support::diagnostic::{Result, ensure};

/// The range from `LOW` to `HIGH`, which broadcast to the input, is moved so that 0 is exact.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FakeQuant {
    /// The lowest and the highest quantized value.
    pub limits: [f32; 2],
    pub rounding: Rounding,
}

/// How a kernel gets from reals to quantized values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    /// By the step's inverse, with ties going up.
    Multiply,
    /// By the step, with ties going up.
    Divide,
    /// By this step, which the range gives only up to rounding. Ties go to the even neighbour, as in ONNX.
    ToEven(f32),
}

operands!(FakeQuant { INPUT: Data, LOW: Data, HIGH: Data });

impl Operator for FakeQuant {
    const EFFECT: Effect = Effect::ELEMENTWISE;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        broadcast_float32(x)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [first, last] = self.limits;
        with_range(x, run, |x, low, high| {
            if let Rounding::ToEven(step) = self.rounding {
                return (x.min(high).max(low) / step).round_ties_even() * step;
            }
            if low == 0.0 && high == 0.0 {
                return 0.0;
            }
            let ((step, ends), inverse) = (self.steps([low, high]), (last - first) / (high - low));
            let [low, high] = ends.map(|end| end * step);
            let shifted = x.min(high).max(low) - low;
            let integers =
                if self.rounding == Rounding::Divide { shifted / step } else { shifted * inverse };
            round_half_up(integers - round_half_up(-low * inverse)) * step
        })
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

impl FakeQuant {
    /// The step for this range, and how many steps from 0 its ends are once they have moved.
    pub fn steps(&self, [low, high]: [f32; 2]) -> (f32, [f32; 2]) {
        let [first, last] = self.limits;
        let step = if let Rounding::ToEven(step) = self.rounding {
            step
        } else {
            (high - low) / (last - first)
        };
        let zero = round_half_up((first - low / step).min(last).max(first));
        (step, [first - zero, last - zero])
    }
}

/// Like [`FakeQuant`], but the zero point is 0, and one end of the range moves to its last quantized value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SymmetricFakeQuant {
    pub limits: [f32; 2],
    /// Whether the input may lie outside the range.
    pub clamps: bool,
    /// Whether ties round up, and not to even.
    pub half_up: bool,
}

operands!(SymmetricFakeQuant { INPUT: Data, LOW: Data, HIGH: Data });

impl Operator for SymmetricFakeQuant {
    const EFFECT: Effect = Effect::ELEMENTWISE;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        broadcast_float32(x)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [first, last] = self.limits;

        with_range(x, run, |x, low, high| {
            let (from_low, from_high) = (scale_to(first, low), scale_to(last, high));
            let (step, low, high) = match from_low < from_high {
                true => (low / first, low, last * (low / first)),
                false => (high / last, first * (high / last), high),
            };
            let integers =
                if self.clamps { x.min(high).max(low) } else { x } * from_low.min(from_high);
            (if self.half_up { round_half_up(integers) } else { integers.round_ties_even() }) * step
        })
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

impl SymmetricFakeQuant {
    /// Like [`FakeQuant::steps`].
    pub fn steps(&self, [low, high]: [f32; 2]) -> (f32, [f32; 2]) {
        let [first, last] = self.limits;
        (
            if scale_to(first, low) < scale_to(last, high) { low / first } else { high / last },
            self.limits,
        )
    }
}

/// The factor that takes one `end` of a range to its `integer`.
fn scale_to(integer: f32, end: f32) -> f32 {
    if end * integer > 0.0 { integer / end } else { f32::MAX }
}

fn broadcast_float32(x: Operands<Fact>) -> Result<Vec<Fact>> {
    ensure!(x[0].dtype == F32, UnsupportedUse, "takes float32, not {}", x[0].dtype);
    Ok(vec![Fact::new(F32, broadcast_shape(x.iter().map(Fact::dims))?)])
}

fn with_range(
    x: Operands<Tensor>,
    run: &Run,
    f: impl Fn(f32, f32, f32) -> f32 + Sync,
) -> Result<Vec<Tensor>> {
    let shape = run.shape()?;
    let [input, low, high] = x.first().map(|operand| operand.broadcast(&shape)?.f32s());
    let (input, low, high) = (input?, low?, high?);
    run.produce(1, |start, piece| {
        (start..).zip(piece).for_each(|(at, y)| *y = f(input[at], low[at], high[at]));
    })
}

fn round_half_up(x: f32) -> f32 {
    (x + 0.5).floor()
}
