//! Every builtin operator of LiteRT 2.4, including those that the converter never writes.
//! `tests/tflite/test_inspect_verdicts.py` compares the table with that runtime.

use std::ops::RangeInclusive;

use crate::support::schema::BuiltinOperator as B;

/// By code: the name, and the last version that has a kernel, or 0 if none has.
#[rustfmt::skip]
const BUILTINS: &[(&str, i32)] = &[
    ("ADD", 6), ("AVERAGE_POOL_2D", 3), ("CONCATENATION", 7), ("CONV_2D", 8),
    ("DEPTHWISE_CONV_2D", 7), ("DEPTH_TO_SPACE", 2), ("DEQUANTIZE", 10), ("EMBEDDING_LOOKUP", 6),
    ("FLOOR", 1), ("FULLY_CONNECTED", 17), ("HASHTABLE_LOOKUP", 1), ("L2_NORMALIZATION", 2),
    ("L2_POOL_2D", 1), ("LOCAL_RESPONSE_NORMALIZATION", 1), ("LOGISTIC", 3), ("LSH_PROJECTION", 1),
    ("LSTM", 4), ("MAX_POOL_2D", 3), ("MUL", 8), ("RELU", 3), ("RELU_N1_TO_1", 1), ("RELU6", 3),
    ("RESHAPE", 1), ("RESIZE_BILINEAR", 4), ("RNN", 3), ("SOFTMAX", 4), ("SPACE_TO_DEPTH", 2),
    ("SVDF", 4), ("TANH", 3), ("CONCAT_EMBEDDINGS", 0), ("SKIP_GRAM", 1), ("CALL", 0),
    ("CUSTOM", 0), ("EMBEDDING_LOOKUP_SPARSE", 1), ("PAD", 6), ("UNIDIRECTIONAL_SEQUENCE_RNN", 3),
    ("GATHER", 8), ("BATCH_TO_SPACE_ND", 4), ("SPACE_TO_BATCH_ND", 4), ("TRANSPOSE", 9),
    ("MEAN", 3), ("SUB", 5), ("DIV", 2), ("SQUEEZE", 2), ("UNIDIRECTIONAL_SEQUENCE_LSTM", 4),
    ("STRIDED_SLICE", 8), ("BIDIRECTIONAL_SEQUENCE_RNN", 3), ("EXP", 2), ("TOPK_V2", 3),
    ("SPLIT", 5), ("LOG_SOFTMAX", 2), ("DELEGATE", 0), ("BIDIRECTIONAL_SEQUENCE_LSTM", 3),
    ("CAST", 10), ("PRELU", 1), ("MAXIMUM", 4), ("ARG_MAX", 3), ("MINIMUM", 4), ("LESS", 3),
    ("NEG", 1), ("PADV2", 6), ("GREATER", 3), ("GREATER_EQUAL", 3), ("LESS_EQUAL", 2),
    ("SELECT", 4), ("SLICE", 8), ("SIN", 2), ("TRANSPOSE_CONV", 5), ("SPARSE_TO_DENSE", 3),
    ("TILE", 3), ("EXPAND_DIMS", 1), ("EQUAL", 5), ("NOT_EQUAL", 4), ("LOG", 2), ("SUM", 2),
    ("SQRT", 2), ("RSQRT", 3), ("SHAPE", 1), ("POW", 1), ("ARG_MIN", 3), ("FAKE_QUANT", 2),
    ("REDUCE_PROD", 2), ("REDUCE_MAX", 3), ("PACK", 5), ("LOGICAL_OR", 1), ("ONE_HOT", 1),
    ("LOGICAL_AND", 1), ("LOGICAL_NOT", 1), ("UNPACK", 6), ("REDUCE_MIN", 3), ("FLOOR_DIV", 3),
    ("REDUCE_ANY", 1), ("SQUARE", 1), ("ZEROS_LIKE", 1), ("FILL", 5), ("FLOOR_MOD", 2),
    ("RANGE", 2), ("RESIZE_NEAREST_NEIGHBOR", 4), ("LEAKY_RELU", 2), ("SQUARED_DIFFERENCE", 2),
    ("MIRROR_PAD", 3), ("ABS", 5), ("SPLIT_V", 3), ("UNIQUE", 1), ("CEIL", 1), ("REVERSE_V2", 4),
    ("ADD_N", 1), ("GATHER_ND", 6), ("COS", 2), ("WHERE", 2), ("RANK", 1), ("ELU", 1),
    ("REVERSE_SEQUENCE", 1), ("MATRIX_DIAG", 1), ("QUANTIZE", 6), ("MATRIX_SET_DIAG", 1),
    ("ROUND", 1), ("HARD_SWISH", 1), ("IF", 1), ("WHILE", 1), ("NON_MAX_SUPPRESSION_V4", 1),
    ("NON_MAX_SUPPRESSION_V5", 1), ("SCATTER_ND", 1), ("SELECT_V2", 2), ("DENSIFY", 1),
    ("SEGMENT_SUM", 1), ("BATCH_MATMUL", 5), ("PLACEHOLDER_FOR_GREATER_OP_CODES", 0), ("CUMSUM", 1),
    ("CALL_ONCE", 1), ("BROADCAST_TO", 5), ("RFFT2D", 1), ("CONV_3D", 1), ("IMAG", 1), ("REAL", 1),
    ("COMPLEX_ABS", 1), ("HASHTABLE", 1), ("HASHTABLE_FIND", 1), ("HASHTABLE_IMPORT", 1),
    ("HASHTABLE_SIZE", 1), ("REDUCE_ALL", 1), ("CONV_3D_TRANSPOSE", 1), ("VAR_HANDLE", 1),
    ("READ_VARIABLE", 1), ("ASSIGN_VARIABLE", 1), ("BROADCAST_ARGS", 1),
    ("RANDOM_STANDARD_NORMAL", 1), ("BUCKETIZE", 1), ("RANDOM_UNIFORM", 1), ("MULTINOMIAL", 1),
    ("GELU", 3), ("DYNAMIC_UPDATE_SLICE", 6), ("RELU_0_TO_1", 1), ("UNSORTED_SEGMENT_PROD", 1),
    ("UNSORTED_SEGMENT_MAX", 1), ("UNSORTED_SEGMENT_SUM", 1), ("ATAN2", 1),
    ("UNSORTED_SEGMENT_MIN", 1), ("SIGN", 2), ("BITCAST", 1), ("BITWISE_XOR", 1),
    ("RIGHT_SHIFT", 1), ("STABLEHLO_LOGISTIC", 0), ("STABLEHLO_ADD", 1), ("STABLEHLO_DIVIDE", 0),
    ("STABLEHLO_MULTIPLY", 1), ("STABLEHLO_MAXIMUM", 1), ("STABLEHLO_RESHAPE", 0),
    ("STABLEHLO_CLAMP", 0), ("STABLEHLO_CONCATENATE", 0), ("STABLEHLO_BROADCAST_IN_DIM", 0),
    ("STABLEHLO_CONVOLUTION", 0), ("STABLEHLO_SLICE", 0), ("STABLEHLO_CUSTOM_CALL", 0),
    ("STABLEHLO_REDUCE", 0), ("STABLEHLO_ABS", 0), ("STABLEHLO_AND", 1), ("STABLEHLO_COSINE", 0),
    ("STABLEHLO_EXPONENTIAL", 0), ("STABLEHLO_FLOOR", 0), ("STABLEHLO_LOG", 0),
    ("STABLEHLO_MINIMUM", 1), ("STABLEHLO_NEGATE", 0), ("STABLEHLO_OR", 0), ("STABLEHLO_POWER", 0),
    ("STABLEHLO_REMAINDER", 0), ("STABLEHLO_RSQRT", 0), ("STABLEHLO_SELECT", 0),
    ("STABLEHLO_SUBTRACT", 0), ("STABLEHLO_TANH", 0), ("STABLEHLO_SCATTER", 1),
    ("STABLEHLO_COMPARE", 0), ("STABLEHLO_CONVERT", 0), ("STABLEHLO_DYNAMIC_SLICE", 0),
    ("STABLEHLO_DYNAMIC_UPDATE_SLICE", 0), ("STABLEHLO_PAD", 1), ("STABLEHLO_IOTA", 0),
    ("STABLEHLO_DOT_GENERAL", 0), ("STABLEHLO_REDUCE_WINDOW", 1), ("STABLEHLO_SORT", 0),
    ("STABLEHLO_WHILE", 0), ("STABLEHLO_GATHER", 1), ("STABLEHLO_TRANSPOSE", 0), ("DILATE", 1),
    ("STABLEHLO_RNG_BIT_GENERATOR", 1), ("REDUCE_WINDOW", 1), ("STABLEHLO_COMPOSITE", 1),
    ("STABLEHLO_SHIFT_LEFT", 1), ("STABLEHLO_CBRT", 0), ("STABLEHLO_CASE", 1),
];

fn builtin(code: B) -> Option<&'static (&'static str, i32)> {
    BUILTINS.get(usize::try_from(code.0).ok()?)
}

pub fn name(code: B) -> String {
    builtin(code).map_or_else(|| format!("BUILTIN_{}", code.0), |&(name, _)| name.into())
}

/// The versions that have a kernel. BROADCAST_TO had another code in its first one.
pub fn versions(code: B) -> RangeInclusive<i32> {
    let first = if code == B::BROADCAST_TO { 2 } else { 1 };
    first..=builtin(code).map_or(0, |&(_, last)| last)
}
