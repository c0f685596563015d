//! The versions, tables and types by which a `.tflite` file names things.

use super::DType;
use crate::support::diagnostic::{Result, bail};
use crate::support::schema::{BuiltinOptions, BuiltinOptions2, TensorType};

/// An operator's version, and the TensorFlow Lite release that first had it. They agree with
/// `op_version.cc` and `runtime_version.cc` in LiteRT.
pub type Version = (i32, &'static str);

pub const FIRST_RELEASE: Version = (1, "1.5.0");

/// The kind of a table of options, in one of the schema's two unions.
#[derive(Clone, Copy, PartialEq)]
pub enum Union {
    First(BuiltinOptions),
    Second(BuiltinOptions2),
}

const TYPES: &[(DType, TensorType)] = &[
    (DType::F16, TensorType::FLOAT16),
    (DType::BF16, TensorType::BFLOAT16),
    (DType::F32, TensorType::FLOAT32),
    (DType::F64, TensorType::FLOAT64),
    (DType::I8, TensorType::INT8),
    (DType::I16, TensorType::INT16),
    (DType::I32, TensorType::INT32),
    (DType::I64, TensorType::INT64),
    (DType::U8, TensorType::UINT8),
    (DType::U16, TensorType::UINT16),
    (DType::U32, TensorType::UINT32),
    (DType::U64, TensorType::UINT64),
    (DType::Bool, TensorType::BOOL),
    (DType::String, TensorType::STRING),
    (DType::C64, TensorType::COMPLEX64),
    (DType::C128, TensorType::COMPLEX128),
    (DType::Resource, TensorType::RESOURCE),
    (DType::Variant, TensorType::VARIANT),
];

pub fn tensor_type(dtype: DType) -> Result<TensorType> {
    match TYPES.iter().find(|&&(own, _)| own == dtype) {
        Some(&(_, kind)) => Ok(kind),
        None => bail!(UnsupportedUse, "a tensor has a type that .tflite lacks"),
    }
}

/// The inverse of [`tensor_type`].
pub fn dtype_of(kind: TensorType) -> DType {
    TYPES.iter().find(|&&(_, own)| own == kind).map_or(DType::Unknown, |&(dtype, _)| dtype)
}
