//! What the forms for a finished graph are written with. Unlike the builder it keeps quantization parameters, and so neither
//! folds nor merges nodes.

use std::collections::HashMap;
use std::ops::Range;

use crate::backends::common::site::Site;
use crate::ir::build::MAX_JOINED;
use crate::ir::operators::*;
use crate::ir::tensor::{Scales, Stride};
use crate::ir::{Builder, Dim, Fact, Graph, Known, Node, Op, QuantParams, Tensor, Value, shape_of};
use crate::passes::edit;
use crate::passes::prune::prune;
use crate::support::diagnostic::{Origin, Result, error};

/// Gives the values that replace a node's results, or `None` to leave it as it is.
pub type Form = fn(&mut Editor, &Node) -> Result<Option<Vec<Value>>>;

/// Says which other form a node gets, if any.
pub type Choice<'a> = &'a dyn Fn(&Site) -> Option<Form>;

pub struct Editor<'a> {
    b: &'a mut Builder,
    choice: Choice<'a>,
    origin: Origin,
    added: &'a mut Added,
}

/// What is known of the nodes and constants so far.
#[derive(Default)]
struct Added {
    /// The operand of each RESHAPE, and whether a form has added that.
    views: HashMap<Value, (Value, bool)>,
    /// Unrolled steps share their weights, and go on doing so in another shape.
    constants: HashMap<(Value, Vec<i64>), Value>,
    /// The int32 constants by their shape and elements. Each tensor takes room in the arena.
    ints: HashMap<[Vec<i64>; 2], Value>,
}

/// Offers each node to `choice`, and so too each node that a form adds.
pub fn rewrite(graph: &mut Graph, choice: Choice) {
    edit(graph, &mut |b, added, node| {
        Editor { b, choice, origin: node.origin.clone(), added }.replacement(node)
    });
}

/// Other nodes for a run of a graph's, of which only the last one's result is read later.
pub struct Replacement<'a> {
    pub nodes: Range<usize>,
    pub write: Write<'a>,
}

/// Is given the nodes of a run, and gives what stands for that result.
pub type Write<'a> = Box<dyn Fn(&mut Editor, &[Node]) -> Result<Value> + 'a>;

/// The `runs` are in the graph's order. The nodes that they add are offered to `choice`.
pub fn replace_runs(graph: &mut Graph, runs: Vec<Replacement>, choice: Choice) -> Result<()> {
    let mut outputs = graph.outputs.clone();
    let (mut b, nodes) = Builder::reopen(std::mem::take(graph), &[], false);
    let (mut added, mut replaced) = (Added::default(), HashMap::new());
    let (mut runs, mut pending) = (runs.into_iter().peekable(), Vec::new());
    let translate = |values: &mut [Value], replaced: &HashMap<Value, Value>| {
        values.iter_mut().for_each(|value| *value = *replaced.get(value).unwrap_or(value));
    };
    for (index, mut node) in nodes.into_iter().enumerate() {
        translate(&mut node.inputs, &replaced);
        if !runs.peek().is_some_and(|run| run.nodes.contains(&index)) {
            b.keep(node);
            continue;
        }
        let (result, origin) = (node.outputs[0], node.origin.clone());
        pending.push(node);
        if let Some(run) = runs.next_if(|run| run.nodes.end == index + 1) {
            let mut editor = Editor { b: &mut b, choice, origin, added: &mut added };
            replaced.insert(result, (run.write)(&mut editor, &std::mem::take(&mut pending))?);
        }
    }
    translate(&mut outputs, &replaced);
    *graph = b.finish(outputs);
    prune(graph);
    Ok(())
}

/// The sizes that the file declares, which are those that Micro computes with.
pub fn declared(fact: &Fact) -> Vec<i64> {
    fact.dims().iter().map(|dim| dim.fixed().unwrap_or(1)).collect()
}

