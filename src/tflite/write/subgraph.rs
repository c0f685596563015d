//! One subgraph: its tensors, numbered in the order of their first use, and its operators.

use std::collections::{HashMap, HashSet};

use flatbuffers::WIPOffset;

use super::model::Model;
use super::table::table;
use super::{names, operator};
use crate::backends::LargestSizes;
use crate::ir::tensor::{Blocks, Scales};
use crate::ir::{DType, Dim, Encoding, Fact, Graph, Node, Sink, Tensor, Value, tensor_type};
use crate::support::diagnostic::Result;
use crate::support::schema;

pub struct Written {
    pub table: WIPOffset<schema::SubGraph<'static>>,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
}

struct Tensors<'a> {
    graph: &'a Graph,
    signature_names: HashMap<Value, &'a str>,
    /// The tensors in which recurrent kernels keep their state.
    variables: HashSet<Value>,
    largest: LargestSizes,
    indices: Vec<Option<i32>>,
    tables: Vec<WIPOffset<schema::Tensor<'static>>>,
    /// The DENSIFY of each sparse constant.
    expansions: Vec<WIPOffset<schema::Operator<'static>>>,
}

/// `initializer` is the index of a subgraph that must have run before this one does. An
/// `entry` point has names for its input tensors and its output tensors.
pub fn write<'a>(
    model: &mut Model<'a>,
    graph: &'a Graph,
    name: &str,
    entry: Option<[&'a [String]; 2]>,
    initializer: Option<i32>,
) -> Result<Written> {
    let named = entry.into_iter().flat_map(|[inputs, outputs]| {
        graph.outputs.iter().zip(outputs).chain(graph.inputs.iter().zip(inputs))
    });
    let mut tensors = Tensors {
        graph,
        signature_names: named.map(|(&value, name)| (value, name.as_str())).collect(),
        variables: graph.nodes.iter().flat_map(Node::states).collect(),
        largest: entry.map(|_| LargestSizes::of_outputs(graph)).unwrap_or_default(),
        indices: vec![None; graph.value_count()],
        tables: Vec::new(),
        expansions: Vec::new(),
    };
    let inputs = tensors.add(model, &graph.inputs, &format!("{}/input", names::shortened(name)))?;
    let mut operators = Vec::from_iter(initializer.map(|index| operator::call_once(model, index)));
    for (node, is_last) in graph.nodes.iter().zip(names::last_of_their_source(&graph.nodes)) {
        let written = write_node(model, &mut tensors, node, is_last);
        operators.extend(written.map_err(|e| e.at(&node.origin))?);
    }
    // In front, they cut no delegate's part in two.
    operators.splice(..0, tensors.expansions.drain(..));
    let outputs =
        tensors.add(model, &graph.outputs, &format!("{}/output", names::shortened(name)))?;
    for &(name, value) in &graph.unread {
        tensors.write(model, graph.fact(value), value, name)?;
    }

    let fbb = &mut model.fbb;
    let table = table!(fbb, SubGraph SubGraphArgs {
        tensors: Some(fbb.create_vector(&tensors.tables)),
        inputs: Some(fbb.create_vector(&inputs)),
        outputs: Some(fbb.create_vector(&outputs)),
        operators: Some(fbb.create_vector(&operators)),
        name: Some(fbb.create_string(name)),
    });
    Ok(Written { table, inputs, outputs })
}

fn write_node<'a>(
    model: &mut Model<'a>,
    tensors: &mut Tensors<'a>,
    node: &'a Node,
    is_last: bool,
) -> Result<Option<WIPOffset<schema::Operator<'static>>>> {
    let encoding = node.op.encode(tensors.graph.facts(&node.inputs))?;
    let (stem, layer) = (names::stem(&node.origin), names::stem(node.origin.layer()));
    let mut inputs = Vec::new();
    for (slot, &value) in node.inputs.iter().enumerate() {
        inputs
            .push(tensors.index(model, value, &|| names::of_operand(&layer, node.op.role(slot)))?);
    }
    let result = if is_last { stem.clone() } else { names::of_step(&layer, &encoding) };
    let outputs = tensors.add(model, &node.outputs, &result)?;
    let mut intermediates = Vec::new();
    if let Encoding::Builtin(builtin) = &encoding {
        for &quant in &builtin.intermediates {
            let fact = Fact { quant: Some(quant), ..Fact::new(DType::F32, [Dim::Fixed(0)]) };
            let name = model.names.unique(&format!("{stem}/inner"));
            intermediates.push(tensors.write(model, &fact, Value::ABSENT, &name)?);
        }
    }
    operator::write(model, &node.op, encoding, [&inputs, &outputs, &intermediates])
}

