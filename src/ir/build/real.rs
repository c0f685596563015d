//! Elementwise operators on anything but complex numbers, which leave out what changes nothing. The helpers
//! for sizes and for complex numbers are made of these.

use easy_ext::ext;

use super::weights::ComputedWeights;
use crate::ir::operators::{
    Binary, Bitcast, BroadcastTo, Cast, Fill, Pack, Select, Unary, broadcast_shape,
};
use crate::ir::{Builder, DType, Dim, Op, Role, Shape, Tensor, Value, fixed_dims};
use crate::support::diagnostic::{Result, ensure, error};

#[ext(Reals)]
pub impl Builder {
    /// Only a function that gives a real result may have a complex operand.
    fn real_unary(&mut self, kind: Unary, x: Value) -> Result<Value> {
        if !matches!(kind, Unary::Real | Unary::Imag) {
            return self.push(kind, &[x]);
        }
        let real = if self.dtype(x) == DType::C64 { DType::F32 } else { DType::F64 };
        let packed = self.operands_of(x, Bitcast { to: self.dtype(x) });
        let parts = packed.and_then(|[pairs]| self.operands_of(pairs, Pack { axis: self.rank(x) }));
        match parts
            .filter(|parts: &[Value; 2]| self.dtype(x).is_complex() && self.dtype(parts[0]) == real)
        {
            Some(parts) => Ok(parts[usize::from(kind == Unary::Imag)]),
            None => self.push(kind, &[x]),
        }
    }

    fn real_binary(&mut self, kind: Binary, x: Value, y: Value) -> Result<Value> {
        let [x, y] = self.with_weights_merged(x, y)?;
        one_dtype(self, &[x, y])?;
        let operands @ [x, y] = self.shrink_splats([x, y])?;
        let op = Op::from(kind.plain());
        let result = op.infer(self.facts(&operands))?.swap_remove(0);
        let elements = kind.of_sizes(self.fact(x), self.fact(y), result.dims());
        if let Some(operand) =
            self.unchanged_operand(kind, operands, result.dims(), elements.as_deref())
        {
            return Ok(operand);
        }
        // Sizes are never negative, which can settle a comparison.
        if let (true, Some(holds), Some(shape)) = (
            kind.is_comparison(),
            elements.as_deref().and_then(fixed_dims),
            fixed_dims(result.dims()),
        ) {
            return Ok(self.constant(Tensor::from_ints(DType::Bool, &shape, holds)?));
        }
        Ok(self.push_inferred(op, &operands, vec![result])?[0])
    }

    /// The operand that is also the result.
    fn unchanged_operand(
        &self,
        kind: Binary,
        [x, y]: [Value; 2],
        shape: &[Dim],
        elements: Option<&[Dim]>,
    ) -> Option<Value> {
        let is = |operand, value| self.is_number(operand, value);
        let keeps = |kept, other, on_left: bool| match (kind, neutral(kind)) {
            _ if kind.is_comparison() || self.fact(kept).dims() != shape => false,
            (Binary::And, _) if is(kept, 0.0) => true,
            (Binary::Or, _) if is(kept, 1.0) => true,
            (_, Some((value, commutes))) if (on_left || commutes) && is(other, value) => true,
            _ => elements.is_some() && elements == self.elements(kept).as_deref(),
        };
        keeps(x, y, true).then_some(x).or_else(|| keeps(y, x, false).then_some(y))
    }

    fn choose(&mut self, condition: Value, x: Value, y: Value) -> Result<Value> {
        let result = Op::from(Select).infer(self.facts(&[condition, x, y]))?.swap_remove(0);
        let chosen = self.uniform(condition).map(|holds| if holds == 0.0 { y } else { x });
        if let Some(chosen) = chosen.or((x == y).then_some(x))
            && self.fact(chosen).dims() == result.dims()
        {
            return Ok(chosen);
        }
        let operands = self.shrink_splats([condition, x, y])?;
        self.push(Select, &operands)
    }

