//! Gives a program that was read from a file what `check` needs, and what a file does not say.
//!
//! - Equal dynamic dimensions get equal symbols, as inference shows them.
//! - The marks that only the converter has come back: `OnCpu`, `OnState` and `AtVersion`.
//! - A builtin that is a plain operator under another name becomes that operator.
//! - A node whose operands fail their checks becomes `Foreign`, so the tables see only sound ones.

use std::collections::HashSet;

use super::common::editor::constant_sizes;
use super::common::file::Container;
use super::common::on_cpu::OnCpu;
use crate::ir::operators::*;
use crate::ir::{DType, Dim, EntryPoint, Fact, Graph, Node, Op, Program, Shape, Tensor, Value};
use crate::ir::{check_shape, element_count};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::BuiltinOperator as B;

/// The runtime offers no delegate a subgraph whose name starts so.
const NOT_DELEGATED: &str = "VALIDATION:";

pub struct Restorer<'a> {
    pub container: &'a Container<'a>,
    /// Whether each dynamic dimension is 1, as it is for a runtime that cannot resize.
    pub pins: bool,
}

impl Restorer<'_> {
    pub fn program(&self, program: &Program) -> Program {
        let entry = |entry: &EntryPoint| EntryPoint {
            key: entry.key.clone(),
            aliases: Vec::new(),
            inputs: entry.inputs.clone(),
            outputs: entry.outputs.clone(),
            graph: self.graph(&entry.graph, &[]),
        };
        Program {
            entries: program.entries.iter().map(entry).collect(),
            initializer: program.initializer.as_ref().map(|graph| self.graph(graph, &[])),
        }
    }

    /// `given` is what the caller knows of the inputs.
    fn graph(&self, old: &Graph, given: &[Fact]) -> Graph {
        let (mut graph, mut values) = (Graph::default(), vec![None; old.value_count()]);
        for (slot, &input) in old.inputs.iter().enumerate() {
            let value = graph.add_value(self.joined(old.fact(input), given.get(slot)));
            graph.inputs.push(*values[input.index()].insert(value));
        }
        let translate = |graph: &mut Graph, values: &mut [Option<Value>], list: &[Value]| {
            let new = |&value: &Value| match values.get_mut(value.index()) {
                Some(new) => *new.get_or_insert_with(|| graph.add_value(old.fact(value).clone())),
                None => Value::ABSENT,
            };
            Vec::from_iter(list.iter().map(new))
        };
        let states = HashSet::<_>::from_iter(old.nodes.iter().flat_map(Node::states));
        for node in &old.nodes {
            let inputs = translate(&mut graph, &mut values, &node.inputs);
            let is_on_state = node.inputs.iter().chain(&node.outputs).any(|x| states.contains(x));
            let op = self.marked(&node.op, is_on_state);
            let mut new = Node { op, inputs, outputs: Vec::new(), origin: node.origin.clone() };
            let declared = Vec::from_iter(old.facts(&node.outputs).iter());
            plain_form(&mut graph, &mut new, &declared);
            let results = self.results(&graph, &mut new, &declared).unwrap_or_else(|reason| {
                let results = declared.iter().map(|result| result.dtype).collect();
                let code = self.code_of(node);
                new.op = Foreign { code, form: Form::Opaque(reason), results }.into();
                Vec::new()
            });
            for (slot, &output) in node.outputs.iter().enumerate() {
                let value = graph.add_value(self.joined(declared[slot], results.get(slot)));
                new.outputs.push(*values[output.index()].insert(value));
            }
            graph.nodes.push(new);
        }
        graph.outputs = translate(&mut graph, &mut values, &old.outputs);
        let offsets = old.arena_offsets.iter();
        graph.arena_offsets =
            offsets.filter_map(|(x, &at)| Some((values[x.index()]?, at))).collect();
        graph
    }

    fn code_of(&self, node: &Node) -> B {
        let named =
            || B::ENUM_VALUES.iter().find(|code| code.variant_name() == Some(node.origin.op()));
        node.op.get().map(|op: &Foreign| &op.code).or_else(named).copied().unwrap_or(B::CUSTOM)
    }

    fn marked(&self, op: &Op, is_on_state: bool) -> Op {
        let mut top_k = self.container.codes.iter().filter(|code| code.builtin == B::TOPK_V2);
        match () {
            () if is_on_state && *op == Fill => OnState(Fill).into(),
            () if is_on_state && *op == BroadcastTo => OnState(BroadcastTo).into(),
            () if is_on_state && *op == Select => OnState(Select).into(),
            () if *op == TopK && top_k.all(|code| code.version > 1) => {
                AtVersion(TopK, (2, "1.14.0")).into()
            }
            () => op.clone(),
        }
    }

    /// The inferred results. It restores the subgraphs of the node on the way.
    fn results(&self, graph: &Graph, node: &mut Node, declared: &[&Fact]) -> Result<Vec<Fact>> {
        let x = graph.facts(&node.inputs);
        let skipped = usize::from(node.op.is::<If>());
        let given = x.iter().skip(skipped).filter(|_| node.op.subgraphs().next().is_some());
        let given = Vec::from_iter(given.map(Fact::without_value));
        node.op.subgraphs_mut().for_each(|inner| *inner = self.graph(inner, &given));
        let mut results = node.op.infer(x)?;
        let inner = Vec::from_iter(node.op.subgraphs().map(|it| it.facts(&it.outputs)));
        if let Some(last) = inner.last() {
            // A dimension is known if both branches give it, or if a loop's body leaves it as it was.
            let is_loop = node.op.is::<While>();
            let other = |slot| if is_loop { given.get(slot) } else { inner[0].get(slot) };
            for (slot, result) in results.iter_mut().enumerate() {
                let (one, other) = (last.get(slot), other(slot));
                result.shape = one.zip(other).and_then(|(one, other)| common(one, other));
            }
        }
        let (wanted, found) = (results.len(), declared.len());
        ensure!(wanted == found, InvalidModel, "gives {wanted} results, not {found}");
        for (inferred, declared) in results.iter().zip(declared) {
            check_shape(inferred.dims())?;
            // The oldest converter leaves out the shapes that it cannot work out.
            let fits = inferred.may_equal(declared)
                || inferred.dtype == declared.dtype && declared.dims().is_empty();
            ensure!(fits, InvalidModel, "gives {inferred}, not {declared}");
        }
        if let Some(If { then, otherwise }) = node.op.get()
            && [then, otherwise].iter().all(|it| is_on_cpu(it))
            && then.nodes[0].origin == otherwise.nodes[0].origin
        {
            node.op = OnCpu { body: then.clone(), reason: "the file keeps it there" }.into();
        }
        Ok(results)
    }

    /// A declared fact, with what inference knows of its dynamic dimensions and of its elements.
    fn joined(&self, declared: &Fact, inferred: Option<&Fact>) -> Fact {
        let mut fact = declared.clone();
        let inferred = inferred.filter(|inferred| inferred.dtype == fact.dtype);
        if let Some(inferred) = inferred.filter(|it| fact.dims().is_empty() && it.shape.is_some()) {
            fact.shape.clone_from(&inferred.shape);
        }
        let inferred = inferred.filter(|inferred| inferred.rank() == fact.rank());
        for (axis, dim) in fact.shape.iter_mut().flatten().enumerate() {
            *dim = match (*dim, inferred.map(|inferred| inferred.dims()[axis])) {
                (fixed @ Dim::Fixed(_), _) => fixed,
                (_, Some(fixed @ Dim::Fixed(_))) if self.pins => fixed,
                _ if self.pins => Dim::Fixed(1),
                (_, Some(symbol @ Dim::Symbol(_))) => symbol,
                _ => Dim::new_symbol(),
            };
        }
        let is_exact = |it: &&Fact| element_count(it.dims()) == element_count(fact.dims());
        let known = inferred.filter(is_exact).map(|inferred| inferred.known.clone());
        Fact { known: known.unwrap_or_default(), ..fact }
    }
}

