//! Loops built from closures.

use easy_ext::ext;

use crate::ir::operators::While;
use crate::ir::{Builder, Fact, Value};
use crate::support::diagnostic::{Result, ensure};

#[ext(Loops)]
pub impl Builder {
    /// A loop whose variables keep their shapes. The closures see only the variables.
    fn while_loop(
        &mut self,
        initial: &[Value],
        cond: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
        body: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let facts = initial.iter().map(|&value| self.fact(value).without_value()).collect();
        self.while_loop_with(initial, facts, cond, body)
    }

    /// A loop whose variables fit `facts` before and after each iteration.
    fn while_loop_with(
        &mut self,
        initial: &[Value],
        facts: Vec<Fact>,
        cond: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
        body: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let (mut inner, variables) = self.subgraph(&facts)?;
        let proceed = cond(&mut inner, &variables)?;
        let cond = inner.finish(vec![proceed]).into();

        let (mut inner, variables) = self.subgraph(&facts)?;
        let next = body(&mut inner, &variables)?;
        ensure!(next.len() == initial.len(), InvalidModel, "a loop changes its count of variables");
        let unchanged: Vec<bool> = variables.iter().zip(&next).map(|(a, b)| a == b).collect();
        let body = inner.finish(next).into();

        // The runtime does not copy an unchanged variable whose result nothing uses.
        let results = self.push_many_as(While { cond, body }, initial, facts)?;
        Ok((0..results.len()).map(|i| if unchanged[i] { initial[i] } else { results[i] }).collect())
    }
}
