//! StableHLO, which is what JAX exports: a module on its own, or one inside an `XlaCallModule` node.
//!
//! [`bytecode`] and [`text`] both give a [`tree`], and [`functions`] turns that into source functions.

mod bytecode;
mod entry;
mod envelope;
mod functions;
#[cfg(test)]
mod tests;
pub mod text;
mod tree;

use bytes::Bytes;

use super::mlir::Names;
use super::skim;
use crate::ir::source::{Attr, Attrs, Module, Name};
use crate::options::Options;
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::location::Location;
use bytecode::{Extent, MAGIC};
use entry::Main;
use envelope::Bytecode;
pub use envelope::bytecode_in;
use tree::Operation;

/// The field numbers that lead to a string attribute of a node, in a graph or in one of its functions.
const IN_GRAPH: [&[u64]; 2] = [&[1, 5, 2, 2], &[2, 1, 3, 5, 2, 2]];
const GRAPH_IN_SAVED_MODEL: [u64; 2] = [2, 2];

/// Where a SavedModel or a GraphDef may hold large modules.
pub fn module_places(is_saved_model: bool) -> skim::Places {
    let prefix = if is_saved_model { &GRAPH_IN_SAVED_MODEL[..] } else { &[] };
    skim::Places {
        paths: IN_GRAPH.map(|path| [prefix, path].concat()).into(),
        magic: MAGIC,
        least: 1 << 18,
    }
}

/// The module that an attribute holds or stands for.
fn stored_module(attribute: &Bytes, path: &Location) -> Result<Extent> {
    match skim::place(attribute) {
        Some([offset, length]) => Extent::of_file(path)?.part(offset, length),
        None => Ok(Extent::Memory(attribute.clone())),
    }
}

pub fn from_bytecode(found: &Bytecode, options: &Options) -> Result<Module> {
    let (listed, given) = (&found.platforms, &options.platforms);
    ensure!(
        listed.is_empty()
            || given.is_empty()
            || listed.join(",").eq_ignore_ascii_case(&given.join(",")),
        InvalidOption,
        "--platforms: the file lists its own, which are {}",
        listed.join(",")
    );
    let platforms = if listed.is_empty() { given } else { listed };
    standalone(bytecode::parse(&found.module)?, platforms, options)
}

/// A model whose only signature is the module's `main`.
fn standalone(ops: Vec<Operation>, platforms: &[String], options: &Options) -> Result<Module> {
    ensure!(
        options.tags.is_empty(),
        InvalidOption,
        "--tags is for a SavedModel, not for StableHLO"
    );
    let (holder, mut module) = (only_module(ops)?, Module::default());
    let main = Main::of(&holder, false)?;
    let function = main.add_caller(&holder, platforms, &mut module, &mut Names::default())?;
    module.signatures.push(main.signature(&module.functions[&function], options)?);
    Ok(module)
}

/// Gives each `XlaCallModule` node the function `f` that it calls. `path` is the file that holds the nodes.
pub fn expand_calls(module: &mut Module, path: &Location) -> Result<()> {
    let mut calls = Vec::new();
    for (index, function) in module.functions.values().enumerate() {
        let nodes = function.body.iter().flat_map(|body| &body.nodes).enumerate();
        let nodes = nodes.filter(|(_, node)| &*node.op == "XlaCallModule");
        calls
            .extend(nodes.map(|(at, node)| (index, at, node.origin(function), node.attrs.clone())));
    }
    let mut names = Names::default();
    module.functions.keys().filter(|_| !calls.is_empty()).for_each(|name| _ = names.fresh(name));
    for (index, at, origin, attrs) in calls {
        let callee = add_called(&attrs, path, module, &mut names)
            .map_err(|error| error.within("XlaCallModule").at(&origin))?;
        if let Some(body) = &mut module.functions[index].body {
            body.nodes[at].attrs =
                [("f", Attr::Func(callee, Attrs::default()))].into_iter().collect();
        }
    }
    Ok(())
}

fn add_called(
    attrs: &Attrs,
    path: &Location,
    module: &mut Module,
    names: &mut Names,
) -> Result<Name> {
    let Some(Attr::Bytes(bytes)) = attrs.raw("module") else {
        return Err(error!(InvalidModel, "attribute `module` is missing"));
    };
    if !attrs.get_or::<Vec<&str>>("dim_args_spec", Vec::new())?.is_empty() {
        let error = error!(UnsupportedFormat, "it passes sizes as JAX did before 0.4.13");
        return Err(error.with_help("export it again with a newer JAX"));
    }
    let platforms: Vec<&str> = attrs.get_or("platforms", Vec::new())?;
    let holder = only_module(bytecode::parse(&stored_module(bytes, path)?)?)?;
    Main::of(&holder, platforms.len() > 1)?.add_caller(&holder, &platforms, module, names)
}

/// Text may leave the module around its functions unsaid.
fn only_module(mut ops: Vec<Operation>) -> Result<Operation> {
    if ops.iter().all(|op| op.op != "builtin.module") {
        return Ok(Operation {
            regions: vec![tree::Region { params: Vec::new(), ops }],
            ..Operation::default()
        });
    }
    ensure!(ops.len() == 1, UnsupportedFormat, "a StableHLO file must hold one module");
    Ok(ops.remove(0))
}
