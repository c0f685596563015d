//! Protobuf's text format. It is translated to the binary one, so that one decoder serves both.
//!
//! ```text
//! message = { name [":"] (value | "[" [value { "," value }] "]") ["," | ";"] }
//! name    = word | "[" type URL "]"
//! value   = "{" message "}" | "<" message ">" | string { string } | ["-"] word
//! ```

use bytes::Bytes;

use super::tokens::Tokens;
use super::{
    AssetFileDef, DATA_TYPES, Declaration, Declared, Kind, REF_TYPE_OFFSET, UNUSED_FIELDS,
};
use crate::support::diagnostic::{Result, ensure, error};

const MAX_DEPTH: usize = 100;

/// The field of `Any` that holds the message.
const ANY_VALUE: u32 = 2;

/// The binary form of a message of type `M`.
pub fn from_text<M: Declared>(text: &[u8]) -> Result<Bytes> {
    let mut tokens = Tokens::new(text);
    let binary = message(&mut tokens, M::KIND.declaration(), None, 0);
    binary.map(Bytes::from).map_err(|error| tokens.locate(error))
}

/// The name of the first field, which tells what kind of message the text holds.
pub fn first_field(text: &[u8]) -> &str {
    Tokens::new(text).word().unwrap_or_default()
}

/// Reads up to `close`, or to the end. A message without a declaration is checked and dropped.
fn message(
    tokens: &mut Tokens,
    declaration: Option<&Declaration>,
    close: Option<u8>,
    depth: usize,
) -> Result<Vec<u8>> {
    ensure!(depth <= MAX_DEPTH, Limit, "messages are nested more than {MAX_DEPTH} deep");
    let mut binary = Vec::new();
    while tokens.peek() != close {
        let field = field(tokens, declaration)?;
        tokens.eat(b':');
        if !tokens.eat(b'[') {
            value(tokens, field, &mut binary, depth)?;
        } else if !tokens.eat(b']') {
            value(tokens, field, &mut binary, depth)?;
            while tokens.eat(b',') {
                value(tokens, field, &mut binary, depth)?;
            }
            tokens.expect(b']')?;
        }
        let _ = tokens.eat(b',') || tokens.eat(b';');
    }
    Ok(binary)
}

/// The number and kind of the field that is named next, if it is used.
fn field(tokens: &mut Tokens, message: Option<&Declaration>) -> Result<Option<(u32, Kind)>> {
    if tokens.eat(b'[') {
        let is_asset = tokens.word()?.ends_with("/tensorflow.AssetFileDef");
        tokens.expect(b']')?;
        return Ok(is_asset.then_some((ANY_VALUE, AssetFileDef::KIND)));
    }
    let name = tokens.word()?;
    let Some(message) = message else { return Ok(None) };
    if let Some(field) = message.fields.iter().find(|f| f.name.trim_start_matches("r#") == name) {
        return Ok(Some((field.number, field.kind)));
    }
    let unused = UNUSED_FIELDS.iter().find(|(owner, _)| *owner == message.name);
    let exists = unused.is_none_or(|(_, unused)| unused.contains(&name));
    ensure!(exists, Corrupt, "a {} has no field `{name}`", message.name);
    Ok(None)
}

fn value(
    tokens: &mut Tokens,
    field: Option<(u32, Kind)>,
    binary: &mut Vec<u8>,
    depth: usize,
) -> Result<()> {
    let kind = field.map(|(_, kind)| kind);
    let value = match (tokens.peek(), kind) {
        (Some(open @ (b'{' | b'<')), None | Some(Kind::Message(_))) => {
            tokens.eat(open);
            let close = if open == b'{' { b'}' } else { b'>' };
            let declaration = kind.and_then(Kind::declaration);
            let binary = message(tokens, declaration, Some(close), depth + 1)?;
            tokens.eat(close);
            Wire::Sized(binary)
        }
        (Some(b'"' | b'\''), None | Some(Kind::Bytes)) => Wire::Sized(tokens.string()?),
        (_, Some(Kind::Message(_))) => return Err(tokens.expected("`{`")),
        (_, Some(Kind::Bytes)) => return Err(tokens.expected("a quoted string")),
        (_, kind) => {
            let negative = tokens.eat(b'-');
            let word = tokens.word()?;
            let Some(kind) = kind else { return Ok(()) };
            scalar(kind, negative, word).ok_or_else(|| {
                error!(Corrupt, "`{word}` is not a value that this field can have")
            })?
        }
    };
    if let Some((number, _)) = field {
        value.write(number, binary);
    }
    Ok(())
}

