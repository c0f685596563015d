//! The builtin operator that stands for each [`Op`].

use flatbuffers::WIPOffset;

use super::model::{Model, OperatorCode, table};
use super::options::options;
use super::schema::{self, BuiltinOperator as B, BuiltinOptions};
use super::version::{Operands, Version, version};
use crate::diagnostic::{Result, bail, error};
use crate::ir::op::{Binary, Pooling, Reduction, StateStart, Unary};
use crate::ir::{Graph, Node, Op};

/// Writes `node`, whose operands and results are these tensors, unless it needs no operator.
pub fn write<'a>(
    model: &mut Model<'a>,
    graph: &'a Graph,
    node: &'a Node,
    inputs: &[i32],
    outputs: &[i32],
) -> Result<Option<WIPOffset<schema::Operator<'static>>>> {
    let Some(builtin) = builtin(node)? else { return Ok(None) };
    let operands = Operands { graph, node };
    let custom = if let Op::Custom(custom) = &node.op { Some(custom) } else { None };
    model.reserve(4 * inputs.len() + custom.map_or(0, |custom| custom.options.len()))?;
    let (builtin_options_type, builtin_options) = options(model, operands)?;
    let opcode_index = model.use_code(OperatorCode {
        builtin,
        custom: custom.map(|custom| custom.name.as_str()),
        version: version(builtin, operands),
    });
    let fbb = &mut model.fbb;
    Ok(Some(table!(fbb, Operator OperatorArgs {
        opcode_index,
        inputs: Some(fbb.create_vector(inputs)),
        outputs: Some(fbb.create_vector(outputs)),
        builtin_options_type,
        builtin_options,
        custom_options: custom.map(|custom| fbb.create_vector(&custom.options)),
    })))
}

pub fn call_once(model: &mut Model, subgraph: i32) -> WIPOffset<schema::Operator<'static>> {
    let code = OperatorCode { builtin: B::CALL_ONCE, custom: None, version: Version::CALL_ONCE };
    let opcode_index = model.use_code(code);
    let fbb = &mut model.fbb;
    let options =
        table!(fbb, CallOnceOptions CallOnceOptionsArgs { init_subgraph_index: subgraph });
    let no_tensors = Some(fbb.create_vector::<i32>(&[]));
    table!(fbb, Operator OperatorArgs {
        opcode_index,
        inputs: no_tensors,
        outputs: no_tensors,
        builtin_options_type: BuiltinOptions::CallOnceOptions,
        builtin_options: Some(options.as_union_value()),
    })
}

