//! The fact of a tensor of a file.
//!
//! An error with the code `Corrupt` or `Io` means that the file is damaged. Any other says why this
//! tensor cannot be converted.

use std::sync::Arc;

use super::flat::Table;
use super::model::{self, Buffer, Model, Operator, Subgraph, checked};
use super::packed;
use super::sparse::{Axis, Sparse};
use crate::ir::tensor::{Scales, Stored};
use crate::ir::{DType, Dim, Fact, QuantParams, Tensor, check_shape, shape_of};
use crate::support::diagnostic::{Result, bail, ensure, error};
use crate::support::limits::MAX_RANK;
use crate::support::location::Location;
use crate::support::schema::{
    self, BuiltinOperator as B, QuantizationParameters as Q, SparseIndexVector, TensorType,
};

/// A constant of up to this many bytes may be a shape, and is read at once.
const MAX_LOADED: u64 = 512;

/// What an operator makes of a constant that has scales.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Use {
    /// It takes the integers as they are.
    Plain,
    /// It computes in floats, and these are its weights or their source.
    Weights,
    /// Likewise for a hybrid kernel, which reads uint8 as int8. The oldest converter wrote them so.
    Hybrid,
    /// It computes on quantized values.
    Quantized,
}

impl Use {
    pub fn of(code: B, operator: &Operator, tensors: &[model::Tensor]) -> Self {
        let gives_floats =
            operator.outputs.first().is_some_and(|&y| tensors[y].kind.dtype().is_float());
        let mut inputs = operator.inputs.iter().flatten().map(|&x| &tensors[x]);
        match code {
            _ if !gives_floats || inputs.any(|x| x.is_quantized() && !x.is_constant) => {
                Self::Quantized
            }
            B::CUSTOM | B::CAST | B::IF | B::WHILE | B::STABLEHLO_COMPOSITE => Self::Quantized,
            B::DEQUANTIZE => Self::Weights,
            _ => Self::Hybrid,
        }
    }
}

/// The fact of a tensor that is computed or given.
pub fn computed(tensor: &model::Tensor) -> Result<Fact> {
    let dtype = tensor.kind.dtype();
    let is_plain = dtype != DType::Unknown && !tensor.is_in_blocks;
    ensure!(is_plain, UnsupportedUse, "a computed tensor cannot have type {}", tensor.kind.name());
    let dim = |size: &Option<i64>| size.map_or_else(Dim::new_symbol, Dim::Fixed);
    let shape = tensor.has_rank.then(|| Vec::from_iter(tensor.shape.iter().map(dim)));
    check_shape(shape.as_deref().unwrap_or_default())?;
    let Some((scale, zero)) = tensor.first_scale.filter(|_| tensor.is_quantized()) else {
        return Ok(Fact { shape, ..Fact::unranked(dtype) });
    };
    ensure!(tensor.scales == 1, UnsupportedUse, "only a constant can be quantized per-channel");
    let is_known = matches!(dtype, DType::I8 | DType::U8 | DType::I16 | DType::I32);
    ensure!(is_known, UnsupportedUse, "a computed tensor cannot be quantized to {dtype}");
    ensure!(scale.is_finite() && scale > 0.0, InvalidModel, "a tensor has the scale {scale}");
    let quant = Some(QuantParams::new(dtype, scale, zero_point(zero)?));
    Ok(Fact { shape, quant, ..Fact::unranked(DType::F32) })
}

fn zero_point(zero: i64) -> Result<i32> {
    ensure!(zero.unsigned_abs() <= 1 << 16, InvalidModel, "a tensor has the zero point {zero}");
    Ok(zero as i32)
}

pub struct Constants<'m, 'a> {
    pub model: &'m Model<'a>,
    pub file: Arc<Location>,
}

