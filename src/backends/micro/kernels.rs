//! The kernels of TFLite Micro. `tests/backends/test_target_tables.py` holds this table against it.

use std::collections::HashMap;

use crate::backends::common::obstacle::Obstacle;
use crate::backends::common::site::Site;
use crate::ir::DType::{Bool, F32, I8, I16, I32, I64, Resource, U8, U32};
use crate::ir::build::MAX_JOINED;
use crate::ir::operators::*;
use crate::ir::{Bits, DType, Fact, Program, Role, element_count};
use crate::support::schema::BuiltinOperator as B;

/// Of a tensor that any kernel looks at.
pub const MAX_RANK: usize = 5;

pub struct Kernel {
    /// The method of `MicroMutableOpResolver`, without `Add`.
    method: &'static str,
    pub types: &'static [DType],
    /// What one such operator keeps in the arena for its options and its own data: with the reference
    /// kernels on a 64-bit machine, and with any library on a 32-bit one.
    pub own_bytes: [u64; 2],
}

const REAL: &[DType] = &[F32];
const COUNTED: &[DType] = &[F32, I32];
const ORDERED: &[DType] = &[F32, I32, I64];
const BYTES: &[DType] = &[F32, I8];
const NARROW: &[DType] = &[F32, I8, I16];
const WORDS: &[DType] = &[F32, I8, I16, I32];
const SLICED: &[DType] = &[F32, I8, I16, I32, Bool];
const ANY: &[DType] = &[F32, I8, U8, I16, I32, I64, Bool];

