//! The `tf_saved_model` dialect: global tensors, assets and initializers.

use std::collections::HashMap;

use bytes::Bytes;

use super::Translation;
use super::derived::fact;
use super::fault::{At, Fault, fault};
use super::function::Func;
use super::symbols::Symbols;
use super::syntax::{Attribute, Dictionary, Operation, Type};
use crate::frontend::import::files;
use crate::frontend::import::graph::{Graph, new_node};
use crate::ir::source::{Attr, Attrs, Edge, Function, Module, Name, Node};
use crate::ir::{DType, Tensor};
use crate::support::location::Location;

const BOUND_INPUT: &str = "tf_saved_model.bound_input";

pub fn is_bound(param: &Dictionary) -> bool {
    param.get(BOUND_INPUT).is_some()
}

/// The functions that run when the model is loaded, in order.
pub fn initializers<'c, 'a>(symbols: &'c Symbols<'_, 'a>) -> Result<Vec<Func<'c, 'a>>, Fault<'a>> {
    let mut funcs = Vec::new();
    for op in symbols.ops.iter().filter(|op| op.name == "tf_saved_model.session_initializer") {
        for symbol in op.attrs.list("initializers").iter().chain(op.attrs.get("initializer")) {
            let (name, definition) = symbols.find(symbol, op)?;
            let func = Func::new(name, definition)?;
            if !func.param_attrs().into_iter().all(is_bound) {
                return Err(fault!(
                    func.op.span,
                    InvalidModel,
                    "an initializer cannot take inputs"
                ));
            }
            funcs.push(func);
        }
    }
    // Variables are restored before anything else is initialized from them.
    let kind = |func: &Func<'c, 'a>| func.op.attrs.text("tf_saved_model.initializer_type");
    funcs.sort_by_key(|func| kind(func).is_none_or(|kind| kind != "restore_op"));
    Ok(funcs)
}

/// What the parameters of one module's functions can be bound to.
pub struct Globals<'c, 'a> {
    symbols: &'c Symbols<'c, 'a>,
    /// The value of each global tensor, and the string that stands for each asset.
    values: HashMap<&'c Name, Tensor>,
}

impl<'c, 'a> Globals<'c, 'a> {
    /// Also adds the variables and assets to `module`.
    pub fn new(
        symbols: &'c Symbols<'c, 'a>,
        folder: &Location,
        module: &mut Module,
    ) -> Result<Self, Fault<'a>> {
        let mut values = HashMap::new();
        for (symbol, (name, op)) in &symbols.defined {
            if op.name == "tf_saved_model.asset" {
                let file = op.attrs.text("filename").unwrap_or_default();
                let key = Bytes::from(file.to_string());
                let path = files::inside(folder, &file).at(op.span)?;
                module.assets.insert(key.clone(), files::asset(path));
                values.insert(name, Tensor::from_strings(&[], vec![key]).at(op.span)?);
            } else if op.name == "tf_saved_model.global_tensor"
                && let Some(value) = op.attrs.get("value")
                && let Some(Attr::Tensor(value)) = symbols.attr(value)?
            {
                module.variables.insert(symbols.shared_name(symbol).into(), value.clone());
                values.insert(name, value);
            }
        }
        Ok(Self { symbols, values })
    }

    /// Adds a function that calls `func` with its bound parameters filled in. An entry point needs
    /// one even if it has none, since an annotated function is fused where it is called.
    pub fn add_caller(
        &self,
        func: &Func<'_, 'a>,
        translation: &mut Translation,
    ) -> Result<Name, Fault<'a>> {
        let name = translation.names.fresh(&format!("{}/entry", func.name));
        let module = &mut translation.module;
        let (mut graph, mut params, mut inputs) = (Graph::default(), Vec::new(), Vec::new());
        let (callee, attrs) = (&module.functions[func.name], func.param_attrs());
        for (index, param) in callee.params.iter().enumerate() {
            inputs.push(match attrs.get(index).and_then(|attrs| attrs.get(BOUND_INPUT)) {
                Some(symbol) => {
                    let node = self.binding(symbol, &func.params[index], func.op)?;
                    Edge::Result { node: graph.push(node, Vec::new()), output: 0 }
                }
                None => {
                    params.push(param.clone());
                    Edge::Param(params.len() - 1)
                }
            });
        }
        let results = callee.results.clone();
        let f = [("f", Attr::Func(func.name.clone(), Attrs::default()))].into_iter().collect();
        let node =
            graph.push(new_node(func.name.clone(), "PartitionedCall", inputs, f), Vec::new());
        graph.targets.push(node);
        graph.returns = (0..results.len()).map(|output| Edge::Result { node, output }).collect();
        let (attrs, body) =
            (Attrs::default(), Some(graph.into_body(&name, module).at(func.op.span)?));
        let caller = Function { name: name.clone(), params, results, attrs, body };
        module.functions.insert(name.clone(), caller);
        Ok(name)
    }

    /// The handle of a global tensor, or else its value or an asset's.
    fn binding(
        &self,
        symbol: &Attribute,
        ty: &Type,
        user: &Operation<'a>,
    ) -> Result<Node, Fault<'a>> {
        let (name, _) = self.symbols.find(symbol, user)?;
        if ty.dtype() != DType::Resource {
            let value = self.values.get(name).map(|value| ("value", Attr::Tensor(value.clone())));
            return Ok(new_node(name.clone(), "Const", Vec::new(), value.into_iter().collect()));
        }
        let shared = self.symbols.shared_name(&symbol.text().unwrap_or_default());
        let mut attrs = Attrs::from_iter([("shared_name", Attr::Bytes(shared.into()))]);
        if let Some(held) = ty.held() {
            attrs.set("dtype", Attr::Type(held.dtype()));
            attrs.set("shape", Attr::Shape(fact(held).shape));
        }
        Ok(new_node(name.clone(), "VarHandleOp", Vec::new(), attrs))
    }
}
