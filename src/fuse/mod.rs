//! Replaces a call of an annotated function with the operator that the annotation names.
//!
//! A fusion is one file and one line in [`FUSIONS`]. Its `check` reads only the signature and gives
//! a [`Plan`] or the condition that failed. Nothing is built until then, so the body of a declined
//! function is lowered as if it had no annotation.

mod annotation;
mod custom;
mod flexbuffer;
mod keras_lstm;
mod signature;

use annotation::Annotation;
pub use custom::custom_node;
use signature::Call;

use crate::diagnostic::{Diagnostic, Result};
use crate::ir::source::Function;
use crate::ir::{Builder, Fact, Value};
use crate::options::Options;

const FUSIONS: &[Fusion] = &[
    fusion("lstm_*", Kernel::Stock, keras_lstm::check),
    fusion("indy_lstm_*", Kernel::Stock, keras_lstm::check),
];

struct Fusion {
    /// The annotation's name. A final `*` stands for any text.
    name: &'static str,
    kernel: Kernel,
    check: fn(&Call) -> Checked<Plan>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    /// Stock LiteRT has it.
    Stock,
    /// Stock LiteRT has it, and the function's body is by convention a placeholder.
    StockWithStub,
    /// The app must register it. The text says where to get it.
    From(&'static str),
}

const fn fusion(name: &'static str, kernel: Kernel, check: fn(&Call) -> Checked<Plan>) -> Fusion {
    Fusion { name, kernel, check }
}

impl Fusion {
    fn matches(&self, name: &str) -> bool {
        self.name.strip_suffix('*').map_or(self.name == name, |prefix| name.starts_with(prefix))
    }
}

/// What becomes of one call of an annotated function.
pub struct Verdict {
    pub annotation: String,
    pub outcome: Checked<Plan>,
}

pub type Checked<T> = Result<T, Declined>;

/// Takes the call's arguments and gives the function's results.
pub type Build = Box<dyn FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>>;

pub struct Plan {
    pub operator: String,
    /// How the operator differs from the source, for the report.
    pub notes: Vec<String>,
    pub build: Build,
}

impl Plan {
    pub fn new(
        operator: impl Into<String>,
        build: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>> + 'static,
    ) -> Self {
        Self { operator: operator.into(), notes: Vec::new(), build: Box::new(build) }
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}

#[derive(Clone, Debug)]
pub struct Declined {
    pub reason: String,
    pub kind: Decline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decline {
    /// The signature breaks a rule of the fusion.
    Mismatch,
    /// No fusion has this name.
    Unknown,
    /// An option asks for the body.
    ByOption,
    /// The signature breaks a rule, and the body is a stub that must not be lowered.
    Fatal,
}

impl Declined {
    pub fn new(kind: Decline, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), kind }
    }
}

/// An attribute that is missing or of the wrong kind is a mismatch.
impl From<Diagnostic> for Declined {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::new(Decline::Mismatch, diagnostic.message())
    }
}

/// The verdict on a call with these arguments, or `None` if the function has no annotation.
pub fn consider(function: &Function, args: &[Fact], options: &Options) -> Option<Verdict> {
    let annotation = Annotation::of(function)?;
    let outcome = check(function, &annotation, args, options);
    Some(Verdict { annotation: annotation.text.into_owned(), outcome })
}

fn check(
    function: &Function,
    annotation: &Annotation,
    args: &[Fact],
    options: &Options,
) -> Checked<Plan> {
    let Some(fusion) = FUSIONS.iter().find(|fusion| fusion.matches(annotation.name())) else {
        return Err(Declined::new(Decline::Unknown, "no fusion is known for this annotation"));
    };
    if options.portable && matches!(fusion.kernel, Kernel::From(_)) {
        let reason = "stock LiteRT lacks the kernel, and a portable model was asked for";
        return Err(Declined::new(Decline::ByOption, reason));
    }
    let call = Call { function, annotation, args, options, kernel: fusion.kernel };
    (fusion.check)(&call).map_err(|declined| match fusion.kernel {
        Kernel::StockWithStub => Declined { kind: Decline::Fatal, ..declined },
        _ => declined,
    })
}
