//! The TensorList ops, which `tf.TensorArray`, `tf.map_fn` and recurrent layers are made of.

use crate::frontend::lower::list::{ListValues, Stack};
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::frontend::lower::tensorflow::array::scatter::Scatters;
use crate::ir::build::{
    Arithmetic, Casts, Fills, Gathers, Lists, Pads, Reductions, Reshapes, Sizes, Slices,
};
use crate::ir::operators::{Binary, CountUp, Reduction, Where, WriteRows};
use crate::ir::{Builder, DType, Dim, List, Shape, Value, shape_of};
use crate::support::diagnostic::{Result, bail, ensure, error};

pub const ENTRIES: &[SourceOp] = &[
    op("TensorListReserve", reserve),
    op("EmptyTensorList", empty),
    op("TensorListFromTensor", from_tensor),
    op("TensorListSplit", split).note("The lengths must be constant and equal."),
    op("TensorListScatter", scatter),
    op("TensorListScatterV2", scatter),
    op("TensorListScatterIntoExistingList", scatter_into).taking_anything(),
    op("TensorListSetItem", set_item).taking_anything(),
    op("TensorListPushBack", push_back).taking_anything(),
    multi("TensorListPopBack", pop_back).outputs(&["output_handle", "tensor"]).taking_anything(),
    op("TensorListResize", resize).taking_anything(),
    op("TensorListGetItem", get_item).taking_anything(),
    op("TensorListGather", gather).taking_anything(),
    op("TensorListStack", stack).taking_anything(),
    multi("TensorListConcat", concat).outputs(&["tensor", "lengths"]).taking_anything(),
    multi("TensorListConcatV2", concat).outputs(&["tensor", "lengths"]).taking_anything(),
    op("TensorListLength", length).taking_anything(),
    op("TensorListElementShape", element_shape)
        .taking_anything()
        .note("Gives the elements' real sizes, also where TensorFlow gives -1."),
];

/// What an `element_shape` operand says: a scalar is an unknown rank, and -1 an unknown size.
fn declared_element(b: &Builder, shape: Value) -> Option<Shape> {
    let sizes = b.elements(shape).filter(|_| b.rank(shape) == 1)?;
    Some(sizes.into_iter().map(|size| if size.is(-1) { Dim::Unknown } else { size }).collect())
}

fn data(b: &Builder, value: Value, role: &str, least_rank: usize) -> Result<Value> {
    let fact = b.fact(value);
    let usable = fact.dtype.is_data() && fact.rank().is_some_and(|rank| rank >= least_rank);
    ensure!(usable, UnsupportedUse, "{role} cannot be {fact}");
    Ok(value)
}

fn index(b: &mut Builder, value: Value, role: &str) -> Result<Value> {
    ensure!(b.dtype(value).is_index(), InvalidModel, "{role} must be an integer");
    let value = b.reshape_to(data(b, value, role, 0)?, &[])?;
    b.cast(value, DType::I32)
}

fn blank(b: &mut Builder, node: &Args, shape: Value, length: Value) -> Result<Value> {
    let (dtype, element) = (node.attrs.get("element_dtype")?, declared_element(b, shape));
    Ok(b.list_value(List::Blank { dtype, element, length }))
}

/// The list, to be read. If it is blank, the shape of its zeros must be declared somewhere.
fn readable(b: &mut Builder, list: Value, shape: Option<Value>) -> Result<Stack> {
    match b.list(list)? {
        List::Stacked { rows, sizes } => Ok(Stack { rows, sizes }),
        List::Blank { dtype, element, length } => {
            let nameable = |shape: &Shape| {
                shape.iter().all(|&dim| dim.fixed().is_some() || b.symbol_axis(dim).is_some())
            };
            let declared = [element, shape.and_then(|shape| declared_element(b, shape))];
            let element = declared.into_iter().flatten().find(nameable).ok_or_else(|| {
                error!(UnsupportedUse, "the list is read before a write shows its element shape")
                    .with_help("give the TensorArray a full element_shape")
            })?;
            Ok(Stack { rows: b.blank_rows(dtype, length, &element)?, sizes: None })
        }
    }
}

