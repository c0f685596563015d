use super::*;
use crate::ir::build::{Arithmetic, Joins, Pads};
use crate::ir::operators::*;
use crate::ir::testing::{graph, inputs_for, program, run, weights};
use crate::ir::{Builder, Sampling, Tensor, Value, fixed_dims, verify};
use crate::support::seeded::Seeded;

fn convolve(
    b: &mut Builder,
    x: Value,
    window: Window<2>,
    shape: [i64; 4],
    seed: u64,
) -> Result<Value> {
    let (is_depthwise, filter) = (shape[0] == 1, weights(b, &shape, seed));
    let bias = weights(b, &[shape[if is_depthwise { 3 } else { 0 }]], seed + 1);
    match is_depthwise {
        true => b.push(DepthwiseConv2d(window, Activation::None), &[x, filter, bias]),
        false => b.push(Conv2d(window, Activation::Relu), &[x, filter, bias]),
    }
}

fn layer(b: &mut Builder, x: Value, random: &mut Seeded) -> Result<Value> {
    let [_, height, width, channels] = fixed_dims(&b.shape(x)).unwrap()[..] else { unreachable!() };
    let size = [height, width].map(|length| 1 + random.below(length.min(4)));
    let padding = [Padding::Same, Padding::Valid][random.below(2) as usize];
    let strides = [0; 2].map(|_| [1, 1, 2, 3][random.below(4) as usize]);
    let (window, seed) =
        (Window { padding, strides, dilations: [1; 2] }, random.below(1000) as u64);
    let same =
        Window { padding: Padding::Same, strides: [1; 2], dilations: [1 + random.below(2), 1] };
    let sampling = Sampling { align_corners: false, half_pixel_centers: random.below(2) == 0 };
    let mut larger = |by: i64| b.constant(Tensor::from_i32s(&[2], &[by * height, width + 1]));
    let [doubled, tripled] = [2, 3].map(&mut larger);
    match random.below(10) {
        0 => convolve(b, x, window, [1, size[0], size[1], channels * (1 + random.below(2))], seed),
        1 => {
            let kind = [Pooling::Max, Pooling::Average][random.below(2) as usize];
            b.push(Pool { kind, size, window, activation: Activation::None }, &[x])
        }
        2 => {
            let wide = convolve(b, x, Window::PLAIN, [12, 1, 1, channels], seed)?;
            let branch = convolve(b, wide, same, [channels, 3, 2, 12], seed)?;
            b.add(x, branch)
        }
        3 => {
            let branch = convolve(b, x, same, [1, 3, 3, channels], seed)?;
            b.concat(&[branch, x], 3)
        }
        4 if height < 16 => b.push(ResizeNearest(sampling), &[x, tripled]),
        5 if height < 16 => b.push(ResizeBilinear(sampling), &[x, doubled]),
        7 if width > 2 => Ok(b.split(x, 2, &[1, width - 1])?[1]),
        8 if height > 2 => {
            let [starts, sizes] = [[0, 1, 0, 0], [1, height - 2, width, channels]]
                .map(|it| b.constant(Tensor::from_i32s(&[4], &it)));
            b.push(Slice, &[x, starts, sizes])
        }
        6 => b.pad(x, &[[0, 0], [random.below(3), random.below(3)], [1, 0], [0, 0]], None),
        _ => convolve(b, x, window, [4 + 4 * random.below(3), size[0], size[1], channels], seed),
    }
}

#[test]
fn every_tiling_gives_the_bytes_of_the_whole() {
    let mut count = 0;
    for seed in 0..60 {
        let mut random = Seeded::new(seed);
        let shape = [1, [1, 9, 14][seed as usize % 3], 5 + random.below(8), 2 + random.below(3)];
        let whole =
            program(graph([&shape], |b, [x]| (0..4).try_fold(x, |x, _| layer(b, x, &mut random))));
        let inputs = inputs_for(&whole.entries[0].graph, 1);
        let result =
            |program: &Program| run(&program.entries[0].graph, &inputs)[0].floats().unwrap();
        let (wanted, usage) = (result(&whole), Usage::of(&whole, Build::Reference));
        let all = tilings(&whole.entries[0].graph, &usage, Build::Reference, work_of(&whole));
        for tiling in all.iter().step_by(3) {
            let tiled =
                apply(&whole, tiling, count % 3 == 0, [Build::Reference, Build::Cmsis][count % 2])
                    .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            verify(&tiled.entries[0].graph).unwrap();
            assert!(result(&tiled) == wanted, "seed {seed}:\n{}", tiled.entries[0].graph);
            count += 1;
        }
    }
    assert!(count > 100, "only {count} tilings were tried");
}
