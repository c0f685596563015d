//! What older releases of Micro lack, and forms of it that all of them have.

use super::editor::{Editor, Form};
use super::faults::{gives, transposed};
use super::kernels::kernel;
use crate::backends::common::site::Site;
use crate::ir::DType::{I8, I16, I32};
use crate::ir::build::MAX_JOINED;
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Dim, Fact, Node, Program, Tensor, Value, element_count};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

/// The oldest release that is tested. Releases are known by their dates.
const OLDEST: &str = "2023-10-10";

pub fn oldest_release(program: &Program) -> &'static str {
    let mut release = OLDEST;
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| release = release.max(first_release(&Site::of(graph, node))));
    }
    release
}

/// The day after its kernel was added.
fn first_release(site: &Site) -> &'static str {
    match site.code {
        // The Python package lacked these two until then.
        B::BATCH_MATMUL | B::EMBEDDING_LOOKUP => "2024-01-10",
        B::IF if site.y.is_none() => "2024-03-22",
        B::MAXIMUM | B::MINIMUM if gives(site, I16) => "2024-09-10",
        B::TRANSPOSE if gives(site, I16) => "2025-03-18",
        B::REVERSE_V2 => "2025-07-11",
        B::REDUCE_MIN => "2025-08-06",
        B::DYNAMIC_UPDATE_SLICE => "2025-11-11",
        B::REDUCE_ALL => "2026-01-09",
        _ => OLDEST,
    }
}

/// A form that loads on more releases.
pub fn portable_form(site: &Site) -> Option<Form> {
    Some(match site.code {
        B::REVERSE_V2 => backward_slice,
        B::SUB if gives(site, I32) => sum_with_negative,
        B::RELU | B::RELU6 if gives(site, I16) => clamp,
        B::PACK if gives(site, I16) => concatenation,
        B::UNPACK if gives(site, I16) => split,
        B::TRANSPOSE if gives(site, I16) => interleaved,
        // In 2024, CMSIS-NN wants an int32 for each product of a pixel and a tap.
        B::TRANSPOSE_CONV if gives(site, I8) => transposed::as_convolution,
        _ => return None,
    })
}

fn backward_slice(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (x, axes) = (node.inputs[Reverse::INPUT], need!(e.fact(node.inputs[Reverse::AXIS]).ints()));
    let (dims, types) = (e.dims(x), need!(kernel(B::STRIDED_SLICE)).types);
    require!(dims.len() <= 4 && types.contains(&e.fact(x).stored_type()));
    let cuts = resolve_axes(&axes, dims.len())?.into_iter().map(|axis| (axis, [0, 0, -1]));
    one(e.sliced(x, &Vec::from_iter(cuts)))
}

fn sum_with_negative(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (&Pairwise(_, activation), &[x, y]) = (need!(node.op.get()), &node.inputs[..]) else {
        return Ok(None);
    };
    let negative = match e.fact(y).tensor() {
        Some(tensor) => {
            let elements = tensor.ints()?.into_iter().map(|y| (y as i32).wrapping_neg().into());
            e.constant(Fact::constant(Tensor::from_ints(I32, tensor.shape(), elements)?))
        }
        None => {
            let minus_one = e.ints(&[], &[-1]);
            e.add(Binary::Mul.plain(), &[y, minus_one], y)?
        }
    };
    one(e.add(Pairwise(Binary::Add, activation), &[x, negative], node.outputs[0]))
}

fn clamp(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let activation = if node.op == Unary::Relu { Activation::Relu } else { Activation::Relu6 };
    one(e.clamped(node.inputs[0], activation, node.outputs[0]))
}

fn concatenation(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (&Pack { axis }, mut dims) = (need!(node.op.get()), e.dims(node.outputs[0]));
    dims[axis] = Dim::Fixed(1);
    let parts = node.inputs.iter().map(|&x| e.reshaped(x, &dims)).collect::<Result<_>>()?;
    one(e.joined(parts, axis))
}

fn split(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let &Unpack { axis, count } = need!(node.op.get());
    let parts = e.split(node.inputs[Unpack::INPUT], axis, count as i64)?;
    parts.into_iter().map(|part| e.as_result(node, part).map(Some)).collect()
}

/// Swaps two runs of axes of which one is short, as the batch and the time of a sequence.
fn interleaved(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (x, order) = (node.inputs[0], need!(e.fact(node.inputs[Transpose::ORDER]).ints()));
    let is_moved = |&axis: &usize| order[axis] != axis as i64;
    let (first, last) =
        need!((0..order.len()).find(is_moved).zip((0..order.len()).rfind(is_moved)));
    let (middle, dims) = (order[first] as usize, e.dims(x));
    require!(
        order[first..=last].iter().map(|&at| at as usize).eq((middle..=last).chain(first..middle))
    );
    let [outer, rows, columns, inner] =
        [0..first, first..middle, middle..last + 1, last + 1..dims.len()]
            .map(|run| element_count(&dims[run]));
    let is_short = |dim: Dim| dim.fixed().filter(|&size| size <= MAX_JOINED as i64);
    let (blocks, unit) = (e.reshaped(x, &[outer, rows, columns, inner])?, Dim::Fixed(1));
    let (parts, dims, axis) = match (is_short(rows), is_short(columns)) {
        (Some(count), _) => (e.split(blocks, 1, count)?, [outer, columns, unit, inner], 2),
        (_, Some(count)) => (e.split(blocks, 2, count)?, [outer, unit, rows, inner], 1),
        _ => return Ok(None),
    };
    let parts = parts.into_iter().map(|part| e.reshaped(part, &dims)).collect::<Result<_>>()?;
    let y = e.joined(parts, axis)?;
    one(e.as_result(node, y))
}
