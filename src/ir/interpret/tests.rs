use super::{Budget, Interpreter};
use crate::ir::DType::{Bool, F32, I32, I64};
use crate::ir::build::{Arithmetic, Gathers, Loops, Products};
use crate::ir::operators::*;
use crate::ir::testing::*;
use crate::ir::{Graph, Op, Tensor};

fn int(value: i64) -> Tensor {
    Tensor::from_i32s(&[], &[value])
}

fn unlimited<'a>() -> Interpreter<'a> {
    Interpreter::reproducible(Budget::UNLIMITED)
}

/// Gives `n!`.
fn factorial() -> Graph {
    typed_graph([fact(I32, &[])], |b, [n]| {
        let one = b.int(1);
        let results = b.while_loop(
            &[n, one],
            |b, v| b.with_scalar(Binary::Greater, v[0], 0.0),
            |b, v| Ok(vec![b.with_scalar(Binary::Sub, v[0], 1.0)?, b.mul(v[1], v[0])?]),
        )?;
        Ok(vec![results[1]])
    })
}

#[test]
fn a_loop_runs_while_its_condition_holds() {
    for (n, wanted) in [(-3, 1), (0, 1), (2, 2), (5, 120)] {
        assert_close(&run(&factorial(), &[int(n)])[0], &int(wanted));
    }
}

#[test]
fn a_loop_variable_may_grow() {
    let graph = graph([&[1]], |b, [x]| {
        let zero = b.int(0);
        let results = b.while_loop_with(
            &[zero, x],
            vec![fact(I32, &[]), fact(F32, &[FREE])],
            |b, v| b.with_scalar(Binary::Less, v[0], 2.0),
            |b, v| {
                let tenfold = b.with_scalar(Binary::Mul, v[1], 10.0)?;
                let longer = b.push(Concat { axis: 0 }, &[v[1], tenfold])?;
                Ok(vec![b.with_scalar(Binary::Add, v[0], 1.0)?, longer])
            },
        )?;
        Ok(results[1])
    });
    let wanted = floats(&[4], &[3.0, 30.0, 30.0, 300.0]);
    assert_close(&run(&graph, &[floats(&[1], &[3.0])])[0], &wanted);
}

#[test]
fn only_the_chosen_branch_runs() {
    let operands = [fact(F32, &[2]), fact(I32, &[])];
    let then = typed_graph(operands.clone(), |b, [x, at]| Ok(vec![b.gather(x, at, 0, 0)?]));
    let otherwise = typed_graph(operands.clone(), |b, _| Ok(vec![b.scalar(F32, -1.0)?]));
    let [x, at] = operands;
    let graph = typed_graph([fact(Bool, &[]), x, at], |b, inputs| {
        b.push_many(If { then: then.into(), otherwise: otherwise.into() }, &inputs)
    });
    let outcome = |condition, at| {
        let condition = Tensor::from_ints(Bool, &[], [condition]).unwrap();
        unlimited().run(&graph, vec![condition, floats(&[2], &[4.0, 9.0]), int(at)])
    };
    assert_close(&outcome(1, 1).unwrap()[0], &floats(&[], &[9.0]));
    assert_close(&outcome(0, 7).unwrap()[0], &floats(&[], &[-1.0]));
    assert!(outcome(1, 7).is_err());
}

#[test]
fn graphs_share_a_variable_from_one_run_to_the_next() {
    let assign = AssignVariable { resizable: false };
    let set = typed_graph([fact(I32, &[])], |b, [x]| {
        let handle = b.push(VarHandle { name: "total".into() }, &[])?;
        b.push_many(assign, &[handle, x])
    });
    let add_to = |name: &str| {
        typed_graph([fact(I32, &[])], |b, [x]| {
            let handle = b.push(VarHandle { name: name.into() }, &[])?;
            let old = b.push_as(ReadVariable { dtype: I32 }, &[handle], fact(I32, &[]))?;
            let new = b.add(old, x)?;
            b.push_many(assign, &[handle, new])?;
            Ok(vec![old])
        })
    };
    let (add, add_to_other) = (add_to("total"), add_to("other"));
    let mut interpreter = unlimited();
    interpreter.run(&set, vec![int(100)]).unwrap();
    for (added, before) in [(1, 100), (20, 101), (0, 121)] {
        assert_close(&interpreter.run(&add, vec![int(added)]).unwrap()[0], &int(before));
    }
    assert_fails(interpreter.run(&add_to_other, vec![int(1)]), "read before it is written");
    assert_fails(unlimited().run(&add, vec![int(1)]), "read before it is written");
}