impl Constants<'_, '_> {
    /// The fact of a tensor that nothing computes.
    pub fn fact(&self, subgraph: &Subgraph, index: usize, usage: Use) -> Result<Fact> {
        let tensor = &subgraph.tensors[index];
        let quantization = tensor.table.table(schema::Tensor::VT_QUANTIZATION)?;
        let Some(table) = quantization.filter(|_| usage != Use::Plain || tensor.is_in_blocks)
        else {
            return self.elements(tensor, tensor.kind.dtype()).map(Fact::constant);
        };
        if tensor.is_in_blocks {
            return self.in_blocks(subgraph, tensor, table).map(Fact::constant);
        }
        let values = table.bytes(Q::VT_SCALE, 4)?;
        let values = Vec::from_iter(values.as_chunks().0.iter().copied().map(f32::from_le_bytes));
        let zeros = table.bytes(Q::VT_ZERO_POINT, 8)?;
        let zeros = zeros.as_chunks().0.iter().map(|&zero| zero_point(i64::from_le_bytes(zero)));
        let zeros = zeros.collect::<Result<Vec<_>>>()?;
        let dtype = match tensor.kind.dtype() {
            DType::U8 if usage == Use::Hybrid => DType::I8,
            dtype => dtype,
        };
        let integers = self.elements(tensor, dtype)?;
        let axis = match integers.shape() {
            _ if values.len() == 1 => None,
            // Old files give a bias the axis of its filter.
            [_] => Some(0),
            _ => Some(table.get::<i32>(Q::VT_QUANTIZED_DIMENSION)? as usize),
        };
        let fits = axis
            .is_none_or(|axis| integers.shape().get(axis) == Some(&(values.len() as i64)))
            && values.iter().all(|scale| scale.is_finite())
            && (zeros.len() <= 1 || zeros.len() == values.len());
        ensure!(fits, InvalidModel, "the scales and zero points do not fit {integers:?}");
        let zero = zeros.first().copied().unwrap_or(0);
        let is_even = zeros.iter().all(|&other| other == zero);
        let is_symmetric = is_even && zero == 0;
        ensure!(
            is_symmetric || usage != Use::Hybrid,
            UnsupportedUse,
            "the weights of a float operator have zero points, which only some kernels heed"
        );
        Ok(match usage {
            _ if !is_even => Fact::constant(packed::dequantized(&integers, axis, &values, &zeros)?),
            Use::Quantized => {
                let is_int4 = tensor.kind.tensor_type() == TensorType::INT4;
                Fact::quantized(integers.in_int4_if(is_int4), Scales { values, axis, zero })
            }
            _ => Fact::constant(integers.with_scales(Scales { values, axis, zero })),
        })
    }

    /// The elements of a constant, whatever its scales. Those of 4 bits become int8.
    fn elements(&self, tensor: &model::Tensor, dtype: DType) -> Result<Tensor> {
        let (shape, buffer) = self.extent(tensor)?;
        let (count, name) = (shape.iter().product::<i64>(), tensor.name()?);
        let bytes = |size: u64| self.stored(DType::U8, &[size as i64], buffer, &name);
        match (dtype, tensor.table.table(schema::Tensor::VT_SPARSITY)?) {
            (DType::Unknown, None) if tensor.kind.tensor_type() == TensorType::INT4 => {
                packed::int4(&bytes((count as u64).div_ceil(2))?, &shape)
            }
            (DType::Unknown | DType::Resource | DType::Variant, _) => {
                bail!(UnsupportedUse, "a constant cannot have type {}", tensor.kind.name())
            }
            _ if count == 0 => Tensor::zeros(dtype, &shape),
            (DType::String, _) => packed::strings(bytes(buffer.size)?, &shape),
            (_, None) => self.stored(dtype, &shape, buffer, &name),
            (_, Some(sparsity)) => {
                let count = buffer.size / dtype.size().unwrap_or(1) as u64;
                let values = self.stored(dtype, &[count as i64], buffer, &name)?;
                self.sparse(sparsity, &name)?.densified(values, &shape)
            }
        }
    }

    fn extent(&self, tensor: &model::Tensor) -> Result<(Vec<i64>, Buffer)> {
        let is_readable = !tensor.is_stored_specially;
        ensure!(
            is_readable,
            UnsupportedUse,
            "a constant is compressed, is in another file, or is quantized in an unknown way"
        );
        let sizes = tensor.table.scalars::<i32>(schema::Tensor::VT_SHAPE)?;
        let shape = sizes.map(|size| size.map(i64::from)).collect::<Result<Vec<_>>>()?;
        check_shape(&shape_of(&shape))?;
        let is_defined = tensor.is_constant || tensor.is_sparse || shape.contains(&0);
        ensure!(is_defined, InvalidModel, "this tensor is read before anything has computed it");
        let buffer = Some(tensor.buffer).filter(|&index| index > 0);
        Ok((shape, buffer.map(|index| self.model.buffers[index]).unwrap_or_default()))
    }

