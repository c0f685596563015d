//! What the unit tests share: small graphs, seeded numbers, and ways to compare results.

use crate::ir::interpret::{Budget, Interpreter};
use crate::ir::{
    Builder, DType, Dim, EntryPoint, Fact, Graph, Op, Operator, Program, Tensor, Value, verify,
};
use crate::passes::prune::prune;
use crate::support::diagnostic::Result;
use crate::support::seeded::Seeded;

/// In a list of sizes, a dynamic dimension.
pub const FREE: i64 = -1;

pub fn fact(dtype: DType, sizes: &[i64]) -> Fact {
    let dim = |&size: &i64| Dim::from((size != FREE).then_some(size));
    Fact::new(dtype, Vec::from_iter(sizes.iter().map(dim)))
}

pub fn floats(shape: &[i64], elements: &[f64]) -> Tensor {
    Tensor::from_floats(DType::F32, shape, elements.iter().copied()).unwrap()
}

/// Float32 from -1 to 1.
pub fn random(shape: &[i64], seed: u64) -> Tensor {
    let mut seeded = Seeded::new(seed);
    floats(shape, &Vec::from_iter((0..shape.iter().product()).map(|_| seeded.between(-1.0, 1.0))))
}

/// A constant of [`random`] numbers.
pub fn weights(b: &mut Builder, shape: &[i64], seed: u64) -> Value {
    b.constant(random(shape, seed))
}

/// A graph from float32 inputs to one output.
#[track_caller]
pub fn graph<const N: usize>(
    shapes: [&[i64]; N],
    body: impl FnOnce(&mut Builder, [Value; N]) -> Result<Value>,
) -> Graph {
    typed_graph(shapes.map(|shape| fact(DType::F32, shape)), |b, x| Ok(vec![body(b, x)?]))
}

#[track_caller]
pub fn typed_graph<const N: usize>(
    inputs: [Fact; N],
    body: impl FnOnce(&mut Builder, [Value; N]) -> Result<Vec<Value>>,
) -> Graph {
    let mut b = Builder::default();
    let inputs = inputs.map(|fact| b.input(fact).unwrap());
    let outputs = body(&mut b, inputs).unwrap();
    let mut graph = b.finish(outputs);
    prune(&mut graph);
    verify(&graph).unwrap();
    graph
}

/// Reals from -5 to 5 and integers from 0 to 2. Each dynamic dimension has this `size`.
pub fn inputs_for(graph: &Graph, size: i64) -> Vec<Tensor> {
    let mut seeded = Seeded::new(7);
    let input = |fact: &Fact| {
        let shape = Vec::from_iter(fact.dims().iter().map(|dim| dim.fixed().unwrap_or(size)));
        let element = |_| match fact.dtype.is_float() {
            true => seeded.between(-5.0, 5.0),
            false => seeded.below(3) as f64,
        };
        Tensor::from_floats(fact.dtype, &shape, (0..shape.iter().product()).map(element)).unwrap()
    };
    graph.facts(&graph.inputs).iter().map(input).collect()
}

#[track_caller]
pub fn run(graph: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    let results = Interpreter::reproducible(Budget::UNLIMITED).run(graph, inputs.to_vec());
    results.unwrap_or_else(|error| panic!("{error:?} in\n{graph}"))
}

/// Whether they differ by no more than float32's rounding in a few operators.
pub fn is_close(found: f64, wanted: f64) -> bool {
    let same = found == wanted || found.is_nan() && wanted.is_nan();
    same || wanted.is_finite() && (found - wanted).abs() <= 2e-5 * (1.0 + wanted.abs())
}

#[track_caller]
pub fn assert_close(found: &Tensor, wanted: &Tensor) {
    assert_eq!((found.dtype(), found.shape()), (wanted.dtype(), wanted.shape()));
    let pairs = found.floats().unwrap().into_iter().zip(wanted.floats().unwrap());
    for (at, (found, wanted)) in pairs.enumerate() {
        assert!(is_close(found, wanted), "element {at} is {found}, not {wanted}");
    }
}

/// Asserts that a pass has left a sound graph, which gives what the one `before` gives.
#[track_caller]
pub fn assert_same_on(before: &Graph, after: &Graph, inputs: &[Tensor]) {
    // Shown only if the test fails.
    println!("before:\n{before}after:\n{after}");
    verify(after).unwrap();
    let (wanted, found) = (run(before, inputs), run(after, inputs));
    assert_eq!(found.len(), wanted.len());
    for (found, wanted) in found.iter().zip(&wanted) {
        assert_close(found, wanted);
    }
}

#[track_caller]
pub fn assert_same(before: &Graph, after: &Graph) {
    assert_same_on(before, after, &inputs_for(before, 3));
}

/// The operators of a graph and of its subgraphs.
pub fn ops(graph: &Graph) -> Vec<&Op> {
    let mut ops = Vec::new();
    graph.walk(&mut |_, node| ops.push(&node.op));
    ops
}

pub fn count<T: Operator>(graph: &Graph) -> usize {
    ops(graph).into_iter().filter(|op| op.is::<T>()).count()
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, reason: &str) {
    let Err(error) = outcome else { panic!("it succeeded, and should say: {reason}") };
    assert!(error.message().contains(reason), "the reason is: {}", error.message());
}

/// A program of one signature, whose inputs are x0, x1, ... and whose outputs are y0, y1, ...
pub fn program(graph: Graph) -> Program {
    let names = |letter: char, values: &[Value]| {
        (0..values.len()).map(|at| format!("{letter}{at}")).collect()
    };
    let (inputs, outputs) = (names('x', &graph.inputs), names('y', &graph.outputs));
    let entry = EntryPoint { key: "main".into(), aliases: Vec::new(), inputs, outputs, graph };
    Program { entries: vec![entry], initializer: None }
}
