//! The description in a `.tflite` file, with every index in it checked.

use super::flat::{Pages, Table};
use super::types::Type;
use crate::backends::builtins;
use crate::ir::DType;
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::limits::MAX_RANK;
use crate::support::schema;
use crate::support::schema::{BuiltinOperator as B, MODEL_IDENTIFIER};

/// TFLite Micro's tools shrink buffers, and say how in this entry.
const COMPRESSION_ENTRY: &str = "COMPRESSION_METADATA";

pub struct Model<'a> {
    pub pages: &'a Pages,
    pub description: Option<String>,
    pub codes: Vec<Code>,
    pub buffers: Vec<Buffer>,
    /// Never empty.
    pub subgraphs: Vec<Subgraph<'a>>,
    pub signatures: Vec<SignatureDef>,
    pub metadata: Vec<(String, Buffer)>,
}

impl<'a> Model<'a> {
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor<'a>> {
        self.subgraphs.iter().flat_map(|graph| &graph.tensors)
    }

    /// Those of all subgraphs, each with the one that holds it.
    pub fn operators(&self) -> impl Iterator<Item = (&Subgraph<'a>, &Operator<'a>)> {
        self.subgraphs.iter().flat_map(|graph| graph.operators.iter().map(move |op| (graph, op)))
    }
}

pub struct Code {
    pub builtin: B,
    /// As the report counts it.
    pub name: String,
    pub version: i32,
}

#[derive(Clone, Copy, Default)]
pub struct Buffer {
    pub start: u64,
    pub size: u64,
    /// Whether it lies behind the flatbuffer, as in a file past 2 GiB.
    pub is_by_offset: bool,
}

pub struct Subgraph<'a> {
    pub name: Option<String>,
    pub tensors: Vec<Tensor<'a>>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub operators: Vec<Operator<'a>>,
}

pub struct Tensor<'a> {
    pub(super) table: Table<'a>,
    pub kind: Type,
    /// With `None` for a dynamic dimension.
    pub shape: Vec<Option<i64>>,
    /// If not, its shape is empty.
    pub has_rank: bool,
    pub buffer: usize,
    pub is_constant: bool,
    pub is_variable: bool,
    /// Whether it is compressed, kept in another file, or quantized in an unknown way.
    pub is_stored_specially: bool,
    pub is_sparse: bool,
    pub is_in_blocks: bool,
    /// Whether its scales are as many as the channels that they are for.
    pub scales_fit: bool,
    /// How many scales it has, and the first with its zero point.
    pub scales: usize,
    pub first_scale: Option<(f32, i64)>,
    /// Where the offline memory plan puts it.
    pub arena_offset: Option<u32>,
}

impl Tensor<'_> {
    pub fn name(&self) -> Result<String> {
        Ok(self.table.string(schema::Tensor::VT_NAME)?.unwrap_or_default())
    }

    pub fn is_quantized(&self) -> bool {
        let is_integer = self.kind.dtype().is_integer() || (1..8).contains(&self.kind.bits());
        // Old converters give plain integers a scale of 0.
        is_integer && (self.scales > 1 || self.first_scale.is_some_and(|(scale, _)| scale != 0.0))
    }
}

pub struct Operator<'a> {
    pub(super) table: Table<'a>,
    pub code: usize,
    /// With `None` for an operand that is left out.
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    /// They hold no data, only the scales for values inside the kernel.
    pub intermediates: Vec<usize>,
}

pub struct SignatureDef {
    pub key: String,
    pub subgraph: usize,
    pub inputs: Vec<(String, usize)>,
    pub outputs: Vec<(String, usize)>,
}

pub fn has_identifier(pages: &Pages) -> bool {
    pages.text(4, 4).is_ok_and(|text| text == MODEL_IDENTIFIER)
}

