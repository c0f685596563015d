//! One operator, as its definition encodes it.

use flatbuffers::WIPOffset;

use super::model::{Model, OperatorCode};
use super::table::table;
use crate::support::diagnostic::{Result, bail};

use crate::ir::{Builtin, Encoding, FIRST_RELEASE, Op, Sink, Union};
use crate::support::schema;
use crate::support::schema::{BuiltinOperator as B, BuiltinOptions, BuiltinOptions2};

/// Writes an operator with these tensors, unless it needs none in the file.
pub fn write<'a>(
    model: &mut Model<'a>,
    op: &Op,
    encoding: Encoding<'a>,
    [inputs, outputs, intermediates]: [&[i32]; 3],
) -> Result<Option<WIPOffset<schema::Operator<'static>>>> {
    let (code, options, custom_options) = match encoding {
        Encoding::Builtin(Builtin { code, version, options, .. }) => {
            (OperatorCode { builtin: code, custom: None, version }, options, None)
        }
        Encoding::Custom { name, options, .. } => (
            OperatorCode { builtin: B::CUSTOM, custom: Some(name), version: FIRST_RELEASE },
            None,
            Some(options),
        ),
        Encoding::TensorOnly => return Ok(None),
        Encoding::Virtual => bail!(UnsupportedOp, "{op:?} has no operator in the file"),
    };
    model.reserve(4 * inputs.len() + custom_options.as_ref().map_or(0, Vec::len))?;
    let (first, second) = match options.map(|write| write(model)).transpose()? {
        Some((Union::First(kind), table)) => (Some((kind, table)), None),
        Some((Union::Second(kind), table)) => (None, Some((kind, table))),
        None => (None, None),
    };
    let ((kind, builtin_options), (second_kind, builtin_options_2)) =
        (first.unzip(), second.unzip());
    let opcode_index = model.use_code(code);
    let fbb = &mut model.fbb;
    Ok(Some(table!(fbb, Operator OperatorArgs {
        opcode_index,
        inputs: Some(fbb.create_vector(inputs)),
        outputs: Some(fbb.create_vector(outputs)),
        intermediates: (!intermediates.is_empty()).then(|| fbb.create_vector(intermediates)),
        builtin_options_type: kind.unwrap_or(BuiltinOptions::NONE),
        builtin_options,
        builtin_options_2_type: second_kind.unwrap_or(BuiltinOptions2::NONE),
        builtin_options_2,
        custom_options: custom_options.map(|options| fbb.create_vector(&options)),
    })))
}

pub fn densify(model: &mut Model, sparse: i32, dense: i32) -> WIPOffset<schema::Operator<'static>> {
    let opcode_index =
        model.use_code(OperatorCode { builtin: B::DENSIFY, custom: None, version: (1, "2.2.0") });
    let fbb = &mut model.fbb;
    table!(fbb, Operator OperatorArgs {
        opcode_index,
        inputs: Some(fbb.create_vector(&[sparse])),
        outputs: Some(fbb.create_vector(&[dense])),
    })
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