impl Tensors<'_> {
    /// The tensor indices of `values`. Those that are new are written, named after `stem`.
    fn add(&mut self, model: &mut Model, values: &[Value], stem: &str) -> Result<Vec<i32>> {
        values.iter().map(|&value| self.index(model, value, &|| stem.into())).collect()
    }

    fn index(&mut self, model: &mut Model, value: Value, stem: &dyn Fn() -> String) -> Result<i32> {
        if value == Value::ABSENT {
            return Ok(-1);
        }
        if let Some(index) = self.indices[value.index()] {
            return Ok(index);
        }
        let name = match self.signature_names.get(&value) {
            Some(&name) => name.to_owned(),
            None => model.names.unique(&stem()),
        };
        let mut index = self.write(model, self.graph.fact(value), value, &name)?;
        if let Some(tensor) =
            self.graph.fact(value).tensor().filter(|tensor| tensor.nonzeros().is_some())
        {
            let (name, fbb) = (model.names.unique(&format!("{name}/dense")), &mut model.fbb);
            self.tables.push(table!(fbb, Tensor TensorArgs {
                shape: Some(model.vectors.ints(fbb, tensor.shape().iter().map(|&size| size as i32).collect())),
                has_rank: true,
                type_: tensor_type(tensor.dtype())?,
                name: Some(fbb.create_string(&name)),
                quantization: tensor.scales().map(|scales| model.vectors.quantization(fbb, scales)),
            }));
            self.expansions.push(operator::densify(model, index, index + 1));
            index += 1;
        }
        Ok(*self.indices[value.index()].insert(index))
    }

    /// The scales of blocks are a tensor of their own, which no operator lists.
    fn write_scales(
        &mut self,
        model: &mut Model,
        blocks: &Blocks,
        name: &str,
    ) -> Result<WIPOffset<schema::QuantizationParameters<'static>>> {
        let name = model.names.unique(&format!("{name}/scales"));
        let scales =
            self.write(model, &Fact::constant(blocks.scales.clone()), Value::ABSENT, &name)?;
        let fbb = &mut model.fbb;
        let details = table!(fbb, BlockwiseQuantization BlockwiseQuantizationArgs { scales, zero_points: -1, block_size: blocks.size as i32 });
        Ok(table!(fbb, QuantizationParameters QuantizationParametersArgs {
            details_type: schema::QuantizationDetails::BlockwiseQuantization,
            details: Some(details.as_union_value()),
        }))
    }

    fn write(&mut self, model: &mut Model, fact: &Fact, value: Value, name: &str) -> Result<i32> {
        let is_variable = self.variables.contains(&value);
        let of_quant = fact.quant.map(|quant| Scales {
            values: vec![quant.scale],
            axis: None,
            zero: quant.zero,
        });
        let scales = fact.tensor().and_then(|tensor| tensor.scales()).or(of_quant.as_ref());
        model.reserve(name.len() + scales.map_or(0, |scales| 12 * scales.values.len()))?;
        let blocks = fact.tensor().and_then(Tensor::blocks);
        let packed = fact.tensor().filter(|tensor| tensor.is_int4()).map(packed).transpose()?;
        let data = blocks.map(|blocks| &blocks.integers).or(packed.as_ref()).or(fact.tensor());
        let (buffer, sparsity) = match data.map(|tensor| (tensor, tensor.nonzeros())) {
            Some((tensor, Some(count))) => {
                model.reserve(4 * count as usize)?;
                let (buffer, places) =
                    model.sparse.add(&mut model.fbb, &mut model.buffers, tensor, count)?;
                (buffer, Some(places))
            }
            _ => (data.map_or(Ok(0), |tensor| model.buffers.add(tensor))?, None),
        };
        let in_blocks = blocks.map(|blocks| self.write_scales(model, blocks, name)).transpose()?;
        let sizes = |dynamic| -> Vec<i32> {
            fact.dims().iter().map(|dim| dim.fixed().map_or(dynamic, |size| size as i32)).collect()
        };
        // State that can be resized leaves the persistent arena on the first invocation. Any space
        // that it held there would move what other kernels computed once, such as transposed weights.
        let (mut shape, signature) = (sizes(if is_variable { 0 } else { 1 }), sizes(-1));
        if self.signature_names.contains_key(&value) {
            for (size, &dim) in shape.iter_mut().zip(fact.dims()) {
                *size =
                    self.largest.get(dim).and_then(|most| most.try_into().ok()).unwrap_or(*size);
            }
        }
        let fbb = &mut model.fbb;
        let quantization = scales.map(|scales| model.vectors.quantization(fbb, scales));
        let shape_signature = (shape != signature).then(|| model.vectors.ints(fbb, signature));
        let offset = self.graph.arena_offsets.get(&value);
        model.arena_offsets.push(offset.map_or(-1, |&offset| offset as i32));
        self.tables.push(table!(fbb, Tensor TensorArgs {
            shape: Some(model.vectors.ints(fbb, shape)),
            shape_signature,
            has_rank: fact.shape.is_some(),
            type_: if blocks.is_some() || packed.is_some() { schema::TensorType::INT4 } else { tensor_type(fact.stored_type())? },
            name: Some(fbb.create_string(name)),
            buffer,
            is_variable,
            sparsity,
            quantization: in_blocks.or(quantization),
        }));
        Ok(self.tables.len() as i32 - 1)
    }
}

/// Two elements in each byte, the first in the low half.
fn packed(tensor: &Tensor) -> Result<Tensor> {
    let elements = tensor.bytes()?;
    let pair = |pair: &[u8]| pair[0] & 15 | pair.get(1).map_or(0, |high| high << 4);
    let bytes = Vec::from_iter(elements.chunks(2).map(pair));
    Tensor::from_bytes(DType::U8, &[bytes.len() as i64], bytes.into())
}
