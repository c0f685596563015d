use super::*;

const DENSE: FullyConnected = FullyConnected::PLAIN;
const VALID: Window<2> = Window { padding: Padding::Valid, strides: [1; 2], dilations: [1; 2] };

/// From 6 features to 4.
fn dense(b: &mut Builder, x: Value) -> Result<Value> {
    let (matrix, bias) = (weights(b, &[4, 6], 1), weights(b, &[4], 2));
    b.push(DENSE, &[x, matrix, bias])
}

/// A window of 3 by 3, from 2 channels to 4.
fn conv(b: &mut Builder, x: Value, window: Window<2>) -> Result<Value> {
    let filter = weights(b, &[4, 3, 3, 2], 1);
    b.push(Conv2d(window, Activation::None), &[x, filter])
}

fn after_dense(body: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Graph {
    graph([&[4, 6]], |b, [x]| dense(b, x).and_then(|y| body(b, y)))
}

#[test]
fn each_layer_takes_over_a_constant_for_each_channel() {
    let layers: [(Op, &[i64]); 4] = [
        (DENSE.into(), &[4, 2]),
        (Conv2d(VALID, Activation::None).into(), &[4, 3, 3, 2]),
        (DepthwiseConv2d(VALID, Activation::None).into(), &[1, 3, 3, 4]),
        (TransposeConv2d(VALID, Activation::None).into(), &[4, 2, 2, 2]),
    ];
    for (layer, shape) in layers {
        for kind in [Binary::Add, Binary::Sub, Binary::Mul, Binary::Div] {
            for has_bias in [false, true] {
                let spelled = graph([&[1, 4, 4, 2]], |b, [x]| {
                    let filter = weights(b, shape, 1);
                    let mut operands = match layer.is::<TransposeConv2d>() {
                        true => vec![b.int_vector(&[1, 5, 5, 4]), filter, x],
                        false => vec![x, filter],
                    };
                    operands.extend(has_bias.then(|| weights(b, &[4], 2)));
                    let y = b.push(layer.clone(), &operands)?;
                    let constant = b.constant(floats(&[4], &[0.5, -2.0, 3.0, 1.25]));
                    b.binary(kind, y, constant)
                });
                becomes(spelled, [layer.clone()]);
            }
        }
    }
}

#[test]
fn other_constants_stay_outside_a_layer() {
    stays(after_dense(|b, y| {
        let by_row = weights(b, &[4, 1], 3);
        b.mul(y, by_row)
    }));
    stays(after_dense(|b, y| {
        let minuend = weights(b, &[4], 3);
        b.sub(minuend, y)
    }));
    stays(after_dense(|b, y| {
        let with_zero = b.constant(floats(&[4], &[1.0, 0.0, 2.0, 3.0]));
        b.div(y, with_zero)
    }));
}

#[test]
fn nothing_is_folded_past_an_activation() {
    let spelled = after_dense(|b, y| {
        let y = b.unary(Unary::Relu, y)?;
        b.with_scalar(Binary::Mul, y, -2.0)
    });
    let rectified = FullyConnected { activation: Activation::Relu, ..DENSE };
    becomes(spelled, list![rectified, Binary::Mul.plain()]);
}

#[test]
fn a_layer_with_another_reader_stays() {
    stays(typed_graph([fact(DType::F32, &[4, 6])], |b, [x]| {
        let y = dense(b, x)?;
        Ok(vec![b.with_scalar(Binary::Mul, y, 2.0)?, b.unary(Unary::Relu, y)?])
    }));
}

#[test]
fn large_shared_weights_are_not_duplicated() {
    let spelled = |units| {
        typed_graph([fact(DType::F32, &[2, 8]), fact(DType::F32, &[2, 8])], |b, [x, other]| {
            let matrix = weights(b, &[units, 8], 1);
            let y = b.push(DENSE, &[x, matrix])?;
            Ok(vec![b.with_scalar(Binary::Mul, y, 3.0)?, b.push(DENSE, &[other, matrix])?])
        })
    };
    becomes(spelled(4), list![DENSE, DENSE]);
    stays(spelled(200));
}

#[test]
fn a_moderate_factor_before_a_layer_goes_into_its_weights() {
    let spelled = |factor| {
        graph([&[4, 6]], |b, [x]| {
            let factor = b.constant(factor);
            b.mul(x, factor).and_then(|x| dense(b, x))
        })
    };
    becomes(spelled(floats(&[], &[0.3])), list![DENSE]);
    stays(spelled(floats(&[], &[1e-6])));
    stays(spelled(random(&[6], 3)));
}

#[test]
fn the_scale_of_attention_goes_into_the_query() {
    let spelled = |factor| {
        graph([&[3, 6], &[2, 2, 5]], |b, [x, keys]| {
            let query = dense(b, x)?;
            let heads = b.reshape_to(query, &shape_of(&[3, 2, 2]))?;
            let heads = b.transpose(heads, &[1, 0, 2])?;
            let scores = b.matmul(heads, keys, false, false)?;
            b.with_scalar(Binary::Mul, scores, factor)
        })
    };
    let product = BatchMatMul { adj_x: false, adj_y: false };
    becomes(spelled(0.125), list![DENSE, Reshape, Transpose, product]);
    stays(spelled(1e-6));
}

#[test]
fn layers_and_arithmetic_apply_a_clip() {
    let clipped = after_dense(|b, y| {
        let y = b.unary(Unary::Relu, y)?;
        b.with_scalar(Binary::Minimum, y, 6.0)
    });
    becomes(clipped, list![FullyConnected { activation: Activation::Relu6, ..DENSE }]);
    stays(after_dense(|b, y| b.unary(Unary::Tanh, y)));

    let rectified = |kind| {
        graph([&[9], &[9]], |b, [x, y]| b.binary(kind, x, y).and_then(|z| b.unary(Unary::Relu, z)))
    };
    becomes(rectified(Binary::Add), list![Pairwise(Binary::Add, Activation::Relu)]);
    stays(rectified(Binary::Minimum));
}

#[test]
fn a_pad_becomes_same_padding_if_it_starts_at_the_same_place() {
    let window = |stride| Window { strides: [stride; 2], ..VALID };
    let spelled = |size, stride, margins| {
        graph([&[1, size, size, 2]], |b, [x]| {
            let padded = b.pad(x, &[[0, 0], margins, margins, [0, 0]], None)?;
            conv(b, padded, window(stride))
        })
    };
    let same =
        |stride| Conv2d(Window { padding: Padding::Same, ..window(stride) }, Activation::None);
    becomes(spelled(6, 1, [1, 1]), list![same(1)]);
    becomes(spelled(FREE, 1, [1, 1]), list![same(1)]);
    becomes(spelled(6, 2, [0, 1]), list![same(2)]);
    becomes(spelled(7, 2, [1, 1]), list![same(2)]);
    stays(spelled(6, 2, [1, 1]));
    stays(spelled(6, 1, [1, 2]));
    stays(spelled(FREE, 2, [1, 1]));
}

#[test]
fn a_convolution_of_subsampled_images_is_dilated() {
    let spelled = |added, cropped, window| {
        graph([&[1, 7, 7, 2]], |b, [x]| {
            let block = b.int_vector(&[2, 2]);
            let [added, cropped] = [added, cropped].map(|[before, after]: [i64; 2]| {
                b.constant(Tensor::from_i32s(&[2, 2], &[before, after, before, after]))
            });
            let batch = b.push(SpaceToBatch, &[x, block, added])?;
            let y = conv(b, batch, window)?;
            b.push(BatchToSpace, &[y, block, cropped])
        })
    };
    let dilated =
        |padding| Conv2d(Window { padding, dilations: [2; 2], ..VALID }, Activation::None);
    becomes(spelled([0, 1], [0, 1], VALID), list![dilated(Padding::Valid)]);
    becomes(spelled([2, 3], [0, 1], VALID), list![dilated(Padding::Same)]);
    stays(spelled([0, 1], [1, 1], VALID));
    stays(spelled([2, 3], [0, 1], Window { strides: [2; 2], ..VALID }));
}
