//! The functions that are found with optimization off too.

use super::*;

type Body<'a> = &'a dyn Fn(&mut Builder, Value) -> Result<Value>;

/// The last operator after canonicalization, which has given the same numbers.
#[track_caller]
fn last_op(shape: &[i64], body: Body) -> Op {
    let before = graph([shape], |b, [x]| body(b, x));
    let mut after = before.clone();
    canonicalize(&mut after, false).unwrap();
    assert_same(&before, &after);
    after.nodes.pop().unwrap().op
}

const MEAN: Reduce = Reduce { kind: Reduction::Mean, keep_dims: true };

#[test]
fn logistic() {
    let spelled = |numerator, offset| {
        last_op(&[FREE], &|b, x| {
            let negated = b.unary(Unary::Neg, x)?;
            let power = b.unary(Unary::Exp, negated)?;
            let sum = b.with_scalar(Binary::Add, power, offset)?;
            let numerator = b.scalar_like(x, numerator)?;
            b.div(numerator, sum)
        })
    };
    assert_eq!(spelled(1.0, 1.0), Unary::Logistic);
    assert_eq!(spelled(2.0, 1.0), Binary::Div.plain());
    assert_eq!(spelled(1.0, 2.0), Binary::Div.plain());
}

#[test]
fn mean() {
    let spelled = |axes: &[i64], divisor| {
        last_op(&[4, 6], &|b, x| {
            let axes = b.int_vector(axes);
            let sum = b.push(Reduce { kind: Reduction::Sum, ..MEAN }, &[x, axes])?;
            b.with_scalar(Binary::Div, sum, divisor)
        })
    };
    assert_eq!(spelled(&[1], 6.0), MEAN);
    assert_eq!(spelled(&[0, 1], 24.0), MEAN);
    assert_eq!(spelled(&[1], 4.0), Binary::Div.plain());
    assert_eq!(spelled(&[1, 1], 36.0), Binary::Div.plain());
}

#[test]
fn variance() {
    let spelled = |axis| {
        last_op(&[6, 6], &|b, x| {
            let (squares, centre) = (b.mul(x, x)?, b.reduce(Reduction::Mean, x, &[axis], true)?);
            let of_squares = b.reduce(Reduction::Mean, squares, &[1], true)?;
            let squared = b.mul(centre, centre)?;
            let difference = b.sub(of_squares, squared)?;
            b.with_scalar(Binary::Maximum, difference, 0.0)
        })
    };
    assert_eq!(spelled(1), MEAN);
    assert_eq!(spelled(0), Unary::Relu);
}

#[test]
fn log_softmax() {
    let spelled = |axis| {
        last_op(&[4, 4], &|b, x| {
            let peak = b.reduce(Reduction::Max, x, &[1], true)?;
            let shifted = b.sub(x, peak)?;
            let powers = b.unary(Unary::Exp, shifted)?;
            let sum = b.reduce(Reduction::Sum, powers, &[axis], true)?;
            let logarithm = b.unary(Unary::Log, sum)?;
            b.sub(shifted, logarithm)
        })
    };
    assert_eq!(spelled(1), Normalize::LogSoftmax);
    assert_eq!(spelled(0), Binary::Sub.plain());
}

#[test]
fn choices() {
    let spelled = |threshold, otherwise: Body| {
        last_op(&[4, 6], &|b, x| {
            let (holds, y) = (b.with_scalar(Binary::Greater, x, threshold)?, otherwise(b, x)?);
            b.select(holds, x, y)
        })
    };
    let scaled: Body = &|b, x| b.with_scalar(Binary::Mul, x, 0.25);
    let per_channel: Body = &|b, x| {
        let slopes = weights(b, &[6], 1);
        b.mul(slopes, x)
    };
    assert_eq!(spelled(0.0, scaled), LeakyRelu { alpha: 0.25 });
    assert_eq!(spelled(0.0, per_channel), Prelu);
    assert_eq!(spelled(0.0, &|b, x| b.push(RealFunction::Expm1, &[x])), Unary::Elu);
    assert_eq!(spelled(1.0, scaled), Select);
}

#[test]
fn erfc_is_told_by_its_values() {
    let spelled = |near| {
        last_op(&[40], &|b, z| {
            let size = b.unary(Unary::Abs, z)?;
            let (holds, wave) = (b.with_scalar(Binary::Less, size, 1.0)?, b.push(near, &[z])?);
            let (unit, far) = (b.scalar_like(z, 1.0)?, b.push(RealFunction::Erfc, &[z])?);
            let near = b.sub(unit, wave)?;
            b.select(holds, near, far)
        })
    };
    assert_eq!(spelled(RealFunction::Erf), RealFunction::Erfc);
    assert_eq!(spelled(RealFunction::Atan), Select);
}

#[test]
fn average_pool() {
    let pool = |padding| Pool {
        kind: Pooling::Average,
        size: [1, 3],
        window: Window { padding, strides: [1; 2], dilations: [1; 2] },
        activation: Activation::None,
    };
    let spelled = |counts: Tensor| {
        last_op(&[1, 1, 4, 2], &|b, x| {
            let padded = b.pad(x, &[[0, 0], [0, 0], [1, 1], [0, 0]], None)?;
            let pooled = b.push(pool(Padding::Valid), &[padded])?;
            let (sums, counts) =
                (b.with_scalar(Binary::Mul, pooled, 3.0)?, b.constant(counts.clone()));
            b.div(sums, counts)
        })
    };
    assert_eq!(spelled(floats(&[], &[3.0])), pool(Padding::Valid));
    assert_eq!(spelled(floats(&[4, 1], &[2.0, 3.0, 3.0, 2.0])), pool(Padding::Same));
    assert_eq!(spelled(floats(&[4, 1], &[3.0, 3.0, 3.0, 2.0])), Binary::Div.plain());
}

#[test]
fn rules_for_speed_wait_for_optimization() {
    assert_eq!(last_op(&[4], &|b, x| b.with_scalar(Binary::Pow, x, 2.0)), Binary::Pow.plain());
}
