//! Names tensors after the source's nodes, for viewers and for `verify --layers`.
//!
//! A node's result has the node's path. Steps towards it add their operator, and constants their role.

use std::collections::{HashMap, HashSet};

use crate::ir::{Encoding, Node, Role};
use crate::support::diagnostic::Origin;
use crate::support::scope;

/// A tensor is named after at most this many bytes from the end of its node's path.
const MAX_STEM: usize = 64;
const MAX_OPERAND_STEM: usize = 48;

/// The tensor names in use, each with the last suffix that was tried on it. It spans all subgraphs,
/// because quantization tools want names that are unique in the model.
#[derive(Default)]
pub struct Names(HashMap<String, usize>);

impl Names {
    pub fn reserve<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        self.0.extend(names.map(|name| (name.clone(), 0)));
    }

    /// A repeated name is numbered after a `#`, which the name of no TensorFlow node has.
    pub fn unique(&mut self, stem: &str) -> String {
        let mut name = stem.to_owned();
        while self.0.contains_key(&name) {
            let suffix = self.0.entry(stem.to_owned()).or_default();
            *suffix += 1;
            name = format!("{stem}#{suffix}");
        }
        self.0.insert(name.clone(), 0);
        name
    }
}

pub fn shortened(name: &str) -> &str {
    Some(scope::tail(name, MAX_STEM)).filter(|tail| !tail.is_empty()).unwrap_or("tensor")
}

pub fn stem(origin: &Origin) -> String {
    shortened(scope::without_call(&origin.path())).into()
}

pub fn of_operand(stem: &str, role: Role) -> String {
    let word = match role {
        Role::Weights(_) => "weights",
        Role::Bias => "bias",
        Role::State => "state",
        Role::Sizes => "sizes",
        Role::Data | Role::Index | Role::Other => "const",
    };
    format!("{}/{word}", scope::tail(stem, MAX_OPERAND_STEM))
}

pub fn of_step(stem: &str, encoding: &Encoding) -> String {
    let operator = match encoding {
        Encoding::Builtin(builtin) => builtin.code.variant_name(),
        _ => None,
    };
    format!("{stem}/{}", operator.unwrap_or("step").to_lowercase())
}

/// For each node, whether no later one comes from the same source node.
pub fn last_of_their_source(nodes: &[Node]) -> Vec<bool> {
    let mut seen = HashSet::new();
    let is_new = |node: &Node| seen.insert((node.origin.clone(), node.origin.path()));
    let mut flags = Vec::from_iter(nodes.iter().rev().map(is_new));
    flags.reverse();
    flags
}
