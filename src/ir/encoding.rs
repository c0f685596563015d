//! How an operator stands in a `.tflite` file.

use std::sync::Arc;

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};

use super::{DType, Graph, QuantParams};
use crate::support::diagnostic::{Result, bail};
use crate::support::schema::{BuiltinOperator, BuiltinOptions, BuiltinOptions2, TensorType};

/// An operator's version, and the TensorFlow Lite release that first had it. They agree with
/// `op_version.cc` and `runtime_version.cc` in LiteRT.
pub type Version = (i32, &'static str);

pub const FIRST_RELEASE: Version = (1, "1.5.0");

pub enum Encoding<'a> {
    Builtin(Builtin<'a>),
    Custom {
        name: &'a str,
        options: Vec<u8>,
        /// Where an app gets the kernel, or `None` if stock LiteRT has it.
        source: Option<&'a str>,
    },
    /// Its result is a tensor that no operator writes.
    TensorOnly,
    /// Legalization replaces it with others.
    Virtual,
}

pub struct Builtin<'a> {
    pub code: BuiltinOperator,
    pub version: Version,
    pub options: Option<Table<'a>>,
    /// Empty tensors that tell the kernel the quantizations of what it computes inside.
    pub intermediates: Vec<QuantParams>,
}

/// Writes a table of options.
pub type Table<'a> =
    Box<dyn FnOnce(&mut dyn Sink<'a>) -> Result<(Union, WIPOffset<UnionWIPOffset>)> + 'a>;

/// The kind of a table of options, in one of the schema's two unions.
#[derive(Clone, Copy, PartialEq)]
pub enum Union {
    First(BuiltinOptions),
    Second(BuiltinOptions2),
}

/// The file that is being written.
pub trait Sink<'a> {
    fn builder(&mut self) -> &mut FlatBufferBuilder<'static>;

    /// Fails unless `extra` more bytes fit the flatbuffer.
    fn reserve(&self, extra: usize) -> Result<()>;

    /// The index that `graph` will have.
    fn add_subgraph(&mut self, graph: &'a Graph, role: &'static str) -> i32;

    fn table_id(&mut self, name: &Arc<str>) -> i32;
}

impl<'a> Encoding<'a> {
    pub fn builtin(
        code: BuiltinOperator,
        version: Version,
        options: Option<Table<'a>>,
    ) -> Result<Self> {
        Ok(Self::Builtin(Builtin { code, version, options, intermediates: Vec::new() }))
    }
}

/// `options!(Name NameArgs { field: value })` is a [`Table`]. Other fields have their defaults. After
/// `|sink|`, the values may use the [`Sink`].
macro_rules! options {
    ($table:ident $args:ident $fields:tt) => {
        $crate::ir::options!(|sink| $table $args $fields)
    };
    (|$sink:ident| $table:ident $args:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let table: $crate::ir::Table = Box::new(move |$sink| {
            #[allow(clippy::needless_update)]
            let args = $crate::support::schema::$args { $($field $(: $value)?,)* ..Default::default() };
            let table = $crate::support::schema::$table::create($sink.builder(), &args);
            Ok(($crate::ir::Union::First($crate::support::schema::BuiltinOptions::$table), table.as_union_value()))
        });
        Some(table)
    }};
}
pub(crate) use options;

const TYPES: &[(DType, TensorType)] = &[
    (DType::F16, TensorType::FLOAT16),
    (DType::BF16, TensorType::BFLOAT16),
    (DType::F32, TensorType::FLOAT32),
    (DType::F64, TensorType::FLOAT64),
    (DType::I8, TensorType::INT8),
    (DType::I16, TensorType::INT16),
    (DType::I32, TensorType::INT32),
    (DType::I64, TensorType::INT64),
    (DType::U8, TensorType::UINT8),
    (DType::U16, TensorType::UINT16),
    (DType::U32, TensorType::UINT32),
    (DType::U64, TensorType::UINT64),
    (DType::Bool, TensorType::BOOL),
    (DType::String, TensorType::STRING),
    (DType::C64, TensorType::COMPLEX64),
    (DType::C128, TensorType::COMPLEX128),
    (DType::Resource, TensorType::RESOURCE),
    (DType::Variant, TensorType::VARIANT),
];

pub fn tensor_type(dtype: DType) -> Result<TensorType> {
    match TYPES.iter().find(|&&(own, _)| own == dtype) {
        Some(&(_, kind)) => Ok(kind),
        None => bail!(UnsupportedUse, "a tensor has a type that .tflite lacks"),
    }
}

/// The inverse of [`tensor_type`].
pub fn dtype_of(kind: TensorType) -> DType {
    TYPES.iter().find(|&&(_, own)| own == kind).map_or(DType::Unknown, |&(dtype, _)| dtype)
}
