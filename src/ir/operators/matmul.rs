//! Matrix products.

use super::broadcast::volume;
use super::cast::has_channel_scales;
use super::gemm::{BLOCK_ROWS, Matrix};
use super::reshape::link_reshaped;
use crate::ir::DType::{BF16, F16, F32};
use crate::ir::operators::{
    Activation, Binary, Reduce, Reduction, broadcast_shape, check_type, positions,
};
use crate::ir::{
    AxisMap, Constants, DType, Dim, Effect, Encoded, Encoding, FIRST_RELEASE, Fact, Integers,
    Operands, Operator, Reach, Run, Scaling, Shape, Tensor, Work, element_count, may_equal,
    no_effect, operands, option, options,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::schema::BuiltinOperator as B;

/// Multiplies the last axis by weights `[out, in]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FullyConnected {
    pub activation: Activation,
    /// If not, the result is a matrix.
    pub keep_dims: bool,
}

operands!(FullyConnected { INPUT: Data, WEIGHTS: Weights(0), BIAS: Bias as Optional });

impl Operator for FullyConnected {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, weights] = x.first();
        check_type(input.dtype.is_number(), input.dtype)?;
        let [units, depth] = weights.of_rank("the weights")?;
        let Some((_, rows)) = input.dims().split_last().filter(|(last, _)| last.may_equal(depth))
        else {
            bail!(InvalidModel, "cannot multiply {input} by {depth} rows");
        };
        check_bias(x.get(Self::BIAS), units)?;
        let plain = x.get(Self::BIAS).is_none() && self.activation == Activation::None;
        ensure!(
            plain || input.dtype == F32,
            InvalidModel,
            "only float32 takes a bias or an activation"
        );
        let rows = if self.keep_dims {
            rows.to_vec()
        } else {
            vec![element_count(input.dims()).map(|n| n / depth.fixed().unwrap_or(1))]
        };
        Ok(vec![Fact::new(input.dtype, [rows, vec![units]].concat())])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input, weights] = x.first();
        if !fits_float32(input.dtype()) {
            let rows = input.reshape(&[
                volume(&run.shape()?) as i64 / weights.shape()[0],
                weights.shape()[1],
            ])?;
            return Ok(vec![sum_of_products(&rows, weights)?.reshape(&run.shape()?)?]);
        }
        let fast = run.machine.is_fast();
        let weights = run.prepared(Self::WEIGHTS, weights, || Matrix::new(weights, fast))?;
        let (input, bias) = (input.f32s()?, x.get(Self::BIAS).map(Tensor::f32s).transpose()?);
        // The product shares its rows out among threads, so it gets many at a time.
        run.produce(4 * BLOCK_ROWS * weights.outputs, |start, piece| {
            weights.multiply(&input[start / weights.outputs * weights.depth..], piece);
            self.activation.after_bias(bias.as_deref(), piece);
        })
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let [_, weights] = x.first();
        let asymmetric_quantize_inputs = is_quantized(weights);
        let version = match () {
            () if is_in_blocks(weights) => (14, BLOCKS_RELEASE),
            () if has_channel_scales(weights) => (12, "2.17.0"),
            () if weights.tensor().is_some_and(Tensor::is_int4) => (10, "2.11.0"),
            () if asymmetric_quantize_inputs => (9, "2.3.0"),
            () if x.len() == 2 => (6, "2.1.0"),
            () if self.keep_dims => (5, "2.0.0"),
            () => FIRST_RELEASE,
        };
        let options = options!(FullyConnectedOptions FullyConnectedOptionsArgs {
            fused_activation_function: self.activation.into(),
            keep_num_dims: self.keep_dims,
            asymmetric_quantize_inputs,
        });
        Encoding::builtin(B::FULLY_CONNECTED, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        let (input, weights) = (from.x.get(Self::INPUT)?, from.x.get(Self::WEIGHTS)?);
        let has_vector = from.x.get(Self::BIAS).is_none_or(|bias| bias.rank() == Some(1));
        let op = Self::decode_any(from)?;
        let fits = has_vector && (op.keep_dims || input.dims().last() == weights.dims().last());
        // For a matrix the option makes no difference, and this way a dynamic batch keeps its symbol.
        fits.then_some(Self { keep_dims: op.keep_dims || input.rank() == Some(2), ..op })
    }

    fn integers(&self) -> Integers {
        // With per-channel scales, no older release has been tried.
        Scaling::Layer.since((6, "2.14.0"), (7, "2.14.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let (rows, last) = (x[Self::INPUT].dims().len() - 1, y[0].dims().len() - 1);
        let map = AxisMap::new(x, &y[0]).same(Self::WEIGHTS, [0], last).same(Self::BIAS, [0], last);
        let map = map.link(Self::INPUT, rows, last, Reach::All);
        vec![match self.keep_dims || rows == 1 {
            true => map.same(Self::INPUT, 0..rows, 0),
            false => link_reshaped(map, &x[Self::INPUT].dims()[..rows], &y[0].dims()[..1]),
        }]
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::products(y[0].dims(), &x[Self::WEIGHTS].dims()[1..])
    }
}

impl FullyConnected {
    /// Like [`Operator::decode`], whatever the shapes of the operands.
    pub(super) fn decode_any(from: &Encoded) -> Option<Self> {
        from.is(B::FULLY_CONNECTED)?;
        no_effect!(from, FullyConnectedOptions: VT_ASYMMETRIC_QUANTIZE_INPUTS, VT_QUANTIZED_BIAS_TYPE);
        Some(Self {
            activation: Activation::of_layer(option!(
                from,
                FullyConnectedOptions::VT_FUSED_ACTIVATION_FUNCTION
            ))?,
            keep_dims: option!(from, FullyConnectedOptions::VT_KEEP_NUM_DIMS),
        })
    }
}

impl FullyConnected {
    pub const PLAIN: Self = Self { activation: Activation::None, keep_dims: true };
}

/// Multiplies the matrices on the last two axes, either of them transposed. Other axes broadcast.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchMatMul {
    pub adj_x: bool,
    pub adj_y: bool,
}

