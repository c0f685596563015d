//! The commands and their flags. The comments here are the text of `--help`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Args, Parser, ValueEnum};

use crate::{Converter, IoType, Kernels, Quantization, RangeMethod, RnnForm, Target};

const WRITE: &str = "What to write";
const READ: &str = "What to read";
const RUNTIME: &str = "For the runtime";
const SMALLER: &str = "To make it smaller";
const FUSION: &str = "Fusion";
pub const APP: &str = "For the app";

const EXAMPLES: &str = "\
Examples:
  For a phone, at a quarter of the size:
    tflite-fuse convert MODEL -o phone.tflite --quantize dynamic-int8
  For a microcontroller, as C++ with integers only:
    tflite-fuse convert MODEL -o model.cc --target micro --quantize int8 --calibration samples.npz
  For a GPU:
    tflite-fuse convert MODEL -o gpu.tflite --target gpu --quantize fp16";

/// Converts TensorFlow and JAX models to .tflite, with fused operators and without TensorFlow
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
        /// Also write the full report as JSON, to a file or to -
        #[arg(long, value_name = "FILE.json", value_parser = destination(), help_heading = WRITE)]
        report: Option<PathBuf>,
        /// Fail if an annotated function cannot be fused
        #[arg(long, help_heading = FUSION)]
        require_fusion: bool,
        #[command(flatten)]
        source: Source,
    },
    /// Show a model's signatures, fusions and unconvertible ops, or what a .tflite file holds
    Inspect {
        /// Print JSON, with an entry for each node at fault
        #[arg(long)]
        json: bool,
        /// Exit 1 if the model would not convert, or if a .tflite file may not run on the target
        #[arg(long)]
        check: bool,
        /// With --check, also exit 1 if an annotated function cannot be fused
        #[arg(long, requires = "check", help_heading = FUSION)]
        require_fusion: bool,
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
    Interpret(super::interpret::Interpret),
    /// Compare a converted model with its source (needs the Python package)
    #[command(
        disable_help_flag = true,
        after_help = "For its arguments, run `python -m tflite_fuse verify --help`."
    )]
    Verify {
        #[arg(allow_hyphen_values = true, hide = true)]
        arguments: Vec<OsString>,
    },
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

#[derive(Args)]
pub struct Source {
    /// A SavedModel folder, a frozen GraphDef (.pb, .pbtxt), StableHLO or an .mlir file; for `inspect` also a .tflite file
    pub model: PathBuf,
    #[arg(skip)]
    export: Option<PathBuf>,
    /// Take only this signature; may be repeated [default: all]
    #[arg(long, value_name = "KEY", help_heading = READ)]
    signature: Vec<String>,
    /// Pin an input's shape, as in image=1,224,224,3; -1 or ? leaves a size free; may be repeated
    #[arg(long, value_name = "NAME=SIZES", value_parser = input_shape, help_heading = READ)]
    input_shape: Vec<(String, Vec<i64>)>,
    /// The runtime that will run the file
    #[arg(long, value_name = "RUNTIME", default_value = "interpreter", ignore_case = true, help_heading = RUNTIME)]
    pub target: Target,
    /// For micro, the kernel library that the arena's size is reported for [default: cmsis-nn]
    #[arg(long, value_name = "LIBRARY", ignore_case = true, help_heading = RUNTIME)]
    kernels: Option<Kernels>,
    /// How to write recurrent layers [default: the best form that the target runs]
    #[arg(long, value_name = "FORM", help_heading = RUNTIME)]
    rnn: Option<RnnForm>,
    /// Store weights, or weights and activations, in a smaller type
    #[arg(long, value_name = "TYPE", ignore_case = true, help_heading = SMALLER)]
    quantize: Option<Quantization>,
    /// How many weights share a scale in dynamic-int4: 32, 64, 128 or 256 [default: 32]
    #[arg(long, value_name = "N", help_heading = SMALLER)]
    block_size: Option<u32>,
    /// Typical inputs, to calibrate int8 and int16x8 or to measure another mode or --target gpu: an array for each input, stacked along the first axis
    #[arg(long, value_name = "FILE.npz", help_heading = SMALLER)]
    calibration: Option<PathBuf>,
    /// The type of an integer model's real inputs and outputs, or one for each: float32, int8, uint8 or int16
    #[arg(long, value_name = "TYPE[,TYPE]", default_value = "float32", value_parser = io_types, help_heading = SMALLER)]
    io_type: [IoType; 2],
    /// How the samples decide the range of each tensor
    #[arg(long, value_name = "METHOD", default_value = "auto", ignore_case = true, help_heading = SMALLER)]
    ranges: RangeMethod,
    /// Give layers 16 bits until each output has this signal-to-noise ratio
    #[arg(long, value_name = "DB", allow_negative_numbers = true, help_heading = SMALLER)]
    min_snr: Option<f64>,
    /// Do not quantize nodes whose name, op or function holds this; * is any text; may be repeated
    #[arg(long, value_name = "PATTERN", help_heading = SMALLER)]
    keep_float: Vec<String>,
    /// Fuse annotated functions without running their bodies against the fused operators
    #[arg(long, help_heading = FUSION)]
    trust_annotations: bool,
    /// Use only the kernels of stock LiteRT, by lowering the other annotated functions
    #[arg(long, help_heading = RUNTIME)]
    portable: bool,
    /// Compute float64 tensors in float32, since LiteRT has no float64 arithmetic
    #[arg(long, help_heading = RUNTIME)]
    float64_as_float32: bool,
    /// Write an op that cannot be lowered as a custom operator
    #[arg(long, help_heading = RUNTIME)]
    allow_custom_ops: bool,
    /// Write the composite or annotation of this name as a custom operator; may be repeated
    #[arg(long, value_name = "NAME", help_heading = FUSION)]
    custom_op: Vec<String>,
    /// Do not merge or replace operators to make the model faster
    #[arg(long, help_heading = RUNTIME)]
    no_optimize: bool,
    /// Cut the model at these tensors, which become inputs; for StableHLO, names for its inputs
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = READ)]
    inputs: Vec<String>,
    /// Cut the model at these tensors, which become the outputs; for StableHLO, names for its outputs
    #[arg(long, value_name = "C,D", value_delimiter = ',', help_heading = READ)]
    outputs: Vec<String>,
    /// Put these inputs first, in this order [default: the source's order, or by name]
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = APP)]
    input_order: Vec<String>,
    /// Put these outputs first, in this order [default: the source's order, or by name]
    #[arg(long, value_name = "C,D", value_delimiter = ',', help_heading = APP)]
    output_order: Vec<String>,
    /// The tags of the meta graph to read [default: the only one, or serve]
    #[arg(long, value_name = "TAG,TAG", value_delimiter = ',', help_heading = READ)]
    tags: Vec<String>,
    /// The platforms that a StableHLO module was exported for, in their order, as in tpu,cpu
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = READ)]
    platforms: Vec<String>,
    /// Let a Keras file run the Python code that it holds, such as that of Lambda layers
    #[arg(long, help_heading = READ)]
    pub trust_code: bool,
    #[command(flatten)]
    metadata: super::metadata::Flags,
}

