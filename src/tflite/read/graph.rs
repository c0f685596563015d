//! A subgraph of a file as a [`Graph`].

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::flat::Table;
use super::model::{Operator, Subgraph, checked};
use super::tensors::{Constants, Use, computed};
use crate::ir::operators::{Foreign, Form, KeptState, decode};
use crate::ir::{
    DType, Encoded, Fact, Graph, Node, Op, OptionTable, Role, Union, Value, fixed_dims, option,
};
use crate::support::diagnostic::{Code, Diagnostic, Origin, Result, ensure, error};
use crate::support::limits::MAX_CONTROL_DEPTH;
use crate::support::schema;
use crate::support::schema::{BuiltinOperator as B, BuiltinOptions, BuiltinOptions2};

/// Each use of a subgraph is a copy, so a small file can stand for a huge program. These are about
/// the bytes that all copies may take, and that a node or a value does.
const MAX_COPIED: u64 = 1 << 27;
const ITEM_BYTES: u64 = 128;

pub struct Graphs<'m, 'a> {
    constants: Constants<'m, 'a>,
    /// The name of each subgraph, made unique, and of each operator code.
    functions: Vec<Arc<str>>,
    ops: Vec<Arc<str>>,
    decoded: RefCell<HashMap<usize, Decoded>>,
    /// The subgraphs that are being decoded, outermost first, each with what it has gathered.
    open: RefCell<Vec<(usize, Extent)>>,
    copied: Cell<u64>,
    initializer: Cell<Option<usize>>,
}

struct Decoded {
    graph: Graph,
    extent: Extent,
    /// The tensor of each result but the first of its node.
    later_results: Vec<(Value, usize)>,
}

/// Of a graph with all that is nested in it.
#[derive(Clone, Copy, Default)]
struct Extent {
    bytes: u64,
    depth: usize,
}

impl<'m, 'a> Graphs<'m, 'a> {
    pub fn new(constants: Constants<'m, 'a>) -> Self {
        let (model, mut seen) = (constants.model, HashSet::new());
        let function = |(index, subgraph): (usize, &Subgraph)| {
            let plain = || if index == 0 { "main".into() } else { "subgraph".into() };
            let mut name: String = subgraph.name.clone().unwrap_or_else(plain);
            while !seen.insert(name.clone()) {
                name = format!("{name}_{index}");
            }
            name.into()
        };
        Self {
            functions: model.subgraphs.iter().enumerate().map(function).collect(),
            ops: model.codes.iter().map(|code| code.name.as_str().into()).collect(),
            constants,
            decoded: RefCell::default(),
            open: RefCell::default(),
            copied: Cell::new(0),
            initializer: Cell::new(None),
        }
    }

    /// The subgraph that the CALL_ONCE of the graphs so far runs.
    pub fn initializer(&self) -> Option<usize> {
        self.initializer.get()
    }

    pub fn graph(&self, index: usize) -> Result<Graph> {
        let is_new = !self.decoded.borrow().contains_key(&index);
        if is_new {
            let decoded = self.decode(index).map_err(|e| e.within(format!("subgraph {index}")))?;
            self.decoded.borrow_mut().insert(index, decoded);
        }
        let (decoded, mut open) = (self.decoded.borrow(), self.open.borrow_mut());
        let Decoded { graph, extent, .. } = &decoded[&index];
        check_depth(open.len() + extent.depth)?;
        self.copied.set(self.copied.get() + if is_new { 0 } else { extent.bytes });
        let is_real = self.copied.get() <= MAX_COPIED;
        ensure!(is_real, Corrupt, "its subgraphs call one another too often to be real");
        if let Some((_, outer)) = open.last_mut() {
            outer.bytes += extent.bytes;
            outer.depth = outer.depth.max(extent.depth + 1);
        }
        Ok(graph.clone())
    }

    /// The names of the later results in a subgraph that has been decoded.
    pub fn result_names(&self, index: usize) -> Result<HashMap<Value, String>> {
        let tensors = &self.constants.model.subgraphs[index].tensors;
        let name = |&(value, tensor): &(Value, usize)| Ok((value, tensors[tensor].name()?));
        self.decoded.borrow()[&index].later_results.iter().map(name).collect()
    }

