//! Ops that join tensors.

use super::kernel::MAX_DELEGATED_RANK;
use crate::diagnostic::{Result, bail, error};
use crate::ir::{Builder, Dim, Fact, Op, Shape, Tensor, Value};
use crate::ops::{Entry, op, resolve_axis};

const NO_STRINGS: &str = "Strings only if all are constant.";

pub const ENTRIES: &[Entry] = &[
    op("ConcatV2", |b, args| concat(b, args.inputs.split_last())).note(NO_STRINGS),
    op("Concat", |b, args| concat(b, args.inputs.split_first())).note(NO_STRINGS),
    op("Pack", |b, args| {
        let rank = b.rank(first(args.inputs)?) + 1;
        b.pack(args.inputs, resolve_axis(args.attrs.get_or("axis", 0)?, rank)?)
    })
    .note(NO_STRINGS),
];

fn concat(b: &mut Builder, operands: Option<(&Value, &[Value])>) -> Result<Value> {
    let Some((&axis, parts)) = operands else { bail!(InvalidModel, "has no operands") };
    let axis = resolve_axis(b.const_int(axis, "the axis")?, b.rank(first(parts)?))?;
    b.concat(parts, axis)
}

fn first(parts: &[Value]) -> Result<Value> {
    parts.first().copied().ok_or_else(|| error!(InvalidModel, "there is nothing to join"))
}

impl Builder {
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let leader = first(parts)?;
        self.axis_size(leader, axis)?;
        let mut shape = self.common_shape(parts, Some(axis))?;
        let size = |part: Value| self.fact(part).dims()[axis];
        shape[axis] = parts.iter().fold(Dim::Fixed(0), |sum, &part| sum + size(part));
        let parts: Vec<Value> = parts.iter().copied().filter(|&part| !size(part).is(0)).collect();
        if parts.len() <= 1 {
            return Ok(parts.first().copied().unwrap_or(leader));
        }
        let joined = move |parts: &[Tensor], shape: &[i64]| Tensor::concat(parts, axis, shape);
        if shape.len() > MAX_DELEGATED_RANK {
            let collapsed = parts.iter().map(|&part| self.collapse_around(part, axis));
            let collapsed = collapsed.collect::<Result<Vec<_>>>()?;
            let joined = self.concat(&collapsed, 1)?;
            return self.expand_around(joined, leader, axis);
        }
        self.join(Op::Concat { axis }, &parts, shape, joined)
    }

    pub fn pack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let mut shape = self.common_shape(parts, None)?;
        if let [only] = parts {
            return self.expand_dims(*only, axis);
        }
        shape.insert(resolve_axis(axis as i64, shape.len() + 1)?, Dim::Fixed(parts.len() as i64));
        self.join(Op::Pack { axis }, parts, shape, move |parts, shape| {
            Tensor::concat(parts, axis, shape)
        })
    }

    fn join(
        &mut self,
        op: Op,
        parts: &[Value],
        shape: Shape,
        joined: impl Fn(&[Tensor], &[i64]) -> Result<Tensor> + Copy + Send + Sync + 'static,
    ) -> Result<Value> {
        let plain = Fact::new(self.dtype(parts[0]), shape.clone());
        if let Some(constant) = self.fold(parts, &plain, joined)? {
            return Ok(constant);
        }
        let result = self.rearranged(parts, shape, joined)?;
        self.push_moving(op, parts, result)
    }

    /// The shape that all `parts` have, on every axis but `except`.
    fn common_shape(&self, parts: &[Value], except: Option<usize>) -> Result<Shape> {
        let leader = self.fact(first(parts)?);
        parts.iter().map(|&part| self.fact(part)).try_fold(self.shape(parts[0]), |shape, part| {
            let pairs = shape.iter().zip(part.dims()).enumerate();
            let met =
                pairs.map(|(axis, (a, b))| a.meet(*b).or((Some(axis) == except).then_some(*a)));
            let alike = part.dtype == leader.dtype && part.rank() == leader.rank();
            let met = met.collect::<Option<Shape>>().filter(|_| alike);
            met.ok_or_else(|| error!(InvalidModel, "cannot join {leader} and {part}"))
        })
    }
}
