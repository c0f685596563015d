//! What TensorFlow computes for constant operands. Reals are computed in `f64` and integers in
//! `i128`; storing the result rounds or wraps it to its type.

use crate::diagnostic::{Result, bail, ensure};
use crate::ir::op::{Binary, Reduction, Unary};
use crate::ir::{DType, Tensor};

fn integers(tensor: &Tensor) -> Result<Vec<i128>> {
    let unsigned = tensor.dtype() == DType::U64;
    let widen = |x: i64| if unsigned { i128::from(x as u64) } else { i128::from(x) };
    Ok(tensor.ints()?.into_iter().map(widen).collect())
}

fn from_integers(dtype: DType, shape: &[i64], values: Vec<i128>) -> Result<Tensor> {
    Tensor::from_ints(dtype, shape, values.into_iter().map(|x| x as i64))
}

/// For each element of a tensor of shape `to`, the position that it has in one of shape `from`
/// that broadcasts to it.
pub fn positions(from: &[i64], to: &[i64]) -> impl Iterator<Item = usize> + use<> {
    let mut axes = Vec::new();
    let (mut from_step, mut to_step) = (1, 1);
    for (&from, &to) in from.iter().rev().zip(to.iter().rev()) {
        if from > 1 {
            axes.push((to_step, from, from_step));
        }
        (from_step, to_step) = (from_step * from, to_step * to);
    }
    (0..to.iter().product::<i64>()).map(move |at| {
        axes.iter().map(|(outer, size, step)| at / outer % size * step).sum::<i64>() as usize
    })
}

pub fn cast(x: &Tensor, dtype: DType, shape: &[i64]) -> Result<Tensor> {
    if x.dtype().is_integer() && dtype.is_integer() {
        Tensor::from_ints(dtype, shape, x.ints()?)
    } else {
        Tensor::from_floats(dtype, shape, x.floats()?)
    }
}

pub fn map_floats(x: &Tensor, shape: &[i64], f: impl Fn(f64) -> f64) -> Result<Tensor> {
    Tensor::from_floats(x.dtype(), shape, x.floats()?.into_iter().map(f))
}

pub fn unary(kind: Unary, x: &Tensor, shape: &[i64]) -> Result<Tensor> {
    if x.dtype().is_float() {
        return map_floats(x, shape, |x| real_unary(kind, x));
    }
    let apply = |x: i128| match kind {
        Unary::Abs => x.abs(),
        Unary::Neg => -x,
        Unary::Sign => x.signum(),
        Unary::Square => x.wrapping_mul(x),
        Unary::Not => 1 - x,
        Unary::Relu => x.max(0),
        Unary::Relu6 => x.clamp(0, 6),
        _ => x,
    };
    from_integers(x.dtype(), shape, integers(x)?.into_iter().map(apply).collect())
}

fn real_unary(kind: Unary, x: f64) -> f64 {
    match kind {
        Unary::Abs | Unary::ComplexAbs => x.abs(),
        Unary::Neg => -x,
        Unary::Sign if x == 0.0 => 0.0,
        Unary::Sign => x.signum(),
        Unary::Square => x * x,
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => x.sqrt().recip(),
        Unary::Exp => libm::exp(x),
        Unary::Log => libm::log(x),
        Unary::Sin => libm::sin(x),
        Unary::Cos => libm::cos(x),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
        Unary::Not => f64::from(x == 0.0),
        Unary::Tanh => libm::tanh(x),
        Unary::Logistic => 1.0 / (1.0 + libm::exp(-x)),
        Unary::Relu => x.clamp(0.0, f64::INFINITY),
        Unary::Relu6 => x.clamp(0.0, 6.0),
        Unary::ReluN1To1 => x.clamp(-1.0, 1.0),
        Unary::Elu if x < 0.0 => libm::expm1(x),
        Unary::HardSwish => x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        Unary::Elu | Unary::Real => x,
        Unary::Imag => 0.0,
    }
}

