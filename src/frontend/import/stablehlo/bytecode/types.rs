//! Types. Each entry starts with a code that its dialect defines.

use super::cursor::{Cursor, damaged, entry};
use super::{Dialect, Reader, deeper};
use crate::frontend::import::stablehlo::tree::TOKEN;
use crate::ir::{DType, Dim, Fact};
use crate::support::diagnostic::{Result, ensure};
use crate::support::limits::MAX_RANK;

/// No type that converts takes more bytes.
const MAX_TYPE: u64 = 512;

const FREE_SIZE: i64 = i64::MIN;

impl Reader {
    /// An element type has no shape. A type that never converts is `Unknown`.
    pub(super) fn ty(&mut self, index: u64, depth: usize) -> Result<Fact> {
        if let Some(known) = self.known_types.get(&index) {
            return Ok(known.clone());
        }
        let (found, depth) = (*entry(&self.types, index, "type")?, deeper(depth)?);
        let fact = self.extent(found)?.parse_at(&mut 0, MAX_TYPE, |c| match found.dialect {
            Dialect::Vhlo => self.vhlo_type(c, depth),
            Dialect::Builtin => self.builtin_type(c, depth),
            Dialect::Other => Ok(Fact::unranked(DType::Unknown)),
        })?;
        Ok(self.known_types.entry(index).or_insert(fact).clone())
    }

    fn vhlo_type(&mut self, c: &mut Cursor, depth: usize) -> Result<Fact> {
        Ok(Fact::unranked(match c.number()? {
            0 => DType::Bool,
            1 => self.complex(c, depth)?,
            2 => DType::BF16,
            3 => DType::F16,
            4 => DType::F32,
            5 => DType::F64,
            9 | 14 => DType::I64,
            11 => DType::I8,
            12 => DType::I16,
            13 => DType::I32,
            16 => DType::U8,
            17 => DType::U16,
            18 => DType::U32,
            19 => DType::U64,
            20 => return self.tensor_type(c, depth),
            // The encoding gives bounds for the dynamic dimensions, which nothing needs.
            21 => return c.number().and_then(|_| self.tensor_type(c, depth)),
            22 => TOKEN,
            25 => self.ty(c.number()?, depth)?.dtype,
            _ => DType::Unknown,
        }))
    }

    fn builtin_type(&mut self, c: &mut Cursor, depth: usize) -> Result<Fact> {
        const UNSIGNED: u64 = 2;
        Ok(Fact::unranked(match c.number()? {
            0 => match c.number().map(|packed| (packed >> 2, packed & 3 == UNSIGNED))? {
                (1, _) => DType::Bool,
                (8, false) => DType::I8,
                (16, false) => DType::I16,
                (32, false) => DType::I32,
                (64, false) => DType::I64,
                (8, true) => DType::U8,
                (16, true) => DType::U16,
                (32, true) => DType::U32,
                (64, true) => DType::U64,
                _ => DType::Unknown,
            },
            1 => DType::I64,
            3 => DType::BF16,
            4 => DType::F16,
            5 => DType::F32,
            6 => DType::F64,
            9 => self.complex(c, depth)?,
            13 => return self.tensor_type(c, depth),
            _ => DType::Unknown,
        }))
    }

    fn complex(&mut self, c: &mut Cursor, depth: usize) -> Result<DType> {
        Ok(match self.ty(c.number()?, depth)?.dtype {
            DType::F32 => DType::C64,
            DType::F64 => DType::C128,
            _ => DType::Unknown,
        })
    }

    fn tensor_type(&mut self, c: &mut Cursor, depth: usize) -> Result<Fact> {
        let rank = c.number()?;
        ensure!(rank <= MAX_RANK as u64, Limit, "a tensor has more than {MAX_RANK} dimensions");
        let dim = |_| match c.signed()? {
            FREE_SIZE => Ok(Dim::Unknown),
            size @ 0.. => Ok(Dim::Fixed(size)),
            _ => Err(damaged("a size is negative")),
        };
        let shape = (0..rank).map(dim).collect::<Result<Vec<_>>>()?;
        Ok(Fact::new(self.ty(c.number()?, depth)?.dtype, shape))
    }
}
