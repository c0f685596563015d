//! TF1 control flow to `While`, `If` and `Case`, from the inside out.
//!
//! The nodes of a loop or branch are copied into functions, and one new node calls those. Each Exit
//! or Merge then becomes an Identity of that node's result, so nothing outside needs rewiring.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;

use super::scopes::{Kind, Scope, Scopes};
use super::unsorted::is_control_flow;
use super::{Graph, first_result, new_node, producer};
use crate::ir::source::{Attr, Attrs, Edge, Function, Module, Name, Node};
use crate::ir::{DType, Fact};
use crate::support::diagnostic::{Result, bail, ensure, error};

pub fn rewrite(graph: &mut Graph, owner: &Name, module: &mut Module) -> Result<()> {
    if !graph.nodes.iter().any(|node| is_control_flow(&node.op)) {
        return Ok(());
    }
    for node in &mut graph.nodes {
        // What is left of a branching after a tool has cut off the other branch.
        if &*node.op == "Merge" && node.inputs.len() == 1 {
            node.op = "Identity".into();
        }
    }
    let order = graph.order()?;
    for &edge in order.iter().flat_map(|&node| &graph.nodes[node].inputs).chain(&graph.returns) {
        if let (Edge::Result { node, output: 1.. }, "Merge") = (edge, graph.op_of(edge)) {
            return Err(graph.at(node)(error!(UnsupportedUse, "its `value_index` is used")));
        }
    }
    let scopes = Scopes::of(graph, &order)?;
    let mut rewriter = Functionalizer { graph, scopes, owner, module };
    for construct in (0..rewriter.scopes.constructs.len()).rev() {
        let first = rewriter.scopes.constructs[construct].members[0];
        let done = match rewriter.scopes.constructs[construct].kind {
            Kind::Loop { .. } => rewriter.collapse_loop(construct),
            _ => rewriter.collapse_branches(construct),
        };
        done.map_err(rewriter.graph.at(first))?;
    }
    Ok(())
}

struct Functionalizer<'a> {
    graph: &'a mut Graph,
    scopes: Scopes,
    owner: &'a Name,
    module: &'a mut Module,
}

/// What the functions of one new node take from outside.
#[derive(Default)]
struct Captures {
    params: IndexSet<Edge>,
    /// The nodes through which values came in.
    gates: IndexSet<usize>,
    controls: Vec<usize>,
}

/// The value that each Enter, Switch or loop Merge lets into a scope.
type Gates = HashMap<usize, Edge>;

