//! Layers and image ops that are not converted, and why.

use crate::lower::tensorflow::{SourceOp, left_out};

const GRADIENT: &str = "It computes a gradient. Export the model for inference.";
const FRACTIONAL: &str = "Its regions come from TensorFlow's random generator.";
const CODEC: &str = "LiteRT has no image codecs. Decode in the app, and pass the pixels.";
const CTC: &str = "LiteRT has no kernel for it. Return the logits, and decode them in the app.";
const FUSED: &str = "Convert the graph as it was before `optimize_for_inference`.";

pub const ENTRIES: &[SourceOp] = &[
    left_out("AvgPoolGrad", GRADIENT),
    left_out("CTCBeamSearchDecoder", CTC),
    left_out("CTCGreedyDecoder", CTC),
    left_out("Conv2DBackpropFilter", GRADIENT),
    left_out("Conv3DBackpropFilterV2", GRADIENT),
    left_out("DecodeImage", CODEC),
    left_out("DecodeJpeg", CODEC),
    left_out("DecodePng", CODEC),
    left_out("DepthwiseConv2dNativeBackpropFilter", GRADIENT),
    left_out("DepthwiseConv2dNativeBackpropInput", GRADIENT),
    left_out("FractionalAvgPool", FRACTIONAL),
    left_out("FractionalMaxPool", FRACTIONAL),
    left_out("FusedBatchNormGradV3", GRADIENT),
    left_out("FusedPadConv2D", FUSED),
    left_out("FusedResizeAndPadConv2D", FUSED),
    left_out("MaxPoolGrad", GRADIENT),
];
