//! Repeats a step once for each row or column: at conversion, unrolled, or in a loop.

use crate::ir::build::{Arithmetic, Fills, Gathers, Lookups, Loops, Reshapes, Sizes};
use crate::ir::operators::Binary;
use crate::ir::{Builder, Tensor, Value};
use crate::support::diagnostic::Result;

/// More steps than this become a loop, which keeps the file small.
const MAX_UNROLLED: i64 = 8;

/// The steps times the elements of the state, past which constants are left to the device.
const MAX_FOLDED_WORK: i64 = 1 << 27;

/// The tensors that a step changes, each with three axes.
pub type State<const N: usize> = [Value; N];

/// Calls `step` with the state and the int32 number of the step. It must keep the shapes.
pub fn sweep<const N: usize>(
    b: &mut Builder,
    count: Value,
    mut state: State<N>,
    step: impl Fn(&mut Builder, State<N>, Value) -> Result<State<N>>,
) -> Result<State<N>> {
    if let Some(count) = b.single_element(count, "the size")?.fixed() {
        if let Some(tensors) = folded(b, count, state, &step)? {
            return Ok(tensors.map(|tensor| b.constant(tensor)));
        }
        if count <= MAX_UNROLLED {
            for number in 0..count {
                let number = b.int(number);
                state = step(b, state, number)?;
            }
            return Ok(state);
        }
    }
    let initial = [&state[..], &[b.int(0), count]].concat();
    let unfinished = |b: &mut Builder, all: &[Value]| b.binary(Binary::Less, all[N], all[N + 1]);
    let last = b.while_loop(&initial, unfinished, |b, all| {
        let next = step(b, std::array::from_fn(|slot| all[slot]), all[N])?;
        Ok([&next[..], &[b.with_scalar(Binary::Add, all[N], 1.0)?, all[N + 1]]].concat())
    })?;
    Ok(std::array::from_fn(|slot| last[slot]))
}

/// Each step folds in a builder of its own, so that its constants are freed after it.
fn folded<const N: usize>(
    b: &Builder,
    count: i64,
    state: State<N>,
    step: &impl Fn(&mut Builder, State<N>, Value) -> Result<State<N>>,
) -> Result<Option<[Tensor; N]>> {
    let constants = |b: &Builder, state: State<N>| -> Result<Option<[Tensor; N]>> {
        let tensors: Option<Vec<&Tensor>> = state.iter().map(|&x| b.tensor(x)).collect();
        let work = |tensors: &Vec<&Tensor>| {
            tensors.iter().map(|x| x.len()).sum::<i64>().max(count).saturating_mul(count)
        };
        let Some(tensors) = tensors.filter(|all| work(all) <= MAX_FOLDED_WORK) else {
            return Ok(None);
        };
        Ok(tensors.into_iter().map(Tensor::load).collect::<Result<Vec<_>>>()?.try_into().ok())
    };
    let mut tensors = constants(b, state)?;
    for number in 0..count {
        let Some(known) = tensors else { break };
        let mut scratch = Builder::default();
        let (state, number) = (known.map(|tensor| scratch.constant(tensor)), scratch.int(number));
        let next = step(&mut scratch, state, number)?;
        tensors = constants(&scratch, next)?;
    }
    Ok(tensors)
}

/// One row or column of each matrix, which keeps its axis.
pub fn line(b: &mut Builder, matrices: Value, axis: usize, number: Value) -> Result<Value> {
    let number = b.flatten(number)?;
    b.gather(matrices, number, axis, 0)
}

/// The int32 numbers of the rows or columns, which broadcast along that axis.
pub fn numbers(b: &mut Builder, matrices: Value, axis: usize) -> Result<Value> {
    let count = b.dim(matrices, axis)?;
    if axis == 1 { b.column_of_numbers(count) } else { b.iota(count) }
}
