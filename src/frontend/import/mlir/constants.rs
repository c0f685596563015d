//! Constants, from the text between their angle brackets.

use std::collections::HashMap;

use bytes::Bytes;
use nom::Parser;
use nom::sequence::{delimited, terminated};

use super::fault::{At, Fault, fault};
use super::syntax::tokens::{
    Parsed, count, end, hex_byte, is_next, list, name, number, skip, string, token, unescape,
};
use super::syntax::{Chunk, Encoding, Type};
use crate::frontend::import::proto;
use crate::frontend::import::proto::TensorProto;
use crate::ir::{DType, Tensor, fixed_dims};
use crate::support::diagnostic::Diagnostic;

/// Elements of a sparse constant, all of which are in memory when it is used.
const MAX_SPARSE: i64 = 1 << 24;

/// `None` if the text leaves the elements out, or if no tensor can hold their type.
pub fn decode<'a>(
    chunk: &Chunk<'a>,
    encoding: Encoding,
    body: &'a str,
    ty: &Type,
) -> Result<Option<Tensor>, Fault<'a>> {
    let dtype = ty.dtype();
    if !dtype.is_data() || body == "__elided__" || body.starts_with("\"elided_large_const\"") {
        return Ok(None);
    }
    let shape = match ty {
        Type::Tensor(Some(shape), _) => fixed_dims(shape),
        _ => None,
    };
    let shape = shape.ok_or_else(|| fault!(body, Corrupt, "a constant needs a fixed shape"))?;
    let zeros = Tensor::zeros(dtype, &shape).at(body)?;
    Ok(Some(match encoding {
        Encoding::Dense if zeros.len() == 0 && skip(body).is_empty() => zeros,
        Encoding::Sparse if skip(body).is_empty() => zeros,
        Encoding::Dense => terminated(|i| dense(i, &zeros), end).parse(body)?.1,
        Encoding::Sparse => terminated(|i| sparse(i, &zeros), end).parse(body)?.1,
        Encoding::Resource => resource(chunk, body, &zeros)?,
        Encoding::TensorProto => tensor_proto(body, &zeros)?,
    }))
}

/// One number as a tensor of rank 0.
pub fn scalar(literal: &str, dtype: DType) -> Result<Tensor, Fault<'_>> {
    let mut elements = Elements::new(dtype);
    elements.element(literal)?;
    elements.finish(&[]).at(literal)
}

/// `dense ::= hex-string | element | nested`, in the type and shape of `like`.
fn dense<'a>(input: &'a str, like: &Tensor) -> Parsed<'a, Tensor> {
    if is_next("\"", input) && like.dtype() != DType::String {
        let (rest, digits) = string(input)?;
        return Ok((rest, from_raw(hex(digits)?, like).at(digits)?));
    }
    let shape = if is_next("[", input) { like.shape() } else { &[] };
    let mut elements = Elements::new(like.dtype());
    let (rest, ()) = elements.nested(input, shape)?;
    let tensor = elements.finish(shape).and_then(|tensor| spread(tensor, like));
    Ok((rest, tensor.at(input)?))
}

/// Repeats a scalar without storing the copies.
fn spread(tensor: Tensor, like: &Tensor) -> Result<Tensor, Diagnostic> {
    if tensor.shape() == like.shape() { Ok(tensor) } else { tensor.broadcast(like.shape()) }
}

/// `hex-string ::= '"0x' (hex-digit hex-digit)* '"'`
fn hex(text: &str) -> Result<Bytes, Fault<'_>> {
    let bytes = match text.strip_prefix("0x").map(|digits| digits.as_bytes().as_chunks()) {
        Some((pairs, [])) => pairs.iter().map(|&pair| hex_byte(pair)).collect(),
        _ => None,
    };
    bytes.ok_or_else(|| fault!(text, Corrupt, "expected `0x` and pairs of hexadecimal digits"))
}

