//! Reads a node's attributes.

use crate::frontend::lower::source_op::{Args, FOREIGN_TYPE};
use crate::ir::source::Attr;
use crate::ir::{DType, Shape};
use crate::support::diagnostic::{Result, bail, ensure, error};
use easy_ext::ext;

/// What the name of a custom call starts with. Its target follows.
pub const CUSTOM_CALL: &str = "custom_call @";

/// Stands for the index of the CPU among a module's platforms, where that is not known.
pub const UNKNOWN_PLATFORM: &str = "jax.platform_index";

// The attributes that the reader adds to a node.
pub const REGION: &str = "_region";
pub const RESULT_TYPE: &str = "_result_type";
pub const RESULT_SHAPE: &str = "_result_shape";
pub const KEEPS_DYNAMIC_SIZES: &str = "_keeps_dynamic_sizes";

/// No list that describes axes is longer.
const MAX_LISTED: i64 = 2 * crate::support::limits::MAX_RANK as i64;

fn flatten_numbers(attr: &Attr, numbers: &mut Vec<i64>) -> Option<()> {
    match attr {
        Attr::Int(number) => numbers.push(*number),
        Attr::Bool(flag) => numbers.push((*flag).into()),
        Attr::List(items) => items.iter().try_for_each(|item| flatten_numbers(item, numbers))?,
        Attr::Tensor(tensor) if tensor.len() <= MAX_LISTED => numbers.extend(tensor.ints().ok()?),
        _ => return None,
    }
    Some(())
}

#[ext(Attributes)]
pub impl Args<'_> {
    /// A list of integers, flattened. Text leaves out an empty one.
    fn numbers(&self, name: &str) -> Result<Vec<i64>> {
        let mut numbers = Vec::new();
        let read =
            self.attrs.raw(name).map_or(Some(()), |attr| flatten_numbers(attr, &mut numbers));
        // Arithmetic on a few numbers of this size cannot overflow.
        let fits = read.is_some() && numbers.iter().all(|&number| i32::try_from(number).is_ok());
        ensure!(fits, InvalidModel, "attribute `{name}` must be a short list of 32-bit integers");
        Ok(numbers)
    }

    /// Exactly `count` integers, or so many times the `default` if there are none.
    fn per_axis(&self, name: &str, count: usize, default: i64) -> Result<Vec<i64>> {
        let numbers = self.numbers(name)?;
        ensure!(
            numbers.is_empty() || numbers.len() == count,
            InvalidModel,
            "attribute `{name}` must have {count} elements"
        );
        Ok(if numbers.is_empty() { vec![default; count] } else { numbers })
    }

    /// Different axes of a tensor of this `rank`.
    fn axes(&self, name: &str, rank: usize) -> Result<Vec<usize>> {
        let mut axes = Vec::new();
        for number in self.numbers(name)? {
            match usize::try_from(number) {
                Ok(axis) if axis < rank && !axes.contains(&axis) => axes.push(axis),
                _ => {
                    bail!(InvalidModel, "attribute `{name}` must name different axes below {rank}")
                }
            }
        }
        Ok(axes)
    }

    fn axis(&self, name: &str, rank: usize) -> Result<usize> {
        self.axes(name, rank)?
            .pop()
            .ok_or_else(|| error!(InvalidModel, "attribute `{name}` is missing"))
    }

    fn result_type(&self) -> Result<DType> {
        let dtype: DType = self.attrs.get(RESULT_TYPE)?;
        ensure!(dtype.is_data(), UnsupportedUse, "its result has {FOREIGN_TYPE}");
        Ok(dtype)
    }

    fn result_shape(&self) -> Result<Shape> {
        let shape: Option<Shape> = self.attrs.get(RESULT_SHAPE)?;
        let shape = shape.ok_or_else(|| error!(UnsupportedUse, "its result's rank is unknown"))?;
        crate::ir::check_shape(&shape).map(|()| shape)
    }
}

/// The axes below `rank` that are not among the `taken` ones.
pub fn other_axes(rank: usize, taken: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !taken.contains(axis)).collect()
}
