//! Forms of int8 operators that take fewer instructions. The figures are for each element, on a Cortex-M4.

use super::arena::{Build, Usage};
use super::editor::{Editor, Form, Replacement, Write, declared};
use super::faults::{MAX_SIZE, gives};
use crate::backends::common::lifetimes::{ALIGNMENT, bytes_of};
use crate::backends::common::site::Site;
use crate::ir::build::MAX_JOINED;
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::tensor::Scales;
use crate::ir::{
    DType, Dim, Fact, Graph, Node, Program, QuantParams, Tensor, Value, Work, element_count,
    shape_of,
};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

/// With fewer elements, a form's own operators cost more than it saves.
const MIN_ELEMENTS: u64 = 256;

/// The int8 kernels of LOGISTIC and TANH are this near to the true function, in steps of their result.
const KERNEL_ERROR: f64 = 5e-5;

fn is_large_int8(site: &Site) -> bool {
    site.x.get(0).is_some_and(|x| {
        x.quant.is_some() && x.stored_type() == DType::I8 && bytes_of(x) >= MIN_ELEMENTS
    }) && gives(site, DType::I8)
}

/// A MEAN is replaced if that saves this share of the model's instructions, since its form takes some RAM.
const WORTHWHILE: f64 = 0.01;

/// Copies are quicker than the plain kernels only in runs of at least so many bytes.
const MIN_RUN: u64 = 4;

/// About how many instructions a program takes, without the steps of its loops.
pub fn instructions(program: &Program, build: Build) -> f64 {
    let (mut total, for_product) = (0.0, if build == Build::Reference { 12.0 } else { 3.0 });
    program.entries[0].graph.walk(&mut |graph, node| {
        let Work { multiply_adds, steps } = graph.work(node);
        total += for_product * multiply_adds as f64 + 40.0 * steps as f64;
    });
    total
}

/// For a program that takes so many `instructions`.
pub fn sum_form(site: &Site, instructions: f64) -> Option<Form> {
    let is_sum = matches!(site.code, B::MEAN | B::SUM) && is_large_int8(site);
    (is_sum && 120.0 * bytes_of(&site.x[0]) as f64 > WORTHWHILE * instructions)
        .then_some(sum_by_convolution)
}

/// SLICE takes 37 instructions. STRIDED_SLICE copies the last axis at once, but keeps more in the arena, and
/// beside the reference kernels' convolutions the difference is lost.
pub fn copy_form(site: &Site, build: Build) -> Option<Form> {
    let y =
        site.y.filter(|_| *site.op == Slice && build != Build::Reference && site.rank() <= 4)?;
    (last_axis_bytes(y) >= MIN_RUN).then_some(|e, node| {
        let (starts, sizes) =
            (need!(e.fact(node.inputs[Slice::BEGIN]).ints()), e.sizes(node.outputs[0]));
        let cuts = starts.iter().zip(sizes).map(|(&start, size)| [start, start + size, 1]);
        one(e.sliced(node.inputs[Slice::INPUT], &Vec::from_iter(cuts.enumerate())))
    })
}

fn last_axis_bytes(fact: &Fact) -> u64 {
    declared(fact).pop().unwrap_or(1) as u64 * fact.stored_type().size().unwrap_or(0) as u64
}

/// The integer that stands for 1 in the filter of a SUM. A convolution rounds twice, and only with a large sum is
/// the first as exact as SUM's own kernel. MEAN's kernel rounds like a convolution with ones.
const ONE_OF_SUM: i64 = 64;

/// No library has a routine for MEAN, which takes 163 instructions. A filter of ones adds the same integers in 40.
///
/// The image has one channel, so the filter is as short as one sum. A dilation along its width of 1 changes
/// nothing, but keeps the libraries from their routines that want a copy of the window.
fn sum_by_convolution(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (x, &Reduce { kind, .. }) = (node.inputs[Reduce::INPUT], need!(node.op.get()));
    let (sizes, axes) = (e.sizes(x), need!(e.fact(node.inputs[Reduce::AXES]).ints()));
    let axes = resolve_axes(&axes, sizes.len())?;
    let (&first, &last) = need!(axes.iter().min().zip(axes.iter().max()));
    require!((first..=last).all(|axis| axes.contains(&axis) || sizes[axis] == 1));
    let [outer, count, inner] = [&sizes[..first], &sizes[first..=last], &sizes[last + 1..]]
        .map(|run| run.iter().product::<i64>());
    require!(count > 1 && (outer * count).max(inner) <= MAX_SIZE);
    let (from, to) = need!(e.fact(x).quant.zip(e.fact(node.outputs[0]).quant));
    let (tap, divisor) =
        if kind == Reduction::Mean { (1, count) } else { (ONE_OF_SUM, ONE_OF_SUM) };
    let weight = 1.0 / divisor as f32;
    // Every runtime takes multipliers between these.
    require!(
        (1e-7..100.0).contains(&(from.scale * weight / to.scale))
            && (from.scale * weight).is_normal()
    );
    let scale = |scale| Scales { values: vec![scale], axis: None, zero: 0 };
    let ones = Tensor::from_ints(DType::I8, &[1, count, 1, 1], vec![tap; count as usize])?;
    let inputs = [
        e.reshaped(x, &shape_of(&[1, outer * count, inner, 1]))?,
        e.constant(Fact::quantized(ones, scale(weight))),
        e.constant(Fact::quantized(Tensor::from_i32s(&[1], &[0]), scale(from.scale * weight))),
    ];
    let strides = [if outer > 1 { count } else { 1 }, 1];
    let window = Window { padding: Padding::Valid, strides, dilations: [1, 2] };
    let y = e.add(DepthwiseConv2d(window, Activation::None), &inputs, node.outputs[0])?;
    one(e.as_result(node, y))
}

