//! An error at a place in the text, and how it is shown.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use nom::Offset;

use crate::support::diagnostic::{Diagnostic, Printable};
use crate::support::location::Location;

/// Bytes shown on each side of the place. A line of weights can be megabytes long.
const CONTEXT: usize = 48;

pub struct Fault<'a> {
    /// A slice of the file's text, possibly empty.
    span: &'a str,
    error: Diagnostic,
}

impl<'a> Fault<'a> {
    pub fn new(span: &'a str, error: Diagnostic) -> Self {
        Self { span, error }
    }

    /// The error with its file, line and column, and the line with a caret under the place.
    pub fn render(self, text: &str, path: &Location) -> Diagnostic {
        // What is missing at the end is missing after the last token.
        let start = text.offset(self.span).min(text.trim_end().len());
        let (above, before) =
            text[..start].split_at(text[..start].rfind('\n').map_or(0, |n| n + 1));
        let after = text[start..].lines().next().unwrap_or_default();
        let (line, column) = (above.matches('\n').count() + 1, before.chars().count() + 1);

        let shown_before =
            &before[before.ceil_char_boundary(before.len().saturating_sub(CONTEXT))..];
        let shown_after = &after[..after.floor_char_boundary(CONTEXT)];
        let (marked, unmarked) = shown_after.split_at(self.span.len().min(shown_after.len()));
        let dots = |shown: &str, whole: &str| if shown.len() < whole.len() { "..." } else { "" };
        let show = |part: &str| Printable(&part.replace('\t', " ")).to_string();
        let left = format!("{}{}", dots(shown_before, before), show(shown_before));
        let marked = show(marked);
        let source = format!("{left}{marked}{}{}", show(unmarked), dots(shown_after, after));

        let caret = AnnotationKind::Primary.span(left.len()..left.len() + marked.len());
        let snippet = Snippet::source(&source).line_start(line).annotation(caret);
        let excerpt = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]);
        self.error.within(format!("{}:{line}:{column}", path.display())).with_excerpt(excerpt)
    }
}

/// Gives an error its place.
pub trait At<T> {
    fn at(self, span: &str) -> Result<T, Fault<'_>>;
}

impl<T> At<T> for Result<T, Diagnostic> {
    fn at(self, span: &str) -> Result<T, Fault<'_>> {
        self.map_err(|error| Fault::new(span, error))
    }
}

/// `fault!(span, Corrupt, "format", ...)` builds a [`Fault`].
macro_rules! fault {
    ($span:expr, $($error:tt)+) => {
        $crate::frontend::import::mlir::fault::Fault::new($span, $crate::support::diagnostic::error!($($error)+))
    };
}

pub(super) use fault;
