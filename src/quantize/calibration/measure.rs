//! Runs the samples through the float program, once, and keeps what quantization needs of them.

use std::collections::{BTreeSet, HashMap};

use super::histogram::Histogram;
use super::trials::Trials;
use crate::backends::integer::MASKED;
use crate::ir::interpret::{Interpreter, Watcher, address};
use crate::ir::operators::{Lstm, Normalize};
use crate::ir::samples::{Calibration, Call};
use crate::ir::{Graph, Node, PIECE, Range, Role, Tensor, Value};
use crate::quantize::analysis::Analysis;
use crate::quantize::analysis::layers::{Moments, weight_slots};
use crate::quantize::analysis::relations::Handling;
use crate::quantize::analysis::values::{Id, is_real};
use crate::support::diagnostic::Result;

#[derive(Default)]
pub struct Measurements {
    pub calls: u64,
    pub histograms: HashMap<Id, Histogram>,
    /// For the values that equalization may scale.
    pub channels: HashMap<Id, Vec<Range>>,
    /// For the result of each softmax, the least of the largest scores of its rows.
    pub least_peaks: HashMap<Id, f32>,
    /// For each matrix, without the calls that are held out.
    pub moments: Vec<Moments>,
    pub extremes: BTreeSet<u64>,
    pub trials: Trials,
}

struct Observer<'a> {
    analysis: &'a Analysis<'a>,
    found: Measurements,
    sample: u64,
    is_held_out: bool,
    /// The count of channels of each value that equalization may scale.
    widths: HashMap<Id, usize>,
    /// A loop hands most of its variables on unchanged.
    last_inputs: HashMap<Id, Tensor>,
    cell: Range,
    /// Of the values that have parts, in this call.
    labels: HashMap<Id, Tensor>,
}

pub fn calibrate(analysis: &Analysis, samples: &Calibration) -> Result<Measurements> {
    let (program, options) = (analysis.program, analysis.options);
    let widths = analysis
        .chains
        .iter()
        .flat_map(|chain| chain.values.iter().map(|&id| (id, chain.channels)))
        .collect();
    let found = Measurements { moments: analysis.layers.moments(), ..Measurements::default() };
    let observer = Observer {
        analysis,
        found,
        sample: 0,
        is_held_out: false,
        widths,
        last_inputs: HashMap::new(),
        cell: Range::default(),
        labels: HashMap::new(),
    };
    let (mut interpreter, mut trials) = (Interpreter::watched(observer), Trials::new(program));
    interpreter.start(program)?;
    let visit = |call: Call| {
        (interpreter.watcher.sample, interpreter.watcher.is_held_out) =
            (call.number, trials.holds_out(&call));
        let outputs = call.run(program, &mut interpreter, Call::BUDGET)?;
        interpreter.watcher.last_inputs.clear();
        let (graph, labels) = (&program.entries[call.entry].graph, &interpreter.watcher.labels);
        let labels =
            graph.outputs.iter().map(|&y| labels.get(&analysis.values.id(graph, y)).cloned());
        trials.offer(
            call,
            outputs,
            labels.collect(),
            Call::BUDGET.steps - interpreter.budget.steps,
        );
        Ok(())
    };
    let coverage =
        samples.for_each_call(program, &options.input_order, options.on_sample.as_ref(), visit)?;
    let calls = coverage.of_all_signatures(program)?.calls();
    let mut found = interpreter.watcher.found;
    found.extremes = extremes(analysis, &found.histograms);
    trials.leave_out(&found.extremes);
    Ok(Measurements { calls, trials, ..found })
}

/// The samples that stand out at an input, or at a quarter of all values.
fn extremes(analysis: &Analysis, histograms: &HashMap<Id, Histogram>) -> BTreeSet<u64> {
    let mut counts = HashMap::<u64, usize>::new();
    histograms
        .values()
        .flat_map(Histogram::extremes)
        .for_each(|sample| *counts.entry(sample).or_default() += 1);
    let inputs = analysis.program.entries.iter().flat_map(|entry| {
        entry.graph.inputs.iter().map(|&input| analysis.values.id(&entry.graph, input))
    });
    let at_inputs = inputs.filter_map(|id| histograms.get(&id)).flat_map(Histogram::extremes);
    at_inputs
        .chain(
            counts
                .into_iter()
                .filter(|&(_, count)| 4 * count >= histograms.len())
                .map(|(sample, _)| sample),
        )
        .collect()
}

