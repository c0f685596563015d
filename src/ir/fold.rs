//! Turns a pure operator on constants into a constant. A large one is computed only when it is read.

use std::slice;

use super::{Constants, Effect, Fact, Folding, Op, Operands, Tensor, Work, fixed_dims};
use crate::support::diagnostic::Result;
use crate::support::limits::MAX_FOLD_GROWTH;

/// A product of constants that needs more multiplications than this is left to the runtime.
const MAX_STEPS: i64 = 1 << 28;

/// The constant that `result` is, unless it would be much larger than the operands, or costly.
pub fn fold(op: &Op, x: Operands<Fact>, result: &Fact) -> Result<Option<Tensor>> {
    fold_up_to(MAX_FOLD_GROWTH, op, x, result)
}

/// Like [`fold`], where a result of `room` elements is never too large.
pub fn fold_up_to(room: i64, op: &Op, x: Operands<Fact>, result: &Fact) -> Result<Option<Tensor>> {
    if !op.is_pure() || x.iter().any(|fact| fact.tensor().is_none()) {
        return Ok(None);
    }
    let (Effect::Pure(folding), Some(shape)) = (op.effect(), fixed_dims(result.dims())) else {
        return Ok(None);
    };
    let tensors: Vec<Tensor> = x.iter().filter_map(Fact::tensor).cloned().collect();
    let count = shape.iter().fold(1, |count: i64, &size| count.saturating_mul(size));
    let grows = count > room.max(tensors.iter().map(Tensor::distinct_len).sum());
    // One pass over the elements costs no more than it does to write them.
    let (work, pass) = (op.work(x, slice::from_ref(result)), Work::steps(x.iter().chain([result])));
    let is_cheap = work.multiply_adds <= MAX_STEPS && work.steps <= MAX_STEPS.max(pass.steps);
    let present: Vec<bool> = (0..x.len()).map(|slot| x.get(slot).is_some()).collect();
    let op = op.clone();
    let compute = move |tensors: &[Tensor], _: &[i64]| {
        let mut tensors = tensors.iter().cloned();
        let inputs = present.iter().map(|&present| present.then(|| tensors.next()).flatten());
        Ok(op.eval(inputs, &mut Constants)?.swap_remove(0))
    };
    match folding {
        Folding::Elementwise => {
            let element = |tensor: &Tensor| tensor.splat_element()?.reshape(&[]).ok();
            match tensors.iter().map(element).collect::<Option<Vec<_>>>() {
                _ if count == 0 => Tensor::zeros(result.dtype, &shape).map(Some),
                Some(elements) => compute(&elements, &[])?.broadcast(&shape).map(Some),
                None if grows => Ok(None),
                None => Tensor::elementwise(result.dtype, &shape, tensors, compute),
            }
        }
        Folding::View if !grows || tensors.iter().any(|tensor| count <= tensor.len()) => {
            compute(&tensors, &shape).map(Some)
        }
        Folding::Whole if !grows && is_cheap => {
            // It reads all of each operand, so a huge splat is left alone.
            let is_huge_splat = |x: &Tensor| x.len() > x.distinct_len().max(MAX_FOLD_GROWTH);
            match tensors.iter().any(is_huge_splat) {
                true => Ok(None),
                false => Tensor::computed(result.dtype, &shape, tensors, compute),
            }
        }
        Folding::View | Folding::Whole | Folding::Never => Ok(None),
    }
}
