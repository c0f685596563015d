//! How the app gets at the state: by a signature that resets it, or as inputs and outputs.
//!
//! Both come after quantization, so that calibration runs the state through variables, and a state's input and
//! output have one scale.

use std::collections::HashMap;

use super::state::{CALLS, Variable, assign, counter, read};
use crate::ir::operators::*;
use crate::ir::tensor::Scales;
use crate::ir::{
    Builder, DType, Dim, EntryPoint, Fact, Graph, Node, Op, Program, QuantParams, Tensor, Value,
};
use crate::passes::prune::prune;
use crate::report::StreamState;
use crate::support::diagnostic::{Origin, Result};

/// Gives the key of the new signature.
pub fn add_reset(program: &mut Program) -> Result<String> {
    let mut key = String::from("reset");
    while program.entries.iter().flat_map(EntryPoint::keys).any(|known| *known == key) {
        key += "_stream";
    }
    let mut b = Builder::default();
    let before = read(&mut b, CALLS, counter().fact())?;
    let zero = b.constant(counter().initial);
    assign(&mut b, CALLS, zero)?;
    // Runners want a signature to have an output.
    let (inputs, outputs, graph) = (Vec::new(), vec!["was_running".into()], b.finish(vec![before]));
    program.entries.push(EntryPoint {
        key: key.clone(),
        aliases: Vec::new(),
        inputs,
        outputs,
        graph,
    });
    Ok(key)
}

/// The node that reads or assigns a variable, with that variable's name.
fn accesses(graph: &Graph) -> Vec<Option<&str>> {
    let handles = graph
        .nodes
        .iter()
        .filter_map(|node| Some((*node.outputs.first()?, &*node.op.get::<VarHandle>()?.name)));
    let handles = HashMap::<Value, &str>::from_iter(handles);
    graph.nodes.iter().map(|node| handles.get(node.inputs.first()?).copied()).collect()
}

/// The bytes of these variables, as they are stored.
pub fn state_bytes(graph: &Graph, variables: &[Variable]) -> u64 {
    let assigned = graph.nodes.iter().zip(accesses(graph)).filter(|(node, name)| {
        node.op.is::<AssignVariable>() && variables.iter().any(|it| Some(&*it.name) == *name)
    });
    assigned
        .map(|(node, _)| crate::backends::bytes_of(graph.fact(node.inputs[AssignVariable::VALUE])))
        .sum()
}

/// Makes each variable an input and an output. The app starts them all at zero.
pub fn expose(program: &mut Program, variables: &[Variable]) -> Result<Vec<StreamState>> {
    let own = |graph: &Graph| {
        let own = |name: Option<&str>| variables.iter().position(|it| Some(&*it.name) == name);
        Vec::from_iter(accesses(graph).into_iter().map(own))
    };
    if let Some(graph) = &mut program.initializer {
        let mut own = own(graph).into_iter();
        graph.nodes.retain(|_| own.next().flatten().is_none());
        prune(graph);
    }
    program.initializer.take_if(|graph| graph.nodes.is_empty());
    let entry = &mut program.entries[0];
    let (own, nodes) = (own(&entry.graph), std::mem::take(&mut entry.graph.nodes));
    let mut e = Exposed {
        graph: &mut entry.graph,
        origin: Origin::default(),
        pairs: Vec::new(),
        flags: Vec::new(),
    };
    let mut places = HashMap::new();
    for (node, variable) in nodes.into_iter().zip(own) {
        e.origin = node.origin.clone();
        match variable {
            None => e.graph.nodes.push(node),
            Some(variable) if node.op.is::<ReadVariable>() => {
                let input = e.start_from(&variables[variable].initial, node.outputs[0])?;
                places.insert(variable, e.pairs.len());
                e.pairs.push([input; 2]);
            }
            Some(variable) => e.pairs[places[&variable]][1] = node.inputs[AssignVariable::VALUE],
        }
    }
    let (pairs, mut prefix) = (e.pairs, String::from("state"));
    while entry.inputs.iter().chain(&entry.outputs).any(|name| name.contains(&prefix)) {
        prefix = format!("stream_{prefix}");
    }
    let name = |(number, [input, output]): (usize, [Value; 2])| {
        let state = StreamState {
            input: format!("{prefix}_{number}"),
            output: format!("next_{prefix}_{number}"),
        };
        entry.graph.inputs.push(input);
        entry.graph.outputs.push(output);
        entry.inputs.push(state.input.clone());
        entry.outputs.push(state.output.clone());
        state
    };
    let states = pairs.into_iter().enumerate().map(name).collect();
    prune(&mut entry.graph);
    entry.graph.renumber();
    Ok(states)
}

