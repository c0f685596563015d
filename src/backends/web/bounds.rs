//! Bounds on integer tensors that hold for all inputs.

use crate::backends::common::site::Site;
use crate::backends::common::substitute::moves_elements;
use crate::ir::operators::*;
use crate::ir::{DType, Fact, Graph, Node, Role, Value, element_count};

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds(pub i128, pub i128);

impl Bounds {
    const ZERO: Self = Self(0, 0);

    pub fn of_type(dtype: DType) -> Self {
        let half = 1 << (dtype.bits().min(64) - 1);
        match dtype {
            DType::Bool => Self(0, 1),
            _ if dtype.is_signed() => Self(-half, half - 1),
            _ if dtype.is_unsigned() => Self(0, 2 * half - 1),
            _ => Self(i128::MIN, i128::MAX),
        }
    }

    fn of_fact(fact: &Fact) -> Self {
        let whole = Self::of_type(fact.dtype);
        // A large constant of a narrower type is a layer's weights.
        let elements = match fact.tensor() {
            Some(tensor) if fact.dtype.is_index() => tensor.ints().ok(),
            _ if fact.dtype.is_integer() => fact.ints(),
            _ => None,
        };
        let each = |x: i64| Self(x.into(), x.into());
        let found =
            elements.map(|all| Self::around(all.into_iter().map(each)).unwrap_or(Self::ZERO));
        found.filter(|&found| whole.contains(found)).unwrap_or(whole)
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 <= other.0 && other.1 <= self.1
    }

    fn around(all: impl IntoIterator<Item = Self>) -> Option<Self> {
        all.into_iter().reduce(|a, b| Self(a.0.min(b.0), a.1.max(b.1)))
    }

    /// For a function whose extremes lie where both operands are at an end.
    fn at_corners(self, other: Self, f: fn(i128, i128) -> Option<i128>) -> Option<Self> {
        let [a, b, c, d] =
            [(self.0, other.0), (self.0, other.1), (self.1, other.0), (self.1, other.1)]
                .map(|(x, y)| f(x, y).map(|z| Self(z, z)));
        Self::around([a?, b?, c?, d?])
    }

    /// Those of a sum of up to `count` elements.
    fn summed(self, count: i64) -> Option<Self> {
        self.at_corners(Self(0, count.into()), i128::checked_mul)
    }
}

/// Those of the graph's outputs, given those of its inputs.
pub fn of_outputs(graph: &Graph, inputs: &[Bounds]) -> Vec<Bounds> {
    let mut known = vec![None; graph.value_count()];
    graph.inputs.iter().zip(inputs).for_each(|(x, &bounds)| known[x.index()] = Some(bounds));
    let get = |known: &mut [Option<Bounds>], value: Value| {
        *known[value.index()].get_or_insert_with(|| Bounds::of_fact(graph.fact(value)))
    };
    for node in &graph.nodes {
        if !graph.facts(&node.outputs).iter().any(|y| y.dtype.is_integer()) {
            continue;
        }
        let x = Vec::from_iter(node.operands().map(|x| get(&mut known, x)));
        let branches = node.op.is::<If>().then(|| {
            Vec::from_iter(node.op.subgraphs().map(|branch| of_outputs(branch, &x[If::INPUTS..])))
        });
        for (slot, &y) in node.outputs.iter().enumerate() {
            let found = match &branches {
                Some(branches) => Bounds::around(branches.iter().map(|outputs| outputs[slot])),
                None => of_result(graph, node, slot, &x),
            };
            // Beyond its type, a result wraps around.
            known[y.index()] =
                found.filter(|&all| Bounds::of_type(graph.fact(y).dtype).contains(all));
        }
    }
    graph.outputs.iter().map(|&y| get(&mut known, y)).collect()
}

fn of_result(graph: &Graph, node: &Node, slot: usize, x: &[Bounds]) -> Option<Bounds> {
    let (op, site) = (&node.op, Site::of(graph, node));
    let count = |fact: &Fact| element_count(fact.dims()).fixed();
    let data =
        || Bounds::around((0..x.len()).filter(|&at| op.role(at) == Role::Data).map(|at| x[at]));
    if let Some(&Pairwise(kind, Activation::None)) = op.get() {
        return of_pair(kind, x[0], x[1]);
    }
    if let Some(Reduce { kind, .. }) = op.get() {
        return match kind {
            Reduction::Sum => x[0].summed(count(&site.x[0])? / count(site.y?)?.max(1)),
            Reduction::Max | Reduction::Min | Reduction::Mean => {
                (count(&site.x[0])? > 0).then_some(x[0])
            }
            _ => None,
        };
    }
    if op.is::<ArgExtreme>() || *op == TopK && slot == 1 {
        Some(Bounds(0, count(&site.x[0])?.into()))
    } else if op.is::<Cumsum>() || *op == ScatterNd || *op == UnsortedSegment(Reduction::Sum) {
        let summands = if *op == ScatterNd { ScatterNd::UPDATES } else { 0 };
        x[summands].summed(count(&site.x[summands])?)
    } else if *op == Unary::Neg {
        Bounds::ZERO.at_corners(x[0], i128::checked_sub)
    } else if *op == Unary::Abs {
        Some(Bounds(0, x[0].0.checked_abs()?.max(x[0].1)))
    } else if *op == Pad || *op == MatrixDiag {
        Bounds::around([data()?, Bounds::ZERO])
    } else {
        let splits = op.is::<Split>() || op.is::<SplitV>() || op.is::<Unpack>();
        let picks = op.is::<OneHot>() || op.is::<MirrorPad>() || op.is::<ReverseSequence>();
        data().filter(|_| moves_elements(op) || splits || picks || op.is::<Cast>() || *op == TopK)
    }
}

fn of_pair(kind: Binary, x: Bounds, y: Bounds) -> Option<Bounds> {
    match kind {
        Binary::Add => x.at_corners(y, i128::checked_add),
        Binary::Sub => x.at_corners(y, i128::checked_sub),
        Binary::Mul => x.at_corners(y, i128::checked_mul),
        Binary::Maximum => x.at_corners(y, |x, y| Some(x.max(y))),
        Binary::Minimum => x.at_corners(y, |x, y| Some(x.min(y))),
        Binary::Div if y.0 > 0 => x.at_corners(y, i128::checked_div),
        Binary::FloorDiv if y.0 > 0 => x.at_corners(y, i128::checked_div_euclid),
        // A remainder is smaller than the divisor, and has its sign.
        Binary::FloorMod => Some(Bounds(y.0.checked_add(1)?.min(0), y.1.checked_sub(1)?.max(0))),
        _ => None,
    }
}
