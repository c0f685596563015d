//! `timed FEATURE MODEL SAMPLES OUTPUT` converts through the library, and prints the seconds that took.
//! The features are those of `features.py`.

use std::time::Instant;

use tflite_fuse::{Converter, Error, Quantization, Target, WeightType};

fn main() -> Result<(), Error> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [feature, model, samples, output] = &arguments[..] else {
        panic!("it takes four arguments")
    };
    let plain = Converter::new(model);
    let converter = match &**feature {
        "float" => plain,
        "gpu" => plain.target(Target::Gpu),
        "web" => plain.target(Target::Web),
        "micro" => plain.target(Target::Micro),
        "dynamic-int8" => plain.quantize(Quantization::DynamicInt8),
        "dynamic-int4" => plain.quantize(Quantization::DynamicInt4),
        "weight-type" => plain.quantize(Quantization::Fp16).weight_type("*", WeightType::Int8),
        "sparse" => plain.sparse(true),
        "int8" => plain.quantize(Quantization::Int8).min_snr(0.0).calibration_file(samples),
        "float16-arithmetic" => {
            plain.quantize(Quantization::Fp16).float16_arithmetic(true).calibration_file(samples)
        }
        other => panic!("there is no feature {other}"),
    };
    let start = Instant::now();
    converter.convert_to_path(output)?;
    println!("{}", start.elapsed().as_secs_f64());
    Ok(())
}
