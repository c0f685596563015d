//! Types, shapes and constants.

use std::collections::HashMap;
use std::sync::Arc;

use super::proto::{GraphProto, TensorProto, ValueInfoProto};
use crate::frontend::import::{files, skim};
use crate::frontend::lower::onnx::dtype;
use crate::ir::tensor::Stored;
use crate::ir::{DType, Dim, Fact, Tensor, check_shape, shape_of};
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::location::Location;

/// `TensorProto.data_location` for a tensor in another file.
const EXTERNAL: i32 = 1;

/// What the graph declares of its own tensors.
pub fn collect_facts<'a>(graph: &'a GraphProto, facts: &mut HashMap<&'a str, Fact>) -> Result<()> {
    for info in graph.value_info.iter().chain(&graph.output).chain(&graph.input) {
        facts.insert(&info.name, fact(info)?);
    }
    Ok(())
}

/// Sizes of one name get no common symbol, because ONNX Runtime lets them differ and exporters mislabel them.
fn fact(info: &ValueInfoProto) -> Result<Fact> {
    let Some(tensor) = info.r#type.as_ref().and_then(|it| it.tensor_type.as_ref()) else {
        return Ok(Fact::unranked(DType::Variant));
    };
    let sizes = tensor
        .shape
        .as_ref()
        .map(|shape| shape.dim.iter().map(|dim| dim.dim_value.filter(|&size| size >= 0)));
    let shape = sizes.map(|sizes| Vec::from_iter(sizes.map(Dim::from)));
    check_shape(shape.as_deref().unwrap_or_default())?;
    Ok(Fact { shape, ..Fact::unranked(dtype(tensor.elem_type.into())) })
}

/// The files that hold a model's weights.
pub struct Weights<'a> {
    model: &'a Location,
    /// Each with its length, by the name that the model gives it. That of its own file is `None`.
    files: HashMap<Option<&'a str>, (Arc<Location>, u64)>,
}

impl<'a> Weights<'a> {
    pub fn of(model: &'a Location) -> Self {
        Self { model, files: HashMap::new() }
    }

    /// `None` if no constant of its type is ever converted.
    pub fn tensor(&mut self, proto: &'a TensorProto) -> Result<Option<Tensor>> {
        let tensor = dtype(proto.data_type.into()).is_data().then(|| self.read(proto)).transpose();
        tensor.map_err(|error| error.within(format!("tensor `{}`", proto.name)))
    }

    fn read(&mut self, proto: &'a TensorProto) -> Result<Tensor> {
        let (dtype, shape) = (dtype(proto.data_type.into()), &proto.dims);
        check_shape(&shape_of(shape))?;
        let Some(width) = dtype.size() else {
            return Tensor::from_strings(shape, proto.string_data.clone());
        };
        let (name, offset, size) = match &proto.raw_data {
            _ if proto.data_location == EXTERNAL => {
                let entry = |key| {
                    proto
                        .external_data
                        .iter()
                        .find(|entry| entry.key == key)
                        .map(|entry| &*entry.value)
                };
                let number = |key| {
                    entry(key).map(|text| {
                        text.parse().map_err(|_| error!(Corrupt, "its {key} is no number"))
                    })
                };
                let size = number("length")
                    .unwrap_or(Ok(shape.iter().product::<i64>() as u64 * width as u64))?;
                (
                    Some(entry("location").unwrap_or_default()),
                    number("offset").unwrap_or(Ok(0))?,
                    size,
                )
            }
            Some(bytes) => match skim::place(bytes) {
                Some([offset, size]) => (None, offset, size),
                None => return Tensor::from_bytes(dtype, shape, bytes.clone()),
            },
            None => return Tensor::from_bytes(dtype, shape, listed(proto, dtype, width).into()),
        };
        let (file, length) = self.file(name)?;
        let fits = offset.checked_add(size).is_some_and(|end| end <= length);
        ensure!(fits, Corrupt, "it ends past the end of {}", file.display());
        Tensor::from_file(
            dtype,
            shape,
            Stored { file, offset, size, crc32c: None, key: (*proto.name).into() },
        )
    }

    fn file(&mut self, name: Option<&'a str>) -> Result<(Arc<Location>, u64)> {
        if let Some(known) = self.files.get(&name) {
            return Ok(known.clone());
        }
        let file =
            name.map_or_else(|| Ok(self.model.clone()), |name| files::beside(self.model, name))?;
        let length = files::checked_length(&file)?;
        Ok(self.files.entry(name).or_insert((Arc::new(file), length)).clone())
    }
}

/// The bytes of the values in the repeated field that `dtype` uses.
fn listed(proto: &TensorProto, dtype: DType, width: usize) -> Vec<u8> {
    match dtype {
        DType::F32 | DType::C64 => proto.float_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::F64 | DType::C128 => {
            proto.double_data.iter().flat_map(|x| x.to_le_bytes()).collect()
        }
        DType::I64 => proto.int64_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => {
            proto.uint64_data.iter().flat_map(|x| x.to_le_bytes().into_iter().take(width)).collect()
        }
        _ => {
            proto.int32_data.iter().flat_map(|x| x.to_le_bytes().into_iter().take(width)).collect()
        }
    }
}