pub fn binary(kind: Binary, x: &Tensor, y: &Tensor, shape: &[i64]) -> Result<Tensor> {
    let dtype = x.dtype();
    let result = if kind.is_comparison() { DType::Bool } else { dtype };
    let pairs = positions(x.shape(), shape).zip(positions(y.shape(), shape));
    if dtype == DType::String {
        let (x, y) = (x.strings()?, y.strings()?);
        Tensor::from_ints(result, shape, pairs.map(|(i, j)| compare(kind, &x[i], &y[j]).into()))
    } else if dtype.is_float() {
        let (x, y) = (x.floats()?, y.floats()?);
        Tensor::from_floats(result, shape, pairs.map(|(i, j)| real_binary(kind, dtype, x[i], y[j])))
    } else {
        let (x, y) = (integers(x)?, integers(y)?);
        let values = pairs.map(|(i, j)| integer_binary(kind, dtype, x[i], y[j]));
        from_integers(result, shape, values.collect::<Result<_>>()?)
    }
}

pub fn compare<T: PartialOrd>(kind: Binary, x: T, y: T) -> bool {
    match kind {
        Binary::Less => x < y,
        Binary::LessEqual => x <= y,
        Binary::Greater => x > y,
        Binary::GreaterEqual => x >= y,
        Binary::NotEqual => x != y,
        _ => x == y,
    }
}

fn real_binary(kind: Binary, dtype: DType, x: f64, y: f64) -> f64 {
    match kind {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        Binary::FloorDiv if dtype == DType::F64 => (x / y).floor(),
        // The quotient is rounded first, so 1 // 0.1 is 10.
        Binary::FloorDiv => f64::from((x / y) as f32).floor(),
        Binary::FloorMod => match x % y {
            rest if rest != 0.0 && (rest < 0.0) != (y < 0.0) => rest + y,
            rest => rest,
        },
        Binary::Pow => libm::pow(x, y),
        Binary::Maximum | Binary::Minimum if x.is_nan() || y.is_nan() => f64::NAN,
        Binary::Maximum => x.max(y),
        Binary::Minimum => x.min(y),
        Binary::SquaredDifference => (x - y) * (x - y),
        Binary::Atan2 => libm::atan2(x, y),
        _ => compare(kind, x, y).into(),
    }
}

pub fn integer_binary(kind: Binary, dtype: DType, x: i128, y: i128) -> Result<i128> {
    let floor_mod = || (x % y + y) % y;
    Ok(match kind {
        Binary::Div | Binary::FloorDiv | Binary::FloorMod if y == 0 => {
            bail!(InvalidModel, "an integer is divided by zero")
        }
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x.wrapping_mul(y),
        Binary::Div => x / y,
        Binary::FloorDiv => (x - floor_mod()) / y,
        Binary::FloorMod => floor_mod(),
        Binary::Pow => {
            ensure!(y >= 0, InvalidModel, "an integer is raised to a negative power");
            let step = |power: i128, bit: u32| {
                power.wrapping_mul(power).wrapping_mul(if y >> bit & 1 == 1 { x } else { 1 })
            };
            (0..64).rev().fold(1, step)
        }
        Binary::Maximum | Binary::Or => x.max(y),
        Binary::Minimum | Binary::And => x.min(y),
        Binary::SquaredDifference => (x - y).wrapping_mul(x - y),
        Binary::BitwiseXor => x ^ y,
        Binary::RightShift => x >> y.clamp(0, bits(dtype) as i128 - 1),
        _ => compare(kind, x, y).into(),
    })
}

pub fn bits(dtype: DType) -> i64 {
    8 * dtype.size().unwrap_or(1) as i64
}

pub fn select([condition, x, y]: [&Tensor; 3], shape: &[i64]) -> Result<Tensor> {
    let chosen = condition.ints()?;
    let both = [x.reshape(&[x.len()])?, y.reshape(&[y.len()])?];
    let pairs = positions(x.shape(), shape).zip(positions(y.shape(), shape));
    let taken = positions(condition.shape(), shape)
        .zip(pairs)
        .map(|(at, (i, j))| if chosen[at] != 0 { i } else { x.len() as usize + j });
    Tensor::concat(&both, 0, &[x.len() + y.len()])?.take(shape, taken)
}

