//! Recognises an LSTM or a simple RNN by what a loop's step computes.
//!
//! ```text
//! LSTM  c' = σ(f)·c + σ(i)·act(g)    h' = σ(o)·act(c')
//! RNN   h' = act(g)
//! ```
//!
//! Each of `i`, `f`, `g` and `o` must be affine in one row of the input and in `h`, and the loop may
//! give nothing but the states and the sequence of `h`.

use std::collections::HashMap;

use super::affine::{self, Affine};
use super::counter::Counter;
use super::kind::is_convolution;
use super::layer::{Gate, Layer, check_form};
use super::scan::{Collection, Role, Scan};
use crate::fuse::decision::Checked;
use crate::ir::build::{Fills, Lists, Reshapes, Sizes, Slices, Transposes};
use crate::ir::operators::{Activation, Binary, ReadVariable, Reshape, Select, Unary};
use crate::ir::{Builder, DType, Dim, Known, Node, Op, Value, shape_of};
use crate::options::RnnForm;
use crate::options::profile::Recurrence;
use crate::support::diagnostic::{Result, bail, ensure};

pub struct Cell {
    pub layer: Layer,
    count: Value,
    /// For each variable of the loop, what it holds at the end.
    results: Vec<Final>,
}

#[derive(Clone, Copy)]
enum Final {
    /// What counting alone gives.
    Counted,
    Sequence {
        reversed: bool,
    },
    /// The shape of each row of the sequence, which a list keeps if the batch might change.
    Sizes,
    /// The state with this number or a copy of it, with `leading` axes of size 1 before it.
    State {
        number: usize,
        leading: usize,
    },
}

pub fn recognise(b: &mut Builder, scan: &Scan, form: Recurrence) -> Checked<Cell> {
    check_form(form, &[])?;
    let step = &scan.step;
    ensure!(!step.nodes.iter().any(Node::has_effect), FusionDeclined, "the loop has a side effect");
    let has = |test: fn(&Op) -> bool| step.nodes.iter().any(|node| test(&node.op));
    ensure!(
        !has(|op| *op == Select),
        FusionDeclined,
        "the step applies a mask, which the kernel cannot"
    );
    ensure!(
        !has(is_convolution),
        FusionDeclined,
        "the cell is convolutional, and TFLite has no such kernel"
    );
    ensure!(
        !has(Op::is::<ReadVariable>),
        FusionDeclined,
        "the step reads a variable that the model changes"
    );
    let Some(count) = scan.count else {
        bail!(FusionDeclined, "the loop does not just count its steps");
    };

    let uses = step.use_counts();
    let is_state =
        |&slot: &usize| scan.roles[slot] == Role::Carried && uses[step.inputs[slot].index()] > 0;
    let states: Vec<usize> = (0..scan.roles.len()).filter(is_state).collect();
    for fact in states.iter().map(|&slot| step.fact(step.inputs[slot])) {
        let fits = fact.dtype == DType::F32 && matches!(fact.dims(), [_, Dim::Fixed(1..)]);
        ensure!(
            fits,
            FusionDeclined,
            "a state must be a float32 matrix of fixed width, not {fact}"
        );
    }
    let matcher = Matcher { scan, forms: affine::analyse(b, scan)? };
    let (states, activation, gates) = match states[..] {
        [h] => matcher.simple(h)?,
        [first, second] => matcher.lstm(first, second)?,
        _ => bail!(
            FusionDeclined,
            "the loop carries {} states, and the kernels 1 or 2",
            states.len()
        ),
    };
    let (sequence, gates) = matcher.weights(b, &gates, step.inputs[states[0]])?;
    let state: Vec<Value> = states.iter().map(|&slot| scan.initial[slot]).collect();
    let sequence = first_steps(b, sequence, count)?;
    let [steps, batch, _] = b.shape_of_rank(sequence, "the input")?;
    for &value in &state {
        let rows = b.shape(value)[0];
        ensure!(
            rows.is(1) || rows.may_equal(batch),
            FusionDeclined,
            "the state and the input differ in batch size"
        );
    }
    let results = (0..scan.roles.len()).map(|slot| final_value(b, scan, &states, slot, steps));
    let results = results.collect::<Checked<_>>()?;
    check_form(form, &state.iter().map(|&value| b.fact(value)).collect::<Vec<_>>())?;
    ensure!(
        !form.is(RnnForm::FusedKeepState) || batch.fixed().is_some(),
        FusionDeclined,
        "{}",
        super::layer::FREE_BATCH
    );

    // Keras transposes a batch-major input for its loop. The kernel takes either layout, so it gets
    // the one that costs no operator.
    let before = b.node_count();
    let batch_major = b.transpose(sequence, &[1, 0, 2])?;
    let time_major = batch_major == sequence || b.node_count() > before;
    let input = if time_major { sequence } else { batch_major };
    Ok(Cell {
        layer: Layer::of_gates(input, time_major, &gates, activation, state),
        count,
        results,
    })
}