pub fn read(pages: &Pages) -> Result<Model<'_>> {
    use schema::Model as M;
    ensure!(pages.length > 0, Corrupt, "it is empty");
    if pages.text(0, pages.length.min(64))?.starts_with("version https://git-lfs") {
        let error = error!(Corrupt, "it is a Git LFS pointer, not the file itself");
        return Err(error.with_help("run `git lfs pull` in its repository"));
    }
    ensure!(
        has_identifier(pages),
        Corrupt,
        "it is not a .tflite file, which has `{MODEL_IDENTIFIER}` in bytes 4 to 7"
    );
    let root = pages.table(0)?;
    let version = root.get::<u32>(M::VT_VERSION)?;
    ensure!(version == 3, UnsupportedFormat, "it has version {version} of the format, not 3");
    let codes = root.each(M::VT_OPERATOR_CODES, "operator code", code)?;
    let mut buffers = root.each(M::VT_BUFFERS, "buffer", |table| buffer(pages, table))?;
    // Buffer 0 stands for none, also in a file that has no buffers.
    buffers.resize(buffers.len().max(1), Buffer::default());
    let metadata = root.each(M::VT_METADATA, "metadata entry", |entry| {
        let index = entry.get::<u32>(schema::Metadata::VT_BUFFER)?;
        let name = entry.string(schema::Metadata::VT_NAME)?.unwrap_or_default();
        Ok((name, buffers[checked(index.into(), buffers.len(), "buffer")?]))
    })?;
    let is_compressed = metadata.iter().any(|(name, _)| name == COMPRESSION_ENTRY);
    let mut subgraphs = root.each(M::VT_SUBGRAPHS, "subgraph", |table| {
        let tensors = table.each(schema::SubGraph::VT_TENSORS, "tensor", |table| {
            tensor(table, &buffers, is_compressed)
        })?;
        subgraph(table, tensors, codes.len())
    })?;
    ensure!(!subgraphs.is_empty(), Corrupt, "it has no subgraph");
    // Old converters mark no tensor as ranked, and do not tell a scalar from a tensor of unknown rank.
    let marks_ranks = subgraphs.iter().flat_map(|graph| &graph.tensors).any(|x| x.has_rank);
    for tensor in subgraphs.iter_mut().flat_map(|graph| &mut graph.tensors) {
        tensor.has_rank |= !marks_ranks || tensor.is_constant || !tensor.shape.is_empty();
    }
    for (_, plan) in metadata.iter().filter(|(name, _)| name == schema::MEMORY_PLAN_ENTRY).take(1) {
        // Three words come before the offsets, of which -1 leaves a tensor to the runtime.
        let words = (3..plan.size / 4).map(|word| plan.start + 4 * word);
        for (tensor, at) in subgraphs.iter_mut().flat_map(|graph| &mut graph.tensors).zip(words) {
            tensor.arena_offset = pages.scalar::<i32>(at)?.try_into().ok();
        }
    }
    let signatures = root.each(M::VT_SIGNATURE_DEFS, "signature", |t| signature(t, &subgraphs))?;
    let description = root.string(M::VT_DESCRIPTION)?;
    Ok(Model { pages, description, codes, buffers, subgraphs, signatures, metadata })
}

pub(super) fn checked(index: i64, count: usize, kind: &str) -> Result<usize> {
    let found = usize::try_from(index).ok().filter(|&index| index < count);
    found.ok_or_else(|| error!(Corrupt, "it refers to {kind} {index}, and there are {count}"))
}

fn code(table: Table) -> Result<Code> {
    use schema::OperatorCode as C;
    // Old files have only the narrow field, and in new ones it stops at 127.
    let narrow = table.get::<i8>(C::VT_DEPRECATED_BUILTIN_CODE)?;
    let builtin = B(table.get::<i32>(C::VT_BUILTIN_CODE)?.max(narrow.into()));
    let custom = if builtin == B::CUSTOM { table.string(C::VT_CUSTOM_CODE)? } else { None };
    let name = custom.unwrap_or_else(|| builtins::name(builtin));
    Ok(Code { builtin, name, version: table.optional(C::VT_VERSION)?.unwrap_or(1) })
}

fn buffer(pages: &Pages, table: Table) -> Result<Buffer> {
    let offset = table.get::<u64>(schema::Buffer::VT_OFFSET)?;
    let is_by_offset = offset > 1;
    let (start, size) = match is_by_offset {
        true => (offset, table.get(schema::Buffer::VT_SIZE)?),
        false => table.extent(schema::Buffer::VT_DATA, 1)?,
    };
    pages.check_range(start, size)?;
    Ok(Buffer { start, size, is_by_offset })
}

fn sizes(table: Table, field: u16) -> Result<Vec<Option<i64>>> {
    let sizes = table.scalars::<i32>(field)?;
    ensure!(sizes.len() <= MAX_RANK, Corrupt, "it has {} dimensions", sizes.len());
    sizes.map(|size| Ok(Some(size?.into()).filter(|&size| size >= 0))).collect()
}

