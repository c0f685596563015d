//! Reshapes and transposes. They are pushed bare, because the composing helpers merge some themselves.

use super::*;

const TO_LAST: [i64; 3] = [1, 2, 0];
const TO_FIRST: [i64; 3] = [2, 0, 1];

fn reshape(b: &mut Builder, x: Value, sizes: &[i64]) -> Result<Value> {
    let sizes = b.int_vector(sizes);
    b.push(Reshape, &[x, sizes])
}

fn transpose(b: &mut Builder, x: Value, order: &[i64]) -> Result<Value> {
    let order = b.int_vector(order);
    b.push(Transpose, &[x, order])
}

/// `body` sees a tensor `[2, 3, 4]` as `[3, 4, 2]`, and its result is transposed back.
fn between_transposes(body: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Graph {
    graph([&[2, 3, 4]], |b, [x]| {
        let y = transpose(b, x, &TO_LAST).and_then(|x| body(b, x))?;
        transpose(b, y, &TO_FIRST)
    })
}

#[test]
fn reshapes_merge_and_cancel() {
    let twice = |last: &[i64]| {
        graph([&[2, 6]], |b, [x]| reshape(b, x, &[3, 4]).and_then(|x| reshape(b, x, last)))
    };
    becomes(twice(&[6, 2]), list![Reshape]);
    becomes(twice(&[2, 6]), []);
    becomes(graph([&[FREE, 6]], |b, [x]| reshape(b, x, &[-1, 6])), []);
    stays(graph([&[FREE, 6]], |b, [x]| reshape(b, x, &[-1, 3])));
}

#[test]
fn transposes_merge_and_cancel() {
    becomes(between_transposes(|_, x| Ok(x)), []);
    becomes(between_transposes(|b, x| transpose(b, x, &[1, 0, 2])), list![Transpose]);
}

#[test]
fn a_tensordot_is_one_dense_layer() {
    let spelled = |input: &[i64], output: &[i64]| {
        graph([input], |b, [x]| {
            let (rows, matrix) = (reshape(b, x, &[6, 4])?, weights(b, &[5, 4], 1));
            let y = b.push(FullyConnected::PLAIN, &[rows, matrix])?;
            reshape(b, y, output)
        })
    };
    let flattening = FullyConnected { keep_dims: false, ..FullyConnected::PLAIN };
    becomes(spelled(&[2, 3, 4], &[2, 3, 5]), list![FullyConnected::PLAIN]);
    becomes(spelled(&[2, 3, 4], &[3, 2, 5]), list![flattening, Reshape]);
    stays(spelled(&[4, 6], &[2, 3, 5]));
}

#[test]
fn a_reduction_keeps_or_drops_its_own_axis() {
    let spelled = |keep_dims, sizes: &[i64]| {
        graph([&[2, 3, 4]], |b, [x]| {
            b.reduce(Reduction::Mean, x, &[1], keep_dims).and_then(|y| reshape(b, y, sizes))
        })
    };
    let mean = |keep_dims| Reduce { kind: Reduction::Mean, keep_dims };
    becomes(spelled(false, &[2, 1, 4]), list![mean(true)]);
    becomes(spelled(true, &[2, 4]), list![mean(false)]);
    stays(spelled(false, &[2, 4, 1]));
}

#[test]
fn a_matrix_product_transposes_its_operands_and_its_result() {
    let product = |adj_x, adj_y| BatchMatMul { adj_x, adj_y };
    let spelled = |transposed: usize, order: &[i64]| {
        graph([&[3, 3, 3]; 2], |b, mut x| {
            x[transposed] = transpose(b, x[transposed], order)?;
            b.push(product(false, false), &x)
        })
    };
    becomes(spelled(0, &[0, 2, 1]), list![product(true, false)]);
    becomes(spelled(1, &[0, 2, 1]), list![product(false, true)]);
    stays(spelled(1, &[1, 0, 2]));

    let of_result = |order: &[i64]| {
        graph([&[2, 3, 4], &[2, 5, 4]], |b, x| {
            b.push(product(false, true), &x).and_then(|y| transpose(b, y, order))
        })
    };
    becomes(of_result(&[0, 2, 1]), list![product(false, true)]);
    stays(of_result(&[2, 1, 0]));
}

#[test]
fn transposes_meet_across_elementwise_operators() {
    let swish =
        between_transposes(|b, x| b.unary(Unary::Logistic, x).and_then(|gate| b.mul(x, gate)));
    becomes(swish, list![Unary::Logistic, Binary::Mul.plain()]);
    let shifted = between_transposes(|b, x| {
        let shift = weights(b, &[4, 2], 1);
        b.sub(shift, x)
    });
    becomes(shifted, list![Binary::Sub.plain()]);
    stays(between_transposes(|b, x| b.push(Normalize::Softmax, &[x])));
}

#[test]
fn transposes_meet_across_operators_with_axes() {
    becomes(between_transposes(|b, x| b.pad(x, &[[1, 0], [0, 2], [3, 1]], None)), list![Pad]);
    let summed = between_transposes(|b, x| b.reduce(Reduction::Sum, x, &[1], true));
    becomes(summed, list![Reduce { kind: Reduction::Sum, keep_dims: true }]);
    let joined = |second: &[i64]| {
        graph([&[3, 3, 3]; 2], |b, [x, y]| {
            let parts = [transpose(b, x, &TO_LAST)?, transpose(b, y, second)?];
            b.push(Concat { axis: 2 }, &parts).and_then(|z| transpose(b, z, &TO_FIRST))
        })
    };
    becomes(joined(&TO_LAST), list![Concat { axis: 0 }]);
    stays(joined(&[0, 2, 1]));
}

#[test]
fn a_reduction_that_drops_an_axis_renumbers_the_transpose() {
    let spelled = |axis| {
        graph([&[2, 3, 4]], |b, [x]| {
            transpose(b, x, &TO_LAST).and_then(|x| b.reduce(Reduction::Max, x, &[axis], false))
        })
    };
    let max = Reduce { kind: Reduction::Max, keep_dims: false };
    becomes(spelled(0), list![max, Transpose]);
    becomes(spelled(2), list![max]);
}

#[test]
fn a_move_stays_if_sinking_it_would_take_another() {
    stays(graph([&[2, 3], &[3, 2]], |b, [x, y]| {
        transpose(b, x, &[1, 0]).and_then(|x| b.add(x, y))
    }));
    stays(graph([&[2, 6]], |b, [x]| {
        let (x, by_column) = (reshape(b, x, &[4, 3])?, weights(b, &[3], 1));
        b.mul(x, by_column)
    }));
    stays(typed_graph([fact(DType::F32, &[2, 3])], |b, [x]| {
        let moved = transpose(b, x, &[1, 0])?;
        Ok(vec![moved, b.unary(Unary::Tanh, moved)?])
    }));
}
