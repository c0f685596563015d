//! Constant tensors. Large ones stay on disk, or stay a recipe, until they are written.

mod checksum;
mod computed;
mod copy;
mod elements;
mod expanded;
mod identity;
mod magnitude;
mod product;
mod recipe;
mod rows;
mod sparse;
mod stored;
mod stream;
#[cfg(test)]
mod tests;
mod view;
mod window;

use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

pub use elements::Floats;
pub use sparse::index_bytes;
use stored::Range;
pub use stored::{Reader, Stored};
pub use stream::{Order, Stream, Tile};
pub use view::Stride;
use window::Window;

use super::{DType, Dims, check_shape, shape_of};
use crate::support::diagnostic::{Result, bail, ensure, error};

/// A tensor with at most this many elements, made of inputs as small, is kept in memory.
const MAX_EAGER: i64 = 1 << 12;

/// A tensor with at most this many elements may be a shape, and is in memory whatever its source.
const MAX_TINY: i64 = 64;

/// Steps in the recipe of one tensor, which bounds both its time and its recursion.
const MAX_STEPS: u32 = 64;

/// Elements that broadcasting may add to a tensor that is read into memory as a whole.
const MAX_REPEATED: i64 = 1 << 24;

type Compute = dyn Fn(&[Tensor], &[i64]) -> Result<Tensor> + Send + Sync;

/// Adds the bytes that one row becomes.
type RowMap = dyn Fn(&[f32], &mut Vec<u8>) + Send + Sync;

/// An immutable row-major tensor. Clones share their data.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<i64>,
    shared: Arc<Shared>,
    steps: u32,
    scales: Option<Arc<Scales>>,
    blocks: Option<Arc<Blocks>>,
    narrow: Option<Arc<Narrow>>,
    is_int4: bool,
    nonzeros: Option<i64>,
}

/// What the elements of a quantized tensor stand for: `zero` is taken off each, and the rest is
/// multiplied by its scale.
pub struct Scales {
    /// Per-channel along `axis`, or else one for the tensor.
    pub values: Vec<f32>,
    pub axis: Option<usize>,
    pub zero: i32,
}

/// How a float32 matrix is stored in 4 bits.
pub struct Blocks {
    /// How many neighbours in a row share a scale.
    pub size: i64,
    /// Two signed values in each byte, the first in the low half.
    pub integers: Tensor,
    /// In float16, one for each block.
    pub scales: Tensor,
}

/// The form in which the source has float32 weights.
pub struct Narrow {
    /// In float16, with scales, or in blocks.
    pub tensor: Tensor,
    /// Whether a kernel took it as it is, and so rounded its own input.
    pub is_hybrid: bool,
}

struct Shared {
    data: Data,
    /// The whole tensor, if it cannot be read in parts and yet small parts of it are wanted.
    kept: OnceLock<Tensor>,
    fingerprint: OnceLock<u64>,
}

enum Data {
    /// Little-endian elements, possibly unaligned.
    Bytes(Bytes),
    Strings(Vec<Bytes>),
    Stored(Arc<Range>),
    /// Tensors of bytes or stored ranges that follow one another, each with its offset in bytes.
    Chain(Vec<(u64, Tensor)>),
    View(View),
    Computed(Step),
}

/// A window on the flat elements of `base`.
#[derive(Clone)]
struct View {
    base: Tensor,
    window: Window,
}

struct Step {
    inputs: Vec<Tensor>,
    shape: Vec<i64>,
    compute: Arc<Compute>,
    /// Whether `compute` may be given any part of the broadcast inputs.
    elementwise: bool,
    /// The same function for one row of the only input.
    by_rows: Option<Arc<RowMap>>,
}

impl Tensor {
    fn new(dtype: DType, shape: &[i64], data: Data) -> Result<Self> {
        check_shape(&shape_of(shape))?;
        Ok(Self::unchecked(dtype, shape, data))
    }

    fn unchecked(dtype: DType, shape: &[i64], data: Data) -> Self {
        let steps = match &data {
            Data::View(view) => view.base.steps + 1,
            Data::Computed(step) => step.inputs.iter().fold(1, |n, x| x.steps.saturating_add(n)),
            _ => 0,
        };
        let shared = Arc::new(Shared { data, kept: OnceLock::new(), fingerprint: OnceLock::new() });
        Self {
            dtype,
            shape: shape.to_vec(),
            shared,
            steps,
            scales: None,
            blocks: None,
            narrow: None,
            is_int4: false,
            nonzeros: None,
        }
    }

