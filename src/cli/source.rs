//! The model and the options, which `convert` and `inspect` share.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use crate::api::converter::{Converter, Export};
use crate::options::heading::{READ, SMALLER};
use crate::options::{IoType, Options};

#[derive(Args)]
pub struct Source {
    /// A SavedModel folder, a frozen GraphDef (.pb, .pbtxt), StableHLO, or an .onnx, .mlir or .tflite file. Several, each as MODEL or KEY=MODEL, become the signatures of one file
    #[arg(value_name = "MODEL", required = true)]
    models: Vec<PathBuf>,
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
    /// `None` for several.
    pub fn model(&self) -> Option<&PathBuf> {
        keyed(&self.models).is_none().then(|| &self.models[0])
    }

    pub fn converter(self) -> Converter {
        let [input_type, output_type] = self.io_type.map_or([None; 2], |both| both.map(Some));
        let options = Options { input_type, output_type, ..self.options };
        let converter = keyed(&self.models)
            .map_or_else(|| Converter::new(&self.models[0]), Converter::from_signatures);
        self.export.into_iter().fold(converter.with_options(options), Converter::exported_to)
    }
}

/// The signature key and the path of each model, if there are several. A file's name is its key, unless it is given one.
pub fn keyed(models: &[PathBuf]) -> Option<Vec<(String, PathBuf)>> {
    let with_key = |model: &PathBuf| match model.to_str().and_then(|text| text.split_once('=')) {
        Some((key, path)) if !model.exists() => (key.into(), path.into()),
        _ => (model.file_stem().unwrap_or_default().to_string_lossy().into(), model.clone()),
    };
    (models.len() > 1).then(|| models.iter().map(with_key).collect())
}

fn io_types(text: &str) -> Result<[IoType; 2], &'static str> {
    let (inputs, outputs) = text.split_once(',').unwrap_or((text, text));
    match [inputs, outputs].map(|name| IoType::from_str(name.trim(), true)) {
        [Ok(inputs), Ok(outputs)] => Ok([inputs, outputs]),
        _ => Err("expected float32, int8, uint8 or int16, or two of them, as in uint8,float32"),
    }
}
