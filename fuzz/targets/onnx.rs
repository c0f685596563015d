//! An ONNX file, and the conversion behind it.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tflite_fuse_fuzz::convert("model.onnx", data));
