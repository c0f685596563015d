//! The op-hint nodes `UnidirectionalSequenceLstm` and `UnidirectionalSequenceRnn`, whose operands
//! are already those of the kernel. Both are time-major, with tanh and no clipping.

use Size::*;

use super::source_op::Args;
use crate::fuse::recurrent::Layer;
use crate::ir::operators::{Activation, Lstm};
use crate::ir::{Builder, DType, Dim, Dims, Value};
use crate::support::diagnostic::{Result, ensure, error};

/// The sizes that an operand's axes must have.
#[derive(Clone, Copy)]
enum Size {
    Time,
    Batch,
    Input,
    Cell,
    Output,
}

const RNN: &[&[Size]] =
    &[&[Time, Batch, Input], &[Cell, Input], &[Cell, Cell], &[Cell], &[Batch, Cell]];

#[rustfmt::skip]
const LSTM: &[&[Size]] = &[
    &[Time, Batch, Input],
    &[Cell, Input], &[Cell, Input], &[Cell, Input], &[Cell, Input],
    &[Cell, Output], &[Cell, Output], &[Cell, Output], &[Cell, Output],
    &[Cell], &[Cell], &[Cell],
    &[Cell], &[Cell], &[Cell], &[Cell],
    &[Output, Cell], &[Output],
    &[Batch, Output], &[Batch, Cell],
];

pub fn hinted_layer(b: &mut Builder, node: &Args) -> Result<Layer> {
    let is_lstm = node.op == "UnidirectionalSequenceLstm";
    let layout = if is_lstm { LSTM } else { RNN };
    let (wanted, found) = (layout.len(), node.inputs.len());
    ensure!(found == wanted, InvalidModel, "takes {wanted} operands, not {found}");
    let real: Vec<i64> = node.attrs.get("_tflite_input_indices")?;
    let present = |index: usize| real.contains(&(index as i64));

    let mut sizes = [Dim::Unknown; 5];
    let mut operands = vec![Value::ABSENT; wanted];
    for index in 0..wanted {
        ensure!(
            present(index) || is_lstm && is_optional(index),
            InvalidModel,
            "operand {index} is required"
        );
        if !present(index) {
            continue;
        }
        let fact = b.fact(node.inputs[index]);
        let expected: Vec<Dim> = layout[index].iter().map(|&size| sizes[size as usize]).collect();
        let wrong = || {
            error!(InvalidModel, "operand {index} must be float32{}, not {fact}", Dims(&expected))
        };
        if fact.dtype != DType::F32 || fact.rank() != Some(expected.len()) {
            return Err(wrong());
        }
        for (&size, &dim) in layout[index].iter().zip(fact.dims()) {
            sizes[size as usize] = sizes[size as usize].meet(dim).ok_or_else(wrong)?;
        }
        operands[index] = node.inputs[index];
    }
    if is_lstm {
        check_lstm_groups(present, sizes[Cell as usize].may_equal(sizes[Output as usize]))?;
    }

    if is_lstm {
        operands.extend(&Lstm::NO_OPERANDS[Lstm::NORMS]);
    }
    Ok(Layer {
        operands,
        time_major: true,
        activation: Activation::Tanh,
        cell_clip: 0.0,
        quants: None,
    })
}

const INPUT_GATE: [usize; 3] = [Lstm::INPUT_TO_INPUT, Lstm::RECURRENT_TO_INPUT, Lstm::INPUT_BIAS];
const PEEPHOLES: [usize; 3] = [Lstm::CELL_TO_INPUT, Lstm::CELL_TO_FORGET, Lstm::CELL_TO_OUTPUT];
const PROJECTION: [usize; 2] = [Lstm::PROJECTION, Lstm::PROJECTION_BIAS];

fn is_optional(index: usize) -> bool {
    INPUT_GATE.iter().chain(&PEEPHOLES).chain(&PROJECTION).any(|&optional| optional == index)
}

/// The kernel takes each optional feature whole or not at all.
fn check_lstm_groups(present: impl Fn(usize) -> bool, equal_widths: bool) -> Result<()> {
    let [gate, recurrent, bias] = INPUT_GATE.map(&present);
    ensure!(gate == recurrent && gate == bias, InvalidModel, "the input gate is incomplete");
    let [input, forget, output] = PEEPHOLES.map(&present);
    let whole = forget == output && input == (forget && gate);
    ensure!(whole, InvalidModel, "the peepholes are incomplete");
    let [weights, bias] = PROJECTION.map(&present);
    ensure!(weights || equal_widths && !bias, InvalidModel, "the projection's weights are missing");
    Ok(())
}
