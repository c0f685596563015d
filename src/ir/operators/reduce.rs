//! Reductions along axes.

use super::broadcast::{integers, volume};
use crate::ir::DType::{Bool, F32};
use crate::ir::operators::{Binary, check_type, positions};
use crate::ir::{
    AxisMap, Bits, DType, Dim, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator,
    Reach, Run, Scaling, Shape, Tensor, Work, element_count, operands, option, options,
    resolve_axis, tensor_type,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::schema::BuiltinOperator as B;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Mean,
    Prod,
    Max,
    Min,
    Any,
    All,
}

impl Reduction {
    /// The operation that it repeats, and what it gives for no elements.
    fn step(self) -> (Binary, f64) {
        match self {
            Self::Sum | Self::Mean => (Binary::Add, 0.0),
            Self::Prod => (Binary::Mul, 1.0),
            Self::Max => (Binary::Maximum, f64::NEG_INFINITY),
            Self::Min => (Binary::Minimum, f64::INFINITY),
            Self::Any => (Binary::Or, 0.0),
            Self::All => (Binary::And, 1.0),
        }
    }

    /// The result of `run`, with each element of `x` combined into its target, if it has one. A
    /// real maximum or minimum starts from `bound` or from its negative.
    pub(super) fn gather_into(
        self,
        x: &Tensor,
        targets: impl Iterator<Item = Option<usize>>,
        bound: f64,
        run: &Run,
    ) -> Result<Vec<Tensor>> {
        let (dtype, (step, start), results) = (x.dtype(), self.step(), volume(&run.shape()?));
        let count = if self == Self::Mean { x.len() / results.max(1) as i64 } else { 1 };
        if dtype.is_float() {
            let mut totals = vec![start.clamp(-bound, bound); results];
            for (at, x) in targets.zip(x.floats()?) {
                at.into_iter().for_each(|at| totals[at] = step.of_reals(dtype, totals[at], x));
            }
            return run.floats(totals.iter().map(|total| total / count as f64));
        }
        let highest = (1i128 << (dtype.bits() - i64::from(dtype.is_signed()))) - 1;
        let lowest = if dtype.is_signed() { !highest } else { 0 };
        let mut totals = vec![(start as i128).clamp(lowest, highest); results];
        for (at, x) in targets.zip(integers(x)?) {
            if let Some(at) = at {
                totals[at] = step.of_integers(dtype, totals[at], x)?;
            }
        }
        run.ints(totals.iter().map(|total| (total / i128::from(count.max(1))) as i64))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reduce {
    pub kind: Reduction,
    pub keep_dims: bool,
}

operands!(Reduce { INPUT: Data, AXES: Sizes });

impl Operator for Reduce {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let (&Self { kind, keep_dims }, [input, axes]) = (self, x.first());
        let (dtype, source) = (input.dtype, input.dims());
        let defined = if matches!(kind, Reduction::Any | Reduction::All) {
            dtype == Bool
        } else {
            dtype.is_number()
        };
        check_type(defined, dtype)?;
        let shape = match (axes.ints(), element_count(axes.dims()).fixed()) {
            (Some(axes), _) => {
                reduced_shape(source, &resolve_axes(&axes, source.len())?, keep_dims)
            }
            _ if keep_dims => source.iter().map(|dim| dim.join(Dim::Fixed(1))).collect(),
            (_, Some(count)) if count as usize <= source.len() => {
                vec![Dim::Unknown; source.len() - count as usize]
            }
            (_, Some(count)) => {
                bail!(InvalidModel, "cannot reduce {count} axes at rank {}", source.len())
            }
            (_, None) => return Ok(vec![Fact::unranked(dtype)]),
        };
        let whole_product = kind == Reduction::Prod && element_count(&shape).is(1);
        let elements =
            input.elements().filter(|_| whole_product).map(|sizes| vec![element_count(&sizes)]);
        Ok(vec![elements.into_iter().fold(Fact::new(dtype, shape), Fact::with_elements)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input, axes] = x.first();
        let (shape, axes) = (input.shape(), resolve_axes(&axes.ints()?, input.shape().len())?);
        let adjacent = axes.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        if let (Reduction::Sum | Reduction::Mean, F32, Some(&first), true) =
            (self.kind, input.dtype(), axes.first(), adjacent)
        {
            let (reduced, inner) = shape[first..].split_at(axes.len());
            return self.sum_rows(&input.f32s()?, volume(reduced), volume(inner), run);
        }
        let kept = Vec::from_iter(
            (0..shape.len()).map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] }),
        );
        self.kind.gather_into(input, positions(&kept, shape).map(Some), f64::INFINITY, run)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let (code, release) = match self.kind {
            Reduction::Sum => (B::SUM, "1.10.0"),
            Reduction::Mean => (B::MEAN, "1.6.0"),
            Reduction::Prod => (B::REDUCE_PROD, "1.11.0"),
            Reduction::Max => (B::REDUCE_MAX, "1.11.0"),
            Reduction::Min => (B::REDUCE_MIN, "1.11.0"),
            Reduction::Any => (B::REDUCE_ANY, "1.11.0"),
            Reduction::All => (B::REDUCE_ALL, "2.6.0"),
        };
        let options = options!(ReducerOptions ReducerOptionsArgs { keep_dims: self.keep_dims });
        Encoding::builtin(code, (1, release), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        let kind = match from.code {
            B::SUM => Reduction::Sum,
            B::MEAN => Reduction::Mean,
            B::REDUCE_PROD => Reduction::Prod,
            B::REDUCE_MAX => Reduction::Max,
            B::REDUCE_MIN => Reduction::Min,
            B::REDUCE_ANY => Reduction::Any,
            B::REDUCE_ALL => Reduction::All,
            _ => return None,
        };
        Some(Self { kind, keep_dims: option!(from, ReducerOptions::VT_KEEP_DIMS) })
    }

