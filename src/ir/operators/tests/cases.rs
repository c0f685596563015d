//! Seeded operands for each operator that has an axis map.

use crate::ir::DType::{Bool, F32, I8, I16, I32, U8};
use crate::ir::operators::*;
use crate::ir::testing::{floats, random};
use crate::ir::{Constants, Op, QuantParams, Sampling, Tensor};
use crate::support::seeded::Seeded;

/// An operator with its operands.
pub struct Case(pub Op, pub Vec<Option<Tensor>>);

pub fn case<const N: usize>(op: impl Into<Op>, operands: [Tensor; N]) -> Case {
    Case(op.into(), operands.map(Some).into())
}

pub fn real(shape: &[i64]) -> Tensor {
    random(shape, shape.iter().fold(1, |seed, &size| seed * 31 + size as u64))
}

pub fn ints(elements: &[i64]) -> Tensor {
    Tensor::from_i32s(&[elements.len() as i64], elements)
}

pub fn int(element: i64) -> Tensor {
    Tensor::from_i32s(&[], &[element])
}

pub fn pairs(elements: &[i64]) -> Tensor {
    Tensor::from_i32s(&[elements.len() as i64 / 2, 2], elements)
}

/// Numbers below `end`.
fn indices(s: &mut Seeded, shape: &[i64], end: i64) -> Tensor {
    Tensor::from_i32s(shape, &Vec::from_iter((0..shape.iter().product()).map(|_| s.below(end))))
}

fn flags(s: &mut Seeded, shape: &[i64]) -> Tensor {
    Constants::apply(Cast { to: Bool }, &[&indices(s, shape, 2)]).unwrap()
}

fn pick<T: Copy>(s: &mut Seeded, choices: &[T]) -> T {
    choices[s.below(choices.len() as i64) as usize]
}

pub fn flag(s: &mut Seeded) -> bool {
    s.below(2) == 1
}

fn sizes<const N: usize>(s: &mut Seeded, least: i64, most: i64) -> [i64; N] {
    std::array::from_fn(|_| least + s.below(most - least + 1))
}

fn elementwise(s: &mut Seeded) -> Vec<Case> {
    let [a, b, c] = sizes(s, 1, 4);
    let (x, limits) = (|| real(&[a, b, c]), [-128.0, 127.0]);
    let (low, high) = (floats(&[c], &vec![-0.5; c as usize]), floats(&[], &[0.7]));
    let quant = QuantParams::new(I8, 0.01, 3);
    let wide = QuantParams::new(I16, 1.0 / 32768.0, 0);
    vec![
        case(Unary::Sin, [x()]),
        case(RealFunction::Erf, [x()]),
        case(Gelu { approximate: true }, [x()]),
        case(LeakyRelu { alpha: 0.5 }, [x()]),
        case(Prelu, [x(), real(&[b, 1])]),
        case(Binary::Sub.plain(), [real(&[a, 1, c]), real(&[b, 1])]),
        case(Select, [flags(s, &[b, c]), x(), real(&[a, 1, 1])]),
        case(Bucketize { boundaries: vec![-0.5, 0.0, 0.5] }, [x()]),
        case(Cast { to: F32 }, [indices(s, &[a, b], 9)]),
        case(Bitcast { to: pick(s, &[U8, I32]) }, [x()]),
        case(Bitcast { to: I32 }, [Constants::apply(Bitcast { to: U8 }, &[&x()]).unwrap()]),
        case(FakeQuant { limits, rounding: Rounding::Divide }, [x(), low.clone(), high.clone()]),
        case(SymmetricFakeQuant { limits, clamps: true, half_up: true }, [x(), low, high]),
        case(Quantize(quant), [x()]),
        case(Dequantize, [x()]),
        case(QuantizedValues(quant), [x()]),
        case(Tabulated { op: Unary::Exp.into(), number: None }, [x()]),
        case(Interpolated { function: Unary::Sin, quants: [wide; 2] }, [x()]),
        case(AtVersion(Unary::Neg, (2, "2.0.0")), [x()]),
        case(BroadcastTo, [real(&[b, 1]), ints(&[a, b, c])]),
        case(Fill, [ints(&[a, b]), real(&[])]),
    ]
}

fn window<const N: usize>(s: &mut Seeded) -> Window<N> {
    Window {
        padding: pick(s, &[Padding::Same, Padding::Valid]),
        strides: sizes(s, 1, 3),
        dilations: sizes(s, 1, 2),
    }
}

