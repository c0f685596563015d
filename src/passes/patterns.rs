//! What rules ask of a graph: what a few float32 operators compute, however they are ordered and grouped.

use easy_ext::ext;

use super::readers::Readers;
use crate::ir::operators::{
    Activation, Binary, Bound, Cut, Pairwise, StridedSlice, Transpose, Unary,
};
use crate::ir::{Builder, DType, Fact, Graph, Node, Op, Pending, Value, element_count};

/// How many operators deep an expression is followed.
const MAX_DEPTH: u32 = 6;

/// From this many elements on, a pass over a tensor costs more than a few small operators do.
const LARGE: i64 = 1 << 14;

/// Whether its shape is fixed, and large enough for a faster form to pay.
pub fn is_large(tensor: &Fact) -> bool {
    tensor
        .shape
        .as_deref()
        .and_then(|shape| element_count(shape).fixed())
        .is_some_and(|count| count >= LARGE)
}

/// Coefficients from the constant term up to the cubic one.
pub type Polynomial = [f64; 4];

/// The lowest and the highest value that a clip lets through.
pub type Range = [f64; 2];

/// A number times some tensors.
pub struct Product {
    pub coefficient: f64,
    pub factors: Vec<Value>,
}

/// Equal but for the rounding of a few float32 constants.
pub fn close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-6 * b.abs()
}

pub fn both_orders([a, b]: [Value; 2]) -> [[Value; 2]; 2] {
    [[a, b], [b, a]]
}

/// The kind and operands of float32 arithmetic without an activation.
pub fn float_binary(site: &Pending) -> Option<(Binary, [Value; 2])> {
    match (site.op.get(), site.inputs, site.result().dtype) {
        (Some(&Pairwise(kind, Activation::None)), &[a, b], DType::F32) => Some((kind, [a, b])),
        _ => None,
    }
}

#[ext(Patterns)]
pub impl Builder {
    /// The elements of a constant list of axes.
    fn axes(&self, value: Value) -> Option<Vec<usize>> {
        self.ints(value)?.into_iter().map(|axis| axis.try_into().ok()).collect()
    }

    /// The operand and the permutation of the transpose that computes `value`.
    fn transposed(&self, value: Value) -> Option<(Value, Vec<usize>)> {
        let [x, order] = self.operands_of(value, Transpose)?;
        Some((x, self.axes(order)?))
    }

    /// The number that a constant repeats. Unlike `Builder::uniform`, it reads no weights.
    fn number(&self, value: Value) -> Option<f64> {
        self.tensor(value)?.splat_element().and_then(|_| self.uniform(value))
    }

    fn argument_of(&self, value: Value, kind: Unary) -> Option<Value> {
        self.operands_of(value, kind).map(|[x]| x)
    }

    /// Of two operands in either order, the tensor and the number.
    fn with_number(&self, operands: [Value; 2]) -> Option<(Value, f64)> {
        both_orders(operands).into_iter().find_map(|[x, y]| Some((x, self.number(y)?)))
    }

    /// Of two operands in either order, the one that is not the scalar `number`.
    fn beside(&self, operands: [Value; 2], number: f64) -> Option<Value> {
        both_orders(operands).into_iter().find_map(|[x, y]| self.is_number(y, number).then_some(x))
    }

    /// Multiplies out a node and those products among its operands that nothing else reads.
    fn product_of(&self, op: &Op, inputs: &[Value]) -> Option<Product> {
        self.product_within(op, inputs, MAX_DEPTH)
    }

    /// Like [`Self::product_of`], for a value, which may be its own only factor.
    fn factors(&self, value: Value) -> Product {
        self.factors_within(value, MAX_DEPTH)
    }

    fn factors_within(&self, value: Value, depth: u32) -> Product {
        let node = self.exclusive(value).filter(|_| depth > 0);
        let product = node.and_then(|node| self.product_within(&node.op, &node.inputs, depth - 1));
        product.unwrap_or_else(|| match self.number(value) {
            Some(coefficient) => Product { coefficient, factors: Vec::new() },
            None => Product { coefficient: 1.0, factors: vec![value] },
        })
    }

    fn product_within(&self, op: &Op, inputs: &[Value], depth: u32) -> Option<Product> {
        let other = match op {
            _ if *op == Binary::Mul.plain() => self.factors_within(inputs[1], depth),
            _ if *op == Binary::Div.plain() => {
                Product { coefficient: self.number(inputs[1])?.recip(), factors: Vec::new() }
            }
            _ if *op == Unary::Neg => Product { coefficient: -1.0, factors: Vec::new() },
            _ => return None,
        };
        let mut product = self.factors_within(inputs[0], depth);
        product.coefficient *= other.coefficient;
        product.factors.extend(other.factors);
        Some(product)
    }

    /// Whether `value * scale` is the `wanted` polynomial in `x`.
    fn is_polynomial(&self, value: Value, x: Value, scale: f64, wanted: Polynomial) -> bool {
        let found = self.polynomial(value, x, MAX_DEPTH);
        found.is_some_and(|found| found.iter().zip(wanted).all(|(a, b)| close(a * scale, b)))
    }