impl Observer<'_> {
    fn observe(&mut self, id: Id, tensor: &Tensor) -> Result<()> {
        self.found.histograms.entry(id).or_default().add(&tensor.f32s()?, self.sample);
        Ok(())
    }

    /// `input` is that of a node that computes in integers.
    fn observe_results(
        &mut self,
        graph: &Graph,
        node: &Node,
        input: Option<&Tensor>,
        results: &[Tensor],
    ) -> Result<()> {
        let (analysis, handling) = (self.analysis, self.analysis.handling_of[&address(node)]);
        for (&value, tensor) in
            node.outputs.iter().zip(results).filter(|&(&value, _)| is_real(graph, value))
        {
            self.observe_channels(analysis.values.id(graph, value), tensor)?;
            if !matches!(handling, Handling::Moves(_)) {
                self.observe(analysis.values.id(graph, value), tensor)?;
            }
        }
        let Some(input) = input else { return Ok(()) };
        if node.op == Normalize::Softmax {
            self.observe_scores(analysis.values.id(graph, node.outputs[0]), input)?;
        }
        if node.op.is::<Lstm>() {
            let cell = analysis.values.id(graph, node.inputs[Lstm::CELL_STATE]);
            self.found.histograms.entry(cell).or_default().add_range(self.cell, self.sample);
        }
        Ok(())
    }

    fn observe_channels(&mut self, id: Id, tensor: &Tensor) -> Result<()> {
        let Some(&width) = self.widths.get(&id) else { return Ok(()) };
        let (mut lows, mut highs) = (vec![0f32; width], vec![0f32; width]);
        for row in tensor.f32s()?.chunks(width) {
            for ((low, high), &x) in lows.iter_mut().zip(&mut highs).zip(row) {
                (*low, *high) =
                    (if x < *low { x } else { *low }, if x > *high { x } else { *high });
            }
        }
        let ranges = self.found.channels.entry(id).or_insert_with(|| vec![Range::default(); width]);
        for ((range, low), high) in ranges.iter_mut().zip(lows).zip(highs) {
            *range = range.hull(Range::new(low, high));
        }
        Ok(())
    }

    /// A row that is masked as a whole has no score that matters.
    fn observe_scores(&mut self, id: Id, scores: &Tensor) -> Result<()> {
        let (width, scores) =
            (scores.shape().last().map_or(1, |&size| size.max(1)) as usize, scores.f32s()?);
        let peaks = scores.chunks(width).map(|row| row.iter().copied().fold(f32::MIN, f32::max));
        let is_masked = |peak: &f32| (1.5 * MASKED..0.5 * MASKED).contains(peak);
        let least = self.found.least_peaks.entry(id).or_insert(0.0);
        *least = peaks.filter(|peak| !is_masked(peak)).fold(*least, f32::min);
        Ok(())
    }
}

impl Watcher for Observer<'_> {
    fn input(&mut self, graph: &Graph, value: Value, tensor: &mut Tensor) -> Result<()> {
        let id = self.analysis.values.id(graph, value);
        let is_new = self
            .last_inputs
            .insert(id, tensor.clone())
            .is_none_or(|last| !last.is_clone_of(tensor));
        if is_new && is_real(graph, value) { self.observe(id, tensor) } else { Ok(()) }
    }

    fn node(
        &mut self,
        graph: &Graph,
        node: &Node,
        operands: &[Option<Tensor>],
        results: &mut [Tensor],
    ) -> Result<()> {
        let (analysis, handling) = (self.analysis, self.analysis.handling_of[&address(node)]);
        analysis.parts.follow((&analysis.values, graph, node), operands, &mut self.labels)?;
        let input = node.op.slot(Role::Data).and_then(|slot| operands.get(slot)?.as_ref());
        let (input, results) = (input.filter(|_| handling == Handling::Computes), &*results);
        let (mut moments, in_sample) =
            (std::mem::take(&mut self.found.moments), input.filter(|_| !self.is_held_out));
        let mut watch_layer = || {
            for ((slot, _), input) in weight_slots(node).zip(in_sample.into_iter().cycle()) {
                let number = analysis.layers.number(&analysis.values, graph, node.inputs[slot]);
                let matrix = &analysis.layers.matrices[number];
                moments[number].watch(matrix, node, slot, input, &results[0])?;
            }
            Ok(())
        };
        let is_large = results.iter().any(|result| result.len() as usize > PIECE);
        let mut watch_results = || self.observe_results(graph, node, input, results);
        let (layer, own): (Result<()>, _) = match is_large {
            true => rayon::join(watch_layer, watch_results),
            false => (watch_layer(), watch_results()),
        };
        self.found.moments = moments;
        layer.and(own)
    }

    fn cell(&mut self, range: Range) {
        self.cell = range;
    }
}
