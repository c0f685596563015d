// The parts of TensorFlow's protobuf messages that the readers use. `messages!` is defined in
// src/import/proto/mod.rs. Each field gives its number, its name, its Rust type and how prost
// decodes it. `as Message` marks a message that stays undecoded until it is needed. A map is a list
// of entries. tests/test_tensorflow_schema.py holds names, numbers and types against TensorFlow's.

messages! {
    SavedModel {
        2 meta_graphs: Vec<Bytes> [bytes = "bytes", repeated] as MetaGraphDef;
    }
    MetaGraphDef {
        1 meta_info_def: Option<MetaInfoDef> [message, optional];
        2 graph_def: Bytes [bytes = "bytes"] as GraphDef;
        3 saver_def: Option<SaverDef> [message, optional];
        4 collection_def: Vec<CollectionDefEntry> [message, repeated];
        5 signature_def: Vec<SignatureDefEntry> [message, repeated];
        6 asset_file_def: Vec<AssetFileDef> [message, repeated];
        7 object_graph_def: Option<Bytes> [bytes = "bytes", optional] as SavedObjectGraph;
    }
    MetaInfoDef {
        2 stripped_op_list: Option<OpList> [message, optional];
        4 tags: Vec<String> [string, repeated];
    }
    SaverDef {
        3 restore_op_name: String [string];
    }
    CollectionDefEntry {
        1 key: String [string];
        2 value: Bytes [bytes = "bytes"] as CollectionDef;
    }
    CollectionDef {
        1 node_list: Option<NodeList> [message, optional];
        5 any_list: Option<AnyList> [message, optional];
    }
    NodeList {
        1 value: Vec<String> [string, repeated];
    }
    AnyList {
        1 value: Vec<Any> [message, repeated];
    }
    Any {
        2 value: Bytes [bytes = "bytes"];
    }
    SignatureDefEntry {
        1 key: String [string];
        2 value: Option<SignatureDef> [message, optional];
    }
    SignatureDef {
        1 inputs: Vec<TensorInfoEntry> [message, repeated];
        2 outputs: Vec<TensorInfoEntry> [message, repeated];
    }
    TensorInfoEntry {
        1 key: String [string];
        2 value: Option<TensorInfo> [message, optional];
    }
    TensorInfo {
        1 name: String [string];
        2 dtype: i32 [int32];
        3 tensor_shape: Option<TensorShapeProto> [message, optional];
    }
    AssetFileDef {
        1 tensor_info: Option<TensorInfo> [message, optional];
        2 filename: String [string];
    }

    SavedObjectGraph {
        1 nodes: Vec<Bytes> [bytes = "bytes", repeated] as SavedObject;
        2 concrete_functions: Vec<ConcreteFunctionEntry> [message, repeated];
    }
    ConcreteFunctionEntry {
        1 key: String [string];
        2 value: Bytes [bytes = "bytes"] as SavedConcreteFunction;
    }
    SavedConcreteFunction {
        2 bound_inputs: Vec<i32> [int32, repeated];
    }
    SavedObject {
        1 children: Vec<ObjectReference> [message, repeated];
        8 bare_concrete_function: Option<SavedBareConcreteFunction> [message, optional];
    }
    ObjectReference {
        1 node_id: i32 [int32];
        2 local_name: String [string];
    }
    SavedBareConcreteFunction {
        1 concrete_function_name: String [string];
    }
    TrackableObjectGraph {
        1 nodes: Vec<Bytes> [bytes = "bytes", repeated] as TrackableObject;
    }
    TrackableObject {
        2 attributes: Vec<SerializedTensor> [message, repeated];
    }
    SerializedTensor {
        1 name: String [string];
        3 checkpoint_key: String [string];
    }

    GraphDef {
        1 node: Vec<NodeDef> [message, repeated];
        2 library: Option<FunctionDefLibrary> [message, optional];
        4 versions: Option<VersionDef> [message, optional];
    }
    VersionDef {
        1 producer: i32 [int32];
    }
    NodeDef {
        1 name: String [string];
        2 op: String [string];
        3 input: Vec<String> [string, repeated];
        5 attr: Vec<AttrEntry> [message, repeated];
    }
    FunctionDefLibrary {
        1 function: Vec<Bytes> [bytes = "bytes", repeated] as FunctionDef;
    }
    FunctionDef {
        1 signature: Option<OpDef> [message, optional];
        3 node_def: Vec<NodeDef> [message, repeated];
        4 ret: Vec<RetEntry> [message, repeated];
        5 attr: Vec<AttrEntry> [message, repeated];
        6 control_ret: Vec<RetEntry> [message, repeated];
        7 arg_attr: Vec<ArgAttrEntry> [message, repeated];
    }
    RetEntry {
        1 key: String [string];
        2 value: String [string];
    }
    ArgAttrEntry {
        1 key: u32 [uint32];
        2 value: Option<ArgAttrs> [message, optional];
    }
    ArgAttrs {
        1 attr: Vec<AttrEntry> [message, repeated];
    }

    OpList {
        1 op: Vec<OpDef> [message, repeated];
    }
    OpDef {
        1 name: String [string];
        2 input_arg: Vec<ArgDef> [message, repeated];
        3 output_arg: Vec<ArgDef> [message, repeated];
        4 attr: Vec<AttrDef> [message, repeated];
    }
    ArgDef {
        1 name: String [string];
        3 r#type: i32 [int32];
        4 type_attr: String [string];
        5 number_attr: String [string];
        6 type_list_attr: String [string];
    }
    AttrDef {
        1 name: String [string];
        3 default_value: Option<Bytes> [bytes = "bytes", optional] as AttrValue;
    }

    AttrEntry {
        1 key: String [string];
        2 value: Bytes [bytes = "bytes"] as AttrValue;
    }
    AttrValue {
        1 list: Option<ListValue> [message, optional];
        2 s: Option<Bytes> [bytes = "bytes", optional];
        3 i: Option<i64> [int64, optional];
        4 f: Option<f32> [float, optional];
        5 b: Option<bool> [bool, optional];
        6 r#type: Option<i32> [int32, optional];
        7 shape: Option<TensorShapeProto> [message, optional];
        8 tensor: Option<Bytes> [bytes = "bytes", optional] as TensorProto;
        10 func: Option<NameAttrList> [message, optional];
    }
    ListValue {
        2 s: Vec<Bytes> [bytes = "bytes", repeated];
        3 i: Vec<i64> [int64, repeated];
        4 f: Vec<f32> [float, repeated];
        5 b: Vec<bool> [bool, repeated];
        6 r#type: Vec<i32> [int32, repeated];
        7 shape: Vec<TensorShapeProto> [message, repeated];
        8 tensor: Vec<Bytes> [bytes = "bytes", repeated] as TensorProto;
        9 func: Vec<NameAttrList> [message, repeated];
    }
    NameAttrList {
        1 name: String [string];
        2 attr: Vec<AttrEntry> [message, repeated];
    }

    TensorShapeProto {
        2 dim: Vec<Dim> [message, repeated];
        3 unknown_rank: bool [bool];
    }
    Dim {
        1 size: i64 [int64];
    }
    TensorProto {
        1 dtype: i32 [int32];
        2 tensor_shape: Option<TensorShapeProto> [message, optional];
        4 tensor_content: Bytes [bytes = "bytes"];
        5 float_val: Vec<f32> [float, repeated];
        6 double_val: Vec<f64> [double, repeated];
        7 int_val: Vec<i32> [int32, repeated];
        8 string_val: Vec<Bytes> [bytes = "bytes", repeated];
        9 scomplex_val: Vec<f32> [float, repeated];
        10 int64_val: Vec<i64> [int64, repeated];
        11 bool_val: Vec<bool> [bool, repeated];
        12 dcomplex_val: Vec<f64> [double, repeated];
        13 half_val: Vec<i32> [int32, repeated];
        16 uint32_val: Vec<u32> [uint32, repeated];
        17 uint64_val: Vec<u64> [uint64, repeated];
    }

    BundleHeaderProto {
        1 num_shards: i32 [int32];
        2 endianness: i32 [int32];
    }
    BundleEntryProto {
        1 dtype: i32 [int32];
        2 shape: Option<TensorShapeProto> [message, optional];
        3 shard_id: i32 [int32];
        4 offset: i64 [int64];
        5 size: i64 [int64];
        6 crc32c: u32 [fixed32];
        7 slices: Vec<TensorSliceProto> [message, repeated];
    }
    TensorSliceProto {
        1 extent: Vec<Extent> [message, repeated];
    }
    Extent {
        1 start: i64 [int64];
        2 length: Option<i64> [int64, optional];
    }
}