/// The list, to be written with the rows of `items`, which give a blank one its element shape.
fn writable(b: &mut Builder, list: Value, items: Value) -> Result<Stack> {
    match b.list(list)? {
        List::Stacked { rows, sizes } => Ok(Stack { rows, sizes }),
        List::Blank { dtype, length, .. } => {
            Ok(Stack { rows: b.blank_rows(dtype, length, &b.shape(items)[1..])?, sizes: None })
        }
    }
}

/// Applies to the rows and their sizes alike something that changes only the first axis.
fn rearrange(
    b: &mut Builder,
    list: Stack,
    change: impl Fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Stack> {
    let sizes = list.sizes.map(|sizes| change(b, sizes)).transpose()?;
    Ok(Stack { rows: change(b, list.rows)?, sizes })
}

fn reserve(b: &mut Builder, node: &Args) -> Result<Value> {
    let [shape, length] = node.operands()?;
    let length = index(b, length, "the length")?;
    blank(b, node, shape, length)
}

fn empty(b: &mut Builder, node: &Args) -> Result<Value> {
    let [shape, _capacity] = node.operands()?;
    let length = b.int(0);
    blank(b, node, shape, length)
}

fn from_tensor(b: &mut Builder, node: &Args) -> Result<Value> {
    let [rows, _shape] = node.operands()?;
    Ok(b.stack_value(Stack { rows: data(b, rows, "the tensor", 1)?, sizes: None }))
}

fn split(b: &mut Builder, node: &Args) -> Result<Value> {
    let [tensor, _shape, lengths] = node.operands()?;
    let lengths = b.const_ints(lengths, "the lengths")?;
    let each = lengths.first().copied().unwrap_or_default();
    ensure!(lengths.iter().all(|&n| n == each), UnsupportedUse, "the lengths must be equal");
    let mut shape = b.shape(data(b, tensor, "the tensor", 1)?);
    shape.splice(..1, shape_of(&[lengths.len() as i64, each]));
    let rows = b.reshape_to(tensor, &shape)?;
    Ok(b.stack_value(Stack { rows, sizes: None }))
}

fn scatter(b: &mut Builder, node: &Args) -> Result<Value> {
    let [items, indices, shape, ref length @ ..] = *node.inputs else {
        bail!(InvalidModel, "takes at least 3 operands");
    };
    let zero = b.int(0);
    let length = length.first().map_or(Ok(zero), |&length| index(b, length, "the length"))?;
    let length = b.binary(Binary::Maximum, length, zero)?;
    let list = blank(b, node, shape, length)?;
    scatter_items(b, list, items, indices)
}

fn scatter_into(b: &mut Builder, node: &Args) -> Result<Value> {
    let [list, items, indices] = node.operands()?;
    scatter_items(b, list, items, indices)
}

fn scatter_items(b: &mut Builder, list: Value, items: Value, indices: Value) -> Result<Value> {
    let items = data(b, items, "the items", 1)?;
    let [count] = b.shape_of_rank(indices, "the indices")?;
    let list = writable(b, list, items)?;
    let (zero, one) = (b.int(0), b.int(1));
    if counts_up(b, indices) {
        let length = b.shape(list.rows)[0];
        if length == count || length.is(0) {
            return Ok(b.stack_value(Stack { rows: items, sizes: None }));
        }
        let count = b.dim(items, 0)?;
        let list = rearrange(b, list, |b, rows| b.lengthen_rows(rows, count))?;
        let list = b.write_items(list, items, zero, WriteRows { lengthens: false })?;
        return Ok(b.stack_value(list));
    }
    let mut elements = std::iter::zip(b.shape(list.rows), b.shape(items)).skip(1);
    let uniform = list.sizes.is_none() && elements.all(|(a, b)| a == b);
    ensure!(uniform, UnsupportedUse, "the items and the list must have one known element shape");
    let last = b.reduce(Reduction::Max, indices, &[0], false)?;
    let needed = b.add(last, one)?;
    let rows = b.lengthen_rows(list.rows, needed)?;
    let indices = b.expand_dims(indices, 1)?;
    let rows = b.tensor_scatter_update(rows, indices, items)?;
    Ok(b.stack_value(Stack { rows, sizes: None }))
}

/// Whether the vector is 0, 1, 2 and so on, as when a TensorArray is stacked or unstacked.
fn counts_up(b: &Builder, indices: Value) -> bool {
    let is = |value, number| b.uniform(value) == Some(number);
    match (b.ints(indices), b.producer(indices)) {
        (Some(indices), _) => indices.iter().copied().eq(0..indices.len() as i64),
        (_, Some(node)) => node.op == CountUp && is(node.inputs[0], 0.0) && is(node.inputs[2], 1.0),
        _ => false,
    }
}

fn set_item(b: &mut Builder, node: &Args) -> Result<Value> {
    let [list, position, item] = node.operands()?;
    let position = index(b, position, "the index")?;
    let items = b.expand_dims(data(b, item, "the item", 0)?, 0)?;
    let list = writable(b, list, items)?;
    let lengthens = node.attrs.get_or("resize_if_index_out_of_bounds", false)?;
    if let (Some(at), Dim::Fixed(length)) = (b.uniform(position), b.shape(list.rows)[0]) {
        let inside = at >= 0.0 && (lengthens || at < length as f64);
        ensure!(inside, InvalidModel, "index {at} is outside a list of {length} elements");
    }
    let list = b.write_items(list, items, position, WriteRows { lengthens })?;
    Ok(b.stack_value(list))
}

fn push_back(b: &mut Builder, node: &Args) -> Result<Value> {
    let [list, item] = node.operands()?;
    let items = b.expand_dims(data(b, item, "the item", 0)?, 0)?;
    let list = writable(b, list, items)?;
    let list = b.append_items(list, items)?;
    Ok(b.stack_value(list))
}

fn pop_back(b: &mut Builder, node: &Args) -> Result<Vec<Value>> {
    let [list, shape] = node.operands()?;
    let list = readable(b, list, Some(shape))?;
    let last = rearrange(b, list, |b, rows| b.index_axis(rows, 0, -1))?;
    let rest = rearrange(b, list, |b, rows| b.slice_axis(rows, 0, 0, Some(-1)))?;
    Ok(vec![b.stack_value(rest), unpadded_item(b, last)?])
}

fn resize(b: &mut Builder, node: &Args) -> Result<Value> {
    let [list, length] = node.operands()?;
    let length = index(b, length, "the length")?;
    let list = match b.list(list)? {
        List::Blank { dtype, element, .. } => {
            return Ok(b.list_value(List::Blank { dtype, element, length }));
        }
        List::Stacked { rows, sizes } => Stack { rows, sizes },
    };
    let list = rearrange(b, list, |b, rows| {
        let rows = b.lengthen_rows(rows, length)?;
        b.first_rows(rows, length)
    })?;
    Ok(b.stack_value(list))
}

fn get_item(b: &mut Builder, node: &Args) -> Result<Value> {
    let [list, position, shape] = node.operands()?;
    let position = index(b, position, "the index")?;
    let list = readable(b, list, Some(shape))?;
    let item = rearrange(b, list, |b, rows| b.gather(rows, position, 0, 0))?;
    let item = unpadded_item(b, item)?;
    declared(b, item, shape, &[])
}

fn unpadded_item(b: &mut Builder, item: Stack) -> Result<Value> {
    item.sizes.map_or(Ok(item.rows), |sizes| b.crop(item.rows, sizes))
}

/// The elements as one tensor. TensorFlow requires them to have one shape.
fn unpadded_rows(b: &mut Builder, list: Stack) -> Result<Value> {
    let Some(sizes) = list.sizes else { return Ok(list.rows) };
    // A row of zeros gives an empty list a maximum too.
    let sizes = b.pad(sizes, &[[0, 1], [0, 0]], None)?;
    let largest = b.reduce(Reduction::Max, sizes, &[0], false)?;
    b.crop(list.rows, largest)
}

/// `x`, with the fixed sizes of the `element_shape` operand, which cropping hides from inference.
fn declared(b: &mut Builder, x: Value, shape: Value, leading: &[Dim]) -> Result<Value> {
    let found = b.shape(x);
    let declared = [leading, &declared_element(b, shape).unwrap_or_default()].concat();
    if declared.len() != found.len() {
        return Ok(x);
    }
    b.narrow_shape(x, found.iter().zip(declared).map(|(a, b)| a.meet(b).unwrap_or(*a)).collect())
}

fn gather(b: &mut Builder, node: &Args) -> Result<Value> {
    let [list, indices, shape] = node.operands()?;
    let [count] = b.shape_of_rank(indices, "the indices")?;
    let mut list = readable(b, list, Some(shape))?;
    if !counts_up(b, indices) || count != b.shape(list.rows)[0] {
        list = rearrange(b, list, |b, rows| b.gather(rows, indices, 0, 0))?;
    }
    let rows = unpadded_rows(b, list)?;
    declared(b, rows, shape, &[count])
}

fn stack(b: &mut Builder, node: &Args) -> Result<Value> {
    let [list, shape] = node.operands()?;
    let list = readable(b, list, Some(shape))?;
    let count = Some(node.attrs.get_or("num_elements", -1)?).filter(|&count| count >= 0);
    let rows = unpadded_rows(b, list)?;
    declared(b, rows, shape, &[count.into()])
}

fn concat(b: &mut Builder, node: &Args) -> Result<Vec<Value>> {
    let list = *node.inputs.first().ok_or_else(|| error!(InvalidModel, "takes a list"))?;
    let list = readable(b, list, node.inputs.get(1).copied())?;
    let rows = unpadded_rows(b, list)?;
    let shape = b.shape(data(b, rows, "the stacked list", 2)?);
    let sizes = list.sizes.map_or_else(|| b.full_sizes(rows), Ok)?;
    let lengths = b.index_axis(sizes, 1, 0)?;
    let mut joined = b.reshape_to(rows, &[&[shape[0] * shape[1]], &shape[2..]].concat())?;
    if list.sizes.is_some() {
        let (zero, one, longest) = (b.int(0), b.int(1), b.dim(rows, 1)?);
        let offsets = b.range(zero, longest, one)?;
        let limits = b.expand_dims(lengths, 1)?;
        let real = b.binary(Binary::Less, offsets, limits)?;
        let real = b.reshape_to(real, &[Dim::Unknown])?;
        let kept = b.push(Where, &[real])?;
        let kept = b.squeeze(kept, &[1])?;
        joined = b.gather(joined, kept, 0, 0)?;
    }
    if let Some(&shape) = node.inputs.get(1)
        && let Some([_, trailing @ ..]) = declared_element(b, shape).as_deref()
        && trailing.len() + 1 == b.rank(joined)
    {
        let found = b.shape(joined);
        let merged = found[1..].iter().zip(trailing).map(|(a, b)| a.meet(*b).unwrap_or(*a));
        joined = b.narrow_shape(joined, std::iter::once(found[0]).chain(merged).collect())?;
    }
    Ok(vec![joined, b.cast(lengths, DType::I64)?])
}

fn length(b: &mut Builder, node: &Args) -> Result<Value> {
    match b.list(node.operands::<1>()?[0])? {
        List::Blank { length, .. } => Ok(length),
        List::Stacked { rows, .. } => b.dim(rows, 0),
    }
}

fn element_shape(b: &mut Builder, node: &Args) -> Result<Value> {
    let shape = match b.list(node.operands::<1>()?[0])? {
        List::Blank { element: None, .. } => b.int(-1),
        List::Blank { element: Some(shape), .. } => {
            b.int_vector(&shape.iter().map(|dim| dim.fixed().unwrap_or(-1)).collect::<Vec<_>>())
        }
        List::Stacked { rows, .. } => b.dims_vector(&b.shape(rows)[1..])?,
    };
    b.cast(shape, node.attrs.get("shape_type")?)
}
