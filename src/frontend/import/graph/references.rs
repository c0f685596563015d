//! TF1's variables and tables, which are passed by reference, to resources.
//!
//! On a CPU a variable is updated in place, and an Identity of it shares its memory. So a node sees
//! the value that the variable has when the node runs, and that is where the read is put.

use std::collections::HashSet;

use super::unsorted::{Graph, first_result, new_node, producer};
use crate::ir::source::{Attrs, Edge};
use crate::support::diagnostic::Result;

/// Ops that change the variable in their first operand, and return it.
const WRITERS: &[(&str, &str)] = &[
    ("Assign", "AssignVariableOp"),
    ("AssignAdd", "AssignAddVariableOp"),
    ("AssignSub", "AssignSubVariableOp"),
    ("ScatterAdd", "ResourceScatterAdd"),
    ("ScatterNdAdd", "ResourceScatterNdAdd"),
    ("ScatterNdSub", "ResourceScatterNdSub"),
    ("ScatterNdUpdate", "ResourceScatterNdUpdate"),
    ("ScatterSub", "ResourceScatterSub"),
    ("ScatterUpdate", "ResourceScatterUpdate"),
    ("StridedSliceAssign", "ResourceStridedSliceAssign"),
];

/// Ops that differ from a newer one only in taking a reference.
const RENAMED: &[(&str, &str)] = &[
    ("HashTable", "HashTableV2"),
    ("InitializeTable", "InitializeTableV2"),
    ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2"),
    ("IsVariableInitialized", "VarIsInitializedOp"),
    ("LookupTableFind", "LookupTableFindV2"),
    ("LookupTableImport", "LookupTableImportV2"),
    ("LookupTableSize", "LookupTableSizeV2"),
    ("RefEnter", "Enter"),
    ("RefExit", "Exit"),
    ("RefIdentity", "Identity"),
    ("RefMerge", "Merge"),
    ("RefNextIteration", "NextIteration"),
    ("RefSwitch", "Switch"),
];

fn successor(table: &[(&str, &'static str)], op: &str) -> Option<&'static str> {
    table.iter().find(|(old, _)| *old == op).map(|(_, new)| *new)
}

pub fn is_variable(op: &str) -> bool {
    matches!(op, "Variable" | "VariableV2")
}

pub fn is_writer(op: &str) -> bool {
    successor(WRITERS, op).is_some()
}

pub fn rewrite(graph: &mut Graph) -> Result<()> {
    for node in &mut graph.nodes {
        if let Some(op) = successor(RENAMED, &node.op) {
            node.op = op.into();
        }
    }
    if !graph.nodes.iter().any(|node| is_variable(&node.op)) {
        return Ok(());
    }
    let order = graph.order()?;
    let variables = graph.origins(&order, is_variable, |node| {
        is_writer(&node.op) || super::unsorted::forwards(node)
    });
    let variable = |edge: &Edge| producer(*edge).and_then(|node| variables[node]);
    let needs_handle = |op: &str| is_writer(op) || op == "VarIsInitializedOp";
    let users = order.iter().map(|&node| &graph.nodes[node]).filter(|n| needs_handle(&n.op));
    let by_handle: HashSet<usize> = users.filter_map(|n| variable(n.inputs.first()?)).collect();
    let is_handle = |edge: &Edge| variable(edge).is_some_and(|node| by_handle.contains(&node));

    for &index in &order {
        let op = graph.nodes[index].op.clone();
        let keeps_handle = variables[index].is_some() || needs_handle(&op);
        read_operands(graph, index, |slot, edge| is_handle(edge) && !(slot == 0 && keeps_handle));
        if is_variable(&op) {
            graph.nodes[index].op = "VarHandleOp".into();
            if !by_handle.contains(&index) {
                let handle = graph.split_off(index);
                graph.rewrite(index, "ReadVariableOp", vec![first_result(handle)]);
            }
        } else if let (Some(op), Some(&handle)) =
            (successor(WRITERS, &op), graph.nodes[index].inputs.first())
        {
            graph.nodes[index].op = op.into();
            let write = graph.split_off(index);
            graph.rewrite(index, "Identity", vec![handle]);
            graph.controls[index].push(write);
        }
    }
    for index in 0..graph.returns.len() {
        if is_handle(&graph.returns[index]) {
            graph.returns[index] = read(graph, graph.returns[index], Vec::new());
        }
    }
    Ok(())
}

/// Replaces the chosen operands of a node by reads that follow all its other inputs.
fn read_operands(graph: &mut Graph, index: usize, chosen: impl Fn(usize, &Edge) -> bool) {
    let mut ready = None;
    for slot in 0..graph.nodes[index].inputs.len() {
        let operand = graph.nodes[index].inputs[slot];
        if !chosen(slot, &operand) {
            continue;
        }
        // A Merge runs when one input is there, so its reads cannot wait for the others.
        if ready.is_none() && &*graph.nodes[index].op != "Merge" {
            let node = &graph.nodes[index];
            let node =
                new_node(node.name.clone(), "IdentityN", node.inputs.clone(), Attrs::default());
            ready = Some(graph.push(node, graph.controls[index].clone()));
        }
        graph.nodes[index].inputs[slot] = read(graph, operand, Vec::from_iter(ready));
    }
}

fn read(graph: &mut Graph, handle: Edge, controls: Vec<usize>) -> Edge {
    let name = producer(handle).map(|node| graph.nodes[node].name.clone()).unwrap_or_default();
    let node = new_node(name, "ReadVariableOp", vec![handle], Attrs::default());
    first_result(graph.push(node, controls))
}
