//! Non-max suppression, as LiteRT's kernel does it.

use std::collections::BinaryHeap;

use crate::ir::DType::{F32, I32};
use crate::ir::{
    AxisMap, Dim, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Run, Tensor, Work,
    operands,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::BuiltinOperator as B;

/// Gives the indices of the selected boxes, their scores if there is a `SIGMA`, and their count. The
/// lists are padded with zeros.
///
/// An IoU of the threshold or more suppresses. A selected box is queued again, and leaves the queue
/// only if it suppresses itself. The order of equal scores is not defined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NonMaxSuppression;

operands!(NonMaxSuppression {
    BOXES: Data,
    SCORES: Data,
    SLOTS: Sizes,
    IOU: Data,
    FLOOR: Data,
    SIGMA: Data as Optional
});

impl Operator for NonMaxSuppression {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [boxes, scores, slots] = x.first();
        let [count] = scores.of_rank("the scores")?;
        let fits = boxes.may_equal(&Fact::new(F32, [count, Dim::Fixed(4)]));
        ensure!(fits, InvalidModel, "boxes {boxes} do not fit scores {scores}");
        x.iter()
            .skip(Self::SLOTS)
            .try_for_each(|scalar| scalar.of_rank::<0>("each limit").map(drop))?;
        let length = match slots.single_element("the number of slots")? {
            Dim::Unknown => Dim::new_symbol(),
            length => length,
        };
        let lists = [Some(I32), x.get(Self::SIGMA).map(|_| F32)].into_iter().flatten();
        Ok(lists.map(|dtype| Fact::new(dtype, [length])).chain([Fact::new(I32, [])]).collect())
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let scalar = |slot: usize| x.get(slot).map_or(Ok(0.0), |x| x.f32s().map(|x| x[0]));
        let (iou, floor, sigma) = (scalar(Self::IOU)?, scalar(Self::FLOOR)?, scalar(Self::SIGMA)?);
        let (boxes, scores, shape) =
            (x[Self::BOXES].f32s()?, x[Self::SCORES].f32s()?, run.shape()?);
        let boxes = boxes.as_chunks().0;
        let eligible = scores.iter().enumerate().filter(|&(_, &score)| score > floor);
        let mut queue = BinaryHeap::from_iter(eligible.map(|(index, &score)| Candidate {
            score,
            index,
            seen: 0,
        }));
        let (wanted, mut selected) = (queue.len().min(shape[0] as usize), Vec::<Candidate>::new());
        'queue: while selected.len() < wanted
            && let Some(mut next) = queue.pop()
        {
            let before = next.score;
            for other in selected[next.seen..].iter().rev() {
                let overlap = overlap(boxes[next.index], boxes[other.index]);
                if sigma > 0.0 {
                    next.score *= libm::expf(-0.5 / sigma * overlap * overlap);
                }
                if overlap >= iou || next.score <= floor {
                    continue 'queue;
                }
            }
            next.seen = selected.len();
            selected.extend((next.score == before).then_some(next));
            queue.push(next);
        }
        let slots = || (0..shape[0] as usize).map(|slot| selected.get(slot));
        let mut results = run.ints(slots().map(|slot| slot.map_or(0, |kept| kept.index as i64)))?;
        if x.get(Self::SIGMA).is_some() {
            results.push(Tensor::from_f32s(
                F32,
                &shape,
                slots().map(|slot| slot.map_or(0.0, |kept| kept.score)).collect(),
            )?);
        }
        results.push(Tensor::from_i32s(&[], &[selected.len() as i64]));
        Ok(results)
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let code = if x.get(Self::SIGMA).is_some() {
            B::NON_MAX_SUPPRESSION_V5
        } else {
            B::NON_MAX_SUPPRESSION_V4
        };
        Encoding::builtin(code, (1, "2.1.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        let code = [B::NON_MAX_SUPPRESSION_V4, B::NON_MAX_SUPPRESSION_V5]
            [usize::from(from.x.get(Self::SIGMA).is_some())];
        (from.code == code).then_some(Self)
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

#[derive(Clone, Copy, PartialEq)]
struct Candidate {
    score: f32,
    index: usize,
    /// How many of the selected boxes have already lowered its score.
    seen: usize,
}

impl Eq for Candidate {}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.score.total_cmp(&other.score).then(other.index.cmp(&self.index))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// The intersection over the union of two boxes, each given by two opposite corners.
pub(super) fn overlap(one: [f32; 4], other: [f32; 4]) -> f32 {
    let spans = [one, other].map(|[y, x, v, u]| [[y.min(v), y.max(v)], [x.min(u), x.max(u)]]);
    let [first, second] = spans.map(|[down, across]| (down[1] - down[0]) * (across[1] - across[0]));
    let shared = |axis: usize| {
        (spans[0][axis][1].min(spans[1][axis][1]) - spans[0][axis][0].max(spans[1][axis][0]))
            .max(0.0)
    };
    let common = shared(0) * shared(1);
    if first <= 0.0 || second <= 0.0 { 0.0 } else { common / (first + second - common) }
}
