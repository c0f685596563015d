//! cuDNN's LSTM and GRU, written as the loop that their CPU twins are. An LSTM's loop then fuses.
//!
//! The parameters are one vector: each gate's input weights `[units, in]`, each gate's recurrent
//! weights `[units, units]`, then the biases of the former and of the latter. The gates are input,
//! forget, candidate, output for an LSTM, and reset, update, candidate for a GRU.

use crate::frontend::lower::recurrence::{Sequence, all_full};
use crate::frontend::lower::source_op::{Args, SourceOp, multi};
use crate::ir::build::{Arithmetic, Joins, Products, Reshapes, Transposes};
use crate::ir::operators::Unary;
use crate::ir::{Builder, Dim, Tensor, Value, shape_of};
use crate::support::diagnostic::{Result, bail, ensure, error};

const ONE_LAYER: &str = "One LSTM or GRU layer in one direction, as Keras writes it.";

pub const ENTRIES: &[SourceOp] = &[
    multi("CudnnRNN", lower)
        .outputs(&["output", "output_h", "output_c", "reserve_space"])
        .note(ONE_LAYER),
    multi("CudnnRNNV2", lower).outputs(OUTPUTS).note(ONE_LAYER),
    multi("CudnnRNNV3", lower).outputs(OUTPUTS).note(ONE_LAYER),
];

const OUTPUTS: &[&str] = &["output", "output_h", "output_c", "reserve_space", "host_reserved"];

fn lower(b: &mut Builder, node: &Args) -> Result<Vec<Value>> {
    let [input, h, c, params, ref lengths @ ..] = *node.inputs else {
        bail!(InvalidModel, "takes at least 4 operands");
    };
    let (gates, given) = match node.attrs.get_or("rnn_mode", "lstm")? {
        "lstm" => (4, vec![h, c]),
        "gru" => (3, vec![h]),
        mode => bail!(UnsupportedUse, "`rnn_mode` must be lstm or gru, not {mode}"),
    };
    for (name, only) in [("direction", "unidirectional"), ("input_mode", "linear_input")] {
        ensure!(node.attrs.get_or(name, only)? == only, UnsupportedUse, "`{name}` must be {only}");
    }
    ensure!(node.attrs.get_or("num_proj", 0)? == 0, UnsupportedUse, "`num_proj` must be 0");
    let time_major = node.attrs.get_or("time_major", true)?;
    let (layer_axis, swap) = if time_major { (0, [0, 1, 2]) } else { (1, [1, 0, 2]) };
    b.shape_of_rank::<3>(input, "the input")?;
    let input = b.transpose(input, &swap)?;
    let mut state = Vec::new();
    for first in given {
        let layers = b.shape_of_rank::<3>(first, "a state")?[layer_axis];
        ensure!(layers.is(1), UnsupportedUse, "there must be one layer, not {layers}");
        // The loop's variables keep their shapes, so the state takes the input's batch size.
        let first = b.squeeze(first, &[layer_axis])?;
        state.push(b.narrow_shape(first, vec![b.shape(input)[1], b.shape(first)[1]])?);
    }
    let cell = Cell::new(b, params, gates, [b.shape(input)[2], b.shape(state[0])[1]])?;
    let lengths =
        lengths.first().copied().filter(|&lengths| !all_full(b, lengths, b.shape(input)[0]));

    let step = |b: &mut Builder, x, state: &[Value], _: &[Value]| cell.step(b, x, state);
    let (sequence, state) = Sequence { rows: input, lengths }.run(b, state, &[], step)?;
    let finals = state.into_iter().map(|last| b.expand_dims(last, layer_axis));
    let finals = finals.collect::<Result<Vec<_>>>()?;
    Ok([vec![b.transpose(sequence, &swap)?], finals].concat())
}

struct Cell {
    units: i64,
    /// Weights and bias, for the input and then for the state.
    products: [[Tensor; 2]; 2],
}

impl Cell {
    fn new(b: &mut Builder, params: Value, gates: i64, sizes: [Dim; 2]) -> Result<Self> {
        let [Dim::Fixed(features), Dim::Fixed(units)] = sizes else {
            bail!(UnsupportedUse, "the numbers of features and units must be fixed");
        };
        let rows = gates * units;
        let shapes = [&[rows, features][..], &[rows], &[rows, units], &[rows]];
        let counts = [rows.saturating_mul(features), rows.saturating_mul(units), rows, rows];
        let parts = b.split(params, 0, &counts)?;
        let mut tensor = |part: usize, shape: usize| {
            let part = b.reshape_to(parts[part], &shape_of(shapes[shape]))?;
            b.tensor(part)
                .cloned()
                .ok_or_else(|| error!(UnsupportedUse, "the weights must be constant"))
        };
        Ok(Self {
            units,
            products: [[tensor(0, 0)?, tensor(2, 1)?], [tensor(1, 2)?, tensor(3, 3)?]],
        })
    }

    fn product(&self, b: &mut Builder, which: usize, x: Value) -> Result<Value> {
        let [weights, bias] = self.products[which].clone().map(|tensor| b.constant(tensor));
        b.fully_connected(x, weights, Some(bias))
    }

    fn step(&self, b: &mut Builder, x: Value, state: &[Value]) -> Result<Vec<Value>> {
        let (from_x, from_h) = (self.product(b, 0, x)?, self.product(b, 1, state[0])?);
        if let &[_, c] = state {
            let all = b.add(from_x, from_h)?;
            let gates = b.split(all, 1, &[self.units; 4])?;
            let candidate = b.unary(Unary::Tanh, gates[2])?;
            let (kept, added) = (gated(b, gates[1], c)?, gated(b, gates[0], candidate)?);
            let c = b.add(kept, added)?;
            let squashed = b.unary(Unary::Tanh, c)?;
            return Ok(vec![gated(b, gates[3], squashed)?, c]);
        }
        let from_x = b.split(from_x, 1, &[self.units; 3])?;
        let from_h = b.split(from_h, 1, &[self.units; 3])?;
        let (reset, update) = (b.add(from_x[0], from_h[0])?, b.add(from_x[1], from_h[1])?);
        let remembered = gated(b, reset, from_h[2])?;
        let candidate = b.add(from_x[2], remembered)?;
        let candidate = b.unary(Unary::Tanh, candidate)?;
        let change = b.sub(state[0], candidate)?;
        let kept = gated(b, update, change)?;
        Ok(vec![b.add(candidate, kept)?])
    }
}

/// `sigmoid(gate) · x`
fn gated(b: &mut Builder, gate: Value, x: Value) -> Result<Value> {
    let opened = b.unary(Unary::Logistic, gate)?;
    b.mul(opened, x)
}
