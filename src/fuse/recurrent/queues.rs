//! Writes a scan of fixed length as `WHILE` loops for TFLite Micro, in time that is linear in the steps.
//!
//! Micro copies every variable of a loop on every iteration, changed or not. So the innermost loop gets
//! windows of 16 rows, of the sequences that it reads as well as of the lists that it fills.
//!
//! Older releases cannot update a tensor. So a list is a queue: new rows join at one end, and as many
//! leave at the other. The first window is the short one, and what it leaves unwritten leaves in the end.

use super::scan::Scan;
use crate::ir::build::{Arithmetic, Fills, Gathers, Joins, Loops, Slices};
use crate::ir::operators::Binary;
use crate::ir::{Builder, Dim, Value, element_count, fixed_dims};
use crate::support::diagnostic::Result;

/// Rows in each window, outermost first. Each is a multiple of the next.
const WINDOWS: [i64; 2] = [256, 16];

/// Copying this many elements costs less than a step of any cell, and a further loop takes RAM.
const CHEAP_ELEMENTS: i64 = 1024;

/// The values that one loop carries.
struct State {
    /// The steps taken by the whole scan, and by this loop.
    steps: Value,
    place: Value,
    /// How many this loop takes.
    count: Value,
    /// The scan's variables. A list is only this loop's window of it, and so is each sequence.
    variables: Vec<Value>,
    sequences: Vec<Value>,
}

impl State {
    fn flat(&self) -> Vec<Value> {
        [&[self.steps, self.place, self.count], &self.variables[..], &self.sequences].concat()
    }

    fn from_flat(scan: &Scan, flat: &[Value]) -> Self {
        let (variables, sequences) = flat[3..].split_at(scan.roles.len());
        let (variables, sequences) = (variables.to_vec(), sequences.to_vec());
        Self { steps: flat[0], place: flat[1], count: flat[2], variables, sequences }
    }
}

/// The count of steps, if that and all shapes are fixed, and the steps fill each list from end to end.
pub fn length(b: &Builder, scan: &Scan) -> Option<i64> {
    let count = b.uniform(scan.count?)? as i64;
    let mut tensors = scan.initial.iter().chain(scan.reads.iter().map(|(_, all)| all));
    let is_fixed = tensors.all(|&x| fixed_dims(&b.shape(x)).is_some())
        && scan.varying_axes.iter().all(Vec::is_empty);
    let has_rows = scan.reads.iter().all(|&(_, all)| b.shape(all)[0].fixed() >= Some(count));
    let are_filled = scan.collections().all(|(slot, list)| {
        let first = list.position.from.map_or(Some(0.0), |slot| b.uniform(scan.initial[slot]));
        let first = first.map(|first| first as i64 + list.position.offset);
        b.shape(scan.initial[slot])[0].is(count)
            && first == Some(if list.position.descends { count - 1 } else { 0 })
    });
    // The count times a window's rows must fit an int32.
    ((1..1 << 22).contains(&count) && is_fixed && has_rows && are_filled).then_some(count)
}

pub fn emit(b: &mut Builder, scan: &Scan, length: i64) -> Result<Vec<Value>> {
    let sequences = Vec::from_iter(scan.reads.iter().map(|&(_, all)| all));
    let lists = scan.collections().map(|(slot, _)| scan.initial[slot]);
    let rows = sequences.iter().copied().chain(lists).map(|all| element_count(&b.shape(all)[1..]));
    let is_cheap = length * rows.filter_map(Dim::fixed).sum::<i64>() <= CHEAP_ELEMENTS;
    let windows = Vec::from_iter(WINDOWS.into_iter().filter(|rows| length > 2 * rows && !is_cheap));
    let (zero, count) = (b.int(0), b.int(length));
    let state =
        State { steps: zero, place: zero, count, variables: scan.initial.clone(), sequences };
    let variables = repeat(b, scan, &state, length, &windows)?;
    scan.counted(b, &variables, count)
}

/// One loop, with a loop inside it for each of `windows`. Gives the variables after it.
fn repeat(
    b: &mut Builder,
    scan: &Scan,
    state: &State,
    length: i64,
    windows: &[i64],
) -> Result<Vec<Value>> {
    let cond = |b: &mut Builder, flat: &[Value]| {
        let State { place, count, .. } = State::from_flat(scan, flat);
        b.binary(Binary::Less, place, count)
    };
    let body = |b: &mut Builder, flat: &[Value]| {
        let state = State::from_flat(scan, flat);
        let (taken, mut variables) = match windows {
            [] => step(b, scan, &state)?,
            _ => fill_window(b, scan, &state, length, windows)?,
        };
        for (slot, list) in scan.collections() {
            variables[slot] =
                enqueue(b, state.variables[slot], variables[slot], list.position.descends)?;
        }
        let (steps, place) = (b.add(state.steps, taken)?, b.add(state.place, taken)?);
        Ok(State { steps, place, variables, ..state }.flat())
    };
    Ok(State::from_flat(scan, &b.while_loop(&state.flat(), cond, body)?).variables)
}

/// How many steps it takes, and the variables after them, with the new rows in place of each list.
fn step(b: &mut Builder, scan: &Scan, state: &State) -> Result<(Value, Vec<Value>)> {
    let rows = state.sequences.iter().map(|&all| b.gather(all, state.place, 0, 0));
    let rows = rows.collect::<Result<Vec<_>>>()?;
    Ok((b.int(1), scan.copy_step(b, &state.variables, state.steps, &rows)?))
}

/// Like [`step`], for a loop over the next window.
fn fill_window(
    b: &mut Builder,
    scan: &Scan,
    state: &State,
    length: i64,
    windows: &[i64],
) -> Result<(Value, Vec<Value>)> {
    let (rows, mut count) = (windows[0], b.int(windows[0]));
    if length % rows > 0 {
        let past_first = b.mul(state.steps, count)?;
        let wanted = b.with_scalar(Binary::Add, past_first, (length % rows) as f64)?;
        count = b.binary(Binary::Minimum, wanted, count)?;
    }
    let sequences = state.sequences.iter().map(|&all| b.rows_from(all, state.place, rows));
    let (sequences, mut variables) = (sequences.collect::<Result<_>>()?, state.variables.clone());
    for (slot, _) in scan.collections() {
        let shape = [&[Dim::Fixed(rows)], &b.shape(variables[slot])[1..]].concat();
        variables[slot] = b.zeros(b.dtype(variables[slot]), &shape)?;
    }
    let inner = State { steps: state.steps, place: b.int(0), count, variables, sequences };
    Ok((count, repeat(b, scan, &inner, length, &windows[1..])?))
}

fn enqueue(b: &mut Builder, list: Value, rows: Value, at_front: bool) -> Result<Value> {
    let count = b.shape(rows)[0].fixed().unwrap_or(1);
    let parts = match at_front {
        true => [rows, b.slice_axis(list, 0, 0, Some(-count))?],
        false => [b.slice_axis(list, 0, count, None)?, rows],
    };
    b.concat(&parts, 0)
}
