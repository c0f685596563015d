//! The model and the options, which `convert` and `inspect` share.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use crate::api::converter::{Converter, Export};
use crate::options::heading::{READ, SMALLER};
use crate::options::{IoType, Options};

#[derive(Args)]
pub struct Source {
    /// A SavedModel folder, a frozen GraphDef (.pb, .pbtxt), StableHLO, or an .onnx, .mlir or .tflite file
    pub model: PathBuf,
    #[arg(skip)]
    pub export: Option<Export>,
    #[command(flatten)]
    pub options: Options,
    /// The type of an integer model's real inputs and outputs, or one for each: float32, int8, uint8 or int16 [default: float32, or those of a quantized source]
    #[arg(long, value_name = "TYPE[,TYPE]", value_parser = io_types, help_heading = SMALLER)]
    io_type: Option<[IoType; 2]>,
    /// Let a Keras file run the Python code that it holds, such as that of Lambda layers
    #[arg(long, help_heading = READ)]
    pub trust_code: bool,
}

impl Source {
    pub fn converter(self) -> Converter {
        let [input_type, output_type] = self.io_type.map_or([None; 2], |both| both.map(Some));
        let options = Options { input_type, output_type, ..self.options };
        self.export
            .into_iter()
            .fold(Converter::new(self.model).with_options(options), Converter::exported_to)
    }
}

fn io_types(text: &str) -> Result<[IoType; 2], &'static str> {
    let (inputs, outputs) = text.split_once(',').unwrap_or((text, text));
    match [inputs, outputs].map(|name| IoType::from_str(name.trim(), true)) {
        [Ok(inputs), Ok(outputs)] => Ok([inputs, outputs]),
        _ => Err("expected float32, int8, uint8 or int16, or two of them, as in uint8,float32"),
    }
}
