//! An operator of any kind, as a node holds it.

use std::any::Any;
use std::fmt;

use super::structure::{Erased, Op};
use super::{
    AxisMap, Effect, Encoding, Fact, Graph, Machine, Operand, Operands, Operator, Role, Run, Work,
};
use super::{Integers, QuantParams, Tensor, Value, element_count, operands};
use crate::support::diagnostic::Result;

impl<T: Operator> Erased for T {
    fn cloned(&self) -> Op {
        self.clone().into()
    }

    fn equals(&self, other: &Op) -> bool {
        other.get() == Some(self)
    }

    fn operands(&self) -> &'static [Operand] {
        T::OPERANDS
    }

    fn effect(&self) -> Effect {
        Operator::effect(self)
    }

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        Operator::infer(self, x)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        Operator::eval(self, x, run)
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        Operator::encode(self, x)
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        Operator::axis_maps(self, x, y)
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Operator::work(self, x, y)
    }

    fn subgraphs(&self) -> Vec<&Graph> {
        Operator::subgraphs(self)
    }

    fn subgraphs_mut(&mut self) -> Vec<&mut Graph> {
        Operator::subgraphs_mut(self)
    }

    fn integers(&self) -> Integers {
        Operator::integers(self)
    }

    fn is_pure(&self) -> bool {
        matches!(T::EFFECT, Effect::Pure(_))
    }
}

impl Op {
    pub fn get<T: Operator>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    pub fn get_mut<T: Operator>(&mut self) -> Option<&mut T> {
        (&mut *self.0 as &mut dyn Any).downcast_mut()
    }

    pub fn is<T: Operator>(&self) -> bool {
        self.get::<T>().is_some()
    }

    pub(super) fn kind(&self) -> std::any::TypeId {
        (&*self.0 as &dyn Any).type_id()
    }

    pub fn role(&self, slot: usize) -> Role {
        operands::at(self.0.operands(), slot).map_or(Role::Other, |operand| operand.role)
    }

    /// The position of the first operand with this role.
    pub fn slot(&self, role: Role) -> Option<usize> {
        self.0.operands().iter().position(|operand| operand.role == role)
    }

    /// The position of a layer's first weights, and their axis of output channels.
    pub fn weights(&self) -> Option<(usize, usize)> {
        self.0.operands().iter().enumerate().find_map(|(slot, operand)| match operand.role {
            Role::Weights(axis) => Some((slot, axis)),
            _ => None,
        })
    }

    pub fn effect(&self) -> Effect {
        self.0.effect()
    }

    pub fn is_pure(&self) -> bool {
        self.0.is_pure()
    }

    pub fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        operands::check(self.0.operands(), x)?;
        self.0.infer(x)
    }

    /// The results for these operands, of which `None` is an absent one.
    pub fn eval(
        &self,
        inputs: impl IntoIterator<Item = Option<Tensor>>,
        machine: &mut dyn Machine,
    ) -> Result<Vec<Tensor>> {
        let mut tensors = Vec::new();
        let place = |input: Option<Tensor>| {
            let value = input.as_ref().map_or(Value::ABSENT, |_| Value::at(tensors.len()));
            tensors.extend(input);
            value
        };
        let values: Vec<Value> = inputs.into_iter().map(place).collect();
        let facts: Vec<Fact> = tensors.iter().cloned().map(Fact::constant).collect();
        let results = self.infer(Operands::new(&facts, &values))?;
        let work = self.work(Operands::new(&facts, &values), &results);
        let mut run = Run::start(results, work, machine)?;
        if self.is_pure()
            && run.results.len() == 1
            && element_count(run.results[0].dims()).is(0)
            && let Ok(shape) = run.shape()
        {
            return Ok(vec![Tensor::zeros(run.dtype(), &shape)?]);
        }
        self.0.eval(Operands::new(&tensors, &values), &mut run)
    }

    pub fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let mut encoding = self.0.encode(x)?;
        if let Encoding::Builtin(builtin) = &mut encoding
            && let Some(quant) = self.quant(x)
            && let Some(version) = self.integers().version(quant.bits())
        {
            builtin.version = builtin.version.max(version);
        }
        Ok(encoding)
    }

    pub fn integers(&self) -> Integers {
        self.0.integers()
    }

    /// The quantization of its first quantized activation, whose type picks the kernel.
    pub fn quant(&self, x: Operands<Fact>) -> Option<QuantParams> {
        let is_activation = |&slot: &usize| matches!(self.role(slot), Role::Data | Role::Other);
        (0..x.len()).filter(is_activation).find_map(|slot| x.get(slot)?.quant)
    }

    /// There are none if a rank is unknown.
    pub fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let have_ranks = x.iter().chain(y).all(|fact| fact.shape.is_some());
        if have_ranks { self.0.axis_maps(x, y) } else { Vec::new() }
    }

    pub fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        self.0.work(x, y)
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.0.subgraphs().into_iter()
    }

    pub fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.0.subgraphs_mut().into_iter()
    }
}

impl<T: Operator> From<T> for Op {
    fn from(operator: T) -> Self {
        Self(Box::new(operator))
    }
}

impl Clone for Op {
    fn clone(&self) -> Self {
        self.0.cloned()
    }
}

impl PartialEq for Op {
    fn eq(&self, other: &Self) -> bool {
        self.0.equals(other)
    }
}

impl<T: Operator> PartialEq<T> for Op {
    fn eq(&self, other: &T) -> bool {
        self.get() == Some(other)
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
