//! A loop read as a scan: it counts, reads a row of some tensors at each step, carries state, and
//! collects a row into others. A loop that does none of this is a scan all the same, in which every
//! variable is carried.

use std::collections::HashMap;

use super::counter::{self, Counter};
use crate::ir::build::{Arithmetic, Lists, Products};
use crate::ir::operators::{
    Binary, Concat, DynamicUpdateSlice, FullyConnected, Pack, Pairwise, ReadVariable, Reshape,
    WriteRows,
};
use crate::ir::{Builder, Copier, Graph, Node, Value};
use crate::passes::prune::prune;
use crate::support::diagnostic::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Counter(Counter),
    Invariant,
    Carried,
    Collected(Collection),
}

/// A list of which each step writes one row, and that nothing in the loop reads.
#[derive(Clone, Copy, PartialEq)]
pub struct Collection {
    pub position: Counter,
    /// The list gets longer if it must.
    pub lengthens: bool,
    /// Its elements are padded to the largest so far.
    pub widens: bool,
}

impl Collection {
    /// Overwrites `list`, or a window of it, with `rows` from `position` on.
    pub fn write(
        self,
        b: &mut Builder,
        list: Value,
        rows: Value,
        position: Value,
    ) -> Result<Value> {
        match self.widens {
            true => b.push(WriteRows { lengthens: false }, &[list, rows, position]),
            false => b.write_rows(list, rows, position),
        }
    }
}

pub struct Scan<'a> {
    cond: &'a Graph,
    /// The body, except that it returns just the new row, with a leading 1, for each collection.
    pub step: Graph,
    producers: Vec<Option<usize>>,
    pub roles: Vec<Role>,
    /// For each variable, the axes whose size a step can change.
    pub varying_axes: Vec<Vec<usize>>,
    /// Each variable's first value. Like the two below, it belongs to the graph around the loop.
    pub initial: Vec<Value>,
    /// The number of steps, if the condition does nothing but count. A negative number means none.
    pub count: Option<Value>,
    /// Values of `step` that are row `n`, at step `n`, of a tensor outside.
    pub reads: Vec<(Value, Value)>,
}

impl<'a> Scan<'a> {
    pub fn new(
        b: &mut Builder,
        cond: &'a Graph,
        body: &Graph,
        initial: Vec<Value>,
    ) -> Result<Self> {
        let changed_axes = |(&old, &new): (&Value, &Value)| {
            let (old, new) = (body.fact(old).dims(), body.fact(new).dims());
            (0..old.len()).filter(|&axis| new.get(axis) != Some(&old[axis])).collect()
        };
        let mut scan = Self {
            cond,
            step: body.clone(),
            producers: body.producers(),
            roles: Vec::new(),
            varying_axes: body.inputs.iter().zip(&body.outputs).map(changed_axes).collect(),
            initial,
            count: None,
            reads: Vec::new(),
        };
        scan.roles = (0..body.inputs.len()).map(|slot| scan.plain_role(b, slot)).collect();
        scan.find_collections(b, body);
        scan.count = scan.find_count(b)?;
        Ok(scan)
    }

