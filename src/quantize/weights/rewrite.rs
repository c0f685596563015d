//! Gives each layer of a program its narrowed weights.

use std::collections::HashMap;

use super::layers::{Int8Use, WeightOperands, layer, layer_on_gpu};
use super::narrow::{Form, NarrowedWeights};
use super::prepare::{EXACT, OF_ALL, OF_SOURCE, matrix};
use super::recover::may_be_quantized;
use super::storage::{MIN_ELEMENTS, Storage, Storages};
use super::stored::as_in_source;
use super::vocabulary::Vocabulary;
use crate::backends::{self, SmallWeights};
use crate::ir::operators::{
    Activation, Binary, Cast, Conv2d, Dequantize, EmbeddingLookup, FullyConnected,
};
use crate::ir::tensor::Scales;
use crate::ir::{DType, Dim, Fact, Graph, Node, Op, Program, Tensor, Value, shape_of};
use crate::options::{Options, Target};
use crate::quantize::analysis::Kept;
use crate::support::diagnostic::{Origin, Result};

/// Comes before legalization.
pub fn prepare(program: &mut Program, options: &Options, kept: &Kept) {
    if options.target.profile().small_weights == SmallWeights::None {
        return;
    }
    let storages = Storages::of(options);
    let offer = |program: &mut Program, rewrites, takes: &dyn Fn(&Node) -> bool| {
        let is_offered = |node: &Node| kept.reason(node).is_none() && takes(node);
        program.graphs_mut().for_each(|graph| backends::rewrite(graph, rewrites, &is_offered));
    };
    for (rewrites, is_hybrid) in [(OF_SOURCE, true), (EXACT, false)] {
        let suits = |storage: Storage| storage.allows_hybrid_kernels(options.target) == is_hybrid;
        if storages.any(suits) {
            offer(program, rewrites, &|node| suits(storages.at(node)));
        }
    }
    if storages.any(Storage::is_int4) {
        let readers = Vocabulary::of(program).readers(program);
        let is_usual = |node: &Node| storages.usual.is_int4() && !readers.contains(&node.origin);
        offer(program, OF_ALL, &|node| {
            storages.named(node).map_or_else(|| is_usual(node), Storage::is_int4)
        });
    }
}

pub fn narrow_weights(program: &mut Program, options: &Options, kept: &Kept) -> Result<()> {
    let (storages, target) = (Storages::of(options), options.target);
    let vocabulary =
        if storages.usual.is_int4() { Vocabulary::of(program) } else { Vocabulary::default() };
    let mut job = Job { storages, target, kept, vocabulary, weights: NarrowedWeights::default() };
    program.graphs_mut().try_for_each(|graph| job.narrow(graph))
}

struct Job<'a> {
    storages: Storages,
    target: Target,
    kept: &'a Kept,
    vocabulary: Vocabulary,
    weights: NarrowedWeights,
}