fn common(one: &Fact, other: &Fact) -> Option<Shape> {
    let dims = one.shape.as_ref().filter(|_| one.rank() == other.rank())?;
    Some(dims.iter().zip(other.dims()).map(|(a, b)| a.join(*b)).collect())
}

fn is_on_cpu(graph: &Graph) -> bool {
    graph.nodes.first().is_some_and(|node| node.origin.function().starts_with(NOT_DELEGATED))
}

/// Other converters write these in most files, and every runtime treats them like the plain operators.
fn plain_form(graph: &mut Graph, node: &mut Node, results: &[&Fact]) -> Option<()> {
    let (Foreign { form, code, .. }, &[result]) = (node.op.get()?, results) else { return None };
    let (x, first) = (graph.facts(&node.inputs), *node.inputs.first()?);
    let (input, second) = (x.get(0)?.without_value(), x.get(1).cloned());
    let has_vector = x.get(FullyConnected::BIAS).is_none_or(|bias| bias.rank() == Some(1));
    let mut vector = |sizes: &[i64]| {
        graph.add_value(Fact::constant(Tensor::from_i32s(&[sizes.len() as i64], sizes)))
    };
    match form {
        Form::ReshapeTo(shape) => {
            (node.inputs, node.op) = (vec![first, vector(shape)], Reshape.into())
        }
        Form::TensorFlow(..) if matches!(*code, B::SQUEEZE | B::EXPAND_DIMS) => {
            second.is_none_or(|axis| axis.tensor().is_some()).then_some(())?;
            let shape = vector(&constant_sizes(result.shape.as_ref()?)?);
            (node.inputs, node.op) = (vec![first, shape], Reshape.into());
        }
        Form::Softmax(_) => node.op = Normalize::Softmax.into(),
        &Form::FlatDense(dense) if has_vector && !dense.keep_dims && input.dtype == DType::F32 => {
            let depth = second?.dims().get(1)?.fixed().filter(|&depth| depth > 0)?;
            let inputs = vec![first, vector(&[-1, depth])];
            let shape = Op::from(Reshape).infer(graph.facts(&inputs)).ok()?.pop()?.shape;
            check_shape(shape.as_ref()?).ok()?;
            let (outputs, origin) =
                (vec![graph.add_value(Fact { shape, ..input })], node.origin.clone());
            (node.inputs[0], node.op) = (outputs[0], dense.into());
            graph.nodes.push(Node { op: Reshape.into(), inputs, outputs, origin });
        }
        _ => {}
    }
    Some(())
}
