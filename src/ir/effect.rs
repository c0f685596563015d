//! What running an operator does besides giving results, and how a pure one is folded.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Equal operands give equal results, so two such nodes may be merged.
    Pure(Folding),
    /// It may give other results each time, but need not run if nothing uses them.
    Varies,
    /// It must run.
    Writes,
}

/// How a pure operator on constants becomes a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folding {
    /// It broadcasts its operands and treats all positions alike, so any part can be computed alone.
    Elementwise,
    /// Its result is a view of its data, which costs nothing to make.
    View,
    /// It is computed whole, once the result is read.
    Whole,
    Never,
}

impl Effect {
    pub const ELEMENTWISE: Self = Self::Pure(Folding::Elementwise);
    pub const VIEW: Self = Self::Pure(Folding::View);
    pub const FOLDED: Self = Self::Pure(Folding::Whole);
    pub const UNFOLDED: Self = Self::Pure(Folding::Never);
}