fn builtin(node: &Node) -> Result<Option<B>> {
    Ok(Some(match &node.op {
        Op::Unary(kind) => unary(*kind),
        Op::Binary(kind, _) => binary(*kind),
        Op::Reduce { kind: Reduction::Sum, .. } => B::SUM,
        Op::Reduce { kind: Reduction::Mean, .. } => B::MEAN,
        Op::Reduce { kind: Reduction::Prod, .. } => B::REDUCE_PROD,
        Op::Reduce { kind: Reduction::Max, .. } => B::REDUCE_MAX,
        Op::Reduce { kind: Reduction::Min, .. } => B::REDUCE_MIN,
        Op::Reduce { kind: Reduction::Any, .. } => B::REDUCE_ANY,
        Op::Reduce { kind: Reduction::All, .. } => B::REDUCE_ALL,
        Op::ArgMax => B::ARG_MAX,
        Op::ArgMin => B::ARG_MIN,
        Op::Cumsum { .. } => B::CUMSUM,
        Op::Cast => B::CAST,
        Op::Bitcast => B::BITCAST,
        Op::Select | Op::ReadState => B::SELECT_V2,
        Op::Bucketize { .. } => B::BUCKETIZE,
        Op::Shape => B::SHAPE,
        Op::Reshape => B::RESHAPE,
        Op::Transpose => B::TRANSPOSE,
        Op::BroadcastTo | Op::State(StateStart::Copied) => B::BROADCAST_TO,
        Op::BroadcastArgs => B::BROADCAST_ARGS,
        Op::Fill | Op::State(StateStart::Filled) => B::FILL,
        Op::State(StateStart::Kept) => return Ok(None),
        Op::Range => B::RANGE,
        Op::Tile => B::TILE,
        Op::Concat { .. } => B::CONCATENATION,
        Op::Pack { .. } => B::PACK,
        Op::Unpack { .. } => B::UNPACK,
        Op::Split => B::SPLIT,
        Op::SplitV => B::SPLIT_V,
        Op::Slice => B::SLICE,
        Op::StridedSlice { .. } => B::STRIDED_SLICE,
        Op::DynamicUpdateSlice => B::DYNAMIC_UPDATE_SLICE,
        Op::Pad if node.inputs.len() == 2 => B::PAD,
        Op::Pad => B::PADV2,
        Op::MirrorPad { .. } => B::MIRROR_PAD,
        Op::Reverse => B::REVERSE_V2,
        Op::ReverseSequence { .. } => B::REVERSE_SEQUENCE,
        Op::SpaceToBatch => B::SPACE_TO_BATCH_ND,
        Op::BatchToSpace => B::BATCH_TO_SPACE_ND,
        Op::SpaceToDepth { .. } => B::SPACE_TO_DEPTH,
        Op::DepthToSpace { .. } => B::DEPTH_TO_SPACE,
        Op::Gather { .. } => B::GATHER,
        Op::GatherNd => B::GATHER_ND,
        Op::EmbeddingLookup => B::EMBEDDING_LOOKUP,
        Op::ScatterNd => B::SCATTER_ND,
        Op::SparseToDense => B::SPARSE_TO_DENSE,
        Op::OneHot { .. } => B::ONE_HOT,
        Op::Where => B::WHERE,
        Op::TopK => B::TOPK_V2,
        Op::Unique => B::UNIQUE,
        Op::UnsortedSegment(Reduction::Sum) => B::UNSORTED_SEGMENT_SUM,
        Op::UnsortedSegment(Reduction::Prod) => B::UNSORTED_SEGMENT_PROD,
        Op::UnsortedSegment(Reduction::Max) => B::UNSORTED_SEGMENT_MAX,
        Op::UnsortedSegment(Reduction::Min) => B::UNSORTED_SEGMENT_MIN,
        Op::UnsortedSegment(kind) => bail!(UnsupportedUse, "no kernel takes {kind:?} of segments"),
        Op::MatrixDiag => B::MATRIX_DIAG,
        Op::MatrixSetDiag => B::MATRIX_SET_DIAG,
        Op::FullyConnected { .. } => B::FULLY_CONNECTED,
        Op::BatchMatMul { .. } => B::BATCH_MATMUL,
        Op::Conv2d(..) => B::CONV_2D,
        Op::DepthwiseConv2d(..) => B::DEPTHWISE_CONV_2D,
        Op::TransposeConv2d(..) => B::TRANSPOSE_CONV,
        Op::Conv3d(..) => B::CONV_3D,
        Op::TransposeConv3d(_) => B::CONV_3D_TRANSPOSE,
        Op::Pool { kind: Pooling::Average, .. } => B::AVERAGE_POOL_2D,
        Op::Pool { kind: Pooling::Max, .. } => B::MAX_POOL_2D,
        Op::ResizeBilinear(_) => B::RESIZE_BILINEAR,
        Op::ResizeNearest(_) => B::RESIZE_NEAREST_NEIGHBOR,
        Op::Softmax => B::SOFTMAX,
        Op::LogSoftmax => B::LOG_SOFTMAX,
        Op::L2Normalize => B::L2_NORMALIZATION,
        Op::LocalResponseNorm { .. } => B::LOCAL_RESPONSE_NORMALIZATION,
        Op::LeakyRelu { .. } => B::LEAKY_RELU,
        Op::Gelu { .. } => B::GELU,
        Op::Prelu => B::PRELU,
        Op::Rfft2d => B::RFFT2D,
        Op::Dequantize => B::DEQUANTIZE,
        Op::RandomUniform(_) => B::RANDOM_UNIFORM,
        Op::RandomNormal(_) => B::RANDOM_STANDARD_NORMAL,
        Op::Multinomial(_) => B::MULTINOMIAL,
        Op::NonMaxSuppressionV4 => B::NON_MAX_SUPPRESSION_V4,
        Op::NonMaxSuppressionV5 => B::NON_MAX_SUPPRESSION_V5,
        Op::SequenceLstm { .. } => B::UNIDIRECTIONAL_SEQUENCE_LSTM,
        Op::SequenceRnn { .. } => B::UNIDIRECTIONAL_SEQUENCE_RNN,
        Op::LstmCell { .. } => B::LSTM,
        Op::VarHandle { .. } => B::VAR_HANDLE,
        Op::ReadVariable => B::READ_VARIABLE,
        Op::AssignVariable => B::ASSIGN_VARIABLE,
        Op::Hashtable { .. } => B::HASHTABLE,
        Op::HashtableFind => B::HASHTABLE_FIND,
        Op::HashtableImport => B::HASHTABLE_IMPORT,
        Op::If { .. } => B::IF,
        Op::While { .. } => B::WHILE,
        Op::Custom(_) => B::CUSTOM,
        Op::Refused { reason, .. } => {
            return Err(reason.clone().unwrap_or_else(|| error!(UnsupportedOp, "not converted")));
        }
    }))
}

