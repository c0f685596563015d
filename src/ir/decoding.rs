//! An operator of a `.tflite` file, as [`Operator::decode`](super::Operator::decode) sees it.
//!
//! It notes which options a decoder has looked at. An operator with any other is not decoded, so an
//! option that is not understood is never dropped.

use std::cell::Cell;

use super::{DType, Fact, Graph, Operands, QuantParams, Subgraph, Union, dtype_of};
use crate::support::schema::{BuiltinOperator, TensorType};

/// An operator's options, whose fields are named by the `VT_` constants of the generated bindings.
/// The reader keeps any damage that it meets here, and reports it afterwards.
pub trait OptionTable {
    /// `None` if the operator has no options.
    fn kind(&self) -> Option<Union>;

    /// The fields that are set.
    fn fields(&self) -> &[u16];

    /// The eight bytes from the start of a field that is set.
    fn scalar(&self, field: u16) -> [u8; 8];

    /// The bytes of a string, or of a vector whose elements have this size.
    fn vector(&self, field: u16, element_size: usize) -> Vec<u8>;

    fn subgraph(&self, index: i32) -> Option<Graph>;
}

pub struct Encoded<'a> {
    pub code: BuiltinOperator,
    /// The name and the options of a custom operator.
    pub custom: Option<(&'a str, &'a [u8])>,
    /// The operands and the results as the file declares them. Any may be missing.
    pub x: Operands<'a, Fact>,
    pub y: Operands<'a, Fact>,
    /// The only one of the operator's intermediate tensors whose parameters change a result.
    pub last_intermediate: Option<QuantParams>,
    table: &'a dyn OptionTable,
    /// One bit for each field that has been looked at.
    seen: Cell<u64>,
}

impl<'a> Encoded<'a> {
    pub fn new(
        code: BuiltinOperator,
        custom: Option<(&'a str, &'a [u8])>,
        [x, y]: [Operands<'a, Fact>; 2],
        last_intermediate: Option<QuantParams>,
        table: &'a dyn OptionTable,
    ) -> Self {
        Self { code, custom, x, y, last_intermediate, table, seen: Cell::new(0) }
    }

    /// The operator as `decode` gives it, if that accounts for each option.
    pub fn read<T>(&self, decode: fn(&Self) -> Option<T>) -> Option<T> {
        self.seen.set(0);
        let is_seen = |&field: &u16| self.seen.get() & bit(field) != 0;
        decode(self).filter(|_| self.table.fields().iter().all(is_seen))
    }

    pub fn is(&self, code: BuiltinOperator) -> Option<()> {
        (self.code == code).then_some(())
    }

    pub fn custom_options(&self, name: &str) -> Option<&'a [u8]> {
        self.custom.filter(|&(own, _)| own == name).map(|(_, options)| options)
    }

    /// Accepts any value in these fields.
    pub fn skip(&self, kind: Union, fields: &[u16]) {
        fields.iter().for_each(|&field| _ = self.is_set(kind, field));
    }

    /// Without a table of this kind, the runtime takes 0 for each option, whatever its `default`.
    pub fn option<T: Field>(&self, kind: Union, field: u16, default: i64) -> Option<T> {
        T::from_bytes(match self.is_set(kind, field) {
            Some(true) => self.table.scalar(field),
            Some(false) => default.to_le_bytes(),
            None => [0; 8],
        })
    }

    pub fn vector(&self, kind: Union, field: u16, element_size: usize) -> Vec<u8> {
        match self.is_set(kind, field) {
            Some(true) => self.table.vector(field, element_size),
            _ => Vec::new(),
        }
    }

    pub fn subgraph(&self, index: i32) -> Option<Subgraph> {
        self.table.subgraph(index).map(Subgraph::from)
    }

    fn is_set(&self, kind: Union, field: u16) -> Option<bool> {
        (self.table.kind()? == kind).then(|| {
            self.seen.set(self.seen.get() | bit(field));
            self.table.fields().contains(&field)
        })
    }
}

fn bit(field: u16) -> u64 {
    1u64.checked_shl(u32::from(field / 2)).unwrap_or(0)
}

/// The type of an option.
pub trait Field: Sized {
    /// `None` for a value that has no meaning here.
    fn from_bytes(bytes: [u8; 8]) -> Option<Self>;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Field for $type {
            fn from_bytes(bytes: [u8; 8]) -> Option<Self> {
                bytes.first_chunk().copied().map(Self::from_le_bytes)
            }
        }
    )*};
}
numbers!(u8, i32, i64, f32);

impl Field for bool {
    fn from_bytes(bytes: [u8; 8]) -> Option<Self> {
        Some(bytes[0] != 0)
    }
}

impl Field for DType {
    fn from_bytes(bytes: [u8; 8]) -> Option<Self> {
        Some(dtype_of(TensorType(bytes[0] as i8))).filter(|&dtype| dtype != Self::Unknown)
    }
}

/// An axis that may count from the back of a tensor of this `rank`.
pub fn from_front(axis: i32, rank: Option<usize>) -> Option<usize> {
    usize::try_from(axis).ok().or_else(|| rank?.checked_add_signed(axis as isize))
}

/// `option!(from, Table::VT_FIELD)` is the value of an option, or leaves the decoder. A default other
/// than 0 comes last.
macro_rules! option {
    ($from:expr, $table:ident::$field:ident) => {
        $crate::ir::option!($from, $table::$field, 0)
    };
    ($from:expr, $table:ident::$field:ident, $default:expr) => {
        $from.option(
            $crate::ir::Union::First($crate::support::schema::BuiltinOptions::$table),
            $crate::support::schema::$table::$field,
            $default,
        )?
    };
}

/// `vector!(from, Table::VT_FIELD, element_size)` is the bytes of an option that is a vector or a string.
macro_rules! vector {
    ($from:expr, $table:ident::$field:ident, $size:expr) => {
        $from.vector(
            $crate::ir::Union::First($crate::support::schema::BuiltinOptions::$table),
            $crate::support::schema::$table::$field,
            $size,
        )
    };
}

/// `no_effect!(from, Table: VT_FIELD, ..)` accepts options that repeat what the tensors say, or that
/// only choose how a kernel rounds. `encode` works them out anew.
macro_rules! no_effect {
    ($from:expr, $table:ident: $($field:ident),+) => {
        $from.skip(
            $crate::ir::Union::First($crate::support::schema::BuiltinOptions::$table),
            &[$($crate::support::schema::$table::$field),+],
        )
    };
}

pub(crate) use {no_effect, option, vector};
