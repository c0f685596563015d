//! What the kernel of each builtin takes, with XNNPACK and without.

use crate::ir::DType::{BF16, Bool, C64, C128, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32};
use crate::ir::operators::Gather;
use crate::ir::{DType, Encoding, Fact, Op, Operands, Pending, Value};
use crate::ir::{Dim, fixed_dims};
use crate::support::limits::MAX_RANK;
use crate::support::schema::BuiltinOperator as B;

/// Past this rank, XNNPACK fails the whole model on some operators instead of leaving them alone.
pub const MAX_DELEGATED_RANK: usize = 6;

#[derive(Clone, Copy)]
pub struct Kernel {
    pub types: Types,
    /// Of any operand or result that holds elements.
    pub max_rank: usize,
    /// Whether its results can be dynamic tensors even if their sizes are constants.
    pub is_dynamic: bool,
    /// How many of its first operands it offers to write its result over.
    pub overwrites: usize,
}

#[derive(Clone, Copy)]
pub enum Types {
    Any,
    /// Others are computed in the first of these that holds their values.
    Computed(&'static [DType]),
    /// It never looks at an element, so others travel as integers with the same bits.
    Moved(&'static [DType]),
}

const STRING: DType = DType::String;
const REAL: &[DType] = &[F32];
/// Kernels take 8- and 16-bit integers for quantized reals.
const WIDE: &[DType] = &[F32, I32, I64];
const NUMBERS: &[DType] = &[F32, I8, U8, I16, I32, I64];
const SIZED: &[DType] = &[F32, I8, U8, I16, I32, I64, Bool];
const NO_INT16: &[DType] = &[F32, I8, U8, I32, I64];

const ANYTHING: Kernel =
    Kernel { types: Types::Any, max_rank: MAX_RANK, is_dynamic: false, overwrites: 0 };

/// What is safe to assume of any kernel. An operator needs a row below only to take more.
const CAUTIOUS: Kernel =
    Kernel { overwrites: usize::MAX, is_dynamic: true, ..computes(REAL).up_to(4) };

const fn computes(types: &'static [DType]) -> Kernel {
    Kernel { types: Types::Computed(types), ..ANYTHING }
}

const fn moves(types: &'static [DType]) -> Kernel {
    Kernel { types: Types::Moved(types), ..ANYTHING }
}

impl Kernel {
    const fn up_to(self, max_rank: usize) -> Self {
        Self { max_rank, ..self }
    }

    const fn dynamic(self) -> Self {
        Self { is_dynamic: true, ..self }
    }

    const fn overwriting(self, overwrites: usize) -> Self {
        Self { overwrites, ..self }
    }

    /// The kernel that runs `op` on these operands. Nothing is assumed of one that is no builtin.
    pub fn of(op: &Op, x: Operands<Fact>) -> Self {
        match op.encode(x) {
            Ok(Encoding::Builtin(builtin)) => Self::row(builtin.code, x),
            _ => ANYTHING,
        }
    }

    pub fn row(code: B, x: Operands<Fact>) -> Self {
        // TensorFlow Lite 2.14 broadcasts over few axes, and aborts past them.
        let broadcasting =
            |most| if x.iter().all(|other| other.dims() == x[0].dims()) { 8 } else { most };
        match code {
            B::ADD | B::MUL if repeats_in_one_run(x) => computes(WIDE).up_to(8).overwriting(2),
            B::ADD | B::MUL => computes(WIDE).up_to(broadcasting(4)).overwriting(2),
            B::SUB | B::DIV => computes(WIDE).up_to(broadcasting(5)).overwriting(2),
            B::MAXIMUM | B::MINIMUM => computes(WIDE).up_to(broadcasting(5)),
            B::FLOOR_DIV | B::FLOOR_MOD | B::POW | B::SQUARED_DIFFERENCE => {
                computes(WIDE).up_to(broadcasting(4))
            }
            B::LESS | B::LESS_EQUAL | B::GREATER | B::GREATER_EQUAL => {
                computes(WIDE).up_to(broadcasting(4))
            }
            B::EQUAL | B::NOT_EQUAL => {
                computes(&[F32, I32, I64, Bool, STRING]).up_to(broadcasting(4))
            }
            B::LOGICAL_AND | B::LOGICAL_OR => computes(&[Bool]).up_to(broadcasting(4)),
            B::BITWISE_XOR | B::RIGHT_SHIFT => {
                computes(&[I8, I16, I32, I64, U8, U16, U32]).up_to(broadcasting(4))
            }
            B::ATAN2 | B::SIGN => computes(&[F32, F64]),
            B::SELECT_V2 => moves(SIZED).up_to(broadcasting(5)),
            B::PRELU => computes(REAL).up_to(4),
            B::NEG | B::CUMSUM => computes(WIDE),
            B::ABS | B::SQUARE | B::SQRT | B::RSQRT | B::EXP | B::LOG | B::SIN | B::COS => {
                computes(REAL)
            }
            B::FLOOR | B::CEIL | B::ROUND | B::TANH | B::LOGISTIC | B::ELU | B::GELU => {
                computes(REAL)
            }
            B::RELU | B::RELU6 | B::RELU_N1_TO_1 | B::LEAKY_RELU | B::HARD_SWISH => computes(REAL),
            B::REAL | B::IMAG | B::COMPLEX_ABS => computes(&[C64, C128]),
            B::LOGICAL_NOT | B::BUCKETIZE | B::CAST | B::BITCAST => ANYTHING,
            B::QUANTIZE | B::DEQUANTIZE => ANYTHING,

            B::SUM | B::MEAN | B::REDUCE_PROD | B::REDUCE_MAX | B::REDUCE_MIN => {
                computes(WIDE).up_to(MAX_DELEGATED_RANK)
            }
            B::REDUCE_ANY | B::REDUCE_ALL => ANYTHING.up_to(MAX_DELEGATED_RANK),
            B::ARG_MAX | B::ARG_MIN => computes(&[F32, I32]),
            B::SOFTMAX => computes(REAL).up_to(MAX_DELEGATED_RANK).overwriting(1),
            B::LOG_SOFTMAX => computes(REAL).up_to(MAX_DELEGATED_RANK),
            B::L2_NORMALIZATION | B::LOCAL_RESPONSE_NORMALIZATION => computes(REAL).up_to(4),
            B::TOPK_V2 | B::UNIQUE => computes(NUMBERS).dynamic(),
            B::UNSORTED_SEGMENT_SUM
            | B::UNSORTED_SEGMENT_PROD
            | B::UNSORTED_SEGMENT_MAX
            | B::UNSORTED_SEGMENT_MIN => computes(&[F32, I32]).dynamic(),
            B::SCATTER_ND => computes(WIDE),

            B::SHAPE | B::RESHAPE | B::BROADCAST_ARGS | B::RANGE | B::SPARSE_TO_DENSE => ANYTHING,
            B::TRANSPOSE | B::BROADCAST_TO => moves(SIZED).up_to(8),
            B::REVERSE_V2 | B::CONCATENATION => moves(SIZED).up_to(MAX_DELEGATED_RANK),
            B::FILL => moves(&[F32, I8, I16, I32, I64, Bool, STRING]),
            B::PACK | B::MIRROR_PAD | B::MATRIX_DIAG | B::MATRIX_SET_DIAG => moves(NUMBERS),
            B::UNPACK => moves(&[F32, I8, U8, I16, I32, Bool]),
            B::SPLIT | B::SPLIT_V => moves(NUMBERS).up_to(MAX_DELEGATED_RANK),
            B::STRIDED_SLICE => moves(&[F32, I8, U8, I16, I32, I64, Bool, STRING]).up_to(5),
            B::SLICE => Self::row(B::STRIDED_SLICE, x).dynamic(),
            B::DYNAMIC_UPDATE_SLICE => moves(SIZED).up_to(8).overwriting(1),
            B::PAD | B::PADV2 => moves(NUMBERS).up_to(5),
            B::REVERSE_SEQUENCE => moves(&[F32, U8, I16, I32, I64]),
            B::SPACE_TO_BATCH_ND | B::BATCH_TO_SPACE_ND | B::SPACE_TO_DEPTH | B::DEPTH_TO_SPACE => {
                moves(NO_INT16).up_to(4)
            }
            B::GATHER if x[Gather::INPUT].rank() == Some(1) => {
                moves(&[F32, I8, U8, I16, I32, I64, Bool, F16, BF16, STRING])
            }
            B::GATHER | B::GATHER_ND | B::TILE => moves(SIZED),
            B::ONE_HOT => moves(&[F32, I8, U8, I32, I64, Bool]),

            B::FULLY_CONNECTED | B::BATCH_MATMUL | B::CONV_3D | B::CONV_3D_TRANSPOSE => {
                computes(REAL).up_to(5)
            }
            B::CONV_2D
            | B::DEPTHWISE_CONV_2D
            | B::TRANSPOSE_CONV
            | B::AVERAGE_POOL_2D
            | B::MAX_POOL_2D => computes(REAL),
            B::RESIZE_BILINEAR | B::RESIZE_NEAREST_NEIGHBOR | B::EMBEDDING_LOOKUP | B::RFFT2D => {
                computes(REAL)
            }
            B::LSTM | B::UNIDIRECTIONAL_SEQUENCE_LSTM | B::UNIDIRECTIONAL_SEQUENCE_RNN => {
                computes(REAL)
            }
            B::RANDOM_UNIFORM | B::RANDOM_STANDARD_NORMAL | B::MULTINOMIAL => computes(REAL),

            B::VAR_HANDLE
            | B::READ_VARIABLE
            | B::ASSIGN_VARIABLE
            | B::HASHTABLE
            | B::HASHTABLE_IMPORT
            | B::HASHTABLE_FIND => ANYTHING,
            B::WHERE | B::NON_MAX_SUPPRESSION_V4 | B::NON_MAX_SUPPRESSION_V5 | B::IF | B::WHILE => {
                ANYTHING.dynamic()
            }
            B::STABLEHLO_COMPOSITE => ANYTHING,
            _ => CAUTIOUS,
        }
    }
}

/// Whether one of two float32 operands repeats as a whole, like a bias. That has a path for any rank.
fn repeats_in_one_run(x: Operands<Fact>) -> bool {
    let [left, right] = x.first().map(|operand| {
        let dims = operand.dims();
        &dims[dims.iter().take_while(|dim| dim.is(1)).count()..]
    });
    let repeats = |part: &[Dim], whole: &[Dim]| fixed_dims(part).is_some() && whole.ends_with(part);
    x[0].dtype == F32 && (repeats(left, right) || repeats(right, left))
}

/// The positions of the operands that hold the elements, as opposed to indices and sizes.
pub fn element_slots<'a>(node: &Pending<'a>) -> impl Iterator<Item = usize> + use<'a> {
    let (op, inputs) = (node.op, node.inputs);
    (0..inputs.len())
        .filter(move |&slot| inputs[slot] != Value::ABSENT && op.role(slot).holds_elements())
}
