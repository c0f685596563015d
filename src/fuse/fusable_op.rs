//! Any annotation with the attribute `tfl_fusable_op`, to a custom operator of the annotation's
//! name. The other attributes are its options.

use super::annotation::public;
use super::custom::option_of;
use super::signature::{Call, mismatch, require};
use super::{Annotation, Checked, Plan};
use crate::ir::Fact;
use crate::support::flexbuffer::{Map, encode};

const MARK: &str = "tfl_fusable_op";

pub fn is_marked(annotation: &Annotation) -> bool {
    annotation.attrs.get(MARK).unwrap_or(false)
}

pub fn check(call: &Call) -> Checked<Plan> {
    let (name, results) = (&call.annotation.text, call.results);
    require!(!name.is_empty(), "the annotation needs a name");
    require!(!results.is_empty(), "needs at least 1 result, not 0");
    for (facts, operand) in [(call.args, "argument"), (results, "result")] {
        for (index, fact) in facts.iter().enumerate() {
            require!(fact.dtype.is_data(), "{operand} {index} must hold data, not {}", fact.dtype);
        }
    }
    let mut options = Map::new();
    for (key, attr) in public(call.annotation.attrs).filter(|&(key, _)| key != MARK) {
        let kinds = "a number, bool, string or type, or a list of those";
        let option = option_of(attr).ok_or_else(|| mismatch!("attribute `{key}` must be {kinds}"));
        options.insert(key, option?);
    }
    let results = results.iter().map(Fact::without_value).collect();
    Ok(call.custom(name, encode(&options), results).plan())
}
