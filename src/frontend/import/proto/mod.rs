//! TensorFlow's protobuf messages, and their conversion to the IR's attributes and tensors.

mod attrs;
mod tensor;
mod text;
mod tokens;

use bytes::Bytes;
use prost::Message;

pub use attrs::{attr, attrs, find_attr};
pub use tensor::{dtype, fixed_shape, shape, split_strings, tensor};
pub use text::{first_field, from_text};

use crate::ir::DType;
use crate::support::diagnostic::{Result, error};

/// What the text format needs to know of a message.
pub struct Declaration {
    name: &'static str,
    fields: &'static [Field],
}

struct Field {
    name: &'static str,
    number: u32,
    kind: Kind,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Integer { min: i128, max: i128 },
    Bool,
    Float,
    Double,
    Bytes,
    Message(fn() -> &'static Declaration),
}

impl Kind {
    fn declaration(self) -> Option<&'static Declaration> {
        if let Self::Message(declaration) = self { Some(declaration()) } else { None }
    }
}

pub trait Declared {
    const KIND: Kind;
}

macro_rules! scalars {
    ($($type:ty => $kind:expr,)+) => {$(
        impl Declared for $type {
            const KIND: Kind = $kind;
        }
    )+};
}

scalars! {
    i32 => Kind::Integer { min: i32::MIN as i128, max: i32::MAX as i128 },
    i64 => Kind::Integer { min: i64::MIN as i128, max: i64::MAX as i128 },
    u32 => Kind::Integer { min: 0, max: u32::MAX as i128 },
    u64 => Kind::Integer { min: 0, max: u64::MAX as i128 },
    bool => Kind::Bool,
    f32 => Kind::Float,
    f64 => Kind::Double,
    String => Kind::Bytes,
    Bytes => Kind::Bytes,
}

impl<T: Declared> Declared for Vec<T> {
    const KIND: Kind = T::KIND;
}

impl<T: Declared> Declared for Option<T> {
    const KIND: Kind = T::KIND;
}

/// Declares each message once, for both the binary and the text format.
macro_rules! messages {
    (@kind $type:ty) => { <$type>::KIND };
    (@kind $type:ty, $undecoded:ty) => { <$undecoded>::KIND };
    ($($message:ident {
        $($number:tt $field:ident: $type:ty [$($prost:tt)+] $(as $undecoded:ty)?;)+
    })+) => {$(
        #[derive(Clone, Message)]
        pub struct $message {
            $(#[prost($($prost)+, tag = $number)] pub $field: $type,)+
        }

        impl Declared for $message {
            const KIND: Kind = Kind::Message(|| {
                const FIELDS: &[Field] = &[$(Field {
                    name: stringify!($field),
                    number: $number,
                    kind: messages!(@kind $type $(, $undecoded)?),
                }),+];
                &Declaration { name: stringify!($message), fields: FIELDS }
            });
        }
    )+};
}

include!("../../../../schema/tensorflow.rs");

/// Decodes without copying: fields of bytes share the memory of `bytes`.
pub fn decode<M: Message + Default>(bytes: &Bytes) -> Result<M> {
    M::decode(bytes.clone()).map_err(|cause| {
        // prost lists the fields that lead to the fault, and then names the fault.
        let cause = cause.to_string();
        let cause = match cause.rsplit(": ").next().unwrap_or_default() {
            "buffer underflow" => "a field runs past the end of the data",
            _ => cause.trim_start_matches("failed to decode Protobuf message: "),
        };
        error!(Corrupt, "the protobuf is truncated or damaged ({cause})")
    })
}

/// Takes one variable-length integer off the front of `bytes`.
pub fn varint(bytes: &mut &[u8]) -> Result<usize> {
    prost::decode_length_delimiter(bytes).map_err(|_| error!(Corrupt, "a length is cut off"))
}
