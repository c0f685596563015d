//! The variables that a streaming graph keeps.
//!
//! One of them counts the calls, up to as many as the start of the signal matters for. If the file resets itself,
//! a call that finds 0 there first gives the others their initial values. So clearing that one starts a new signal,
//! whatever a runtime fills quantized variables with.

use std::ops::Range;

use crate::ir::build::{Arithmetic, Reshapes};
use crate::ir::operators::*;
use crate::ir::source::Name;
use crate::ir::tensor::Stride;
use crate::ir::{Builder, DType, Dim, Fact, Graph, Tensor, Value, shape_of};
use crate::support::diagnostic::Result;

/// No name in a source has a space.
pub const CALLS: &str = "stream calls";

#[derive(Clone)]
pub struct Variable {
    pub name: Name,
    pub shape: Vec<i64>,
    /// It broadcasts to the shape.
    pub initial: Tensor,
}

pub struct State {
    pub variables: Vec<Variable>,
    /// Before this call, and the most that it must count to.
    calls: Value,
    most_calls: i64,
    /// If the file resets itself, the result of the branch that gives the initial values.
    next_calls: Option<Value>,
}

fn count(number: i64) -> Tensor {
    Tensor::from_i32s(&[1], &[number])
}

pub fn handle(b: &mut Builder, name: &str) -> Result<Value> {
    b.push(VarHandle { name: name.into() }, &[])
}

pub fn read(b: &mut Builder, name: &str, fact: Fact) -> Result<Value> {
    let handle = handle(b, name)?;
    b.push_as(ReadVariable { dtype: fact.dtype }, &[handle], fact)
}

pub fn assign(b: &mut Builder, name: &str, value: Value) -> Result<()> {
    let handle = handle(b, name)?;
    b.push_many(AssignVariable { resizable: false }, &[handle, value]).map(drop)
}

pub fn counter() -> Variable {
    Variable { name: CALLS.into(), shape: vec![1], initial: count(0) }
}

impl Variable {
    pub fn fact(&self) -> Fact {
        Fact::new(self.initial.dtype(), shape_of(&self.shape))
    }

    /// The file holds the initial value in its small form, and the device repeats that.
    pub fn assign_initial(&self, b: &mut Builder) -> Result<()> {
        let mut value = b.constant(self.initial.clone());
        if self.initial.shape() != self.shape {
            let sizes = b.int_vector(&self.shape);
            value = b.copy(BroadcastTo.into(), &[value, sizes], vec![self.fact()])?[0];
        }
        assign(b, &self.name, value)
    }
}

impl State {
    pub fn start(b: &mut Builder, resets_itself: bool) -> Result<Self> {
        let (calls, mut next_calls) = (read(b, CALLS, counter().fact())?, None);
        if resets_itself {
            let zero = b.constant(count(0));
            let is_first = b.binary(Binary::Equal, calls, zero)?;
            let (is_first, branch) = (b.reshape_to(is_first, &[])?, next_count(b, 1, &[])?);
            let op = If { then: branch.clone().into(), otherwise: branch.into() };
            next_calls = Some(b.push(op, &[is_first, calls])?);
        }
        Ok(Self { variables: Vec::new(), calls, most_calls: 0, next_calls })
    }

    /// Adds a variable, and gives its name and its value before this call.
    pub fn add(&mut self, b: &mut Builder, initial: &Tensor) -> Result<(Name, Value)> {
        let name: Name = format!("stream state {}", self.variables.len()).into();
        let variable = Variable {
            name: name.clone(),
            shape: initial.shape().to_vec(),
            initial: compact(initial)?,
        };
        let value = read(b, &name, variable.fact())?;
        self.variables.push(variable);
        Ok((name, value))
    }

    /// For each of these `frames` of a value with this `rate`, whether the signal has started there.
    pub fn has_started(&mut self, b: &mut Builder, frames: Range<i64>, rate: i64) -> Result<Value> {
        let calls = Vec::from_iter(frames.map(|frame| (-frame.div_euclid(rate)).max(0)));
        self.most_calls = calls.iter().copied().fold(self.most_calls, i64::max);
        let calls = b.int_vector(&calls);
        b.binary(Binary::GreaterEqual, self.calls, calls)
    }

    /// Whether more than so many calls came before this one, as a tensor of this `rank`.
    pub fn is_past(&mut self, b: &mut Builder, calls: i64, rank: usize) -> Result<Value> {
        let is_past = self.has_started(b, -calls - 1..-calls, 1)?;
        b.reshape_to(is_past, &vec![Dim::Fixed(1); rank])
    }

    /// Gives the graph, and the variables that must have their initial values before its first call.
    pub fn finish(&self, mut b: Builder, outputs: Vec<Value>) -> Result<(Graph, Vec<Variable>)> {
        let Some(next) = self.next_calls else {
            let mut variables = self.variables.clone();
            if self.most_calls > 0 {
                let next = counted(&mut b, self.calls, self.most_calls)?;
                assign(&mut b, CALLS, next)?;
                variables.push(counter());
            }
            return Ok((b.finish(outputs), variables));
        };
        assign(&mut b, CALLS, next)?;
        let (then, otherwise) =
            (next_count(&b, 1, &self.variables)?, next_count(&b, self.most_calls, &[])?);
        let mut graph = b.finish(outputs);
        for node in graph.nodes.iter_mut().filter(|node| node.outputs == [next]) {
            node.op = If { then: then.clone().into(), otherwise: otherwise.clone().into() }.into();
        }
        Ok((graph, vec![counter()]))
    }
}

/// The count after this call.
fn counted(b: &mut Builder, calls: Value, most: i64) -> Result<Value> {
    let [one, most] = [1, most.max(1)].map(|number| b.constant(count(number)));
    let next = b.add(calls, one)?;
    b.binary(Binary::Minimum, next, most)
}

/// A branch from the count of the calls to the next, which gives these variables their initial values.
fn next_count(b: &Builder, most: i64, variables: &[Variable]) -> Result<Graph> {
    let (mut inner, inputs) = b.subgraph(&[counter().fact()])?;
    variables.iter().try_for_each(|variable| variable.assign_initial(&mut inner))?;
    let next =
        if most > 1 { counted(&mut inner, inputs[0], most)? } else { inner.constant(count(1)) };
    Ok(inner.finish(vec![next]))
}

/// Cuts each axis along which a tensor only repeats to its first index.
fn compact(tensor: &Tensor) -> Result<Tensor> {
    let mut tensor = tensor.clone();
    for axis in 0..tensor.shape().len() {
        let first = tensor.slice_axis(axis, Stride { start: 0, count: 1, step: 1 })?.load()?;
        if tensor.dtype() != DType::String
            && first.broadcast(tensor.shape())?.bytes()? == tensor.bytes()?
        {
            tensor = first;
        }
    }
    Ok(tensor)
}
