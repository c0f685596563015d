//! Reads MLIR text as StableHLO or as TensorFlow's dialects, whichever it holds.

use super::finding::refuse_platforms;
use super::mlir::{self, Fault, syntax};
use super::{files, stablehlo};
use crate::ir::source::Module;
use crate::options::Options;
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::location::Location;

pub fn parse(bytes: &[u8], path: &Location, options: &Options) -> Result<Module> {
    let text = str::from_utf8(bytes).map_err(|cause| {
        error!(UnsupportedFormat, "{} is not UTF-8 text: {cause}", path.display())
            .with_help("save it as UTF-8 text")
    })?;
    from_text(text, path, options)
}

/// `path` names the text in errors, and its folder holds the assets.
pub fn from_text(text: &str, path: &Location, options: &Options) -> Result<Module> {
    ensure!(options.tags.is_empty(), InvalidOption, "--tags is for a SavedModel, not for MLIR");
    let text = text.trim_start_matches('\u{feff}');
    let render = |fault: Fault| fault.render(text, path);
    let chunks = syntax::parse(text).map_err(render)?;
    let is_stablehlo = |chunk: &&syntax::Chunk| {
        stablehlo::text::has_stablehlo(&chunk.ops)
            || chunks.len() == 1 && stablehlo::text::is_without_dialect(&chunk.ops)
    };
    if let Some(chunk) = chunks.iter().find(is_stablehlo) {
        ensure!(chunks.len() == 1, UnsupportedFormat, "a StableHLO file must hold one module");
        return stablehlo::text::translate(chunk, options)
            .map_err(render)?
            .map_err(files::in_file(path));
    }
    refuse_platforms(options)?;
    mlir::module(text, &chunks, path, options)
}
