//! Attention and rotary positions. Heads are `[batch, heads, steps, depth]`.

use super::attributes::Attributes;
use super::sizes::Indices;
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Gathers, Joins, Pads, Products, Reductions, Reshapes,
    Sizes, Slices, Transposes,
};
use crate::ir::operators::{Binary, Normalize, Reduction};
use crate::ir::{Builder, DType, Dim, Value};
use crate::support::diagnostic::{Result, ensure, error};

pub const ENTRIES: &[SourceOp] = &[
    multi("onnx.Attention", attention)
        .note("No sliding window. With a mask or a cap, `qk_matmul_output_mode` 1 and 2 are left out: releases of ONNX differ on them."),
    op("onnx.RotaryEmbedding", |b, args| {
        let [x, cosines, sines] = args.first()?;
        rotary(b, args, x, [cosines, sines], args.given(3))
    }),
];

/// From `[batch, steps, heads * depth]`, unless it has heads already.
pub fn split_heads(b: &mut Builder, x: Value, heads: i64) -> Result<Value> {
    if b.rank(x) == 4 {
        return Ok(x);
    }
    let [batch, steps, width] = b.shape_of_rank(x, "an operand")?;
    let depth = width.fixed().filter(|width| heads > 0 && width % heads == 0);
    let depth = depth
        .ok_or_else(|| error!(UnsupportedUse, "{} does not split into {heads} heads", b.fact(x)))?
        / heads;
    let x = b.reshape_to(x, &[batch, steps, Dim::Fixed(heads), Dim::Fixed(depth)])?;
    b.transpose(x, &[0, 2, 1, 3])
}

pub fn join_heads(b: &mut Builder, x: Value) -> Result<Value> {
    let x = b.transpose(x, &[0, 2, 1, 3])?;
    b.merge_axes(x, &[0..1, 1..2, 2..4])
}

/// What is done to the scores. The masks broadcast to `[batch, heads, queries, keys]`.
#[derive(Default)]
pub struct Scoring {
    pub scale: Option<f64>,
    pub cap: f64,
    pub bias: Option<Value>,
    pub allowed: Option<Value>,
    /// The results of a query that may see no key are multiplied by this.
    pub sees_any: Option<Value>,
}

impl Scoring {
    pub fn of(args: &Args) -> Result<Self> {
        let scale = Some(args.float("scale", 0.0)?).filter(|&scale| scale != 0.0);
        Ok(Self { scale, cap: args.float("softcap", 0.0)?, ..Self::default() })
    }

    pub fn allow(&mut self, b: &mut Builder, allowed: Value) -> Result<()> {
        self.allowed = Some(
            self.allowed.map_or(Ok(allowed), |earlier| b.binary(Binary::And, earlier, allowed))?,
        );
        Ok(())
    }

    /// Query `i` sees the keys up to `i + offset`.
    pub fn causal(
        &mut self,
        b: &mut Builder,
        [queries, keys]: [Value; 2],
        offset: Value,
    ) -> Result<()> {
        let counts = [b.dim(queries, 2)?, b.dim(keys, 2)?];
        let operands = [b.positions_on(counts[0], 0, 2)?, b.iota(counts[1])?, offset];
        let allowed = b.formula(operands, |[query, key, offset]| {
            key.binary(Binary::LessEqual, query + offset)
        })?;
        self.allow(b, allowed)
    }

    /// Only the first keys of each batch count.
    pub fn lengths(&mut self, b: &mut Builder, keys: Value, lengths: Value) -> Result<Value> {
        let lengths = b
            .index32(lengths)
            .and_then(|it| b.flatten(it))
            .and_then(|it| b.vector_on_axis(it, 0, 4))?;
        let places = b.dim(keys, 2).and_then(|count| b.iota(count))?;
        b.binary(Binary::Less, places, lengths)
            .and_then(|allowed| self.allow(b, allowed))
            .map(|()| lengths)
    }