/// Little-endian bytes of every element, or of one that repeats.
pub fn from_raw(bytes: Bytes, like: &Tensor) -> Result<Tensor, Diagnostic> {
    let (dtype, len) = (like.dtype(), like.len() as usize);
    if dtype == DType::Bool {
        // MLIR has stored bools both as bytes and, lowest first, as bits.
        if bytes.len() != len && bytes.len() == len.div_ceil(8) {
            let bits = (0..len).map(|at| i64::from(bytes[at / 8] >> (at % 8) & 1));
            return Tensor::from_ints(dtype, like.shape(), bits);
        }
        let shape = if bytes.len() == 1 { &[] } else { like.shape() };
        return spread(Tensor::from_ints(dtype, shape, bytes.into_iter().map(i64::from))?, like);
    }
    let shape = if dtype.size() == Some(bytes.len()) { &[] } else { like.shape() };
    spread(Tensor::from_bytes(dtype, shape, bytes)?, like)
}

/// `sparse ::= (count | '[' (count | '[' count,* ']'),* ']') ',' dense`
fn sparse<'a>(input: &'a str, zeros: &Tensor) -> Parsed<'a, Tensor> {
    let (dtype, shape) = (zeros.dtype(), zeros.shape());
    if zeros.len() > MAX_SPARSE {
        return Err(fault!(input, Limit, "a sparse constant has over {MAX_SPARSE} elements").into());
    }
    let repeated = || count::<i64>.map(|coordinate| vec![coordinate; shape.len()]);
    let indices = list("[", repeated().or(list("[", count, "]")), "]");
    let indices = repeated().map(|index| vec![index]).or(indices);
    let (rest, indices) = terminated(indices, token(",")).parse(input)?;
    let mut places = HashMap::new();
    for (place, index) in indices.iter().enumerate() {
        if index.len() != shape.len() || index.iter().zip(shape).any(|(at, size)| at >= size) {
            return Err(fault!(input, Corrupt, "index {place} lies outside {zeros:?}").into());
        }
        let flat = index.iter().zip(shape).fold(0, |flat, (at, size)| flat * size + at);
        places.entry(flat).or_insert(place);
    }
    let given = indices.len() as i64;
    let (rest, values) = dense(rest, &Tensor::zeros(dtype, &[given]).at(input)?)?;
    let scatter = move |inputs: &[Tensor], shape: &[i64]| {
        let table =
            Tensor::concat(&[inputs[0].clone(), Tensor::zeros(dtype, &[1])?], 0, &[given + 1])?;
        let place = |flat| places.get(&flat).copied().unwrap_or(given as usize);
        table.take(shape, (0..shape.iter().product()).map(place))
    };
    let tensor = Tensor::computed(dtype, shape, vec![values], scatter).at(input)?;
    Ok((rest, tensor.expect("a recipe of two steps is not too long")))
}

/// `resource ::= name`, for a hex-string that begins with four bytes of alignment.
fn resource<'a>(chunk: &Chunk<'a>, body: &'a str, like: &Tensor) -> Result<Tensor, Fault<'a>> {
    let (_, key) = terminated(name, end).parse(body)?;
    let missing = || fault!(body, Corrupt, "the file has no resource of this name");
    let bytes = hex(chunk.resources.get(&key).ok_or_else(missing)?)?;
    from_raw(bytes.slice(bytes.len().min(4)..), like).at(body)
}

/// `tensor-proto ::= ('tensor_proto' ':' | string ',') hex-string`, of a TensorProto in text form.
fn tensor_proto<'a>(body: &'a str, like: &Tensor) -> Result<Tensor, Fault<'a>> {
    let (_, digits) = delimited((name, token(":").or(token(","))), string, end).parse(body)?;
    let bytes = hex(digits)?;
    let text = bytes.strip_prefix(b"tftensor$");
    let text = text.ok_or_else(|| fault!(digits, Corrupt, "this is not a TensorProto"))?;
    let binary = proto::from_text::<TensorProto>(text).at(digits)?;
    let fits = |tensor: &Tensor| (tensor.dtype(), tensor.shape()) == (like.dtype(), like.shape());
    let tensor = proto::tensor(&binary).at(digits)?.filter(fits);
    tensor.ok_or_else(|| fault!(digits, Corrupt, "this TensorProto is not {like:?}"))
}

