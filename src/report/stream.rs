//! What `--stream` made of a model.

use serde::{Deserialize, Serialize};

/// How to feed a streaming file, and what a call costs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Stream {
    /// The inputs that take new frames.
    pub inputs: Vec<StreamedInput>,
    /// For a sequence, the outputs that give frames.
    pub outputs: Vec<StreamedOutput>,
    /// That of the first of those, or 0.
    pub delay: u64,
    /// What is kept from one call to the next.
    pub state_bytes: u64,
    /// Of one call, as [`LayerCost::work`](super::LayerCost::work) counts it, before the target's forms.
    pub work: u64,
    /// Likewise for the source on a whole window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_work: Option<u64>,
    /// With `--stream-state io`, what the app hands from each call to the next.
    pub states: Vec<StreamState>,
    /// The key of the signature that starts a new signal, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset: Option<String>,
}

/// An input that takes new frames in each call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct StreamedInput {
    /// Its name in the signature.
    pub name: String,
    /// Its axis of time.
    pub axis: usize,
    /// The frames for each call.
    pub hop: u64,
    /// The frames that the source takes, unless it takes a sequence of any length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<u64>,
}

/// An output that gives the next frames of a sequence in each call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct StreamedOutput {
    /// Its name in the signature.
    pub name: String,
    /// Its axis of time.
    pub axis: usize,
    /// How many each call gives.
    pub frames: u64,
    /// How many come before the source's first, and mean nothing.
    pub delay: u64,
}

/// One state. The first call gets zeros, and each later one what the last has given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct StreamState {
    /// The name of its input.
    pub input: String,
    /// The name of its output.
    pub output: String,
}
