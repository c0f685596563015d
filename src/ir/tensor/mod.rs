//! Constant tensors. Large ones stay on disk, or stay a recipe, until they are written.

mod elements;
mod stored;
mod view;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

pub use stored::{DataFile, Stored};
pub use view::Stride;
use view::View;

use super::builder::check_shape;
use super::{DType, Dims, shape_of};
use crate::diagnostic::{Result, bail, ensure, error};

/// A result with at most this many elements, made of inputs as small, is computed at once.
const MAX_EAGER: i64 = 1 << 14;

/// Steps in the recipe of one tensor, which bounds both its time and its recursion.
const MAX_STEPS: u32 = 64;

type Compute = Box<dyn Fn(&[Tensor], &[i64]) -> Result<Tensor> + Send + Sync>;

/// An immutable row-major tensor. Clones share their data.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<i64>,
    data: Arc<Data>,
    steps: u32,
}

enum Data {
    /// Little-endian elements, possibly unaligned.
    Bytes(Bytes),
    Strings(Vec<Bytes>),
    Stored(Stored),
    View(View),
    Computed {
        inputs: Vec<Tensor>,
        shape: Vec<i64>,
        compute: Compute,
    },
}

impl Tensor {
    fn new(dtype: DType, shape: &[i64], data: Data) -> Result<Self> {
        check_shape(&shape_of(shape))?;
        let steps = match &data {
            Data::View(view) => view.base.steps + 1,
            Data::Computed { inputs, .. } => steps_after(inputs),
            _ => 0,
        };
        Ok(Self { dtype, shape: shape.to_vec(), data: Arc::new(data), steps })
    }

    pub fn from_bytes(dtype: DType, shape: &[i64], bytes: Bytes) -> Result<Self> {
        let size = bytes.len() as u64;
        Self::new(dtype, shape, Data::Bytes(bytes))?.of_size(size)
    }

    pub fn from_strings(shape: &[i64], strings: Vec<Bytes>) -> Result<Self> {
        let count = strings.len() as i64;
        let tensor = Self::new(DType::String, shape, Data::Strings(strings))?;
        ensure!(tensor.len() == count, Corrupt, "{tensor:?} is given {count} strings");
        Ok(tensor)
    }

    /// A range of a file, whose checksum is verified whenever it is read.
    pub fn from_file(dtype: DType, shape: &[i64], stored: Stored) -> Result<Self> {
        let size = stored.size;
        Self::new(dtype, shape, Data::Stored(stored))?.of_size(size)
    }

    /// Zeros, `false` or empty strings.
    pub fn zeros(dtype: DType, shape: &[i64]) -> Result<Self> {
        let zero = match dtype.size() {
            Some(size) => Self::from_bytes(dtype, &[], vec![0; size].into())?,
            None if dtype == DType::String => Self::from_strings(&[], vec![Bytes::new()])?,
            None => bail!(UnsupportedUse, "a constant cannot have type {dtype}"),
        };
        zero.broadcast(shape)
    }

    /// The tensor that `compute` makes of `inputs` and `shape`: now if all are small, and otherwise
    /// each time it is read. `None` if the recipe would be too long.
    pub fn computed(
        dtype: DType,
        shape: &[i64],
        inputs: Vec<Self>,
        compute: impl Fn(&[Self], &[i64]) -> Result<Self> + Send + Sync + 'static,
    ) -> Result<Option<Self>> {
        if steps_after(&inputs) > MAX_STEPS {
            return Ok(None);
        }
        let small_inputs = inputs.iter().all(|input| input.len() <= MAX_EAGER);
        let data = Data::Computed { inputs, shape: shape.to_vec(), compute: Box::new(compute) };
        let tensor = Self::new(dtype, shape, data)?;
        let eager = small_inputs && tensor.len() <= MAX_EAGER;
        if eager { tensor.load().map(Some) } else { Ok(Some(tensor)) }
    }

    fn of_size(self, size: u64) -> Result<Self> {
        let wanted = self.element_size()? as u64 * self.len() as u64;
        ensure!(wanted == size, Corrupt, "{self:?} needs {wanted} bytes but has {size}");
        Ok(self)
    }

