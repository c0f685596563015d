//! Runs an entry on the interpreter in float32, and again with the GPU's nodes as float16 leaves them.

use std::collections::HashSet;

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::exact::{Delegate, Kept, ranks_scores};
use super::seeds;
use super::sums::FEW_ROWS;
use crate::backends::figures::OutputQuality;
use crate::backends::gpu::kernels::{is_layer, sums_products};
use crate::ir::interpret::{Budget, Interpreter, Watcher, address};
use crate::ir::operators::{AssignVariable, Binary, Cumsum, Pairwise, Unary};
use crate::ir::samples::Call;
use crate::ir::{DType, EntryPoint, Graph, Node, Program, Tensor};
use crate::support::diagnostic::Result;
use crate::support::seeded::Seeded;

pub type Inputs = Vec<Tensor>;

/// What seeded calls may take. Errors grow from step to step in a recurrent model, so it gets more.
const SEEDED: Budget = Budget { steps: 1 << 27, elements: 1 << 24 };
const RECURRENT: i64 = 16;

/// A CPU runs this many steps about as soon as a GPU has been handed the inputs.
const LIGHT: i64 = 1 << 23;

/// The most seeded calls of a model without state, and with it.
const MAX_CALLS: [i64; 2] = [4, 128];

/// What a node costs beside its elements, and what a weight costs to read, in steps.
const PER_NODE: i64 = 1 << 10;
const PER_WEIGHT: i64 = 4;

/// A running sum of `n` terms is off by `sqrt(n)` times this share of its size, as measured.
const SUM_NOISE: f64 = 0.29 / 2048.0;

/// On the GPU, a layer with few rows shares each sum among about this many threads.
const THREADS: f64 = 8.0;

/// The least signal-to-noise ratios in decibels, and the largest error as a share of the peak.
const MIN_SNR: f64 = 30.0;
const MIN_LIGHT_SNR: f64 = 36.0;
const MAX_LIGHT_ERROR: f64 = 0.015;

/// The steps of one call, with each loop's body counted once.
pub fn work(graph: &Graph) -> i64 {
    let mut steps = 0i64;
    graph.walk(&mut |graph, node| {
        let x = graph.facts(&node.inputs);
        let weights =
            node.op.weights().and_then(|(slot, _)| x.get(slot)?.tensor()).map(Tensor::len);
        let own = graph.work(node).total();
        steps =
            steps.saturating_add(own).saturating_add(PER_NODE + PER_WEIGHT * weights.unwrap_or(0));
    });
    steps
}

pub fn is_light(work: i64) -> bool {
    work <= LIGHT
}

pub struct Trial<'a> {
    program: &'a Program,
    pub entry: &'a EntryPoint,
    calls: Vec<Inputs>,
    /// Seeded calls give the same verdict on every processor. Samples run fast.
    has_samples: bool,
    is_light: bool,
    expected: Vec<Vec<Tensor>>,
    /// What each node that [`chooses`] gave in float32, in order, unless the model is light.
    choices: Vec<Vec<Tensor>>,
}

/// For each output, or `None` if the run failed.
pub struct Outcome(Option<Vec<Errors>>);

impl<'a> Trial<'a> {
    pub fn new(
        program: &'a Program,
        entry: &'a EntryPoint,
        calls: Vec<Inputs>,
        has_samples: bool,
    ) -> Result<Self> {
        let is_light = is_light(work(&entry.graph));
        let (expected, choices) = (Vec::new(), Vec::new());
        let trial = Self { program, entry, calls, has_samples, is_light, expected, choices };
        let (expected, Recorder(choices)) = trial.play(Recorder((!is_light).then(Vec::new)))?;
        Ok(Self { expected, choices: choices.unwrap_or_default(), ..trial })
    }

    /// `None` if the entry is too large, or fails on such inputs.
    pub fn seeded(program: &'a Program, entry: &'a EntryPoint, is_recurrent: bool) -> Option<Self> {
        let (graph, mut has_state) = (&entry.graph, false);
        graph.walk(&mut |_, node| has_state |= node.op.is::<AssignVariable>());
        let work = work(graph).max(1);
        if work > SEEDED.steps * if is_recurrent { RECURRENT } else { 1 } {
            return None;
        }
        let count = (4 * LIGHT / work).clamp(2, MAX_CALLS[usize::from(has_state)]);
        let calls = seeds::calls(graph, count as usize, is_recurrent, has_state, SEEDED.elements)?;
        Self::new(program, entry, calls, false).ok()
    }

    fn play<W: Watcher>(&self, watcher: W) -> Result<(Vec<Vec<Tensor>>, W)> {
        let mut interpreter = Interpreter::streaming(watcher, self.has_samples);
        let seeded = Budget { steps: 4 * RECURRENT * SEEDED.steps, ..SEEDED };
        interpreter.budget = if self.has_samples { Call::BUDGET } else { seeded };
        interpreter.start(self.program)?;
        let outputs =
            self.calls.iter().map(|call| interpreter.run(&self.entry.graph, call.clone()));
        Ok((outputs.collect::<Result<_>>()?, interpreter.watcher))
    }