#[test]
fn a_fused_layer_keeps_its_state_from_one_run_to_the_next() {
    // h' = x + 2 h
    let graph = graph([&[2, 1, 1]], |b, [x]| {
        let [input, recurrent] = [1.0, 2.0].map(|weight| b.constant(floats(&[1, 1], &[weight])));
        let bias = b.constant(floats(&[1], &[0.0]));
        let state = b.push(KeptState { shape: [1, 1] }, &[])?;
        let layer = Rnn { steps: Steps::TimeMajor, activation: Activation::None };
        b.push(layer, &[x, input, recurrent, bias, state])
    });
    let mut interpreter = unlimited();
    for wanted in [[1.0, 3.0], [7.0, 15.0]] {
        let found = interpreter.run(&graph, vec![floats(&[2, 1, 1], &[1.0; 2])]).unwrap();
        assert_close(&found[0], &floats(&[2, 1, 1], &wanted));
    }
}

#[test]
fn a_value_lives_until_its_last_reader() {
    let graph = typed_graph([fact(I32, &[])], |b, [x]| {
        let square = b.mul(x, x)?;
        let cube = b.mul(square, x)?;
        Ok(vec![x, square, b.sub(cube, square)?, square, b.int(7)])
    });
    let found = run(&graph, &[int(3)]).into_iter().flat_map(|y| y.ints().unwrap());
    assert_eq!(Vec::from_iter(found), [3, 9, 18, 9, 7]);
}

#[test]
fn weights_that_change_are_not_remembered() {
    let graph = graph([&[1, 2], &[1, 2]], |b, x| b.push(FullyConnected::PLAIN, &x));
    for mut interpreter in [unlimited(), Interpreter::fast()] {
        for (weights, wanted) in [([1.0, 10.0], 32.0), ([-1.0, 0.5], -0.5)] {
            let inputs = vec![floats(&[1, 2], &[2.0, 3.0]), floats(&[1, 2], &weights)];
            assert_close(&interpreter.run(&graph, inputs).unwrap()[0], &floats(&[1, 1], &[wanted]));
        }
    }
}

#[test]
fn the_fast_mode_agrees_with_the_reproducible_one() {
    // Each result is large enough to be cut into pieces, of which the last is short.
    let window = Window { padding: Padding::Same, strides: [1; 2], dilations: [1; 2] };
    let graph = typed_graph([fact(F32, &[2, 31, 29, 2])], |b, [x]| {
        let mut layer = |op: Op, shape: &[i64]| {
            let operands = [x, weights(b, shape, 1), weights(b, &[10], 2)];
            b.push(op, &operands)
        };
        let conv = layer(Conv2d(window, Activation::Relu).into(), &[10, 3, 2, 2])?;
        let depthwise = layer(DepthwiseConv2d(window, Activation::None).into(), &[1, 2, 2, 10])?;
        let dense = layer(FullyConnected::PLAIN.into(), &[10, 2])?;
        let (product, softmax) =
            (b.matmul(x, x, false, true)?, b.push(Normalize::Softmax, &[dense])?);
        Ok(vec![conv, depthwise, dense, product, softmax, b.unary(Unary::Tanh, dense)?])
    });
    let inputs = inputs_for(&graph, 0);
    let fast = Interpreter::fast().run(&graph, inputs.clone()).unwrap();
    for (fast, reproducible) in fast.iter().zip(run(&graph, &inputs)) {
        assert_close(fast, &reproducible);
    }
}

#[test]
fn inputs_that_do_not_fit_are_errors() {
    let graph = graph([&[FREE, 2], &[FREE, 2]], |b, [x, y]| b.add(x, y));
    let outcome =
        |inputs: &[&Tensor]| unlimited().run(&graph, inputs.iter().copied().cloned().collect());
    let good = random(&[3, 2], 1);
    assert!(outcome(&[&good, &good]).is_ok());
    assert_fails(outcome(&[&good]), "takes 2 inputs, not 1");
    for bad in [random(&[3, 3], 1), random(&[6], 1), Tensor::zeros(I64, &[3, 2]).unwrap()] {
        assert_fails(outcome(&[&good, &bad]), "stands where float32[?,2] is expected");
    }
    assert_fails(outcome(&[&good, &random(&[4, 2], 1)]), "broadcast");
}

#[test]
fn a_budget_ends_a_long_loop_and_refuses_a_large_tensor() {
    let factorial = factorial();
    let limited = || Interpreter::reproducible(Budget { steps: 1 << 20, elements: 100 });
    assert!(limited().run(&factorial, vec![int(10)]).is_ok());
    assert_fails(limited().run(&factorial, vec![int(100_000)]), "too much time or memory");

    let outer = graph([&[FREE, 1], &[1, FREE]], |b, [x, y]| b.mul(x, y));
    assert!(limited().run(&outer, inputs_for(&outer, 10)).is_ok());
    assert_fails(limited().run(&outer, inputs_for(&outer, 11)), "too much time or memory");
}
