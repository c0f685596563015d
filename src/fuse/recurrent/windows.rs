//! Writes a scan as `WHILE` loops whose time is linear in the number of steps.
//!
//! The runtime copies every changed variable on every iteration, so a loop that fills a list row by
//! row takes quadratic time. Here the innermost loop fills a window of 16 rows, a loop around it
//! writes those into a window of 512, and only the outermost one touches the whole list.

use super::counter::Counter;
use super::scan::{Collection, Role, Scan};
use crate::backends::LoopStyle;
use crate::ir::build::{Arithmetic, Fills, Gathers, Lists, Loops, Sizes, Slices};
use crate::ir::operators::{Binary, Bound, Cut};
use crate::ir::{Builder, Dim, Fact, Value, element_count};
use crate::support::diagnostic::Result;

/// Rows in each window, outermost first. Each is a multiple of the next.
const WINDOWS: [i64; 2] = [512, 16];

/// Copying a list with this many elements costs no more than running one operator.
const CHEAP_LIST: i64 = 4096;

/// The values that one loop carries.
#[derive(Clone)]
struct State {
    /// The number of steps taken.
    steps: Value,
    /// The scan's variables. A collected list is only this loop's window of it.
    variables: Vec<Value>,
    /// The tensors that the scan reads a row of.
    sequences: Vec<Value>,
    /// The number of steps at which this loop stops at the latest.
    end: Option<Value>,
    /// For each collected list, the row at which the window starts. Empty in the outermost loop.
    starts: Vec<Value>,
    /// For each collected list, `0..n` for the `n` rows of the next window, where the loop around
    /// this one has computed that. RANGE's result is dynamic, which slows the loop that holds it.
    offsets: Vec<Value>,
}

impl State {
    fn flat(&self) -> Vec<Value> {
        [
            &[self.steps],
            &self.variables[..],
            &self.sequences,
            self.end.as_slice(),
            &self.starts,
            &self.offsets,
        ]
        .concat()
    }

    /// A state laid out like this one.
    fn with(&self, flat: &[Value]) -> Self {
        let mut flat = flat.iter().copied();
        let mut take = |count: usize| flat.by_ref().take(count).collect::<Vec<_>>();
        Self {
            steps: take(1)[0],
            variables: take(self.variables.len()),
            sequences: take(self.sequences.len()),
            end: take(self.end.iter().len()).pop(),
            starts: take(self.starts.len()),
            offsets: take(self.offsets.len()),
        }
    }
}

/// In a style that is not for speed, it writes one plain loop.
pub fn emit(b: &mut Builder, scan: &Scan, style: LoopStyle) -> Result<Vec<Value>> {
    let windowed = matches!(style, LoopStyle::Fast | LoopStyle::Static);
    let state = State {
        steps: b.int(0),
        variables: scan.initial.clone(),
        sequences: scan.reads.iter().map(|&(_, all)| all).collect(),
        end: scan.count,
        starts: Vec::new(),
        offsets: Vec::new(),
    };
    let gains = |rows: i64, (slot, collection): (usize, Collection)| {
        let shape = b.shape(scan.initial[slot]);
        let above = |dim: Dim, bound| dim.fixed().is_none_or(|size| size > bound);
        collection.lengthens
            || above(shape[0], 2 * rows) && above(element_count(&shape), CHEAP_LIST)
    };
    let mut windows = WINDOWS.to_vec();
    windows.retain(|&rows| {
        windowed && scan.cond_is_repeatable() && scan.collections().any(|list| gains(rows, list))
    });

    let State { steps, mut variables, .. } = repeat(b, scan, state, &windows, style)?;
    for (slot, collection) in scan.collections().filter(|(_, collection)| collection.lengthens) {
        let mut end = collection.position.after(b, &variables, steps)?;
        if collection.position != Counter::STEPS {
            let zero = b.int(0);
            let wrote = b.binary(Binary::Greater, steps, zero)?;
            end = b.select(wrote, end, zero)?;
        }
        let before = b.dim(scan.initial[slot], 0)?;
        let length = b.binary(Binary::Maximum, before, end)?;
        variables[slot] = b.first_rows(variables[slot], length)?;
    }
    scan.counted(b, &variables, steps)
}

/// One loop, with a loop inside it for each of `windows`.
fn repeat(
    b: &mut Builder,
    scan: &Scan,
    state: State,
    windows: &[i64],
    style: LoopStyle,
) -> Result<State> {
    let initial = state.flat();
    let mut facts: Vec<Fact> = initial.iter().map(|&value| b.fact(value).without_value()).collect();
    for (slot, axes) in scan.varying_axes.iter().enumerate() {
        let is_window = !state.starts.is_empty() && scan.roles[slot] != Role::Carried;
        for &axis in axes.iter().filter(|&&axis| axis > 0 || !is_window) {
            facts[1 + slot].shape.iter_mut().for_each(|shape| shape[axis] = Dim::Unknown);
        }
    }
    let cond = |b: &mut Builder, flat: &[Value]| proceeds(b, scan, &state.with(flat));
    let body = |b: &mut Builder, flat: &[Value]| {
        let mut state = state.with(flat);
        (state.steps, state.variables) = match windows {
            [] => step(b, scan, &state)?,
            _ => fill_window(b, scan, &state, windows, style)?,
        };
        Ok(state.flat())
    };
    Ok(state.with(&b.while_loop_with(&initial, facts, cond, body)?))
}

