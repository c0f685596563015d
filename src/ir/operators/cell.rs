//! What the recurrent kernels share: their steps, their shapes and their gates.

use super::gemm::Matrix;
use crate::ir::DType::F32;
use crate::ir::operators::Activation;
use crate::ir::{
    self, AxisMap, Bits, Dim, Dims, Fact, Operands, Operator, QuantParams, Reach, Role, Run,
    Tensor, Work, may_equal,
};
use crate::support::diagnostic::{Result, ensure, error};

/// Which axis of the input counts the steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Steps {
    /// The input is `[batch, in]`.
    One,
    /// `[time, batch, in]`
    TimeMajor,
    /// `[batch, time, in]`
    BatchMajor,
}

impl Steps {
    pub(super) fn of(is_time_major: bool) -> Self {
        if is_time_major { Self::TimeMajor } else { Self::BatchMajor }
    }

    pub fn time_axis(self) -> usize {
        usize::from(self == Self::BatchMajor)
    }

    pub fn batch_axis(self) -> usize {
        usize::from(self == Self::TimeMajor)
    }
}

/// A kernel that runs over a sequence.
pub trait Cell: Operator {
    /// The operands that hold h, and c if there is one.
    const STATES: &[usize];

    fn steps(&self) -> Steps;
}

pub(super) fn check_shapes(
    x: Operands<Fact>,
    slots: impl IntoIterator<Item = usize>,
    shape: &[Dim],
) -> Result<()> {
    for (slot, found) in slots.into_iter().filter_map(|slot| Some((slot, x.get(slot)?))) {
        ensure!(
            may_equal(found.dims(), shape),
            InvalidModel,
            "operand {slot} must have shape {}, not {found}",
            Dims(shape)
        );
    }
    Ok(())
}

/// The fact of the outputs. `states` has each state's operand and its width, with h first.
pub(super) fn sequence(
    steps: Steps,
    x: Operands<Fact>,
    features: Dim,
    states: &[(usize, Dim)],
) -> Result<Vec<Fact>> {
    let [input] = x.first();
    let (mut shape, rank) = (input.dims().to_vec(), if steps == Steps::One { 2 } else { 3 });
    let fits = input.dtype == F32 && shape.len() == rank && shape[rank - 1].may_equal(features);
    ensure!(
        fits,
        InvalidModel,
        "the input must be float32 of rank {rank} with {features} features, not {input}"
    );
    for &(slot, width) in states {
        let [rows, _] = x[slot].of_rank("a state")?;
        check_shapes(
            x,
            [slot],
            &[if rows.is(1) { rows } else { shape[steps.batch_axis()] }, width],
        )?;
    }
    shape[rank - 1] = states[0].1;
    Ok(vec![Fact::new(F32, shape)])
}

pub(super) fn sequence_axes<K: Cell>(kernel: &K, x: Operands<Fact>, y: &Fact) -> AxisMap {
    let (batch, last) = (kernel.steps().batch_axis(), y.dims().len() - 1);
    let map = AxisMap::new(x, y).each(0, |axis| match axis {
        _ if axis == batch => Reach::Same,
        _ if axis == last => Reach::All,
        _ => Reach::Past,
    });
    K::STATES.iter().fold(map, |map, &slot| map.link(slot, 0, batch, Reach::Broadcast))
}

/// Each row of the input, at each step, meets each weight once.
pub(super) fn layer_work<K: Cell>(x: Operands<Fact>) -> Work {
    let rows = x[0].dims().split_last().map_or(&[][..], |(_, rows)| rows);
    let weights = (0..x.len()).filter(|&slot| matches!(K::OPERANDS[slot].role, Role::Weights(_)));
    weights.filter_map(|slot| x.get(slot)).map(|weights| Work::products(rows, weights.dims())).sum()
}

/// Calls `step` with the input's rows at each time. Gives the sequence of h, and the last states.
pub(super) fn unroll<const N: usize>(
    steps: Steps,
    x: Operands<Tensor>,
    states: [usize; N],
    run: &Run,
    mut step: impl FnMut(&[f32], &mut [Vec<f32>; N]),
) -> Result<Vec<Tensor>> {
    let ([input], shape) = (x.first(), run.shape()?);
    let order = if steps == Steps::BatchMajor { [1, 0, 2] } else { [0, 1, 2] };
    let input = input
        .reshape(&[&[1], input.shape()].concat()[input.shape().len() - 2..])?
        .transpose(&order)?;
    let ([time, batch, features], input) =
        ([0, 1, 2].map(|axis| input.shape()[axis]), input.f32s()?);
    let shapes = states.map(|slot| [batch, x[slot].shape()[1]]);
    let mut state = [const { Vec::new() }; N];
    for (number, slot) in states.into_iter().enumerate() {
        state[number] = x[slot].broadcast(&shapes[number])?.f32s()?.to_vec();
    }
    let mut sequence = Vec::new();
    for at in (0..time).filter(|_| batch > 0) {
        step(&input[(at * batch * features) as usize..], &mut state);
        sequence.extend_from_slice(&state[0]);
    }
    let sequence = Tensor::from_f32s(F32, &[time, batch, shapes[0][1]], sequence)?
        .transpose(&order)?
        .reshape(&shape);
    let finals =
        state.into_iter().zip(shapes).map(|(last, shape)| Tensor::from_f32s(F32, &shape, last));
    [sequence].into_iter().chain(finals).collect()
}