impl Functionalizer<'_> {
    fn members(&self, construct: usize, ops: &[&str]) -> Vec<usize> {
        let members = self.scopes.constructs[construct].members.iter().copied();
        members.filter(|&node| ops.contains(&&*self.graph.nodes[node].op)).collect()
    }

    fn operand(&self, node: usize) -> Edge {
        self.graph.nodes[node].inputs[0]
    }

    fn collapse_loop(&mut self, construct: usize) -> Result<()> {
        let [enters, merges, switches, conditions, exits] =
            ["Enter", "Merge", "Switch", "LoopCond", "Exit"]
                .map(|op| self.members(construct, &[op]));
        let [condition] = conditions[..] else {
            bail!(InvalidModel, "its loop has {} LoopCond nodes, not one", conditions.len())
        };
        let scope = Some((construct, 0));
        let (mut captures, mut gates) = (Captures::default(), Gates::new());
        let (mut initial, mut next) = (Vec::new(), Vec::new());
        for &merge in &merges {
            let mut inputs = self.graph.nodes[merge].inputs.clone();
            inputs.sort_by_key(|&edge| self.graph.is_back_edge(merge, edge));
            let enter = producer(inputs[0]).filter(|_| self.graph.op_of(inputs[0]) == "Enter");
            let closed = inputs.iter().all(|&edge| self.scopes.of_edge(edge) == scope);
            let Some(enter) = enter.filter(|_| closed) else {
                bail!(InvalidModel, "a Merge of its loop does not join Enter and NextIteration")
            };
            initial.push(self.operand(enter));
            next.push(inputs[1]);
            captures.params.insert(first_result(merge));
            gates.insert(merge, first_result(merge));
        }
        for &switch in &switches {
            let variable = self.scopes.source(self.operand(switch));
            ensure!(captures.params.contains(&variable), UnsupportedUse, "{NOT_A_VARIABLE}");
            gates.insert(switch, variable);
        }
        let mut outputs = Vec::new();
        for &exit in &exits {
            let variable = match self.scopes.source(self.operand(exit)) {
                edge @ Edge::Result { node, output: 0 } if self.graph.op_of(edge) == "Switch" => {
                    gates.get(&node).and_then(|variable| captures.params.get_index_of(variable))
                }
                _ => None,
            };
            outputs.push(variable.ok_or_else(|| error!(UnsupportedUse, "{NOT_A_VARIABLE}"))?);
        }
        for &enter in &enters {
            captures.controls.extend(&self.graph.controls[enter]);
            if self.graph.nodes[enter].attrs.get_or("is_constant", false)? {
                gates.insert(enter, self.operand(enter));
            }
        }
        for node in next.iter().copied().filter_map(producer).chain([condition]) {
            self.graph.nodes[node].op = "Identity".into();
        }

        let waits = [merges.as_slice(), &switches, &exits].concat();
        let waits: Vec<usize> =
            waits.iter().flat_map(|&n| &self.graph.controls[n]).copied().collect();
        let cond = self.outline(scope, &gates, &[first_result(condition)], &waits, &mut captures);
        let mut body = self.outline(scope, &gates, &next, &[], &mut captures);
        body.returns.extend((next.len()..captures.params.len()).map(Edge::Param));
        initial.extend(captures.params.iter().skip(next.len()));

        let name = self.graph.nodes[condition].name.clone();
        let cond = self.add_function(&name, "cond", initial.len(), cond)?;
        let body = self.add_function(&name, "body", initial.len(), body)?;
        let attrs = [("cond", cond), ("body", body)].into_iter().collect();
        let node = new_node(name, "While", initial, attrs);
        self.replace(construct, node, captures.controls, exits.into_iter().zip(outputs));
        Ok(())
    }

    fn collapse_branches(&mut self, construct: usize) -> Result<()> {
        let switches = self.members(construct, &["Switch", "_SwitchN"]);
        let gates = switches.iter().map(|&switch| (switch, self.operand(switch))).collect();
        for merges in self.groups(construct) {
            self.collapse_group(construct, &gates, &merges)?;
        }
        for switch in switches {
            // Control edges may still point to it.
            self.graph.nodes[switch].op = "IdentityN".into();
        }
        Ok(())
    }

    /// The Merges of a construct, grouped by the nodes that they share inside its branches. One call
    /// for all of them would not do, as a branching may feed another on the same value.
    fn groups(&self, construct: usize) -> Vec<Vec<usize>> {
        let merges = self.members(construct, &["Merge"]);
        let mut leaders: Vec<usize> = (0..merges.len()).collect();
        let mut first_user = HashMap::new();
        for (group, &merge) in merges.iter().enumerate() {
            let mut pending: Vec<usize> = self.graph.predecessors(merge).collect();
            while let Some(node) = pending.pop() {
                if self.scopes.of_node[node].is_some_and(|(around, _)| around == construct) {
                    match first_user.insert(node, group) {
                        None => pending.extend(self.graph.predecessors(node)),
                        Some(other) => {
                            let other = leader(&mut leaders, other);
                            leaders[other] = group;
                        }
                    }
                }
            }
        }
        let mut groups = BTreeMap::<usize, Vec<usize>>::new();
        for (group, &merge) in merges.iter().enumerate() {
            groups.entry(leader(&mut leaders, group)).or_default().push(merge);
        }
        groups.into_values().collect()
    }

    fn collapse_group(&mut self, construct: usize, gates: &Gates, merges: &[usize]) -> Result<()> {
        let kind = self.scopes.constructs[construct].kind.clone();
        let mut captures = Captures::default();
        let mut ends = vec![(Vec::new(), Vec::new()); kind.branch_count()];
        for &merge in merges {
            for &edge in &self.graph.nodes[merge].inputs {
                ends[self.scopes.of_edge(edge).unwrap_or_default().1].0.push(edge);
            }
            for &node in &self.graph.controls[merge] {
                match self.scopes.of_node[node] {
                    Some((around, branch)) if around == construct => ends[branch].1.push(node),
                    _ => captures.controls.push(node),
                }
            }
        }
        let outline = |(branch, (returns, targets)): (usize, &(Vec<Edge>, Vec<usize>))| {
            self.outline(Some((construct, branch)), gates, returns, targets, &mut captures)
        };
        let bodies: Vec<Graph> = ends.iter().enumerate().map(outline).collect();

        let selectors: IndexSet<Edge> =
            captures.gates.iter().map(|&switch| self.graph.nodes[switch].inputs[1]).collect();
        let Some(&selector) = selectors.first() else {
            bail!(InvalidModel, "no Switch leads into its branches")
        };
        captures.controls.extend(selectors.into_iter().skip(1).filter_map(producer));
        captures.controls.extend(captures.gates.iter().flat_map(|&g| &self.graph.controls[g]));

        let name = self.graph.nodes[merges[0]].name.clone();
        let mut branches = Vec::new();
        for (index, body) in bodies.into_iter().enumerate() {
            let role = format!("branch_{index}");
            branches.push(self.add_function(&name, &role, captures.params.len(), body)?);
        }
        let (op, attrs) = match kind {
            Kind::If { .. } => {
                ("If", ["else_branch", "then_branch"].into_iter().zip(branches).collect())
            }
            _ => ("Case", [("branches", Attr::List(branches))].into_iter().collect()),
        };
        let inputs = std::iter::once(selector).chain(captures.params).collect();
        let node = new_node(name, op, inputs, attrs);
        self.replace(construct, node, captures.controls, merges.iter().copied().zip(0..));
        Ok(())
    }

    /// A copy of the nodes in `scope` that `returns` and `targets` need.
    fn outline(
        &self,
        scope: Scope,
        gates: &Gates,
        returns: &[Edge],
        targets: &[usize],
        captures: &mut Captures,
    ) -> Graph {
        let inside =
            |node: &usize| self.scopes.of_node[*node] == scope && !gates.contains_key(node);
        let mut copied = IndexSet::new();
        let mut pending = targets.to_vec();
        pending.extend(returns.iter().copied().filter_map(producer));
        while let Some(node) = pending.pop() {
            if inside(&node) && copied.insert(node) {
                pending.extend(self.graph.predecessors(node));
            }
        }
        copied.sort_unstable();

        let Captures { params, gates: used_gates, controls } = captures;
        let mut edge = |&edge: &Edge| {
            let outer = match edge {
                Edge::Result { node, output } if let Some(node) = copied.get_index_of(&node) => {
                    return Edge::Result { node, output };
                }
                Edge::Result { node, .. } if let Some(&value) = gates.get(&node) => {
                    used_gates.insert(node);
                    value
                }
                edge => edge,
            };
            Edge::Param(params.insert_full(outer).0)
        };
        let mut waits = |nodes: &[usize]| {
            for &node in nodes.iter().filter(|node| !inside(node)) {
                // The new node waits in their place: for what an Enter lets in, or for the node itself.
                let outer = match &*self.graph.nodes[node].op {
                    _ if self.scopes.of_node[node] != scope => Some(node),
                    "Enter" => producer(self.operand(node)),
                    _ => None,
                };
                controls.extend(outer);
            }
            nodes.iter().filter_map(|node| copied.get_index_of(node)).collect()
        };
        let mut body = Graph { targets: waits(targets), ..Graph::default() };
        for &index in &copied {
            let node = &self.graph.nodes[index];
            let inputs = node.inputs.iter().map(&mut edge).collect();
            let copy = node.dialect.node(node.name.clone(), &node.op, inputs, node.attrs.clone());
            let copy = Node { results: node.results.clone(), ..copy };
            body.push(copy, waits(&self.graph.controls[index]));
        }
        body.returns = returns.iter().map(edge).collect();
        body
    }

    fn add_function(&mut self, node: &str, role: &str, params: usize, body: Graph) -> Result<Attr> {
        let name: Name = format!("{}/{node}/{role}", self.owner).into();
        let undeclared = |count| vec![Fact::unranked(DType::Unknown); count];
        let (params, results) = (undeclared(params), undeclared(body.returns.len()));
        let (attrs, body) = (Attrs::default(), Some(body.sort()?));
        let function = Function { name: name.clone(), params, results, attrs, body };
        let earlier = self.module.functions.insert(name.clone(), function);
        ensure!(earlier.is_none(), InvalidModel, "two functions would be named `{name}`");
        Ok(Attr::Func(name, Attrs::default()))
    }

    /// Adds the node that runs `construct`, and makes each of the `exits` forward one of its results.
    fn replace(
        &mut self,
        construct: usize,
        node: Node,
        controls: Vec<usize>,
        exits: impl Iterator<Item = (usize, usize)>,
    ) {
        let node = self.graph.push(node, controls);
        self.scopes.of_node.push(self.scopes.constructs[construct].parent);
        for (exit, output) in exits {
            self.graph.rewrite(exit, "Identity", vec![Edge::Result { node, output }]);
            self.graph.controls[exit].clear();
        }
    }
}

const NOT_A_VARIABLE: &str = "its loop switches on or returns something that is no loop variable";

/// The group that `group` has been merged into. Shortens the way there for the next search.
fn leader(leaders: &mut [usize], mut group: usize) -> usize {
    while leaders[group] != group {
        leaders[group] = leaders[leaders[group]];
        group = leaders[group];
    }
    group
}
