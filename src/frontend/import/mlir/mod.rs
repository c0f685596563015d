//! MLIR text. [`syntax`] parses it, and the rest gives the ops of TensorFlow's dialects their meaning.

mod body;
mod constants;
mod derived;
mod entries;
mod fault;
mod function;
mod placeholders;
mod saved_model;
mod symbols;
pub mod syntax;
#[cfg(test)]
mod tests;
mod translation;

use crate::ir::source::Module;
use crate::options::Options;
use crate::support::diagnostic::{Result, ensure};
use crate::support::location::Location;
pub use constants::{decode as decode_constant, from_raw};
use fault::fault;
pub use fault::{At, Fault};
use function::Func;
use saved_model::Globals;
use symbols::Symbols;
pub use symbols::{Names, number};
use translation::{Export, Translation};

/// `chunks` are the parsed `text`.
pub fn module(
    text: &str,
    chunks: &[syntax::Chunk],
    path: &Location,
    options: &Options,
) -> Result<Module> {
    let Translation { mut module, entries, .. } =
        translate(chunks, path, options).map_err(|fault| fault.render(text, path))?;
    ensure!(!module.functions.is_empty(), InvalidModel, "{} has no function", path.display());
    module.signatures = entries::signatures(entries);
    Ok(module)
}

fn translate<'a>(
    chunks: &[syntax::Chunk<'a>],
    path: &Location,
    options: &Options,
) -> Result<Translation, Fault<'a>> {
    let (mut translation, mut modules) = (Translation::default(), Vec::new());
    for chunk in chunks {
        Symbols::collect(chunk, &chunk.ops, &mut translation.names, &mut modules)?;
    }
    for symbols in &modules {
        translation.add_module(symbols, &path.folder(), options)?;
    }
    if modules.len() > 1 {
        let note = format!("the file holds {} modules, which are read as one model", modules.len());
        translation.module.notes.push(note);
    }
    Ok(translation)
}

impl Translation {
    fn add_module<'a>(
        &mut self,
        symbols: &Symbols<'_, 'a>,
        folder: &Location,
        options: &Options,
    ) -> Result<(), Fault<'a>> {
        let globals = Globals::new(symbols, folder, &mut self.module)?;
        let initializers = saved_model::initializers(symbols)?;
        let funcs = symbols.functions().map(|(name, op)| Func::new(name, op));
        let funcs = funcs.collect::<Result<Vec<_>, _>>()?;
        let entry_points = entries::entry_points(&funcs, &initializers);
        for func in &funcs {
            let is_entry = entry_points.contains(func.name);
            if let Some([inputs, outputs]) = self.add_function(func, is_entry, symbols, options)? {
                let (source, exported_as) = (func.name.clone(), entries::exported_names(func));
                let caller = globals.add_caller(func, self)?;
                self.entries.push(Export { source, caller, exported_as, inputs, outputs });
            }
        }
        for func in &initializers {
            let caller = globals.add_caller(func, self)?;
            self.module.initializers.push(caller);
        }
        Ok(())
    }

    /// Gives the names of an entry point's inputs and outputs.
    fn add_function<'a>(
        &mut self,
        func: &Func<'_, 'a>,
        is_entry: bool,
        symbols: &Symbols<'_, 'a>,
        options: &Options,
    ) -> Result<Option<[Vec<String>; 2]>, Fault<'a>> {
        let (mut function, graph) = func.translate(symbols, self)?;
        let (module, span) = (&mut self.module, func.op.span);
        let is_cut = !options.inputs.is_empty() || !options.outputs.is_empty();
        let names = match graph {
            Some(graph) if is_entry && func.params.is_empty() && func.results.is_empty() => {
                Some(placeholders::cut(graph, &mut function, options, module).at(span)?)
            }
            _ if is_entry && is_cut => {
                let cause = "this function declares its inputs and outputs";
                return Err(fault!(span, InvalidOption, "{cause}, so they cannot be chosen"));
            }
            graph => {
                let body = graph.map(|graph| graph.into_body(func.name, module));
                function.body = body.transpose().at(span)?;
                is_entry.then(|| [entries::input_names(func), entries::output_names(func)])
            }
        };
        module.functions.insert(func.name.clone(), function);
        Ok(names)
    }
}