/// The operation that a reduction repeats, and what it gives for no elements.
fn reduction_step(kind: Reduction) -> (Binary, f64) {
    match kind {
        Reduction::Sum | Reduction::Mean => (Binary::Add, 0.0),
        Reduction::Prod => (Binary::Mul, 1.0),
        Reduction::Max => (Binary::Maximum, f64::NEG_INFINITY),
        Reduction::Min => (Binary::Minimum, f64::INFINITY),
        Reduction::Any => (Binary::Or, 0.0),
        Reduction::All => (Binary::And, 1.0),
    }
}

/// `kept` is the shape of `x` with 1 on the reduced axes.
pub fn reduce(kind: Reduction, x: &Tensor, kept: &[i64]) -> Result<Tensor> {
    let (dtype, (step, start)) = (x.dtype(), reduction_step(kind));
    let results = kept.iter().product::<i64>();
    let count = if kind == Reduction::Mean { x.len() / results.max(1) } else { 1 };
    let targets = positions(kept, x.shape());
    if dtype.is_float() {
        let mut totals = vec![start; results as usize];
        for (at, x) in targets.zip(x.floats()?) {
            totals[at] = real_binary(step, dtype, totals[at], x);
        }
        return Tensor::from_floats(dtype, kept, totals.iter().map(|total| total / count as f64));
    }
    let highest = (1i128 << (bits(dtype) - i64::from(dtype.is_signed()))) - 1;
    let lowest = if dtype.is_signed() { !highest } else { 0 };
    let mut totals = vec![(start as i128).clamp(lowest, highest); results as usize];
    for (at, x) in targets.zip(integers(x)?) {
        totals[at] = integer_binary(step, dtype, totals[at], x)?;
    }
    from_integers(dtype, kept, totals.iter().map(|total| total / count.max(1) as i128).collect())
}

/// The flat positions of each run along `axis`.
fn lanes(shape: &[i64], axis: usize) -> impl Iterator<Item = Vec<usize>> {
    let inner = shape[axis + 1..].iter().product::<i64>() as usize;
    let (outer, size) = (shape[..axis].iter().product::<i64>() as usize, shape[axis] as usize);
    (0..outer * inner).map(move |lane| {
        (0..size).map(|index| (lane / inner * size + index) * inner + lane % inner).collect()
    })
}

pub fn cumsum(x: &Tensor, axis: usize, exclusive: bool, reverse: bool) -> Result<Tensor> {
    fn scan<T: Copy + Default + std::ops::AddAssign>(
        mut values: Vec<T>,
        lanes: impl Iterator<Item = Vec<usize>>,
        exclusive: bool,
    ) -> Vec<T> {
        for lane in lanes {
            let mut total = T::default();
            for at in lane {
                let before = total;
                total += values[at];
                values[at] = if exclusive { before } else { total };
            }
        }
        values
    }
    let ordered = |lane: Vec<usize>| if reverse { lane.into_iter().rev().collect() } else { lane };
    let lanes = lanes(x.shape(), axis).map(ordered);
    if x.dtype().is_float() {
        Tensor::from_floats(x.dtype(), x.shape(), scan(x.floats()?, lanes, exclusive))
    } else {
        from_integers(x.dtype(), x.shape(), scan(integers(x)?, lanes, exclusive))
    }
}

/// The index of the first element along `axis` that no other `beats`.
pub fn arg_extreme(beats: Binary, x: &Tensor, axis: usize) -> Result<Vec<i64>> {
    fn best<T: PartialOrd>(beats: Binary, values: &[T], lane: &[usize]) -> i64 {
        let better = |best: usize, next: usize| {
            if compare(beats, &values[lane[next]], &values[lane[best]]) { next } else { best }
        };
        (1..lane.len()).fold(0, better) as i64
    }
    let lanes = lanes(x.shape(), axis);
    if x.dtype().is_float() {
        let values = x.floats()?;
        Ok(lanes.map(|lane| best(beats, &values, &lane)).collect())
    } else {
        let values = integers(x)?;
        Ok(lanes.map(|lane| best(beats, &values, &lane)).collect())
    }
}
