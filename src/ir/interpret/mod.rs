//! Runs graphs through their operators' `eval`. It is a tool of the converter, and LiteRT stays the
//! judge of what a file computes.

mod kernels;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;

use crate::ir::operators::{KeptState, Reshape};
use crate::ir::{
    DType, Dim, Fact, Graph, Machine, Node, Program, Range, Role, Scaling, Shape, Tensor, Value,
};
use crate::support::diagnostic::{Result, ensure, error};

pub use kernels::SOFTMAX_FLOOR;

/// The work that one operator costs beside its elements, in steps.
const OVERHEAD: i64 = 1 << 10;

/// What a run may still take. It is counted and not timed, so it ends alike on every machine.
#[derive(Clone, Copy)]
pub struct Budget {
    /// Multiplications, comparisons and elements written.
    pub steps: i64,
    /// Elements of one tensor.
    pub elements: i64,
}

impl Budget {
    pub const UNLIMITED: Self = Self { steps: i64::MAX, elements: i64::MAX };
}

/// Sees each value as it is computed, and may change it.
pub trait Watcher {
    fn input(&mut self, _: &Graph, _: Value, _: &mut Tensor) -> Result<()> {
        Ok(())
    }

    /// Comes before the node runs.
    fn operands(&mut self, _: &Node, _: &mut [Option<Tensor>]) -> Result<()> {
        Ok(())
    }

    fn node(
        &mut self,
        _: &Graph,
        _: &Node,
        _operands: &[Option<Tensor>],
        _results: &mut [Tensor],
    ) -> Result<()> {
        Ok(())
    }

    /// Comes before the [`Self::node`] of its LSTM.
    fn cell(&mut self, _: Range) {}
}

impl Watcher for () {}

/// Keeps variables, tables and state from one run to the next. It knows graphs and nodes by their
/// addresses, so they must outlive it.
pub struct Interpreter<'a, W = ()> {
    pub watcher: W,
    pub budget: Budget,
    fast: bool,
    /// Whether layers keep their weights in the form that they compute with.
    keeps_weights: bool,
    schedules: HashMap<usize, Arc<Schedule>>,
    resources: HashMap<Vec<Bytes>, Vec<Tensor>>,
    /// By the address of a node, and a key of its choice.
    kept: HashMap<[usize; 2], Option<Box<dyn Any + Send>>>,
    /// The contents of each [`KeptState`], by the address of its graph and its value.
    states: HashMap<(usize, Value), Tensor>,
    running: usize,
    graphs: PhantomData<&'a Graph>,
}

/// What is worked out once for each graph.
struct Schedule {
    /// For each value, the constant in memory.
    constants: Vec<Option<Tensor>>,
    /// For each value, the last node that needs it. An output outlives them all.
    last_uses: Vec<usize>,
}

impl Interpreter<'_> {
    /// It runs on the calling thread, and gives the same results on every processor.
    pub fn reproducible(budget: Budget) -> Self {
        Self { budget, fast: false, ..Self::fast() }
    }

    /// It uses vector instructions, and the threads of the current `rayon` pool.
    pub fn fast() -> Self {
        Self::watched(())
    }
}

impl<'a, W: Watcher> Interpreter<'a, W> {
    /// A [`fast`](Interpreter::fast) one.
    pub fn watched(watcher: W) -> Self {
        Self {
            watcher,
            budget: Budget::UNLIMITED,
            fast: true,
            keeps_weights: true,
            schedules: HashMap::new(),
            resources: HashMap::new(),
            kept: HashMap::new(),
            states: HashMap::new(),
            running: 0,
            graphs: PhantomData,
        }
    }

    /// It reads a layer's weights each time that it runs the layer, so they need not all fit in memory.
    pub fn streaming(watcher: W, fast: bool) -> Self {
        Self { fast, keeps_weights: false, ..Self::watched(watcher) }
    }

    /// Puts variables, tables and state as they are before the first invocation.
    pub fn start(&mut self, program: &'a Program) -> Result<()> {
        self.resources.clear();
        self.states.clear();
        program.initializer.iter().try_for_each(|graph| self.run(graph, Vec::new()).map(drop))
    }

    pub fn run(&mut self, graph: &'a Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let (wanted, given) = (graph.inputs.len(), inputs.len());
        ensure!(wanted == given, InvalidOption, "the graph takes {wanted} inputs, not {given}");
        self.call(graph, inputs)
    }

    fn schedule(&mut self, graph: &Graph) -> Result<Arc<Schedule>> {
        if let Some(schedule) = self.schedules.get(&address(graph)) {
            return Ok(schedule.clone());
        }
        let mut constants = vec![None; graph.value_count()];
        let mut last_uses = vec![0; graph.value_count()];
        for (index, node) in graph.nodes.iter().enumerate() {
            for (slot, value) in
                node.inputs.iter().enumerate().filter(|(_, value)| **value != Value::ABSENT)
            {
                last_uses[value.index()] = index;
                let Some(tensor) =
                    graph.fact(*value).tensor().filter(|_| constants[value.index()].is_none())
                else {
                    continue;
                };
                self.spend(tensor.len(), 0)?;
                // A layer keeps its weights in a form of its own, so those need not stay in memory twice.
                let is_quantized_on_device =
                    tensor.scales().is_some() && graph.fact(*value).quant.is_none();
                constants[value.index()] = Some(
                    match matches!(node.op.role(slot), Role::Weights(_)) || is_quantized_on_device {
                        true => tensor.clone(),
                        false => reals(tensor)?.load()?,
                    },
                );
            }
        }
        for output in &graph.outputs {
            last_uses[output.index()] = usize::MAX;
            constants[output.index()] = graph.fact(*output).tensor().map(reals).transpose()?;
        }
        let schedule = Arc::new(Schedule { constants, last_uses });
        Ok(self.schedules.entry(address(graph)).or_insert(schedule).clone())
    }

