//! `While`. The body is lowered again until the forms of its variables hold on every iteration.

use super::Lowering;
use super::form::{self, Form};
use super::refusal::{first_reason, refuse};
use super::source_op::Args;
use super::values::Conditions;
use crate::ir::operators::While;
use crate::ir::source::{Edge, Function};
use crate::ir::{Builder, Value};
use crate::support::diagnostic::{Result, ensure};

impl<'a> Lowering<'a> {
    pub(super) fn while_loop(&mut self, b: &mut Builder, node: &Args) -> Result<Vec<Value>> {
        let cond = self.function(node.attrs.get("cond")?)?;
        let body = self.function(node.attrs.get("body")?)?;
        let mut initial = node.inputs.to_vec();
        let invariant: Vec<bool> = (0..initial.len()).map(|slot| passes_on(body, slot)).collect();
        let mut forms = Vec::new();
        for (&value, &invariant) in initial.iter().zip(&invariant) {
            let form = Form::of(b, value)?;
            forms.push(if invariant { form } else { form.without_value() });
        }

        let decided = self.decisions.len();
        let body = loop {
            self.decisions.truncate(decided);
            let (mut inner, variables) = form::enter(b, &forms)?;
            // To read a size from a list would keep it from being collected outside the loop.
            for slot in (0..forms.len())
                .filter(|&slot| invariant[slot] && matches!(forms[slot], Form::Tensor(_)))
            {
                inner.note_input(variables[slot]);
            }
            let next = self.run_nested(&mut inner, body, variables)?;
            ensure!(
                next.len() == forms.len(),
                InvalidModel,
                "the body changes the count of variables"
            );
            let mut changed = false;
            for slot in (0..forms.len()).filter(|&slot| !invariant[slot]) {
                // From now on the body gets a refused value, so it will not meet this fault again.
                if !forms[slot].is_refused()
                    && let Some(reason) = first_reason(&inner, next[slot])
                {
                    initial[slot] = refuse(b, Some(reason), &[initial[slot]], false)?;
                }
                changed |= match Form::of(&inner, next[slot])
                    .and_then(|next| forms[slot].widen(&next, b))
                {
                    Ok(changed) => changed,
                    // It may be a variable that only gradients use, so this is not final.
                    Err(reason) => {
                        let reason = reason.within(node.op).at(&b.origin);
                        initial[slot] = refuse(b, Some(reason), &[], false)?;
                        !std::mem::replace(&mut forms[slot], Form::refused()).is_refused()
                    }
                };
            }
            if !changed {
                let next = form::take_all_apart(&mut inner, &forms, &next)?;
                break inner.finish(next).into();
            }
        };

        let (mut inner, variables) = form::enter(b, &forms)?;
        let results = self.run_nested(&mut inner, cond, variables)?;
        ensure!(results.len() == 1, InvalidModel, "the condition must have one result");
        let proceed = match inner.fact(results[0]).is_refused() {
            true => results[0],
            false => inner.truth(results[0])?,
        };
        let cond = inner.finish(vec![proceed]).into();

        let operands = form::take_all_apart(b, &forms, &initial)?;
        let results = b.push_many_as(While { cond, body }, &operands, form::facts(&forms))?;
        let results = form::assemble_all(b, &forms, results);
        Ok((0..results.len()).map(|i| if invariant[i] { initial[i] } else { results[i] }).collect())
    }
}

/// Whether the function returns its parameter `slot` in the same position, as it does a capture.
fn passes_on(function: &Function, slot: usize) -> bool {
    let Some(body) = &function.body else { return false };
    let mut edge = body.returns.get(slot);
    while let Some(&Edge::Result { node, .. }) = edge {
        let node = &body.nodes[node];
        edge = node.inputs.first().filter(|_| &*node.op == "Identity");
    }
    edge == Some(&Edge::Param(slot))
}
