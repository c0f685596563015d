//! Whether the options fit each other and the target.

use crate::backends::Activations;
use crate::options::{
    IoType, Options, Quantization, RangeMethod, RnnForm, StreamStorage, Target, WeightType,
};
use crate::quantize::weights;
use crate::support::diagnostic::{Result, ensure, error};

pub fn check_options(options: &Options) -> Result<()> {
    let (is_integer, help) =
        (options.bits().is_some(), "pass --quantize int8 --calibration samples.npz");
    let needs_integers = [
        (
            "--io-type",
            [options.input_type, options.output_type].map(Option::unwrap_or_default)
                != [IoType::Float32; 2],
        ),
        ("--min-snr", options.min_snr.is_some()),
        ("--ranges", options.ranges != RangeMethod::Auto),
    ];
    if let Some((flag, _)) =
        needs_integers.into_iter().find(|&(_, is_given)| is_given && !is_integer)
    {
        return Err(
            error!(InvalidOption, "{flag} is only for --quantize int8 and int16x8").with_help(help)
        );
    }
    let profile = options.target.profile();
    if options.calibration.is_some() && options.quantize.is_none() && !profile.tries_precision {
        let flag = Target::flag_for(|profile| profile.tries_precision);
        let error = error!(InvalidOption, "--calibration is only for --quantize and {flag}");
        return Err(error.with_help(help));
    }
    let for_firmware = [
        ("--kernels", options.kernels.is_some()),
        ("--max-ram", options.max_ram.is_some()),
        ("--max-flash", options.max_flash.is_some()),
    ];
    for (flag, is_given) in for_firmware {
        ensure!(
            !is_given || profile.has_kernel_libraries,
            InvalidOption,
            "{flag} is only for {}",
            Target::flag_for(|profile| profile.has_kernel_libraries)
        );
    }
    let streams = !options.stream.is_empty();
    ensure!(
        streams || options.stream_state == StreamStorage::default(),
        InvalidOption,
        "--stream-state is only for --stream"
    );
    ensure!(
        !streams || options.rnn != Some(RnnForm::FusedKeepState),
        InvalidOption,
        "--stream keeps the state itself, so it does not take --rnn fused-keep-state"
    );
    ensure!(
        options.min_snr.is_none_or(f64::is_finite),
        InvalidOption,
        "--min-snr must be a number of decibels"
    );
    check_weights(options)?;
    let (reason, help) = match profile.activations {
        Activations::Integer(reason) if !is_integer => (reason, help),
        Activations::Float(reason) if is_integer => (reason, "use --quantize fp16 or dynamic-int8"),
        _ => return Ok(()),
    };
    Err(error!(UnsupportedByTarget, "{reason}").with_help(help))
}

fn check_weights(options: &Options) -> Result<()> {
    let has_int4 = options.quantize == Some(Quantization::DynamicInt4)
        || options.weight_types.values().any(|&kind| kind == WeightType::Int4);
    ensure!(
        options.block_size.is_none() || has_int4,
        InvalidOption,
        "--block-size is only for --quantize dynamic-int4"
    );
    ensure!(
        options.block_size.is_none_or(|size| weights::BLOCK_SIZES.contains(&size.into())),
        InvalidOption,
        "--block-size must be 32, 64, 128 or 256"
    );
    ensure!(
        options.weight_types.is_empty() || options.quantize.is_some() && options.bits().is_none(),
        InvalidOption,
        "--weight-type is only for --quantize fp16, dynamic-int8 and dynamic-int4"
    );
    let profile = options.target.profile();
    ensure!(
        !options.sparse || profile.reads_sparse,
        InvalidOption,
        "--sparse is only for {}",
        Target::flag_for(|profile| profile.reads_sparse)
    );
    if options.float16_arithmetic {
        ensure!(
            profile.runs_on_xnnpack,
            InvalidOption,
            "--float16-arithmetic is only for {}",
            Target::flag_for(|profile| profile.runs_on_xnnpack)
        );
        let is_all_fp16 =
            options.quantize == Some(Quantization::Fp16) && options.weight_types.is_empty();
        ensure!(
            is_all_fp16,
            InvalidOption,
            "--float16-arithmetic is only for --quantize fp16, without --weight-type"
        );
        if options.calibration.is_none() {
            let error = error!(
                InvalidOption,
                "--float16-arithmetic needs samples, to show that it is safe"
            );
            return Err(
                error.with_help("pass --calibration samples.npz, with about 100 typical inputs")
            );
        }
    }
    Ok(())
}
