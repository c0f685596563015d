//! The walk, on small MLIR programs.

use super::lower;
use crate::frontend::import;
use crate::ir::operators::{Binary, If, Refused, Unary, While};
use crate::ir::testing::*;
use crate::ir::{Graph, Op, verify};
use crate::options::Options;

/// The graph of `@main`.
#[track_caller]
fn lowered(functions: &str) -> Graph {
    let (folder, options) = (tempfile::tempdir().unwrap(), Options::default());
    let path = folder.path().join("model.mlir");
    std::fs::write(&path, format!("module {{{functions}}}")).unwrap();
    let module = import::read(&path.into(), &options).unwrap();
    let graph = lower(&module, &options).unwrap().program.entries.remove(0).graph;
    verify(&graph).unwrap();
    graph
}

#[track_caller]
fn assert_maps(graph: &Graph, x: [f64; 2], y: [f64; 2]) {
    assert_close(&run(graph, &[floats(&[2], &x)])[0], &floats(&[2], &y));
}

#[test]
fn calls_are_inlined_and_fold_at_each_site() {
    let graph = lowered(
        r#"
        func.func @main(%x: tensor<2xf32>) -> tensor<*xf32> {
          %c = "tf.Const"() {value = dense<3.0> : tensor<f32>} : () -> tensor<f32>
          %nine = "tf.PartitionedCall"(%c) {f = @square} : (tensor<f32>) -> tensor<*xf32>
          %xx = "tf.PartitionedCall"(%x) {f = @square} : (tensor<2xf32>) -> tensor<*xf32>
          %y = "tf.Sub"(%xx, %nine) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
          return %y : tensor<*xf32>
        }
        func.func private @square(%x: tensor<*xf32>) -> tensor<*xf32> {
          %y = "tf.Square"(%x) : (tensor<*xf32>) -> tensor<*xf32>
          return %y : tensor<*xf32>
        }"#,
    );
    assert_eq!(ops(&graph), [&Op::from(Unary::Square), &Op::from(Binary::Sub.plain())]);
    assert_maps(&graph, [1.0, -4.0], [-8.0, 7.0]);
}

#[test]
fn a_branch_is_picked_if_its_condition_is_known() {
    let program = |condition: &str| {
        lowered(&format!(
            r#"
            func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
              %zero = "tf.Const"() {{value = dense<0.0> : tensor<f32>}} : () -> tensor<f32>
              %axis = "tf.Const"() {{value = dense<0> : tensor<i32>}} : () -> tensor<i32>
              %sum = "tf.Sum"(%x, %axis) : (tensor<2xf32>, tensor<i32>) -> tensor<f32>
              %p = "tf.Less"({condition}, %zero) : (tensor<f32>, tensor<f32>) -> tensor<i1>
              %y = "tf.If"(%p, %x) {{then_branch = @neg, else_branch = @square, is_stateless = true}}
                : (tensor<i1>, tensor<2xf32>) -> tensor<2xf32>
              return %y : tensor<2xf32>
            }}
            func.func private @neg(%x: tensor<2xf32>) -> tensor<2xf32> {{
              %y = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>
              return %y : tensor<2xf32>
            }}
            func.func private @square(%x: tensor<2xf32>) -> tensor<2xf32> {{
              %y = "tf.Square"(%x) : (tensor<2xf32>) -> tensor<2xf32>
              return %y : tensor<2xf32>
            }}"#
        ))
    };
    assert_eq!(ops(&program("%zero")), [&Unary::Square]);
    let open = program("%sum");
    assert_eq!(count::<If>(&open), 1);
    assert_maps(&open, [1.0, -4.0], [-1.0, 4.0]);
    assert_maps(&open, [-1.0, 4.0], [1.0, 16.0]);
}

#[test]
fn a_loop_variable_that_grows_loses_its_size() {
    let graph = lowered(
        r#"
        func.func @main(%x: tensor<2xf32>) -> tensor<?xf32> {
          %y = "tf.While"(%x) {cond = @is_short, body = @twice, is_stateless = true}
            : (tensor<2xf32>) -> tensor<?xf32>
          return %y : tensor<?xf32>
        }
        func.func private @is_short(%x: tensor<?xf32>) -> tensor<i1> {
          %five = "tf.Const"() {value = dense<5> : tensor<i32>} : () -> tensor<i32>
          %size = "tf.Size"(%x) : (tensor<?xf32>) -> tensor<i32>
          %p = "tf.Less"(%size, %five) : (tensor<i32>, tensor<i32>) -> tensor<i1>
          return %p : tensor<i1>
        }
        func.func private @twice(%x: tensor<?xf32>) -> tensor<?xf32> {
          %axis = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
          %y = "tf.ConcatV2"(%x, %x, %axis)
            : (tensor<?xf32>, tensor<?xf32>, tensor<i32>) -> tensor<?xf32>
          return %y : tensor<?xf32>
        }"#,
    );
    assert_eq!(count::<While>(&graph), 1);
    assert_eq!(graph.fact(graph.outputs[0]).dims()[0].fixed(), None);
    let results = run(&graph, &[floats(&[2], &[1.0, 2.0])]);
    assert_close(&results[0], &floats(&[8], &[1.0, 2.0].repeat(4)));
}

#[test]
fn every_live_node_that_fails_is_reported_and_no_dead_one() {
    let graph = lowered(
        r#"
        func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
          %dead = "tf.Digamma"(%x) : (tensor<2x2xf32>) -> tensor<2x2xf32>
          %a = "tf.MatrixLogarithm"(%x) : (tensor<2x2xf32>) -> tensor<2x2xf32>
          %b = "tf.MatrixSquareRoot"(%a) : (tensor<2x2xf32>) -> tensor<2x2xf32>
          return %b : tensor<2x2xf32>
        }"#,
    );
    let reasons = Refused::reasons([&graph]);
    let messages = Vec::from_iter(reasons.iter().map(|reason| reason.message()));
    assert_eq!(messages.len(), 2, "{messages:?}");
    assert!(messages[0].contains("MatrixLogarithm") && messages[1].contains("MatrixSquareRoot"));
}
