//! The version of each operator, and the TensorFlow Lite release that first had it. They agree with
//! `op_version.cc` and `runtime_version.cc` in LiteRT, for the forms that the converter emits.

use super::schema::BuiltinOperator as B;
use crate::ir::op::Activation;
use crate::ir::{DType, Dim, Fact, Graph, Node, Op, Value};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    pub number: i32,
    pub release: &'static str,
}

impl Version {
    pub const FIRST: Self = Self { number: 1, release: "1.5.0" };
    pub const CALL_ONCE: Self = Self { number: 1, release: "2.5.0" };
}

pub fn release_order(release: &str) -> Vec<u32> {
    release.split('.').flat_map(str::parse).collect()
}

/// A node with the facts of its operands and results.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub graph: &'a Graph,
    pub node: &'a Node,
}

impl<'a> Operands<'a> {
    fn input(self, index: usize) -> Option<&'a Fact> {
        let value = self.node.inputs.get(index).filter(|&&value| value != Value::ABSENT)?;
        Some(self.graph.fact(*value))
    }

    fn dtype(self, index: usize) -> DType {
        self.input(index).map_or(DType::Unknown, |fact| fact.dtype)
    }

    fn dims(self, index: usize) -> &'a [Dim] {
        self.input(index).map_or(&[], Fact::dims)
    }

    pub fn channels(self, index: usize) -> Dim {
        self.dims(index).last().copied().unwrap_or(Dim::Unknown)
    }

    pub fn result_type(self, index: usize) -> DType {
        self.node.outputs.get(index).map_or(DType::Unknown, |&value| self.graph.fact(value).dtype)
    }

    /// Whether int8 weights give a float result. An LSTM's operand 1 is optional, and 2 is not.
    pub fn is_hybrid(self) -> bool {
        self.result_type(0) == DType::F32 && [self.dtype(1), self.dtype(2)].contains(&DType::I8)
    }

    fn is_per_channel(self, index: usize) -> bool {
        let scales = self.input(index).and_then(|fact| fact.tensor()?.scales());
        scales.is_some_and(|scales| scales.values.len() > 1)
    }
}

pub fn version(builtin: B, operands: Operands) -> Version {
    let (number, release) = later_layer(builtin, operands)
        .or_else(|| later_arithmetic(builtin, operands))
        .or_else(|| later_array(builtin, operands))
        .unwrap_or_else(|| first(builtin));
    Version { number, release }
}