pub(super) fn matrix(
    x: Operands<Tensor>,
    slot: usize,
    run: &mut Run,
) -> Result<std::sync::Arc<Matrix>> {
    let fast = run.machine.is_fast();
    run.prepared(slot, &x[slot], || Matrix::new(&x[slot], fast))
}

/// `x` may have more rows than `results`.
pub(super) fn multiply(matrix: &Matrix, is_hybrid: bool, x: &[f32], results: &mut [f32]) {
    let read = results.len() / matrix.outputs.max(1) * matrix.depth;
    match is_hybrid {
        true => matrix.multiply(&round_rows(&x[..read], matrix.depth), results),
        false => matrix.multiply(x, results),
    }
}

/// What a hybrid kernel makes of its input: each row gets 8 bits over its own range.
pub fn round_rows(elements: &[f32], width: usize) -> Vec<f32> {
    let mut rounded = elements.to_vec();
    for row in rounded.chunks_mut(width.max(1)) {
        QuantParams::covering(ir::Range::of(row), Bits::Eight).snap(row);
    }
    rounded
}

pub(super) fn vector(x: Operands<Tensor>, slot: Option<usize>) -> Result<Option<Vec<f32>>> {
    slot.and_then(|slot| x.get(slot)).map(|x| Ok(x.f32s()?.to_vec())).transpose()
}

pub(super) struct Gate {
    pub input: std::sync::Arc<Matrix>,
    /// The matrix, or else the diagonal.
    pub recurrent: Result<std::sync::Arc<Matrix>, Vec<f32>>,
    pub bias: Vec<f32>,
    pub peephole: Option<Vec<f32>>,
    pub norm: Option<Vec<f32>>,
    /// In the integer kernel, that of the input's share of the sum with the bias, and of the state's.
    pub quant: Option<QuantParams>,
    /// Whether the weights are int8 in a float model.
    pub is_hybrid: bool,
}

impl Gate {
    pub const LEAST_VARIANCE: f32 = 1e-8;

    pub fn new(
        x: Operands<Tensor>,
        [input, recurrent, bias]: [usize; 3],
        run: &mut Run,
    ) -> Result<Self> {
        let recurrent =
            match x.get(recurrent).ok_or_else(|| error!(InvalidModel, "a gate is incomplete"))? {
                diagonal if diagonal.shape().len() == 1 => Err(diagonal.f32s()?.to_vec()),
                _ => Ok(matrix(x, recurrent, run)?),
            };
        let is_hybrid = x[input].scales().is_some();
        let (input, bias) = (matrix(x, input, run)?, vector(x, Some(bias))?);
        let bias = bias.unwrap_or_else(|| vec![0.0; input.outputs]);
        Ok(Self { input, recurrent, bias, peephole: None, norm: None, quant: None, is_hybrid })
    }

    /// What goes into the gate's activation, for each row of the batch.
    pub fn sums(&self, x: &[f32], h: &[f32], c: &[f32]) -> Vec<f32> {
        let units = self.input.outputs;
        let rows = h.len() / self.recurrent.as_ref().map_or(units, |matrix| matrix.depth).max(1);
        let (mut sums, mut from_h) = (vec![0.0; rows * units], vec![0.0; rows * units]);
        multiply(&self.input, self.is_hybrid, x, &mut sums);
        if let Some(stored) = self.quant.map(QuantParams::nearest) {
            for (sum, bias) in sums.iter_mut().zip(self.bias.iter().cycle()) {
                *sum = stored(*sum + bias) - bias;
            }
        }
        let mut add = |weights: &[f32], state: &[f32]| {
            sums.iter_mut()
                .zip(state)
                .zip(weights.iter().cycle())
                .for_each(|((sum, x), w)| *sum += w * x);
        };
        match &self.recurrent {
            Ok(matrix) => {
                multiply(matrix, self.is_hybrid, h, &mut from_h);
                self.quant.iter().for_each(|quant| quant.snap(&mut from_h));
                add(&[1.0], &from_h);
            }
            Err(diagonal) => add(diagonal, h),
        }
        self.peephole.iter().for_each(|weights| add(weights, c));
        for row in sums.chunks_mut(units.max(1)) {
            if let Some(scales) = &self.norm {
                let mean = row.iter().sum::<f32>() / units as f32;
                let variance =
                    row.iter().map(|x| (x - mean) * (x - mean)).sum::<f32>() / units as f32;
                let factor = (variance + Self::LEAST_VARIANCE).sqrt().recip();
                row.iter_mut().zip(scales).for_each(|(x, scale)| *x = (*x - mean) * factor * scale);
            }
            Activation::None.after_bias(Some(&self.bias), row);
        }
        sums
    }
}
