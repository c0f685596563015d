//! What one lowering carries from node to node.

use std::collections::HashMap;

use super::resources::Resources;
use super::shrink::Shrinking;
use crate::fuse::decision::{Decision, Finding};
use crate::ir::source::{Function, Module, Name};
use crate::options::Options;
use crate::support::diagnostic::{Result, error};
use crate::support::limits::MAX_NODES;

pub struct Lowering<'a> {
    pub module: &'a Module,
    pub options: &'a Options,
    pub resources: Resources,
    pub decisions: Vec<Decision>,
    /// Source nodes visited so far.
    pub visited: usize,
    /// Loops and branches around the current node.
    pub depth: usize,
    pub max_nodes: usize,
    /// Off while a body is lowered for a check, which then may also shrink its constants.
    pub fuses: bool,
    pub shrinking: Option<&'a Shrinking>,
    pub checks: Checks,
}

/// What the annotation checks have found so far.
#[derive(Default)]
pub struct Checks {
    pub findings: HashMap<Key, Result<Finding, String>>,
    pub stubs: HashMap<Name, bool>,
    pub spent_at_true_sizes: i64,
}

/// A function, and each argument's type, shape and, for a constant scalar, fingerprint.
type Key = (Name, Vec<(String, Option<u64>)>);

impl<'a> Lowering<'a> {
    pub fn new(module: &'a Module, options: &'a Options, resources: Resources) -> Self {
        Self {
            module,
            options,
            resources,
            decisions: Vec::new(),
            visited: 0,
            depth: 0,
            max_nodes: MAX_NODES,
            fuses: true,
            shrinking: None,
            checks: Default::default(),
        }
    }

    pub fn function(&self, name: &Name) -> Result<&'a Function> {
        let function = self.module.functions.get(name);
        function.ok_or_else(|| error!(InvalidModel, "the model has no function `{name}`"))
    }
}
