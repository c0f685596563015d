//! What a fusion will build, and where its kernel comes from.

use super::probe::Probe;
use crate::ir::{Builder, Value};
use crate::support::diagnostic::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Shipped {
    /// Stock LiteRT has it.
    Stock,
    /// Stock LiteRT has it, and the function's body is by convention a placeholder.
    StockWithStub,
    /// The app must register it. The text says where to get it.
    From(&'static str),
}

pub const USER_KERNEL: Shipped = Shipped::From("your own code");

/// Takes the call's arguments and gives the function's results.
pub type Build = Box<dyn FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>>;

pub struct Plan {
    pub operator: String,
    /// How the operator differs from the source, for the report.
    pub notes: Vec<String>,
    pub build: Build,
    /// How to check the body against it, or why that cannot be done.
    pub probe: Result<Probe, &'static str>,
    /// The shapes of float32 variables that start as zeros. `build` gets their values after the
    /// arguments, and gives their next values after the results.
    pub state: Vec<[i64; 2]>,
}

impl Plan {
    pub fn new(
        operator: impl Into<String>,
        build: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>> + 'static,
    ) -> Self {
        Self {
            operator: operator.into(),
            notes: Vec::new(),
            build: Box::new(build),
            probe: Err("only its kernel computes the operator"),
            state: Vec::new(),
        }
    }

    pub fn probe(self, probe: Probe) -> Self {
        Self { probe: Ok(probe), ..self }
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}