/// A version after the first, if the operands need one.
type Later = Option<(i32, &'static str)>;

fn later_layer(builtin: B, operands: Operands) -> Later {
    let hybrid = operands.is_hybrid();
    let per_channel = operands.is_per_channel(1);
    Some(match (builtin, &operands.node.op) {
        (B::CONV_2D, _) if operands.channels(0) != operands.channels(1) => (6, "2.9.0"),
        (B::CONV_2D, _) if per_channel => (5, "2.4.0"),
        (B::CONV_2D, _) if hybrid => (2, "1.14.0"),
        (B::DEPTHWISE_CONV_2D, _) if per_channel => (6, "2.3.0"),
        (B::DEPTHWISE_CONV_2D, _) if hybrid => (4, "2.2.0"),
        (_, Op::DepthwiseConv2d(window, _)) if window.dilations != [1, 1] => (2, "1.12.0"),
        (_, Op::TransposeConv2d(_, fused)) if *fused != Activation::None => (4, "2.13.0"),
        (B::TRANSPOSE_CONV, _) if operands.input(3).is_some() => (3, "2.3.0"),
        (B::FULLY_CONNECTED, _) if per_channel => (12, "2.17.0"),
        (B::FULLY_CONNECTED, _) if hybrid => (9, "2.3.0"),
        (B::FULLY_CONNECTED, _) if operands.node.inputs.len() == 2 => (6, "2.1.0"),
        (_, Op::FullyConnected { keep_dims: true, .. }) => (5, "2.0.0"),
        (B::EMBEDDING_LOOKUP, _) if per_channel => (4, "2.18.0"),
        (_, Op::SequenceLstm { diagonal: true, .. }) => (4, "2.12.0"),
        (B::UNIDIRECTIONAL_SEQUENCE_LSTM | B::UNIDIRECTIONAL_SEQUENCE_RNN, _) if hybrid => {
            (3, "2.3.0")
        }
        (B::LSTM, _) if hybrid => (4, "2.3.0"),
        (B::DEQUANTIZE, _) if operands.dtype(0) == DType::F16 => (3, "1.15.0"),
        (B::DEQUANTIZE, _) if operands.is_per_channel(0) => (5, "2.7.0"),
        (B::DEQUANTIZE, _) => (2, "1.14.0"),
        (_, Op::ResizeBilinear(sampling)) if sampling.half_pixel_centers => (3, "2.2.0"),
        (_, Op::ResizeNearest(_)) if operands.dtype(0) == DType::I16 => (4, "2.4.0"),
        (_, Op::ResizeNearest(s)) if s.half_pixel_centers || s.align_corners => (3, "2.3.0"),
        (B::RESIZE_NEAREST_NEIGHBOR, _) if operands.dtype(0) == DType::I8 => (2, "1.14.0"),
        _ => return None,
    })
}

fn later_arithmetic(builtin: B, operands: Operands) -> Later {
    use DType::*;
    let (left, right) = (operands.dims(0), operands.dims(1));
    let deep_broadcast = left != right && left.len().max(right.len()) > 4;
    let casts = |dtype| operands.dtype(0) == dtype || operands.result_type(0) == dtype;
    Some(match (builtin, operands.dtype(0)) {
        (B::ADD, F16) => (6, "2.23.0"),
        (B::ADD, I16) => (5, "2.13.0"),
        (B::ADD, I64) => (4, "2.6.0"),
        (B::SUB, I16) => (5, "2.4.0"),
        (B::SUB, I64) => (4, "2.4.0"),
        (B::MAXIMUM | B::MINIMUM, I16) => (4, "2.3.0"),
        (B::SUB | B::MAXIMUM | B::MINIMUM, _) if deep_broadcast => (3, "2.3.0"),
        (B::MUL, F16) => (8, "2.23.0"),
        (B::MUL, I16 | U32) => (7, "2.13.0"),
        (B::MUL, C64) => (6, "2.11.0"),
        (B::MUL, I64) => (5, "2.6.0"),
        (B::DIV, _) if deep_broadcast => (2, "2.3.0"),
        (B::FLOOR_DIV, I8 | I16) => (3, "2.13.0"),
        (B::FLOOR_DIV, F32) => (2, "1.14.0"),
        (B::FLOOR_MOD, I8 | I16) => (2, "2.13.0"),
        (B::ABS, I32) => (5, "2.12.0"),
        (B::ABS, I16) => (4, "2.6.0"),
        (B::ABS, I8 | U8) => (2, "2.4.0"),
        (B::SIGN, I32) => (2, "2.12.0"),
        (B::SIN | B::COS, F16) => (2, "2.23.0"),
        (B::GELU, F16) => (3, "2.23.0"),
        (B::SOFTMAX, F16) => (4, "2.23.0"),
        (B::EQUAL, I16) => (5, "2.21.0"),
        (B::NOT_EQUAL, I16) => (4, "2.21.0"),
        (B::EQUAL | B::NOT_EQUAL, String) => (3, "2.3.0"),
        (B::LESS | B::GREATER_EQUAL, I16) => (3, "2.13.0"),
        (B::ARG_MAX | B::ARG_MIN, Bool) => (3, "2.9.0"),
        (B::MEAN, I16) => (3, "2.4.0"),
        (B::REDUCE_MAX | B::REDUCE_MIN, I16) => (3, "2.5.0"),
        (B::REDUCE_PROD, I8 | I16) => (2, "2.6.0"),
        (B::SUM, I8) => (2, "1.15.0"),
        (B::MAX_POOL_2D | B::AVERAGE_POOL_2D, I16) => (3, "2.3.0"),
        (B::ADD | B::SUB | B::MUL | B::MAXIMUM | B::MINIMUM, I8)
        | (B::EQUAL | B::NOT_EQUAL | B::LESS | B::LESS_EQUAL | B::GREATER | B::GREATER_EQUAL, I8)
        | (B::ARG_MAX | B::ARG_MIN | B::MEAN | B::REDUCE_MAX | B::REDUCE_MIN, I8)
        | (B::MAX_POOL_2D | B::AVERAGE_POOL_2D, I8) => (2, "1.14.0"),
        (B::CAST, _) if casts(BF16) => (7, "2.17.0"),
        (B::CAST, _) if casts(F64) || casts(F16) => (5, "2.12.0"),
        (B::CAST, _) if casts(U16) => (4, "2.9.0"),
        (B::CAST, _) if casts(I8) => (3, "2.8.0"),
        (B::CAST, _) if casts(U32) => (2, "2.7.0"),
        _ => return None,
    })
}

fn later_array(builtin: B, operands: Operands) -> Later {
    use DType::*;
    let rank = operands.dims(0).len();
    let data = match builtin {
        B::SPLIT | B::FILL | B::SELECT_V2 => 1,
        B::SPARSE_TO_DENSE => 2,
        _ => 0,
    };
    let batched = matches!(operands.node.op, Op::Gather { batch_dims: 1.., .. });
    Some(match (builtin, operands.dtype(data)) {
        (B::TRANSPOSE, F16) => (9, "2.23.0"),
        (B::TRANSPOSE, dtype) if rank > 6 || dtype == BF16 => (8, "2.22.0"),
        (B::TRANSPOSE, _) if rank > 5 => (6, "2.12.0"),
        (B::TRANSPOSE, I16) => (5, "2.4.0"),
        (B::TRANSPOSE, _) if rank > 4 => (4, "2.3.0"),
        (B::BROADCAST_TO, I8 | I16) => (3, "2.5.0"),
        (B::FILL, F16) => (4, "2.12.0"),
        (B::FILL, I8 | I16) => (3, "2.5.0"),
        (B::FILL, Bool | String) => (2, "2.3.0"),
        (B::RANGE, I64) => (2, "2.14.0"),
        (B::TILE, I8) => (3, "2.8.0"),
        (B::TILE, String) => (2, "2.2.0"),
        (B::CONCATENATION, F16) => (6, "2.23.0"),
        (B::CONCATENATION, U32) => (4, "2.14.0"),
        (B::CONCATENATION | B::PACK, I16) => (3, "2.3.0"),
        (B::PACK, U32) => (4, "2.13.0"),
        (B::UNPACK, F16 | BF16) => (5, "2.22.0"),
        (B::UNPACK | B::SPLIT, I16) => (4, "2.3.0"),
        (B::UNPACK, Bool) => (3, "2.2.0"),
        (B::SPLIT_V, I8) => (2, "2.3.0"),
        (B::SLICE, F16) => (8, "2.23.0"),
        (B::SLICE, U32) => (6, "2.14.0"),
        (B::SLICE, _) if rank > 4 => (5, "2.5.0"),
        (B::SLICE, I16) => (4, "2.4.0"),
        (B::SLICE, String) | (B::SPLIT, I32) => (3, "1.14.0"),
        (B::STRIDED_SLICE, U32) => (7, "2.14.0"),
        (B::STRIDED_SLICE, String) => (5, "2.5.0"),
        (B::STRIDED_SLICE, _) if rank > 4 => (4, "2.2.0"),
        (B::STRIDED_SLICE, Bool) => (3, "2.1.0"),
        (B::DYNAMIC_UPDATE_SLICE, BF16) => (6, "2.22.0"),
        (B::DYNAMIC_UPDATE_SLICE, I16) => (4, "2.20.0"),
        (B::DYNAMIC_UPDATE_SLICE, F16) => (3, "2.19.0"),
        (B::DYNAMIC_UPDATE_SLICE, _) if operands.dtype(2) == I64 => (2, "2.17.0"),
        (B::PAD | B::PADV2, Bool) => (5, "2.20.0"),
        (B::PAD | B::PADV2, _) if rank > 4 => (4, "2.6.0"),
        (B::PAD | B::PADV2, I16) => (3, "2.4.0"),
        (B::MIRROR_PAD, I16) => (3, "2.12.0"),
        (B::MIRROR_PAD, I8) => (2, "2.3.0"),
        (B::REVERSE_V2, I8) => (3, "2.5.0"),
        (B::REVERSE_V2, Bool) => (2, "2.2.0"),
        (B::SPACE_TO_BATCH_ND | B::BATCH_TO_SPACE_ND, I16) => (4, "2.12.0"),
        (B::SPACE_TO_BATCH_ND | B::BATCH_TO_SPACE_ND, _) if rank != 4 => (3, "2.3.0"),
        (B::DEPTH_TO_SPACE, I8) => (2, "2.5.0"),
        (B::GATHER, _) if operands.dtype(1) == I16 => (6, "2.13.0"),
        (B::GATHER, _) if batched => (5, "2.5.0"),
        (B::GATHER, I16) => (4, "2.4.0"),
        (B::GATHER | B::TRANSPOSE, Bool) => (3, "1.15.0"),
        (B::GATHER_ND, Bool) => (5, "2.16.0"),
        (B::GATHER_ND, _) if operands.dtype(1) == I16 => (4, "2.13.0"),
        (B::GATHER_ND, I16) => (3, "2.5.0"),
        (B::GATHER_ND, String) => (2, "2.3.0"),
        (B::SPARSE_TO_DENSE, I8 | U8) => (3, "1.15.0"),
        (B::SELECT_V2, U32) => (2, "2.12.0"),
        (B::WHERE, dtype) if dtype != Bool => (2, "2.8.0"),
        (B::TOPK_V2, dtype)
            if [dtype, operands.dtype(1), operands.result_type(1)].contains(&I16) =>
        {
            (3, "2.13.0")
        }
        (B::TRANSPOSE | B::CONCATENATION | B::PACK | B::UNPACK | B::SPLIT | B::SLICE, I8)
        | (B::STRIDED_SLICE | B::PAD | B::PADV2 | B::GATHER | B::TOPK_V2, I8)
        | (B::SPACE_TO_BATCH_ND | B::BATCH_TO_SPACE_ND | B::SPACE_TO_DEPTH, I8)
        | (B::UNPACK, U8)
        | (B::SPARSE_TO_DENSE, I64) => (2, "1.14.0"),
        _ => return None,
    })
}

fn first(builtin: B) -> (i32, &'static str) {
    let release = match builtin {
        // No runtime ever registered version 1.
        B::BROADCAST_TO => return (2, "2.5.0"),
        B::SUB | B::DIV | B::MEAN | B::GATHER | B::TRANSPOSE | B::STRIDED_SLICE => "1.6.0",
        B::SPACE_TO_BATCH_ND | B::BATCH_TO_SPACE_ND => "1.6.0",
        B::LSTM | B::RESIZE_BILINEAR | B::TOPK_V2 | B::EXP => "1.7.0",
        B::PRELU => "1.8.0",
        B::PADV2 | B::ARG_MAX | B::ARG_MIN | B::TRANSPOSE_CONV | B::SPARSE_TO_DENSE => "1.9.0",
        B::FLOOR | B::NEG | B::SIN => "1.9.0",
        B::SUM | B::SHAPE | B::POW | B::SQRT | B::RSQRT => "1.10.0",
        B::TILE => "1.10.1",
        B::REDUCE_MAX | B::REDUCE_MIN | B::REDUCE_PROD | B::REDUCE_ANY | B::ONE_HOT => "1.11.0",
        B::PACK | B::UNPACK | B::LOGICAL_OR | B::LOGICAL_AND | B::LOGICAL_NOT => "1.11.0",
        B::SQUARE => "1.12.0",
        B::EMBEDDING_LOOKUP | B::FLOOR_MOD | B::RANGE | B::ABS | B::FILL => "1.13.0",
        B::UNIDIRECTIONAL_SEQUENCE_LSTM | B::RESIZE_NEAREST_NEIGHBOR | B::SPLIT_V => "1.13.1",
        B::LEAKY_RELU | B::SQUARED_DIFFERENCE | B::MIRROR_PAD => "1.13.1",
        B::GATHER_ND | B::MAXIMUM | B::MINIMUM | B::SLICE | B::TANH | B::LOGISTIC => "1.14.0",
        B::LOG_SOFTMAX | B::UNIQUE | B::UNIDIRECTIONAL_SEQUENCE_RNN | B::WHERE => "1.14.0",
        B::EQUAL | B::NOT_EQUAL | B::GREATER | B::GREATER_EQUAL | B::LESS => "1.14.0",
        B::LESS_EQUAL | B::FLOOR_DIV | B::CEIL | B::ELU | B::ROUND | B::COS | B::LOG => "1.14.0",
        B::MATRIX_DIAG | B::MATRIX_SET_DIAG | B::REVERSE_SEQUENCE | B::REVERSE_V2 => "1.14.0",
        B::IF | B::WHILE | B::HARD_SWISH => "1.15.0",
        B::DEPTH_TO_SPACE | B::SCATTER_ND => "2.1.0",
        B::NON_MAX_SUPPRESSION_V4 | B::NON_MAX_SUPPRESSION_V5 => "2.1.0",
        B::SELECT_V2 => "2.2.0",
        B::BATCH_MATMUL => "2.3.0",
        B::CUMSUM => "2.4.0",
        B::RFFT2D | B::CONV_3D | B::IMAG | B::REAL | B::COMPLEX_ABS => "2.5.0",
        B::HASHTABLE | B::HASHTABLE_FIND | B::HASHTABLE_IMPORT => "2.5.0",
        B::REDUCE_ALL | B::CONV_3D_TRANSPOSE | B::BROADCAST_ARGS => "2.6.0",
        B::VAR_HANDLE | B::READ_VARIABLE | B::ASSIGN_VARIABLE => "2.6.0",
        B::RANDOM_STANDARD_NORMAL | B::RANDOM_UNIFORM | B::MULTINOMIAL | B::BUCKETIZE => "2.8.0",
        B::GELU | B::DYNAMIC_UPDATE_SLICE => "2.9.0",
        B::UNSORTED_SEGMENT_PROD | B::UNSORTED_SEGMENT_MAX | B::UNSORTED_SEGMENT_SUM => "2.10.0",
        B::ATAN2 => "2.10.0",
        B::UNSORTED_SEGMENT_MIN | B::SIGN => "2.11.0",
        B::BITCAST | B::BITWISE_XOR | B::RIGHT_SHIFT => "2.13.0",
        _ => Version::FIRST.release,
    };
    (1, release)
}
