//! Types, shapes and constants.

use bytes::Bytes;

use super::{DATA_TYPES, REF_TYPE_OFFSET, TensorProto, TensorShapeProto, decode, varint};
use crate::ir::{DType, Dim, Shape, Tensor, fixed_dims};
use crate::support::diagnostic::{Result, bail, ensure, error};
use crate::support::limits::MAX_RANK;

/// The size to which a short list of several values may grow.
const MAX_REPEATED_BYTES: i64 = 256 << 20;

pub fn dtype(number: i32) -> DType {
    let number = if number > REF_TYPE_OFFSET { number - REF_TYPE_OFFSET } else { number };
    DATA_TYPES.iter().find(|known| known.0 == number).map_or(DType::Unknown, |known| known.2)
}

/// `None` for an unknown rank.
pub fn shape(proto: &TensorShapeProto) -> Result<Option<Shape>> {
    ensure!(proto.dim.len() <= MAX_RANK, Limit, "a shape has more than {MAX_RANK} dimensions");
    // Grappler writes symbolic sizes as numbers below -1.
    let dims = proto.dim.iter().map(|dim| Dim::from((dim.size >= 0).then_some(dim.size)));
    Ok((!proto.unknown_rank).then(|| dims.collect()))
}

/// The shape of a tensor that has data. An absent one is a scalar's.
pub fn fixed_shape(proto: Option<&TensorShapeProto>) -> Result<Vec<i64>> {
    let Some(proto) = proto else { return Ok(Vec::new()) };
    let sizes = shape(proto)?.and_then(|shape| fixed_dims(&shape));
    sizes.ok_or_else(|| error!(Corrupt, "a stored tensor has an unknown or negative size"))
}

/// A serialized TensorProto. `None` if no constant of its type is ever converted.
pub fn tensor(serialized: &Bytes) -> Result<Option<Tensor>> {
    let proto: TensorProto = decode(serialized)?;
    let (dtype, shape) = (dtype(proto.dtype), fixed_shape(proto.tensor_shape.as_ref())?);
    if !dtype.is_data() {
        return Ok(None);
    }
    let content = &proto.tensor_content;
    let tensor = if content.is_empty() {
        fill(listed_values(proto, dtype)?, &shape)
    } else if dtype == DType::String {
        Tensor::from_strings(&shape, split_strings(content, &shape, 0)?)
    } else {
        Tensor::from_bytes(dtype, &shape, content.clone())
    };
    tensor.map(Some)
}

/// The strings in data that holds all their lengths, then `gap` other bytes, then all their bytes.
pub fn split_strings(data: &Bytes, shape: &[i64], gap: usize) -> Result<Vec<Bytes>> {
    let count = shape.iter().fold(1i64, |count, &size| count.saturating_mul(size));
    let mut rest = &data[..];
    let lengths: Vec<usize> = (0..count).map(|_| varint(&mut rest)).collect::<Result<_>>()?;
    let total = lengths.iter().try_fold(gap, |total, &length| total.checked_add(length));
    ensure!(total == Some(rest.len()), Corrupt, "the lengths of strings do not match their data");
    let mut rest = data.slice(data.len() - rest.len() + gap..);
    Ok(lengths.into_iter().map(|length| rest.split_to(length)).collect())
}

/// The values in the repeated field that `dtype` uses, as a vector.
fn listed_values(proto: TensorProto, dtype: DType) -> Result<Tensor> {
    fn join<T, const N: usize>(values: Vec<T>, bytes: impl Fn(T) -> [u8; N]) -> Vec<u8> {
        values.into_iter().map(bytes).collect::<Vec<_>>().into_flattened()
    }
    let Some(size) = dtype.size() else {
        return Tensor::from_strings(&[proto.string_val.len() as i64], proto.string_val);
    };
    let bytes = match dtype {
        DType::F16 | DType::BF16 => join(proto.half_val, |bits| (bits as u16).to_le_bytes()),
        DType::F32 => join(proto.float_val, f32::to_le_bytes),
        DType::F64 => join(proto.double_val, f64::to_le_bytes),
        DType::I8 | DType::U8 => join(proto.int_val, |x| [x as u8]),
        DType::I16 | DType::U16 => join(proto.int_val, |x| (x as u16).to_le_bytes()),
        DType::I32 => join(proto.int_val, i32::to_le_bytes),
        DType::I64 => join(proto.int64_val, i64::to_le_bytes),
        DType::U32 => join(proto.uint32_val, u32::to_le_bytes),
        DType::U64 => join(proto.uint64_val, u64::to_le_bytes),
        DType::Bool => join(proto.bool_val, |x| [u8::from(x)]),
        DType::C64 => join(proto.scomplex_val, f32::to_le_bytes),
        DType::C128 => join(proto.dcomplex_val, f64::to_le_bytes),
        _ => bail!(UnsupportedUse, "a constant cannot have type {dtype}"),
    };
    Tensor::from_bytes(dtype, &[(bytes.len() / size) as i64], bytes.into())
}

/// TensorFlow's rule: no values mean zeros, too few repeat the last, and extra ones are ignored.
fn fill(values: Tensor, shape: &[i64]) -> Result<Tensor> {
    if shape.iter().try_fold(1i64, |count, &size| count.checked_mul(size)) == Some(values.len()) {
        return values.reshape(shape);
    }
    let (dtype, last) = (values.dtype(), values.len() as usize);
    match last.checked_sub(1) {
        None => Tensor::zeros(dtype, shape),
        Some(0) => values.reshape(&[])?.broadcast(shape),
        Some(last) => {
            let repeat = move |values: &[Tensor], shape: &[i64]| {
                let count = shape.iter().product::<i64>() as usize;
                values[0].take(shape, (0..count).map(|position| position.min(last)))
            };
            let tensor = Tensor::computed(dtype, shape, vec![values], repeat)?;
            let tensor = tensor.expect("a recipe of one step is never too long");
            let bytes = tensor.len() * dtype.size().unwrap_or(size_of::<Bytes>()) as i64;
            ensure!(
                bytes <= MAX_REPEATED_BYTES,
                Limit,
                "a constant {tensor:?} repeats its last value to more than {} MiB",
                MAX_REPEATED_BYTES >> 20
            );
            Ok(tensor)
        }
    }
}
