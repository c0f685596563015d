//! The custom forms of StableHLO's ops, and of its attributes.

use nom::Parser;
use nom::multi::many1;
use nom::sequence::{delimited, preceded, separated_pair, terminated};

use super::file::Grammar;
use super::operations::{operand, value};
use super::tokens::{
    Parsed, after, angled, commas, is_next, list, number, skip, starting, string, symbol, token,
    word,
};
use super::{Attribute, Dictionary, Operand, Operation, Region, Type};
use crate::frontend::import::mlir::fault::fault;

/// The attribute that a keyword of an op stands for, where the two differ. An empty op stands for any.
const KEYWORDS: &[(&str, &str, &str)] = &[
    ("stablehlo.broadcast_in_dim", "dims", "broadcast_dimensions"),
    ("stablehlo.dynamic_broadcast_in_dim", "dims", "broadcast_dimensions"),
    ("stablehlo.transpose", "dims", "permutation"),
    ("stablehlo.iota", "dim", "iota_dimension"),
    ("stablehlo.dynamic_iota", "dim", "iota_dimension"),
    ("stablehlo.broadcast", "sizes", "broadcast_sizes"),
    ("", "dims", "dimensions"),
    ("", "dim", "dimension"),
    ("", "sizes", "slice_sizes"),
    ("", "low", "edge_padding_low"),
    ("", "high", "edge_padding_high"),
    ("", "interior", "interior_padding"),
    ("", "type", "fft_type"),
    ("", "length", "fft_length"),
    ("", "stride", "window_strides"),
    ("", "pad", "padding"),
    ("", "lhs_dilate", "lhs_dilation"),
    ("", "rhs_dilate", "rhs_dilation"),
    ("", "reverse", "window_reversal"),
];

