//! Element types and partly known shapes.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::support::diagnostic::{Result, ensure};
use crate::support::limits::{MAX_DIM, MAX_ELEMENTS, MAX_RANK};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    F16,
    BF16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    Bool,
    String,
    C64,
    C128,
    Resource,
    Variant,
    /// A type that is never converted, such as `qint8`, or that of a refused node's result.
    Unknown,
}

impl DType {
    /// Bytes per element, for the types that have a fixed size.
    pub fn size(self) -> Option<usize> {
        match self {
            Self::I8 | Self::U8 | Self::Bool => Some(1),
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => Some(2),
            Self::F32 | Self::I32 | Self::U32 => Some(4),
            Self::F64 | Self::I64 | Self::U64 | Self::C64 => Some(8),
            Self::C128 => Some(16),
            Self::String | Self::Resource | Self::Variant | Self::Unknown => None,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// The types that TensorFlow accepts for shapes, axes and indices.
    pub fn is_index(self) -> bool {
        matches!(self, Self::I32 | Self::I64)
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// Whether it is a real number or an integer.
    pub fn is_number(self) -> bool {
        self.is_float() || self.is_integer()
    }

    /// The bits of one element.
    pub fn bits(self) -> i64 {
        8 * self.size().unwrap_or(1) as i64
    }

    /// Whether it holds every value of `narrow`, and is the same kind of number.
    pub fn holds(self, narrow: Self) -> bool {
        let same_kind = self.is_float() && narrow.is_float()
            || self.is_signed() && narrow.is_integer()
            || self.is_integer() && narrow == Self::Bool;
        self == narrow || same_kind && self.size() > narrow.size()
    }

    /// Whether a tensor of this type holds data, as opposed to a handle.
    pub fn is_data(self) -> bool {
        self.size().is_some() || self == Self::String
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::Bool => "bool",
            Self::String => "string",
            Self::C64 => "complex64",
            Self::C128 => "complex128",
            Self::Resource => "resource",
            Self::Variant => "variant",
            Self::Unknown => "unknown",
        })
    }
}

/// One dimension, or one element of a partly known integer vector.
///
/// `==` means "equal on every invocation", so `Unknown` differs from itself.
#[derive(Clone, Copy, Debug)]
pub enum Dim {
    Fixed(i64),
    /// A size that is set at run time. Equal symbols are equal sizes.
    Symbol(u64),
    /// Nothing is known. The builder turns this into a new symbol when it is part of a shape.
    Unknown,
}

impl PartialEq for Dim {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fixed(a), Self::Fixed(b)) => a == b,
            (Self::Symbol(a), Self::Symbol(b)) => a == b,
            _ => false,
        }
    }
}

impl Dim {
    /// Symbols are only ever compared for equality, so their numbering cannot reach the output.
    pub fn new_symbol() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self::Symbol(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn fixed(self) -> Option<i64> {
        match self {
            Self::Fixed(size) => Some(size),
            _ => None,
        }
    }

    pub fn is(self, size: i64) -> bool {
        self == Self::Fixed(size)
    }

    pub fn map(self, f: impl FnOnce(i64) -> i64) -> Self {
        self.fixed().map(f).into()
    }

    /// Whether the two can be equal at run time.
    pub fn may_equal(self, other: Self) -> bool {
        !matches!((self, other), (Self::Fixed(a), Self::Fixed(b)) if a != b)
    }

    /// The more exact of two dimensions that must be equal, or `None` if they cannot be.
    pub fn meet(self, other: Self) -> Option<Self> {
        match (self, other) {
            _ if !self.may_equal(other) => None,
            (Self::Unknown, _) | (_, Self::Fixed(_)) => Some(other),
            _ => Some(self),
        }
    }

    /// What is known of a dimension that is one or the other.
    pub fn join(self, other: Self) -> Self {
        if self == other { self } else { Self::Unknown }
    }
}

impl From<Option<i64>> for Dim {
    fn from(size: Option<i64>) -> Self {
        size.map_or(Self::Unknown, Self::Fixed)
    }
}

impl std::ops::Add for Dim {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        match (self, other) {
            (Self::Fixed(a), Self::Fixed(b)) => Self::Fixed(a.saturating_add(b)),
            (Self::Fixed(0), dim) | (dim, Self::Fixed(0)) => dim,
            _ => Self::Unknown,
        }
    }
}

impl std::ops::Mul for Dim {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        match (self, other) {
            (Self::Fixed(a), Self::Fixed(b)) => Self::Fixed(a.saturating_mul(b)),
            (Self::Fixed(0), _) | (_, Self::Fixed(0)) => Self::Fixed(0),
            (Self::Fixed(1), dim) | (dim, Self::Fixed(1)) => dim,
            _ => Self::Unknown,
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            _ => f.write_str("?"),
        }
    }
}

pub type Shape = Vec<Dim>;

pub fn shape_of(sizes: &[i64]) -> Shape {
    sizes.iter().copied().map(Dim::Fixed).collect()
}

/// The sizes, if all are fixed.
pub fn fixed_dims(shape: &[Dim]) -> Option<Vec<i64>> {
    shape.iter().map(|dim| dim.fixed()).collect()
}

pub fn element_count(shape: &[Dim]) -> Dim {
    shape.iter().fold(Dim::Fixed(1), |count, &dim| count * dim)
}

/// Whether two shapes can be equal at run time.
pub fn may_equal(a: &[Dim], b: &[Dim]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.may_equal(*b))
}

/// Whether a tensor of this shape can turn out to have no elements.
pub fn may_be_empty(shape: &[Dim]) -> bool {
    !matches!(element_count(shape), Dim::Fixed(1..))
}

/// Displays a shape as `[2,?,5]`.
pub struct Dims<'a>(pub &'a [Dim]);

impl fmt::Display for Dims<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<String> = self.0.iter().map(Dim::to_string).collect();
        write!(f, "[{}]", sizes.join(","))
    }
}

/// An axis counted from the front, given one that may count from the back.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!(
        (-rank..rank).contains(&axis),
        InvalidModel,
        "axis {axis} does not exist at rank {rank}"
    );
    Ok(axis.rem_euclid(rank) as usize)
}

/// Refuses a shape past the limits, after which arithmetic on its sizes cannot overflow.
pub fn check_shape(shape: &[Dim]) -> Result<()> {
    ensure!(shape.len() <= MAX_RANK, Limit, "a tensor has more than {MAX_RANK} dimensions");
    let mut count = 1i64;
    for size in shape.iter().filter_map(|dim| dim.fixed()) {
        ensure!(size >= 0, InvalidModel, "shape {} has a negative size", Dims(shape));
        count = count.saturating_mul(size.max(1));
        ensure!(
            size <= MAX_DIM && count <= MAX_ELEMENTS,
            Limit,
            "shape {} is too large",
            Dims(shape)
        );
    }
    Ok(())
}
