//! TFLite Micro.
//!
//! - `kernels` is the table of what it has.
//! - `nodes` replaces or refuses the rest, and `integers` and `int4` have the rules of integer models.
//! - `carriers` gets a type that a kernel lacks through one that it has.
//! - `faults` has what CMSIS-NN, ESP-NN or an older release gets wrong, and `releases` what those lack.
//!   Both write other forms with `editor`, once the program is quantized.
//! - `untargeted` looks after the files that were not made for it, and `file` examines finished ones.
//! - `arena` works out how much memory it needs, and plans that.
//! - `fit` suits a program to a device, with `cheaper` forms and by `tiling`.

mod arena;
mod carriers;
mod cheaper;
mod editor;
mod faults;
mod file;
mod fit;
mod int4;
mod integers;
mod kernels;
mod nodes;
mod releases;
mod tiling;
mod untargeted;

use super::backend::{Backend, Evidence};
use super::common::file::{File, Findings};
use super::common::integer::IntegerKernels;
use super::common::obstacle::Obstacle;
use super::common::rules::{self, Rules};
use super::common::site::Site;
use super::figures::{Costs, Device, Firmware, Kernels, Precision};
use super::profile::*;
use crate::ir::{Graph, Node, Program};
use crate::support::diagnostic::Result;

pub use arena::{Build, arena_bytes};
pub use editor::rewrite as write_forms;
pub use faults::remedy;
pub use integers::{INTEGERS, PADDED_BLOCKS};
pub use kernels::{narrow_registrations, overflows};
pub use nodes::{obstacle, obstacles_of, replace};
pub use untargeted::make_safe;

const PROFILE: Profile = Profile {
    runtime: "TFLite Micro",
    processor: "CPU",
    needs_fixed_shapes: true,
    has_signatures: false,
    runs_on_xnnpack: false,
    reads_sparse: false,
    faster_forms: FasterForms::AT_LOW_RANKS,
    activations: Activations::Any,
    small_weights: SmallWeights::None,
    recurrent_kernels: RecurrentKernels::PlainLstm,
    lacks_recurrent: "TFLite Micro computes only a plain LSTM with tanh rightly",
    loops: LoopStyle::Small,
    attention: FusedAttention::None,
    links_custom_kernels: false,
    tries_precision: false,
    has_kernel_libraries: true,
};

static RULES: Rules = Rules::new(|| rules::for_fixed_shapes(&[&[replace]]));

pub struct Micro;

impl Backend for Micro {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn integers(&self) -> &'static IntegerKernels {
        &INTEGERS
    }

    fn adapt_signatures(&self, _: &mut Program) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn legalize(&self, program: &mut Program, _: bool) {
        rules::apply(program, &RULES);
    }

    fn fit_precision(&self, _: &mut Program, _: &Evidence) -> Result<Precision> {
        Ok(Precision::default())
    }

    fn avoid_faults(&self, program: &mut Program) {
        let form = |site: &Site| releases::portable_form(site).or_else(|| remedy(site));
        program.graphs_mut().for_each(|graph| write_forms(graph, &form));
    }

    fn fit_device(&self, program: &mut Program, device: &Device) -> Result<()> {
        // The check names what is wrong with any other.
        if nodes::runs(program) { fit::fit(program, device) } else { Ok(()) }
    }

    fn guard(&self, program: &mut Program, _: bool) -> Result<Vec<String>> {
        fit::guard(program);
        Ok(Vec::new())
    }

    fn plan_memory(&self, program: &mut Program, device: &Device) {
        if obstacles_of(program).is_empty() && !program.entries.is_empty() {
            fit::plan(program, device);
        }
    }

    fn obstacles(&self, program: &Program) -> Vec<Obstacle> {
        obstacles_of(program)
    }

    fn obstacle(&self, graph: &Graph, node: &Node, _: bool) -> Option<Obstacle> {
        obstacle(&Site::of(graph, node))
    }

    fn examine(&self, file: &File) -> Findings {
        file::examine(file)
    }

    fn gains_from(&self, _: &Program) -> bool {
        true
    }

    fn costs(&self, program: &Program, operators: &[&String], kernels: Kernels) -> Costs {
        let arena = arena::Arena::of(program, kernels.into());
        let firmware = Firmware {
            kernels,
            arena_bytes: arena.bytes(),
            layers: arena.layer_costs(),
            oldest_release: releases::oldest_release(program).to_string(),
            register: kernels::resolver_methods(operators.iter().copied()),
        };
        Costs { cpu_operators: None, firmware: Some(firmware) }
    }
}
