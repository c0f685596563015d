//! Stores weights as float16 or int8. Inputs, outputs, biases and state stay float32.
//!
//! A kernel that can multiply by int8 weights is given them directly. For any other, an operator in
//! front of it expands the weights to float32.

mod weights;

use std::collections::HashMap;

use crate::diagnostic::{Origin, Result};
use crate::integer::Kept;
use crate::ir::tensor::Scales;
use crate::ir::{DType, Dim, Fact, Graph, Node, Op, Program, Role, Tensor, Value, shape_of};
use crate::operators::{
    BatchMatMul, Binary, Cast, Conv2d, DepthwiseConv2d, Dequantize, EmbeddingLookup,
    FullyConnected, Gather, Lstm,
};
use crate::options::Target;
use weights::{Form, Weights};

/// A layer with fewer weights than this is not worth the loss of precision.
const MIN_ELEMENTS: i64 = 1024;

/// A table with shorter rows is more likely to hold coordinates or labels than embeddings.
const MIN_EMBEDDING_WIDTH: i64 = 8;

/// The highest rank at which every runtime broadcasts a MUL.
const MAX_MUL_RANK: usize = 4;

/// How the weights are stored.
#[derive(Clone, Copy)]
pub enum Storage {
    Fp16,
    DynamicInt8,
}

pub fn narrow_weights(
    program: &mut Program,
    mode: Storage,
    target: Target,
    kept: &Kept,
) -> Result<()> {
    let mut weights = Weights::default();
    program
        .graphs_mut()
        .try_for_each(|graph| quantize_graph(graph, (mode, target), kept, &mut weights))
}

fn quantize_graph(
    graph: &mut Graph,
    mode: (Storage, Target),
    kept: &Kept,
    weights: &mut Weights,
) -> Result<()> {
    let nodes = std::mem::take(&mut graph.nodes);
    let mut rewriter = Narrowing { graph, weights, values: HashMap::new() };
    for mut node in nodes {
        for inner in node.op.subgraphs_mut() {
            quantize_graph(inner, mode, kept, rewriter.weights)?;
        }
        match kept.reason(&node) {
            Some(_) => rewriter.graph.nodes.push(node),
            None => rewriter.add(node, mode)?,
        }
    }
    Ok(())
}

/// How an op can use int8 weights.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Int8Use {
    /// It takes them, and quantizes its input as it runs.
    Hybrid,
    /// It picks rows, which can be expanded afterwards.
    Gather,
    Float,
}

/// The operands of a node that are weights, and the axis along which their scales may differ.
struct Layer {
    slots: Vec<usize>,
    axis: Option<usize>,
    kernel: Int8Use,
}

fn layer(graph: &Graph, node: &Node) -> Option<Layer> {
    let (op, x) = (&node.op, graph.facts(&node.inputs));
    let single = |slot, axis, kernel| Layer { slots: vec![slot], axis: Some(axis), kernel };
    if let Some(&BatchMatMul { adj_x, adj_y }) = op.get() {
        let [left, right] = x.first().map(|operand| operand.dims().len());
        return Some(match x[BatchMatMul::RIGHT].tensor() {
            Some(_) => single(BatchMatMul::RIGHT, right - 1 - usize::from(adj_y), Int8Use::Float),
            None => single(BatchMatMul::LEFT, left - 2 + usize::from(adj_x), Int8Use::Float),
        });
    }
    if *op == Gather::ROWS {
        let table = x[Gather::INPUT].tensor()?;
        let shallow = graph.fact(node.outputs[0]).dims().len() <= MAX_MUL_RANK;
        let layer =
            single(Gather::INPUT, 0, if shallow { Int8Use::Gather } else { Int8Use::Float });
        return (table.len() >= table.shape()[0] * MIN_EMBEDDING_WIDTH).then_some(layer);
    }
    let (slot, axis) = op.weights()?;
    if op.slot(Role::State).is_some() {
        // Diagonal recurrent weights stay float.
        let diagonal = op.is::<Lstm>() && Lstm::is_diagonal(x);
        let is_weights =
            |&slot: &usize| matches!(op.role(slot), Role::Weights(_)) && x.get(slot).is_some();
        let slots = (0..x.len())
            .filter(is_weights)
            .filter(|slot| !(diagonal && Lstm::RECURRENT_WEIGHTS.contains(slot)));
        return Some(Layer { slots: slots.collect(), axis: None, kernel: Int8Use::Hybrid });
    }
    // The hybrid kernels of the other convolutions are slower than the float ones, and less exact.
    let ungrouped = op.is::<Conv2d>() && x[Conv2d::INPUT].dims().last() == x[slot].dims().last();
    let is_hybrid = ungrouped || op.is::<FullyConnected>() || *op == EmbeddingLookup;
    Some(single(slot, axis, if is_hybrid { Int8Use::Hybrid } else { Int8Use::Float }))
}

