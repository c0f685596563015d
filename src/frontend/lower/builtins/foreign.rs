//! The builtins that no operator stands for, in terms of those that do.

use crate::frontend::lower::source_op::check_data;
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Joins, Reshapes, Sizes, Slices, Transposes,
};
use crate::ir::operators::{
    Activation, Binary, Cell, Form, FullyConnected, Lstm, Normalize, Pairwise, Pool,
    QuantizedValues, Recurrent, Rnn, Unary,
};
use crate::ir::source::Attrs;
use crate::ir::{Builder, DType, Dim, Value};
use crate::support::diagnostic::{Result, bail, ensure, error};

type TensorFlowRule = dyn Fn(&mut Builder, &str, &Attrs, &[Value]) -> Result<Vec<Value>>;

/// `result` is the type of the first result.
pub fn lower(
    b: &mut Builder,
    form: &Form,
    result: Option<DType>,
    inputs: &[Value],
    tensorflow: &TensorFlowRule,
) -> Result<Vec<Value>> {
    match form {
        Form::Opaque(reason) => return Err(reason.clone()),
        Form::Composite { name, .. } => bail!(UnsupportedOp, "`{name}` must be called"),
        Form::TensorFlow(op, attrs) => return tensorflow(b, op, attrs, inputs),
        _ => {}
    }
    let mut present = inputs.iter().filter(|&&input| input != Value::ABSENT);
    present.try_for_each(|&input| check_data(b, input, "an operand"))?;
    let operand = |slot: usize| {
        let given = inputs.get(slot).copied().filter(|&input| input != Value::ABSENT);
        given.ok_or_else(|| error!(InvalidModel, "operand {slot} is missing"))
    };
    let x = operand(0)?;
    let result = match *form {
        Form::ReshapeTo(ref shape) => {
            let shape = b.int_vector(shape);
            b.reshape(x, shape)
        }
        Form::SliceByOffset => by_offset(b, [x, operand(1)?, operand(2)?, operand(3)?]),
        Form::CastQuantized(quant) => {
            let integers = b.push(QuantizedValues(quant), &[x])?;
            b.cast(integers, result.unwrap_or(DType::I32))
        }
        Form::Activated(Pairwise(kind, activation)) => {
            let plain = b.binary(kind, x, operand(1)?)?;
            let bounds = match activation {
                Activation::None | Activation::Tanh => return Ok(vec![plain]),
                Activation::Relu => return Ok(vec![b.with_scalar(Binary::Maximum, plain, 0.0)?]),
                Activation::Relu6 => [0.0, 6.0],
                Activation::ReluN1To1 => [-1.0, 1.0],
            };
            b.formula([plain], |[y]| y.max(bounds[0]).min(bounds[1]))
        }
        Form::FlatDense(dense) => flat_dense(b, dense, [x, operand(1)?], operand(2).ok()),
        Form::Relu0To1 => b.formula([x], |[x]| x.max(0.0).min(1.0)),
        Form::Softmax(beta) => {
            let scaled = b.with_scalar(Binary::Mul, x, beta.into())?;
            b.push(Normalize::Softmax, &[scaled])
        }
        Form::L2Pool(pool) => {
            let squares = b.unary(Unary::Square, x)?;
            let mean = b.push(Pool { activation: Activation::None, ..pool }, &[squares])?;
            let root = b.unary(Unary::Sqrt, mean)?;
            pool.activation.as_unary().map_or(Ok(root), |kind| b.unary(kind, root))
        }
        Form::BidirectionalLstm { kernel, merges } => {
            let layers = [0, 1].map(|side| {
                let weights = (1..=Lstm::PROJECTION_BIAS).map(|slot| slot + 17 * side);
                Vec::from_iter(weights.chain([35 + 2 * side, 36 + 2 * side]))
            });
            return bidirectional(b, kernel, merges, inputs, layers, 39);
        }
        Form::BidirectionalRnn { kernel, merges } => {
            let layers = [1, 5].map(|first| Vec::from_iter(first..first + Rnn::STATE));
            return bidirectional(b, kernel, merges, inputs, layers, 9);
        }
        Form::Opaque(_) | Form::Composite { .. } | Form::TensorFlow(..) => Ok(x),
    };
    Ok(vec![result?])
}

fn by_offset(b: &mut Builder, [x, begin, sizes, strides]: [Value; 4]) -> Result<Value> {
    let is_plain = b.uniform(strides) == Some(1.0);
    ensure!(is_plain, UnsupportedUse, "a slice whose ends are offsets must have strides of 1");
    b.fact(begin).per_axis(b.fact(x), "begin")?;
    let (begin, whole) = (b.int32(begin)?, b.shape_tensor(x)?);
    let is_from_back = b.with_scalar(Binary::Less, begin, 0.0)?;
    let from_front = b.add(begin, whole)?;
    let begin = b.select(is_from_back, from_front, begin)?;
    b.slice(x, begin, sizes)
}

fn flat_dense(
    b: &mut Builder,
    dense: FullyConnected,
    [x, weights]: [Value; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let [_, depth] = b.shape_of_rank(weights, "the weights")?;
    let rows = if dense.keep_dims { x } else { b.reshape_to(x, &[Dim::Unknown, depth])? };
    let bias = bias.map(|bias| b.flatten(bias)).transpose()?;
    let inputs = Vec::from_iter([rows, weights].into_iter().chain(bias));
    b.push(FullyConnected { keep_dims: true, ..dense }, &inputs)
}

/// `layers` has the operands of each direction after its input. From `auxiliary` on come a second
/// input and its weights. Without those, that input takes the place of the first in the backward layer.
fn bidirectional<K: Cell>(
    b: &mut Builder,
    kernel: K,
    merges: bool,
    inputs: &[Value],
    layers: [Vec<usize>; 2],
    auxiliary: usize,
) -> Result<Vec<Value>> {
    let at = |slot: usize| inputs.get(slot).copied().unwrap_or(Value::ABSENT);
    let has_links = inputs.iter().skip(auxiliary + 1).any(|&weights| weights != Value::ABSENT);
    ensure!(!has_links, UnsupportedUse, "weights for an auxiliary input are not supported");
    let second = Some(at(auxiliary)).filter(|&x| x != Value::ABSENT).unwrap_or(at(0));
    let time = kernel.steps().time_axis();
    let mut results = Vec::new();
    for ((slots, x), is_backward) in layers.into_iter().zip([at(0), second]).zip([false, true]) {
        b.shape_of_rank::<3>(x, "the input")?;
        let x = if is_backward { b.reverse(x, &[time])? } else { x };
        let mut operands = Vec::from_iter([x].into_iter().chain(slots.into_iter().map(at)));
        for &slot in K::STATES {
            ensure!(operands[slot] != Value::ABSENT, InvalidModel, "a state is missing");
            operands[slot] = b.zeros(DType::F32, &b.shape(operands[slot]))?;
        }
        let y = b.push(Recurrent { kernel: kernel.clone(), app_resets: true }, &operands)?;
        results.push(if is_backward { b.reverse(y, &[time])? } else { y });
    }
    Ok(if merges { vec![b.concat(&results, 2)?] } else { results })
}
