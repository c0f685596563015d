//! The targets' tables for an operator that is known only by its code, as in a finished file.

use super::common::kernels::{Kernel, Types};
use super::micro;
use crate::ir::{DType, Dim, Fact, Graph};
use crate::support::schema::BuiltinOperator as B;

pub use super::common::compiled_model::{
    END_TYPES as COMPILED_END_TYPES, MAX_RANK as MAX_COMPILED_RANK,
};
pub use super::micro::{has_integer_kernel as micro_takes_integers, max_rank_of as micro_max_rank};

/// `data` is the type that picks the kernel, if any does.
pub fn litert_takes(code: B, mut operands: Vec<Fact>, data: Option<DType>, rank: usize) -> bool {
    // Rows look at up to two operands, which a damaged file may lack.
    operands.resize(operands.len().max(2), Fact::new(DType::F32, [Dim::Fixed(1)]));
    let mut graph = Graph::default();
    let values = Vec::from_iter(operands.into_iter().map(|fact| graph.add_value(fact)));
    let kernel = Kernel::row(code, graph.facts(&values));
    rank <= kernel.max_rank
        && match (kernel.types, data) {
            (Types::Computed(types) | Types::Moved(types), Some(data)) => types.contains(&data),
            _ => true,
        }
}

pub fn micro_has(code: B) -> bool {
    micro::kernel(code).is_some()
}

pub fn micro_takes(code: B, dtype: DType) -> bool {
    micro::kernel(code).is_some_and(|kernel| kernel.types.contains(&dtype))
}

pub fn micro_holds(dtype: DType) -> bool {
    micro::holds(&Fact::new(dtype, [Dim::Fixed(1)]))
}
