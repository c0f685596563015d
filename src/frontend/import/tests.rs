//! Graphs that TensorFlow would not write: malformed, very deep or very large.

use std::fmt::Write;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::ir::source::{Body, Edge};
use crate::support::diagnostic::Code;

const INPUT: &str =
    r#"node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }"#;

fn node(name: &str, op: &str, inputs: &[&str]) -> String {
    format!("node {{ name: {name:?} op: {op:?} input: {inputs:?} }}\n")
}

/// The graph from the placeholder `x` to the node `y`.
fn graph(nodes: &str) -> Result<Module> {
    let options = Options { outputs: vec!["y".into()], ..Options::default() };
    parse(&format!("{INPUT} {nodes}").into(), &"graph.pbtxt".into(), &options)
}

fn main_body(module: &Module) -> &Body {
    module.functions[&module.signatures[0].function].body.as_ref().unwrap()
}

#[track_caller]
fn assert_refused(nodes: &str, code: Code, cause: &str) {
    let error = graph(nodes).unwrap_err();
    assert!(error.code() == code && error.message().contains(cause), "{error}");
    assert!(error.message().starts_with("graph.pbtxt: "), "{error}");
}

fn constant(name: &str, tensor: &str) -> String {
    format!(
        r#"node {{ name: {name:?} op: "Const" attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }} }}"#
    )
}

#[test]
fn nodes_are_sorted_and_pruned() {
    let nodes = [
        node("y", "Add", &["a", "x", "^check"]),
        node("dead", "Neg", &["missing"]),
        node("check", "Assert", &["a", "^x"]),
        node("a", "Neg", &["x:0"]),
    ];
    let module = graph(&nodes.concat()).unwrap();
    let body = main_body(&module);
    let found: Vec<_> = body.nodes.iter().map(|node| (&*node.name, node.awaited)).collect();
    assert_eq!(found, [("a", false), ("check", true), ("y", false)]);
    assert_eq!(body.nodes[2].inputs, [graph::first_result(0), Edge::Param(0)]);
}

#[test]
fn contradictions_are_refused() {
    let cycle = node("y", "Neg", &["a"]) + &node("a", "Neg", &["x", "^y"]);
    assert_refused(&cycle, Code::InvalidModel, "cycle");
    assert_refused(&node("y", "Neg", &["z"]), Code::InvalidModel, "no node named `z`");
    assert_refused(&node("y", "Neg", &["x:-1"]), Code::InvalidModel, "not the name of a tensor");
    assert_refused(&node("x", "Neg", &[]), Code::InvalidModel, "two nodes are named `x`");
    assert_refused(&node("y", "Exit", &["x"]), Code::InvalidModel, "not directly inside");
}

#[test]
fn a_long_chain_in_reverse_needs_no_stack() {
    let mut nodes = node("y", "Neg", &["n0"]);
    for index in 0..30_000 {
        write!(nodes, r#"node {{ name: "n{index}" op: "Neg" input: "n{}" }}"#, index + 1).unwrap();
    }
    let module = graph(&(nodes + &node("n30000", "Neg", &["x"]))).unwrap();
    assert_eq!(main_body(&module).nodes.len(), 30_002);
}

#[test]
fn a_recursive_function_is_read_once() {
    let library = r#"library { function {
        signature { name: "f" input_arg { name: "a" } output_arg { name: "b" } }
        node_def { name: "again" op: "f" input: "a" }
        ret { key: "b" value: "again:b:0" } } }"#;
    let module = graph(&(node("y", "f", &["x"]) + library)).unwrap();
    assert_eq!(
        Vec::from_iter(module.functions.keys().map(|name| &**name)),
        ["serving_default", "f"]
    );
}

