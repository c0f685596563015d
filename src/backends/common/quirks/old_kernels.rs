//! Cases that kernels of TensorFlow Lite 2.14 lack, although the operator's version is the same.

use crate::ir::build::{Arithmetic, Joins, Sizes};
use crate::ir::operators::{Binary, Custom, Split, SplitV, Unary};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Fact, Pending, Value};
use crate::support::diagnostic::Result;

/// SPLIT takes no int64, and SPLIT_V does.
pub fn split_of_int64(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Split { count }, &[axis, x]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    require!(b.dtype(x) == DType::I64);
    let whole = b.dim(x, b.const_int(axis, "the axis")? as usize)?;
    let size = b.with_scalar(Binary::FloorDiv, whole, count as f64)?;
    let inputs = [x, b.pack(&vec![size; count], 0)?, axis];
    b.push_many_as(SplitV { count }, &inputs, node.results.to_vec()).map(Some)
}

/// SIGN turns NaN into 0.
pub fn sign_of_nan(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Unary::Sign && node.results[0].dtype == DType::F32);
    let x = node.inputs[Unary::INPUT];
    let sign = node.pass_on(b, Unary::Sign, &[x], node.results.to_vec())?[0];
    let is_number = b.binary(Binary::Equal, x, x)?;
    one(b.select(is_number, sign, x))
}

/// The spectrogram of one channel starts with samples left over from the one before.
pub fn spectrogram_channels(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(node.op.get().is_some_and(|op: &Custom| op.name == "AudioSpectrogram"));
    let (&[audio], [result]) = (node.inputs, node.results) else { return Ok(None) };
    let channels = need!(need!(result.dims().first()).fixed().filter(|&count| count > 1));
    let mono = Fact::new(result.dtype, [&[Dim::Fixed(1)], &result.dims()[1..]].concat());
    let parts = b.split_evenly(audio, 1, channels)?.into_iter();
    let parts = parts
        .map(|part| b.push_as(node.op.clone(), &[part], mono.clone()))
        .collect::<Result<Vec<_>>>()?;
    one(b.concat(&parts, 0))
}
