//! What Vela 5.2 puts on an Ethos-U55 or U65.

use indexmap::IndexMap;

use crate::backends::common::site::Site;
use crate::backends::figures::CpuOperator;
use crate::ir::operators::*;
use crate::ir::{Bits, DType, Fact, Program, fixed_dims};
use crate::support::schema::BuiltinOperator as B;

/// Each axis of a MEAN must be shorter.
pub const MEAN_AXIS_LIMIT: i64 = 1 << 12;

/// Why a node of the finished program stays on the CPU, if it does.
pub fn why_on_cpu(site: &Site) -> Option<&'static str> {
    let is_float = |fact: &Fact| fact.dtype.is_float() && fact.quant.is_none();
    match site.op.quant(site.x).filter(|quant| quant.dtype != DType::I32) {
        _ if site.tensors().any(is_float) => Some("an NPU has no float32"),
        None => Some("Vela takes only quantized tensors"),
        Some(quant) => gap(site, quant.bits()),
    }
}

/// Why Vela would not take the node in integers of this width.
pub fn gap(site: &Site, bits: Bits) -> Option<&'static str> {
    let (op, x) = (site.op, site.x);
    if site.computed_sizes().next().is_some() || !site.has_fixed_shapes() {
        return Some("Vela needs constant sizes");
    }
    let sizes = |fact: &Fact| fixed_dims(fact.dims()).unwrap_or_default();
    let far_steps = |window: &Window<2>| {
        window.strides.iter().any(|&stride| stride > 3)
            && (window.padding == Padding::Same || window.dilations != [1, 1])
    };
    let fits = match site.code {
        B::ADD | B::SUB | B::MUL | B::MAXIMUM | B::MINIMUM | B::SQUARED_DIFFERENCE | B::PRELU => {
            true
        }
        B::ABS | B::EXP | B::LOG | B::RSQRT | B::LOGISTIC | B::TANH | B::QUANTIZE => true,
        B::RELU | B::RELU6 | B::RELU_N1_TO_1 | B::LEAKY_RELU | B::HARD_SWISH => true,
        B::RESHAPE | B::CONCATENATION | B::PACK | B::UNPACK | B::SPLIT | B::SPLIT_V | B::SLICE => {
            true
        }
        B::PAD | B::PADV2 | B::MIRROR_PAD | B::TILE | B::TRANSPOSE | B::FULLY_CONNECTED => true,
        B::SUM | B::REDUCE_MAX | B::REDUCE_MIN | B::SOFTMAX => true,
        B::ELU | B::GELU | B::BATCH_MATMUL => bits == Bits::Eight,
        B::CONV_2D => op.get().is_some_and(|Conv2d(window, _)| !far_steps(window)),
        B::DEPTHWISE_CONV_2D => op.get().is_some_and(|DepthwiseConv2d(window, _)| {
            window.strides.iter().all(|&stride| stride <= 3)
        }),
        B::TRANSPOSE_CONV => op.get().is_some_and(|TransposeConv2d(window, _)| {
            let (input, filter) =
                (sizes(&x[TransposeConv2d::INPUT]), sizes(&x[TransposeConv2d::FILTER]));
            let output = site.y.map(sizes).unwrap_or_default();
            let is_exact = |axis: usize| {
                let stride = window.strides[axis - 1];
                let border =
                    if window.padding == Padding::Same { 0 } else { filter[axis] - stride };
                let is_flat = input[axis] == 1 && filter[axis] == 1;
                output[axis] == input[axis] * stride + border
                    && stride <= 2
                    && (stride == window.strides[2 - axis] || stride == 2 || is_flat)
            };
            is_exact(1) && is_exact(2)
        }),
        B::AVERAGE_POOL_2D | B::MAX_POOL_2D => op.get().is_some_and(|pool: &Pool| {
            let is_padded_average =
                pool.kind == Pooling::Average && pool.window.padding == Padding::Same;
            let [height, width] = pool.size;
            !far_steps(&pool.window)
                && height <= 256
                && height * width <= 1 << 16
                && (!is_padded_average || height.max(width) <= 8)
        }),
        B::MEAN => takes_mean(&sizes(&x[Reduce::INPUT]), &x[Reduce::AXES]),
        B::ARG_MAX => {
            let (shape, axis) = (
                sizes(&x[ArgExtreme::INPUT]),
                single_axis(&x[ArgExtreme::INPUT], &x[ArgExtreme::AXIS]),
            );
            axis == Ok(Some(shape.len() - 1)) && shape[shape.len() - 1] <= 127
        }
        B::STRIDED_SLICE => x[StridedSlice::STRIDES].ints().is_some_and(|strides| {
            let is_spatial = |axis: usize| (2..=3).contains(&(strides.len() - axis));
            strides
                .iter()
                .enumerate()
                .all(|(axis, &stride)| stride == 1 || stride > 1 && is_spatial(axis))
        }),
        B::RESIZE_BILINEAR | B::RESIZE_NEAREST_NEIGHBOR => takes_resize(site),
        _ => return Some("Vela has no such operator"),
    };
    (!fits).then_some("Vela does not take these sizes or this type")
}

fn takes_mean(shape: &[i64], axes: &Fact) -> bool {
    let Some(axes) = axes.ints().and_then(|axes| resolve_axes(&axes, shape.len()).ok()) else {
        return false;
    };
    let (batch, image) = shape.split_at(shape.len().saturating_sub(3));
    let over_channels = axes.contains(&(shape.len() - 1));
    batch.iter().all(|&size| size == 1)
        && axes.iter().all(|&axis| shape[axis] < MEAN_AXIS_LIMIT)
        && axes.iter().map(|&axis| shape[axis]).product::<i64>() <= 1 << 16
        && (!over_channels || image.len() < 3 || image.contains(&1))
}

fn takes_resize(site: &Site) -> bool {
    let bilinear = site.op.get().map(|ResizeBilinear(sampling)| sampling);
    let sampling = bilinear.or(site.op.get().map(|ResizeNearest(sampling)| sampling));
    let sizes = |fact: &Fact| fixed_dims(&fact.dims()[1..3]);
    let (Some(sampling), Some(from), Some(to)) =
        (sampling, sizes(&site.x[0]), site.y.and_then(sizes))
    else {
        return false;
    };
    let corner = i64::from(sampling.align_corners);
    let factors: &[i64] =
        if bilinear.is_some() && sampling.half_pixel_centers { &[2] } else { &[2, 4, 8] };
    let grows_by = |factor: &i64| {
        from.iter().zip(&to).all(|(from, to)| to - corner == (from - corner) * factor)
    };
    from == [1, 1] || from == to || factors.iter().any(grows_by)
}

pub fn cpu_operators(program: &Program) -> Vec<CpuOperator> {
    let mut kinds = IndexMap::new();
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| {
            let site = Site::of(graph, node);
            if let Some(reason) = why_on_cpu(&site) {
                let first = || CpuOperator {
                    operator: site.name().into(),
                    count: 0,
                    reason: reason.into(),
                    origin: node.origin.clone(),
                };
                kinds.entry((site.name(), reason)).or_insert_with(first).count += 1;
            }
        });
    }
    kinds.into_values().collect()
}
