//! Arm's Ethos-U, through the Vela compiler. TFLite Micro runs what Vela leaves to the CPU.
//!
//! - `operators` says what it takes, and `forms` rewrites others into those.
//! - `untabulated` has formulas for functions, since it has no GATHER.

mod forms;
mod operators;
mod untabulated;

use std::collections::HashSet;

use super::backend::{Backend, Evidence};
use super::common::file::{Container, File, Findings, OperatorCode};
use super::common::integer::{Forms, IntegerKernels, PerTensorWeights};
use super::common::obstacle::Obstacle;
use super::common::quirks::{OutputBuffers, guard_memory};
use super::common::rules::{self, Rules};
use super::common::site::{Site, interface};
use super::figures::{Costs, Device, Kernels, Precision};
use super::micro;
use super::profile::*;
use crate::ir::{DType, Graph, Node, Program};
use crate::support::diagnostic::Result;
use operators::why_on_cpu;

const PROFILE: Profile = Profile {
    runtime: "Vela",
    processor: "NPU",
    needs_fixed_shapes: true,
    has_signatures: false,
    runs_on_xnnpack: false,
    reads_sparse: false,
    faster_forms: FasterForms::AT_LOW_RANKS,
    activations: Activations::Integer(
        "an NPU runs only integer models, and this one would be float",
    ),
    small_weights: SmallWeights::None,
    recurrent_kernels: RecurrentKernels::None,
    lacks_recurrent: "Vela leaves the operators that set the kernel's state to the CPU",
    loops: LoopStyle::Unrolled,
    attention: FusedAttention::None,
    links_custom_kernels: false,
    tries_precision: false,
    has_kernel_libraries: false,
};

static INTEGERS: IntegerKernels = IntegerKernels {
    has_kernel: |site, bits| !micro::overflows(site, bits) && operators::gap(site, bits).is_none(),
    has_tables: |_| false,
    orders_as_int32: |_| false,
    host: Some(&micro::INTEGERS),
    forms: Forms {
        wide: &[],
        before_sums: &[],
        after_sums: &[],
        always: &[micro::PADDED_BLOCKS],
        last: &[untabulated::function, untabulated::power],
    },
    floats: micro::INTEGERS.floats,
    per_tensor_weights: PerTensorWeights::Never,
    takes_int4: |_, _| false,
    suits_old_releases: false,
    casts_bytes: false,
    rounds_twice: false,
    keeps_lstm_state: false,
    centres_factors: false,
    takes_unsigned: false,
};

static RULES: Rules = Rules::new(|| rules::for_fixed_shapes(&[&[forms::improve]]));

pub struct EthosU;

impl Backend for EthosU {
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
        let form = |site: &Site| why_on_cpu(site).and_then(|_| micro::remedy(site));
        program.graphs_mut().for_each(|graph| micro::write_forms(graph, &form));
    }

    fn fit_device(&self, _: &mut Program, _: &Device) -> Result<()> {
        Ok(())
    }

    fn guard(&self, program: &mut Program, _: bool) -> Result<Vec<String>> {
        guard_memory(program, OutputBuffers::OfRuntime, |_| {});
        Ok(Vec::new())
    }

    fn plan_memory(&self, _: &mut Program, _: &Device) {}

    fn obstacles(&self, program: &Program) -> Vec<Obstacle> {
        let tensors = program.entries.iter().flat_map(interface);
        let truths =
            tensors.filter(|(_, fact)| fact.dtype == DType::Bool).filter_map(|(name, _)| {
                let help = "make it an int32 or a float32 in the model";
                Obstacle::new(format!("fails on `{name}`, which is bool"), help)
            });
        micro::obstacles_of(program).into_iter().chain(truths).collect()
    }

    fn obstacle(&self, graph: &Graph, node: &Node, _: bool) -> Option<Obstacle> {
        let site = Site::of(graph, node);
        why_on_cpu(&site).and_then(|_| micro::obstacle(&site))
    }

    fn examine(&self, file: &File) -> Findings {
        // TFLite Micro meets only what Vela leaves: no operator that the NPU takes, and no unused tensor.
        let (taken, mut left): (Vec<_>, Vec<_>) =
            file.sites().partition(|site| why_on_cpu(site).is_none());
        left.extend(file.foreign().map(|(_, site)| site));
        let has_strings = left.iter().flat_map(Site::tensors).any(|x| x.dtype == DType::String);
        let [taken, left] =
            [taken, left].map(|sites| HashSet::<_>::from_iter(sites.iter().map(|site| site.code)));
        let remains =
            |code: &&OperatorCode| left.contains(&code.builtin) || !taken.contains(&code.builtin);
        let codes = file.used_codes().filter(remains).copied().collect();
        let container = Container { codes, has_strings, ..*file.container };
        let mut found = micro::Micro.examine(&File { container: &container, ..*file });
        if file.sites().any(|site| site.has_int4()) {
            found.doubt("it may not take int4 weights");
        }
        if !taken.is_empty() && file.program.has_memory_plan() {
            found.fail("Vela would keep its memory plan, which does not fit what Vela makes of it");
        }
        found
    }

    fn gains_from(&self, program: &Program) -> bool {
        operators::cpu_operators(program).is_empty()
    }

    fn costs(&self, program: &Program, _: &[&String], _: Kernels) -> Costs {
        Costs { cpu_operators: Some(operators::cpu_operators(program)), firmware: None }
    }
}
