//! Changes of type.

use crate::ir::DType::{BF16, F16, F32, F64, I8, U16, U32};
use crate::ir::{
    AxisMap, DType, Dim, Effect, Encoded, Encoding, FIRST_RELEASE, Fact, Integers, Operands,
    Operator, Run, Scaling, Tensor, Work, no_effect, operands,
};
use crate::support::diagnostic::{Diagnostic, Result, ensure, error};
use crate::support::schema::BuiltinOperator as B;

/// Integers wrap, and reals saturate. The operand is not complex.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cast {
    pub to: DType,
}

operands!(Cast { INPUT: Data });

impl Operator for Cast {
    const EFFECT: Effect = Effect::ELEMENTWISE;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let (&Self { to }, [input]) = (self, x.first());
        let numeric =
            input.dtype.size().is_some() && !input.dtype.is_complex() && to.size().is_some();
        ensure!(numeric, UnsupportedUse, "cannot cast {} to {to}", input.dtype);
        let elements = input.elements().filter(|_| to.is_index());
        Ok(vec![elements.into_iter().fold(Fact::new(to, input.dims()), Fact::with_elements)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input] = x.first();
        match input.dtype().is_integer() && self.to.is_integer() {
            true => run.ints(input.ints()?),
            false => run.floats(input.floats()?),
        }
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let casts = |dtype| x[Self::INPUT].dtype == dtype || self.to == dtype;
        let version = match () {
            // LiteRT's table says 2.17.0, but no release before this one registers the version.
            () if casts(BF16) => (7, "2.19.0"),
            () if casts(F64) || casts(F16) => (5, "2.12.0"),
            () if casts(U16) => (4, "2.9.0"),
            () if casts(I8) => (3, "2.8.0"),
            () if casts(U32) => (2, "2.7.0"),
            () => FIRST_RELEASE,
        };
        Encoding::builtin(B::CAST, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        if let Some(to) = from.y.get(0)?.quant {
            // The kernel copies the integers, so both sides must take them for the same reals.
            Self::is_in(from)?;
            let input = from.x.get(Self::INPUT)?;
            let plain =
                Some((1.0, 0)).filter(|_| input.dtype.is_integer() || input.dtype == DType::Bool);
            let own = input.quant.map(|own| (own.scale, own.zero)).or(plain)?;
            let is_exact = own == (to.scale, to.zero) && to.dtype == DType::I32;
            return is_exact.then_some(Self { to: DType::F32 });
        }
        let [input, result] = Self::input_and_result(from)?;
        (input.quant.is_none() && !input.dtype.is_complex()).then_some(Self { to: result.dtype })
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

impl Cast {
    /// The operand and the result of a CAST. No operator gives the bare integers of a quantized result.
    pub(super) fn input_and_result<'a>(from: &Encoded<'a>) -> Option<[&'a Fact; 2]> {
        Self::is_in(from)?;
        Some([from.x.get(Self::INPUT)?, from.y.get(0).filter(|y| y.quant.is_none())?])
    }

    fn is_in(from: &Encoded) -> Option<()> {
        from.is(B::CAST)?;
        no_effect!(from, CastOptions: VT_IN_DATA_TYPE, VT_OUT_DATA_TYPE);
        Some(())
    }
}

/// The same bits as another type. A wider one takes up the last axis, and a narrower one adds one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bitcast {
    pub to: DType,
}

operands!(Bitcast { INPUT: Data });

impl Operator for Bitcast {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let (&Self { to }, [input]) = (self, x.first());
        let invalid = || error!(InvalidModel, "cannot read the bits of {input} as {to}");
        let (old, new) = input.dtype.size().zip(to.size()).ok_or_else(invalid)?;
        let mut shape = input.dims().to_vec();
        if old > new {
            shape.push(Dim::Fixed((old / new) as i64));
        } else if old < new {
            shape
                .pop()
                .filter(|dim| dim.may_equal(Dim::Fixed((new / old) as i64)))
                .ok_or_else(invalid)?;
        }
        Ok(vec![Fact::new(to, shape)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::from_bytes(self.to, &run.shape()?, x[Self::INPUT].bytes()?)?])
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::BITCAST, (1, "2.13.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::BITCAST)?;
        let is_plain = from.x.iter().chain(from.y.iter()).all(|fact| fact.quant.is_none());
        is_plain.then_some(Self { to: from.y.get(0)?.dtype })
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let shared = x[Self::INPUT].dims().len().min(y[0].dims().len());
        vec![AxisMap::new(x, &y[0]).same(Self::INPUT, 0..shared, 0)]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// Expands float16 weights, or anything quantized, to float32 on the device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dequantize;

operands!(Dequantize { INPUT: Other });

impl Operator for Dequantize {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [weights] = x.first();
        ensure!(weights.computed_type().is_float(), InvalidModel, "cannot dequantize {weights}");
        Ok(vec![Fact::new(F32, weights.dims())])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([weights], shape) = (x.first(), run.shape()?);
        let expand = || Tensor::from_f32s(F32, &shape, weights.f32s()?.to_vec());
        Ok(vec![Tensor::clone(&*run.prepared(Self::INPUT, weights, expand)?)])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match &x[Self::INPUT] {
            weights if weights.dtype == F16 => (3, "1.15.0"),
            weights if has_channel_scales(weights) => (5, "2.7.0"),
            _ => (2, "1.14.0"),
        };
        Encoding::builtin(B::DEQUANTIZE, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::DEQUANTIZE).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Carries.since((2, "1.14.0"), (3, "1.15.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::elementwise(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// Whether these are int8 weights of a float layer, with more than one scale.
pub(super) fn has_channel_scales(weights: &Fact) -> bool {
    let scales = weights.tensor().and_then(Tensor::scales).filter(|_| weights.quant.is_none());
    scales.is_some_and(|scales| scales.values.len() > 1)
}

/// Refuses an operator that is not `defined` for this type.
pub fn check_type(defined: bool, dtype: DType) -> Result<()> {
    if defined { Ok(()) } else { Err(no_kernel(dtype)) }
}

/// The error for a type that an operator cannot compute in.
pub fn no_kernel(dtype: DType) -> Diagnostic {
    let error = error!(UnsupportedUse, "LiteRT cannot compute this in {dtype}");
    match dtype {
        DType::F64 | DType::C128 => error.with_help(
            "pass --float64-as-float32 to compute in float32, or cast the operands in the model",
        ),
        DType::U64 => error.with_help(
            "JAX uses it for random numbers with a dynamic dimension, which --input-shape can pin",
        ),
        _ => error,
    }
}