    /// Behind the layers of a large model, some choice is always a near tie. So such a model makes
    /// float32's choices here, and is judged by the rest.
    pub fn run(&self, kept: &Kept) -> Outcome {
        self.run_with(kept, &self.choices)
    }

    fn run_with(&self, kept: &Kept, choices: &[Vec<Tensor>]) -> Outcome {
        let mut in_float16 = HashSet::new();
        self.entry.graph.walk(&mut |graph, node| {
            in_float16.extend(kept.is_in_float16(graph, node).then(|| address(node)));
        });
        let compare = |(outputs, _): (Vec<Vec<Tensor>>, _)| {
            let mut all = vec![Errors::default(); self.entry.outputs.len()];
            for (actual, expected) in outputs.iter().zip(&self.expected) {
                for ((errors, actual), expected) in all.iter_mut().zip(actual).zip(expected) {
                    errors.add(actual, expected)?;
                }
            }
            Ok(all)
        };
        let threads = if kept.delegate == Delegate::Gpu { THREADS } else { 1.0 };
        let half = Half { in_float16, threads, noise: Seeded::new(0), choices: choices.iter() };
        Outcome(self.play(half).and_then(compare).ok())
    }

    /// `outcome` is that of [`Self::run`].
    pub fn estimates(&self, kept: &Kept, outcome: Outcome) -> Vec<OutputQuality> {
        let outcome = if self.choices.is_empty() { outcome } else { self.run_with(kept, &[]) };
        let EntryPoint { key, outputs, graph, .. } = self.entry;
        let quality = |((name, &y), errors): ((&String, _), Errors)| {
            let is_real = graph.fact(y).dtype.is_float();
            OutputQuality {
                signature: key.clone(),
                name: name.clone(),
                snr_db: is_real.then(|| errors.decibels()),
                agreement: (!is_real).then(|| 1.0 - errors.changed / errors.count.max(1.0)),
            }
        };
        outputs.iter().zip(&graph.outputs).zip(outcome.0.unwrap_or_default()).map(quality).collect()
    }
}

impl Outcome {
    pub fn passes(&self, trial: &Trial) -> bool {
        let passes = |errors: &Errors| match trial.is_light {
            true => {
                errors.decibels() >= MIN_LIGHT_SNR && errors.worst <= MAX_LIGHT_ERROR * errors.peak
            }
            false => errors.decibels() >= MIN_SNR,
        };
        self.0.as_ref().is_some_and(|all| {
            all.iter().all(|errors| errors.is_telling() && errors.changed == 0.0 && passes(errors))
        })
    }
}

#[derive(Clone, Default)]
struct Errors {
    signal: f64,
    noise: f64,
    peak: f64,
    worst: f64,
    /// The elements that were compared, and those that float32 itself has no number for.
    count: f64,
    skipped: f64,
    /// The integers and truth values that differ.
    changed: f64,
}

impl Errors {
    /// More than float32 itself gives.
    const MAX_DECIBELS: f64 = 200.0;

    fn add(&mut self, actual: &Tensor, expected: &Tensor) -> Result<()> {
        if !expected.dtype().is_float() {
            let (size, [x, y]) =
                (expected.dtype().size().unwrap_or(1), [actual.bytes()?, expected.bytes()?]);
            self.changed +=
                x.chunks(size).zip(y.chunks(size)).filter(|(x, y)| x != y).count() as f64;
            self.count += expected.len() as f64;
            return Ok(());
        }
        let finite = expected.f32s()?.iter().filter(|y| y.is_finite()).count() as f64;
        (self.count, self.skipped) =
            (self.count + finite, self.skipped + expected.len() as f64 - finite);
        for (&x, &y) in actual.f32s()?.iter().zip(&*expected.f32s()?).filter(|(_, y)| y.is_finite())
        {
            let (size, error) = (f64::from(y).abs(), (f64::from(x) - f64::from(y)).abs());
            let error = if error.is_nan() { f64::INFINITY } else { error };
            (self.signal, self.noise) = (self.signal + size * size, self.noise + error * error);
            (self.peak, self.worst) = (self.peak.max(size), self.worst.max(error));
        }
        Ok(())
    }

    fn is_telling(&self) -> bool {
        self.count > 0.0 || self.skipped == 0.0
    }

    fn decibels(&self) -> f64 {
        let ratio = if self.noise == 0.0 { f64::INFINITY } else { self.signal / self.noise };
        (10.0 * libm::log10(ratio)).clamp(-Self::MAX_DECIBELS, Self::MAX_DECIBELS)
    }
}

