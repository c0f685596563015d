//! Branches and loops.

use crate::ir::DType::Bool;
use crate::ir::{
    AxisMap, Dim, Effect, Encoded, Encoding, Fact, Graph, Integers, Node, Operands, Operator, Run,
    Subgraph, Tensor, Work, operands, option, options,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::schema::BuiltinOperator as B;

#[derive(Clone, Debug, PartialEq)]
pub struct If {
    pub then: Subgraph,
    pub otherwise: Subgraph,
}

operands!(If { CONDITION: Other, INPUTS: Other as Repeated });

impl Operator for If {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        check_condition(&x[Self::CONDITION])?;
        for branch in [&self.then, &self.otherwise] {
            check_agree(x.iter().skip(Self::INPUTS), branch.facts(&branch.inputs).iter())?;
        }
        let [one, other] =
            [&self.then, &self.otherwise].map(|branch| branch.facts(&branch.outputs).iter());
        let alike = one.clone().map(|fact| fact.dtype).eq(other.clone().map(|fact| fact.dtype));
        ensure!(alike, InvalidModel, "the branches differ in results");
        Ok(one.zip(other).map(|(one, other)| either(one, other)).collect())
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let branch = if holds(&x[Self::CONDITION])? { &self.then } else { &self.otherwise };
        run.machine.call(branch, x.iter().skip(Self::INPUTS).cloned().collect())
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let options = options!(|sink| IfOptions IfOptionsArgs {
            then_subgraph_index: sink.add_subgraph(&self.then, "then"),
            else_subgraph_index: sink.add_subgraph(&self.otherwise, "else"),
        });
        Encoding::builtin(B::IF, (1, "1.15.0"), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::IF)?;
        let then = from.subgraph(option!(from, IfOptions::VT_THEN_SUBGRAPH_INDEX))?;
        Some(Self {
            then,
            otherwise: from.subgraph(option!(from, IfOptions::VT_ELSE_SUBGRAPH_INDEX))?,
        })
    }

    fn integers(&self) -> Integers {
        Integers::CARRIED
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, _: Operands<Fact>, _: &[Fact]) -> Work {
        Work::NONE
    }

    fn effect(&self) -> Effect {
        effect_of([&self.then, &self.otherwise])
    }

    fn subgraphs(&self) -> Vec<&Graph> {
        vec![&self.then, &self.otherwise]
    }

    fn subgraphs_mut(&mut self) -> Vec<&mut Graph> {
        vec![&mut self.then, &mut self.otherwise]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct While {
    pub cond: Subgraph,
    pub body: Subgraph,
}

operands!(While { VARIABLES: Other as Repeated });

impl Operator for While {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let Self { cond, body } = self;
        let [proceeds] = cond.outputs[..] else {
            bail!(InvalidModel, "the condition must have one result")
        };
        check_condition(cond.fact(proceeds))?;
        let variables = body.facts(&body.inputs).iter();
        check_agree(x.iter(), cond.facts(&cond.inputs).iter())?;
        check_agree(x.iter(), variables.clone())?;
        check_agree(body.facts(&body.outputs).iter(), variables.clone())?;
        Ok(variables.map(|fact| either(fact, fact)).collect())
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let mut variables = Vec::from_iter(x.iter().cloned());
        while holds(&run.machine.call(&self.cond, variables.clone())?[0])? {
            variables = run.machine.call(&self.body, variables)?;
        }
        Ok(variables)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let options = options!(|sink| WhileOptions WhileOptionsArgs {
            cond_subgraph_index: sink.add_subgraph(&self.cond, "cond"),
            body_subgraph_index: sink.add_subgraph(&self.body, "body"),
        });
        Encoding::builtin(B::WHILE, (1, "1.15.0"), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::WHILE)?;
        let cond = from.subgraph(option!(from, WhileOptions::VT_COND_SUBGRAPH_INDEX))?;
        Some(Self {
            cond,
            body: from.subgraph(option!(from, WhileOptions::VT_BODY_SUBGRAPH_INDEX))?,
        })
    }

    fn integers(&self) -> Integers {
        Integers::CARRIED
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, _: Operands<Fact>, _: &[Fact]) -> Work {
        Work::NONE
    }

    fn effect(&self) -> Effect {
        effect_of([&self.cond, &self.body])
    }

    fn subgraphs(&self) -> Vec<&Graph> {
        vec![&self.cond, &self.body]
    }

    fn subgraphs_mut(&mut self) -> Vec<&mut Graph> {
        vec![&mut self.cond, &mut self.body]
    }
}

fn holds(condition: &Tensor) -> Result<bool> {
    Ok(condition.ints()? != [0])
}

fn check_condition(x: &Fact) -> Result<()> {
    ensure!(
        x.is_refused() || x.may_equal(&Fact::new(Bool, [])),
        InvalidModel,
        "{x} is not a condition"
    );
    Ok(())
}

/// Checks values that cross into a subgraph against what it takes.
pub(super) fn check_agree<'a>(
    mut given: impl Iterator<Item = &'a Fact>,
    mut taken: impl Iterator<Item = &'a Fact>,
) -> Result<()> {
    loop {
        match (given.next(), taken.next()) {
            (None, None) => return Ok(()),
            (Some(given), Some(taken)) => ensure!(
                given.may_equal(taken),
                InvalidModel,
                "a subgraph takes {taken}, not {given}"
            ),
            _ => bail!(InvalidModel, "a subgraph takes another number of values"),
        }
    }
}

/// What the graph around a subgraph knows of a value that is one or the other.
fn either(one: &Fact, other: &Fact) -> Fact {
    let shapes = one.shape.as_ref().zip(other.shape.as_ref()).filter(|(a, b)| a.len() == b.len());
    let size = |(a, b): (&Dim, &Dim)| a.join(*b).fixed().into();
    Fact {
        shape: shapes.map(|(a, b)| a.iter().zip(b).map(size).collect()),
        ..Fact::unranked(one.dtype)
    }
}

fn effect_of(graphs: [&Graph; 2]) -> Effect {
    let writes = graphs.iter().flat_map(|graph| &graph.nodes).any(Node::has_effect);
    if writes { Effect::Writes } else { Effect::Varies }
}