struct Exposed<'a> {
    graph: &'a mut Graph,
    origin: Origin,
    /// Each state's input and output.
    pairs: Vec<[Value; 2]>,
    /// For each stored type, a number that is 1 in the first call and 0 in the others.
    flags: Vec<(DType, Value)>,
}

impl Exposed<'_> {
    fn add(&mut self, op: impl Into<Op>, inputs: &[Value], result: Value) -> Value {
        let (inputs, outputs) = (inputs.to_vec(), vec![result]);
        self.graph.nodes.push(Node { op: op.into(), inputs, outputs, origin: self.origin.clone() });
        result
    }

    fn constant(&mut self, tensor: Tensor, quant: Option<QuantParams>) -> Result<Value> {
        let Some(quant) = quant else { return Ok(self.graph.add_value(Fact::constant(tensor))) };
        let integers = Vec::from_iter(tensor.f32s()?.iter().map(|&x| quant.quantize(x).into()));
        let scales = Scales { values: vec![quant.scale], axis: None, zero: quant.zero };
        Ok(self.graph.add_value(Fact::quantized(
            Tensor::from_ints(quant.dtype, tensor.shape(), integers)?,
            scales,
        )))
    }

    /// It comes of a state of its own, which is 1 once a call has run.
    fn is_first(&mut self, dtype: DType, quant: Option<QuantParams>) -> Result<Value> {
        let quant = quant.map(|quant| QuantParams::new(quant.dtype, 1.0, 0));
        let fact = Fact { quant, ..Fact::new(dtype, [Dim::Fixed(1)]) };
        if let Some(&(_, known)) =
            self.flags.iter().find(|(stored, _)| *stored == fact.stored_type())
        {
            return Ok(known);
        }
        let [before, is_first, after] = [0; 3].map(|_| self.graph.add_value(fact.clone()));
        let one = self.constant(Tensor::from_floats(dtype, &[1], [1.0])?, quant)?;
        self.add(Binary::Sub.plain(), &[one, before], is_first);
        self.add(Binary::Add.plain(), &[before, is_first], after);
        self.pairs.push([before, after]);
        self.flags.push((fact.stored_type(), is_first));
        Ok(is_first)
    }

    /// Gives an input of zeros that stands for `initial` in the `state`. Accelerators run a sum more often than a choice.
    fn start_from(&mut self, initial: &Tensor, state: Value) -> Result<Value> {
        if initial.bytes()?.iter().all(|&byte| byte == 0) {
            return Ok(state);
        }
        let fact = self.graph.fact(state).clone();
        let (input, first) =
            (self.graph.add_value(fact.clone()), self.constant(initial.clone(), fact.quant)?);
        let adds = fact.quant.is_some()
            || fact.dtype == DType::F32 && initial.f32s()?.iter().all(|x| x.is_finite());
        if adds {
            let is_first = self.is_first(fact.dtype, fact.quant)?;
            let offset = self.graph.add_value(self.graph.fact(first).without_value());
            self.add(Binary::Mul.plain(), &[is_first, first], offset);
            self.add(Binary::Add.plain(), &[input, offset], state);
        } else {
            let (is_first, zero) =
                (self.is_first(DType::I32, None)?, self.constant(counter().initial, None)?);
            let is_later = self.graph.add_value(Fact::new(DType::Bool, [Dim::Fixed(1)]));
            self.add(Binary::Equal.plain(), &[is_first, zero], is_later);
            self.add(Select, &[is_later, input, first], state);
        }
        Ok(input)
    }
}
