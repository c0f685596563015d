//! A model as a reader hands it over, whatever file it came from.
//!
//! Readers guarantee these, so that nothing later depends on the format:
//! - A body's nodes are in an order that respects data and control edges, and every [`Edge`] points
//!   to a parameter or an earlier node. Nodes that no result or side effect needs are left out.
//! - A call is a node with a function attribute `f` (`PartitionedCall` and its kin). Control flow is
//!   functional: `While`, `If` and `Case`.
//! - Variables are resource variables. `VarHandleOp` and `HashTableV2` nodes carry a `shared_name`
//!   that is the same for one resource and differs between two.
//! - Attributes that have their default value may be absent.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexMap;

use super::prequantized::Prequantized;
use super::{DType, Fact, Op, Shape, Tensor};
use crate::support::diagnostic::{Diagnostic, Origin, Result, error};
use crate::support::location::Location;

pub type Name = Arc<str>;

/// The attribute that marks a function whose annotation is a composite of StableHLO.
pub const COMPOSITE: &str = "_composite";

#[derive(Debug, Default)]
pub struct Module {
    /// At least every function that a signature or an initializer can reach.
    pub functions: IndexMap<Name, Function>,
    pub signatures: Vec<Signature>,
    /// Functions without parameters that TensorFlow runs once, in order, when it loads the model.
    pub initializers: Vec<Name>,
    /// Saved values of variables, by shared name.
    pub variables: IndexMap<Name, Tensor>,
    /// Asset files, by the string constant that stands for each in the graph.
    pub assets: IndexMap<Bytes, Asset>,
    /// Choices that the reader made for the user, for the report.
    pub notes: Vec<String>,
    /// Only for a `.tflite` file.
    pub container: Option<Container>,
    /// Only for one whose activations are quantized.
    pub prequantized: Option<Arc<Prequantized>>,
}

/// What a `.tflite` file has beside its graphs.
#[derive(Debug, Default)]
pub struct Container {
    pub writer: Writer,
    pub has_sparse_weights: bool,
    /// For each subgraph that apps call: its signature keys, and its inputs and its outputs.
    pub ports: Vec<(Vec<String>, [Vec<Port>; 2])>,
    /// The bytes of each metadata entry that does not depend on how the graphs are written.
    pub metadata: Vec<(String, Tensor)>,
    /// Those that are packed behind the model, such as labels.
    pub files: Vec<(String, Bytes)>,
}

/// What wrote a `.tflite` file, which decides how far its declared shapes are trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Writer {
    TfliteFuse,
    /// TensorFlow's converter, and those built on it. A size that it declares as fixed is fixed.
    Mlir,
    /// Only ranks are trusted.
    #[default]
    Other,
}

/// An input or an output of a `.tflite` file.
#[derive(Debug)]
pub struct Port {
    /// As the signature has it.
    pub name: String,
    /// The name of its tensor.
    pub tensor: String,
    pub fact: Fact,
}

impl Module {
    /// The named functions, and all that reach one of them through calls, loops and branches.
    pub fn with_callers<'a>(&'a self, mut pending: Vec<&'a str>) -> HashSet<&'a str> {
        let mut callers = HashMap::<&str, Vec<&str>>::new();
        for function in self.functions.values().filter(|_| !pending.is_empty()) {
            let nodes = function.body.iter().flat_map(|body| &body.nodes);
            for callee in nodes.flat_map(|node| node.attrs.functions()) {
                callers.entry(callee).or_default().push(&function.name);
            }
        }
        let mut found = HashSet::new();
        while let Some(name) = pending.pop() {
            found.insert(name);
            pending.extend(callers.remove(name).unwrap_or_default());
        }
        found
    }
}

#[derive(Clone, Debug)]
pub struct Asset {
    pub path: Location,
    /// The file is read only if a table needs it.
    pub read: fn(&Location) -> Result<Bytes>,
}

/// The signature that apps get if they name none.
pub const DEFAULT_KEY: &str = "serving_default";

/// Whether these are the two keys under which Keras exports its one function.
pub fn are_keras_keys<'a>(keys: impl Iterator<Item = &'a String>) -> bool {
    BTreeSet::from_iter(keys.map(String::as_str)) == ["serve", DEFAULT_KEY].into()
}

/// An entry point: names for the parameters and results of a function, in their order.
#[derive(Debug)]
pub struct Signature {
    /// Empty for a model's only entry point if it has no name. Apps then use it by position.
    pub key: String,
    pub function: Name,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

#[derive(Debug)]
pub struct Function {
    pub name: Name,
    /// Declared types. Those of a signature's function become the model's inputs.
    pub params: Vec<Fact>,
    pub results: Vec<Fact>,
    /// Named as in a FunctionDef: `_implements`, `api_implements`, `time_major` and so on.
    pub attrs: Attrs,
    /// `None` for a declaration.
    pub body: Option<Body>,
}

#[derive(Debug, Default)]
pub struct Body {
    pub nodes: Vec<Node>,
    pub returns: Vec<Edge>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Edge {
    Param(usize),
    /// `output` counts across all of the node's output arguments.
    Result {
        node: usize,
        output: usize,
    },
}

/// The set of ops in which a node's op is looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    TensorFlow,
    /// With CHLO, and the few other ops of MLIR that JAX writes beside it.
    StableHlo,
    /// The operators of a `.tflite` file.
    Tflite,
    /// Each op's name starts with its domain.
    Onnx,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: Name,
    pub dialect: Dialect,
    pub op: Name,
    pub inputs: Vec<Edge>,
    pub attrs: Attrs,
    /// The result types that the file declares, or none. Only custom ops, cuts and `.tflite` operators use them.
    pub results: Vec<Fact>,
    /// Whether a control edge or the function's end waits for this node.
    pub awaited: bool,
}

impl Dialect {
    pub fn node(self, name: Name, op: &str, inputs: Vec<Edge>, attrs: Attrs) -> Node {
        let (op, results) = (op.into(), Vec::new());
        Node { name, dialect: self, op, inputs, attrs, results, awaited: false }
    }
}

impl Node {
    pub fn origin(&self, function: &Function) -> Origin {
        Origin::new(function.name.clone(), self.name.clone(), self.op.clone())
    }
}

#[derive(Clone, Debug)]
pub enum Attr {
    Bool(bool),
    Int(i64),
    Float(f32),
    Bytes(Bytes),
    Type(DType),
    /// `None` for an unknown rank.
    Shape(Option<Shape>),
    Tensor(Tensor),
    /// A function's name, or the name and attributes of an annotation.
    Func(Name, Attrs),
    List(Vec<Attr>),
    Dictionary(Attrs),
    /// The decoded operator of a node from a `.tflite` file.
    Operator(Op),
}

impl Attr {
    /// The number or bool in a tensor of one element.
    pub fn of_scalar(tensor: &Tensor) -> Result<Self> {
        Ok(match tensor.dtype() {
            DType::Bool => Self::Bool(tensor.ints()?[0] != 0),
            dtype if dtype.is_float() => Self::Float(tensor.floats()?[0] as f32),
            _ => Self::Int(tensor.ints()?[0]),
        })
    }

