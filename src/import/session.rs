//! Functions cut out of a top-level graph, as `Session.run` cuts them: by feeds and fetches.

use std::collections::HashMap;
use std::path::PathBuf;

use bytes::Bytes;

use super::graph::{Graph, new_node};
use super::nodes::Nodes;
use crate::diagnostic::Result;
use crate::ir::source::{Attr, Attrs, Body, Function, Module, Name, Signature};
use crate::ir::{Fact, Tensor};

/// An input or output of a signature.
pub struct Feed {
    pub name: String,
    /// The graph's name for it.
    pub tensor: String,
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

    pub fn add_asset(&mut self, tensor: &str, name: &str, path: PathBuf) -> Result<()> {
        let key = Bytes::from(format!("assets/{name}"));
        let node = &self.nodes.defs[self.nodes.port(tensor)?.0];
        self.assets.insert((*node.name).into(), Tensor::from_strings(&[], vec![key.clone()])?);
        self.module.assets.insert(key, path);
        Ok(())
    }

    pub fn add_signature(
        &mut self,
        key: &str,
        inputs: Vec<Feed>,
        outputs: Vec<Feed>,
    ) -> Result<()> {
        let ports = inputs.iter().map(|input| self.nodes.port(&input.tensor));
        let mut cut = self.nodes.cut(&ports.collect::<Result<Vec<_>>>()?);
        for output in &outputs {
            cut.fetch(&output.tensor)?;
        }
        let name = self.unused_name(key);
        let body = self.body(cut.finish()?, &name)?;
        let split = |feeds: Vec<Feed>| feeds.into_iter().map(|f| (f.name, f.fact)).unzip();
        let ((inputs, params), (outputs, results)) = (split(inputs), split(outputs));
        self.add_function(&name, params, results, body);
        self.module.signatures.push(Signature { key: key.into(), function: name, inputs, outputs });
        Ok(())
    }

    pub fn add_initializer(&mut self, targets: &[String]) -> Result<()> {
        let body = self.effects_of(targets)?;
        if body.nodes.iter().any(|node| &*node.op != "NoOp") {
            let name = self.unused_name("initializer");
            self.add_function(&name, Vec::new(), Vec::new(), body);
            self.module.initializers.push(name);
        }
        Ok(())
    }

    /// A body that runs these nodes and returns nothing.
    pub fn effects_of(&mut self, targets: &[String]) -> Result<Body> {
        let mut cut = self.nodes.cut(&[]);
        for target in targets {
            cut.run(target)?;
        }
        self.body(cut.finish()?, &"initializer".into())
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
            if let Some(path) = self.assets.get(&node.name) {
                let attrs =
                    [("dtype", Attr::Type(path.dtype())), ("value", Attr::Tensor(path.clone()))];
                *node =
                    new_node(node.name.clone(), "Const", Vec::new(), attrs.into_iter().collect());
            } else if matches!(&*node.op, "VarHandleOp" | "HashTableV2") {
                let shared: &str = node.attrs.get_or("shared_name", "")?;
                if shared.is_empty() || !self.shares_resources {
                    node.attrs.set("shared_name", Attr::Bytes(node.name.to_string().into()));
                }
            }
        }
        graph.into_body(name, &mut self.module)
    }
}
