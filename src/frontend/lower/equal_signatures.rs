//! Finds signatures that compute the same. Keras 3 exports each model under two keys, through two
//! wrapper functions that differ in nothing but their names.

use crate::ir::source::{Attr, Function, Module, Name, Node, Signature};
use crate::ir::{Dim, Fact, Shape};

/// A signature reaches the model's own function through at most this many wrappers.
const MAX_WRAPPERS: usize = 3;

pub fn compute_the_same(module: &Module, one: &Signature, other: &Signature) -> bool {
    (&one.inputs, &one.outputs) == (&other.inputs, &other.outputs)
        && are_the_same(module, [&one.function, &other.function])
}

/// Whether two functions are spelled alike.
pub fn are_the_same(module: &Module, names: [&Name; 2]) -> bool {
    same_function(module, names, MAX_WRAPPERS)
}

fn same_function(module: &Module, names: [&Name; 2], depth: usize) -> bool {
    if names[0] == names[1] {
        return true;
    }
    let [Some(one), Some(other)] = names.map(|name| module.functions.get(name)) else {
        return false;
    };
    let (Some(first), Some(second)) = (&one.body, &other.body) else { return false };
    let calls = first.nodes.iter().flat_map(|node| node.attrs.functions()).count();
    let same_node = |a: &Node, b: &Node| {
        let [mine, theirs] = [a, b].map(|node| node.attrs.iter().collect::<Vec<_>>());
        (a.dialect, &a.op, &a.inputs, a.awaited) == (b.dialect, &b.op, &b.inputs, b.awaited)
            && pairwise(&mine, &theirs, |a, b| a.0 == b.0 && same_attr(module, a.1, b.1, depth - 1))
    };
    depth > 0
        && calls <= 1
        && !is_annotated(one)
        && !is_annotated(other)
        && first.returns == second.returns
        && pairwise(&one.params, &other.params, same_type)
        && pairwise(&first.nodes, &second.nodes, same_node)
}

fn is_annotated(function: &Function) -> bool {
    ["_implements", "api_implements"].iter().any(|name| function.attrs.raw(name).is_some())
}

fn same_attr(module: &Module, one: &Attr, other: &Attr, depth: usize) -> bool {
    match (one, other) {
        (Attr::Bool(a), Attr::Bool(b)) => a == b,
        (Attr::Int(a), Attr::Int(b)) => a == b,
        (Attr::Float(a), Attr::Float(b)) => a.to_bits() == b.to_bits(),
        (Attr::Bytes(a), Attr::Bytes(b)) => a == b,
        (Attr::Type(a), Attr::Type(b)) => a == b,
        (Attr::Shape(a), Attr::Shape(b)) => same_shape(a, b),
        (Attr::Func(a, _), Attr::Func(b, _)) => same_function(module, [a, b], depth),
        (Attr::List(a), Attr::List(b)) => pairwise(a, b, |a, b| same_attr(module, a, b, depth)),
        (Attr::Tensor(a), Attr::Tensor(b)) => {
            let comparable = (a.dtype(), a.shape()) == (b.dtype(), b.shape());
            let stored = [a, b].map(|tensor| tensor.splat_element().unwrap_or(tensor));
            comparable
                && stored.iter().all(|tensor| tensor.is_in_memory())
                && (stored[0].bytes().is_ok_and(|bytes| Ok(bytes) == stored[1].bytes())
                    || stored[0].strings().is_ok_and(|strings| Ok(strings) == stored[1].strings()))
        }
        _ => false,
    }
}

fn same_type(one: &Fact, other: &Fact) -> bool {
    one.dtype == other.dtype && same_shape(&one.shape, &other.shape)
}

fn same_shape(one: &Option<Shape>, other: &Option<Shape>) -> bool {
    let [one, other] = [one, other]
        .map(|shape| shape.as_ref().map(|s| Vec::from_iter(s.iter().copied().map(Dim::fixed))));
    one == other
}

fn pairwise<T>(one: &[T], other: &[T], same: impl Fn(&T, &T) -> bool) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(a, b)| same(a, b))
}
