//! The ways to read one row by the counter.

use super::*;
use crate::ir::build::{Gathers, Joins};

const NO_ROW: &str = "one row of one input";
const FREE_STEPS: &[i64] = &[FREE, BATCH, FEATURES];

/// `x[i]`, in each spelling.
const SPELLINGS: [Read; 5] = [
    RNN.read,
    |b, x, i| b.gather(x, i, 0, 0),
    |b, x, i| b.pack(&[i], 0).and_then(|index| b.gather_nd(x, index)),
    |b, x, i| {
        let zero = b.int(0);
        let (begin, sizes) = (b.pack(&[i, zero, zero], 0)?, b.int_vector(&[1, -1, -1]));
        b.slice(x, begin, sizes).and_then(|row| b.squeeze(row, &[0]))
    },
    |b, x, i| {
        let (start, end) = (i, b.with_scalar(Binary::Add, i, 1.0)?);
        let [start, end] = [start, end].map(|bound| Some(Bound::Computed(bound)));
        let row = b.cut_axis(x, 0, Cut::Span { start, end, step: Bound::Constant(1) })?;
        b.squeeze(row, &[0])
    },
];

fn index(b: &mut Builder, x: Value, i: Value) -> Result<Value> {
    (RNN.read)(b, x, i)
}

/// `len(x) - 1 - i`
fn mirrored(b: &mut Builder, x: Value, i: Value) -> Result<Value> {
    let length = b.dim(x, 0)?;
    let last = b.with_scalar(Binary::Sub, length, 1.0)?;
    b.sub(last, i)
}

fn backwards<const N: usize>(b: &mut Builder, x: Value, i: Value) -> Result<Value> {
    mirrored(b, x, i).and_then(|at| SPELLINGS[N](b, x, at))
}

#[test]
fn each_spelling_forwards() {
    for read in SPELLINGS {
        Loop { read, ..RNN }.fuses();
        Loop { read, input: FREE_STEPS, ..RNN }.fuses();
    }
}

#[test]
fn each_spelling_backwards() {
    for read in [backwards::<0>, backwards::<1>, backwards::<2>, backwards::<3>, backwards::<4>] {
        Loop { read, ..RNN }.fuses();
        Loop { read, input: FREE_STEPS, ..RNN }.fuses();
    }
}

#[test]
fn a_negative_index_counts_from_the_end() {
    let read: Read = |b, x, i| {
        let last = b.int(-1);
        b.sub(last, i).and_then(|at| index(b, x, at))
    };
    Loop { read, ..RNN }.fuses();
    Loop { read, input: FREE_STEPS, ..RNN }.fuses();
}

#[test]
fn steps_along_the_second_axis_need_no_transpose_before_the_layer() {
    let reads: [Read; 2] = [
        |b, x, i| b.cut_axis(x, 1, Cut::Index(Bound::Computed(i))),
        |b, x, i| b.gather(x, i, 1, 0),
    ];
    for read in reads {
        let input = &[BATCH, STEPS, FEATURES];
        let graph = Loop { input, count: Some(STEPS), read, ..RNN }.fuses();
        let layer = graph.nodes.iter().find(|node| node.op.is::<Recurrent<Rnn>>()).unwrap();
        assert_eq!(layer.inputs[Rnn::INPUT], graph.inputs[0]);
    }
}

#[test]
fn a_run_of_rows() {
    let later: Read = |b, x, i| b.with_scalar(Binary::Add, i, 1.0).and_then(|at| index(b, x, at));
    for read in [RNN.read, later, backwards::<0>] {
        Loop { read, count: Some(STEPS - 2), ..RNN }.fuses();
    }
    Loop { input: FREE_STEPS, count: Some(2), read: SPELLINGS[1], ..RNN }
        .stays_a_loop("number of steps may differ");
}

#[test]
fn rows_out_of_order_are_not_a_sequence() {
    let reads: [Read; 3] = [
        |b, x, i| b.add(i, i).and_then(|at| index(b, x, at)),
        |b, x, i| b.with_scalar(Binary::FloorDiv, i, 2.0).and_then(|at| index(b, x, at)),
        |b, x, i| b.with_scalar(Binary::Sub, i, 1.0).and_then(|at| index(b, x, at)),
    ];
    for read in reads {
        Loop { read, count: Some(3), ..RNN }.stays_a_loop(NO_ROW);
    }
}

#[test]
fn a_remainder_that_starts_again_is_not_a_sequence() {
    let around: Read = |b, x, i| {
        b.with_scalar(Binary::FloorMod, i, STEPS as f64).and_then(|at| b.gather(x, at, 0, 0))
    };
    Loop { read: around, ..RNN }.fuses();
    Loop { read: around, count: Some(STEPS + 2), ..RNN }.stays_a_loop(NO_ROW);
    let short: Read =
        |b, x, i| b.with_scalar(Binary::FloorMod, i, 2.0).and_then(|at| b.gather(x, at, 0, 0));
    Loop { read: short, ..RNN }.stays_a_loop(NO_ROW);
}

#[test]
fn a_row_in_another_shape_is_not_that_row() {
    let read: Read = |b, x, i| {
        let row = b.gather(x, i, 0, 0)?;
        b.reshape_to(row, &crate::ir::shape_of(&[BATCH, FEATURES]))
    };
    Loop { read, input: &[STEPS, FEATURES, BATCH], ..RNN }.stays_a_loop("");
}
