//! An array of samples, read front to back.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};

use bytes::Bytes;
use npyz::{Endianness, NpyHeader, Order, TypeChar};

use crate::ir::{DType, Tensor, check_shape, shape_of};
use crate::support::diagnostic::{Diagnostic, Result, bail, ensure, error};

/// The bytes of one input of one call.
const MAX_SAMPLE_BYTES: u64 = 1 << 31;

/// The header of an array of numbers is far shorter, and has only these brackets: `{`, `(`.
const MAX_HEADER: usize = 1 << 12;
const MAX_BRACKETS: usize = 2;

/// How much of an array in Fortran order is turned at a time.
const BLOCK_BYTES: u64 = 1 << 24;

pub struct Array<'a> {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<i64>,
    /// Bytes for each element, and for each number or character in it.
    width: u64,
    unit: usize,
    is_big_endian: bool,
    /// Whether the first axis changes fastest. After [`Self::divide`], that holds within each part.
    is_fortran: bool,
    data: Box<dyn Read + 'a>,
}

impl<'a> Array<'a> {
    pub fn in_memory(name: &str, dtype: DType, shape: &[u64], bytes: &'a [u8]) -> Result<Self> {
        let (shape, unit) = (checked_shape(shape)?, dtype.size().unwrap_or(1));
        let (wanted, given) = (shape.iter().product::<i64>() as usize, bytes.len() / unit);
        ensure!(
            wanted == given,
            InvalidOption,
            "`{name}` has {given} elements, but its shape has {wanted}"
        );
        let (name, width, data) = (name.into(), unit as u64, Box::new(bytes));
        Ok(Self { name, dtype, shape, width, unit, is_big_endian: false, is_fortran: false, data })
    }

    /// From the contents of an `.npy` file.
    pub fn from_npy(name: &str, mut data: impl Read + 'a) -> Result<Self> {
        let damaged = |error| damaged(name, &error);
        let mut start = Vec::new();
        data.by_ref().take(MAX_HEADER as u64).read_to_end(&mut start).map_err(damaged)?;
        // The parser's time grows exponentially with the nesting, and its count of elements may overflow.
        let text = start
            .iter()
            .skip(10)
            .skip_while(|&&byte| byte != b'{')
            .take_while(|&&byte| byte != b'}');
        if start.starts_with(b"\x93NUMPY") {
            let (brackets, digits) = (
                text.clone().filter(|byte| b"{([".contains(byte)),
                text.filter(|byte| byte.is_ascii_digit()),
            );
            ensure!(
                brackets.count() <= MAX_BRACKETS,
                InvalidOption,
                "`{name}` holds records, not numbers"
            );
            ensure!(
                digits.count() <= u64::MAX.ilog10() as usize,
                Limit,
                "the shape of `{name}` is too large"
            );
        }
        let mut start = io::Cursor::new(start);
        let header = NpyHeader::from_reader(&mut start).map_err(damaged)?;
        let npyz::DType::Plain(kind) = header.dtype() else {
            bail!(InvalidOption, "`{name}` holds records, not numbers")
        };
        let size = kind.size_field();
        let (dtype, width, unit) = match (kind.type_char(), size) {
            (TypeChar::ByteStr, _) => (DType::String, size, 1),
            (TypeChar::UnicodeStr, _) => (DType::String, size.saturating_mul(4), 4),
            (TypeChar::Complex, 8) => (DType::C64, size, 4),
            (letter, _) => {
                let help =
                    "save arrays of numbers; give each length its own key, as in `0/x`, `1/x`";
                let unread = || {
                    error!(InvalidOption, "`{name}` has NumPy's type {kind}, which is not read")
                        .with_help(help)
                };
                (number_type(letter, size).ok_or_else(unread)?, size, size as usize)
            }
        };
        ensure!(
            (1..=MAX_SAMPLE_BYTES).contains(&width),
            Corrupt,
            "`{name}` has elements of {width} bytes"
        );
        Ok(Self {
            name: name.into(),
            dtype,
            shape: checked_shape(header.shape())?,
            width,
            unit,
            is_big_endian: kind.endianness() == Endianness::Big,
            is_fortran: header.order() == Order::Fortran,
            data: Box::new(BufReader::new(start.chain(data))),
        })
    }

