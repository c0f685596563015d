//! What a bare GraphDef suggests about its inputs and outputs.

use super::graph::is_writer;
use super::nodes::{Nodes, Port};
use super::proto::{NodeDef, find_attr};
use crate::frontend::lower::tensorflow as ops;
use crate::ir::source::Attr;
use crate::ir::{DType, Fact};
use crate::support::diagnostic::Result;
use crate::support::limits::MAX_RESULTS;

/// Up to this version of GraphDef, a Placeholder's empty shape means an unknown one.
const LAST_VERSION_WITHOUT_SCALARS: i32 = 21;

pub fn fills_table(op: &str) -> bool {
    op.starts_with("InitializeTable") || op.starts_with("LookupTableImport")
}

fn is_placeholder(def: &NodeDef) -> bool {
    matches!(&*def.op, "Placeholder" | "PlaceholderV2" | "_Arg")
}

/// The nodes with this op, in the order of their attribute `index`.
fn numbered(nodes: &Nodes, op: &str) -> Result<Vec<Port>> {
    let mut found = Vec::new();
    for node in (0..nodes.defs.len()).filter(|&node| nodes.defs[node].op == op) {
        found.push((nodes.attrs(node)?.get_or("index", 0i64)?, node));
    }
    found.sort_unstable();
    Ok(found.into_iter().map(|(_, node)| (node, 0)).collect())
}

/// Every `_Arg`, then the placeholders that the outputs need.
pub fn inputs(nodes: &Nodes, outputs: &[Port]) -> Result<Vec<Port>> {
    let needed = nodes.needed_by(outputs, &[]);
    let mut inputs = numbered(nodes, "_Arg")?;
    for (node, def) in nodes.defs.iter().enumerate() {
        inputs
            .extend((needed[node] && is_placeholder(def) && def.op != "_Arg").then_some((node, 0)));
    }
    Ok(inputs)
}

/// Every `_Retval`, or else the results that depend on an input and that nothing uses.
pub fn outputs(nodes: &Nodes, inputs: &[Port]) -> Result<Vec<Port>> {
    let returned = numbered(nodes, "_Retval")?;
    if !returned.is_empty() {
        return Ok(returned);
    }
    let count = nodes.defs.len();
    let mut users = vec![Vec::new(); count];
    for user in 0..count {
        nodes.predecessors(user).for_each(|(node, _)| users[node].push(user));
    }
    let mut pending: Vec<usize> = inputs.iter().map(|&(node, _)| node).collect();
    if inputs.is_empty() {
        pending.extend((0..count).filter(|&node| is_placeholder(&nodes.defs[node])));
    }
    let mut computed = vec![pending.is_empty(); count];
    while let Some(node) = pending.pop() {
        let new = |&user: &usize| !std::mem::replace(&mut computed[user], true);
        pending.extend(users[node].iter().copied().filter(new));
    }
    let mut outputs = Vec::new();
    for node in (0..count).filter(|&node| computed[node] && users[node].is_empty()) {
        outputs.extend((0..useful_results(nodes, node)?).map(|output| (node, output)));
    }
    Ok(outputs)
}

/// How many results of a node that nothing uses could be meant as outputs, given its op and that
/// of its first operand.
pub fn most_outputs(op: &str, operand: &str) -> usize {
    let is_leftover = match op {
        "NoOp" | "Assert" | "Exit" | "Switch" | "PrintV2" | "SaveV2" | "TensorArrayCloseV3" => true,
        "Identity" => operand.ends_with("Switch"),
        _ => {
            is_writer(op) || fills_table(op) || op.starts_with("Assign") || op.ends_with("Summary")
        }
    };
    match op {
        _ if is_leftover => 0,
        _ if op.starts_with("FusedBatchNorm") => 1,
        _ => MAX_RESULTS,
    }
}

fn useful_results(nodes: &Nodes, node: usize) -> Result<usize> {
    let op = &*nodes.defs[node].op;
    let operand = nodes.predecessors(node).next().map_or("", |(node, _)| &nodes.defs[node].op);
    let attrs = nodes.attrs(node)?;
    let count = match ["Tout", "_output_types", "T", "num_split", "num"].map(|key| attrs.raw(key)) {
        [Some(Attr::List(types)), ..] | [_, Some(Attr::List(types)), ..] => types.len(),
        [_, _, Some(Attr::List(types)), ..] if op == "IdentityN" || op.ends_with("While") => {
            types.len()
        }
        [.., Some(&Attr::Int(count)), _] | [.., Some(&Attr::Int(count))] => count as usize,
        _ => ops::entry(op).map_or(0, |entry| entry.outputs.len()).max(1),
    };
    Ok(count.min(most_outputs(op, operand)))
}

/// The type and shape of a tensor, as far as its node's attributes give them. A GraphDef has no
/// definitions of ops, so this goes by the names that TensorFlow's ops use for such attributes.
pub fn declared(nodes: &Nodes, port @ (node, output): Port, version: i32) -> Result<Fact> {
    let def = &nodes.defs[node];
    let find = |keys: &[&str]| {
        let found =
            keys.iter().find_map(|key| find_attr(&def.attr, key).transpose()).transpose()?;
        Result::Ok(match found {
            Some(Attr::List(items)) => items.into_iter().nth(output),
            single => single,
        })
    };
    let (keys, default): (&[&str], _) = match (&*def.op, output) {
        ("Equal" | "NotEqual" | "Less" | "LessEqual" | "Greater" | "GreaterEqual", _)
        | ("LogicalAnd" | "LogicalOr" | "LogicalNot" | "All" | "Any", _)
        | ("IsNan" | "IsInf" | "IsFinite", _) => (&[], DType::Bool),
        ("Shape" | "ShapeN" | "Size" | "Rank", _) => (&["out_type"], DType::I32),
        ("TopKV2" | "Unique", 1) => (&["index_type", "out_idx"], DType::I32),
        ("ArgMax" | "ArgMin" | "Where", _) => (&["output_type"], DType::I64),
        ("DecodeJpeg" | "DecodePng" | "DecodeGif" | "DecodeBmp", _) => (&["dtype"], DType::U8),
        ("DecodeWav", 1) => (&[], DType::I32),
        ("DecodeWav" | "AudioSpectrogram" | "Mfcc" | "ResizeBilinear" | "ResizeBicubic", _)
        | ("ResizeArea" | "CropAndResize", _) => (&[], DType::F32),
        (op, _) if op.starts_with("FakeQuant") => (&[], DType::F32),
        _ => (TYPE_ATTRIBUTES, DType::Unknown),
    };
    let dtype = if let Some(Attr::Type(dtype)) = find(keys)? { dtype } else { default };
    let outdated = def.op == "Placeholder" && version <= LAST_VERSION_WITHOUT_SCALARS;
    let shape = match find(&["shape", "output_shapes"])? {
        Some(Attr::Shape(Some(shape))) if !(outdated && shape.is_empty()) => Some(shape),
        _ => nodes.shape_hint(port)?,
    };
    Ok(Fact { shape, ..Fact::unranked(dtype) })
}

/// The attributes that hold the type of a result, the most telling first.
const TYPE_ATTRIBUTES: &[&str] = &[
    "dtype",
    "DstT",
    "Tout",
    "out_type",
    "output_type",
    "output_types",
    "_output_types",
    "component_types",
    "Tparams",
    "Tcomplex",
    "T",
    "Tidx",
];
