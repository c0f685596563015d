//! The order of a signature's inputs and outputs, by which most apps find them.

use std::collections::{HashMap, HashSet};

use crate::diagnostic::{Result, ensure};
use crate::ir::{EntryPoint, Program, Value};
use crate::options::Options;

pub fn reorder(program: &mut Program, options: &Options) -> Result<()> {
    let entries = program.entries.iter_mut();
    let inputs = entries.map(|entry| (&mut entry.inputs, &mut entry.graph.inputs));
    move_to_front("input", &options.input_order, inputs.collect())?;
    let entries = program.entries.iter_mut();
    let outputs = entries.map(|entry| (&mut entry.outputs, &mut entry.graph.outputs));
    move_to_front("output", &options.output_order, outputs.collect())
}

/// `lists` holds the names and the values of each signature.
fn move_to_front(
    kind: &str,
    order: &[String],
    lists: Vec<(&mut Vec<String>, &mut Vec<Value>)>,
) -> Result<()> {
    for name in order {
        let exists = lists.iter().any(|(names, _)| names.contains(name));
        ensure!(exists, InvalidOption, "no signature has an {kind} `{name}` to put in order");
    }
    for (names, values) in lists {
        let mut pairs: Vec<_> = names.drain(..).zip(values.drain(..)).collect();
        let place = |name: &String| order.iter().position(|n| n == name).unwrap_or(order.len());
        pairs.sort_by_cached_key(|(name, _)| place(name));
        (*names, *values) = pairs.into_iter().unzip();
    }
    Ok(())
}

/// A note for each kind of end that is in the order of its letters, and so not in that of its numbers.
pub fn hints(program: &Program, options: &Options) -> Vec<String> {
    let first = |names: fn(&EntryPoint) -> &[String], given: &[String]| {
        let given = HashSet::<&String>::from_iter(given);
        let sorted = |entry| misplaced(names(entry).iter().filter(|name| !given.contains(name)));
        program.entries.iter().find_map(sorted)
    };
    let kinds = [
        ("input", first(|entry| &entry.inputs, &options.input_order)),
        ("output", first(|entry| &entry.outputs, &options.output_order)),
    ];
    let hint = |(kind, found): (&str, Option<[&str; 2]>)| {
        let [earlier, later] = found?;
        Some(format!(
            "The {kind}s are sorted by their letters, so `{earlier}` comes before `{later}`. \
             If the app goes by position, list them in --{kind}-order."
        ))
    };
    kinds.into_iter().filter_map(hint).collect()
}

/// Two names that differ only in a final number, of which the larger comes first.
fn misplaced<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<[&'a str; 2]> {
    let mut latest = HashMap::new();
    names.find_map(|name| {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number: u64 = name[stem.len()..].parse().ok()?;
        let (before, earlier) = latest.insert(stem, (number, name.as_str()))?;
        (before > number && earlier < name.as_str()).then_some([earlier, name.as_str()])
    })
}