/// The GPU reads int8 only in hybrid kernels, so a gather of rows becomes a lookup.
fn layer_on_gpu(graph: &Graph, node: &mut Node, mode: Storage) -> Option<Layer> {
    let (found, x) = (layer(graph, node)?, graph.facts(&node.inputs));
    match (mode, found.kernel) {
        // It would take the expanded filter for a computed one, which it cannot multiply out.
        (Storage::Fp16, _)
            if node.op.is::<DepthwiseConv2d>() && x[0].dims()[3] != x[1].dims()[3] =>
        {
            None
        }
        // It reads no float16 table.
        (Storage::Fp16, _) if node.op.is::<Gather>() || node.op == EmbeddingLookup => None,
        (Storage::Fp16, _) | (_, Int8Use::Hybrid) => Some(found),
        (_, Int8Use::Gather)
            if x[0].rank() == Some(2) && x[1].rank() == Some(1) && x[1].dtype == DType::I32 =>
        {
            node.op = EmbeddingLookup.into();
            node.inputs.swap(0, 1);
            layer(graph, node)
        }
        _ => None,
    }
}

/// The hybrid convolution of TensorFlow Lite 2.14 gives zeros if each channel lists the same scale.
fn with_equal_scales_merged(weights: Tensor) -> Tensor {
    match weights.scales().map(|scales| &scales.values[..]) {
        Some(&[first, ref others @ ..]) if others.iter().all(|&scale| scale == first) => {
            weights.with_scales(Scales { values: vec![first], axis: None, zero: 0 })
        }
        _ => weights,
    }
}

struct Narrowing<'a> {
    graph: &'a mut Graph,
    weights: &'a mut Weights,
    /// For each of the narrowed weights that this graph has expanded, the float32 value.
    values: HashMap<usize, Value>,
}

impl Narrowing<'_> {
    fn add(&mut self, mut node: Node, (mode, target): (Storage, Target)) -> Result<()> {
        let layer = match target {
            Target::Gpu => layer_on_gpu(self.graph, &mut node, mode),
            _ => layer(self.graph, &node),
        };
        if let Some(layer) = layer {
            let (form, kernel) = match mode {
                Storage::Fp16 => (Form::F16, Int8Use::Float),
                Storage::DynamicInt8 => (Form::I8 { axis: layer.axis }, layer.kernel),
            };
            for (slot, id) in self.narrowed(&node, &layer.slots, form)?.unwrap_or_default() {
                let tensor = self.weights.get(id).clone();
                match kernel {
                    Int8Use::Hybrid if node.op.is::<Conv2d>() => {
                        node.inputs[slot] = self.constant(with_equal_scales_merged(tensor))
                    }
                    Int8Use::Hybrid => node.inputs[slot] = self.constant(tensor),
                    Int8Use::Float => node.inputs[slot] = self.expanded(id, &node.origin)?,
                    Int8Use::Gather => node = self.gather(node, &tensor)?,
                }
            }
        }
        self.graph.nodes.push(node);
        Ok(())
    }

    /// The narrowed weights for all `slots` or for none, since a kernel wants them of one type.
    fn narrowed(
        &mut self,
        node: &Node,
        slots: &[usize],
        form: Form,
    ) -> Result<Option<Vec<(usize, usize)>>> {
        let tensors = slots.iter().map(|&slot| self.graph.fact(node.inputs[slot]).tensor());
        let Some(tensors) = tensors.collect::<Option<Vec<_>>>() else { return Ok(None) };
        if tensors.iter().map(|tensor| tensor.len()).sum::<i64>() < MIN_ELEMENTS {
            return Ok(None);
        }
        let narrow = |(&slot, tensor)| Ok(self.weights.narrow(tensor, form)?.map(|id| (slot, id)));
        slots.iter().zip(tensors).map(narrow).collect()
    }

    fn expanded(&mut self, id: usize, origin: &Origin) -> Result<Value> {
        if let Some(&value) = self.values.get(&id) {
            return Ok(value);
        }
        let tensor = self.weights.get(id).clone();
        let fact = Fact::new(DType::F32, shape_of(tensor.shape()));
        let narrow = self.constant(tensor);
        let value = self.append(Dequantize.into(), vec![narrow], fact, origin);
        self.values.insert(id, value);
        Ok(value)
    }

    /// Gathers the rows of an int8 table and their scales. Returns the node that multiplies them.
    fn gather(&mut self, node: Node, table: &Tensor) -> Result<Node> {
        let Some((integers, scales)) = table.split_scales()? else { return Ok(node) };
        let result = self.graph.fact(node.outputs[0]).without_value();
        let mut scale_shape = result.dims().to_vec();
        scale_shape.iter_mut().rev().take(table.shape().len() - 1).for_each(|d| *d = Dim::Fixed(1));
        let mut pick = |tensor: Tensor, shape: &[Dim]| {
            let fact = Fact::new(tensor.dtype(), shape);
            let inputs = vec![self.constant(tensor), node.inputs[1]];
            self.append(node.op.clone(), inputs, fact, &node.origin)
        };
        let (rows, scales) = (pick(integers, result.dims()), pick(scales, &scale_shape));
        let rows = self.append(Cast { to: DType::F32 }.into(), vec![rows], result, &node.origin);
        Ok(Node { op: Binary::Mul.plain().into(), inputs: vec![rows, scales], ..node })
    }

    fn constant(&mut self, tensor: Tensor) -> Value {
        self.graph.add_value(Fact::constant(tensor))
    }

    fn append(&mut self, op: Op, inputs: Vec<Value>, result: Fact, origin: &Origin) -> Value {
        let result = self.graph.add_value(result);
        self.graph.nodes.push(Node { op, inputs, outputs: vec![result], origin: origin.clone() });
        result
    }
}
