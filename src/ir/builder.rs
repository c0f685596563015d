//! Builds a graph front to back. This file holds the bookkeeping: constants, merging of equal
//! nodes, and folding. The methods for each operator, with their inference, are in `crate::ops`.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};

use bytes::Bytes;

use super::{DType, Dim, Dims, Fact, Graph, Known, Node, Op, Shape, Tensor, Value};
use super::{element_count, fixed_dims, shape_of};
use crate::diagnostic::{Origin, Result, ensure, error};
use crate::limits::{MAX_DIM, MAX_ELEMENTS, MAX_FOLD_GROWTH, MAX_RANK, MAX_RESULTS};

/// Integer tensors up to this size are tracked element by element, as shapes are.
const MAX_TRACKED: i64 = 2 * MAX_RANK as i64;

/// Constants up to this many elements may be read while the graph is built.
const MAX_INSPECTED: i64 = 1 << 16;

/// Equal constants up to this many elements share a value, so that their users can be merged.
const MAX_INTERNED: i64 = 64;

/// A node is compared with this many others that differ from it at most in their options. More
/// would take quadratic time.
const MAX_COMPARED: usize = 64;

#[derive(Default)]
pub struct Builder {
    graph: Graph,
    producers: Vec<Option<usize>>,
    pure_nodes: HashMap<(Discriminant<Op>, Vec<Value>), Vec<usize>>,
    small_constants: HashMap<(DType, Vec<i64>, Bytes), Value>,
    symbol_axes: HashMap<u64, (Value, usize)>,
    /// The source node that new nodes are attributed to.
    pub origin: Origin,
}

impl Builder {
    pub fn finish(mut self, outputs: Vec<Value>) -> Graph {
        self.graph.outputs = outputs;
        self.graph
    }

    pub fn input(&mut self, fact: Fact) -> Result<Value> {
        let value = self.runtime_value(fact)?;
        self.graph.inputs.push(value);
        // The last input wins. In a loop that is a capture, so reading a size pins no list.
        for (axis, dim) in self.graph.fact(value).dims().iter().enumerate() {
            if let Dim::Symbol(symbol) = dim {
                self.symbol_axes.insert(*symbol, (value, axis));
            }
        }
        Ok(value)
    }

    /// A value that no node computes: a constant, or a handle that exists only during lowering.
    pub fn value(&mut self, fact: Fact) -> Value {
        self.producers.push(None);
        self.graph.add_value(fact)
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        let small = tensor.len() <= MAX_INTERNED && tensor.is_in_memory();
        let bytes = if small { tensor.bytes().ok() } else { None };
        let Some(bytes) = bytes else { return self.value(Fact::constant(tensor)) };
        let key = (tensor.dtype(), tensor.shape().to_vec(), bytes);
        if let Some(&value) = self.small_constants.get(&key) {
            return value;
        }
        let value = self.value(Fact::constant(tensor));
        self.small_constants.insert(key, value);
        value
    }

    /// A rank-0 constant of any real or bool type.
    pub fn scalar(&mut self, dtype: DType, value: f64) -> Result<Value> {
        Ok(self.constant(Tensor::from_floats(dtype, &[], [value])?))
    }

    /// A rank-0 constant of the same type as `like`.
    pub fn scalar_like(&mut self, like: Value, value: f64) -> Result<Value> {
        self.scalar(self.dtype(like), value)
    }

    /// A rank-0 int32 constant. Like [`Self::int_vector`], it saturates.
    pub fn int(&mut self, value: i64) -> Value {
        self.constant(Tensor::from_i32s(&[], &[value]))
    }

    /// A rank-1 int32 constant.
    pub fn int_vector(&mut self, values: &[i64]) -> Value {
        self.constant(Tensor::from_i32s(&[values.len() as i64], values))
    }

    /// Appends a node with one result, whose fact the caller has inferred.
    pub fn push(&mut self, op: Op, inputs: &[Value], result: Fact) -> Result<Value> {
        if let Some(tensor) = settled(&result)? {
            return Ok(self.constant(tensor));
        }
        Ok(self.push_many(op, inputs, vec![result])?[0])
    }