#[rustfmt::skip]
pub fn kernel(code: B) -> Option<Kernel> {
    let (method, types, own_bytes) = match code {
        B::ABS => ("Abs", REAL, [32, 32]),
        B::ADD => ("Add", COUNTED, [72, 68]),
        B::ARG_MAX => ("ArgMax", REAL, [8, 4]),
        B::ARG_MIN => ("ArgMin", REAL, [8, 4]),
        B::ASSIGN_VARIABLE => ("AssignVariable", ANY, [0, 0]),
        B::AVERAGE_POOL_2D => ("AveragePool2D", REAL, [72, 88]),
        B::BATCH_MATMUL => ("BatchMatMul", REAL, [48, 52]),
        B::BATCH_TO_SPACE_ND => ("BatchToSpaceNd", BYTES, [0, 0]),
        B::BROADCAST_TO => ("BroadcastTo", ANY, [0, 0]),
        B::CALL_ONCE => ("CallOnce", ANY, [32, 20]),
        B::CAST => ("Cast", &[F32, I8, I16, I32, U32, Bool][..], [8, 4]),
        B::CEIL => ("Ceil", REAL, [0, 0]),
        B::CONCATENATION => ("Concatenation", &[F32, I8, I16, I32, I64, Bool][..], [88, 40]),
        B::CONV_2D => ("Conv2D", REAL, [112, 92]),
        B::COS => ("Cos", REAL, [0, 0]),
        B::CUMSUM => ("CumSum", REAL, [4, 4]),
        B::DEPTH_TO_SPACE => ("DepthToSpace", BYTES, [40, 4]),
        B::DEPTHWISE_CONV_2D => ("DepthwiseConv2D", REAL, [112, 92]),
        B::DEQUANTIZE => ("Dequantize", REAL, [32, 32]),
        B::DIV => ("Div", COUNTED, [40, 36]),
        B::DYNAMIC_UPDATE_SLICE => ("DynamicUpdateSlice", WORDS, [0, 0]),
        B::ELU => ("Elu", REAL, [256, 256]),
        B::EMBEDDING_LOOKUP => ("EmbeddingLookup", REAL, [64, 32]),
        B::EQUAL => ("Equal", &[F32, I32, I64, Bool][..], [32, 32]),
        B::EXP => ("Exp", REAL, [0, 0]),
        B::FILL => ("Fill", &[F32, I8, I32][..], [0, 0]),
        B::FLOOR => ("Floor", REAL, [0, 0]),
        B::FLOOR_DIV => ("FloorDiv", REAL, [0, 0]),
        B::FLOOR_MOD => ("FloorMod", REAL, [0, 0]),
        B::FULLY_CONNECTED => ("FullyConnected", REAL, [112, 88]),
        B::GATHER => ("Gather", BYTES, [40, 8]),
        B::GATHER_ND => ("GatherNd", BYTES, [32, 0]),
        B::GREATER => ("Greater", ORDERED, [32, 32]),
        B::GREATER_EQUAL => ("GreaterEqual", ORDERED, [32, 32]),
        B::HARD_SWISH => ("HardSwish", REAL, [32, 32]),
        B::IF => ("If", ANY, [32, 24]),
        B::L2_NORMALIZATION => ("L2Normalization", REAL, [32, 20]),
        B::LEAKY_RELU => ("LeakyRelu", REAL, [40, 36]),
        B::LESS => ("Less", ORDERED, [32, 32]),
        B::LESS_EQUAL => ("LessEqual", ORDERED, [32, 32]),
        B::LOG => ("Log", REAL, [0, 0]),
        B::LOG_SOFTMAX => ("LogSoftmax", REAL, [0, 48]),
        B::LOGICAL_AND => ("LogicalAnd", &[Bool][..], [0, 0]),
        B::LOGICAL_NOT => ("LogicalNot", &[Bool][..], [0, 0]),
        B::LOGICAL_OR => ("LogicalOr", &[Bool][..], [0, 0]),
        B::LOGISTIC => ("Logistic", REAL, [16, 16]),
        B::MAX_POOL_2D => ("MaxPool2D", REAL, [72, 88]),
        B::MAXIMUM => ("Maximum", ORDERED, [0, 0]),
        B::MEAN => ("Mean", REAL, [56, 52]),
        B::MINIMUM => ("Minimum", ORDERED, [0, 0]),
        B::MIRROR_PAD => ("MirrorPad", BYTES, [40, 36]),
        B::MUL => ("Mul", COUNTED, [56, 52]),
        B::NEG => ("Neg", REAL, [0, 0]),
        B::NOT_EQUAL => ("NotEqual", &[F32, I32, I64, Bool][..], [32, 32]),
        B::PACK => ("Pack", &[F32, I8, I16, I32, I64][..], [8, 8]),
        B::PAD => ("Pad", WORDS, [64, 64]),
        B::PADV2 => ("PadV2", WORDS, [64, 64]),
        B::PRELU => ("Prelu", REAL, [32, 32]),
        B::QUANTIZE => ("Quantize", REAL, [32, 32]),
        B::READ_VARIABLE => ("ReadVariable", ANY, [0, 0]),
        B::REDUCE_ALL => ("ReduceAll", &[Bool][..], [56, 52]),
        B::REDUCE_MAX => ("ReduceMax", REAL, [56, 52]),
        B::REDUCE_MIN => ("ReduceMin", REAL, [56, 52]),
        B::RELU => ("Relu", REAL, [32, 32]),
        B::RELU6 => ("Relu6", REAL, [16, 16]),
        B::RESHAPE => ("Reshape", ANY, [40, 36]),
        B::RESIZE_BILINEAR => ("ResizeBilinear", REAL, [8, 4]),
        B::RESIZE_NEAREST_NEIGHBOR => ("ResizeNearestNeighbor", REAL, [8, 4]),
        B::REVERSE_V2 => ("ReverseV2", ANY, [0, 0]),
        B::ROUND => ("Round", REAL, [0, 0]),
        B::RSQRT => ("Rsqrt", REAL, [32, 32]),
        B::SELECT_V2 => ("SelectV2", NARROW, [16, 16]),
        B::SHAPE => ("Shape", ANY, [8, 4]),
        B::SIN => ("Sin", REAL, [0, 0]),
        B::SLICE => ("Slice", SLICED, [0, 0]),
        B::SOFTMAX => ("Softmax", REAL, [88, 68]),
        B::SPACE_TO_BATCH_ND => ("SpaceToBatchNd", BYTES, [16, 16]),
        B::SPACE_TO_DEPTH => ("SpaceToDepth", BYTES, [40, 4]),
        B::SPLIT => ("Split", WORDS, [8, 4]),
        B::SPLIT_V => ("SplitV", WORDS, [8, 4]),
        B::SQRT => ("Sqrt", REAL, [0, 0]),
        B::SQUARE => ("Square", REAL, [0, 0]),
        B::SQUARED_DIFFERENCE => ("SquaredDifference", COUNTED, [112, 112]),
        B::STRIDED_SLICE => ("StridedSlice", SLICED, [120, 120]),
        B::SUB => ("Sub", COUNTED, [72, 68]),
        B::SUM => ("Sum", REAL, [56, 52]),
        B::TANH => ("Tanh", REAL, [16, 16]),
        B::TRANSPOSE => ("Transpose", NARROW, [0, 0]),
        B::TRANSPOSE_CONV => ("TransposeConv", REAL, [120, 96]),
        B::UNIDIRECTIONAL_SEQUENCE_LSTM => ("UnidirectionalSequenceLSTM", REAL, [712, 928]),
        B::UNPACK => ("Unpack", WORDS, [8, 8]),
        B::VAR_HANDLE => ("VarHandle", ANY, [32, 24]),
        B::WHILE => ("While", ANY, [32, 24]),
        _ => return None,
    };
    Some(Kernel { method, types, own_bytes })
}

