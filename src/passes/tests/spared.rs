//! Rewrites that spare work: each graph is run before and after.

use crate::ir::build::*;
use crate::ir::operators::*;
use crate::ir::testing::{FREE, assert_same, count, fact, graph, typed_graph, weights};
use crate::ir::{Builder, DType, Dim, Graph, Node, Rewrite, Value};
use crate::passes::optimize::{finish, low_rank_update, optimize, pointwise_first, sub_pixel};
use crate::support::diagnostic::Result;
use crate::support::seeded::Seeded;

fn optimized(before: &Graph) -> Graph {
    finished(before, &[pointwise_first, sub_pixel])
}

fn finished(before: &Graph, forms: &'static [Rewrite]) -> Graph {
    let mut after = optimize(before.clone()).unwrap();
    finish(&mut after, forms).unwrap();
    assert_same(before, &after);
    after
}

fn products(graph: &Graph) -> i64 {
    graph.nodes.iter().map(|node| graph.work(node).multiply_adds).sum()
}

/// Scaled so that the results stay near 1.
fn small(b: &mut Builder, shape: &[i64], seed: u64) -> Result<Value> {
    let all = weights(b, shape, seed);
    b.with_scalar(Binary::Div, all, shape[1..].iter().product::<i64>() as f64)
}

fn dense(b: &mut Builder, x: Value, units: i64, seed: u64) -> Result<Value> {
    let all = small(b, &[units, b.shape(x).pop().unwrap().fixed().unwrap()], seed)?;
    b.fully_connected(x, all, None)
}

fn convolve(
    b: &mut Builder,
    x: Value,
    [units, high, wide]: [i64; 3],
    window: Window<2>,
) -> Result<Value> {
    let (filter, bias) = (
        small(b, &[units, high, wide, b.shape(x)[3].fixed().unwrap()], 1)?,
        weights(b, &[units], 2),
    );
    b.push(Conv2d(window, Activation::Relu), &[x, filter, bias])
}

/// Attention, a residual sum and a norm.
fn attended(b: &mut Builder, x: Value) -> Result<Value> {
    let [queries, keys, values] = [1, 2, 3].map(|seed| dense(b, x, 8, seed).unwrap());
    let scores =
        b.matmul(queries, keys, false, true).and_then(|it| b.push(Normalize::Softmax, &[it]))?;
    let sum = b.matmul(scores, values, false, false).and_then(|mixed| b.add(x, mixed))?;
    b.reduce(Reduction::Mean, sum, &[2], true).and_then(|mean| b.sub(sum, mean))
}

fn layers_on_all_tokens(graph: &Graph, length: i64) -> usize {
    let is_whole = |node: &&Node| {
        graph.fact(node.outputs[0]).dims().iter().any(|size| size.fixed().unwrap_or(FREE) == length)
    };
    graph.nodes.iter().filter(|node| node.op.is::<FullyConnected>()).filter(is_whole).count()
}

const SAME: Window<2> = Window { padding: Padding::Same, ..Window::PLAIN };

#[test]
fn only_the_token_that_is_read_is_computed() {
    for (length, index) in [(9, -1), (9, 4), (FREE, -1), (FREE, 0), (FREE, 1)] {
        let before = graph([&[2, length, 8]], |b, [x]| {
            let logits = attended(b, x).and_then(|hidden| dense(b, hidden, 50, 4))?;
            b.index_axis(logits, 1, index)
        });
        assert_eq!(
            layers_on_all_tokens(&optimized(&before), length),
            2,
            "only keys and values are needed for every token"
        );
    }
}

#[test]
fn a_cropped_image_is_computed_from_what_it_needs() {
    for seed in 0..40 {
        let mut random = Seeded::new(seed);
        let before = graph([&[1, 40, 21, 2]], |b, [mut x]| {
            for stride in [1 + random.below(2), 1, 1] {
                let padding = [Padding::Same, Padding::Valid][random.below(2) as usize];
                let window =
                    Window { padding, strides: [stride, 1], dilations: [1, 1 + random.below(2)] };
                x = convolve(b, x, [3, 1 + random.below(3), 1 + random.below(3)], window)?;
            }
            let (start, end) = [(0, Some(3)), (5, Some(8)), (-3, None)][seed as usize % 3];
            b.slice_axis(x, 1, start, end)
                .and_then(|rows| b.slice_axis(rows, 2, seed as i64 % 2 * 4, None))
        });
        assert!(2 * products(&optimized(&before)) < products(&before), "seed {seed}");
    }
}

#[test]
fn heads_are_not_repeated_for_a_product() {
    for (length, is_left, transposes) in [(5, false, false), (FREE, false, true), (5, true, true)] {
        let before = graph([&[2, 6, 3, 4], &[2, 2, length, 4]], |b, [queries, keys]| {
            let (mut shape, counts) = (b.shape(keys), b.int_vector(&[1, 1, 3, 1, 1]));
            shape[1] = Dim::Fixed(6);
            let keys = b
                .expand_dims(keys, 2)
                .and_then(|it| b.tile(it, counts))
                .and_then(|it| b.reshape_to(it, &shape))?;
            let keys = b
                .swap_last_axes(keys, transposes)
                .and_then(|it| b.with_scalar(Binary::Mul, it, 0.5))?;
            if is_left {
                b.matmul(keys, queries, transposes, true)
            } else {
                b.matmul(queries, keys, false, !transposes)
            }
        });
        assert_eq!(count::<Tile>(&optimized(&before)), 0);
    }
}

