//! `If`, `Loop` and `Scan`, as the `If` and `While` that lowering knows.
//!
//! Each subgraph becomes a function, which also takes what the node's subgraphs use from outside.

use super::graph::{Frame, Translation, captures};
use super::proto::{GraphProto, NodeProto};
use crate::frontend::import::graph::{constant, first_result, new_node};
use crate::frontend::lower::onnx::glue;
use crate::ir::source::{Attr, Attrs, Dialect, Edge, Name};
use crate::ir::{DType, Tensor};
use crate::support::diagnostic::{Result, ensure, error};

/// A loop's first variables: the number of the step, the count of steps, and whether to go on.
const COUNTERS: [Edge; 3] = [Edge::Param(0), Edge::Param(1), Edge::Param(2)];

impl<'a> Frame<'a> {
    fn subgraph(&self, node: &'a NodeProto, role: &str) -> Result<&'a GraphProto> {
        let graph = self.attribute(node, role).and_then(|it| it.g.as_ref());
        graph.ok_or_else(|| error!(InvalidModel, "attribute `{role}` is missing"))
    }

    /// A helper node of the node `name`. Those that need them get an axis and whether it runs backwards.
    fn helper(&mut self, name: &str, op: &str, inputs: &[Edge], [axis, reverse]: [i64; 2]) -> Edge {
        let attrs =
            [("axis", Attr::Int(axis)), ("reverse", Attr::Int(reverse))].into_iter().collect();
        first_result(self.push(Dialect::Onnx.node(
            format!("{name}/{op}").into(),
            op,
            inputs.to_vec(),
            attrs,
        )))
    }

    fn plain(&mut self, name: &str, op: &str, inputs: &[Edge]) -> Edge {
        self.helper(name, op, inputs, [0; 2])
    }

    fn number(&mut self, name: &str, dtype: DType, number: i64) -> Result<Edge> {
        Ok(first_result(self.push(constant(
            format!("{name}/{number}").into(),
            Tensor::from_ints(dtype, &[], [number])?,
        ))))
    }

    /// Adds the edges of what the node captures to `operands`, and gives a frame that has them as those parameters.
    fn capturing(&self, node: &'a NodeProto, name: Name, operands: &mut Vec<Edge>) -> Result<Self> {
        let mut inner = self.inner(name);
        for captured in captures(node) {
            let edge = self.edge(captured)?;
            inner.edges.insert(captured, edge.map(|_| Edge::Param(operands.len())));
            operands.extend(edge);
        }
        Ok(inner)
    }
}

fn function(name: &Name) -> Attr {
    Attr::Func(name.clone(), Attrs::default())
}

impl<'a> Translation<'a> {
    fn outputs(&mut self, frame: &mut Frame<'a>, graph: &'a GraphProto) -> Result<Vec<Edge>> {
        self.spend(frame.edges.len())?;
        self.graph(frame, graph)?;
        graph.output.iter().map(|y| frame.required(&y.name)).collect()
    }

    pub fn branch(
        &mut self,
        frame: &mut Frame<'a>,
        node: &'a NodeProto,
        name: &Name,
    ) -> Result<Vec<Edge>> {
        let condition = frame.required(node.input.first().map_or("", String::as_str))?;
        let (condition, mut attrs, mut operands) =
            (frame.plain(name, glue::SCALAR, &[condition]), Attrs::default(), Vec::new());
        for role in ["then_branch", "else_branch"] {
            operands.clear();
            let mut inner = frame.capturing(
                node,
                self.names.fresh(&format!("{name:.200}/{role}")),
                &mut operands,
            )?;
            let returns = self.outputs(&mut inner, frame.subgraph(node, role)?)?;
            attrs.set(role, function(&self.add(inner, operands.len(), returns).name));
        }
        let at =
            frame.push(new_node(name.clone(), "If", [vec![condition], operands].concat(), attrs));
        Ok((0..node.output.len()).map(|output| Edge::Result { node: at, output }).collect())
    }