operands!(BatchMatMul { LEFT: Data, RIGHT: Data });

impl Operator for BatchMatMul {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [left, right] = x.first();
        check_type(left.dtype.is_number(), left.dtype)?;
        Ok(vec![Fact::new(left.dtype, self.result_shape(left, right)?)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let shape = run.shape()?;
        let swapped = |x: &Tensor, swap: bool| x.transpose(&last_axes_order(x.shape().len(), swap));
        let (left, right) =
            (swapped(&x[Self::LEFT], self.adj_x)?, swapped(&x[Self::RIGHT], !self.adj_y)?);
        if !fits_float32(left.dtype()) {
            return Ok(vec![sum_of_products(&left, &right)?]);
        }
        let batch_of = |x: &Tensor| x.shape()[..x.shape().len() - 2].to_vec();
        let (batch, matrix) = shape.split_at(shape.len() - 2);
        let pairs = positions(&batch_of(&left), batch).zip(positions(&batch_of(&right), batch));
        let (pairs, depth) = (Vec::from_iter(pairs), left.shape()[left.shape().len() - 1]);
        let (count, fast) = (volume(&batch_of(&right)) as i64, run.machine.is_fast());
        let right = right.load()?.reshape(&[count, matrix[1], depth])?;
        let each = |at: i64| Matrix::new(&right.row(at)?, fast);
        let (left, right) = (left.f32s()?, (0..count).map(each).collect::<Result<Vec<_>>>()?);
        run.produce(volume(matrix), |start, piece| {
            for (&(i, j), product) in
                pairs[start / volume(matrix)..].iter().zip(piece.chunks_mut(volume(matrix)))
            {
                right[j].multiply(&left[i * volume(&[matrix[0], depth])..], product);
            }
        })
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let &Self { adj_x, adj_y } = self;
        let options = options!(BatchMatMulOptions BatchMatMulOptionsArgs { adj_x, adj_y });
        Encoding::builtin(B::BATCH_MATMUL, (1, "2.3.0"), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::BATCH_MATMUL)?;
        no_effect!(from, BatchMatMulOptions: VT_ASYMMETRIC_QUANTIZE_INPUTS);
        Some(Self {
            adj_x: option!(from, BatchMatMulOptions::VT_ADJ_X),
            adj_y: option!(from, BatchMatMulOptions::VT_ADJ_Y),
        })
    }

    fn integers(&self) -> Integers {
        Scaling::Free.since((2, "2.3.0"), (3, "2.4.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let (batch, mut map) = (&y[0].dims()[..y[0].dims().len() - 2], AxisMap::new(x, &y[0]));
        // The left operand gives the rows, and the right one the columns.
        for (slot, is_last) in [(Self::LEFT, self.adj_x), (Self::RIGHT, !self.adj_y)] {
            let own = &x[slot].dims()[..x[slot].dims().len() - 2];
            map = map.broadcast(slot, own, batch).same(
                slot,
                [own.len() + usize::from(is_last)],
                batch.len() + slot,
            );
        }
        vec![map]
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        let depth = x[Self::LEFT].dims().iter().rev().nth(usize::from(self.adj_x));
        Work::products(y[0].dims(), depth.copied().as_slice())
    }
}

impl BatchMatMul {
    pub fn result_shape(self, left: &Fact, right: &Fact) -> Result<Shape> {
        let (left_batch, [rows, depth]) = matrices(left, self.adj_x)?;
        let (right_batch, [right_depth, columns]) = matrices(right, self.adj_y)?;
        ensure!(depth.may_equal(right_depth), InvalidModel, "cannot multiply {left} by {right}");
        Ok([broadcast_shape([left_batch, right_batch])?, vec![rows, columns]].concat())
    }
}

/// The batch sizes of an operand, and the rows and columns of its matrices.
pub fn matrices(x: &Fact, transposed: bool) -> Result<(&[Dim], [Dim; 2])> {
    let Some((batch, matrix)) = x.dims().split_last_chunk::<2>() else {
        bail!(InvalidModel, "{x} is not a matrix")
    };
    Ok((batch, [matrix[usize::from(transposed)], matrix[usize::from(!transposed)]]))
}

/// The permutation that swaps the last two axes, or that changes nothing.
pub fn last_axes_order(rank: usize, swap: bool) -> Vec<usize> {
    let mut order = Vec::from_iter(0..rank);
    order.swap(rank - 1, rank - 1 - usize::from(swap));
    order
}

pub fn fits_float32(dtype: DType) -> bool {
    matches!(dtype, F32 | F16 | BF16)
}

/// Whether a layer is given integer weights, and so quantizes its input as it runs.
pub(super) fn is_quantized(weights: &Fact) -> bool {
    weights.dtype != weights.computed_type() || is_in_blocks(weights)
}

/// Blocks have no operator version of their own, and LiteRT 1.3 and older misread them without an
/// error. So they get the versions of this release, which those refuse.
pub(super) const BLOCKS_RELEASE: &str = "2.21.0";

pub fn is_in_blocks(weights: &Fact) -> bool {
    weights.tensor().is_some_and(|tensor| tensor.blocks().is_some())
}

pub(super) fn check_bias(bias: Option<&Fact>, channels: Dim) -> Result<()> {
    let Some(bias) = bias else { return Ok(()) };
    ensure!(
        may_equal(bias.dims(), &[channels]),
        InvalidModel,
        "{channels} channels get the bias {bias}"
    );
    Ok(())
}

/// The dot product of each row of `left` with each row of `right`, exactly in any type.
fn sum_of_products(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let widened = |x: &Tensor, back: usize| {
        let mut shape = x.shape().to_vec();
        shape.insert(shape.len() - back, 1);
        x.reshape(&shape)
    };
    let products =
        Constants::apply(Binary::Mul.plain(), &[&widened(left, 1)?, &widened(right, 2)?])?;
    let sum = Reduce { kind: Reduction::Sum, keep_dims: false };
    Constants::apply(sum, &[&products, &Tensor::from_i32s(&[1], &[-1])])
}
