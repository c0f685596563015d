//! What Micro cannot run, and other forms for that.

use super::{carriers, faults, kernels};
use crate::backends::common::legalize::ranks;
use crate::backends::common::obstacle::Obstacle;
use crate::backends::common::site::{Site, interface};
use crate::backends::common::substitute;
use crate::ir::build::{Joins, MAX_JOINED};
use crate::ir::operators::Concat;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Pending, Program, Rewrite, Value};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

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

/// Whether nothing keeps Micro from running a program.
pub fn runs(program: &Program) -> bool {
    let mut runs = !program.entries.is_empty() && obstacles_of(program).is_empty();
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| {
            let site = Site::of(graph, node);
            // The app registers a custom kernel.
            runs &=
                site.has_fixed_shapes() && (site.code == B::CUSTOM || obstacle(&site).is_none());
        });
    }
    runs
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
    let odd = program.entries.iter().flat_map(interface).filter(|(_, fact)| !kernels::holds(fact));
    let odd = odd.filter_map(|(name, fact)| {
        let reason = format!("has no tensor for `{name}`, which is {fact}");
        Obstacle::new(reason, "cast or reshape it in the model")
    });
    let general =
        [several.filter(|_| program.entries.len() > 1), large.filter(|_| count > MAX_OPERATORS)];
    general.into_iter().flatten().chain(odd).collect()
}
