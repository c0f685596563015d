//! The patterns with which options name source nodes.

use wildmatch::WildMatchPattern;

use crate::ir::Program;
use crate::support::diagnostic::{Origin, Result, error};

/// Only `*` is a wildcard, and no argument can hold the other character.
pub struct Pattern(WildMatchPattern<'*', '\0'>);

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self(WildMatchPattern::new(&format!("*{}*", text.to_lowercase())))
    }

    pub fn names(&self, origin: &Origin) -> bool {
        [origin, origin.layer()].iter().any(|origin| {
            [&origin.path(), origin.op(), origin.function()]
                .iter()
                .any(|name| self.0.matches(&name.to_lowercase()))
        })
    }
}

/// The nodes that the pattern of a `flag` names. It is an error if there are none.
pub fn named<'a>(program: &'a Program, flag: &str, text: &str) -> Result<Vec<&'a Origin>> {
    let (pattern, mut origins) = (Pattern::new(text), Vec::new());
    for graph in program.graphs() {
        graph.walk(&mut |_, node| {
            origins.extend(pattern.names(&node.origin).then_some(&node.origin))
        });
    }
    if origins.is_empty() {
        let help = "give a part of a node's name, op or function, as the report has them; * stands for any text";
        return Err(error!(InvalidOption, "{flag} `{text}` names no node").with_help(help));
    }
    Ok(origins)
}