    /// The tensor at the start of `buffer`.
    pub fn stored(
        &self,
        dtype: DType,
        shape: &[i64],
        buffer: Buffer,
        name: &str,
    ) -> Result<Tensor> {
        check_shape(&shape_of(shape))?;
        let size = shape.iter().product::<i64>() as u64 * dtype.size().unwrap_or(0) as u64;
        ensure!(size <= buffer.size, Corrupt, "it needs {size} bytes, and has {}", buffer.size);
        if size <= MAX_LOADED {
            let bytes = self.model.pages.bytes(buffer.start, size)?;
            return Tensor::from_bytes(dtype, shape, bytes.into());
        }
        let (file, offset, key) = (self.file.clone(), buffer.start, name.into());
        Tensor::from_file(dtype, shape, Stored { file, offset, size, crc32c: None, key })
    }

    fn in_blocks(
        &self,
        subgraph: &Subgraph,
        tensor: &model::Tensor,
        table: Table,
    ) -> Result<Tensor> {
        use schema::BlockwiseQuantization as Details;
        let unknown =
            || error!(UnsupportedUse, "weights in blocks must be a symmetric int4 matrix");
        let details = table.table(Q::VT_DETAILS)?.ok_or_else(unknown)?;
        let (shape, buffer) = self.extent(tensor)?;
        let size = i64::from(details.get::<i32>(Details::VT_BLOCK_SIZE)?);
        let &[rows @ (1..), width @ (1..)] = &shape[..] else { return Err(unknown()) };
        let is_known = tensor.kind.tensor_type() == TensorType::INT4
            && !tensor.is_sparse
            && details.get::<i32>(Details::VT_ZERO_POINTS)? < 0
            && details.fields()?.iter().all(|&field| field <= Details::VT_BLOCK_SIZE)
            && (size > 0 && size % 2 == 0 && width % size == 0);
        is_known.then_some(()).ok_or_else(unknown)?;
        let index = details.get::<i32>(Details::VT_SCALES)?;
        let scales = &subgraph.tensors[checked(index.into(), subgraph.tensors.len(), "tensor")?];
        ensure!(
            scales.kind.dtype() == DType::F16,
            UnsupportedUse,
            "the scales of blocks must be float16"
        );
        let scales = self.elements(scales, DType::F16)?.reshape(&[rows, width / size])?;
        let integers = self.stored(DType::U8, &[rows, width / 2], buffer, &tensor.name()?)?;
        packed::in_blocks(integers, scales, size)
    }

    fn sparse(&self, table: Table, name: &str) -> Result<Sparse> {
        use schema::{DimensionMetadata as D, DimensionType, SparsityParameters as S};
        let list = |field| -> Result<Vec<usize>> {
            let axes = table.scalars::<i32>(field)?.take(2 * MAX_RANK + 1);
            axes.map(|axis| Ok(axis? as usize)).collect()
        };
        let indices = |axis: Table, [kind, field]: [u16; 2]| {
            let missing = || error!(Corrupt, "a sparse axis has no indices");
            let dtype = match SparseIndexVector(axis.get(kind)?) {
                SparseIndexVector::Int32Vector => DType::I32,
                SparseIndexVector::Uint16Vector => DType::U16,
                SparseIndexVector::Uint8Vector => DType::U8,
                _ => return Err(missing()),
            };
            let (vector, width) =
                (axis.table(field)?.ok_or_else(missing)?, dtype.bits() as u64 / 8);
            let (start, count) = vector.extent(schema::Int32Vector::VT_VALUES, width as usize)?;
            let buffer = Buffer { start, size: count * width, is_by_offset: false };
            self.stored(dtype, &[count as i64], buffer, name)
        };
        let axes = table.each(S::VT_DIM_METADATA, "sparse axis", |axis| {
            if axis.get::<i8>(D::VT_FORMAT)? == DimensionType::DENSE.0 {
                return Ok(Axis::Dense(axis.get::<i32>(D::VT_DENSE_SIZE)?.into()));
            }
            Ok(Axis::Compressed {
                segments: indices(axis, [D::VT_ARRAY_SEGMENTS_TYPE, D::VT_ARRAY_SEGMENTS])?,
                indices: indices(axis, [D::VT_ARRAY_INDICES_TYPE, D::VT_ARRAY_INDICES])?,
            })
        })?;
        Ok(Sparse { order: list(S::VT_TRAVERSAL_ORDER)?, blocked: list(S::VT_BLOCK_MAP)?, axes })
    }
}
