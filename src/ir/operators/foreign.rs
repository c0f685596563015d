//! The builtins, and the uses of builtins, that only other converters write.
//!
//! The front end writes each in terms of other operators, so no pass meets one.

use super::binary::Pairwise;
use super::cast::Cast;
use super::cell::Steps;
use super::composite::composite_of;
use super::fused_activation::Activation;
use super::lstm::Lstm;
use super::matmul::FullyConnected;
use super::pool::{Pool, Pooling};
use super::recurrent::Rnn;
use super::slice::StridedSlice;
use crate::ir::source::{Attr, Attrs};
use crate::ir::{
    AxisMap, DType, Effect, Encoded, Encoding, Fact, Graph, Integers, Operands, Operator,
    QuantParams, Run, Subgraph, Tensor, Work, no_effect, operands, option, vector,
};
use crate::support::diagnostic::{Diagnostic, Result, error};
use crate::support::limits::MAX_RANK;
use crate::support::schema::BuiltinOperator as B;

#[derive(Clone, Debug)]
pub struct Foreign {
    /// `CUSTOM` if it stands for a tensor that cannot be read.
    pub code: B,
    pub form: Form,
    pub results: Vec<DType>,
}

/// What a [`Foreign`] operator means.
#[derive(Clone, Debug)]
pub enum Form {
    /// The TensorFlow op of this name, on the same operands.
    TensorFlow(&'static str, Attrs),
    /// A RESHAPE whose shape is an option.
    ReshapeTo(Vec<i64>),
    /// A STRIDED_SLICE whose ends count from its starts.
    SliceByOffset,
    /// A CAST of the integers in which a quantized tensor is stored.
    CastQuantized(QuantParams),
    /// Arithmetic on integers with an activation.
    Activated(Pairwise),
    /// It reads its input as rows of the weights' depth, and its bias as a vector, whatever their shapes.
    FlatDense(FullyConnected),
    Relu0To1,
    /// The softmax of the input times this number.
    Softmax(f32),
    /// The root of this average of the squares.
    L2Pool(Pool),
    /// With `merges`, the results of the two directions are joined along the last axis.
    BidirectionalLstm {
        kernel: Lstm,
        merges: bool,
    },
    BidirectionalRnn {
        kernel: Rnn,
        merges: bool,
    },
    /// A call of its decomposition.
    Composite {
        name: String,
        decomposition: Subgraph,
    },
    /// It cannot be converted, for this reason.
    Opaque(Diagnostic),
}

/// No two are merged.
impl PartialEq for Foreign {
    fn eq(&self, _: &Self) -> bool {
        false
    }
}

operands!(Foreign { INPUTS: Other as Repeated });

impl Operator for Foreign {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, _: Operands<Fact>) -> Result<Vec<Fact>> {
        Ok(self.results.iter().copied().map(Fact::unranked).collect())
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        match &self.form {
            Form::Opaque(reason) => Err(reason.clone()),
            Form::Composite { decomposition, .. } => {
                run.machine.call(decomposition, x.iter().cloned().collect())
            }
            _ => Err(error!(UnsupportedOp, "{:?} has not been lowered", self.code)),
        }
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Ok(Encoding::Virtual)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        let form = match from.code {
            B::BIDIRECTIONAL_SEQUENCE_LSTM => bidirectional_lstm(from),
            B::BIDIRECTIONAL_SEQUENCE_RNN => bidirectional_rnn(from),
            B::STRIDED_SLICE => strided_slice(from),
            _ => as_in_tensorflow(from).or_else(|| own_form(from)),
        };
        let results = from.y.iter().map(|result| result.dtype).collect();
        Some(Self { code: from.code, form: form?, results })
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }

    /// An operator without results is there for its effect.
    fn effect(&self) -> Effect {
        let mut nodes = self.subgraphs().into_iter().flat_map(|graph| &graph.nodes);
        let writes = self.results.is_empty() || nodes.any(|node| node.has_effect());
        if writes { Effect::Writes } else { Effect::Varies }
    }

    fn subgraphs(&self) -> Vec<&Graph> {
        match &self.form {
            Form::Composite { decomposition, .. } => vec![decomposition],
            _ => Vec::new(),
        }
    }

    fn subgraphs_mut(&mut self) -> Vec<&mut Graph> {
        match &mut self.form {
            Form::Composite { decomposition, .. } => vec![decomposition],
            _ => Vec::new(),
        }
    }
}

fn tensorflow(op: &'static str, attributes: Vec<(&str, Attr)>) -> Form {
    let mut attrs = Attrs::default();
    attributes.into_iter().for_each(|(name, value)| attrs.set(name, value));
    Form::TensorFlow(op, attrs)
}

/// Sizes or axes.
fn short_list(bytes: &[u8]) -> Option<Vec<i64>> {
    let elements = bytes.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes).into());
    (elements.len() <= MAX_RANK).then(|| elements.collect())
}

