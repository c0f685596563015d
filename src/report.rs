//! What a conversion did, as plain data. The JSON form has the same fields.

use serde::Serialize;

use crate::diagnostic::Origin;

/// The verdict on one annotated function or one recurrent loop.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Fusion {
    /// The function's name in the source model.
    pub function: String,
    /// What the function says that it implements. It is empty for a loop that was recognised by
    /// what it computes.
    pub annotation: String,
    /// Whether a fused operator replaces the function.
    pub fused: bool,
    /// The operator that replaces it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// The condition that failed, if it was not fused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The node that calls the function, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<Origin>,
    /// How the kernel differs from TensorFlow.
    pub notes: Vec<String>,
}
