//! A bound on what one file may expand to. A few bytes can stand for thousands of results or
//! elements, and each signature gets its own copy of the nodes that it needs.

use std::cell::Cell;

use super::proto::NodeDef;
use crate::ir::Fact;
use crate::ir::source::{Attr, Edge, Node};
use crate::support::diagnostic::{Result, ensure};

const MAX_BYTES: u64 = 1 << 30;

#[derive(Default)]
pub struct Budget {
    spent: Cell<u64>,
}

impl Budget {
    pub fn spend(&self, bytes: u64) -> Result<()> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        let fits = self.spent.get() <= MAX_BYTES;
        ensure!(
            fits,
            Limit,
            "the graph expands to more than {} GiB, weights aside",
            MAX_BYTES >> 30
        );
        Ok(())
    }

    /// Accounts for the `node` that was made of `def`.
    pub fn spend_on(&self, node: &Node, def: &NodeDef) -> Result<()> {
        let stored: usize = def.attr.iter().map(|entry| entry.value.len()).sum();
        let edges = def.input.len() * size_of::<Edge>();
        let results = node.results.len() * size_of::<Fact>();
        self.spend((size_of::<Node>() + node.name.len() + edges + results) as u64)?;
        node.attrs.iter().try_for_each(|(_, attr)| self.spend(footprint(attr, stored)))
    }
}

/// A tensor counts only if it has more elements than the file has `stored` bytes for it.
fn footprint(attr: &Attr, stored: usize) -> u64 {
    let contents = match attr {
        Attr::Tensor(tensor) if tensor.distinct_len() > stored as i64 => {
            tensor.len() as u64 * tensor.dtype().size().unwrap_or(size_of::<bytes::Bytes>()) as u64
        }
        Attr::List(items) => {
            items.iter().map(|item| footprint(item, stored)).fold(0, u64::saturating_add)
        }
        _ => 0,
    };
    contents.saturating_add(size_of::<Attr>() as u64)
}