impl<'a> Grammar<'_, 'a> {
    /// Parses what follows the name of `op`.
    pub fn stablehlo(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let rest = match &*op.name {
            "stablehlo.while" => return self.while_loop(input, op),
            "stablehlo.reduce" => return self.reduce(input, op),
            "sdy.mesh" => {
                return Ok((
                    (symbol, token("="), angled, |i| self.any_dictionary(i)).parse(input)?.0,
                    (),
                ));
            }
            "stablehlo.convolution" => self.convolution(input, op)?.0,
            "stablehlo.slice" => slice(input, op)?.0,
            "stablehlo.custom_call" => {
                let (rest, target) = symbol(input)?;
                op.attrs.push("call_target_name", Attribute::Symbol(target, Dictionary::default()));
                self.arguments(rest, op)?.0
            }
            "stablehlo.composite" => {
                let (rest, name) = string(input)?;
                op.attrs.push("name", Attribute::String(name));
                self.arguments(rest, op)?.0
            }
            _ => self.arguments(input, op)?.0,
        };
        self.signature(rest, op)
    }

    /// ```text
    /// arguments ::= '(' argument,* ')' | argument,*
    /// argument  ::= operand (angled | '[' number ']')? | word ('=' setting)?
    /// ```
    fn arguments(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let mut bare = ["comparison_direction", "compare_type"].into_iter();
        let argument = |input: &'a str| {
            if is_next("%", input) {
                let suffix = (starting("<", angled), starting("[", list("[", number, "]")));
                let (rest, operand) = terminated(operand, suffix).parse(input)?;
                op.operands.push(operand);
                return Ok((rest, ()));
            }
            let (rest, key) = word(input)?;
            if is_next("=", rest) {
                return self.keyword(key, rest, op);
            }
            op.attrs.push(bare.next().unwrap_or_default(), Attribute::String(key));
            Ok((rest, ()))
        };
        match skip(input).chars().next() {
            Some('(') => list("(", argument, ")").map(drop).parse(input),
            Some(':' | '{') => Ok((input, ())),
            _ => commas(argument).map(drop).parse(input),
        }
    }

    /// `keyword ::= word '=' setting ('x' setting)?`, after the word.
    fn keyword(self, key: &'a str, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let (rest, (_, first, second)) =
            (token("="), |i| self.setting(i), after("x", |i| self.setting(i))).parse(input)?;
        match (key, first, second) {
            ("batching_dims", left, Some(right)) => op.attrs.0.extend([
                ("lhs_batching_dimensions".into(), left),
                ("rhs_batching_dimensions".into(), right),
            ]),
            ("contracting_dims", left, Some(right)) => op.attrs.0.extend([
                ("lhs_contracting_dimensions".into(), left),
                ("rhs_contracting_dimensions".into(), right),
            ]),
            ("format", Attribute::String(format), _) => {
                let bits = format.strip_prefix('e').and_then(|bits| bits.split_once('m'));
                let (exponent, mantissa) = bits
                    .ok_or_else(|| fault!(format, Corrupt, "expected a format such as `e5m10`"))?;
                op.attrs.push("exponent_bits", Attribute::Number(exponent, None));
                op.attrs.push("mantissa_bits", Attribute::Number(mantissa, None));
            }
            (_, setting, _) => {
                let known = KEYWORDS
                    .iter()
                    .find(|row| row.1 == key && (row.0.is_empty() || row.0 == op.name));
                op.attrs.0.push((known.map_or(key, |row| row.2).into(), setting));
            }
        }
        Ok((rest, ()))
    }

    /// `setting ::= '[' setting,* ']' | angled | number | string | word`
    fn setting(self, input: &'a str) -> Parsed<'a, Attribute<'a>> {
        let inner = self.deeper(input)?;
        match skip(input).chars().next() {
            Some('[') => list("[", |i| inner.setting(i), "]").map(Attribute::List).parse(input),
            Some('<') => angled.map(|_| Attribute::Other).parse(input),
            Some('"') => string.map(Attribute::String).parse(input),
            Some('-' | '0'..='9') => {
                number.map(|literal| Attribute::Number(literal, None)).parse(input)
            }
            _ => word
                .map(|word| word.parse().map_or(Attribute::String(word), Attribute::Bool))
                .parse(input),
        }
    }

    /// `signature ::= dictionary? ':' (function-type | type,+ ('->' result-types)?)`
    ///
    /// Without an arrow, the last type is the result's.
    fn signature(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let (rest, attrs) = terminated(|i| self.any_dictionary(i), token(":")).parse(input)?;
        op.attrs.0.extend(attrs.0);
        let (rest, (mut types, results)) =
            (commas(|i| self.ty(i)), after("->", |i| self.result_types(i))).parse(rest)?;
        op.result_types = match (results, types.pop()) {
            (Some(results), _) | (_, Some(Type::Function(_, results))) => results,
            (None, last) if op.name == "stablehlo.optimization_barrier" => {
                types.into_iter().chain(last).collect()
            }
            (None, last) => last.into_iter().collect(),
        };
        Ok((rest, ()))
    }

    /// `convolution ::= '(' operand,* ')' 'dim_numbers' '=' layouts ',' 'window' '=' '{' keyword,* '}'`
    fn convolution(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let (start, operands) =
            terminated(list("(", operand, ")"), (token("dim_numbers"), token("="))).parse(input)?;
        let layout = || list("[", word.or(number), "]");
        let (rest, _) = (layout(), token("x"), layout(), token("->"), layout()).parse(start)?;
        op.operands = operands;
        op.attrs.push("dimension_numbers", Attribute::String(&start[..start.len() - rest.len()]));
        let keyword = |input| word(input).and_then(|(rest, key)| self.keyword(key, rest, op));
        (token(","), token("window"), token("="), list("{", keyword, "}")).map(drop).parse(rest)
    }

    /// `while ::= '(' (value '=' operand),* ')' (':' type,+)? attributes 'cond' region 'do' region`
    fn while_loop(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let variables = list("(", separated_pair(value, token("="), operand), ")");
        let region = |keyword| preceded(token(keyword), move |i| self.region(i));
        let (rest, (variables, types, _, cond, body)) = (
            variables,
            after(":", commas(|i| self.ty(i))),
            |i| self.attributes(i),
            region("cond"),
            region("do"),
        )
            .parse(input)?;
        let (names, operands): (Vec<_>, _) = variables.into_iter().unzip();
        (op.operands, op.result_types) = (operands, types.unwrap_or_default());
        let params = Vec::from_iter(names.into_iter().zip(op.result_types.clone()));
        op.regions = [cond, body].map(|region| Region { params: params.clone(), ..region }).into();
        Ok((rest, ()))
    }

    /// ```text
    /// reduce ::= ('(' operand 'init' ':' operand ')'),+ ('applies' word)? 'across' keyword signature
    ///            ('reducer' ('(' param ',' param ')')+ region)?
    /// ```
    fn reduce(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let pair = delimited(
            token("("),
            separated_pair(operand, (token("init"), token(":")), operand),
            token(")"),
        );
        let (rest, (pairs, applied, _, key)) =
            (commas(pair), after("applies", word), token("across"), word).parse(input)?;
        let (inputs, firsts): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        op.operands = [inputs, firsts].concat();
        let (rest, ()) = self.keyword(key, rest, op)?;
        let (rest, ()) = self.signature(rest, op)?;
        if let (Some(name), Some(result)) = (applied, op.result_types.first()) {
            op.regions.push(applying(
                name,
                Type::Tensor(Some(Vec::new()), Type::Element(result.dtype(), Vec::new()).into()),
            ));
            return Ok((rest, ()));
        }
        let param = || (|i| self.param(i)).map(|(param, _)| param);
        let pair = delimited(token("("), separated_pair(param(), token(","), param()), token(")"));
        let (rest, (_, pairs, region)) =
            (token("reducer"), many1(pair), |i| self.region(i)).parse(rest)?;
        let (left, right): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        op.regions.push(Region { params: [left, right].concat(), ..region });
        Ok((rest, ()))
    }

    /// ```text
    /// attribute ::= '#stablehlo' '<' word word '>' | '#stablehlo.conv' angled
    ///             | ('#stablehlo.dot' | '#stablehlo.gather' | '#stablehlo.scatter') '<' (word '=' setting),* '>'
    /// ```
    /// `None` for any other `kind`.
    pub fn stablehlo_attribute(
        self,
        kind: &str,
        input: &'a str,
    ) -> Option<Parsed<'a, Attribute<'a>>> {
        Some(match kind {
            "#stablehlo" => {
                delimited((token("<"), word), word, token(">")).map(Attribute::String).parse(input)
            }
            "#stablehlo.conv" => angled.map(Attribute::String).parse(input),
            "#stablehlo.dot" | "#stablehlo.gather" | "#stablehlo.scatter" => {
                let field = separated_pair(word.map(Into::into), token("="), |i| self.setting(i));
                list("<", field, ">")
                    .map(|fields| Attribute::Dictionary(Dictionary(fields)))
                    .parse(input)
            }
            _ => return None,
        })
    }
}