#[test]
fn an_upsampling_joins_the_convolution_behind_it() {
    for (factors, taps) in [([2, 2], [3, 3]), ([3, 1], [5, 3]), ([2, 4], [1, 1]), ([4, 2], [3, 5])]
    {
        let before = graph([&[1, 12, 11, 32]], |b, [x]| {
            let size = b.int_vector(&[12 * factors[0], 11 * factors[1]]);
            let x = b.push(
                ResizeNearest(Sampling { align_corners: false, half_pixel_centers: true }),
                &[x, size],
            )?;
            convolve(b, x, [32, taps[0], taps[1]], SAME)
        });
        assert!(10 * products(&optimized(&before)) < 7 * products(&before), "{factors:?}");
    }
}

#[test]
fn a_stacked_cache_gets_one_update() {
    for order in [[0, 1], [1, 0]] {
        let before =
            graph([&[1, 3, 2, 7, 2, 4], &[1, 1, 2, 4], &[]], |b, [cache, new, position]| {
                let (zero, position) = (b.int(0), b.cast(position, DType::I32)?);
                let corner = b.pack(&[zero, position, zero, zero], 0)?;
                let layer = |layer: i64| {
                    let both = b.index_axis(cache, 1, layer)?;
                    let parts = order.map(|at| {
                        let (old, new) = (
                            b.index_axis(both, 1, at).unwrap(),
                            b.with_scalar(Binary::Add, new, (2 * layer + at) as f64).unwrap(),
                        );
                        b.dynamic_update_slice(old, new, corner).unwrap()
                    });
                    b.pack(&parts, 1)
                };
                let layers = (0..3).map(layer).collect::<Result<Vec<_>>>()?;
                b.pack(&layers, 1)
            });
        assert_eq!(count::<DynamicUpdateSlice>(&optimized(&before)) == 1, order == [0, 1]);
        let after = finished(&before, &[low_rank_update]);
        assert_eq!(count::<DynamicUpdateSlice>(&after), if order == [0, 1] { 1 } else { 6 });
        assert!(
            after.nodes.iter().all(|node| node.op != DynamicUpdateSlice
                || after.fact(node.outputs[0]).rank() == Some(4))
        );
    }
}

#[test]
fn only_the_tokens_that_a_tensor_picks_are_computed() {
    type Pick = fn(&mut Builder, Value, Value) -> Result<Value>;
    let cases: [(&[i64], &[i64], Pick); 6] = [
        (&[2, 9, 8], &[], |b, x, at| b.gather(x, at, 1, 0)),
        (&[2, FREE, 8], &[1], |b, x, at| b.gather(x, at, 1, 0)),
        (&[2, 9, 8], &[2, 2], |b, x, at| b.gather(x, at, 1, 0)),
        (&[2, 9, 8], &[2, 3], |b, x, at| b.gather(x, at, 1, 1)),
        (&[1, 9, 8], &[3], |b, x, at| {
            let zeros = b.int_vector(&[0; 3]);
            b.pack(&[zeros, at], 1).and_then(|places| b.gather_nd(x, places))
        }),
        (&[2, 9, 8], &[], |b, x, at| {
            let (zero, sizes) = (b.int(0), b.int_vector(&[2, 3, 50]));
            b.pack(&[zero, at, zero], 0).and_then(|corner| b.slice(x, corner, sizes))
        }),
    ];
    for (shape, indices, pick) in cases {
        let before =
            typed_graph([fact(DType::F32, shape), fact(DType::I32, indices)], |b, [x, at]| {
                let logits = attended(b, x).and_then(|hidden| dense(b, hidden, 50, 4))?;
                // The indices are known only after the layers have been listed.
                let at = b.with_scalar(Binary::Maximum, at, 1.0)?;
                Ok(vec![pick(b, logits, at)?])
            });
        assert_eq!(
            layers_on_all_tokens(&optimized(&before), shape[1]),
            2,
            "{shape:?} at {indices:?}"
        );
    }
}

#[test]
fn picks_stop_at_a_tensor_that_lacks_their_batch() {
    let before =
        typed_graph([fact(DType::F32, &[2, 9, 8]), fact(DType::I32, &[2, 1])], |b, [x, at]| {
            let (positions, x) = (weights(b, &[9, 8], 5), dense(b, x, 8, 1)?);
            let logits = b.add(x, positions).and_then(|sum| dense(b, sum, 50, 4))?;
            Ok(vec![b.gather(logits, at, 1, 1)?])
        });
    assert_eq!(layers_on_all_tokens(&optimized(&before), 9), 1);
}

#[test]
fn a_broadcast_follows_the_operators_that_read_it() {
    let before = graph([&[1, 1, 64], &[4, 100, 32]], |b, [x, other]| {
        let sizes = b.int_vector(&[4, 100, 64]);
        let y = b.broadcast_to(x, sizes).and_then(|all| b.unary(Unary::Tanh, all))?;
        dense(b, y, 32, 1).and_then(|y| b.mul(y, other))
    });
    let after = optimized(&before);
    assert_eq!(products(&after), 64 * 32);
    // Behind the layer it is too small to matter.
    assert!(count::<BroadcastTo>(&after) <= 1);
}

#[test]
fn cached_keys_are_neither_scaled_nor_transposed() {
    let before = graph([&[2, 3, 1, 4], &[2, 3, 50, 4]], |b, [query, keys]| {
        let keys = b.merge_leading(keys, 2).and_then(|keys| b.swap_last_axes(keys, true))?;
        let keys = b.reshape_to(keys, &[2, 3, 4, 50].map(Dim::Fixed))?;
        b.with_scalar(Binary::Mul, keys, 0.35).and_then(|keys| b.matmul(query, keys, false, false))
    });
    let after = optimized(&before);
    let product = after.nodes.iter().find(|node| node.op.is::<BatchMatMul>()).unwrap();
    assert_eq!(product.inputs[1], after.inputs[1]);
}
