//! The operators that can be written. Operands are in the order of the TFLite kernel, and an
//! option that a result's type or a node's arity already gives is not repeated here.

use std::sync::Arc;

use super::{DType, Graph, Subgraph};
use crate::diagnostic::Diagnostic;

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Unary(Unary),
    /// Broadcasts. Only `Add`, `Sub`, `Mul` and `Div` can have an activation.
    Binary(Binary, Activation),
    Reduce {
        kind: Reduction,
        keep_dims: bool,
    },
    ArgMax,
    ArgMin,
    Cumsum {
        exclusive: bool,
        reverse: bool,
    },
    Cast,
    Bitcast,
    /// SELECT_V2, which broadcasts.
    Select,
    Bucketize {
        boundaries: Vec<f32>,
    },

    Shape,
    Reshape,
    Transpose,
    BroadcastTo,
    BroadcastArgs,
    Fill,
    Range,
    Tile,
    Concat {
        axis: usize,
    },
    Pack {
        axis: usize,
    },
    Unpack {
        axis: usize,
    },
    /// Operands: axis, data.
    Split,
    /// Operands: data, sizes, axis.
    SplitV,
    Slice,
    StridedSlice {
        begin_mask: i32,
        end_mask: i32,
        shrink_mask: i32,
    },
    DynamicUpdateSlice,
    /// PAD with two operands, PADV2 with three.
    Pad,
    MirrorPad {
        symmetric: bool,
    },
    Reverse,
    ReverseSequence {
        seq_dim: usize,
        batch_dim: usize,
    },
    SpaceToBatch,
    BatchToSpace,
    SpaceToDepth {
        block: i64,
    },
    DepthToSpace {
        block: i64,
    },

    Gather {
        axis: usize,
        batch_dims: usize,
    },
    GatherNd,
    /// Operands: ids, table.
    EmbeddingLookup,
    ScatterNd,
    SparseToDense,
    OneHot {
        axis: usize,
    },
    Where,
    TopK,
    Unique,
    UnsortedSegment(Reduction),
    MatrixDiag,
    MatrixSetDiag,

    /// Operands: data, weights `[out, in]`, optional bias.
    FullyConnected {
        activation: Activation,
        keep_dims: bool,
    },
    BatchMatMul {
        adj_x: bool,
        adj_y: bool,
    },
    Conv2d(Window<2>, Activation),
    DepthwiseConv2d(Window<2>, Activation),
    /// Operands: output shape, filter, data, optional bias.
    TransposeConv2d(Window<2>, Activation),
    Conv3d(Window<3>, Activation),
    /// Operands: output shape, filter, data, optional bias.
    TransposeConv3d(Window<3>),
    Pool {
        kind: Pooling,
        size: [i64; 2],
        window: Window<2>,
        activation: Activation,
    },
    ResizeBilinear(Sampling),
    ResizeNearest(Sampling),
    /// Over the last axis, like the next three.
    Softmax,
    LogSoftmax,
    L2Normalize,
    LocalResponseNorm {
        radius: i64,
        bias: f32,
        alpha: f32,
        beta: f32,
    },
    LeakyRelu {
        alpha: f32,
    },
    Gelu {
        approximate: bool,
    },
    Prelu,
    Rfft2d,
    Dequantize,

    RandomUniform(Seeds),
    RandomNormal(Seeds),
    Multinomial(Seeds),

    NonMaxSuppressionV4,
    NonMaxSuppressionV5,
    SequenceLstm {
        activation: Activation,
        time_major: bool,
        diagonal: bool,
    },
    SequenceRnn {
        activation: Activation,
        time_major: bool,
    },
    /// LSTM with the full kernel and a tanh activation: one step.
    LstmCell {
        cell_clip: f32,
    },
    /// The result is a variable tensor, which one recurrent op then updates in place.
    State(StateStart),
    /// Copies a variable tensor after its recurrent op has run. It is written as SELECT_V2 of a
    /// true constant, the state, and a result of that op, which keeps delegates from moving it.
    ReadState,

    VarHandle {
        name: Arc<str>,
    },
    ReadVariable,
    AssignVariable,
    /// The writer numbers tables by name.
    Hashtable {
        name: Arc<str>,
        key: DType,
        value: DType,
    },
    HashtableFind,
    HashtableImport,

    /// Operands: the condition, then the inputs of both branches.
    If {
        then: Subgraph,
        otherwise: Subgraph,
    },
    While {
        cond: Subgraph,
        body: Subgraph,
    },
    Custom(Arc<Custom>),

    /// A source node that could not be lowered. It is an error only if pruning leaves it. Without a
    /// reason, it merely depends on such a node.
    Refused {
        reason: Option<Diagnostic>,
        effect: bool,
    },
}

impl Op {
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        let pair = match self {
            Self::If { then: a, otherwise: b } | Self::While { cond: a, body: b } => Some([a, b]),
            _ => None,
        };
        pair.into_iter().flatten().map(|graph| &**graph)
    }

    pub fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        let pair = match self {
            Self::If { then: a, otherwise: b } | Self::While { cond: a, body: b } => Some([a, b]),
            _ => None,
        };
        pair.into_iter().flatten().map(|graph| &mut **graph)
    }

    /// Whether equal operands always give equal results, so that two such nodes may be merged.
    pub fn is_pure(&self) -> bool {
        !matches!(
            self,
            Self::RandomUniform(_)
                | Self::RandomNormal(_)
                | Self::Multinomial(_)
                | Self::State(_)
                | Self::ReadVariable
                | Self::AssignVariable
                | Self::HashtableImport
                | Self::If { .. }
                | Self::While { .. }
                | Self::Custom(_)
                | Self::Refused { .. }
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Abs,
    Neg,
    Sign,
    Square,
    Sqrt,
    Rsqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Floor,
    Ceil,
    Round,
    Not,
    Tanh,
    Logistic,
    Relu,
    Relu6,
    ReluN1To1,
    Elu,
    HardSwish,
    Real,
    Imag,
    ComplexAbs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round towards zero.
    Div,
    FloorDiv,
    FloorMod,
    Pow,
    Maximum,
    Minimum,
    SquaredDifference,
    Atan2,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    And,
    Or,
    BitwiseXor,
    RightShift,
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        use Binary::*;
        matches!(self, Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Mean,
    Prod,
    Max,
    Min,
    Any,
    All,
}

/// `Tanh` is for recurrent ops only: other kernels ignore or reject it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    None,
    Relu,
    Relu6,
    ReluN1To1,
    Tanh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    Same,
    Valid,
}

/// How a filter moves over `N` spatial axes, outermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window<const N: usize> {
    pub padding: Padding,
    pub strides: [i64; N],
    pub dilations: [i64; N],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    Average,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    pub align_corners: bool,
    pub half_pixel_centers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seeds(pub i64, pub i64);

/// What a variable tensor holds when its recurrent op starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateStart {
    /// Written as FILL. Operands: dimensions, scalar.
    Filled,
    /// Written as BROADCAST_TO. Operands: value, dimensions.
    Copied,
    /// Whatever the last invocation left. No operator is written.
    Kept,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Custom {
    pub name: String,
    pub options: Vec<u8>,
    /// Where an app gets the kernel, or `None` if stock LiteRT has it.
    pub kernel_source: Option<String>,
    pub effect: bool,
}
