//! What is known about a value before the model runs. Inference and folding share it, so shape
//! arithmetic still folds when one dimension is dynamic.

use std::fmt;
use std::sync::Arc;

use super::tensor::Scales;
use super::{
    DType, Dim, Dims, QuantParams, Shape, Tensor, Value, element_count, may_equal, shape_of,
};
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::limits::MAX_RANK;

/// Integer tensors up to this size are tracked element by element, as shapes are.
const MAX_TRACKED: i64 = 2 * MAX_RANK as i64;

/// Constants up to this many elements may be read while the graph is built.
const MAX_INSPECTED: i64 = 1 << 16;

#[derive(Clone, Debug)]
pub struct Fact {
    pub dtype: DType,
    /// `None` if even the rank is unknown, as for some results of custom ops.
    pub shape: Option<Shape>,
    pub known: Known,
    /// In an integer model, how a float32 value is stored. Operators still mean the reals.
    pub quant: Option<QuantParams>,
}

#[derive(Clone, Debug, Default)]
pub enum Known {
    #[default]
    Nothing,
    Constant(Tensor),
    /// The elements of a small integer tensor, not all of them fixed.
    Dims(Vec<Dim>),
    /// The handle of the variable with this shared name. Like the cases below, it exists only
    /// during lowering and is never the operand of an operator.
    Variable(Arc<str>),
    /// The handle of the lookup table with this shared name.
    Table(Arc<str>),
    List(Box<List>),
    /// An optional, with its components if it has a value.
    Optional(Option<Vec<Value>>),
}

/// A TensorList, held as plain tensors.
#[derive(Clone, Debug)]
pub enum List {
    /// Nothing has been written yet, so the element shape may be partly or wholly unknown.
    Blank { dtype: DType, element: Option<Shape>, length: Value },
    /// The first axis of `rows` counts the elements. If their shapes may differ, each is padded to
    /// the largest, and `sizes` is an int32 matrix with the true shape of each.
    Stacked { rows: Value, sizes: Option<Value> },
}

