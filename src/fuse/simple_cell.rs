//! Lingvo's `LSTMCellSimple` and `LayerNormalizedLstmCellSimple` to LSTM, which runs one step.
//!
//! The function takes no state: the operator keeps h and c from one invocation to the next. Its
//! weights are one matrix, with the rows for the input above those for h, and a block of columns for
//! each gate.

use super::signature::{Call, require};
use super::{Checked, Decline, Declined, Plan};
use crate::backends::RecurrentKernels;
use crate::fuse::recurrent;
use crate::ir::build::{Slices, Transposes};
use crate::ir::operators::{Activation, KeptState, Lstm, Steps};
use crate::ir::{Builder, DType, Value, shape_of};
use crate::options::RnnForm;
use crate::support::diagnostic::Result;

/// The token that drops the input gate, which is then 1 minus the forget gate.
pub const COUPLED: &str = "CoupleInputForgetGates";

/// Lingvo's default `cell_value_cap`.
const CELL_CLIP: f32 = 10.0;

pub fn check_plain(call: &Call) -> Checked<Plan> {
    call.arguments(["input", "weights", "bias", "projection"])?;
    check(call)
}

pub fn check_normalized(call: &Call) -> Checked<Plan> {
    let [_, weights, .., scale] =
        call.arguments(["input", "weights", "bias", "projection", "scale"])?;
    let plan = check(call)?;
    scale.is(DType::F32, &weights.fact.dims()[1..])?;
    Ok(plan)
}

fn check(call: &Call) -> Checked<Plan> {
    let [input, weights, bias, projection] =
        call.leading_arguments(["input", "weights", "bias", "projection"])?;
    let [output] = call.results(["output"])?;
    let [batch, features] = input.fixed_sizes(DType::F32)?;
    let [units, outputs] = projection.fixed_sizes(DType::F32)?;
    for operand in [input, projection] {
        let is_empty = operand.fact.dims().iter().any(|size| size.is(0));
        require!(!is_empty, "{operand} must not be empty, as {} is", operand.fact);
    }
    let coupled = call.annotation.tokens().any(|token| token == COUPLED);
    let columns = units * if coupled { 3 } else { 4 };
    weights.fixed_sizes::<2>(DType::F32)?;
    weights.is(DType::F32, &shape_of(&[features + outputs, columns]))?;
    bias.is(DType::F32, &shape_of(&[columns]))?;
    output.may_be(DType::F32, &shape_of(&[batch, outputs]))?;
    let cell = Cell { batch, features, units, outputs, coupled };
    let clipped = format!("the cell state is clipped to ±{CELL_CLIP}, which is Lingvo's default");
    let form = call.options.recurrence();
    let has_kernel = form.kernels() == RecurrentKernels::All;
    match form.asked {
        Some(RnnForm::Loop | RnnForm::Unrolled) if has_kernel => {
            let reason = "the operator needs variable tensors, which this recurrent form rules out; \
                          --target compiled writes the cell without them";
            Err(Declined::new(Decline::ByOption, reason))
        }
        None | Some(RnnForm::Loop | RnnForm::Unrolled) if !has_kernel => {
            let plan = Plan::new("FULLY_CONNECTED", move |b, args| cell.build_plain(b, args));
            Ok(Plan { state: cell.state_shapes().to_vec(), ..plan }
                .note("the cell is written in ordinary operators, and h and c carry over in resource variables")
                .note(clipped))
        }
        _ => Ok(Plan::new("LSTM", move |b, args| cell.build(b, args))
            .note("h and c carry over to the next invocation until the app resets variable tensors")
            .note(clipped)),
    }
}

#[derive(Clone, Copy)]
struct Cell {
    batch: i64,
    features: i64,
    units: i64,
    outputs: i64,
    coupled: bool,
}

impl Cell {
    fn state_shapes(&self) -> [[i64; 2]; 2] {
        [[self.batch, self.outputs], [self.batch, self.units]]
    }

    fn build(&self, b: &mut Builder, args: &[Value]) -> Result<Vec<Value>> {
        let [h, c] = self.state_shapes().map(|shape| b.push(KeptState { shape }, &[]));
        let operands = self.operands(b, args, [h?, c?])?;
        b.push_many(
            Lstm {
                steps: Steps::One,
                activation: Activation::Tanh,
                cell_clip: CELL_CLIP,
                quants: None,
            },
            &operands,
        )
    }

    fn build_plain(&self, b: &mut Builder, args: &[Value]) -> Result<Vec<Value>> {
        let (args, state) = args.split_at(args.len() - 2);
        let operands = self.operands(b, args, [state[0], state[1]])?;
        let next = recurrent::step(b, &operands, Activation::Tanh, CELL_CLIP)?;
        Ok([&next[..1], &next].concat())
    }

    fn operands(&self, b: &mut Builder, args: &[Value], [h, c]: [Value; 2]) -> Result<Vec<Value>> {
        let weights = b.transpose(args[1], &[1, 0])?;
        let from_input = b.slice_axis(weights, 1, 0, Some(self.features))?;
        let from_state = b.slice_axis(weights, 1, self.features, None)?;
        let scales = args.get(4).map(|&scale| self.gates(b, scale)).transpose()?;
        let mut operands = Lstm::NO_OPERANDS;
        operands[Lstm::INPUT] = args[0];
        operands[Lstm::INPUT_WEIGHTS].copy_from_slice(&self.gates(b, from_input)?);
        operands[Lstm::RECURRENT_WEIGHTS].copy_from_slice(&self.gates(b, from_state)?);
        operands[Lstm::BIASES].copy_from_slice(&self.gates(b, args[2])?);
        operands[Lstm::PROJECTION] = b.transpose(args[3], &[1, 0])?;
        (operands[Lstm::OUTPUT_STATE], operands[Lstm::CELL_STATE]) = (h, c);
        operands[Lstm::NORMS].copy_from_slice(&scales.unwrap_or([Value::ABSENT; 4]));
        Ok(operands.to_vec())
    }

    /// Cuts Lingvo's blocks c, i, f, o along the first axis into the kernel's order i, f, c, o.
    fn gates(&self, b: &mut Builder, stacked: Value) -> Result<[Value; 4]> {
        let mut block =
            |at: i64| b.slice_axis(stacked, 0, at * self.units, Some((at + 1) * self.units));
        Ok(match self.coupled {
            true => [Value::ABSENT, block(1)?, block(0)?, block(2)?],
            false => [block(1)?, block(2)?, block(0)?, block(3)?],
        })
    }
}
