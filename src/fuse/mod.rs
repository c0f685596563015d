//! Replaces a call of an annotated function with the operator that the annotation names.
//!
//! A fusion is one file and one line in [`FUSIONS`]. Its `check` reads only the signature and gives
//! a [`Plan`] or the condition that failed. Nothing is built until then, so the body of a declined
//! function is lowered as if it had no annotation. A plan with a [`Probe`] is then compared with the body.

mod annotation;
mod audio;
mod custom;
mod custom_node;
pub mod decision;
mod dense_image_warp;
mod detection_postprocess;
mod embedding;
mod fusable_op;
mod keras_lstm;
mod max_unpooling;
mod ngrams;
mod odml;
mod padded_nms;
mod plan;
mod probe;
pub mod recurrent;
mod sgnn_projection;
mod signature;
mod simple_cell;
#[cfg(test)]
mod tests;
mod whitespace_tokenizer;

use crate::fuse::decision::{Checked, Decision, Decline, Declined, Finding};
use crate::ir::operators::{Attention, PERCEPTION_KERNELS};
use crate::ir::source::Function;
use crate::ir::{Dim, Fact};
use crate::options::{Options, RnnForm};
use crate::support::diagnostic::Origin;
use annotation::Annotation;
use plan::{Shipped, USER_KERNEL};
use signature::{Call, mismatch};

pub use custom_node::custom_node;
pub use plan::Plan;
pub use probe::{Argument, Draw, Probe};

const FUSIONS: &[Fusion] = &[
    fusion("lstm_*", Shipped::Stock, keras_lstm::check),
    fusion("indy_lstm_*", Shipped::Stock, keras_lstm::check),
    fusion("LSTMCellSimple", Shipped::StockWithStub, simple_cell::check_plain).tokens(CELL_TOKENS),
    fusion("LayerNormalizedLstmCellSimple", Shipped::StockWithStub, simple_cell::check_normalized)
        .tokens(CELL_TOKENS),
    fusion("embedding_matmul", Shipped::Stock, embedding::check),
    fusion("non_max_suppression_padded_v2", Shipped::Stock, padded_nms::check),
    fusion(detection_postprocess::NAME, Shipped::StockWithStub, detection_postprocess::check),
    fusion("addons:DenseImageWarp", PERCEPTION, dense_image_warp::check),
    fusion("addons:MaxUnpooling2D", PERCEPTION, max_unpooling::check),
    fusion("tftext:WhitespaceTokenizer", SUPPORT_LIBRARY, whitespace_tokenizer::check),
    fusion("tftext:Ngrams", SUPPORT_LIBRARY, ngrams::check),
    fusion("tftext:custom:SgnnProjection", SEQ_FLOW_LITE, sgnn_projection::check),
    fusion(Attention::NAME, Shipped::Stock, odml::check_attention),
    fusion("odml.rms_norm", Shipped::Stock, odml::check_norm),
    fusion("odml.group_norm", Shipped::Stock, odml::check_norm),
];

/// For an annotation that is marked as fusable and has none of the names above, or that the user names.
const FUSABLE: Fusion = fusion("*", USER_KERNEL, fusable_op::check);

const CELL_TOKENS: &[&str] = &[simple_cell::COUPLED];

const PERCEPTION: Shipped = Shipped::From(PERCEPTION_KERNELS);
const SUPPORT_LIBRARY: Shipped = Shipped::From(
    "github.com/tensorflow/tflite-support, in tensorflow_lite_support/custom_ops/kernel",
);
const SEQ_FLOW_LITE: Shipped =
    Shipped::From("github.com/tensorflow/models, in research/seq_flow_lite/models/sgnn");

struct Fusion {
    /// The annotation's name. A final `*` stands for any text.
    name: &'static str,
    /// The words that may follow the name.
    tokens: &'static [&'static str],
    kernel: Shipped,
    check: fn(&Call) -> Checked<Plan>,
}

const fn fusion(name: &'static str, kernel: Shipped, check: fn(&Call) -> Checked<Plan>) -> Fusion {
    Fusion { name, tokens: &[], kernel, check }
}

impl Fusion {
    const fn tokens(self, tokens: &'static [&'static str]) -> Self {
        Self { tokens, ..self }
    }

    fn matches(&self, name: &str) -> bool {
        self.name.strip_suffix('*').map_or(self.name == name, |prefix| name.starts_with(prefix))
    }
}

/// What becomes of one call of an annotated function.
pub struct Verdict {
    pub annotation: String,
    pub outcome: Checked<Plan>,
}

impl Verdict {
    pub fn decision(
        &self,
        function: &Function,
        call: Option<Origin>,
        finding: Finding,
    ) -> Decision {
        let outcome = self.outcome.as_ref().map(|plan| (plan.operator.clone(), plan.notes.clone()));
        Decision::new(
            &function.name,
            &self.annotation,
            call,
            outcome.map_err(Clone::clone),
            finding,
        )
    }
}

pub fn is_annotated(function: &Function) -> bool {
    Annotation::of(function).is_some()
}

/// The verdict on a call with these arguments, or `None` if the function has no annotation.
pub fn consider(function: &Function, args: &[Fact], options: &Options) -> Option<Verdict> {
    let annotation = Annotation::of(function)?;
    let outcome = check(function, &annotation, [args, &function.results], options);
    Some(Verdict { annotation: annotation.text.into_owned(), outcome })
}

/// The plan for the arguments of a [`Probe`], whose sizes are not those that the function declares.
pub fn plan_for_probe(function: &Function, args: &[Fact], options: &Options) -> Checked<Plan> {
    let annotation = Annotation::of(function).ok_or_else(|| mismatch!("it has no annotation"))?;
    let mut results = function.results.clone();
    let sizes = results.iter_mut().flat_map(|result| result.shape.iter_mut().flatten());
    sizes.filter(|size| !size.is(1)).for_each(|size| *size = Dim::Unknown);
    // How the state is reset does not change what one call computes.
    check(
        function,
        &annotation,
        [args, &results],
        &Options { rnn: Some(RnnForm::Fused), ..options.clone() },
    )
}

fn check(
    function: &Function,
    annotation: &Annotation,
    [args, results]: [&[Fact]; 2],
    options: &Options,
) -> Checked<Plan> {
    let is_asked = options.custom_ops.iter().any(|name| name == annotation.name());
    let named = if is_asked {
        Some(&FUSABLE)
    } else {
        FUSIONS.iter().find(|fusion| annotation.spellings().any(|name| fusion.matches(&name)))
    };
    let Some(fusion) = named.or(fusable_op::is_marked(annotation).then_some(&FUSABLE)) else {
        return Err(Declined::new(Decline::Unknown, "no fusion is known for this annotation"));
    };
    if let (Shipped::From(_), Some(cause), false) =
        (fusion.kernel, options.why_portable(), is_asked)
    {
        let reason = format!("stock LiteRT lacks the kernel, and {cause}");
        return Err(Declined::new(Decline::ByOption, reason));
    }
    let call = Call { function, annotation, args, results, options, kernel: fusion.kernel };
    let outcome = match annotation.tokens().find(|token| !fusion.tokens.contains(token)) {
        Some(token) => Err(mismatch!("the token `{token}` is not known")),
        None => (fusion.check)(&call),
    };
    match (fusion.kernel, outcome) {
        (Shipped::StockWithStub, Ok(plan)) => {
            Ok(Plan { probe: Err("its body is a stub by convention"), ..plan })
        }
        (Shipped::StockWithStub, Err(declined)) => {
            Err(Declined { kind: Decline::Fatal, ..declined })
        }
        (_, outcome) => outcome,
    }
}
