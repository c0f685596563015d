//! The list of ops, for a terminal and for `docs/ops.md`.

use crate::known_ops;

pub fn text() -> String {
    let supported = || known_ops().filter(|op| op.supported);
    let width = supported().map(|op| op.name.len()).max().unwrap_or_default();
    let lines = supported().map(|op| format!("{:width$}  {}", op.name, op.note));
    lines.map(|line| format!("{}\n", line.trim_end())).collect()
}

pub fn markdown() -> String {
    let rows = |supported| -> String {
        let ops = known_ops().filter(|op| op.supported == supported);
        ops.map(|op| format!("| `{}` | {} |\n", op.name, op.note.replace('|', "\\|"))).collect()
    };
    let count = known_ops().filter(|op| op.supported).count();
    format!(
        "# Ops\n\n\
         These {count} TensorFlow ops convert. A type, rank or attribute that LiteRT's kernels would \
         get wrong is rewritten or refused at conversion. `tflite-fuse ops --markdown` prints this \
         page.\n\n\
         | Op | Note |\n|---|---|\n{}\n\
         ## Left out\n\n\
         | Op | Reason |\n|---|---|\n{}",
        rows(true),
        rows(false)
    )
}
