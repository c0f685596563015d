//! Properties of inference and folding. The numbers are compared with TensorFlow's in `tests/frontend/ops/`.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::FAMILIES;
use crate::frontend::lower::source_op::{Args, Rule};
use crate::ir::build::{Arithmetic, Broadcasts, Casts};
use crate::ir::operators::{Binary, Unary};
use crate::ir::source::{Attr, Attrs};
use crate::ir::{Builder, DType, Dim, Fact, Known, Tensor, Value, shape_of};

fn config(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// A shape, and two that broadcast to it.
fn broadcasting_shapes() -> impl Strategy<Value = [Vec<i64>; 3]> {
    (vec((0..4i64, 0..3), 0..6), 0..6usize).prop_map(|(axes, dropped)| {
        let operand = |repeats: i32| -> Vec<i64> {
            let size = |(axis, &(size, who)): (usize, &(i64, i32))| {
                if who == repeats && (repeats == 2 || axis >= dropped) { 1 } else { size }
            };
            axes.iter().enumerate().map(size).collect()
        };
        let short = operand(2).into_iter().skip(dropped).collect();
        [axes.iter().map(|&(size, _)| size).collect(), operand(1), short]
    })
}

fn counting(shape: &[i64], step: i64) -> Tensor {
    let elements = (0..shape.iter().product()).map(|at| at * step);
    Tensor::from_ints(DType::I64, shape, elements).unwrap()
}

fn dtypes() -> impl Strategy<Value = DType> {
    use DType::*;
    let all = [F16, BF16, F32, F64, I8, I16, I32, I64, U8, U32, U64, Bool, String, C64, C128];
    prop_oneof![select(vec![F32, I32]), select(all.to_vec())]
}

/// A type, sizes with -1 for a dynamic one, and the element if it is a constant.
type Operand = (DType, Vec<i64>, Option<i64>);

fn operands() -> impl Strategy<Value = Vec<Operand>> {
    let sizes = vec(select(vec![-1, 0, 1, 1, 2, 2, 3, 1 << 20]), 0..3);
    let sizes = prop_oneof![4 => sizes, 1 => vec(-1..3i64, 7..11)];
    (dtypes(), vec((proptest::option::of(dtypes()), sizes, proptest::option::of(numbers())), 0..7))
        .prop_map(|(common, operands)| {
            let typed =
                |(own, sizes, element): (Option<_>, _, _)| (own.unwrap_or(common), sizes, element);
            operands.into_iter().map(typed).collect()
        })
}

fn numbers() -> impl Strategy<Value = i64> {
    prop_oneof![3 => -2..5i64, 1 => select(vec![i64::MIN, i64::MAX, i32::MIN.into(), 64, 1 << 20])]
}

fn add_operand(b: &mut Builder, (dtype, sizes, element): &Operand) -> Option<Value> {
    let constant =
        element.and_then(|x| Tensor::from_ints(*dtype, &[], [x]).ok()?.broadcast(sizes).ok());
    let dims: Vec<Dim> = sizes.iter().map(|&size| (size >= 0).then_some(size).into()).collect();
    constant.map(|tensor| b.constant(tensor)).or_else(|| b.input(Fact::new(*dtype, dims)).ok())
}

proptest! {
    #![proptest_config(config(256))]

    #[test]
    fn folding_broadcasts_as_tensors_do([shape, x, y] in broadcasting_shapes()) {
        let mut b = Builder::default();
        let (x, y) = (counting(&x, 1), counting(&y, 1000));
        let spread = |tensor: &Tensor| tensor.broadcast(&shape).unwrap().ints().unwrap();
        let expected: Vec<i64> = spread(&x).iter().zip(spread(&y)).map(|(x, y)| x - y).collect();
        let (x, y) = (b.constant(x), b.constant(y));
        let difference = b.sub(x, y).unwrap();
        prop_assert_eq!(b.shape(difference), shape_of(&shape));
        prop_assert_eq!(b.ints(difference), Some(expected));
    }

    #[test]
    fn inferred_shapes_hold_for_the_sizes_at_run_time(
        [shape, x, y] in broadcasting_shapes(),
        free in vec(any::<bool>(), 12),
    ) {
        let mut b = Builder::default();
        let (mut free, mut sizes) = (free.into_iter(), Vec::new());
        let operands = [x, y].map(|actual| {
            let dims = actual.iter().map(|&size| free.next().unwrap().then_some(size).into());
            let input = b.input(Fact::new(DType::F32, dims.collect::<Vec<Dim>>())).unwrap();
            sizes.extend(b.shape(input).into_iter().zip(actual));
            input
        });
        let inferred = b.broadcast_shape(&operands).unwrap();
        prop_assert_eq!(inferred.len(), shape.len());
        for pair in inferred.into_iter().zip(shape) {
            prop_assert!(matches!(pair.0, Dim::Unknown) || sizes.contains(&pair));
        }
    }

    #[test]
    fn what_is_known_of_a_size_holds_for_every_size(number in -2..3i64, size in 0..4i64) {
        use Binary::*;
        for kind in [Add, Sub, Mul, FloorDiv, FloorMod, Maximum, Minimum, Equal, NotEqual, Less, GreaterEqual] {
            let (mut b, symbol) = (Builder::default(), Dim::new_symbol());
            let x = b.input(Fact { known: Known::Dims(vec![symbol]), ..Fact::new(DType::I32, []) });
            let (x, y) = ((x.unwrap(), size), (b.int(number), number));
            for (x, y) in [(x, y), (y, x), (x, x)] {
                let actual = kind.of_integers( DType::I32, x.1.into(), y.1.into());
                let (result, Ok(actual)) = (b.binary(kind, x.0, y.0).unwrap(), actual) else { continue };
                let result = b.cast(result, DType::I32).unwrap();
                let known = b.elements(result).unwrap()[0];
                let known = if known == symbol { Dim::Fixed(size) } else { known };
                prop_assert!(known.may_equal(Dim::Fixed(actual as i64)), "{kind:?}");
            }
        }
    }
}

proptest! {
    #![proptest_config(config(120))]

    #[test]
    fn any_operands_give_a_result_or_a_reason(operands in operands(), dtype in dtypes(), number in numbers()) {
        let types = ["DstT", "type", "dtype"].map(|name| (name, Attr::Type(dtype)));
        let numbers = ["axis", "num_bits"].map(|name| (name, Attr::Int(number)));
        let attrs: Attrs = types.into_iter().chain(numbers).collect();
        for entry in FAMILIES.iter().copied().flatten() {
            for count in 0..=operands.len() {
                let mut b = Builder::default();
                let inputs = Vec::from_iter(operands[..count].iter().filter_map(|x| add_operand(&mut b, x)));
                let args = Args { op: entry.name, inputs: &inputs, attrs: &attrs };
                let results = match entry.rule {
                    Rule::One(lower) => lower(&mut b, &args).map(|result| vec![result]),
                    Rule::Many(lower) => lower(&mut b, &args),
                    _ => continue,
                };
                match results {
                    Ok(results) => prop_assert!(results.iter().all(|&x| b.dtype(x).is_data())),
                    Err(error) => prop_assert!(!error.message().is_empty()),
                }
            }
        }
    }
}

#[test]
fn a_splat_of_any_size_folds_to_a_splat() {
    let mut b = Builder::default();
    let zeros = b.constant(Tensor::zeros(DType::F32, &[1 << 20, 1 << 20]).unwrap());
    let ones = b.unary(Unary::Exp, zeros).unwrap();
    let twos = b.add(ones, ones).unwrap();
    assert_eq!((b.uniform(twos), b.shape(twos)), (Some(2.0), b.shape(zeros)));
}
