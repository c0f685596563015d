//! Resource variables. Those that no signature writes are constants.

use super::{Resources, reads, writes};
use crate::frontend::lower::tensorflow::array::SCATTERED_INFINITY;
use crate::frontend::lower::tensorflow::array::scatter::Scatters;
use crate::frontend::lower::tensorflow::{Args, SourceOp};
use crate::ir::build::{Arithmetic, Casts, Fills, Gathers, Reshapes, Sizes};
use crate::ir::operators::{AssignVariable, Binary, ReadVariable, Reduction, Unary, VarHandle};
use crate::ir::source::Name;
use crate::ir::{
    Builder, DType, Dim, Fact, Known, Shape, Tensor, Value, fixed_dims, resolve_axis, shape_of,
};
use crate::support::diagnostic::{Result, bail, ensure, error};

pub const ENTRIES: &[SourceOp] = &[
    reads("VarHandleOp", handle),
    reads("ReadVariableOp", |b, r, node| Ok(vec![r.read(b, node.operands::<1>()?[0])?])),
    reads("VariableShape", shape),
    reads("VarIsInitializedOp", is_initialized),
    reads("ResourceGather", gather),
    reads("ResourceGatherNd", gather_nd),
    writes("AssignVariableOp", assign),
    writes("AssignAddVariableOp", |b, r, node| update(b, r, node, Binary::Add)),
    writes("AssignSubVariableOp", |b, r, node| update(b, r, node, Binary::Sub)),
    writes("ResourceScatterUpdate", |b, r, node| scatter_rows(b, r, node, Scatter::Set)),
    writes("ResourceScatterAdd", |b, r, node| scatter_rows(b, r, node, Scatter::Add)),
    writes("ResourceScatterSub", |b, r, node| scatter_rows(b, r, node, Scatter::Sub)),
    writes("ResourceScatterMax", |b, r, node| scatter_rows(b, r, node, Scatter::Max))
        .note(SCATTERED_INFINITY),
    writes("ResourceScatterMin", |b, r, node| scatter_rows(b, r, node, Scatter::Min))
        .note(SCATTERED_INFINITY),
    writes("ResourceScatterNdUpdate", |b, r, node| scatter_nd(b, r, node, Scatter::Set)),
    writes("ResourceScatterNdAdd", |b, r, node| scatter_nd(b, r, node, Scatter::Add)),
    writes("ResourceScatterNdSub", |b, r, node| scatter_nd(b, r, node, Scatter::Sub)),
    writes("ResourceScatterNdMax", |b, r, node| scatter_nd(b, r, node, Scatter::Max))
        .note(SCATTERED_INFINITY),
    writes("ResourceScatterNdMin", |b, r, node| scatter_nd(b, r, node, Scatter::Min))
        .note(SCATTERED_INFINITY),
    writes("ResourceStridedSliceAssign", assign_slice),
];

