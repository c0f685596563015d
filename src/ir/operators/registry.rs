//! The operators that a `.tflite` file can hold.

use crate::ir::operators::*;
use crate::ir::{Encoded, Op, Operator};

type Decoder = fn(&Encoded) -> Option<Op>;

macro_rules! decoders {
    ($($operator:ty),* $(,)?) => { &[$(|from| from.read(<$operator>::decode).map(Op::from)),*] };
}

/// The last two take what the others leave.
#[rustfmt::skip]
const DECODERS: &[Decoder] = decoders![
    ArgExtreme, AssignVariable, Attention, BatchMatMul, BatchToSpace, Bitcast, BroadcastArgs,
    BroadcastTo, Bucketize, Cast, Concat, Conv2d, Conv3d, CountUp, Cumsum, DenseImageWarp,
    DepthToSpace, DepthwiseConv2d, Dequantize, DetectionPostProcess, DynamicUpdateSlice,
    EmbeddingLookup, Fill, FullyConnected, Gather, GatherNd, Gelu, Hashtable, HashtableFind,
    HashtableImport, If, LeakyRelu, QuantizedValues, Lstm, MatrixDiag, MatrixSetDiag, MaxUnpooling,
    MirrorPad, Multinomial, NonMaxSuppression, Normalize, OneHot, Pack, Pad, Pairwise, Pool, Prelu,
    Quantize, Random, ReadVariable, Reduce, Reshape, ResizeBilinear, ResizeNearest, Reverse,
    ReverseSequence, Rfft2d, Rnn, ScatterNd, Select, ShapeOf, Slice, SpaceToBatch, SpaceToDepth,
    SparseToDense, Split, SplitV, StridedSlice, Svdf, Tile, TopK, Transpose, TransposeConv2d,
    TransposeConv3d, Unary, Unique, Unpack, UnsortedSegment, VarHandle, Where, While,
    Custom, Foreign,
];

/// The operator that means the same as this one of a file, if all its options are understood.
pub fn decode(from: &Encoded) -> Option<Op> {
    DECODERS.iter().find_map(|decoder| decoder(from))
}
