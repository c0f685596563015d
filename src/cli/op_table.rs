//! The list of ops, for a terminal and for `docs/ops.md`.

use crate::api::known_ops::{KnownOp, known_ops};

pub fn text() -> String {
    let supported = || known_ops().filter(|op| op.supported);
    let width = supported().map(|op| op.name.len()).max().unwrap_or_default();
    let lines = supported().map(|op| format!("{:width$}  {}", op.name, op.note));
    lines.map(|line| format!("{}\n", line.trim_end())).collect()
}

pub fn markdown() -> String {
    let source = |name: &str| match name.split('.').next() {
        Some("onnx" | "com") => 2,
        _ => usize::from(name.starts_with(char::is_lowercase)),
    };
    let row = |op: KnownOp| format!("| `{}` | {} |\n", op.name, op.note.replace('|', "\\|"));
    let [tensorflow, stablehlo, onnx] = [0, 1, 2].map(|wanted| {
        Vec::from_iter(known_ops().filter(|op| op.supported && source(op.name) == wanted).map(row))
    });
    format!(
        "# Ops\n\n\
         {} ops of TensorFlow, {} of [StableHLO](#stablehlo) and {} of [ONNX](#onnx) convert. A type, rank or attribute that \
         LiteRT's kernels would get wrong is rewritten or refused at conversion. \
         `tflite-fuse ops --markdown` prints this page.\n\n\
         ## TensorFlow\n\n| Op | Note |\n|---|---|\n{}\n\
         ## StableHLO\n\n| Op | Note |\n|---|---|\n{}\n\
         ## ONNX\n\n| Op | Note |\n|---|---|\n{}\n\
         ## Left out\n\n| Op | Reason |\n|---|---|\n{}",
        tensorflow.len(),
        stablehlo.len(),
        onnx.len(),
        tensorflow.concat(),
        stablehlo.concat(),
        onnx.concat(),
        String::from_iter(known_ops().filter(|op| !op.supported).map(row))
    )
}
