//! The operators that only integer models have.

use super::cast::Cast;
use crate::ir::DType::{F32, I8, I32, U8};
use crate::ir::{
    AxisMap, Constants, Effect, Encoded, Encoding, Fact, Integers, Op, Operand, Operands, Operator,
    QuantParams, Run, Scaling, Takes, Tensor, Work, operands,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::BuiltinOperator as B;

/// Rounds to a quantization. Before quantization it marks a range that the model was trained with. Its
/// operand is float32, or uint8 that stands for itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantize(pub QuantParams);

operands!(Quantize { INPUT: Data });

impl Operator for Quantize {
    const EFFECT: Effect = Effect::ELEMENTWISE;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        match &x[Self::INPUT] {
            bytes if bytes.dtype == U8 => Ok(vec![Fact::new(F32, bytes.dims())]),
            reals => same_float32(reals),
        }
    }

    fn eval(&self, x: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        Ok(vec![x[Self::INPUT].snapped(self.0)?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match (x[Self::INPUT].stored_type(), self.0.dtype.size()) {
            (I32, _) => (2, "2.14.0"),
            // No release up to 2.20 widens int8.
            (I8, Some(2)) => (2, "2.22.0"),
            (_, Some(2)) => (2, "2.3.0"),
            _ => (1, "1.14.0"),
        };
        Encoding::builtin(B::QUANTIZE, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::QUANTIZE)?;
        from.y.get(0)?.quant.map(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Free.since((1, "1.14.0"), (2, "2.3.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::elementwise(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// The quantized values of a tensor with these parameters, as int32. In the file it is a CAST.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QuantizedValues(pub QuantParams);

operands!(QuantizedValues { INPUT: Data });

impl Operator for QuantizedValues {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        Ok(vec![Fact::new(I32, x[Self::INPUT].dims())])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        run.ints(x[Self::INPUT].f32s()?.iter().map(|&x| self.0.quantize(x).into()))
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::CAST, (1, "1.5.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        let [input, result] = Cast::input_and_result(from)?;
        input.quant.filter(|_| result.dtype == I32).map(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Orders.since((3, "2.8.0"), (1, "2.5.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::elementwise(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// Virtual: an elementwise function of one tensor, which becomes a table of its values.
#[derive(Clone, Debug, PartialEq)]
pub struct Tabulated {
    pub op: Op,
    /// The position and the value of the other operand, if `op` has two.
    pub number: Option<(usize, f32)>,
}

operands!(Tabulated { INPUT: Data });

impl Operator for Tabulated {
    const EFFECT: Effect = Effect::ELEMENTWISE;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        same_float32(&x[Self::INPUT])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let mut operands = vec![Some(x[Self::INPUT].clone())];
        if let Some((slot, number)) = self.number {
            operands.insert(slot, Some(Tensor::from_f32s(F32, &[], vec![number])?));
        }
        self.op.eval(operands, run.machine)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Ok(Encoding::Virtual)
    }

    fn decode(_: &Encoded) -> Option<Self> {
        None
    }

    fn integers(&self) -> Integers {
        Scaling::Free.without_kernel()
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::elementwise(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// A function whose 16-bit kernel knows it at every 128th quantized value, and draws lines in between.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interpolated<T> {
    pub function: T,
    /// The quantizations of the operand and of the result.
    pub quants: [QuantParams; 2],
}

/// How many quantization steps lie between two values that an [`Interpolated`] kernel knows.
pub const KNOT_SPACING: i32 = 128;

impl<T: Operator> Takes for Interpolated<T> {
    const OPERANDS: &[Operand] = T::OPERANDS;
}

impl<T: Operator> Operator for Interpolated<T> {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        self.function.infer(x)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([from, to], input) = (self.quants, x[0].f32s()?);
        let [first, last] = from.limits();
        let halves = (first..=last + 1).step_by(KNOT_SPACING as usize / 2);
        let halves = Vec::from_iter(halves.map(|integer| from.real(integer)));
        let halves = Tensor::from_f32s(F32, &[halves.len() as i64], halves)?;
        let mut exact = Constants::apply(self.function.clone(), &[&halves])?.f32s()?.to_vec();
        exact.iter_mut().filter(|y| !y.is_finite()).for_each(|y| *y = to.real(to.quantize(*y)));
        // Each knot moves by half of what the next line would miss in its middle.
        let moved = exact.windows(3).step_by(2).map(|y| y[0] - ((y[0] + y[2]) / 2.0 - y[1]) / 2.0);
        let known = Vec::from_iter(moved.chain(exact.last().copied()).map(to.nearest()));
        run.produce(1, |start, piece| {
            for (y, &x) in piece.iter_mut().zip(&input[start..]) {
                let integer = from.quantize(x) - first;
                let (knot, past) = ((integer / KNOT_SPACING) as usize, integer % KNOT_SPACING);
                *y = known[knot]
                    + (known[knot + 1] - known[knot]) * past as f32 / KNOT_SPACING as f32;
            }
        })
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        self.function.encode(x)
    }

    fn decode(_: &Encoded) -> Option<Self> {
        None
    }

    fn integers(&self) -> Integers {
        self.function.integers()
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        self.function.axis_maps(x, y)
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        self.function.work(x, y)
    }
}

fn same_float32(x: &Fact) -> Result<Vec<Fact>> {
    ensure!(x.dtype == F32, InvalidModel, "takes float32, not {}", x.dtype);
    Ok(vec![Fact::new(F32, x.dims())])
}
