//! Nodes whose meaning the converter does not know.

use crate::ir::{
    AxisMap, DType, Effect, Encoded, Encoding, Fact, Graph, Integers, Operands, Operator, Run,
    Tensor, Work, operands,
};
use crate::support::diagnostic::{Diagnostic, Result, bail, error};

/// A custom operator that only its kernel can evaluate.
#[derive(Clone, Debug, PartialEq)]
pub struct Custom {
    pub name: String,
    pub options: Vec<u8>,
    /// Where an app gets the kernel, or `None` if stock LiteRT has it.
    pub kernel_source: Option<String>,
    pub results: Vec<DType>,
    pub must_run: bool,
}

operands!(Custom { INPUTS: Other as Repeated });

impl Operator for Custom {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, _: Operands<Fact>) -> Result<Vec<Fact>> {
        Ok(self.results.iter().copied().map(Fact::unranked).collect())
    }

    fn eval(&self, _: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        bail!(UnsupportedOp, "only its kernel computes `{}`", self.name)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let source = self.kernel_source.as_deref();
        Ok(Encoding::Custom { name: &self.name, options: self.options.clone(), source })
    }

    fn decode(from: &Encoded) -> Option<Self> {
        let (name, options) = from.custom?;
        let has_handle = from.x.iter().any(|operand| operand.dtype == DType::Resource);
        Some(Self {
            name: name.into(),
            options: options.into(),
            kernel_source: (!Self::STOCK.contains(&name))
                .then(|| "wherever the source file's came from".into()),
            results: from.y.iter().map(|result| result.dtype).collect(),
            must_run: has_handle || from.y.len() == 0,
        })
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }

    fn effect(&self) -> Effect {
        if self.must_run { Effect::Writes } else { Effect::Varies }
    }
}

impl Custom {
    /// The custom operators that LiteRT registers by itself.
    pub const STOCK: [&str; 4] =
        ["TFLite_Detection_PostProcess", "AudioSpectrogram", "Mfcc", "NumericVerify"];

    /// Whether this is the name of an operator that TensorFlow's own kernel must run.
    pub fn is_flex(name: &str) -> bool {
        name.starts_with("Flex")
    }
}

/// A node that cannot be converted. It is an error only if pruning leaves it.
#[derive(Clone, Debug, PartialEq)]
pub struct Refused {
    /// Without one, it merely depends on another such node.
    pub reason: Option<Diagnostic>,
    pub results: Vec<DType>,
    pub must_run: bool,
}

operands!(Refused { INPUTS: Other as Repeated });

impl Operator for Refused {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, _: Operands<Fact>) -> Result<Vec<Fact>> {
        Ok(self.results.iter().copied().map(Fact::unranked).collect())
    }

    fn eval(&self, _: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        Err(self.error())
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Err(self.error())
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

    fn effect(&self) -> Effect {
        if self.must_run { Effect::Writes } else { Effect::Varies }
    }
}

impl Refused {
    fn error(&self) -> Diagnostic {
        self.reason.clone().unwrap_or_else(|| error!(UnsupportedOp, "not converted"))
    }

    /// Why these graphs cannot be written: one diagnostic for each source node at fault.
    pub fn reasons<'a>(graphs: impl IntoIterator<Item = &'a Graph>) -> Vec<Diagnostic> {
        let mut reasons = indexmap::IndexSet::new();
        for graph in graphs {
            graph.walk(&mut |_, node| {
                reasons.extend(node.op.get().and_then(|refused: &Self| refused.reason.clone()))
            });
        }
        reasons.into_iter().collect()
    }
}
