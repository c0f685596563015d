//! Complex numbers as two real tensors, and RFFT2D as matrix products.
//!
//! Nothing is done where a complex tensor is made. Each operator that takes reals from one computes
//! them from the source instead, and the complex operators are then pruned.

use std::f64::consts::TAU;

use crate::ir::DType::{C64, F32, I64};
use crate::ir::build::{Casts, Fills, Formulas, Pads, Pair, Products, Reshapes, Slices, Term};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Dim, Node, Op, Pending, Role, Tensor, Value};
use crate::support::diagnostic::Result;

/// The largest transform that is one matrix.
const MAX_DIRECT: i64 = 64;

/// A longer one is split in two, each of at most this length.
const MAX_FACTOR: i64 = 256;

/// How many operators are followed back, in all.
const MAX_TRACED: u32 = 256;

pub fn complex_parts(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &kind = need!(
        node.op.get().filter(|kind| matches!(kind, Unary::Real | Unary::Imag | Unary::ComplexAbs))
    );
    require!(node.results[0].dtype == F32);
    let [re, im] = need!(parts(b, node.inputs[Unary::INPUT], &mut { MAX_TRACED })?);
    one(match kind {
        Unary::Real => Ok(re),
        Unary::Imag => Ok(im),
        _ => b.formula([re, im], |[re, im]| (re.square() + im.square()).sqrt()),
    })
}

/// The parts of a complex64 tensor, or of the int64 that carries one through a kernel.
fn parts(b: &mut Builder, z: Value, budget: &mut u32) -> Result<Option<[Value; 2]>> {
    *budget = need!(budget.checked_sub(1));
    let halves = |b: &mut Builder, pairs: Value| {
        let [re, im] = [0, 1].map(|index| b.index_axis(pairs, b.rank(pairs) - 1, index));
        Ok(Some([re?, im?]))
    };
    if b.tensor(z).is_some() {
        let pairs = b.bitcast(z, F32)?;
        return halves(b, pairs);
    }
    let Node { op, inputs, outputs, .. } = need!(b.producer(z)).clone();
    if op == Rfft2d {
        let lengths = b.const_ints(inputs[Rfft2d::LENGTHS], "the lengths")?;
        return transform(b, inputs[Rfft2d::INPUT], [lengths[0], lengths[1]]);
    }
    if op.is::<Cast>() {
        return Ok(Some([b.cast(inputs[0], F32)?, b.zeros(F32, &b.shape(z))?]));
    }
    if op.is::<Bitcast>() {
        return match b.dtype(inputs[0]) {
            F32 => halves(b, inputs[0]),
            C64 | I64 => parts(b, inputs[0], budget),
            _ => Ok(None),
        };
    }
    require!(moves_elements(&op));
    let mut sides = [inputs.clone(), inputs.clone()];
    for slot in (0..inputs.len()).filter(|&slot| op.role(slot) == Role::Data) {
        [sides[0][slot], sides[1][slot]] = need!(parts(b, inputs[slot], budget)?);
    }
    let place = need!(outputs.iter().position(|&output| output == z));
    let [re, im] =
        sides.map(|inputs| b.push_many(op.clone(), &inputs).map(|results| results[place]));
    Ok(Some([re?, im?]))
}

/// Whether each element of its results is one of its data operands', or zero.
pub fn moves_elements(op: &Op) -> bool {
    [
        Op::from(Reshape),
        Transpose.into(),
        Reverse.into(),
        Slice.into(),
        GatherNd.into(),
        Select.into(),
    ]
    .contains(op)
        || [Op::from(Pad), Tile.into(), BroadcastTo.into(), Fill.into(), DynamicUpdateSlice.into()]
            .contains(op)
        || op.is::<StridedSlice>()
        || op.is::<Gather>()
        || op.is::<Concat>()
        || op.is::<Pack>()
        || op.is::<Unpack>()
        || op.is::<Split>()
        || op.is::<SplitV>()
        || op.is::<MirrorPad>()
        || op.is::<SpaceToDepth>()
        || op.is::<DepthToSpace>()
        || *op == SpaceToBatch
        || *op == BatchToSpace
}

fn transform(b: &mut Builder, x: Value, [rows, columns]: [i64; 2]) -> Result<Option<[Value; 2]>> {
    require!(rows <= MAX_FACTOR && columns <= MAX_FACTOR * MAX_FACTOR);
    let (mut x, rank, bins) = (x, b.rank(x), columns / 2 + 1);
    let mut border = vec![[0; 2]; rank];
    for (axis, length) in [(rank - 2, rows), (rank - 1, columns)] {
        x = b.slice_axis(x, axis, 0, Some(length))?;
        border[axis][1] = length - need!(b.shape(x)[axis].fixed());
    }
    let x = b.pad(x, &border, None)?;
    let shape = [&b.shape(x)[..rank - 1], &[Dim::Fixed(bins)]].concat();
    let lines = b.merge_leading(x, rank - 1)?;
    let part = |index: usize| {
        b.formula([lines], |[x]| {
            let mut spectrum = half_spectrum(x, columns)
                .map(|part| part.apply(|b, part| b.reshape_to(part, &shape)));
            if rows > 1 {
                spectrum = of_complex(spectrum.map(swapped), rows, rows).map(swapped);
            }
            [spectrum.re, spectrum.im][index]
        })
    };
    let [re, im] = [0, 1].map(part);
    Ok(Some([re?, im?]))
}

/// Transforms each row of a real matrix. A long row is folded into a grid, whose columns are
/// transformed, then turned by their positions, and then its rows.
fn half_spectrum(x: Term, length: i64) -> Pair {
    let bins = length / 2 + 1;
    if length <= MAX_DIRECT {
        return of_real(x, length, bins);
    }
    let width = 1 << (length.ilog2() / 2);
    let height = length / width;
    let grid =
        x.apply(|b, x| b.reshape_to(x, &[Dim::Unknown, Dim::Fixed(height), Dim::Fixed(width)]));
    let turned = of_real(swapped(grid), height, height) * rotations(x, [width, height], length);
    of_complex(turned.map(swapped), width, width / 2 + 1).map(|part| {
        swapped(part).apply(|b, part| {
            let flat = b.merge_axes(part, &[0..1, 1..3])?;
            b.slice_axis(flat, 1, 0, Some(bins))
        })
    })
}

/// The first `count` frequencies along the last axis.
fn of_real(x: Term, length: i64, count: i64) -> Pair {
    rotations(x, [count, length], length)
        .map(|matrix| x.apply(|b, x| b.fully_connected(x, matrix.value, None)))
}

fn of_complex(z: Pair, length: i64, count: i64) -> Pair {
    let [re, im] = [z.re, z.im].map(|part| of_real(part, length, count));
    Pair { re: re.re - im.im, im: re.im + im.re }
}

/// The matrix of exp(-2πi · row · column / length).
fn rotations(scope: Term, [rows, columns]: [i64; 2], length: i64) -> Pair {
    // Exact zeros keep a real frequency real, so that its angle has the source's sign.
    let exact = |x: f64| if x.abs() < 1e-12 { 0.0 } else { x };
    let [re, im] = [libm::cos, libm::sin].map(|part| {
        let turns = (0..rows * columns)
            .map(|at| (at / columns * (at % columns) % length) as f64 / length as f64);
        let elements = turns.map(|turn| exact(part(-TAU * turn)));
        scope.apply(|b, _| Ok(b.constant(Tensor::from_floats(F32, &[rows, columns], elements)?)))
    });
    Pair { re, im }
}

fn swapped(x: Term) -> Term {
    x.apply(|b, x| b.swap_last_axes(x, true))
}
