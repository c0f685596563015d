//! Means, variances and normalizations that are spelled out.

use crate::ir::build::Arithmetic;
use crate::ir::operators::{Binary, Cast, Normalize, Reduce, Reduction, Unary};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Dim, Pending, Value, element_count};
use crate::passes::patterns::{Patterns, Product, both_orders, close, float_binary};
use crate::passes::readers::Readers;
use crate::support::diagnostic::Result;

/// The square of the least norm that [`Normalize::L2`] divides by.
const L2_EPSILON: f64 = Normalize::LEAST_NORM * Normalize::LEAST_NORM;

const MEAN: Reduce = Reduce { kind: Reduction::Mean, keep_dims: true };

/// ```text
/// sum(x) / n, where n counts what was summed  =>  MEAN(x)
/// ```
pub fn mean(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (Binary::Div, [sum, divisor]) = need!(float_binary(site)) else { return Ok(None) };
    let (&Reduce { kind: Reduction::Sum, keep_dims }, &[x, axes]) = need!(b.made_by(sum)) else {
        return Ok(None);
    };
    let (listed, sizes) = (need!(b.axes(axes)), need!(b.fact(x).shape.as_ref()));
    let summed = Vec::from_iter(
        (0..sizes.len()).filter(|axis| listed.contains(axis)).map(|axis| sizes[axis]),
    );
    require!(match (element_count(&summed), b.made_by::<Cast>(divisor)) {
        (Dim::Fixed(count), _) => count > 0 && b.is_number(divisor, count as f64),
        (count, Some((_, &[size]))) => b.rank(size) == 0 && b.elements(size) == Some(vec![count]),
        _ => false,
    });
    one(b.push(Reduce { keep_dims, ..MEAN }, &[x, axes]))
}

/// ```text
/// max(mean(x²) - mean(x)², 0)  =>  mean((x - mean(x))²)
/// ```
/// That takes fewer operators, and cancels no digits.
pub fn variance(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (Binary::Maximum, operands) = need!(float_binary(site)) else { return Ok(None) };
    let difference = need!(b.beside(operands, 0.0));
    let [of_squares, squared] = need!(b.operands_of(difference, Binary::Sub.plain()));
    let [squares, axes] = need!(b.operands_of(of_squares, MEAN));
    let [x, centre] = [squares, squared].map(|square| b.argument_of(square, Unary::Square));
    let (x, centre) = (need!(x), need!(centre));
    require!(b.operands_of(centre, MEAN) == Some([x, axes]));
    let deviations = b.binary(Binary::SquaredDifference, x, centre)?;
    one(b.push(MEAN, &[deviations, axes]))
}

/// ```text
/// x * rsqrt(max(sum(x²), 1e-12)), over the last axis  =>  L2_NORMALIZATION(x)
/// ```
/// Another epsilon gives other results near zero, so it stays as it is.
pub fn l2(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (orders, root) = match need!(float_binary(site)) {
        (Binary::Mul, operands) => (both_orders(operands), Unary::Rsqrt),
        (Binary::Div, operands) => ([operands; 2], Unary::Sqrt),
        _ => return Ok(None),
    };
    let x = need!(orders.into_iter().find_map(|[x, norm]| {
        let (sum, [low, high]) = b.clipped(b.argument_of(norm, root)?)?;
        let squares = over_last_axis(b, sum, Reduction::Sum)?;
        let squared = b.is_polynomial(squares, x, 1.0, [0.0, 0.0, 1.0, 0.0]);
        let same_shape = b.shape(squares) == b.shape(x);
        (squared && same_shape && close(low, L2_EPSILON) && high == f64::INFINITY).then_some(x)
    }));
    require!(b.fact(x).dims() == site.result().dims());
    one(b.emit(Normalize::L2, &[x], site.result().clone()))
}

/// ```text
/// e / sum(e), with e = exp(x - max(x)), over the last axis  =>  SOFTMAX(x)
/// ```
pub fn softmax(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (kind, [powers, sum]) = need!(float_binary(site));
    require!(kind == Binary::Div && over_last_axis(b, sum, Reduction::Sum) == Some(powers));
    let x = need!(before_shift(b, need!(b.argument_of(powers, Unary::Exp))));
    one(b.emit(Normalize::Softmax, &[x], site.result().clone()))
}

/// ```text
/// s - log(sum(exp(s))), with s = x - max(x), over the last axis  =>  LOG_SOFTMAX(x)
/// ```
pub fn log_softmax(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (kind, [shifted, logarithm]) = need!(float_binary(site));
    require!(kind == Binary::Sub);
    let powers =
        need!(over_last_axis(b, need!(b.argument_of(logarithm, Unary::Log)), Reduction::Sum));
    require!(b.argument_of(powers, Unary::Exp) == Some(shifted));
    one(b.push(Normalize::LogSoftmax, &[need!(before_shift(b, shifted))]))
}

/// The `x` of `x - max(x)`, over the last axis.
fn before_shift(b: &Builder, shifted: Value) -> Option<Value> {
    let [x, peak] = b.operands_of(shifted, Binary::Sub.plain())?;
    (over_last_axis(b, peak, Reduction::Max) == Some(x)).then_some(x)
}

/// The operand of a reduction that leaves 1 in place of the last axis.
fn over_last_axis(b: &Builder, value: Value, kind: Reduction) -> Option<Value> {
    let [x, axes] = b.operands_of(value, Reduce { kind, keep_dims: true })?;
    let rank = b.rank(x);
    (b.ints(axes)? == [rank as i64 - 1]).then_some(x)
}

/// ```text
/// x * k + (offset - mean(x) * k)  =>  (x - mean(x)) * k + offset
/// ```
/// Layer and group norms are written the first way, which makes one more full pass over `x`.
pub fn centre_first(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (kind, operands) = need!(float_binary(site));
    require!(kind == Binary::Add);
    let [x, mean, k, offset] =
        need!(both_orders(operands).into_iter().find_map(|[scaled, shift]| {
            let pair = b.exclusive(scaled).and(b.operands_of(scaled, Binary::Mul.plain()))?;
            let node = b.exclusive(shift)?;
            let (sign, orders) = match (&node.op, &node.inputs[..]) {
                (op, &[x, y]) if *op == Binary::Add.plain() => (-1.0, both_orders([x, y])),
                (op, &[x, y]) if *op == Binary::Sub.plain() => (1.0, [[x, y]; 2]),
                _ => return None,
            };
            orders.into_iter().find_map(|[offset, moved]| {
                let Product { coefficient, factors } = b.factors(moved);
                let factors = both_orders(factors.try_into().ok().filter(|_| coefficient == sign)?);
                let [mean, k] = factors
                    .into_iter()
                    .find(|&[mean, _]| b.operands_of::<2>(mean, MEAN).is_some())?;
                let [x, _] = both_orders(pair).into_iter().find(|&[_, other]| other == k)?;
                Some([x, mean, k, offset])
            })
        }));
    require!(b.fact(x).dims() == site.result().dims());
    let centred = b.sub(x, mean)?;
    let scaled = b.mul(centred, k)?;
    one(b.add(scaled, offset))
}
