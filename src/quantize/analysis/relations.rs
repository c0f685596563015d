//! Which values must share quantization parameters, and which flow into one another.
//!
//! Values that an operator only moves form a *class*. Where several classes meet, as in a
//! concatenation or a loop variable, each has a *link* to the class of the result. Whether linked
//! classes get one scale or a QUANTIZE between them depends on their ranges.

use super::kept::Kept;
use super::values::{Id, Values, activations, is_real, reals};
use crate::backends::Site;
use crate::ir::operators::*;
use crate::ir::{Bits, DType, Graph, Node, Program, QuantParams, Range, Scaling, Value};
use crate::options::Target;
use crate::support::diagnostic::Result;

/// What a node does with real values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handling {
    /// It has none.
    Untouched,
    /// It stays float.
    Island,
    /// It has a width of its own, and quantization parameters for each operand and result.
    Computes,
    /// Its results are in the class of this operand.
    Moves(Value),
    /// Its operands, if it has any, are linked to its results.
    Joins,
    /// A loop, a branch, or the access to a variable or a shape.
    Carries,
}

pub fn handling(graph: &Graph, node: &Node, kept: &Kept, target: Target) -> Handling {
    let (op, scaling) = (&node.op, node.op.integers().scaling);
    let mut tensors = graph.facts(&node.inputs).iter().chain(graph.facts(&node.outputs).iter());
    let operands = Vec::from_iter(reals(graph, &node.inputs));
    let is_from_integers = *op == Cast { to: DType::F32 } && {
        let from = graph.fact(node.inputs[Cast::INPUT]).dtype;
        from.is_integer() || from == DType::Bool
    };
    match () {
        () if !tensors.any(|fact| fact.dtype.is_float() || fact.dtype.is_complex()) => {
            Handling::Untouched
        }
        () if op.is::<KeptState>()
            || op.is::<OnState<Fill>>()
            || op.is::<OnState<BroadcastTo>>() =>
        {
            Handling::Joins
        }
        () if op.is::<OnState<Select>>() => Handling::Moves(node.inputs[Select::THEN]),
        () if scaling == Scaling::Carries && *op != Dequantize => Handling::Carries,
        () if kept.reason(node).is_some() && !op.is::<Tabulated>() => Handling::Island,
        () if is_from_integers => Handling::Joins,
        () if operands.is_empty()
            || *op == Dequantize
            || target.integers().way(&Site::of(graph, node), Bits::Eight).is_none() =>
        {
            Handling::Island
        }
        () if !matches!(scaling, Scaling::Moves | Scaling::Averages) => Handling::Computes,
        () => match operands[..] {
            [only] if graph.fact(only).tensor().is_none() && *op != Unary::Relu6 => {
                Handling::Moves(only)
            }
            _ => Handling::Joins,
        },
    }
}

/// Quantization parameters that do not come from a range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fixed {
    /// By the kernel, for 8 and for 16 bits.
    Result([QuantParams; 2]),
    Trained(QuantParams),
    /// An LSTM's cell state, whose scale is a power of two.
    Cell,
}

#[derive(Clone, Default)]
pub struct Class {
    pub members: Vec<Id>,
    pub fixed: Option<Fixed>,
    /// Of the constants among its values.
    pub constants: Option<Range>,
    /// How many operands and outputs read it, apart from those that only move it.
    pub readers: u32,
    /// Whether a kernel reads it that knows its function only at some quantized values.
    pub is_interpolated: bool,
    /// Whether it is the result of a tanh, which may be so small that it equals its operand.
    pub is_tanh: bool,
}

#[derive(Clone, Copy)]
pub struct Link {
    pub from: Id,
    pub to: Id,
}

/// Sets of numbers, each known by one of its members.
#[derive(Clone)]
pub struct Sets(Vec<Id>);

