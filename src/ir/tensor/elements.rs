//! Tensors to and from numbers. Every real type passes through `f64` or `i64`.

use std::ops::Deref;

use bytes::Bytes;
use half::{bf16, f16};

use super::{Data, Scales, Tensor};
use crate::ir::{DType, QuantParams};
use crate::support::diagnostic::{Result, bail};

fn decode<const N: usize, T>(bytes: &[u8], element: impl Fn([u8; N]) -> T) -> Vec<T> {
    bytes.as_chunks().0.iter().map(|&chunk| element(chunk)).collect()
}

fn encode<const N: usize, T>(
    values: impl IntoIterator<Item = T>,
    element: impl Fn(T) -> [u8; N],
) -> Vec<u8> {
    values.into_iter().map(element).collect::<Vec<_>>().into_flattened()
}

/// The elements of a tensor as float32, which share its memory if they can.
pub struct Floats(Result<Bytes, Vec<f32>>);

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match &self.0 {
            Ok(shared) => bytemuck::cast_slice(shared),
            Err(copied) => copied,
        }
    }
}

impl AsRef<[u8]> for Floats {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

impl Tensor {
    /// Like [`Self::from_floats`]. A float32 tensor takes over the vector.
    pub fn from_f32s(dtype: DType, shape: &[i64], values: Vec<f32>) -> Result<Self> {
        if dtype == DType::F32 && cfg!(target_endian = "little") {
            return Self::from_bytes(dtype, shape, Bytes::from_owner(Floats(Err(values))));
        }
        Self::from_floats(dtype, shape, values.into_iter().map(f64::from))
    }

    /// The elements of a real tensor, or the numbers that those of a quantized one stand for.
    pub fn f32s(&self) -> Result<Floats> {
        if let Some(scales) = self.scales() {
            return self.dequantized(scales).map(|reals| Floats(Err(reals)));
        }
        if self.dtype != DType::F32 {
            return Ok(Floats(Err(self.floats()?.into_iter().map(|x| x as f32).collect())));
        }
        let bytes = self.bytes()?;
        let fits =
            cfg!(target_endian = "little") && bytemuck::try_cast_slice::<_, f32>(&bytes).is_ok();
        Ok(Floats(if fits { Ok(bytes) } else { Err(decode(&bytes, f32::from_le_bytes)) }))
    }

    fn dequantized(&self, Scales { values, axis, zero }: &Scales) -> Result<Vec<f32>> {
        let mut reals = match self.dtype {
            DType::I8 => {
                decode(&self.bytes()?, |x| (i32::from(i8::from_le_bytes(x)) - zero) as f32)
            }
            _ => Vec::from_iter(self.ints()?.into_iter().map(|x| (x - i64::from(*zero)) as f32)),
        };
        let run = self.shape[axis.map_or(0, |axis| axis + 1)..].iter().product::<i64>().max(1);
        for (run, scale) in reals.chunks_mut(run as usize).zip(values.iter().cycle()) {
            run.iter_mut().for_each(|x| *x *= scale);
        }
        Ok(reals)
    }

    /// The float32 tensor of the nearest reals that `quant` has.
    pub fn snapped(&self, quant: QuantParams) -> Result<Self> {
        let mut reals = self.f32s()?.to_vec();
        quant.snap(&mut reals);
        Self::from_f32s(DType::F32, &self.shape, reals)
    }

    /// Converts as TensorFlow's Cast does. A complex number gets no imaginary part.
    pub fn from_floats(
        dtype: DType,
        shape: &[i64],
        values: impl IntoIterator<Item = f64>,
    ) -> Result<Self> {
        let values = values.into_iter();
        let bytes = match dtype {
            DType::F16 => encode(values, |x| f16::from_f64(x).to_le_bytes()),
            DType::BF16 => encode(values, |x| bf16::from_f64(x).to_le_bytes()),
            DType::F32 => encode(values, |x| (x as f32).to_le_bytes()),
            DType::F64 => encode(values, f64::to_le_bytes),
            DType::C64 => encode(values.flat_map(|x| [x as f32, 0.0]), f32::to_le_bytes),
            DType::C128 => encode(values.flat_map(|x| [x, 0.0]), f64::to_le_bytes),
            DType::U64 => encode(values, |x| (x as u64).to_le_bytes()),
            DType::Bool => encode(values, |x| [u8::from(x != 0.0)]),
            _ => integer_bytes(dtype, values.map(|x| x as i64))?,
        };
        Self::from_bytes(dtype, shape, bytes.into())
    }

