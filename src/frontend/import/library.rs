//! The ops and functions that a file defines. A function is decoded only once something calls it.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;

use super::budget::Budget;
use super::nodes::{Nodes, name_resource};
use super::op_defs;
use super::proto::{
    self, AttrEntry, FunctionDef, FunctionDefLibrary, NameAttrList, OpDef, decode, find_attr,
};
use crate::ir::source::{Attr, Attrs, Function, Module, Name};
use crate::ir::{Fact, Shape};
use crate::support::diagnostic::{Result, error};

/// The start of a FunctionDef, which is all that is read of most.
#[derive(Message)]
struct FunctionHead {
    #[prost(bytes = "bytes", tag = 1)]
    signature: Bytes,
}

/// The start of an OpDef.
#[derive(Message)]
struct OpHead {
    #[prost(string, tag = 1)]
    name: String,
}

pub struct Library {
    pub budget: Budget,
    /// Whether the nodes of known ops get their declared results too, which a cut needs.
    pub declares_all_results: bool,
    ops: HashMap<String, OpDef>,
    /// The serialized signature, and the whole serialized function.
    functions: HashMap<String, (Bytes, Bytes)>,
}

impl Library {
    pub fn new(library: Option<FunctionDefLibrary>, ops: Vec<OpDef>) -> Result<Self> {
        let mut functions = HashMap::new();
        for function in library.unwrap_or_default().function {
            let FunctionHead { signature } = decode(&function)?;
            functions.insert(decode::<OpHead>(&signature)?.name, (signature, function));
        }
        let ops = op_defs::built_in().chain(ops).map(|op| (op.name.clone(), op)).collect();
        Ok(Self { budget: Budget::default(), declares_all_results: false, ops, functions })
    }

    pub fn op(&self, name: &str) -> Option<&OpDef> {
        self.ops.get(name)
    }

    pub fn is_function(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    pub fn signature(&self, name: &str) -> Result<Option<OpDef>> {
        let Some((signature, _)) = self.functions.get(name) else { return Ok(None) };
        self.budget.spend(signature.len() as u64)?;
        decode(signature).map(Some)
    }

    /// Adds each function that those in `module` can reach. Lowering reports one that is missing.
    pub fn add_callees(&self, module: &mut Module) -> Result<()> {
        let mut next = 0;
        while let Some((_, function)) = module.functions.get_index(next) {
            let nodes = function.body.iter().flat_map(|body| &body.nodes);
            let callees: Vec<Name> =
                nodes.flat_map(|node| node.attrs.functions()).cloned().collect();
            for name in callees {
                if !module.functions.contains_key(&name)
                    && let Some(function) = self.function(&name, module)?
                {
                    module.functions.insert(name, function);
                }
            }
            next += 1;
        }
        Ok(())
    }

    pub fn function(&self, name: &Name, module: &mut Module) -> Result<Option<Function>> {
        let Some((_, serialized)) = self.functions.get(&**name) else { return Ok(None) };
        let function = decode(serialized).and_then(|def| self.convert(name, def, module));
        function.map(Some).map_err(|error| error.within(format_args!("function `{name}`")))
    }

    fn convert(&self, name: &Name, def: FunctionDef, module: &mut Module) -> Result<Function> {
        let OpDef { input_arg, output_arg, .. } = def.signature.unwrap_or_default();
        let mut shapes = shape_hints(&def.attr, "_input_shapes")?;
        shapes.resize(input_arg.len(), None);
        for entry in def.arg_attr {
            if let Some(shape @ None) = shapes.get_mut(entry.key as usize) {
                let attrs = entry.value.unwrap_or_default().attr;
                *shape = shape_hints(&attrs, "_output_shapes")?.pop().flatten();
            }
        }
        let fact =
            |arg: &proto::ArgDef, shape| Fact { shape, ..Fact::unranked(proto::dtype(arg.r#type)) };
        let params = input_arg.iter().zip(shapes).map(|(arg, shape)| fact(arg, shape)).collect();

        let nodes = Nodes::new(name, &def.node_def, self)?;
        let mut cut = nodes.function_cut(&input_arg);
        let ret: HashMap<&str, &str> = def.ret.iter().map(|r| (&*r.key, &*r.value)).collect();
        let mut results = Vec::new();
        for arg in &output_arg {
            let tensor = ret.get(&*arg.name);
            let tensor = tensor.ok_or_else(|| error!(InvalidModel, "`{}` is not set", arg.name))?;
            results.push(fact(arg, cut.fetch(tensor)?));
        }
        for entry in &def.control_ret {
            cut.run(nodes.find(&entry.value)?);
        }
        let mut graph = cut.finish()?;
        for node in &mut graph.nodes {
            name_resource(node, name, true)?;
        }
        let body = Some(graph.into_body(name, module)?);
        Ok(Function { name: name.clone(), params, results, attrs: annotations(&def.attr)?, body })
    }
}

/// The list of shapes in the attribute `name`, which is optional and may be of any length.
pub fn shape_hints(attrs: &[AttrEntry], name: &str) -> Result<Vec<Option<Shape>>> {
    let Some(Attr::List(items)) = find_attr(attrs, name)? else { return Ok(Vec::new()) };
    let shape = |item| if let Attr::Shape(shape) = item { shape } else { None };
    Ok(items.into_iter().map(shape).collect())
}

fn annotations(entries: &[AttrEntry]) -> Result<Attrs> {
    let mut attrs = proto::attrs(entries.iter().filter(|entry| entry.key != "_input_shapes"))?;
    parse_annotation(&mut attrs);
    Ok(attrs)
}

/// Turns an `_implements` string that is a NameAttrList in text into the attribute that it spells.
pub fn parse_annotation(attrs: &mut Attrs) {
    let Some(Attr::Bytes(text)) = attrs.raw("_implements") else { return };
    let parsed = proto::from_text::<NameAttrList>(text).and_then(|binary| decode(&binary));
    if let Ok(NameAttrList { name, attr }) = parsed
        && let (false, Ok(parameters)) = (name.is_empty(), proto::attrs(&attr))
    {
        attrs.set("_implements", Attr::Func(name.into(), parameters));
    }
}
