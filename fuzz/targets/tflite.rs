//! A `.tflite` file with its metadata, as `inspect` and `convert` read it.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| tflite_fuse_fuzz::inspect_and_convert(data));