    /// The result, the scaled products and the weights. Queries that share keys become more rows of one product.
    pub fn attend(
        &self,
        b: &mut Builder,
        [queries, keys, values]: [Value; 3],
    ) -> Result<[Value; 3]> {
        let [batch, heads, steps, depth] = b.shape_of_rank(queries, "the queries")?;
        let ([_, shared, length, _], [.., width]) =
            (b.shape_of_rank(keys, "the keys")?, b.shape_of_rank::<4>(values, "the values")?);
        let each = if heads == shared {
            Some(1)
        } else {
            heads.fixed().zip(shared.fixed()).and_then(|(all, shared)| all.checked_div(shared))
        };
        let rows = steps
            * Dim::Fixed(
                each.ok_or_else(|| error!(UnsupportedUse, "the numbers of heads must be fixed"))?,
            );
        let scale = self.scale.or(depth.fixed().map(|depth| (depth as f64).powf(-0.5)));
        let queries = b.with_scalar(
            Binary::Mul,
            queries,
            scale.ok_or_else(|| error!(UnsupportedUse, "a head must have a fixed size"))?,
        )?;
        let queries = b.reshape_to(queries, &[batch, shared, rows, depth])?;
        let products = b
            .matmul(queries, keys, false, true)
            .and_then(|it| b.reshape_to(it, &[batch, heads, steps, length]))?;
        let mut scores = if self.cap > 0.0 {
            b.formula([products], |[x]| (x / self.cap).tanh() * self.cap)?
        } else {
            products
        };
        let blocked = self.allowed.map(|allowed| {
            let [open, closed] = [0.0, f32::MIN.into()].map(|number| b.scalar_like(scores, number));
            b.select(allowed, self.bias.map_or(open, Ok)?, closed?)
        });
        if let Some(bias) = blocked.transpose()?.or(self.bias) {
            scores = b.add(scores, bias)?;
        }
        let weights = b.push(Normalize::Softmax, &[scores])?;
        let y = b
            .reshape_to(weights, &[batch, shared, rows, length])
            .and_then(|it| b.matmul(it, values, false, false))?;
        let [y, weights] = [b.reshape_to(y, &[batch, heads, steps, width])?, weights]
            .map(|it| self.sees_any.map_or(Ok(it), |factor| b.mul(it, factor)));
        Ok([y?, products, weights?])
    }
}

fn attention(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let ([queries, keys, values], shared) = (args.first()?, args.int("kv_num_heads", 0)?);
    let has_window =
        args.int("left_window_size", -1)? >= 0 || args.int("right_window_size", -1)? >= 0;
    ensure!(!has_window, UnsupportedUse, "a sliding window is not supported");
    let (is_flat, queries) =
        (b.rank(queries) == 3, split_heads(b, queries, args.int("q_num_heads", 0)?)?);
    let [keys, values] = [(keys, 4), (values, 5)].map(|(new, slot)| {
        let new = split_heads(b, new, shared)?;
        args.given(slot).map_or(Ok(new), |past| b.concat(&[past, new], 2))
    });
    let (keys, values, mut scoring) = (keys?, values?, Scoring::of(args)?);
    if let Some(mask) = args.given(3) {
        let mut mask = b.with_leading_ones(mask, 2)?;
        // A mask may end before the keys do.
        if let (Some(Dim::Fixed(own @ 2..)), Dim::Fixed(all)) =
            (b.shape(mask).pop(), b.axis_size(keys, 2)?)
        {
            let mut border = vec![[0; 2]; b.rank(mask) - 1];
            border.push([0, all - own]);
            let closed = b
                .dtype(mask)
                .is_float()
                .then(|| b.scalar_like(mask, f64::NEG_INFINITY))
                .transpose()?;
            mask = b.pad(mask, &border, closed)?;
        }
        if b.dtype(mask) != DType::Bool {
            scoring.bias = Some(b.cast(mask, b.dtype(queries))?);
            mask = b.formula([mask], |[mask]| mask.cast(DType::F32).gt(f64::NEG_INFINITY))?;
        }
        scoring.allow(b, mask)?;
    }
    let mut offset = args.given(4).map_or(Ok(b.int(0)), |past| b.dim(past, 2))?;
    if let Some(lengths) = args.given(6) {
        let (lengths, steps) = (scoring.lengths(b, keys, lengths)?, b.dim(queries, 2)?);
        offset = b.sub(lengths, steps)?;
    }
    let may_block_all = scoring.allowed.is_some();
    if args.flag("is_causal", false)? {
        scoring.causal(b, [queries, keys], offset)?;
    }
    if let Some(allowed) = scoring.allowed.filter(|_| may_block_all) {
        let open = b.cast(allowed, b.dtype(queries))?;
        scoring.sees_any = Some(b.reduce(Reduction::Max, open, &[b.rank(open) - 1], true)?);
    }
    let [y, products, weights] = scoring.attend(b, [queries, keys, values])?;
    let shown = match args.int("qk_matmul_output_mode", 0)? {
        3 => Some(weights),
        mode => (mode == 0 || scoring.allowed.is_none() && scoring.cap == 0.0).then_some(products),
    };
    Ok([if is_flat { join_heads(b, y)? } else { y }, keys, values]
        .into_iter()
        .chain(shown)
        .collect())
}