fn unary(kind: Unary) -> B {
    match kind {
        Unary::Abs => B::ABS,
        Unary::Neg => B::NEG,
        Unary::Sign => B::SIGN,
        Unary::Square => B::SQUARE,
        Unary::Sqrt => B::SQRT,
        Unary::Rsqrt => B::RSQRT,
        Unary::Exp => B::EXP,
        Unary::Log => B::LOG,
        Unary::Sin => B::SIN,
        Unary::Cos => B::COS,
        Unary::Floor => B::FLOOR,
        Unary::Ceil => B::CEIL,
        Unary::Round => B::ROUND,
        Unary::Not => B::LOGICAL_NOT,
        Unary::Tanh => B::TANH,
        Unary::Logistic => B::LOGISTIC,
        Unary::Relu => B::RELU,
        Unary::Relu6 => B::RELU6,
        Unary::ReluN1To1 => B::RELU_N1_TO_1,
        Unary::Elu => B::ELU,
        Unary::HardSwish => B::HARD_SWISH,
        Unary::Real => B::REAL,
        Unary::Imag => B::IMAG,
        Unary::ComplexAbs => B::COMPLEX_ABS,
    }
}

fn binary(kind: Binary) -> B {
    match kind {
        Binary::Add => B::ADD,
        Binary::Sub => B::SUB,
        Binary::Mul => B::MUL,
        Binary::Div => B::DIV,
        Binary::FloorDiv => B::FLOOR_DIV,
        Binary::FloorMod => B::FLOOR_MOD,
        Binary::Pow => B::POW,
        Binary::Maximum => B::MAXIMUM,
        Binary::Minimum => B::MINIMUM,
        Binary::SquaredDifference => B::SQUARED_DIFFERENCE,
        Binary::Atan2 => B::ATAN2,
        Binary::Equal => B::EQUAL,
        Binary::NotEqual => B::NOT_EQUAL,
        Binary::Less => B::LESS,
        Binary::LessEqual => B::LESS_EQUAL,
        Binary::Greater => B::GREATER,
        Binary::GreaterEqual => B::GREATER_EQUAL,
        Binary::And => B::LOGICAL_AND,
        Binary::Or => B::LOGICAL_OR,
        Binary::BitwiseXor => B::BITWISE_XOR,
        Binary::RightShift => B::RIGHT_SHIFT,
    }
}
