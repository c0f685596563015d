//! Normalizations that TensorFlow spells out.

use super::arithmetic::{Product, both_orders, close};
use super::rewriter::{Rewriter, Site};
use crate::ir::Value;
use crate::ir::build::Arithmetic;
use crate::ir::operators::{Binary, Normalize, Reduce, Reduction, Unary};
use crate::ir::rule::{need, require};
use crate::support::diagnostic::Result;

/// The square of the least norm that [`Normalize::L2`] divides by.
const L2_EPSILON: f64 = Normalize::LEAST_NORM * Normalize::LEAST_NORM;

/// ```text
/// x * rsqrt(max(sum(x²), 1e-12)), over the last axis  =>  L2_NORMALIZATION(x)
/// ```
/// Another epsilon gives other results near zero, so it stays as it is.
pub fn l2(r: &mut Rewriter, site: &Site) -> Result<Option<Value>> {
    let (orders, root) = match need!(site.binary()) {
        (Binary::Mul, operands) => (both_orders(operands), Unary::Rsqrt),
        (Binary::Div, operands) => ([operands; 2], Unary::Sqrt),
        _ => return Ok(None),
    };
    let x = need!(orders.into_iter().find_map(|[x, norm]| {
        let (sum, [low, high]) = r.clipped(r.unary(norm, root)?)?;
        let squares = over_last_axis(r, sum, Reduction::Sum)?;
        let squared = r.is_polynomial(squares, x, 1.0, [0.0, 0.0, 1.0, 0.0]);
        let same_shape = r.b.shape(squares) == r.b.shape(x);
        (squared && same_shape && close(low, L2_EPSILON) && high == f64::INFINITY).then_some(x)
    }));
    require!(r.b.fact(x).dims() == site.result.dims());
    r.emit(Normalize::L2, &[x], site.result.clone()).map(Some)
}

/// ```text
/// e / sum(e), with e = exp(x - max(x)), over the last axis  =>  SOFTMAX(x)
/// ```
pub fn softmax(r: &mut Rewriter, site: &Site) -> Result<Option<Value>> {
    let (kind, [powers, sum]) = need!(site.binary());
    require!(kind == Binary::Div && over_last_axis(r, sum, Reduction::Sum) == Some(powers));
    let [x, peak] = need!(r.b.operands_of(need!(r.unary(powers, Unary::Exp)), Binary::Sub.plain()));
    require!(over_last_axis(r, peak, Reduction::Max) == Some(x));
    r.emit(Normalize::Softmax, &[x], site.result.clone()).map(Some)
}

/// The operand of a reduction that leaves 1 in place of the last axis.
fn over_last_axis(r: &Rewriter, value: Value, kind: Reduction) -> Option<Value> {
    let [x, axes] = r.b.operands_of(value, Reduce { kind, keep_dims: true })?;
    let rank = r.b.rank(x);
    (r.b.ints(axes)? == [rank as i64 - 1]).then_some(x)
}

/// ```text
/// x * k + (offset - mean(x) * k)  =>  (x - mean(x)) * k + offset
/// ```
/// Layer and group norms are written the first way, which makes one more full pass over `x`.
pub fn centre_first(r: &mut Rewriter, site: &Site) -> Result<Option<Value>> {
    let (kind, operands) = need!(site.binary());
    require!(kind == Binary::Add);
    let [x, mean, k, offset] =
        need!(both_orders(operands).into_iter().find_map(|[scaled, shift]| {
            let pair = r.exclusive(scaled).and(r.b.operands_of(scaled, Binary::Mul.plain()))?;
            let node = r.exclusive(shift)?;
            let (sign, orders) = match (&node.op, &node.inputs[..]) {
                (op, &[a, b]) if *op == Binary::Add.plain() => (-1.0, both_orders([a, b])),
                (op, &[a, b]) if *op == Binary::Sub.plain() => (1.0, [[a, b]; 2]),
                _ => return None,
            };
            orders.into_iter().find_map(|[offset, moved]| {
                let Product { coefficient, factors } = r.factors(moved);
                let factors = both_orders(factors.try_into().ok().filter(|_| coefficient == sign)?);
                let [mean, k] = factors.into_iter().find(|&[mean, _]| is_mean(r, mean))?;
                let [x, _] = both_orders(pair).into_iter().find(|&[_, other]| other == k)?;
                Some([x, mean, k, offset])
            })
        }));
    require!(r.b.fact(x).dims() == site.result.dims());
    let centred = r.b.sub(x, mean)?;
    let scaled = r.b.mul(centred, k)?;
    r.b.add(scaled, offset).map(Some)
}

fn is_mean(r: &Rewriter, value: Value) -> bool {
    r.b.operands_of::<2>(value, Reduce { kind: Reduction::Mean, keep_dims: true }).is_some()
}