/// The `tables` are `[batch, steps, pairs]`, or have a row for each of the `positions`.
pub fn rotary(
    b: &mut Builder,
    args: &Args,
    x: Value,
    tables: [Value; 2],
    positions: Option<Value>,
) -> Result<Value> {
    let pairs = b.shape(tables[0]).last().and_then(|dim| dim.fixed());
    let pairs =
        pairs.ok_or_else(|| error!(UnsupportedUse, "the tables must have a fixed width"))?;
    let pairs =
        Some(args.int("rotary_embedding_dim", 0)? / 2).filter(|&own| own > 0).unwrap_or(pairs);
    let implied = b.shape(x).last().and_then(|width| width.fixed()?.checked_div(2 * pairs));
    let heads = Some(args.int("num_heads", 0)?).filter(|&heads| heads > 0).or(implied).unwrap_or(0);
    let split = split_heads(b, x, heads)?;
    let y = rotated(b, split, tables, positions, pairs, args.flag("interleaved", false)?)?;
    if b.rank(x) == 3 { join_heads(b, y) } else { Ok(y) }
}

pub fn rotated(
    b: &mut Builder,
    x: Value,
    tables: [Value; 2],
    positions: Option<Value>,
    pairs: i64,
    interleaved: bool,
) -> Result<Value> {
    let [cosines, sines] = tables.map(|table| {
        let rows = positions.map_or(Ok(table), |positions| {
            b.index32(positions).and_then(|it| b.gather(table, it, 0, 0))
        })?;
        b.slice_axis(rows, 2, 0, Some(pairs)).and_then(|rows| b.expand_dims(rows, 1))
    });
    let turning = b.slice_axis(x, 3, 0, Some(2 * pairs))?;
    let (halves, axis) = if interleaved { ([pairs, 2], 4) } else { ([2, pairs], 3) };
    let parts = match interleaved {
        true => b
            .reshape_to(turning, &[&b.shape(turning)[..3], &halves.map(Dim::Fixed)].concat())
            .and_then(|it| b.unpack(it, axis, 2))?,
        false => b.split(turning, axis, &[pairs; 2])?,
    };
    let operands = [parts[0], parts[1], cosines?, sines?];
    let turned = [
        b.formula(operands, |[x, y, cos, sin]| x * cos - y * sin)?,
        b.formula(operands, |[x, y, cos, sin]| x * sin + y * cos)?,
    ];
    let turned = if interleaved {
        b.pack(&turned, axis).and_then(|it| b.reshape_like(it, turning))?
    } else {
        b.concat(&turned, axis)?
    };
    let rest = b.slice_axis(x, 3, 2 * pairs, None)?;
    b.concat(&[turned, rest], 3)
}
