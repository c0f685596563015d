use std::collections::{BTreeSet, HashSet};

use super::rounding::{Method, round};
use super::{Kept, Quantized, quantize};
use crate::Sample;
use crate::ir::build::Reductions;
use crate::ir::build::{Arithmetic, Joins, Products};
use crate::ir::operators::Reduction;
use crate::ir::operators::{Dequantize, Quantize, Unary};
use crate::ir::samples::Calibration;
use crate::ir::testing::{count, floats, graph, random, weights};
use crate::ir::{Bits, EntryPoint, Graph, Program, QuantParams, Range, Tensor};
use crate::options::Options;
use crate::quantize::analysis::layers::{Matrix, Moments};
use crate::quantize::calibration::histogram::Histogram;
use crate::support::seeded::Seeded;

fn quantized(graph: Graph) -> Quantized {
    let entry = EntryPoint {
        key: "main".into(),
        aliases: Vec::new(),
        inputs: vec!["x".into()],
        outputs: vec!["y".into()],
        graph,
    };
    let sample = |seed| Sample::new().input("x", &[1, 8], &random(&[8], seed).f32s().unwrap());
    let options = Options {
        calibration: Some(Calibration::stream((0..40).map(sample))),
        ..Options::default()
    };
    let program = Program { entries: vec![entry], initializer: None };
    quantize(&program, None, &options, Bits::Eight, &Kept::default(), &HashSet::new()).unwrap()
}

#[test]
fn quantization_parameters_cover_their_range_and_zero() {
    let mut seeded = Seeded::new(1);
    for _ in 0..500 {
        let size = 10f64.powf(seeded.between(-8.0, 8.0));
        let range = Range::new(seeded.between(-size, 0.0) as f32, seeded.between(0.0, size) as f32);
        for quant in Bits::BOTH.map(|bits| QuantParams::covering(range, bits)) {
            let (wanted, mut snapped) = ([range.low, range.high], [range.low, range.high, 0.0]);
            quant.snap(&mut snapped);
            assert_eq!(snapped[2], 0.0);
            assert!(
                snapped
                    .iter()
                    .zip(wanted)
                    .all(|(x, wanted)| (x - wanted).abs() <= 0.51 * quant.scale),
                "{range:?} {quant}"
            );
        }
    }
}

#[test]
fn an_endless_range_gets_a_finite_scale() {
    for bits in Bits::BOTH {
        assert!(QuantParams::covering(Range::ALL, bits).scale.is_finite());
    }
}

#[test]
fn only_a_gap_makes_samples_extreme() {
    let extremes = |peak: fn(u64) -> f32| {
        let mut histogram = Histogram::default();
        (0..100).for_each(|sample| histogram.add(&[0.1, -peak(sample)], sample));
        BTreeSet::from_iter(histogram.extremes())
    };
    assert_eq!(extremes(|sample| 1.1f32.powi(sample as i32)), BTreeSet::new());
    assert_eq!(
        extremes(|sample| if sample % 40 == 7 { sample as f32 } else { 1.0 }),
        BTreeSet::from([7, 47, 87])
    );
}

#[test]
fn a_range_clips_a_thin_tail_and_leaves_room_past_an_open_end() {
    let (mut seeded, mut many, mut few) =
        (Seeded::new(2), Histogram::default(), Histogram::default());
    let mut exponential = || -seeded.between(0.0, 1.0).ln() as f32;
    for sample in 0..50 {
        many.add(&Vec::from_iter((0..50_000).map(|_| exponential())), sample);
        few.add(&[exponential(), -1.0], sample);
    }
    let chosen = |histogram: &Histogram| {
        let seen = histogram.range(&BTreeSet::new(), 0.0);
        (seen, histogram.least_error(seen, Range::ALL, true))
    };
    let (seen, range) = chosen(&many);
    assert!(range.high < 0.95 * seen.high && range.high > 8.0, "{seen:?} {range:?}");
    let (seen, range) = chosen(&few);
    assert!(range.high > 1.2 * seen.high && range.low == -1.0, "{seen:?} {range:?}");
}

