//! The faults between nodes that a file still has, if `guard` has not seen it.

use super::{lanes, merges, unchecked_types};
use crate::backends::common::builtins;
use crate::backends::common::file::{File, Findings};
use crate::backends::common::litert_file::examine_compiled;
use crate::backends::common::on_cpu::OnCpu;
use crate::ir::Graph;
use crate::ir::operators::Foreign;

pub fn examine(file: &File) -> Findings {
    let mut found = examine_compiled(file);
    if file.container.has_foreign_types {
        found.doubt("it is not known to read weights of under 8 bits");
    }
    for (_, site) in file.foreign() {
        let name = builtins::name(site.code);
        found.doubt(format!("it is not known to get {name} right in this form"));
    }
    let has_initializer = file.program.initializer.is_some();
    for (at, graph) in file.program.graphs().enumerate() {
        examine_graph(graph, has_initializer && at < file.program.entries.len(), &mut found);
        if graph.nodes.iter().any(|node| node.op.subgraphs().next().is_some())
            && unchecked_types::has_any(graph)
        {
            found.doubt("it may claim an operator in a loop or a branch in a type that it lacks");
        }
    }
    found
}

fn examine_graph(graph: &Graph, starts_on_cpu: bool, found: &mut Findings) {
    let delegated =
        graph.nodes.iter().filter(|node| !node.op.is::<OnCpu>() && !node.op.is::<Foreign>());
    delegated
        .flat_map(|node| node.op.subgraphs())
        .for_each(|inner| examine_graph(inner, false, found));
    if let Some(node) = lanes::first_spoilt(graph) {
        let name = node.origin.op();
        found.doubt(format!("its {name} may sum a NaN from beyond the last channel"));
    }
    if let Some(node) = merges::first_at_risk(graph, starts_on_cpu) {
        let name = node.origin.op();
        found.doubt(format!("it may merge {name} with the operator after it, and get that wrong"));
    }
}