/// A Keras file that the Python package has exported, with the names and the order that it declares.
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject))]
pub struct Export {
    path: PathBuf,
    inputs: Vec<String>,
    outputs: Vec<String>,
    input_order: Vec<String>,
    output_order: Vec<String>,
}

impl Command {
    pub fn source(&mut self) -> Option<&mut Source> {
        match self {
            Self::Convert { source, .. } | Self::Inspect { source, .. } => Some(source),
            _ => None,
        }
    }
}

impl Source {
    /// Flags win over what the export declares.
    pub fn read_from(&mut self, export: Export) {
        self.export = Some(export.path);
        if self.inputs.is_empty() {
            self.inputs = export.inputs;
            self.input_order.extend(export.input_order);
        }
        if self.outputs.is_empty() {
            self.outputs = export.outputs;
            self.output_order.extend(export.output_order);
        }
    }

    pub fn converter(self) -> Result<Converter, clap::Error> {
        let mut converter = Converter::new(self.model)
            .signatures(self.signature)
            .tags(self.tags)
            .platforms(self.platforms)
            .inputs(self.inputs)
            .outputs(self.outputs)
            .input_order(self.input_order)
            .output_order(self.output_order)
            .target(self.target)
            .kernels(self.kernels)
            .quantize(self.quantize)
            .block_size(self.block_size)
            .input_type(self.io_type[0])
            .output_type(self.io_type[1])
            .ranges(self.ranges)
            .min_snr(self.min_snr)
            .keep_float(self.keep_float)
            .portable(self.portable)
            .custom_ops(self.custom_op)
            .trust_annotations(self.trust_annotations)
            .float64_as_float32(self.float64_as_float32)
            .optimize(!self.no_optimize)
            .allow_custom_ops(self.allow_custom_ops);
        if let Some(path) = self.export {
            converter = converter.exported_to(path);
        }
        if let Some(path) = self.calibration {
            converter = converter.calibration_file(path);
        }
        if let Some(form) = self.rnn {
            converter = converter.rnn(form);
        }
        check_once("--input-shape", &self.input_shape)?;
        for (name, sizes) in &self.input_shape {
            converter = converter.input_shape(name, sizes);
        }
        self.metadata.apply(converter)
    }
}

pub fn check_once<T>(flag: &str, given: &[(String, T)]) -> Result<(), clap::Error> {
    let mut seen = HashSet::new();
    given.iter().find(|(name, _)| !seen.insert(name)).map_or(Ok(()), |(name, _)| {
        Err(clap::Error::raw(ErrorKind::ArgumentConflict, format!("{flag} names `{name}` twice\n")))
    })
}

fn destination() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(|path| match path.as_os_str() == "-" {
        true => "/dev/stdout".into(),
        false => path,
    })
}

fn io_types(text: &str) -> Result<[IoType; 2], &'static str> {
    let (inputs, outputs) = text.split_once(',').unwrap_or((text, text));
    match [inputs, outputs].map(|name| IoType::from_str(name.trim(), true)) {
        [Ok(inputs), Ok(outputs)] => Ok([inputs, outputs]),
        _ => Err("expected float32, int8, uint8 or int16, or two of them, as in uint8,float32"),
    }
}

fn input_shape(text: &str) -> Result<(String, Vec<i64>), String> {
    let (name, sizes) = text
        .rsplit_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("expected a name and sizes, as in image=1,224,224,3")?;
    let size = |text: &str| match (text.trim(), text.trim().parse::<i32>()) {
        ("?", _) => Ok(-1),
        (_, Ok(size @ -1..)) => Ok(size.into()),
        _ => Err(format!("`{text}` is not -1, ? or a size up to {}", i32::MAX)),
    };
    Ok((name.into(), sizes.split_terminator(',').map(size).collect::<Result<_, _>>()?))
}