    fn data(&self) -> &Data {
        &self.shared.data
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

    /// A range of a file, whose checksum is verified when any part of it is read.
    pub fn from_file(dtype: DType, shape: &[i64], stored: Stored) -> Result<Self> {
        let size = stored.size;
        Self::new(dtype, shape, Data::Stored(Range::new(stored)))?.of_size(size)
    }

    /// What stands for a variable or a table while a graph is evaluated.
    pub fn handle(name: &str) -> Self {
        Self::unchecked(DType::Resource, &[], Data::Strings(vec![name.to_owned().into()]))
    }

    /// Whether one was cloned from the other.
    pub fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared) && self.shape == other.shape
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
        match self.data() {
            Data::View(view) => self.len().min(view.base.distinct_len()),
            _ => self.len(),
        }
    }

    /// Whether reading it touches no file and computes nothing.
    pub fn is_in_memory(&self) -> bool {
        matches!(self.data(), Data::Bytes(_) | Data::Strings(_))
    }

    /// The one element that this tensor repeats, if it was made by repeating one.
    pub fn splat_element(&self) -> Option<&Self> {
        match self.data() {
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

    /// Marks the tensor as quantized, which is the last thing to be done to it.
    pub fn with_scales(self, scales: Scales) -> Self {
        Self { scales: Some(Arc::new(scales)), ..self }
    }

    pub fn scales(&self) -> Option<&Scales> {
        self.scales.as_deref()
    }

    /// Marks an int8 tensor whose elements fit 4 bits, and which a file holds so.
    pub fn in_int4_if(self, is_int4: bool) -> Self {
        Self { is_int4, ..self }
    }

    pub fn is_int4(&self) -> bool {
        self.is_int4
    }

    /// Like [`Self::with_scales`]. Its own elements stay those that were rounded.
    pub fn with_blocks(self, blocks: Blocks) -> Self {
        Self { blocks: Some(Arc::new(blocks)), ..self }
    }

    pub fn blocks(&self) -> Option<&Blocks> {
        self.blocks.as_deref()
    }

    /// Whether it is computed from 8-bit integers that are too many to be shapes or flags.
    pub fn has_byte_source(&self) -> bool {
        match self.data() {
            Data::View(view) => view.base.has_byte_source(),
            Data::Computed(step) => step.inputs.iter().any(Self::has_byte_source),
            _ => matches!(self.dtype, DType::I8 | DType::U8) && self.len() > MAX_TINY,
        }
    }

    /// A symmetrically quantized tensor as plain integers, and the float32 scales that broadcast to them.
    pub fn split_scales(&self) -> Result<Option<(Self, Self)>> {
        let Some(Scales { values, axis, .. }) = self.scales() else { return Ok(None) };
        let scales = self.along(*axis, DType::F32, values.iter().map(|x| x.to_le_bytes()))?;
        Ok(Some((Self { scales: None, ..self.clone() }, scales)))
    }

    /// The same tensor in memory if it is small, so that folding and merging can see its elements.
    /// Unless they are tiny, a splat stays one, and a part of a large tensor stays unread.
    pub fn load_if_small(self) -> Result<Self> {
        let stays_a_view = matches!(self.data(), Data::View(view)
            if view.base.len() == 1 || view.base.len() > MAX_EAGER);
        let most = if stays_a_view { MAX_TINY } else { MAX_EAGER };
        if self.len() <= most { self.load() } else { Ok(self) }
    }

    /// The little-endian elements of a tensor that does not hold strings.
    pub fn bytes(&self) -> Result<Bytes> {
        match self.load()?.data() {
            Data::Bytes(bytes) => Ok(bytes.clone()),
            _ => bail!(UnsupportedUse, "{self:?} is used where numbers are needed"),
        }
    }

    pub fn strings(&self) -> Result<Vec<Bytes>> {
        Ok(self.load()?.loaded_strings()?.to_vec())
    }

    fn loaded_strings(&self) -> Result<&[Bytes]> {
        match self.data() {
            Data::Strings(strings) => Ok(strings),
            _ => bail!(InvalidModel, "{self:?} is used where strings are needed"),
        }
    }
}

/// Never shows elements: no diagnostic may dump weights.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, Dims(&shape_of(&self.shape)))
    }
}
