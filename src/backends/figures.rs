//! What back ends contribute to a report.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::support::diagnostic::Origin;

/// The kernel library that a firmware's TFLite Micro is built with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kernels {
    /// Arm's, for Cortex-M.
    #[default]
    CmsisNn,
    /// Espressif's, for ESP32.
    EspNn,
    /// TFLite Micro's own.
    Reference,
}

impl fmt::Display for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CmsisNn => "CMSIS-NN",
            Self::EspNn => "ESP-NN",
            Self::Reference => "the reference kernels",
        })
    }
}

/// Operators of one kind that stay on the CPU for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CpuOperator {
    /// Its name, as in [`Report::operators`](crate::Report::operators).
    pub operator: String,
    /// How many there are.
    pub count: usize,
    /// Why the accelerator does not run them.
    pub reason: String,
    /// The source node of the first.
    pub origin: Origin,
}

/// What samples showed of a model in float16, in which the GPU computes by default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Float16 {
    /// How many calls of the model were measured.
    pub samples: u64,
    /// An estimate for each output. It leaves out what quantized weights lose.
    pub outputs: Vec<OutputQuality>,
    /// The source nodes whose results are held divided by a power of two.
    pub rescaled: Vec<Origin>,
}

/// How close one output is to the float32 model's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct OutputQuality {
    /// The key of its signature.
    pub signature: String,
    /// Its name there.
    pub name: String,
    /// For real numbers, the signal-to-noise ratio in decibels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snr_db: Option<f64>,
    /// For integers and truth values, the share of the elements that stay the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agreement: Option<f64>,
}

impl Eq for OutputQuality {}

/// What one operator of the file costs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct LayerCost {
    /// Its name, as in [`Report::operators`](crate::Report::operators).
    pub operator: String,
    /// The source node.
    pub origin: Origin,
    /// The bytes of all tensors that live while it runs. For Micro, scratch memory counts, and shared memory once.
    pub live_bytes: u64,
    /// The bytes of the constants that it is the first to read, with their scales.
    pub flash_bytes: u64,
    /// Its multiply-adds, and the elements that it moves or computes otherwise. In a loop, those of one step.
    pub work: u64,
}

impl LayerCost {
    /// The first of those with the most live bytes.
    pub(crate) fn peak(layers: &[Self]) -> Option<&Self> {
        layers.iter().rev().max_by_key(|layer| layer.live_bytes)
    }
}

/// How large TFLite Micro's tensor arena may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RamBudget {
    /// At most this many bytes.
    Bytes(u64),
    /// The least that costs at most 25% more work.
    Least,
}

/// What the user has said of the device.
pub struct Device {
    pub kernels: Kernels,
    pub max_ram: Option<RamBudget>,
    /// Whether operators may be replaced for speed, and whether by some that are a step off now and then.
    pub optimizes: bool,
    pub may_round_otherwise: bool,
}

/// What it takes to run a finished program.
pub struct Costs {
    /// `None` for a runtime without an accelerator.
    pub cpu_operators: Option<Vec<CpuOperator>>,
    pub firmware: Option<Firmware>,
}

impl Costs {
    pub const OF_CPU: Self = Self { cpu_operators: None, firmware: None };
}

/// What a firmware must provide.
pub struct Firmware {
    /// The library that `arena_bytes` is for.
    pub kernels: Kernels,
    pub arena_bytes: u64,
    pub layers: Vec<LayerCost>,
    pub oldest_release: String,
    /// The methods of its op resolver to call.
    pub register: Vec<String>,
}

/// What came of fitting a program to a runtime's precision.
#[derive(Default)]
pub struct Precision {
    /// Only with samples.
    pub report: Option<Float16>,
    pub note: Option<&'static str>,
}
