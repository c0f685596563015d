//! Sorting, with TOPK_V2 of all elements, which keeps equal ones in their order.

use super::{Attributes, region};
use crate::frontend::lower::source_op::{Args, SourceOp, multi, with_region};
use crate::ir::build::{Casts, Formulas, Gathers, Reductions, Sizes, Transposes};
use crate::ir::{Builder, DType, Graph, Value, resolve_axis};
use crate::support::diagnostic::{Result, bail, ensure, error};

const NAN: &str = "NaN counts as the smallest number, where XLA has it as the largest.";
const EXACT: &str = "The result is exact. It needs `aggregate_to_topk`.";

/// The orders of so many keys are all tried.
const MAX_KEYS: usize = 6;

pub const ENTRIES: &[SourceOp] = &[
    multi("chlo.top_k", top_k).note(NAN),
    with_region("custom_call @ApproxTopK", |b, args, region| {
        let k = b.int(args.attrs.get("top_k")?);
        approximate_top_k(b, args, args.inputs, k, region)
    })
    .note(EXACT),
    multi("custom_call @mhlo.topk", top_k).note(NAN),
    with_region("custom_call @stablehlo.dynamic_approx_top_k", |b, args, region| match args.inputs {
        [operands @ .., k] => approximate_top_k(b, args, operands, *k, region),
        [] => bail!(InvalidModel, "takes 5 operands"),
    })
    .note(EXACT),
    multi("custom_call @stablehlo.dynamic_top_k", |b, args| {
        let [x, k] = args.operands()?;
        b.top_k(x, k).map(Vec::from)
    })
    .note(NAN),
    with_region("stablehlo.sort", |b, args, region| {
        let &[first, ..] = args.inputs else { bail!(InvalidModel, "takes an operand") };
        let axis = resolve_axis(args.attrs.get_or("dimension", -1)?, b.rank(first))?;
        let count = b.dim(first, axis)?;
        sorted(b, args.inputs, axis, count, region)
    })
    .note("The region must compare up to 6 operands in their order, each rising or falling. NaN comes last."),
];

fn top_k(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let ([x], k) = (args.operands()?, b.int(args.attrs.get("k")?));
    b.top_k(x, k).map(Vec::from)
}

fn approximate_top_k(
    b: &mut Builder,
    args: &Args,
    operands: &[Value],
    k: Value,
    region: &Graph,
) -> Result<Vec<Value>> {
    let &[x, positions, _, _] = operands else {
        bail!(InvalidModel, "takes values, positions and a first of each")
    };
    ensure!(
        args.attrs.get_or("aggregate_to_topk", true)?,
        UnsupportedUse,
        "without `aggregate_to_topk` the device decides the result"
    );
    sorted(b, &[x, positions], args.axis("reduction_dim", b.rank(x))?, k, region)
}

/// The first `count` elements of each operand along the axis, in the region's order.
fn sorted(
    b: &mut Builder,
    operands: &[Value],
    axis: usize,
    count: Value,
    region: &Graph,
) -> Result<Vec<Value>> {
    ensure!(
        region.inputs.len() == 2 * operands.len(),
        InvalidModel,
        "its region must take two values for each operand"
    );
    let keys = keys(region).ok_or_else(|| {
        error!(UnsupportedUse, "its region is not a plain comparison of up to {MAX_KEYS} keys")
    })?;
    let last = b.rank(operands[0]) - 1;
    let mut swap = Vec::from_iter(0..=last);
    swap.swap(axis, last);
    let mut counts = operands
        .iter()
        .map(|&x| super::reduce::counts_along(b, x, axis))
        .collect::<Result<Vec<_>>>()?;
    let mut rows = operands.iter().map(|&x| b.transpose(x, &swap)).collect::<Result<Vec<_>>>()?;
    // Sorting by the last key first leaves it to decide only where the earlier ones are equal.
    for (round, &(slot, rises)) in keys.iter().enumerate().rev() {
        let kept = if round == 0 { count } else { b.dim(rows[slot], last)? };
        let key = b.formula([rows[slot]], |[key]| match key.dtype() {
            dtype if dtype.is_float() => {
                if rises {
                    -key
                } else {
                    key
                }
            }
            dtype => {
                let signed = key.cast(if dtype.is_signed() {
                    dtype
                } else if dtype.bits() < 32 {
                    DType::I32
                } else {
                    DType::I64
                });
                if rises { -1.0 - signed } else { signed }
            }
        })?;
        ensure!(b.dtype(rows[slot]) != DType::U64, UnsupportedUse, "LiteRT cannot sort uint64");
        let [_, order] = b.top_k(key, kept)?;
        for (row, counts) in rows.iter_mut().zip(&mut counts) {
            *row = if std::mem::take(counts) {
                b.cast(order, b.dtype(*row))?
            } else {
                b.gather(*row, order, last, last)?
            };
        }
    }
    rows.into_iter().map(|row| b.transpose(row, &swap)).collect()
}

/// The operands that the region compares, the one that decides first in front, and whether each rises.
fn keys(region: &Graph) -> Option<Vec<(usize, bool)>> {
    let uses = region.use_counts();
    let is_read =
        |&slot: &usize| region.inputs[2 * slot..][..2].iter().any(|input| uses[input.index()] > 0);
    let slots = Some(Vec::from_iter((0..region.inputs.len() / 2).filter(is_read)))
        .filter(|slots| (1..=MAX_KEYS).contains(&slots.len()))?;
    let with = |mut case: Vec<f64>, slot: usize, pair: [f64; 2]| {
        case[2 * slot..][..2].copy_from_slice(&pair);
        case
    };
    let equal = vec![0.0; region.inputs.len()];
    let rising = region::outcomes(
        region,
        &Vec::from_iter(slots.iter().map(|&slot| with(equal.clone(), slot, [0.0, 1.0]))),
    )?;
    let keys =
        Vec::from_iter(slots.iter().zip(rising).map(|(&slot, outcome)| (slot, outcome == [1.0])));
    // Every order of each key against the others, and then every pair of each key alone.
    let mut cases = vec![equal.clone()];
    for &slot in &slots {
        cases = cases
            .into_iter()
            .flat_map(|case| {
                [[0.0, 1.0], [1.0, 1.0], [1.0, 0.0]].map(|pair| with(case.clone(), slot, pair))
            })
            .collect();
    }
    for &slot in &slots {
        cases.extend(
            region::pairs(region.fact(region.inputs[2 * slot]).dtype)
                .into_iter()
                .map(|pair| with(equal.clone(), slot, pair)),
        );
    }
    let comes_first = |case: &[f64]| {
        let decides = keys.iter().find(|(slot, _)| case[2 * slot] != case[2 * slot + 1]);
        decides.is_some_and(|&(slot, rises)| (case[2 * slot] < case[2 * slot + 1]) == rises)
    };
    let agrees = region::outcomes(region, &cases)?
        .iter()
        .zip(&cases)
        .all(|(outcome, case)| *outcome == [f64::from(comes_first(case))]);
    agrees.then_some(keys)
}
