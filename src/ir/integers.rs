//! What an operator is in an integer model.

use super::{Bits, DType, QuantParams, Version};

/// How an operator computes on quantized reals, and with which of LiteRT's kernels.
#[derive(Clone, Copy)]
pub struct Integers {
    pub scaling: Scaling,
    /// The versions that take 8 and 16 bits, where there is one.
    versions: [Option<Version>; 2],
}

/// How the quantizations of an operator's real operands and results depend on each other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scaling {
    /// It needs float32.
    Float,
    /// It moves or picks elements, so all have one quantization.
    Moves,
    /// All have one quantization, and it averages elements.
    Averages,
    /// Each has a quantization of its own.
    Free,
    /// Like `Free`, but the kernel decides the result's quantization for 8 and for 16 bits.
    Fixed([QuantParams; 2]),
    /// Like `Free`, with int8 weights, and a bias in the units of their products with the input.
    Layer,
    /// Only the order of the elements matters, and the result is not real.
    Orders,
    /// It hands tensors on as they are, or reads only their shapes.
    Carries,
}

impl Scaling {
    /// For results from 0 to 1.
    pub const PROBABILITY: Self =
        Self::Fixed([QuantParams::new(DType::I8, 1.0 / 256.0, -128), QuantParams::Q15]);

    /// For results from -1 to 1.
    pub const SIGNED_UNIT: Self =
        Self::Fixed([QuantParams::new(DType::I8, 1.0 / 128.0, 0), QuantParams::Q15]);

    /// With kernels for 8 and for 16 bits.
    pub const fn since(self, narrow: Version, wide: Version) -> Integers {
        Integers { scaling: self, versions: [Some(narrow), Some(wide)] }
    }

    pub const fn only(self, bits: Bits, version: Version) -> Integers {
        let mut versions = [None; 2];
        versions[bits as usize] = Some(version);
        Integers { scaling: self, versions }
    }

    pub const fn without_kernel(self) -> Integers {
        Integers { scaling: self, versions: [None; 2] }
    }
}

impl QuantParams {
    const Q15: Self = Self::new(DType::I16, 1.0 / 32768.0, 0);
}

impl Integers {
    pub const NONE: Self = Scaling::Float.without_kernel();
    pub const CARRIED: Self = Scaling::Carries.since(super::FIRST_RELEASE, super::FIRST_RELEASE);

    pub fn version(self, bits: Bits) -> Option<Version> {
        self.versions[bits as usize]
    }
}
