//! Ops that make tensors, or that change their shape or order.

use super::compact::compact;
use super::slices::scalars;
use super::{Attributes, KEEPS_DYNAMIC_SIZES, as_tensorflow, resize};
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::frontend::lower::values::constant;
use crate::ir::build::{Casts, Fills, Joins, Reshapes, Sizes, Transposes};
use crate::ir::operators::Reshape;
use crate::ir::{Builder, DType, Dim, Shape, Value};
use crate::support::diagnostic::{Result, bail, ensure, error};

pub const ENTRIES: &[SourceOp] = &[
    op("stablehlo.broadcast", |b, args| {
        let [x] = args.operands()?;
        let added = crate::ir::shape_of(&args.numbers("broadcast_sizes")?);
        let sizes = b.dims_vector(&[added, b.shape(x)].concat())?;
        b.broadcast_to(x, sizes)
    }),
    op("stablehlo.broadcast_in_dim", |b, args| {
        let ([x], sizes) = (args.operands()?, declared_sizes(b, args)?);
        broadcast(b, x, &args.axes("broadcast_dimensions", sizes.len())?, sizes, false)
    }),
    op("stablehlo.concatenate", concatenate),
    op("stablehlo.constant", constant),
    op("stablehlo.dynamic_broadcast_in_dim", |b, args| {
        let [x, shape] = args.operands()?;
        let sizes = computed_sizes(b, args, shape)?;
        broadcast(
            b,
            x,
            &args.axes("broadcast_dimensions", sizes.len())?,
            sizes,
            args.attrs.get_or(KEEPS_DYNAMIC_SIZES, false)?,
        )
    }),
    op("stablehlo.dynamic_iota", |b, args| {
        let sizes = computed_sizes(b, args, args.operands::<1>()?[0])?;
        iota(b, args, sizes)
    }),
    op("stablehlo.dynamic_reshape", |b, args| {
        let [x, shape] = args.operands()?;
        let sizes = computed_sizes(b, args, shape)?;
        reshape(b, x, &sizes)
    }),
    op("stablehlo.fft", |b, args| {
        let ([x], lengths, kind): (_, _, &str) =
            (args.operands()?, args.numbers("fft_length")?, args.attrs.get("fft_type")?);
        let suffix = ["", "2D", "3D"].get(lengths.len().wrapping_sub(1));
        let suffix =
            suffix.ok_or_else(|| error!(InvalidModel, "a transform has one to three axes"))?;
        let inputs = match kind {
            "FFT" | "IFFT" => vec![x],
            "RFFT" | "IRFFT" => vec![x, b.int_vector(&lengths)],
            _ => bail!(InvalidModel, "there is no transform `{kind}`"),
        };
        as_tensorflow(b, &format!("{kind}{suffix}"), &inputs, [])
    })
    .note("The lengths must be at most 1,048,576."),
    op("stablehlo.get_dimension_size", |b, args| {
        let [x] = args.operands()?;
        b.dim(x, args.axis("dimension", b.rank(x))?)
    }),
    op("stablehlo.iota", |b, args| declared_sizes(b, args).and_then(|sizes| iota(b, args, sizes))),
    op("stablehlo.reshape", |b, args| {
        let ([x], sizes) = (args.operands()?, declared_sizes(b, args)?);
        reshape(b, x, &sizes)
    }),
    op("stablehlo.reverse", |b, args| {
        let [x] = args.operands()?;
        b.reverse(x, &args.axes("dimensions", b.rank(x))?)
    }),
    op("stablehlo.transpose", |b, args| {
        let [x] = args.operands()?;
        b.transpose(x, &args.axes("permutation", b.rank(x))?)
    }),
];

/// The result's sizes as int32 scalars, for an op whose result has a fixed shape.
fn declared_sizes(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let size = |dim: Dim| {
        dim.fixed()
            .map(|size| b.int(size))
            .ok_or_else(|| error!(InvalidModel, "its result needs a fixed shape"))
    };
    args.result_shape()?.into_iter().map(size).collect()
}

