//! A module's `main`, by JAX's calling convention: it takes the index of a platform if there are several,
//! then tokens, then data. It gives tokens, then data.

use std::collections::HashMap;

use super::functions::{Translation, call_of};
use super::tree::functions_in;
use super::tree::{Id, Operation, Param, TOKEN};
use crate::frontend::import::mlir::Names;
use crate::frontend::lower::stablehlo::UNKNOWN_PLATFORM;
use crate::ir::source::Dialect::{StableHlo, TensorFlow};
use crate::ir::source::{Attr, Attrs, Body, DEFAULT_KEY, Edge, Function, Module, Name, Signature};
use crate::ir::{DType, Tensor};
use crate::options::Options;
use crate::support::diagnostic::{Result, ensure, error};

const WRAPPED: &str = "_wrapped_jax_export_main";

pub struct Main<'t> {
    function: &'t Operation,
    inner_names: HashMap<Id, &'t str>,
    takes_platform: bool,
}

impl<'t> Main<'t> {
    pub fn of(holder: &'t Operation, has_several_platforms: bool) -> Result<Self> {
        let named = |op: &&Operation| op.attrs.get("sym_name") == Ok("main");
        let only = functions_in(holder).next().filter(|_| functions_in(holder).count() == 1);
        let function = functions_in(holder).find(named).or(only);
        let function =
            function.ok_or_else(|| error!(InvalidModel, "the module has no function `main`"))?;
        let first = function.slot_text("arg_attrs", 0, "jax.global_constant");
        let calls_wrapped = |op: &&Operation| op.attrs.get("callee") == Ok(WRAPPED);
        let call = function.regions[0].ops.iter().find(calls_wrapped);
        let wrapped = functions_in(holder).find(|op| op.attrs.get("sym_name") == Ok(WRAPPED));
        let pairs = call
            .zip(wrapped)
            .into_iter()
            .flat_map(|(call, wrapped)| call.operands.iter().zip(&wrapped.regions[0].params));
        let inner_names = pairs.filter_map(|(&id, param)| Some((id, param.name.as_deref()?)));
        Ok(Self {
            function,
            inner_names: inner_names.collect(),
            takes_platform: has_several_platforms || first == Some("_platform_index"),
        })
    }

    fn params(&self) -> impl Iterator<Item = (&'t Param, bool)> {
        let is_data = |(at, param): (usize, &'t Param)| {
            (param, param.fact.dtype != TOKEN && !(at == 0 && self.takes_platform))
        };
        self.function.regions[0].params.iter().enumerate().map(is_data)
    }

    /// With symbolic sizes, JAX wraps its function, and only the inner one's parameters have names.
    fn name_of(&self, param: &'t Param) -> Option<&'t str> {
        param.name.as_deref().or_else(|| self.inner_names.get(&param.id).copied())
    }

    /// Adds the module's functions, and one that takes and gives only data, whose name it gives.
    /// It takes the code for the CPU. If that is not among the `platforms`, no result may depend on them.
    pub fn add_caller(
        &self,
        holder: &Operation,
        platforms: &[impl AsRef<str>],
        module: &mut Module,
        names: &mut Names,
    ) -> Result<Name> {
        let main =
            Translation::of(holder, module, names)?.symbol(&self.function.attrs, "sym_name")?;
        let cpu = platforms.iter().position(|name| name.as_ref().eq_ignore_ascii_case("cpu"));
        let (mut nodes, mut params) = (Vec::new(), Vec::new());
        for (Param { fact, name, .. }, is_data) in self.params() {
            let (op, inputs, attr) = match fact.dtype {
                _ if is_data => (
                    "EnsureShape",
                    vec![Edge::Param(params.len())],
                    ("shape", Attr::Shape(fact.shape.clone())),
                ),
                TOKEN => (
                    "Const",
                    Vec::new(),
                    ("value", Attr::Tensor(Tensor::zeros(DType::Bool, &[0])?)),
                ),
                dtype => match cpu {
                    Some(cpu) => (
                        "Const",
                        Vec::new(),
                        ("value", Attr::Tensor(Tensor::from_ints(dtype, &[], [cpu as i64])?)),
                    ),
                    None => (UNKNOWN_PLATFORM, Vec::new(), ("dtype", Attr::Type(dtype))),
                },
            };
            params.extend(is_data.then(|| fact.clone()));
            let dialect = if op == UNKNOWN_PLATFORM { StableHlo } else { TensorFlow };
            nodes.push(dialect.node(
                name.clone().unwrap_or("argument".into()),
                op,
                inputs,
                [attr].into_iter().collect(),
            ));
        }
        let (call, all) = (nodes.len(), &module.functions[&main].results);
        let kept = Vec::from_iter((0..all.len()).filter(|&at| all[at].dtype != TOKEN));
        let results = kept.iter().map(|&at| all[at].clone()).collect();
        let returns = kept.iter().map(|&output| Edge::Result { node: call, output }).collect();
        nodes.push(call_of(
            "main".into(),
            main,
            (0..call).map(|node| Edge::Result { node, output: 0 }).collect(),
        ));
        let name = names.fresh("module");
        let body = Some(Body { nodes, returns });
        module.functions.insert(
            name.clone(),
            Function { name: name.clone(), params, results, attrs: Attrs::default(), body },
        );
        Ok(name)
    }

    /// The signature for `caller`. JAX records Python's names, and `--inputs` and `--outputs` give others.
    pub fn signature(&self, caller: &Function, options: &Options) -> Result<Signature> {
        let inputs = self
            .params()
            .filter(|(_, is_data)| *is_data)
            .map(|(param, _)| self.name_of(param).map(identifier));
        let all = self.function.regions[0].ops.last().map_or(0, |last| last.operands.len());
        let output = |at| {
            let path = self.function.slot_text("res_attrs", at, "jax.result_info")?;
            Some(identifier(path.strip_prefix("result").unwrap_or(path)))
        };
        let outputs = (all - caller.results.len()..all).map(output);
        Ok(Signature {
            key: DEFAULT_KEY.into(),
            function: caller.name.clone(),
            inputs: names("input", inputs.collect(), &options.inputs)?,
            outputs: names("output", outputs.collect(), &options.outputs)?,
        })
    }
}

/// A path into Python's nested values, such as `batch['image'][0]`, as `batch_image_0`.
fn identifier(path: &str) -> String {
    Vec::from_iter(path.split(['[', ']', '\'', '.']).filter(|step| !step.is_empty())).join("_")
}

fn names(side: &str, recorded: Vec<Option<String>>, given: &[String]) -> Result<Vec<String>> {
    let (count, mut taken) = (recorded.len(), Names::default());
    if !given.is_empty() {
        ensure!(
            given.len() == count,
            InvalidOption,
            "--{side}s names each {side} of a StableHLO module, which has {count}, not {}",
            given.len()
        );
        ensure!(
            given.iter().all(|name| *taken.fresh(name) == **name),
            InvalidOption,
            "--{side}s has a name twice"
        );
        return Ok(given.to_vec());
    }
    let name = |(at, name): (usize, Option<String>)| {
        let name = match name.filter(|name| name.contains(char::is_alphabetic)) {
            Some(key) if key.starts_with(|first: char| first.is_ascii_digit()) => {
                format!("{side}_{key}")
            }
            name => name.unwrap_or_else(|| format!("{side}_{at}")),
        };
        taken.fresh(&name).to_string()
    };
    Ok(recorded.into_iter().enumerate().map(name).collect())
}
