//! TF1's TensorArrays to TensorLists.
//!
//! Each op on an array takes a handle, and a dummy "flow" value that orders it after the last write.
//! The list takes the place of the flow value, and so passes through loops and branches as that did.

use std::collections::HashSet;

use super::unsorted::{Graph, first_result, forwards, producer};
use crate::ir::source::{Attr, Edge};
use crate::ir::{DType, Shape, Tensor};
use crate::support::diagnostic::{Result, bail};

const ARRAY: &str = "TensorArrayV3";

pub fn rewrite(graph: &mut Graph) -> Result<()> {
    if !graph.nodes.iter().any(|node| &*node.op == ARRAY) {
        return Ok(());
    }
    let order = graph.order()?;
    let arrays = graph.origins(&order, |op| op == ARRAY, forwards);
    let inputs = order.iter().flat_map(|&node| &graph.nodes[node].inputs).chain(&graph.returns);
    let used: HashSet<usize> = inputs.copied().filter_map(producer).collect();
    // Backwards, so that an array's attributes are still there when its users need them.
    for &index in order.iter().rev() {
        let node = &graph.nodes[index];
        let array = node.inputs.first().and_then(|&handle| arrays[producer(handle)?]);
        let done = match array {
            _ if &*node.op == ARRAY => create(graph, index),
            Some(array) => operate(graph, index, array, used.contains(&index)),
            None => Ok(()),
        };
        done.map_err(graph.at(index))?;
    }
    Ok(())
}

/// The node keeps its two results. Nothing reads the handle any more, so any value does for it.
fn create(graph: &mut Graph, index: usize) -> Result<()> {
    let [size] = graph.nodes[index].inputs[..] else { bail!(InvalidModel, "it takes one operand") };
    let dtype = graph.nodes[index].attrs.get::<DType>("dtype")?;
    let shape = element_shape(graph, index)?;
    graph.rewrite(index, "TensorListReserve", vec![shape, size]);
    graph.nodes[index].attrs.set("element_dtype", Attr::Type(dtype));
    let list = first_result(graph.split_off(index));
    graph.rewrite(index, "IdentityN", vec![size, list]);
    Ok(())
}

fn operate(graph: &mut Graph, index: usize, array: usize, is_used: bool) -> Result<()> {
    let dtype = graph.nodes[array].attrs.get::<DType>("dtype")?;
    let grows = graph.nodes[array].attrs.get_or("dynamic_size", false)?;
    let (op, operands) = (graph.nodes[index].op.clone(), graph.nodes[index].inputs.clone());
    let (op, inputs) = match (&*op, &operands[1..]) {
        ("TensorArrayWriteV3" | "TensorArrayScatterV3" | "TensorArraySplitV3", _) if !is_used => {
            bail!(UnsupportedUse, "the TensorArray that this write returns must be used")
        }
        ("TensorArrayWriteV3", &[at, item, list]) => ("TensorListSetItem", vec![list, at, item]),
        ("TensorArrayScatterV3", &[at, items, list]) => {
            ("TensorListScatterIntoExistingList", vec![list, items, at])
        }
        ("TensorArraySplitV3", &[items, lengths, _]) => {
            ("TensorListSplit", vec![items, element_shape(graph, array)?, lengths])
        }
        ("TensorArrayReadV3", &[at, list]) => {
            ("TensorListGetItem", vec![list, at, element_shape(graph, array)?])
        }
        ("TensorArrayGatherV3", &[at, list]) => {
            let declared = graph.nodes[index].attrs.get_or("element_shape", None::<Shape>)?;
            let shape = element_shape(graph, if declared.is_some() { index } else { array })?;
            ("TensorListGather", vec![list, at, shape])
        }
        ("TensorArrayConcatV3", &[list]) => ("TensorListConcat", vec![list]),
        ("TensorArraySizeV3", &[list]) => ("TensorListLength", vec![list]),
        ("TensorArrayCloseV3", []) => ("NoOp", Vec::new()),
        _ => return Ok(()),
    };
    graph.rewrite(index, op, inputs);
    let attrs = &mut graph.nodes[index].attrs;
    attrs.set("element_dtype", Attr::Type(dtype));
    attrs.set("resize_if_index_out_of_bounds", Attr::Bool(grows));
    Ok(())
}

/// A node's attribute `element_shape` as the operand that list ops take, with -1 for the unknown.
fn element_shape(graph: &mut Graph, index: usize) -> Result<Edge> {
    let node = &graph.nodes[index];
    let value = match node.attrs.get_or("element_shape", None::<Shape>)? {
        None => Tensor::from_i32s(&[], &[-1]),
        Some(shape) => {
            let sizes: Vec<i64> = shape.iter().map(|dim| dim.fixed().unwrap_or(-1)).collect();
            Tensor::from_i32s(&[sizes.len() as i64], &sizes)
        }
    };
    let constant = super::constant(node.name.clone(), value);
    Ok(first_result(graph.push(constant, Vec::new())))
}
