//! IfRegion, CaseRegion and WhileRegion, as If, Case and While.
//!
//! All functions of one op take the same parameters: their region's own, then every value that any
//! of the regions uses from outside. A loop passes those on unchanged.

use std::mem::{replace, take};

use indexmap::IndexMap;

use super::values::{Frame, split};
use super::{Translated, Walk};
use crate::frontend::import::mlir::fault::{At, fault};
use crate::frontend::import::mlir::syntax::Operation;
use crate::ir::Fact;
use crate::ir::source::{Attr, Attrs, Edge, Function};
use crate::support::limits::MAX_NODES;

impl<'a> Walk<'_, '_, 'a> {
    pub(super) fn outline(&mut self, op: &Operation<'a>) -> Translated<'a> {
        let (mut inputs, controls) = split(self.operands(op)?);
        let (kind, roles, params) = match &*op.name {
            "tf.IfRegion" => ("If", vec!["then_branch", "else_branch"], 0),
            "tf.WhileRegion" => ("While", vec!["cond", "body"], inputs.len()),
            _ => ("Case", vec!["branch"; op.regions.len()], 0),
        };
        let regions = roles.len();
        if op.regions.len() != regions || op.regions.iter().any(|r| r.params.len() != params) {
            let wanted = format!("{regions} regions of {params} arguments each");
            return Err(fault!(op.span, InvalidModel, "this op must have {wanted}"));
        }
        if kind != "While" && inputs.len() != 1 {
            return Err(fault!(op.span, InvalidModel, "this op must have one operand"));
        }

        let (frames, captures) = self.frames(op)?;
        let mut functions = Vec::new();
        for (mut frame, &role) in frames.into_iter().zip(&roles) {
            let returns = &mut frame.graph.returns;
            // A condition may hand the loop's values on to the body.
            if role == "cond" && returns.iter().skip(1).copied().eq((0..params).map(Edge::Param)) {
                returns.truncate(1);
            }
            let (count, wanted) = (returns.len(), op.result_types.len());
            let wanted = if role == "cond" { 1 } else { wanted };
            if count != wanted {
                let found = format!("yields {count} values, not {wanted}");
                return Err(fault!(
                    op.span,
                    InvalidModel,
                    "the `{role}` region of this op {found}"
                ));
            }
            if role == "body" {
                returns.extend((params..params + captures.len()).map(Edge::Param));
            }
            frame.params.extend(captures.values().cloned());
            functions.push(self.add_function(op, role, frame)?);
        }

        let attrs = match kind {
            "Case" => [("branches", Attr::List(functions))].into_iter().collect(),
            _ => roles.into_iter().zip(functions).collect(),
        };
        inputs.extend(captures.keys());
        let node = self.push(self.node(op, kind, inputs, attrs), controls);
        self.frame.graph.targets.push(node);
        let results = self.results_of(node);
        if kind == "While" {
            self.frame.graph.nodes[node].results.extend(captures.into_values());
        }
        Ok(results)
    }

    /// A frame for each region of `op`, and the values that they capture between them.
    fn frames(&mut self, op: &Operation<'a>) -> Translated<'a, (Vec<Frame>, IndexMap<Edge, Fact>)> {
        let (mut frames, mut captures) = (Vec::new(), IndexMap::new());
        for region in &op.regions {
            let outer = replace(&mut self.frame, Frame { captures, ..Frame::default() });
            self.outer_frames.push(outer);
            self.function_body(region)?;
            let mut frame = replace(&mut self.frame, self.outer_frames.pop().unwrap_or_default());
            captures = take(&mut frame.captures);
            frames.push(frame);
        }
        self.translation.captures += frames.len() * captures.len();
        if self.translation.captures > MAX_NODES {
            return Err(fault!(op.span, Limit, "regions capture more than {MAX_NODES} values"));
        }
        Ok((frames, captures))
    }

    fn add_function(
        &mut self,
        op: &Operation<'a>,
        role: &str,
        frame: Frame,
    ) -> Translated<'a, Attr> {
        // The name is clipped, since any number of regions may repeat it.
        let name = self.translation.names.fresh(&format!("{:.200}/{role}", self.function));
        let results = frame.graph.returns.iter().map(|&edge| frame.fact(edge).clone()).collect();
        let module = &mut self.translation.module;
        let body = Some(frame.graph.into_body(&name, module).at(op.span)?);
        let (params, attrs) = (frame.params, Attrs::default());
        let function = Function { name: name.clone(), params, results, attrs, body };
        module.functions.insert(name.clone(), function);
        Ok(Attr::Func(name, Attrs::default()))
    }
}
