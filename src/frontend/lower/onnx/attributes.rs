//! Reads a node's operands, of which any may be left out, and its attributes.

use easy_ext::ext;

use crate::frontend::lower::source_op::{Args, FOREIGN_TYPE};
use crate::ir::source::Attr;
use crate::ir::{Builder, DType, Value, resolve_axis};
use crate::support::diagnostic::{Result, ensure, error};

// The attributes that the reader adds to a node.
pub const OPSET: &str = "_opset";
pub const RESULT_COUNT: &str = "_result_count";
/// The position of each operand, if some are left out.
pub const SLOTS: &str = "_slots";

/// By its number in `TensorProto.DataType`.
pub fn dtype(number: i64) -> DType {
    use DType::*;
    let types = [
        Unknown, F32, U8, I8, U16, I16, I32, I64, String, Bool, F16, F64, U32, U64, C64, C128, BF16,
    ];
    types.get(number as usize).copied().unwrap_or(Unknown)
}

/// Arithmetic on a few numbers of this size cannot overflow.
fn small(number: i64, name: &str) -> Result<i64> {
    ensure!(i32::try_from(number).is_ok(), InvalidModel, "`{name}` must fit 32 bits");
    Ok(number)
}

#[ext(Attributes)]
pub impl Args<'_> {
    fn given(&self, slot: usize) -> Option<Value> {
        let at = match self.attrs.raw(SLOTS) {
            Some(Attr::List(slots)) => {
                slots.iter().position(|it| matches!(*it, Attr::Int(own) if own == slot as i64))?
            }
            _ => slot,
        };
        self.inputs.get(at).copied()
    }

    fn operand(&self, slot: usize) -> Result<Value> {
        self.given(slot).ok_or_else(|| error!(InvalidModel, "operand {slot} is missing"))
    }

    /// The first operands, which must be there.
    fn first<const N: usize>(&self) -> Result<[Value; N]> {
        (0..N).try_for_each(|slot| self.operand(slot).map(drop))?;
        Ok(std::array::from_fn(|slot| self.inputs[slot]))
    }

    fn opset(&self) -> i64 {
        self.attrs.get(OPSET).unwrap_or(0)
    }

    fn result_count(&self) -> i64 {
        self.attrs.get(RESULT_COUNT).unwrap_or(1)
    }

    fn int(&self, name: &str, default: i64) -> Result<i64> {
        small(self.attrs.get_or(name, default)?, name)
    }

    /// A required count.
    fn positive(&self, name: &str) -> Result<i64> {
        let count = small(self.attrs.get(name)?, name)?;
        ensure!(count > 0, InvalidModel, "`{name}` must be positive");
        Ok(count)
    }

    fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.attrs.get_or(name, i64::from(default))? != 0)
    }

    fn float(&self, name: &str, default: f32) -> Result<f64> {
        self.attrs.get_or(name, default).map(f64::from)
    }

    /// One of these words, of which the first is the default.
    fn word(&self, name: &str, words: &[&'static str]) -> Result<&'static str> {
        let given: &str = self.attrs.get_or(name, words[0])?;
        let known = words.iter().copied().find(|word| word.eq_ignore_ascii_case(given));
        known.ok_or_else(|| {
            error!(UnsupportedUse, "`{name}` must be one of {}, not {given}", words.join(", "))
        })
    }

    fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        let list: Option<Vec<i64>> = self.attrs.optional(name)?;
        list.map(|list| list.into_iter().map(|number| small(number, name)).collect()).transpose()
    }

    /// Exactly `count` integers, or so many times the `default` if there are none.
    fn each(&self, name: &str, count: usize, default: i64) -> Result<Vec<i64>> {
        let list = self
            .ints(name)?
            .filter(|list| !list.is_empty())
            .unwrap_or_else(|| vec![default; count]);
        ensure!(list.len() == count, InvalidModel, "`{name}` must have {count} elements");
        Ok(list)
    }

    fn axis(&self, rank: usize, default: i64) -> Result<usize> {
        resolve_axis(self.int("axis", default)?, rank)
    }

    /// Different axes, which older opsets have as the attribute `axes` and newer ones as an operand.
    fn axes(&self, b: &Builder, slot: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        let listed = self
            .given(slot)
            .map_or_else(|| self.ints("axes"), |axes| b.const_ints(axes, "the axes").map(Some))?;
        let Some(listed) = listed else { return Ok(None) };
        let axes =
            listed.into_iter().map(|axis| resolve_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
        let are_distinct =
            axes.len() <= rank && (0..axes.len()).all(|at| !axes[..at].contains(&axes[at]));
        ensure!(are_distinct, InvalidModel, "an axis is named twice");
        Ok(Some(axes))
    }

    /// An operand, which older opsets have as a list attribute.
    fn vector(&self, b: &mut Builder, slot: usize, name: &str) -> Result<Option<Value>> {
        let listed: Option<Vec<i64>> = self.attrs.optional(name)?;
        Ok(self.given(slot).or(listed.map(|list| b.int_vector(&list))))
    }

    fn dtype(&self, name: &str, default: DType) -> Result<DType> {
        let dtype = self.attrs.optional(name)?.map_or(default, dtype);
        ensure!(dtype.is_data(), UnsupportedUse, "`{name}` is {FOREIGN_TYPE}");
        Ok(dtype)
    }
}
