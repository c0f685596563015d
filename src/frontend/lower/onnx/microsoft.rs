//! The ops that ONNX Runtime's optimizer puts into transformers.

use super::attention::{Scoring, join_heads, rotary, rotated, split_heads};
use super::attributes::Attributes;
use super::elementwise::swish;
use super::indexing::take;
use super::normalize::{layer, root_mean_square};
use super::products::{matmul, scaled_product};
use super::sizes::Indices;
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::ir::build::{
    Arithmetic, Fills, Formulas, Gathers, Joins, Reductions, Reshapes, Sizes, Slices,
};
use crate::ir::operators::{Binary, Gelu, Reduction};
use crate::ir::{Builder, DType, Dim, Value};
use crate::support::diagnostic::{Result, bail, ensure, error};

pub const ENTRIES: &[SourceOp] = &[
    op("com.microsoft.Gelu", |b, args| gelu(b, args, false)),
    op("com.microsoft.BiasGelu", |b, args| gelu(b, args, false)),
    op("com.microsoft.FastGelu", |b, args| gelu(b, args, true)),
    op("com.microsoft.QuickGelu", |b, args| {
        swish(b, args.operand(0)?, args.float("alpha", 1.702)?)
    }),
    op("com.microsoft.FusedMatMul", |b, args| {
        let mut operands: [Value; 2] = args.operands()?;
        for (x, flag) in operands.iter_mut().zip(["transBatchA", "transBatchB"]) {
            *x = if args.flag(flag, false)? {
                b.move_axis(*x, 0, b.rank(*x).saturating_sub(2))?
            } else {
                *x
            };
        }
        scaled_product(b, args, operands)
    }),
    multi("com.microsoft.SkipLayerNormalization", |b, args| {
        let sum = with_skip(b, args, 4)?;
        let parameters = [Some(args.operand(2)?), args.given(3)];
        let results = layer(
            b,
            sum,
            b.rank(sum).saturating_sub(1),
            parameters,
            args.float("epsilon", 1e-12)?,
        )?;
        Ok([&results[..], &[sum]].concat())
    }),
    multi("com.microsoft.SkipSimplifiedLayerNormalization", |b, args| {
        let (sum, epsilon) = (with_skip(b, args, 3)?, args.float("epsilon", 1e-12)?);
        let last = b.rank(sum).saturating_sub(1);
        let [_, centre, inverse] = layer(b, sum, last, [None; 2], epsilon)?;
        Ok(vec![root_mean_square(b, sum, last, args.operand(2)?, epsilon)?, centre, inverse, sum])
    }),
    multi("com.microsoft.EmbedLayerNormalization", embed),
    multi("com.microsoft.Attention", packed_attention)
        .note("Without rotary positions or a shared buffer for the past."),
    multi("com.microsoft.MultiHeadAttention", multi_head)
        .note("With queries, keys and values apart, and no shared buffer for the past."),
    multi("com.microsoft.GroupQueryAttention", grouped)
        .note("No sliding window, bias, sinks or given positions."),
    op("com.microsoft.RotaryEmbedding", |b, args| {
        let [x, mut positions, cosines, sines] = args.operands()?;
        ensure!(
            b.rank(x) > 2 && args.float("scale", 1.0)? == 1.0,
            UnsupportedUse,
            "it takes a batch, and no scale"
        );
        if b.rank(positions) < 2 {
            let (first, steps) = (b.index32(positions)?, b.dim(x, b.rank(x) - 2)?);
            positions = b
                .iota(steps)
                .and_then(|it| b.expand_dims(it, 0))
                .and_then(|it| b.add(it, first))?;
        }
        rotary(b, args, x, [cosines, sines], Some(positions))
    }),
];

fn plus(b: &mut Builder, x: Value, bias: Option<Value>) -> Result<Value> {
    bias.map_or(Ok(x), |bias| b.add(x, bias))
}

fn gelu(b: &mut Builder, args: &Args, approximate: bool) -> Result<Value> {
    let x = plus(b, args.operand(0)?, args.given(1))?;
    b.push(Gelu { approximate }, &[x])
}