    /// Converts as TensorFlow's Cast does: narrower integers wrap.
    pub fn from_ints(
        dtype: DType,
        shape: &[i64],
        values: impl IntoIterator<Item = i64>,
    ) -> Result<Self> {
        if dtype.is_float() || dtype.is_complex() {
            return Self::from_floats(dtype, shape, values.into_iter().map(|x| x as f64));
        }
        Self::from_bytes(dtype, shape, integer_bytes(dtype, values.into_iter())?.into())
    }

    /// An int32 tensor of saturated `values`, whose count the caller has matched to `shape`.
    pub fn from_i32s(shape: &[i64], values: &[i64]) -> Self {
        assert_eq!(shape.iter().product::<i64>(), values.len() as i64);
        let saturated = |&x: &i64| (x.clamp(i32::MIN.into(), i32::MAX.into()) as i32).to_le_bytes();
        Self::unchecked(DType::I32, shape, Data::Bytes(encode(values, saturated).into()))
    }

    /// The elements of a real or bool tensor.
    pub fn floats(&self) -> Result<Vec<f64>> {
        Ok(match self.dtype {
            DType::F16 => decode(&self.bytes()?, |x| f16::from_le_bytes(x).into()),
            DType::BF16 => decode(&self.bytes()?, |x| bf16::from_le_bytes(x).into()),
            DType::F32 => decode(&self.bytes()?, |x| f32::from_le_bytes(x).into()),
            DType::F64 => decode(&self.bytes()?, f64::from_le_bytes),
            DType::U64 => decode(&self.bytes()?, |x| u64::from_le_bytes(x) as f64),
            _ => self.ints()?.into_iter().map(|x| x as f64).collect(),
        })
    }

    /// The elements of an integer or bool tensor. Those of uint64 keep their bits.
    pub fn ints(&self) -> Result<Vec<i64>> {
        Ok(match self.dtype {
            DType::I8 => decode(&self.bytes()?, |x| i8::from_le_bytes(x).into()),
            DType::I16 => decode(&self.bytes()?, |x| i16::from_le_bytes(x).into()),
            DType::I32 => decode(&self.bytes()?, |x| i32::from_le_bytes(x).into()),
            DType::I64 | DType::U64 => decode(&self.bytes()?, i64::from_le_bytes),
            DType::U8 => decode(&self.bytes()?, |[x]| x.into()),
            DType::U16 => decode(&self.bytes()?, |x| u16::from_le_bytes(x).into()),
            DType::U32 => decode(&self.bytes()?, |x| u32::from_le_bytes(x).into()),
            DType::Bool => decode(&self.bytes()?, |[x]| (x != 0).into()),
            _ => bail!(InvalidModel, "{self:?} is used where integers are needed"),
        })
    }
}

fn integer_bytes(dtype: DType, values: impl Iterator<Item = i64>) -> Result<Vec<u8>> {
    Ok(match dtype {
        DType::I8 | DType::U8 => encode(values, |x| [x as u8]),
        DType::I16 | DType::U16 => encode(values, |x| (x as u16).to_le_bytes()),
        DType::I32 | DType::U32 => encode(values, |x| (x as u32).to_le_bytes()),
        DType::I64 | DType::U64 => encode(values, i64::to_le_bytes),
        DType::Bool => encode(values, |x| [u8::from(x != 0)]),
        _ => bail!(InvalidModel, "a number cannot have type {dtype}"),
    })
}
