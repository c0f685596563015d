//! Stores a tensor that is too large for float16 divided by a power of two, which changes no digit.
//!
//! Each value gets a shift, and holds its true elements over `2^shift`. Its readers make up for that.

use std::collections::{HashMap, HashSet};
use std::f64::consts::LN_2;

use indexmap::IndexSet;

use super::exact::is_claimed;
use super::peaks::Peaks;
use super::range::LARGEST;
use crate::backends::common::editor::Editor;
use crate::backends::gpu::kernels::sums_products;
use crate::ir::interpret::address;
use crate::ir::operators::*;
use crate::ir::{Constants, DType, Graph, Node, Op, Program, Role, Tensor, Value};
use crate::support::diagnostic::{Origin, Result};

/// Larger tensors are shifted to below this, which leaves room for inputs beyond the samples.
const ROOMY: f64 = (1 << 14) as f64;

/// The largest shift whose factor is a full float16.
const MAX_STEP: i32 = 14;

/// From here on, a function that saturates gives what it gives at infinity.
const SATURATED: f64 = 128.0;

#[derive(Default)]
pub struct Rescaled {
    /// The nodes whose results are stored smaller.
    pub origins: Vec<Origin>,
    /// For each entry, the values that only the CPU can compute, as they shift what it reads or writes.
    pub unscaled: Vec<HashSet<Value>>,
    /// For each entry, the first node that is still out of range, and what it reaches.
    pub beyond: Vec<Option<(Origin, f64)>>,
}

pub fn into_range(program: &mut Program, peaks: &Peaks) -> Result<Rescaled> {
    let (mut found, mut origins) = (Rescaled::default(), IndexSet::new());
    for graph in program.entries.iter_mut().map(|entry| &mut entry.graph) {
        let mut shifter = Shifter {
            id: address(graph),
            peaks,
            origin: Origin::default(),
            stored: HashMap::new(),
            copies: HashMap::new(),
            unscaled: HashSet::new(),
            beyond: None,
            graph,
        };
        for node in std::mem::take(&mut shifter.graph.nodes) {
            let results = node.outputs.clone();
            shifter.origin = node.origin.clone();
            shifter.add(node)?;
            if results.iter().any(|&y| shifter.shift(y) > 0) {
                origins.insert(shifter.origin.clone());
            }
        }
        for slot in 0..shifter.graph.outputs.len() {
            shifter.graph.outputs[slot] = shifter.at(shifter.graph.outputs[slot], 0)?;
        }
        found.unscaled.push(shifter.unscaled);
        found.beyond.push(shifter.beyond);
    }
    Ok(Rescaled { origins: origins.into_iter().collect(), ..found })
}

struct Shifter<'a> {
    graph: &'a mut Graph,
    id: usize,
    peaks: &'a Peaks,
    origin: Origin,
    /// The shift with which its node computes a value, unless that is 0.
    stored: HashMap<Value, i32>,
    /// The values at other shifts.
    copies: HashMap<(Value, i32), Value>,
    unscaled: HashSet<Value>,
    beyond: Option<(Origin, f64)>,
}

