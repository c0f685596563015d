//! The whole conversion of a binary SavedModel with its checkpoint, or of a binary GraphDef.
#![no_main]

use tflite_fuse_fuzz::{INDEX, SHARD, convert, split, write};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [graph, index, shard] = split(data);
    write(INDEX, index);
    write(SHARD, shard);
    convert("saved_model.pb", graph);
});
