//! Functions cut out of a top-level graph, as `Session.run` cuts them: by feeds and fetches.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use super::graph::{Graph, constant};
use super::nodes::{Nodes, Port, name_resource};
use crate::ir::source::{Attrs, Body, Function, Module, Name, Signature};
use crate::ir::{DType, Fact, Tensor};
use crate::support::diagnostic::{Result, ensure};
use crate::support::location::Location;

/// An input or output of a signature.
pub struct Endpoint {
    pub name: String,
    pub port: Port,
    pub fact: Fact,
}

pub struct Session<'a> {
    nodes: &'a Nodes<'a>,
    module: Module,
    /// The constant that replaces each node that stands for an asset.
    assets: HashMap<Name, Tensor>,
    /// Whether nodes with one `shared_name` are one resource. In TF2 each node is its own.
    pub shares_resources: bool,
}

impl<'a> Session<'a> {
    pub fn new(nodes: &'a Nodes<'a>) -> Self {
        Self { nodes, module: Module::default(), assets: HashMap::new(), shares_resources: true }
    }

    pub fn add_asset(&mut self, tensor: &str, name: &str, path: Location) -> Result<()> {
        let key = Bytes::from(format!("assets/{name}"));
        let node = &self.nodes.defs[self.nodes.port(tensor)?.0];
        self.assets.insert((*node.name).into(), Tensor::from_strings(&[], vec![key.clone()])?);
        self.module.assets.insert(key, super::files::asset(path));
        Ok(())
    }

    pub fn add_signature(
        &mut self,
        key: &str,
        inputs: Vec<Endpoint>,
        outputs: Vec<Endpoint>,
        effects: &[usize],
    ) -> Result<()> {
        let mut fed = HashSet::new();
        for Endpoint { name, port, fact } in &inputs {
            ensure!(
                fed.insert(port),
                InvalidModel,
                "input `{name}` names the same tensor as another"
            );
            let known = fact.dtype != DType::Unknown;
            ensure!(
                known,
                UnsupportedUse,
                "the type of input `{name}` is not stated or not supported"
            );
        }
        let mut cut = self.nodes.cut(&Vec::from_iter(inputs.iter().map(|input| input.port)));
        outputs.iter().for_each(|output| cut.fetch_port(output.port));
        effects.iter().for_each(|&node| cut.run(node));
        let name = self.unused_name(key);
        let body = self.body(cut.finish()?, &name)?;
        let split = |endpoints: Vec<Endpoint>| {
            endpoints.into_iter().map(|end| (end.name, end.fact)).unzip()
        };
        let ((inputs, params), (outputs, results)) = (split(inputs), split(outputs));
        self.add_function(&name, params, results, body);
        self.module.signatures.push(Signature { key: key.into(), function: name, inputs, outputs });
        Ok(())
    }

    pub fn add_initializer(&mut self, targets: &[usize]) -> Result<()> {
        let name = self.unused_name("initializer");
        let body = self.effects_of(targets, &name)?;
        if body.nodes.iter().any(|node| &*node.op != "NoOp") {
            self.add_function(&name, Vec::new(), Vec::new(), body);
            self.module.initializers.push(name);
        }
        Ok(())
    }

    /// A body that runs these nodes and returns nothing.
    pub fn effects_of(&mut self, targets: &[usize], name: &Name) -> Result<Body> {
        let mut cut = self.nodes.cut(&[]);
        targets.iter().for_each(|&node| cut.run(node));
        self.body(cut.finish()?, name)
    }

    pub fn finish(mut self) -> Result<Module> {
        self.nodes.library.add_callees(&mut self.module)?;
        Ok(self.module)
    }

    fn unused_name(&self, wanted: &str) -> Name {
        let mut name = wanted.to_owned();
        while self.nodes.library.is_function(&name) || self.module.functions.contains_key(&*name) {
            name.push('_');
        }
        name.into()
    }

    fn add_function(&mut self, name: &Name, params: Vec<Fact>, results: Vec<Fact>, body: Body) {
        let (attrs, body) = (Attrs::default(), Some(body));
        let function = Function { name: name.clone(), params, results, attrs, body };
        self.module.functions.insert(name.clone(), function);
    }

    fn body(&mut self, mut graph: Graph, name: &Name) -> Result<Body> {
        for node in &mut graph.nodes {
            name_resource(node, "", self.shares_resources)?;
            if let Some(path) = self.assets.get(&node.name) {
                *node = constant(node.name.clone(), path.clone());
            }
        }
        graph.into_body(name, &mut self.module)
    }
}
