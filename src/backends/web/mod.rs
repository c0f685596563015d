//! LiteRT.js, in wasm and on WebGPU. One file is right on both.
//!
//! It is CompiledModel with a build of the accelerator that `gpu` describes. That build computes in
//! float32 on every device unless the app asks for float16, so `gpu`'s forms for float16 are left out.
//!
//! - `signatures` gives inputs and outputs the types that it takes, and `bounds` shows that an integer fits.
//! - `faults` avoids what only this build gets wrong.
//! - `integers` keeps from the accelerator what it would get wrong in an integer model.

mod bounds;
mod faults;
mod integers;
mod signatures;

use super::backend::{Backend, Evidence};
use super::common::file::{File, Findings};
use super::common::integer::IntegerKernels;
use super::common::obstacle::Obstacle;
use super::common::quirks::{self, OutputBuffers, guard_memory};
use super::common::rules::{self, Rules};
use super::common::site::Site;
use super::figures::{Costs, Device, Kernels, Precision};
use super::gpu::{self, Gpu};
use super::profile::*;
use crate::ir::{Graph, Node, Program};
use crate::support::diagnostic::Result;

const PROFILE: Profile = Profile {
    runtime: "LiteRT.js",
    processor: "GPU",
    needs_fixed_shapes: true,
    has_signatures: true,
    runs_on_xnnpack: false,
    reads_sparse: true,
    faster_forms: FasterForms::AT_LOW_RANKS,
    activations: Activations::Any,
    small_weights: SmallWeights::Either,
    recurrent_kernels: RecurrentKernels::None,
    lacks_recurrent: "LiteRT.js refuses the variable tensors that the kernel needs",
    loops: LoopStyle::Unrolled,
    attention: FusedAttention::None,
    links_custom_kernels: false,
    tries_precision: false,
    has_kernel_libraries: false,
};

const HELP: &str = "write this otherwise in the model, or use --target compiled for wasm alone";
const UNSIGNED: &str = "LiteRT.js takes no int8, so the quantized inputs and outputs are uint8, as with --io-type uint8.";
const NEEDS_JSPI: &str =
    "On WebGPU, the CPU runs a part of this model. For that, load LiteRT.js with `{jspi: true}`.";

static FOR_FLOATS: Rules = Rules::new(|| {
    rules::for_fixed_shapes(&[
        quirks::OF_GPU,
        &[gpu::beside_computed_weights, gpu::improve],
        faults::REWRITES,
    ])
});
static FOR_INTEGERS: Rules = Rules::new(|| rules::for_fixed_shapes(&[quirks::OF_GPU]));

pub struct Web;

impl Backend for Web {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn integers(&self) -> &'static IntegerKernels {
        &IntegerKernels::OF_LITERT
    }

    fn adapt_signatures(&self, program: &mut Program) -> Result<Vec<String>> {
        signatures::narrow(program)
    }

    fn legalize(&self, program: &mut Program, is_integer: bool) {
        if is_integer {
            return rules::apply(program, &FOR_INTEGERS);
        }
        gpu::clamp_all(program);
        rules::apply(program, &FOR_FLOATS);
    }

    fn fit_precision(&self, _: &mut Program, _: &Evidence) -> Result<Precision> {
        Ok(Precision::default())
    }

    fn avoid_faults(&self, program: &mut Program) {
        program.graphs_mut().for_each(faults::hide_int4_layers);
    }

    fn fit_device(&self, _: &mut Program, _: &Device) -> Result<()> {
        Ok(())
    }

    fn guard(&self, program: &mut Program, is_integer: bool) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        if is_integer {
            let graphs = program.entries.iter_mut().map(|entry| &mut entry.graph);
            let changed = graphs.fold(false, |changed, graph| integers::unsign(graph) | changed);
            notes.extend(changed.then(|| UNSIGNED.into()));
            program.graphs_mut().try_for_each(integers::guard)?;
            guard_memory(program, OutputBuffers::OfRuntime, gpu::expose);
        } else {
            notes.extend(Gpu.guard(program, false)?);
        }
        let on_cpu = self.costs(program, &[], Kernels::default()).cpu_operators;
        notes.extend(on_cpu.is_none_or(|all| !all.is_empty()).then(|| NEEDS_JSPI.into()));
        Ok(notes)
    }

    fn plan_memory(&self, _: &mut Program, _: &Device) {}

    fn obstacles(&self, program: &Program) -> Vec<Obstacle> {
        let own = signatures::obstacles(program);
        // CompiledModel's would name the same tensors again.
        let mut all = if own.is_empty() { Gpu.obstacles(program) } else { own };
        if integers::is_integer(program) && !program.graphs().all(integers::is_guarded) {
            all.extend(Obstacle::new("may get this integer model wrong on WebGPU", HELP));
        }
        all
    }

    fn obstacle(&self, graph: &Graph, node: &Node, is_delegated: bool) -> Option<Obstacle> {
        Gpu.obstacle(graph, node, is_delegated).or_else(|| {
            let site = Site::of(graph, node);
            let case = faults::fault(&site).filter(|_| is_delegated)?;
            Obstacle::new(format!("fails on WebGPU at {} {case}", site.name()), HELP)
        })
    }

    fn examine(&self, file: &File) -> Findings {
        let mut found = Gpu.examine(file);
        if file.sites().any(|site| site.has_int4()) {
            found.doubt("it may not take int4 weights in an integer model");
        }
        found
    }

    fn gains_from(&self, _: &Program) -> bool {
        true
    }

    fn costs(&self, program: &Program, operators: &[&String], kernels: Kernels) -> Costs {
        // The table of what it claims is that of float kernels.
        if integers::is_integer(program) {
            Costs::OF_CPU
        } else {
            Gpu.costs(program, operators, kernels)
        }
    }
}
