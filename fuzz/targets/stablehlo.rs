//! StableHLO as bytecode. Its text goes through the target `mlir`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tflite_fuse_fuzz::convert("model.mlirbc", data));