fn layers(s: &mut Seeded) -> Vec<Case> {
    let ([n, groups, depth, each], [h, w], [p, q]) =
        (sizes(s, 1, 2), sizes(s, 5, 9), sizes(s, 1, 3));
    let (c, out, none) = (groups * depth, groups * each, Activation::None);
    let (images, volumes) = (|| real(&[n, h, w, c]), [n, 3, h, w, c]);
    let (flat, deep) =
        (Window { dilations: [1; 2], ..window(s) }, Window { dilations: [1; 3], ..window(s) });
    let convolved = |op: Op, x: &[i64], filter: &[i64]| {
        real(Constants::apply(op, &[&real(x), &real(filter)]).unwrap().shape())
    };
    let small = convolved(Conv2d(flat, none).into(), &[n, h, w, c], &[out, p, q, c]);
    let small_3d = convolved(Conv3d(deep, none).into(), &volumes, &[2, p, q, c, out]);
    let [adj_x, adj_y, keep_dims, align_corners] = [(); 4].map(|()| flag(s));
    let matrix = |batch: &[i64], [rows, columns]: [i64; 2], swap| {
        real(&[batch, &if swap { [columns, rows] } else { [rows, columns] }].concat())
    };
    let sampling = Sampling { align_corners, half_pixel_centers: !align_corners && flag(s) };
    let kind = pick(s, &[Pooling::Max, Pooling::Average]);
    vec![
        case(Conv2d(window(s), none), [images(), real(&[out, p, q, depth]), real(&[out])]),
        case(DepthwiseConv2d(window(s), none), [images(), real(&[1, p, q, c * each])]),
        case(Conv3d(window(s), none), [real(&volumes), real(&[2, p, q, depth, out]), real(&[out])]),
        case(
            TransposeConv2d(flat, none),
            [ints(&[n, h, w, c]), real(&[c, p, q, out]), small, real(&[c])],
        ),
        case(TransposeConv3d(deep), [ints(&volumes), real(&[2, p, q, c, out]), small_3d]),
        case(Pool { kind, size: [p, q], window: flat, activation: none }, [images()]),
        case(
            FullyConnected { keep_dims, activation: none },
            [real(&[n, p, h]), real(&[w, h]), real(&[w])],
        ),
        case(FullyConnected { keep_dims, activation: none }, [real(&[p, h]), real(&[w, h])]),
        case(
            BatchMatMul { adj_x, adj_y },
            [matrix(&[n, 1], [h, p], adj_x), matrix(&[q], [p, w], adj_y)],
        ),
        case(ResizeBilinear(sampling), [images(), ints(&sizes::<2>(s, 1, 14))]),
        case(ResizeNearest(sampling), [images(), ints(&sizes::<2>(s, 1, 14))]),
        case(pick(s, &[Normalize::Softmax, Normalize::LogSoftmax, Normalize::L2]), [images()]),
        case(
            Normalize::LocalResponse { radius: 1, bias: 1.0, alpha: 1.0, beta: 0.5 },
            [real(&[n, 2, 2, h])],
        ),
        case(Rfft2d, [real(&[n, p, h]), ints(&[2, 8])]),
        case(DenseImageWarp, [images(), real(&[n, h, w, 2])]),
        case(
            MaxUnpooling { padding: Padding::Valid, size: [2; 2], strides: [2; 2] },
            [images(), indices(s, &[n, h, w, c], h * w)],
        ),
    ]
}

fn recurrent(s: &mut Seeded) -> Vec<Case> {
    let ([a, b, features, units], steps) =
        (sizes(s, 1, 4), pick(s, &[Steps::TimeMajor, Steps::BatchMajor]));
    let (activation, rows) = (Activation::Tanh, pick(s, &[1, [a, b][steps.batch_axis()]]));
    let [x, matrix, square, bias, state] =
        [&[a, b, features][..], &[units, features], &[units, units], &[units], &[rows, units]]
            .map(real);
    let mut operands = vec![None; Lstm::NORMS.end];
    for (slots, tensor) in [
        (0..1, &x),
        (Lstm::INPUT_WEIGHTS, &matrix),
        (Lstm::RECURRENT_WEIGHTS, &square),
        (Lstm::BIASES, &bias),
        (Lstm::OUTPUT_STATE..Lstm::CELL_STATE + 1, &state),
    ] {
        operands[slots].fill(Some(tensor.clone()));
    }
    let (lstm, rnn) =
        (Lstm { steps, activation, cell_clip: 0.0, quants: None }, Rnn { steps, activation });
    let simple = [x, matrix.clone(), square.clone(), bias.clone(), state];
    vec![
        Case(lstm.into(), operands.clone()),
        Case(Recurrent { kernel: lstm, app_resets: false }.into(), operands),
        case(rnn, simple.clone()),
        case(Recurrent { kernel: rnn, app_resets: false }, simple),
        case(
            Rnn { steps: Steps::One, activation },
            [real(&[a, features]), matrix.clone(), square, bias.clone(), real(&[a, units])],
        ),
        case(
            Svdf { rank: 1, activation },
            [real(&[a, features]), matrix, real(&[units, b]), bias, real(&[a, units * b])],
        ),
    ]
}

