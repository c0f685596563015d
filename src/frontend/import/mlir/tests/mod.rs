mod constants;
mod errors;
mod structure;

use std::fmt::Write;

use crate::ir::Dims;
use crate::ir::source::{Attr, Edge, Module};
use crate::options::Options;
use crate::support::diagnostic::Result;

fn read(text: &str) -> Result<Module> {
    crate::frontend::import::mlir_text::from_text(
        text,
        &"folder/model.mlir".into(),
        &Options::default(),
    )
}

fn assert_snapshot(name: &str, text: &str) {
    insta::with_settings!({
        snapshot_path => concat!(env!("CARGO_MANIFEST_DIR"), "/snapshots/mlir"),
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, { insta::assert_snapshot!(name, text) });
}

fn joined<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

fn show_edge(edge: &Edge) -> String {
    match edge {
        Edge::Param(index) => format!("p{index}"),
        Edge::Result { node, output } => format!("n{node}.{output}"),
    }
}

fn show_attr(attr: &Attr) -> String {
    match attr {
        Attr::Bool(value) => value.to_string(),
        Attr::Int(value) => value.to_string(),
        Attr::Float(value) => format!("{value:?}"),
        Attr::Bytes(value) => format!("{value:?}"),
        Attr::Type(dtype) => dtype.to_string(),
        Attr::Shape(shape) => shape.as_ref().map_or("*".into(), |dims| Dims(dims).to_string()),
        Attr::Tensor(tensor) => format!("{tensor:?}"),
        Attr::Func(name, attrs) => format!("@{name}{}", show_attrs(attrs.iter())),
        Attr::Dictionary(_) => unreachable!("only StableHLO has dictionaries"),
        Attr::List(items) => format!("[{}]", joined(items, show_attr)),
        Attr::Operator(op) => format!("{op:?}"),
    }
}

fn show_attrs<'a>(attrs: impl Iterator<Item = (impl std::fmt::Display, &'a Attr)>) -> String {
    let shown = joined(attrs, |(name, value)| format!("{name}={}", show_attr(value)));
    if shown.is_empty() { shown } else { format!(" {{{shown}}}") }
}

/// A module as text. An awaited node has a `!` after its op.
fn show(module: &Module) -> String {
    let mut text = String::new();
    let mut line = |line: String| writeln!(text, "{line}").unwrap();
    for s in &module.signatures {
        line(format!("signature {:?} = {} {:?} -> {:?}", s.key, s.function, s.inputs, s.outputs));
    }
    module.initializers.iter().for_each(|name| line(format!("initializer {name}")));
    module.variables.iter().for_each(|(name, value)| line(format!("variable {name} = {value:?}")));
    module.assets.iter().for_each(|(key, asset)| line(format!("asset {key:?} = {:?}", asset.path)));
    module.notes.iter().for_each(|note| line(format!("note: {note}")));
    for f in module.functions.values() {
        let [params, results] = [&f.params, &f.results].map(|f| joined(f, ToString::to_string));
        line(format!("function {}({params}) -> ({results}){}", f.name, show_attrs(f.attrs.iter())));
        let Some(body) = &f.body else { continue };
        for (index, node) in body.nodes.iter().enumerate() {
            let (name, op, mark) = (&node.name, &node.op, if node.awaited { "!" } else { "" });
            let (inputs, attrs) = (joined(&node.inputs, show_edge), show_attrs(node.attrs.iter()));
            line(format!("  n{index} `{name}` = {op}{mark}({inputs}){attrs}"));
        }
        line(format!("  return ({})", joined(&body.returns, show_edge)));
    }
    text
}
