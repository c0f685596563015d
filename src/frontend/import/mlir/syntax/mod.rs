//! MLIR's text form, parsed into a tree that gives no meaning to any op.
//!
//! Ops in a custom form come out as their generic form would. Aliases are expanded in place, except
//! those of locations, which may be defined after their use. The parser never backtracks over more
//! than one token, so its time is linear.

mod attributes;
mod custom;
mod file;
mod operations;
mod stablehlo;
pub mod tokens;
mod types;

use std::borrow::Cow;
use std::collections::HashMap;

pub use file::parse;

use crate::ir::source::Name;
use crate::ir::{DType, Shape};

/// The text between two `// -----` lines.
#[derive(Default)]
pub struct Chunk<'a> {
    pub ops: Vec<Operation<'a>>,
    /// The node name that each location alias gives.
    pub locations: HashMap<&'a str, Name>,
    /// The hexadecimal strings that `dense_resource` constants refer to.
    pub resources: HashMap<Cow<'a, str>, &'a str>,
}

#[derive(Default)]
pub struct Operation<'a> {
    pub name: Cow<'a, str>,
    /// The name as it stands in the text.
    pub span: &'a str,
    /// Each name, with the number of results that it stands for.
    pub results: Vec<(&'a str, usize)>,
    pub operands: Vec<Operand<'a>>,
    /// Properties and attributes together.
    pub attrs: Dictionary<'a>,
    pub regions: Vec<Region<'a>>,
    /// Whether this is an island around one op, whose results it yields without saying so.
    pub wraps: bool,
    /// Those of tensors. The custom forms of `tf_executor` leave out its tokens.
    pub result_types: Vec<Type>,
    pub location: Location<'a>,
}

/// `%name#index`
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub name: &'a str,
    pub index: usize,
}

/// A region of one block, which is all that TensorFlow and StableHLO use.
#[derive(Default)]
pub struct Region<'a> {
    pub params: Vec<(&'a str, Type)>,
    /// One for each parameter, or none.
    pub param_locations: Vec<Location<'a>>,
    pub ops: Vec<Operation<'a>>,
}

/// The parts of a location that may name a node, best first.
pub type Location<'a> = Vec<Label<'a>>;

pub enum Label<'a> {
    Name(Name),
    Alias(&'a str),
}

#[derive(Clone)]
pub enum Type {
    /// With the types in brackets after a resource or a variant.
    Element(DType, Vec<Type>),
    /// Stands for float32 that has been rounded to these quantized values.
    Quantized(Box<Uniform>),
    Tensor(Option<Shape>, Box<Type>),
    Function(Vec<Type>, Vec<Type>),
    /// A token of StableHLO, a control edge of `tf_executor`, or the link between the halves of a NextIteration.
    Token,
}

/// `!quant.uniform`
#[derive(Clone)]
pub struct Uniform {
    /// The lowest and the highest quantized value.
    pub limits: [i64; 2],
    pub axis: Option<usize>,
    /// A scale and a zero point, for each index of the axis or for all elements.
    pub channels: Vec<(f64, i64)>,
}

pub enum Attribute<'a> {
    Bool(bool),
    /// A literal, and its type if it has one.
    Number(&'a str, Option<DType>),
    /// The text between the quotes, with its escapes.
    String(&'a str),
    Type(Type),
    Shape(Option<Shape>),
    Symbol(Cow<'a, str>, Dictionary<'a>),
    List(Vec<Attribute<'a>>),
    Dictionary(Dictionary<'a>),
    /// A constant, with the text between its angle brackets. It is decoded only when it is needed.
    Elements(Encoding, &'a str, Type),
    /// An attribute of another dialect.
    Other,
}

#[derive(Clone, Copy)]
pub enum Encoding {
    Dense,
    Sparse,
    Resource,
    TensorProto,
}

#[derive(Default)]
pub struct Dictionary<'a>(pub Vec<(Cow<'a, str>, Attribute<'a>)>);

impl<'a> Chunk<'a> {
    pub fn name_at<'s>(&'s self, location: &'s Location<'a>) -> Option<&'s Name> {
        location.iter().find_map(|label| match label {
            Label::Name(name) => Some(name),
            Label::Alias(alias) => self.locations.get(alias),
        })
    }
}

impl Operation<'_> {
    pub fn is_public(&self) -> bool {
        self.attrs.text("sym_visibility").is_none_or(|visibility| visibility == "public")
    }
}

impl Type {
    pub fn dtype(&self) -> DType {
        match self {
            Self::Element(dtype, _) => *dtype,
            Self::Quantized(_) => DType::F32,
            Self::Tensor(_, element) => element.dtype(),
            Self::Function(..) | Self::Token => DType::Unknown,
        }
    }

    /// The type of what a resource or a variant holds, if it is declared.
    pub fn held(&self) -> Option<&Self> {
        match self {
            Self::Element(_, held) => held.first(),
            Self::Tensor(_, element) => element.held(),
            Self::Quantized(_) | Self::Function(..) | Self::Token => None,
        }
    }

    pub fn quantization(&self) -> Option<&Uniform> {
        match self {
            Self::Quantized(uniform) => Some(uniform),
            Self::Tensor(_, element) => element.quantization(),
            _ => None,
        }
    }
}

impl<'a> Attribute<'a> {
    /// A string or a symbol's name.
    pub fn text(&self) -> Option<Cow<'a, str>> {
        match self {
            Self::String(escaped) => Some(tokens::unescape_text(escaped)),
            Self::Symbol(name, _) => Some(name.clone()),
            _ => None,
        }
    }

    pub fn dictionary(&self) -> Option<&Dictionary<'a>> {
        match self {
            Self::Dictionary(entries) => Some(entries),
            _ => None,
        }
    }
}

impl<'a> Dictionary<'a> {
    pub fn get(&self, name: &str) -> Option<&Attribute<'a>> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        self.get(name)?.text()
    }

    /// The items of a list, or none.
    pub fn list(&self, name: &str) -> &[Attribute<'a>] {
        match self.get(name) {
            Some(Attribute::List(items)) => items,
            _ => &[],
        }
    }

    fn push(&mut self, name: &'static str, value: Attribute<'a>) {
        self.0.push((name.into(), value));
    }
}
