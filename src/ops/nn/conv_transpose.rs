//! Transposed convolutions. TensorFlow's filters have the shape `[spatial..., out, in]`.

use super::window::{Sliding, expect_rank};
use crate::diagnostic::{Result, bail, ensure};
use crate::ir::op::{Activation, Window};
use crate::ir::{Builder, DType, Dim, Fact, Op, Value};
use crate::ops::{Args, Entry, op};

const NOTE: &str = "Without groups.";

pub const ENTRIES: &[Entry] = &[
    op("Conv2DBackpropInput", |b, args| transposed(b, args, kernel_2d)).note(NOTE),
    op("Conv3DBackpropInputV2", |b, args| transposed(b, args, kernel_3d)).note(NOTE),
];

/// Gives the operator, and the filter as it wants it.
type Kernel<const N: usize> = fn(&mut Builder, Value, Window<N>) -> Result<(Op, Value)>;

fn transposed<const N: usize>(b: &mut Builder, args: &Args, kernel: Kernel<N>) -> Result<Value> {
    let [sizes, filter, x] = args.operands()?;
    let sliding = Sliding::<N>::of(args.attrs)?;
    expect_rank(b, x, N + 2, "the input")?;
    expect_rank(b, filter, N + 2, "the filter")?;
    let taps = b.shape(filter);
    ensure!(!taps.contains(&Dim::Fixed(0)), UnsupportedUse, "the filter is empty");
    b.widened([x, filter], &[DType::F32], |b, [x, filter]| {
        sliding.layout.apply(b, x, |b, x| {
            let sizes = padded_sizes(b, sizes, [x, filter], &sliding)?;
            let (input, mut shape) = (b.shape(x), b.elements(sizes).unwrap_or_default());
            ensure!(shape.len() == N + 2, InvalidModel, "the output's sizes must be integers");
            ensure!(shape[N + 1].may_equal(taps[N]), UnsupportedUse, "groups are not supported");
            let forward = sliding.window.output_shape(&shape, &taps, taps[N + 1])?;
            let fits = forward.iter().zip(&input).all(|(a, b)| a.may_equal(*b));
            ensure!(fits, InvalidModel, "{} does not fit the filter and output sizes", b.fact(x));
            (shape[0], shape[N + 1]) = (input[0], taps[N]);

            let (op, filter) = kernel(b, filter, sliding.window)?;
            let mut y = b.push(op, &[sizes, filter, x], Fact::new(DType::F32, shape))?;
            for (axis, [before, after]) in (1..).zip(sliding.margins) {
                y = b.slice_axis(y, axis, before, (after > 0).then_some(-after))?;
            }
            Ok(y)
        })
    })
}

/// The sizes of the output before its margins are cut off, with the channels last.
fn padded_sizes<const N: usize>(
    b: &mut Builder,
    sizes: Value,
    [x, filter]: [Value; 2],
    sliding: &Sliding<N>,
) -> Result<Value> {
    let [length] = b.shape_of_rank(sizes, "the output's sizes")?;
    let mut sizes = b.cast(sizes, DType::I32)?;
    if length.is(N as i64) {
        let batch = b.dims_vector(&[b.shape(x)[0]])?;
        let channels = b.dims_vector(&[b.shape(filter)[N]])?;
        sizes = b.concat(&[batch, sizes, channels], 0)?;
    } else if sliding.layout.channels_first {
        ensure!(length.is(N as i64 + 2), InvalidModel, "the output must have {} sizes", N + 2);
        let order = b.int_vector(&sliding.layout.arrange((0..N as i64 + 2).collect()));
        sizes = b.gather(sizes, order, 0, 0)?;
    }
    if sliding.has_margins() {
        let margins: Vec<i64> = sliding.paddings().iter().map(|[a, b]| a + b).collect();
        let margins = b.int_vector(&margins);
        sizes = b.add(sizes, margins)?;
    }
    Ok(sizes)
}

/// TRANSPOSE_CONV has no dilation, so zeros go between the filter's taps.
fn kernel_2d(b: &mut Builder, mut filter: Value, window: Window<2>) -> Result<(Op, Value)> {
    for (axis, dilation) in window.dilations.into_iter().enumerate().filter(|(_, d)| *d > 1) {
        let mut shape = b.shape(filter);
        let Some(taps) = shape[axis].fixed() else {
            bail!(UnsupportedUse, "a dilated filter must have a fixed size");
        };
        let mut gaps = [[0; 2]; 5];
        gaps[axis + 1][1] = dilation - 1;
        shape[axis] = Dim::Fixed(taps * dilation);
        filter = b.expand_dims(filter, axis + 1)?;
        filter = b.pad(filter, &gaps, None)?;
        filter = b.reshape_to(filter, &shape)?;
        filter = b.slice_axis(filter, axis, 0, Some(window.extent(axis, taps)))?;
    }
    let op = Op::TransposeConv2d(Window { dilations: [1; 2], ..window }, Activation::None);
    Ok((op, b.transpose(filter, &[2, 0, 1, 3])?))
}

fn kernel_3d(_: &mut Builder, filter: Value, window: Window<3>) -> Result<(Op, Value)> {
    Ok((Op::TransposeConv3d(window), filter))
}