/// The elements that have been read so far.
struct Elements {
    dtype: DType,
    bytes: Vec<u8>,
    strings: Vec<Bytes>,
}

impl Elements {
    fn new(dtype: DType) -> Self {
        Self { dtype, bytes: Vec::new(), strings: Vec::new() }
    }

    fn finish(self, shape: &[i64]) -> Result<Tensor, Diagnostic> {
        match self.dtype {
            DType::String => Tensor::from_strings(shape, self.strings),
            dtype => Tensor::from_bytes(dtype, shape, self.bytes.into()),
        }
    }

    /// `nested ::= '[' nested,* ']' | element`
    fn nested<'a>(&mut self, input: &'a str, shape: &[i64]) -> Parsed<'a, ()> {
        let Some((&size, inner)) = shape.split_first() else { return self.element(input) };
        let (rest, items) = list("[", |i| self.nested(i, inner), "]").parse(input)?;
        match items.len() {
            found if found as i64 == size => Ok((rest, ())),
            found => {
                let open = &skip(input)[..1];
                Err(fault!(open, Corrupt, "this list has {found} items, but its type has {size}")
                    .into())
            }
        }
    }

    /// `element ::= string | '(' number ',' number ')' | 'true' | 'false' | number`
    fn element<'a>(&mut self, input: &'a str) -> Parsed<'a, ()> {
        let rest = match self.dtype {
            DType::String => {
                let (rest, text) = string(input)?;
                self.strings.push(unescape(text).into());
                rest
            }
            DType::C64 | DType::C128 => {
                let part = if self.dtype == DType::C64 { DType::F32 } else { DType::F64 };
                let (rest, (_, real, _, imaginary, _)) =
                    (token("("), number, token(","), number, token(")")).parse(input)?;
                self.push(real, part)?;
                self.push(imaginary, part)?;
                rest
            }
            DType::Bool if let Ok((rest, word)) = token("true").or(token("false")).parse(input) => {
                self.bytes.push(u8::from(word == "true"));
                rest
            }
            dtype => {
                let (rest, literal) = number(input)?;
                self.push(literal, dtype)?;
                rest
            }
        };
        Ok((rest, ()))
    }

    fn push<'a>(&mut self, literal: &'a str, dtype: DType) -> Result<(), Fault<'a>> {
        let unfit = || fault!(literal, Corrupt, "this is not a value of type {dtype}");
        let bits = bits(literal, dtype).ok_or_else(unfit)?;
        self.bytes.extend(&bits.to_le_bytes()[..dtype.size().ok_or_else(unfit)?]);
        Ok(())
    }
}

/// How `dtype` stores `literal`. For a float type, a hexadecimal literal is the bits themselves.
fn bits(literal: &str, dtype: DType) -> Option<u64> {
    if dtype.is_float() && !literal.starts_with("0x") {
        let value: f64 = literal.parse().ok()?;
        return Some(match dtype {
            DType::F16 => half::f16::from_f64(value).to_bits().into(),
            DType::BF16 => half::bf16::from_f64(value).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        });
    }
    let value = integer(literal)?;
    if dtype == DType::Bool {
        return (-1..=1).contains(&value).then_some(u64::from(value != 0));
    }
    // MLIR's plain integer types have no sign, so 255 and -1 are the same `i8`.
    let span = 1i128 << (8 * dtype.size()?.min(8));
    let least = if dtype.is_signed() { -span / 2 } else { 0 };
    (least..span).contains(&value).then_some(value as u64)
}

fn integer(literal: &str) -> Option<i128> {
    let (sign, digits) = literal.strip_prefix('-').map_or((1, literal), |digits| (-1, digits));
    let (radix, digits) = digits.strip_prefix("0x").map_or((10, digits), |digits| (16, digits));
    Some(sign * i128::from_str_radix(digits, radix).ok()?)
}
