//! What its build of the accelerator gets wrong, beyond the faults that `gpu` lists.

use crate::backends::common::editor::Editor;
use crate::backends::common::on_cpu::delegated_subgraphs_mut;
use crate::backends::common::site::Site;
use crate::backends::gpu::{LANES, MAX_RANK, Placement, placement};
use crate::ir::build::{Arithmetic, Formulas, Joins, Pads, Reshapes, Slices};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Fact, Graph, Pending, Rewrite, Value, element_count};
use crate::support::diagnostic::Result;

pub const REWRITES: &[Rewrite] = &[computed_indices, separate_groups, border_off_the_channels];

/// The case in which it claims a node, and then fails.
pub fn fault(site: &Site) -> Option<&'static str> {
    let case = if has_constant_indices(site) {
        "with constant indices"
    } else if uneven_groups(site).is_some() {
        "with groups whose channels 4 does not divide"
    } else if pads_unused_lanes(site) {
        "behind channels that 4 does not divide"
    } else {
        has_int4_weights(site).then_some("with 4-bit weights")?
    };
    (placement(site) == Placement::Gpu).then_some(case)
}

fn has_constant_indices(site: &Site) -> bool {
    site.op.is::<Gather>() && site.is_constant(Gather::INDICES)
}

/// The count of groups of a convolution that it would split, into parts with an empty buffer.
fn uneven_groups(site: &Site) -> Option<i64> {
    site.op.get::<Conv2d>()?;
    let [image, filter] = site.x.first().map(Fact::dims);
    let (units, depth) = (filter[0].fixed()?, filter[3].fixed().filter(|&depth| depth > 1)?);
    let groups = image[3].fixed()? / depth;
    (groups > 1 && (depth % LANES != 0 || units / groups % LANES != 0)).then_some(groups)
}

/// A border behind the last channel shows what the unused lanes hold. It makes such a PAD of a
/// CONCATENATION with zeros too.
fn pads_unused_lanes(site: &Site) -> bool {
    let is_ragged = |x: &Fact| {
        let channels = x.dims().last().and_then(|last| last.fixed());
        x.tensor().is_none() && channels.is_none_or(|count| count % LANES != 0)
    };
    if let Some(&Concat { axis }) = site.op.get() {
        let has_constant = site.x.iter().any(|x| x.tensor().is_some());
        // It lays a vector out along the batch.
        return axis > 0 && axis + 1 == site.rank() && has_constant && site.x.iter().any(is_ragged);
    }
    *site.op == Pad
        && is_ragged(&site.x[Pad::INPUT])
        && site.x[Pad::BORDER].ints().is_none_or(|border| border.last() != Some(&0))
}

fn has_int4_weights(site: &Site) -> bool {
    site.op.is::<FullyConnected>() && is_in_blocks(&site.x[FullyConnected::WEIGHTS])
}

/// The shader for constant indices does not compile. They get a zero added that is made from the
/// first element, which keeps the graph in one piece on the GPU.
fn computed_indices(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let site = Site::pending(b, node);
    require!(has_constant_indices(&site) && fault(&site).is_some());
    let [x, indices] = need!(node.inputs.try_into().ok());
    let corner = Cut::Span { start: None, end: Some(Bound::Constant(1)), step: Bound::Constant(1) };
    let first = b.cut(x, vec![corner; b.rank(x)]).and_then(|first| b.flatten(first))?;
    let zero = b.formula([first], |[x]| x.cast(DType::F32).abs().lt(-1.0).cast(DType::I32))?;
    let indices = b.add(zero, indices)?;
    node.pass_on(b, node.op.clone(), &[x, indices], node.results.to_vec()).map(Some)
}

fn separate_groups(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let site = Site::pending(b, node);
    let groups = need!(uneven_groups(&site).filter(|_| fault(&site).is_some()));
    let mut parts = Vec::new();
    for group in 0..groups {
        let mut inputs = node.inputs.to_vec();
        for (input, axis) in inputs.iter_mut().zip([3, 0, 0]).filter(|(x, _)| **x != Value::ABSENT)
        {
            let size = need!(b.shape(*input)[axis].fixed()) / groups;
            *input = b.slice_axis(*input, axis, group * size, Some((group + 1) * size))?;
        }
        parts.push(b.push(node.op.clone(), &inputs)?);
    }
    one(b.concat(&parts, 3))
}

fn border_off_the_channels(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let site = Site::pending(b, node);
    require!(pads_unused_lanes(&site) && fault(&site).is_some() && site.has_fixed_shapes());
    let rank = node.results[0].dims().len();
    let as_width =
        |b: &mut Builder, x| b.merge_axes(x, &[0..0, 0..rank - 1, rank - 1..rank, rank..rank]);
    let joined = if *node.op == Pad {
        let mut border = need!(b.ints(node.inputs[Pad::BORDER])).as_chunks().0.to_vec();
        let last = std::mem::take(&mut border[rank - 1]);
        let fill = node.inputs.get(Pad::FILL).copied().filter(|&fill| fill != Value::ABSENT);
        let x = b.pad(node.inputs[Pad::INPUT], &border, fill).and_then(|x| as_width(b, x))?;
        b.pad(x, &[[0, 0], [0, 0], last, [0, 0]], fill)?
    } else {
        let parts = node.inputs.iter().map(|&x| as_width(b, x)).collect::<Result<Vec<_>>>()?;
        b.concat(&parts, 2)?
    };
    one(b.reshape_to(joined, node.results[0].dims()))
}

/// It crashes on a dense layer with 4-bit weights. At rank 5 it leaves one to the CPU, where XNNPACK
/// still takes it.
pub fn hide_int4_layers(graph: &mut Graph) {
    for mut node in std::mem::take(&mut graph.nodes) {
        delegated_subgraphs_mut(&mut node).for_each(hide_int4_layers);
        let site = Site::of(graph, &node);
        let is_faulty =
            has_int4_weights(&site) && site.has_fixed_shapes() && fault(&site).is_some();
        let Some(dense) = node.op.get_mut::<FullyConnected>().filter(|_| is_faulty) else {
            graph.nodes.push(node);
            continue;
        };
        dense.keep_dims = true;
        let (x, y) = (node.inputs[FullyConnected::INPUT], node.outputs[0]);
        let deep = |fact: &Fact| {
            let (&last, rows) = fact.dims().split_last().expect("a dense layer takes no scalar");
            [&[Dim::Fixed(1); MAX_RANK - 1][..], &[element_count(rows), last]].concat()
        };
        let [before, after] = [x, y].map(|value| deep(graph.fact(value)));
        let mut editor = Editor { graph, origin: &node.origin };
        node.inputs[FullyConnected::INPUT] = editor.reshape(x, before).expect("its shape is fixed");
        let sums = editor.append_as(node.op, node.inputs, Fact::new(DType::F32, after));
        let sizes = editor.shape(y);
        (node.op, node.inputs) = (Reshape.into(), vec![sums, sizes]);
        graph.nodes.push(node);
    }
}
