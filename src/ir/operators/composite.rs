//! Attention as a STABLEHLO_COMPOSITE, which XNNPACK replaces. Any other runtime runs its decomposition.

use super::control::check_agree;
use crate::ir::{
    AxisMap, Effect, Encoded, Encoding, Fact, Graph, Integers, Operands, Operator, Run, Subgraph,
    Table, Tensor, Union, Work, operands,
};
use crate::support::diagnostic::Result;
use crate::support::flexbuffer::{Flex, Map, decode_numbers, encode};
use crate::support::schema::{
    BuiltinOperator as B, BuiltinOptions2, StableHLOCompositeOptions, StableHLOCompositeOptionsArgs,
};

const COMPOSITE: Union = Union::Second(BuiltinOptions2::StableHLOCompositeOptions);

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
                version: 0,
            };
            let table = StableHLOCompositeOptions::create(sink.builder(), &args);
            Ok((COMPOSITE, table.as_union_value()))
        });
        Encoding::builtin(B::STABLEHLO_COMPOSITE, (1, "2.17.0"), Some(options))
    }

    fn decode(from: &Encoded) -> Option<Self> {
        let (name, decomposition) = composite_of(from)?;
        let bytes = from.vector(COMPOSITE, StableHLOCompositeOptions::VT_COMPOSITE_ATTRIBUTES, 1);
        let mut attributes = decode_numbers(&bytes).filter(|_| name == Self::NAME)?;
        let (scale, cap) = (attributes.remove("scale")??, attributes.remove("logit_cap"));
        let cap = match cap {
            Some(cap) => Some(cap? as f32),
            None => None,
        };
        let fits = attributes.is_empty()
            && (3..=4).contains(&from.x.len())
            && from.y.len() == 1
            && from.y[0].may_equal(from.x.get(Self::QUERY)?);
        fits.then_some(())?;
        Some(Self { scale: scale as f32, cap, decomposition: from.subgraph(decomposition)? })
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
        vec![&self.decomposition]
    }

    fn subgraphs_mut(&mut self) -> Vec<&mut Graph> {
        vec![&mut self.decomposition]
    }
}

/// The name of a STABLEHLO_COMPOSITE, and the index of its decomposition, which is what it means.
pub(super) fn composite_of(from: &Encoded) -> Option<(String, i32)> {
    from.is(B::STABLEHLO_COMPOSITE)?;
    from.skip(
        COMPOSITE,
        &[
            StableHLOCompositeOptions::VT_COMPOSITE_ATTRIBUTES,
            StableHLOCompositeOptions::VT_VERSION,
        ],
    );
    let name = from.vector(COMPOSITE, StableHLOCompositeOptions::VT_NAME, 1);
    let index =
        from.option(COMPOSITE, StableHLOCompositeOptions::VT_DECOMPOSITION_SUBGRAPH_INDEX, 0)?;
    Some((String::from_utf8_lossy(&name).into_owned(), index))
}
