//! The asset from which a fixed model fills its lookup tables.
#![no_main]

use tflite_fuse_fuzz::{convert_fixed, write};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    write("assets/words.txt", data);
    convert_fixed("vocabulary");
});
