//! Each graph is run before and after its faster form. `tests/backends/test_xnnpack.py` has the real runtime.

use super::in_time::delay_gathers;
use super::{FASTER_FORMS, takes};
use crate::backends::common::site::Site;
use crate::ir::build::*;
use crate::ir::operators::*;
use crate::ir::testing::{assert_same, count, graph, weights};
use crate::ir::{Builder, DType, Dim, Graph, Node, Rewrite, Value};
use crate::passes::optimize::{finish, optimize};
use crate::support::diagnostic::Result;
use crate::support::seeded::Seeded;

#[track_caller]
fn faster(before: &Graph, last: &'static [Rewrite]) -> Graph {
    let mut after = optimize(before.clone()).unwrap();
    [FASTER_FORMS.float_caches, FASTER_FORMS.always, last]
        .into_iter()
        .for_each(|forms| finish(&mut after, forms).unwrap());
    delay_gathers(&mut after).unwrap();
    assert_same(before, &after);
    after
}

fn in_floats(before: &Graph) -> Graph {
    faster(before, FASTER_FORMS.float_activations)
}

#[test]
fn any_chain_of_slices_is_one_copy() {
    for seed in 0..30 {
        let mut random = Seeded::new(seed);
        let before = graph([&[1 + seed as i64 % 2, 3, 2, 64, 4, 64]], |b, [mut x]| {
            for _ in 0..2 {
                let axis = b.shape(x).iter().skip(1).position(|size| !size.is(1)).unwrap() + 1;
                let size = b.shape(x)[axis].fixed().unwrap();
                let at = random.below(size);
                x = match random.below(3) {
                    0 => b.index_axis(x, axis, at - size)?,
                    1 => b.unpack(x, axis, size)?[at as usize],
                    _ => b.slice_axis(x, axis, at, Some(at + 1))?,
                };
            }
            Ok(x)
        });
        let after = in_floats(&before);
        assert_eq!((count::<GatherNd>(&after), after.nodes.len()), (1, 1), "seed {seed}");
    }
}

#[test]
fn a_vector_meets_a_matrix_where_that_lies() {
    for seed in 0..24 {
        let [is_left, adj_matrix, adj_vector] = [1, 2, 4].map(|bit| seed & bit != 0);
        let order = [[0, 1, 2, 3], [0, 2, 1, 3], [0, 2, 3, 1]][seed / 8];
        let stored = [2, 40, 6, 36];
        let [batch, heads, rows, columns] = order.map(|axis| stored[axis]);
        let mut vector = [batch, heads, 1, if is_left != adj_matrix { rows } else { columns }];
        vector.swap(2, 2 + usize::from(is_left == adj_vector));
        let before = graph([&stored, &vector], |b, [matrix, vector]| {
            let (matrix, vector) =
                (b.transpose(matrix, &order)?, b.with_scalar(Binary::Div, vector, 40.0)?);
            match is_left {
                true => b.matmul(vector, matrix, adj_vector, adj_matrix),
                false => b.matmul(matrix, vector, adj_matrix, adj_vector),
            }
        });
        let after = in_floats(&before);
        let reader =
            after.nodes.iter().find(|node| node.inputs.contains(&after.inputs[0])).unwrap();
        assert!(reader.op == Binary::Mul.plain(), "seed {seed}");
    }
}

#[test]
fn a_layer_is_copied_just_before_it_is_read() {
    let before =
        graph([&[1, 3, 2, 64, 4, 64], &[1, 1, 4, 64], &[]], |b, [cache, mut x, position]| {
            let (zero, position) = (b.int(0), b.cast(position, DType::I32)?);
            let corner = b.pack(&[zero, position, zero, zero], 0)?;
            let layers =
                Vec::from_iter((0..3).map(|at| {
                    b.index_axis(cache, 1, at).and_then(|both| b.index_axis(both, 1, 0))
                }));
            for layer in layers {
                x = b.unary(Unary::Tanh, x)?;
                let terms =
                    b.dynamic_update_slice(layer?, x, corner).and_then(|keys| b.mul(keys, x))?;
                x = b.reduce(Reduction::Mean, terms, &[1], true)?;
            }
            Ok(x)
        });
    let after = in_floats(&before);
    let steps = after.nodes.iter().filter(|node| node.op == GatherNd || node.op == Unary::Tanh);
    let is_waiting =
        steps.map(|node| node.op == GatherNd && after.fact(node.inputs[1]).tensor().is_none());
    assert_eq!(Vec::from_iter(is_waiting), [false, true].repeat(3));
}

