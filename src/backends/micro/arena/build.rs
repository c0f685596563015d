//! The builds of Micro whose needs differ.

use crate::backends::figures::Kernels;

/// A kernel library on a kind of processor. All but the first are for 32 bits.
#[derive(Clone, Copy, PartialEq)]
pub enum Build {
    /// Its figure is for 64 bits, and so is enough for 32 too.
    Reference,
    /// CMSIS-NN without Helium, as on a Cortex-M0, M4, M7 or M33.
    Cmsis,
    Helium,
    /// ESP-NN without vector instructions.
    Esp,
    EspS3,
    EspP4,
}

impl From<Kernels> for Build {
    fn from(kernels: Kernels) -> Self {
        match kernels {
            Kernels::CmsisNn => Self::Cmsis,
            Kernels::EspNn => Self::EspS3,
            Kernels::Reference => Self::Reference,
        }
    }
}