    /// Each collection, with its variable.
    pub fn collections(&self) -> impl Iterator<Item = (usize, Collection)> {
        self.roles.iter().enumerate().filter_map(|(slot, role)| match role {
            Role::Collected(collection) => Some((slot, *collection)),
            _ => None,
        })
    }

    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.producers[value.index()].map(|index| &self.step.nodes[index])
    }

    /// The variable that `value` is in `graph`, which is the step or the condition, and its role.
    pub fn variable(&self, graph: &Graph, value: Value) -> Option<(usize, Role)> {
        graph.inputs.binary_search(&value).ok().map(|slot| (slot, self.roles[slot]))
    }

    fn plain_role(&self, b: &Builder, slot: usize) -> Role {
        let (old, new) = (self.step.inputs[slot], self.step.outputs[slot]);
        let counter = |update| Counter::of(b, &self.step, slot, self.initial[slot], update);
        match self.producer(new).and_then(counter) {
            Some(counter) => Role::Counter(counter),
            None if old == new => Role::Invariant,
            None => Role::Carried,
        }
    }

    /// A value of the step that is a counting variable, plus a constant or taken from an invariant.
    fn as_counter(&self, value: Value) -> Option<Counter> {
        self.counter_within(value, 4)
    }

    fn counter_within(&self, value: Value, depth: u32) -> Option<Counter> {
        if let Some((_, role)) = self.variable(&self.step, value) {
            return if let Role::Counter(counter) = role { Some(counter) } else { None };
        }
        let (node, depth) = (self.producer(value)?, depth.checked_sub(1)?);
        if let Some((inner, shift)) = counter::shifted(&self.step, node) {
            return self
                .counter_within(inner, depth)
                .map(|counter| Counter { offset: counter.offset + shift, ..counter });
        }
        let &[first, taken] = &node.inputs[..] else { return None };
        let taken = self
            .counter_within(taken, depth)
            .filter(|taken| taken.from.is_none() && node.op == Binary::Sub.plain())?;
        let (from, first) = match self.variable(&self.step, first) {
            Some((slot, Role::Invariant)) => (Some(slot), 0),
            _ => (None, counter::integer(&self.step, first)?),
        };
        Some(Counter { from, offset: first - taken.offset, descends: !taken.descends })
    }

    fn find_collections(&mut self, b: &Builder, body: &Graph) {
        let in_cond = self.cond.use_counts();
        let mut found: Vec<(usize, Value, Collection)> = (0..self.roles.len())
            .filter(|&slot| in_cond[self.cond.inputs[slot].index()] == 0)
            .filter_map(|slot| self.row_written(b, slot).map(|(row, how)| (slot, row, how)))
            .collect();
        // Only without the writes does it show whether anything else needs a list.
        while !found.is_empty() {
            found.iter().for_each(|&(slot, row, _)| self.step.outputs[slot] = row);
            prune(&mut self.step);
            let (uses, before) = (self.step.use_counts(), found.len());
            found.retain(|&(slot, ..)| uses[self.step.inputs[slot].index()] == 0);
            if found.len() == before {
                break;
            }
            self.step = body.clone();
        }
        found.into_iter().for_each(|(slot, _, how)| self.roles[slot] = Role::Collected(how));
        self.producers = self.step.producers();
    }

    /// The row that each step writes into the variable, if that is all it does to it.
    fn row_written(&self, b: &Builder, slot: usize) -> Option<(Value, Collection)> {
        let (list, write) = (self.step.inputs[slot], self.producer(self.step.outputs[slot])?);
        let axes = &self.varying_axes[slot];
        let (lengthens, widens) = (axes.contains(&0), axes.iter().any(|&axis| axis > 0));
        let (base, row, position) = match write.inputs[..] {
            [base, row, position] if write.op.is::<WriteRows>() => {
                (base, row, self.as_counter(position)?)
            }
            [base, row, corner] if write.op == DynamicUpdateSlice => {
                (base, row, self.row_of(corner)?)
            }
            [base, row] if write.op == (Concat { axis: 0 }) && base == list && !widens => {
                let offset = b.shape(self.initial[slot])[0].fixed()?;
                (base, row, Counter { offset, ..Counter::STEPS })
            }
            _ => return None,
        };

        let one_row = self.step.fact(row).dims().first()?.is(1);
        let simple = base == list && one_row && !(lengthens && position.descends);
        simple.then_some((row, Collection { position, lengthens, widens }))
    }

    /// The counter in a corner `[counter, 0, ..., 0]`.
    fn row_of(&self, corner: Value) -> Option<Counter> {
        let node = self.producer(corner)?;
        let zero = |&start: &Value| counter::integer(&self.step, start) == Some(0);
        let first = node.op == Reshape || node.op.is::<Pack>() && node.inputs[1..].iter().all(zero);
        first.then(|| self.as_counter(node.inputs[0]))?
    }

    /// The number of steps for a condition like `i < n && j < m`.
    fn find_count(&self, b: &mut Builder) -> Result<Option<Value>> {
        let cond = self.cond;
        let producers = cond.producers();
        let mut count: Option<Value> = None;
        for node in &cond.nodes {
            let (Some(&Pairwise(op, _)), &[x, y]) = (node.op.get(), &node.inputs[..]) else {
                return Ok(None);
            };
            if op == Binary::And && [x, y].iter().all(|side| producers[side.index()].is_some()) {
                continue;
            }
            let limit = match (cond.fact(y).tensor(), self.variable(cond, y)) {
                (Some(tensor), _) => b.constant(tensor.clone()),
                (_, Some((slot, Role::Invariant))) => self.initial[slot],
                _ => return Ok(None),
            };
            let Some((_, Role::Counter(counter))) = self.variable(cond, x) else { return Ok(None) };
            let Some(steps) = counter.steps_while(b, &self.initial, op, limit)? else {
                return Ok(None);
            };
            count = Some(match count {
                Some(other) if b.elements(other) != b.elements(steps) => {
                    b.binary(Binary::Minimum, other, steps)?
                }
                _ => steps,
            });
        }
        Ok(count)
    }

    /// Computes products of a row and constant weights for all rows at once, before the loop. One
    /// matrix product loads the weights once, and not once for each step.
    pub fn hoist_projections(&mut self, b: &mut Builder) -> Result<()> {
        if self.count.is_none() {
            return Ok(());
        }
        let rows: HashMap<Value, Value> = self.reads.iter().copied().collect();
        let mut projected = HashMap::new();
        let mut constants = Copier::new(&self.step);
        let rank = |value: Value| self.step.fact(value).rank();
        let is_constant = |&x: &Value| x == Value::ABSENT || self.step.fact(x).tensor().is_some();
        for node in &self.step.nodes {
            let (Some((first, rest)), &[result]) = (node.inputs.split_first(), &node.outputs[..])
            else {
                continue;
            };
            let all = match (rows.get(first), projected.get(first)) {
                _ if !rest.iter().all(is_constant) || rank(*first) != rank(result) => continue,
                (Some(&all), _) if node.op == FullyConnected::PLAIN => {
                    let operands = constants.values(b, rest);
                    let bias = operands.get(1).copied().filter(|&bias| bias != Value::ABSENT);
                    b.fully_connected(all, operands[0], bias)?
                }
                (_, Some(&all)) if node.op == Binary::Add.plain() => {
                    let bias = constants.value(b, rest[0]);
                    b.add(all, bias)?
                }
                _ => continue,
            };
            projected.insert(result, all);
            self.reads.push((result, all));
        }
        Ok(())
    }

    /// Copies step number `steps` into `b`, given a row for each of `reads`. Gives the variables
    /// after it, with the new row in place of each collection.
    ///
    /// Here and below, a variable that counts keeps its first value.
    pub fn copy_step(
        &self,
        b: &mut Builder,
        variables: &[Value],
        steps: Value,
        rows: &[Value],
    ) -> Result<Vec<Value>> {
        let mut copier = self.copier(b, &self.step, variables, steps)?;
        self.reads.iter().zip(rows).for_each(|(&(old, _), &new)| copier.bind(b, old, new));
        let mut next = copier.copy_all(b)?;
        for slot in (0..next.len()).filter(|&slot| matches!(self.roles[slot], Role::Counter(_))) {
            next[slot] = variables[slot];
        }
        Ok(next)
    }

    pub fn copy_cond(&self, b: &mut Builder, variables: &[Value], steps: Value) -> Result<Value> {
        Ok(self.copier(b, self.cond, variables, steps)?.copy_all(b)?[0])
    }

    /// The variables as the source has them after `steps`.
    pub fn counted(
        &self,
        b: &mut Builder,
        variables: &[Value],
        steps: Value,
    ) -> Result<Vec<Value>> {
        let current = |(role, &variable): (&Role, &Value)| match role {
            Role::Counter(counter) => counter.after(b, variables, steps),
            _ => Ok(variable),
        };
        self.roles.iter().zip(variables).map(current).collect()
    }

    /// Whether evaluating the condition once more changes nothing.
    pub fn cond_is_repeatable(&self) -> bool {
        self.cond.nodes.iter().all(|node| node.op.is_pure() || node.op.is::<ReadVariable>())
    }

    fn copier<'g>(
        &self,
        b: &mut Builder,
        graph: &'g Graph,
        variables: &[Value],
        steps: Value,
    ) -> Result<Copier<'g>> {
        let mut copier = Copier::new(graph);
        for (slot, value) in self.counted(b, variables, steps)?.into_iter().enumerate() {
            if !matches!(self.roles[slot], Role::Collected(_)) {
                copier.bind(b, graph.inputs[slot], value);
            }
        }
        Ok(copier)
    }
}