    /// A complex operand loses its imaginary part.
    fn real_cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let from = self.dtype(x);
        if from == dtype {
            return Ok(x);
        }
        let numeric = from.size().is_some() && dtype.size().is_some();
        ensure!(numeric, UnsupportedUse, "cannot cast {from} to {dtype}");
        if from.is_complex() {
            return self.real_unary(Unary::Real, x).and_then(|real| self.real_cast(real, dtype));
        }
        match self.made_by::<Cast>(x) {
            Some((_, &[source])) if from.holds(self.dtype(source)) => self.real_cast(source, dtype),
            _ => self.push(Cast { to: dtype }, &[x]),
        }
    }

    fn reinterpret(&mut self, x: Value, dtype: DType) -> Result<Value> {
        match self.made_by::<Bitcast>(x) {
            _ if self.dtype(x) == dtype => Ok(x),
            Some((_, &[source]))
                if self.dtype(source) == dtype && self.rank(source) == self.rank(x) =>
            {
                Ok(source)
            }
            _ => self.push(Bitcast { to: dtype }, &[x]),
        }
    }

    /// Replaces each operand that only repeats a scalar by that scalar, if the others give the shape.
    fn shrink_splats<const N: usize>(&mut self, mut operands: [Value; N]) -> Result<[Value; N]> {
        let shape = common_shape(self, &operands)?;
        for index in 0..N {
            let Some(scalar) = self.repeated_scalar(operands[index])? else { continue };
            let mut shrunk = operands;
            shrunk[index] = scalar;
            if common_shape(self, &shrunk)? == shape {
                operands = shrunk;
            }
        }
        Ok(operands)
    }

    fn repeated_scalar(&mut self, x: Value) -> Result<Option<Value>> {
        if let Some(node) = self.producer(x) {
            let repeats = node.op == Fill || node.op == BroadcastTo;
            let source =
                node.op.slot(Role::Data).filter(|_| repeats).map(|slot| &node.inputs[slot]);
            return Ok(source.copied().filter(|&source| self.rank(source) == 0));
        }
        let Some(tensor) = self.tensor(x).filter(|_| self.rank(x) > 0) else { return Ok(None) };
        let element = match tensor.splat_element() {
            Some(element) => element.reshape(&[])?,
            None if tensor.is_in_memory() && repeats_first_element(tensor) => {
                tensor.take(&[], [0].into_iter())?
            }
            None => return Ok(None),
        };
        Ok(Some(self.constant(element)))
    }
}

pub fn common_shape(b: &Builder, operands: &[Value]) -> Result<Shape> {
    broadcast_shape(operands.iter().map(|&x| b.fact(x).dims()))
}

pub fn one_dtype(b: &Builder, operands: &[Value]) -> Result<DType> {
    let mut dtypes = operands.iter().map(|&operand| b.dtype(operand));
    let first = dtypes.next().ok_or_else(|| error!(InvalidModel, "takes at least 1 operand"))?;
    match dtypes.find(|&other| other != first) {
        Some(other) => Err(error!(InvalidModel, "operands have types {first} and {other}")),
        None => Ok(first),
    }
}

/// The operand that leaves the other as it is, and whether it does so on either side.
fn neutral(kind: Binary) -> Option<(f64, bool)> {
    match kind {
        Binary::Add | Binary::Or | Binary::BitwiseXor => Some((0.0, true)),
        Binary::Mul | Binary::And => Some((1.0, true)),
        Binary::Maximum => Some((f64::NEG_INFINITY, true)),
        Binary::Minimum => Some((f64::INFINITY, true)),
        Binary::Sub | Binary::RightShift => Some((0.0, false)),
        Binary::Div | Binary::Pow => Some((1.0, false)),
        _ => None,
    }
}

fn repeats_first_element(tensor: &Tensor) -> bool {
    let (Ok(bytes), Some(size)) = (tensor.bytes(), tensor.dtype().size()) else { return false };
    !bytes.is_empty() && bytes[size..] == bytes[..bytes.len() - size]
}
