//! `tftext:WhitespaceTokenizer` to the custom operator of that name, which has no options. It gives
//! the flat tokens, then one vector of row splits for each axis of the text, outermost first.

use super::signature::{Call, Operand, require};
use super::{Checked, Plan};
use crate::ir::{DType, Dim, Fact, element_count};

pub fn check(call: &Call) -> Checked<Plan> {
    let [text] = call.arguments(["text"])?;
    let shape = text.dims_from(DType::String, 0)?;
    let (rank, declared) = (shape.len(), call.results);
    require!(rank <= 2, "{text} must have rank 2 or less, not {}", text.fact);
    let (wanted, found) = (rank + 1, declared.len());
    require!(found == wanted, "needs {wanted} results for text of rank {rank}, not {found}");

    Operand::result("tokens", &declared[0]).may_be(DType::String, &[Dim::Unknown])?;
    let mut results = vec![Fact::new(DType::String, [Dim::Unknown])];
    for (axis, splits) in declared[1..].iter().enumerate() {
        let length = element_count(&shape[..=axis]) + Dim::Fixed(1);
        Operand::result("row_splits", splits).may_be(DType::I64, &[length])?;
        results.push(Fact::new(DType::I64, [length]));
    }
    let plan = call.custom("tftext:WhitespaceTokenizer", Vec::new(), results).plan();
    let plan =
        plan.note("the kernel ignores the text from the first invalid UTF-8 byte or U+FFFD on");
    Ok(match rank {
        2 => plan.note("the kernel gives the outer row splits before the inner ones"),
        _ => plan,
    })
}
