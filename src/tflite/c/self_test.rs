//! Finds an input, its outputs and their tolerances, by which firmware can test its own kernels.
//!
//! The input is seeded noise, so that no calibration sample ends up in source code. Right kernels round
//! in different ways. How far that moves the outputs is measured, by runs that disturb each result.

use crate::ir::interpret::{Budget, Interpreter, Watcher};
use crate::ir::operators::{AssignVariable, Quantize};
use crate::ir::{
    DType, Fact, Graph, Node, Program, QuantParams, Range, Scaling, Tensor, Value, fixed_dims,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::seeded::Seeded;

/// The inputs and outputs together have at most this many elements, which the header spells out.
const MAX_ELEMENTS: i64 = 1 << 20;

const PER_RUN: Budget = Budget { steps: 1 << 33, elements: 1 << 26 };

/// The inputs that are tried: the shares of a real input's range that the noise covers, and how many
/// values an integer takes.
const DRAWS: [([f32; 2], i64); 4] =
    [([-0.4, 0.4], 16), ([-1.0, 1.0], 4), ([-0.1, 0.1], 2), ([0.2, 1.0], 1)];

const ROUNDED_RUNS: u64 = 3;

/// A tolerance is this many times the most that those runs moved the output.
const MARGIN: f64 = 3.0;

/// The search ends once a wrong kernel moves an output by this many tolerances.
const SHARP: f64 = 6.0;

pub struct SelfTest {
    /// A model that keeps state gets the input twice.
    pub calls: usize,
    pub inputs: Vec<Numbers>,
    /// Those of the last call, each with how far an element may be off.
    pub outputs: Vec<(Numbers, f64)>,
    sharpness: f64,
}

/// The elements of a tensor as it is stored.
pub struct Numbers {
    pub dtype: DType,
    pub elements: Vec<f64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Disturbance {
    None,
    /// As by a right kernel that rounds otherwise.
    Rounding,
    /// As by a wrong kernel.
    Fault,
}

struct Disturber(Disturbance, Seeded);

/// Fails if the interpreter cannot run the model, or finds no input that gives numbers.
pub fn find(program: &Program) -> Result<SelfTest> {
    let graph = &program.entries[0].graph;
    let facts = graph.facts(&graph.inputs).iter().chain(graph.facts(&graph.outputs).iter());
    let elements: i64 = facts.map(|fact| sizes(fact).iter().product::<i64>()).sum();
    ensure!(elements <= MAX_ELEMENTS, Limit, "its inputs and outputs are too large to store");
    let mut interpreter = Interpreter::watched(Disturber(Disturbance::None, Seeded::new(0)));
    let mut best = attempt(program, &mut interpreter, DRAWS[0]);
    for draw in DRAWS.into_iter().skip(1) {
        let sharpness = best.as_ref().map_or(-1.0, |test| test.sharpness);
        if sharpness >= SHARP {
            break;
        }
        let next = attempt(program, &mut interpreter, draw).ok();
        best = next.filter(|next| next.sharpness > sharpness).map_or(best, Ok);
    }
    best
}

fn attempt<'a>(
    program: &'a Program,
    interpreter: &mut Interpreter<'a, Disturber>,
    draw: ([f32; 2], i64),
) -> Result<SelfTest> {
    let (graph, mut seeded, mut calls) = (&program.entries[0].graph, Seeded::new(0), 1);
    graph.walk(&mut |_, node| calls = calls.max(1 + usize::from(node.op.is::<AssignVariable>())));
    let inputs = graph.inputs.iter().map(|&input| noise(graph, input, draw, &mut seeded));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let mut run = |disturbance, seed| {
        (interpreter.watcher, interpreter.budget) =
            (Disturber(disturbance, Seeded::new(seed)), PER_RUN);
        interpreter.start(program)?;
        (1..calls).try_for_each(|_| interpreter.run(graph, inputs.clone()).map(drop))?;
        stored(graph, &graph.outputs, &interpreter.run(graph, inputs.clone())?)
    };
    let expected = run(Disturbance::None, 0)?;
    let are_finite = expected.iter().flat_map(|y| &y.elements).all(|y| y.is_finite());
    ensure!(
        are_finite,
        UnsupportedUse,
        "its outputs are not finite for the inputs that were tried"
    );
    let mut spreads = vec![0.0; expected.len()];
    for seed in 0..ROUNDED_RUNS {
        let found = run(Disturbance::Rounding, seed)?;
        for (spread, (wanted, found)) in spreads.iter_mut().zip(expected.iter().zip(&found)) {
            *spread = wanted.distance(found).max(*spread);
        }
    }
    ensure!(spreads.iter().all(|x| x.is_finite()), UnsupportedUse, "rounding decides its outputs");
    let faulty = run(Disturbance::Fault, 0).unwrap_or_default();
    let facts = graph.facts(&graph.outputs);
    let outputs = expected.into_iter().zip(spreads).zip(facts.iter()).map(|((y, spread), fact)| {
        let tolerance = MARGIN * spread + y.least_tolerance(fact);
        (y, tolerance)
    });
    let outputs = Vec::from_iter(outputs);
    let moves =
        outputs.iter().zip(&faulty).map(|((y, tolerance), other)| y.distance(other) / tolerance);
    let sharpness = moves.fold(0.0, f64::max);
    Ok(SelfTest { calls, inputs: stored(graph, &graph.inputs, &inputs)?, outputs, sharpness })
}

fn sizes(fact: &Fact) -> Vec<i64> {
    fixed_dims(fact.dims()).unwrap_or_default()
}

/// A real input covers some of the range that calibration gave it, or else of -1 to 1.
fn noise(
    graph: &Graph,
    input: Value,
    (shares, count): ([f32; 2], i64),
    seeded: &mut Seeded,
) -> Result<Tensor> {
    let (fact, shape) = (graph.fact(input), sizes(graph.fact(input)));
    let places = 0..shape.iter().product::<i64>();
    if fact.dtype != DType::F32 {
        let count = match fact.dtype {
            DType::Bool => 2,
            DType::U8 => count * count,
            _ => count,
        };
        return Tensor::from_floats(fact.dtype, &shape, places.map(|_| seeded.below(count) as f64));
    }
    let mut readers = graph.nodes.iter().filter(|node| node.inputs.contains(&input));
    let quant =
        fact.quant.or_else(|| readers.find_map(|node| node.op.get().map(|&Quantize(quant)| quant)));
    let range = quant.map_or(Range::new(-1.0, 1.0), QuantParams::range);
    let [low, high] =
        shares.map(|share| f64::from(range.low + range.width() * (share + 1.0) / 2.0));
    let reals = Tensor::from_floats(DType::F32, &shape, places.map(|_| seeded.between(low, high)))?;
    // On the quantization, no kernel's way of rounding an input matters.
    quant.map_or(Ok(reals.clone()), |quant| reals.snapped(quant))
}

fn stored(graph: &Graph, values: &[Value], tensors: &[Tensor]) -> Result<Vec<Numbers>> {
    let numbers = |(fact, tensor): (&Fact, &Tensor)| {
        let mut elements = tensor.floats()?;
        if let Some(quant) = fact.quant {
            elements.iter_mut().for_each(|x| *x = quant.quantize(*x as f32).into());
        }
        Ok(Numbers { dtype: fact.stored_type(), elements })
    };
    graph.facts(values).iter().zip(tensors).map(numbers).collect()
}

impl Numbers {
    /// The largest difference between two elements. NaN is infinitely far.
    fn distance(&self, other: &Self) -> f64 {
        let gaps = self.elements.iter().zip(&other.elements).map(|(a, b)| (a - b).abs());
        gaps.map(|gap| if gap.is_nan() { f64::INFINITY } else { gap }).fold(0.0, f64::max)
    }

    /// For what the kernels' tables and approximations lose.
    fn least_tolerance(&self, fact: &Fact) -> f64 {
        let largest = self.elements.iter().fold(0.0, |most, x| x.abs().max(most));
        match fact.quant {
            _ if fact.dtype != DType::F32 => 0.0,
            Some(_) => 2.0 + largest / 256.0,
            None => largest / 256.0,
        }
    }
}

impl Watcher for Disturber {
    fn node(
        &mut self,
        graph: &Graph,
        node: &Node,
        _: &[Option<Tensor>],
        results: &mut [Tensor],
    ) -> Result<()> {
        let Self(disturbance, seeded) = self;
        let is_exact = matches!(node.op.integers().scaling, Scaling::Moves | Scaling::Carries);
        if *disturbance == Disturbance::None || is_exact {
            return Ok(());
        }
        let facts = graph.facts(&node.outputs);
        for (result, fact) in results.iter_mut().zip(facts.iter()) {
            if fact.dtype != DType::F32 || fact.stored_type() == DType::I32 {
                continue;
            }
            let mut reals = result.f32s()?.to_vec();
            for x in &mut reals {
                let swing = seeded.between(-1.0, 1.0) as f32;
                *x += match (*disturbance, fact.quant) {
                    (Disturbance::Fault, _) => *x * swing / 2.0,
                    // One element in four goes to the next integer.
                    (_, Some(quant)) => (swing / 1.5).round() * quant.scale,
                    (_, None) => *x * swing * 4.0 * f32::EPSILON,
                };
            }
            fact.quant.iter().for_each(|quant| quant.snap(&mut reals));
            *result = Tensor::from_f32s(DType::F32, result.shape(), reals)?;
        }
        Ok(())
    }
}
