//! The checkpoint of a fixed model. The input is one block of the index, which gets a right
//! checksum here so that its entries are reached, and the shard.
#![no_main]

use tflite_fuse_fuzz::{INDEX, SHARD, convert_fixed, split, write};

const MAGIC: u64 = 0xdb47_7524_8b80_fb57;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [block, shard] = split(data);
    let mut file = Vec::new();
    let handle = append(&mut file, block);
    // One entry with an empty key, no restart points, and no compression.
    let index = [&[0, 0, handle.len() as u8], &handle[..], &[0; 5]].concat();
    let mut footer = [vec![0, 0], append(&mut file, &index)].concat();
    footer.resize(40, 0);
    file.extend(footer.into_iter().chain(MAGIC.to_le_bytes()));
    write(INDEX, &file);
    write(SHARD, shard);
    convert_fixed("checkpoint");
});

/// Appends a block whose last byte is its compression, and gives its offset and size as varints.
fn append(file: &mut Vec<u8>, block: &[u8]) -> Vec<u8> {
    let varint = |n: usize| [n as u8 | 0x80, (n >> 7) as u8 | 0x80, (n >> 14) as u8];
    let handle = [varint(file.len()), varint(block.len().saturating_sub(1))].concat();
    let masked = crc32c::crc32c(block).rotate_right(15).wrapping_add(0xa282_ead8);
    file.extend(block.iter().chain(&masked.to_le_bytes()));
    handle
}
