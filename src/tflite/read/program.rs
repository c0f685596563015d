//! The entry points of a file, and its initializer.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::graph::Graphs;
use super::model::{Model, Subgraph};
use super::tensors::Constants;
use crate::ir::{EntryPoint, Program, Value};
use crate::support::diagnostic::Result;
use crate::support::location::Location;

/// A program with the names of its tensors, as [`Contents`](super::Contents) describes them.
pub struct Named {
    pub program: Program,
    pub tensor_names: Vec<[Vec<String>; 2]>,
    pub result_names: Vec<HashMap<Value, String>>,
}

pub fn read(model: &Model, location: &Location) -> Result<Named> {
    let graphs = Graphs::new(Constants { model, file: Arc::new(location.clone()) });
    let (mut entries, mut tensor_names) = (Vec::<EntryPoint>::new(), Vec::new());
    let (mut places, mut result_names) = (HashMap::new(), Vec::new());
    let signatures = model.signatures.iter();
    let signatures = signatures.map(|it| (&*it.key, it.subgraph, &it.inputs[..], &it.outputs[..]));
    let unnamed = model.signatures.is_empty().then_some(("", 0, &[][..], &[][..]));
    for (key, index, inputs, outputs) in signatures.chain(unnamed) {
        let place = *places.entry((index, inputs, outputs)).or_insert(entries.len());
        if let Some(entry) = entries.get_mut(place) {
            entry.aliases.push(key.into());
            continue;
        }
        let subgraph = &model.subgraphs[index];
        let inputs = named(subgraph, &subgraph.inputs, inputs)?;
        let outputs = named(subgraph, &subgraph.outputs, outputs)?;
        let mut graph = graphs.graph(index)?;
        // Several outputs of a signature may name one tensor, and an input has one name.
        let inputs = &inputs[..graph.inputs.len()];
        let values: HashMap<_, _> = subgraph.outputs.iter().zip(graph.outputs).collect();
        graph.outputs = outputs.iter().map(|(_, tensor)| values[tensor]).collect();
        let own_names = |list: &[(String, usize)]| -> Result<_> {
            list.iter().map(|&(_, tensor)| subgraph.tensors[tensor].name()).collect()
        };
        tensor_names.push([own_names(inputs)?, own_names(&outputs)?]);
        result_names.push(graphs.result_names(index)?);
        let [inputs, outputs] = [inputs, &outputs].map(distinct);
        entries.push(EntryPoint { key: key.into(), aliases: Vec::new(), inputs, outputs, graph });
    }
    let initializer = graphs.initializer().map(|index| graphs.graph(index)).transpose()?;
    Ok(Named { program: Program { entries, initializer }, tensor_names, result_names })
}

/// Each of `tensors` with its name in the signature, or else its own. Then come their further names.
fn named(
    subgraph: &Subgraph,
    tensors: &[usize],
    signature: &[(String, usize)],
) -> Result<Vec<(String, usize)>> {
    let mut names = HashMap::<usize, VecDeque<&String>>::new();
    signature.iter().for_each(|(name, tensor)| names.entry(*tensor).or_default().push_back(name));
    let mut list = Vec::new();
    for &tensor in tensors {
        let given = names.get_mut(&tensor).and_then(VecDeque::pop_front).cloned();
        list.push((given.map_or_else(|| subgraph.tensors[tensor].name(), Ok)?, tensor));
    }
    for &tensor in tensors {
        let further = names.remove(&tensor).into_iter().flatten();
        list.extend(further.map(|name| (name.clone(), tensor)));
    }
    Ok(list)
}

/// Tensors need no names, and may share one.
fn distinct(list: &[(String, usize)]) -> Vec<String> {
    let mut seen = HashSet::new();
    let name = |(place, (name, _)): (usize, &(String, usize))| {
        let mut name = if name.is_empty() { format!("tensor_{place}") } else { name.clone() };
        while !seen.insert(name.clone()) {
            name = format!("{name}_{place}");
        }
        name
    };
    list.iter().enumerate().map(name).collect()
}
