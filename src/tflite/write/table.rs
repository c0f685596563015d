//! A short way to write the tables of the schema.

/// `table!(builder, Name NameArgs { field: value })` writes a table. Other fields are defaults.
macro_rules! table {
    ($fbb:expr, $table:ident $args:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        #[allow(clippy::needless_update)]
        let args = $crate::support::schema::$args { $($field $(: $value)?,)* ..Default::default() };
        $crate::support::schema::$table::create($fbb, &args)
    }};
}
pub(super) use table;
