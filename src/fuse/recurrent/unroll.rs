//! Writes a scan as one copy of its step for each iteration.

use super::counter::Counter;
use super::scan::{Collection, Role, Scan};
use crate::ir::build::{Joins, Lists, Slices};
use crate::ir::{Builder, Dim, Value};
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::limits::MAX_NODES;

/// A target unrolls a loop of its own accord up to this many operators.
const MAX_SHORT: f64 = 16_384.0;

pub fn is_short(b: &Builder, scan: &Scan) -> bool {
    let count = scan.count.and_then(|count| b.uniform(count));
    count.is_some_and(|count| count * scan.step.nodes.len().max(1) as f64 <= MAX_SHORT)
}

pub fn emit(b: &mut Builder, scan: &Scan) -> Result<Vec<Value>> {
    let Some(count) = scan.count.and_then(|count| b.uniform(count)) else {
        let error =
            error!(UnsupportedUse, "only a loop with a fixed number of steps can be unrolled");
        let help = "pin the length with --input-shape and count in int32, or use --rnn loop";
        return Err(error.with_help(help));
    };
    let count = count.max(0.0) as i64;
    let size = b.node_count() + count as usize * (scan.step.nodes.len() + scan.roles.len());
    ensure!(size <= MAX_NODES, Limit, "unrolling {count} steps needs more than {MAX_NODES} nodes");

    let mut variables = scan.initial.clone();
    let mut collected = vec![Vec::new(); variables.len()];
    for index in 0..count {
        let rows = scan.reads.iter().map(|&(_, all)| b.index_axis(all, 0, index));
        let (rows, steps) = (rows.collect::<Result<Vec<_>>>()?, b.int(index));
        for (slot, next) in scan.copy_step(b, &variables, steps, &rows)?.into_iter().enumerate() {
            match scan.roles[slot] {
                Role::Collected(_) => collected[slot].push(next),
                _ => variables[slot] = next,
            }
        }
    }
    for (slot, collection) in scan.collections() {
        variables[slot] = write_all(b, scan, collection, variables[slot], &collected[slot])?;
    }
    let steps = b.int(count);
    scan.counted(b, &variables, steps)
}

fn write_all(
    b: &mut Builder,
    scan: &Scan,
    collection: Collection,
    list: Value,
    rows: &[Value],
) -> Result<Value> {
    let count = rows.len() as i64;
    if collection.position == Counter::STEPS && !collection.widens && count > 0 {
        let rest = match b.shape(list)[0] {
            Dim::Fixed(length) if length <= count => None,
            _ => Some(b.slice_axis(list, 0, count, None)?),
        };
        return b.concat_in_groups(Vec::from_iter(rows.iter().copied().chain(rest)), 0);
    }
    rows.iter().zip(0..).try_fold(list, |mut list, (&row, index)| {
        let (steps, next) = (b.int(index), b.int(index + 1));
        if collection.lengthens {
            let length = collection.position.after(b, &scan.initial, next)?;
            list = b.lengthen_rows(list, length)?;
        }
        let position = collection.position.after(b, &scan.initial, steps)?;
        collection.write(b, list, row, position)
    })
}
