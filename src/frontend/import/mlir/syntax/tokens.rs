//! Tokens, each of which skips the blanks and comments before it, and the combinators over them.

use std::borrow::Cow;

use nom::branch::alt;
use nom::bytes::complete::{tag, take_while, take_while1};
use nom::character::complete::{char, digit0, digit1, hex_digit1, one_of, satisfy};
use nom::combinator::{cut, opt};
use nom::multi::separated_list1;
use nom::sequence::{preceded, terminated};
use nom::{IResult, Parser};

use crate::frontend::import::mlir::fault::{Fault, fault};
use crate::support::diagnostic::error;

pub type Parsed<'a, T> = IResult<&'a str, T, Mismatch<'a>>;

/// A parser of a `T`.
pub trait Rule<'a, T>: Parser<&'a str, Output = T, Error = Mismatch<'a>> {}

impl<'a, T, P: Parser<&'a str, Output = T, Error = Mismatch<'a>>> Rule<'a, T> for P {}

/// Why a rule did not match. Every optional token makes one, so those cases allocate nothing.
pub enum Mismatch<'a> {
    Token { at: &'a str, token: &'static str },
    Rule { at: &'a str, rule: &'static str },
    Fault(Fault<'a>),
}

impl<'a> nom::error::ParseError<&'a str> for Mismatch<'a> {
    fn from_error_kind(at: &'a str, _: nom::error::ErrorKind) -> Self {
        Self::Rule { at, rule: "something else" }
    }

    fn append(_: &'a str, _: nom::error::ErrorKind, other: Self) -> Self {
        other
    }
}

impl<'a> From<Fault<'a>> for nom::Err<Mismatch<'a>> {
    fn from(fault: Fault<'a>) -> Self {
        Self::Failure(Mismatch::Fault(fault))
    }
}

impl<'a> From<nom::Err<Mismatch<'a>>> for Fault<'a> {
    fn from(failure: nom::Err<Mismatch<'a>>) -> Self {
        let (at, wanted) = match failure {
            nom::Err::Error(mismatch) | nom::Err::Failure(mismatch) => match mismatch {
                Mismatch::Token { at, token } => (at, format!("`{token}`")),
                Mismatch::Rule { at, rule } => (at, rule.to_owned()),
                Mismatch::Fault(fault) => return fault,
            },
            nom::Err::Incomplete(_) => unreachable!("no rule is a streaming parser"),
        };
        let end = if at.is_empty() { ", but the text ends" } else { "" };
        Self::new(&at[..0], error!(Corrupt, "expected {wanted}{end}"))
    }
}

pub fn expected<'a, T>(rule: &'static str, input: &'a str) -> Parsed<'a, T> {
    Err(nom::Err::Error(Mismatch::Rule { at: skip(input), rule }))
}

/// `blank ::= (whitespace | '//' rest-of-line)*`
pub fn skip(mut input: &str) -> &str {
    loop {
        input = input.trim_start();
        match input.strip_prefix("//") {
            Some(comment) => {
                input = &comment[comment.find(['\n', '\r']).unwrap_or(comment.len())..]
            }
            None => return input,
        }
    }
}

pub fn is_next(start: &str, input: &str) -> bool {
    skip(input).starts_with(start)
}

/// The text that `parser` matches, as a token that errors call `rule`. This goes by lengths: nom
/// 8.0's `recognize` goes by addresses, and loses the last digits of a number that ends the input.
fn lexeme<'a, T>(
    rule: &'static str,
    input: &'a str,
    mut parser: impl Rule<'a, T>,
) -> Parsed<'a, &'a str> {
    let start = skip(input);
    let Ok((rest, _)) = parser.parse(start) else { return expected(rule, start) };
    let (matched, rest) = start.split_at(start.len() - rest.len());
    Ok((rest, matched))
}

/// Punctuation, or a whole word.
pub fn token<'a>(token: &'static str) -> impl Fn(&'a str) -> Parsed<'a, &'a str> {
    move |input| {
        let at = skip(input);
        let cuts_word =
            |rest: &str| token.ends_with(char::is_alphabetic) && rest.starts_with(in_word);
        let mut parser = tag::<_, _, Mismatch>(token);
        let whole = parser.parse(at).ok().filter(|(rest, _)| !cuts_word(rest));
        whole.ok_or(nom::Err::Error(Mismatch::Token { at, token }))
    }
}

/// `(lead rule)?`
pub fn after<'a, T>(lead: &'static str, rule: impl Rule<'a, T>) -> impl Rule<'a, Option<T>> {
    opt(preceded(token(lead), cut(rule)))
}

/// `rule?`, for a rule that begins with `start`.
pub fn starting<'a, T: Default>(
    start: &'static str,
    mut rule: impl Rule<'a, T>,
) -> impl Rule<'a, T> {
    move |input| if is_next(start, input) { rule.parse(input) } else { Ok((input, T::default())) }
}

/// `item (',' item)*`
pub fn commas<'a, T>(item: impl Rule<'a, T>) -> impl Rule<'a, Vec<T>> {
    // Most lists are short, so spare capacity would be most of the tree's memory.
    separated_list1(token(","), cut(item)).map(|items| items.into_boxed_slice().into_vec())
}

/// `open (item (',' item)*)? close`
pub fn list<'a, T>(
    open: &'static str,
    item: impl Rule<'a, T>,
    close: &'static str,
) -> impl Rule<'a, Vec<T>> {
    let mut items = commas(item);
    move |input| {
        let (input, _) = token(open)(input)?;
        let (input, items) =
            if is_next(close, input) { (input, Vec::new()) } else { items.parse(input)? };
        Ok((token(close)(input)?.0, items))
    }
}