/// `slice ::= operand '[' (number ':' number (':' number)?),* ']'`
fn slice<'a>(input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
    let range = (number, token(":"), number, after(":", number))
        .map(|(start, _, end, step)| [start, end, step.unwrap_or("1")]);
    let (rest, (operand, ranges)) = (operand, list("[", range, "]")).parse(input)?;
    op.operands.push(operand);
    for (at, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
        op.attrs.push(
            name,
            Attribute::List(
                ranges.iter().map(|range| Attribute::Number(range[at], None)).collect(),
            ),
        );
    }
    Ok((rest, ()))
}

/// The region that `applies` stands for. Errors point to slices of the text, so its three values are named
/// by the empty start of the op's `name`, by its first letter, and by all of it.
fn applying(name: &str, scalar: Type) -> Region<'_> {
    let op = |op: &'static str, operands: &[usize]| Operation {
        name: op.into(),
        span: name,
        operands: operands
            .iter()
            .map(|&end| Operand { name: &name[..end.min(name.len())], index: 0 })
            .collect(),
        ..Operation::default()
    };
    let result = &name[..0];
    let applied = Operation {
        name: name.into(),
        results: vec![(result, 1)],
        result_types: vec![scalar.clone()],
        ..op("", &[1, name.len()])
    };
    let params = vec![(&name[..1], scalar.clone()), (name, scalar)];
    Region { params, ops: vec![applied, op("stablehlo.return", &[0])], ..Region::default() }
}
