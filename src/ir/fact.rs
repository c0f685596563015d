//! What is known about a value before the model runs. Inference and folding share it, so shape
//! arithmetic still folds when one dimension is free.

use std::fmt;
use std::sync::Arc;

use super::{DType, Dim, Dims, Shape, Tensor, Value, shape_of};

#[derive(Clone, Debug)]
pub struct Fact {
    pub dtype: DType,
    /// `None` if even the rank is unknown, as for some results of custom ops.
    pub shape: Option<Shape>,
    pub known: Known,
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
        Self { dtype, shape: Some(shape.into()), known: Known::Nothing }
    }

    pub fn unranked(dtype: DType) -> Self {
        Self { dtype, shape: None, known: Known::Nothing }
    }

    pub fn constant(tensor: Tensor) -> Self {
        let (dtype, shape) = (tensor.dtype(), shape_of(tensor.shape()));
        Self { dtype, shape: Some(shape), known: Known::Constant(tensor) }
    }

    /// A list, a handle or an optional.
    pub fn handle(dtype: DType, known: Known) -> Self {
        Self { dtype, shape: Some(Vec::new()), known }
    }

    /// The same type and shape, with nothing known of the contents.
    pub fn without_value(&self) -> Self {
        Self { dtype: self.dtype, shape: self.shape.clone(), known: Known::Nothing }
    }

    pub fn rank(&self) -> Option<usize> {
        self.shape.as_ref().map(Vec::len)
    }

    /// The dimensions, or none if the rank is unknown.
    pub fn dims(&self) -> &[Dim] {
        self.shape.as_deref().unwrap_or_default()
    }

    pub fn tensor(&self) -> Option<&Tensor> {
        match &self.known {
            Known::Constant(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// Whether the value comes from a node that could not be lowered.
    pub fn is_refused(&self) -> bool {
        self.dtype == DType::Unknown
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.shape {
            Some(shape) => write!(f, "{}{}", self.dtype, Dims(shape)),
            None => write!(f, "{} of unknown rank", self.dtype),
        }
    }
}
