//! Where a file runs, by the same check that a conversion ends with.

use super::report::{TargetVerdict, Verdict};
use crate::backends::{Container, Findings, Firmware, OperatorCode, check_file, firmware_of_file};
use crate::ir::{DType, Program};
use crate::support::schema::{BuiltinOperator, TensorType};
use crate::tflite::read::model::{Model, Tensor};

/// The verdict on each target, and what it needs on Micro. `uses` counts those of each operator code.
pub fn judge(
    model: &Model,
    program: &Program,
    uses: &[usize],
) -> (Vec<TargetVerdict>, Option<Firmware>) {
    let any = |has: &dyn Fn(&Tensor) -> bool| model.tensors().any(has);
    let is_foreign = |x: &Tensor| x.kind.dtype() == DType::Unknown && !x.is_in_blocks;
    let codes = model.codes.iter().zip(uses).map(|(code, &uses)| OperatorCode {
        builtin: code.builtin,
        name: &code.name,
        version: code.version,
        is_used: uses > 0,
    });
    let sparse = model.tensors().filter(|x| x.is_sparse).count();
    let expanded = codes
        .clone()
        .zip(uses)
        .filter(|(code, _)| code.builtin == BuiltinOperator::DENSIFY)
        .map(|(_, uses)| uses);
    let container = Container {
        codes: codes.collect(),
        has_variable_tensors: any(&|x| x.is_variable),
        has_strings: any(&|x| x.kind.dtype() == DType::String),
        has_offsets: any(&|x| model.buffers[x.buffer].is_by_offset),
        has_special_storage: any(&|x| x.is_stored_specially) || sparse != expanded.sum::<usize>(),
        has_foreign_types: any(&is_foreign),
        has_only_int4: !any(&|x| {
            is_foreign(x) && !(x.is_constant && x.kind.tensor_type() == TensorType::INT4)
        }),
        has_stray_scales: any(&|x| !x.scales_fit),
        has_later_signatures: model.signatures.iter().any(|signature| signature.subgraph != 0),
    };
    let (mut verdicts, mut arena) = (Vec::new(), None);
    for (target, Findings { failures, doubts }) in check_file(program, &container) {
        let (verdict, reasons) = match (failures.is_empty(), doubts.is_empty()) {
            (false, _) => (Verdict::Fails, failures),
            (true, false) => (Verdict::Unknown, doubts),
            (true, true) => (Verdict::Runs, doubts),
        };
        if verdict != Verdict::Fails {
            arena = arena.or_else(|| firmware_of_file(program, &container, target));
        }
        verdicts.push(TargetVerdict { target, verdict, reasons: reasons.into_iter().collect() });
    }
    (verdicts, arena)
}
