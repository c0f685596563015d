//! The choice between two tensors.

use crate::ir::DType::{Bool, U32};
use crate::ir::operators::{broadcast_shape, positions, spread_elements};
use crate::ir::{
    AxisMap, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Run, Scaling, Tensor,
    Work, fixed_dims, operands,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::BuiltinOperator as B;

/// SELECT_V2.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Select;

operands!(Select { CONDITION: Other, THEN: Data, OTHERWISE: Data });

impl Operator for Select {
    const EFFECT: Effect = Effect::ELEMENTWISE;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [condition, then, otherwise] = x.first();
        ensure!(
            condition.dtype == Bool,
            InvalidModel,
            "the condition must be bool, not {}",
            condition.dtype
        );
        let shape = broadcast_shape(x.iter().map(Fact::dims))?;
        let known = || {
            let pairs =
                spread_elements(then, &shape)?.into_iter().zip(spread_elements(otherwise, &shape)?);
            let Some(holds) = condition.ints() else {
                return Some(pairs.map(|(x, y)| x.join(y)).collect());
            };
            let places = positions(condition.tensor()?.shape(), &fixed_dims(&shape)?);
            Some(pairs.zip(places).map(|((x, y), at)| if holds[at] == 0 { y } else { x }).collect())
        };
        Ok(vec![known().into_iter().fold(Fact::new(then.dtype, shape), Fact::with_elements)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([condition, then, otherwise], shape) = (x.first(), run.shape()?);
        let holds = condition.bytes()?;
        let both = [then.reshape(&[then.len()])?, otherwise.reshape(&[otherwise.len()])?];
        let pairs = positions(then.shape(), &shape).zip(positions(otherwise.shape(), &shape));
        let pick =
            |(at, (i, j)): (usize, _)| if holds[at] != 0 { i } else { then.len() as usize + j };
        let both = Tensor::concat(&both, 0, &[then.len() + otherwise.len()])?;
        run.taken(&both, positions(condition.shape(), &shape).zip(pairs).map(pick))
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = if x[Self::THEN].dtype == U32 { (2, "2.12.0") } else { (1, "2.2.0") };
        Encoding::builtin(B::SELECT_V2, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::SELECT_V2).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((1, "2.2.0"), (1, "2.2.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::elementwise(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}
