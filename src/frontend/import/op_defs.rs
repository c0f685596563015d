//! What an op's definition says about a node: its results, and the defaults of its attributes.

use super::proto::{self, ArgDef, OpDef};
use crate::ir::DType;
use crate::ir::source::{Attr, Attrs};
use crate::support::diagnostic::{Result, ensure};
use crate::support::limits::MAX_RESULTS;

/// Output arguments that a file need not list and that no entry in `ops` gives: those of ops that
/// the readers rewrite, and those with a list before another. `name*attribute` is a list.
const OUTPUTS: &[(&str, &[&str])] = &[
    ("Merge", &["output", "value_index"]),
    ("RaggedGather", &["output_nested_splits*OUTPUT_RAGGED_RANK", "output_dense_values"]),
    ("RefMerge", &["output", "value_index"]),
    ("RefSwitch", &["output_false", "output_true"]),
    ("Switch", &["output_false", "output_true"]),
    ("TensorArrayConcatV3", &["value", "lengths"]),
    ("TensorArrayV3", &["handle", "flow"]),
];

pub fn built_in() -> impl Iterator<Item = OpDef> {
    let arg = |text: &&str| {
        let (name, count) = text.split_once('*').unwrap_or((text, ""));
        ArgDef { name: name.into(), number_attr: count.into(), ..ArgDef::default() }
    };
    OUTPUTS.iter().map(move |&(name, outputs)| OpDef {
        name: name.into(),
        output_arg: outputs.iter().map(arg).collect(),
        ..OpDef::default()
    })
}

pub fn add_defaults(op: &OpDef, attrs: &mut Attrs) -> Result<()> {
    for def in &op.attr {
        if let (None, Some(default)) = (attrs.raw(&def.name), &def.default_value)
            && let Some(value) = proto::attr(default)?
        {
            attrs.set(def.name.as_str(), value);
        }
    }
    Ok(())
}

/// The types of the results in each output argument.
pub fn result_types(op: &OpDef, attrs: &Attrs) -> Result<Vec<Vec<DType>>> {
    let mut total = 0;
    let types = |arg: &ArgDef| {
        let list: Option<Vec<DType>> = attrs.optional(&arg.type_list_attr)?;
        let count = match (&list, attrs.raw(&arg.number_attr)) {
            (Some(list), _) => list.len(),
            (None, Some(&Attr::Int(count))) => usize::try_from(count).unwrap_or(usize::MAX),
            (None, _) => 1,
        };
        total = count.saturating_add(total);
        ensure!(total <= MAX_RESULTS, Limit, "it has more than {MAX_RESULTS} results");
        let dtype = attrs.get_or(&arg.type_attr, proto::dtype(arg.r#type))?;
        Ok(list.unwrap_or_else(|| vec![dtype; count]))
    };
    op.output_arg.iter().map(types).collect()
}
