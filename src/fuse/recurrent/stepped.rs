//! A loop over the rows of some tensors as one node, whose length can then be changed.

use super::counter::Counter;
use super::scan::{Role, Scan};
use super::{reads, replace};
use crate::ir::build::{Arithmetic, Gathers, Lists, Loops, Sizes};
use crate::ir::operators::{Binary, While};
use crate::ir::rule::{need, require};
use crate::ir::{
    AxisMap, Builder, Copier, Dim, Effect, Encoded, Encoding, Fact, Graph, Integers, Node, Op,
    Operands, Operator, Run, Subgraph, Tensor, Value, Work, operands,
};
use crate::passes::prune::prune;
use crate::support::diagnostic::{Result, bail};

/// Virtual. Its operands are the sequences, the first states, and what stays the same. Its results are the
/// collected rows and the last states. The step takes a row of each sequence, and gives rows with a leading 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Stepped {
    step: Subgraph,
    pub sequences: usize,
    states: usize,
}

operands!(Stepped { ALL: Other as Repeated });

impl Stepped {
    /// Replaces each loop of the graph that is nothing more.
    pub fn lift(graph: &mut Graph) -> Result<()> {
        replace(graph, Op::is::<While>, lifted)
    }

    /// The slots of the first states.
    pub fn states(&self) -> std::ops::Range<usize> {
        self.sequences..self.sequences + self.states
    }

    fn lists(&self) -> usize {
        self.step.outputs.len() - self.states
    }

    /// Writes it as a loop again.
    pub fn emit(&self, b: &mut Builder, operands: &[Value]) -> Result<Vec<Value>> {
        let (count, lists) = (b.dim(operands[0], 0)?, self.lists());
        let mut initial = vec![b.int(0), count];
        for row in self.step.facts(&self.step.outputs[..lists]).iter() {
            initial.push(b.blank_rows(row.dtype, count, &row.dims()[1..])?);
        }
        let first = initial.len();
        initial.extend(operands);
        let cond = |b: &mut Builder, v: &[Value]| b.binary(Binary::Less, v[0], v[1]);
        let results = b.while_loop(&initial, cond, |b, v| {
            let mut copier = Copier::new(&self.step);
            for (slot, (&old, &new)) in self.step.inputs.iter().zip(&v[first..]).enumerate() {
                let new = if slot < self.sequences { b.gather(new, v[0], 0, 0)? } else { new };
                copier.bind(b, old, new);
            }
            let (given, mut next) = (copier.copy_all(b)?, v.to_vec());
            next[0] = b.with_scalar(Binary::Add, v[0], 1.0)?;
            for (list, &row) in next[2..first].iter_mut().zip(&given) {
                *list = b.write_rows(*list, row, v[0])?;
            }
            next[first..][self.states()].copy_from_slice(&given[lists..]);
            Ok(next)
        })?;
        Ok([&results[2..first], &results[first..][self.states()]].concat())
    }
}

fn lifted(
    b: &mut Builder,
    node: &Node,
    initial: Vec<Value>,
    _: &[bool],
) -> Result<Option<Vec<Value>>> {
    let While { cond, body } = need!(node.op.get().filter(|_| !node.has_effect()));
    let mut scan = Scan::new(b, cond, body, initial)?;
    scan.reads = reads::find(b, &scan)?;
    let count = need!(scan.count.and_then(|count| b.uniform(count))) as i64;
    let with_role =
        |role: Role| Vec::from_iter((0..scan.roles.len()).filter(|&slot| scan.roles[slot] == role));
    let (carried, lists) = (with_role(Role::Carried), Vec::from_iter(scan.collections()));
    let sequences = Vec::from_iter(scan.reads.iter().map(|&(_, all)| all));
    let whole = sequences.iter().copied().chain(lists.iter().map(|&(slot, _)| scan.initial[slot]));
    require!(
        !sequences.is_empty() && whole.into_iter().all(|x| b.shape(x)[0] == Dim::Fixed(count))
    );
    require!(lists.iter().all(|(_, list)| list.position == Counter::STEPS && !list.widens));
    require!(carried.iter().all(|&slot| scan.varying_axes[slot].is_empty()));

    // The step gets the rows, the states, the other variables that are no constants, and its own number.
    let is_given =
        |slot: &usize| !carried.contains(slot) && b.tensor(scan.initial[*slot]).is_none();
    let slots =
        Vec::from_iter(carried.iter().copied().chain((0..scan.roles.len()).filter(is_given)));
    let rows = scan.reads.iter().map(|&(row, _)| scan.step.fact(row));
    let facts =
        rows.chain(slots.iter().map(|&slot| b.fact(scan.initial[slot]))).map(Fact::without_value);
    let number = Fact::new(crate::ir::DType::I32, []);
    let (mut inner, inputs) = b.subgraph(&Vec::from_iter(facts.chain([number])))?;
    let variables = Vec::from_iter(scan.initial.iter().enumerate().map(|(slot, &first)| {
        match (slots.iter().position(|&given| given == slot), b.tensor(first)) {
            (Some(at), _) => inputs[sequences.len() + at],
            (None, tensor) => tensor.map_or(Value::ABSENT, |tensor| inner.constant(tensor.clone())),
        }
    }));
    let next = scan.copy_step(
        &mut inner,
        &variables,
        inputs[inputs.len() - 1],
        &inputs[..sequences.len()],
    )?;
    let results =
        Vec::from_iter(lists.iter().map(|&(slot, _)| slot).chain(carried.iter().copied()));
    let mut step = inner.finish(results.iter().map(|&slot| next[slot]).collect());
    prune(&mut step);
    let (uses, needed) = (step.use_counts(), sequences.len() + carried.len());
    require!(uses[inputs[inputs.len() - 1].index()] == 0);
    let given = sequences.iter().copied().chain(slots.iter().map(|&slot| scan.initial[slot]));
    let used = given
        .zip(inputs)
        .enumerate()
        .filter(|&(at, (_, input))| at < needed || uses[input.index()] > 0);
    let operands: Vec<Value>;
    (operands, step.inputs) = used.map(|(_, pair)| pair).unzip();

    let op = Stepped { step: step.into(), sequences: sequences.len(), states: carried.len() };
    let mut last = scan.initial.clone();
    results.iter().zip(b.push_many(op, &operands)?).for_each(|(&slot, y)| last[slot] = y);
    let steps = b.int(count);
    scan.counted(b, &last, steps).map(Some)
}

impl Operator for Stepped {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let result = |(index, given): (usize, &Fact)| match index < self.lists() {
            true => Fact::new(given.dtype, [&x[0].dims()[..1], &given.dims()[1..]].concat()),
            false => given.without_value(),
        };
        Ok(self.step.facts(&self.step.outputs).iter().enumerate().map(result).collect())
    }

    fn eval(&self, _: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        bail!(UnsupportedUse, "a loop must be written out before it can run")
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Ok(Encoding::Virtual)
    }

    fn decode(_: &Encoded) -> Option<Self> {
        None
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::global(x, y)
    }

    fn work(&self, _: Operands<Fact>, _: &[Fact]) -> Work {
        Work::NONE
    }
}
