//! Tensors that are made from others: at once if all are small, and otherwise when they are read.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use super::copy::copy;
use super::stream::{Stream, extend_to};
use super::window::{Axis, Window};
use super::{Data, MAX_EAGER, MAX_REPEATED, MAX_STEPS, Reader, Step, Tensor, View};
use crate::ir::DType;
use crate::support::diagnostic::{Result, ensure, error};

/// Taking less than one element in this many reads only those, and not the whole tensor.
const SPARSE_RATIO: i64 = 256;

impl Step {
    /// Computes all of `tensor`, which this step makes. The result may again be unread.
    pub fn run(&self, tensor: &Tensor) -> Result<Tensor> {
        let spread = |input: &Tensor| match self.elementwise {
            true => input.broadcast(&self.shape),
            false => Ok(input.clone()),
        };
        let inputs = self.inputs.iter().map(spread).collect::<Result<Vec<_>>>()?;
        let result = (self.compute)(&inputs, &self.shape)?;
        ensure!(result.dtype == tensor.dtype, InvalidModel, "{result:?} stands for {tensor:?}");
        result.reshape(&tensor.shape)
    }
}

impl Tensor {
    /// The tensor that `compute` makes of `inputs` and `shape`. It is in memory as a whole while it
    /// is read. `None` if the recipe would be too long, or the inputs repeat too many elements.
    pub fn computed(
        dtype: DType,
        shape: &[i64],
        inputs: Vec<Self>,
        compute: impl Fn(&[Self], &[i64]) -> Result<Self> + Send + Sync + 'static,
    ) -> Result<Option<Self>> {
        let mut seen = HashSet::new();
        let repeated = |input: &Self| match seen.insert(Arc::as_ptr(&input.shared)) {
            true => input.len() - input.distinct_len(),
            false => input.len(),
        };
        if inputs.iter().map(repeated).fold(0, i64::saturating_add) > MAX_REPEATED {
            return Ok(None);
        }
        let compute = Arc::new(compute);
        Self::from_step(
            dtype,
            Step { inputs, shape: shape.to_vec(), compute, elementwise: false, by_rows: None },
        )
    }

    /// Like [`Self::computed`], in flat memory, for a function that treats all positions alike. It
    /// is given parts of the inputs, broadcast to one shape, along with that shape.
    pub fn elementwise(
        dtype: DType,
        shape: &[i64],
        inputs: Vec<Self>,
        compute: impl Fn(&[Self], &[i64]) -> Result<Self> + Send + Sync + 'static,
    ) -> Result<Option<Self>> {
        if dtype.size().is_none() || inputs.iter().any(|input| input.dtype.size().is_none()) {
            return Self::computed(dtype, shape, inputs, compute);
        }
        inputs.iter().try_for_each(|input| input.check_broadcast(shape))?;
        let compute = Arc::new(compute);
        Self::from_step(
            dtype,
            Step { inputs, shape: shape.to_vec(), compute, elementwise: true, by_rows: None },
        )
    }

    fn from_step(dtype: DType, step: Step) -> Result<Option<Self>> {
        let small_inputs = step.inputs.iter().all(|input| input.len() <= MAX_EAGER);
        let tensor = Self::new(dtype, &step.shape.clone(), Data::Computed(step))?;
        match tensor.data() {
            _ if tensor.steps > MAX_STEPS => Ok(None),
            Data::Computed(step) if small_inputs && tensor.len() <= MAX_EAGER => {
                step.run(&tensor)?.load().map(Some)
            }
            _ => Ok(Some(tensor)),
        }
    }

