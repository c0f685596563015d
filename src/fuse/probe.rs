//! The seeded arguments on which a function's body is compared with its fused form.

use crate::ir::{DType, Dim, Tensor};
use crate::support::diagnostic::{Result, ensure};
use crate::support::seeded::Seeded;

pub struct Probe {
    /// The sizes that the arguments are made of, as the call has them.
    pub sizes: Vec<Dim>,
    /// How many of the first results must agree.
    pub compared: usize,
    pub arguments: Box<Arguments>,
}

/// Makes the arguments, given other sizes in place of the probe's.
type Arguments = dyn Fn(&[i64], &mut Draw) -> Result<Vec<Argument>>;

pub enum Argument {
    Drawn(Tensor),
    /// Drawn too, but one trial takes a corner of the call's own constant instead.
    Weights(Tensor),
    /// A constant in both graphs.
    Constant(Tensor),
}

impl Probe {
    pub fn new(
        sizes: impl Into<Vec<Dim>>,
        compared: usize,
        arguments: impl Fn(&[i64], &mut Draw) -> Result<Vec<Argument>> + 'static,
    ) -> Self {
        Self { sizes: sizes.into(), compared, arguments: Box::new(arguments) }
    }
}

pub struct Draw {
    pub numbers: Seeded,
    /// Whether to draw values that saturate, to show a clip that moderate ones would not reach.
    pub extreme: bool,
    /// The most elements that one tensor may have.
    pub most: i64,
}

impl Draw {
    /// float32 with a deviation of 1, or of `extreme` in such a trial.
    pub fn reals(&mut self, shape: &[i64], extreme: f64) -> Result<Tensor> {
        let deviation = if self.extreme { extreme } else { 1.0 };
        self.scaled(shape, deviation)
    }

    /// Evenly distributed float32 with this deviation.
    pub fn scaled(&mut self, shape: &[i64], deviation: f64) -> Result<Tensor> {
        let (count, reach) = (self.count(shape)?, deviation * 3f64.sqrt());
        Tensor::from_floats(
            DType::F32,
            shape,
            (0..count).map(|_| self.numbers.between(-reach, reach)),
        )
    }

    /// The number of elements, unless that is too many.
    pub fn count(&self, shape: &[i64]) -> Result<i64> {
        let count = shape.iter().fold(1, |count: i64, &size| count.saturating_mul(size));
        ensure!(count <= self.most, Limit, "it takes too much time or memory to evaluate");
        Ok(count)
    }

    /// The numbers from 0 up to `count`, in any order.
    pub fn shuffled(&mut self, count: i64) -> Vec<i64> {
        let mut order = Vec::from_iter(0..count);
        (1..count).for_each(|end| order.swap(end as usize, self.numbers.below(end + 1) as usize));
        order
    }
}
