//! The `odml.*` composites that LiteRT's accelerators know: attention in XNNPACK, and norms on the GPU.

use super::signature::{Call, mismatch, require};
use super::{Argument, Checked, Plan, Probe};
use crate::backends::FusedAttention;
use crate::fuse::decision::{Decline, Declined};
use crate::ir::DType::F32;
use crate::ir::build::{Arithmetic, Formulas, Gathers, Products, Transposes};
use crate::ir::operators::{Attention, Binary, Normalize};
use crate::ir::source::Attr;
use crate::ir::{Builder, Dim, Fact, Value, fixed_dims};
use crate::support::diagnostic::Result;

/// Each head's key is listed in the decomposition.
const MAX_HEADS: i64 = 1 << 12;

/// The accelerator calls into the runtime's `Subgraph` class for a composite that it claims, and the two are
/// built with different layouts of it.
pub fn check_norm(_: &Call) -> Checked<Plan> {
    let reason = "only LiteRT's GPU accelerator has a kernel for it, and up to 2.4.1 that crashes as it loads one";
    Err(Declined::new(Decline::ByOption, reason))
}

fn check_options(call: &Call) -> Checked<()> {
    let reason = match (call.options, call.options.target.profile().attention) {
        (options, FusedAttention::None) => {
            let target = options.target;
            format!("only XNNPACK runs it as one operator, and the target is {target}")
        }
        (options, _) if options.bits().is_some() => "its kernel computes only in floats".into(),
        (options, _) if options.portable => {
            "it needs LiteRT 2.17, and a portable model was asked for".into()
        }
        // The default file of a TensorFlow model runs on 2.14.
        (_, FusedAttention::OfComposites) if !call.annotation.is_composite => {
            "it needs LiteRT 2.17, so it takes --target compiled".into()
        }
        _ => return Ok(()),
    };
    Err(Declined::new(Decline::ByOption, reason))
}

/// Python writes a whole number without a point.
fn real(call: &Call, name: &str) -> Checked<Option<f32>> {
    let value = match call.annotation.attrs.raw(name) {
        Some(&Attr::Int(whole)) => Some(whole as f32),
        _ => call.annotation.attrs.optional(name)?,
    };
    require!(
        value.is_none_or(|value| value.is_finite() && value > 0.0),
        "attribute `{name}` must be positive"
    );
    Ok(value)
}

pub fn check_attention(call: &Call) -> Checked<Plan> {
    check_options(call)?;
    let [query, key, value] = call.leading_arguments(["query", "key", "value"])?;
    let ([batch, tokens, heads, depth], [_, length, shared, _]) =
        (query.sizes(F32)?, key.sizes(F32)?);
    key.is(F32, &[batch, length, shared, depth])?;
    value.is(F32, &[batch, length, shared, depth])?;
    call.results(["output"])?[0].may_be(F32, query.fact.dims())?;
    let (Some(heads @ 1..=MAX_HEADS), Some(shared @ 1..), Some(1..)) =
        (heads.fixed(), shared.fixed(), depth.fixed())
    else {
        return Err(mismatch!(
            "the heads and their depth must have fixed sizes, not {}",
            query.fact
        ));
    };
    require!(heads % shared == 0, "{shared} heads of keys must divide the {heads} of queries");
    require!(shared > 1 || batch.is(1), "XNNPACK takes one head of keys only at a batch size of 1");
    let is_fixed = call.args.iter().all(|arg| fixed_dims(arg.dims()).is_some());
    require!(
        is_fixed || heads == shared && shared > 1,
        "XNNPACK shares heads of keys only at fixed sizes"
    );
    if call.options.target.profile().attention == FusedAttention::AtFixedShapes && !is_fixed {
        let reason = "with dynamic dimensions its result is dynamic, and CompiledModel has no buffer for that";
        return Err(Declined::new(Decline::ByOption, reason));
    }
    require!(
        call.args[..3].iter().all(|arg| arg.tensor().is_none()),
        "the query, key and value must be computed"
    );
    if call.args.len() > 3 {
        let [_, _, _, mask] = call.arguments(["query", "key", "value", "mask"])?;
        let (own, scores) = (mask.dims_from(F32, 1)?, [batch, Dim::Fixed(heads), tokens, length]);
        let fits = own
            .iter()
            .rev()
            .zip(scores.iter().rev())
            .all(|(own, &all)| own.is(1) || own.may_equal(all));
        require!(
            fits && own.len() <= 4 && own[own.len() - 1].may_equal(length),
            "{mask} must broadcast to the scores, with a column for each key"
        );
    }
    // The check shrinks the depth, but not the scale in the body.
    let declared = call
        .function
        .params
        .first()
        .and_then(|query| query.dims().last()?.fixed())
        .or(depth.fixed());
    let scale = real(call, "scale")?.unwrap_or((declared.unwrap_or(1) as f32).sqrt().recip());
    let cap = real(call, "logit_cap")?;
    let build = move |b: &mut Builder, args: &[Value]| {
        let (mut inner, own) =
            b.subgraph(&Vec::from_iter(b.facts(args).iter().map(Fact::without_value)))?;
        let result = decomposition(&mut inner, &own, scale, cap)?;
        b.push_many(
            Attention { scale, cap, decomposition: inner.finish(vec![result]).into() },
            args,
        )
    };
    Ok(Plan::new("STABLEHLO_COMPOSITE", build).probe(probe(call.args)))
}

/// Large inputs show a cap on the scores.
fn probe(args: &[Fact]) -> Probe {
    let ranks = Vec::from_iter(args.iter().map(|arg| arg.dims().len()));
    // Dynamic dimensions get one value, since the batch of a query is also that of its key.
    let sizes = Vec::from_iter(
        args.iter().flat_map(Fact::dims).map(|dim| Dim::Fixed(dim.fixed().unwrap_or(3))),
    );
    Probe::new(sizes, 1, move |mut sizes, draw| {
        let argument = |&rank: &usize| {
            draw.reals(sizes.split_off(..rank).unwrap_or_default(), 8.0).map(Argument::Drawn)
        };
        ranks.iter().map(argument).collect()
    })
}

fn decomposition(b: &mut Builder, args: &[Value], scale: f32, cap: Option<f32>) -> Result<Value> {
    const HEADS_FIRST: [usize; 4] = [0, 2, 1, 3];
    let [heads, shared] = [args[0], args[1]].map(|x| b.shape(x)[2].fixed().unwrap_or(1));
    let mut per_head = |x| {
        let moved = b.transpose(x, &HEADS_FIRST)?;
        let sources = b.int_vector(&Vec::from_iter((0..heads).map(|head| head * shared / heads)));
        if heads == shared { Ok(moved) } else { b.gather(moved, sources, 1, 0) }
    };
    let (key, value) = (per_head(args[1])?, per_head(args[2])?);
    let query = b
        .with_scalar(Binary::Mul, args[0], scale.into())
        .and_then(|x| b.transpose(x, &HEADS_FIRST))?;
    let mut scores = b.matmul(query, key, false, true)?;
    if let Some(cap) = cap.map(f64::from) {
        scores = b.formula([scores], |[scores]| (scores / cap).tanh() * cap)?;
    }
    if let Some(&mask) = args.get(3) {
        scores = b.add(scores, mask)?;
    }
    let mixed = b
        .push(Normalize::Softmax, &[scores])
        .and_then(|weights| b.matmul(weights, value, false, false))?;
    b.transpose(mixed, &HEADS_FIRST)
}
