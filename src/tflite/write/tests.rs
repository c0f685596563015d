use std::io::{Read, Seek};

use super::*;
use crate::ir::{DType, EntryPoint, Fact, Graph, Tensor};
use crate::support::diagnostic::Code;
use crate::support::schema;

/// A program that returns these constants.
fn program(constants: &[Tensor]) -> Program {
    let mut graph = Graph::default();
    graph.outputs = constants.iter().map(|x| graph.add_value(Fact::constant(x.clone()))).collect();
    let outputs = (0..constants.len()).map(|index| format!("y{index}")).collect();
    let entry = EntryPoint { key: "main".into(), aliases: vec![], inputs: vec![], outputs, graph };
    Program { entries: vec![entry], initializer: None }
}

/// Some that share a write, and some that take several.
fn constants() -> Vec<Tensor> {
    let transposed = |shape: [i64; 2]| {
        let counting = Tensor::from_ints(DType::I32, &shape, 0..shape[0] * shape[1]).unwrap();
        counting.transpose(&[1, 0]).unwrap()
    };
    [[1, 3], [700, 801], [5, 7], [300, 301], [600, 601]].map(transposed).into()
}

fn written(plan: &Plan) -> Vec<u8> {
    let mut bytes = Vec::new();
    plan.write_to(&mut bytes, &|_| {}).unwrap();
    assert_eq!(bytes.len() as u64, plan.size());
    bytes
}

#[test]
fn buffers_hold_their_constants_inside_or_behind_the_flatbuffer() {
    let constants = constants();
    for max_flatbuffer in [buffers::MAX_FLATBUFFER, 0] {
        let bytes = written(&root::plan(&program(&constants), None, max_flatbuffer).unwrap());
        let model = schema::root_as_model(&bytes).unwrap();
        let mut entries = model.metadata().unwrap().iter();
        let location = entries.find(|entry| entry.name() == Some("buffer_location")).map(|entry| {
            let buffer = model.buffers().unwrap().get(entry.buffer() as usize);
            &bytes[buffer.offset() as usize..][..buffer.size() as usize]
        });
        assert_eq!(location, (max_flatbuffer == 0).then_some(&b"outside flatbuffers"[..]));
        let tensors = model.subgraphs().unwrap().get(0).tensors().unwrap();
        assert_eq!(tensors.len(), constants.len());
        for (tensor, constant) in tensors.iter().zip(&constants) {
            let buffer = model.buffers().unwrap().get(tensor.buffer() as usize);
            assert_eq!(buffer.data().is_none(), max_flatbuffer == 0);
            let external = &bytes[buffer.offset() as usize..][..buffer.size() as usize];
            let data = buffer.data().map_or(external, |data| data.bytes());
            assert!(data == constant.bytes().unwrap());
            assert_eq!((data.as_ptr().addr() - bytes.as_ptr().addr()) % 16, 0);
        }
    }
}

#[test]
fn a_file_gets_the_same_bytes_as_a_stream() {
    let plan = Plan::new(&program(&constants()), None).unwrap();
    let (mut file, mut bytes) = (tempfile::tempfile().unwrap(), Vec::new());
    let reported = std::sync::Mutex::new(Vec::new());
    plan.write_to_file(&file, &|done| reported.lock().unwrap().push(done)).unwrap();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    assert!(bytes == written(&plan));
    let reported = reported.into_inner().unwrap();
    assert!(reported.is_sorted() && reported.last() == Some(&plan.size()));
}

#[test]
fn a_full_sink_is_an_io_error() {
    let plan = Plan::new(&program(&constants()), None).unwrap();
    let mut sink = &mut [0; 4096][..];
    assert_eq!(plan.write_to(&mut sink, &|_| {}).unwrap_err().code(), Code::Io);
}

#[test]
fn splats_cannot_fill_the_disk() {
    let splat = |rows| Tensor::zeros(DType::F32, &[rows, 1 << 14]).unwrap();
    assert!(Plan::new(&program(&[splat(1 << 14), splat(1 << 14)]), None).unwrap().size() < 5 << 28);
    let refused = Plan::new(&program(&[splat(1 << 14), splat(3 << 13)]), None);
    assert_eq!(refused.err().map(|error| error.code()), Some(Code::Limit));
}
