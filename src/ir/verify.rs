//! Checks the invariants of a graph and the types of its nodes.

use std::sync::LazyLock;

use super::{Fact, Graph, Node, Value};
use crate::support::diagnostic::{Result, ensure};

/// Panics if `pass` has left a broken graph. A build without debug assertions checks only on request.
pub fn verify_after(pass: &str, graph: &Graph) {
    static IS_ASKED: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("TFLITE_FUSE_VERIFY_PASSES").is_some());
    if cfg!(any(test, debug_assertions)) || *IS_ASKED {
        assert_eq!(verify(graph), Ok(()), "after {pass}");
    }
}

/// Fails at the first broken invariant.
pub fn verify(graph: &Graph) -> Result<()> {
    let mut defined = vec![false; graph.value_count()];
    let define = |defined: &mut [bool], value: &Value| {
        let again = std::mem::replace(&mut defined[value.index()], true);
        let sound = !again && graph.fact(*value).tensor().is_none();
        ensure!(sound, InvalidModel, "{value:?} is defined twice");
        Ok(())
    };
    let check_use = |defined: &[bool], value: Value| {
        let sound = defined[value.index()] || graph.fact(value).tensor().is_some();
        ensure!(sound, InvalidModel, "{} is used undefined", graph.fact(value));
        Ok(())
    };
    graph.inputs.iter().try_for_each(|input| define(&mut defined, input))?;
    for node in &graph.nodes {
        let checked = node.operands().try_for_each(|value| check_use(&defined, value));
        checked
            .and_then(|()| node.outputs.iter().try_for_each(|output| define(&mut defined, output)))
            .and_then(|()| check_types(graph, node))
            .map_err(|fault| fault.within(format!("{:?}", node.op)).at(&node.origin))?;
        node.op.subgraphs().try_for_each(verify)?;
    }
    graph.outputs.iter().try_for_each(|&value| check_use(&defined, value))
}

fn check_types(graph: &Graph, node: &Node) -> Result<()> {
    let inferred = node.op.infer(graph.facts(&node.inputs))?;
    check_results(&inferred, node.outputs.iter().map(|&output| graph.fact(output)))
}

/// Checks that the `declared` results can be the `inferred` ones.
pub(super) fn check_results<'a>(
    inferred: &[Fact],
    declared: impl ExactSizeIterator<Item = &'a Fact>,
) -> Result<()> {
    let (wanted, found) = (inferred.len(), declared.len());
    ensure!(wanted == found, InvalidModel, "gives {wanted} results, not {found}");
    for (inferred, declared) in inferred.iter().zip(declared) {
        ensure!(inferred.may_equal(declared), InvalidModel, "gives {inferred}, not {declared}");
    }
    Ok(())
}