fn tensor<'a>(table: Table<'a>, buffers: &[Buffer], is_compressed: bool) -> Result<Tensor<'a>> {
    use schema::{QuantizationDetails as D, QuantizationParameters as Q, Tensor as T};
    let kind = Type(table.get(T::VT_TYPE_)?);
    let (declared, signature) = (sizes(table, T::VT_SHAPE)?, sizes(table, T::VT_SHAPE_SIGNATURE)?);
    let buffer = checked(table.get::<u32>(T::VT_BUFFER)?.into(), buffers.len(), "buffer")?;
    let size = if buffer == 0 { 0 } else { buffers[buffer].size };

    let (mut scales, mut first_scale, mut details) = (0, None, D::NONE);
    let mut axis = 0;
    if let Some(quantization) = table.table(T::VT_QUANTIZATION)? {
        axis = quantization.get::<i32>(Q::VT_QUANTIZED_DIMENSION)? as usize;
        let mut all = quantization.scalars::<f32>(Q::VT_SCALE)?;
        let zero_point = quantization.scalars::<i64>(Q::VT_ZERO_POINT)?.next().transpose()?;
        scales = all.len();
        first_scale = all.next().transpose()?.map(|scale| (scale, zero_point.unwrap_or(0)));
        details = D(quantization.get(Q::VT_DETAILS_TYPE)?);
    }

    let has_channels = |&size| scales == 1 || size == Some(scales as i64);
    let scales_fit =
        scales == 0 || declared.is_empty() || declared.get(axis).is_some_and(has_channels);
    let is_elsewhere = table.get::<u32>(T::VT_EXTERNAL_BUFFER)? != 0;
    // The shape of a scalar needs no data to be a constant.
    let is_empty_list = declared == [Some(0)] && kind.dtype() == DType::I32;
    let is_sparse = table.has(T::VT_SPARSITY)?;
    let bits = declared.iter().flatten().fold(kind.bits(), |all, &n| all.saturating_mul(n as u64));
    let is_short = size > 0 && size < bits.div_ceil(8);
    ensure!(
        !is_short || is_sparse || is_compressed,
        Corrupt,
        "its shape needs {} bytes, and its buffer has {size}",
        bits.div_ceil(8)
    );
    Ok(Tensor {
        table,
        kind,
        shape: if signature.is_empty() { declared } else { signature },
        has_rank: table.get::<u8>(T::VT_HAS_RANK)? != 0,
        buffer,
        is_constant: size > 0 || is_elsewhere || is_empty_list,
        is_variable: table.get::<u8>(T::VT_IS_VARIABLE)? != 0,
        is_stored_specially: is_short && !is_sparse
            || is_elsewhere
            || ![D::NONE, D::BlockwiseQuantization].contains(&details),
        is_sparse,
        is_in_blocks: details == D::BlockwiseQuantization,
        scales,
        scales_fit,
        first_scale,
        arena_offset: None,
    })
}

fn subgraph<'a>(table: Table<'a>, tensors: Vec<Tensor<'a>>, codes: usize) -> Result<Subgraph<'a>> {
    use schema::{Operator as O, SubGraph as S};
    let optional = |table: Table, field| -> Result<Vec<Option<usize>>> {
        let tensor =
            |index: i32| (index != -1).then(|| checked(index.into(), tensors.len(), "tensor"));
        table.scalars(field)?.map(|index| tensor(index?).transpose()).collect()
    };
    let present =
        |table, field| optional(table, field).map(|all| all.into_iter().flatten().collect());
    let operators = table.each(S::VT_OPERATORS, "operator", |operator| {
        Ok(Operator {
            table: operator,
            code: checked(operator.get::<u32>(O::VT_OPCODE_INDEX)?.into(), codes, "operator code")?,
            inputs: optional(operator, O::VT_INPUTS)?,
            outputs: present(operator, O::VT_OUTPUTS)?,
            intermediates: present(operator, O::VT_INTERMEDIATES)?,
        })
    })?;
    let (inputs, outputs) = (present(table, S::VT_INPUTS)?, present(table, S::VT_OUTPUTS)?);
    Ok(Subgraph { name: table.string(S::VT_NAME)?, tensors, inputs, outputs, operators })
}

fn signature(table: Table, subgraphs: &[Subgraph]) -> Result<SignatureDef> {
    use schema::{SignatureDef as S, TensorMap as M};
    let subgraph =
        checked(table.get::<u32>(S::VT_SUBGRAPH_INDEX)?.into(), subgraphs.len(), "subgraph")?;
    let end = |end: Table| {
        let index = end.get::<u32>(M::VT_TENSOR_INDEX)?;
        let tensor = checked(index.into(), subgraphs[subgraph].tensors.len(), "tensor")?;
        Ok((end.string(M::VT_NAME)?.unwrap_or_default(), tensor))
    };
    Ok(SignatureDef {
        key: table.string(S::VT_SIGNATURE_KEY)?.unwrap_or_default(),
        subgraph,
        inputs: table.each(S::VT_INPUTS, "input", end)?,
        outputs: table.each(S::VT_OUTPUTS, "output", end)?,
    })
}
