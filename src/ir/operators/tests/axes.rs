//! The part of the operands that an axis map names is enough to compute that part of the result.

use std::ops::Range;

use crate::ir::DType::{Bool, F32, I8, I16, I32, U8};
use crate::ir::operators::*;
use crate::ir::tensor::Stride;
use crate::ir::testing::{floats, random};
use crate::ir::{
    AxisMap, Constants, Dim, Fact, Op, Operands, QuantParams, Role, Sampling, Tensor, Value, Work,
};
use crate::support::seeded::Seeded;

/// An operator with its operands.
struct Case(Op, Vec<Option<Tensor>>);

fn case<const N: usize>(op: impl Into<Op>, operands: [Tensor; N]) -> Case {
    Case(op.into(), operands.map(Some).into())
}

fn real(shape: &[i64]) -> Tensor {
    random(shape, shape.iter().fold(1, |seed, &size| seed * 31 + size as u64))
}

fn ints(elements: &[i64]) -> Tensor {
    Tensor::from_i32s(&[elements.len() as i64], elements)
}

fn int(element: i64) -> Tensor {
    Tensor::from_i32s(&[], &[element])
}

fn pairs(elements: &[i64]) -> Tensor {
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

fn flag(s: &mut Seeded) -> bool {
    s.below(2) == 1
}

fn sizes<const N: usize>(s: &mut Seeded, least: i64, most: i64) -> [i64; N] {
    std::array::from_fn(|_| least + s.below(most - least + 1))
}

fn elementwise(s: &mut Seeded) -> Vec<Case> {
    let [a, b, c] = sizes(s, 1, 4);
    let (x, levels) = (|| real(&[a, b, c]), [-128.0, 127.0]);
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
        case(FakeQuant { levels, divides: true }, [x(), low.clone(), high.clone()]),
        case(SymmetricFakeQuant { levels, clamps: true, half_up: true }, [x(), low, high]),
        case(Quantize(quant), [x()]),
        case(Dequantize, [x()]),
        case(Levels(quant), [x()]),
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

impl Case {
    /// The operands and the results. With `hides`, the axes of data that it picks are dynamic.
    fn facts(&self, hides: &mut dyn FnMut() -> bool) -> Option<(Vec<Fact>, Vec<Value>, Vec<Fact>)> {
        let (mut pool, mut values) = (Vec::new(), Vec::new());
        for (slot, tensor) in self.1.iter().enumerate() {
            values.push(tensor.as_ref().map_or(Value::ABSENT, |_| Value::at(pool.len())));
            pool.extend(tensor.clone().map(Fact::constant));
            if let Some(fact) = pool.last_mut().filter(|_| tensor.is_some() && self.varies(slot)) {
                *fact = fact.without_value();
                let dims = fact
                    .shape
                    .iter_mut()
                    .flatten()
                    .filter(|_| self.0.role(slot) == Role::Data && hides());
                dims.for_each(|dim| *dim = Dim::new_symbol());
            }
        }
        let results = self.0.infer(Operands::new(&pool, &values)).ok()?;
        Some((pool, values, results))
    }

    fn maps(&self, hides: &mut dyn FnMut() -> bool) -> Option<Vec<AxisMap>> {
        let (pool, values, results) = self.facts(hides)?;
        Some(self.0.axis_maps(Operands::new(&pool, &values), &results))
    }

    /// Whether the operand's elements are unknown to the map. An axis or a corner is a constant.
    fn varies(&self, slot: usize) -> bool {
        let names_place =
            self.0.is::<Cumsum>() || self.0.is::<Reverse>() || self.0.is::<DynamicUpdateSlice>();
        !matches!((self.0.role(slot), names_place), (Role::Sizes, _) | (Role::Index, true))
    }

    fn eval(&self, operands: Vec<Option<Tensor>>) -> Vec<Tensor> {
        self.0
            .eval(operands, &mut Constants)
            .unwrap_or_else(|error| panic!("{:?}: {error:?}", self.0))
    }
}

/// The same tensor within the box, and others of its elements outside.
fn scrambled(s: &mut Seeded, x: &Tensor, kept: &[Range<i64>]) -> Tensor {
    let is_kept = |at: i64| {
        let inner = |axis: usize| x.shape()[axis + 1..].iter().product::<i64>();
        (0..kept.len()).all(|axis| kept[axis].contains(&(at / inner(axis) % x.shape()[axis])))
    };
    let place =
        |at| if is_kept(at) { at } else { (at + 1 + s.below(x.len() - 1)) % x.len() } as usize;
    x.take(x.shape(), (0..x.len()).map(place)).unwrap()
}

#[test]
fn the_named_part_of_the_operands_is_enough() {
    let s = &mut Seeded(1);
    for round in 0..40 {
        for case in [elementwise, layers, recurrent, moves, searches]
            .into_iter()
            .flat_map(|draw| draw(s))
            .collect::<Vec<_>>()
        {
            let Case(op, operands) = &case;
            // Some operators refuse some dynamic dimensions.
            let maps =
                case.maps(&mut || round % 2 == 1 && flag(s)).or_else(|| case.maps(&mut || false));
            let (maps, results) = (
                maps.unwrap_or_else(|| panic!("{op:?} of {operands:?}")),
                case.eval(operands.clone()),
            );
            assert!(!maps.is_empty(), "{op:?} has no map");
            for (number, (map, whole)) in
                maps.iter().zip(&results).enumerate().filter(|(_, (_, y))| y.len() > 0)
            {
                let part = Vec::from_iter(whole.shape().iter().map(|&size| {
                    let start = s.below(size);
                    start..start + 1 + s.below(size - start)
                }));
                let changed = operands.iter().enumerate().map(|(slot, x)| {
                    let x = x.as_ref()?;
                    let needed = map.needed(slot, &part, x.shape(), whole.shape());
                    Some(if case.varies(slot) { scrambled(s, x, &needed) } else { x.clone() })
                });
                let found = &case.eval(changed.collect())[number];
                let cuts = Vec::from_iter(part.iter().map(|r| Stride {
                    start: r.start,
                    count: r.end - r.start,
                    step: 1,
                }));
                let [found, wanted] =
                    [found, whole].map(|y| y.slice(&cuts).unwrap().bytes().unwrap());
                assert!(
                    found == wanted,
                    "{part:?} of result {number} of {op:?} on {operands:?} by {map:?}"
                );
            }
        }
    }
}

/// A map that named everything would pass the test above.
#[test]
fn maps_name_no_more_than_is_read() {
    let same = Window { padding: Padding::Same, strides: [2, 1], dilations: [1, 2] };
    let (images, none) = (|| real(&[2, 8, 8, 4]), Activation::None);
    let twice = Sampling { align_corners: false, half_pixel_centers: true };
    let spread = TransposeConv2d(Window { strides: [2; 2], ..Window::PLAIN }, none);
    let part = [1..2, 2..4, 3..4, 0..2];
    for (case, slot, wanted) in [
        (case(Conv2d(same, none), [images(), real(&[4, 3, 3, 2])]), 0, [1..2, 4..8, 1..6, 0..2]),
        (case(Conv2d(same, none), [images(), real(&[4, 3, 3, 2])]), 1, [0..2, 0..3, 0..3, 0..2]),
        (
            case(DepthwiseConv2d(Window::PLAIN, none), [images(), real(&[1, 3, 1, 8])]),
            0,
            [1..2, 2..6, 3..4, 0..1],
        ),
        (
            case(spread, [ints(&[2, 17, 16, 2]), real(&[2, 3, 2, 4]), images()]),
            2,
            [1..2, 0..2, 1..2, 0..4],
        ),
        (case(ResizeBilinear(twice), [images(), ints(&[16, 16])]), 0, [1..2, 0..3, 1..3, 0..2]),
        (case(ResizeNearest(twice), [images(), ints(&[16, 16])]), 0, [1..2, 1..2, 1..2, 0..2]),
        (case(Pad, [images(), pairs(&[0, 0, 3, 0, 1, 1, 0, 0])]), 0, [1..2, 0..1, 2..3, 0..2]),
        (case(Concat { axis: 3 }, [images(), images()]), 1, [1..2, 2..4, 3..4, 0..0]),
        (case(Transpose, [images(), ints(&[0, 3, 1, 2])]), 0, [1..2, 3..4, 0..2, 2..4]),
        (case(Reshape, [images(), ints(&[2, 32, 4, 2])]), 0, [1..2, 0..8, 0..8, 0..4]),
        (case(Reshape, [real(&[2, 2, 2, 8]), ints(&[2, 4, 4, 2])]), 0, [1..2, 1..2, 0..2, 6..8]),
        (
            case(Cumsum { exclusive: false, reverse: false }, [images(), int(1)]),
            0,
            [1..2, 0..4, 3..4, 0..2],
        ),
        (case(Normalize::Softmax, [images()]), 0, [1..2, 2..4, 3..4, 0..4]),
        (case(Binary::Add.plain(), [images(), real(&[2, 1, 1, 4])]), 1, [1..2, 0..1, 0..1, 0..2]),
    ] {
        let (map, result) = (&case.maps(&mut || false).unwrap()[0], &case.eval(case.1.clone())[0]);
        let operand = case.1[slot].as_ref().unwrap();
        assert_eq!(
            map.needed(slot, &part, operand.shape(), result.shape()),
            wanted,
            "{:?}",
            case.0
        );
    }
}

#[test]
fn work_is_counted() {
    let (images, none) = (|| real(&[2, 8, 8, 4]), Activation::None);
    let halving = Window { strides: [2; 2], ..Window::PLAIN };
    let rnn = Rnn { steps: Steps::BatchMajor, activation: Activation::Tanh };
    for (case, multiply_adds, steps) in [
        (case(Conv2d(Window::PLAIN, none), [images(), real(&[5, 3, 3, 4])]), 2 * 36 * 5 * 36, 0),
        (
            case(DepthwiseConv2d(Window::PLAIN, none), [images(), real(&[1, 3, 3, 4])]),
            2 * 36 * 4 * 9,
            0,
        ),
        (
            case(
                TransposeConv2d(halving, none),
                [ints(&[2, 16, 16, 3]), real(&[3, 2, 2, 4]), images()],
            ),
            512 * 12,
            0,
        ),
        (case(FullyConnected::PLAIN, [images(), real(&[7, 4])]), 512 * 7, 0),
        (case(BatchMatMul { adj_x: true, adj_y: false }, [images(), real(&[8, 5])]), 512 * 5, 0),
        (case(rnn, [&[2, 6, 4][..], &[3, 4], &[3, 3], &[3], &[2, 3]].map(real)), 12 * 21, 0),
        (
            case(
                Pool { kind: Pooling::Max, size: [2; 2], window: halving, activation: none },
                [images()],
            ),
            0,
            512,
        ),
        (
            case(Reduce { kind: Reduction::Mean, keep_dims: false }, [images(), ints(&[1, 2])]),
            0,
            512,
        ),
        (case(Binary::Add.plain(), [images(), real(&[4])]), 0, 512),
    ] {
        let (pool, values, results) = case.facts(&mut || false).unwrap();
        assert_eq!(
            case.0.work(Operands::new(&pool, &values), &results),
            Work { multiply_adds, steps },
            "{:?}",
            case.0
        );
    }
}
