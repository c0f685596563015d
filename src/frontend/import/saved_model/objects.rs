//! TF2's object graph, for the two things that the plain graph does not always say: which node
//! calls a signature without outputs, and where a Keras 3 variable is saved. The restore op of such
//! a variable fills a copy, and only Python's loader, which follows the objects, gets it right.

use std::collections::HashMap;

use bytes::Bytes;

use crate::frontend::import::bundle::Bundle;
use crate::frontend::import::nodes::Nodes;
use crate::frontend::import::proto;
use crate::frontend::import::proto::{
    SavedConcreteFunction, SavedObject, SavedObjectGraph, TrackableObject, TrackableObjectGraph,
    decode,
};
use crate::ir::source::{Attr, Name};
use crate::support::diagnostic::{Result, error};

/// The checkpoint's own list of objects, which has the same ids as the model's.
const CHECKPOINT_OBJECTS: &str = "_CHECKPOINTABLE_OBJECT_GRAPH";

pub struct Objects {
    graph: SavedObjectGraph,
    /// The top-level node that calls each function.
    calls: HashMap<Name, usize>,
}

impl Objects {
    pub fn new(objects: &Bytes, nodes: &Nodes) -> Result<Self> {
        let mut calls = HashMap::new();
        for (index, def) in nodes.defs.iter().enumerate() {
            if let Ok(Some(Attr::Func(function, _))) = proto::find_attr(&def.attr, "f") {
                calls.entry(function).or_insert(index);
            }
        }
        Ok(Self { graph: decode(objects)?, calls })
    }

    /// The node that calls a signature.
    pub fn call_of(&self, key: &str) -> Result<usize> {
        let missing = || error!(InvalidModel, "it has no outputs, and no node calls it");
        let object =
            |id: i32| decode::<SavedObject>(self.graph.nodes.get(id as usize).ok_or_else(missing)?);
        let child = |parent: SavedObject, name: &str| {
            let mut children = parent.children.iter();
            object(children.find(|child| child.local_name == name).ok_or_else(missing)?.node_id)
        };
        let function = child(child(object(0)?, "signatures")?, key)?.bare_concrete_function;
        let name = function.unwrap_or_default().concrete_function_name;
        self.calls.get(&*name).copied().ok_or_else(missing)
    }

    /// The id of the object behind each node that a called function captures.
    pub fn captures(&self, nodes: &Nodes) -> Result<HashMap<Name, i32>> {
        let mut captures = HashMap::new();
        for entry in &self.graph.concrete_functions {
            let Some(&call) = self.calls.get(&*entry.key) else { continue };
            let ids = decode::<SavedConcreteFunction>(&entry.value)?.bound_inputs;
            let operands = nodes.defs[call].input.iter().filter(|input| !input.starts_with('^'));
            let names = operands.rev().map(|operand| Name::from(operand.as_str()));
            captures.extend(names.zip(ids.into_iter().rev()));
        }
        Ok(captures)
    }
}

/// The objects of a checkpoint, still encoded.
pub fn in_checkpoint(bundle: &mut Bundle) -> Result<Vec<Bytes>> {
    let encoded = bundle.tensor(CHECKPOINT_OBJECTS, "")?.strings()?.pop().unwrap_or_default();
    Ok(decode::<TrackableObjectGraph>(&encoded)?.nodes)
}

/// Where the checkpoint holds the value of an object, if that is a variable.
pub fn checkpoint_key(objects: &[Bytes], id: i32) -> Result<Option<String>> {
    let object = objects.get(id as usize).map(decode::<TrackableObject>).transpose()?;
    let mut attributes = object.unwrap_or_default().attributes.into_iter();
    Ok(attributes.find(|saved| saved.name == "VARIABLE_VALUE").map(|saved| saved.checkpoint_key))
}
