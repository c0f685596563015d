//! Compares what a body and its fused form gave.

use super::stub;
use crate::fuse::decision::Finding;
use crate::ir::Tensor;
use crate::support::diagnostic::Result;

/// The share of a result's largest value by which rounding may move any of its values.
const TOLERANCE: f64 = 1e-4;

/// Each of the `outcomes` holds the body's results for one trial, and then the fused form's.
pub fn judge(outcomes: &[[Vec<Tensor>; 2]], operator: &str) -> Result<Finding> {
    let (mut worst, mut varies) = ((0.0, 0), [false; 2]);
    for outcome @ [body, fused] in outcomes {
        for (number, (expected, actual)) in body.iter().zip(fused).enumerate() {
            if (expected.dtype(), expected.shape()) != (actual.dtype(), actual.shape()) {
                return Ok(Finding::Differs(format!(
                    "its body gives {expected:?} as result {number}, and {operator} gives {actual:?}"
                )));
            }
            let error = relative_error(&expected.floats()?, &actual.floats()?);
            if error > worst.0 {
                worst = (error, number);
            }
            for side in 0..2 {
                varies[side] |=
                    !outcome[side][number].has_same_elements(&outcomes[0][side][number])?;
            }
        }
    }
    Ok(match worst {
        (..=TOLERANCE, _) => Finding::Agrees,
        _ if varies == [false, true] => Finding::unchecked(stub::REASON),
        (error, number) => Finding::Differs(format!(
            "on seeded inputs, its body and {operator} differ by {} of the largest value of result {number}",
            percent(error)
        )),
    })
}

/// The largest difference as a share of the largest value. A NaN on one side alone counts as 1.
fn relative_error(expected: &[f64], actual: &[f64]) -> f64 {
    let finite = expected.iter().chain(actual).map(|x| x.abs()).filter(|x| x.is_finite());
    let largest = finite.fold(f64::MIN_POSITIVE, f64::max);
    let error = |(&a, &b): (&f64, &f64)| match (a - b).abs() / largest {
        _ if a == b || a.is_nan() && b.is_nan() => 0.0,
        error if error.is_finite() => error,
        _ => 1.0,
    };
    expected.iter().zip(actual).map(error).fold(0.0, f64::max)
}

fn percent(share: f64) -> String {
    let decimals = (-share.log10().floor() - 1.0).max(0.0) as usize;
    format!("{:.decimals$}%", share * 100.0)
}
