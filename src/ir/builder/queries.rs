//! What a builder knows of its values.

use super::Builder;
use crate::ir::{DType, Dim, Fact, Node, Operands, Operator, Shape, Tensor, Value};
use crate::support::diagnostic::{Result, ensure, error};

impl Builder {
    pub fn node_count(&self) -> usize {
        self.graph.nodes.len()
    }

    pub fn facts<'a>(&'a self, values: &'a [Value]) -> Operands<'a, Fact> {
        self.graph.facts(values)
    }

    pub fn fact(&self, value: Value) -> &Fact {
        self.graph.fact(value)
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.fact(value).dtype
    }

    /// Lowering checks that operands have a known rank before an op's rule sees them.
    pub fn shape(&self, value: Value) -> Shape {
        self.fact(value).dims().to_vec()
    }

    pub fn rank(&self, value: Value) -> usize {
        self.fact(value).dims().len()
    }

    /// The shape of an operand that must have rank `N`. `role` names it in the error.
    pub fn shape_of_rank<const N: usize>(&self, value: Value, role: &str) -> Result<[Dim; N]> {
        self.fact(value).of_rank(role)
    }

    pub fn tensor(&self, value: Value) -> Option<&Tensor> {
        self.fact(value).tensor()
    }

    /// The elements of a small integer or bool constant.
    pub fn ints(&self, value: Value) -> Option<Vec<i64>> {
        self.fact(value).ints()
    }

    /// The elements of a small real or bool constant.
    pub fn floats(&self, value: Value) -> Option<Vec<f64>> {
        self.fact(value).floats()
    }

    /// The number that every element of a constant equals.
    pub fn uniform(&self, value: Value) -> Option<f64> {
        self.fact(value).uniform()
    }

    /// Whether `value` is a scalar constant that equals `number`.
    pub fn is_number(&self, value: Value, number: f64) -> bool {
        self.rank(value) == 0 && self.uniform(value) == Some(number)
    }

    /// The elements of an operand that must be an integer constant. `role` names it in the error.
    pub fn const_ints(&self, value: Value, role: &str) -> Result<Vec<i64>> {
        self.ints(value).ok_or_else(|| error!(UnsupportedUse, "{role} must be an integer constant"))
    }

    pub fn const_int(&self, value: Value, role: &str) -> Result<i64> {
        let elements = self.const_ints(value, role)?;
        ensure!(elements.len() == 1, InvalidModel, "{role} must be a single integer");
        Ok(elements[0])
    }

    /// What is known of each element of an index tensor that is small enough to be a shape.
    pub fn elements(&self, value: Value) -> Option<Vec<Dim>> {
        self.fact(value).elements()
    }

    /// The node that computes `value`, unless it is an input or a constant.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.producers[value.index()].map(|index| &self.graph.nodes[index])
    }

    /// The operands of the node that computes `value`, if it is `wanted`.
    pub fn operands_of<const N: usize>(
        &self,
        value: Value,
        wanted: impl Operator,
    ) -> Option<[Value; N]> {
        self.producer(value).filter(|node| node.op == wanted)?.inputs[..].try_into().ok()
    }

    /// The operator that computes `value` and its operands, if it is a `T`.
    pub fn made_by<T: Operator>(&self, value: Value) -> Option<(&T, &[Value])> {
        self.producer(value).and_then(|node| Some((node.op.get()?, &node.inputs[..])))
    }

    /// A value of this graph that has the symbol among its dimensions, and on which axis.
    pub fn symbol_axis(&self, dim: Dim) -> Option<(Value, usize)> {
        match dim {
            Dim::Symbol(symbol) => self.symbol_axes.get(&symbol).copied(),
            _ => None,
        }
    }
}