    fn integers(&self) -> Integers {
        match self.kind {
            Reduction::Sum => Scaling::Free.since((2, "1.15.0"), (2, "2.22.0")),
            Reduction::Mean => Scaling::Free.since((2, "1.14.0"), (3, "2.4.0")),
            Reduction::Max | Reduction::Min => Scaling::Moves.since((2, "1.14.0"), (3, "2.5.0")),
            // The kernel of a product rounds after each factor.
            Reduction::Prod | Reduction::Any | Reduction::All => Integers::NONE,
        }
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let rank = x[Self::INPUT].dims().len();
        let Some(Ok(axes)) = x[Self::AXES].ints().map(|axes| resolve_axes(&axes, rank)) else {
            return AxisMap::global(x, y);
        };
        let map = AxisMap::new(x, &y[0]);
        vec![match self.keep_dims {
            true => {
                map.each(
                    Self::INPUT,
                    |axis| if axes.contains(&axis) { Reach::All } else { Reach::Same },
                )
            }
            false => map.same(Self::INPUT, (0..rank).filter(|axis| !axes.contains(axis)), 0),
        }]
    }

    fn work(&self, x: Operands<Fact>, _: &[Fact]) -> Work {
        Work::steps([&x[Self::INPUT]])
    }
}

impl Reduce {
    /// Reduces the middle axis of a tensor `[outer, count, width]`.
    fn sum_rows(&self, x: &[f32], count: usize, width: usize, run: &Run) -> Result<Vec<Tensor>> {
        let divisor = if self.kind == Reduction::Mean { count as f64 } else { 1.0 };
        run.produce(width, |start, piece| {
            let mut totals = vec![0.0; width];
            for (outer, results) in (start / width..).zip(piece.chunks_mut(width)) {
                let block = &x[outer * count * width..][..count * width];
                if let [total] = &mut totals[..] {
                    *total = block.iter().fold(0.0, |sum, &x| sum + f64::from(x));
                } else {
                    totals.fill(0.0);
                    for row in block.chunks(width) {
                        totals.iter_mut().zip(row).for_each(|(total, &x)| *total += f64::from(x));
                    }
                }
                results
                    .iter_mut()
                    .zip(&totals)
                    .for_each(|(y, total)| *y = (total / divisor) as f32);
            }
        })
    }
}

/// The axes counted from the front, in ascending order and without repeats.
pub fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes = axes.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
    Ok((0..rank).filter(|axis| axes.contains(axis)).collect())
}

