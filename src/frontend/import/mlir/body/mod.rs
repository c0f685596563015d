//! The ops of one function, as a [`Graph`].
//!
//! Graphs, islands and clusters dissolve into the function. The regions of a loop or a branch
//! become functions of their own.

mod executor;
mod quantized;
mod regions;
mod values;

use std::collections::HashMap;

use super::Translation;
use super::constants;
use super::derived::{self, fact};
use super::fault::{At, fault};
use super::symbols::Symbols;
use super::syntax::{Attribute, Operation, Region, Type};
use crate::frontend::import::graph::{Graph, is_variable, is_writer};
use crate::ir::source::{Attr, Attrs, Dialect, Edge, Name, Node};
use crate::ir::{DType, Tensor};
use crate::support::limits::MAX_RESULTS;
use values::{Frame, Scope, Translated, Value, Walk};

const TERMINATORS: &[&str] =
    &["func.return", "tf.Yield", "tf_device.return", "tf_executor.fetch", "tf_executor.yield"];

pub fn graph<'a>(
    function: &Name,
    region: &Region<'a>,
    symbols: &Symbols<'_, 'a>,
    translation: &mut Translation,
) -> Translated<'a, Graph> {
    let (frame, outer_frames, scopes) = (Frame::default(), Vec::new(), Vec::new());
    let mut walk = Walk { symbols, translation, function, frame, outer_frames, scopes };
    walk.function_body(region)?;
    Ok(walk.frame.graph)
}