impl Shifter<'_> {
    fn peak(&self, value: Value) -> f64 {
        self.peaks.of(self.id, value)
    }

    /// The least shift at which a value fits.
    fn need(&self, value: Value) -> i32 {
        let peak = self.peak(value);
        if peak > 2.0 * ROOMY { (peak / ROOMY).log2().ceil() as i32 } else { 0 }
    }

    fn shift(&self, value: Value) -> i32 {
        self.stored.get(&value).copied().unwrap_or(0)
    }

    fn with_number(&mut self, kind: Binary, x: Value, number: f64) -> Result<Value> {
        let mut editor = Editor { graph: self.graph, origin: &self.origin };
        let number = editor.constant(Tensor::from_floats(DType::F32, &[], [number])?);
        Ok(editor.append(kind.plain(), vec![x, number], x))
    }

    /// The value at a given shift.
    fn at(&mut self, value: Value, shift: i32) -> Result<Value> {
        let (mut x, mut now) = (value, self.shift(value));
        if now == shift {
            return Ok(value);
        } else if let Some(&copy) = self.copies.get(&(value, shift)) {
            return Ok(copy);
        } else if let Some(tensor) = self.graph.fact(value).tensor() {
            let factor = Tensor::from_floats(DType::F32, &[], [2f64.powi(-shift)])?;
            let scaled = Constants::apply(Binary::Mul.plain(), &[tensor, &factor])?;
            (x, now) = (Editor { graph: self.graph, origin: &self.origin }.constant(scaled), shift);
        }
        while now != shift {
            let next = shift.clamp(now - MAX_STEP, now + MAX_STEP);
            x = self.with_number(Binary::Mul, x, 2f64.powi(now - next))?;
            if self.peak(value) > LARGEST * 2f64.powi(now.min(next)) {
                self.unscaled.insert(x);
            }
            now = next;
        }
        self.copies.insert((value, shift), x);
        Ok(x)
    }

    fn add(&mut self, mut node: Node) -> Result<()> {
        let is_real = |x: Value| x != Value::ABSENT && self.graph.fact(x).dtype == DType::F32;
        let slots =
            Vec::from_iter((0..node.inputs.len()).filter(|&slot| is_real(node.inputs[slot])));
        let needs = Vec::from_iter(slots.iter().map(|&slot| self.need(node.inputs[slot])));
        let wanted = node.outputs.iter().map(|&y| self.need(y)).max().unwrap_or(0);
        let is_claimed = is_claimed(self.graph, &node);
        let is_plain = !is_claimed || wanted == 0 && needs.iter().all(|&need| need == 0);
        if !is_plain && self.add_saturating(&mut node, needs.first().copied().unwrap_or(0))? {
            return Ok(());
        }
        let planned = plan(&node.op, &slots, &needs, wanted).filter(|_| !is_plain);
        if planned.is_none() {
            self.note_beyond(&node, is_claimed);
        }
        let (shifts, result) = planned.unwrap_or((vec![0; slots.len()], 0));
        for (slot, shift) in slots.into_iter().zip(shifts) {
            node.inputs[slot] = self.at(node.inputs[slot], shift)?;
        }
        let reals = node.outputs.iter().filter(|&&y| self.graph.fact(y).dtype == DType::F32);
        self.stored.extend(reals.filter(|_| result != 0).map(|&y| (y, result)));
        self.graph.nodes.push(node);
        Ok(())
    }

    /// Adds a function whose result fits wherever its operand lies, if the node is one.
    fn add_saturating(&mut self, node: &mut Node, shift: i32) -> Result<bool> {
        let (Some(&kind), &[x]) = (node.op.get::<Unary>(), &node.inputs[..]) else {
            return Ok(false);
        };
        let saturates =
            matches!(kind, Unary::Tanh | Unary::Logistic | Unary::Relu6 | Unary::ReluN1To1);
        if shift > MAX_STEP || !saturates && kind != Unary::Log {
            return Ok(false);
        }
        let x = self.at(x, shift)?;
        if saturates {
            let bound = SATURATED / 2f64.powi(shift);
            let x = self.with_number(Binary::Minimum, x, bound)?;
            let x = self.with_number(Binary::Maximum, x, -bound)?;
            node.inputs[0] = self.with_number(Binary::Mul, x, 2f64.powi(shift))?;
        } else {
            let mut editor = Editor { graph: self.graph, origin: &self.origin };
            let offset = Tensor::from_floats(DType::F32, &[], [f64::from(shift) * LN_2])?;
            node.inputs = vec![editor.append(Unary::Log, vec![x], x), editor.constant(offset)];
            node.op = Binary::Add.plain().into();
        }
        self.graph.nodes.push(node.clone());
        Ok(true)
    }

    fn note_beyond(&mut self, node: &Node, is_claimed: bool) {
        let mut note = |id: usize, node: &Node| {
            let values = node.operands().chain(node.outputs.iter().copied());
            let peak = values.map(|value| self.peaks.of(id, value)).fold(0.0, f64::max);
            if peak > LARGEST && self.beyond.is_none() {
                self.beyond = Some((node.origin.clone(), peak));
            }
        };
        if is_claimed {
            note(self.id, node);
        }
        for graph in node.op.subgraphs() {
            graph.walk(&mut |graph, node| {
                if super::exact::is_claimed(graph, node) {
                    note(address(graph), node);
                }
            });
        }
    }
}

