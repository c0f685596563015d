//! Snapshots of printed IR, reports and diagnostics. They show change, not truth.

use crate::options::Options;
use crate::report::text;
use crate::{Converter, RnnForm, pipeline};

const LSTM: &str = "fixtures/keras_lstm";
const UNSUPPORTED: &str = "fixtures/unsupported.mlir";

fn snapshot(name: &str, text: impl ToString) {
    let text = text.to_string();
    insta::with_settings!({
        snapshot_path => "../../snapshots",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, { insta::assert_snapshot!(name, text) });
}

#[test]
fn ir_of_each_recurrent_form() {
    for (name, rnn) in [("ir_lstm_fused", RnnForm::Fused), ("ir_lstm_loop", RnnForm::Loop)] {
        let built =
            pipeline::build(&LSTM.into(), &Options { rnn: Some(rnn), ..Options::default() });
        snapshot(name, built.unwrap().program);
    }
}

#[test]
fn report() {
    let (_, report) = Converter::new(LSTM).convert_to_bytes().unwrap();
    snapshot("report_summary", &report);
    snapshot("report_json", text::json(&report));
}

#[test]
fn inspection() {
    snapshot("inspection_text", Converter::new(UNSUPPORTED).inspect().unwrap());
}

#[test]
fn diagnostics() {
    let error = |converter: Converter| converter.convert_to_bytes().unwrap_err();
    let unsupported = error(Converter::new(UNSUPPORTED).require_fusion(true));
    snapshot("error_unsupported_ops", &unsupported);
    snapshot("error_json", text::json(&unsupported.diagnostics().first()));
    snapshot("error_unknown_signature", error(Converter::new(LSTM).signatures(["train"])));
    snapshot("error_wrong_shape", error(Converter::new(LSTM).input_shape("frames", &[1, 2, 3])));
}
