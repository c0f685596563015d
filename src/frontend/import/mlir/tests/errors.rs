use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::structure::{EXECUTOR, REGIONS, SAVED_MODEL};
use super::{assert_snapshot, read};
use crate::support::diagnostic::Code;

fn function(ops: &str) -> String {
    format!("func.func @main(%x: tensor<2xf32>) {{\n  {ops}\n  return\n}}\n")
}

fn constant(value: &str) -> String {
    function(&format!("%0 = arith.constant {value}"))
}

#[test]
fn each_error_points_at_its_cause() {
    let weights = "00".repeat(1 << 20);
    let texts = [
        "func.func @main(%x: tensor<2xf32>) {\n  return\n".into(),
        "func.func @main(%x: tensor<2xfloat>)".into(),
        "func.func @main(%x: !missing)".into(),
        "func.func @main() -> f32 { return }".into(),
        "func.func private @a()\nfunc.func private @a()".into(),
        "// nothing".into(),
        function(r#"%0 = "tf.Neg"(%y) : (tensor<2xf32>) -> tensor<2xf32>"#),
        function(r#"%0 = "tf.Neg"(%x#1) : (tensor<2xf32>) -> tensor<2xf32>"#),
        function(r#"%0:2 = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>"#),
        function(r#"%x = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>"#),
        function(r#"%0 = "tf.Neg"(%x) : () -> tensor<2xf32>"#),
        function(r#"%0 = "tf.Neg(%x) : (tensor<2xf32>) -> tensor<2xf32>"#),
        function("\"tf.NoOp\"() {é = \"\u{1b}[2J\"} : () -> ()"),
        function(r#""tf.IfRegion"(%x) ({}) : (tensor<2xf32>) -> ()"#),
        function("%0 = tfl.add %x, %x : tensor<2xf32>"),
        function("^bb1:\n^bb2:"),
        constant("dense<[1, 2, 3]> : tensor<2xi32>"),
        constant("dense<[1, 256]> : tensor<2xui8>"),
        constant("dense<1> : tensor<?xi32>"),
        constant("dense<1> : tensor<99999999999xi32>"),
        constant("sparse<[[2]], [1]> : tensor<2xi32>"),
        constant("sparse<[[2]], [1]> : tensor<2000000000xi32>"),
        constant("dense_resource<w> : tensor<2xi32>"),
        constant(&format!("dense<\"0x{weights}\"> : tensor<2xf32>")),
        constant(&format!("dense<\"0x{weights}\"> tensor<2xf32>")),
        SAVED_MODEL.replace("assets/words.txt", "../words.txt"),
        SAVED_MODEL.replace("= @words", "= @other"),
    ];
    let errors = texts.map(|text: String| read(&text).unwrap_err().to_string());
    assert_snapshot("errors", &errors.join("\n\n"));
}

#[test]
fn deep_nesting_is_refused() {
    let openers = [
        ("#a = ", "["),
        ("#a = ", "{a = "),
        ("#a = ", "#tf_type.func<@f, {a = "),
        ("!a = ", "tensor<!tf_type.resource<"),
        ("!a = ", "("),
        ("#a = loc(", "fused["),
        ("", "module {"),
        ("", "func.func @f() {"),
        ("", "\"a.b\"() ({"),
        ("", "tf_executor.island wraps "),
    ];
    for (start, opener) in openers {
        let error = read(&format!("{start}{}", opener.repeat(100_000))).unwrap_err();
        assert_eq!(error.code(), Code::Limit, "{opener}");
    }
}

#[test]
fn nesting_below_the_limit_is_read() {
    let (open, close) = ("\"tf.CaseRegion\"(%x) ({", "}) : (tensor<2xf32>) -> ()");
    let text = function(&(open.repeat(56) + &close.repeat(56)));
    assert_eq!(read(&text).unwrap().functions.len(), 58);
}

#[test]
fn aliases_that_double_or_refer_to_themselves_are_refused() {
    let doubling: String = (1..60).map(|n| format!("#a{n} = [#a{0}, #a{0}]\n", n - 1)).collect();
    for text in [format!("#a0 = 1\n{doubling}"), "#a = 1\n#a = [#a]\n#b = #a".into()] {
        assert_eq!(read(&text).unwrap_err().code(), Code::Limit);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damaged_text_is_read_or_gets_a_short_error(
        text in prop::sample::select(&[EXECUTOR, REGIONS, SAVED_MODEL][..]),
        places in any::<[prop::sample::Index; 2]>(),
        (removed, copied) in (0..20usize, 0..20usize),
    ) {
        let [at, from] = places.map(|place| place.index(text.len() - 20));
        let damaged = [&text[..at], &text[from..from + copied], &text[at + removed..]].concat();
        if let Err(error) = read(&damaged) {
            prop_assert!(error.to_string().len() < 600, "{error}");
        }
    }
}
