//! GraphDefs and SavedModels in protobuf's text format.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tflite_fuse_fuzz::convert("model.pbtxt", data));
