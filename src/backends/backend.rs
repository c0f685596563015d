//! What a target consists of.

use std::collections::HashSet;

use super::common::file::{File, Findings};
use super::common::integer::IntegerKernels;
use super::common::obstacle::Obstacle;
use super::figures::{Costs, Device, Kernels, Precision};
use super::profile::Profile;
use crate::ir::samples::{Calibration, Progress};
use crate::ir::{Graph, Node, Program};
use crate::support::diagnostic::{Origin, Result};

/// A runtime: its kernels, rewrites, integer rules, checks and costs. The methods that change a program
/// stand in the order in which they are called.
///
/// Nothing here has a default, so a new target gets none of another's kernels without saying so.
pub trait Backend: Sync {
    fn profile(&self) -> &'static Profile;

    fn integers(&self) -> &'static IntegerKernels;

    /// Gives inputs and outputs the types that its API takes, and gives notes on what changed.
    fn adapt_signatures(&self, program: &mut Program) -> Result<Vec<String>>;

    /// Leaves only nodes that LiteRT's Interpreter runs rightly, since an author tries each file there,
    /// and refused ones. It replaces those that this runtime cannot run where there is a way.
    fn legalize(&self, program: &mut Program, is_integer: bool);

    /// Makes a float program right in the precision that it computes in by default.
    fn fit_precision(&self, program: &mut Program, evidence: &Evidence) -> Result<Precision>;

    /// Avoids faults that depend on the stored types. It must change no result.
    fn avoid_faults(&self, program: &mut Program);

    /// Picks forms and an order for the memory and the kernels of a device, or says why it cannot fit that.
    fn fit_device(&self, program: &mut Program, device: &Device) -> Result<()>;

    /// The last change to the nodes, which may add nodes that nothing reads. It gives notes.
    fn guard(&self, program: &mut Program, is_integer: bool) -> Result<Vec<String>>;

    /// Gives tensors their places in memory, if the runtime takes those from the file.
    fn plan_memory(&self, program: &mut Program, device: &Device);

    /// What keeps it from running a program, other than single nodes and dynamic dimensions.
    fn obstacles(&self, program: &Program) -> Vec<Obstacle>;

    /// Why it cannot run a node, or gets it wrong. `is_delegated` is false for one that is kept on the CPU.
    fn obstacle(&self, graph: &Graph, node: &Node, is_delegated: bool) -> Option<Obstacle>;

    /// For a file that was made for another target or by another converter: what the methods above would
    /// have rewritten, and what it refuses outside the program.
    fn examine(&self, file: &File) -> Findings;

    /// Whether a program that it can run, and that was made for another target, counts as running here.
    fn gains_from(&self, program: &Program) -> bool;

    /// `operators` are the names of those in the file.
    fn costs(&self, program: &Program, operators: &[&String], kernels: Kernels) -> Costs;
}

/// What is known of the values that a program meets.
pub struct Evidence<'a> {
    pub samples: Option<&'a Calibration>,
    /// The inputs that come first in a sample that goes by position.
    pub input_order: &'a [String],
    pub on_sample: Option<&'a Progress>,
    /// Whether the user lets a CPU compute in float16.
    pub wants_float16: bool,
    /// The nodes of recurrent cells that were not fused.
    pub steps: &'a HashSet<Origin>,
}