/// The rows of `sequence` that the loop reads.
fn first_steps(b: &mut Builder, sequence: Value, count: Value) -> Checked<Value> {
    let length = b.shape(sequence)[0];
    match (b.elements(count).as_deref(), length) {
        (Some(&[Dim::Fixed(count)]), _) if count < 1 => {
            bail!(FusionDeclined, "the loop has no steps")
        }
        (Some(&[count]), _) if count == length => Ok(sequence),
        (Some(&[Dim::Fixed(count)]), Dim::Fixed(length)) if count < length => {
            Ok(b.slice_axis(sequence, 0, 0, Some(count))?)
        }
        _ => bail!(FusionDeclined, "the number of steps may differ from the input's length"),
    }
}

fn final_value(
    b: &Builder,
    scan: &Scan,
    states: &[usize],
    slot: usize,
    steps: Dim,
) -> Checked<Final> {
    let step = &scan.step;
    let next = step.outputs[slot];
    let leading = step.fact(next).dims().len().saturating_sub(2);
    let is_state = |&state: &usize| {
        let (state, dims) = (step.outputs[state], step.fact(next).dims());
        let reshaped = scan.producer(next).is_some_and(|n| n.op == Reshape && n.inputs[0] == state);
        next == state || reshaped && dims[leading..] == *step.fact(state).dims()
    };
    let fills = |list: Collection| {
        let length = b.shape(scan.initial[slot])[0];
        list.position == Counter::STEPS && (length == steps || list.lengthens && length.is(0))
    };
    let fills_backwards = |Collection { position, .. }| {
        let from = position
            .from
            .map_or(Some(Dim::Fixed(0)), |slot| b.single_element(scan.initial[slot], "").ok());
        let starts_at_last =
            from.is_some_and(|from| from + Dim::Fixed(position.offset + 1) == steps);
        position.descends && starts_at_last && b.shape(scan.initial[slot])[0] == steps
    };
    let output = step.fact(step.outputs[states[0]]).dims();
    let measures_output = step.fact(next).dtype == DType::I32
        && step.fact(next).dims() == shape_of(&[1, 2])
        && matches!(&step.fact(next).known, Known::Dims(sizes) if sizes == output);
    // Without a step, a copy keeps its first value, which must then broadcast to the state.
    let (first, last) = (b.fact(scan.initial[slot]).dims(), step.fact(next).dims());
    let fits = |(first, &last): (&Dim, &Dim)| first.is(1) || first.may_equal(last);
    let starts_like_state =
        steps.fixed().is_some() || first.len() == last.len() && first.iter().zip(last).all(fits);
    match (scan.roles[slot], states.iter().position(is_state)) {
        (Role::Invariant | Role::Counter(_), _) => Ok(Final::Counted),
        (Role::Carried, Some(number)) if starts_like_state => Ok(Final::State { number, leading }),
        (Role::Collected(list), Some(0))
            if leading == 1 && (fills(list) || fills_backwards(list)) =>
        {
            Ok(Final::Sequence { reversed: list.position.descends })
        }
        (Role::Collected(list), None) if measures_output && fills(list) => Ok(Final::Sizes),
        _ => bail!(
            FusionDeclined,
            "the loop gives more than its states and the sequence of its outputs"
        ),
    }
}

impl Cell {
    /// Whether the last c is among the loop's results that `are_read`.
    pub fn gives_cell_state(&self, are_read: &[bool]) -> bool {
        let mut results = self.results.iter().zip(are_read);
        results
            .any(|(result, &is_read)| is_read && matches!(result, Final::State { number: 1, .. }))
    }

    /// The fused op, and from it the loop's results.
    pub fn emit(self, b: &mut Builder, scan: &Scan, form: Recurrence) -> Result<Vec<Value>> {
        let outputs = self.layer.emit(b, form)?;
        let counted = scan.counted(b, &scan.initial, self.count)?;
        let order = if self.layer.time_major { &[0, 1, 2] } else { &[1, 0, 2] };
        let result = |(&result, counted): (&Final, Value)| match result {
            Final::Counted => Ok(counted),
            Final::Sequence { reversed } => {
                let rows = b.transpose(outputs.sequence, order)?;
                b.reverse(rows, if reversed { &[0] } else { &[] })
            }
            Final::Sizes => {
                let rows = b.transpose(outputs.sequence, order)?;
                b.full_sizes(rows)
            }
            Final::State { number, leading } => {
                let last = b.with_leading_ones(outputs.states[number], 2 + leading)?;
                self.layer.last_copy(b, number, counted, last)
            }
        };
        self.results.iter().zip(counted).map(result).collect()
    }
}

struct Matcher<'a> {
    scan: &'a Scan<'a>,
    forms: HashMap<Value, Affine>,
}

/// The variables that hold h and c, the activation, and the input of each gate.
type Equations = (Vec<usize>, Activation, Vec<Value>);

