//! Vectors and quantization tables, each stored once. Most tensors have the shape or the zero points of another.

use std::collections::HashMap;

use flatbuffers::{FlatBufferBuilder, Vector, WIPOffset};

use crate::ir::tensor::Scales;
use crate::support::schema::{QuantizationParameters, QuantizationParametersArgs};

type Fbb = FlatBufferBuilder<'static>;

#[derive(Default)]
pub struct Vectors {
    ints: HashMap<Vec<i32>, WIPOffset<Vector<'static, i32>>>,
    /// By the zero point and the count.
    zero_points: HashMap<(i32, usize), WIPOffset<Vector<'static, i64>>>,
    /// By the bits of the scales, the zero point and the axis.
    tables: HashMap<(Vec<u32>, i32, usize), WIPOffset<QuantizationParameters<'static>>>,
}

impl Vectors {
    pub fn ints(&mut self, fbb: &mut Fbb, elements: Vec<i32>) -> WIPOffset<Vector<'static, i32>> {
        *self.ints.entry(elements).or_insert_with_key(|elements| fbb.create_vector(elements))
    }

    pub fn quantization(
        &mut self,
        fbb: &mut Fbb,
        &Scales { ref values, axis, zero }: &Scales,
    ) -> WIPOffset<QuantizationParameters<'static>> {
        let key = (values.iter().map(|scale| scale.to_bits()).collect(), zero, axis.unwrap_or(0));
        *self.tables.entry(key).or_insert_with(|| {
            let zero_point = self.zero_points.entry((zero, values.len()));
            let zero_point = *zero_point
                .or_insert_with(|| fbb.create_vector(&vec![i64::from(zero); values.len()]));
            let args = QuantizationParametersArgs {
                scale: Some(fbb.create_vector(values)),
                zero_point: Some(zero_point),
                quantized_dimension: axis.unwrap_or(0) as i32,
                ..Default::default()
            };
            QuantizationParameters::create(fbb, &args)
        })
    }
}
