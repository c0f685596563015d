//! Resource variables. Those that no signature writes are constants.

use crate::frontend::lower::resources::{Resources, variable_name};
use crate::frontend::lower::source_op::{Args, SourceOp, reads, writes};
use crate::frontend::lower::tensorflow::array::SCATTERED_INFINITY;
use crate::frontend::lower::tensorflow::array::scatter::Scatters;
use crate::ir::build::{Arithmetic, Casts, Fills, Gathers, Reshapes, Sizes};
use crate::ir::operators::{Binary, Reduction, Unary};
use crate::ir::source::Name;
use crate::ir::{Builder, DType, Fact, Known, Shape, Value, resolve_axis};
use crate::support::diagnostic::Result;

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
    let name = variable_name(b, node.operands::<1>()?[0])?;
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
