//! Appends nodes to a finished graph, where a `Builder` would fold them away or merge them.

use crate::ir::operators::{Cast, Reshape, ShapeOf, StridedSlice};
use crate::ir::{DType, Dim, Fact, Graph, Node, Op, Shape, Tensor, Value};
use crate::support::diagnostic::Origin;

pub struct Editor<'a> {
    pub graph: &'a mut Graph,
    pub origin: &'a Origin,
}

impl Editor<'_> {
    /// Appends a node whose result is like the value `like`.
    pub fn append(&mut self, op: impl Into<Op>, inputs: Vec<Value>, like: Value) -> Value {
        self.append_as(op, inputs, self.graph.fact(like).without_value())
    }

    pub fn append_as(&mut self, op: impl Into<Op>, inputs: Vec<Value>, fact: Fact) -> Value {
        let result = self.graph.add_value(fact);
        let origin = self.origin.clone();
        self.graph.nodes.push(Node { op: op.into(), inputs, outputs: vec![result], origin });
        result
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        self.graph.add_value(Fact::constant(tensor))
    }

    pub fn int_vector(&mut self, values: &[i64]) -> Value {
        self.constant(Tensor::from_i32s(&[values.len() as i64], values))
    }

    pub fn shape(&mut self, value: Value) -> Value {
        let fact = self.graph.fact(value);
        let rank = Dim::from(fact.rank().map(|rank| rank as i64));
        match fact.fixed_shape() {
            Some(sizes) => self.int_vector(&sizes),
            None => self.append_as(ShapeOf, vec![value], Fact::new(DType::I32, [rank])),
        }
    }

    pub fn copy(&mut self, value: Value) -> Value {
        let shape = self.shape(value);
        self.append(Reshape, vec![value, shape], value)
    }

    /// `None` unless the shape has [`constant_sizes`].
    pub fn reshape(&mut self, value: Value, shape: Shape) -> Option<Value> {
        let sizes = self.int_vector(&constant_sizes(&shape)?);
        let fact = Fact::new(self.graph.fact(value).dtype, shape);
        Some(self.append_as(Reshape, vec![value, sizes], fact))
    }

    /// Gives `value` one more reader, which takes next to nothing of it and whose result is unused.
    pub fn add_idle_reader(&mut self, value: Value) {
        let Fact { dtype, shape: Some(shape), .. } = self.graph.fact(value).clone() else { return };
        // Older releases cannot slice these.
        if matches!(dtype, DType::F16 | DType::BF16 | DType::U16 | DType::U32) {
            self.append_as(Cast { to: DType::F32 }, vec![value], Fact::new(DType::F32, shape));
            return;
        }
        let is_cut = |dim: &Dim| dim.fixed().is_some_and(|size| size > 0);
        if !shape.iter().any(is_cut) {
            self.copy(value);
            return;
        }
        let whole = shape.iter().enumerate().map(|(axis, dim)| i32::from(!is_cut(dim)) << axis);
        let op = StridedSlice { begin_mask: 0, end_mask: whole.sum(), shrink_mask: 0 };
        let [zeros, ones] = [0, 1].map(|bound| self.int_vector(&vec![bound; shape.len()]));
        let corner = shape.iter().map(|dim| if is_cut(dim) { Dim::Fixed(1) } else { *dim });
        self.append_as(
            op,
            vec![value, zeros, ones, ones],
            Fact::new(dtype, Vec::from_iter(corner)),
        );
    }
}

/// The shape as a constant operand of RESHAPE, if there is one.
pub fn constant_sizes(shape: &[Dim]) -> Option<Vec<i64>> {
    let sizes = Vec::from_iter(shape.iter().map(|dim| dim.fixed().unwrap_or(-1)));
    let dynamic = sizes.iter().filter(|&&size| size < 0).count();
    (dynamic == 0 || dynamic == 1 && !sizes.contains(&0)).then_some(sizes)
}
