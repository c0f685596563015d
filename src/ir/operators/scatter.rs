//! Operators that write elements by index.

use super::broadcast::volume;
use super::gather::block_starts;
use crate::ir::DType::{BF16, Bool, F16, F32, F64, I8, I64, U8};
use crate::ir::operators::{Reduction, check_type, index_depth};
use crate::ir::{
    AxisMap, DType, Dim, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Reach, Run,
    Tensor, Work, may_equal, no_effect, operands,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::schema::BuiltinOperator as B;

/// Zeros, with each update added at its index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScatterNd;

operands!(ScatterNd { INDICES: Index, UPDATES: Data, SHAPE: Sizes });

impl Operator for ScatterNd {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [indices, updates, shape] = x.first();
        let summable = updates.dtype.is_number() || updates.dtype == Bool;
        check_type(summable, updates.dtype)?;
        let shape = shape.vector_elements("the shape")?;
        check_updates(updates, indices, &shape)?;
        Ok(vec![Fact::new(updates.dtype, shape)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let (starts, width) = block_starts(&x[Self::INDICES], &run.shape()?)?;
        let targets = starts.into_iter().flat_map(|start| start..start + width);
        Reduction::Sum.gather_into(&x[Self::UPDATES], targets.map(Some), 0.0, run)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::SCATTER_ND, (1, "2.1.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::SCATTER_ND).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        scattered_axes(x, y, Self::UPDATES, x[Self::INDICES].dims().len() - 1)
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }
}

/// Checks that there is one block of `updates` for each of the `indices` into `shape`.
pub fn check_updates(updates: &Fact, indices: &Fact, shape: &[Dim]) -> Result<()> {
    let block = &shape[index_depth(indices, shape.len())?..];
    let expected = [&indices.dims()[..indices.dims().len() - 1], block].concat();
    ensure!(
        may_equal(&expected, updates.dims()),
        InvalidModel,
        "updates {updates} do not fit indices {indices}"
    );
    Ok(())
}

/// A vector of a default, with values at some indices. Of two for one index, the last counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SparseToDense;

operands!(SparseToDense { INDICES: Index, LENGTH: Sizes, VALUES: Data, DEFAULT: Data });

impl Operator for SparseToDense {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [indices, length, values, default] = x.first();
        let fits = may_equal(&indices.of_rank::<1>("the indices")?, values.dims())
            && default.dims().is_empty();
        ensure!(fits, InvalidModel, "values {values} and {default} do not fit indices {indices}");
        Ok(vec![Fact::new(values.dtype, [length.single_element("the size")?])])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([indices, _, values, default], length) = (x.first(), run.shape()?[0]);
        let mut sources = vec![0; length as usize];
        for (source, index) in (1..).zip(indices.ints()?) {
            match usize::try_from(index).ok().and_then(|index| sources.get_mut(index)) {
                Some(place) => *place = source,
                None => bail!(InvalidModel, "index {index} is outside {length} elements"),
            }
        }
        let both = Tensor::concat(&[default.clone(), values.clone()], 0, &[1 + values.len()])?;
        run.taken(&both, sources.into_iter())
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match x[Self::VALUES].dtype {
            I8 | U8 => (3, "1.15.0"),
            I64 => (2, "1.14.0"),
            _ => (1, "1.9.0"),
        };
        Encoding::builtin(B::SPARSE_TO_DENSE, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::SPARSE_TO_DENSE)?;
        no_effect!(from, SparseToDenseOptions: VT_VALIDATE_INDICES);
        let is_vector = |slot| from.x.get(slot).is_some_and(|x| x.rank() == Some(1));
        (is_vector(Self::INDICES) && is_vector(Self::VALUES)).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::global(x, y)
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }
}

/// Reduces the rows that share an id, and drops those whose id is negative. The maximum or minimum
/// of no rows is the type's lowest or highest finite number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UnsortedSegment(pub Reduction);

operands!(UnsortedSegment { INPUT: Data, IDS: Index, COUNT: Sizes });

impl Operator for UnsortedSegment {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, ids, count] = x.first();
        check_type(input.dtype.is_number(), input.dtype)?;
        let parts = input.dims().split_at_checked(ids.dims().len());
        let Some((_, row)) = parts.filter(|(rows, _)| may_equal(rows, ids.dims())) else {
            bail!(InvalidModel, "ids {ids} do not fit data {input}");
        };
        Ok(vec![Fact::new(
            input.dtype,
            [&[count.single_element("the number of segments")?], row].concat(),
        )])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([input, ids], shape) = (x.first(), run.shape()?);
        let (ids, width) = (ids.ints()?, volume(&shape[1..]));
        ensure!(
            ids.iter().all(|&id| id < shape[0]),
            InvalidModel,
            "an id is outside {} segments",
            shape[0]
        );
        let row =
            |id: i64| (0..width).map(move |at| usize::try_from(id).ok().map(|id| id * width + at));
        self.0.gather_into(input, ids.into_iter().flat_map(row), finite_range(input.dtype()).1, run)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let (code, release) = match self.0 {
            Reduction::Sum => (B::UNSORTED_SEGMENT_SUM, "2.10.0"),
            Reduction::Prod => (B::UNSORTED_SEGMENT_PROD, "2.10.0"),
            Reduction::Max => (B::UNSORTED_SEGMENT_MAX, "2.10.0"),
            Reduction::Min => (B::UNSORTED_SEGMENT_MIN, "2.11.0"),
            kind => bail!(UnsupportedUse, "no kernel takes {kind:?} of segments"),
        };
        Encoding::builtin(code, (1, release), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        Some(Self(match from.code {
            B::UNSORTED_SEGMENT_SUM => Reduction::Sum,
            B::UNSORTED_SEGMENT_PROD => Reduction::Prod,
            B::UNSORTED_SEGMENT_MAX => Reduction::Max,
            B::UNSORTED_SEGMENT_MIN => Reduction::Min,
            _ => return None,
        }))
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        scattered_axes(x, y, Self::INPUT, x[Self::IDS].dims().len())
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }
}

/// The lowest and the highest finite number of a type.
pub fn finite_range(dtype: DType) -> (f64, f64) {
    let highest = match dtype {
        F16 => half::f16::MAX.into(),
        BF16 => half::bf16::MAX.into(),
        F32 => f32::MAX.into(),
        F64 => f64::MAX,
        _ => {
            let end = (1u128 << (dtype.bits() - i64::from(dtype.is_signed()))) as f64;
            return (if dtype.is_signed() { -end } else { 0.0 }, end - 1.0);
        }
    };
    (-highest, highest)
}

/// Square matrices of zeros, with the last axis as their diagonals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatrixDiag;

operands!(MatrixDiag { DIAGONAL: Data });

impl Operator for MatrixDiag {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [diagonal] = x.first();
        let size = diagonal.axis(diagonal.dims().len().saturating_sub(1))?;
        Ok(vec![Fact::new(diagonal.dtype, [diagonal.dims(), &[size]].concat())])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        with_diagonal(&Tensor::zeros(run.dtype(), &run.shape()?)?, &x[Self::DIAGONAL], run)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::MATRIX_DIAG, (1, "1.14.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::MATRIX_DIAG).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![AxisMap::new(x, &y[0]).same(Self::DIAGONAL, 0..y[0].dims().len() - 1, 0)]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatrixSetDiag;

operands!(MatrixSetDiag { INPUT: Data, DIAGONAL: Data });

impl Operator for MatrixSetDiag {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, diagonal] = x.first();
        let Some((batch, [rows, columns])) = input.dims().split_last_chunk() else {
            bail!(InvalidModel, "{input} is not a matrix");
        };
        let length = rows.fixed().zip(columns.fixed()).map(|(rows, columns)| rows.min(columns));
        let fits = may_equal(&[batch, &[length.into()]].concat(), diagonal.dims());
        ensure!(fits, InvalidModel, "diagonals {diagonal} do not fit {input}");
        Ok(vec![input.without_value()])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        with_diagonal(&x[Self::INPUT], &x[Self::DIAGONAL], run)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::MATRIX_SET_DIAG, (1, "1.14.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::MATRIX_SET_DIAG).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let rows = y[0].dims().len() - 2;
        let map = AxisMap::new(x, &y[0]).same(Self::INPUT, 0..rows + 2, 0).same(
            Self::DIAGONAL,
            0..rows,
            0,
        );
        vec![map.link(Self::DIAGONAL, rows, rows, Reach::Offset(0))]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

fn with_diagonal(matrices: &Tensor, diagonal: &Tensor, run: &Run) -> Result<Vec<Tensor>> {
    let (shape, count) = (matrices.shape(), matrices.len() as usize);
    let [rows, columns] = [2, 1].map(|back| shape[shape.len() - back] as usize);
    let both = Tensor::concat(
        &[matrices.clone(), diagonal.clone()],
        0,
        &[matrices.len() + diagonal.len()],
    )?;
    run.taken(
        &both,
        (0..count).map(|at| match at / columns % rows {
            row if row == at % columns => count + at / (rows * columns) * rows.min(columns) + row,
            _ => at,
        }),
    )
}

/// The operand in `slot` is a block of the result for each index of its first `picks` axes.
fn scattered_axes(x: Operands<Fact>, y: &[Fact], slot: usize, picks: usize) -> Vec<AxisMap> {
    let block = picks..x[slot].dims().len();
    vec![AxisMap::new(x, &y[0]).same(slot, block.clone(), y[0].dims().len() - block.len())]
}
