//! A target's rewrites keep what a graph computes, and leave only what the target runs. Whether the
//! runtimes agree is for `tests/backends/test_target_*.py`.

use super::{Kernels, Target, check};
use crate::ir::build::*;
use crate::ir::operators::*;
use crate::ir::testing::*;
use crate::ir::{Builder, DType, EntryPoint, Graph, Program, Value, shape_of};
use crate::support::diagnostic::Result;

const IMAGES: &[i64] = &[2, 4, 3, 6];

fn program(graph: &Graph) -> Program {
    let names = |count: usize| (0..count).map(|at| format!("end{at}")).collect();
    let (inputs, outputs) = (names(graph.inputs.len()), names(graph.outputs.len()));
    let entry = EntryPoint {
        key: "main".into(),
        aliases: Vec::new(),
        inputs,
        outputs,
        graph: graph.clone(),
    };
    Program { entries: vec![entry], initializer: None }
}

/// The finished program, which has given the same numbers and passed the target's check.
#[track_caller]
fn made_for(graph: &Graph, target: Target) -> Program {
    let mut program = program(graph);
    let backend = target.backend();
    backend.legalize(&mut program, false);
    backend.avoid_faults(&mut program);
    backend.guard(&mut program, false).unwrap();
    assert_same(graph, &program.entries[0].graph);
    if let Err(obstacles) = check(&program, target) {
        panic!("{target}: {obstacles:?}");
    }
    program
}

type Body = fn(&mut Builder, [Value; 2]) -> Result<Value>;

/// What at least one of the GPU and Micro lacks or gets wrong.
const AWKWARD: &[Body] = &[
    |b, [x, _]| b.push(Gelu { approximate: false }, &[x]),
    |b, [x, _]| b.push(Gelu { approximate: true }, &[x]),
    |b, [x, _]| b.push(LeakyRelu { alpha: 1.5 }, &[x]),
    |b, [x, _]| b.push(Normalize::LogSoftmax, &[x]),
    |b, [x, _]| b.push(Normalize::L2, &[x]),
    |b, [x, _]| b.with_scalar(Binary::Pow, x, -3.0),
    |b, [x, y]| b.formula([x, y], |[x, y]| x.binary(Binary::Pow, (y * 0.5).floor())),
    |b, [x, y]| b.binary(Binary::Atan2, x, y),
    |b, [x, _]| b.reduce(Reduction::Prod, x, &[2], false),
    |b, [x, _]| b.cumsum(x, 3, true, true),
    |b, [x, _]| b.reverse(x, &[3]),
    |b, [x, _]| b.pad(x, &[[1, 0], [0, 2], [0, 0], [1, 1]], None),
    |b, [x, _]| b.cut_axis(x, 3, Cut::Span { start: None, end: None, step: Bound::Constant(-2) }),
    |b, [x, y]| b.concat(&[x, y].repeat(6), 1),
    |b, [x, _]| b.pack(&[x, x, x], 1).and_then(|all| b.merge_leading(all, 2)),
    |b, [x, _]| {
        let counts = b.int_vector(&[1, 2, 1, 3]);
        b.tile(x, counts)
    },
    |b, [x, _]| {
        let split = b.reshape_to(x, &shape_of(&[2, 2, 2, 3, 2, 3]))?;
        b.transpose(split, &[5, 3, 1, 4, 2, 0]).and_then(|moved| b.flatten(moved))
    },
    |b, [x, _]| {
        let (column, row) = (b.slice_axis(x, 3, 0, Some(1))?, weights(b, &[5], 1));
        b.sub(row, column)
    },
    |b, [x, _]| {
        let lengths = b.int_vector(&[2, 128]);
        let spectrum = b.push(Rfft2d, &[x, lengths])?;
        b.unary(Unary::ComplexAbs, spectrum)
    },
    |b, [x, y]| {
        let large = b.formula([x], |[x]| x.cast(DType::I32) * 100_000_007.0)?;
        let order = b.formula([y], |[y]| y.cast(DType::I32).floor_mod(3.0))?;
        let picked = b.gather(large, order, 3, 3)?;
        b.formula([picked], |[x]| x.floor_mod(1000.0).cast(DType::F32))
    },
];

#[test]
fn every_target_keeps_the_numbers() {
    for body in AWKWARD {
        for target in [Target::Interpreter, Target::Compiled, Target::Gpu, Target::Micro] {
            made_for(&graph([IMAGES; 2], body), target);
        }
    }
}

#[test]
fn all_of_it_gets_onto_the_gpu() {
    for body in AWKWARD {
        let program = made_for(&graph([IMAGES; 2], body), Target::Gpu);
        let costs = Target::Gpu.backend().costs(&program, &[], Kernels::default());
        assert_eq!(costs.cpu_operators.unwrap(), []);
    }
}

#[test]
fn virtual_operators_stay_whole_until_legalization() {
    let before = graph([IMAGES], |b, [x]| b.push(RealFunction::Erf, &[x]));
    assert_eq!(ops(&before).len(), 1);
    assert_eq!(count::<RealFunction>(&made_for(&before, Target::Interpreter).entries[0].graph), 0);
}

#[test]
fn quirks_of_free_sizes_keep_the_numbers_at_every_size() {
    let bodies: [Body; 4] = [
        |b, [x, _]| b.push(Normalize::Softmax, &[x]),
        |b, [x, _]| b.reduce(Reduction::Max, x, &[1], false),
        |b, [x, y]| b.matmul(x, y, false, true),
        |b, [x, _]| b.reverse(x, &[0]),
    ];
    for body in bodies {
        let before = graph([&[2, FREE]; 2], body);
        let after = made_for(&before, Target::Interpreter).entries.remove(0).graph;
        assert_ne!(ops(&after), ops(&before));
        (0..3).for_each(|size| assert_same_on(&before, &after, &inputs_for(&before, size)));
        let fixed = graph([&[2, 4]; 2], body);
        assert_eq!(ops(&made_for(&fixed, Target::Interpreter).entries[0].graph), ops(&fixed));
    }
}
