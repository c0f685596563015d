//! A sparse constant: the elements that are not 0, the column of each, and where each row starts among them.

use std::collections::HashMap;

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};

use super::buffers::Buffers;
use super::table::table;
use crate::ir::Tensor;
use crate::ir::tensor::index_bytes;
use crate::support::diagnostic::{Result, error};
use crate::support::schema::{self, DimensionType, SparseIndexVector};

type Fbb = FlatBufferBuilder<'static>;

/// The buffer of the elements, and their places.
pub type Stored = (u32, WIPOffset<schema::SparsityParameters<'static>>);

/// Those that have been written, by their fingerprints. Signatures share them.
#[derive(Default)]
pub struct SparseConstants(HashMap<u64, Vec<(Tensor, Stored)>>);

impl SparseConstants {
    pub fn add(
        &mut self,
        fbb: &mut Fbb,
        buffers: &mut Buffers,
        tensor: &Tensor,
        count: i64,
    ) -> Result<Stored> {
        let alike = self.0.entry(tensor.fingerprint()).or_default();
        for (earlier, stored) in
            alike.iter().filter(|(earlier, _)| earlier.shape() == tensor.shape())
        {
            if earlier.has_same_elements(tensor)? {
                return Ok(*stored);
            }
        }
        let stored = (buffers.add(&elements(tensor, count)?)?, places(fbb, tensor)?);
        alike.push((tensor.clone(), stored));
        Ok(stored)
    }
}

/// They are read again when the file is written.
fn elements(tensor: &Tensor, count: i64) -> Result<Tensor> {
    let packed =
        Tensor::computed(tensor.dtype(), &[count], vec![tensor.clone()], |dense, shape| {
            let mut bytes = Vec::new();
            dense[0].for_each_nonzero(|_, element| bytes.extend_from_slice(element))?;
            Tensor::from_bytes(dense[0].dtype(), shape, bytes.into())
        });
    packed?.ok_or_else(|| {
        error!(Limit, "{tensor:?} takes too many steps to compute to be stored sparse")
    })
}

fn places(
    fbb: &mut Fbb,
    tensor: &Tensor,
) -> Result<WIPOffset<schema::SparsityParameters<'static>>> {
    let (&width, leading) = tensor.shape().split_last().unwrap_or((&1, &[]));
    let (mut starts, mut columns) = (vec![0; (tensor.len() / width + 1) as usize], Vec::new());
    tensor.for_each_nonzero(|at, _| {
        starts[(at / width + 1) as usize] += 1;
        columns.push((at % width) as i32);
    })?;
    (1..starts.len()).for_each(|row| starts[row] += starts[row - 1]);
    let dense = |&size: &i64| table!(fbb, DimensionMetadata DimensionMetadataArgs { dense_size: size as i32 });
    let mut axes = Vec::from_iter(leading.iter().map(dense));
    let [(array_segments_type, segments), (array_indices_type, indices)] =
        [starts, columns].map(|all| index_vector(fbb, &all));
    axes.push(table!(fbb, DimensionMetadata DimensionMetadataArgs {
        format: DimensionType::SPARSE_CSR,
        array_segments_type,
        array_segments: Some(segments),
        array_indices_type,
        array_indices: Some(indices),
    }));
    Ok(table!(fbb, SparsityParameters SparsityParametersArgs {
        traversal_order: Some(fbb.create_vector_from_iter(0..axes.len() as i32)),
        dim_metadata: Some(fbb.create_vector(&axes)),
    }))
}

fn index_vector(fbb: &mut Fbb, indices: &[i32]) -> (SparseIndexVector, WIPOffset<UnionWIPOffset>) {
    match index_bytes(indices.iter().max().map_or(0, |&largest| largest.into())) {
        1 => {
            let values = Some(fbb.create_vector_from_iter(indices.iter().map(|&at| at as u8)));
            (
                SparseIndexVector::Uint8Vector,
                table!(fbb, Uint8Vector Uint8VectorArgs { values }).as_union_value(),
            )
        }
        2 => {
            let values = Some(fbb.create_vector_from_iter(indices.iter().map(|&at| at as u16)));
            (
                SparseIndexVector::Uint16Vector,
                table!(fbb, Uint16Vector Uint16VectorArgs { values }).as_union_value(),
            )
        }
        _ => {
            let values = Some(fbb.create_vector(indices));
            (
                SparseIndexVector::Int32Vector,
                table!(fbb, Int32Vector Int32VectorArgs { values }).as_union_value(),
            )
        }
    }
}
