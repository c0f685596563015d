//! Transposed convolutions. TensorFlow's filters have the shape `[spatial..., out, in]`.

use super::window::{Sliding, expect_rank};
use crate::compose::{Arithmetic, Casts, Gathers, Joins, Sizes, Slices, Transposes};
use crate::diagnostic::{Result, ensure};
use crate::ir::{Builder, DType, Dim, Op, Value};
use crate::lower::tensorflow::{Args, SourceOp, op};
use crate::operators::{Activation, TransposeConv2d, TransposeConv3d, Window};

const NOTE: &str = "Without groups.";

pub const ENTRIES: &[SourceOp] = &[
    op("Conv2DBackpropInput", |b, args| transposed(b, args, in_2d)).note(NOTE),
    op("Conv3DBackpropInputV2", |b, args| transposed(b, args, in_3d)).note(NOTE),
];

/// Gives the operator, and the filter as it wants it.
type Arrange<const N: usize> = fn(&mut Builder, Value, Window<N>) -> Result<(Op, Value)>;

fn transposed<const N: usize>(b: &mut Builder, args: &Args, arrange: Arrange<N>) -> Result<Value> {
    let [sizes, filter, x] = args.operands()?;
    let sliding = Sliding::<N>::of(args.attrs)?;
    expect_rank(b, x, N + 2, "the input")?;
    expect_rank(b, filter, N + 2, "the filter")?;
    let taps = b.shape(filter);
    ensure!(!taps.contains(&Dim::Fixed(0)), UnsupportedUse, "the filter is empty");

    sliding.layout.apply(b, x, |b, x| {
        let sizes = padded_sizes(b, sizes, [x, filter], &sliding)?;
        let (op, filter) = arrange(b, filter, sliding.window)?;
        let mut y = b.push(op, &[sizes, filter, x])?;
        for (axis, [before, after]) in (1..).zip(sliding.margins) {
            y = b.slice_axis(y, axis, before, (after > 0).then_some(-after))?;
        }
        Ok(y)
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

fn in_2d(b: &mut Builder, filter: Value, window: Window<2>) -> Result<(Op, Value)> {
    Ok((TransposeConv2d(window, Activation::None).into(), b.transpose(filter, &[2, 0, 1, 3])?))
}

fn in_3d(_: &mut Builder, filter: Value, window: Window<3>) -> Result<(Op, Value)> {
    Ok((TransposeConv3d(window).into(), filter))
}
