//! The loop of a recurrent layer that the source has as one op.

use crate::ir::build::{Arithmetic, Gathers, Lists, Loops, Reshapes, Sizes};
use crate::ir::operators::{Binary, Fill};
use crate::ir::{Builder, Dim, Value};
use crate::support::diagnostic::Result;

/// Whether every sequence is known to have all `steps`.
pub fn all_full(b: &Builder, lengths: Value, steps: Dim) -> bool {
    match b.operands_of(lengths, Fill) {
        Some([_, length]) => b.elements(length) == Some(vec![steps]),
        None => b.uniform(lengths).is_some_and(|length| steps.is(length as i64)),
    }
}

pub struct Sequence {
    /// `[steps, batch, features]`
    pub rows: Value,
    /// An int32 for each of the batch. Past its length, a sequence keeps its state and gives zeros.
    pub lengths: Option<Value>,
}

impl Sequence {
    /// The outputs and the last state. `step` gets a row, the state and the `parameters`, and gives the next state,
    /// whose first part is the output.
    pub fn run(
        &self,
        b: &mut Builder,
        state: Vec<Value>,
        parameters: &[Value],
        step: impl FnOnce(&mut Builder, Value, &[Value], &[Value]) -> Result<Vec<Value>>,
    ) -> Result<(Value, Vec<Value>)> {
        let (zero, steps, count) = (b.int(0), b.dim(self.rows, 0)?, state.len());
        let column = [b.shape(self.rows)[1], Dim::Fixed(1)];
        let ends = self.lengths.map_or(Ok(zero), |lengths| b.reshape_to(lengths, &column))?;
        let outputs = b.blank_rows(b.dtype(self.rows), steps, &b.shape(state[0]))?;
        // A body sees only its variables, and the constants that it holds itself.
        let constants = Vec::from_iter(parameters.iter().map(|&x| b.tensor(x).cloned()));
        let variables = parameters.iter().copied().filter(|&x| b.tensor(x).is_none()).collect();
        let initial = [vec![zero, steps, self.rows, ends, outputs], state, variables].concat();
        let cond = |b: &mut Builder, v: &[Value]| b.binary(Binary::Less, v[0], v[1]);
        let body = |b: &mut Builder, v: &[Value]| {
            let (&[time, steps, rows, ends, outputs], rest) =
                v.split_first_chunk().expect("five or more");
            let (state, variables) = rest.split_at(count);
            let mut others = variables.iter().copied();
            let parameters = constants
                .into_iter()
                .filter_map(|it| it.map(|it| b.constant(it)).or_else(|| others.next()));
            let (parameters, x) = (Vec::from_iter(parameters), b.gather(rows, time, 0, 0)?);
            let mut next = step(b, x, state, &parameters)?;
            let mut output = next[0];
            if self.lengths.is_some() {
                let (running, zero) = (b.binary(Binary::Less, time, ends)?, b.scalar_like(x, 0.0)?);
                output = b.select(running, output, zero)?;
                for (new, &old) in next.iter_mut().zip(state) {
                    *new = b.select(running, *new, old)?;
                }
            }
            let (row, one) = (b.expand_dims(output, 0)?, b.int(1));
            let outputs = b.write_rows(outputs, row, time)?;
            Ok([vec![b.add(time, one)?, steps, rows, ends, outputs], next, variables.to_vec()]
                .concat())
        };
        let results = b.while_loop(&initial, cond, body)?;
        Ok((results[4], results[5..5 + count].to_vec()))
    }
}