    /// Maps each float32 element, with the parameter for its index on `axis`, to one of `dtype`.
    /// Without an axis there is one parameter.
    pub fn map_f32<const N: usize>(
        &self,
        dtype: DType,
        axis: Option<usize>,
        parameters: &[f32],
        map: impl Fn(f32, f32) -> [u8; N] + Send + Sync + 'static,
    ) -> Result<Option<Self>> {
        ensure!(self.dtype == DType::F32, InvalidModel, "{self:?} is used where float32 is needed");
        let parameters =
            self.along(axis, DType::F32, parameters.iter().map(|x| x.to_le_bytes()))?;
        Self::elementwise(dtype, &self.shape, vec![self.clone(), parameters], move |x, shape| {
            let (elements, parameters) = (x[0].bytes()?, x[1].bytes()?);
            let pairs = elements.as_chunks().0.iter().zip(parameters.as_chunks().0);
            let mapped = pairs.map(|(&x, &y)| map(f32::from_le_bytes(x), f32::from_le_bytes(y)));
            Self::from_bytes(dtype, shape, Vec::from_iter(mapped).into_flattened().into())
        })
    }

    /// A tensor with one element for each index of `axis`, which broadcasts to this one.
    pub fn along<const N: usize>(
        &self,
        axis: Option<usize>,
        dtype: DType,
        elements: impl Iterator<Item = [u8; N]>,
    ) -> Result<Self> {
        let size = |(at, &size)| if Some(at) == axis { size } else { 1 };
        let shape = Vec::from_iter(self.shape.iter().enumerate().map(size));
        Self::from_bytes(dtype, &shape, Vec::from_iter(elements).into_flattened().into())
    }

    /// A tensor of `shape` made of the elements at these flat `positions`.
    pub fn take(&self, shape: &[i64], positions: impl Iterator<Item = usize>) -> Result<Self> {
        let out_of_range = || error!(InvalidModel, "an index is out of range for {self:?}");
        let checked =
            |at| if (at as u64) < self.len() as u64 { Ok(at) } else { Err(out_of_range()) };
        let positions = positions.map(checked);
        if self.dtype == DType::String {
            let loaded = self.load()?;
            let strings = loaded.loaded_strings()?;
            let taken = positions.map(|at| Ok(strings[at?].clone()));
            return Self::from_strings(shape, taken.collect::<Result<_>>()?);
        }
        let count = shape.iter().fold(1, |count: i64, &size| count.saturating_mul(size));
        if count < self.len() / SPARSE_RATIO && !self.is_in_memory() {
            let taken = self.take_runs(&positions.collect::<Result<Vec<_>>>()?)?;
            return Self::from_bytes(self.dtype, shape, taken);
        }
        let (bytes, size) = (self.bytes()?, self.element_size()?);
        let mut taken = Vec::with_capacity(positions.size_hint().0 * size);
        for at in positions {
            taken.extend_from_slice(&bytes[at? * size..][..size]);
        }
        Self::from_bytes(self.dtype, shape, taken.into())
    }

    /// Like [`Self::take`], for runs of `width` elements that begin at `starts`.
    pub fn take_rows(
        &self,
        shape: &[i64],
        width: usize,
        starts: impl Iterator<Item = usize>,
    ) -> Result<Self> {
        let Data::Bytes(bytes) = self.data() else {
            return self.take(shape, starts.flat_map(|start| start..start + width));
        };
        let size = self.element_size()?;
        let mut taken = Vec::with_capacity(shape.iter().product::<i64>() as usize * size);
        for start in starts {
            let row = bytes.get(start * size..(start + width) * size);
            taken.extend_from_slice(
                row.ok_or_else(|| error!(InvalidModel, "an index is out of range for {self:?}"))?,
            );
        }
        Self::from_bytes(self.dtype, shape, taken.into())
    }

    fn take_runs(&self, positions: &[usize]) -> Result<Bytes> {
        let (mut taken, mut reader) = (Vec::new(), Reader::default());
        for run in positions.chunk_by(|a, b| a + 1 == *b) {
            let axes = vec![Axis { size: run.len() as i64, step: 1 }];
            let stream = Stream::of(&[self], &Window { offset: run[0] as i64, axes })?;
            let done = taken.len();
            taken.resize(done + run.len() * self.element_size()?, 0);
            stream.read_all(&mut reader, &mut taken[done..])?;
        }
        reader.finish()?;
        Ok(taken.into())
    }