/// Whether the kernel computes on quantized reals of this width.
pub fn has_integer_kernel(code: B, bits: Bits) -> bool {
    match code {
        B::ADD | B::SUB | B::MUL | B::MAXIMUM | B::MINIMUM | B::MEAN | B::SUM | B::ABS => true,
        B::CONV_2D | B::DEPTHWISE_CONV_2D | B::TRANSPOSE_CONV => true,
        B::FULLY_CONNECTED | B::BATCH_MATMUL | B::AVERAGE_POOL_2D | B::MAX_POOL_2D => true,
        B::RELU | B::RELU6 | B::LEAKY_RELU | B::LOGISTIC | B::TANH | B::SOFTMAX => true,
        B::RESIZE_NEAREST_NEIGHBOR | B::QUANTIZE | B::DEQUANTIZE => true,
        B::SQUARED_DIFFERENCE | B::RSQRT | B::PRELU | B::HARD_SWISH | B::ELU => bits == Bits::Eight,
        B::REDUCE_MAX | B::REDUCE_MIN | B::ARG_MAX | B::ARG_MIN => bits == Bits::Eight,
        B::LOG_SOFTMAX | B::L2_NORMALIZATION | B::RESIZE_BILINEAR => bits == Bits::Eight,
        B::UNIDIRECTIONAL_SEQUENCE_LSTM => bits == Bits::Eight,
        // It pads with the integer 0.
        B::SPACE_TO_BATCH_ND => false,
        _ => kernel(code).is_some_and(|kernel| kernel.types.contains(&bits.dtype())),
    }
}

/// Whether the kernel can abort, as the int8 SOFTMAX does once the powers of a row sum to 512.
pub fn overflows(site: &Site, bits: Bits) -> bool {
    let width = site.y.and_then(|y| y.dims().last()?.fixed());
    site.code == B::SOFTMAX && bits == Bits::Eight && width.is_some_and(|width| width >= 512)
}

/// The one custom operator that it shares with LiteRT.
const DETECTION: Kernel =
    Kernel { method: "DetectionPostprocess", types: REAL, own_bytes: [128, 112] };

pub fn kernel_of(site: &Site) -> Option<Kernel> {
    if site.op.is::<DetectionPostProcess>() { Some(DETECTION) } else { kernel(site.code) }
}

/// What an app calls to register the operators with these names.
pub fn resolver_methods<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let builtin =
        |name: &str| kernel(*B::ENUM_VALUES.iter().find(|code| code.variant_name() == Some(name))?);
    let method = |name: &String| match builtin(name) {
        Some(kernel) => format!("Add{}", kernel.method),
        None if name == DetectionPostProcess::NAME => format!("Add{}", DETECTION.method),
        None => format!("AddCustom({name:?})"),
    };
    names.map(method).collect()
}

/// By operator name, a registration of CMSIS-NN's that links only the routines for one type, if all such
/// operators have that. Every release has these.
pub fn narrow_registrations(program: &Program) -> HashMap<&'static str, String> {
    let mut types = HashMap::new();
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| {
            let site = Site::of(graph, node);
            let bits = site.op.quant(site.x).map(|quant| quant.dtype).filter(|_| !site.has_int4());
            let bits = bits.filter(|&dtype| site.y.is_some_and(|y| y.stored_type() == dtype));
            let common = types.entry(site.code).or_insert(bits);
            *common = common.filter(|_| *common == bits);
        });
    }
    let registration = |(code, dtype): (B, Option<DType>)| {
        let suffix = match (code, dtype?) {
            (B::MUL | B::UNIDIRECTIONAL_SEQUENCE_LSTM, I8) => "INT8",
            (
                B::ADD
                | B::SOFTMAX
                | B::CONV_2D
                | B::DEPTHWISE_CONV_2D
                | B::FULLY_CONNECTED
                | B::AVERAGE_POOL_2D
                | B::MAX_POOL_2D,
                dtype @ (I8 | I16),
            ) => {
                if dtype == I8 {
                    "INT8"
                } else {
                    "INT16"
                }
            }
            _ => return None,
        };
        code.variant_name().map(|name| (name, format!("tflite::Register_{name}_{suffix}()")))
    };
    types.into_iter().filter_map(registration).collect()
}

