//! One call's inputs, as a Rust program gives them.

use std::fmt;

use crate::ir::DType;

/// The inputs of one call of the model.
///
/// ```
/// use tflite_fuse::Sample;
///
/// let sample = Sample::new().input("frames", &[1, 5, 3], &[0.5f32; 15]);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Sample {
    pub(super) signature: Option<String>,
    pub(super) arrays: Vec<Input<Vec<u8>>>,
}

/// One input of a sample, with its little-endian elements or with their place.
#[derive(Clone)]
pub(super) struct Input<E> {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub elements: E,
}

impl<E> Input<E> {
    pub fn with<T>(&self, elements: T) -> Input<T> {
        Input { name: self.name.clone(), dtype: self.dtype, shape: self.shape.clone(), elements }
    }
}

impl Sample {
    /// A sample with no inputs yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input, with its elements in row-major order.
    pub fn input<T: Element>(
        mut self,
        name: impl Into<String>,
        shape: &[usize],
        elements: &[T],
    ) -> Self {
        let shape = shape.iter().map(|&size| size as u64).collect();
        let elements = elements.iter().flat_map(|element| element.bytes()).collect();
        self.arrays.push(Input { name: name.into(), dtype: T::KIND.0, shape, elements });
        self
    }

    /// Gives it only to this signature. By default each one that has just these inputs gets it.
    pub fn signature(mut self, key: impl Into<String>) -> Self {
        self.signature = Some(key.into());
        self
    }
}

impl fmt::Debug for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.arrays.iter().map(|input| (&input.name, &input.shape))).finish()
    }
}

/// A type that the elements of a [`Sample`] can have.
pub trait Element: sealed::Element {}

mod sealed {
    pub struct Kind(pub(super) crate::ir::DType);

    pub trait Element: Copy {
        const KIND: Kind;

        fn bytes(self) -> impl Iterator<Item = u8>;
    }
}

macro_rules! elements {
    ($($type:ty: $dtype:ident as $stored:ty),*) => {$(
        impl Element for $type {}

        impl sealed::Element for $type {
            const KIND: sealed::Kind = sealed::Kind(DType::$dtype);

            fn bytes(self) -> impl Iterator<Item = u8> {
                <$stored>::from(self).to_le_bytes().into_iter()
            }
        }
    )*};
}

elements!(f32: F32 as f32, f64: F64 as f64, bool: Bool as u8, u8: U8 as u8);
elements!(i8: I8 as i8, i16: I16 as i16, i32: I32 as i32, i64: I64 as i64);
