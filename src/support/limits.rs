//! Limits on size and nesting. `docs/limits.md` states each one.

/// Dimensions of one tensor.
pub const MAX_RANK: usize = 32;

/// One dimension. TFLite stores dimensions as int32.
pub const MAX_DIM: i64 = i32::MAX as i64;

/// Elements of one tensor, which keeps every size in bytes far from overflow.
pub const MAX_ELEMENTS: i64 = 1 << 40;

/// Results of one node.
pub const MAX_RESULTS: usize = 1 << 16;

/// Source nodes visited in one conversion, counting each inlined call and unrolled step.
pub const MAX_NODES: usize = 2_000_000;

/// Depth of loops and branches inside one another.
pub const MAX_CONTROL_DEPTH: usize = 32;

/// Folding never turns small constants into one with more elements than this.
pub const MAX_FOLD_GROWTH: i64 = 1 << 20;

/// The stack of a thread that converts: that of a main thread on Linux, where the command runs.
pub const STACK_BYTES: usize = 8 << 20;