impl Job<'_> {
    fn narrow(&mut self, graph: &mut Graph) -> Result<()> {
        let (nodes, mut values) = (std::mem::take(&mut graph.nodes), HashMap::new());
        graph.nodes.reserve(nodes.len());
        for mut node in nodes {
            // What is kept from the GPU gets the CPU's kernels.
            let own = if node.op.is::<backends::OnCpu>() { Target::Compiled } else { self.target };
            let outer = std::mem::replace(&mut self.target, own);
            node.op.subgraphs_mut().try_for_each(|inner| self.narrow(inner))?;
            self.target = outer;
            if self.kept.reason(&node).is_none() {
                node = Narrowing { graph, job: self, values: &mut values }.node(node)?;
            }
            graph.nodes.push(node);
        }
        Ok(())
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

struct Narrowing<'a, 'b> {
    graph: &'a mut Graph,
    job: &'a mut Job<'b>,
    /// For each of the narrowed weights that this graph has expanded, the float32 value.
    values: &'a mut HashMap<usize, Value>,
}

impl Narrowing<'_, '_> {
    fn node(&mut self, mut node: Node) -> Result<Node> {
        let (storage, target) = (self.job.storages.at(&node), self.job.target);
        if storage == Storage::Float32
            && let Some((layer, form)) =
                as_in_source(self.graph, &mut node, target.profile().small_weights)
            && let Some(narrowed) = self.narrowed(&node, &layer.slots, form)?
        {
            return self.with_weights(node, narrowed, layer.kernel);
        }
        let keeps_bytes = match target.profile().small_weights {
            SmallWeights::None => false,
            // A CPU would round the inputs, and a GPU reads bytes only in those same kernels.
            SmallWeights::Either => storage.allows_hybrid_kernels(target),
            SmallWeights::Hybrid | SmallWeights::Expanded => true,
        };
        let from_bytes = keeps_bytes
            && self.graph.facts(&node.inputs).iter().filter_map(Fact::tensor).any(may_be_quantized);
        let layer = match target.profile().small_weights {
            _ if storage == Storage::Float32 && !from_bytes => None,
            SmallWeights::Expanded | SmallWeights::Either => {
                layer_on_gpu(self.graph, &mut node, storage)
            }
            _ => layer(self.graph, &node),
        };
        let Some(layer) = layer else { return Ok(node) };
        for form in self.forms(&node, &layer, from_bytes) {
            let Some(narrowed) = self.narrowed(&node, &layer.slots, form)? else { continue };
            let kernel = match (form, layer.kernel) {
                (Form::F16, _) => Int8Use::Float,
                // A lookup has no input to round.
                (_, Int8Use::Hybrid)
                    if !storage.allows_hybrid_kernels(target) && node.op != EmbeddingLookup =>
                {
                    Int8Use::Float
                }
                (_, kernel) => kernel,
            };
            return self.with_weights(node, narrowed, kernel);
        }
        Ok(node)
    }

    fn with_weights(
        &mut self,
        mut node: Node,
        narrowed: Vec<(usize, usize)>,
        kernel: Int8Use,
    ) -> Result<Node> {
        for (slot, id) in narrowed {
            let tensor = self.job.weights.get(id).clone();
            match kernel {
                Int8Use::Hybrid if node.op.is::<Conv2d>() => {
                    node.inputs[slot] = self.constant(with_equal_scales_merged(tensor))
                }
                Int8Use::Hybrid => node.inputs[slot] = self.constant(tensor),
                Int8Use::Float => node.inputs[slot] = self.expanded(id, &node.origin)?,
                Int8Use::Gather => node = self.gather(node, &tensor)?,
            }
        }
        Ok(node)
    }

    /// The forms to try, the best first. Integers that the source has are not rounded again.
    fn forms(
        &self,
        node: &Node,
        layer: &WeightOperands,
        from_bytes: bool,
    ) -> impl Iterator<Item = Form> + use<> {
        let is_plain = |dense: &FullyConnected| dense.activation == Activation::None;
        // The GPU accelerator crashes on a table in blocks.
        let is_lookup = node.op == EmbeddingLookup
            && self.job.target.profile().small_weights == SmallWeights::Hybrid;
        let matrix = matrix(self.graph.fact(node.inputs[layer.slots[0]]).tensor());
        let takes_blocks = (node.op.get().is_some_and(is_plain) || is_lookup) && matrix.is_some();
        let needs_bytes = || {
            self.job.storages.named(node).is_none()
                && matrix.is_some_and(|matrix| self.job.vocabulary.has(matrix))
        };
        let (storage, int8) = (self.job.storages.at(node), Form::I8 { axis: layer.axis });
        let rounded = match storage {
            Storage::Int4(size) if takes_blocks && !needs_bytes() => Some(Form::I4 { size }),
            _ => None,
        };
        let last = match storage {
            Storage::Float32 => None,
            Storage::Fp16 => Some(Form::F16),
            Storage::Int8 | Storage::Int4(_) => Some(int8),
        };
        let is_allowed = storage.allows_hybrid_kernels(self.job.target);
        let stored_int4 = (from_bytes && takes_blocks && is_allowed).then_some(Form::StoredI4);
        let stored_int8 = (from_bytes && layer.axis == Some(0)).then_some(Form::StoredI8);
        [stored_int4, rounded, stored_int8, last].into_iter().flatten()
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
        let narrow =
            |(&slot, tensor)| Ok(self.job.weights.narrow(tensor, form)?.map(|id| (slot, id)));
        slots.iter().zip(tensors).map(narrow).collect()
    }

    fn expanded(&mut self, id: usize, origin: &Origin) -> Result<Value> {
        if let Some(&value) = self.values.get(&id) {
            return Ok(value);
        }
        let tensor = self.job.weights.get(id).clone();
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
