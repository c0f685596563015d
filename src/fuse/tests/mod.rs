//! Each test starts from a signature that fuses and breaks one rule at a time.

mod detection;
mod framework;
mod keras_lstm;
mod tensors;
mod text;

use super::{Checked, Decline, Declined, Plan, consider};
use crate::ir::source::{Attr, Attrs, Function};
use crate::ir::{Builder, DType, Fact, Tensor};
use crate::options::Options;

/// A type, then `[2,?]` for a shape, `=3` for a scalar constant, or nothing for an unknown rank.
fn fact(text: &str) -> Fact {
    let (name, rest) = text.split_at(text.find(['[', '=']).unwrap_or(text.len()));
    let dtype = match name {
        "f32" => DType::F32,
        "f64" => DType::F64,
        "i32" => DType::I32,
        "i64" => DType::I64,
        "bool" => DType::Bool,
        "str" => DType::String,
        "resource" => DType::Resource,
        _ => panic!("no type {name}"),
    };
    if let Some(value) = rest.strip_prefix('=') {
        return Fact::constant(Tensor::from_floats(dtype, &[], [value.parse().unwrap()]).unwrap());
    }
    let sizes = rest.trim_matches(['[', ']']).split_terminator(',');
    let shape = sizes.map(|size| size.parse().ok().into()).collect();
    Fact { shape: (!rest.is_empty()).then_some(shape), ..Fact::unranked(dtype) }
}

fn facts(text: &str) -> Vec<Fact> {
    text.split_whitespace().map(fact).collect()
}

fn string(text: &'static str) -> Attr {
    Attr::Bytes(text.into())
}

fn ints(values: &[i64]) -> Attr {
    Attr::List(values.iter().copied().map(Attr::Int).collect())
}

fn function(args: &[Fact], results: &[Fact], attrs: Attrs) -> Function {
    Function { name: "f".into(), params: args.into(), results: results.into(), attrs, body: None }
}

#[derive(Clone)]
struct Case {
    name: &'static str,
    /// Annotated as Keras does it, with the attributes beside the annotation and not inside it.
    is_api: bool,
    attrs: Attrs,
    args: Vec<Fact>,
    results: Vec<Fact>,
    options: Options,
}

impl Case {
    fn new(name: &'static str, args: &str, results: &str) -> Self {
        let (attrs, options) = Default::default();
        Self { name, is_api: false, attrs, args: facts(args), results: facts(results), options }
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut case = self.clone();
        change(&mut case);
        case
    }

    fn args(&self, text: &str) -> Self {
        self.with(|case| case.args = facts(text))
    }

    fn arg(&self, index: usize, text: &str) -> Self {
        self.with(|case| case.args[index] = fact(text))
    }

    fn results(&self, text: &str) -> Self {
        self.with(|case| case.results = facts(text))
    }

    fn attr(&self, name: &str, value: Attr) -> Self {
        self.with(|case| case.attrs.set(name, value))
    }

    fn without(&self, name: &str) -> Self {
        let others = self.attrs.iter().filter(|(key, _)| &***key != name);
        self.with(|case| case.attrs = others.map(|(k, v)| (k.clone(), v.clone())).collect())
    }

    fn outcome(&self) -> Checked<Plan> {
        let mut attrs = self.attrs.clone();
        if self.is_api {
            attrs.set("api_implements", string(self.name));
        } else {
            attrs = [("_implements", Attr::Func(self.name.into(), attrs))].into_iter().collect();
        }
        let function = function(&self.args, &self.results, attrs);
        consider(&function, &self.args, &self.options).unwrap().outcome
    }

    /// Asserts that the plan builds, and gives results with these facts.
    #[track_caller]
    fn gives(&self, wanted: &str) {
        let mut b = Builder::default();
        let mut value = |fact: &Fact| match fact.tensor() {
            Some(tensor) => b.constant(tensor.clone()),
            None => b.input(fact.clone()).unwrap(),
        };
        let args: Vec<_> = self.args.iter().map(&mut value).collect();
        let results = (self.outcome().unwrap().build)(&mut b, &args).unwrap();
        let found: Vec<_> = results.iter().map(|&result| b.fact(result).to_string()).collect();
        assert_eq!(found, facts(wanted).iter().map(Fact::to_string).collect::<Vec<_>>());
    }

    #[track_caller]
    fn declines(&self, reason: &str) -> Decline {
        let Declined { reason: found, kind } = self.outcome().err().expect("it was fused");
        assert!(found.contains(reason), "the reason is: {found}");
        kind
    }

    /// Asserts that none of these attributes may be left out or be of another kind.
    #[track_caller]
    fn needs(&self, names: &[&str]) {
        for name in names {
            self.without(name).declines(&format!("attribute `{name}` is missing"));
            self.attr(name, Attr::Shape(None)).declines(&format!("attribute `{name}` must be a"));
        }
    }
}
