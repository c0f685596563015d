//! Loop variables that count, and positions that follow from the number of steps taken.

use crate::ir::build::Arithmetic;
use crate::ir::operators::{Binary, Pairwise};
use crate::ir::{Builder, DType, Graph, Node, Value};
use crate::support::diagnostic::Result;

/// An int32 that moves by one at each step.
#[derive(Clone, Copy, PartialEq)]
pub struct Counter {
    /// The variable whose first value this one starts from, unless that is a constant.
    pub from: Option<usize>,
    pub offset: i64,
    pub descends: bool,
}

impl Counter {
    /// The number of steps taken.
    pub const STEPS: Self = Self { from: None, offset: 0, descends: false };

    /// The counter that variable `slot` of `body` is, given its `first` value and its `update`.
    pub fn of(b: &Builder, body: &Graph, slot: usize, first: Value, update: &Node) -> Option<Self> {
        let (variable, step) = shifted(body, update)?;
        let counts = variable == body.inputs[slot] && step.abs() == 1;
        let known = b.uniform(first).map(|first| first as i64);
        let (from, offset) = (known.is_none().then_some(slot), known.unwrap_or(0));
        counts.then_some(Self { from, offset, descends: step < 0 })
    }

    /// Its value after `steps`. `variables` holds the first value of each one that counts.
    pub fn after(self, b: &mut Builder, variables: &[Value], steps: Value) -> Result<Value> {
        let offset = b.int(self.offset);
        let first = self.from.map_or(Ok(offset), |slot| b.add(variables[slot], offset))?;
        if self.descends { b.sub(first, steps) } else { b.add(first, steps) }
    }

    /// For how many steps `self <comparison> limit` holds, if the counter moves towards the limit.
    pub fn steps_while(
        self,
        b: &mut Builder,
        variables: &[Value],
        comparison: Binary,
        limit: Value,
    ) -> Result<Option<Value>> {
        let inclusive = match (comparison, self.descends) {
            (Binary::Less, false) | (Binary::Greater, true) => b.int(0),
            (Binary::LessEqual, false) | (Binary::GreaterEqual, true) => b.int(1),
            _ => return Ok(None),
        };
        // A limit this far out means "never", and the distance to it could overflow.
        let extreme = b.uniform(limit).is_some_and(|limit| limit.abs() >= f64::from(1 << 30));
        if extreme && (self != Self::STEPS || comparison != Binary::Less) {
            return Ok(None);
        }
        let zero = b.int(0);
        let first = self.after(b, variables, zero)?;
        let distance = if self.descends { b.sub(first, limit)? } else { b.sub(limit, first)? };
        b.add(distance, inclusive).map(Some)
    }
}

/// `x` and `n` of a node that adds a constant `n` to an int32 scalar `x`.
pub fn shifted(graph: &Graph, node: &Node) -> Option<(Value, i64)> {
    let result = graph.fact(*node.outputs.first()?);
    if result.dtype != DType::I32 || result.rank() != Some(0) {
        return None;
    }
    match (node.op.get()?, &node.inputs[..]) {
        (Pairwise(Binary::Add, _), &[x, y]) => {
            integer(graph, y).map(|n| (x, n)).or_else(|| Some((y, integer(graph, x)?)))
        }
        (Pairwise(Binary::Sub, _), &[x, y]) => Some((x, -integer(graph, y)?)),
        _ => None,
    }
}

/// The value of a constant that is one integer.
pub fn integer(graph: &Graph, value: Value) -> Option<i64> {
    graph.fact(value).tensor().filter(|tensor| tensor.len() == 1)?.ints().ok()?.pop()
}
