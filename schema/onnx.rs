// The parts of ONNX's protobuf messages that the reader uses. `messages!` is defined in
// src/frontend/import/onnx/proto.rs. Each field gives its number, its name, its Rust type and how prost
// decodes it. tests/frontend/test_onnx.py holds names and numbers against ONNX's.

messages! {
    ModelProto {
        7 graph: Option<GraphProto> [message, optional];
        8 opset_import: Vec<OperatorSetIdProto> [message, repeated];
        25 functions: Vec<FunctionProto> [message, repeated];
    }
    OperatorSetIdProto {
        1 domain: String [string];
        2 version: i64 [int64];
    }
    FunctionProto {
        1 name: String [string];
        4 input: Vec<String> [string, repeated];
        5 output: Vec<String> [string, repeated];
        7 node: Vec<NodeProto> [message, repeated];
        9 opset_import: Vec<OperatorSetIdProto> [message, repeated];
        10 domain: String [string];
        11 attribute_proto: Vec<AttributeProto> [message, repeated];
        13 overload: String [string];
    }
    GraphProto {
        1 node: Vec<NodeProto> [message, repeated];
        5 initializer: Vec<TensorProto> [message, repeated];
        11 input: Vec<ValueInfoProto> [message, repeated];
        12 output: Vec<ValueInfoProto> [message, repeated];
        13 value_info: Vec<ValueInfoProto> [message, repeated];
        15 sparse_initializer: Vec<Bytes> [bytes = "bytes", repeated];
    }
    NodeProto {
        1 input: Vec<String> [string, repeated];
        2 output: Vec<String> [string, repeated];
        4 op_type: String [string];
        5 attribute: Vec<AttributeProto> [message, repeated];
        7 domain: String [string];
        8 overload: String [string];
    }
    AttributeProto {
        1 name: String [string];
        2 f: f32 [float];
        3 i: i64 [int64];
        4 s: Bytes [bytes = "bytes"];
        5 t: Option<TensorProto> [message, optional];
        6 g: Option<GraphProto> [message, optional];
        7 floats: Vec<f32> [float, repeated];
        8 ints: Vec<i64> [int64, repeated];
        9 strings: Vec<Bytes> [bytes = "bytes", repeated];
        20 r#type: i32 [int32];
        21 ref_attr_name: String [string];
    }
    TensorProto {
        1 dims: Vec<i64> [int64, repeated];
        2 data_type: i32 [int32];
        4 float_data: Vec<f32> [float, repeated];
        5 int32_data: Vec<i32> [int32, repeated];
        6 string_data: Vec<Bytes> [bytes = "bytes", repeated];
        7 int64_data: Vec<i64> [int64, repeated];
        8 name: String [string];
        9 raw_data: Option<Bytes> [bytes = "bytes", optional];
        10 double_data: Vec<f64> [double, repeated];
        11 uint64_data: Vec<u64> [uint64, repeated];
        13 external_data: Vec<StringStringEntryProto> [message, repeated];
        14 data_location: i32 [int32];
    }
    StringStringEntryProto {
        1 key: String [string];
        2 value: String [string];
    }
    ValueInfoProto {
        1 name: String [string];
        2 r#type: Option<TypeProto> [message, optional];
    }
    TypeProto {
        1 tensor_type: Option<Tensor> [message, optional];
    }
    Tensor {
        1 elem_type: i32 [int32];
        2 shape: Option<TensorShapeProto> [message, optional];
    }
    TensorShapeProto {
        1 dim: Vec<Dimension> [message, repeated];
    }
    Dimension {
        1 dim_value: Option<i64> [int64, optional];
    }
}