    /// The variables are the [`COUNTERS`], what is carried, a list for each scanned output, and what stays the same.
    pub fn repeat(
        &mut self,
        frame: &mut Frame<'a>,
        node: &'a NodeProto,
        name: &Name,
    ) -> Result<Vec<Edge>> {
        let (graph, is_scan) = (frame.subgraph(node, "body")?, node.op_type == "Scan");
        ensure!(
            !is_scan || frame.opset(node) > 8,
            UnsupportedUse,
            "a Scan must be of opset 9 or later"
        );
        let [inputs, outputs] = ["input", "output"].map(|side| {
            let lists = ["axes", "directions"]
                .map(|what| frame.attribute(node, &format!("scan_{side}_{what}")));
            move |at: usize| {
                lists.map(|list| list.and_then(|it| it.ints.get(at)).copied().unwrap_or(0))
            }
        });
        let scanned = frame.attribute(node, "num_scan_inputs").map_or(0, |it| it.i as usize);
        let (skipped, flags) = if is_scan { (0, 0) } else { (2, 1) };
        let carried = node.input.len().checked_sub(scanned.saturating_add(skipped));
        let fits = |&carried: &usize| {
            graph.input.len() == node.input.len() && graph.output.len() >= flags + carried
        };
        let carried = carried.filter(|it| fits(it) && is_scan == (scanned > 0));
        let carried =
            carried.ok_or_else(|| error!(InvalidModel, "its body does not fit its operands"))?;
        let (lists, given) = (graph.output.len() - flags - carried, &node.input[skipped..]);
        let mut sequences = Vec::new();
        for (at, tensor) in given[carried..].iter().enumerate() {
            let tensor = frame.required(tensor)?;
            sequences.push(frame.helper(name, glue::ROWS, &[tensor], inputs(at)));
        }
        let [most, condition] = if is_scan {
            [None; 2]
        } else {
            [frame.edge(&node.input[0])?, frame.edge(&node.input[1])?]
        };
        let count = match sequences.first() {
            Some(&rows) => frame.plain(name, glue::ROW_COUNT, &[rows]),
            None => frame.plain(name, glue::TRIP_COUNT, most.as_slice()),
        };
        let goes_on = condition.map_or_else(|| frame.number(name, DType::Bool, 1), Ok)?;
        let mut operands = vec![
            frame.number(name, DType::I32, 0)?,
            count,
            frame.plain(name, glue::SCALAR, &[goes_on]),
        ];
        for tensor in &given[..carried] {
            operands.push(frame.required(tensor)?);
        }
        // Only a loop that may stop early has lists that grow.
        let length = if condition.is_some() { operands[0] } else { count };
        operands.extend((0..lists).map(|_| frame.plain(name, glue::NEW_LIST, &[length])));
        let (first_list, first_kept) = (COUNTERS.len() + carried, operands.len());
        operands.extend(&sequences);

        let mut body =
            frame.capturing(node, self.names.fresh(&format!("{name:.200}/body")), &mut operands)?;
        let ([step, _, goes_on], mut args) = (COUNTERS, Vec::new());
        if !is_scan {
            args.extend([body.plain(name, glue::ITERATION, &[step]), goes_on]);
        }
        args.extend((COUNTERS.len()..first_list).map(Edge::Param));
        args.extend(
            (first_kept..first_kept + scanned)
                .map(|rows| body.plain(name, glue::ROW, &[Edge::Param(rows), step])),
        );
        body.edges.extend(graph.input.iter().map(|x| &*x.name).zip(args.into_iter().map(Some)));
        let results = self.outputs(&mut body, graph)?;
        let mut returns = vec![body.plain(name, glue::NEXT, &[step]), COUNTERS[1]];
        returns.push(match condition {
            Some(_) if !passes_condition(graph) => body.plain(name, glue::SCALAR, &results[..1]),
            _ => goes_on,
        });
        returns.extend(&results[flags..flags + carried]);
        for (list, &item) in (first_list..).map(Edge::Param).zip(&results[flags + carried..]) {
            returns.push(body.plain(
                name,
                glue::APPEND,
                &[list, item, step][..if condition.is_some() { 2 } else { 3 }],
            ));
        }
        returns.extend((first_kept..operands.len()).map(Edge::Param));

        let mut cond = frame.inner(self.names.fresh(&format!("{name:.200}/cond")));
        let proceeds = cond.plain(name, glue::PROCEEDS, &COUNTERS);
        let mut attrs = Attrs::default();
        attrs.set("body", function(&self.add(body, operands.len(), returns).name));
        attrs.set("cond", function(&self.add(cond, operands.len(), vec![proceeds]).name));
        let node = frame.push(new_node(format!("{name}/loop").into(), "While", operands, attrs));
        let mut results = Vec::from_iter(
            (COUNTERS.len()..first_kept).map(|output| Edge::Result { node, output }),
        );
        for (at, list) in results[carried..].iter_mut().enumerate() {
            *list = frame.helper(name, glue::STACK, &[*list], outputs(at));
        }
        Ok(results)
    }
}

/// Whether a loop's body gives its condition back as it got it, as that of a `for` does.
fn passes_condition(body: &GraphProto) -> bool {
    let (given, returned) = (&body.input[1].name, &body.output[0].name);
    let copies = |node: &NodeProto| {
        node.op_type == "Identity" && node.input.contains(given) && node.output.contains(returned)
    };
    given == returned || body.node.iter().any(copies)
}