impl Sets {
    pub fn find(&mut self, mut id: Id) -> Id {
        while self.0[id] != id {
            self.0[id] = self.0[self.0[id]];
            id = self.0[id];
        }
        id
    }

    /// The set is then known as that of `other` was.
    pub fn unite(&mut self, one: Id, other: Id) {
        let one = self.find(one);
        self.0[one] = self.find(other);
    }

    /// The set of each number.
    pub fn flattened(mut self) -> Vec<Id> {
        (0..self.0.len()).map(|id| self.find(id)).collect()
    }
}

pub struct Relations {
    /// For each of [`Values::nodes`].
    pub handlings: Vec<Handling>,
    /// For each value, the index of its class.
    pub class_of: Vec<Id>,
    pub classes: Vec<Class>,
    /// Between classes, in the order of the nodes.
    pub links: Vec<Link>,
}

/// The same as [`Relations`], while it is still by value.
struct Finder<'a> {
    values: &'a Values<'a>,
    sets: Sets,
    own: Vec<Class>,
    links: Vec<Link>,
}

impl Relations {
    pub fn of(program: &Program, values: &Values, kept: &Kept, target: Target) -> Result<Self> {
        let (sets, own) = (Sets((0..values.count).collect()), vec![Class::default(); values.count]);
        let mut finder = Finder { values, sets, own, links: Vec::new() };
        let handlings = Vec::from_iter(
            values.nodes.iter().map(|(graph, node)| handling(graph, node, kept, target)),
        );
        for (&(graph, node), &handling) in values.nodes.iter().zip(&handlings) {
            finder.relate(graph, node, handling)?;
        }
        program.graphs().for_each(|graph| finder.read(graph, &graph.outputs));
        let (class_of, mut classes) =
            (finder.sets.flattened(), vec![Class::default(); values.count]);
        for (id, own) in finder.own.into_iter().enumerate() {
            let class = &mut classes[class_of[id]];
            class.members.push(id);
            class.fixed = class.fixed.or(own.fixed);
            class.constants = hull(class.constants, own.constants);
            class.readers += own.readers;
            class.is_interpolated |= own.is_interpolated;
            class.is_tanh |= own.is_tanh;
        }
        let links = finder
            .links
            .iter()
            .map(|link| Link { from: class_of[link.from], to: class_of[link.to] });
        let links = Vec::from_iter(links.filter(|link| link.from != link.to));
        links.iter().for_each(|link| classes[link.from].readers += 1);
        Ok(Self { handlings, class_of, classes, links })
    }

    pub fn sets(&self) -> Sets {
        Sets(self.class_of.clone())
    }
}

pub fn hull(one: Option<Range>, other: Option<Range>) -> Option<Range> {
    one.into_iter().chain(other).reduce(Range::hull)
}

