//! Custom operators, and source attributes as their options.

use std::sync::Arc;

use super::flexbuffer::{self, Flex, Map};
use crate::diagnostic::{Result, ensure, error};
use crate::ir::op::Custom;
use crate::ir::source::{Attr, Attrs, Node};
use crate::ir::{Builder, Fact, Op, Value};

/// Writes a node that has no lowering as a custom operator of the same name.
pub fn custom_node(b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Vec<Value>> {
    let source = match node.op.starts_with("TFText>") {
        true => "TensorFlow Text's `tflite_registrar`",
        false => "your own code",
    };
    let custom = Custom {
        name: node.op.to_string(),
        options: flexbuffer::encode(&options_of(&node.attrs)?),
        kernel_source: Some(source.into()),
        effect: node.awaited,
    };
    let results = node.results.iter().map(Fact::without_value).collect();
    b.push_many(Op::Custom(Arc::new(custom)), inputs, results)
}

/// Names that start with `_` are TensorFlow's own bookkeeping, and are left out.
fn options_of(attrs: &Attrs) -> Result<Map<'_>> {
    let public = attrs.iter().filter(|(name, _)| !name.starts_with('_'));
    public
        .map(|(name, attr)| {
            ensure!(!name.contains('\0'), InvalidModel, "attribute `{name}` has a zero byte");
            let unfit = || error!(UnsupportedUse, "attribute `{name}` cannot be a custom option");
            Ok((&**name, option_of(attr).ok_or_else(unfit)?))
        })
        .collect()
}

fn option_of(attr: &Attr) -> Option<Flex<'_>> {
    Some(match attr {
        Attr::Bool(value) => Flex::Bool(*value),
        Attr::Int(value) => Flex::Int(*value),
        Attr::Float(value) => Flex::Float(*value),
        Attr::Bytes(text) => Flex::String(text),
        Attr::List(items) => Flex::Vector(items.iter().map(option_of).collect::<Option<_>>()?),
        _ => return None,
    })
}