fn scalar(kind: Kind, negative: bool, word: &str) -> Option<Wire> {
    let float = || {
        let size: f64 =
            word.parse().ok().or_else(|| word.strip_suffix(['f', 'F'])?.parse().ok())?;
        Some(if negative { -size } else { size })
    };
    match kind {
        Kind::Float => Some(Wire::Fixed32((float()? as f32).to_le_bytes())),
        Kind::Double => Some(Wire::Fixed64(float()?.to_le_bytes())),
        Kind::Bool => match (negative, word) {
            (false, "true" | "True" | "t" | "1") => Some(Wire::Varint(1)),
            (false, "false" | "False" | "f" | "0") => Some(Wire::Varint(0)),
            _ => None,
        },
        Kind::Integer { min, max } => {
            let value = i128::from(integer(word)?) * if negative { -1 } else { 1 };
            (min..=max).contains(&value).then_some(Wire::Varint(value as u64))
        }
        Kind::Bytes | Kind::Message(_) => None,
    }
}

/// A number, or the name of a type. Types that are never converted all count as invalid.
fn integer(word: &str) -> Option<u64> {
    match word.as_bytes() {
        [b'D', b'T', b'_', ..] => {
            let (name, offset) =
                word.strip_suffix("_REF").map_or((word, 0), |n| (n, REF_TYPE_OFFSET));
            let known = DATA_TYPES.iter().find(|known| known.1 == name);
            Some(known.map_or(0, |known| known.0 + offset) as u64)
        }
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&word[2..], 16).ok(),
        [b'0', ..] => u64::from_str_radix(word, 8).ok(),
        _ => word.parse().ok(),
    }
}

enum Wire {
    Varint(u64),
    Fixed64([u8; 8]),
    Sized(Vec<u8>),
    Fixed32([u8; 4]),
}

impl Wire {
    fn write(self, number: u32, binary: &mut Vec<u8>) {
        let (wire_type, prefix, payload): (u64, _, &[u8]) = match &self {
            Self::Varint(value) => (0, Some(*value), &[]),
            Self::Fixed64(bytes) => (1, None, bytes),
            Self::Sized(bytes) => (2, Some(bytes.len() as u64), bytes),
            Self::Fixed32(bytes) => (5, None, bytes),
        };
        for mut varint in std::iter::once(u64::from(number) << 3 | wire_type).chain(prefix) {
            while varint >= 0x80 {
                binary.push(varint as u8 | 0x80);
                varint >>= 7;
            }
            binary.push(varint as u8);
        }
        binary.extend_from_slice(payload);
    }
}

#[cfg(test)]
mod tests {
    use super::super::{ListValue, decode};
    use super::*;

    fn list(text: &str) -> Result<ListValue> {
        decode(&from_text::<ListValue>(text.as_bytes())?)
    }

    #[test]
    fn numbers() {
        let found =
            list("i: [0, -0x10, 017, - 9], f: [.5f, -1E+2, 3, inf]; b: [t, False] i: 1").unwrap();
        assert_eq!(found.i, [0, -16, 15, -9, 1]);
        assert_eq!(found.f, [0.5, -100.0, 3.0, f32::INFINITY]);
        assert_eq!(found.b, [true, false]);
        assert_eq!(
            list("type: [DT_INT32, DT_FLOAT_REF, 9, DT_QINT8]").unwrap().r#type,
            [3, 101, 9, 0]
        );
    }

    #[test]
    fn strings() {
        let found = list("s: 'a\"#' # comment\n \"\\x41\\1012\\0\\u00e9é\\?\" s: ''").unwrap();
        assert_eq!(found.s, ["a\"#AA2\0éé?", ""]);
    }

    #[test]
    fn mistakes() {
        for (text, message) in [
            ("i: 1.5", "line 1, column 7: `1.5` is not a value"),
            ("i: 9223372036854775808", "is not a value"),
            ("f: 1,5", "no field `5`"),
            ("i: 1\ns: 'a\n'", "line 2, column 6: a string is not closed"),
            (r"s: '\777'", "invalid escape"),
            (r"s: '\9'", "invalid escape"),
            ("s: a", "expected a quoted string"),
            ("shape { dim {", "truncated"),
            ("shape { > }", "found `>`"),
            ("i: [1 2]", "expected `]`"),
        ] {
            let error = list(text).unwrap_err();
            assert!(error.message().contains(message), "{text}: {error}");
        }
    }
}