impl Finder<'_> {
    fn relate(&mut self, graph: &Graph, node: &Node, handling: Handling) -> Result<()> {
        let (values, op) = (self.values, &node.op);
        let results = Vec::from_iter(reals(graph, &node.outputs).map(|y| values.id(graph, y)));
        match handling {
            Handling::Untouched => {}
            Handling::Island | Handling::Computes => {
                self.read(graph, &node.inputs);
                self.compute(graph, node, &results, handling);
            }
            Handling::Moves(operand) => {
                results.iter().for_each(|&y| self.sets.unite(y, values.id(graph, operand)));
                // Clipping what goes into an average would change it.
                self.own[values.id(graph, operand)].readers +=
                    u32::from(op.integers().scaling == Scaling::Averages);
            }
            Handling::Joins => {
                results.iter().for_each(|&y| self.sets.unite(y, results[0]));
                // The bound of a clip may lie far outside what it clips.
                let is_clip = op.is::<Pairwise>();
                for x in reals(graph, &node.inputs)
                    .filter(|&x| !is_clip || graph.fact(x).tensor().is_none())
                {
                    self.link(graph, x, results[0])?;
                }
            }
            Handling::Carries => self.carry(graph, node)?,
        }
        Ok(())
    }

    fn compute(&mut self, graph: &Graph, node: &Node, results: &[Id], handling: Handling) {
        let id = |slot: usize| self.values.id(graph, node.inputs[slot]);
        match (node.op.integers().scaling, node.op.get()) {
            (_, Some(&Quantize(quant))) => {
                self.own[results[0]].fixed = Some(Fixed::Trained(quant));
                if handling == Handling::Computes && graph.fact(node.inputs[0]).tensor().is_none() {
                    self.own[id(0)].readers -= 1;
                    self.links.push(Link { from: id(0), to: results[0] });
                }
            }
            _ if handling == Handling::Island => {}
            (Scaling::Fixed(quants), _) => {
                self.own[results[0]].fixed = Some(Fixed::Result(quants));
                self.own[results[0]].is_tanh = node.op == Unary::Tanh;
            }
            _ if matches!(node.op.get(), Some(Unary::Rsqrt | Unary::Exp | Unary::Log)) => {
                self.own[id(0)].is_interpolated = true;
            }
            _ if let Some(&Lstm { quants, .. }) = node.op.get() => {
                match quants {
                    Some(quants) => {
                        self.own[id(Lstm::OUTPUT_STATE)].fixed = Some(Fixed::Trained(quants.state))
                    }
                    None => self.sets.unite(id(Lstm::OUTPUT_STATE), results[0]),
                }
                self.own[id(Lstm::CELL_STATE)].fixed =
                    Some(quants.map_or(Fixed::Cell, |quants| Fixed::Trained(quants.cell)));
            }
            _ => {}
        }
    }

    fn carry(&mut self, graph: &Graph, node: &Node) -> Result<()> {
        let values = self.values;
        let real_slots = |graph, all: &[Value]| {
            Vec::from_iter((0..all.len()).filter(|&slot| is_real(graph, all[slot])))
        };
        if let Some(While { cond, body }) = node.op.get() {
            for slot in real_slots(graph, &node.outputs) {
                let variable = values.id(graph, node.outputs[slot]);
                [cond, body].iter().for_each(|inner| {
                    self.sets.unite(values.id(inner, inner.inputs[slot]), variable)
                });
                self.link(graph, node.inputs[slot], variable)?;
                self.link(body, body.outputs[slot], variable)?;
            }
        } else if node.op.is::<If>() {
            for branch in node.op.subgraphs() {
                for slot in real_slots(branch, &branch.inputs) {
                    let (inner, outer) =
                        (values.id(branch, branch.inputs[slot]), node.inputs[If::INPUTS + slot]);
                    self.sets.unite(inner, values.id(graph, outer));
                    self.link(graph, outer, inner)?;
                }
                for slot in real_slots(graph, &node.outputs) {
                    self.link(branch, branch.outputs[slot], values.id(graph, node.outputs[slot]))?;
                }
            }
        } else if node.op.is::<ReadVariable>() {
            self.sets.unite(values.id(graph, node.outputs[0]), values.variable(graph, node));
        } else if node.op.is::<AssignVariable>()
            && is_real(graph, node.inputs[AssignVariable::VALUE])
        {
            self.link(graph, node.inputs[AssignVariable::VALUE], values.variable(graph, node))?;
        }
        Ok(())
    }

    fn link(&mut self, graph: &Graph, from: Value, to: Id) -> Result<()> {
        match graph.fact(from).tensor() {
            Some(tensor) => {
                let range = Range::of(&tensor.splat_element().unwrap_or(tensor).f32s()?);

                self.own[to].constants = hull(self.own[to].constants, Some(range));
            }
            None => self.links.push(Link { from: self.values.id(graph, from), to }),
        }
        Ok(())
    }

    fn read(&mut self, graph: &Graph, operands: &[Value]) {
        activations(graph, operands).for_each(|x| self.own[self.values.id(graph, x)].readers += 1);
    }
}
