//! Runs the samples with float32 weights and with the narrowed ones, and compares the outputs.

use std::collections::HashMap;

use super::blocks;
use super::rewrite::narrow_weights;
use super::storage::{Storage, Storages};
use crate::backends::SmallWeights;
use crate::ir::interpret::{Interpreter, Watcher, address};
use crate::ir::operators::{Conv2d, FullyConnected, round_rows};
use crate::ir::samples::Call;
use crate::ir::{DType, Node, Program, Tensor};
use crate::options::Options;
use crate::quantize::analysis::Kept;
use crate::quantize::calibration::score::{Tally, add_call, rounded};
use crate::report::{RankedOutput, WeightsOnly};
use crate::support::diagnostic::Result;

/// `program` still has float32 weights. `None` without samples, or in another mode.
pub fn measure(program: &Program, options: &Options, kept: &Kept) -> Result<Option<WeightsOnly>> {
    let narrows = Storages::of(options).usual != Storage::Float32;
    let Some(samples) = options.calibration.as_ref().filter(|_| narrows) else { return Ok(None) };
    // The trial in float16 reads the samples next, and reports the progress.
    let on_gpu = options.target.profile().small_weights == SmallWeights::Expanded;
    let progress = options.on_sample.as_ref().filter(|_| !on_gpu);

    let mut narrowed = program.clone();
    narrow_weights(&mut narrowed, options, kept)?;
    let kernels = Kernels { rounds_inputs: !on_gpu, expanded: HashMap::new() };
    let (mut source, mut file) = (Interpreter::fast(), Interpreter::watched(kernels));
    source.start(program)?;
    file.start(&narrowed)?;
    let sizes = || program.entries.iter().map(|entry| entry.outputs.len());
    let mut tallies = Vec::from_iter(sizes().map(|count| vec![vec![Tally::default()]; count]));
    let mut winners = Vec::from_iter(sizes().map(|count| vec![Winners::default(); count]));
    let coverage = samples.for_each_call(program, &options.input_order, progress, |call| {
        let wanted = call.run(program, &mut source, Call::BUDGET)?;
        let found = call.run(&narrowed, &mut file, Call::BUDGET)?;
        add_call(&mut tallies[call.entry], &wanted, &found, &vec![None; wanted.len()])?;
        for ((winners, wanted), found) in winners[call.entry].iter_mut().zip(&wanted).zip(&found) {
            winners.add(wanted, found)?;
        }
        Ok(())
    })?;

    let mut outputs = Vec::new();
    for ((entry, tallies), winners) in program.entries.iter().zip(tallies).zip(winners) {
        for ((name, tallies), winners) in entry.outputs.iter().zip(tallies).zip(winners) {
            let tally = tallies[0];
            let quality = tally.quality(&entry.key, name);
            let top1_agreement = winners.agreement();
            outputs.extend(tally.is_measured.then_some(RankedOutput { quality, top1_agreement }));
        }
    }
    Ok(Some(WeightsOnly { samples: coverage.calls(), outputs }))
}

/// Counts the rows of a real output whose largest element stays in its place.
#[derive(Clone, Copy, Default)]
struct Winners {
    rows: usize,
    same: usize,
}

impl Winners {
    fn add(&mut self, wanted: &Tensor, found: &Tensor) -> Result<()> {
        let Some(&width @ 2..) = wanted.shape().last().filter(|_| wanted.dtype().is_float()) else {
            return Ok(());
        };
        self.rows += (wanted.len() / width) as usize;
        if found.shape() == wanted.shape() {
            let winner = |row: &[f32]| (0..row.len()).max_by(|&i, &j| row[i].total_cmp(&row[j]));
            let (wanted, found) = (wanted.f32s()?, found.f32s()?);
            let rows = wanted.chunks(width as usize).zip(found.chunks(width as usize));
            self.same += rows.filter(|(wanted, found)| winner(wanted) == winner(found)).count();
        }
        Ok(())
    }

    fn agreement(self) -> Option<f64> {
        (self.rows > 0).then(|| rounded(self.same as f64 / self.rows as f64, 1000.0))
    }
}

/// Gives layers their operands as the runtime's kernels see them.
struct Kernels {
    /// Those of a CPU do, and the GPU's expand the weights instead.
    rounds_inputs: bool,
    /// By the address of a node, what its weights in blocks stand for.
    expanded: HashMap<usize, Tensor>,
}

impl Watcher for Kernels {
    fn operands(&mut self, node: &Node, operands: &mut [Option<Tensor>]) -> Result<()> {
        let slot = node.op.weights().map(|(slot, _)| slot);
        let Some(Some(weights)) = slot.and_then(|slot| operands.get_mut(slot)) else {
            return Ok(());
        };
        let is_hybrid = weights.scales().is_some() || weights.blocks().is_some();
        let depth = weights.shape().last().copied();
        if weights.blocks().is_some() {
            let earlier = self.expanded.get(&address(node)).cloned();
            *weights = earlier.map_or_else(|| blocks::expanded(weights), Ok)?;
            self.expanded.insert(address(node), weights.clone());
        }
        let Some(x) = operands[0].as_mut().filter(|_| is_hybrid && self.rounds_inputs) else {
            return Ok(());
        };
        // A convolution has one scale for each image. A recurrent layer rounds as it steps.
        let image = node.op.is::<Conv2d>().then(|| x.shape()[1..].iter().product());
        if let Some(width) = image.or(depth.filter(|_| node.op.is::<FullyConnected>())) {
            *x = Tensor::from_f32s(DType::F32, x.shape(), round_rows(&x.f32s()?, width as usize))?;
        }
        Ok(())
    }
}