    /// Appends a node, or returns the results of an equal one.
    pub fn push_many(
        &mut self,
        op: Op,
        inputs: &[Value],
        results: Vec<Fact>,
    ) -> Result<Vec<Value>> {
        ensure!(results.len() <= MAX_RESULTS, Limit, "a node has more than {MAX_RESULTS} results");
        let index = self.graph.nodes.len();
        let key = op.is_pure().then(|| (discriminant(&op), inputs.to_vec()));
        let candidates = key.as_ref().and_then(|key| self.pure_nodes.get(key));
        let candidates = candidates.into_iter().flatten().take(MAX_COMPARED);
        for node in candidates.map(|&index| &self.graph.nodes[index]) {
            let dtypes = node.outputs.iter().map(|&output| self.dtype(output));
            if node.op == op && dtypes.eq(results.iter().map(|fact| fact.dtype)) {
                return Ok(node.outputs.clone());
            }
        }
        let outputs = results.into_iter().map(|fact| self.runtime_value(fact));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        outputs.iter().for_each(|output| self.producers[output.index()] = Some(index));
        if let Some(key) = key {
            self.pure_nodes.entry(key).or_default().push(index);
        }
        let origin = self.origin.clone();
        self.graph.nodes.push(Node {
            op,
            inputs: inputs.to_vec(),
            outputs: outputs.clone(),
            origin,
        });
        Ok(outputs)
    }

