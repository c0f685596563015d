//! Loops as a person would write them. Whatever becomes of one must give what the loop gave.

mod cells;
mod reads;

use super::rewrite_loops;
use crate::ir::build::{Arithmetic, Lists, Loops, Products, Reshapes, Sizes, Slices};
use crate::ir::operators::*;
use crate::ir::testing::*;
use crate::ir::{Builder, DType, Graph, Value};
use crate::options::RnnForm;
use crate::support::diagnostic::Result;

const STEPS: i64 = 5;
const BATCH: i64 = 2;
const FEATURES: i64 = 3;
const UNITS: i64 = 4;

/// Gives the step's row, from the input and the counter.
type Read = fn(&mut Builder, Value, Value) -> Result<Value>;

/// Gives the next states, from the row and the states.
type Step = fn(&mut Builder, Value, &[Value]) -> Result<Vec<Value>>;

/// `for i in range(count)`, which gives its last states and the sequence of the first state.
#[derive(Clone, Copy)]
struct Loop {
    input: &'static [i64],
    /// The length of the input's first axis, if it is not given.
    count: Option<i64>,
    read: Read,
    step: Step,
    states: usize,
}

const RNN: Loop = Loop {
    input: &[STEPS, BATCH, FEATURES],
    count: None,
    read: |b, x, i| b.cut_axis(x, 0, Cut::Index(Bound::Computed(i))),
    step: |b, row, state| simple(b, row, state[0], Unary::Tanh),
    states: 1,
};

/// `W·row + R·h + b`, with weights of its own for each `number`.
fn gate(b: &mut Builder, row: Value, h: Value, number: u64) -> Result<Value> {
    let input = weights(b, &[UNITS, FEATURES], 10 + number);
    let recurrent = weights(b, &[UNITS, UNITS], 20 + number);
    let bias = weights(b, &[UNITS], 30 + number);
    let (new, old) = (b.fully_connected(row, input, None)?, b.fully_connected(h, recurrent, None)?);
    b.add(new, old).and_then(|sum| b.add(sum, bias))
}

fn simple(b: &mut Builder, row: Value, h: Value, activation: Unary) -> Result<Vec<Value>> {
    let sum = gate(b, row, h, 0)?;
    Ok(vec![b.unary(activation, sum)?])
}

impl Loop {
    fn graph(self) -> Graph {
        let state = fact(DType::F32, &[BATCH, UNITS]);
        typed_graph([fact(DType::F32, self.input), state.clone(), state], |b, [x, h, c]| {
            let count = match self.count {
                Some(count) => b.int(count),
                None => b.dim(x, 0)?,
            };
            let list = b.blank_rows(DType::F32, count, &b.shape(h))?;
            let initial = [&[b.int(0), count, list, x], &[h, c][..self.states]].concat();
            let cond = |b: &mut Builder, v: &[Value]| b.binary(Binary::Less, v[0], v[1]);
            let results = b.while_loop(&initial, cond, |b, v| {
                let ([i, count, list, x], states) = v.split_first_chunk().unwrap();
                let row = (self.read)(b, *x, *i)?;
                let states = (self.step)(b, row, states)?;
                let output = b.expand_dims(states[0], 0)?;
                let list = b.write_rows(*list, output, *i)?;
                Ok([vec![b.with_scalar(Binary::Add, *i, 1.0)?, *count, list, *x], states].concat())
            })?;
            Ok([&results[2..3], &results[4..]].concat())
        })
    }

    /// The rewritten graph, which has given the same numbers, and why it was not fused.
    #[track_caller]
    fn rewritten(self, form: RnnForm) -> (Graph, Option<String>) {
        let before = self.graph();
        let (mut after, mut findings) = (before.clone(), super::Findings::default());
        rewrite_loops(&mut after, form.into(), &mut findings).unwrap();
        let mut decisions = findings.decisions;
        assert_same(&before, &after);
        assert_eq!(decisions.len(), 1);
        (after, decisions.remove(0).entry.reason)
    }

    #[track_caller]
    fn fuses(self) -> Graph {
        let (graph, reason) = self.rewritten(RnnForm::Fused);
        assert_eq!(reason, None);
        let layers = [count::<Recurrent<Rnn>>(&graph), count::<Recurrent<Lstm>>(&graph)];
        assert_eq!(layers, if self.states == 1 { [1, 0] } else { [0, 1] });
        assert_eq!(count::<While>(&graph), 0);
        graph
    }

    #[track_caller]
    fn stays_a_loop(self, wanted: &str) {
        let (graph, reason) = self.rewritten(RnnForm::Fused);
        let reason = reason.expect("it was fused");
        assert!(reason.contains(wanted), "the reason is: {reason}");
        assert_ne!(count::<While>(&graph), 0);
    }
}
