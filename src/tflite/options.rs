//! The options table of each builtin operator.

use flatbuffers::{UnionWIPOffset, WIPOffset};

use super::model::{Model, table};
use super::schema::{self, ActivationFunctionType, BuiltinOptions, MirrorPadMode};
use super::subgraph::tensor_type;
use super::version::Operands;
use crate::diagnostic::{Result, error};
use crate::ir::Op;
use crate::ir::op::{Activation, Binary, Padding, Sampling, Seeds};

type Options = (BuiltinOptions, Option<WIPOffset<UnionWIPOffset>>);

pub fn options<'a>(model: &mut Model<'a>, operands: Operands<'a>) -> Result<Options> {
    macro_rules! options {
        ($table:ident $args:ident $fields:tt) => {{
            let table = table!(&mut model.fbb, $table $args $fields);
            (BuiltinOptions::$table, Some(table.as_union_value()))
        }};
    }
    let node = operands.node;
    let result_type = |index| tensor_type(operands.result_type(index));
    // Activations that meet int8 weights keep more precision with a zero point of their own.
    let asymmetric_quantize_inputs = operands.is_hybrid();
    Ok(match &node.op {
        Op::Binary(Binary::Add, activation) => options!(AddOptions AddOptionsArgs {
            fused_activation_function: activation.into(),
            pot_scale_int16: false,
        }),
        Op::Binary(Binary::Sub, activation) => options!(SubOptions SubOptionsArgs {
            fused_activation_function: activation.into(),
            pot_scale_int16: false,
        }),
        Op::Binary(Binary::Mul, activation) => {
            options!(MulOptions MulOptionsArgs { fused_activation_function: activation.into() })
        }
        Op::Binary(Binary::Div, activation) => {
            options!(DivOptions DivOptionsArgs { fused_activation_function: activation.into() })
        }
        &Op::Reduce { keep_dims, .. } => options!(ReducerOptions ReducerOptionsArgs { keep_dims }),
        Op::ArgMax => options!(ArgMaxOptions ArgMaxOptionsArgs { output_type: result_type(0)? }),
        Op::ArgMin => options!(ArgMinOptions ArgMinOptionsArgs { output_type: result_type(0)? }),
        &Op::Cumsum { exclusive, reverse } => {
            options!(CumsumOptions CumsumOptionsArgs { exclusive, reverse })
        }
        Op::Bucketize { boundaries } => {
            model.reserve(4 * boundaries.len())?;
            let boundaries = Some(model.fbb.create_vector(boundaries));
            options!(BucketizeOptions BucketizeOptionsArgs { boundaries })
        }
        &(Op::RandomUniform(Seeds(seed, seed2))
        | Op::RandomNormal(Seeds(seed, seed2))
        | Op::Multinomial(Seeds(seed, seed2))) => {
            options!(RandomOptions RandomOptionsArgs { seed, seed2 })
        }

        Op::Shape => options!(ShapeOptions ShapeOptionsArgs { out_type: result_type(0)? }),
        &Op::Concat { axis } => {
            options!(ConcatenationOptions ConcatenationOptionsArgs { axis: axis as i32 })
        }
        &Op::Pack { axis } => options!(PackOptions PackOptionsArgs {
            values_count: node.inputs.len() as i32,
            axis: axis as i32,
        }),
        &Op::Unpack { axis } => options!(UnpackOptions UnpackOptionsArgs {
            num: node.outputs.len() as i32,
            axis: axis as i32,
        }),
        Op::Split => {
            options!(SplitOptions SplitOptionsArgs { num_splits: node.outputs.len() as i32 })
        }
        Op::SplitV => {
            options!(SplitVOptions SplitVOptionsArgs { num_splits: node.outputs.len() as i32 })
        }
        &Op::StridedSlice { begin_mask, end_mask, shrink_mask } => {
            options!(StridedSliceOptions StridedSliceOptionsArgs {
                begin_mask,
                end_mask,
                shrink_axis_mask: shrink_mask,
            })
        }
        &Op::MirrorPad { symmetric } => options!(MirrorPadOptions MirrorPadOptionsArgs {
            mode: if symmetric { MirrorPadMode::SYMMETRIC } else { MirrorPadMode::REFLECT },
        }),
        &Op::ReverseSequence { seq_dim, batch_dim } => {
            options!(ReverseSequenceOptions ReverseSequenceOptionsArgs {
                seq_dim: seq_dim as i32,
                batch_dim: batch_dim as i32,
            })
        }
        &Op::SpaceToDepth { block } => {
            options!(SpaceToDepthOptions SpaceToDepthOptionsArgs { block_size: int(block)? })
        }
        &Op::DepthToSpace { block } => {
            options!(DepthToSpaceOptions DepthToSpaceOptionsArgs { block_size: int(block)? })
        }
        &Op::Gather { axis, batch_dims } => options!(GatherOptions GatherOptionsArgs {
            axis: axis as i32,
            batch_dims: batch_dims as i32,
        }),
        &Op::OneHot { axis } => options!(OneHotOptions OneHotOptionsArgs { axis: axis as i32 }),
        Op::Unique => options!(UniqueOptions UniqueOptionsArgs { idx_out_type: result_type(1)? }),

        Op::FullyConnected { activation, keep_dims } => {
            options!(FullyConnectedOptions FullyConnectedOptionsArgs {
                fused_activation_function: activation.into(),
                keep_num_dims: *keep_dims,
                asymmetric_quantize_inputs,
            })
        }
        &Op::BatchMatMul { adj_x, adj_y } => {
            options!(BatchMatMulOptions BatchMatMulOptionsArgs { adj_x, adj_y })
        }
        Op::Conv2d(window, activation) => options!(Conv2DOptions Conv2DOptionsArgs {
            padding: window.padding.into(),
            stride_h: int(window.strides[0])?,
            stride_w: int(window.strides[1])?,
            dilation_h_factor: int(window.dilations[0])?,
            dilation_w_factor: int(window.dilations[1])?,
            fused_activation_function: activation.into(),
        }),
        Op::DepthwiseConv2d(window, activation) => {
            options!(DepthwiseConv2DOptions DepthwiseConv2DOptionsArgs {
                padding: window.padding.into(),
                stride_h: int(window.strides[0])?,
                stride_w: int(window.strides[1])?,
                dilation_h_factor: int(window.dilations[0])?,
                dilation_w_factor: int(window.dilations[1])?,
                // The builtin kernel works it out for itself, and XNNPACK leaves a 0 to that kernel.
                depth_multiplier: int(depth_multiplier(operands).unwrap_or(0))?,
                fused_activation_function: activation.into(),
            })
        }
        Op::TransposeConv2d(window, activation) => {
            options!(TransposeConvOptions TransposeConvOptionsArgs {
                padding: window.padding.into(),
                stride_h: int(window.strides[0])?,
                stride_w: int(window.strides[1])?,
                fused_activation_function: activation.into(),
            })
        }
        Op::Conv3d(window, _) | Op::TransposeConv3d(window) => {
            options!(Conv3DOptions Conv3DOptionsArgs {
                padding: window.padding.into(),
                stride_d: int(window.strides[0])?,
                stride_h: int(window.strides[1])?,
                stride_w: int(window.strides[2])?,
                dilation_d_factor: int(window.dilations[0])?,
                dilation_h_factor: int(window.dilations[1])?,
                dilation_w_factor: int(window.dilations[2])?,
                fused_activation_function: match &node.op {
                    Op::Conv3d(_, activation) => activation.into(),
                    _ => ActivationFunctionType::NONE,
                },
            })
        }
        Op::Pool { size, window, activation, .. } => options!(Pool2DOptions Pool2DOptionsArgs {
            padding: window.padding.into(),
            stride_h: int(window.strides[0])?,
            stride_w: int(window.strides[1])?,
            filter_height: int(size[0])?,
            filter_width: int(size[1])?,
            fused_activation_function: activation.into(),
        }),
        &Op::ResizeBilinear(Sampling { align_corners, half_pixel_centers }) => {
            options!(ResizeBilinearOptions ResizeBilinearOptionsArgs {
                align_corners,
                half_pixel_centers,
            })
        }
        &Op::ResizeNearest(Sampling { align_corners, half_pixel_centers }) => {
            options!(ResizeNearestNeighborOptions ResizeNearestNeighborOptionsArgs {
                align_corners,
                half_pixel_centers,
            })
        }
        Op::Softmax => options!(SoftmaxOptions SoftmaxOptionsArgs { beta: 1.0 }),
        Op::L2Normalize => options!(L2NormOptions L2NormOptionsArgs {}),
        &Op::LocalResponseNorm { radius, bias, alpha, beta } => {
            options!(LocalResponseNormalizationOptions LocalResponseNormalizationOptionsArgs {
                radius: int(radius)?,
                bias,
                alpha,
                beta,
            })
        }
        &Op::LeakyRelu { alpha } => options!(LeakyReluOptions LeakyReluOptionsArgs { alpha }),
        &Op::Gelu { approximate } => options!(GeluOptions GeluOptionsArgs { approximate }),

        Op::SequenceLstm { activation, time_major, diagonal } => {
            options!(UnidirectionalSequenceLSTMOptions UnidirectionalSequenceLSTMOptionsArgs {
                fused_activation_function: activation.into(),
                time_major: *time_major,
                diagonal_recurrent_tensors: *diagonal,
                asymmetric_quantize_inputs,
            })
        }
        Op::SequenceRnn { activation, time_major } => {
            options!(SequenceRNNOptions SequenceRNNOptionsArgs {
                fused_activation_function: activation.into(),
                time_major: *time_major,
                asymmetric_quantize_inputs,
            })
        }
        &Op::LstmCell { cell_clip } => options!(LSTMOptions LSTMOptionsArgs {
            fused_activation_function: ActivationFunctionType::TANH,
            cell_clip,
            asymmetric_quantize_inputs,
        }),

        Op::VarHandle { name } => options!(VarHandleOptions VarHandleOptionsArgs {
            container: Some(model.fbb.create_shared_string("")),
            shared_name: Some(model.fbb.create_string(name)),
        }),
        Op::Hashtable { name, key, value } => options!(HashtableOptions HashtableOptionsArgs {
            table_id: model.table_id(name),
            key_dtype: tensor_type(*key)?,
            value_dtype: tensor_type(*value)?,
        }),
        Op::If { then, otherwise } => options!(IfOptions IfOptionsArgs {
            then_subgraph_index: model.add_subgraph(then, "then"),
            else_subgraph_index: model.add_subgraph(otherwise, "else"),
        }),
        Op::While { cond, body } => options!(WhileOptions WhileOptionsArgs {
            cond_subgraph_index: model.add_subgraph(cond, "cond"),
            body_subgraph_index: model.add_subgraph(body, "body"),
        }),
        _ => (BuiltinOptions::NONE, None),
    })
}

fn depth_multiplier(operands: Operands) -> Option<i64> {
    operands.channels(1).fixed()?.checked_div(operands.channels(0).fixed()?)
}

fn int(value: i64) -> Result<i32> {
    i32::try_from(value).map_err(|_| error!(Limit, "the attribute value {value} exceeds int32"))
}

impl From<&Activation> for ActivationFunctionType {
    fn from(activation: &Activation) -> Self {
        match activation {
            Activation::None => Self::NONE,
            Activation::Relu => Self::RELU,
            Activation::Relu6 => Self::RELU6,
            Activation::ReluN1To1 => Self::RELU_N1_TO_1,
            Activation::Tanh => Self::TANH,
        }
    }
}

impl From<Padding> for schema::Padding {
    fn from(padding: Padding) -> Self {
        match padding {
            Padding::Same => Self::SAME,
            Padding::Valid => Self::VALID,
        }
    }
}
