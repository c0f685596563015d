//! `tftext:Ngrams` to the custom operator of that name. A ragged tensor arrives as its values and
//! then its row splits, outermost first, and leaves the same way.

use super::signature::{Call, Operand, mismatch, positive, require};
use super::{Checked, Plan};
use crate::ir::{DType, Dim, Fact};
use crate::support::flexbuffer::{Flex, encode};

pub fn check(call: &Call) -> Checked<Plan> {
    let (given, declared) = (call.args.len(), call.results);
    let (values, splits) =
        call.args.split_first().ok_or_else(|| mismatch!("needs at least 1 argument, not 0"))?;
    let found = declared.len();
    require!(found == given, "needs as many results as arguments, {given}, not {found}");
    let values = Operand::argument("values", values);

    let attrs = call.annotation.attrs;
    let width = i64::from(positive("width", attrs.get("width")?)?);
    let mut shape = match splits {
        [] => values.dims_from(DType::String, 1)?.to_vec(),
        _ => values.sizes::<1>(DType::String)?.to_vec(),
    };
    let last = shape.len() - 1;
    shape[last] = match splits {
        [] => shape[last].map(|tokens| (tokens - width + 1).max(0)),
        _ => Dim::Unknown,
    };
    Operand::result("values", &declared[0]).may_be(DType::String, &shape)?;
    let mut results = vec![Fact::new(DType::String, shape)];
    for (argument, result) in splits.iter().zip(&declared[1..]) {
        let shape = Operand::argument("row_splits", argument).sizes::<1>(DType::I64)?;
        Operand::result("row_splits", result).may_be(DType::I64, &shape)?;
        results.push(Fact::new(DType::I64, shape));
    }

    let (axis, last): (i64, _) = (attrs.get("axis")?, (last + splits.len()) as i64);
    require!(axis == -1 || axis == last, "attribute `axis` must name the last axis, not {axis}");
    let reduction: &str = attrs.get("reduction_type")?;
    require!(
        reduction == "STRING_JOIN",
        "attribute `reduction_type` must be STRING_JOIN, not {reduction}"
    );
    let separator: &str = attrs.get("string_separator")?;
    let options = [
        ("axis", Flex::Int(-1)),
        ("reduction_type", Flex::String(reduction.as_bytes())),
        ("string_separator", Flex::String(separator.as_bytes())),
        ("width", Flex::Int(width)),
    ];
    let plan = call.custom("tftext:Ngrams", encode(&options.into()), results).plan();
    // The kernel divides by the length of a dense row.
    let row = values.fact.dims().last().filter(|_| splits.is_empty());
    require!(!row.is_some_and(|row| row.is(0)), "{values} must not have empty rows");
    Ok(match row {
        Some(row) if row.fixed().is_none() => plan.note("the kernel fails on rows of length 0"),
        _ => plan,
    })
}
