//! Custom operators, and source attributes as their options.

use super::annotation::public;
use super::signature::{Call, named};
use super::{Declined, Plan, Shipped, USER_KERNEL, audio, detection_postprocess};
use crate::ir::build::Casts;
use crate::ir::operators::Custom;
use crate::ir::source::{Attr, Node};
use crate::ir::{Builder, DType, Fact, Op, Value, tensor_type};
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::flexbuffer::{Flex, encode};

/// A custom operator with the facts of its results.
pub struct CustomOp {
    name: String,
    op: Op,
    results: Vec<Fact>,
}

impl CustomOp {
    pub(super) fn new(name: &str, kernel: Shipped, options: Vec<u8>, results: Vec<Fact>) -> Self {
        let kernel_source = match kernel {
            Shipped::From(source) => Some(source.into()),
            Shipped::Stock | Shipped::StockWithStub => None,
        };
        let dtypes = results.iter().map(|result| result.dtype).collect();
        let op =
            Custom { name: name.into(), options, kernel_source, results: dtypes, must_run: false };
        Self::known(name, op, results)
    }

    /// One whose kernel has an operator of its own.
    pub(super) fn known(name: &str, op: impl Into<Op>, results: Vec<Fact>) -> Self {
        Self { name: name.into(), op: op.into(), results }
    }

    /// The plan that passes the call's arguments straight to the operator.
    pub fn plan(self) -> Plan {
        Plan::new(self.name.clone(), |b, args| self.push(b, args))
    }

    /// Like [`Self::plan`], but one argument is cast to the only type that the kernel reads.
    pub fn plan_with_cast(self, position: usize, dtype: DType) -> Plan {
        Plan::new(self.name.clone(), move |b, args| {
            let mut args = args.to_vec();
            args[position] = b.cast(args[position], dtype)?;
            self.push(b, &args)
        })
    }

    fn push(self, b: &mut Builder, inputs: &[Value]) -> Result<Vec<Value>> {
        b.push_many_as(self.op, inputs, self.results)
    }
}

impl Call<'_> {
    /// The custom operator for this call, whose kernel comes from where the registry says.
    pub fn custom(&self, name: &str, options: Vec<u8>, results: Vec<Fact>) -> CustomOp {
        CustomOp::new(name, self.kernel, options, results)
    }
}

/// Writes a node that has no lowering as a custom operator of the same name.
///
/// As in TensorFlow's converter, attributes that are shapes, tensors or functions are left out.
pub fn custom_node(b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Vec<Value>> {
    let facts: Vec<Fact> = inputs.iter().map(|&input| b.fact(input).clone()).collect();
    let stock = match &*node.op {
        "AudioSpectrogram" => Some(audio::spectrogram(&facts, &node.attrs)),
        "Mfcc" => Some(audio::mfcc(&facts, &node.attrs)),
        detection_postprocess::NAME => Some(
            named("operand", detection_postprocess::ARGUMENTS, &facts)
                .and_then(|operands| detection_postprocess::operator(operands, &node.attrs)),
        ),
        _ => None,
    };
    if let Some(operator) = stock {
        let refusal = |Declined { reason, .. }| error!(UnsupportedUse, "{reason}");
        return operator.map_err(refusal)?.push(b, inputs);
    }
    if node.results.is_empty() && !node.awaited {
        let help = "convert a SavedModel, or give the node `_output_types` and `_output_shapes`";
        return Err(error!(UnsupportedUse, "the file does not say what it returns").with_help(help));
    }
    for dtype in facts.iter().chain(&node.results).map(|fact| fact.dtype) {
        ensure!(dtype.is_data(), UnsupportedUse, "a custom op cannot take or give type {dtype}");
    }
    let kernel = match node.op.starts_with("TFText>") {
        true => Shipped::From("`tflite_registrar` in TensorFlow Text"),
        false => USER_KERNEL,
    };
    let options = public(&node.attrs).filter_map(|(key, attr)| Some((key, option_of(attr)?)));
    let results = node.results.iter().map(Fact::without_value).collect();
    let mut operator = CustomOp::new(&node.op, kernel, encode(&options.collect()), results);
    operator
        .op
        .get_mut()
        .into_iter()
        .for_each(|custom: &mut Custom| custom.must_run = node.awaited);
    operator.push(b, inputs)
}

pub fn option_of(attr: &Attr) -> Option<Flex<'_>> {
    Some(match attr {
        Attr::Bool(value) => Flex::Bool(*value),
        Attr::Int(value) => Flex::Int(*value),
        Attr::Float(value) => Flex::Float(*value),
        Attr::Bytes(text) => Flex::String(text),
        Attr::List(items) => Flex::Vector(items.iter().map(option_of).collect::<Option<_>>()?),
        Attr::Type(dtype) => Flex::Int(tensor_type(*dtype).ok()?.0.into()),
        Attr::Dictionary(_) | Attr::Shape(_) | Attr::Tensor(_) | Attr::Func(..) => return None,
    })
}
