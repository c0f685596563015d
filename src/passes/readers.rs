//! How many nodes read each value while a graph is rewritten, which tells a rewrite whether it pays.
//!
//! The readers of a value are the nodes that are yet to be offered, and the live ones of the new graph.

use easy_ext::ext;

use crate::ir::operators::{EmbeddingLookup, Gather, ShapeOf};
use crate::ir::{Builder, Node, Tensor, Value};

/// Whether the node lives only for as long as its one result is read.
pub fn is_plain(node: &Node) -> bool {
    node.op.is_pure() && node.outputs.len() == 1
}

/// The operands whose elements matter, which that of SHAPE does not.
fn read_operands(node: &Node) -> impl Iterator<Item = Value> {
    node.operands().filter(|_| node.op != ShapeOf)
}

#[ext(Readers)]
pub impl Builder {
    fn readers(&self, value: Value) -> i64 {
        self.rewriting.readers.get(value.index()).copied().unwrap_or(0)
    }

    /// The node that computes `value`, if bypassing it in one place makes it dead.
    fn exclusive(&self, value: Value) -> Option<&Node> {
        self.producer(value).filter(|_| self.readers(value) <= 1)
    }

    /// Whether the file would keep a constant if one reader gave it up, as with tied embeddings.
    fn is_shared(&self, constant: Value) -> bool {
        let is_table = |tensor: &Tensor| {
            let tables = self.rewriting.tables.iter().filter_map(|&table| self.tensor(table));
            let prints = &self.rewriting.table_fingerprints;
            prints
                .get_or_init(|| tables.map(Tensor::fingerprint).collect())
                .contains(&tensor.fingerprint())
        };
        self.readers(constant) > 1 || self.tensor(constant).is_some_and(is_table)
    }

    /// Starts the counts, before any of the `nodes` is offered.
    fn count_readers(&mut self, nodes: &[Node], outputs: &[Value]) {
        for value in nodes.iter().flat_map(read_operands).chain(outputs.iter().copied()) {
            *count_of(self, value) += 1;
        }
        let lookups =
            nodes.iter().filter(|node| node.op.is::<Gather>() || node.op == EmbeddingLookup);
        self.rewriting.tables = lookups.flat_map(Node::operands).collect();
    }

    fn note_kept(&mut self, node: &Node) {
        if is_plain(node) && self.readers(node.outputs[0]) == 0 {
            recount(self, read_operands(node).map(|operand| (operand, -1)).collect());
        }
    }

    /// Of the nodes that a rewrite has added, the plain ones count only once something reads them.
    fn note_added(&mut self, first: usize) {
        let staying = self.graph().nodes[first..].iter().filter(|node| !is_plain(node));
        let changes = staying.flat_map(read_operands).map(|operand| (operand, 1)).collect();
        recount(self, changes);
    }

    fn note_replaced(&mut self, node: &Node, values: &[Value]) {
        let gains = values.iter().zip(&node.outputs).map(|(&new, &old)| (new, self.readers(old)));
        // The gains are on top, so that no chain of nodes dies only to be revived.
        let changes = read_operands(node).map(|operand| (operand, -1)).chain(gains).collect();
        recount(self, changes);
    }
}

fn count_of(b: &mut Builder, value: Value) -> &mut i64 {
    let readers = &mut b.rewriting.readers;
    if readers.len() <= value.index() {
        readers.resize(value.index() + 1, 0);
    }
    &mut readers[value.index()]
}

/// Applies the changes from the last to the first, and passes them on where a node dies or comes to life.
fn recount(b: &mut Builder, mut changes: Vec<(Value, i64)>) {
    while let Some((value, change)) = changes.pop() {
        let readers = count_of(b, value);
        let step = i64::from(*readers + change > 0) - i64::from(*readers > 0);
        *readers += change;
        if let Some(node) = b.producer(value).filter(|node| step != 0 && is_plain(node)) {
            changes.extend(read_operands(node).map(|operand| (operand, step)));
        }
    }
}
