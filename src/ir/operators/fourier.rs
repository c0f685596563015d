//! The Fourier transform.

use std::f64::consts::TAU;

use super::broadcast::volume;
use crate::ir::DType::{C64, F32};
use crate::ir::{
    AxisMap, Dim, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Reach, Run,
    Tensor, Work, operands, shape_of,
};
use crate::support::diagnostic::{Result, bail};
use crate::support::schema::BuiltinOperator as B;

/// Transforms the last two axes of float32, which are first cropped or padded to the lengths. Those
/// are powers of two. The result has the first half of the last axis's frequencies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rfft2d;

operands!(Rfft2d { INPUT: Data, LENGTHS: Sizes });

impl Operator for Rfft2d {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, lengths] = x.first();
        let lengths =
            lengths.ints().filter(|lengths| lengths.iter().all(|&n| n > 0 && n.count_ones() == 1));
        let (F32, Some((batch, _)), Some(&[rows, columns])) =
            (input.dtype, input.dims().split_last_chunk::<2>(), lengths.as_deref())
        else {
            bail!(InvalidModel, "takes float32 matrices, and two constant powers of two");
        };
        Ok(vec![Fact::new(C64, [batch, &shape_of(&[rows, columns / 2 + 1])].concat())])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([input, lengths], shape) = (x.first(), run.shape()?);
        let (batch, size) = input.shape().split_at(shape.len() - 2);
        let ([rows, columns], [height, width]) = (pair(&lengths.ints()?), pair(size));
        let (input, bins, mut parts) = (input.f32s()?, columns / 2 + 1, Vec::new());
        let (across, down) = (rotations(columns), rotations(rows));
        for matrix in 0..volume(batch) {
            let element = |row: usize, column: usize| match row < height && column < width {
                true => [input[(matrix * height + row) * width + column].into(), 0.0],
                false => [0.0; 2],
            };
            let lines = Vec::from_iter(
                (0..rows).map(|row| transform(&across, |column| element(row, column))),
            );
            let spectra =
                Vec::from_iter((0..bins).map(|bin| transform(&down, |row| lines[row][bin])));
            parts.extend((0..rows * bins).flat_map(|at| spectra[at % bins][at / bins]));
        }
        let parts = Tensor::from_floats(F32, &[parts.len() as i64], parts)?;
        Ok(vec![Tensor::from_bytes(C64, &shape, parts.bytes()?)?])
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::RFFT2D, (1, "2.5.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::RFFT2D).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let rows = y[0].dims().len() - 2;
        let map = AxisMap::new(x, &y[0]).same(Self::INPUT, 0..rows, 0);
        vec![(rows..rows + 2).fold(map, |map, axis| map.link(Self::INPUT, axis, axis, Reach::All))]
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        // Each round of butterflies takes a complex product for each frequency.
        let rounds = x[Self::LENGTHS].ints().into_iter().flatten().map(|n| i64::from(n.ilog2()));
        Work::products(y[0].dims(), &[Dim::Fixed(4)]).times(rounds.sum())
    }
}

type Complex = [f64; 2];

fn pair(sizes: &[i64]) -> [usize; 2] {
    [sizes[0] as usize, sizes[1] as usize]
}

/// The roots of unity, clockwise.
fn rotations(length: usize) -> Vec<Complex> {
    let angles = (0..length).map(|at| -TAU * at as f64 / length as f64);
    angles.map(|angle| [libm::cos(angle), libm::sin(angle)]).collect()
}

/// Cooley and Tukey's algorithm, on as many elements as there are `rotations`. `rustfft` takes its sines from
/// the platform's library, so its last bits, and with them a verdict or a file, could differ between machines.
fn transform(rotations: &[Complex], element: impl Fn(usize) -> Complex) -> Vec<Complex> {
    let (length, bits) = (rotations.len(), rotations.len().ilog2());
    let reversed = |at: usize| at.reverse_bits().checked_shr(usize::BITS - bits).unwrap_or(0);
    let mut values = Vec::from_iter((0..length).map(|at| element(reversed(at))));
    for half in (0..bits).map(|bit| 1 << bit) {
        for even in (0..length).filter(|at| at & half == 0) {
            let ([a, b], [c, d]) = (values[even], values[even + half]);
            let [cos, sin] = rotations[even % half * (length / 2 / half)];
            let [re, im] = [c * cos - d * sin, c * sin + d * cos];
            (values[even], values[even + half]) = ([a + re, b + im], [a - re, b - im]);
        }
    }
    values
}
