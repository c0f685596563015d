//! Keeps any nodes from every delegate.
//!
//! The runtime offers no delegate a subgraph whose name starts with `VALIDATION:`. So the nodes move
//! into such a subgraph, and an IF that has it as both branches calls it.

use std::collections::HashMap;

use crate::ir::{
    AxisMap, DType, Effect, Encoded, Encoding, Fact, Graph, Integers, Node, Operands, Operator,
    Run, Subgraph, Tensor, Value, Work, operands, options,
};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

/// Why a node must not run on the GPU, as the report says it.
pub type Reason = &'static str;

/// Its nodes are pure, and have no subgraphs.
#[derive(Clone, Debug, PartialEq)]
pub struct OnCpu {
    pub body: Subgraph,
    pub reason: Reason,
}

operands!(OnCpu { CONDITION: Other, INPUTS: Other as Repeated });

impl Operator for OnCpu {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, _: Operands<Fact>) -> Result<Vec<Fact>> {
        Ok(self.body.facts(&self.body.outputs).iter().map(Fact::without_value).collect())
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        run.machine.call(&self.body, x.iter().skip(Self::INPUTS).cloned().collect())
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let options: crate::ir::Table = Box::new(move |sink| {
            let body = sink.add_subgraph(&self.body, "VALIDATION:on_cpu");
            let branches = options!(IfOptions IfOptionsArgs {
                then_subgraph_index: body,
                else_subgraph_index: body,
            });
            branches.expect("the macro gives a table")(sink)
        });
        Encoding::builtin(B::IF, (1, "1.15.0"), Some(options))
    }

    fn decode(_: &Encoded) -> Option<Self> {
        None
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, _: Operands<Fact>, _: &[Fact]) -> Work {
        Work::NONE
    }

    fn subgraphs(&self) -> Vec<&Graph> {
        vec![&self.body]
    }

    fn subgraphs_mut(&mut self) -> Vec<&mut Graph> {
        vec![&mut self.body]
    }
}

/// The subgraphs of a node that the runtime offers to delegates.
pub fn delegated_subgraphs_mut(node: &mut Node) -> impl Iterator<Item = &mut Graph> {
    let is_delegated = !node.op.is::<OnCpu>();
    node.op.subgraphs_mut().filter(move |_| is_delegated)
}

/// Makes one [`OnCpu`] of each run of nodes that have a reason. There is an entry for each node.
pub fn move_to_cpu(graph: &mut Graph, reasons: &[Option<Reason>]) -> Result<()> {
    if reasons.iter().all(Option::is_none) {
        return Ok(());
    }
    let mut uses = graph.use_counts();
    let mut nodes = std::mem::take(&mut graph.nodes).into_iter();
    for run in reasons.chunk_by(|a, b| a.is_some() == b.is_some()) {
        let nodes = nodes.by_ref().take(run.len());
        match run[0] {
            Some(reason) => append_call(graph, nodes.collect(), reason, &mut uses)?,
            None => graph.nodes.extend(nodes),
        }
    }
    Ok(())
}

fn append_call(
    graph: &mut Graph,
    nodes: Vec<Node>,
    reason: Reason,
    uses: &mut [u32],
) -> Result<()> {
    let (mut body, mut inner) = (Graph::default(), HashMap::from([(Value::ABSENT, Value::ABSENT)]));
    let always = Tensor::from_ints(DType::Bool, &[], [1])?;
    let (mut inputs, mut outputs) = (vec![graph.add_value(Fact::constant(always))], Vec::new());
    let origin = nodes[0].origin.clone();
    for mut node in nodes {
        for operand in &mut node.inputs {
            let outer = *operand;
            *operand = *inner.entry(outer).or_insert_with(|| {
                let value = body.add_value(graph.fact(outer).clone());
                if graph.fact(outer).tensor().is_none() {
                    inputs.push(outer);
                    body.inputs.push(value);
                }
                value
            });
            uses.get_mut(outer.index()).into_iter().for_each(|count| *count -= 1);
        }
        for result in &mut node.outputs {
            let outer = std::mem::replace(result, body.add_value(graph.fact(*result).clone()));
            inner.insert(outer, *result);
            outputs.push(outer);
        }
        body.nodes.push(node);
    }
    outputs.retain(|result| uses[result.index()] > 0);
    body.outputs = outputs.iter().map(|result| inner[result]).collect();
    let op = OnCpu { body: body.into(), reason }.into();
    graph.nodes.push(Node { op, inputs, outputs, origin });
    Ok(())
}
