//! Operators that find elements by their values.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::broadcast::{integers, volume};
use crate::ir::DType::{Bool, I8, I16, I32, I64};
use crate::ir::operators::check_type;
use crate::ir::{
    AxisMap, Dim, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Reach, Run,
    Scaling, Tensor, Work, no_effect, operands, options, tensor_type,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::schema::BuiltinOperator as B;

/// The `K` largest elements along the last axis, largest first, and their int32 indices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopK;

operands!(TopK { INPUT: Data, K: Sizes });

impl Operator for TopK {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, k] = x.first();
        check_ordered(input)?;
        let (mut shape, count) = (input.dims().to_vec(), k.single_element("k")?);
        let Some(last) = shape.last_mut() else { bail!(InvalidModel, "the input is a scalar") };
        let fits = count.fixed().is_none_or(|k| (0..=last.fixed().unwrap_or(k)).contains(&k));
        ensure!(fits, InvalidModel, "cannot take {count} of {last} elements");
        *last = if matches!(count, Dim::Unknown) { Dim::new_symbol() } else { count };
        Ok(vec![Fact::new(input.dtype, shape.clone()), Fact::new(I32, shape)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([input], shape) = (x.first(), run.shape()?);
        let (keys, last) = (sort_keys(input)?, shape.len() - 1);
        let (width, mut places) = (input.shape()[last] as usize, Vec::new());
        for row in 0..volume(&shape[..last]) {
            let mut order = Vec::from_iter(row * width..(row + 1) * width);
            order.sort_by_key(|&at| Reverse(keys[at]));
            places.extend(&order[..shape[last] as usize]);
        }
        let indices = Tensor::from_ints(I32, &shape, places.iter().map(|at| (at % width) as i64))?;
        Ok(vec![input.take(&shape, places.into_iter())?, indices])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match x[Self::INPUT].dtype {
            I16 => (3, "2.13.0"),
            I8 => (2, "1.14.0"),
            _ => (1, "1.7.0"),
        };
        Encoding::builtin(B::TOPK_V2, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::TOPK_V2)?;
        (from.y.get(1)?.dtype == I32).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "1.14.0"), (3, "2.13.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        y.iter()
            .map(|top| AxisMap::along(x, top, Self::INPUT, top.dims().len() - 1, Reach::All))
            .collect()
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }
}

/// The distinct elements of a vector as they first occur, and each element's int32 index among them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unique;

operands!(Unique { INPUT: Data });

impl Operator for Unique {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input] = x.first();
        ensure!(input.rank() == Some(1), UnsupportedUse, "the input must be a vector, not {input}");
        check_ordered(input)?;
        Ok(vec![Fact::new(input.dtype, [Dim::Unknown]), Fact::new(I32, input.dims())])
    }

    fn eval(&self, x: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        let ([input], mut firsts) = (x.first(), IndexMap::new());
        let ids = sort_keys(input)?.into_iter().enumerate().map(|(at, key)| {
            let entry = firsts.entry(key);
            let id = entry.index() as i64;
            entry.or_insert(at);
            id
        });
        let ids = Tensor::from_ints(I32, input.shape(), ids)?;
        Ok(vec![input.take(&[firsts.len() as i64], firsts.into_values())?, ids])
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let options = options!(UniqueOptions UniqueOptionsArgs { idx_out_type: tensor_type(I32)? });
        Encoding::builtin(B::UNIQUE, (1, "1.14.0"), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::UNIQUE)?;
        no_effect!(from, UniqueOptions: VT_IDX_OUT_TYPE);
        (from.y.get(1)?.dtype == I32).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::global(x, y)
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }
}

/// The int64 coordinates of each true element, one row for each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Where;

operands!(Where { CONDITION: Data });

impl Operator for Where {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [condition] = x.first();
        ensure!(
            condition.dtype == Bool,
            InvalidModel,
            "the condition must be bool, not {condition}"
        );
        condition.axis(0)?;
        Ok(vec![Fact::new(I64, [Dim::Unknown, Dim::Fixed(condition.dims().len() as i64)])])
    }

    fn eval(&self, x: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        let (shape, holds) = (x[Self::CONDITION].shape(), x[Self::CONDITION].bytes()?);
        let places = Vec::from_iter((0..holds.len()).filter(|&at| holds[at] != 0));
        let row = |at: &usize| {
            Vec::from_iter(
                (0..shape.len()).map(|axis| (at / volume(&shape[axis + 1..])) as i64 % shape[axis]),
            )
        };
        Ok(vec![Tensor::from_ints(
            I64,
            &[places.len() as i64, shape.len() as i64],
            places.iter().flat_map(row),
        )?])
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::WHERE, (1, "1.14.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::WHERE)?;
        (from.x.get(Self::CONDITION)?.dtype == Bool).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::global(x, y)
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }
}

fn check_ordered(x: &Fact) -> Result<()> {
    let ordered = x.dtype.is_number() || x.dtype == Bool;
    check_type(ordered, x.dtype)?;
    Ok(())
}

/// Integers in the order of the elements. NaN is the smallest, and both zeros are equal.
fn sort_keys(x: &Tensor) -> Result<Vec<i128>> {
    if !x.dtype().is_float() {
        return integers(x);
    }
    let key = |x: f64| {
        if x.is_nan() { i128::MIN } else { i128::from(x.abs().to_bits()) * x.signum() as i128 }
    };
    Ok(x.floats()?.into_iter().map(key).collect())
}
