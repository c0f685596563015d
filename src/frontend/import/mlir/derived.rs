//! Attributes that a NodeDef has and MLIR does not print, because the op's type implies them.
//!
//! Types of operands are mostly not restored, since every op's entry has its operands at hand.

use super::syntax::Type;
use crate::ir::source::{Attr, Attrs};
use crate::ir::{DType, Fact};

#[derive(Clone, Copy)]
enum Source {
    /// The element type of this operand.
    Operand(usize),
    /// The element type of this result.
    Output(usize),
    /// The number of operands, less this many.
    Operands(usize),
    /// The number of results, less this many.
    Outputs(usize),
    OutputShape,
    OutputTypes,
    OutputShapes,
    /// The element type of what the resource or the list in the first result holds.
    HeldType,
    HeldShape,
}

use Source::*;

/// Each attribute, where it comes from, and for which ops. A `*` ends a prefix.
const DERIVED: &[(&str, Source, &[&str])] = &[
    ("DstT", Output(0), &["Cast"]),
    ("N", Operands(0), &["AddN", "Einsum", "Pack", "ShapeN", "StringJoin"]),
    ("N", Operands(1), &["Concat", "ConcatOffset", "ConcatV2"]),
    ("OUTPUT_RAGGED_RANK", Outputs(1), &["RaggedGather"]),
    ("PARAMS_RAGGED_RANK", Operands(2), &["RaggedGather"]),
    ("SrcT", Operand(0), &["Cast"]),
    ("T", Output(0), &["QuantizeV2"]),
    ("Tcomplex", Output(0), &["RFFT*"]),
    ("Tidx", Operand(0), &["Range"]),
    ("Tout", Output(0), &["Angle", "BatchMatMulV3", "Complex", "ComplexAbs", "Imag", "Real"]),
    ("Tout", Output(0), &["LookupTableFind*"]),
    ("Treal", Output(0), &["IRFFT*"]),
    ("Tsplits", Output(0), &["RaggedRange"]),
    ("dtype", Output(0), &["Const", "Dequantize", "Empty", "FakeParam", "Placeholder*"]),
    ("dtype", Output(0), &["ReadVariableOp", "ResourceGather*", "Variable", "VariableV2"]),
    ("dtype", Output(0), &["TensorArrayConcatV3", "TensorArrayGatherV3", "TensorArrayReadV3"]),
    ("dtype", Output(0), &["RandomStandardNormal", "RandomUniform", "TruncatedNormal"]),
    ("dtype", Output(0), &["StatelessRandomNormal*", "StatelessRandomUniform*"]),
    ("dtype", Output(0), &["StatelessTruncatedNormal*"]),
    ("dtype", Operand(1), &["AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"]),
    ("dtype", HeldType, &["VarHandleOp"]),
    ("element_dtype", HeldType, &["EmptyTensorList", "TensorListReserve"]),
    ("element_dtype", Operand(0), &["TensorListFromTensor"]),
    ("element_dtype", Operand(1), &["TensorListPushBack", "TensorListScatterIntoExistingList"]),
    ("element_dtype", Operand(2), &["TensorListSetItem"]),
    ("element_dtype", Output(0), &["TensorListConcatV2", "TensorListGather"]),
    ("element_dtype", Output(0), &["TensorListGetItem", "TensorListStack"]),
    ("element_dtype", Output(1), &["TensorListPopBack"]),
    ("index_type", Output(1), &["TopKV2"]),
    ("num", Outputs(0), &["Unpack"]),
    ("num_outs", Outputs(0), &["_SwitchN"]),
    ("num_partitions", Outputs(0), &["DynamicPartition"]),
    ("num_split", Outputs(0), &["Split", "SplitV"]),
    ("out_idx", Output(1), &["ListDiff", "Unique", "UniqueV2"]),
    ("out_type", Output(0), &["LowerBound", "UpperBound"]),
    ("out_type", Output(0), &["Shape", "ShapeN", "Size", "VariableShape"]),
    ("output_dtype", Output(0), &["Multinomial", "StatelessMultinomial"]),
    ("output_shapes", OutputShapes, &["OptionalGetValue"]),
    ("output_type", Output(0), &["ArgMax", "ArgMin"]),
    ("output_types", OutputTypes, &["OptionalGetValue"]),
    ("shape", OutputShape, &["Placeholder*"]),
    ("shape", HeldShape, &["VarHandleOp"]),
    ("shape_type", Output(0), &["TensorListElementShape"]),
    ("type", Output(0), &["Bitcast"]),
];

pub fn fact(ty: &Type) -> Fact {
    match ty {
        Type::Tensor(shape, _) => Fact { shape: shape.clone(), ..Fact::unranked(ty.dtype()) },
        _ => Fact::new(ty.dtype(), []),
    }
}

/// Sets the derived attributes of `op`. As in MLIR, they win over any that the text has.
pub fn restore(op: &str, operands: &[DType], results: &[Type], attrs: &mut Attrs) {
    let matches = |pattern: &&str| {
        pattern.strip_suffix('*').map_or(op == *pattern, |prefix| op.starts_with(prefix))
    };
    for (name, source, _) in DERIVED.iter().filter(|(.., ops)| ops.iter().any(matches)) {
        if let Some(value) = source.value(operands, results) {
            attrs.set(*name, value);
        }
    }
}

impl Source {
    fn value(self, operands: &[DType], results: &[Type]) -> Option<Attr> {
        let dtype = |ty: &Type| Attr::Type(ty.dtype());
        let shape = |ty: &Type| Attr::Shape(fact(ty).shape);
        Some(match self {
            Operand(index) => Attr::Type(*operands.get(index)?),
            Output(index) => dtype(results.get(index)?),
            Operands(others) => Attr::Int(operands.len().checked_sub(others)? as i64),
            Outputs(others) => Attr::Int(results.len().checked_sub(others)? as i64),
            OutputShape => shape(results.first()?),
            OutputTypes => Attr::List(results.iter().map(dtype).collect()),
            OutputShapes => Attr::List(results.iter().map(shape).collect()),
            HeldType => dtype(results.first()?.held()?),
            HeldShape => shape(results.first()?.held()?),
        })
    }
}