    /// Prepares to read `parts` runs of `rows` rows, one after the other. In Fortran order each is
    /// spread over the whole file, so they are gathered in a temporary one.
    pub fn divide(&mut self, parts: u64, rows: u64) -> Result<()> {
        if !self.is_fortran || parts <= 1 {
            return Ok(());
        }
        let columns = self.shape[1..].iter().product::<i64>() as u64;
        let (column, run) = ((self.shape[0] as u64).saturating_mul(self.width), rows * self.width);
        let failed =
            |error| error!(Io, "cannot reorder `{}` in a temporary file: {error}", self.name);
        let mut spool = tempfile::tempfile().map_err(failed)?;
        let step = (BLOCK_BYTES / column.max(1)).max(1);
        for first in (0..columns).step_by(step as usize) {
            let block = read_bytes(&mut self.data, &self.name, step.min(columns - first) * column)?;
            for part in 0..parts {
                let runs = block
                    .chunks(column as usize)
                    .map(|all| &all[(part * run) as usize..][..run as usize]);
                spool.seek(SeekFrom::Start((part * columns + first) * run)).map_err(failed)?;
                spool.write_all(&Vec::from_iter(runs).concat()).map_err(failed)?;
            }
        }
        self.finish()?;
        spool.rewind().map_err(|error| damaged(&self.name, &error))?;
        self.data = Box::new(BufReader::new(spool));
        Ok(())
    }

    /// The next part, which has this shape.
    pub fn next(&mut self, shape: &[i64]) -> Result<Tensor> {
        let size = (shape.iter().product::<i64>() as u64).saturating_mul(self.width);
        ensure!(
            size <= MAX_SAMPLE_BYTES,
            Limit,
            "one sample of `{}` is larger than 2 GiB",
            self.name
        );
        let mut bytes = read_bytes(&mut self.data, &self.name, size)?;
        if self.is_big_endian {
            bytes.chunks_mut(self.unit).for_each(<[u8]>::reverse);
        }
        let mut axes = Vec::from_iter(0..shape.len());
        if self.is_fortran {
            axes.reverse();
        }
        let stored = Vec::from_iter(axes.iter().map(|&axis| shape[axis]));
        let tensor = match self.dtype {
            DType::String => Tensor::from_strings(
                &stored,
                bytes.chunks(self.width as usize).map(|padded| self.text(padded)).collect(),
            ),
            dtype => Tensor::from_bytes(dtype, &stored, bytes.into()),
        };
        tensor?.transpose(&axes)?.load()
    }

    /// Reads to the end, which is where an archive checks its checksum.
    pub fn finish(&mut self) -> Result<()> {
        let rest = BufReader::new(&mut self.data).fill_buf().map(drop);
        rest.map_err(|error| damaged(&self.name, &error))
    }

    fn text(&self, padded: &[u8]) -> Bytes {
        let mut text = match self.unit {
            1 => padded.to_vec(),
            _ => String::from_iter(
                padded
                    .as_chunks()
                    .0
                    .iter()
                    .filter_map(|&code| char::from_u32(u32::from_le_bytes(code))),
            )
            .into_bytes(),
        };
        while text.pop_if(|last| *last == 0).is_some() {}
        text.into()
    }
}

/// Memory grows with what is there, and not with what a header claims.
fn read_bytes(data: &mut dyn Read, name: &str, size: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    data.take(size).read_to_end(&mut bytes).map_err(|error| damaged(name, &error))?;
    ensure!(bytes.len() as u64 == size, Corrupt, "the array `{name}` ends early");
    Ok(bytes)
}

fn damaged(name: &str, error: &io::Error) -> Diagnostic {
    error!(Corrupt, "cannot read `{name}` as a NumPy array: {error}")
}

fn checked_shape(sizes: &[u64]) -> Result<Vec<i64>> {
    let shape = Vec::from_iter(sizes.iter().map(|&size| i64::try_from(size).unwrap_or(i64::MAX)));
    check_shape(&shape_of(&shape)).map(|()| shape)
}

fn number_type(letter: TypeChar, size: u64) -> Option<DType> {
    use DType::*;
    let types: &[DType] = match letter {
        TypeChar::Bool => &[Bool],
        TypeChar::Int => &[I8, I16, I32, I64],
        TypeChar::Uint => &[U8, U16, U32, U64],
        TypeChar::Float => &[F16, F32, F64],
        _ => &[],
    };
    types.iter().copied().find(|dtype| dtype.size() == Some(size as usize))
}
