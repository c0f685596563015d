//! Ops that read a shape, or give the same elements in another.

use super::attributes::Attributes;
use super::sizes::{Indices, on_sizes};
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Casts, Fills, Formulas, Gathers, Joins, Reshapes, Sizes, Transposes};
use crate::ir::operators::{DepthToSpace, SpaceToDepth, inverse_order};
use crate::ir::{Builder, DType, Dim, Value, resolve_axis};
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::limits::MAX_FOLD_GROWTH;

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.Shape", |b, args| {
        let shape = b.shape(args.operand(0)?);
        let rank = shape.len() as i64;
        let [start, end] = [args.attrs.get_or("start", 0i64)?, args.attrs.get_or("end", rank)?]
            .map(|at| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize);
        let sizes = b.dims_vector(&shape[start..end.max(start)])?;
        b.cast(sizes, DType::I64)
    }),
    op("onnx.Size", |b, args| {
        let x = args.operand(0)?;
        let count = b.size_of(x, 0..b.rank(x))?;
        b.cast(count, DType::I64)
    }),
    op("onnx.Reshape", |b, args| on_sizes(b, args, reshape)),
    op("onnx.Flatten", |b, args| {
        let x = args.operand(0)?;
        let rank = b.rank(x);
        let axis = if args.int("axis", 1)? == rank as i64 { rank } else { args.axis(rank, 1)? };
        b.merge_axes(x, &[0..axis, axis..rank])
    }),
    op("onnx.Squeeze", |b, args| on_sizes(b, args, squeeze)),
    op("onnx.Unsqueeze", |b, args| on_sizes(b, args, unsqueeze)),
    op("onnx.Transpose", |b, args| {
        let x = args.operand(0)?;
        let order = args.ints("perm")?.unwrap_or_else(|| (0..b.rank(x) as i64).rev().collect());
        b.transpose(
            x,
            &order
                .into_iter()
                .map(|axis| resolve_axis(axis, b.rank(x)))
                .collect::<Result<Vec<_>>>()?,
        )
    }),
    op("onnx.Expand", |b, args| on_sizes(b, args, expand)),
    op("onnx.Tile", |b, args| {
        on_sizes(b, args, |b, args| {
            b.bounds(args.operand(1)?).and_then(|counts| b.tile(args.inputs[0], counts))
        })
    }),
    op("onnx.Concat", |b, args| {
        on_sizes(b, args, |b, args| {
            // Exporters write an empty vector for an empty tensor of any rank.
            let mut parts = Vec::from_iter(
                args.inputs.iter().copied().filter(|&x| b.shape(x) != [Dim::Fixed(0)]),
            );
            parts.extend(parts.is_empty().then_some(args.operand(0)?));
            b.concat(&parts, args.axis(b.rank(parts[0]), 0)?)
        })
    }),
    op("onnx.DepthToSpace", |b, args| {
        let block = args.positive("blocksize")?;
        b.on_last_axis(args.operand(0)?, 1, |b, x| {
            let x = in_block_order(b, args, x, |order| order)?;
            b.push(DepthToSpace { block }, &[x])
        })
    }),
    op("onnx.SpaceToDepth", |b, args| {
        let block = args.positive("blocksize")?;
        b.on_last_axis(args.operand(0)?, 1, |b, x| {
            let y = b.push(SpaceToDepth { block }, &[x])?;
            in_block_order(b, args, y, |order| inverse_order(&order))
        })
    }),
];

/// LiteRT's channels go through the places of a block slowest, and PyTorch's fastest.
fn in_block_order(
    b: &mut Builder,
    args: &Args,
    x: Value,
    direct: fn(Vec<usize>) -> Vec<usize>,
) -> Result<Value> {
    if args.word("mode", &["DCR", "CRD"])? == "DCR" {
        return Ok(x);
    }
    let (places, [.., channels]) =
        (args.positive("blocksize")?.pow(2), b.shape_of_rank::<4>(x, "the input")?);
    let channels = channels.fixed().filter(|&count| count <= MAX_FOLD_GROWTH);
    let channels =
        channels.ok_or_else(|| error!(UnsupportedUse, "the number of channels must be fixed"))?;
    ensure!(
        channels % places == 0,
        InvalidModel,
        "{channels} channels do not fill blocks of {places}"
    );
    let depth = channels / places;
    let order =
        direct((0..channels).map(|at| (at % depth * places + at / depth) as usize).collect());
    if order.is_sorted() {
        return Ok(x);
    }
    let order = b.int_vector(&Vec::from_iter(order.into_iter().map(|at| at as i64)));
    b.gather(x, order, 3, 0)
}