impl Fact {
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { shape: Some(shape.into()), ..Self::unranked(dtype) }
    }

    pub fn unranked(dtype: DType) -> Self {
        Self { dtype, shape: None, known: Known::Nothing, quant: None }
    }

    pub fn constant(tensor: Tensor) -> Self {
        let (dtype, shape) = (tensor.dtype(), shape_of(tensor.shape()));
        Self { known: Known::Constant(tensor), ..Self::new(dtype, shape) }
    }

    /// A constant of an integer model. If its channels differ in scale, the quantization is the first one's.
    pub fn quantized(values: Tensor, scales: Scales) -> Self {
        let quant = Some(QuantParams::new(values.dtype(), scales.values[0], scales.zero));
        Self { dtype: DType::F32, quant, ..Self::constant(values.with_scales(scales)) }
    }

    /// The type of its elements in the file.
    pub fn stored_type(&self) -> DType {
        self.quant.map_or(self.dtype, |quant| quant.dtype)
    }

    /// A list, a handle or an optional.
    pub fn handle(dtype: DType, known: Known) -> Self {
        Self { known, ..Self::new(dtype, []) }
    }

    /// The same type and shape, with nothing known of the contents.
    pub fn without_value(&self) -> Self {
        Self {
            dtype: self.dtype,
            shape: self.shape.clone(),
            known: Known::Nothing,
            quant: self.quant,
        }
    }

    pub fn rank(&self) -> Option<usize> {
        self.shape.as_ref().map(Vec::len)
    }

    /// The dimensions, or none if the rank is unknown.
    pub fn dims(&self) -> &[Dim] {
        self.shape.as_deref().unwrap_or_default()
    }

    /// `None` if the rank or a size is not fixed.
    pub fn fixed_shape(&self) -> Option<Vec<i64>> {
        super::fixed_dims(self.shape.as_ref()?)
    }

    pub fn tensor(&self) -> Option<&Tensor> {
        match &self.known {
            Known::Constant(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The type in which operators compute with it, which for quantized weights is float32.
    pub fn computed_type(&self) -> DType {
        if self.tensor().is_some_and(|tensor| tensor.scales().is_some()) {
            DType::F32
        } else {
            self.dtype
        }
    }

    /// The dimensions, and then the elements that are known as sizes.
    pub fn sizes_mut(&mut self) -> impl Iterator<Item = &mut Dim> {
        let elements = match &mut self.known {
            Known::Dims(elements) => elements.as_mut_slice(),
            _ => &mut [],
        };
        self.shape.iter_mut().flatten().chain(elements)
    }

    /// Whether one tensor can fit both facts.
    pub fn may_equal(&self, other: &Self) -> bool {
        let shapes = self.shape.as_ref().zip(other.shape.as_ref());
        self.dtype == other.dtype && shapes.is_none_or(|(a, b)| may_equal(a, b))
    }

    /// The shape of an operand that must have rank `N`. `role` names it in the error.
    pub fn of_rank<const N: usize>(&self, role: &str) -> Result<[Dim; N]> {
        let wrong = |_| error!(InvalidModel, "{role} must have rank {N}, not {self}");
        self.dims().try_into().map_err(wrong)
    }

    pub fn axis(&self, axis: usize) -> Result<Dim> {
        let size = self.dims().get(axis).copied();
        size.ok_or_else(|| error!(InvalidModel, "{self} has no axis {axis}"))
    }

    /// The elements of a small integer or bool constant.
    pub fn ints(&self) -> Option<Vec<i64>> {
        self.tensor().filter(|tensor| tensor.len() <= MAX_INSPECTED)?.ints().ok()
    }

    /// The elements of a small real or bool constant.
    pub fn floats(&self) -> Option<Vec<f64>> {
        self.tensor().filter(|tensor| tensor.len() <= MAX_INSPECTED)?.floats().ok()
    }

    /// The number that every element of a constant equals.
    pub fn uniform(&self) -> Option<f64> {
        let elements = match self.tensor()?.splat_element() {
            Some(element) => element.floats().ok()?,
            None => self.floats()?,
        };
        elements.first().copied().filter(|first| elements.iter().all(|other| other == first))
    }

    /// What is known of each element of an index tensor that is small enough to be a shape.
    pub fn elements(&self) -> Option<Vec<Dim>> {
        let count = element_count(self.shape.as_ref()?).fixed()?;
        if !self.dtype.is_index() || count > MAX_TRACKED {
            return None;
        }
        match &self.known {
            Known::Dims(elements) => Some(elements.clone()),
            Known::Constant(_) => self.ints().as_deref().map(shape_of),
            _ => Some(vec![Dim::Unknown; count as usize]),
        }
    }

    /// What is known of each element of a vector with one element for each axis of some tensor.
    pub fn vector_elements(&self, role: &str) -> Result<Vec<Dim>> {
        let is_vector = self.dtype.is_index() && self.dims().len() <= 1;
        ensure!(is_vector, InvalidModel, "{role} must be a vector of integers, not {self}");
        let unknown =
            || error!(UnsupportedUse, "{role} must have a short, fixed length, not {self}");
        self.elements().ok_or_else(unknown)
    }

    /// Like [`Self::vector_elements`], for a vector that has one element for each axis of `x`.
    pub fn per_axis(&self, x: &Self, role: &str) -> Result<Vec<Dim>> {
        let elements = self.vector_elements(role)?;
        let fits = elements.len() == x.dims().len();
        ensure!(fits, InvalidModel, "{role} must have one element for each axis of {x}");
        Ok(elements)
    }

    /// What is known of an operand that must be a single integer.
    pub fn single_element(&self, role: &str) -> Result<Dim> {
        match self.elements().as_deref() {
            Some(&[element]) => Ok(element),
            _ => Err(error!(InvalidModel, "{role} must be a single integer")),
        }
    }

    /// The same index tensor, known to have these elements, which wrap to its type.
    pub fn with_elements(self, elements: Vec<Dim>) -> Self {
        if !elements.is_empty() && elements.iter().all(|dim| matches!(dim, Dim::Unknown)) {
            return self;
        }
        let wrap = |dim| match dim {
            Dim::Fixed(x) if self.dtype == DType::I32 => Dim::Fixed((x as i32).into()),
            _ => dim,
        };
        Self { known: Known::Dims(elements.into_iter().map(wrap).collect()), ..self }
    }

    /// Whether the value comes from a node that could not be lowered.
    pub fn is_refused(&self) -> bool {
        self.dtype == DType::Unknown
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtype = self.stored_type();
        match &self.shape {
            Some(shape) => write!(f, "{dtype}{}", Dims(shape)),
            None => write!(f, "{dtype} of unknown rank"),
        }
    }
}
