use super::*;
use crate::backends::common::lifetimes::bytes_of;
use crate::ir::build::{Arithmetic, Joins, Pads, Reshapes, Transposes};
use crate::ir::operators::Unary;
use crate::ir::testing::{assert_close, fact, graph, inputs_for, program, run, typed_graph};
use crate::ir::{Builder, Constants, DType, Graph, Tensor, Value, fixed_dims, shape_of};
use crate::support::diagnostic::Result;
use crate::support::seeded::Seeded;

/// One operator that may share memory, on matrices of 4 columns.
fn grow(b: &mut Builder, values: &[Value], random: &mut Seeded) -> Result<Value> {
    let mut recent =
        || values[values.len() - 1 - random.below(values.len().min(5) as i64) as usize];
    let (x, other) = (recent(), recent());
    let rows = b.shape(x)[0].fixed().unwrap();
    match random.below(8) {
        0 | 1 if b.shape(x) == b.shape(other) => b.add(x, other),
        2 if rows > 1 => {
            let first = 1 + random.below(rows - 1);
            Ok(b.split(x, 0, &[first, rows - first])?[random.below(2) as usize])
        }
        3 if rows < 24 => b.concat(&[x, other], 0),
        4 if rows < 24 => {
            let cube = b.reshape_to(x, &shape_of(&[rows, 2, 2]))?;
            let padded = b.pad(cube, &[[1, 0], [0, 0], [0, 0]], None)?;
            b.reshape_to(padded, &shape_of(&[rows + 1, 4]))
        }
        5 => {
            let turned = b.transpose(x, &[1, 0])?;
            b.reshape_to(turned, &shape_of(&[rows, 4]))
        }
        6 => b.unary(Unary::Tanh, x),
        _ => b.unary(Unary::Cos, x),
    }
}

/// Runs a graph with each tensor at its offset.
fn run_in_arena(graph: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    let mut arena = vec![0; 1 << 16];
    let place = |x: Value| {
        graph.arena_offsets[&x] as usize
            ..graph.arena_offsets[&x] as usize + bytes_of(graph.fact(x)) as usize
    };
    let read = |arena: &[u8], x: Value| match graph.fact(x).tensor() {
        Some(constant) => constant.clone(),
        None => {
            let shape = fixed_dims(graph.fact(x).dims()).unwrap();
            Tensor::from_bytes(DType::F32, &shape, arena[place(x)].to_vec().into()).unwrap()
        }
    };
    let write = |arena: &mut [u8], values: &[Value], tensors: &[Tensor]| {
        values
            .iter()
            .zip(tensors)
            .for_each(|(&y, it)| arena[place(y)].copy_from_slice(&it.bytes().unwrap()));
    };
    write(&mut arena, &graph.inputs, inputs);
    for node in &graph.nodes {
        let operands = Vec::from_iter(node.operands().map(|x| Some(read(&arena, x))));
        write(&mut arena, &node.outputs, &node.op.eval(operands, &mut Constants).unwrap());
    }
    graph.outputs.iter().map(|&y| read(&arena, y)).collect()
}

#[test]
fn no_plan_overwrites_what_is_still_needed() {
    let mut planned = 0;
    for seed in 0..300 {
        let mut random = Seeded::new(seed);
        let graph =
            typed_graph([fact(DType::F32, &[8, 4]), fact(DType::F32, &[8, 4])], |b, inputs| {
                let mut values = inputs.to_vec();
                for _ in 0..14 {
                    values.push(grow(b, &values, &mut random)?);
                }
                Ok(vec![values[random.below(13) as usize + 2], values[14], values[15]])
            });
        let (inputs, mut program) = (inputs_for(&graph, 1), program(graph));
        let wanted = run(&program.entries[0].graph, &inputs);
        // Tensors this small take less than Micro's tables, so a plan would gain nothing without this one.
        let ballast = program.entries[0].graph.add_value(fact(DType::F32, &[4096]));
        program.entries[0].graph.inputs.push(ballast);
        program.entries[0].graph.outputs.push(ballast);
        let unplanned = arena_bytes(&program, Build::Reference);
        let arena = plan_memory(&mut program, Build::Reference, Effort::Quick);
        assert_eq!(arena, arena_bytes(&program, Build::Reference));
        assert_eq!(arena < unplanned, program.has_memory_plan());
        if program.has_memory_plan() {
            planned += 1;
            let found = run_in_arena(&program.entries[0].graph, &inputs);
            found.iter().zip(&wanted).for_each(|(found, wanted)| assert_close(found, wanted));
        }
    }
    assert!(planned > 200, "only {planned} graphs got a plan");
}

#[test]
fn a_chain_of_elementwise_operators_takes_one_tensor() {
    let mut program = program(graph([&[64, 64]], |b, [x]| {
        let flat = b.reshape_to(x, &shape_of(&[4096]))?;
        let y = b.unary(Unary::Tanh, flat)?;
        b.mul(y, y)
    }));
    plan_memory(&mut program, Build::Cmsis, Effort::Quick);
    let layers = Arena::of(&program, Build::Cmsis).layer_costs();
    assert_eq!(Vec::from_iter(layers.iter().map(|layer| layer.live_bytes)), [16384; 3]);
}
