use super::{assert_snapshot, read, show};

fn shown(text: &str) -> String {
    show(&read(text).unwrap_or_else(|error| panic!("{error}")))
}

pub const EXECUTOR: &str = r#"
!vector = tensor<?xf32>
#fusable = #tf_type.func<@"my:op", {size = [2, 3], scale = 0.5 : f32, on = 1 : i1}>
module attributes {tf.versions = {producer = 1 : i32}} {
  func.func @f(%x: !vector loc(unknown), %v: tensor<!tf_type.resource>) -> tensor<?xi32>
      attributes {tf.entry_function = {inputs = "x:0,v:1", outputs = "y"}} {
    %0 = tf_executor.graph {
      %dead, %c0 = tf_executor.island wraps "tf.Neg"(%x) : (!vector) -> !vector
      %c1 = tf_executor.island wraps "tf.AssignVariableOp"(%v, %x) {device = ""}
          : (tensor<!tf_type.resource>, !vector) -> () loc(#store)
      %1:2 = tf_executor.island(%c1) {
        %a:2 = "tf.Unique"(%x) : (!vector) -> (!vector, tensor<?xi64>)
        %b = "tf.Cast"(%a#1) <{Truncate = false}> : (tensor<?xi64>) -> tensor<?xi32>
        tf_executor.yield %b : tensor<?xi32>
      }
      tf_executor.fetch %1#0, %c1 : tensor<?xi32>, !tf_executor.control
    }
    return %0 : tensor<?xi32>
  }
  func.func private @declared(tensor<2x!quant.uniform<i8:f32, 0.5:-1>>) -> tensor<*xf32>
      attributes {tf._implements = #fusable, tf.time_major}
}
#op = loc("AssignVariableOp:")
#store = loc(fused[#op, callsite("store@f"("a.py":1:2) at "b.py":3:4 to :9)])
"#;

pub const REGIONS: &str = r#"
func.func @main(%p: tensor<i1>, %x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %0 = "tf.WhileRegion"(%x) ({
  ^bb0(%i: tensor<f32>):
    %1 = "tf.Less"(%i, %y) : (tensor<f32>, tensor<f32>) -> tensor<i1>
    "tf.Yield"(%1, %i) : (tensor<i1>, tensor<f32>) -> ()
  }, {
  ^bb0(%i: tensor<f32>):
    %1 = "tf.IfRegion"(%p) ({
      "tf.Yield"(%x) : (tensor<f32>) -> ()
    }, {
      %2 = "tf_device.cluster"() ({
        %3 = func.call @twice(%i) : (tensor<f32>) -> tensor<f32>
        tf_device.return %3 : tensor<f32>
      }) : () -> tensor<f32>
      "tf.Yield"(%2) : (tensor<f32>) -> ()
    }) : (tensor<i1>) -> tensor<f32>
    "tf.Yield"(%1) : (tensor<f32>) -> ()
  }) : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
"func.func"() <{function_type = (tensor<f32>) -> tensor<f32>, sym_name = "twice"}> ({
^bb0(%x: tensor<f32>):
  %0 = "tf.AddN"(%x, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %1 = tensor.cast %0 : tensor<f32> to tensor<*xf32>
  "func.return"(%1) : (tensor<*xf32>) -> ()
}) : () -> ()
"#;

pub const SAVED_MODEL: &str = r#"
module attributes {tf_saved_model.semantics} {
  "tf_saved_model.global_tensor"() {is_mutable, sym_name = "a/w", type = tensor<f32>,
      value = dense<2.0> : tensor<f32>} : () -> ()
  "tf_saved_model.asset"() {filename = "assets/words.txt", sym_name = "words"} : () -> ()
  "tf_saved_model.session_initializer"() {initializers = [@init]} : () -> ()
  func.func @init(%file: tensor<!tf_type.string> {tf_saved_model.bound_input = @words})
      attributes {tf_saved_model.exported_names = ["init"]} {
    %0 = "tf.HashTableV2"() {shared_name = "", use_node_name_sharing = true}
        : () -> tensor<!tf_type.resource> loc("table")
    "tf.InitializeTableFromTextFileV2"(%0, %file)
        : (tensor<!tf_type.resource>, tensor<!tf_type.string>) -> ()
    return
  }
  func.func @f(%w: tensor<!tf_type.resource<tensor<f32>>> {tf_saved_model.bound_input = @"a/w"},
               %x: tensor<f32> {tf_saved_model.index_path = [0], tf._user_specified_name = "x"})
      -> (tensor<f32> {tf_saved_model.index_path = ["y", 1]},
          tensor<f32> {tf_saved_model.index_path = [1]})
      attributes {tf_saved_model.exported_names = ["one", "two"]} {
    %0 = "tf.ReadVariableOp"(%w) : (tensor<!tf_type.resource<tensor<f32>>>) -> tensor<f32>
    return %0, %x : tensor<f32>, tensor<f32>
  }
}
"#;

#[test]
fn islands_aliases_and_locations() {
    assert_snapshot("executor", &shown(EXECUTOR));
}

#[test]
fn regions_become_functions() {
    assert_snapshot("regions", &shown(REGIONS));
}

#[test]
fn saved_model() {
    assert_snapshot("saved_model", &shown(SAVED_MODEL));
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    assert_eq!(shown(&format!("\u{feff}{}", EXECUTOR.replace('\n', "\r\n"))), shown(EXECUTOR));
}

fn function(head: &str, callee: Option<&str>) -> String {
    let call = callee.map_or(String::new(), |name| format!("call @{name}(%x) : (f32) -> f32"));
    format!("func.func {head}(%x: f32) -> f32 {{ {call} return %x : f32 }}\n")
}

fn entry_points(functions: &[String]) -> Vec<String> {
    let signatures = read(&functions.concat()).unwrap().signatures;
    signatures.iter().map(|signature| format!("{}={}", signature.key, signature.function)).collect()
}

#[test]
fn entry_points_are_main_or_else_the_public_functions_that_nothing_calls() {
    let [a, b] = ["@a", "@b"].map(|head| function(head, None));
    assert_eq!(entry_points(&[a.clone(), function("@main", None)]), ["=main/entry"]);
    assert_eq!(entry_points(&[a.clone(), function("@b", Some("a"))]), ["=b/entry"]);
    assert_eq!(entry_points(&[a, b]), ["a=a/entry", "b=b/entry"]);
    assert!(entry_points(&[function("private @a", None)]).is_empty());
}

#[test]
fn variables_without_a_name_are_not_shared() {
    let variable = r#""tf.VarHandleOp"() {shared_name = ""} : () -> !tf_type.resource"#;
    let module = read(&format!(
        "!r = !tf_type.resource
         func.func @main() -> (!r, !r) {{ %0 = {variable} %1 = {variable} return %0, %1 : !r, !r }}"
    ));
    let nodes = module.unwrap().functions.swap_remove("main").unwrap().body.unwrap().nodes;
    let [a, b] = [0, 1].map(|at| nodes[at].attrs.get::<&str>("shared_name").unwrap());
    assert_ne!(a, b);
}

#[test]
fn each_chunk_has_its_own_symbols() {
    let chunk = function("@main", Some("a")) + &function("private @a", None);
    let module = read(&format!("{chunk}// -----\n{chunk}")).unwrap();
    let callee = |signature: &crate::ir::source::Signature| {
        let body = module.functions[&*signature.key].body.as_ref().unwrap();
        body.nodes[0].attrs.functions().next().unwrap().to_string()
    };
    assert_eq!(Vec::from_iter(module.signatures.iter().map(callee)), ["a", "a_2"]);
}
