//! LiteRT's `Interpreter`, the default target. Its files also end up on the GPU, on `CompiledModel` and
//! on TFLite Micro, where they must be right or not load.

mod advice;
mod overrun_output;

use super::backend::{Backend, Evidence};
use super::common::file::{File, Findings};
use super::common::integer::{IntegerKernels, PerTensorWeights};
use super::common::litert_file;
use super::common::obstacle::Obstacle;
use super::common::quirks::OutputBuffers;
use super::common::xnnpack;
use super::figures::{Costs, Device, Kernels, Precision};
use super::profile::*;
use super::{gpu, micro};
use crate::ir::{Graph, Node, Program};
use crate::support::diagnostic::Result;

const PROFILE: Profile = Profile {
    runtime: "LiteRT's Interpreter",
    processor: "CPU",
    needs_fixed_shapes: false,
    has_signatures: true,
    runs_on_xnnpack: true,
    reads_sparse: true,
    faster_forms: xnnpack::FASTER_FORMS,
    activations: Activations::Any,
    small_weights: SmallWeights::Hybrid,
    recurrent_kernels: RecurrentKernels::All,
    lacks_recurrent: "",
    loops: LoopStyle::Fast,
    attention: FusedAttention::OfComposites,
    links_custom_kernels: true,
    tries_precision: false,
    has_kernel_libraries: false,
};

static INTEGERS: IntegerKernels = IntegerKernels {
    per_tensor_weights: PerTensorWeights::WithoutSamples,
    ..IntegerKernels::OF_LITERT
};

pub struct Interpreter;

impl Backend for Interpreter {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn integers(&self) -> &'static IntegerKernels {
        &INTEGERS
    }

    fn adapt_signatures(&self, _: &mut Program) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn legalize(&self, program: &mut Program, is_integer: bool) {
        gpu::legalize_for_cpu(program, is_integer);
    }

    fn fit_precision(&self, program: &mut Program, evidence: &Evidence) -> Result<Precision> {
        gpu::fit_precision_for_cpu(program, evidence)
    }

    fn avoid_faults(&self, program: &mut Program) {
        micro::make_safe(program);
    }

    fn fit_device(&self, program: &mut Program, device: &Device) -> Result<()> {
        xnnpack::fit_device(program, device)
    }

    fn guard(&self, program: &mut Program, is_integer: bool) -> Result<Vec<String>> {
        let mut notes = gpu::guard_for_cpu(program, is_integer, OutputBuffers::OfRuntime)?;
        notes.extend(advice::variable_tensors(program));
        notes.extend(xnnpack::slow_operators(program));
        notes.extend(advice::faster_form(program));
        notes.extend(overrun_output::keep_off_compiled_model(program).map(String::from));
        Ok(notes)
    }

    fn plan_memory(&self, _: &mut Program, _: &Device) {}

    fn obstacles(&self, _: &Program) -> Vec<Obstacle> {
        Vec::new()
    }

    fn obstacle(&self, _: &Graph, _: &Node, _: bool) -> Option<Obstacle> {
        None
    }

    fn examine(&self, file: &File) -> Findings {
        litert_file::examine(file)
    }

    fn gains_from(&self, _: &Program) -> bool {
        true
    }

    fn costs(&self, _: &Program, _: &[&String], _: Kernels) -> Costs {
        Costs::OF_CPU
    }
}
