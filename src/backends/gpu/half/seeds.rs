//! Inputs for a trial without samples.

use crate::ir::{Fact, Graph, Tensor, fixed_dims};
use crate::support::seeded::Seeded;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Normal,
    /// For models that take no others.
    Positive,
    /// One frame, and from the middle on its negative. A long memory fills up and empties again, which
    /// shows errors that noise would average out.
    Swing,
}

/// `None` if an input has more than `most` elements. Integers are 0 or 1, as masks and indices can be.
pub fn calls(
    graph: &Graph,
    count: usize,
    is_recurrent: bool,
    has_state: bool,
    most: i64,
) -> Option<Vec<Vec<Tensor>>> {
    let call = |number: usize| {
        // With state, the second half of the calls makes one swing.
        let (kind, seed, turns) = match number % 4 {
            _ if has_state && 2 * number >= count => {
                (Kind::Swing, count, Some(4 * number >= 3 * count))
            }
            1 | 3 if is_recurrent && !has_state => (Kind::Swing, number, None),
            1 | 2 => (Kind::Positive, number, None),
            _ => (Kind::Normal, number, None),
        };
        let mut random = Seeded::new(seed as u64);
        graph
            .facts(&graph.inputs)
            .iter()
            .map(|x| input(x, kind, turns, &mut random, most))
            .collect()
    };
    (0..count).map(call).collect()
}

/// `has_turned` gives a swing one sign for the whole input.
fn input(
    fact: &Fact,
    kind: Kind,
    has_turned: Option<bool>,
    random: &mut Seeded,
    most: i64,
) -> Option<Tensor> {
    let shape = fixed_dims(fact.dims())?;
    let count = Some(shape.iter().product::<i64>()).filter(|&count| count <= most)? as usize;
    let mut elements = Vec::from_iter((0..count).map(|_| match kind {
        _ if !fact.dtype.is_float() => random.below(2) as f64,
        Kind::Positive => random.fraction(),
        Kind::Normal | Kind::Swing => random.normal(),
    }));
    if kind == Kind::Swing && fact.dtype.is_float() && count > 0 {
        // Time is the longest axis in front of the features, or the last if those are all 1.
        let leading = (0..shape.len().saturating_sub(1)).filter(|&axis| shape[axis] > 1);
        let time = leading
            .max_by_key(|&axis| shape[axis])
            .or(shape.len().checked_sub(1).filter(|_| has_turned.is_none()));
        let (steps, frame) = time.map_or((1, count), |axis| {
            (shape[axis] as usize, shape[axis + 1..].iter().product::<i64>() as usize)
        });
        elements = Vec::from_iter((0..count).map(|at| {
            let step = at / frame % steps;
            let first = elements[at - step * frame];
            if has_turned.unwrap_or(2 * step >= steps) { -first } else { first }
        }));
    }
    Tensor::from_floats(fact.dtype, &shape, elements).ok()
}
