//! The list of targets.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::backend::Backend;
use super::common::integer::IntegerKernels;
use super::profile::Profile;
use super::{compiled, ethos_u, gpu, litert, micro, web};

macro_rules! targets {
    ($($(#[$attribute:meta])* $variant:ident => $backend:expr,)*) => {
        /// The runtime that a file is made for.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
        #[serde(rename_all = "lowercase")]
        #[non_exhaustive]
        pub enum Target {
            $($(#[$attribute])* $variant,)*
        }

        impl Target {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            pub(crate) fn backend(self) -> &'static dyn Backend {
                match self {
                    $(Self::$variant => &$backend,)*
                }
            }
        }
    };
}

targets! {
    /// LiteRT's `Interpreter`.
    #[default]
    Interpreter => litert::Interpreter,
    /// LiteRT's `CompiledModel` on the CPU.
    Compiled => compiled::CompiledModel,
    /// LiteRT's WebGPU accelerator.
    Gpu => gpu::Gpu,
    /// LiteRT.js, in wasm and on WebGPU.
    Web => web::Web,
    /// TFLite Micro.
    Micro => micro::Micro,
    /// Arm's Ethos-U, through the Vela compiler. It takes only integer models.
    Npu => ethos_u::EthosU,
}

impl Target {
    pub(crate) fn profile(self) -> &'static Profile {
        self.backend().profile()
    }

    pub(crate) fn integers(self) -> &'static IntegerKernels {
        self.backend().integers()
    }

    /// The flag with the targets that have a property, such as `--target gpu or web`.
    pub(crate) fn flag_for(has: impl Fn(&Profile) -> bool) -> String {
        let names = Self::ALL.iter().filter(|target| has(target.profile())).map(Self::to_string);
        format!("--target {}", Vec::from_iter(names).join(" or "))
    }
}

/// As `--target` spells it.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
