//! Layers and image ops that are not converted, and why.

use crate::frontend::lower::source_op::{SourceOp, left_out};

const GRADIENT: &str = "This gradient is not converted. If a signature trains, freeze the layers in \
    front of this op, or leave the signature out with --signature.";
const FRACTIONAL: &str = "Its regions come from TensorFlow's random generator.";
const CODEC: &str = "LiteRT has no image codecs. Decode in the app, and pass the pixels.";
const CTC: &str = "LiteRT has no kernel for it. Decode greedily, or search the logits in the app.";
const FUSED: &str = "Convert the graph as it was before `optimize_for_inference`.";

pub const ENTRIES: &[SourceOp] = &[
    left_out("CTCBeamSearchDecoder", CTC),
    left_out("CropAndResizeGradBoxes", GRADIENT),
    left_out("CropAndResizeGradImage", GRADIENT),
    left_out("DecodeImage", CODEC),
    left_out("DecodeJpeg", CODEC),
    left_out("DecodePng", CODEC),
    left_out("Dilation2DBackpropFilter", GRADIENT),
    left_out("Dilation2DBackpropInput", GRADIENT),
    left_out("FractionalAvgPool", FRACTIONAL),
    left_out("FractionalMaxPool", FRACTIONAL),
    left_out("FusedPadConv2D", FUSED),
    left_out("FusedResizeAndPadConv2D", FUSED),
    left_out("LRNGrad", GRADIENT),
    left_out("ResizeBicubicGrad", GRADIENT),
    left_out("ScaleAndTranslateGrad", GRADIENT),
];
