//! Custom operators, and source attributes as their options.

use super::signature::Call;
use super::{Plan, Shipped};
use crate::ir::build::Casts;
use crate::ir::operators::Custom;
use crate::ir::source::Attr;
use crate::ir::{Builder, DType, Fact, Op, Value, tensor_type};
use crate::support::diagnostic::Result;
use crate::support::flexbuffer::Flex;

/// A custom operator with the facts of its results.
pub struct CustomOp {
    name: String,
    pub(super) op: Op,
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

    pub(super) fn push(self, b: &mut Builder, inputs: &[Value]) -> Result<Vec<Value>> {
        b.push_many_as(self.op, inputs, self.results)
    }
}

impl Call<'_> {
    /// The custom operator for this call, whose kernel comes from where the registry says.
    pub fn custom(&self, name: &str, options: Vec<u8>, results: Vec<Fact>) -> CustomOp {
        CustomOp::new(name, self.kernel, options, results)
    }
}

pub fn option_of(attr: &Attr) -> Option<Flex<'_>> {
    Some(match attr {
        Attr::Bool(value) => Flex::Bool(*value),
        Attr::Int(value) => Flex::Int(*value),
        Attr::Float(value) => Flex::Float(*value),
        Attr::Bytes(text) => Flex::String(text),
        Attr::List(items) => Flex::Vector(items.iter().map(option_of).collect::<Option<_>>()?),
        Attr::Type(dtype) => Flex::Int(tensor_type(*dtype).ok()?.0.into()),
        Attr::Dictionary(_)
        | Attr::Shape(_)
        | Attr::Tensor(_)
        | Attr::Func(..)
        | Attr::Operator(_) => return None,
    })
}