    fn element_size(&self) -> Result<usize> {
        let size = self.dtype.size();
        size.ok_or_else(|| error!(UnsupportedUse, "{self:?} is used where numbers are needed"))
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    pub fn len(&self) -> i64 {
        self.shape.iter().product()
    }

    /// The size of the elements of a tensor that does not hold strings.
    pub fn byte_len(&self) -> u64 {
        self.len() as u64 * self.dtype.size().unwrap_or(0) as u64
    }

    /// The elements that it takes to store this tensor, which for a broadcast is fewer than it has.
    pub fn distinct_len(&self) -> i64 {
        match &*self.data {
            Data::View(view) => self.len().min(view.base.distinct_len()),
            _ => self.len(),
        }
    }

    /// Whether reading it touches no file and computes nothing.
    pub fn is_in_memory(&self) -> bool {
        matches!(*self.data, Data::Bytes(_) | Data::Strings(_))
    }

    /// The one element that this tensor repeats, if it was made by repeating one.
    pub fn splat_element(&self) -> Option<&Self> {
        match &*self.data {
            Data::View(view) if view.base.len() == 1 && self.len() > 0 => Some(&view.base),
            _ => (self.len() == 1).then_some(self),
        }
    }

    pub fn reshape(&self, shape: &[i64]) -> Result<Self> {
        check_shape(&shape_of(shape))?;
        let reshaped = Self { shape: shape.to_vec(), ..self.clone() };
        ensure!(
            reshaped.len() == self.len(),
            InvalidModel,
            "cannot reshape {self:?} to {reshaped:?}"
        );
        Ok(reshaped)
    }

    /// The same tensor in memory if it is small, so that folding and merging can see its elements.
    pub fn load_if_small(self) -> Result<Self> {
        let cheap = match &*self.data {
            Data::View(view) => {
                view.base.len() <= MAX_EAGER && view.base.len() > 1
                    || self.len() <= 64 && view.base.is_in_memory()
            }
            _ => true,
        };
        if cheap && self.len() <= MAX_EAGER { self.load() } else { Ok(self) }
    }

    /// The same tensor in memory.
    pub fn load(&self) -> Result<Self> {
        match &*self.data {
            Data::Bytes(_) | Data::Strings(_) => Ok(self.clone()),
            Data::Stored(stored) => Self::from_bytes(self.dtype, &self.shape, stored.read()?),
            Data::View(view) => view.load()?.reshape(&self.shape),
            Data::Computed { inputs, shape, compute } => {
                compute(inputs, shape)?.load()?.reshape(&self.shape)
            }
        }
    }

    /// The little-endian elements of a tensor that does not hold strings.
    pub fn bytes(&self) -> Result<Bytes> {
        match &*self.load()?.data {
            Data::Bytes(bytes) => Ok(bytes.clone()),
            _ => bail!(UnsupportedUse, "{self:?} is used where numbers are needed"),
        }
    }

    pub fn strings(&self) -> Result<Vec<Bytes>> {
        match &*self.load()?.data {
            Data::Strings(strings) => Ok(strings.clone()),
            _ => bail!(InvalidModel, "{self:?} is used where strings are needed"),
        }
    }

    /// A tensor of `shape` made of the elements at these flat `positions`.
    pub fn take(&self, shape: &[i64], positions: impl Iterator<Item = usize>) -> Result<Self> {
        let out_of_range = || error!(InvalidModel, "an index is out of range for {self:?}");
        if self.dtype == DType::String {
            let strings = self.strings()?;
            let taken = positions.map(|at| strings.get(at).cloned().ok_or_else(out_of_range));
            return Self::from_strings(shape, taken.collect::<Result<_>>()?);
        }
        let (bytes, size) = (self.bytes()?, self.element_size()?);
        let mut taken = Vec::with_capacity(positions.size_hint().0 * size);
        for at in positions {
            taken.extend_from_slice(bytes.chunks_exact(size).nth(at).ok_or_else(out_of_range)?);
        }
        Self::from_bytes(self.dtype, shape, taken.into())
    }

    /// Joins `parts` along `axis`, in memory. The caller has checked that they fit `shape`.
    pub fn concat(parts: &[Self], axis: usize, shape: &[i64]) -> Result<Self> {
        fn interleave<T: Clone>(parts: &[impl AsRef<[T]>], rows: usize) -> Vec<T> {
            let mut joined = Vec::with_capacity(parts.iter().map(|part| part.as_ref().len()).sum());
            let parts: Vec<&[T]> =
                parts.iter().map(AsRef::as_ref).filter(|p| !p.is_empty()).collect();
            for row in 0..if parts.is_empty() { 0 } else { rows } {
                for part in &parts {
                    let width = part.len() / rows;
                    joined.extend_from_slice(&part[row * width..][..width]);
                }
            }
            joined
        }
        let rows = shape[..axis].iter().product::<i64>() as usize;
        match parts.first().map_or(DType::Unknown, Self::dtype) {
            DType::String => {
                let parts = parts.iter().map(Self::strings).collect::<Result<Vec<_>>>()?;
                Self::from_strings(shape, interleave(&parts, rows))
            }
            dtype => {
                let parts = parts.iter().map(Self::bytes).collect::<Result<Vec<_>>>()?;
                Self::from_bytes(dtype, shape, interleave(&parts, rows).into())
            }
        }
    }

    /// Multiplies float32 elements by one factor for each index of `axis`.
    pub fn scale(&self, axis: usize, factors: Vec<f32>) -> Result<Option<Self>> {
        let fits =
            self.dtype == DType::F32 && self.shape.get(axis) == Some(&(factors.len() as i64));
        ensure!(fits, InvalidModel, "cannot scale {self:?} by {} factors", factors.len());
        Self::computed(self.dtype, &self.shape, vec![self.clone()], move |inputs, shape| {
            let run = shape[axis + 1..].iter().product::<i64>() as usize;
            let factors = factors.iter().flat_map(|&f| std::iter::repeat_n(f, run)).cycle();
            let scaled =
                inputs[0].floats()?.into_iter().zip(factors).map(|(x, f)| x * f64::from(f));
            Self::from_floats(DType::F32, shape, scaled)
        })
    }
}

/// The length of a recipe that has one more step than its inputs together.
fn steps_after(inputs: &[Tensor]) -> u32 {
    inputs.iter().fold(1, |steps, input| steps.saturating_add(input.steps))
}

/// Never shows elements: no diagnostic may dump weights.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, Dims(&shape_of(&self.shape)))
    }
}
