//! Every tensor type of LiteRT 2.4, including those that the converter never writes.

use crate::ir::{DType, dtype_of};
use crate::support::schema::TensorType;

/// By code: the name, and the bits of an element, or 0 if they vary.
const TYPES: &[(&str, u64)] = &[
    ("float32", 32),
    ("float16", 16),
    ("int32", 32),
    ("uint8", 8),
    ("int64", 64),
    ("string", 0),
    ("bool", 8),
    ("int16", 16),
    ("complex64", 64),
    ("int8", 8),
    ("float64", 64),
    ("complex128", 128),
    ("uint64", 64),
    ("resource", 0),
    ("variant", 0),
    ("uint32", 32),
    ("uint16", 16),
    ("int4", 4),
    ("bfloat16", 16),
    ("int2", 2),
    ("uint4", 4),
    ("float8_e4m3fn", 8),
    ("float8_e5m2", 8),
];

#[derive(Clone, Copy, PartialEq)]
pub struct Type(pub u8);

impl Type {
    fn row(self) -> Option<&'static (&'static str, u64)> {
        TYPES.get(usize::from(self.0))
    }

    pub fn name(self) -> String {
        self.row().map_or_else(|| format!("type_{}", self.0), |&(name, ..)| name.into())
    }

    pub fn tensor_type(self) -> TensorType {
        TensorType(self.0 as i8)
    }

    pub fn dtype(self) -> DType {
        dtype_of(self.tensor_type())
    }

    pub fn bits(self) -> u64 {
        self.row().map_or(0, |&(.., bits)| bits)
    }
}
