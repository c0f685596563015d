//! What the fuzz targets share. Each lays out a model and reads it through the public API.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use tflite_fuse::{Converter, Quantization, RnnForm, Target};

/// Separates the files of one input. `seeds.py` has the same bytes.
const SEPARATOR: &[u8] = b"\n=FILE=\n";

/// A larger model fails as on a full disk, which keeps each run short.
const OUTPUT_BYTES: usize = 1 << 20;

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::temp_dir().join(format!("tflite-fuse-fuzz-{}", std::process::id()));
    ["variables", "assets"].iter().for_each(|name| fs::create_dir_all(folder.join(name)).unwrap());
    folder
});

pub const INDEX: &str = "variables/variables.index";
pub const SHARD: &str = "variables/variables.data-00000-of-00001";

pub fn write(name: &str, contents: &[u8]) {
    fs::write(FOLDER.join(name), contents).unwrap();
}

/// The first `N` files of an input. Those that it lacks are empty.
pub fn split<const N: usize>(mut data: &[u8]) -> [&[u8]; N] {
    std::array::from_fn(|_| {
        let end = data.windows(SEPARATOR.len()).position(|part| part == SEPARATOR);
        let (file, rest) = data.split_at(end.unwrap_or(data.len()));
        data = rest.get(SEPARATOR.len()..).unwrap_or_default();
        file
    })
}

/// Writes the model and converts it, with options that its length picks.
pub fn convert(name: &str, contents: &[u8]) {
    write(name, contents);
    let converter = Converter::new(FOLDER.join(name));
    let converter = match contents.len() % 12 {
        0 => converter.rnn(RnnForm::Loop),
        1 => converter.rnn(RnnForm::Unrolled),
        2 => converter.rnn(RnnForm::FusedKeepState),
        3 => converter.quantize(Quantization::Fp16),
        4 => converter.quantize(Quantization::DynamicInt8),
        5 => converter.allow_custom_ops(true),
        6 => converter.portable(true),
        7 => return converter.inspect().map_or_else(show, show),
        _ => converter,
    };
    run(converter);
}

/// Converts the model that `seeds.py` made for a target whose input is only a part of one.
pub fn convert_fixed(target: &str) {
    let model = fs::read(format!("{}/corpus/{target}.pb", env!("CARGO_MANIFEST_DIR")));
    write("saved_model.pb", &model.expect("run seeds.py first"));
    run(Converter::new(&*FOLDER));
}

/// Describes a `.tflite` file, and converts it for a target that its length picks.
pub fn inspect_and_convert(contents: &[u8]) {
    tflite_fuse::inspect_tflite_bytes(contents.to_vec()).map_or_else(show, show);
    let name = "model.tflite";
    let target = match contents.len() / 4 % 8 {
        0 => Target::Compiled,
        1 => Target::Gpu,
        2 => Target::Micro,
        3 => Target::Web,
        4 => Target::Npu,
        _ => return convert(name, contents),
    };
    run(Converter::from_memory([(name, contents.to_vec())]).target(target));
}

fn run(converter: Converter) {
    converter.convert_to_writer(&mut vec![0; OUTPUT_BYTES][..]).map_or_else(show, show);
}

fn show(outcome: impl ToString) {
    let text = outcome.to_string();
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}
