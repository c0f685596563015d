//! Constants, conditions and optionals, which all dialects have alike.

use easy_ext::ext;

use super::source_op::{Args, FOREIGN_TYPE, check_data};
use crate::ir::build::{Arithmetic, Fills, Reshapes, Sizes};
use crate::ir::operators::Binary;
use crate::ir::{Builder, DType, Dim, Fact, Known, Tensor, Value, element_count};
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::limits::MAX_FOLD_GROWTH;

pub fn constant(b: &mut Builder, node: &Args) -> Result<Value> {
    let dtype = node.attrs.get_or("dtype", DType::F32)?;
    ensure!(dtype != DType::Unknown, UnsupportedUse, "it has {FOREIGN_TYPE}");
    ensure!(dtype.is_data(), UnsupportedUse, "a constant of type {dtype} is not supported");
    let tensor: Option<&Tensor> = node.attrs.optional("value")?;
    let tensor =
        tensor.ok_or_else(|| error!(InvalidModel, "the file does not hold its elements"))?;
    // FILL leaves a huge splat to run time.
    if let Some(element) = tensor.splat_element().filter(|_| tensor.len() > MAX_FOLD_GROWTH) {
        let (sizes, element) = (b.int_vector(tensor.shape()), b.constant(element.load()?));
        return b.fill(sizes, element);
    }
    Ok(b.constant(tensor.clone().load_if_small()?))
}

#[ext(Conditions)]
pub impl Builder {
    fn optional(&mut self, components: Option<Vec<Value>>) -> Value {
        self.value(Fact::handle(DType::Variant, Known::Optional(components)))
    }

    /// A condition as TensorFlow reads it: a scalar is true unless it is zero or an empty string,
    /// and any other tensor unless it has no elements.
    fn truth(&mut self, x: Value) -> Result<Value> {
        check_data(self, x, "the condition")?;
        let fact = self.fact(x).clone();
        match (fact.dims(), element_count(fact.dims())) {
            ([], _) if fact.dtype == DType::Bool => Ok(x),
            ([], _) => {
                let zero = self.constant(Tensor::zeros(fact.dtype, &[])?);
                self.binary(Binary::NotEqual, x, zero)
            }
            (_, Dim::Fixed(count)) => self.scalar(DType::Bool, count as f64),
            _ => {
                let flat = self.reshape_to(x, &[Dim::Unknown])?;
                let count = self.dim(flat, 0)?;
                self.truth(count)
            }
        }
    }
}