    /// Joins `parts` along `axis`. The caller has checked that they fit `shape`. The result is in
    /// memory, unless the parts are as a file has them and simply follow one another.
    pub fn concat(parts: &[Self], axis: usize, shape: &[i64]) -> Result<Self> {
        let rows = shape[..axis].iter().product::<i64>() as usize;
        let dtype = parts.first().map_or(DType::Unknown, Self::dtype);
        if dtype == DType::String {
            let parts = parts.iter().map(Self::strings).collect::<Result<Vec<_>>>()?;
            return Self::from_strings(shape, interleave(&parts, rows));
        }
        let is_leaf = |part: &Self| matches!(part.data(), Data::Bytes(_) | Data::Stored(_));
        if rows == 1 && parts.iter().all(is_leaf) && !parts.iter().all(Self::is_in_memory) {
            let mut end = 0;
            let place = |part: &Self| {
                end += part.byte_len();
                (end - part.byte_len(), part.clone())
            };
            let chain = Data::Chain(parts.iter().map(place).collect());
            return Self::new(dtype, shape, chain)?.of_size(end);
        }
        let parts = parts.iter().map(Self::bytes).collect::<Result<Vec<_>>>()?;
        Self::from_bytes(dtype, shape, interleave(&parts, rows).into())
    }

    /// The same tensor in memory.
    pub fn load(&self) -> Result<Self> {
        if self.is_in_memory() {
            return Ok(self.clone());
        }
        let repeated = self.len() - self.distinct_len();
        ensure!(repeated <= MAX_REPEATED, Limit, "the constant {self:?} is too large to expand");
        match self.data() {
            Data::Computed(step) if !step.elementwise => step.run(self)?.load(),
            Data::View(view) if self.dtype == DType::String => {
                view.base.take(&self.shape, view.window.positions().map(|at| at as usize))
            }
            Data::View(View { base, window })
                if self.len() > 0
                    && let Data::Bytes(source) = base.data() =>
            {
                let mut bytes = Vec::new();
                extend_to(&mut bytes, self.byte_len() as usize)?;
                copy(
                    source,
                    window,
                    &mut bytes,
                    &Window::dense(&window.sizes()),
                    self.element_size()?,
                );
                Self::from_bytes(self.dtype, &self.shape, bytes.into())
            }
            _ => {
                let mut reader = Reader::default();
                let loaded = self.read(&mut reader)?;
                reader.finish().map(|()| loaded)
            }
        }
    }

    /// Like [`Self::load`] for numbers, without the checksums, which would read all of each source.
    pub fn peek(&self) -> Result<Self> {
        self.read(&mut Reader::default())
    }

    fn read(&self, reader: &mut Reader) -> Result<Self> {
        let mut bytes = Vec::new();
        extend_to(&mut bytes, self.byte_len() as usize)?;
        if self.len() > 0 {
            Stream::new(self)?.read_all(reader, &mut bytes)?;
        }
        Self::from_bytes(self.dtype, &self.shape, bytes.into())
    }

    /// Like [`Self::load`], one step at a time. It serves where reshapes between the steps leave
    /// the inputs with no axes in common.
    pub(super) fn load_by_inputs(&self) -> Result<Self> {
        match self.data() {
            Data::Computed(step) => step.run(self)?.load(),
            Data::View(view) => {
                let base = view.base.load_by_inputs()?;
                base.take(&self.shape, view.window.positions().map(|at| at as usize))
            }
            _ => self.load(),
        }
    }
}

fn interleave<T: Clone>(parts: &[impl AsRef<[T]>], rows: usize) -> Vec<T> {
    let parts: Vec<&[T]> = parts.iter().map(AsRef::as_ref).filter(|p| !p.is_empty()).collect();
    let mut joined = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
    for row in 0..if parts.is_empty() { 0 } else { rows } {
        for part in &parts {
            let width = part.len() / rows;
            joined.extend_from_slice(&part[row * width..][..width]);
        }
    }
    joined
}
