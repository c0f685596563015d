//! Decodes the library's functions.

use super::library::{Library, parse_annotation, shape_hints};
use super::nodes::{Nodes, name_resource};
use super::proto::{self, AttrEntry, FunctionDef, OpDef, decode};
use crate::ir::Fact;
use crate::ir::source::{Attrs, Function, Module, Name};
use crate::support::diagnostic::{Result, error};
use std::collections::HashMap;

impl Library {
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

fn annotations(entries: &[AttrEntry]) -> Result<Attrs> {
    let mut attrs = proto::attrs(entries.iter().filter(|entry| entry.key != "_input_shapes"))?;
    parse_annotation(&mut attrs);
    Ok(attrs)
}
