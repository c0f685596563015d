//! Reads a table from a text file, as InitializeTableFromTextFileV2 does.

use bytes::Bytes;

use crate::ir::source::{Asset, Attrs};
use crate::ir::{DType, Tensor};
use crate::support::diagnostic::{Result, bail, ensure, error};

const WHOLE_LINE: i64 = -2;
const LINE_NUMBER: i64 = -1;

/// The keys and the values, with these `types`.
pub fn read(asset: &Asset, attrs: &Attrs, types: [DType; 2]) -> Result<[Tensor; 2]> {
    let text = Vec::from((asset.read)(&asset.path)?);
    parse(text, attrs, types).map_err(|error| error.within(asset.path.display()))
}

fn parse(mut text: Vec<u8>, attrs: &Attrs, [key, value]: [DType; 2]) -> Result<[Tensor; 2]> {
    // TensorFlow drops every carriage return, and keeps a byte-order mark as part of the first key.
    text.retain(|&byte| byte != b'\r');
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let mut lines: Vec<&[u8]> =
        lines.map(|line| line.strip_suffix(b"\n").unwrap_or(line)).collect();
    if let Ok(size) = usize::try_from(attrs.get_or("vocab_size", -1)?) {
        ensure!(size <= lines.len(), Corrupt, "it has {} lines, not {size}", lines.len());
        lines.truncate(size);
    }
    if let Some(index) = lines.iter().position(|line| line.is_empty()) {
        bail!(Corrupt, "line {} is empty", index + 1);
    }
    Ok([column(&lines, attrs, "key_index", key)?, column(&lines, attrs, "value_index", value)?])
}

fn column(lines: &[&[u8]], attrs: &Attrs, attr: &str, dtype: DType) -> Result<Tensor> {
    let (index, shape) = (attrs.get::<i64>(attr)?, [lines.len() as i64]);
    if index == LINE_NUMBER {
        let offset: i64 = attrs.get_or("offset", 0)?;
        return Tensor::from_ints(
            dtype,
            &shape,
            (0..shape[0]).map(|line| line.wrapping_add(offset)),
        );
    }
    let &[delimiter] = attrs.get_or("delimiter", "\t")?.as_bytes() else {
        bail!(InvalidModel, "the delimiter must be one character");
    };
    let fields = lines.iter().zip(1..).map(|(&line, number)| {
        let mut fields = line.split(|&byte| byte == delimiter);
        let field = if index == WHOLE_LINE { Some(line) } else { fields.nth(index as usize) };
        field.ok_or_else(|| error!(Corrupt, "line {number} has no column {index}"))
    });
    let fields = fields.collect::<Result<Vec<_>>>()?;
    match dtype {
        DType::String => {
            Tensor::from_strings(&shape, fields.into_iter().map(Bytes::copy_from_slice).collect())
        }
        _ if dtype.is_float() => Tensor::from_floats(dtype, &shape, numbers(&fields, dtype)?),
        _ => Tensor::from_ints(dtype, &shape, numbers(&fields, dtype)?),
    }
}

fn numbers<T: std::str::FromStr>(fields: &[&[u8]], dtype: DType) -> Result<Vec<T>> {
    let parse = |(field, number): (&&[u8], usize)| {
        let parsed = String::from_utf8_lossy(field).trim().parse();
        parsed.map_err(|_| error!(Corrupt, "line {number} is not of type {dtype}"))
    };
    fields.iter().zip(1..).map(parse).collect()
}