/// The shifts of the real operands, each at least what it `needs`, and that of the results, which is
/// at least what is `wanted`.
fn plan(op: &Op, slots: &[usize], needs: &[i32], wanted: i32) -> Option<(Vec<i32>, i32)> {
    let activation = activation_mut(&mut op.clone()).copied().unwrap_or(Activation::None);
    let kind = op.get().map(|&Pairwise(kind, _)| kind);
    let common = needs.iter().copied().fold(wanted, i32::max);
    let half = |shift: i32| (shift + 1) / 2;
    let (mut shifts, mut bias) = (needs.to_vec(), None);
    let result = match (op.get(), kind) {
        _ if !matches!(activation, Activation::None | Activation::Relu) => return None,
        _ if kind == Some(Binary::Mul) || sums_products(op) => {
            bias = slots.iter().position(|&slot| op.role(slot) == Role::Bias);
            let least = bias.map_or(wanted, |bias| needs[bias].max(wanted));
            // Small weights would lose digits, so the activations give way.
            let data = slots.iter().position(|&slot| op.role(slot) == Role::Data)?;
            shifts[data] += (least - needs[0] - needs.get(1)?).max(0);
            shifts[0] + shifts[1]
        }
        (_, Some(Binary::Div)) => {
            shifts[0] = needs[0].max(wanted + needs[1]);
            shifts[0] - shifts[1]
        }
        (Some(Unary::Square), _) | (_, Some(Binary::SquaredDifference)) => {
            shifts.fill(needs.iter().copied().fold(half(wanted), i32::max));
            2 * shifts[0]
        }
        (Some(root @ (Unary::Sqrt | Unary::Rsqrt)), _) if wanted == 0 || *root == Unary::Sqrt => {
            shifts[0] = 2 * half(needs[0]).max(wanted);
            shifts[0] / if *root == Unary::Sqrt { 2 } else { -2 }
        }
        _ if *op == Prelu => {
            shifts[0] = common;
            (needs[1] == 0).then_some(common)?
        }
        _ if keeps_scale(op) && !needs.is_empty() => {
            shifts.fill(common);
            common
        }
        _ => return None,
    };
    bias.into_iter().for_each(|bias| shifts[bias] = result);
    Some((shifts, result))
}

/// Whether a factor on all real operands is one on the real results, and changes no other.
fn keeps_scale(op: &Op) -> bool {
    use Binary::{Add, Maximum, Minimum, Sub};
    let kind = op.get().map(|&Pairwise(kind, _)| kind);
    let moves = [Op::from(Reshape), Transpose.into(), Pad.into(), Tile.into(), Select.into()]
        .contains(op)
        || [Op::from(Reverse), Slice.into(), DynamicUpdateSlice.into(), EmbeddingLookup.into()]
            .contains(op)
        || op.is::<Concat>()
        || op.is::<Pack>()
        || op.is::<Unpack>()
        || op.is::<Split>()
        || op.is::<SplitV>()
        || op.is::<Gather>()
        || op.is::<StridedSlice>()
        || op.is::<MirrorPad>()
        || op.is::<SpaceToDepth>()
        || op.is::<DepthToSpace>()
        || op.is::<ResizeNearest>();
    moves
        || kind.is_some_and(|kind| {
            matches!(kind, Add | Sub | Maximum | Minimum) || kind.is_comparison()
        })
        || matches!(op.get(), Some(Unary::Abs | Unary::Neg | Unary::Relu))
        || op.get().is_some_and(|op: &Reduce| op.kind != Reduction::Prod)
        || op.is::<LeakyRelu>()
        || op.is::<Pool>()
        || op.is::<ResizeBilinear>()
        || op.is::<Cumsum>()
        || op.is::<ArgExtreme>()
}
