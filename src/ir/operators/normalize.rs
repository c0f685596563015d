//! Normalizations over the last axis.

use rten_simd::SimdOp;

use super::broadcast::same_reals;
use crate::ir::DType::{F32, I8};
use crate::ir::{
    AxisMap, Bits, Effect, Encoded, Encoding, FIRST_RELEASE, Fact, Integers, Operands, Operator,
    QuantParams, Reach, Run, Scaling, Sliding, Tensor, Work, operands, option, options,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::BuiltinOperator as B;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Normalize {
    Softmax,
    LogSoftmax,
    /// Divides by the Euclidean norm, or by [`Self::LEAST_NORM`] if that is larger.
    L2,
    LocalResponse {
        radius: i32,
        bias: f32,
        alpha: f32,
        beta: f32,
    },
}

operands!(Normalize { INPUT: Data });

impl Operator for Normalize {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input] = x.first();
        ensure!(!input.dims().is_empty(), InvalidModel, "cannot normalize {input}");
        if let Self::LocalResponse { .. } = self {
            input.of_rank::<4>("the input")?;
        }
        same_reals(input)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input] = x.first();
        let width = input.shape()[input.shape().len() - 1] as usize;
        if (*self, input.dtype(), run.machine.is_fast()) != (Self::Softmax, F32, true) {
            return run.floats(input.floats()?.chunks(width).flat_map(|row| self.of_row(row)));
        }
        let input = input.f32s()?;
        run.produce(width, |start, piece| {
            piece.copy_from_slice(&input[start..][..piece.len()]);
            piece
                .chunks_mut(width)
                .for_each(|row| _ = rten_vecmath::Softmax::new_mut(row).dispatch());
        })
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        match *self {
            Self::Softmax => Encoding::builtin(
                B::SOFTMAX,
                FIRST_RELEASE,
                options!(SoftmaxOptions SoftmaxOptionsArgs { beta: 1.0 }),
            ),
            Self::LogSoftmax => Encoding::builtin(B::LOG_SOFTMAX, (1, "1.14.0"), None),
            Self::L2 => Encoding::builtin(
                B::L2_NORMALIZATION,
                FIRST_RELEASE,
                options!(L2NormOptions L2NormOptionsArgs {}),
            ),
            Self::LocalResponse { radius, bias, alpha, beta } => {
                let options = options!(LocalResponseNormalizationOptions LocalResponseNormalizationOptionsArgs {
                    radius, bias, alpha, beta,
                });
                Encoding::builtin(B::LOCAL_RESPONSE_NORMALIZATION, FIRST_RELEASE, options)
            }
        }
    }

    fn decode(from: &Encoded) -> Option<Self> {
        Some(match from.code {
            B::SOFTMAX => {
                let beta: f32 = option!(from, SoftmaxOptions::VT_BETA);
                (beta == 1.0).then_some(Self::Softmax)?
            }
            B::LOG_SOFTMAX => Self::LogSoftmax,
            B::L2_NORMALIZATION => Self::L2,
            B::LOCAL_RESPONSE_NORMALIZATION => Self::LocalResponse {
                radius: Some(option!(from, LocalResponseNormalizationOptions::VT_RADIUS))
                    .filter(|&radius| radius >= 0)?,
                bias: option!(from, LocalResponseNormalizationOptions::VT_BIAS),
                alpha: option!(from, LocalResponseNormalizationOptions::VT_ALPHA),
                beta: option!(from, LocalResponseNormalizationOptions::VT_BETA),
            },
            _ => return None,
        })
    }

    fn integers(&self) -> Integers {
        match self {
            Self::Softmax => Scaling::PROBABILITY.since((2, "1.14.0"), (3, "2.3.0")),
            Self::LogSoftmax => Scaling::Fixed([QuantParams::new(I8, 1.0 / 16.0, 127); 2])
                .only(Bits::Eight, (2, "1.14.0")),
            Self::L2 => Scaling::SIGNED_UNIT.only(Bits::Eight, (2, "1.14.0")),
            Self::LocalResponse { .. } => Integers::NONE,
        }
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let last = y[0].dims().len() - 1;
        let reach = match *self {
            Self::LocalResponse { radius, .. } => {
                let radius = i64::from(radius);
                Reach::Window(Sliding {
                    size: 2 * radius + 1,
                    stride: 1,
                    dilation: 1,
                    padding: Some([radius; 2]),
                })
            }
            _ => Reach::All,
        };
        vec![AxisMap::new(x, &y[0]).same(Self::INPUT, 0..last, 0).link(
            Self::INPUT,
            last,
            last,
            reach,
        )]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        match *self {
            Self::LocalResponse { radius, .. } => Work::steps(y).times(2 * i64::from(radius) + 1),
            _ => Work::steps(y),
        }
    }
}

impl Normalize {
    pub const LEAST_NORM: f64 = 1e-6;

    fn of_row(self, row: &[f64]) -> Vec<f64> {
        let squares = |part: &[f64]| part.iter().map(|x| x * x).sum::<f64>();
        let each = |f: &dyn Fn(f64) -> f64| row.iter().copied().map(f).collect();
        match self {
            Self::Softmax | Self::LogSoftmax => {
                let peak = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                let total: f64 = row.iter().map(|x| libm::exp(x - peak)).sum();
                match self {
                    Self::Softmax => each(&|x| libm::exp(x - peak) / total),
                    _ => each(&|x| x - peak - libm::log(total)),
                }
            }
            Self::L2 => {
                let norm = squares(row).sqrt().max(Self::LEAST_NORM);
                each(&|x| x / norm)
            }
            Self::LocalResponse { radius, bias, alpha, beta } => {
                let near = |at: usize| {
                    at.saturating_sub(radius as usize)..row.len().min(at + radius as usize + 1)
                };
                let scale = |at| f64::from(bias) + f64::from(alpha) * squares(&row[near(at)]);
                (0..row.len()).map(|at| row[at] * libm::pow(scale(at), -f64::from(beta))).collect()
            }
        }
    }
}
