//! Random numbers from a generator that the node keeps. Evaluation gives the kernel's distribution,
//! but not its numbers.

use super::broadcast::volume;
use crate::ir::DType::{F32, I32};
use crate::ir::operators::Normalize;
use crate::ir::{
    AxisMap, Constants, DType, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Run,
    Tensor, Work, operands, option, options,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::BuiltinOperator as B;
use crate::support::seeded::Seeded;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seeds(pub i64, pub i64);

impl Seeds {
    /// Gives `draw` the node's generator, which goes on where the last run left it.
    fn draw<T>(self, run: &mut Run, draw: impl FnOnce(&mut Seeded) -> T) -> T {
        let mut fresh = Seeded::new(self.0 as u64 ^ (self.1 as u64).rotate_left(32));
        let kept =
            run.machine.kept(0).map(|kept| kept.get_or_insert_with(|| Box::new(fresh.clone())));
        draw(kept.and_then(|kept| kept.downcast_mut()).unwrap_or(&mut fresh))
    }

    fn decode(from: &Encoded) -> Option<Self> {
        Some(Self(option!(from, RandomOptions::VT_SEED), option!(from, RandomOptions::VT_SEED2)))
    }

    fn encode<'a>(self, code: B) -> Result<Encoding<'a>> {
        let Self(seed, seed2) = self;
        Encoding::builtin(
            code,
            (1, "2.8.0"),
            options!(RandomOptions RandomOptionsArgs { seed, seed2 }),
        )
    }
}

/// float32 numbers from 0 up to 1, or normally distributed ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Random {
    pub normal: bool,
    pub seeds: Seeds,
}

operands!(Random { SHAPE: Sizes });

impl Operator for Random {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        Ok(vec![Fact::new(F32, x[Self::SHAPE].vector_elements("the shape")?)])
    }

    fn eval(&self, _: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let (count, one) =
            (volume(&run.shape()?), if self.normal { Seeded::normal } else { Seeded::fraction });
        let drawn =
            self.seeds.draw(run, |generator| Vec::from_iter((0..count).map(|_| one(generator))));
        run.floats(drawn)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        self.seeds.encode(if self.normal { B::RANDOM_STANDARD_NORMAL } else { B::RANDOM_UNIFORM })
    }

    fn decode(from: &Encoded) -> Option<Self> {
        let normal = from.code == B::RANDOM_STANDARD_NORMAL;
        (normal || from.code == B::RANDOM_UNIFORM).then_some(())?;
        Some(Self { normal, seeds: Seeds::decode(from)? })
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// For each row of logits, so many classes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Multinomial {
    pub dtype: DType,
    pub seeds: Seeds,
}

operands!(Multinomial { LOGITS: Data, COUNT: Sizes });

impl Operator for Multinomial {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [logits, count] = x.first();
        let ([batch, classes], []) =
            (logits.of_rank("the logits")?, count.of_rank("the number of samples")?);
        let fits = self.dtype.is_index() && logits.dtype.is_float() && count.dtype == I32;
        ensure!(
            fits,
            InvalidModel,
            "takes real logits and an int32 count, and gives int32 or int64"
        );
        ensure!(!classes.is(0), InvalidModel, "there must be at least one class");
        Ok(vec![Fact::new(self.dtype, [batch, count.single_element("the number of samples")?])])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([logits], count) = (x.first(), run.shape()?[1]);
        let shares = Constants::apply(Normalize::Softmax, &[logits])?.floats()?;
        let drawn = self.seeds.draw(run, |generator| {
            let rows = shares
                .chunks(logits.shape()[1] as usize)
                .flat_map(|row| std::iter::repeat_n(row, count as usize));
            let class = |row: &[f64]| {
                let mut rest = generator.fraction() * row.iter().sum::<f64>();
                let passed = row[..row.len() - 1].iter().take_while(|&share| {
                    rest -= share;
                    rest >= 0.0
                });
                passed.count() as i64
            };
            Vec::from_iter(rows.map(class))
        });
        run.ints(drawn)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        self.seeds.encode(B::MULTINOMIAL)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::MULTINOMIAL)?;
        Some(Self { dtype: from.y.get(0)?.dtype, seeds: Seeds::decode(from)? })
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }
}
