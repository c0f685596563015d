//! `tftext:custom:SgnnProjection` to the custom operator of that name.

use super::signature::{Call, positive, require};
use super::{Checked, Plan};
use crate::ir::build::Casts;
use crate::ir::{DType, Dim, Fact};
use crate::support::flexbuffer::{Flex, encode};

pub fn check(call: &Call) -> Checked<Plan> {
    let [values, splits] = call.arguments(["values", "row_splits"])?;
    let [projection] = call.results(["projection"])?;
    values.sizes::<1>(DType::String)?;
    let [boundaries] = splits.sizes(splits.index_type()?)?;
    require!(!boundaries.is(0), "{splits} must not be empty");

    let seeds: Vec<i64> = call.annotation.attrs.get("hash_seed")?;
    for &seed in &seeds {
        require!(i32::try_from(seed).is_ok(), "attribute `hash_seed` must hold int32, not {seed}");
    }
    let buckets = positive("buckets", call.annotation.attrs.get("buckets")?)?;
    let shape = [boundaries.map(|count| count - 1), Dim::Fixed(seeds.len() as i64)];
    // The exporter of SGNN computes in float64, and the kernel in float32.
    let dtype = if projection.fact.dtype == DType::F64 { DType::F64 } else { DType::F32 };
    projection.may_be(dtype, &shape)?;

    let seeds = Flex::Vector(seeds.into_iter().map(Flex::Int).collect());
    let options = encode(&[("buckets", Flex::Int(buckets.into())), ("hash_seed", seeds)].into());
    let results = vec![Fact::new(DType::F32, shape)];
    let Plan { operator, build, .. } =
        call.custom("tftext:custom:SgnnProjection", options, results).plan_with_cast(1, DType::I64);
    let plan = Plan::new(operator, move |b, args| {
        build(b, args)?.into_iter().map(|y| b.cast(y, dtype)).collect()
    });
    Ok(if dtype == DType::F64 {
        plan.note("the kernel computes in float32, and the function in float64")
    } else {
        plan
    })
}