impl Editor<'_> {
    /// A node whose form fails stays, and the check of the target then names it.
    fn replacement(&mut self, node: &mut Node) -> Option<Vec<Value>> {
        let site = self.site(node);
        let has_only_free_batch =
            site.tensors().all(|fact| fact.dims().iter().skip(1).all(|dim| dim.fixed().is_some()));
        if let Some(form) = (self.choice)(&site).filter(|_| has_only_free_batch)
            && let Ok(Some(values)) = form(self, node)
        {
            return Some(values);
        }
        if node.op == Reshape {
            if let Some(&(source, true)) = self.added.views.get(&node.inputs[Reshape::INPUT]) {
                node.inputs[Reshape::INPUT] = source;
                if self.dims(source) == self.dims(node.outputs[0]) {
                    return Some(vec![source]);
                }
            }
            self.added.views.insert(node.outputs[0], (node.inputs[Reshape::INPUT], false));
        }
        None
    }

    fn place(&mut self, mut node: Node) -> Vec<Value> {
        self.replacement(&mut node).unwrap_or_else(|| {
            let outputs = node.outputs.clone();
            self.b.keep(node);
            outputs
        })
    }

    pub fn site<'s>(&'s self, node: &'s Node) -> Site<'s> {
        Site::of(self.b.graph(), node)
    }

    /// The nodes that are added from now on count as parts of this one.
    pub fn set_origin(&mut self, node: &Node) {
        self.origin = node.origin.clone();
    }

    pub fn fact(&self, value: Value) -> &Fact {
        self.b.fact(value)
    }

    pub fn dims(&self, value: Value) -> Vec<Dim> {
        self.fact(value).dims().to_vec()
    }

    pub fn sizes(&self, value: Value) -> Vec<i64> {
        declared(self.fact(value))
    }

    /// Adds an operator whose results are stored as `like` is.
    pub fn add_many(
        &mut self,
        op: impl Into<Op>,
        inputs: &[Value],
        like: Value,
    ) -> Result<Vec<Value>> {
        let (op, quant) = (op.into(), self.fact(like).quant);
        let results = op.infer(self.b.facts(inputs))?;
        let results = results.iter().map(|result| Fact { quant, ..result.without_value() });
        let outputs = results.map(|fact| self.b.value(fact)).collect();
        Ok(self.place(Node { op, inputs: inputs.to_vec(), outputs, origin: self.origin.clone() }))
    }

    pub fn add(&mut self, op: impl Into<Op>, inputs: &[Value], like: Value) -> Result<Value> {
        Ok(self.add_many(op, inputs, like)?[0])
    }

    /// Adds the operator of `node` with other operands.
    pub fn repeat(&mut self, node: &Node, inputs: &[Value]) -> Result<Value> {
        self.add(node.op.clone(), inputs, node.outputs[0])
    }

    pub fn constant(&mut self, fact: Fact) -> Value {
        self.b.value(fact)
    }

    /// An int32 constant.
    pub fn ints(&mut self, shape: &[i64], elements: &[i64]) -> Value {
        let known = self.added.ints.entry([shape.to_vec(), elements.to_vec()]);
        *known.or_insert_with(|| self.b.value(Fact::constant(Tensor::from_i32s(shape, elements))))
    }

    pub fn vector(&mut self, elements: &[i64]) -> Value {
        self.ints(&[elements.len() as i64], elements)
    }

    /// The integers and the scales of a quantized constant.
    pub fn quantized(&self, value: Value) -> Result<(Vec<i64>, Scales)> {
        let stored = self.fact(value).tensor().and_then(|tensor| Some((tensor, tensor.scales()?)));
        let (tensor, scales) =
            stored.ok_or_else(|| error!(UnsupportedUse, "the weights are not quantized"))?;
        Ok((tensor.ints()?, Scales { values: scales.values.clone(), ..*scales }))
    }

    /// A constant with an axis of scales must keep that axis in its place.
    pub fn reshaped(&mut self, x: Value, dims: &[Dim]) -> Result<Value> {
        let source = self.added.views.get(&x).map_or(x, |&(source, _)| source);
        if let Some(same) = [x, source].into_iter().find(|&x| self.dims(x) == dims) {
            return Ok(same);
        }
        let sizes = Vec::from_iter(dims.iter().map(|dim| dim.fixed().unwrap_or(-1)));
        let fact = Fact { shape: Some(dims.to_vec()), ..self.fact(x).without_value() };
        if let Some(tensor) = self.fact(x).tensor() {
            let fact = Fact { known: Known::Constant(tensor.reshape(&sizes)?), ..fact };
            let known = self.added.constants.entry((x, sizes));
            return Ok(*known.or_insert_with(|| self.b.value(fact)));
        }
        let (inputs, result) = (vec![source, self.vector(&sizes)], self.b.value(fact));
        let origin = self.origin.clone();
        self.b.keep(Node { op: Reshape.into(), inputs, outputs: vec![result], origin });
        self.added.views.insert(result, (source, true));
        Ok(result)
    }

    /// Gives `y` the shape of the result of `node`.
    pub fn as_result(&mut self, node: &Node, y: Value) -> Result<Value> {
        self.reshaped(y, &self.dims(node.outputs[0]))
    }

    pub fn with_leading_ones(&mut self, x: Value, rank: usize) -> Result<Value> {
        let dims = self.dims(x);
        self.reshaped(x, &[shape_of(&vec![1; rank - dims.len()]), dims].concat())
    }

    pub fn transposed(&mut self, x: Value, order: &[i64]) -> Result<Value> {
        let order = self.vector(order);
        self.add(Transpose, &[x, order], x)
    }

    /// Puts zeros around the rows and the columns of images.
    pub fn padded(&mut self, x: Value, [rows, columns]: [[i64; 2]; 2]) -> Result<Value> {
        if [rows, columns] == [[0; 2]; 2] {
            return Ok(x);
        }
        let border = self.ints(&[4, 2], [[0; 2], rows, columns, [0; 2]].as_flattened());
        self.add(Pad, &[x, border], x)
    }

    /// Takes a start, an end and a step for each axis that is not kept whole.
    pub fn sliced(&mut self, x: Value, cuts: &[(usize, [i64; 3])]) -> Result<Value> {
        if cuts.is_empty() {
            return Ok(x);
        }
        let mut all = vec![[0, 0, 1]; self.dims(x).len()];
        let mut whole = (1 << all.len()) - 1;
        for &(axis, cut) in cuts {
            all[axis] = cut;
            // Backwards, only a mask reaches the first element.
            whole &= !(i32::from(cut[2] > 0) << axis);
        }
        let [begin, end, steps] =
            [0, 1, 2].map(|at| self.vector(&Vec::from_iter(all.iter().map(|cut| cut[at]))));
        let op = StridedSlice { begin_mask: whole, end_mask: whole, shrink_mask: 0 };
        self.add(op, &[x, begin, end, steps], x)
    }

    /// A range of one axis. That of a constant is a constant, with its part of the scales.
    pub fn part(&mut self, x: Value, axis: usize, range: Range<i64>) -> Result<Value> {
        let (mut starts, mut sizes) = (vec![0; self.dims(x).len()], self.sizes(x));
        if range == (0..sizes[axis]) {
            return Ok(x);
        }
        (starts[axis], sizes[axis]) = (range.start, range.end - range.start);
        let Some(whole) = self.fact(x).tensor() else {
            let inputs = [x, self.vector(&starts), self.vector(&sizes)];
            return self.add(Slice, &inputs, x);
        };
        let part =
            whole.slice_axis(axis, Stride { start: range.start, count: sizes[axis], step: 1 })?;
        let part = part.load()?.in_int4_if(whole.is_int4());
        let fact = match whole.scales() {
            Some(scales) => {
                let own = range.start as usize..range.end as usize;
                let values =
                    if scales.axis == Some(axis) { &scales.values[own] } else { &scales.values };
                Fact::quantized(part, Scales { values: values.to_vec(), ..*scales })
            }
            None => Fact::constant(part),
        };
        Ok(self.constant(fact))
    }

    /// Cuts a vector into pieces of these lengths.
    pub fn pieces(&mut self, x: Value, lengths: &[i64]) -> Result<Vec<Value>> {
        let inputs = [x, self.vector(lengths), self.ints(&[], &[0])];
        self.add_many(SplitV { count: lengths.len() }, &inputs, x)
    }

    pub fn split(&mut self, x: Value, axis: usize, count: i64) -> Result<Vec<Value>> {
        let axis = self.ints(&[], &[axis as i64]);
        self.add_many(Split { count: count as usize }, &[axis, x], x)
    }

    pub fn joined(&mut self, mut parts: Vec<Value>, axis: usize) -> Result<Value> {
        while parts.len() > 1 {
            let join = |group: &[Value]| match group {
                &[only] => Ok(only),
                _ => self.add(Concat { axis }, group, group[0]),
            };
            parts = parts.chunks(MAX_JOINED).map(join).collect::<Result<_>>()?;
        }
        Ok(parts[0])
    }

    /// The activation of an ADD of zero, which every release has at both widths.
    pub fn clamped(&mut self, x: Value, activation: Activation, like: Value) -> Result<Value> {
        let Some(QuantParams { dtype, scale, .. }) = self.fact(x).quant else {
            return Err(error!(UnsupportedUse, "the operand is not quantized"));
        };
        let scales = Scales { values: vec![scale], axis: None, zero: 0 };
        let zero = self.constant(Fact::quantized(Tensor::from_ints(dtype, &[], [0])?, scales));
        self.add(Pairwise(Binary::Add, activation), &[x, zero], like)
    }
}