    fn decode(&self, index: usize) -> Result<Decoded> {
        let (model, depth) = (self.constants.model, self.open.borrow().len());
        let is_open = self.open.borrow().iter().any(|&(other, _)| other == index);
        ensure!(!is_open, Corrupt, "it calls itself");
        check_depth(depth)?;
        let (subgraph, allowance) = (&model.subgraphs[index], model.pages.allowance());
        self.open.borrow_mut().push((index, Extent::default()));
        let graph = Walk {
            graphs: self,
            subgraph,
            function: &self.functions[index],
            graph: Graph::default(),
            values: vec![None; subgraph.tensors.len()],
            constants: HashMap::new(),
            densified: HashMap::new(),
            later_results: Vec::new(),
            may_initialize: depth == 0,
        }
        .finish();
        let (_, mut extent) = self.open.borrow_mut().pop().unwrap_or_default();
        let (graph, later_results) = graph?;
        let operands = graph.nodes.iter().map(|node| node.inputs.len()).sum::<usize>();
        let items = graph.nodes.len() + graph.value_count() + (operands + graph.outputs.len()) / 32;
        extent.bytes += ITEM_BYTES * (1 + items as u64) + allowance - model.pages.allowance();
        Ok(Decoded { graph, extent, later_results })
    }
}

fn check_depth(depth: usize) -> Result<()> {
    let fits = depth <= MAX_CONTROL_DEPTH;
    ensure!(fits, Limit, "subgraphs are nested more than {MAX_CONTROL_DEPTH} deep");
    Ok(())
}

struct Walk<'g, 'm, 'a> {
    graphs: &'g Graphs<'m, 'a>,
    subgraph: &'m Subgraph<'a>,
    function: &'g Arc<str>,
    graph: Graph,
    /// The latest value of each tensor that is no constant.
    values: Vec<Option<Value>>,
    constants: HashMap<(usize, Use), Value>,
    /// For the result of each DENSIFY, its operand.
    densified: HashMap<usize, usize>,
    later_results: Vec<(Value, usize)>,
    /// Whether a CALL_ONCE here would run before all that it could affect.
    may_initialize: bool,
}

