//! What runtimes need, as opposed to what operators mean.
//!
//! A target is a folder with a `Backend`, and a line in `target.rs`. `common` has what they share,
//! and `check` validates a program against each: one that is about to be written, or after `restore`
//! one that was read from a file.

mod backend;
mod check;
mod common;
mod compiled;
mod ethos_u;
mod figures;
mod gpu;
mod litert;
pub mod micro;
mod profile;
mod restore;
mod target;
#[cfg(test)]
mod tests;
mod web;

pub use crate::passes::rewrite;
pub use backend::Evidence;
pub use check::{check, check_file, firmware_of_file, float_refusal};
pub use common::builtins;
pub use common::file::{Container, Findings, OperatorCode};
pub use common::float64::replace_float64;
pub use common::integer;
pub use common::largest::LargestSizes;
pub use common::layers::layer_costs;
pub use common::lifetimes::bytes_of;
pub use common::on_cpu::OnCpu;
pub use common::site::Site;
pub use figures::{
    CpuOperator, Device, Firmware, Float16, Kernels, LayerCost, OutputQuality, RamBudget,
};
pub use gpu::{SPARSE_FORMS, takes_sparse_weights, use_safe_forms as use_safe_forms_for_float16};
pub use profile::{
    Activations, FusedAttention, LoopStyle, Profile, RecurrentKernels, SmallWeights,
};
pub use target::Target;
