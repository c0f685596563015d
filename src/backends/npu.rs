//! What Vela 5.2 puts on an Ethos-U55 or U65. TFLite Micro runs the rest on the CPU.

use indexmap::IndexMap;

use super::check::Obstacle;
use super::site::Site;
use super::{micro, substitute};
use crate::ir::build::{Joins, Reductions, Reshapes, Slices};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{
    Bits, Builder, DType, Fact, Pending, Program, Rewrite, Value, fixed_dims, shape_of,
};
use crate::report::CpuOperator;
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

/// A longer axis is not reversed slice by slice.
const MAX_SLICES: i64 = 1 << 10;

/// Each axis of a MEAN must be shorter.
const MEAN_AXIS_LIMIT: i64 = 1 << 12;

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

const SUBSTITUTES: &[Rewrite] =
    &[broadcast_by_tiling, reverse_by_slices, mean_of_rows, substitute::blocks];

/// Gets a node onto the NPU if there is a way, and else makes sure that Micro runs it.
pub fn improve(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let site = Site::pending(b, node);
    let is_real = site.x.iter().any(|x| x.dtype == DType::F32);
    require!(!is_real || gap(&site, Bits::Eight).is_some());
    let found = if is_real && site.has_fixed_shapes() {
        substitute::first_of(SUBSTITUTES, b, node)?
    } else {
        None
    };
    found.map_or_else(|| micro::replace(b, node), |values| Ok(Some(values)))
}

fn broadcast_by_tiling(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == BroadcastTo);
    let shape = need!(fixed_dims(node.results[0].dims()));
    let x = b.with_leading_ones(node.inputs[BroadcastTo::INPUT], shape.len())?;
    let counts = shape.iter().zip(b.shape(x)).map(|(&size, dim)| if dim.is(1) { size } else { 1 });
    let counts = b.int_vector(&Vec::from_iter(counts));
    one(b.push(Tile, &[x, counts]))
}

fn reverse_by_slices(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(Reverse), &[x, axis]) = (node.op.get(), node.inputs) else { return Ok(None) };
    let axis = need!(single_axis(b.fact(x), b.fact(axis))?);
    let size = need!(b.shape(x)[axis].fixed().filter(|size| (1..=MAX_SLICES).contains(size)));
    let slices = (0..size)
        .rev()
        .map(|at| b.slice_axis(x, axis, at, Some(at + 1)))
        .collect::<Result<Vec<_>>>()?;
    one(b.concat_in_groups(slices, axis))
}

/// A mean over neighbouring axes is one over the width of an image. Of other axes, or of too many
/// elements, it takes the last that fit, and the rest is offered again.
fn mean_of_rows(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(Reduce { kind: Reduction::Mean, .. }), &[x, axes]) = (node.op.get(), node.inputs)
    else {
        return Ok(None);
    };
    let shape = need!(fixed_dims(&b.shape(x)));
    let mut axes = resolve_axes(&need!(b.ints(axes)), shape.len())?;
    axes.retain(|&axis| shape[axis] > 1);
    let Some(&last) = axes.iter().max() else {
        return one(b.reshape_to(x, node.results[0].dims()));
    };
    let apart = (0..last).rfind(|&axis| shape[axis] != 1 && !axes.contains(&axis));
    let first = apart.map_or(0, |axis| axis + 1);
    let [rows, count, channels]: [i64; 3] =
        [&shape[..first], &shape[first..=last], &shape[last + 1..]].map(|x| x.iter().product());
    let width = need!((2..MEAN_AXIS_LIMIT).rfind(|width| count % width == 0));
    let image = b.reshape_to(x, &shape_of(&[1, rows * count / width, width, channels]))?;
    let mut means = b.reduce(Reduction::Mean, image, &[2], true)?;
    axes.retain(|&axis| axis < first);
    axes.extend((count > width).then_some(first));
    if !axes.is_empty() {
        let rest = [&shape[..first], &[count / width, channels]].concat();
        means = b.reshape_to(means, &shape_of(&rest))?;
        means = b.reduce(Reduction::Mean, means, &axes, true)?;
    }
    one(b.reshape_to(means, node.results[0].dims()))
}

/// Vela fails on a model that takes or gives truth values.
pub fn obstacles_at_ends(program: &Program) -> Vec<Obstacle> {
    let ends = program.entries.iter().flat_map(|entry| {
        let ends = entry
            .inputs
            .iter()
            .zip(&entry.graph.inputs)
            .chain(entry.outputs.iter().zip(&entry.graph.outputs));
        ends.filter(|(_, end)| entry.graph.fact(**end).dtype == DType::Bool)
    });
    ends.filter_map(|(name, _)| {
        Obstacle::new(
            format!("fails on `{name}`, which is bool"),
            "make it an int32 or a float32 in the model",
        )
    })
    .collect()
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