impl Walk<'_, '_, '_> {
    fn finish(mut self) -> Result<(Graph, Vec<(Value, usize)>)> {
        for &tensor in &self.subgraph.inputs {
            let (value, _) = self.define(tensor, DType::Unknown);
            self.graph.inputs.push(value);
        }
        for (index, operator) in self.subgraph.operators.iter().enumerate() {
            self.add(operator).map_err(|error| error.within(format_args!("operator {index}")))?;
        }
        for &tensor in &self.subgraph.outputs {
            let value = self.value(tensor, Use::Quantized)?;
            self.graph.outputs.push(value);
        }
        let placed = self.values.iter().zip(&self.subgraph.tensors);
        self.graph.arena_offsets =
            placed.filter_map(|(value, it)| value.zip(it.arena_offset)).collect();
        Ok((self.graph, self.later_results))
    }

    /// A new value for a tensor, and why it cannot be converted, if so. Then its type is `otherwise`.
    fn define(&mut self, tensor: usize, otherwise: DType) -> (Value, Option<Diagnostic>) {
        let (fact, fault) = match computed(&self.subgraph.tensors[tensor]) {
            Ok(fact) => (fact, None),
            Err(fault) => (Fact::unranked(otherwise), Some(fault)),
        };
        (*self.values[tensor].insert(self.graph.add_value(fact)), fault)
    }

    fn origin(&self, tensor: Option<usize>, op: Arc<str>) -> Result<Origin> {
        let name = match tensor {
            Some(tensor) => Some(self.subgraph.tensors[tensor].name()?)
                .filter(|name| !name.is_empty())
                .unwrap_or_else(|| format!("tensor_{tensor}")),
            None => format!("operator_{}", self.graph.nodes.len()),
        };
        Ok(Origin::new(self.function.clone(), name.into(), op))
    }

    fn value(&mut self, tensor: usize, usage: Use) -> Result<Value> {
        if let Some(value) = self.values[tensor] {
            return Ok(value);
        }
        let tensor = self.densified.get(&tensor).copied().unwrap_or(tensor);
        let declared = &self.subgraph.tensors[tensor];
        let usage = if declared.is_quantized() { usage } else { Use::Plain };
        if let Some(value) = self.values[tensor].or(self.constants.get(&(tensor, usage)).copied()) {
            return Ok(value);
        }
        let reason = if declared.is_variable {
            match self.kept_state(tensor)? {
                Some(value) => return Ok(value),
                None => error!(UnsupportedUse, "a variable tensor must be a matrix of reals"),
            }
        } else {
            match self.graphs.constants.fact(self.subgraph, tensor, usage) {
                Ok(fact) => {
                    let value = self.graph.add_value(fact);
                    self.constants.insert((tensor, usage), value);
                    return Ok(value);
                }
                Err(error) if matches!(error.code(), Code::Corrupt | Code::Io) => {
                    return Err(error.within(format_args!("tensor {tensor}")));
                }
                Err(reason) => reason,
            }
        };
        let (value, _) = self.define(tensor, DType::Unknown);
        let origin = self.origin(Some(tensor), "tensor".into())?;
        let op = self.opaque(B::CUSTOM, &[value], reason);
        self.graph.nodes.push(Node { op, inputs: Vec::new(), outputs: vec![value], origin });
        Ok(value)
    }

    fn kept_state(&mut self, tensor: usize) -> Result<Option<Value>> {
        let (value, _) = self.define(tensor, DType::Unknown);
        let fact = self.graph.fact(value);
        let (DType::F32, Some(&[batch, width])) = (fact.dtype, fixed_dims(fact.dims()).as_deref())
        else {
            return Ok(None);
        };
        let (op, outputs) = (KeptState { shape: [batch, width] }.into(), vec![value]);
        let origin = self.origin(Some(tensor), "variable".into())?;
        self.graph.nodes.push(Node { op, inputs: Vec::new(), outputs, origin });
        Ok(Some(value))
    }

    fn opaque(&self, code: B, outputs: &[Value], reason: Diagnostic) -> Op {
        let results = self.graph.facts(outputs).iter().map(|result| result.dtype).collect();
        Foreign { code, form: Form::Opaque(reason), results }.into()
    }

    fn add(&mut self, operator: &Operator) -> Result<()> {
        let (model, tensors) = (self.graphs.constants.model, &self.subgraph.tensors);
        let code = &model.codes[operator.code];
        if let (B::DENSIFY, &[Some(sparse)], &[dense]) =
            (code.builtin, &operator.inputs[..], &operator.outputs[..])
            && tensors[sparse].is_sparse
        {
            self.densified.insert(dense, sparse);
            return Ok(());
        }
        let usage = Use::of(code.builtin, operator, tensors);
        let mut inputs = Vec::with_capacity(operator.inputs.len());
        for &input in &operator.inputs {
            inputs.push(input.map_or(Ok(Value::ABSENT), |tensor| self.value(tensor, usage))?);
        }
        let (outputs, faults): (Vec<_>, Vec<_>) = operator
            .outputs
            .iter()
            .map(|&tensor| self.define(tensor, tensors[tensor].kind.dtype()))
            .unzip();

        let options = Options::of(self.graphs, operator)?;
        let is_custom = code.builtin == B::CUSTOM;
        let bytes = is_custom.then(|| options.custom(operator, &code.name)).transpose()?;
        let custom = bytes.as_deref().map(|bytes| (code.name.as_str(), bytes));
        let facts = [self.graph.facts(&inputs), self.graph.facts(&outputs)];
        let intermediate =
            operator.intermediates.last().and_then(|&last| computed(&tensors[last]).ok()?.quant);
        let encoded = Encoded::new(code.builtin, custom, facts, intermediate, &options);
        if self.may_initialize && self.takes_initializer(&encoded)? {
            return Ok(());
        }
        let decoded = match faults.into_iter().flatten().next() {
            Some(fault) => Err(fault),
            None => decode(&encoded).ok_or_else(|| not_understood(code.builtin)),
        };
        options.damage.take().map_or(Ok(()), Err)?;
        let op = decoded.unwrap_or_else(|reason| self.opaque(code.builtin, &outputs, reason));

        // Some converters give scales to sizes and indices too.
        for (slot, &input) in operator.inputs.iter().enumerate() {
            if let (Some(tensor), Role::Sizes | Role::Index) = (input, op.role(slot))
                && self.graph.fact(inputs[slot]).tensor().is_some()
            {
                inputs[slot] = self.value(tensor, Use::Plain)?;
            }
        }
        self.later_results.extend(outputs.iter().copied().zip(operator.outputs.clone()).skip(1));
        self.may_initialize &= op.is_pure();
        let name = self.graphs.ops[operator.code].clone();
        let origin = self.origin(operator.outputs.first().copied(), name)?;
        self.graph.nodes.push(Node { op, inputs, outputs, origin });
        Ok(())
    }

    /// A program has one initializer.
    fn takes_initializer(&self, from: &Encoded) -> Result<bool> {
        let index = || -> Option<i32> {
            from.is(B::CALL_ONCE).filter(|()| from.y.len() == 0)?;
            Some(option!(from, CallOnceOptions::VT_INIT_SUBGRAPH_INDEX))
        };
        let Some(index) = index() else { return Ok(false) };
        let index = checked(index.into(), self.graphs.functions.len(), "subgraph")?;
        let first = self.graphs.initializer.get().unwrap_or(index);
        self.graphs.initializer.set(Some(first));
        Ok(first == index)
    }
}

