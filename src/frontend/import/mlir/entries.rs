//! Which functions become signatures, and under what names.

use std::collections::HashSet;

use super::function::Func;
use super::saved_model::is_bound;
use super::symbols::Names;
use super::syntax::{Attribute, Dictionary};
use super::translation::Export;
use crate::ir::source::{Name, Signature};

const ENTRY_FUNCTION: &str = "tf.entry_function";
const EXPORTED_NAMES: &str = "tf_saved_model.exported_names";

/// The functions that pass the first of these tests that any passes.
pub fn entry_points<'c>(funcs: &[Func<'c, '_>], initializers: &[Func]) -> HashSet<&'c Name> {
    let initializers: HashSet<&Name> = initializers.iter().map(|func| func.name).collect();
    let is_candidate = |func: &&Func| func.region().is_some() && !initializers.contains(func.name);
    let called = callees(funcs);
    let symbol = |func: &Func| func.op.attrs.text("sym_name").unwrap_or_default().into_owned();
    let tests: [&dyn Fn(&Func) -> bool; 4] = [
        &|func| !exported_names(func).is_empty(),
        &|func| func.is_public() && func.op.attrs.get(ENTRY_FUNCTION).is_some(),
        &|func| func.is_public() && symbol(func) == "main",
        &|func| func.is_public() && !called.contains(&*symbol(func)),
    ];
    let passing = |test: &dyn Fn(&Func) -> bool| -> HashSet<_> {
        funcs.iter().filter(is_candidate).filter(|func| test(func)).map(|func| func.name).collect()
    };
    tests.into_iter().map(passing).find(|names| !names.is_empty()).unwrap_or_default()
}

/// The symbols that the ops in `funcs` refer to.
fn callees<'c>(funcs: &[Func<'c, '_>]) -> HashSet<&'c str> {
    let mut called = HashSet::new();
    let mut regions: Vec<_> = funcs.iter().filter_map(Func::region).collect();
    while let Some(region) = regions.pop() {
        regions.extend(region.ops.iter().flat_map(|op| &op.regions));
        let values =
            region.ops.iter().flat_map(|op| &op.attrs.0).flat_map(|(_, value)| match value {
                Attribute::List(items) => items.as_slice(),
                value => std::slice::from_ref(value),
            });
        called.extend(values.filter_map(|value| match value {
            Attribute::Symbol(name, _) => Some(&**name),
            _ => None,
        }));
    }
    called
}

pub fn exported_names(func: &Func) -> Vec<String> {
    let names = func.op.attrs.list(EXPORTED_NAMES).iter().filter_map(Attribute::text);
    names.map(String::from).collect()
}

pub fn input_names(func: &Func) -> Vec<String> {
    let mut slots = func.param_attrs();
    slots.retain(|attrs| !is_bound(attrs));
    slot_names(func, &slots, "input")
}

pub fn output_names(func: &Func) -> Vec<String> {
    slot_names(func, &func.result_attrs(), "output")
}

fn slot_names(func: &Func, slots: &[&Dictionary], side: &str) -> Vec<String> {
    let entry = func.op.attrs.get(ENTRY_FUNCTION).and_then(Attribute::dictionary);
    let listed = entry.and_then(|entry| entry.text(&format!("{side}s"))).unwrap_or_default();
    let listed: Vec<&str> = listed.split(',').map(str::trim).collect();
    let name = |(index, attrs): (usize, &&Dictionary)| {
        let tensor =
            listed.get(index).filter(|name| listed.len() == slots.len() && !name.is_empty());
        path_name(attrs)
            .or(tensor.map(|tensor| tensor_name(tensor).to_owned()))
            .or(attrs.text("tf._user_specified_name").map(String::from))
            .unwrap_or_else(|| format!("{side}_{index}"))
    };
    distinct(slots.iter().enumerate().map(name))
}

/// The keys and positions that lead to a tensor in Python's nested arguments, if there is a key.
fn path_name(attrs: &Dictionary) -> Option<String> {
    let path = attrs.list("tf_saved_model.index_path");
    let steps = path.iter().skip_while(|step| matches!(step, Attribute::Number(..)));
    let steps = steps.map(|step| match step {
        Attribute::Number(position, _) => Some((*position).into()),
        key => key.text(),
    });
    Some(steps.collect::<Option<Vec<_>>>()?.join("_")).filter(|name| !name.is_empty())
}

/// A node's first output goes by the node's name.
pub fn tensor_name(tensor: &str) -> &str {
    tensor.strip_suffix(":0").unwrap_or(tensor)
}

pub fn distinct(wanted: impl Iterator<Item = String>) -> Vec<String> {
    let mut names = Names::default();
    wanted.map(|name| names.fresh(&name).to_string()).collect()
}

/// One signature for each exported name. As in TensorFlow, a lone entry point that exports none
/// gets no key, and so no SignatureDef.
pub fn signatures(entries: Vec<Export>) -> Vec<Signature> {
    let (is_alone, mut keys, mut signatures) = (entries.len() == 1, Names::default(), Vec::new());
    for Export { source, caller, mut exported_as, inputs, outputs } in entries {
        if exported_as.is_empty() {
            exported_as.push(if is_alone { "" } else { &source }.to_owned());
        }
        signatures.extend(exported_as.iter().map(|key| Signature {
            key: keys.fresh(key).to_string(),
            function: caller.clone(),
            inputs: inputs.clone(),
            outputs: outputs.clone(),
        }));
    }
    signatures
}