fn name_of(b: &Builder, handle: Value) -> Result<Name> {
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
    pub(super) fn assign_first_value(
        &self,
        b: &mut Builder,
        name: &Name,
        handle: Value,
    ) -> Result<()> {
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

    pub(super) fn read(&mut self, b: &mut Builder, handle: Value) -> Result<Value> {
        let name = name_of(b, handle)?;
        if !self.written.contains(&name) {
            let value = self.loaded(&self.values, &name)?.clone().load_if_small()?;
            self.values.insert(name, value.clone());
            return Ok(b.constant(value));
        }
        let fact = self.mutable_fact(&name)?;
        let handle = b.push(VarHandle { name }, &[])?;
        b.push_as(ReadVariable { dtype: fact.dtype }, &[handle], fact)
    }

    pub(super) fn write(
        &mut self,
        b: &mut Builder,
        handle: Value,
        value: Value,
    ) -> Result<Vec<Value>> {
        let name = name_of(b, handle)?;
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

fn handle(b: &mut Builder, resources: &mut Resources, node: &Args) -> Result<Vec<Value>> {
    let name: Name = node.attrs.get::<&str>("shared_name")?.into();
    if let Some(shape) = node.attrs.optional::<Option<Shape>>("shape")? {
        resources.declared_shapes.insert(name.clone(), shape);
    }
    Ok(vec![b.value(Fact::handle(DType::Resource, Known::Variable(name)))])
}

fn shape(b: &mut Builder, resources: &mut Resources, node: &Args) -> Result<Vec<Value>> {
    let value = resources.read(b, node.operands::<1>()?[0])?;
    let shape = b.shape_tensor(value)?;
    Ok(vec![b.cast(shape, node.attrs.get_or("out_type", DType::I32)?)?])
}

fn is_initialized(b: &mut Builder, resources: &mut Resources, node: &Args) -> Result<Vec<Value>> {
    let name = name_of(b, node.operands::<1>()?[0])?;
    Ok(vec![b.scalar(DType::Bool, resources.values.contains_key(&name).into())?])
}

fn gather(b: &mut Builder, resources: &mut Resources, node: &Args) -> Result<Vec<Value>> {
    let [handle, indices] = node.operands()?;
    let table = resources.read(b, handle)?;
    let batch_dims = node.attrs.get_or("batch_dims", 0)?;
    let batch_dims = if batch_dims < 0 { batch_dims + b.rank(indices) as i64 } else { batch_dims };
    let axis = resolve_axis(batch_dims, b.rank(table))?;
    Ok(vec![b.gather(table, indices, axis, axis)?])
}

fn gather_nd(b: &mut Builder, resources: &mut Resources, node: &Args) -> Result<Vec<Value>> {
    let [handle, indices] = node.operands()?;
    let table = resources.read(b, handle)?;
    Ok(vec![b.gather_nd(table, indices)?])
}

fn assign(b: &mut Builder, resources: &mut Resources, node: &Args) -> Result<Vec<Value>> {
    let [handle, value] = node.operands()?;
    resources.write(b, handle, value)
}

fn assign_slice(b: &mut Builder, resources: &mut Resources, node: &Args) -> Result<Vec<Value>> {
    let [handle, begin, end, strides, update] = node.operands()?;
    let old = resources.read(b, handle)?;
    let new = b.assign_subscript(old, [begin, end, strides], node.attrs, update)?;
    resources.write(b, handle, new)
}

fn update(
    b: &mut Builder,
    resources: &mut Resources,
    node: &Args,
    op: Binary,
) -> Result<Vec<Value>> {
    let [handle, operand] = node.operands()?;
    let old = resources.read(b, handle)?;
    let new = b.binary(op, old, operand)?;
    resources.write(b, handle, new)
}

#[derive(Clone, Copy)]
enum Scatter {
    Set,
    Add,
    Sub,
    Max,
    Min,
}

impl Scatter {
    fn apply(self, b: &mut Builder, old: Value, indices: Value, updates: Value) -> Result<Value> {
        match self {
            Self::Set => b.tensor_scatter_update(old, indices, updates),
            Self::Add => b.tensor_scatter_add(old, indices, updates),
            Self::Max => b.scatter_extremum(Reduction::Max, [old, indices, updates]),
            Self::Min => b.scatter_extremum(Reduction::Min, [old, indices, updates]),
            Self::Sub => {
                let negated = b.unary(Unary::Neg, updates)?;
                b.tensor_scatter_add(old, indices, negated)
            }
        }
    }
}

fn scatter_rows(
    b: &mut Builder,
    resources: &mut Resources,
    node: &Args,
    how: Scatter,
) -> Result<Vec<Value>> {
    let [handle, indices, updates] = node.operands()?;
    let old = resources.read(b, handle)?;
    let row = b.shape(old).split_off(b.rank(old).min(1));
    // One scalar may stand for all updates.
    let shape = b.dims_vector(&[b.shape(indices), row].concat())?;
    let updates = b.broadcast_to(updates, shape)?;
    let indices = b.expand_dims(indices, b.rank(indices))?;
    let new = how.apply(b, old, indices, updates)?;
    resources.write(b, handle, new)
}

fn scatter_nd(
    b: &mut Builder,
    resources: &mut Resources,
    node: &Args,
    how: Scatter,
) -> Result<Vec<Value>> {
    let [handle, indices, updates] = node.operands()?;
    let old = resources.read(b, handle)?;
    let new = how.apply(b, old, indices, updates)?;
    resources.write(b, handle, new)
}