fn not_understood(code: B) -> Diagnostic {
    match code.variant_name() {
        Some(_) => error!(UnsupportedUse, "has options or operands that cannot be converted"),
        None => error!(UnsupportedOp, "this builtin cannot be converted"),
    }
}

struct Options<'g, 'm, 'a> {
    graphs: &'g Graphs<'m, 'a>,
    table: Option<(Union, Table<'g>)>,
    fields: Vec<u16>,
    damage: Cell<Option<Diagnostic>>,
}

impl<'g, 'm, 'a> Options<'g, 'm, 'a> {
    fn of(graphs: &'g Graphs<'m, 'a>, operator: &Operator<'g>) -> Result<Self> {
        use schema::Operator as O;
        let own = operator.table;
        let table =
            match (own.get(O::VT_BUILTIN_OPTIONS_TYPE)?, own.get(O::VT_BUILTIN_OPTIONS_2_TYPE)?) {
                (0, 0) => None,
                (0, kind) => Some(Union::Second(BuiltinOptions2(kind)))
                    .zip(own.table(O::VT_BUILTIN_OPTIONS_2)?),
                (kind, _) => {
                    Some(Union::First(BuiltinOptions(kind))).zip(own.table(O::VT_BUILTIN_OPTIONS)?)
                }
            };
        let fields = table.map(|(_, table)| table.fields()).transpose()?.unwrap_or_default();
        Ok(Self { graphs, table, fields, damage: Cell::new(None) })
    }

    /// The options of a custom operator. Those in a file past 2 GiB are found by offset.
    fn custom(&self, operator: &Operator, name: &str) -> Result<Vec<u8>> {
        use schema::Operator as O;
        let (pages, table) = (self.graphs.constants.model.pages, operator.table);
        // Each node gets a copy of the name.
        pages.charge(name.len() as u64)?;
        match table.get::<u64>(O::VT_LARGE_CUSTOM_OPTIONS_OFFSET)? {
            0 | 1 => table.bytes(O::VT_CUSTOM_OPTIONS, 1),
            offset => pages.bytes(offset, table.get(O::VT_LARGE_CUSTOM_OPTIONS_SIZE)?),
        }
    }

    fn noting<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.damage.set(self.damage.take().or(Some(error)))).ok()
    }
}

impl OptionTable for Options<'_, '_, '_> {
    fn kind(&self) -> Option<Union> {
        self.table.map(|(kind, _)| kind)
    }

    fn fields(&self) -> &[u16] {
        &self.fields
    }

    fn scalar(&self, field: u16) -> [u8; 8] {
        self.table.and_then(|(_, table)| self.noting(table.raw(field))).unwrap_or_default()
    }

    fn vector(&self, field: u16, size: usize) -> Vec<u8> {
        self.table.and_then(|(_, table)| self.noting(table.bytes(field, size))).unwrap_or_default()
    }

    fn subgraph(&self, index: i32) -> Option<Graph> {
        // After a failure, each further decoder would meet it again, at every level of nesting.
        let earlier = self.damage.take().map_or(Ok(()), Err);
        let index = earlier.and(checked(index.into(), self.graphs.functions.len(), "subgraph"));
        self.noting(index.and_then(|index| self.graphs.graph(index)))
    }
}
