//! Running sums.

use super::broadcast::integers;
use super::reduce::{lanes, single_axis};
use crate::ir::operators::check_type;
use crate::ir::{
    AxisMap, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Reach, Run, Tensor,
    Work, operands, option, options, resolve_axis,
};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cumsum {
    pub exclusive: bool,
    pub reverse: bool,
}

operands!(Cumsum { INPUT: Data, AXIS: Index });

impl Operator for Cumsum {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, axis] = x.first();
        check_type(input.dtype.is_number(), input.dtype)?;
        single_axis(input, axis)?;
        Ok(vec![input.without_value()])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input, axis] = x.first();
        let lanes = lanes(input.shape(), resolve_axis(axis.ints()?[0], input.shape().len())?);
        match input.dtype().is_float() {
            true => run.floats(self.scan(input.floats()?, lanes)),
            false => run.ints(self.scan(integers(input)?, lanes).into_iter().map(|sum| sum as i64)),
        }
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let &Self { exclusive, reverse } = self;
        let options = options!(CumsumOptions CumsumOptionsArgs { exclusive, reverse });
        Encoding::builtin(B::CUMSUM, (1, "2.4.0"), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::CUMSUM)?;
        Some(Self {
            exclusive: option!(from, CumsumOptions::VT_EXCLUSIVE),
            reverse: option!(from, CumsumOptions::VT_REVERSE),
        })
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let Ok(Some(axis)) = single_axis(&x[Self::INPUT], &x[Self::AXIS]) else {
            return AxisMap::global(x, y);
        };
        vec![AxisMap::along(
            x,
            &y[0],
            Self::INPUT,
            axis,
            if self.reverse { Reach::Future } else { Reach::Past },
        )]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

impl Cumsum {
    fn scan<T: Copy + Default + std::ops::AddAssign>(
        self,
        mut values: Vec<T>,
        lanes: impl Iterator<Item = Vec<usize>>,
    ) -> Vec<T> {
        for mut lane in lanes {
            if self.reverse {
                lane.reverse();
            }
            let mut total = T::default();
            for at in lane {
                let before = total;
                total += values[at];
                values[at] = if self.exclusive { before } else { total };
            }
        }
        values
    }
}