fn moves(s: &mut Seeded) -> Vec<Case> {
    let (shape @ [a, b, c], axis) = (sizes(s, 2, 5), s.below(3) as usize);
    let (x, at) = (|| real(&shape), || int(axis as i64));
    let (mut doubled, mut resized) = (shape, shape);
    (doubled[axis], resized[axis]) = (2 * shape[axis], 1 + s.below(3));
    let shapes: [&[i64]; 7] = [
        &[a, b, c],
        &[a * b, c],
        &[a, b * c],
        &[a * b * c],
        &[c, b, a],
        &[a, 1, c, b],
        &[1, b, a, c, 1],
    ];
    let slice = StridedSlice {
        begin_mask: s.below(8) as i32,
        end_mask: s.below(8) as i32,
        shrink_mask: s.below(4) as i32,
    };
    let bounds =
        [sizes::<3>(s, -2, 1), sizes(s, -5, 5), [(); 3].map(|()| pick(s, &[-2, -1, 1, 1, 2]))];
    let (block, [corner, margin]) = (2, sizes(s, 0, 1));
    vec![
        case(Reshape, [real(pick(s, &shapes)), ints(pick(s, &shapes))]),
        case(Reshape, [real(pick(s, &shapes)), ints(pick(s, &shapes))]),
        case(Transpose, [x(), ints(pick(s, &[&[1, 2, 0], &[2, 0, 1], &[0, 2, 1]]))]),
        case(Reverse, [x(), ints(&[axis as i64])]),
        case(ReverseSequence { seq_dim: 2, batch_dim: 0 }, [x(), indices(s, &[a], c + 1)]),
        case(slice, [x(), ints(&bounds[0]), ints(&bounds[1]), ints(&bounds[2])]),
        case(Slice, [x(), ints(&sizes::<3>(s, 0, 1)), ints(&[-1, 1, c - 1])]),
        case(DynamicUpdateSlice, [x(), real(&[a, 1, c - 1]), ints(&sizes::<3>(s, -1, 4))]),
        case(WriteRows { lengthens: true }, [x(), real(&[1, b + margin, c]), int(s.below(a + 2))]),
        case(Pad, [x(), pairs(&sizes::<6>(s, 0, 2)), real(&[])]),
        case(
            MirrorPad { symmetric: flag(s) },
            [real(&[a + 2, b + 2]), pairs(&sizes::<4>(s, 0, 3))],
        ),
        case(Concat { axis }, [x(), real(&resized), real(&doubled)]),
        case(Pack { axis }, [x(), x()]),
        case(Unpack { axis, count: shape[axis] as usize }, [x()]),
        case(Split { count: 2 }, [at(), real(&doubled)]),
        case(SplitV { count: 3 }, [real(&doubled), ints(&[1, -1, 2]), at()]),
        case(Tile, [x(), ints(&sizes::<3>(s, 1, 2))]),
        case(SpaceToDepth { block }, [real(&[2, a * block, b * block, c])]),
        case(DepthToSpace { block }, [real(&[2, a, b, 2 * block * block])]),
        case(SpaceToBatch, [real(&[a, 2 * b, c]), ints(&[block]), pairs(&[corner, 2 - corner])]),
        case(BatchToSpace, [real(&[2 * a, b, c]), ints(&[block]), pairs(&[corner, margin])]),
        case(MatrixDiag, [x()]),
        case(MatrixSetDiag, [x(), real(&[a, b.min(c)])]),
    ]
}

fn searches(s: &mut Seeded) -> Vec<Case> {
    let (shape @ [a, b, c], axis) = (sizes(s, 2, 5), s.below(3) as usize);
    let (x, at) = (|| real(&shape), || int(axis as i64));
    let (batch_dims, kind) =
        (usize::from(axis > 0 && flag(s)), pick(s, &[Reduction::Sum, Reduction::Max]));
    vec![
        case(Reduce { kind, keep_dims: flag(s) }, [x(), ints(&sizes::<2>(s, -3, 2))]),
        case(ArgExtreme { largest: true, dtype: I32 }, [x(), at()]),
        case(Cumsum { exclusive: flag(s), reverse: flag(s) }, [x(), at()]),
        case(TopK, [x(), int(2)]),
        case(Gather { axis, batch_dims }, [x(), indices(s, &[a, 3], shape[axis])]),
        case(GatherNd, [x(), indices(s, &[3, 2, 1 + batch_dims as i64], 2)]),
        case(EmbeddingLookup, [indices(s, &[4], a), real(&[a, b])]),
        case(OneHot { axis }, [indices(s, &[a, b], c), int(c), real(&[]), floats(&[], &[2.0])]),
        case(ScatterNd, [indices(s, &[4, 1], a), real(&[4, b, c]), ints(&shape)]),
        case(SparseToDense, [indices(s, &[b], a), ints(&[a]), real(&[b]), real(&[])]),
        case(UnsortedSegment(kind), [x(), indices(s, &[a], 3), int(3)]),
        case(CountUp, [int(0), int(a), int(1)]),
    ]
}

/// Each operator at least once, with sizes and options that differ from call to call.
pub fn draw(s: &mut Seeded) -> Vec<Case> {
    [elementwise, layers, recurrent, moves, searches]
        .into_iter()
        .flat_map(|family| family(s))
        .collect()
}
