use super::*;
use crate::ir::build::{Arithmetic, Joins, Pads, Slices, Transposes};
use crate::ir::interpret::Budget;
use crate::ir::operators::*;
use crate::ir::testing::{graph, is_close, program, random, run, weights};
use crate::ir::{Sampling, verify};
use crate::support::seeded::Seeded;

const WIDTH: i64 = 3;
/// All strides of a network divide it.
const HOP: i64 = 12;

/// Draws the same layers at any length. Time is axis 1.
struct Network {
    random: Seeded,
    /// The frames of the last layer in one [`HOP`].
    rate: i64,
}

impl Network {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.below(choices.len() as i64) as usize]
    }

    fn window(&mut self, may_stride: bool) -> Window<2> {
        let stride = Some(self.pick(&[1, 1, 2, 3]))
            .filter(|it| may_stride && self.rate % it == 0)
            .unwrap_or(1);
        self.rate /= stride;
        let padding =
            if may_stride { self.pick(&[Padding::Same, Padding::Valid]) } else { Padding::Same };
        Window { padding, strides: [stride, 1], dilations: [1; 2] }
    }

    fn convolve(&mut self, b: &mut Builder, x: Value, mut window: Window<2>) -> Result<Value> {
        let (channels, seed) = (b.shape(x)[3].fixed().unwrap(), self.random.below(1000) as u64);
        window.dilations[0] = if window.strides[0] == 1 { self.pick(&[1, 2]) } else { 1 };
        let across = if window.padding == Padding::Same { self.pick(&[1, 3]) } else { 1 };
        let taps = self.pick(&[1, 2, 3, 4]);
        let (filter, bias) =
            (weights(b, &[2, taps, across, channels], seed), weights(b, &[2], seed + 1));
        let y = b.push(Conv2d(window, Activation::None), &[x, filter, bias])?;
        b.unary(Unary::Tanh, y)
    }

    fn layer(&mut self, b: &mut Builder, x: Value) -> Result<Value> {
        let [_, length, _, channels] = fixed_dims(&b.shape(x)).unwrap()[..] else { unreachable!() };
        match self.random.below(12) {
            0 | 1 => {
                let (kind, size) =
                    (self.pick(&[Pooling::Max, Pooling::Average]), [self.pick(&[2, 3]), 1]);
                b.push(
                    Pool { kind, size, window: self.window(true), activation: Activation::None },
                    &[x],
                )
            }
            2 => {
                let window = self.window(false);
                let [one, other] = [self.convolve(b, x, window)?, self.convolve(b, x, window)?];
                let deeper = self.convolve(b, other, window)?;
                b.add(one, deeper)
            }
            3 => {
                let window = self.window(false);
                let branch = self.convolve(b, x, window)?;
                b.concat(&[branch, x], 3)
            }
            4 => {
                let fill =
                    self.pick(&[None, Some(0.5)]).map(|it| b.scalar_like(x, it)).transpose()?;
                b.pad(
                    x,
                    &[[0; 2], [self.pick(&[0, 1, 4]), self.pick(&[0, 2])], [0; 2], [0; 2]],
                    fill,
                )
            }
            5 => b.slice_axis(x, 1, self.pick(&[0, 1, 2]), Some(length - self.pick(&[0, 1]))),
            6 => {
                self.rate *= 2;
                let size = b.int_vector(&[2 * length, WIDTH]);
                b.push(
                    ResizeNearest(Sampling { align_corners: false, half_pixel_centers: true }),
                    &[x, size],
                )
            }
            7 => {
                let (stride, taps) = (self.pick(&[1, 2]), self.pick(&[2, 3, 5]));
                let padding = self.pick(&[Padding::Same, Padding::Valid]);
                self.rate *= stride;
                let more = if padding == Padding::Valid { taps - stride } else { 0 };
                let sizes = b.int_vector(&[1, length * stride + more, WIDTH, 2]);
                let (filter, bias) = (weights(b, &[2, taps, 1, channels], 3), weights(b, &[2], 4));
                let window = Window { padding, strides: [stride, 1], dilations: [1; 2] };
                b.push(TransposeConv2d(window, Activation::None), &[sizes, filter, x, bias])
            }
            8 => {
                let turned = b.transpose(x, &[0, 3, 1, 2])?;
                let turned = b.unary(Unary::Sin, turned)?;
                b.transpose(turned, &[0, 2, 3, 1])
            }
            _ => {
                let window = self.window(true);
                self.convolve(b, x, window)
            }
        }
    }
}

