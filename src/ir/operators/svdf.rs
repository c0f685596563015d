//! SVDF, the streaming layer of keyword spotters. It comes only from `.tflite` files.

use super::fused_activation::Activation;
use super::matmul::{check_bias, is_quantized};
use crate::ir::DType::F32;
use crate::ir::{
    AxisMap, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Run, Tensor, Work,
    no_effect, operands, option, options,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::BuiltinOperator as B;

/// Each filter takes one number from the input, and weighs the last few of those. A unit is the sum of
/// `rank` filters. The state is `[batch, filters * memory]`, with each filter's oldest number first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Svdf {
    pub rank: i32,
    pub activation: Activation,
}

operands!(Svdf {
    INPUT: Data,
    FEATURE_WEIGHTS: Weights(0),
    TIME_WEIGHTS: Weights(0),
    BIAS: Bias as Optional,
    STATE: State
});

impl Operator for Svdf {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, features, times] = x.first();
        let ([batch, depth], [filters, width]) =
            (input.of_rank("the input")?, features.of_rank("the feature weights")?);
        let ([rows, memory], rank) = (times.of_rank("the time weights")?, i64::from(self.rank));
        let fits = depth.may_equal(width)
            && rows == filters
            && filters.fixed().is_some_and(|filters| filters > 0 && filters % rank == 0)
            && memory.fixed() > Some(0)
            && x[Self::STATE].may_equal(&Fact::new(F32, [batch, filters * memory]));
        ensure!(fits, InvalidModel, "{features}, {times} and the state do not fit {input}");
        let units = filters.map(|filters| filters / rank);
        check_bias(x.get(Self::BIAS), units)?;
        Ok(vec![Fact::new(F32, [batch, units])])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([input, features, times], state) = (x.first(), &x[Self::STATE]);
        let [filters, depth, memory] =
            [features.shape()[0], features.shape()[1], times.shape()[1]].map(|size| size as usize);
        let (input, features, times) = (input.f32s()?, features.f32s()?, times.f32s()?);
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let (mut kept, mut weighed) = (state.f32s()?.to_vec(), Vec::new());
        for (at, past) in kept.chunks_mut(memory).enumerate() {
            let (row, filter) = (at / filters, at % filters);
            past.rotate_left(1);
            past[memory - 1] = dot(&input[row * depth..][..depth], &features[filter * depth..]);
            weighed.push(dot(past, &times[filter * memory..]));
        }
        let units = weighed.chunks(self.rank as usize);
        let mut sums = Vec::from_iter(units.map(|unit| unit.iter().sum::<f32>()));
        let bias = x.get(Self::BIAS).map(Tensor::f32s).transpose()?;
        self.activation.after_bias(bias.as_deref(), &mut sums);
        let result = Tensor::from_f32s(F32, &run.shape()?, sums)?;
        Ok(vec![result, Tensor::from_f32s(F32, state.shape(), kept)?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let asymmetric_quantize_inputs = is_quantized(&x[Self::FEATURE_WEIGHTS]);
        let version = match () {
            () if x[Self::INPUT].quant.is_some() => (3, "2.2.0"),
            () if asymmetric_quantize_inputs => (4, "2.3.0"),
            () => (1, "1.5.0"),
        };
        let options = options!(SVDFOptions SVDFOptionsArgs {
            rank: self.rank,
            fused_activation_function: self.activation.into(),
            asymmetric_quantize_inputs,
        });
        Encoding::builtin(B::SVDF, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::SVDF)?;
        no_effect!(from, SVDFOptions: VT_ASYMMETRIC_QUANTIZE_INPUTS);
        let activation = option!(from, SVDFOptions::VT_FUSED_ACTIVATION_FUNCTION);
        Some(Self { rank: option!(from, SVDFOptions::VT_RANK), activation })
            .filter(|op| op.rank > 0)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![AxisMap::new(x, &y[0]).same(Self::INPUT, [0], 0).same(Self::STATE, [0], 0).same(
            Self::BIAS,
            [0],
            1,
        )]
    }

    fn work(&self, x: Operands<Fact>, _: &[Fact]) -> Work {
        let [input, features, times] = x.first();
        [features, times]
            .into_iter()
            .map(|weights| Work::products(&input.dims()[..1], weights.dims()))
            .sum()
    }
}
