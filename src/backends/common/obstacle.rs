//! What keeps a program from a runtime.

/// Why a runtime cannot run a node, as the rest of a sentence that starts with the runtime's name.
pub struct Obstacle {
    pub reason: String,
    pub help: &'static str,
}

impl Obstacle {
    pub fn new(reason: impl Into<String>, help: &'static str) -> Option<Self> {
        Some(Self { reason: reason.into(), help })
    }
}