/// The result's sizes as int32 scalars: from its type where that has them, and else from `shape`.
fn computed_sizes(b: &mut Builder, args: &Args, shape: Value) -> Result<Vec<Value>> {
    let declared = args.result_shape()?;
    let computed = scalars(b, shape, declared.len())?;
    Ok(declared
        .iter()
        .zip(computed)
        .map(|(dim, computed)| dim.fixed().map_or(computed, |size| b.int(size)))
        .collect())
}

fn size_vector(b: &mut Builder, sizes: &[Value]) -> Result<Value> {
    if sizes.is_empty() { Ok(b.int_vector(&[])) } else { b.pack(sizes, 0) }
}

fn reshape(b: &mut Builder, x: Value, sizes: &[Value]) -> Result<Value> {
    let shape = size_vector(b, sizes)?;
    let target = b.vector_elements(shape, "the shape")?;
    ensure!(
        target.iter().all(|dim| dim.fixed().is_none_or(|size| size >= 0)),
        InvalidModel,
        "a size is negative"
    );
    resize::repeated(b, x, &target)?.map_or_else(|| b.reshape(x, shape), Ok)
}

/// Axis `k` of `x` becomes axis `axes[k]` of the result.
fn broadcast(
    b: &mut Builder,
    x: Value,
    axes: &[usize],
    mut sizes: Vec<Value>,
    keeps_free_sizes: bool,
) -> Result<Value> {
    ensure!(
        axes.len() == b.rank(x),
        InvalidModel,
        "it needs a place for each axis of {}",
        b.fact(x)
    );
    let mut order = Vec::from_iter(0..axes.len());
    order.sort_by_key(|&axis| axes[axis]);
    let mut shape: Shape = vec![Dim::Fixed(1); sizes.len()];
    for (&axis, dim) in axes.iter().zip(b.shape(x)) {
        shape[axis] = dim;
        // The size may have another symbol or none, because it comes from another input or from arithmetic.
        if keeps_free_sizes && dim.fixed().is_none() {
            sizes[axis] = b.dim_scalar(dim)?;
        }
    }
    let moved = b.transpose(x, &order)?;
    let (aligned, sizes) = (b.reshape_to(moved, &shape)?, size_vector(b, &sizes)?);
    let is_broadcast = b.elements(sizes).is_none_or(|target| target != shape);
    // A broadcast of a broadcast starts from the first one's source.
    let source = if is_broadcast && aligned == x { compact(b, x)? } else { aligned };
    b.broadcast_to(source, sizes)
}

fn iota(b: &mut Builder, args: &Args, sizes: Vec<Value>) -> Result<Value> {
    let axis = args.axis("iota_dimension", sizes.len())?;
    let numbers = b.iota(sizes[axis])?;
    let numbers = b.cast(numbers, args.result_type()?)?;
    broadcast(b, numbers, &[axis], sizes, true)
}

/// To stack tensors, JAX gives each a new axis and joins them along it.
fn concatenate(b: &mut Builder, args: &Args) -> Result<Value> {
    let dtype = b.common_dtype(args.inputs)?;
    let axis = args.axis("dimension", b.rank(args.inputs[0]))?;
    let is_expanded = |&part: &Value| {
        let mut shape = b.shape(part);
        let is_unit = axis < shape.len() && shape.remove(axis).is(1);
        is_unit
            && (b.tensor(part).is_some()
                || b.operands_of(part, Reshape).is_some_and(|[source, _]| b.shape(source) == shape))
    };
    if dtype == DType::Bool || !args.inputs.iter().all(is_expanded) {
        return b.concat(args.inputs, axis);
    }
    let parts =
        args.inputs.iter().map(|&part| b.squeeze(part, &[axis])).collect::<Result<Vec<_>>>()?;
    b.pack(&parts, axis)
}
