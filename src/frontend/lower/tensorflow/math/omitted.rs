//! Arithmetic ops that are not converted, and why.

use crate::frontend::lower::source_op::{SourceOp, left_out};

const SPECIAL: &str = "LiteRT has no kernel for this special function.";
const REJECTION: &str = "LiteRT has no kernel that samples this distribution.";
const SEEDED: &str = "LiteRT cannot give TensorFlow's numbers for a seed. Draw with \
    `tf.random.stateless_uniform` or `tf.random.stateless_normal`, or pass the noise as an input.";
const QUANTIZED: &str = "TensorFlow's quantized types are not converted. Export the float model.";
const STOCK_CUSTOM: &str =
    "It has no builtin, but stock LiteRT has a custom kernel for it. Pass --allow-custom-ops.";

pub const ENTRIES: &[SourceOp] = &[
    left_out("AudioSpectrogram", STOCK_CUSTOM),
    left_out("Mfcc", STOCK_CUSTOM),
    left_out("BesselI0", SPECIAL),
    left_out("BesselI0e", SPECIAL),
    left_out("BesselI1", SPECIAL),
    left_out("BesselI1e", SPECIAL),
    left_out("Betainc", SPECIAL),
    left_out("CumulativeLogsumexp", SPECIAL),
    left_out("Dequantize", QUANTIZED),
    left_out("Digamma", SPECIAL),
    left_out("Igamma", SPECIAL),
    left_out("Igammac", SPECIAL),
    left_out("NextAfter", SPECIAL),
    left_out("Polygamma", SPECIAL),
    left_out("QuantizeV2", QUANTIZED),
    left_out("RFFTND", "Transform the last axes with `rfft`, `rfft2d` or `rfft3d`."),
    left_out("RandomGamma", REJECTION),
    left_out("RandomPoissonV2", REJECTION),
    left_out("StatelessMultinomial", SEEDED),
    left_out("StatelessRandomBinomial", SEEDED),
    left_out("StatelessRandomGammaV3", SEEDED),
    left_out("StatelessShuffle", SEEDED),
    left_out("StatelessTruncatedNormalV2", SEEDED),
    left_out("Zeta", SPECIAL),
];
