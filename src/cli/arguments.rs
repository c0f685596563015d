//! The commands. The comments here are the text of `--help`.

use std::path::{Path, PathBuf};

use clap::Parser;
use clap::builder::{PathBufValueParser, TypedValueParser};

use super::interpret::Interpret;
use super::source::Source;
use super::verify::Verify;
use crate::options::heading::WRITE;

const EXAMPLES: &str = "\
Examples:
  For a phone, at a quarter of the size:
    tflite-fuse convert MODEL -o phone.tflite --quantize dynamic-int8
  For a microcontroller, as C++ with integers only:
    tflite-fuse convert MODEL -o model.cc --target micro --quantize int8 --calibration samples.npz
  For a GPU:
    tflite-fuse convert MODEL -o gpu.tflite --target gpu --quantize fp16";

/// Converts TensorFlow, JAX and .tflite models to .tflite, with fused operators and without TensorFlow
#[derive(Parser)]
#[command(name = "tflite-fuse", bin_name = "tflite-fuse", version, after_help = EXAMPLES)]
pub enum Command {
    /// Convert a model
    #[command(after_help = EXAMPLES)]
    Convert {
        /// The .tflite, .c or .cc file to write, or - for standard output
        #[arg(short, long, value_name = "OUT.tflite", value_parser = destination(), help_heading = WRITE)]
        output: PathBuf,
        /// What to write [default: c for the name of a C or C++ file, else tflite]
        #[arg(long, ignore_case = true, help_heading = WRITE)]
        format: Option<Format>,
        /// Also write the full report: as JSON to a file or to -, or as a page to FILE.html
        #[arg(long, value_name = "FILE.json", value_parser = destination(), help_heading = WRITE)]
        report: Option<PathBuf>,
        #[command(flatten)]
        source: Source,
    },
    /// Show a model's signatures, fusions and unconvertible ops, or what a .tflite file holds
    #[command(mut_arg("require_fusion", |flag| flag.requires("check")))]
    Inspect {
        /// Print JSON, with an entry for each node at fault
        #[arg(long)]
        json: bool,
        /// Exit 1 if the model would not convert, or if a .tflite file may not run on the target
        #[arg(long)]
        check: bool,
        /// For a .tflite file, show what `convert` would make of it; any flag of `convert` but --target implies this
        #[arg(long)]
        as_source: bool,
        #[command(flatten)]
        source: Source,
    },
    /// List the ops of TensorFlow and StableHLO that can be converted
    Ops {
        /// Print JSON, with the ops that are left out too
        #[arg(long)]
        json: bool,
        /// Print Markdown tables, with the ops that are left out too
        #[arg(long, conflicts_with = "json")]
        markdown: bool,
    },
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Interpret(Interpret),
    /// Compare a converted model with its source (needs the Python package)
    Verify(Verify),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// A .tflite file
    Tflite,
    /// An array in a .c or .cc file, and a header beside it
    C,
}

impl Format {
    /// What a name asks for. A header's does so too, since a binary model would be of no use there.
    pub fn of(path: &Path) -> Self {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            Some("c" | "cc" | "cpp" | "cxx" | "h" | "hpp") => Self::C,
            _ => Self::Tflite,
        }
    }
}

impl Command {
    pub fn source(&mut self) -> Option<&mut Source> {
        match self {
            Self::Convert { source, .. } | Self::Inspect { source, .. } => Some(source),
            _ => None,
        }
    }
}

fn destination() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(|path| match path.as_os_str() == "-" {
        true => "/dev/stdout".into(),
        false => path,
    })
}
