//! The types that refer to one another: a graph holds operators, and an operator may hold graphs, which a
//! [`Machine`] runs and a [`Sink`] writes. Their methods are in `graph`, `op`, `run` and `encoding`.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};

use super::{
    AxisMap, Effect, Fact, Integers, Operand, Operands, QuantParams, Range, Tensor, Union, Value,
    Version, Work,
};
use crate::support::diagnostic::{Origin, Result};
use crate::support::schema::BuiltinOperator;

#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// In ascending order.
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    pub nodes: Vec<Node>,
    /// Constants that the file holds under these names, although nothing reads them.
    pub unread: Vec<(&'static str, Value)>,
    /// The offline memory plan: where tensors lie in TFLite Micro's arena. Any change to the nodes voids it.
    pub arena_offsets: HashMap<Value, u32>,
    pub(super) facts: Vec<Fact>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    pub origin: Origin,
}

/// `op == Reshape` compares it with one operator, and `op.get::<Gather>()` looks at its options.
pub struct Op(pub(super) Box<dyn Erased>);

/// [`Operator`](super::Operator) in the form that a trait object needs.
pub(super) trait Erased: Any + fmt::Debug + Send + Sync {
    fn cloned(&self) -> Op;
    fn equals(&self, other: &Op) -> bool;
    fn operands(&self) -> &'static [Operand];
    fn effect(&self) -> Effect;
    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>>;
    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>>;
    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>>;
    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap>;
    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work;
    fn subgraphs(&self) -> Vec<&Graph>;
    fn subgraphs_mut(&mut self) -> Vec<&mut Graph>;
    fn is_pure(&self) -> bool;
    fn integers(&self) -> Integers;
}

pub struct Run<'a> {
    /// As inferred from the actual operands, so only sizes that their contents decide are unknown.
    pub results: Vec<Fact>,
    pub machine: &'a mut dyn Machine,
}

/// What runs operators: the interpreter, or [`Constants`](super::Constants).
pub trait Machine {
    /// Whether results may depend on the processor, in return for threads and vector instructions.
    fn is_fast(&self) -> bool;

    /// Accounts for a tensor that is about to be computed in so many steps, and may refuse it.
    fn spend(&mut self, elements: i64, steps: i64) -> Result<()>;

    fn call(&mut self, graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>>;

    /// The contents of the variable or table that `handle` names, which start empty.
    fn resource(&mut self, handle: &Tensor) -> Result<&mut Vec<Tensor>>;

    /// Something that the running node keeps from one run to the next, if anything can be kept.
    fn kept(&mut self, key: usize) -> Option<&mut Option<Box<dyn Any + Send>>>;

    /// Hears the range of an LSTM's cell state over all steps, which no tensor shows.
    fn saw_cell(&mut self, _: Range) {}
}

pub enum Encoding<'a> {
    Builtin(Builtin<'a>),
    Custom {
        name: &'a str,
        options: Vec<u8>,
        /// Where an app gets the kernel, or `None` if stock LiteRT has it.
        source: Option<&'a str>,
    },
    /// Its result is a tensor that no operator writes.
    TensorOnly,
    /// Legalization replaces it with others.
    Virtual,
}

pub struct Builtin<'a> {
    pub code: BuiltinOperator,
    pub version: Version,
    pub options: Option<Table<'a>>,
    /// Empty tensors that tell the kernel the quantizations of what it computes inside.
    pub intermediates: Vec<QuantParams>,
}

/// Writes a table of options.
pub type Table<'a> =
    Box<dyn FnOnce(&mut dyn Sink<'a>) -> Result<(Union, WIPOffset<UnionWIPOffset>)> + 'a>;

/// The file that is being written.
pub trait Sink<'a> {
    fn builder(&mut self) -> &mut FlatBufferBuilder<'static>;

    /// Fails unless `extra` more bytes fit the flatbuffer.
    fn reserve(&self, extra: usize) -> Result<()>;

    /// The index that `graph` will have.
    fn add_subgraph(&mut self, graph: &'a Graph, role: &'static str) -> i32;

    fn table_id(&mut self, name: &Arc<str>) -> i32;
}
