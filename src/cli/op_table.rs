//! The list of ops, for a terminal and for `docs/ops.md`.

use crate::api::known_ops::known_ops;

pub fn text() -> String {
    let supported = || known_ops().filter(|op| op.supported);
    let width = supported().map(|op| op.name.len()).max().unwrap_or_default();
    let lines = supported().map(|op| format!("{:width$}  {}", op.name, op.note));
    lines.map(|line| format!("{}\n", line.trim_end())).collect()
}

pub fn markdown() -> String {
    let ops = |supported, is_stablehlo| {
        known_ops().filter(move |op| {
            op.supported == supported && op.name.starts_with(char::is_lowercase) == is_stablehlo
        })
    };
    let rows = |supported, is_stablehlo| -> String {
        ops(supported, is_stablehlo)
            .map(|op| format!("| `{}` | {} |\n", op.name, op.note.replace('|', "\\|")))
            .collect()
    };
    let count = |is_stablehlo| ops(true, is_stablehlo).count();
    format!(
        "# Ops\n\n\
         {} ops of TensorFlow and {} of [StableHLO](#stablehlo) convert. A type, rank or attribute that \
         LiteRT's kernels would get wrong is rewritten or refused at conversion. \
         `tflite-fuse ops --markdown` prints this page.\n\n\
         ## TensorFlow\n\n| Op | Note |\n|---|---|\n{}\n\
         ## StableHLO\n\n| Op | Note |\n|---|---|\n{}\n\
         ## Left out\n\n| Op | Reason |\n|---|---|\n{}{}",
        count(false),
        count(true),
        rows(true, false),
        rows(true, true),
        rows(false, false),
        rows(false, true)
    )
}