fn in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '.')
}

/// `word ::= (letter | '_') (letter | digit | [_$.])*`
pub fn word(input: &str) -> Parsed<'_, &str> {
    let first = satisfy(|c| c.is_ascii_alphabetic() || c == '_');
    lexeme("a name", input, (first, take_while(in_word)))
}

/// `id ::= sigil (letter | digit | [_$.-])+`, such as `%0`, `^bb0`, `#loc` or `!tf_type.string`.
pub fn id<'a>(sigil: char, rule: &'static str) -> impl Fn(&'a str) -> Parsed<'a, &'a str> {
    move |input| lexeme(rule, input, (char(sigil), take_while1(|c| in_word(c) || c == '-')))
}

/// `name ::= word | string`
pub fn name(input: &str) -> Parsed<'_, Cow<'_, str>> {
    if is_next("\"", input) {
        string.map(unescape_text).parse(input)
    } else {
        word.map(Cow::Borrowed).parse(input)
    }
}

/// `symbol ::= '@' name`
pub fn symbol(input: &str) -> Parsed<'_, Cow<'_, str>> {
    preceded(token("@"), name).parse(input)
}

/// `count ::= digit+`
pub fn count<T: std::str::FromStr>(input: &str) -> Parsed<'_, T> {
    let (rest, digits) = lexeme("a whole number", input, digit1)?;
    let too_large = |_| fault!(digits, Limit, "this number is too large");
    Ok((rest, digits.parse().map_err(too_large)?))
}

/// `number ::= '-'? ('0x' hex-digit+ | digit+ ('.' digit* ([eE] [+-]? digit+)?)?)`
pub fn number(input: &str) -> Parsed<'_, &str> {
    let exponent = (one_of("eE"), opt(one_of("+-")), digit1);
    let decimal = terminated(digit1, opt((char('.'), digit0, opt(exponent))));
    let digits = alt((preceded(tag("0x"), hex_digit1), decimal));
    lexeme("a number", input, (opt(char('-')), digits))
}

/// `string ::= '"' ([^"\\\n] | '\' escape)* '"'`, `escape ::= ["\\nt] | hex-digit hex-digit`
///
/// Gives the text between the quotes.
pub fn string(input: &str) -> Parsed<'_, &str> {
    let (inside, quote) = lexeme("a string", input, tag("\""))?;
    let mut rest = inside;
    loop {
        let stop = rest.bytes().position(|byte| matches!(byte, b'"' | b'\\' | b'\n'));
        rest = &rest[stop.unwrap_or(rest.len())..];
        if let Some(after) = rest.strip_prefix('"') {
            return Ok((after, &inside[..inside.len() - rest.len()]));
        }
        let Some(escaped) = rest.strip_prefix('\\') else {
            return Err(fault!(quote, Corrupt, "this string is never closed").into());
        };
        let unknown = || fault!(&rest[..1], Corrupt, "MLIR has no such escape");
        rest = escape(escaped).ok_or_else(unknown)?.1;
    }
}

/// The byte that follows a backslash, and the text after it.
fn escape(text: &str) -> Option<(u8, &str)> {
    match *text.as_bytes() {
        [byte @ (b'"' | b'\\'), ..] => Some((byte, &text[1..])),
        [b'n', ..] => Some((b'\n', &text[1..])),
        [b't', ..] => Some((b'\t', &text[1..])),
        [high, low, ..] => Some((hex_byte([high, low])?, &text[2..])),
        _ => None,
    }
}

pub fn hex_byte([high, low]: [u8; 2]) -> Option<u8> {
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}

/// The bytes of a text that [`string`] gave.
pub fn unescape(mut text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    while let Some((plain, escaped)) = text.split_once('\\') {
        let (byte, rest) = escape(escaped).unwrap_or((b'\\', escaped));
        bytes.extend(plain.bytes().chain([byte]));
        text = rest;
    }
    bytes.extend(text.bytes());
    bytes
}

pub fn unescape_text(text: &str) -> Cow<'_, str> {
    match text.contains('\\') {
        true => String::from_utf8_lossy(&unescape(text)).into_owned().into(),
        false => text.into(),
    }
}

/// `angled ::= '<' (angled | string | '->' | '>=' | [^<>"])* '>'`
///
/// Gives the text between the outer brackets.
pub fn angled(input: &str) -> Parsed<'_, &str> {
    let (inside, open) = token("<")(input)?;
    let (mut rest, mut depth) = (inside, 1usize);
    while depth > 0 {
        let stop = rest.bytes().position(|byte| matches!(byte, b'<' | b'>' | b'"' | b'-' | b'/'));
        let unclosed = || fault!(open, Corrupt, "this bracket is never closed");
        rest = &rest[stop.ok_or_else(unclosed)?..];
        rest = match rest.as_bytes() {
            [b'"', ..] => string(rest)?.0,
            [b'/', b'/', ..] => skip(rest),
            [b'-', b'>', ..] | [b'>', b'=', ..] => &rest[2..],
            [byte, ..] => {
                depth = depth + usize::from(*byte == b'<') - usize::from(*byte == b'>');
                &rest[1..]
            }
            [] => rest,
        };
    }
    Ok((rest, &inside[..inside.len() - rest.len() - 1]))
}

/// Succeeds only where nothing but blanks is left.
pub fn end(input: &str) -> Parsed<'_, ()> {
    if skip(input).is_empty() { Ok((input, ())) } else { expected("`>`", input) }
}