fn reshape(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([x, shape], copies) = (args.first()?, !args.flag("allowzero", false)?);
    let (own, given) = (b.shape(x), b.vector_elements(shape, "the shape")?);
    let size = |(axis, &dim): (usize, &Dim)| match dim {
        Dim::Fixed(0) if copies => own.get(axis).copied().unwrap_or(dim),
        Dim::Fixed(..0) => Dim::Unknown,
        _ if b.has_sizes(&[dim]) => dim,
        _ => Dim::Unknown,
    };
    let target = Vec::from_iter(given.iter().enumerate().map(size));
    let open = target.iter().filter(|dim| matches!(dim, Dim::Unknown)).count();
    if open == 0 || open == 1 && !target.iter().any(|dim| dim.is(0)) {
        return b.reshape_to(x, &target);
    }
    let (is_computed_size, mut sizes) = (b.comes_from_shapes(shape), b.bound_list(shape)?);
    for (axis, size) in sizes.iter_mut().enumerate().take(own.len()).filter(|_| copies) {
        if given[axis].is(0) || !is_computed_size {
            let operands = [*size, b.dim(x, axis)?];
            *size = b.formula(operands, |[size, own]| own.when(size.eq(0.0), size))?;
        }
    }
    b.reshape_to_sizes(x, &sizes)
}

fn squeeze(b: &mut Builder, args: &Args) -> Result<Value> {
    let (x, shape) = (args.operand(0)?, b.shape(args.operand(0)?));
    let listed = args.axes(b, 1, shape.len())?.filter(|axes| !axes.is_empty());
    if listed.is_none() && shape.iter().any(|dim| dim.fixed().is_none()) {
        let error = error!(
            UnsupportedUse,
            "without axes, the rank that it leaves of {} is not known",
            b.fact(x)
        );
        return Err(
            error.with_help("pin the inputs with --input-shape, or give `squeeze` its `dim`")
        );
    }
    b.squeeze(
        x,
        &listed.unwrap_or_else(|| (0..shape.len()).filter(|&axis| shape[axis].is(1)).collect()),
    )
}

fn unsqueeze(b: &mut Builder, args: &Args) -> Result<Value> {
    let x = args.operand(0)?;
    let count = args
        .vector(b, 1, "axes")?
        .map(|axes| b.const_ints(axes, "the axes"))
        .transpose()?
        .map_or(0, |it| it.len());
    let (mut shape, mut axes) =
        (b.shape(x), args.axes(b, 1, b.rank(x) + count)?.unwrap_or_default());
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, Dim::Fixed(1)));
    b.reshape_to(x, &shape)
}

/// Both the tensor and the shape broadcast.
fn expand(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, shape] = args.first()?;
    let mut sizes = b.bound_list(shape)?;
    let x = b.with_leading_ones(x, sizes.len())?;
    sizes.splice(..0, vec![b.int(1); b.rank(x) - sizes.len()]);
    for (axis, (size, own)) in sizes.iter_mut().zip(b.shape(x)).enumerate() {
        let operands = [*size, b.dim(x, axis)?];
        *size = match (own, b.single_element(*size, "a size")?) {
            (Dim::Fixed(1), _) | (_, Dim::Fixed(2..)) => *size,
            (Dim::Fixed(_), _) => operands[1],
            _ => b.formula(operands, |[size, own]| own.when(size.eq(1.0), size))?,
        };
    }
    if sizes.is_empty() {
        return Ok(x);
    }
    let shape = b.pack(&sizes, 0)?;
    b.broadcast_to(x, shape)
}
