//! Ops of this group that are not converted, each with its reason.

use crate::frontend::lower::source_op::{SourceOp, left_out};

const HASH: &str = "No builtin operator has TensorFlow's hash function.";
const IN_PLACE: &str = "Use `tf.tensor_scatter_nd_update` or its kin.";
const SPARSE: &str = "Call `tf.sparse.to_dense` first, and use the dense op.";
const TEXT: &str = "No builtin operator changes strings. Prepare the text in the app.";
const VARIANT: &str = "It packs ragged rows into a variant tensor. Call `to_tensor` first.";

pub const ENTRIES: &[SourceOp] = &[
    left_out("Fingerprint", HASH),
    left_out("RaggedCross", HASH),
    left_out("SparseCrossHashed", HASH),
    left_out("StringToHashBucketFast", HASH),
    left_out("AsString", TEXT),
    left_out("StaticRegexReplace", TEXT),
    left_out("StringJoin", TEXT),
    left_out("StringLower", TEXT),
    left_out("StringSplitV2", TEXT),
    left_out("StringStrip", TEXT),
    left_out("StringToNumber", TEXT),
    left_out("Substr", TEXT),
    left_out("InplaceAdd", IN_PLACE),
    left_out("InplaceSub", IN_PLACE),
    left_out("InplaceUpdate", IN_PLACE),
    left_out("SparseAdd", SPARSE),
    left_out("SparseConcat", SPARSE),
    left_out("SparseReduceMax", SPARSE),
    left_out("SparseReduceSum", SPARSE),
    left_out("SparseSlice", SPARSE),
    left_out("SparseSoftmax", SPARSE),
    left_out("SparseSplit", SPARSE),
    left_out("RaggedTensorFromVariant", VARIANT),
    left_out("RaggedTensorToVariant", VARIANT),
    left_out("EditDistance", "No builtin operator computes it. Compare the sequences in the app."),
    left_out("HistogramFixedWidth", "It finds its bins in float64. Use `tf.math.bincount`."),
];
