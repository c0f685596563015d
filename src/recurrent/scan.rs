//! A loop read as a scan: it counts from zero, reads a row of some tensors at each step, carries
//! state, and collects a row into others. A loop that does none of this is a scan all the same, in
//! which every variable is carried.

use std::collections::HashMap;

use crate::diagnostic::Result;
use crate::ir::op::Binary;
use crate::ir::{Builder, Copier, DType, Graph, Node, Op, Value};
use crate::passes::prune;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// An int32 that starts at 0 and grows by 1.
    Counter,
    Invariant,
    Carried,
    /// A list that each step writes at the counter, and that nothing in the loop reads.
    Collected {
        /// The list gets longer if it must.
        lengthens: bool,
        /// Its elements are padded to the largest so far.
        widens: bool,
    },
}

pub struct Scan<'a> {
    cond: &'a Graph,
    /// The body, except that it returns just the new row, with a leading 1, for each collected list.
    pub step: Graph,
    counter: Option<usize>,
    producers: Vec<Option<usize>>,
    pub roles: Vec<Role>,
    /// For each variable, the axes whose size a step can change.
    pub varying_axes: Vec<Vec<usize>>,
    /// Each variable's first value. Like the two below, it belongs to the graph around the loop.
    pub initial: Vec<Value>,
    /// The number of steps, if the condition does nothing but count.
    pub count: Option<Value>,
    /// Values of `step` that are the row at the counter of a tensor outside.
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
            counter: None,
            producers: body.producers(),
            roles: Vec::new(),
            varying_axes: body.inputs.iter().zip(&body.outputs).map(changed_axes).collect(),
            initial,
            count: None,
            reads: Vec::new(),
        };
        scan.roles = (0..body.inputs.len()).map(|slot| scan.plain_role(b, slot)).collect();
        scan.counter = scan.roles.iter().position(|&role| role == Role::Counter);
        if scan.counter.is_some() {
            scan.find_collected(b, body);
            scan.find_reads();
            scan.count = scan.find_count(b)?;
        }
        Ok(scan)
    }

    /// The first of the variables that count.
    pub fn counter(&self) -> Option<usize> {
        self.counter
    }

    pub fn collected(&self) -> impl Iterator<Item = usize> {
        (0..self.roles.len()).filter(|&slot| matches!(self.roles[slot], Role::Collected { .. }))
    }

    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.producers[value.index()].map(|index| &self.step.nodes[index])
    }

    /// The variable that `value` is in `graph`, which is the step or the condition.
    fn slot_of(graph: &Graph, value: Value) -> Option<usize> {
        graph.inputs.binary_search(&value).ok()
    }

    fn has_role(&self, graph: &Graph, value: Value, role: Role) -> bool {
        Self::slot_of(graph, value).is_some_and(|slot| self.roles[slot] == role)
    }

    fn is_constant(&self, value: Value, number: i64) -> bool {
        let scalar = self.step.fact(value).tensor().filter(|tensor| tensor.len() == 1);
        scalar.is_some_and(|tensor| tensor.ints().is_ok_and(|ints| ints == [number]))
    }

    fn plain_role(&self, b: &Builder, slot: usize) -> Role {
        let (old, new, first) =
            (self.step.inputs[slot], self.step.outputs[slot], self.initial[slot]);
        let starts_at_zero = b.dtype(first) == DType::I32 && b.uniform(first) == Some(0.0);
        let adds_one = |node: &Node| match (&node.op, &node.inputs[..]) {
            (Op::Binary(Binary::Add, _), &[x, y]) => {
                [(x, y), (y, x)].iter().any(|&(x, y)| x == old && self.is_constant(y, 1))
            }
            _ => false,
        };
        match self.producer(new).is_some_and(adds_one) {
            true if starts_at_zero && self.step.fact(new).rank() == Some(0) => Role::Counter,
            _ if old == new => Role::Invariant,
            _ => Role::Carried,
        }
    }

    fn find_collected(&mut self, b: &Builder, body: &Graph) {
        let in_cond = self.cond.use_counts();
        let mut found: Vec<(usize, Value, Role)> = (0..self.roles.len())
            .filter(|&slot| in_cond[self.cond.inputs[slot].index()] == 0)
            .filter_map(|slot| self.row_written(b, slot).map(|(row, role)| (slot, row, role)))
            .collect();
        // Only without the writes does it show whether anything else needs a list.
        while !found.is_empty() {
            self.step = body.clone();
            found.iter().for_each(|&(slot, row, _)| self.step.outputs[slot] = row);
            prune(&mut self.step);
            let (uses, before) = (self.step.use_counts(), found.len());
            found.retain(|&(slot, ..)| uses[self.step.inputs[slot].index()] == 0);
            if found.len() == before {
                break;
            }
            self.step = body.clone();
        }
        found.into_iter().for_each(|(slot, _, role)| self.roles[slot] = role);
        self.producers = self.step.producers();
    }

    /// The row that each step writes into the variable at the counter, if that is all it does.
    fn row_written(&self, b: &Builder, slot: usize) -> Option<(Value, Role)> {
        let (list, write) = (self.step.inputs[slot], self.producer(self.step.outputs[slot])?);
        let axes = &self.varying_axes[slot];
        let (lengthens, widens) = (axes.contains(&0), axes.iter().any(|&axis| axis > 0));
        let (mut base, row) = match (&write.op, &write.inputs[..]) {
            (Op::DynamicUpdateSlice, &[base, row, corner]) if self.is_at_counter(corner) => {
                (base, row)
            }
            (Op::Concat { axis: 0 }, &[base, row])
                if base == list && !widens && b.shape(self.initial[slot])[0].is(0) =>
            {
                (base, row)
            }
            _ => return None,
        };
        // The padding that a list's own op makes is known to be just enough for the new row.
        while let Some(pad) = self.producer(base)
            && (&pad.op, pad.origin.op()) == (&Op::Pad, "TensorListSetItem")
        {
            base = pad.inputs[0];
        }
        let one_row = self.step.fact(row).dims().first()?.is(1);
        (base == list && one_row).then_some((row, Role::Collected { lengthens, widens }))
    }

    fn is_at_counter(&self, corner: Value) -> bool {
        self.producer(corner).is_some_and(|node| {
            let counts = || self.has_role(&self.step, node.inputs[0], Role::Counter);
            match node.op {
                Op::Pack { .. } => {
                    counts() && node.inputs[1..].iter().all(|&x| self.is_constant(x, 0))
                }
                Op::Reshape => counts(),
                _ => false,
            }
        })
    }

    fn find_reads(&mut self) {
        for node in &self.step.nodes {
            if let (Op::Gather { axis: 0, .. }, &[rows, index]) = (&node.op, &node.inputs[..])
                && self.has_role(&self.step, index, Role::Counter)
                && let Some(slot) = Self::slot_of(&self.step, rows)
                && self.roles[slot] == Role::Invariant
            {
                self.reads.push((node.outputs[0], self.initial[slot]));
            }
        }
    }

    /// The least of the limits in a condition like `i < n && j < m`.
    fn find_count(&self, b: &mut Builder) -> Result<Option<Value>> {
        let cond = self.cond;
        let mut count: Option<Value> = None;
        for node in &cond.nodes {
            let (counter, limit) = match (&node.op, &node.inputs[..]) {
                (Op::Binary(Binary::Less, _), &[counter, limit])
                | (Op::Binary(Binary::Greater, _), &[limit, counter]) => (counter, limit),
                (Op::Binary(Binary::And, _), &[x, y])
                    if [x, y].iter().all(|&v| {
                        Self::slot_of(cond, v).is_none() && cond.fact(v).tensor().is_none()
                    }) =>
                {
                    continue;
                }
                _ => return Ok(None),
            };
            let limit = match (cond.fact(limit).tensor(), Self::slot_of(cond, limit)) {
                _ if !self.has_role(cond, counter, Role::Counter) => return Ok(None),
                (Some(tensor), _) => b.constant(tensor.clone()),
                (_, Some(slot)) if self.roles[slot] == Role::Invariant => self.initial[slot],
                _ => return Ok(None),
            };
            count = Some(match count {
                Some(other) if b.elements(other) != b.elements(limit) => {
                    b.binary(Binary::Minimum, other, limit)?
                }
                _ => limit,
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
        let mut copier = Copier::new(&self.step);
        for node in &self.step.nodes {
            let Some((first, rest)) = node.inputs.split_first() else { continue };
            let rank = self.step.fact(*first).dims().len();
            let constant = |&v: &Value| v == Value::ABSENT || self.step.fact(v).tensor().is_some();
            let all = match (&node.op, rows.get(first), projected.get(first)) {
                _ if !rest.iter().all(constant) => continue,
                (Op::FullyConnected { .. }, Some(&all), _)
                    if rank == self.step.fact(node.outputs[0]).dims().len() =>
                {
                    let operands = copier.values(b, rest);
                    let bias = operands.get(1).copied().filter(|&bias| bias != Value::ABSENT);
                    b.fully_connected(all, operands[0], bias)?
                }
                (Op::Binary(Binary::Add, _), _, Some(&all))
                    if self.step.fact(rest[0]).dims().len() <= rank =>
                {
                    let bias = copier.value(b, rest[0]);
                    b.add(all, bias)?
                }
                _ => continue,
            };
            projected.insert(node.outputs[0], all);
            self.reads.push((node.outputs[0], all));
        }
        Ok(())
    }

    /// Copies one step into `b`, and gives its outputs. `rows` has one value for each of `reads`.
    pub fn copy_step(
        &self,
        b: &mut Builder,
        variables: &[Value],
        rows: &[Value],
    ) -> Result<Vec<Value>> {
        let mut copier = self.copier(b, &self.step, variables);
        self.reads.iter().zip(rows).for_each(|(&(old, _), &new)| copier.bind(b, old, new));
        copier.copy_all(b)
    }

    pub fn copy_cond(&self, b: &mut Builder, variables: &[Value]) -> Result<Value> {
        Ok(self.copier(b, self.cond, variables).copy_all(b)?[0])
    }

    /// Whether evaluating the condition once more changes nothing.
    pub fn cond_is_repeatable(&self) -> bool {
        self.cond.nodes.iter().all(|node| node.op.is_pure() || node.op == Op::ReadVariable)
    }

    fn copier<'g>(&self, b: &Builder, graph: &'g Graph, variables: &[Value]) -> Copier<'g> {
        let mut copier = Copier::new(graph);
        for (slot, &input) in graph.inputs.iter().enumerate() {
            match (self.roles[slot], self.counter()) {
                (Role::Collected { .. }, _) => {}
                (Role::Counter, Some(first)) => copier.bind(b, input, variables[first]),
                _ => copier.bind(b, input, variables[slot]),
            }
        }
        copier
    }
}
