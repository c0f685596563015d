//! Float32 weights that remember the narrower form in which the source has them.
//!
//! The stages up to legalization see only floats. Weights that those leave alone are then stored as they were.

use std::sync::Arc;

use super::{Data, Narrow, Scales, Tensor};
use crate::ir::DType;
use crate::support::diagnostic::{Result, error};

impl Tensor {
    /// The float32 values that it stands for, computed as they are read.
    pub fn expanded(&self, is_hybrid: bool) -> Result<Self> {
        let plain = Self { scales: None, blocks: None, ..self.clone() };
        let (scales, zero) = match self.scales() {
            Some(Scales { values, axis, zero }) => {
                (self.along(*axis, DType::F32, values.iter().map(|x| x.to_le_bytes()))?, *zero)
            }
            None => (Self::from_f32s(DType::F32, &[], vec![1.0])?, 0),
        };
        let expand = move |x: &[Self], shape: &[i64]| {
            let stored = match x[0].dtype {
                DType::I8 => x[0].bytes()?.iter().map(|&byte| f32::from(byte as i8)).collect(),
                _ => x[0].f32s()?.to_vec(),
            };
            let scales = x[1].f32s()?;
            let reals =
                stored.iter().zip(scales.iter()).map(|(x, scale)| (x - zero as f32) * scale);
            Self::from_f32s(DType::F32, shape, reals.collect())
        };
        let reals = match self.dtype {
            DType::F32 => Some(plain),
            _ => Self::elementwise(DType::F32, &self.shape, vec![plain, scales], expand)?,
        };
        let reals =
            reals.ok_or_else(|| error!(Limit, "{self:?} takes too many steps to compute"))?;
        let narrow = Some(Arc::new(Narrow { tensor: self.clone(), is_hybrid }));
        Ok(Self { narrow, ..reals.load_if_small()? })
    }

    /// Whether it is float16 that has been expanded, and at most moved or cut since.
    pub fn is_exact_in_float16(&self) -> bool {
        match (&self.narrow, self.data()) {
            (Some(narrow), _) => narrow.tensor.dtype == DType::F16,
            (None, Data::View(view)) => view.base.is_exact_in_float16(),
            (None, _) => false,
        }
    }

    /// What it was [expanded](Self::expanded) from, unless it has been changed since.
    pub fn narrow_source(&self) -> Option<&Narrow> {
        self.narrow.as_deref().filter(|narrow| narrow.tensor.shape == self.shape)
    }
}
