use super::*;

#[test]
fn l2() {
    let spelled = |axis, epsilon| {
        graph([&[4, 4]], |b, [x]| {
            let squares = b.unary(Unary::Square, x)?;
            let sum = b.reduce(Reduction::Sum, squares, &[axis], true)?;
            let bounded = b.with_scalar(Binary::Maximum, sum, epsilon)?;
            let inverse = b.unary(Unary::Rsqrt, bounded)?;
            b.mul(x, inverse)
        })
    };
    becomes(spelled(1, 1e-12), list![Normalize::L2]);
    stays(spelled(0, 1e-12));
    stays(spelled(1, 1e-7));
}

#[test]
fn softmax() {
    let spelled = |peak_axis, sum_axis, keep_dims| {
        graph([&[4, 4]], |b, [x]| {
            let peak = b.reduce(Reduction::Max, x, &[peak_axis], true)?;
            let lowered = b.sub(x, peak)?;
            let powers = b.unary(Unary::Exp, lowered)?;
            let sum = b.reduce(Reduction::Sum, powers, &[sum_axis], keep_dims)?;
            b.div(powers, sum)
        })
    };
    becomes(spelled(1, 1, true), list![Normalize::Softmax]);
    stays(spelled(0, 1, true));
    stays(spelled(1, 0, true));
    stays(spelled(1, 1, false));
}

#[test]
fn a_layer_norm_centres_first() {
    let spelled = |combine, same_factor: bool| {
        graph([&[4, 6], &[4, 6], &[4, 6]], |b, [x, k, other]| {
            let mean = b.reduce(Reduction::Mean, x, &[1], true)?;
            let (scaled, moved) = (b.mul(x, k)?, b.mul(mean, if same_factor { k } else { other })?);
            let offset = weights(b, &[6], 1);
            let shift = b.binary(combine, offset, moved)?;
            b.add(scaled, shift)
        })
    };
    let [sub, mul, add] = [Binary::Sub, Binary::Mul, Binary::Add].map(Binary::plain);
    let mean = Reduce { kind: Reduction::Mean, keep_dims: true };
    becomes(spelled(Binary::Sub, true), list![mean, sub, mul, add]);
    stays(spelled(Binary::Add, true));
    stays(spelled(Binary::Sub, false));
}