    /// Gives each result its value, in memory. A variable tensor that the node updates gets its new one.
    fn run_node(
        &mut self,
        graph: &Graph,
        node: &Node,
        mut inputs: Vec<Option<Tensor>>,
        values: &mut [Option<Tensor>],
    ) -> Result<()> {
        self.spend(0, 0)?;
        self.running = address(node);
        self.watcher.operands(node, &mut inputs)?;
        let mut results = node.op.eval(inputs.iter().cloned(), self)?;
        for (result, &output) in results.iter_mut().zip(&node.outputs) {
            let fact = graph.fact(output);
            *result = match fact.quant.filter(|_| fact.dtype == DType::F32 && !keeps_integers(node))
            {
                Some(quant) => kernels::stored(graph, node, &inputs, result, quant)?,
                None => result.load()?,
            };
        }
        self.watcher.node(graph, node, &inputs, &mut results)?;
        let mut results = results.into_iter();
        for (&output, result) in node.outputs.iter().zip(&mut results) {
            check_fits(&result, graph.fact(output))?;
            let result = match node.op.is::<KeptState>() {
                true => self.states.entry((address(graph), output)).or_insert(result).clone(),
                false => result,
            };
            values[output.index()] = Some(result);
        }
        for (updated, state) in results.zip(node.states()) {
            self.states.entry((address(graph), state)).and_modify(|kept| *kept = updated.clone());
            values[state.index()] = Some(updated);
        }
        Ok(())
    }
}

impl<W: Watcher> Machine for Interpreter<'_, W> {
    fn is_fast(&self) -> bool {
        self.fast
    }

    fn spend(&mut self, elements: i64, steps: i64) -> Result<()> {
        crate::support::cancel::checkpoint();
        let steps = if elements == 0 { steps.max(OVERHEAD) } else { steps };
        let affordable = elements <= self.budget.elements && steps <= self.budget.steps;
        ensure!(affordable, Limit, "it takes too much time or memory to evaluate");
        self.budget.steps -= steps;
        Ok(())
    }

    fn call(&mut self, graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.spend(0, 0)?;
        let schedule = self.schedule(graph)?;
        let mut values: Vec<Option<Tensor>> = vec![None; graph.value_count()];
        for (input, mut tensor) in graph.inputs.iter().zip(inputs) {
            check_fits(&tensor, graph.fact(*input))?;
            self.watcher.input(graph, *input, &mut tensor)?;
            values[input.index()] = Some(tensor);
        }
        let read = |values: &[Option<Tensor>], value: &Value| {
            values
                .get(value.index())?
                .as_ref()
                .or(schedule.constants[value.index()].as_ref())
                .cloned()
        };
        for (index, node) in graph.nodes.iter().enumerate() {
            let inputs = node.inputs.iter().map(|value| read(&values, value)).collect();
            self.run_node(graph, node, inputs, &mut values)
                .map_err(|error| error.at(&node.origin))?;
            for value in node.operands().chain(node.outputs.iter().copied()) {
                values[value.index()].take_if(|_| schedule.last_uses[value.index()] <= index);
            }
        }
        let output = |value| {
            read(&values, value).ok_or_else(|| error!(InvalidModel, "an output is undefined"))
        };
        graph.outputs.iter().map(output).collect()
    }

    fn resource(&mut self, handle: &Tensor) -> Result<&mut Vec<Tensor>> {
        Ok(self.resources.entry(handle.strings()?).or_default())
    }

    fn kept(&mut self, key: usize) -> Option<&mut Option<Box<dyn Any + Send>>> {
        self.keeps_weights.then(|| self.kept.entry([self.running, key]).or_default())
    }

    fn saw_cell(&mut self, range: Range) {
        self.watcher.cell(range)
    }
}

/// A quantized constant as the float32 that operators compute with.
fn reals(tensor: &Tensor) -> Result<Tensor> {
    match tensor.scales() {
        Some(_) => Tensor::from_f32s(DType::F32, tensor.shape(), tensor.f32s()?.to_vec()),
        None => Ok(tensor.clone()),
    }
}

/// Whether its results are on their quantizations already.
fn keeps_integers(node: &Node) -> bool {
    node.op.integers().scaling == Scaling::Carries || node.op == Reshape
}

pub fn address<T>(item: &T) -> usize {
    std::ptr::from_ref(item).addr()
}

fn check_fits(tensor: &Tensor, fact: &Fact) -> Result<()> {
    let fits = |dims: &Shape| {
        dims.len() == tensor.shape().len()
            && dims.iter().zip(tensor.shape()).all(|(dim, &size)| dim.may_equal(Dim::Fixed(size)))
    };
    let fits = tensor.dtype() == fact.dtype && fact.shape.as_ref().is_none_or(fits);
    ensure!(fits, InvalidModel, "{tensor:?} stands where {fact} is expected");
    Ok(())
}