/// Whether it has tensors like this one.
pub fn holds(fact: &Fact) -> bool {
    (ANY.contains(&fact.dtype) || matches!(fact.dtype, U32 | Resource))
        && !element_count(fact.dims()).is(0)
}

pub fn max_rank(site: &Site) -> Option<usize> {
    match site.code {
        B::RESHAPE | B::WHILE | B::IF | B::READ_VARIABLE | B::ASSIGN_VARIABLE | B::SHAPE => None,
        B::STRIDED_SLICE => Some(4),
        // CMSIS-NN's kernels take no more.
        B::TRANSPOSE | B::PAD | B::PADV2 | B::MAXIMUM | B::MINIMUM => Some(4),
        B::BATCH_MATMUL | B::FULLY_CONNECTED => Some(4),
        _ => Some(MAX_RANK),
    }
}

/// What no build of Micro has, or has right.
pub fn gap(site: &Site) -> Option<Obstacle> {
    let (op, x) = (site.op, site.x);
    if op.is::<KeptState>() {
        return None;
    }
    let Some(kernel) = kernel_of(site) else {
        let help = match site.code {
            _ if op.slot(Role::State).is_some() => "leave out --rnn, or pass --rnn loop",
            _ => "compute this in the app, or write it otherwise in the model",
        };
        return Obstacle::new(format!("has no kernel for {}", site.name()), help);
    };
    let lacks = |what: &dyn std::fmt::Display, help| {
        Obstacle::new(format!("has no {} for {what}", site.name()), help)
    };
    let is_narrowed =
        |operand: &Fact| operand.computed_type() != operand.dtype || is_in_blocks(operand);
    if x.iter().any(is_narrowed) || *op == Dequantize && x[Dequantize::INPUT].quant.is_none() {
        return lacks(&"float32 with smaller weights", "use --quantize int8, or leave it out");
    }
    if let Some(quant) = op.quant(x).filter(|quant| !has_integer_kernel(site.code, quant.bits())) {
        return lacks(&format_args!("quantized {}", quant.dtype), "convert with --target micro");
    }
    if op.quant(x).is_some_and(|quant| overflows(site, quant.bits())) {
        return lacks(&"rows this long in int8", "convert with --target micro");
    }
    let is_odd = |slot: usize| match (op.role(slot), x.get(slot)?.dtype) {
        (Role::Index | Role::Sizes, dtype) => (dtype != I32).then_some(dtype),
        (_, U8) if op.is::<Quantize>() => None,
        (role, dtype) => (role.holds_elements() && !kernel.types.contains(&dtype)).then_some(dtype),
    };
    let result = site.y.map(|y| y.dtype).filter(|dtype| match site.code {
        B::CAST => !kernel.types.contains(dtype),
        B::ARG_MAX | B::ARG_MIN => *dtype != I32,
        _ => false,
    });
    if let Some(dtype) = (0..x.len()).find_map(is_odd).or(result) {
        return lacks(
            &dtype,
            "compute in float32 or int32; `tf.argmax` takes `output_type=tf.int32`",
        );
    }
    if let Some(fact) = site.y.filter(|y| !holds(y)) {
        return lacks(fact, "compute in float32 or int32, on tensors that are not empty");
    }
    if max_rank(site).is_some_and(|most| site.rank() > most) {
        return lacks(&format_args!("rank {}", site.rank()), "merge axes in the model");
    }
    if site.computed_sizes().any(|slot| site.code != B::SLICE || slot != Slice::BEGIN) {
        return lacks(&"sizes that are computed", "make them constants");
    }
    match op.get::<Lstm>() {
        Some(lstm) if lstm.activation != Activation::Tanh => Obstacle::new(
            "computes an LSTM wrongly unless its activation is tanh",
            "leave out --rnn, or pass --rnn loop",
        ),
        Some(_) if Lstm::has_extras(x) => {
            lacks(&"this kind of cell", "leave out --rnn, or pass --rnn loop")
        }
        _ if site.code == B::CONCATENATION && x.len() > MAX_JOINED => {
            lacks(&"so many operands", "join fewer at a time")
        }
        _ => None,
    }
}
