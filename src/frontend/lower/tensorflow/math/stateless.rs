//! Random numbers that are a function of a seed, as Keras 3 draws them. The Philox 4x32-10 generator
//! is spelled out in integer ops, so the numbers are TensorFlow's.

use std::f64::consts::TAU;

use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::frontend::lower::tensorflow::math::random::Draws;
use crate::ir::DType::{F32, I32, I64, U32, U64};
use crate::ir::build::{Beside, Casts, Fills, Formulas, Joins, Reductions, Reshapes, Slices, Term};
use crate::ir::operators::{RealFunction, Reduction};
use crate::ir::{Builder, Dim, Value};
use crate::support::diagnostic::{Result, ensure};

const NOTE: &str = "The Philox algorithm, with TensorFlow's numbers. Only for float32 or int32. \
    A draw takes several hundred operators.";

pub const ENTRIES: &[SourceOp] = &[
    op("StatelessRandomGetAlg", |b, _| Ok(b.int(PHILOX))),
    multi("StatelessRandomGetKeyCounter", key_and_counter).outputs(&["key", "counter"]),
    op("StatelessRandomNormalV2", |b, args| draw_reals(b, args, normal)).note(NOTE),
    op("StatelessRandomUniformIntV2", uniform_int).note(NOTE),
    op("StatelessRandomUniformV2", |b, args| draw_reals(b, args, |words| words.map(fraction)))
        .note(NOTE),
];

/// Values of the `alg` operand. On a CPU, the automatic choice is Philox.
const PHILOX: i64 = 1;
const AUTOMATIC: i64 = 3;

const MULTIPLIERS: [u32; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];

/// The key with which TensorFlow scrambles a seed.
const SEED_KEY: [u32; 2] = [0x3EC8_F720, 0x0246_1E29];

/// Four random uint32 for each counter.
type Words<'s> = [Term<'s>; 4];

fn element(vector: Term, index: i64) -> Term {
    vector.apply(|b, x| b.index_axis(x, b.rank(x) - 1, index))
}

/// The low and the high uint32 of a 64-bit integer.
fn halves(x: Term) -> [Term; 2] {
    [0, 1].map(|index| element(x.bitcast(U32), index))
}

/// Side by side on a new last axis.
fn packed<'s>(parts: &[Term<'s>]) -> Term<'s> {
    let values: Vec<Value> = parts.iter().map(|part| part.value).collect();
    parts[0].apply(|b, first| b.pack(&values, b.rank(first)))
}

fn philox<'s>(counter: [Term<'s>; 2], key: [Term<'s>; 2]) -> Words<'s> {
    let [[a, b], [c, d]] = counter.map(halves);
    (0..10u32).fold([a, b, c, d], |[a, b, c, d], round| {
        let key = [0, 1].map(|i| key[i] + f64::from(KEY_STEPS[i].wrapping_mul(round)));
        let [[a_low, a_high], [c_low, c_high]] =
            [(a, 0), (c, 1)].map(|(x, i)| halves(x.cast(I64) * f64::from(MULTIPLIERS[i])));
        [c_high.xor(b).xor(key[0]), c_low, a_high.xor(d).xor(key[1]), a_low]
    })
}

fn key_and_counter(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [seed] = args.operands()?;
    let fits = b.dtype(seed).is_index() && b.shape_of_rank(seed, "the seed")? == [Dim::Fixed(2)];
    ensure!(fits, InvalidModel, "the seed must be two integers");
    let words = b.formula([seed], |[seed]| {
        let key = SEED_KEY.map(|word| f64::from(word).beside(seed.cast(I64)).cast(U32));
        let [a, b, c, d] = philox([0, 1].map(|index| element(seed.cast(I64), index)), key);
        let zero = 0.0.beside(a);
        packed(&[a, b, zero, zero, c, d])
    })?;
    let pairs = b.reshape_to(words, &[Dim::Fixed(3), Dim::Fixed(2)])?;
    let parts = b.split(pairs, 0, &[1, 2])?;
    parts.into_iter().map(|part| b.bitcast(part, U64)).collect()
}

/// A float32 from 0 to 1, made of the low 23 bits.
fn fraction(word: Term) -> Term {
    let scale = f64::from(1 << 23);
    word.floor_mod(scale).cast(F32) / scale
}

/// The Box-Muller transform.
fn normal(words: Words) -> Words {
    let [[a, b], [c, d]] = [0, 2].map(|at| {
        let radius =
            ((fraction(words[at]) - 1.0).function(RealFunction::Log1p).max(libm::log(1e-7)) * -2.0)
                .sqrt();
        let angle = fraction(words[at + 1]) * TAU;
        [angle.sin() * radius, angle.cos() * radius]
    });
    [a, b, c, d]
}

fn draw_reals(b: &mut Builder, args: &Args, convert: fn(Words) -> Words) -> Result<Value> {
    let dtype = args.attrs.get_or("dtype", F32)?;
    ensure!(dtype == F32, UnsupportedUse, "can draw float32, but not {dtype}");
    draw(b, args.operands()?, convert)
}

fn uniform_int(b: &mut Builder, args: &Args) -> Result<Value> {
    let [shape, key, counter, algorithm, low, high] = args.operands()?;
    let dtype = b.common_dtype(&[low, high])?;
    ensure!(dtype == I32, UnsupportedUse, "can draw int32, but not {dtype}");
    let words =
        draw(b, [shape, key, counter, algorithm], |words| words.map(|word| word.cast(I64)))?;
    b.formula([words, low, high], |[words, low, high]| {
        low + words.floor_mod(high.cast(I64) - low.cast(I64)).cast(I32)
    })
}

fn draw(b: &mut Builder, operands: [Value; 4], convert: fn(Words) -> Words) -> Result<Value> {
    let [shape, key, counter, algorithm] = operands;
    let algorithm = b.const_int(algorithm, "the algorithm")?;
    ensure!(
        matches!(algorithm, PHILOX | AUTOMATIC),
        UnsupportedUse,
        "the algorithm must be Philox"
    );
    let vectors = [key, counter].iter().all(|&x| b.dtype(x) == U64 && b.rank(x) == 1);
    ensure!(vectors, InvalidModel, "the key and the counter must be vectors of uint64");
    let shape = b.random_shape(shape)?;
    let count = b.reduce(Reduction::Prod, shape, &[0], false)?;
    let (zero, four) = (b.int(0), b.int(4));
    let starts = b.range(zero, count, four)?;
    let drawn = b.formula([starts, key, counter], |[starts, key, counter]| {
        let [low, high] = [0, 1].map(|index| element(counter.bitcast(I64), index));
        let next = low + (starts / 4.0).cast(I64);
        let carry = low.lt(0.0).and(next.gt(-1.0)).cast(I64);
        packed(&convert(philox([next, high + carry], halves(element(key.bitcast(I64), 0)))))
    })?;
    let flat = b.flatten(drawn)?;
    let (begin, size) = (b.int_vector(&[0]), b.expand_dims(count, 0)?);
    let used = b.slice(flat, begin, size)?;
    b.reshape(used, shape)
}
