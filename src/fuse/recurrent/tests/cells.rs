//! What a step must compute to be a cell, and the forms that a loop can take.

use super::*;
use crate::fuse::recurrent::Findings;

const LSTM: Loop = Loop {
    step: |b, row, states| lstm(b, row, states, [Unary::Logistic, Unary::Tanh, Unary::Tanh]),
    states: 2,
    ..RNN
};

/// Takes the activations of the forget gate, of the candidate and of the output.
fn lstm(
    b: &mut Builder,
    row: Value,
    states: &[Value],
    activations: [Unary; 3],
) -> Result<Vec<Value>> {
    let [forget, candidate, output] = activations;
    let mut activated =
        |number, kind| gate(b, row, states[0], number).and_then(|sum| b.unary(kind, sum));
    let (i, f) = (activated(0, Unary::Logistic)?, activated(1, forget)?);
    let (g, o) = (activated(2, candidate)?, activated(3, Unary::Logistic)?);
    let (kept, added) = (b.mul(states[1], f)?, b.mul(i, g)?);
    let c = b.add(added, kept)?;
    let squashed = b.unary(output, c)?;
    Ok(vec![b.mul(o, squashed)?, c])
}

#[test]
fn simple_cells() {
    Loop { step: |b, row, h| simple(b, row, h[0], Unary::Relu), ..RNN }.fuses();
    Loop { step: |b, row, h| simple(b, row, h[0], Unary::Relu6), ..RNN }.fuses();
    Loop { step: |b, row, h| Ok(vec![gate(b, row, h[0], 0)?]), ..RNN }.fuses();
    Loop { step: |b, row, h| simple(b, row, h[0], Unary::Sin), ..RNN }
        .stays_a_loop("the next state is not tanh");
}

#[test]
fn lstm_cells() {
    use Unary::{Logistic, Relu, Tanh};
    LSTM.fuses();
    Loop { input: &[FREE, BATCH, FEATURES], ..LSTM }.fuses();
    Loop { step: |b, row, states| lstm(b, row, states, [Logistic, Relu, Relu]), ..LSTM }.fuses();
    Loop { step: |b, row, states| lstm(b, row, states, [Logistic, Relu, Tanh]), ..LSTM }
        .stays_a_loop("with the output's activation");
    Loop { step: |b, row, states| lstm(b, row, states, [Tanh, Tanh, Tanh]), ..LSTM }
        .stays_a_loop("the cell state is not");
}

#[test]
fn gates_must_be_affine_in_the_row_and_the_output() {
    let of_squares: Step = |b, row, h| {
        let squares = b.mul(h[0], h[0])?;
        simple(b, row, squares, Unary::Tanh)
    };
    Loop { step: of_squares, ..RNN }.stays_a_loop("one row of one input");
    let of_cell_state: Step = |b, row, states| {
        let mixed = b.add(states[0], states[1])?;
        (LSTM.step)(b, row, &[mixed, states[1]])
    };
    Loop { step: of_cell_state, ..LSTM }.stays_a_loop("one row of one input");
}

#[test]
fn a_masked_step_stays_a_loop() {
    let step: Step = |b, row, h| {
        let next = simple(b, row, h[0], Unary::Tanh)?[0];
        let mask = b.with_scalar(Binary::Greater, next, 0.0)?;
        Ok(vec![b.select(mask, next, h[0])?])
    };
    Loop { step, ..RNN }.stays_a_loop("applies a mask");
}

#[test]
fn the_forms_that_are_not_fused() {
    for layer in [RNN, LSTM] {
        let (graph, reason) = layer.rewritten(RnnForm::Loop);
        assert_eq!(reason.unwrap(), "--rnn loop was asked for");
        assert_ne!(count::<While>(&graph), 0);

        let (graph, reason) = layer.rewritten(RnnForm::Unrolled);
        assert_eq!(reason.unwrap(), "--rnn unrolled was asked for");
        assert_eq!(count::<While>(&graph) + count::<Recurrent<Lstm>>(&graph), 0);

        let (_, reason) = layer.rewritten(RnnForm::FusedKeepState);
        assert!(reason.unwrap().contains("can start only from zeros"));
    }
}

#[test]
fn a_free_length_may_be_anything() {
    let before = Loop { input: &[FREE, BATCH, FEATURES], ..LSTM }.graph();
    for form in [RnnForm::Fused, RnnForm::Loop] {
        let mut after = before.clone();
        rewrite_loops(&mut after, form.into(), &mut Findings::default()).unwrap();
        for length in [0, 1, 16, 17, 70] {
            assert_same_on(&before, &after, &inputs_for(&before, length));
        }
    }
    assert!(
        rewrite_loops(&mut before.clone(), RnnForm::Unrolled.into(), &mut Findings::default())
            .is_err()
    );
}

#[test]
fn a_loop_that_is_no_layer_is_not_reported() {
    let step: Step = |b, _, h| Ok(vec![b.with_scalar(Binary::Mul, h[0], 0.5)?]);
    let before = Loop { step, ..RNN }.graph();
    let (mut after, mut findings) = (before.clone(), Findings::default());
    rewrite_loops(&mut after, RnnForm::Fused.into(), &mut findings).unwrap();
    assert!(findings.decisions.is_empty());
    assert_same(&before, &after);
}
