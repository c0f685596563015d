//! Whether a file runs on each target, as far as its description tells.
//!
//! A target fails only on a fact that stops it. It runs the file only if every operator is within
//! the converter's tables. Those are cautious, so what lies outside them is unknown.

mod compiled;
mod gpu;
mod interpreter;
mod micro;
mod operands;
mod shapes;

use indexmap::IndexSet;

use super::report::{TargetVerdict, Verdict};
use crate::options::Target;
use crate::support::diagnostic::Result;
use crate::tflite::read::model::{Model, Tensor};

#[derive(Clone, Default)]
struct Findings {
    obstacles: IndexSet<String>,
    doubts: IndexSet<String>,
}

impl Findings {
    fn fail(&mut self, reason: impl Into<String>) {
        self.obstacles.insert(reason.into());
    }

    fn doubt(&mut self, reason: impl Into<String>) {
        self.doubts.insert(reason.into());
    }

    fn verdict(self, target: Target) -> TargetVerdict {
        let (verdict, reasons) = match (self.obstacles.is_empty(), self.doubts.is_empty()) {
            (false, _) => (Verdict::Fails, self.obstacles),
            (true, false) => (Verdict::Unknown, self.doubts),
            (true, true) => (Verdict::Runs, self.doubts),
        };
        TargetVerdict { target, verdict, reasons: reasons.into_iter().collect() }
    }
}

pub fn judge(model: &Model) -> Result<Vec<TargetVerdict>> {
    let interpreter = interpreter::judge(model);
    let compiled = compiled::judge(model, interpreter.clone());
    let gpu = gpu::judge(model, compiled.clone());
    let mut npu = Findings::default();
    npu.doubt("only Vela can say what it puts on the NPU");
    if !model.tensors().any(|tensor| tensor.is_quantized() && !tensor.is_constant) {
        npu.fail("it is not an integer model");
    }
    Ok(vec![
        interpreter.verdict(Target::Interpreter),
        compiled.verdict(Target::Compiled),
        gpu.verdict(Target::Gpu),
        micro::judge(model)?.verdict(Target::Micro),
        npu.verdict(Target::Npu),
    ])
}

fn type_of(tensor: &Tensor) -> String {
    let quantized = if tensor.is_quantized() { "quantized " } else { "" };
    format!("{quantized}{}", tensor.kind.name())
}

pub fn is_flex(custom_name: &str) -> bool {
    custom_name.starts_with("Flex")
}
