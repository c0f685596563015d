//! One value for every failure: a stable code, a message, where it arose, and what to do.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::support::scope;

pub(crate) type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// The kind of a failure. Its text form, such as `unsupported-op`, is stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Code {
    /// A file could not be read or written.
    Io,
    /// The input is in a format that is not read, such as a `.keras` file.
    UnsupportedFormat,
    /// A file is truncated, damaged or not what its name says.
    Corrupt,
    /// The model contradicts itself, so TensorFlow would not run it either.
    InvalidModel,
    /// An option names something that the model does not have, or does not fit it.
    InvalidOption,
    /// The converter does not know this op.
    UnsupportedOp,
    /// The op is known, but not with these types, shapes or attributes.
    UnsupportedUse,
    /// A fusion was declined where it was required.
    FusionDeclined,
    /// The model is past one of the documented limits on size or nesting.
    Limit,
    /// The target that was asked for cannot run this.
    UnsupportedByTarget,
    /// An integer model cannot reach the signal-to-noise ratio that was asked for.
    TooNoisy,
    /// The model does not fit the RAM or the flash that was allowed.
    OverBudget,
    /// The conversion was stopped through its [`CancelToken`](crate::CancelToken).
    Cancelled,
}

impl From<Code> for &'static str {
    fn from(code: Code) -> Self {
        match code {
            Code::Io => "io",
            Code::UnsupportedFormat => "unsupported-format",
            Code::Corrupt => "corrupt",
            Code::InvalidModel => "invalid-model",
            Code::InvalidOption => "invalid-option",
            Code::UnsupportedOp => "unsupported-op",
            Code::UnsupportedUse => "unsupported-use",
            Code::UnsupportedByTarget => "unsupported-by-target",
            Code::FusionDeclined => "fusion-declined",
            Code::Limit => "limit",
            Code::TooNoisy => "too-noisy",
            Code::OverBudget => "over-budget",
            Code::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str((*self).into())
    }
}

/// A node of the source model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Origin {
    function: Arc<str>,
    node: Arc<str>,
    op: Arc<str>,
    #[serde(skip)]
    context: Context,
}

/// What helps to name a node, and does not tell it from another.
#[derive(Clone, Debug, Default)]
struct Context {
    /// The name scope of the calls that lead to its function, with a final slash.
    scope: Option<Arc<str>>,
    /// The layer that the node was merged into.
    layer: Option<Arc<Origin>>,
}

impl PartialEq for Context {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Context {}

impl std::hash::Hash for Context {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

impl Origin {
    pub(crate) fn new(function: Arc<str>, node: Arc<str>, op: Arc<str>) -> Self {
        Self { function, node, op, context: Context::default() }
    }

    pub(crate) fn in_scope(mut self, scope: Option<Arc<str>>) -> Self {
        self.context.scope = scope;
        self
    }

    pub(crate) fn merged_into(mut self, earlier: &Self) -> Self {
        self.context.layer = earlier.context.layer.clone().or_else(|| Some(earlier.clone().into()));
        self
    }

    /// The first of the nodes that were merged into one with this one.
    pub(crate) fn layer(&self) -> &Self {
        self.context.layer.as_deref().unwrap_or(self)
    }

    /// The node's name, behind the scopes of the calls that lead to it.
    pub(crate) fn path(&self) -> String {
        scope::joined(self.context.scope.as_deref().unwrap_or_default(), &self.node)
    }

    /// The function that holds the node.
    pub fn function(&self) -> &str {
        &self.function
    }

    /// The node's name.
    pub fn node(&self) -> &str {
        &self.node
    }

    /// The node's TensorFlow op.
    pub fn op(&self) -> &str {
        &self.op
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (node, function) = (Printable(&self.node), Printable(&self.function));
        write!(f, "node `{node}` in function `{function}`")
    }
}

/// One reason why a conversion stopped.
///
/// The accessors and the JSON form give names as the model spells them. `Display` escapes their
/// control characters.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Diagnostic(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(inline))]
struct Details {
    code: Code,
    message: String,
    origin: Option<Origin>,
    excerpt: Option<String>,
    help: Option<String>,
}

impl Diagnostic {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details { code, message, origin: None, excerpt: None, help: None }))
    }

    pub(crate) fn io(action: &str, path: &std::path::Path, error: &std::io::Error) -> Self {
        Self::new(Code::Io, format!("cannot {action} {}: {error}", path.display()))
    }

    pub(crate) fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Attaches the offending lines of a text file, rendered with a caret.
    pub(crate) fn with_excerpt(mut self, excerpt: impl Into<String>) -> Self {
        self.0.excerpt = Some(excerpt.into());
        self
    }

    /// Keeps an origin that is already set, because the innermost one is the most exact.
    pub(crate) fn at(mut self, origin: &Origin) -> Self {
        self.0.origin.get_or_insert_with(|| origin.clone());
        self
    }

    /// Puts `context` and a colon before the message.
    pub(crate) fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// The kind of failure.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The node at fault, if one is.
    pub fn origin(&self) -> Option<&Origin> {
        self.0.origin.as_ref()
    }

    /// What to do about it, if something can be done.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error[{}]: {}", self.code(), Printable(self.message()))?;
        if let Some(origin) = self.origin() {
            write!(f, "\n  at {origin}")?;
        }
        for line in self.0.excerpt.iter().flat_map(|excerpt| excerpt.lines()) {
            write!(f, "\n{}", Printable(line))?;
        }
        match self.help() {
            Some(help) => write!(f, "\n  help: {}", Printable(help)),
            None => Ok(()),
        }
    }
}

/// Displays text from a model so that it cannot drive a terminal or reorder the line around it.
pub(crate) struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for c in self.0.chars() {
            let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || reorders {
                write!(f, "{}", c.escape_default())?;
            } else {
                write!(f, "{c}")?;
            }
        }
        Ok(())
    }
}

/// `error!(Corrupt, "format", ...)` builds a [`Diagnostic`].
macro_rules! error {
    ($code:ident, $($message:tt)+) => {
        $crate::support::diagnostic::Diagnostic::new($crate::support::diagnostic::Code::$code, format!($($message)+))
    };
}

/// `bail!(Corrupt, "format", ...)` returns a [`Diagnostic`].
macro_rules! bail {
    ($code:ident, $($message:tt)+) => {
        return Err($crate::support::diagnostic::error!($code, $($message)+).into())
    };
}

/// `ensure!(condition, Corrupt, "format", ...)` returns a [`Diagnostic`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $code:ident, $($message:tt)+) => {
        match $condition {
            true => {}
            false => $crate::support::diagnostic::bail!($code, $($message)+),
        }
    };
}

pub(crate) use {bail, ensure, error};