/// Whether the least change of a real operand can change a result whole. A test for 0 does not count,
/// since it guards against what float16 has lost.
fn chooses(graph: &Graph, node: &Node) -> bool {
    let x = graph.facts(&node.inputs);
    let is_guard = matches!(
        node.op.get(),
        Some(Pairwise(Binary::Equal | Binary::NotEqual | Binary::LessEqual, _))
    ) && x.iter().any(|x| x.uniform() == Some(0.0));
    let is_discrete = ranks_scores(node)
        || matches!(node.op.get(), Some(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign))
        || node.outputs.first().is_some_and(|&y| !graph.fact(y).dtype.is_float());
    is_discrete && !is_guard && node.op.is_pure() && x.iter().any(|x| x.dtype.is_float())
}

struct Recorder(Option<Vec<Vec<Tensor>>>);

impl Watcher for Recorder {
    fn node(
        &mut self,
        graph: &Graph,
        node: &Node,
        _: &[Option<Tensor>],
        results: &mut [Tensor],
    ) -> Result<()> {
        if let Some(choices) = self.0.as_mut().filter(|_| chooses(graph, node)) {
            choices.push(results.to_vec());
        }
        Ok(())
    }
}

struct Half<'a> {
    in_float16: HashSet<usize>,
    threads: f64,
    noise: Seeded,
    choices: std::slice::Iter<'a, Vec<Tensor>>,
}

fn rounded(tensor: &Tensor, mut change: impl FnMut(&mut [f32])) -> Result<Tensor> {
    let mut elements = tensor.f32s()?.to_vec();
    let row = tensor.shape().last().map_or(1, |&size| size.max(1));
    elements.chunks_mut(row as usize).for_each(&mut change);
    let mut halves = [f16::ZERO; 1024];
    for piece in elements.chunks_mut(halves.len()) {
        let halves = &mut halves[..piece.len()];
        halves.convert_from_f32_slice(piece);
        halves.convert_to_f32_slice(piece);
    }
    Tensor::from_f32s(DType::F32, tensor.shape(), elements)
}

impl Watcher for Half<'_> {
    fn operands(&mut self, node: &Node, operands: &mut [Option<Tensor>]) -> Result<()> {
        let reals = operands.iter_mut().flatten().filter(|x| x.dtype() == DType::F32);
        for x in reals.filter(|_| self.in_float16.contains(&address(node))) {
            *x = rounded(x, |_| {})?;
        }
        Ok(())
    }

    fn node(
        &mut self,
        graph: &Graph,
        node: &Node,
        _: &[Option<Tensor>],
        results: &mut [Tensor],
    ) -> Result<()> {
        let is_chosen = self.choices.len() > 0 && chooses(graph, node);
        if let Some(chosen) = is_chosen.then(|| self.choices.next()).flatten() {
            results.iter_mut().zip(chosen).for_each(|(result, chosen)| *result = chosen.clone());
        }
        if !self.in_float16.contains(&address(node)) {
            return Ok(());
        }
        let x = graph.facts(&node.inputs);
        let terms = match node.op.is::<Cumsum>() {
            true => {
                x[Cumsum::AXIS].ints().and_then(|axis| x[0].dims().get(axis[0] as usize)?.fixed())
            }
            false => {
                sums_products(&node.op).then(|| graph.work(node).terms(graph.fact(node.outputs[0])))
            }
        };
        let rows = results.first().map_or(0, |y| y.shape().iter().rev().skip(1).product());
        let threads = if is_layer(&node.op) && rows <= FEW_ROWS { self.threads } else { 1.0 };
        let share = terms.map(|terms| SUM_NOISE * (terms as f64 / threads).sqrt());
        let is_logistic = node.op == Unary::Logistic;
        let mut disturb = |row: &mut [f32]| {
            // Its kernel rounds `1 + exp(-x)` too, which matters in a gate that is nearly open.
            row.iter_mut()
                .filter(|_| is_logistic)
                .for_each(|y| *y = f16::from_f32(y.recip()).to_f32().recip());
            let Some(share) = share else { return };
            // The running sum is about as large as its end, or as the row's ordinary sums. The mean
            // magnitude shows those better than the mean square, which a few loud channels decide.
            let size = row.iter().map(|&x| f64::from(x.abs())).sum::<f64>() / row.len() as f64;
            let power = size * size * std::f64::consts::FRAC_PI_2;
            for x in row.iter_mut().filter(|x| **x != 0.0 && power.is_finite()) {
                let spread = share * (1.5 * (f64::from(*x).powi(2) + power)).sqrt();
                *x += self.noise.between(-spread, spread) as f32;
            }
        };
        for y in results.iter_mut().filter(|y| y.dtype() == DType::F32) {
            *y = rounded(y, &mut disturb)?;
        }
        Ok(())
    }
}
