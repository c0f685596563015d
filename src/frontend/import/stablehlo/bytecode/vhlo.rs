//! The versions of VHLO's ops, from StableHLO 1.0 to 1.20.
//!
//! Bytecode stores an op's attributes without their names, in the order of those names. A new version
//! may change their meaning, so one that is not listed here is refused.

use crate::support::diagnostic::{Result, error};

/// The ops whose only version has no attributes.
const PLAIN: &str = "abs add after_all and atan2 bitcast_convert case ceil clamp count_leading_zeros \
    complex convert create_token divide dot dynamic_pad dynamic_reshape \
    dynamic_update_slice floor if imag is_finite maximum minimum multiply negate not \
    optimization_barrier or popcnt power real_dynamic_slice real remainder reshape return \
    round_nearest_even round_nearest_afz select shift_left shift_right_arithmetic \
    shift_right_logical sign subtract while xor";

/// The ops whose second version only adds a wish for accuracy.
const REAL_FUNCTIONS: &str = "cbrt cosine exponential_minus_one exponential log_plus_one logistic log rsqrt sine \
    sqrt tan tanh";

/// An op, a version, and the names of its attributes.
const OTHERS: &[(&str, u32, &str)] = &[
    ("batch_norm_inference", 1, "epsilon feature_index"),
    ("broadcast_in_dim", 1, "broadcast_dimensions"),
    ("broadcast", 1, "broadcast_sizes"),
    ("call", 1, "callee"),
    ("cholesky", 1, "lower"),
    ("compare", 1, "compare_type comparison_direction"),
    ("composite", 1, "composite_attributes decomposition name version"),
    ("composite", 2, "composite_attributes decomposition name version"),
    ("concatenate", 1, "dimension"),
    ("constant", 1, "value"),
    (
        "convolution",
        1,
        "batch_group_count feature_group_count input_batch_dimension \
         input_feature_dimension input_spatial_dimensions kernel_input_feature_dimension \
         kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation \
         output_batch_dimension output_feature_dimension output_spatial_dimensions padding \
         precision_config rhs_dilation window_reversal window_strides",
    ),
    (
        "custom_call",
        1,
        "api_version backend_config call_target_name called_computations has_side_effect \
         operand_layouts output_operand_aliases result_layouts",
    ),
    (
        "custom_call",
        2,
        "api_version backend_config call_target_name called_computations has_side_effect \
         operand_layouts output_operand_aliases result_layouts result_tilings",
    ),
    (
        "dot_general",
        1,
        "lhs_batching_dimensions lhs_contracting_dimensions precision_config \
         rhs_batching_dimensions rhs_contracting_dimensions",
    ),
    (
        "dot_general",
        2,
        "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions \
         lhs_component_count lhs_contracting_dimensions lhs_precision_type \
         num_primitive_operations precision_config rhs_batching_dimensions \
         rhs_component_count rhs_contracting_dimensions rhs_precision_type",
    ),
    (
        "dynamic_broadcast_in_dim",
        1,
        "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions",
    ),
    (
        "dynamic_conv",
        2,
        "batch_group_count feature_group_count input_batch_dimension \
         input_feature_dimension input_spatial_dimensions kernel_input_feature_dimension \
         kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation \
         output_batch_dimension output_feature_dimension output_spatial_dimensions \
         precision_config rhs_dilation window_reversal window_strides",
    ),
    (
        "dynamic_gather",
        1,
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims \
         start_index_map",
    ),
    (
        "dynamic_gather",
        2,
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims \
         operand_batching_dims start_index_map start_indices_batching_dims",
    ),
    ("dynamic_iota", 1, "iota_dimension"),
    ("dynamic_slice", 1, "slice_sizes"),
    ("fft", 1, "fft_length fft_type"),
    ("func", 1, "arg_attrs function_type res_attrs sym_name sym_visibility"),
    (
        "gather",
        1,
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes \
         start_index_map",
    ),
    (
        "gather",
        2,
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims \
         operand_batching_dims slice_sizes start_index_map start_indices_batching_dims",
    ),
    ("get_dimension_size", 1, "dimension"),
    ("iota", 1, "iota_dimension"),
    ("map", 1, "dimensions"),
    ("pad", 1, "edge_padding_high edge_padding_low interior_padding"),
    ("reduce", 1, "dimensions"),
    ("reduce_precision", 1, "exponent_bits mantissa_bits"),
    (
        "reduce_window",
        1,
        "base_dilations padding window_dilations window_dimensions window_strides",
    ),
    ("reverse", 1, "dimensions"),
    (
        "scatter",
        1,
        "index_vector_dim indices_are_sorted inserted_window_dims \
         scatter_dims_to_operand_dims unique_indices update_window_dims",
    ),
    (
        "scatter",
        2,
        "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims \
         scatter_dims_to_operand_dims scatter_indices_batching_dims unique_indices \
         update_window_dims",
    ),
    ("slice", 1, "limit_indices start_indices strides"),
    ("sort", 1, "dimension is_stable"),
    ("transpose", 1, "permutation"),
    ("triangular_solve", 1, "left_side lower transpose_a unit_diagonal"),
];

/// The name that an op has in text, and the names of its attributes. An op that is not known in any version
/// gets none, and lowering refuses it if it is needed.
pub fn describe(versioned: &str) -> Result<(String, &'static str)> {
    let parts = versioned.strip_prefix("vhlo.").and_then(|name| name.rsplit_once("_v"));
    let Some((name, Ok(version))) = parts.map(|(name, version)| (name, version.parse::<u32>()))
    else {
        // The other dialects store their attributes in forms that change with each release.
        if !matches!(versioned.split_once('.'), Some(("builtin" | "sdy", _))) {
            let error = error!(
                UnsupportedFormat,
                "`{versioned:.80}` is not an op of VHLO, the only dialect that is read as bytecode"
            );
            return Err(error.with_help(
                "save the module as text, or serialize it as a portable artifact of StableHLO",
            ));
        }
        return Ok((versioned.into(), ""));
    };
    let is_among = |list: &str| list.split(' ').any(|known| known == name);
    let mut versions =
        Vec::from_iter(OTHERS.iter().filter(|row| row.0 == name).map(|row| (row.1, row.2)));
    if is_among(PLAIN) {
        versions.push((1, ""));
    } else if is_among(REAL_FUNCTIONS) {
        versions.extend([(1, ""), (2, "")]);
    }
    let attributes = match versions.iter().find(|known| known.0 == version) {
        Some(known) => known.1,
        None if versions.is_empty() => "",
        None => {
            let error = error!(
                UnsupportedFormat,
                "`{versioned}` is not among the versions of `{name}` in StableHLO 1.0 to 1.20"
            );
            return Err(
                error.with_help("update tflite-fuse, or serialize the module for StableHLO 1.20")
            );
        }
    };
    let dialect = if matches!(name, "func" | "call") { "func" } else { "stablehlo" };
    Ok((format!("{dialect}.{name}"), attributes))
}
