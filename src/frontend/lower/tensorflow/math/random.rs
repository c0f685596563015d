//! Random numbers from a generator that the kernel keeps.

use easy_ext::ext;

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::DType::{F32, I32, I64};
use crate::ir::build::{Casts, Formulas, Gathers, Joins, Reductions, Sizes, Term};
use crate::ir::operators::{Multinomial, Random, Reduction, Seeds};
use crate::ir::{Builder, DType, Tensor, Value};
use crate::support::diagnostic::{Result, ensure};
use crate::support::limits::MAX_RANK;

const SAME_START: &str = "With seeds, the first float32 draw is TensorFlow's and later ones differ. \
    A resize starts the stream again.";
const OTHER_STREAM: &str = "The distribution is TensorFlow's, but the numbers are not, even with seeds. \
    A resize starts a seeded stream again.";

pub const ENTRIES: &[SourceOp] = &[
    op("Multinomial", multinomial).note(SAME_START),
    op("RandomShuffle", shuffle).note(OTHER_STREAM),
    op("RandomStandardNormal", |b, args| {
        let [shape] = args.operands()?;
        let drawn = b.draw(Random { normal: true, seeds: seeds(args)? }, shape, None)?;
        b.cast(drawn, real_dtype(args)?)
    })
    .note(SAME_START),
    op("RandomUniform", uniform).note(SAME_START),
    op("RandomUniformInt", uniform_int).note(OTHER_STREAM),
    op("TruncatedNormal", truncated_normal).note(OTHER_STREAM),
];

/// Each of these lies past two deviations once in 22 times, and all do once in 5e10 times.
const NORMAL_ATTEMPTS: i64 = 8;

fn seeds(args: &Args) -> Result<Seeds> {
    Ok(Seeds(args.attrs.get_or("seed", 0)?, args.attrs.get_or("seed2", 0)?))
}

fn real_dtype(args: &Args) -> Result<DType> {
    let dtype: DType = args.attrs.get("dtype")?;
    ensure!(dtype.is_float(), InvalidModel, "`dtype` must be a real type, not {dtype}");
    Ok(dtype)
}

/// The first `bits` binary digits of a number between 0 and 1, as a whole number.
fn leading_bits(x: Term, bits: u32) -> Term {
    (x * f64::from(1 << bits)).floor()
}

fn uniform(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([shape], dtype) = (args.operands()?, real_dtype(args)?);
    let drawn = b.draw(Random { normal: false, seeds: seeds(args)? }, shape, None)?;
    // Rounding to a narrower type could give 1.
    let bits = match dtype {
        DType::F16 => 10,
        DType::BF16 => 7,
        _ => return b.cast(drawn, dtype),
    };
    b.formula([drawn], |[x]| (leading_bits(x, bits) / f64::from(1 << bits)).cast(dtype))
}

/// Makes 63 random bits of three draws.
fn uniform_int(b: &mut Builder, args: &Args) -> Result<Value> {
    let [shape, low, high] = args.operands()?;
    let dtype = b.common_dtype(&[low, high])?;
    ensure!(dtype.is_index(), InvalidModel, "the bounds must be int32 or int64, not {dtype}");
    let drawn = b.draw(Random { normal: false, seeds: seeds(args)? }, shape, Some(3))?;
    let places = b.constant(Tensor::from_ints(I64, &[3], [1, 1 << 21, 1 << 42])?);
    b.formula([drawn, places, low, high], |[drawn, places, low, high]| {
        let digits = leading_bits(drawn, 21).cast(I64) * places;
        let bits = digits.apply(|b, x| b.reduce(Reduction::Sum, x, &[b.rank(x) - 1], false));
        let (low, high) = (low.cast(I64), high.cast(I64));
        // The width of more than half of all int64 wraps, and then the remainder is negative.
        let offset = bits.floor_mod(high - low);
        (low + offset).when((high - low).gt(0.0), low + bits).cast(dtype)
    })
}

fn truncated_normal(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([shape], dtype) = (args.operands()?, real_dtype(args)?);
    let drawn =
        b.draw(Random { normal: true, seeds: seeds(args)? }, shape, Some(NORMAL_ATTEMPTS))?;
    let mut kept = b.scalar(F32, 0.0)?;
    for attempt in b.unpack(drawn, b.rank(drawn) - 1, NORMAL_ATTEMPTS)? {
        kept = b.formula([attempt, kept], |[x, kept]| x.when(x.abs().lt(2.0), kept))?;
    }
    b.cast(kept, dtype)
}

fn shuffle(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x] = args.operands()?;
    let Some(&length) = b.shape(x).first() else { return Ok(x) };
    let (shape, count) = (b.dims_vector(&[length])?, b.dim(x, 0)?);
    let keys = b.draw(Random { normal: false, seeds: seeds(args)? }, shape, None)?;
    let [_, order] = b.top_k(keys, count)?;
    b.gather(x, order, 0, 0)
}

fn multinomial(b: &mut Builder, args: &Args) -> Result<Value> {
    let [logits, count] = args.operands()?;
    let logits = if b.dtype(logits).is_float() { b.cast(logits, F32)? } else { logits };
    let op = Multinomial { dtype: args.attrs.get_or("output_dtype", I64)?, seeds: seeds(args)? };
    b.push(op, &[logits, count])
}

#[ext(Draws)]
pub impl Builder {
    /// float32 numbers of this shape, with one more axis if there are to be several `each`.
    fn draw(&mut self, op: Random, shape: Value, each: Option<i64>) -> Result<Value> {
        let mut shape = self.random_shape(shape)?;
        if let Some(each) = each {
            let each = self.int_vector(&[each]);
            shape = self.concat(&[shape, each], 0)?;
        }
        self.push(op, &[shape])
    }

    /// The shape operand of a random op, as int32.
    fn random_shape(&mut self, shape: Value) -> Result<Value> {
        let [_] = self.shape_of_rank(shape, "the shape")?;
        let short = self.elements(shape).is_some_and(|dims| dims.len() < MAX_RANK);
        ensure!(short, UnsupportedUse, "the shape must be a few integers, and their count fixed");
        self.cast(shape, I32)
    }
}