impl Matcher<'_> {
    /// The operands of a commutative op, in both orders.
    fn operands(&self, value: Value, op: Binary) -> Vec<[Value; 2]> {
        match self.scan.producer(value).map(|node| (&node.op, &node.inputs[..])) {
            Some((found, &[x, y])) if *found == op.plain() => {
                vec![[x, y], [y, x]]
            }
            _ => Vec::new(),
        }
    }

    fn sigmoid(&self, value: Value) -> Option<Value> {
        let node = self.scan.producer(value)?;
        (node.op == Unary::Logistic).then(|| node.inputs[0])
    }

    fn activation(&self, value: Value) -> Option<(Activation, Value)> {
        let node = self.scan.producer(value)?;
        let known = [Activation::Tanh, Activation::Relu, Activation::Relu6];
        let activation = known
            .into_iter()
            .find(|known| known.as_unary().is_some_and(|unary| node.op == unary))?;
        Some((activation, node.inputs[0]))
    }

    /// The input of the sigmoid in `σ(gate) · x`, and what `factor` makes of `x`.
    fn gated<T>(&self, value: Value, factor: impl Fn(Value) -> Option<T>) -> Option<(Value, T)> {
        let mut orders = self.operands(value, Binary::Mul).into_iter();
        orders.find_map(|[gate, x]| Some((self.sigmoid(gate)?, factor(x)?)))
    }

    fn simple(&self, h: usize) -> Checked<Equations> {
        let next = self.scan.step.outputs[h];
        let (activation, gate) = self.activation(next).unwrap_or((Activation::None, next));
        let gates = self.scan.step.nodes.iter().filter(|node| node.op == Unary::Logistic);
        ensure!(
            self.forms.contains_key(&gate) || gates.count() < 2,
            FusionDeclined,
            "the cell has gates and one state, as a GRU does, and TFLite has no such kernel"
        );
        ensure!(
            self.forms.contains_key(&gate),
            FusionDeclined,
            "the next state is not tanh, relu, relu6 or the identity of `W·x + R·h + b` with constant weights"
        );
        Ok((vec![h], activation, vec![gate]))
    }

    fn lstm(&self, first: usize, second: usize) -> Checked<Equations> {
        let step = &self.scan.step;
        let output = [[first, second], [second, first]].into_iter().find_map(|[h, c]| {
            let of_cell = |x| self.activation(x).filter(|&(_, input)| input == step.outputs[c]);
            let (o, (activation, _)) = self.gated(step.outputs[h], of_cell)?;
            Some((h, c, o, activation))
        });
        let Some((h, c, o, activation)) = output else {
            bail!(
                FusionDeclined,
                "the output is not `sigmoid(o) · act(c)` with tanh, relu or relu6"
            );
        };
        let update =
            self.operands(step.outputs[c], Binary::Add).into_iter().find_map(|[kept, added]| {
                let (f, ()) = self.gated(kept, |x| (x == step.inputs[c]).then_some(()))?;
                let (i, (_, g)) =
                    self.gated(added, |x| self.activation(x).filter(|a| a.0 == activation))?;
                Some(vec![i, f, g, o])
            });
        let reason = "the cell state is not `sigmoid(f) · c + sigmoid(i) · act(g)` with the output's activation";
        let Some(gates) = update else { bail!(FusionDeclined, "{reason}") };
        Ok((vec![h, c], activation, gates))
    }

    /// The sequence that the gates read, and their weights.
    fn weights(&self, b: &mut Builder, gates: &[Value], h: Value) -> Checked<(Value, Vec<Gate>)> {
        let step = &self.scan.step;
        let units = step.fact(h).dims()[1];
        let forms = gates
            .iter()
            .map(|gate| self.forms.get(gate).filter(|_| step.fact(*gate).dims()[1] == units));
        let Some(forms) = forms.collect::<Option<Vec<_>>>() else {
            bail!(FusionDeclined, "a gate's input is not `W·x + R·h + b` with constant weights");
        };
        let mut sources =
            forms.iter().flat_map(|form| &form.terms).map(|term| term.0).filter(|&x| x != h);
        let x = sources.next().filter(|&x| sources.all(|other| other == x));
        let Some(&(x, sequence)) = self.scan.reads.iter().find(|read| Some(read.0) == x) else {
            bail!(FusionDeclined, "the gates do not read just the output and one row of one input");
        };
        let width = step.fact(x).dims()[1];
        let gate = |form: &&Affine| -> Result<Gate> {
            let term = |source| form.terms.iter().find(|term| term.0 == source).map(|term| term.1);
            let mut or_zeros = |found: Option<Value>, shape: &[Dim]| {
                found.map_or_else(|| b.zeros(DType::F32, shape), Ok)
            };
            Ok(Gate {
                input: or_zeros(term(x), &[units, width])?,
                recurrent: or_zeros(term(h), &[units, units])?,
                bias: or_zeros(form.bias, &[units])?,
            })
        };
        Ok((sequence, forms.iter().map(gate).collect::<Result<_>>()?))
    }
}
