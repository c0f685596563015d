//! How an operator stands in a `.tflite` file.

use super::{Builtin, Encoding, Table, Version};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator;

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
/// `|sink|`, the values may use the [`Sink`](super::Sink).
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
