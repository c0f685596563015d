//! What lowering knows about variables and tables.
//!
//! A variable is a constant until some signature is seen to write it. Lowering then starts over, so
//! that earlier reads see the write too. Initializers run at conversion: their writes change what
//! variables and tables start with, and leave no operator behind.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use indexmap::{IndexMap, IndexSet};

use crate::ir::operators::{Hashtable, HashtableImport, VarHandle};
use crate::ir::source::{Asset, Module, Name};
use crate::ir::{Builder, DType, Fact, Graph, Known, Shape, Tensor};
use crate::support::diagnostic::{Diagnostic, Result, error};

#[derive(Default)]
pub struct Resources {
    /// Set while an initializer's own nodes are lowered.
    pub initializing: bool,
    pub(super) values: HashMap<Name, Tensor>,
    pub(super) declared_shapes: HashMap<Name, Option<Shape>>,
    pub(super) written: HashSet<Name>,
    pub(super) table_types: HashMap<Name, [DType; 2]>,
    /// Keys and values. Integer keys are sorted.
    pub(super) tables: HashMap<Name, [Tensor; 2]>,
    /// The keys and values of each TFLite table, which may hold row numbers in place of values.
    pub(super) emitted_tables: HashMap<Name, [Tensor; 2]>,
    pub(super) assets: IndexMap<Bytes, Asset>,
    /// Why an initializer could not set a resource. It matters only if a signature uses that one.
    failures: HashMap<Name, Diagnostic>,
}

impl Resources {
    pub fn new(module: &Module) -> Self {
        let values = module.variables.iter().map(|(name, value)| (name.clone(), value.clone()));
        Self { values: values.collect(), assets: module.assets.clone(), ..Self::default() }
    }

    pub fn written_count(&self) -> usize {
        self.written.len()
    }

    /// Records that an initializer failed on this operand, if it is a variable or a table.
    pub fn record_failure(&mut self, operand: &Fact, reason: &Diagnostic) {
        if let Known::Variable(name) | Known::Table(name) = &operand.known {
            self.failures.entry(name.clone()).or_insert_with(|| reason.clone());
        }
    }

    /// What `contents` holds for a resource once the model is loaded.
    pub(super) fn loaded<'a, T>(
        &self,
        contents: &'a HashMap<Name, T>,
        name: &Name,
    ) -> Result<&'a T> {
        match (self.failures.get(name), contents.get(name)) {
            (Some(reason), _) => Err(reason.clone().within(format!("`{name}` cannot be filled"))),
            (_, Some(value)) => Ok(value),
            _ => Err(error!(InvalidModel, "`{name}` has no saved value and no initializer")),
        }
    }

    /// The graph that fills the variables and tables which `graphs` use, if there are any.
    pub fn initializer<'a>(
        &self,
        graphs: impl Iterator<Item = &'a Graph>,
    ) -> Result<Option<Graph>> {
        let mut b = Builder::default();
        let mut done = IndexSet::new();
        let mut handles = Vec::new();
        for graph in graphs {
            graph.walk(&mut |_, node| {
                let table = || node.op.get().map(|table: &Hashtable| &table.name);
                let name = node.op.get().map(|variable: &VarHandle| &variable.name).or_else(table);
                handles.extend(name.filter(|&name| done.insert(name)).map(|name| (name, node)));
            });
        }
        for (name, node) in handles {
            b.origin = node.origin.clone();
            let handle = b.push(node.op.clone(), &[])?;
            match self.emitted_tables.get(name).filter(|_| node.op.is::<Hashtable>()) {
                Some(contents) => {
                    let [keys, values] = contents.clone().map(|tensor| b.constant(tensor));
                    b.push_many(HashtableImport, &[handle, keys, values])?;
                }
                None => self.assign_first_value(&mut b, name, handle)?,
            }
        }
        Ok(Some(b.finish(Vec::new())).filter(|graph| !graph.nodes.is_empty()))
    }
}