fn network(seed: u64, length: i64) -> Graph {
    let mut network = Network { random: Seeded::new(seed), rate: HOP };
    graph([&[1, length, WIDTH, 2]], |b, [x]| (0..4).try_fold(x, |x, _| network.layer(b, x)))
}

fn frames(signal: &[f64], range: Range<i64>) -> Tensor {
    let size = 2 * WIDTH;
    let elements = (range.start * size..range.end * size)
        .map(|at| usize::try_from(at).map_or(0.0, |at| signal[at]));
    Tensor::from_floats(crate::ir::DType::F32, &[1, range.end - range.start, WIDTH, 2], elements)
        .unwrap()
}

/// The report, and what each call gives.
fn streamed(
    source: Graph,
    input: StreamedInput,
    storage: StreamStorage,
    signal: &[f64],
) -> (Stream, Vec<Vec<f64>>) {
    let (mut program, hop) = (program(source), input.hop as i64);
    let streamed = stream(&mut program, &[input], storage).unwrap();
    let report = streamed
        .finish(&mut program, &Options { stream_state: storage, ..Options::default() })
        .unwrap();
    let (graph, mut interpreter) =
        (&program.entries[0].graph, Interpreter::reproducible(Budget::UNLIMITED));
    verify(graph).unwrap();
    program.initializer.iter().for_each(|graph| drop(interpreter.run(graph, Vec::new()).unwrap()));
    let zeros = |fact: &crate::ir::Fact| {
        Tensor::zeros(fact.dtype, &fixed_dims(fact.dims()).unwrap()).unwrap()
    };
    let mut state = Vec::from_iter(graph.facts(&graph.inputs[1..]).iter().map(zeros));
    let call = |at: i64| {
        let inputs = [frames(signal, at * hop..(at + 1) * hop)].into_iter().chain(state.drain(..));
        state = interpreter.run(graph, inputs.collect()).unwrap();
        state.remove(0).floats().unwrap()
    };
    (report, (0..signal.len() as i64 / (2 * WIDTH * hop)).map(call).collect())
}

fn storage(seed: u64) -> StreamStorage {
    [StreamStorage::Variables, StreamStorage::Io][seed as usize % 2]
}

#[test]
fn each_call_gives_what_the_source_does_for_the_last_window() {
    let mut savings = 0;
    for seed in 0..60 {
        let (window, hop) = (150 + seed as i64 % 7, [HOP, HOP, 6, 5][seed as usize / 2 % 4]);
        let (source, signal) =
            (network(seed, window), random(&[window + 3 * hop, 2 * WIDTH], seed).floats().unwrap());
        let input = StreamedInput {
            name: "x0".into(),
            axis: 1,
            hop: hop as u64,
            window: Some(window as u64),
        };
        let (report, calls) = streamed(source.clone(), input, storage(seed), &signal);
        for at in [0, 1, calls.len() / 2, calls.len() - 1] {
            let end = (at as i64 + 1) * hop;
            let wanted = run(&source, &[frames(&signal, end - window..end)])[0].floats().unwrap();
            assert_eq!(calls[at].len(), wanted.len());
            assert!(
                calls[at].iter().zip(wanted).all(|(&x, y)| is_close(x, y)),
                "call {at} of seed {seed}:\n{source}"
            );
        }
        savings += i32::from(Some(2 * report.work) < report.window_work);
    }
    assert!(savings > 15, "only {savings} networks take less than half of the work");
}

#[test]
fn the_calls_give_what_the_source_does_for_the_whole_signal() {
    for seed in 0..150 {
        let signal = random(&[14 * HOP, 2 * WIDTH], seed).floats().unwrap();
        let input = StreamedInput { name: "x0".into(), axis: 1, hop: HOP as u64, window: None };
        let (report, calls) = streamed(network(seed, 100 * HOP), input, storage(seed), &signal);
        let source = network(seed, 14 * HOP);
        let wanted = run(&source, &[frames(&signal, 0..14 * HOP)])[0].floats().unwrap();
        let late = calls[0].len() * report.delay as usize / report.outputs[0].frames as usize;
        let found = calls.concat().split_off(late);
        assert!(found.len() > wanted.len() / 2, "seed {seed} has a delay of {}", report.delay);
        // The source's last frames depend on where the signal ends.
        let lasting = &wanted[..wanted.len() * 3 / 4];
        assert!(found.iter().zip(lasting).all(|(&x, &y)| is_close(x, y)), "seed {seed}:\n{source}");
    }
}