fn proceeds(b: &mut Builder, scan: &Scan, state: &State) -> Result<Value> {
    let Some(end) = state.end else { return scan.copy_cond(b, &state.variables, state.steps) };
    let inside = b.binary(Binary::Less, state.steps, end)?;
    if scan.count.is_some() {
        return Ok(inside);
    }
    let wanted = scan.copy_cond(b, &state.variables, state.steps)?;
    b.binary(Binary::And, inside, wanted)
}

/// The number of steps and the variables after one more.
fn step(b: &mut Builder, scan: &Scan, state: &State) -> Result<(Value, Vec<Value>)> {
    let rows = state.sequences.iter().map(|&all| b.gather(all, state.steps, 0, 0));
    let (rows, one) = (rows.collect::<Result<Vec<_>>>()?, b.int(1));
    let mut next = scan.copy_step(b, &state.variables, state.steps, &rows)?;
    for (number, (slot, collection)) in scan.collections().enumerate() {
        let (list, position) = locate(b, state, number, (slot, collection), one)?;
        next[slot] = collection.write(b, list, next[slot], position)?;
    }
    Ok((b.add(state.steps, one)?, next))
}

/// Like [`step`], but runs a loop over the next window of each list, and writes the windows back.
fn fill_window(
    b: &mut Builder,
    scan: &Scan,
    state: &State,
    windows: &[i64],
    style: LoopStyle,
) -> Result<(Value, Vec<Value>)> {
    let mut stride = b.int(windows[0]);
    if state.starts.is_empty() && scan.collections().any(|(_, collection)| collection.lengthens) {
        // A list at most doubles at a time, so that a short loop reserves little.
        let least = b.int(WINDOWS[1]);
        let doubling = b.binary(Binary::Maximum, state.steps, least)?;
        stride = b.binary(Binary::Minimum, doubling, stride)?;
    }
    let end = b.add(state.steps, stride)?;
    let end = state.end.map_or(Ok(end), |limit| b.binary(Binary::Minimum, end, limit))?;
    let mut inner =
        State { end: Some(end), starts: Vec::new(), offsets: Vec::new(), ..state.clone() };

    let mut places = Vec::new();
    for (number, (slot, collection)) in scan.collections().enumerate() {
        let (list, position) = locate(b, state, number, (slot, collection), stride)?;
        let offsets = match state.offsets.get(number) {
            Some(&offsets) => offsets,
            None => offsets_in(b, list, windows[0], style)?,
        };
        let start = window_start(b, list, offsets, position, collection.position.descends)?;
        let indices = b.add(offsets, start)?;
        inner.variables[slot] = b.gather(list, indices, 0, 0)?;
        inner
            .starts
            .push(state.starts.get(number).map_or(Ok(start), |&outer| b.add(outer, start))?);
        if let Some(&next) = windows.get(1) {
            inner.offsets.push(offsets_in(b, inner.variables[slot], next, style)?);
        }
        places.push((list, start));
    }
    let State { steps, mut variables, .. } = repeat(b, scan, inner, &windows[1..], style)?;
    for ((slot, collection), (list, start)) in scan.collections().zip(places) {
        variables[slot] = collection.write(b, list, variables[slot], start)?;
    }
    Ok((steps, variables))
}

/// A list or its window, with room for `stride` more rows, and where the next row goes in it.
fn locate(
    b: &mut Builder,
    state: &State,
    number: usize,
    (slot, collection): (usize, Collection),
    stride: Value,
) -> Result<(Value, Value)> {
    let list = state.variables[slot];
    let position = collection.position.after(b, &state.variables, state.steps)?;
    match state.starts.get(number) {
        Some(&start) => Ok((list, b.sub(position, start)?)),
        None if collection.lengthens => {
            let needed = b.add(position, stride)?;
            Ok((b.lengthen_rows(list, needed)?, position))
        }
        None => Ok((list, position)),
    }
}

/// The last window overlaps the one before it, so that all have one size.
fn window_start(
    b: &mut Builder,
    list: Value,
    offsets: Value,
    position: Value,
    descends: bool,
) -> Result<Value> {
    let (length, width) = (b.dim(list, 0)?, b.dim(offsets, 0)?);
    if descends {
        let (zero, one) = (b.int(0), b.int(1));
        let reach = b.sub(width, one)?;
        let start = b.sub(position, reach)?;
        return b.binary(Binary::Maximum, start, zero);
    }
    let last = b.sub(length, width)?;
    b.binary(Binary::Minimum, position, last)
}

fn offsets_in(b: &mut Builder, list: Value, most: i64, style: LoopStyle) -> Result<Value> {
    let (length, most) = (b.dim(list, 0)?, b.int(most));
    if style == LoopStyle::Static {
        // A slice stops at the end, and the runtime computes it early, which it does not for MINIMUM.
        let (all, end) = (b.iota(most)?, Some(b.bound(length)));
        return b.cut_axis(all, 0, Cut::Span { start: None, end, step: Bound::Constant(1) });
    }
    let width = b.binary(Binary::Minimum, length, most)?;
    b.iota(width)
}
