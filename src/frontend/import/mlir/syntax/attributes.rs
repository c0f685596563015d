//! Attributes and locations.

use nom::Parser;
use nom::combinator::opt;
use nom::multi::many0;
use nom::sequence::{delimited, preceded, terminated};

use super::file::Grammar;
use super::tokens::{
    Parsed, after, angled, commas, count, expected, id, is_next, list, name, number, skip,
    starting, string, symbol, token, unescape_text, word,
};
use super::types::shape;
use super::{Attribute, Dictionary, Encoding, Label, Location};

impl<'a> Grammar<'_, 'a> {
    /// ```text
    /// attribute ::= (number | string) (':' type)? | symbol ('::' symbol)* | '[' attribute,* ']'
    ///             | dictionary | dialect-attribute | keyword-attribute
    /// ```
    pub fn attribute(self, input: &'a str) -> Parsed<'a, Attribute<'a>> {
        let inner = self.deeper(input)?;
        let suffix = || after(":", move |i| inner.ty(i));
        match skip(input).chars().next() {
            Some('-' | '0'..='9') => (number, suffix())
                .map(|(literal, ty)| Attribute::Number(literal, ty.map(|ty| ty.dtype())))
                .parse(input),
            Some('"') => (string, suffix()).map(|(text, _)| Attribute::String(text)).parse(input),
            Some('@') => (symbol, many0(preceded(token("::"), symbol)))
                .map(|(name, _)| Attribute::Symbol(name, Dictionary::default()))
                .parse(input),
            Some('[') => list("[", |i| inner.attribute(i), "]").map(Attribute::List).parse(input),
            Some('{') => (|i| inner.dictionary(i)).map(Attribute::Dictionary).parse(input),
            Some('#') => inner.dialect_attribute(input),
            Some('(' | '!') => (|i| inner.ty(i)).map(Attribute::Type).parse(input),
            _ => inner.keyword_attribute(input),
        }
    }

    /// `dictionary ::= '{' (name ('=' attribute)?),* '}'`
    pub fn dictionary(self, input: &'a str) -> Parsed<'a, Dictionary<'a>> {
        let value = after("=", |i| self.attribute(i)).map(|v| v.unwrap_or(Attribute::Bool(true)));
        list("{", (name, value), "}").map(Dictionary).parse(input)
    }

    /// `dictionary?`
    pub fn any_dictionary(self, input: &'a str) -> Parsed<'a, Dictionary<'a>> {
        let present = is_next("{", input) && !is_next("{-#", input);
        if present { self.dictionary(input) } else { Ok((input, Dictionary::default())) }
    }

    /// ```text
    /// keyword-attribute ::= 'true' | 'false' | 'unit' | location | type
    ///                     | ('dense' | 'sparse' | 'dense_resource' | 'opaque') elements
    ///                     | 'array' '<' type (':' attribute,+)? '>'
    ///                     | ('affine_map' | 'affine_set' | 'strided') angled
    /// ```
    fn keyword_attribute(self, input: &'a str) -> Parsed<'a, Attribute<'a>> {
        match word(input) {
            Ok((rest, "true" | "unit")) => Ok((rest, Attribute::Bool(true))),
            Ok((rest, "false")) => Ok((rest, Attribute::Bool(false))),
            Ok((rest, "dense")) => self.elements(Encoding::Dense, rest),
            Ok((rest, "sparse")) => self.elements(Encoding::Sparse, rest),
            Ok((rest, "dense_resource")) => self.elements(Encoding::Resource, rest),
            Ok((rest, "opaque")) => self.elements(Encoding::TensorProto, rest),
            Ok((rest, "array")) => {
                let items = after(":", commas(|i| self.attribute(i)));
                delimited((token("<"), |i| self.ty(i)), items, token(">"))
                    .map(|items| Attribute::List(items.unwrap_or_default()))
                    .parse(rest)
            }
            Ok((rest, "affine_map" | "affine_set" | "strided")) => {
                Ok((angled(rest)?.0, Attribute::Other))
            }
            Ok((_, "loc")) => Ok((self.location(input)?.0, Attribute::Other)),
            _ => match self.ty(input) {
                Err(nom::Err::Error(_)) if !is_next("tensor", input) => {
                    expected("an attribute", input)
                }
                ty => ty.map(|(rest, ty)| (rest, Attribute::Type(ty))),
            },
        }
    }

    /// `elements ::= angled ':' type`
    fn elements(self, encoding: Encoding, input: &'a str) -> Parsed<'a, Attribute<'a>> {
        let (rest, (body, _, ty)) = (angled, token(":"), |i| self.ty(i)).parse(input)?;
        Ok((rest, Attribute::Elements(encoding, body, ty)))
    }

    /// ```text
    /// dialect-attribute ::= '#tf_type.shape' '<' shape '>'
    ///                     | '#tf_type.func' '<' (symbol | '""') ',' dictionary '>'
    ///                     | '#tf_type' '<' 'tensor_proto' ':' string '>' ':' type
    ///                     | '#' id angled? (':' type)?
    /// ```
    fn dialect_attribute(self, input: &'a str) -> Parsed<'a, Attribute<'a>> {
        let (rest, kind) = id('#', "an attribute")(input)?;
        if let Some(parsed) = self.stablehlo_attribute(kind, rest) {
            return parsed;
        }
        match kind {
            "#tf_type.shape" | "#tf.shape" => {
                delimited(token("<"), shape, token(">")).map(Attribute::Shape).parse(rest)
            }
            "#tf_type.func" | "#tf.func" => {
                let function = preceded(opt(token("@")), name);
                (token("<"), function, token(","), |i| self.dictionary(i), token(">"))
                    .map(|(_, name, _, attrs, _)| Attribute::Symbol(name, attrs))
                    .parse(rest)
            }
            "#tf_type" if rest.starts_with("<tensor_proto") => {
                self.elements(Encoding::TensorProto, rest)
            }
            _ if kind.contains('.') || rest.starts_with('<') => {
                let (rest, _) = (starting("<", angled), after(":", |i| self.ty(i))).parse(rest)?;
                Ok((rest, Attribute::Other))
            }
            alias => Ok((rest, self.attribute(self.expand(alias)?)?.1)),
        }
    }

    /// `location ::= ('loc' '(' place ')')?`
    pub fn location(self, input: &'a str) -> Parsed<'a, Location<'a>> {
        let place = delimited(token("("), |i| self.place(i), token(")"));
        after("loc", place).map(Option::unwrap_or_default).parse(input)
    }

    /// ```text
    /// place ::= 'unknown' | '#' id | 'callsite' '(' place 'at' place ')'
    ///         | 'fused' angled? '[' place,* ']' | string ('(' place ')')?
    ///         | string ':' count (':' count ('to' count? ':' count)?)?
    /// ```
    fn place(self, input: &'a str) -> Parsed<'a, Location<'a>> {
        let inner = self.deeper(input)?;
        let place = |i| inner.place(i);
        match word(input) {
            Ok((rest, "unknown")) => Ok((rest, Vec::new())),
            Ok((rest, "callsite")) => {
                delimited(token("("), place, (token("at"), place, token(")"))).parse(rest)
            }
            Ok((rest, "fused")) => preceded(starting("<", angled), list("[", place, "]"))
                .map(|places| places.into_iter().flatten().collect())
                .parse(rest),
            _ if is_next("#", input) => {
                id('#', "an alias").map(|alias| vec![Label::Alias(alias)]).parse(input)
            }
            _ => {
                let (rest, text) = string(input)?;
                let range = after("to", (opt(count::<u64>), token(":"), count::<u64>));
                let line = (count::<u64>, after(":", (count::<u64>, range)));
                let child = after("(", terminated(place, token(")")));
                let (rest, (line, child)) = (after(":", line), child).parse(rest)?;
                // JAX writes the primitive as `add:`, around the node's name.
                if let Some(child) = child.filter(|_| text.ends_with(':')) {
                    return Ok((rest, child));
                }
                // TensorFlow writes the op as `MatMul:` and the node as `name@function`.
                let node = text.split('@').next().filter(|node| !node.is_empty());
                let node = node.filter(|_| line.is_none() && !text.ends_with(':'));
                Ok((rest, Vec::from_iter(node.map(|node| Label::Name(unescape_text(node).into())))))
            }
        }
    }
}
