use std::path::Path;
use std::sync::LazyLock;

use super::*;
use crate::backends::micro;
use crate::ir::operators::Foreign;
use crate::support::diagnostic::Code;
use crate::support::seeded::Seeded;
use crate::tflite::write::Plan;
use crate::{Converter, Quantization, RnnForm, Target, TfliteFile, inspect_tflite_bytes};

const NAME: &str = "model.tflite";

fn located(bytes: &[u8]) -> Location {
    Location::of_buffers([(NAME.into(), Bytes::copy_from_slice(bytes))].into_iter()).at(NAME)
}

/// With a fused layer, a loop, narrow weights and integers.
static FILES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let fixture = |name: &str| Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name);
    let lstm = || Converter::new(fixture("keras_lstm"));
    let fixed = || lstm().input_shape("frames", &[1, 20, 8]);
    let converters = [
        Converter::new(fixture("dense.mlir")),
        lstm(),
        lstm().rnn(RnnForm::Loop).quantize(Quantization::Fp16),
        fixed().rnn(RnnForm::FusedKeepState).quantize(Quantization::DynamicInt8),
        fixed().quantize(Quantization::Int8).calibration_file(fixture("keras_lstm.npz")),
    ];
    converters.map(|converter| converter.convert_to_bytes().unwrap().0).into()
});

#[test]
fn a_written_file_decodes_to_the_same_operators_and_tensors() {
    for bytes in FILES.clone() {
        let Contents { program, description, metadata, .. } = read(&located(&bytes)).unwrap();
        assert!(description.unwrap().starts_with("tflite-fuse"));
        assert_eq!(metadata[0].0, "min_runtime_version");
        for graph in program.graphs() {
            graph.walk(&mut |_, node| assert!(!node.op.is::<Foreign>(), "{:?}", node.op));
        }
        let before = inspect_tflite_bytes(bytes).unwrap();
        let (mut written, mut again) = (program.clone(), Vec::new());
        // The reader drops the string that keeps a file off Micro, and a back end adds it again.
        if before.largest_weights.iter().any(|x| x.tensor.dtype == "string") {
            micro::make_safe(&mut written);
        }
        Plan::new(&written, None).unwrap().write_to(&mut again, &|_| {}).unwrap();
        assert_eq!(read(&located(&again)).unwrap().program.to_string(), program.to_string());
        let after = inspect_tflite_bytes(again).unwrap();
        assert_eq!(after.operators, before.operators);
        assert_eq!(after.signatures, before.signatures);
        let sizes =
            |file: &TfliteFile| Vec::from_iter(file.largest_weights.iter().map(|x| x.bytes));
        assert_eq!(sizes(&after), sizes(&before));
    }
}

/// Changes a few bytes outside the weights: mostly to small numbers, which are other valid indices.
fn damaged(bytes: &[u8], description: usize, random: &mut Seeded) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..=random.below(3) {
        let at = random.below(description as i64) as usize;
        match random.below(8) {
            0 => bytes[at] = random.below(256) as u8,
            1 => bytes[at & !3..][..4].fill(0xff),
            2 => bytes[at & !3..][..4].copy_from_slice(&i32::MAX.to_le_bytes()),
            _ => bytes[at & !3] = random.below(12) as u8,
        }
    }
    bytes
}

#[test]
fn a_damaged_file_does_no_worse_than_an_error() {
    let (mut random, mut codes, mut converted) = (Seeded::new(1), Vec::new(), 0);
    let targets = [Target::Interpreter, Target::Gpu, Target::Micro];
    for whole in FILES.clone() {
        let weights = inspect_tflite_bytes(whole.clone()).unwrap().weight_bytes as usize;
        for target in targets.into_iter().cycle().take(150) {
            let bytes = damaged(&whole, whole.len() - weights, &mut random);
            if let Err(error) = inspect_tflite_bytes(bytes.clone()) {
                codes.push(error.diagnostics()[0].code());
                continue;
            }
            let converter = Converter::from_memory([(NAME, bytes)]).target(target);
            // A huge constant fails as on a full disk.
            converted += usize::from(converter.convert_to_writer(&mut [0; 1 << 16][..]).is_ok());
        }
    }
    assert!(converted > 50 && codes.len() > 50, "{converted} converted, {} failed", codes.len());
    assert!(codes.iter().all(|code| matches!(code, Code::Corrupt | Code::UnsupportedFormat)));
}

#[test]
fn a_file_that_is_cut_short_is_corrupt() {
    let whole = &FILES[0];
    // The last 16 bytes are padding.
    for length in 0..whole.len() - 16 {
        let error = read(&located(&whole[..length])).err().expect("it is cut short");
        assert_eq!(error.code(), Code::Corrupt, "{error}");
    }
}