    pub fn dictionary(&self) -> Option<&Attrs> {
        if let Self::Dictionary(entries) = self { Some(entries) } else { None }
    }
}

/// Attributes in the order of their names, so that no file's order reaches the output.
#[derive(Clone, Debug, Default)]
pub struct Attrs(Vec<(Name, Attr)>);

impl Attrs {
    pub fn raw(&self, name: &str) -> Option<&Attr> {
        self.position(name).ok().map(|index| &self.0[index].1)
    }

    pub fn set(&mut self, name: impl Into<Name>, value: Attr) {
        let name = name.into();
        match self.position(&name) {
            Ok(index) => self.0[index].1 = value,
            Err(index) => self.0.insert(index, (name, value)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Attr)> {
        self.0.iter().map(|(name, value)| (name, value))
    }

    /// A required attribute.
    pub fn get<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| error!(InvalidModel, "attribute `{name}` is missing"))
    }

    /// An attribute with a default, which TensorFlow strips when it saves.
    pub fn get_or<'a, T: FromAttr<'a>>(&'a self, name: &str, default: T) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    pub fn optional<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<Option<T>> {
        let convert = |attr| T::from_attr(attr).ok_or_else(|| wrong_kind::<T>(name));
        self.raw(name).map(convert).transpose()
    }

    /// Every function that these attributes name.
    pub fn functions(&self) -> impl Iterator<Item = &Name> {
        let items = self.0.iter().flat_map(|(_, value)| match value {
            Attr::List(items) => items.as_slice(),
            value => std::slice::from_ref(value),
        });
        items.filter_map(<&Name>::from_attr)
    }

    pub fn functions_mut(&mut self) -> impl Iterator<Item = &mut Name> {
        let items = self.0.iter_mut().flat_map(|(_, value)| match value {
            Attr::List(items) => items.as_mut_slice(),
            value => std::slice::from_mut(value),
        });
        items.filter_map(|item| if let Attr::Func(name, _) = item { Some(name) } else { None })
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(key, _)| (**key).cmp(name))
    }
}

impl<N: Into<Name>> FromIterator<(N, Attr)> for Attrs {
    /// Of two entries with one name the later counts, as in a protobuf map.
    fn from_iter<I: IntoIterator<Item = (N, Attr)>>(entries: I) -> Self {
        let mut entries: Vec<(Name, Attr)> =
            entries.into_iter().map(|(name, value)| (name.into(), value)).collect();
        entries.reverse();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Self(entries)
    }
}

fn wrong_kind<'a, T: FromAttr<'a>>(name: &str) -> Diagnostic {
    error!(InvalidModel, "attribute `{name}` must be {}", T::kind())
}

/// A Rust type that an attribute can be read as.
pub trait FromAttr<'a>: Sized {
    fn kind() -> String;
    fn from_attr(attr: &'a Attr) -> Option<Self>;
}

macro_rules! from_attr {
    ($($type:ty, $kind:literal, $pattern:pat => $value:expr;)+) => {$(
        impl<'a> FromAttr<'a> for $type {
            fn kind() -> String {
                $kind.into()
            }

            fn from_attr(attr: &'a Attr) -> Option<Self> {
                match attr {
                    $pattern => $value,
                    _ => None,
                }
            }
        }
    )+};
}

from_attr! {
    bool, "a bool", Attr::Bool(value) => Some(*value);
    i64, "an integer", Attr::Int(value) => Some(*value);
    f32, "a float", Attr::Float(value) => Some(*value);
    &'a str, "a string", Attr::Bytes(value) => std::str::from_utf8(value).ok();
    DType, "a type", Attr::Type(value) => Some(*value);
    Option<Shape>, "a shape", Attr::Shape(value) => Some(value.clone());
    &'a Tensor, "a tensor", Attr::Tensor(value) => Some(value);
    &'a Op, "an operator", Attr::Operator(value) => Some(value);
    &'a Name, "a function", Attr::Func(name, _) => Some(name);
}

impl<'a, T: FromAttr<'a>> FromAttr<'a> for Vec<T> {
    fn kind() -> String {
        format!("a list in which each item is {}", T::kind())
    }

    fn from_attr(attr: &'a Attr) -> Option<Self> {
        match attr {
            Attr::List(items) => items.iter().map(T::from_attr).collect(),
            _ => None,
        }
    }
}
