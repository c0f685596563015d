//! What the back ends share. Every file must be right on LiteRT's CPU kernels, so those are here.
//!
//! - `kernels` says which types and ranks each builtin's kernel takes, and `compiled_model` what that API refuses.
//! - `file` is a finished file from any converter, and `litert_file` and `builtins` say what LiteRT refuses in one.
//! - `legalize` writes virtual operators, and those that their kernel does not take, in others.
//! - `quirks` avoids faults: cases that a kernel accepts and then gets wrong.
//! - `substitute` has other forms of builtins, from which the back ends pick.
//! - `xnnpack` has the forms that are faster on a CPU, and knows what is slow there.
//! - `float64` computes in integers, or in float32, what the source computes in float64.
//! - `integer` has the forms and the rules of integer models.
//! - `lifetimes` says when each tensor is in use, and `layers` what each operator costs.
//! - `on_cpu` keeps nodes from every delegate, and `editor` adds nodes to a finished graph.

pub mod builtins;
pub mod compiled_model;
pub mod editor;
pub mod file;
pub mod float64;
pub mod integer;
pub mod kernels;
pub mod largest;
pub mod layers;
pub mod legalize;
pub mod lifetimes;
pub mod litert_file;
pub mod obstacle;
pub mod on_cpu;
pub mod quirks;
pub mod rules;
pub mod site;
pub mod substitute;
pub mod xnnpack;
