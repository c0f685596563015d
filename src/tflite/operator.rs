//! One operator, as its definition encodes it.

use flatbuffers::WIPOffset;

use super::model::{Model, OperatorCode, table};
use crate::diagnostic::{Result, bail};

use crate::ir::{Builtin, Encoding, FIRST_RELEASE, Graph, Node, Sink};
use crate::schema::{self, BuiltinOperator as B, BuiltinOptions};

/// Writes `node`, whose operands and results are these tensors, unless it needs no operator.
pub fn write<'a>(
    model: &mut Model<'a>,
    graph: &'a Graph,
    node: &'a Node,
    inputs: &[i32],
    outputs: &[i32],
) -> Result<Option<WIPOffset<schema::Operator<'static>>>> {
    let (code, options, custom_options) = match node.op.encode(graph.facts(&node.inputs))? {
        Encoding::Builtin(Builtin { code, version, options }) => {
            (OperatorCode { builtin: code, custom: None, version }, options, None)
        }
        Encoding::Custom { name, options, .. } => (
            OperatorCode { builtin: B::CUSTOM, custom: Some(name), version: FIRST_RELEASE },
            None,
            Some(options),
        ),
        Encoding::TensorOnly => return Ok(None),
        Encoding::Virtual => bail!(UnsupportedOp, "{:?} has no operator in the file", node.op),
    };
    model.reserve(4 * inputs.len() + custom_options.as_ref().map_or(0, Vec::len))?;
    let (kind, builtin_options) = options.map(|write| write(model)).transpose()?.unzip();
    let opcode_index = model.use_code(code);
    let fbb = &mut model.fbb;
    Ok(Some(table!(fbb, Operator OperatorArgs {
        opcode_index,
        inputs: Some(fbb.create_vector(inputs)),
        outputs: Some(fbb.create_vector(outputs)),
        builtin_options_type: kind.unwrap_or(BuiltinOptions::NONE),
        builtin_options,
        custom_options: custom_options.map(|options| fbb.create_vector(&options)),
    })))
}

pub fn call_once(model: &mut Model, subgraph: i32) -> WIPOffset<schema::Operator<'static>> {
    let code = OperatorCode { builtin: B::CALL_ONCE, custom: None, version: (1, "2.5.0") };
    let opcode_index = model.use_code(code);
    let fbb = &mut model.fbb;
    let options =
        table!(fbb, CallOnceOptions CallOnceOptionsArgs { init_subgraph_index: subgraph });
    let no_tensors = Some(fbb.create_vector::<i32>(&[]));
    table!(fbb, Operator OperatorArgs {
        opcode_index,
        inputs: no_tensors,
        outputs: no_tensors,
        builtin_options_type: BuiltinOptions::CallOnceOptions,
        builtin_options: Some(options.as_union_value()),
    })
}