    /// Like [`Self::push`], but gives a constant if every input is one and [`Self::fold`] agrees.
    pub fn push_or_fold(
        &mut self,
        op: Op,
        inputs: &[Value],
        result: Fact,
        compute: impl Fn(&[Tensor], &[i64]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Value> {
        match self.fold(inputs, &result, compute)? {
            Some(value) => Ok(value),
            None => self.push(op, inputs, result),
        }
    }

    /// The constant that `compute` makes of constant inputs and the result's shape, unless it would
    /// be much larger than they are. A large one is computed only when it is written.
    pub fn fold(
        &mut self,
        inputs: &[Value],
        result: &Fact,
        compute: impl Fn(&[Tensor], &[i64]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Option<Value>> {
        let tensors: Option<Vec<Tensor>> =
            inputs.iter().map(|&v| self.tensor(v).cloned()).collect();
        let (Some(tensors), Some(shape)) = (tensors, self.foldable_shape(inputs, result.dims()))
        else {
            return Ok(None);
        };
        let tensor = Tensor::computed(result.dtype, &shape, tensors, compute)?;
        Ok(tensor.map(|tensor| self.constant(tensor)))
    }

    /// The sizes of `shape`, if a constant that large may replace the constants `inputs`.
    pub fn foldable_shape(&self, inputs: &[Value], shape: &[Dim]) -> Option<Vec<i64>> {
        let stored = |&value: &Value| self.tensor(value).map(Tensor::distinct_len);
        let before: i64 = inputs.iter().map(stored).sum::<Option<i64>>()?;
        let after = element_count(shape).fixed()?;
        fixed_dims(shape).filter(|_| after <= before.max(MAX_FOLD_GROWTH))
    }

    pub fn node_count(&self) -> usize {
        self.graph.nodes.len()
    }

    pub fn fact(&self, value: Value) -> &Fact {
        self.graph.fact(value)
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.fact(value).dtype
    }

    /// Lowering checks that operands have a known rank before an op's rule sees them.
    pub fn shape(&self, value: Value) -> Shape {
        self.fact(value).dims().to_vec()
    }

    pub fn rank(&self, value: Value) -> usize {
        self.fact(value).dims().len()
    }

    /// The shape of an operand that must have rank `N`. `role` names it in the error.
    pub fn shape_of_rank<const N: usize>(&self, value: Value, role: &str) -> Result<[Dim; N]> {
        let fact = self.fact(value);
        let wrong = |_| error!(InvalidModel, "{role} must have rank {N}, not {fact}");
        fact.dims().try_into().map_err(wrong)
    }

    pub fn tensor(&self, value: Value) -> Option<&Tensor> {
        self.fact(value).tensor()
    }

    /// The elements of a small integer or bool constant.
    pub fn ints(&self, value: Value) -> Option<Vec<i64>> {
        let tensor = self.tensor(value).filter(|tensor| tensor.len() <= MAX_INSPECTED)?;
        tensor.ints().ok()
    }

    /// The elements of a small real or bool constant.
    pub fn floats(&self, value: Value) -> Option<Vec<f64>> {
        let tensor = self.tensor(value).filter(|tensor| tensor.len() <= MAX_INSPECTED)?;
        tensor.floats().ok()
    }

    /// The number that every element of a constant equals.
    pub fn uniform(&self, value: Value) -> Option<f64> {
        let elements = match self.tensor(value)?.splat_element() {
            Some(element) => element.floats().ok()?,
            None => self.floats(value)?,
        };
        elements.first().copied().filter(|first| elements.iter().all(|other| other == first))
    }

    /// The elements of an operand that must be an integer constant. `role` names it in the error.
    pub fn const_ints(&self, value: Value, role: &str) -> Result<Vec<i64>> {
        self.ints(value).ok_or_else(|| error!(UnsupportedUse, "{role} must be an integer constant"))
    }

    pub fn const_int(&self, value: Value, role: &str) -> Result<i64> {
        let elements = self.const_ints(value, role)?;
        ensure!(elements.len() == 1, InvalidModel, "{role} must be a single integer");
        Ok(elements[0])
    }

    /// What is known of each element of an index tensor that is small enough to be a shape.
    pub fn elements(&self, value: Value) -> Option<Vec<Dim>> {
        let fact = self.fact(value);
        let count = element_count(fact.shape.as_ref()?).fixed()?;
        if !fact.dtype.is_index() || count > MAX_TRACKED {
            return None;
        }
        match &fact.known {
            Known::Dims(elements) => Some(elements.clone()),
            Known::Constant(_) => self.ints(value).as_deref().map(shape_of),
            _ => Some(vec![Dim::Unknown; count as usize]),
        }
    }

    /// The node that computes `value`, unless it is an input or a constant.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.producers[value.index()].map(|index| &self.graph.nodes[index])
    }

    /// A value of this graph that has the symbol among its dimensions, and on which axis.
    pub fn symbol_axis(&self, dim: Dim) -> Option<(Value, usize)> {
        match dim {
            Dim::Symbol(symbol) => self.symbol_axes.get(&symbol).copied(),
            _ => None,
        }
    }

    fn runtime_value(&mut self, mut fact: Fact) -> Result<Value> {
        check_shape(fact.dims())?;
        for dim in fact.shape.iter_mut().flatten().filter(|dim| matches!(dim, Dim::Unknown)) {
            *dim = Dim::new_symbol();
        }
        let value = self.value(fact);
        for (axis, dim) in self.graph.fact(value).dims().iter().enumerate() {
            if let Dim::Symbol(symbol) = dim {
                self.symbol_axes.entry(*symbol).or_insert((value, axis));
            }
        }
        Ok(value)
    }
}

/// The constant that a result must be, because it is empty or each of its elements is known.
fn settled(result: &Fact) -> Result<Option<Tensor>> {
    check_shape(result.dims())?;
    let Some(shape) = result.shape.as_deref().and_then(fixed_dims) else { return Ok(None) };
    match &result.known {
        _ if shape.contains(&0) && result.dtype.is_data() => {
            Tensor::zeros(result.dtype, &shape).map(Some)
        }
        Known::Dims(elements) => {
            let constant = |elements| Tensor::from_ints(result.dtype, &shape, elements);
            fixed_dims(elements).map(constant).transpose()
        }
        _ => Ok(None),
    }
}

/// Refuses a shape past the limits, after which arithmetic on its sizes cannot overflow.
pub(super) fn check_shape(shape: &[Dim]) -> Result<()> {
    ensure!(shape.len() <= MAX_RANK, Limit, "a tensor has more than {MAX_RANK} dimensions");
    let mut count = 1i64;
    for size in shape.iter().filter_map(|dim| dim.fixed()) {
        ensure!(size >= 0, InvalidModel, "shape {} has a negative size", Dims(shape));
        count = count.saturating_mul(size.max(1));
        ensure!(
            size <= MAX_DIM && count <= MAX_ELEMENTS,
            Limit,
            "shape {} is too large",
            Dims(shape)
        );
    }
    Ok(())
}
