//! LiteRT's WebGPU accelerator.
//!
//! It claims the nodes that it believes it can run, takes the largest connected part of those, and
//! leaves the rest to the CPU. It gets some of what it claims wrong.
//!
//! - `kernels` says what it does with a node.
//! - `faults` rewrites what it would get wrong. Files for any LiteRT target need that.
//! - `gaps` rewrites what it would leave to the CPU.
//! - `partition` works out what it takes in the end.

mod faults;
mod gaps;
mod kernels;
mod partition;

use super::check::Obstacle;
use super::site::Site;
use super::substitute::first_of;
use crate::diagnostic::Result;
use crate::ir::{Builder, DType, Graph, Node, Pending, Value};
use crate::operators::{Activation, Attention, Binary, Pad, Pool, Pooling, Unary, activation_mut};
use crate::rule::{need, require};
use kernels::{Placement, placement};

pub use kernels::lacks_type;
pub use partition::cpu_operators;

/// Mends a node that it would get wrong, if that costs a CPU little.
pub fn mend(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let site = Site::pending(b, node);
    require!(matches!(placement(&site), Placement::Faulty(_)) && !node.op.is::<Attention>());
    // With more free sizes, a RESHAPE would make a dynamic tensor.
    require!(
        site.tensors()
            .all(|fact| fact.dims().iter().filter(|dim| dim.fixed().is_none()).count() <= 1)
    );
    first_of(faults::REWRITES, b, node)
}

/// It merges a border of zeros into the pool that follows, whose own padding then counts for nothing.
/// A MUL between them prevents that. A maximum over what a ReLU gave is right as it is.
pub fn part_border_from_pool(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(&Pool { kind, .. }), &[padded]) = (node.op.get(), node.inputs) else {
        return Ok(None);
    };
    let (_, &[x, _]) = need!(b.made_by::<Pad>(padded)) else { return Ok(None) };
    let is_rectified = b.producer(x).map(|node| node.op.clone()).is_some_and(|mut op| {
        op == Unary::Relu
            || op == Unary::Relu6
            || matches!(activation_mut(&mut op), Some(Activation::Relu | Activation::Relu6))
    });
    require!(b.dtype(x) == DType::F32 && !(kind == Pooling::Max && is_rectified));
    let one = b.scalar_like(x, 1.0)?;
    let parted = b.push(Binary::Mul.plain(), &[padded, one])?;
    node.pass_on(b, node.op.clone(), &[parted], node.results.to_vec()).map(Some)
}

/// Gets a node onto the GPU if there is a way, and else makes sure that the CPU runs it.
pub fn improve(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let site = Site::pending(b, node);
    let placement = placement(&site);
    require!(placement != Placement::Gpu);
    let found = if site.has_fixed_shapes() { first_of(gaps::REWRITES, b, node)? } else { None };
    found.map_or_else(|| mend(b, node), |values| Ok(Some(values)))
}

/// What keeps a file from loading, although its shapes are fixed.
pub fn obstacle(site: &Site) -> Option<Obstacle> {
    // It lays out the result as a constant in one place, and as a computed tensor in another.
    let expands_int8 = site.name() == "DEQUANTIZE" && site.x[0].dtype == DType::I8;
    if expands_int8 && site.is_constant(0) && site.rank() == 2 {
        return Obstacle::new(
            "cannot load a matrix that is expanded from int8",
            "use --target gpu",
        );
    }
    let is_dynamic = site.op.subgraphs().next().is_none() && site.makes_dynamic()
        || site.y.is_some_and(|y| y.dtype == DType::String);
    let help = "make its sizes, axes and ids constants, or use --target compiled";
    is_dynamic.then(|| {
        Obstacle::new(format!("refuses the dynamic tensor that {} makes here", site.name()), help)
    })?
}

/// How it would get a node wrong.
pub fn fault(graph: &Graph, node: &Node) -> Option<Obstacle> {
    let site = Site::of(graph, node);
    let Placement::Faulty(case) = placement(&site) else { return None };
    Obstacle::new(
        format!("gets {} wrong {case}", site.name()),
        "use --target compiled, or write this otherwise in the model",
    )
}
