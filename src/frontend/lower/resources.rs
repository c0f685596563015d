//! What lowering knows about variables and tables.
//!
//! A variable is a constant until some signature is seen to write it. Lowering then starts over, so
//! that earlier reads see the write too. Initializers run at conversion: their writes change what
//! variables and tables start with, and leave no operator behind.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use indexmap::{IndexMap, IndexSet};

use crate::ir::build::Reshapes;
use crate::ir::operators::{AssignVariable, Hashtable, HashtableImport, ReadVariable, VarHandle};
use crate::ir::source::{Asset, Module, Name};
use crate::ir::{
    Builder, DType, Dim, Fact, Graph, Known, Shape, Tensor, Value, fixed_dims, shape_of,
};
use crate::support::diagnostic::{Diagnostic, Result, bail, ensure, error};

#[derive(Default)]
pub struct Resources {
    /// Set while an initializer's own nodes are lowered.
    pub initializing: bool,
    pub values: HashMap<Name, Tensor>,
    pub declared_shapes: HashMap<Name, Option<Shape>>,
    written: HashSet<Name>,
    pub table_types: HashMap<Name, [DType; 2]>,
    /// Keys and values. Integer keys are sorted.
    pub tables: HashMap<Name, [Tensor; 2]>,
    /// The keys and values of each TFLite table, which may hold row numbers in place of values.
    pub emitted_tables: HashMap<Name, [Tensor; 2]>,
    pub assets: IndexMap<Bytes, Asset>,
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
    pub fn loaded<'a, T>(&self, contents: &'a HashMap<Name, T>, name: &Name) -> Result<&'a T> {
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

pub fn variable_name(b: &Builder, handle: Value) -> Result<Name> {
    match &b.fact(handle).known {
        Known::Variable(name) => Ok(name.clone()),
        _ => bail!(UnsupportedUse, "which variable it uses must be known at conversion"),
    }
}

impl Resources {
    /// Runs `compute` on `args` and on new variables of these shapes, which start as zeros. It gives
    /// their next values after its results.
    pub fn with_state(
        &mut self,
        b: &mut Builder,
        shapes: &[[i64; 2]],
        args: &[Value],
        compute: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let (mut args, mut handles) = (args.to_vec(), Vec::new());
        for shape in shapes {
            // No name in a TensorFlow graph has a space.
            let name: Name = format!("cell state {}", self.values.len()).into();
            self.values.insert(name.clone(), Tensor::zeros(DType::F32, shape)?);
            let handle = b.push(VarHandle { name }, &[])?;
            args.push(b.push_as(
                ReadVariable { dtype: DType::F32 },
                &[handle],
                Fact::new(DType::F32, shape_of(shape)),
            )?);
            handles.push(handle);
        }
        let mut results = compute(b, &args)?;
        for (handle, next) in
            handles.into_iter().zip(results.split_off(results.len() - shapes.len()))
        {
            b.push_many(AssignVariable { resizable: false }, &[handle, next])?;
        }
        Ok(results)
    }

    /// What the initializer does for a written variable.
    fn assign_first_value(&self, b: &mut Builder, name: &Name, handle: Value) -> Result<()> {
        let value = b.constant(self.loaded(&self.values, name)?.clone());
        let resizable = fixed_dims(self.mutable_fact(name)?.dims()).is_none();
        b.push_many(AssignVariable { resizable }, &[handle, value]).map(drop)
    }

    /// The type and shape of every value that a written variable can hold.
    fn mutable_fact(&self, name: &Name) -> Result<Fact> {
        let initial = self.loaded(&self.values, name)?;
        ensure!(
            initial.dtype() != DType::String,
            UnsupportedUse,
            "a string variable cannot change"
        );
        let rank = initial.shape().len();
        let shape = match self.declared_shapes.get(name) {
            None => shape_of(initial.shape()),
            Some(Some(shape)) if shape.len() == rank => shape.clone(),
            Some(_) => vec![Dim::Unknown; rank],
        };
        Ok(Fact::new(initial.dtype(), shape))
    }

    pub fn read(&mut self, b: &mut Builder, handle: Value) -> Result<Value> {
        let name = variable_name(b, handle)?;
        if !self.written.contains(&name) {
            let value = self.loaded(&self.values, &name)?.clone().load_if_small()?;
            self.values.insert(name, value.clone());
            return Ok(b.constant(value));
        }
        let fact = self.mutable_fact(&name)?;
        let handle = b.push(VarHandle { name }, &[])?;
        b.push_as(ReadVariable { dtype: fact.dtype }, &[handle], fact)
    }

    pub fn write(&mut self, b: &mut Builder, handle: Value, value: Value) -> Result<Vec<Value>> {
        let name = variable_name(b, handle)?;
        if self.initializing {
            let unknown = || error!(UnsupportedUse, "an initial value must be a constant");
            self.values.insert(name, b.tensor(value).ok_or_else(unknown)?.clone());
            return Ok(Vec::new());
        }
        self.written.insert(name.clone());
        let (held, given) = (self.mutable_fact(&name)?, b.fact(value));
        let mut sizes = held.dims().iter().zip(given.dims());
        let fits = held.dtype == given.dtype
            && held.rank() == given.rank()
            && sizes.all(|(a, b)| a.may_equal(*b));
        ensure!(fits, UnsupportedUse, "variable `{name}` holds {held} and is given {given}");
        let shape = held.dims().iter().zip(given.dims()).filter_map(|(a, b)| b.meet(*a)).collect();
        let value = b.narrow_shape(value, shape)?;

        let handle = b.push(VarHandle { name }, &[])?;
        b.push_many(
            AssignVariable { resizable: fixed_dims(held.dims()).is_none() },
            &[handle, value],
        )
    }
}
