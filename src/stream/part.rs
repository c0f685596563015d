//! Computes some frames of a node's results from the frames of its operands that they need.

use std::ops::Range;

use super::rule::{Kind, Rule};
use crate::ir::build::{Arithmetic, Fills, Gathers, Pads, Reshapes, Sizes, Slices};
use crate::ir::operators::*;
use crate::ir::{Builder, DType, Dim, Graph, Link, Node, Op, Reach, Tensor, Value, fixed_dims};
use crate::support::diagnostic::{Result, error};

/// A node with the operands for some of its blocks.
pub struct Part<'a> {
    pub graph: &'a Graph,
    pub node: &'a Node,
    pub rule: &'a Rule,
    /// Where a span reaches past the signal, they have its [`fill`].
    pub inputs: Vec<Value>,
    /// The axis of time in the first operand that streams.
    pub axis: usize,
    pub blocks: Range<i64>,
}

/// What stands for the frames outside the signal, if that is not zero. `inputs` are the node's in the new graph.
pub fn fill(b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Option<Value>> {
    match node.op.get() {
        Some(Pool { kind: Pooling::Max, .. }) => b.scalar(DType::F32, f32::MIN.into()).map(Some),
        _ => Ok(inputs
            .get(Pad::FILL)
            .copied()
            .filter(|&fill| node.op == Pad && fill != Value::ABSENT)),
    }
}

impl Part<'_> {
    /// The shape of the first result.
    fn shape(&self) -> Vec<Dim> {
        let mut shape = self.graph.fact(self.node.outputs[0]).dims().to_vec();
        shape[self.rule.axes[0].unwrap_or(0)] =
            Dim::Fixed((self.blocks.end - self.blocks.start) * self.rule.block);
        shape
    }

    /// `present` is 1 for each frame of the operand that is inside the signal, if an average needs to know.
    pub fn compute(mut self, b: &mut Builder, present: Option<Value>) -> Result<Vec<Value>> {
        let (shape, axis, op) = (self.shape(), self.axis, self.node.op.clone());
        let (x, span) = (self.inputs[self.rule.followers[0].slot], self.rule.followers[0].span);
        let sizes = fixed_dims(&shape).unwrap_or_default();
        let unknown = || error!(UnsupportedUse, "its sizes must be constants to stream");
        let y = match self.rule.kind {
            Kind::Plain | Kind::Transpose | Kind::Cumsum | Kind::Recurrent(_) => {
                return b.push_many(op, &self.inputs);
            }
            Kind::Reshape => b.reshape_to(x, &shape)?,
            Kind::Broadcast => {
                let sizes = b.int_vector(&sizes);
                b.broadcast_to(x, sizes)?
            }
            Kind::Resize => {
                self.inputs[ResizeNearest::SIZE] = b.int_vector(&sizes[1..3]);
                b.push(op, &self.inputs)?
            }
            Kind::Pad => {
                let mut border =
                    b.ints(self.inputs[Pad::BORDER]).ok_or_else(unknown)?.as_chunks().0.to_vec();
                border[axis] = [0; 2];
                let fill = fill(b, self.node, &self.inputs)?;
                b.pad(x, &border, fill)?
            }
            Kind::Slice => {
                let maps = self.graph.axis_maps(self.node);
                let cut = |(own, link): (usize, &Link)| {
                    let (to, start, step) = match *link {
                        Link::At(index) => return Some(Cut::Index(Bound::Constant(index))),
                        Link::Follows(to, _) if own == axis => (to, 0, span.stride),
                        Link::Follows(to, Reach::Same) => (to, 0, 1),
                        Link::Follows(to, Reach::Offset(start)) => (to, start, 1),
                        Link::Follows(to, Reach::Window(it)) => (to, -it.padding?[0], it.stride),
                        _ => return None,
                    };
                    let end = Some(start + (sizes[to] - 1) * step + step.signum())
                        .filter(|&end| end >= 0);
                    let (start, end) = (Some(Bound::Constant(start)), end.map(Bound::Constant));
                    Some(Cut::Span { start, end, step: Bound::Constant(step) })
                };
                let cuts = maps[0].links(0).iter().enumerate().map(cut).collect::<Option<_>>();
                b.cut(x, cuts.ok_or_else(unknown)?)?
            }
            Kind::Framing if sizes[axis] == 1 || span.stride == span.extent => {
                b.reshape_to(x, &shape)?
            }
            Kind::Framing => {
                let frames = (0..sizes[axis])
                    .flat_map(|frame| (0..span.extent).map(move |at| frame * span.stride + at));
                let indices = b.constant(Tensor::from_i32s(
                    &[sizes[axis], span.extent],
                    &Vec::from_iter(frames),
                ));
                b.gather(x, indices, axis, 0)?
            }
            Kind::Window => self.slide(b, present)?,
            Kind::Spread => self.spread(b, &sizes)?,
        };
        Ok(vec![y])
    }

    /// The window of each axis of an operand, with the sizes that it is padded on.
    fn paddings(&self, slot: usize, sizes: &[Dim]) -> Vec<[i64; 2]> {
        let maps = self.graph.axis_maps(self.node);
        let padding = |(link, size): (&Link, &Dim)| match *link {
            Link::Follows(_, Reach::Window(window) | Reach::Spread(window)) => {
                window.padding_at(size.fixed().unwrap_or(1))
            }
            _ => [0; 2],
        };
        maps[0].links(slot).iter().zip(sizes).map(padding).collect()
    }

    /// No operator pads one axis and not another, so the other axes get a PAD.
    fn slide(mut self, b: &mut Builder, present: Option<Value>) -> Result<Value> {
        let whole = self.graph.fact(self.node.inputs[0]).dims();
        let mut border = self.paddings(0, whole);
        if self.rule.followers[0].span.extent == 1 {
            return b.push(self.node.op.clone(), &self.inputs);
        }
        border[self.axis] = [0; 2];
        let (mut op, fill) =
            (without_padding(self.node.op.clone()), fill(b, self.node, &self.inputs)?);
        let shape = b.shape(self.inputs[0]);
        self.inputs[0] = b.pad(self.inputs[0], &border, fill)?;
        let is_padded = present.is_some() || border.iter().any(|&side| side != [0; 2]);
        let Some(pool) =
            op.get_mut::<Pool>().filter(|pool| pool.kind == Pooling::Average && is_padded)
        else {
            return b.push(op, &self.inputs);
        };
        // Padding does not count in an average, so this divides by the share of each window that is none.
        let activation = std::mem::replace(&mut pool.activation, Activation::None);
        let least = 0.5 / (pool.size[0] * pool.size[1]) as f64;
        let one = b.scalar_like(self.inputs[0], 1.0)?;
        let sizes = b.dims_vector(&[Dim::Fixed(1), shape[1], shape[2], Dim::Fixed(1)])?;
        let ones = b.broadcast_to(present.unwrap_or(one), sizes)?;
        let ones = b.pad(ones, &border, None)?;
        let (sums, shares) = (b.push(op.clone(), &self.inputs)?, b.push(op, &[ones])?);
        let shares = b.with_scalar(Binary::Maximum, shares, least)?;
        let y = b.div(sums, shares)?;
        activation.as_unary().map_or(Ok(y), |kind| b.unary(kind, y))
    }

    /// Without padding it gives all that its operand reaches, of which the wanted frames are a part.
    fn spread(mut self, b: &mut Builder, sizes: &[i64]) -> Result<Value> {
        let whole = self.graph.fact(self.node.outputs[0]).dims();
        let mut starts =
            Vec::from_iter(self.paddings(TransposeConv2d::INPUT, whole).iter().map(|side| side[0]));
        starts[self.axis] += self.rule.followers[0].span.before * self.rule.block;
        let op = without_padding(self.node.op.clone());
        let strides = op.get().map_or([1; 2], |TransposeConv2d(window, _)| window.strides);
        let [input, filter] = [TransposeConv2d::INPUT, TransposeConv2d::FILTER]
            .map(|slot| fixed_dims(&b.shape(self.inputs[slot])).unwrap_or_default());
        let mut reached = sizes.to_vec();
        for axis in 1..3 {
            let all = (input[axis] - 1) * strides[axis - 1] + filter[axis];
            reached[axis] = all.max(starts[axis] + sizes[axis]);
        }
        self.inputs[TransposeConv2d::SHAPE] = b.int_vector(&reached);
        let y = b.push(op, &self.inputs)?;
        let [starts, sizes] = [&starts[..], sizes].map(|vector| b.int_vector(vector));
        b.slice(y, starts, sizes)
    }
}

fn without_padding(mut op: Op) -> Op {
    if let Some(Conv3d(window, _)) = op.get_mut() {
        window.padding = Padding::Valid;
    }
    window_mut(&mut op).into_iter().for_each(|window| window.padding = Padding::Valid);
    op
}
