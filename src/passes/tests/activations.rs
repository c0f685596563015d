use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::*;

fn of_matrix(body: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Graph {
    graph([&[4, 6]], |b, [x]| body(b, x))
}

/// `x * (1 + wave) * factor`
fn gated(b: &mut Builder, x: Value, wave: Value, factor: f64) -> Result<Value> {
    let gate = b.with_scalar(Binary::Add, wave, 1.0)?;
    let product = b.mul(x, gate)?;
    b.with_scalar(Binary::Mul, product, factor)
}

#[test]
fn gelu_by_erf() {
    let spelled = |slope, factor| {
        of_matrix(|b, x| {
            let scaled = b.with_scalar(Binary::Mul, x, slope)?;
            let wave = b.push(RealFunction::Erf, &[scaled])?;
            gated(b, x, wave, factor)
        })
    };
    becomes(spelled(FRAC_1_SQRT_2, 0.5), list![Gelu { approximate: false }]);
    stays(spelled(0.707, 0.5));
    stays(spelled(FRAC_1_SQRT_2, 0.501));
}

#[test]
fn gelu_by_erfc() {
    let spelled = |slope| {
        of_matrix(|b, x| {
            let scaled = b.with_scalar(Binary::Mul, x, slope)?;
            let gate = b.push(RealFunction::Erfc, &[scaled])?;
            let half = b.with_scalar(Binary::Mul, x, 0.5)?;
            b.mul(half, gate)
        })
    };
    becomes(spelled(-FRAC_1_SQRT_2), list![Gelu { approximate: false }]);
    stays(spelled(FRAC_1_SQRT_2));
}

#[test]
fn gelu_by_tanh() {
    let spelled = |cubic| {
        of_matrix(|b, x| {
            let cube = b.with_scalar(Binary::Pow, x, 3.0)?;
            let term = b.with_scalar(Binary::Mul, cube, cubic)?;
            let sum = b.add(x, term)?;
            let argument = b.with_scalar(Binary::Mul, sum, FRAC_2_PI.sqrt())?;
            let wave = b.unary(Unary::Tanh, argument)?;
            gated(b, x, wave, 0.5)
        })
    };
    becomes(spelled(0.044715), list![Gelu { approximate: true }]);
    stays(spelled(0.045));
}

#[test]
fn hard_swish() {
    let spelled = |shift, divisor| {
        of_matrix(|b, x| {
            let ramp = b.with_scalar(Binary::Add, x, shift)?;
            let gate = b.unary(Unary::Relu6, ramp)?;
            let product = b.mul(x, gate)?;
            b.with_scalar(Binary::Div, product, divisor)
        })
    };
    becomes(spelled(3.0, 6.0), list![Unary::HardSwish]);
    for near_miss in [spelled(2.5, 6.0), spelled(3.0, 5.0), spelled(3.0, -6.0)] {
        assert_eq!(count::<Unary>(&optimized(&near_miss)), 0);
    }
}

#[test]
fn two_rectifiers_make_a_leaky_one() {
    let spelled = |alpha, of_other: bool| {
        graph([&[4, 6], &[4, 6]], |b, [x, other]| {
            let negated = b.unary(Unary::Neg, if of_other { other } else { x })?;
            let (above, below) = (b.unary(Unary::Relu, x)?, b.unary(Unary::Relu, negated)?);
            let alpha = b.constant(alpha);
            let leak = b.mul(alpha, below)?;
            b.sub(above, leak)
        })
    };
    becomes(spelled(floats(&[], &[0.25]), false), list![LeakyRelu { alpha: 0.25 }]);
    becomes(spelled(random(&[6], 1), false), list![Prelu]);
    stays(spelled(random(&[6], 1), true));
}

#[test]
fn a_maximum_is_leaky_only_with_a_slope_below_one() {
    let spelled = |alpha| {
        of_matrix(|b, x| {
            let scaled = b.with_scalar(Binary::Mul, x, alpha)?;
            b.binary(Binary::Maximum, scaled, x)
        })
    };
    becomes(spelled(0.125), list![LeakyRelu { alpha: 0.125 }]);
    stays(spelled(1.5));
}

#[test]
fn small_powers() {
    let power = |exponent| of_matrix(|b, x| b.with_scalar(Binary::Pow, x, exponent));
    becomes(power(2.0), list![Unary::Square]);
    becomes(power(0.5), list![Unary::Sqrt]);
    stays(power(3.0));
    stays(graph([&[2]], |b, [x]| {
        let exponents = b.constant(floats(&[2], &[2.0, 3.0]));
        b.binary(Binary::Pow, x, exponents)
    }));
}

#[test]
fn clips_that_have_a_name() {
    let clip = |low, high| {
        graph([&[200]], |b, [x]| {
            let raised = b.with_scalar(Binary::Maximum, x, low)?;
            b.with_scalar(Binary::Minimum, raised, high)
        })
    };
    becomes(clip(0.0, 6.0), list![Unary::Relu6]);
    becomes(clip(-1.0, 1.0), list![Unary::ReluN1To1]);
    becomes(clip(0.0, 4.0), list![Unary::Relu, Binary::Minimum.plain()]);
    stays(clip(-2.0, 2.0));
}
