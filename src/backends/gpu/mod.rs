//! LiteRT's WebGPU accelerator.
//!
//! It claims the nodes that it believes it can run, takes the largest connected part of those, and
//! leaves the rest to the CPU. It gets some of what it claims wrong.
//!
//! - `kernels` says what it does with a node.
//! - `faults` and `corner` rewrite nodes that it would get wrong, and `merges` and `lanes` mend what it
//!   gets wrong between nodes. `nodes` and `guard` apply them, and `untargeted` does
//!   so for the files of other LiteRT targets.
//! - `file` finds those faults in the files of other converters.
//! - `gaps` rewrites what it would leave to the CPU.
//! - `half` makes a program right in float16.
//! - `partition` works out what it takes in the end.

mod corner;
mod faults;
mod file;
mod gaps;
mod guard;
mod half;
mod kernels;
mod lanes;
mod merges;
mod nodes;
mod partition;
mod sparse;
mod unchecked_types;
mod untargeted;

use super::backend::{Backend, Evidence};
use super::common::compiled_model;
use super::common::file::{File, Findings};
use super::common::integer::IntegerKernels;
use super::common::obstacle::Obstacle;
use super::common::quirks::{self, OutputBuffers, guard_memory};
use super::common::rules::{self, Rules};
use super::common::site::Site;
use super::figures::{Costs, Device, Kernels, Precision};
use super::profile::*;
use crate::ir::{Graph, Node, Program};
use crate::support::diagnostic::Result;

pub use corner::clamp_all;
pub use faults::beside_computed_weights;
pub use half::use_safe_forms;
pub use kernels::{LANES, MAX_RANK, Placement, placement};
pub use nodes::improve;
pub use sparse::{SPARSE_FORMS, takes_sparse_weights};
pub use unchecked_types::expose;
pub use untargeted::{fit_precision_for_cpu, guard_for_cpu, legalize_for_cpu};

const PROFILE: Profile = Profile {
    runtime: "LiteRT's GPU accelerator",
    processor: "GPU",
    needs_fixed_shapes: true,
    has_signatures: true,
    runs_on_xnnpack: false,
    reads_sparse: true,
    faster_forms: FasterForms::AT_LOW_RANKS,
    activations: Activations::Float(
        "LiteRT's GPU accelerator computes in floats, so integer activations would only lose accuracy",
    ),
    small_weights: SmallWeights::Expanded,
    recurrent_kernels: RecurrentKernels::None,
    lacks_recurrent: "LiteRT's GPU accelerator refuses the variable tensors that the kernel needs",
    loops: LoopStyle::Unrolled,
    attention: FusedAttention::None,
    links_custom_kernels: false,
    tries_precision: true,
    has_kernel_libraries: false,
};

static RULES: Rules = Rules::new(|| {
    rules::for_fixed_shapes(&[quirks::OF_GPU, &[faults::beside_computed_weights, nodes::improve]])
});

pub struct Gpu;

impl Backend for Gpu {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn integers(&self) -> &'static IntegerKernels {
        &IntegerKernels::OF_LITERT
    }

    fn adapt_signatures(&self, _: &mut Program) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn legalize(&self, program: &mut Program, _: bool) {
        corner::clamp_all(program);
        half::use_safe_forms(program);
        rules::apply(program, &RULES);
    }

    fn fit_precision(&self, program: &mut Program, evidence: &Evidence) -> Result<Precision> {
        half::fit(program, evidence, half::Delegate::Gpu)
    }

    fn avoid_faults(&self, _: &mut Program) {}

    fn fit_device(&self, _: &mut Program, _: &Device) -> Result<()> {
        Ok(())
    }

    fn guard(&self, program: &mut Program, _: bool) -> Result<Vec<String>> {
        guard::guard(program, true)?;
        guard_memory(program, OutputBuffers::OfRuntime, unchecked_types::expose);
        Ok(Vec::new())
    }

    fn plan_memory(&self, _: &mut Program, _: &Device) {}

    fn obstacles(&self, program: &Program) -> Vec<Obstacle> {
        compiled_model::obstacles_of_signatures(program)
    }

    fn obstacle(&self, graph: &Graph, node: &Node, is_delegated: bool) -> Option<Obstacle> {
        let site = Site::of(graph, node);
        compiled_model::obstacle(&site)
            .or_else(|| nodes::obstacle(&site, is_delegated))
            .or_else(|| nodes::fault(graph, node).filter(|_| is_delegated))
    }

    fn examine(&self, file: &File) -> Findings {
        file::examine(file)
    }

    fn gains_from(&self, _: &Program) -> bool {
        true
    }

    fn costs(&self, program: &Program, _: &[&String], _: Kernels) -> Costs {
        Costs { cpu_operators: Some(partition::cpu_operators(program)), firmware: None }
    }
}
