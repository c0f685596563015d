//! The inputs on which an integer model is calibrated. They are read once, one call at a time.

mod array;
mod binding;
mod file;
mod run;

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use crate::ir::{DType, Program, Tensor};
use crate::support::diagnostic::{Result, ensure, error};
use array::Array;
use binding::Binder;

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
    signature: Option<String>,
    arrays: Vec<(String, DType, Vec<u64>, Vec<u8>)>,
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
        let bytes = elements.iter().flat_map(|element| element.bytes()).collect();
        self.arrays.push((name.into(), T::KIND.0, shape, bytes));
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
        f.debug_map().entries(self.arrays.iter().map(|(name, _, shape, _)| (name, shape))).finish()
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

type Samples = Box<dyn Iterator<Item = Sample> + Send>;

/// Hears how many samples have run, and how many there are if that is known.
#[derive(Clone)]
pub struct Progress(pub Arc<dyn Fn(u64, Option<u64>) + Send + Sync>);

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

#[derive(Clone)]
pub enum Calibration {
    File(PathBuf),
    /// The first conversion takes the iterator.
    Stream(Arc<Mutex<Option<Samples>>>),
}

impl fmt::Debug for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.fmt(f),
            Self::Stream(_) => f.write_str(".."),
        }
    }
}

/// One invocation of an entry point.
#[derive(Clone)]
pub struct Call {
    /// Of the sample, as the user counts them: by the row of a stack, or by its key.
    pub number: u64,
    pub entry: usize,
    pub inputs: Vec<Tensor>,
}

impl Calibration {
    pub fn stream(samples: impl Iterator<Item = Sample> + Send + 'static) -> Self {
        Self::Stream(Arc::new(Mutex::new(Some(Box::new(samples)))))
    }

    /// Gives `visit` each call in order, and the count of the samples if that is known. Inputs that go
    /// by position are those of `order`, and then the others.
    pub fn read(
        &self,
        program: &Program,
        order: &[String],
        visit: &mut dyn FnMut(Call, Option<u64>) -> Result<()>,
    ) -> Result<()> {
        let mut binder = Binder::new(program, order, visit);
        match self {
            Self::File(path) => file::read(path, &mut binder)?,
            Self::Stream(samples) => {
                let samples = samples.lock().unwrap_or_else(PoisonError::into_inner).take();
                let samples = samples.ok_or_else(|| {
                    error!(InvalidOption, "an earlier conversion has used up the samples")
                        .with_help("call `calibration` again")
                })?;
                binder.total = samples.size_hint().1.map(|count| count as u64);
                for (number, Sample { signature, arrays }) in (0..).zip(samples) {
                    let arrays = arrays.iter().map(|(name, dtype, shape, bytes)| {
                        Array::in_memory(name, *dtype, shape, bytes)
                    });
                    let arrays = arrays
                        .collect::<Result<_>>()
                        .map_err(|error| error.within(format!("sample {number}")))?;
                    binder.bind(Some(number), signature.as_deref(), arrays)?;
                }
            }
        }
        ensure!(
            binder.calls > 0,
            InvalidOption,
            "there are no samples, and calibration needs at least one"
        );
        Ok(())
    }
}
