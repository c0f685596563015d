use super::read;
use crate::ir::Tensor;

/// The constant `literal : ty`, with `after` at the end of the file.
fn constant_before(literal: &str, ty: &str, after: &str) -> Tensor {
    let text = format!(
        "func.func @main() -> {ty} {{
           %0 = arith.constant {literal} : {ty}
           return %0 : {ty}
         }} {after}"
    );
    let module = read(&text).unwrap_or_else(|error| panic!("{error}"));
    let node = &module.functions["main"].body.as_ref().unwrap().nodes[0];
    node.attrs.get::<&Tensor>("value").unwrap().clone()
}

fn constant(literal: &str, ty: &str) -> Tensor {
    constant_before(literal, ty, "")
}

#[test]
fn numbers() {
    let cases: &[(&str, &str, &[f64])] = &[
        ("dense<[[1.5, -2.0e+01], [3., 2.5E-1]]>", "tensor<2x2xf32>", &[1.5, -20.0, 3.0, 0.25]),
        ("dense<[0x7F800000, 0xC0000000]>", "tensor<2xf32>", &[f64::INFINITY, -2.0]),
        ("dense<[0.5, 0x3C00]>", "tensor<2xf16>", &[0.5, 1.0]),
        ("dense<[0.5, 0x3F80]>", "tensor<2xbf16>", &[0.5, 1.0]),
        ("dense<1.25e+02>", "tensor<2xf32>", &[125.0; 2]),
        ("dense<0x3F800000>", "tensor<f32>", &[1.0]),
        ("dense<0.1>", "tensor<f64>", &[0.1]),
        ("dense<[255, -128, 0x10]>", "tensor<3xi8>", &[-1.0, -128.0, 16.0]),
        ("dense<[255, 0]>", "tensor<2xui8>", &[255.0, 0.0]),
        ("dense<[true, false, 1]>", "tensor<3xi1>", &[1.0, 0.0, 1.0]),
        ("dense<>", "tensor<0x3xf32>", &[]),
        ("dense<[[], []]>", "tensor<2x0xi32>", &[]),
        ("dense<[1, // one > none\n 2]>", "tensor<2xi64>", &[1.0, 2.0]),
        ("dense<\"0x0000803F000000c0\">", "tensor<2xf32>", &[1.0, -2.0]),
        ("dense<\"0x0700\">", "tensor<3xi16>", &[7.0; 3]),
        ("dense<\"0x010001\">", "tensor<3xi1>", &[1.0, 0.0, 1.0]),
        ("dense<\"0x0501\">", "tensor<9xi1>", &[1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0]),
        ("dense<\"0xFF\">", "tensor<9xi1>", &[1.0; 9]),
        ("sparse<[[0, 1], [1, 0]], [5, 6]>", "tensor<2x2xi32>", &[0.0, 5.0, 6.0, 0.0]),
        ("sparse<[0, 2], 1.5>", "tensor<3xf32>", &[1.5, 0.0, 1.5]),
        ("sparse<1, 4>", "tensor<2x2xi32>", &[0.0, 0.0, 0.0, 4.0]),
        ("sparse<>", "tensor<2xf32>", &[0.0, 0.0]),
        ("2.5", "f32", &[2.5]),
        ("-3", "index", &[-3.0]),
    ];
    for (literal, ty, expected) in cases {
        assert_eq!(constant(literal, ty).floats().unwrap(), *expected, "{literal}");
    }
}

#[test]
fn the_widest_integers_keep_their_bits() {
    let least = constant("dense<-9223372036854775808>", "tensor<i64>");
    assert_eq!(least.ints().unwrap(), [i64::MIN]);
    assert_eq!(constant("dense<18446744073709551615>", "tensor<ui64>").ints().unwrap(), [-1]);
}

#[test]
fn complex_numbers() {
    let tensor = constant("dense<[(1.0,-2.0), (0.5, 4.0)]>", "tensor<2xcomplex<f32>>");
    assert_eq!(tensor.bytes().unwrap(), [1f32, -2.0, 0.5, 4.0].map(f32::to_le_bytes).concat());
}

#[test]
fn strings() {
    let listed = constant(r#"dense<["a>\"\n", "\FF\00é"]>"#, "tensor<2x!tf_type.string>");
    assert_eq!(listed.strings().unwrap(), [&b"a>\"\n"[..], b"\xff\0\xc3\xa9"]);
    let splat = constant(r#"dense<"0x41">"#, "tensor<2x!tf_type.string>");
    assert_eq!(splat.strings().unwrap(), ["0x41"; 2]);
}

#[test]
fn a_splat_is_not_expanded() {
    let splat = constant("dense<1.0>", "tensor<100000x100000xf32>");
    assert_eq!((splat.len(), splat.distinct_len()), (10_000_000_000, 1));
}

#[test]
fn tensor_protos() {
    let proto = "tftensor$dtype: DT_INT32 tensor_shape { dim { size: 3 } } int_val: [4, 5]";
    let digits: String = proto.bytes().map(|byte| format!("{byte:02X}")).collect();
    for lead in ["#tf_type<tensor_proto :", "opaque<\"tf\","] {
        let tensor = constant(&format!("{lead} \"0x{digits}\">"), "tensor<3xi32>");
        assert_eq!(tensor.ints().unwrap(), [4, 5, 5]);
    }
}

#[test]
fn resources() {
    let blob = r#"{-# dialect_resources: { builtin: { w: "0x040000000100000002000000" } } #-}"#;
    assert_eq!(constant_before("dense_resource<w>", "tensor<2xi32>", blob).ints().unwrap(), [1, 2]);
}
