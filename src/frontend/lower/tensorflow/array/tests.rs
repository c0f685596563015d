//! The sweep checks the numbers. These tests check what it cannot export: invalid nodes.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::FAMILIES;
use crate::frontend::lower::source_op::{Args, Rule};
use crate::ir::build::{Fills, Gathers, Joins, Reshapes, Slices, Transposes};
use crate::ir::source::{Attr, Attrs};
use crate::ir::{Builder, DType, Dim, Fact, Tensor, Value, shape_of};
use crate::support::diagnostic::{Code, Result};

const NUMBERS: &[i64] =
    &[0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3, -1, -1, -2, 40, i32::MAX as i64, i64::MAX, i64::MIN];

const INTEGER_ATTRS: &str = "axis batch_dim batch_dims begin_mask block_size ellipsis_mask \
    end_mask k new_axis_mask num num_partitions num_split reduction_dimension seq_dim \
    shrink_axis_mask";

#[derive(Clone, Debug)]
struct Operand {
    dtype: DType,
    /// A size of -1 is dynamic in an input, and 1 in a constant.
    shape: Vec<i64>,
    /// Repeated to fill a constant.
    elements: Option<Vec<i64>>,
}

impl Operand {
    fn add_to(&self, b: &mut Builder) -> Result<Value> {
        let Some(elements) = &self.elements else {
            let dim = |&size: &i64| Dim::from((size >= 0).then_some(size));
            return b.input(Fact::new(self.dtype, self.shape.iter().map(dim).collect::<Vec<_>>()));
        };
        let shape: Vec<i64> = self.shape.iter().map(|size| size.abs()).collect();
        let elements =
            elements.iter().copied().cycle().take(shape.iter().product::<i64>() as usize);
        let tensor = match self.dtype {
            DType::String => Tensor::zeros(self.dtype, &shape)?,
            dtype => Tensor::from_ints(dtype, &shape, elements)?,
        };
        Ok(b.constant(tensor))
    }
}

fn operand() -> impl Strategy<Value = Operand> {
    use DType::{Bool, F32, I32, I64, String};
    let dtype = select(&[I32, I32, I32, I32, I64, I64, F32, F32, Bool, String][..]);
    let size = select(&[-1, 0, 1, 1, 2, 2, 2, 3][..]);
    let shape =
        select(&[0, 0, 1, 1, 1, 2, 2, 3, 4][..]).prop_flat_map(move |n| vec(size.clone(), n));
    let elements = proptest::option::weighted(0.7, vec(select(NUMBERS), 1..5));
    (dtype, shape, elements).prop_map(|(dtype, shape, elements)| Operand { dtype, shape, elements })
}

fn attrs() -> impl Strategy<Value = Attrs> {
    vec(select(NUMBERS), INTEGER_ATTRS.split(' ').count()).prop_map(|numbers| {
        let text = |text: &'static str| Attr::Bytes(text.into());
        let others = [
            ("dtype", Attr::Type(DType::F32)),
            ("mode", text("REFLECT")),
            ("row_partition_types", Attr::List(vec![text("ROW_SPLITS")])),
        ];
        INTEGER_ATTRS.split(' ').zip(numbers.into_iter().map(Attr::Int)).chain(others).collect()
    })
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_node_gives_an_error_or_ranked_results(operands in vec(operand(), 5), attrs in attrs()) {
        let mut b = Builder::default();
        let inputs: Vec<Value> = operands.iter().map(|x| x.add_to(&mut b).unwrap()).collect();
        for entry in FAMILIES.iter().copied().flatten() {
            for count in 0..=inputs.len() {
                let args = Args { op: entry.name, inputs: &inputs[..count], attrs: &attrs };
                let results = match entry.rule {
                    Rule::One(lower) => lower(&mut b, &args).map(|result| vec![result]),
                    Rule::Many(lower) => lower(&mut b, &args),
                    _ => continue,
                };
                for result in results.unwrap_or_default() {
                    prop_assert!(b.fact(result).rank().is_some(), "{}", entry.name);
                }
            }
        }
    }
}

#[test]
fn errors_name_their_cause() -> Result<()> {
    let mut b = Builder::default();
    let x = b.input(Fact::new(DType::F32, shape_of(&[2, 3])))?;
    let [seven, picks, huge] = [&[7, -1][..], &[0, 3], &[1 << 30; 2]].map(|v| b.int_vector(v));
    let row = b.index_axis(x, 0, 0)?;
    let failures = [
        (b.reshape(x, seven), Code::InvalidModel, "cannot reshape float32[2,3] to [7,?]"),
        (b.gather(x, picks, 1, 0), Code::InvalidModel, "index 3 is outside an axis of size 3"),
        (b.index_axis(x, 0, -3), Code::InvalidModel, "index -3 is outside an axis of size 2"),
        (b.concat(&[x, row], 0), Code::InvalidModel, "cannot join float32[2,3] and float32[3]"),
        (b.transpose(x, &[1, 1]), Code::InvalidModel, "the permutation does not fit float32[2,3]"),
        (b.tile(x, huge), Code::Limit, "shape [2147483648,3221225472] is too large"),
    ];
    for (result, code, message) in failures {
        let error = result.unwrap_err();
        assert_eq!((error.code(), error.message()), (code, message));
    }
    Ok(())
}

#[test]
fn huge_constants_are_rearranged_without_being_read() -> Result<()> {
    let mut b = Builder::default();
    let unreadable = |_: &[Tensor], _: &[i64]| panic!("the constant was read");
    let weights = Tensor::computed(DType::F32, &[1 << 16, 1 << 17], Vec::new(), unreadable)?;
    let weights = b.constant(weights.unwrap());
    let transposed = b.transpose(weights, &[1, 0])?;
    let reversed = b.reverse(transposed, &[0])?;
    let halves = b.split_evenly(reversed, 1, 2)?;
    let rest = b.slice_axis(halves[1], 0, 1, None)?;
    assert_eq!(b.tensor(rest).map(Tensor::shape), Some(&[(1 << 17) - 1, 1 << 15][..]));
    Ok(())
}