#[test]
fn large_operators_get_forms_that_it_takes() {
    type Body = fn(&mut Builder, Value) -> Result<Value>;
    fn mirrored(b: &mut Builder, x: Value, symmetric: bool, border: [i64; 8]) -> Result<Value> {
        let border = b.int_vector(&border);
        let border = b.reshape_to(border, &[4, 2].map(Dim::Fixed))?;
        b.push(MirrorPad { symmetric }, &[x, border])
    }
    let cases: [(&[i64], Body); 9] = [
        (&[2, 3, 64, 130], |b, x| b.index_axis(x, 1, -1)),
        (&[64, 300], |b, x| {
            b.split(x, 1, &[100, 50, 150]).and_then(|parts| b.concat(&[parts[2], parts[0]], 1))
        }),
        (&[70, 3, 90], |b, x| b.unpack(x, 1, 3).and_then(|parts| b.sub(parts[2], parts[0]))),
        (&[70, 130, 2], |b, x| b.unpack(x, 2, 2).and_then(|parts| b.sub(parts[1], parts[0]))),
        (&[130, 130], |b, x| b.unary(Unary::Neg, x).and_then(|other| b.pack(&[x, other, x], 2))),
        (&[1, 40, 30, 16], |b, x| mirrored(b, x, false, [0, 0, 1, 7, 2, 0, 0, 0])),
        (&[1, 40, 30, 16], |b, x| mirrored(b, x, true, [0, 0, 0, 3, 6, 1, 0, 0])),
        (&[40, 1, 30], |b, x| {
            let sizes = b.int_vector(&[2, 40, 9, 30]);
            b.broadcast_to(x, sizes)
        }),
        (&[40, 500], |b, x| b.push(Normalize::LogSoftmax, &[x])),
    ];
    for (shape, body) in cases {
        let before = graph([shape], |b, [x]| body(b, x));
        let is_inside =
            |graph: &Graph| graph.nodes.iter().all(|node| takes(&Site::of(graph, node)));
        assert!(!is_inside(&before) && is_inside(&in_floats(&before)), "{before}");
    }
}

#[test]
fn an_integer_model_gets_its_softmax_on_the_left_and_no_squared_difference() {
    let before = graph([&[2, 100, 100], &[2, 100, 100]], |b, [values, scores]| {
        let shares = b.push(Normalize::Softmax, &[scores])?;
        let mixed = b.matmul(values, shares, true, true)?;
        b.binary(Binary::SquaredDifference, mixed, values)
    });
    let after = faster(&before, FASTER_FORMS.integers);
    let [softmax, product, ..] = &after.nodes[..] else { panic!() };
    assert_eq!(product.inputs[0], softmax.outputs[0]);
    assert!(after.nodes.iter().all(|node| node.op != Binary::SquaredDifference.plain()));
}

#[test]
fn a_part_of_an_updated_cache_is_read_from_the_first() {
    let (whole, mut bypassed) = ([3, 2, 1, 40, 2, 40], 0);
    for seed in 0..120 {
        let mut random = Seeded::new(seed);
        let before = graph([&whole, &[8]], |b, [mut cache, numbers]| {
            let numbers = b.with_scalar(Binary::Mul, numbers, 10.0)?;
            let numbers = b.cast(numbers, DType::I32).and_then(|it| b.unpack(it, 0, 8))?;
            for number in 0..3 {
                let mut at = |size| match random.below(10) {
                    0 => numbers[random.below(8) as usize],
                    1 => b.int(-1),
                    _ => b.int(random.below(size + 1)),
                };
                let mut corner = whole.map(&mut at);
                corner[3] = numbers[seed as usize % 8];
                let shape = [1 + random.below(4) / 3, 1, 1, 1 + random.below(3), 2, 40];
                let (new, corner) = (weights(b, &shape, number), b.pack(&corner, 0)?);
                let written = b.dynamic_update_slice(cache, new, corner)?;
                let flag = b.with_scalar(Binary::Less, numbers[random.below(8) as usize], 0.0)?;
                cache = if seed % 2 == 0 { written } else { b.select(flag, written, cache)? };
            }
            let (layer, kind) = (random.below(3), random.below(2));
            let both = b.slice_axis(cache, 0, layer, Some(layer + 1 + random.below(2)))?;
            let part = b.index_axis(both, 1, kind).and_then(|it| b.flatten(it))?;
            b.flatten(cache).and_then(|all| b.concat(&[part, all], 0))
        });
        let after = in_floats(&before);
        let is_whole = |node: &&Node| after.fact(node.outputs[0]).dims() == whole.map(Dim::Fixed);
        assert!(after.nodes.iter().filter(is_whole).all(|node| node.op == DynamicUpdateSlice));
        let reads_first = |node: &Node| {
            node.inputs[0] == after.inputs[0] && node.op != DynamicUpdateSlice && seed % 2 == 0
        };
        bypassed += usize::from(after.nodes.iter().any(reads_first));
    }
    assert!(bypassed > 10, "{bypassed}");
}

#[test]
fn a_squeeze_or_a_second_transpose_goes_ahead_of_an_update() {
    for is_transposed in [false, true] {
        let before = graph([&[1, 4, 70, 64], &[]], |b, [cache, position]| {
            let (zero, position) = (b.int(0), b.cast(position, DType::I32)?);
            let position = b.unary(Unary::Abs, position)?;
            if is_transposed {
                let (rows, new) =
                    (b.transpose(cache, &[2, 0, 1, 3])?, weights(b, &[2, 1, 3, 64], 1));
                let corner = b.pack(&[position, zero, position, zero], 0)?;
                b.dynamic_update_slice(rows, new, corner)
                    .and_then(|it| b.transpose(it, &[1, 2, 0, 3]))
            } else {
                let (new, corner) = (weights(b, &[1, 4, 1, 64], 1), b.pack(&[position; 4], 0)?);
                b.dynamic_update_slice(cache, new, corner).and_then(|it| b.index_axis(it, 0, 0))
            }
        });
        assert!(in_floats(&before).nodes.last().unwrap().op == DynamicUpdateSlice);
    }
}
