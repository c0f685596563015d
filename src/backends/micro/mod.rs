//! TFLite Micro.
//!
//! - `kernels` is the table of what it has.
//! - `carriers` gets a type that a kernel lacks through one that it has.
//! - `faults` has what CMSIS-NN, ESP-NN or an older release gets wrong, and `releases` what those lack.
//!   Both write other forms with `editor`, once the program is quantized.
//! - `untargeted` looks after the files that were not made for it.
//! - `arena` works out how much memory it needs.

mod arena;
mod carriers;
mod editor;
mod faults;
mod kernels;
mod releases;
mod untargeted;

use super::check::Obstacle;
use super::legalize::ranks;
use super::site::Site;
use super::{npu, substitute};
use crate::ir::build::{Joins, MAX_JOINED};
use crate::ir::operators::Concat;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Pending, Program, Rewrite, Value};
use crate::options::Target;
use crate::support::diagnostic::Result;

pub use arena::{Build, arena_bytes};
pub use faults::MAX_SIZE;
pub use kernels::{
    MAX_RANK, has_integer_kernel, holds, kernel, max_rank_of, overflows, resolver_methods,
};
pub use releases::oldest_release;

/// Its memory planner takes time that grows with the square of this.
const MAX_OPERATORS: usize = 1 << 15;

const SUBSTITUTES: &[Rewrite] = &[
    substitute::complex_parts,
    substitute::narrow_indices,
    substitute::gelu,
    substitute::small_unary,
    substitute::integer_floor,
    substitute::power,
    substitute::arc_tangent,
    substitute::buckets,
    substitute::one_hot,
    substitute::tile_by_broadcasting,
    substitute::reversed_sequences,
    substitute::reduce_by_halves,
    substitute::arg_extreme,
    substitute::cumsum_by_doubling,
    substitute::segments,
    substitute::scatter,
    few_at_a_time,
    |b, node| {
        if Site::pending(b, node).rank() > kernels::MAX_RANK {
            substitute::gather_by_vector(b, node)
        } else {
            Ok(None)
        }
    },
    |b, node| ranks::lower_to(b, node, need!(kernels::max_rank(&Site::pending(b, node)))),
    carriers::carry,
];

/// Writes a node that Micro cannot run in others, if there is a way.
pub fn replace(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let site = Site::pending(b, node);
    require!(site.has_fixed_shapes() && kernels::gap(&site).is_some());
    substitute::first_of(SUBSTITUTES, b, node)
}

/// Why some build of Micro cannot run a node as it is, or gets it wrong.
pub fn obstacle(site: &Site) -> Option<Obstacle> {
    kernels::gap(site).or_else(|| faults::obstacle(site))
}

/// Gives the nodes that Micro may run the forms that all its builds get right.
pub fn avoid_faults(program: &mut Program, target: Target) {
    let choice: editor::Choice = match target {
        Target::Interpreter => return untargeted::make_safe(program),
        Target::Compiled | Target::Gpu => return,
        Target::Micro => &|site| releases::portable_form(site).or_else(|| faults::remedy(site)),
        Target::Npu => &|site| npu::why_on_cpu(site).and_then(|_| faults::remedy(site)),
    };
    program.graphs_mut().for_each(|graph| editor::rewrite(graph, choice));
}

fn few_at_a_time(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &Concat { axis } = need!(node.op.get().filter(|_| node.inputs.len() > MAX_JOINED));
    one(b.concat_in_groups(node.inputs.to_vec(), axis))
}

pub fn obstacles_of(program: &Program) -> Vec<Obstacle> {
    let mut count = 0;
    program.graphs().for_each(|graph| graph.walk(&mut |_, _| count += 1));
    let several = Obstacle::new("runs only one signature", "pick it with --signature");
    let large = Obstacle::new(
        format!("cannot plan {count} operators; the limit is {MAX_OPERATORS}"),
        "use --rnn loop, or a smaller model",
    );
    let ends = program.entries.iter().flat_map(|entry| {
        let ends = entry
            .inputs
            .iter()
            .zip(&entry.graph.inputs)
            .chain(entry.outputs.iter().zip(&entry.graph.outputs));
        let odd = ends
            .map(|(name, &end)| (name, entry.graph.fact(end)))
            .filter(|(_, fact)| !kernels::holds(fact));
        odd.filter_map(|(name, fact)| {
            Obstacle::new(
                format!("has no tensor for `{name}`, which is {fact}"),
                "cast or reshape it in the model",
            )
        })
    });
    let general =
        [several.filter(|_| program.entries.len() > 1), large.filter(|_| count > MAX_OPERATORS)];
    general.into_iter().flatten().chain(ends).collect()
}
