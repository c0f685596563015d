//! The top level of a file, and the state that all rules share.

use std::cell::Cell;
use std::collections::HashMap;

use nom::sequence::{preceded, separated_pair};
use nom::{Offset, Parser};

use super::Chunk;
use super::tokens::{Parsed, id, is_next, list, name, skip, string, token, word};
use crate::frontend::import::mlir::fault::{Fault, fault};

/// Depth of regions, attributes, types, locations and aliases inside one another.
const MAX_NESTING: usize = 64;

/// Aliases may stand for this many times the length of the text, and a megabyte more.
const MAX_EXPANSION: usize = 8;

/// The rules that recurse or that expand aliases are methods of this.
#[derive(Clone, Copy)]
pub(super) struct Grammar<'g, 'a> {
    /// The text of each type and attribute alias so far.
    aliases: &'g HashMap<&'a str, &'a str>,
    /// How much more text aliases may stand for.
    budget: &'g Cell<usize>,
    depth: usize,
}

impl<'a> Grammar<'_, 'a> {
    /// The grammar for what is nested in the rule that starts at `input`.
    pub fn deeper(self, input: &'a str) -> Result<Self, Fault<'a>> {
        if self.depth == MAX_NESTING {
            return Err(fault!(
                &skip(input)[..0],
                Limit,
                "the text is nested more than {MAX_NESTING} levels deep"
            ));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    /// The text that `alias` stands for, which the caller parses again.
    pub fn expand(self, alias: &'a str) -> Result<&'a str, Fault<'a>> {
        let undefined = || fault!(alias, Corrupt, "this alias is not defined");
        let text = *self.aliases.get(alias).ok_or_else(undefined)?;
        let too_much =
            || fault!(alias, Limit, "aliases expand to over {MAX_EXPANSION} times the file's size");
        self.budget.set(self.budget.get().checked_sub(text.len()).ok_or_else(too_much)?);
        Ok(text)
    }
}

/// `file ::= chunk ('// -----' chunk)*`
pub fn parse(text: &str) -> Result<Vec<Chunk<'_>>, Fault<'_>> {
    let budget = Cell::new(text.len().saturating_mul(MAX_EXPANSION).saturating_add(1 << 20));
    let (mut chunks, mut start) = (Vec::new(), 0);
    for marker in text.lines().filter(|line| line.trim() == "// -----") {
        chunks.push(chunk(&text[start..text.offset(marker)], &budget)?);
        start = text.offset(marker);
    }
    chunks.push(chunk(&text[start..], &budget)?);
    chunks.retain(|chunk| !chunk.ops.is_empty());
    Ok(chunks)
}

/// ```text
/// chunk ::= (operation | '!' id '=' type | '#' id '=' (location | attribute) | metadata)*
/// ```
fn chunk<'a>(mut input: &'a str, budget: &Cell<usize>) -> Result<Chunk<'a>, Fault<'a>> {
    let (mut chunk, mut aliases) = (Chunk::default(), HashMap::new());
    loop {
        input = skip(input);
        let grammar = Grammar { aliases: &aliases, budget, depth: 0 };
        match input.chars().next() {
            None => return Ok(chunk),
            Some('{') => input = metadata(input, &mut chunk)?.0,
            Some(sigil @ ('!' | '#')) => {
                let (value, (alias, _)) = (id(sigil, "an alias"), token("=")).parse(input)?;
                if token("loc")(value).is_ok() {
                    let (rest, location) = grammar.location(value)?;
                    let name = chunk.name_at(&location).cloned();
                    chunk.locations.extend(name.map(|name| (alias, name)));
                    input = rest;
                } else {
                    input = grammar.attribute(value)?.0;
                }
                aliases.insert(alias, &value[..value.offset(input)]);
            }
            Some(_) => {
                let (rest, op) = grammar.operation(input)?;
                chunk.ops.push(op);
                input = rest;
            }
        }
    }
}

/// ```text
/// metadata ::= '{-#' (word ':' '{' group,* '}'),* '#-}'
/// group    ::= name ':' '{' (name ':' (string | word)),* '}'
/// ```
fn metadata<'a>(input: &'a str, chunk: &mut Chunk<'a>) -> Parsed<'a, ()> {
    let value = |input| if is_next("\"", input) { string(input) } else { word(input) };
    let entries = list("{", separated_pair(name, token(":"), value), "}");
    let groups = list("{", preceded((name, token(":")), entries), "}");
    let (rest, sections) = list("{-#", preceded((word, token(":")), groups), "#-}").parse(input)?;
    chunk.resources.extend(sections.into_iter().flatten().flatten());
    Ok((rest, ()))
}