fn with_skip(b: &mut Builder, args: &Args, bias: usize) -> Result<Value> {
    let x = plus(b, args.operand(0)?, args.given(bias))?;
    b.add(x, args.operand(1)?)
}

fn embed(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let ids = args.operand(0)?;
    let positions =
        args.given(8).map_or_else(|| b.dim(ids, 1).and_then(|steps| b.iota(steps)), Ok)?;
    let (words, places) =
        (take(b, args.operand(2)?, ids, 0)?, take(b, args.operand(3)?, positions, 0)?);
    let segments =
        args.given(4).zip(args.given(1)).map(|(table, ids)| take(b, table, ids, 0)).transpose()?;
    let sum = b.add(words, places).and_then(|sum| plus(b, sum, segments))?;
    let [y, ..] = layer(b, sum, 2, [args.given(5), args.given(6)], args.float("epsilon", 1e-12)?)?;
    let lengths = match args.given(7) {
        Some(mask) => b.reduce(Reduction::Sum, mask, &[1], false)?,
        None => b.zeros(DType::I32, &b.shape(ids)[..1])?,
    };
    Ok(vec![y, lengths, sum])
}

/// Applies the masks of `Attention` and `MultiHeadAttention`, which add a large negative number.
fn masked(
    b: &mut Builder,
    args: &Args,
    heads @ [queries, keys, _]: [Value; 3],
    [mask, bias]: [Option<Value>; 2],
) -> Result<Value> {
    let mut scoring = Scoring::of(args)?;
    match mask.map(|mask| (mask, b.rank(mask))) {
        Some((lengths, 1)) if b.shape(lengths)[0].may_equal(b.shape(queries)[0]) => {
            _ = scoring.lengths(b, keys, lengths)?
        }
        Some((mask, rank @ (2 | 3))) => {
            let allowed = (rank..4)
                .try_fold(b.with_scalar(Binary::Greater, mask, 0.0)?, |it, _| {
                    b.expand_dims(it, 1)
                })?;
            scoring.allow(b, allowed)?;
        }
        Some((mask, _)) => bail!(UnsupportedUse, "a mask of {} is not supported", b.fact(mask)),
        None => {}
    }
    let padding = scoring.allowed.take().map(|allowed| {
        let [open, closed] = [0.0, args.float("mask_filter_value", -10000.0)?]
            .map(|number| b.scalar_like(queries, number));
        b.select(allowed, open?, closed?).and_then(|padding| plus(b, padding, bias))
    });
    scoring.bias = padding.transpose()?.or(bias);
    if args.flag("unidirectional", false)? {
        let (all, new) = (b.dim(keys, 2)?, b.dim(queries, 2)?);
        b.sub(all, new).and_then(|offset| scoring.causal(b, [queries, keys], offset))?;
    }
    let [y, ..] = scoring.attend(b, heads)?;
    join_heads(b, y)
}

fn packed_attention(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let is_plain =
        !args.flag("do_rotary", false)? && !args.flag("past_present_share_buffer", false)?;
    ensure!(is_plain, UnsupportedUse, "rotary positions and a shared buffer are not supported");
    let all = matmul(b, args.first()?, [false; 2]).and_then(|all| plus(b, all, args.given(2)))?;
    let parts = match args.ints("qkv_hidden_sizes")?.filter(|sizes| sizes.len() == 3) {
        Some(sizes) => b.split(all, 2, &sizes)?,
        None => b.split_evenly(all, 2, 3)?,
    };
    let mut heads = [parts[0]; 3];
    for at in 0..3 {
        heads[at] = split_heads(b, parts[at], args.positive("num_heads")?)?;
        if let Some(past) = args.given(4).filter(|_| at > 0) {
            heads[at] = b
                .index_axis(past, 0, at as i64 - 1)
                .and_then(|past| b.concat(&[past, heads[at]], 2))?;
        }
    }
    let y = masked(b, args, heads, [args.given(3), args.given(5)])?;
    [Ok(y)].into_iter().chain((args.result_count() > 1).then(|| b.pack(&heads[1..], 0))).collect()
}

