//! What a few float32 operators compute, however they are ordered and grouped.

use super::rewriter::{Rewriter, Site};
use crate::ir::operators::{Activation, Binary, Pairwise, Unary};
use crate::ir::{DType, Op, Value};

/// How many operators deep an expression is followed.
const MAX_DEPTH: u32 = 6;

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

impl Site<'_> {
    /// The kind and operands of float32 arithmetic without an activation.
    pub fn binary(&self) -> Option<(Binary, [Value; 2])> {
        match (self.op.get(), self.inputs, self.result.dtype) {
            (Some(&Pairwise(kind, Activation::None)), &[a, b], DType::F32) => Some((kind, [a, b])),
            _ => None,
        }
    }
}

impl Rewriter {
    /// The number that a constant repeats. Unlike `Builder::uniform`, it reads no weights.
    pub fn number(&self, value: Value) -> Option<f64> {
        self.b.tensor(value)?.splat_element().and_then(|_| self.b.uniform(value))
    }

    pub fn unary(&self, value: Value, kind: Unary) -> Option<Value> {
        self.b.operands_of(value, kind).map(|[x]| x)
    }

    /// Of two operands in either order, the tensor and the number.
    pub fn with_number(&self, operands: [Value; 2]) -> Option<(Value, f64)> {
        both_orders(operands).into_iter().find_map(|[x, y]| Some((x, self.number(y)?)))
    }

    /// Multiplies out a node and those products among its operands that nothing else reads.
    pub fn product(&self, op: &Op, inputs: &[Value]) -> Option<Product> {
        self.product_within(op, inputs, MAX_DEPTH)
    }

    /// Like [`Self::product`], for a value, which may be its own only factor.
    pub fn factors(&self, value: Value) -> Product {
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
    pub fn is_polynomial(&self, value: Value, x: Value, scale: f64, wanted: Polynomial) -> bool {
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
        let node = self.b.producer(value).filter(|_| depth > 0)?;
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
    pub fn clip(&self, op: &Op, inputs: &[Value]) -> Option<(Value, Range)> {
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

    /// Like [`Self::clip`], for the node that computes `value`.
    pub fn clipped(&self, value: Value) -> Option<(Value, Range)> {
        self.b.producer(value).and_then(|node| self.clip(&node.op, &node.inputs))
    }
}

/// The clips that have an operator and can be fused into others.
pub const CLIPS: [(Unary, Activation, Range); 3] = [
    (Unary::Relu, Activation::Relu, [0.0, f64::INFINITY]),
    (Unary::Relu6, Activation::Relu6, [0.0, 6.0]),
    (Unary::ReluN1To1, Activation::ReluN1To1, [-1.0, 1.0]),
];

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