impl<'a> Walk<'_, '_, 'a> {
    /// Fills the current frame, whose parameters are those of `region`.
    fn function_body(&mut self, region: &Region<'a>) -> Translated<'a, ()> {
        self.frame.params = region.params.iter().map(|(_, ty)| fact(ty)).collect();
        let params = (0..region.params.len()).map(|index| Value::Data(Edge::Param(index)));
        self.frame.graph.returns = values::split(self.block(region, params.collect())?).0;
        Ok(())
    }

    /// Adds the ops of `region` to the current frame, and gives the operands of its terminator.
    fn block(&mut self, region: &Region<'a>, args: Vec<Value>) -> Translated<'a> {
        self.scopes.push(Scope { depth: self.outer_frames.len(), values: HashMap::new() });
        for ((name, ty), arg) in region.params.iter().zip(args) {
            let arg = self.rounded(arg, ty, name, name)?;
            self.define(name, vec![arg])?;
        }
        let (last, ops) = match region.ops.split_last() {
            Some((last, ops)) if TERMINATORS.contains(&&*last.name) => (Some(last), ops),
            _ => (None, &region.ops[..]),
        };
        for op in ops {
            let mut results = self.operation(op)?;
            for (result, ty) in results.iter_mut().zip(&op.result_types) {
                *result = self.rounded(
                    *result,
                    ty,
                    op.span,
                    op.results.first().map_or("", |result| result.0),
                )?;
            }
            self.define_results(op, results)?;
        }
        let yielded = last.map_or(Ok(Vec::new()), |last| self.operands(last));
        self.scopes.pop();
        yielded
    }

    fn operation(&mut self, op: &Operation<'a>) -> Translated<'a> {
        if op.result_types.len() > MAX_RESULTS {
            return Err(fault!(op.span, Limit, "this op has more than {MAX_RESULTS} results"));
        }
        match &*op.name {
            "tf_executor.graph" => self.executor_graph(op),
            "tf_executor.island" => self.island(op),
            "tf.IfRegion" | "tf.CaseRegion" | "tf.WhileRegion" => self.outline(op),
            "tf_device.cluster" | "tf_device.launch" | "tf_device.parallel_execute" => {
                let results = op.regions.iter().map(|region| self.block(region, Vec::new()));
                Ok(results.collect::<Result<Vec<_>, _>>()?.concat())
            }
            name if TERMINATORS.contains(&name) => {
                Err(fault!(op.span, InvalidModel, "this op must be the last of its region"))
            }
            name => match name.strip_prefix("tf_executor.") {
                Some(name) => self.executor_op(name, op),
                None => self.plain_op(op),
            },
        }
    }

    fn plain_op(&mut self, op: &Operation<'a>) -> Translated<'a> {
        let (inputs, controls) = values::split(self.operands(op)?);
        let dtypes: Vec<DType> = inputs.iter().map(|&edge| self.frame.fact(edge).dtype).collect();
        let mut attrs = self.symbols.attrs(&op.attrs)?;
        let name = match &*op.name {
            "func.call" | "tf.LegacyCall" | "tf_device.cluster_func" | "tf_device.launch_func" => {
                let callee = ["callee", "f", "func"].iter().find_map(|name| attrs.raw(name));
                attrs = callee.map(|callee| ("f", callee.clone())).into_iter().collect();
                "PartitionedCall"
            }
            "arith.constant" | "tf.Const" => {
                attrs = self.constant_value(op, &attrs)?.into_iter().collect();
                "Const"
            }
            // MLIR also casts between shapes of one element type, and handles have no other cast.
            "tf.Cast" if dtypes.iter().copied().eq(op.result_types.iter().map(Type::dtype)) => {
                "Identity"
            }
            "tensor.cast" | "quant.qcast" | "quant.dcast" | "quantfork.qcast"
            | "quantfork.dcast" | "tfl.quantize" | "tfl.dequantize" => "Identity",
            // Without its regions the op is no longer TensorFlow's, so it keeps its full name.
            name if !op.regions.is_empty() => name,
            name => name.strip_prefix("tf.").unwrap_or(name),
        };
        derived::restore(name, &dtypes, &op.result_types, &mut attrs);
        if is_variable(name) || matches!(name, "VarHandleOp" | "HashTable" | "HashTableV2") {
            attrs.set("shared_name", Attr::Bytes(self.resource_name(op).into()));
        }
        // Outside an island no edge says which ops have effects, so every op that may have is kept.
        let has_effects = op.result_types.is_empty()
            || is_writer(name)
            || dtypes.contains(&DType::Resource)
            || attrs.functions().next().is_some();
        let node = self.push(self.node(op, name, inputs, attrs), controls);
        self.frame.graph.targets.extend(has_effects.then_some(node));
        Ok(self.results_of(node))
    }

    /// The `value` attribute of a Const, which `arith.constant` may give as a bare number.
    fn constant_value(
        &self,
        op: &Operation<'a>,
        attrs: &Attrs,
    ) -> Translated<'a, Option<(&'static str, Attr)>> {
        let dtype = op.result_types.first().map_or(DType::Unknown, Type::dtype);
        let tensor = match (op.attrs.get("value"), attrs.raw("value")) {
            (_, Some(Attr::Tensor(tensor))) => tensor.clone(),
            (Some(Attribute::Number(literal, _)), Some(_)) => constants::scalar(literal, dtype)?,
            (_, Some(&Attr::Bool(value))) => {
                Tensor::from_ints(DType::Bool, &[], [value.into()]).at(op.span)?
            }
            _ => return Ok(None),
        };
        if tensor.dtype() != dtype {
            return Err(fault!(op.span, InvalidModel, "this {dtype} constant holds {tensor:?}"));
        }
        Ok(Some(("value", Attr::Tensor(tensor))))
    }

    /// A name that is the same for one variable or table, and differs between two.
    fn resource_name(&mut self, op: &Operation<'a>) -> String {
        /// TensorFlow's `shared_name` for a resource that is shared with nothing.
        const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
        let shared = op.attrs.text("shared_name").filter(|name| !name.is_empty());
        let goes_by_node = !op.name.contains("HashTable")
            || matches!(op.attrs.get("use_node_name_sharing"), Some(Attribute::Bool(true)));
        let node = self.symbols.chunk.name_at(&op.location).filter(|_| goes_by_node);
        let name = match shared.as_deref().or(node.map(|name| &**name)) {
            Some(name) if name != ANONYMOUS => name,
            _ => return self.translation.names.fresh("anonymous resource").to_string(),
        };
        match op.attrs.text("container").filter(|container| !container.is_empty()) {
            Some(container) => self.symbols.shared_name(&format!("{container}:{name}")),
            None => self.symbols.shared_name(name),
        }
    }

    /// A node for `op`, named by its location, or else by its first result.
    fn node(&self, op: &Operation<'a>, kind: &str, inputs: Vec<Edge>, attrs: Attrs) -> Node {
        let located = self.symbols.chunk.name_at(&op.location).cloned();
        let result = || op.results.first().map(|(name, _)| Name::from(*name));
        let name =
            located.or_else(result).or(self.frame.island.clone()).unwrap_or_else(|| kind.into());
        let tensors = op.result_types.iter().filter(|ty| !matches!(ty, Type::Token));
        // Only TensorFlow's ops have lost their prefix.
        let dialect = if kind.contains('.') { Dialect::StableHlo } else { Dialect::TensorFlow };
        Node { results: tensors.map(fact).collect(), ..dialect.node(name, kind, inputs, attrs) }
    }

    fn push(&mut self, node: Node, mut controls: Vec<usize>) -> usize {
        controls.extend(&self.frame.waits_for);
        self.frame.graph.push(node, controls)
    }

    fn results_of(&self, node: usize) -> Vec<Value> {
        let outputs = 0..self.frame.graph.nodes[node].results.len();
        outputs.map(|output| Value::Data(Edge::Result { node, output })).collect()
    }
}
