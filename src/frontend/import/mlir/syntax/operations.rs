//! Operations in the generic form, and regions.

use nom::sequence::terminated;
use nom::{Offset, Parser};

use super::file::Grammar;
use super::tokens::{
    Parsed, after, commas, count, expected, id, list, name, skip, starting, token,
};
use super::{Location, Operand, Operation, Region, Type};
use crate::frontend::import::mlir::fault::fault;

impl<'a> Grammar<'_, 'a> {
    /// `operation ::= ((value (':' count)?),+ '=')? (generic | custom) location`
    pub fn operation(self, input: &'a str) -> Parsed<'a, Operation<'a>> {
        let result = (value, after(":", count).map(|count| count.unwrap_or(1)));
        let (input, results) =
            starting("%", terminated(commas(result), token("="))).parse(input)?;
        let input = skip(input);
        let (rest, name) = match name(input) {
            Err(nom::Err::Error(_)) => return expected("an operation", input),
            name => name?,
        };
        let span = &input[..input.offset(rest)];
        let mut op = Operation { name, span, results, ..Operation::default() };
        let (rest, ()) = match span.starts_with('"') {
            true => self.generic(rest, &mut op)?,
            false => self.custom(rest, &mut op)?,
        };
        let (rest, location) = self.location(rest)?;
        op.location.extend(location);
        Ok((rest, op))
    }

    /// ```text
    /// generic ::= string '(' operand,* ')' ('<' dictionary '>')? ('(' region,+ ')')?
    ///             dictionary? ':' function-type
    /// ```
    fn generic(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let properties = after("<", terminated(|i| self.dictionary(i), token(">")));
        let (rest, (operands, properties)) = (list("(", operand, ")"), properties).parse(input)?;
        (op.operands, op.attrs) = (operands, properties.unwrap_or_default());
        let (rest, regions) = starting("(", list("(", |i| self.region(i), ")")).parse(rest)?;
        op.regions = regions;
        self.typed(rest, op)
    }

    /// `typed ::= dictionary? ':' function-type`
    pub fn typed(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let (rest, (attrs, _, (params, results))) =
            (|i| self.any_dictionary(i), token(":"), |i| self.function_type(i)).parse(input)?;
        if params.len() != op.operands.len() {
            let (operands, types) = (op.operands.len(), params.len());
            return Err(fault!(
                op.span,
                Corrupt,
                "this op has {operands} operands, but its type has {types}"
            )
            .into());
        }
        op.attrs.0.reserve_exact(attrs.0.len());
        op.attrs.0.extend(attrs.0);
        op.result_types = results;
        Ok((rest, ()))
    }

    /// `region ::= '{' ('^' id ('(' param,* ')')? ':')? operation* '}'`
    pub fn region(self, input: &'a str) -> Parsed<'a, Region<'a>> {
        let inner = self.deeper(input)?;
        let params = starting("(", list("(", |i| inner.param(i), ")"));
        let label = (id('^', "a block"), params, token(":")).map(|(_, params, _)| params);
        let (mut rest, (_, params)) = (token("{"), starting("^", label)).parse(input)?;
        let ((params, param_locations), mut ops) = (params.into_iter().unzip(), Vec::new());
        loop {
            rest = skip(rest);
            if rest.starts_with('^') {
                return Err(fault!(
                    &rest[..1],
                    UnsupportedFormat,
                    "a region of several blocks is not read"
                )
                .into());
            }
            if rest.is_empty() || rest.starts_with('}') {
                return Ok((token("}")(rest)?.0, Region { params, param_locations, ops }));
            }
            let (after, op) = inner.operation(rest)?;
            ops.push(op);
            rest = after;
        }
    }

    /// `param ::= value ':' type location`
    pub fn param(self, input: &'a str) -> Parsed<'a, ((&'a str, Type), Location<'a>)> {
        (value, token(":"), |i| self.ty(i), |i| self.location(i))
            .map(|(name, _, ty, location)| ((name, ty), location))
            .parse(input)
    }
}

/// `value ::= '%' id`
pub fn value(input: &str) -> Parsed<'_, &str> {
    id('%', "a value, such as `%0`")(input)
}

/// `operand ::= value ('#' count)?`
pub fn operand(input: &str) -> Parsed<'_, Operand<'_>> {
    (value, after("#", count))
        .map(|(name, index)| Operand { name, index: index.unwrap_or(0) })
        .parse(input)
}
