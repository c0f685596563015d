//! CompiledModel makes each output's buffer before it runs, and writes past one whose size it could
//! not work out. It refuses to load a file with a variable tensor, and the Interpreter ignores an
//! unused one. So a file that could overrun gets one.

use crate::backends::common::compiled_model::may_overrun;
use crate::backends::common::editor::Editor;
use crate::ir::operators::KeptState;
use crate::ir::{
    AxisMap, DType, Effect, Encoded, Encoding, Fact, Integers, Node, Operands, Operator, Program,
    Run, Tensor, Work, operands, shape_of,
};
use crate::support::diagnostic::{Origin, Result};

const NOTE: &str = "LiteRT's CompiledModel refuses this file, since it could not size the outputs \
                    before it runs. For that API, convert with --target compiled and --input-shape.";

/// It makes its operand a variable tensor, and is no operator in the file.
#[derive(Clone, Copy, Debug, PartialEq)]
struct DeclareVariable;

operands!(DeclareVariable { STATE: State });

impl Operator for DeclareVariable {
    const EFFECT: Effect = Effect::Writes;

    fn infer(&self, _: Operands<Fact>) -> Result<Vec<Fact>> {
        Ok(Vec::new())
    }

    fn eval(&self, _: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        Ok(Vec::new())
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Ok(Encoding::TensorOnly)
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
}

/// Gives a note for the report if it did that.
pub fn keep_off_compiled_model(program: &mut Program) -> Option<&'static str> {
    if program.has_variable_tensors() {
        return None;
    }
    let graph = &mut program.entries.iter_mut().find(|entry| may_overrun(entry))?.graph;
    let (shape, origin) = ([1, 1], Origin::default());
    let fact = Fact::new(DType::F32, shape_of(&shape));
    let state = Editor { graph, origin: &origin }.append_as(KeptState { shape }, Vec::new(), fact);
    let op = DeclareVariable.into();
    graph.nodes.push(Node { op, inputs: vec![state], outputs: Vec::new(), origin });
    Some(NOTE)
}
