//! Writes a scan as `WHILE` loops whose time is linear in the number of steps.
//!
//! The runtime copies every changed variable on every iteration, so a loop that fills a list row by
//! row takes quadratic time. Here the innermost loop fills a window of 16 rows, a loop around it
//! writes those into a window of 512, and only the outermost one touches the whole list.

use super::scan::{Role, Scan};
use crate::diagnostic::Result;
use crate::ir::op::Binary;
use crate::ir::{Builder, Dim, Fact, Value, element_count};

/// Rows in each window, outermost first. Each is a multiple of the next.
const WINDOWS: [i64; 2] = [512, 16];

/// Copying a list with this many elements costs no more than running one operator.
const CHEAP_LIST: i64 = 4096;

/// The values that one loop carries.
#[derive(Clone)]
struct State {
    /// The scan's variables. A collected list is only this loop's window of it.
    variables: Vec<Value>,
    /// The tensors that the scan reads a row of.
    sequences: Vec<Value>,
    /// The counter's value at which this loop stops at the latest.
    end: Option<Value>,
    /// For each collected list, the row at which the window starts. Empty in the outermost loop.
    starts: Vec<Value>,
    /// For each collected list, `0..n` for the `n` rows of the next window, where the loop around
    /// this one has computed that. RANGE's result is dynamic, which slows the loop that holds it.
    offsets: Vec<Value>,
}

impl State {
    fn flat(&self) -> Vec<Value> {
        [&self.variables, &self.sequences, self.end.as_slice(), &self.starts, &self.offsets]
            .concat()
    }

    /// A state laid out like this one.
    fn with(&self, flat: &[Value]) -> Self {
        let mut flat = flat.iter().copied();
        let mut take = |count: usize| flat.by_ref().take(count).collect::<Vec<_>>();
        Self {
            variables: take(self.variables.len()),
            sequences: take(self.sequences.len()),
            end: take(self.end.iter().len()).pop(),
            starts: take(self.starts.len()),
            offsets: take(self.offsets.len()),
        }
    }
}

pub fn emit(b: &mut Builder, scan: &Scan) -> Result<Vec<Value>> {
    let sequences = scan.reads.iter().map(|&(_, all)| all).collect();
    let (variables, end) = (scan.initial.clone(), scan.count);
    let state = State { variables, sequences, end, starts: Vec::new(), offsets: Vec::new() };
    let worthwhile = |&rows: &i64| scan.collected().any(|slot| gains_from(b, scan, slot, rows));
    let windows: Vec<i64> = WINDOWS.into_iter().filter(worthwhile).collect();
    let windows = if scan.cond_is_repeatable() { &windows[..] } else { &[] };

    let mut results = repeat(b, scan, state, windows)?;
    let Some(counter) = scan.counter().map(|slot| results[slot]) else { return Ok(results) };
    for (slot, role) in scan.roles.iter().enumerate() {
        match role {
            Role::Counter => results[slot] = counter,
            Role::Collected { lengthens: true, .. } => {
                let before = b.dim(scan.initial[slot], 0)?;
                let length = b.binary(Binary::Maximum, before, counter)?;
                results[slot] = b.first_rows(results[slot], length)?;
            }
            _ => {}
        }
    }
    Ok(results)
}

fn lengthens(scan: &Scan, slot: usize) -> bool {
    matches!(scan.roles[slot], Role::Collected { lengthens: true, .. })
}

fn gains_from(b: &Builder, scan: &Scan, slot: usize, rows: i64) -> bool {
    let shape = b.shape(scan.initial[slot]);
    let above = |dim: Dim, bound| dim.fixed().is_none_or(|size| size > bound);
    lengthens(scan, slot) || above(shape[0], 2 * rows) && above(element_count(&shape), CHEAP_LIST)
}

/// One loop, with a loop inside it for each of `windows`. Gives the scan's variables after it.
fn repeat(b: &mut Builder, scan: &Scan, state: State, windows: &[i64]) -> Result<Vec<Value>> {
    let initial = state.flat();
    let mut facts: Vec<Fact> = initial.iter().map(|&value| b.fact(value).without_value()).collect();
    for (slot, axes) in scan.varying_axes.iter().enumerate() {
        let is_window = !state.starts.is_empty() && scan.roles[slot] != Role::Carried;
        for &axis in axes.iter().filter(|&&axis| axis > 0 || !is_window) {
            facts[slot].shape.iter_mut().for_each(|shape| shape[axis] = Dim::Unknown);
        }
    }
    let cond = |b: &mut Builder, flat: &[Value]| proceeds(b, scan, &state.with(flat));
    let body = |b: &mut Builder, flat: &[Value]| {
        let mut state = state.with(flat);
        state.variables = match windows {
            [] => step(b, scan, &state)?,
            _ => fill_window(b, scan, &state, windows)?,
        };
        Ok(state.flat())
    };
    Ok(state.with(&b.while_loop_with(&initial, facts, cond, body)?).variables)
}

