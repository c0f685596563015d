//! ONNX's protobuf messages.

use bytes::Bytes;

macro_rules! messages {
    ($($message:ident { $($number:tt $field:ident: $type:ty [$($prost:tt)+];)+ })+) => {$(
        #[derive(Clone, prost::Message)]
        pub struct $message {
            $(#[prost($($prost)+, tag = $number)] pub $field: $type,)+
        }
    )+};
}

include!("../../../../schema/onnx.rs");
