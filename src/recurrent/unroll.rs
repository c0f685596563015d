//! Writes a scan as one copy of its step for each iteration.

use super::scan::{Role, Scan};
use crate::diagnostic::{Result, ensure, error};
use crate::ir::{Builder, Dim, Value};
use crate::limits::MAX_NODES;

pub fn emit(b: &mut Builder, scan: &Scan) -> Result<Vec<Value>> {
    let (Some(counter), Some(count)) = (scan.counter(), scan.count.and_then(|n| b.uniform(n)))
    else {
        let error =
            error!(UnsupportedUse, "only a loop with a fixed number of steps can be unrolled");
        return Err(error.with_help("pin the length with --input-shape, or use --rnn loop"));
    };
    let count = count.max(0.0) as i64;
    let size = b.node_count() + count as usize * (scan.step.nodes.len() + scan.roles.len());
    ensure!(size <= MAX_NODES, Limit, "unrolling {count} steps needs more than {MAX_NODES} nodes");

    let mut variables = scan.initial.clone();
    let mut collected = vec![Vec::new(); variables.len()];
    for index in 0..count {
        variables[counter] = b.int(index);
        let rows = scan.reads.iter().map(|&(_, all)| b.index_axis(all, 0, index));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        for (slot, next) in scan.copy_step(b, &variables, &rows)?.into_iter().enumerate() {
            match scan.roles[slot] {
                Role::Collected { .. } => collected[slot].push(next),
                _ => variables[slot] = next,
            }
        }
    }
    for (slot, rows) in collected.iter().enumerate() {
        variables[slot] = match scan.roles[slot] {
            Role::Counter => b.int(count),
            Role::Collected { widens: false, .. } if count > 0 => {
                let rest = match b.shape(variables[slot])[0] {
                    Dim::Fixed(length) if length <= count => None,
                    _ => Some(b.slice_axis(variables[slot], 0, count, None)?),
                };
                b.concat(&rows.iter().copied().chain(rest).collect::<Vec<_>>(), 0)?
            }
            Role::Collected { .. } => write_each(b, variables[slot], rows)?,
            _ => variables[slot],
        };
    }
    Ok(variables)
}

fn write_each(b: &mut Builder, list: Value, rows: &[Value]) -> Result<Value> {
    let count = b.int(rows.len() as i64);
    let list = b.lengthen_rows(list, count)?;
    rows.iter().zip(0..).try_fold(list, |list, (&row, index)| {
        let (list, index) = (b.widen_rows(list, row)?, b.int(index));
        b.write_rows(list, row, index)
    })
}
