//! Which operators XNNPACK leaves to LiteRT's own kernels, and whether that matters.

use indexmap::IndexMap;

use crate::backends::common::site::Site;
use crate::ir::operators::{Bound, Cut, StridedSlice};
use crate::ir::{DType, Fact, Program, Scaling, Work};
use crate::support::schema::BuiltinOperator as B;

/// In the time of one float multiply-add in XNNPACK: an element of any other operator there, and both outside.
/// They are rough, and decide only whether the summary says anything.
const STEP: f64 = 8.0;
const SLOW_STEP: f64 = 100.0;
const SLOW_PRODUCT: f64 = 6.0;

/// An int8 multiply-add in XNNPACK.
const INTEGER_PRODUCT: f64 = 0.3;

/// What stays outside matters from this share of the time on, in a model that takes about a millisecond.
const LEAST_SHARE: f64 = 0.25;
const LEAST_TIME: f64 = 5e7;

const NAMED: usize = 4;

/// Whether the delegate of LiteRT 2.4 takes a node. It also refuses some extreme scales, which this leaves out.
pub fn takes(site: &Site) -> bool {
    let stored = |x: &Fact| x.quant.map_or(x.dtype, |quant| quant.dtype);
    let Some(dtype) = site.y.map(stored) else { return site.code == B::ASSIGN_VARIABLE };
    let first = site.x.iter().next().map_or(dtype, stored);
    let is_real = |dtype| {
        dtype == DType::F32
            || matches!(dtype, DType::I8 | DType::U8) && site.tensors().any(|x| x.quant.is_some())
    };
    let is_in_bytes = dtype != DType::F32;
    let is_listed = match site.code {
        B::ABS
        | B::CEIL
        | B::COS
        | B::DIV
        | B::EXP
        | B::FLOOR
        | B::GELU
        | B::HARD_SWISH
        | B::LOG
        | B::MAXIMUM
        | B::MINIMUM
        | B::NEG
        | B::PRELU
        | B::RELU
        | B::RELU6
        | B::RELU_N1_TO_1
        | B::ROUND
        | B::RSQRT
        | B::SIN
        | B::SOFTMAX
        | B::SQRT
        | B::SQUARE
        | B::SQUARED_DIFFERENCE
        | B::AVERAGE_POOL_2D => !is_in_bytes,
        B::ADD
        | B::DEPTH_TO_SPACE
        | B::ELU
        | B::LEAKY_RELU
        | B::LOGISTIC
        | B::MAX_POOL_2D
        | B::MEAN
        | B::MUL
        | B::PAD
        | B::QUANTIZE
        | B::READ_VARIABLE
        | B::REDUCE_MAX
        | B::REDUCE_MIN
        | B::RESHAPE
        | B::RESIZE_BILINEAR
        | B::SLICE
        | B::SPACE_TO_DEPTH
        | B::SUB
        | B::SUM
        | B::TANH
        | B::TRANSPOSE
        | B::FULLY_CONNECTED => true,
        B::SPLIT => return is_real(dtype),
        B::TRANSPOSE_CONV => return is_real(dtype) && site.is_constant(1),
        // Constant weights are expanded once.
        B::DEQUANTIZE | B::DENSIFY => return site.is_constant(0) || is_real(first),
        B::CONV_2D | B::DEPTHWISE_CONV_2D => true,
        B::CONCATENATION => site.x.len() <= 5,
        B::BATCH_MATMUL => {
            site.x.get(1).is_some_and(|x| x.quant.is_none_or(|quant| quant.zero == 0))
        }
        B::STRIDED_SLICE => {
            let cuts = site.op.get::<StridedSlice>().and_then(|slice| slice.cuts(site.x).ok());
            cuts.is_some_and(|cuts| {
                cuts.iter().all(|cut| matches!(cut, Cut::Span { step: Bound::Constant(1), .. }))
            })
        }
        _ => false,
    };
    is_listed && is_real(dtype) && is_real(first) && site.computed_sizes().next().is_none()
}

/// A note on what stays outside, if that takes much of the time.
pub fn slow_operators(program: &Program) -> Option<String> {
    let (mut total, mut outside) = (0.0, IndexMap::<String, (usize, f64)>::new());
    for entry in &program.entries {
        entry.graph.walk(&mut |graph, node| {
            let (site, Work { multiply_adds, steps }) = (Site::of(graph, node), graph.work(node));
            let dtype = site.y.and_then(|y| y.quant).map(|quant| quant.dtype);
            let is_inside = takes(&site);
            let [product, step] = match (is_inside, dtype) {
                (true, None) => [1.0, STEP],
                (true, _) => [INTEGER_PRODUCT, STEP],
                // These copy whole rows.
                _ if site.op.integers().scaling == Scaling::Moves => [0.0, STEP],
                _ => [SLOW_PRODUCT, SLOW_STEP],
            };
            let time = multiply_adds as f64 * product + steps as f64 * step;
            total += time;
            if !is_inside && site.code != B::CUSTOM && step == SLOW_STEP {
                let name = dtype
                    .map_or_else(|| site.name().into(), |dtype| format!("{dtype} {}", site.name()));
                let (count, sum) = outside.entry(name).or_default();
                (*count, *sum) = (*count + 1, *sum + time);
            }
        });
    }
    let slow: f64 = outside.values().map(|(_, time)| time).sum();
    (slow >= LEAST_TIME && slow >= LEAST_SHARE * total).then_some(())?;
    outside.retain(|_, (_, time)| *time >= slow / 20.0);
    outside.sort_by(|_, one, _, other| other.1.total_cmp(&one.1));
    let named = Vec::from_iter(
        outside.iter().take(NAMED).map(|(name, (count, _))| format!("{count} {name}")),
    );
    Some(format!(
        "XNNPACK does not run these operators, which are likely to take much of the time on a CPU: {}.",
        named.join(", ")
    ))
}