/// The forms that give the same bytes sooner but take memory, where they keep the live bytes within `limit`.
pub fn roomy_forms(
    graph: &Graph,
    usage: &Usage,
    limit: u64,
    build: Build,
) -> Vec<Replacement<'static>> {
    let replacement = |(index, node): (usize, &Node)| {
        let (site, room) = (Site::of(graph, node), limit.saturating_sub(usage.live[index]));
        let write = match site.code {
            B::LOGISTIC | B::TANH if is_large_int8(&site) => by_table(&site, room),
            B::ADD | B::MUL if build != Build::Reference => without_broadcast(&site, room),
            _ => None,
        };
        Some(Replacement { nodes: index..index + 1, write: write? })
    };
    graph.nodes.iter().enumerate().filter_map(replacement).collect()
}

/// The libraries leave a broadcast to the reference kernel, which takes 120 instructions for ADD against 81,
/// and 52 for MUL against 36. BROADCAST_TO takes 1.
fn without_broadcast(site: &Site, room: u64) -> Option<Write<'static>> {
    let y = site.y.filter(|y| y.quant.is_some() && gives(site, DType::I8))?;
    let small = (0..2)
        .find(|&slot| site.x[slot].dims() != y.dims() && site.x[1 - slot].dims() == y.dims())?;
    let is_quick = last_axis_bytes(&site.x[small]) >= 2 * MIN_RUN
        && (4 * MIN_ELEMENTS..=room).contains(&bytes_of(y));
    is_quick.then_some(Box::new(move |e, nodes| {
        let (mut inputs, sizes) = (nodes[0].inputs.clone(), e.sizes(nodes[0].outputs[0]));
        let operands = [inputs[small], e.vector(&sizes)];
        inputs[small] = e.add(BroadcastTo, &operands, operands[0])?;
        e.repeat(&nodes[0], &inputs)
    }))
}

/// LOGISTIC takes 369 instructions and TANH 383. Looking up their 256 results takes 55.
///
/// The indices take four bytes each, so a tensor goes in as many pieces as fit the `room`.
fn by_table(site: &Site, room: u64) -> Option<Write<'static>> {
    let (table, count) = (table(site)?, bytes_of(&site.x[0]));
    let mut lengths =
        (1..=MAX_JOINED as u64).map(|pieces| count.div_ceil(pieces).next_multiple_of(ALIGNMENT));
    let length = lengths.find(|length| 4 * length <= room)?;
    Some(Box::new(move |e, nodes| look_up(e, &nodes[0], &table, length as i64)))
}

/// `None` if a result is so near the middle of two steps that the kernel may round it the other way.
fn table(site: &Site) -> Option<Fact> {
    let (from, to): (QuantParams, QuantParams) = site.x[0].quant.zip(site.y?.quant)?;
    let entry = |integer: i32| {
        let x = f64::from(integer - from.zero) * f64::from(from.scale);
        let y = if site.code == B::TANH { libm::tanh(x) } else { 1.0 / (1.0 + libm::exp(-x)) };
        let steps = y / f64::from(to.scale) + f64::from(to.zero);
        let is_clear = steps > 127.0 || 0.5 - (steps - steps.round()).abs() > KERNEL_ERROR;
        is_clear.then(|| steps.round().clamp(-128.0, 127.0) as i64)
    };
    let entries = (-128..128).map(entry).collect::<Option<Vec<_>>>()?;
    let scales = Scales { values: vec![to.scale], axis: None, zero: to.zero };
    Some(Fact::quantized(Tensor::from_ints(DType::I8, &[256], entries).ok()?, scales))
}

fn look_up(e: &mut Editor, node: &Node, table: &Fact, length: i64) -> Result<Value> {
    let (x, y) = (node.inputs[0], node.outputs[0]);
    let (count, quant) = (element_count(&e.dims(x)).fixed().unwrap_or(0), e.fact(x).quant);
    let (table, offset) = (e.constant(table.clone()), e.ints(&[], &[128]));
    let lengths =
        Vec::from_iter((0..count).step_by(length as usize).map(|start| length.min(count - start)));
    let pieces = match lengths[..] {
        [_] => vec![x],
        _ => e.reshaped(x, &[Dim::Fixed(count)]).and_then(|flat| e.pieces(flat, &lengths))?,
    };
    let mut results = Vec::new();
    for (piece, quant) in pieces.into_iter().zip(quant.into_iter().cycle()) {
        let integers = e.add(QuantizedValues(quant), &[piece], offset)?;
        let places = e.add(Binary::Add.plain(), &[integers, offset], offset)?;
        results.push(e.add(Gather::ROWS, &[table, places], y)?);
    }
    let joined = e.joined(results, 0)?;
    e.as_result(node, joined)
}