fn multi_head(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    ensure!(
        args.given(2).is_some() && args.given(8).is_none(),
        UnsupportedUse,
        "packed operands and a shared buffer are not supported"
    );
    let (mut heads, mut start): ([Value; 3], _) = (args.first()?, 0);
    for (at, x) in heads.iter_mut().enumerate() {
        if let Some(bias) = args.given(3).filter(|_| b.rank(*x) == 3) {
            let width = b.shape(*x)[2]
                .fixed()
                .ok_or_else(|| error!(UnsupportedUse, "the width must be fixed"))?;
            *x = b
                .slice_axis(bias, 0, start, Some(start + width))
                .and_then(|bias| b.add(*x, bias))?;
            start += width;
        }
        *x = split_heads(b, *x, args.positive("num_heads")?)?;
        if let Some(past) = args.given(5 + at).filter(|_| at > 0) {
            *x = b.concat(&[past, *x], 2)?;
        }
    }
    Ok(vec![masked(b, args, heads, [args.given(4), args.given(5)])?, heads[1], heads[2]])
}

/// Each row's new steps go to the end of its own length, in a cache that is as long as it was or as the longest row.
fn grouped(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let is_plain = args.int("local_window_size", -1)? < 0
        && args.int("smooth_softmax", 0)? < 1
        && (9..16).all(|slot| args.given(slot).is_none());
    ensure!(
        is_plain,
        UnsupportedUse,
        "a sliding window, a bias, sinks and given positions are not supported"
    );
    let (x, counts) =
        (args.operand(0)?, [args.positive("num_heads")?, args.positive("kv_num_heads")?]);
    let mut heads = match args.given(1).zip(args.given(2)) {
        Some((keys, values)) => vec![
            split_heads(b, x, counts[0])?,
            split_heads(b, keys, counts[1])?,
            split_heads(b, values, counts[1])?,
        ],
        None => split_heads(b, x, counts[0] + 2 * counts[1])
            .and_then(|all| b.split(all, 1, &[counts[0], counts[1], counts[1]]))?,
    };
    let (steps, mut scoring) = (b.dim(heads[0], 2)?, Scoring::of(args)?);
    let last = b.flatten(args.operand(5)?).and_then(|it| b.vector_on_axis(it, 0, 2))?;
    let starts = b.formula([last, steps], |[last, steps]| (last + 1.0 - steps).max(0.0))?;
    if args.flag("do_rotary", false)? {
        let (tables, positions) =
            ([args.operand(7)?, args.operand(8)?], b.iota(steps).and_then(|it| b.add(starts, it))?);
        let pairs = b
            .axis_size(tables[0], 1)?
            .fixed()
            .ok_or_else(|| error!(UnsupportedUse, "the tables must have a fixed width"))?;
        for x in &mut heads[..2] {
            *x = rotated(
                b,
                *x,
                tables,
                Some(positions),
                pairs,
                args.flag("rotary_interleaved", false)?,
            )?;
        }
    }
    for (x, past) in heads[1..].iter_mut().zip([args.given(3), args.given(4)]) {
        let Some(past) = past else { continue };
        let operands = [starts, steps, b.dim(past, 2)?, b.int32_scalar(args.operand(6)?)?];
        let sources = b.formula(operands, |[starts, steps, kept, total]| {
            let at = total.max(kept).apply(Builder::iota);
            at.when(at.lt(starts), kept + (at - starts).min(steps))
        })?;
        let mut row = b.shape(*x);
        row[2] = Dim::Fixed(1);
        let zeros = b.zeros(b.dtype(*x), &row)?;
        *x = b.concat(&[past, *x, zeros], 2).and_then(|all| b.gather(all, sources, 2, 1))?;
    }
    let offset = b.flatten(starts).and_then(|it| b.vector_on_axis(it, 0, 4))?;
    scoring.causal(b, [heads[0], heads[1]], offset)?;
    b.with_scalar(Binary::Add, last, 1.0)
        .and_then(|lengths| scoring.lengths(b, heads[1], lengths))?;
    let [y, ..] = scoring.attend(b, [heads[0], heads[1], heads[2]])?;
    Ok(vec![join_heads(b, y)?, heads[1], heads[2]])
}