    fn polynomial(&self, value: Value, x: Value, depth: u32) -> Option<Polynomial> {
        if value == x {
            return Some([0.0, 1.0, 0.0, 0.0]);
        }
        if let Some(number) = self.number(value) {
            return Some([number, 0.0, 0.0, 0.0]);
        }
        let node = self.producer(value).filter(|_| depth > 0)?;
        let operand = |slot: usize| self.polynomial(node.inputs[slot], x, depth - 1);
        let sum = |a: Polynomial, b: Polynomial| std::array::from_fn(|power| a[power] + b[power]);
        match (node.op.get(), node.op.get()) {
            (Some(Unary::Neg), _) => Some(operand(0)?.map(|a| -a)),
            (Some(Unary::Square), _) => operand(0).and_then(|a| times(a, a)),
            (_, Some(&Pairwise(kind, Activation::None))) => {
                match (kind, self.number(node.inputs[1])) {
                    (Binary::Add, _) => Some(sum(operand(0)?, operand(1)?)),
                    (Binary::Sub, _) => Some(sum(operand(0)?, operand(1)?.map(|b| -b))),
                    (Binary::Mul, _) => times(operand(0)?, operand(1)?),
                    (Binary::Div, Some(divisor)) => Some(operand(0)?.map(|a| a / divisor)),
                    (Binary::Pow, Some(2.0)) => operand(0).and_then(|a| times(a, a)),
                    (Binary::Pow, Some(3.0)) => operand(0).and_then(|a| times(times(a, a)?, a)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// The operand and the range of a node that clips.
    fn clip_of(&self, op: &Op, inputs: &[Value]) -> Option<(Value, Range)> {
        let bound = || self.with_number([inputs[0], inputs[1]]).filter(|(_, n)| !n.is_nan());
        match (op.get::<Unary>(), op.get()) {
            (Some(kind), _) => {
                let (_, _, range) = CLIPS.iter().find(|(unary, ..)| unary == kind)?;
                Some((inputs[0], *range))
            }
            (_, Some(Pairwise(Binary::Maximum, _))) => {
                bound().map(|(x, low)| (x, [low, f64::INFINITY]))
            }
            (_, Some(Pairwise(Binary::Minimum, _))) => {
                bound().map(|(x, high)| (x, [-f64::INFINITY, high]))
            }
            _ => None,
        }
    }

    /// Like [`Self::clip_of`], for the node that computes `value`.
    fn clipped(&self, value: Value) -> Option<(Value, Range)> {
        self.producer(value).and_then(|node| self.clip_of(&node.op, &node.inputs))
    }
}

/// The clips that have an operator and can be fused into others.
pub const CLIPS: [(Unary, Activation, Range); 3] = [
    (Unary::Relu, Activation::Relu, [0.0, f64::INFINITY]),
    (Unary::Relu6, Activation::Relu6, [0.0, 6.0]),
    (Unary::ReluN1To1, Activation::ReluN1To1, [-1.0, 1.0]),
];

pub fn named_clip(range: Range) -> Option<(Unary, Activation, Range)> {
    CLIPS.into_iter().find(|clip| clip.2 == range)
}

/// The range of one clip after another, if their ranges overlap.
pub fn intersect(a: Range, b: Range) -> Range {
    [a[0].max(b[0]), a[1].min(b[1])]
}

fn times(a: Polynomial, b: Polynomial) -> Option<Polynomial> {
    let mut product = [0.0; 7];
    for (i, j) in (0..4).flat_map(|i| (0..4).map(move |j| (i, j))) {
        product[i + j] += a[i] * b[j];
    }
    let (low, high) = product.split_first_chunk()?;
    (high == [0.0; 3]).then_some(*low)
}

/// Those of a STRIDED_SLICE whose bounds are constants, one for each axis.
pub fn constant_cuts(graph: &Graph, node: &Node) -> Option<Vec<Cut>> {
    cuts_of_operands(graph, &node.op, &node.inputs)
}

/// Likewise for a node that is not in the graph yet.
pub fn cuts_of_operands(graph: &Graph, op: &Op, inputs: &[Value]) -> Option<Vec<Cut>> {
    let slice = op.get::<StridedSlice>()?;
    inputs[1..].iter().all(|&x| graph.fact(x).tensor().is_some()).then_some(())?;
    let bound = |bound: Bound<()>| match bound {
        Bound::Constant(at) => Some(Bound::Constant(at)),
        Bound::Computed(()) => None,
    };
    let cut = |cut: Cut<()>| match cut {
        Cut::Index(at) => bound(at).map(Cut::Index),
        Cut::Span { start, end, step } => Some(Cut::Span {
            start: start.and_then(bound),
            end: end.and_then(bound),
            step: bound(step)?,
        }),
    };
    slice.cuts(graph.facts(inputs)).ok()?.into_iter().map(cut).collect()
}
