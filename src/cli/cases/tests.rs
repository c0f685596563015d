//! The runner itself: a check that could not fail would pass every case.

use super::failures;

const PROGRAM: &str = r#"
func.func @main(%x: tensor<1x32xf32>) -> tensor<1x32xf32> {
  %w = arith.constant dense<seeded> : tensor<32x32xf32>
  %y = "tf.MatMul"(%x, %w) : (tensor<1x32xf32>, tensor<32x32xf32>) -> tensor<1x32xf32>
  return %y : tensor<1x32xf32>
}"#;

fn failures_of(header: &[&str]) -> Vec<String> {
    let header = String::from_iter(header.iter().map(|line| format!("// {line}\n")));
    failures("here/case.mlir".as_ref(), &(header + PROGRAM))
}

#[test]
fn each_check_can_fail_and_hides_no_other() {
    let ones = format!("call: {0:?} -> {0:?}", [1; 32]);
    let lines = [
        ("run:", None),
        ("has: CONV_2D", Some("it has 0 CONV_2D")),
        ("has: FULLY_CONNECTED=2", Some("it has 1 FULLY_CONNECTED")),
        ("lacks: FULLY_CONNECTED", Some("it has 1 FULLY_CONNECTED")),
        ("lacks: CONV2D", Some("CONV2D is no builtin")),
        ("report: /target = \"gpu\"", Some("/target is \"interpreter\"")),
        ("report: /runs_on has npu", Some("/runs_on is [")),
        ("report: /runs_on lacks interpreter", Some("/runs_on is [")),
        ("report: /run_on lacks npu", Some("/run_on is null")),
        ("report: /size > 1e6", Some("/size is 4")),
        ("file: /size < 10", Some("/size is 4")),
        ("ir has: Conv2d", Some("it lacks `Conv2d`")),
        ("ir lacks: FullyConnected", Some("it has `FullyConnected`")),
        ("error: too-noisy", Some("it was converted")),
        ("run: --quantize dynamic-int8", Some("output `output_0` has ")),
        ("run: --quantize dynamic-int8", Some("output `output_0` has 4")),
        ("snr: 60", None),
        ("run:", Some("output `output_0` has ")),
        (&ones, None),
        ("run: --target npu", Some("error[unsupported-by-target]")),
        ("run: --target npu", None),
        ("error: too-noisy", Some("error[unsupported-by-target]")),
        ("run: --no-such-flag", Some("it panicked")),
    ];
    let found = failures_of(&lines.map(|(line, _)| line));
    let wanted = (1..).zip(lines).filter_map(|(at, (_, start))| Some(format!("{at}: {}", start?)));
    let wanted = Vec::from_iter(wanted);
    let agree = found.iter().zip(&wanted).all(|(found, wanted)| found.starts_with(wanted));
    assert!(agree && found.len() == wanted.len(), "{found:#?}");
}

#[test]
fn a_faulty_header_is_no_pass() {
    assert_eq!(failures_of(&["Only prose."]), ["1: the header has no `run:` line"]);
    assert_eq!(failures_of(&["run:", "hass: ADD"]), ["2: `hass:` is no directive"]);
    assert_eq!(failures_of(&["run:", "error:"]), ["2: `error:` needs a value"]);
}
