//! Attention as a STABLEHLO_COMPOSITE, which XNNPACK replaces. Any other runtime runs its decomposition.

use super::control::check_agree;
use crate::ir::{
    Effect, Encoding, Fact, Graph, Integers, Operands, Operator, Run, Subgraph, Table, Tensor,
    Union, operands,
};
use crate::support::diagnostic::Result;
use crate::support::flexbuffer::{Flex, Map, encode};
use crate::support::schema::{
    BuiltinOperator as B, BuiltinOptions2, StableHLOCompositeOptions, StableHLOCompositeOptionsArgs,
};

/// The query, the key and the value are `[batch, tokens, heads, depth]`. The mask is added to the scores.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    pub scale: f32,
    /// With it, the scores are `cap * tanh(scores / cap)` before the mask is added.
    pub cap: Option<f32>,
    pub decomposition: Subgraph,
}

impl Attention {
    pub const NAME: &str = "odml.scaled_dot_product_attention";
}

operands!(Attention { QUERY: Other, KEY: Other, VALUE: Other, MASK: Other as Optional });

impl Operator for Attention {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        check_agree(x.iter(), self.decomposition.facts(&self.decomposition.inputs).iter())?;
        Ok(vec![x[Self::QUERY].without_value()])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        run.machine.call(&self.decomposition, x.iter().cloned().collect())
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let mut attributes = Map::from([("scale", Flex::Float(self.scale))]);
        attributes.extend(self.cap.map(|cap| ("logit_cap", Flex::Float(cap))));
        let options: Table = Box::new(move |sink| {
            let args = StableHLOCompositeOptionsArgs {
                decomposition_subgraph_index: sink
                    .add_subgraph(&self.decomposition, "decomposition"),
                name: Some(sink.builder().create_string(Self::NAME)),
                composite_attributes: Some(sink.builder().create_vector(&encode(&attributes))),
            };
            let table = StableHLOCompositeOptions::create(sink.builder(), &args);
            Ok((Union::Second(BuiltinOptions2::StableHLOCompositeOptions), table.as_union_value()))
        });
        Encoding::builtin(B::STABLEHLO_COMPOSITE, (1, "2.17.0"), Some(options))
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn subgraphs(&self) -> Vec<&Graph> {
        vec![&self.decomposition]
    }

    fn subgraphs_mut(&mut self) -> Vec<&mut Graph> {
        vec![&mut self.decomposition]
    }
}