fn matrix(tensor: Tensor) -> Matrix {
    let [rows, depth] = [0, 1].map(|axis| tensor.shape()[axis] as usize);
    Matrix {
        tensor,
        axis: 0,
        rows,
        depth,
        groups: 1,
        allows_per_channel: true,
        is_dense: true,
        readers: 1,
        largest: 1.0,
        is_clustered: false,
        in_source: None,
    }
}

#[test]
fn trained_quantized_values_come_back_exactly() {
    let integers = [3.0, -100.0, 41.0, 7.0, 90.0, -33.0];
    let tensor = floats(
        &[2, 3],
        &Vec::from_iter(
            integers
                .iter()
                .zip([0.013, 0.013, 0.013, 2.7, 2.7, 2.7])
                .map(|(integer, step)| integer * step),
        ),
    );
    let rounded = round(&matrix(tensor), Method { is_trained: true, ..Method::default() }).unwrap();
    assert_eq!(rounded.fact.tensor().unwrap().floats().unwrap(), integers);
}

#[test]
fn errors_of_weights_with_equal_inputs_cancel() {
    // Every input is the same number, of mean 0 and variance 1, so only a row's sum matters.
    let (matrix, depth) = (matrix(random(&[20, 64], 3)), 64);
    let moments =
        Moments { count: 10_000, sums: vec![0.0; depth], products: vec![10_000.0; depth * depth] };
    let error = |moments| {
        let rounded = round(&matrix, Method { moments, ..Method::default() }).unwrap();
        let (found, wanted) =
            (rounded.fact.tensor().unwrap().f32s().unwrap(), matrix.tensor.f32s().unwrap());
        let sum = |row: &[f32]| row.iter().sum::<f32>();
        found
            .chunks(depth)
            .zip(wanted.chunks(depth))
            .map(|(found, wanted)| (sum(found) - sum(wanted)).powi(2))
            .sum::<f32>()
    };
    assert!(error(Some(&moments)) < error(None) / 10.0);
}

#[test]
fn only_inputs_and_outputs_are_converted() {
    let result = quantized(graph([&[1, 8]], |b, [x]| {
        let [left, right] = [1, 2].map(|seed| weights(b, &[8, 8], seed));
        let parts = [b.fully_connected(x, left, None)?, b.fully_connected(x, right, None)?];
        let both = b.concat(&parts, 1)?;
        b.unary(Unary::Tanh, both)
    }));
    let graph = &result.program.entries[0].graph;
    assert_eq!((count::<Quantize>(graph), count::<Dequantize>(graph)), (1, 1), "{graph}");
    assert!(result.report.outputs[0].snr_db.unwrap() > 35.0);
}

#[test]
fn a_quiet_tensor_keeps_its_scale_beside_a_loud_one() {
    let result = quantized(graph([&[1, 8]], |b, [x]| {
        let loud = b.with_scalar(crate::ir::operators::Binary::Mul, x, 100.0)?;
        let both = b.concat(&[x, loud], 1)?;
        Reductions::reduce(b, Reduction::Mean, both, &[1], false)
    }));
    let graph = &result.program.entries[0].graph;
    let scales = graph.nodes.iter().filter_map(|node| Some(node.op.get::<Quantize>()?.0.scale));
    let (finest, coarsest) = (scales.clone().fold(f32::MAX, f32::min), scales.fold(0.0, f32::max));
    assert!((coarsest / finest - 100.0).abs() < 1.0, "{graph}");
}

#[test]
fn a_tensor_far_below_its_scale_loses_no_more_than_itself() {
    let mut histogram = Histogram::default();
    histogram.add(&[1e-9, -3e-9, 2e-9], 0);
    let ratio = histogram.noise_ratio(QuantParams::covering(Range::new(-1.0, 1.0), Bits::Eight));
    assert!((ratio - 1.0).abs() < 1e-9, "{ratio}");
}
