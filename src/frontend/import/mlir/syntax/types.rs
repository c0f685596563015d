//! Types.

use nom::Parser;
use nom::combinator::opt;
use nom::sequence::terminated;

use super::file::Grammar;
use super::tokens::{
    Parsed, after, angled, commas, count, expected, id, is_next, list, number, skip, starting,
    token, word,
};
use super::{Type, Uniform};
use crate::frontend::import::mlir::fault::fault;
use crate::ir::{DType, Dim, Shape};
use crate::support::limits::MAX_RANK;

impl<'a> Grammar<'_, 'a> {
    /// `type ::= function-type | tensor-type | dialect-type | 'complex' '<' type '>' | word angled?`
    pub fn ty(self, input: &'a str) -> Parsed<'a, Type> {
        let inner = self.deeper(input)?;
        if is_next("(", input) {
            let (rest, (params, results)) = inner.function_type(input)?;
            return Ok((rest, Type::Function(params, results)));
        }
        if is_next("!", input) {
            return inner.dialect_type(input);
        }
        let (rest, dtype) = match word(input) {
            Ok((rest, "tensor" | "vector")) => return inner.tensor_type(rest),
            Ok((rest, "complex")) => {
                let (rest, (_, part, _)) = (token("<"), |i| inner.ty(i), token(">")).parse(rest)?;
                match part.dtype() {
                    DType::F32 => (rest, DType::C64),
                    DType::F64 => (rest, DType::C128),
                    _ => (rest, DType::Unknown),
                }
            }
            Ok((rest, "memref" | "tuple")) => (angled(rest)?.0, DType::Unknown),
            Ok((rest, name)) if let Some(dtype) = builtin_dtype(name) => (rest, dtype),
            _ => return expected("a type", input),
        };
        Ok((rest, Type::Element(dtype, Vec::new())))
    }

    /// `function-type ::= '(' type,* ')' '->' result-types`
    pub fn function_type(self, input: &'a str) -> Parsed<'a, (Vec<Type>, Vec<Type>)> {
        let params = terminated(list("(", |i| self.ty(i), ")"), token("->"));
        (params, |i| self.result_types(i)).parse(input)
    }

    /// `result-types ::= '(' type,* ')' | type`
    pub fn result_types(self, input: &'a str) -> Parsed<'a, Vec<Type>> {
        match is_next("(", input) {
            true => list("(", |i| self.ty(i), ")").parse(input),
            false => self.ty(input).map(|(rest, ty)| (rest, vec![ty])),
        }
    }

    /// `tensor-type ::= 'tensor' '<' ('*' 'x' | (dim 'x')*) type (',' attribute)? '>'`
    fn tensor_type(self, input: &'a str) -> Parsed<'a, Type> {
        let (rest, (_, shape)) = (token("<"), shape).parse(input)?;
        let (rest, (element, _, _)) =
            (|i| self.ty(i), after(",", |i| self.attribute(i)), token(">")).parse(rest)?;
        Ok((rest, Type::Tensor(shape, Box::new(element))))
    }

    /// `dialect-type ::= ('!tf_type.resource' | '!tf_type.variant') ('<' type,* '>')? | '!' id angled?`
    fn dialect_type(self, input: &'a str) -> Parsed<'a, Type> {
        let (rest, name) = id('!', "a type")(input)?;
        if !name.contains('.') && !rest.starts_with('<') {
            return Ok((rest, self.ty(self.expand(name)?)?.1));
        }
        if name == "!quant.uniform"
            && let Ok((rest, Some(uniform))) = uniform(rest)
        {
            return Ok((rest, Type::Quantized(Box::new(uniform))));
        }
        let dtype = match name.split_once('.') {
            Some(("!tf_executor", _) | ("!stablehlo", "token")) => return Ok((rest, Type::Token)),
            // Before TensorFlow 2.7 the types were in the `tf` dialect.
            Some(("!tf_type" | "!tf", name)) => tf_dtype(name),
            _ => DType::Unknown,
        };
        let (rest, held) = match dtype {
            DType::Resource | DType::Variant => {
                starting("<", list("<", |i| self.ty(i), ">")).parse(rest)?
            }
            _ => (starting("<", angled).parse(rest)?.0, Vec::new()),
        };
        Ok((rest, Type::Element(dtype, held)))
    }
}

/// ```text
/// uniform ::= '<' storage ('<' integer ':' integer '>')? ':' 'f32' (':' count)? ','
///             (channel | '{' channel,+ '}') '>'
/// channel ::= number (':' integer)?
/// ```
/// Any other form is a type that has no counterpart here.
fn uniform(input: &str) -> Parsed<'_, Option<Uniform>> {
    let integer = || number.map_opt(|text| text.parse::<i32>().ok().map(i64::from));
    let channel = || {
        (
            number.map_opt(|text| text.parse::<f64>().ok()),
            after(":", integer()).map(Option::unwrap_or_default),
        )
    };
    let limits = after(
        "<",
        (integer(), token(":"), integer(), token(">")).map(|(first, _, last, _)| [first, last]),
    );
    let channels = list("{", channel(), "}").or(commas(channel()));
    let (rest, (_, storage, limits, _, _, axis, _, channels, _)) = (
        token("<"),
        word,
        limits,
        token(":"),
        token("f32"),
        after(":", count),
        token(","),
        channels,
        token(">"),
    )
        .parse(input)?;
    let width = storage
        .trim_start_matches(['u', 's', 'i'])
        .parse::<u32>()
        .ok()
        .filter(|width| (1..=32).contains(width));
    let all = width.map(|width| {
        if storage.starts_with('u') {
            [0, (1 << width) - 1]
        } else {
            [-1 << (width - 1), (1 << (width - 1)) - 1]
        }
    });
    Ok((rest, all.map(|all| Uniform { limits: limits.unwrap_or(all), axis, channels })))
}

/// `shape ::= '*' 'x'? | (dim 'x'?)*`, `dim ::= count | '?' | '-1'`
pub fn shape(input: &str) -> Parsed<'_, Option<Shape>> {
    let past_x = |rest| skip(rest).strip_prefix('x').unwrap_or(rest);
    if let Ok((rest, _)) = token("*")(input) {
        return Ok((past_x(rest), None));
    }
    let dynamic = || token("?").or(token("-1")).map(|_| Dim::Unknown);
    let (mut rest, mut dims) = (input, Vec::new());
    while let (after, Some(dim)) = opt(dynamic().or(count.map(Dim::Fixed))).parse(rest)? {
        if dims.len() == MAX_RANK {
            return Err(
                fault!(&input[..0], Limit, "a tensor has more than {MAX_RANK} dimensions").into()
            );
        }
        dims.push(dim);
        rest = past_x(after);
    }
    Ok((rest, Some(dims)))
}

fn builtin_dtype(name: &str) -> Option<DType> {
    Some(match name {
        "f16" => DType::F16,
        "bf16" => DType::BF16,
        "f32" => DType::F32,
        "f64" => DType::F64,
        "i1" => DType::Bool,
        "i8" | "si8" => DType::I8,
        "i16" | "si16" => DType::I16,
        "i32" | "si32" => DType::I32,
        "i64" | "si64" | "index" => DType::I64,
        "ui8" => DType::U8,
        "ui16" => DType::U16,
        "ui32" => DType::U32,
        "ui64" => DType::U64,
        "none" => DType::Unknown,
        // Other widths, such as `i4` and `f8E5M2`.
        _ => {
            let width =
                ["i", "si", "ui", "f", "tf"].iter().find_map(|kind| name.strip_prefix(kind))?;
            return width.starts_with(|c: char| c.is_ascii_digit()).then_some(DType::Unknown);
        }
    })
}

/// A type of the `tf_type` dialect. A reference, such as `f32ref`, counts as what it refers to.
fn tf_dtype(name: &str) -> DType {
    match name.strip_suffix("ref").unwrap_or(name) {
        "string" => DType::String,
        "resource" => DType::Resource,
        "variant" => DType::Variant,
        "bool" => DType::Bool,
        "half" => DType::F16,
        "bfloat16" => DType::BF16,
        "complex64" => DType::C64,
        "complex128" => DType::C128,
        name => builtin_dtype(&name.replace("int", "i")).unwrap_or(DType::Unknown),
    }
}