fn reduced_shape(shape: &[Dim], axes: &[usize], keep_dims: bool) -> Shape {
    let reduced = |(axis, &dim)| match axes.contains(&axis) {
        true => keep_dims.then_some(Dim::Fixed(1)),
        false => Some(dim),
    };
    shape.iter().enumerate().filter_map(reduced).collect()
}

/// The index of the first maximum, or of the first minimum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArgExtreme {
    pub largest: bool,
    pub dtype: DType,
}

operands!(ArgExtreme { INPUT: Data, AXIS: Sizes });

impl Operator for ArgExtreme {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, axis] = x.first();
        let comparable = input.dtype.is_number() || input.dtype == Bool;
        check_type(comparable, input.dtype)?;
        let mut shape = input.dims().to_vec();
        match single_axis(input, axis)? {
            Some(axis) => ensure!(!shape.remove(axis).is(0), InvalidModel, "axis {axis} is empty"),
            None => shape = vec![Dim::Unknown; shape.len() - 1],
        }
        Ok(vec![Fact::new(self.dtype, shape)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        fn best<T: PartialOrd>(beats: Binary, values: &[T], lane: &[usize]) -> i64 {
            let better = |best: usize, next: usize| {
                if beats.compare(&values[lane[next]], &values[lane[best]]) { next } else { best }
            };
            (1..lane.len()).fold(0, better) as i64
        }
        let [input, axis] = x.first();
        let beats = if self.largest { Binary::Greater } else { Binary::Less };
        let lanes = lanes(input.shape(), resolve_axis(axis.ints()?[0], input.shape().len())?);
        if input.dtype().is_float() {
            let values = input.floats()?;
            return run.ints(lanes.map(|lane| best(beats, &values, &lane)));
        }
        let values = integers(input)?;
        run.ints(lanes.map(|lane| best(beats, &values, &lane)))
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let output_type = tensor_type(self.dtype)?;
        let (code, options) = match self.largest {
            true => (B::ARG_MAX, options!(ArgMaxOptions ArgMaxOptionsArgs { output_type })),
            false => (B::ARG_MIN, options!(ArgMinOptions ArgMinOptionsArgs { output_type })),
        };
        let version = if x[Self::INPUT].dtype == Bool { (3, "2.9.0") } else { (1, "1.9.0") };
        Encoding::builtin(code, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        let (largest, dtype): (_, DType) = match from.code {
            B::ARG_MAX => (true, option!(from, ArgMaxOptions::VT_OUTPUT_TYPE)),
            B::ARG_MIN => (false, option!(from, ArgMinOptions::VT_OUTPUT_TYPE)),
            _ => return None,
        };
        dtype.is_index().then_some(Self { largest, dtype })
    }

    fn integers(&self) -> Integers {
        Scaling::Orders.only(Bits::Eight, (2, "1.14.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let Ok(Some(axis)) = single_axis(&x[Self::INPUT], &x[Self::AXIS]) else {
            return AxisMap::global(x, y);
        };
        let others = (0..x[Self::INPUT].dims().len()).filter(|&other| other != axis);
        vec![AxisMap::new(x, &y[0]).same(Self::INPUT, others, 0)]
    }

    fn work(&self, x: Operands<Fact>, _: &[Fact]) -> Work {
        Work::steps([&x[Self::INPUT]])
    }
}

/// The axis of `x` that an operand names, if that is a constant.
pub fn single_axis(x: &Fact, axis: &Fact) -> Result<Option<usize>> {
    axis.single_element("the axis")?;
    ensure!(!x.dims().is_empty(), InvalidModel, "the input must have rank 1 or more");
    axis.ints().map(|axis| resolve_axis(axis[0], x.dims().len())).transpose()
}

/// The flat positions of each run along `axis`.
pub(super) fn lanes(shape: &[i64], axis: usize) -> impl Iterator<Item = Vec<usize>> {
    let inner = shape[axis + 1..].iter().product::<i64>() as usize;
    let (outer, size) = (shape[..axis].iter().product::<i64>() as usize, shape[axis] as usize);
    (0..outer * inner).map(move |lane| {
        (0..size).map(|index| (lane / inner * size + index) * inner + lane % inner).collect()
    })
}
