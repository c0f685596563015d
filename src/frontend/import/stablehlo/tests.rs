use super::bytecode::Extent;
use super::{Bytecode, from_bytecode};
use crate::frontend::import::mlir_text::from_text;
use crate::ir::interpret::{Budget, Interpreter};
use crate::ir::operators::Refused;
use crate::ir::{DType, Tensor};
use crate::options::Options;
use crate::pipeline::stages::meaning;
use crate::support::diagnostic::{Code, Result};

/// What a function of one vector gives for `[3, 1, 2, 1]`.
fn run(result: &str, body: &str) -> Result<Vec<f64>> {
    let text = format!(
        "func.func @main(%x: tensor<4xf32>) -> {result} {{\n{body}\nreturn %y : {result}\n}}"
    );
    let options = Options::default();
    let program =
        meaning(&from_text(&text, &"m.mlir".into(), &options)?, &options)?.lowered.program;
    Refused::reasons(program.graphs()).into_iter().try_for_each(Err)?;
    let x = Tensor::from_floats(DType::F32, &[4], [3.0, 1.0, 2.0, 1.0])?;
    let mut interpreter = Interpreter::reproducible(Budget { steps: 1 << 20, elements: 1 << 10 });
    interpreter.run(&program.entries[0].graph, vec![x])?[0].floats()
}

fn sort(region: &str) -> Result<Vec<f64>> {
    let body = format!(
        "%y = \"stablehlo.sort\"(%x) ({{
         ^bb0(%a: tensor<f32>, %b: tensor<f32>):
           {region} : (tensor<f32>, tensor<f32>) -> tensor<i1>
           stablehlo.return %c : tensor<i1>
         }}) : (tensor<4xf32>) -> tensor<4xf32>"
    );
    run("tensor<4xf32>", &body)
}

#[test]
fn a_sort_follows_what_its_region_computes() {
    assert_eq!(sort("%c = stablehlo.compare LT, %a, %b").unwrap(), [1.0, 1.0, 2.0, 3.0]);
    assert_eq!(sort("%c = stablehlo.compare LT, %b, %a").unwrap(), [3.0, 2.0, 1.0, 1.0]);
    let by_sine = "%s = stablehlo.sine %a : tensor<f32>\n%c = stablehlo.compare LT, %s, %b";
    for region in ["%c = stablehlo.compare NE, %a, %b", by_sine] {
        assert!(sort(region).unwrap_err().message().contains("not a plain comparison"));
    }
}

#[test]
fn a_first_value_that_is_not_neutral_counts_once() {
    let body = "%c = stablehlo.constant dense<10.0> : tensor<f32>
        %y = stablehlo.reduce(%x init: %c) applies stablehlo.add across dimensions = [0]
            : (tensor<4xf32>, tensor<f32>) -> tensor<f32>";
    assert_eq!(run("tensor<f32>", body).unwrap(), [17.0]);
}

#[test]
fn a_loop_takes_values_from_outside() {
    let body = "%one = stablehlo.constant dense<1> : tensor<i32>
        %end = stablehlo.constant dense<4> : tensor<i32>
        %n, %y = stablehlo.while(%i = %one, %sum = %x) : tensor<i32>, tensor<4xf32>
        cond {
          %go = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %go : tensor<i1>
        } do {
          %j = stablehlo.add %i, %one : tensor<i32>
          %more = stablehlo.add %sum, %x : tensor<4xf32>
          stablehlo.return %j, %more : tensor<i32>, tensor<4xf32>
        }";
    assert_eq!(run("tensor<4xf32>", body).unwrap(), [12.0, 4.0, 8.0, 4.0]);
}

#[test]
fn faults_in_text_are_named() {
    for (body, cause) in [
        (
            "%y = stablehlo.negate %z : tensor<4xf32>",
            "m.mlir:2:23: this value is not defined above",
        ),
        (
            "%y = stablehlo.transpose %x, dims = [1] : (tensor<4xf32>) -> tensor<4xf32>",
            "axes below 1",
        ),
        ("%y = stablehlo.popcnt %x : tensor<4xf32>", "stablehlo.popcnt is not supported"),
        (
            "%z = stablehlo.abs %x : tensor<4xf32>\n%y = \"tf.Abs\"(%z) : (tensor<4xf32>) -> tensor<4xf32>",
            "stands among",
        ),
    ] {
        let error = run("tensor<4xf32>", body).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

fn number(value: usize) -> Vec<u8> {
    ((value as u32) << 4 | 0b1000).to_le_bytes().into()
}

fn numbers(values: &[usize]) -> Vec<u8> {
    values.iter().copied().flat_map(number).collect()
}

/// Bytecode whose only op name is `builtin.module`. Each attribute is a list of numbers, and the first is the location.
fn bytecode(attributes: &[Vec<usize>], ops: Vec<u8>) -> Code {
    let strings = [numbers(&[2, 7, 8]), b"builtin\0module\0".into()].concat();
    let sizes = attributes.iter().map(|attribute| (4 * attribute.len()) << 1 | 1);
    let sizes = [vec![attributes.len(), 0, 0, attributes.len()], sizes.collect()].concat();
    let sections = [
        strings,
        numbers(&[1, 0, 1, 0, 1, 1 << 1]),
        numbers(&attributes.concat()),
        numbers(&sizes),
        ops,
    ];
    let mut file = [b"ML\xefR".into(), number(6), vec![0]].concat();
    for (id, data) in sections.into_iter().enumerate() {
        file.extend([vec![id as u8], number(data.len()), data].concat());
    }
    let found = Bytecode { module: Extent::Memory(file.into()), platforms: Vec::new() };
    from_bytecode(&found, &Options::default()).unwrap_err().code()
}

const NOWHERE: usize = 15;

#[test]
fn deeply_nested_regions_are_refused() {
    let nested = |depth| {
        let block_of_one_op_with_a_region =
            [numbers(&[1 << 1, 0]), vec![1 << 4], numbers(&[0, 1 << 1, 1, 0])];
        bytecode(
            &[vec![NOWHERE]],
            [block_of_one_op_with_a_region.concat().repeat(depth), number(0)].concat(),
        )
    };
    assert_eq!((nested(60), nested(100_000)), (Code::InvalidModel, Code::Limit));
}

#[test]
fn attributes_that_hold_themselves_or_multiply_are_refused() {
    let op_with_attribute_one = || [numbers(&[1 << 1, 0]), vec![1], numbers(&[0, 1])].concat();
    let list = |items: &[usize]| [&[0, items.len()], items].concat();
    assert_eq!(bytecode(&[vec![NOWHERE], list(&[])], op_with_attribute_one()), Code::InvalidModel);
    assert_eq!(bytecode(&[vec![NOWHERE], list(&[1])], op_with_attribute_one()), Code::Limit);
    let doubling = (2..60).map(|next| list(&[next, next]));
    let attributes = Vec::from_iter([vec![NOWHERE]].into_iter().chain(doubling).chain([list(&[])]));
    assert_eq!(bytecode(&attributes, op_with_attribute_one()), Code::Limit);
}