fn proceeds(b: &mut Builder, scan: &Scan, state: &State) -> Result<Value> {
    let (Some(counter), Some(end)) = (scan.counter(), state.end) else {
        return scan.copy_cond(b, &state.variables);
    };
    let inside = b.binary(Binary::Less, state.variables[counter], end)?;
    if scan.count.is_some() {
        return Ok(inside);
    }
    let wanted = scan.copy_cond(b, &state.variables)?;
    b.binary(Binary::And, inside, wanted)
}

fn step(b: &mut Builder, scan: &Scan, state: &State) -> Result<Vec<Value>> {
    let Some(counter) = scan.counter().map(|slot| state.variables[slot]) else {
        return scan.copy_step(b, &state.variables, &[]);
    };
    let rows = state.sequences.iter().map(|&all| b.gather(all, counter, 0, 0));
    let rows = rows.collect::<Result<Vec<_>>>()?;
    let mut next = scan.copy_step(b, &state.variables, &rows)?;
    for (list, slot) in scan.collected().enumerate() {
        let one = b.int(1);
        let (rows, position) = locate(b, scan, state, (list, slot), one)?;
        next[slot] = write(b, scan, slot, rows, next[slot], position)?;
    }
    Ok(next)
}

/// Runs a loop over the next window of each list, and writes the windows back.
fn fill_window(b: &mut Builder, scan: &Scan, state: &State, windows: &[i64]) -> Result<Vec<Value>> {
    let counter = state.variables[scan.counter().expect("a list is collected at the counter")];
    let mut steps = b.int(windows[0]);
    if state.starts.is_empty() && scan.collected().any(|slot| lengthens(scan, slot)) {
        // A list at most doubles at a time, so that a short loop reserves little.
        let least = b.int(WINDOWS[1]);
        let doubling = b.binary(Binary::Maximum, counter, least)?;
        steps = b.binary(Binary::Minimum, doubling, steps)?;
    }
    let end = b.add(counter, steps)?;
    let end = state.end.map_or(Ok(end), |limit| b.binary(Binary::Minimum, end, limit))?;
    let mut inner =
        State { end: Some(end), starts: Vec::new(), offsets: Vec::new(), ..state.clone() };

    let mut places = Vec::new();
    for (list, slot) in scan.collected().enumerate() {
        let (rows, position) = locate(b, scan, state, (list, slot), steps)?;
        let offsets =
            state.offsets.get(list).map_or_else(|| offsets_in(b, rows, windows[0]), |&o| Ok(o))?;
        // The last window overlaps the one before it, so that all have one size.
        let (length, width) = (b.dim(rows, 0)?, b.dim(offsets, 0)?);
        let last = b.sub(length, width)?;
        let start = b.binary(Binary::Minimum, position, last)?;
        let indices = b.add(offsets, start)?;
        inner.variables[slot] = b.gather(rows, indices, 0, 0)?;
        inner.starts.push(state.starts.get(list).map_or(Ok(start), |&outer| b.add(outer, start))?);
        if let Some(&next) = windows.get(1) {
            inner.offsets.push(offsets_in(b, inner.variables[slot], next)?);
        }
        places.push((slot, rows, start));
    }
    let mut next = repeat(b, scan, inner, &windows[1..])?;
    for (slot, rows, start) in places {
        next[slot] = write(b, scan, slot, rows, next[slot], start)?;
    }
    Ok(next)
}

/// A list or its window, with room for `steps` more rows, and the counter's position in it.
fn locate(
    b: &mut Builder,
    scan: &Scan,
    state: &State,
    (list, slot): (usize, usize),
    steps: Value,
) -> Result<(Value, Value)> {
    let counter = state.variables[scan.counter().expect("a list is collected at the counter")];
    let rows = state.variables[slot];
    match state.starts.get(list) {
        Some(&start) => Ok((rows, b.sub(counter, start)?)),
        None if lengthens(scan, slot) => {
            let needed = b.add(counter, steps)?;
            Ok((b.lengthen_rows(rows, needed)?, counter))
        }
        None => Ok((rows, counter)),
    }
}

fn offsets_in(b: &mut Builder, rows: Value, most: i64) -> Result<Value> {
    let (length, most) = (b.dim(rows, 0)?, b.int(most));
    let width = b.binary(Binary::Minimum, length, most)?;
    b.iota(width)
}

fn write(
    b: &mut Builder,
    scan: &Scan,
    slot: usize,
    rows: Value,
    new: Value,
    at: Value,
) -> Result<Value> {
    let widens = matches!(scan.roles[slot], Role::Collected { widens: true, .. });
    let rows = if widens { b.widen_rows(rows, new)? } else { rows };
    b.write_rows(rows, new, at)
}