#[test]
fn deep_nesting_is_refused() {
    assert_refused(&"debug_info { ".repeat(100_000), Code::Limit, "nested");
    let attrs = r#"attr { key: "a" value { func { "#.repeat(30) + &"} } } ".repeat(30);
    assert_refused(&format!(r#"node {{ name: "y" op: "Neg" {attrs} }}"#), Code::Limit, "nested");
    let mut switches = node("s0", "Neg", &["x"]) + &node("y", "Neg", &["s99"]);
    for depth in 1..100 {
        switches += &node(&format!("s{depth}"), "Switch", &[&format!("s{}", depth - 1), "x"]);
    }
    assert_refused(&switches, Code::Limit, "nested");
}

#[test]
fn constants_cannot_expand_without_bound() {
    let floats = |name: &str, sizes: &[i64], values: &str| {
        let dims: String = sizes.iter().map(|size| format!("dim {{ size: {size} }}")).collect();
        constant(name, &format!("dtype: DT_FLOAT tensor_shape {{ {dims} }} {values}"))
    };
    let splat = graph(&floats("y", &[1 << 20, 1 << 19], "float_val: 3")).unwrap();
    let splat: &crate::ir::Tensor = main_body(&splat).nodes[0].attrs.get("value").unwrap();
    assert_eq!(splat.splat_element().unwrap().floats().unwrap(), [3.0]);

    assert_refused(&floats("y", &[1 << 30], "float_val: [1, 2]"), Code::Limit, "repeats its last");
    assert_refused(&floats("y", &[1 << 30; 3], "float_val: [1, 2]"), Code::Limit, "too large");
    assert_refused(&floats("y", &[-1], ""), Code::Corrupt, "negative size");
    assert_refused(&floats("y", &[2], "tensor_content: 'abcd'"), Code::Corrupt, "needs 8 bytes");
    let names = ["a", "b", "c", "d", "e"];
    let many = names.map(|name| floats(name, &[1 << 26], "float_val: [1, 2]")).concat();
    assert_refused(&(many + &node("y", "AddN", &names)), Code::Limit, "expands to more than");
}

#[test]
fn string_lengths_are_checked() {
    let strings = |count: i64, content: &str| {
        let shape = format!("tensor_shape {{ dim {{ size: {count} }} }}");
        constant("y", &format!("dtype: DT_STRING {shape} tensor_content: '{content}'"))
    };
    assert_refused(&strings(1 << 30, r"\001a"), Code::Corrupt, "cut off");
    assert_refused(&strings(1, r"\377\377\377\377\017a"), Code::Corrupt, "do not match");
}

/// A loop with a branch, a variable and a TensorArray in it, as `(name, op, inputs)`.
const LOOP: &[(&str, &str, &[&str])] = &[
    ("v", "VariableV2", &[]),
    ("array", "TensorArrayV3", &["x"]),
    ("start", "Enter", &["array:1"]),
    ("handle", "Enter", &["array"]),
    ("reference", "RefEnter", &["v"]),
    ("merge", "Merge", &["start", "next"]),
    ("go_on", "LoopCond", &["reference"]),
    ("gate", "Switch", &["merge", "go_on"]),
    ("update", "AssignAdd", &["reference", "gate:1"]),
    ("fork", "Switch", &["gate:1", "update"]),
    ("write", "TensorArrayWriteV3", &["handle", "fork", "fork", "fork"]),
    ("join", "Merge", &["write", "fork:1"]),
    ("next", "NextIteration", &["join"]),
    ("y", "Exit", &["gate"]),
];

/// [`LOOP`] with some edges pointed at other nodes, or added if they are control edges.
fn rewired(changes: &[(usize, usize, usize, &str)]) -> Result<Body> {
    let mut text = INPUT.to_owned();
    for (index, (name, op, inputs)) in LOOP.iter().enumerate() {
        let mut inputs: Vec<String> = inputs.iter().map(|&input| input.into()).collect();
        for &(_, slot, to, suffix) in changes.iter().filter(|change| change.0 == index) {
            match inputs.get_mut(slot) {
                Some(input) => *input = format!("{}{suffix}", LOOP[to].0),
                None => inputs.push(format!("^{}", LOOP[to].0)),
            }
        }
        let attrs = format!(
            "attr {{ key: 'frame_name' value {{ s: 'f' }} }} attr {{ key: 'dtype' value {{ type: 1 }} }}
             attr {{ key: 'is_constant' value {{ b: {} }} }}",
            *name != "start"
        );
        write!(text, "node {{ name: {name:?} op: {op:?} input: {inputs:?} {attrs} }}").unwrap();
    }
    let def: GraphDef = proto::decode(&proto::from_text::<GraphDef>(text.as_bytes())?)?;
    let (name, library) = ("main".into(), library::Library::new(None, Vec::new())?);
    let nodes = nodes::Nodes::new(&name, &def.node, &library)?;
    let (mut cut, mut module) = (nodes.cut(&[(0, 0)]), Module::default());
    cut.fetch("y")?;
    let body = cut.finish()?.into_body(&name, &mut module)?;
    for body in module.functions.values().flat_map(|function| &function.body).chain([&body]) {
        for (index, node) in body.nodes.iter().enumerate() {
            assert!(node.inputs.iter().all(|&edge| graph::producer(edge) < Some(index)));
        }
    }
    Ok(body)
}

#[test]
fn a_loop_becomes_one_node() {
    let body = rewired(&[]).unwrap();
    let ops: Vec<&str> = body.nodes.iter().map(|node| &*node.op).collect();
    assert!(ops.ends_with(&["While", "Identity"]) && ops.contains(&"TensorListReserve"), "{ops:?}");
}

proptest! {
    #![proptest_config(Config {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn miswired_control_flow_is_sorted_or_refused(
        changes in prop::collection::vec(
            (0..LOOP.len(), 0..4usize, 0..LOOP.len(), prop::sample::select(&["", ":1", ":2"][..])),
            1..4,
        )
    ) {
        if let Err(error) = rewired(&changes) {
            prop_assert!(error.message().contains("node `"), "{error}");
        }
    }
}
