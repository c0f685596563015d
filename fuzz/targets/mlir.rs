//! MLIR text. It is the shortest way to spell a graph, so this also goes deepest into the ops.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tflite_fuse_fuzz::convert("model.mlir", data));
