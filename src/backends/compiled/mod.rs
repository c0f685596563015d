//! LiteRT's `CompiledModel` on the CPU. Its kernels are the Interpreter's.

use super::backend::{Backend, Evidence};
use super::common::compiled_model;
use super::common::file::{File, Findings};
use super::common::integer::IntegerKernels;
use super::common::litert_file;
use super::common::obstacle::Obstacle;
use super::common::quirks::OutputBuffers;
use super::common::site::Site;
use super::common::xnnpack;
use super::figures::{Costs, Device, Kernels, Precision};
use super::gpu;
use super::profile::*;
use crate::ir::{Graph, Node, Program};
use crate::support::diagnostic::Result;

const PROFILE: Profile = Profile {
    runtime: "LiteRT's CompiledModel",
    processor: "CPU",
    needs_fixed_shapes: false,
    has_signatures: true,
    runs_on_xnnpack: true,
    reads_sparse: true,
    faster_forms: xnnpack::FASTER_FORMS,
    activations: Activations::Any,
    small_weights: SmallWeights::Hybrid,
    recurrent_kernels: RecurrentKernels::None,
    lacks_recurrent: "LiteRT's CompiledModel refuses the variable tensors that the kernel needs",
    loops: LoopStyle::Static,
    attention: FusedAttention::AtFixedShapes,
    links_custom_kernels: false,
    tries_precision: false,
    has_kernel_libraries: false,
};

pub struct CompiledModel;

impl Backend for CompiledModel {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn integers(&self) -> &'static IntegerKernels {
        &IntegerKernels::OF_LITERT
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

    fn avoid_faults(&self, _: &mut Program) {}

    fn fit_device(&self, program: &mut Program, device: &Device) -> Result<()> {
        xnnpack::fit_device(program, device)
    }

    fn guard(&self, program: &mut Program, is_integer: bool) -> Result<Vec<String>> {
        let notes = gpu::guard_for_cpu(program, is_integer, OutputBuffers::OfApp)?;
        Ok(notes.into_iter().chain(xnnpack::slow_operators(program)).collect())
    }

    fn plan_memory(&self, _: &mut Program, _: &Device) {}

    fn obstacles(&self, program: &Program) -> Vec<Obstacle> {
        compiled_model::obstacles_of_signatures(program)
    }

    fn obstacle(&self, graph: &Graph, node: &Node, _: bool) -> Option<Obstacle> {
        compiled_model::obstacle(&Site::of(graph, node))
    }

    fn examine(&self, file: &File) -> Findings {
        litert_file::examine_compiled(file)
    }

    fn gains_from(&self, _: &Program) -> bool {
        true
    }

    fn costs(&self, _: &Program, _: &[&String], _: Kernels) -> Costs {
        Costs::OF_CPU
    }
}