fn as_in_tensorflow(from: &Encoded) -> Option<Form> {
    let type_of = |slot: usize| from.y.get(slot).map(|result| Attr::Type(result.dtype));
    let (op, attributes) = match from.code {
        B::ADD_N => ("AddN", vec![]),
        B::EXPAND_DIMS => ("ExpandDims", vec![]),
        B::RANGE => ("Range", vec![]),
        B::RANK => ("Rank", vec![]),
        B::SEGMENT_SUM => ("SegmentSum", vec![]),
        B::SELECT => ("Select", vec![]),
        B::WHERE => ("Where", vec![]),
        B::ZEROS_LIKE => ("ZerosLike", vec![]),
        B::TOPK_V2 => ("TopKV2", vec![("index_type", type_of(1)?)]),
        B::SHAPE => {
            ("Shape", vec![("out_type", Attr::Type(option!(from, ShapeOptions::VT_OUT_TYPE)))])
        }
        B::UNIQUE => {
            no_effect!(from, UniqueOptions: VT_IDX_OUT_TYPE);
            ("Unique", vec![("out_idx", type_of(1)?)])
        }
        B::SPARSE_TO_DENSE => {
            no_effect!(from, SparseToDenseOptions: VT_VALIDATE_INDICES);
            ("SparseToDense", vec![])
        }
        B::SQUEEZE => {
            let axes = short_list(&vector!(from, SqueezeOptions::VT_SQUEEZE_DIMS, 4))?;
            (
                "Squeeze",
                vec![("squeeze_dims", Attr::List(axes.into_iter().map(Attr::Int).collect()))],
            )
        }
        B::CAST if from.x.get(0)?.dtype.is_complex() => {
            ("Cast", vec![("DstT", Attr::Type(Cast::input_and_result(from)?[1].dtype))])
        }
        B::FAKE_QUANT => {
            let bits: i32 = option!(from, FakeQuantOptions::VT_NUM_BITS);
            let attributes = vec![
                ("min", Attr::Float(option!(from, FakeQuantOptions::VT_MIN))),
                ("max", Attr::Float(option!(from, FakeQuantOptions::VT_MAX))),
                ("num_bits", Attr::Int(bits.into())),
                ("narrow_range", Attr::Bool(option!(from, FakeQuantOptions::VT_NARROW_RANGE))),
            ];
            ("FakeQuantWithMinMaxArgs", attributes)
        }
        _ => return None,
    };
    Some(tensorflow(op, attributes))
}

fn own_form(from: &Encoded) -> Option<Form> {
    Some(match from.code {
        B::RESHAPE => match short_list(&vector!(from, ReshapeOptions::VT_NEW_SHAPE, 4))? {
            // The oldest files spell the shape of a scalar so.
            shape if shape == [0] => Form::ReshapeTo(Vec::new()),
            shape => Form::ReshapeTo(shape),
        },
        B::CAST => Form::CastQuantized(Cast::input_and_result(from)?[0].quant?),
        B::ADD | B::SUB | B::MUL | B::DIV => Form::Activated(Pairwise::decode_any(from)?),
        B::FULLY_CONNECTED => Form::FlatDense(FullyConnected::decode_any(from)?),
        B::RELU_0_TO_1 => Form::Relu0To1,
        B::SOFTMAX => Form::Softmax(option!(from, SoftmaxOptions::VT_BETA)),
        B::L2_POOL_2D => Form::L2Pool(Pool::decode_as(Pooling::Average, from)?),
        _ => {
            let (name, index) = composite_of(from)?;
            Form::Composite { name, decomposition: from.subgraph(index)? }
        }
    })
}

fn strided_slice(from: &Encoded) -> Option<Form> {
    if option!(from, StridedSliceOptions::VT_OFFSET) {
        // The kernel sizes such a result without regard to any mask.
        return Some(Form::SliceByOffset);
    }
    let (StridedSlice { begin_mask, end_mask, shrink_mask }, [ellipsis, new_axes]) =
        StridedSlice::decode_masks(from)?;
    let masks = [
        ("begin_mask", begin_mask),
        ("end_mask", end_mask),
        ("shrink_axis_mask", shrink_mask),
        ("ellipsis_mask", ellipsis),
        ("new_axis_mask", new_axes),
    ];
    Some(tensorflow(
        "StridedSlice",
        masks.map(|(name, bits)| (name, Attr::Int(bits.into()))).into(),
    ))
}

fn bidirectional_lstm(from: &Encoded) -> Option<Form> {
    no_effect!(from, BidirectionalSequenceLSTMOptions: VT_ASYMMETRIC_QUANTIZE_INPUTS);
    let clips = [
        option!(from, BidirectionalSequenceLSTMOptions::VT_CELL_CLIP),
        option!(from, BidirectionalSequenceLSTMOptions::VT_PROJ_CLIP),
    ];
    // The operands of the backward layer follow those of the forward one.
    let projection = from.x.get(Lstm::PROJECTION);
    let projection = projection.or(from.x.get(Lstm::PROJECTION + Lstm::PROJECTION_BIAS));
    let kernel = Lstm {
        steps: Steps::of(option!(from, BidirectionalSequenceLSTMOptions::VT_TIME_MAJOR, 1)),
        activation: option!(from, BidirectionalSequenceLSTMOptions::VT_FUSED_ACTIVATION_FUNCTION),
        cell_clip: Lstm::only_clip(clips, projection)?,
        quants: None,
    };
    let merges = option!(from, BidirectionalSequenceLSTMOptions::VT_MERGE_OUTPUTS);
    Some(Form::BidirectionalLstm { kernel, merges })
}

fn bidirectional_rnn(from: &Encoded) -> Option<Form> {
    no_effect!(from, BidirectionalSequenceRNNOptions: VT_ASYMMETRIC_QUANTIZE_INPUTS);
    let steps = Steps::of(option!(from, BidirectionalSequenceRNNOptions::VT_TIME_MAJOR));
    let activation: Activation =
        option!(from, BidirectionalSequenceRNNOptions::VT_FUSED_ACTIVATION_FUNCTION);
    let merges = option!(from, BidirectionalSequenceRNNOptions::VT_MERGE_OUTPUTS);
    Some(Form::BidirectionalRnn { kernel: Rnn { steps, activation }, merges })
}
