//! Stores weights as float16 or int8. Inputs, outputs, biases and state stay float32.
//!
//! A kernel that can multiply by int8 weights is given them directly. For any other, an operator in
//! front of it expands the weights to float32.

mod weights;

use std::collections::HashMap;

use crate::diagnostic::{Origin, Result};
use crate::ir::op::{Activation, Binary};
use crate::ir::{DType, Dim, Fact, Graph, Node, Op, Program, Tensor, Value, shape_of};
use crate::options::Quantization;
use weights::{Form, Weights};

/// A layer with fewer weights than this is not worth the loss of precision.
const MIN_ELEMENTS: i64 = 1024;

/// A table with shorter rows is more likely to hold coordinates or labels than embeddings.
const MIN_EMBEDDING_WIDTH: i64 = 8;

/// The highest rank at which every runtime broadcasts a MUL.
const MAX_MUL_RANK: usize = 4;

pub fn quantize(program: &mut Program, mode: Quantization) -> Result<()> {
    let mut weights = Weights::default();
    program.graphs_mut().try_for_each(|graph| quantize_graph(graph, mode, &mut weights))
}

fn quantize_graph(graph: &mut Graph, mode: Quantization, weights: &mut Weights) -> Result<()> {
    let nodes = std::mem::take(&mut graph.nodes);
    let mut rewriter = Rewriter { graph, weights, values: HashMap::new() };
    for mut node in nodes {
        for inner in node.op.subgraphs_mut() {
            quantize_graph(inner, mode, rewriter.weights)?;
        }
        rewriter.add(node, mode)?;
    }
    Ok(())
}

/// How an op can use int8 weights.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kernel {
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
    kernel: Kernel,
}

fn layer(graph: &Graph, node: &Node) -> Option<Layer> {
    let dims = |slot: usize| graph.fact(node.inputs[slot]).dims();
    let is_constant = |slot: usize| graph.fact(node.inputs[slot]).tensor().is_some();
    let single = |slot, axis, kernel| Layer { slots: vec![slot], axis: Some(axis), kernel };
    Some(match node.op {
        Op::FullyConnected { .. } | Op::EmbeddingLookup => single(1, 0, Kernel::Hybrid),
        Op::Conv2d(..) if dims(0).last() == dims(1).last() => single(1, 0, Kernel::Hybrid),
        // The hybrid kernels of these three are slower than the float ones, and less exact.
        Op::Conv2d(..) | Op::TransposeConv2d(..) => single(1, 0, Kernel::Float),
        Op::DepthwiseConv2d(..) => single(1, 3, Kernel::Float),
        Op::Conv3d(..) => single(1, 4, Kernel::Float),
        Op::TransposeConv3d(_) => single(1, 3, Kernel::Float),
        Op::BatchMatMul { adj_y, .. } if is_constant(1) => {
            single(1, dims(1).len() - 1 - usize::from(adj_y), Kernel::Float)
        }
        Op::BatchMatMul { adj_x, .. } => {
            single(0, dims(0).len() - 2 + usize::from(adj_x), Kernel::Float)
        }
        Op::Gather { axis: 0, batch_dims: 0 } => {
            let table = graph.fact(node.inputs[0]).tensor()?;
            let shallow = graph.fact(node.outputs[0]).dims().len() <= MAX_MUL_RANK;
            let layer = single(0, 0, if shallow { Kernel::Gather } else { Kernel::Float });
            return (table.len() >= table.shape()[0] * MIN_EMBEDDING_WIDTH).then_some(layer);
        }
        Op::SequenceRnn { .. } => Layer { slots: vec![1, 2], axis: None, kernel: Kernel::Hybrid },
        Op::SequenceLstm { .. } | Op::LstmCell { .. } => {
            // Input, recurrent, peephole and projection weights. Diagonal recurrent ones stay float.
            let diagonal = matches!(node.op, Op::SequenceLstm { diagonal: true, .. });
            let slots = (1..=11).chain([16]).filter(|slot| !(diagonal && (5..=8).contains(slot)));
            let slots = slots.filter(|&slot| node.inputs[slot] != Value::ABSENT).collect();
            Layer { slots, axis: None, kernel: Kernel::Hybrid }
        }
        _ => return None,
    })
}

struct Rewriter<'a> {
    graph: &'a mut Graph,
    weights: &'a mut Weights,
    /// For each of the narrowed weights that this graph has expanded, the float32 value.
    values: HashMap<usize, Value>,
}

impl Rewriter<'_> {
    fn add(&mut self, mut node: Node, mode: Quantization) -> Result<()> {
        if let Some(layer) = layer(self.graph, &node) {
            let (form, kernel) = match mode {
                Quantization::Fp16 => (Form::F16, Kernel::Float),
                Quantization::DynamicInt8 => (Form::I8 { axis: layer.axis }, layer.kernel),
            };
            for (slot, id) in self.narrowed(&node, &layer.slots, form)?.unwrap_or_default() {
                let tensor = self.weights.get(id).clone();
                match kernel {
                    Kernel::Hybrid => node.inputs[slot] = self.constant(tensor),
                    Kernel::Float => node.inputs[slot] = self.expanded(id, &node.origin)?,
                    Kernel::Gather => node = self.gather(node, &tensor)?,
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
        let value = self.append(Op::Dequantize, vec![narrow], fact, origin);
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
        let rows = self.append(Op::Cast, vec![rows], result, &node.origin);
        Ok(Node { op: MUL, inputs: vec![rows, scales], ..node })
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

const MUL: Op = Op::Binary(Binary::Mul, Activation::None);