/// The other fields of the messages that make up a graph. In text, a name that is neither here nor
/// above is an error, because a misspelt field would change the model. Other messages skip any name.
const UNUSED_FIELDS: &[(&str, &[&str])] = &[
    ("GraphDef", &["version", "debug_info"]),
    ("NodeDef", &["device", "experimental_debug_info", "experimental_type"]),
    ("AttrEntry", &[]),
    ("AttrValue", &["placeholder"]),
    ("ListValue", &[]),
    ("NameAttrList", &[]),
    ("TensorShapeProto", &[]),
    ("Dim", &["name"]),
    ("TensorProto", &["version_number", "resource_handle_val", "variant_val", "float8_val"]),
];

/// The reference form of a type has this added to its number, and `_REF` to its name.
const REF_TYPE_OFFSET: i32 = 100;

/// The members of `DataType` that are converted.
const DATA_TYPES: &[(i32, &str, DType)] = &[
    (0, "DT_INVALID", DType::Unknown),
    (1, "DT_FLOAT", DType::F32),
    (2, "DT_DOUBLE", DType::F64),
    (3, "DT_INT32", DType::I32),
    (4, "DT_UINT8", DType::U8),
    (5, "DT_INT16", DType::I16),
    (6, "DT_INT8", DType::I8),
    (7, "DT_STRING", DType::String),
    (8, "DT_COMPLEX64", DType::C64),
    (9, "DT_INT64", DType::I64),
    (10, "DT_BOOL", DType::Bool),
    (14, "DT_BFLOAT16", DType::BF16),
    (17, "DT_UINT16", DType::U16),
    (18, "DT_COMPLEX128", DType::C128),
    (19, "DT_HALF", DType::F16),
    (20, "DT_RESOURCE", DType::Resource),
    (21, "DT_VARIANT", DType::Variant),
    (22, "DT_UINT32", DType::U32),
    (23, "DT_UINT64", DType::U64),
];
