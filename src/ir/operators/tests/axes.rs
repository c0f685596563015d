//! The part of the operands that an axis map names is enough to compute that part of the result.

use std::ops::Range;

use super::cases::{Case, case, draw, flag, int, ints, pairs, real};
use crate::ir::operators::*;
use crate::ir::tensor::Stride;
use crate::ir::{AxisMap, Constants, Dim, Fact, Operands, Role, Sampling, Tensor, Value, Work};
use crate::support::seeded::Seeded;

impl Case {
    /// The operands and the results. With `hides`, the axes of data that it picks are dynamic.
    fn facts(&self, hides: &mut dyn FnMut() -> bool) -> Option<(Vec<Fact>, Vec<Value>, Vec<Fact>)> {
        let (mut pool, mut values) = (Vec::new(), Vec::new());
        for (slot, tensor) in self.1.iter().enumerate() {
            values.push(tensor.as_ref().map_or(Value::ABSENT, |_| Value::at(pool.len())));
            pool.extend(tensor.clone().map(Fact::constant));
            if let Some(fact) = pool.last_mut().filter(|_| tensor.is_some() && self.varies(slot)) {
                *fact = fact.without_value();
                let dims = fact
                    .shape
                    .iter_mut()
                    .flatten()
                    .filter(|_| self.0.role(slot) == Role::Data && hides());
                dims.for_each(|dim| *dim = Dim::new_symbol());
            }
        }
        let results = self.0.infer(Operands::new(&pool, &values)).ok()?;
        Some((pool, values, results))
    }

    fn maps(&self, hides: &mut dyn FnMut() -> bool) -> Option<Vec<AxisMap>> {
        let (pool, values, results) = self.facts(hides)?;
        Some(self.0.axis_maps(Operands::new(&pool, &values), &results))
    }

    /// Whether the operand's elements are unknown to the map. An axis or a corner is a constant.
    fn varies(&self, slot: usize) -> bool {
        let names_place =
            self.0.is::<Cumsum>() || self.0.is::<Reverse>() || self.0.is::<DynamicUpdateSlice>();
        !matches!((self.0.role(slot), names_place), (Role::Sizes, _) | (Role::Index, true))
    }

    fn eval(&self, operands: Vec<Option<Tensor>>) -> Vec<Tensor> {
        self.0
            .eval(operands, &mut Constants)
            .unwrap_or_else(|error| panic!("{:?}: {error:?}", self.0))
    }
}

/// The same tensor within the box, and others of its elements outside.
fn scrambled(s: &mut Seeded, x: &Tensor, kept: &[Range<i64>]) -> Tensor {
    let is_kept = |at: i64| {
        let inner = |axis: usize| x.shape()[axis + 1..].iter().product::<i64>();
        (0..kept.len()).all(|axis| kept[axis].contains(&(at / inner(axis) % x.shape()[axis])))
    };
    let place =
        |at| if is_kept(at) { at } else { (at + 1 + s.below(x.len() - 1)) % x.len() } as usize;
    x.take(x.shape(), (0..x.len()).map(place)).unwrap()
}

#[test]
fn the_named_part_of_the_operands_is_enough() {
    let s = &mut Seeded::new(1);
    for round in 0..40 {
        for case in draw(s) {
            let Case(op, operands) = &case;
            // Some operators refuse some dynamic dimensions.
            let maps =
                case.maps(&mut || round % 2 == 1 && flag(s)).or_else(|| case.maps(&mut || false));
            let (maps, results) = (
                maps.unwrap_or_else(|| panic!("{op:?} of {operands:?}")),
                case.eval(operands.clone()),
            );
            assert!(!maps.is_empty(), "{op:?} has no map");
            for (number, (map, whole)) in
                maps.iter().zip(&results).enumerate().filter(|(_, (_, y))| y.len() > 0)
            {
                let part = Vec::from_iter(whole.shape().iter().map(|&size| {
                    let start = s.below(size);
                    start..start + 1 + s.below(size - start)
                }));
                let changed = operands.iter().enumerate().map(|(slot, x)| {
                    let x = x.as_ref()?;
                    let needed = map.needed(slot, &part, x.shape(), whole.shape());
                    Some(if case.varies(slot) { scrambled(s, x, &needed) } else { x.clone() })
                });
                let found = &case.eval(changed.collect())[number];
                let cuts = Vec::from_iter(part.iter().map(|r| Stride {
                    start: r.start,
                    count: r.end - r.start,
                    step: 1,
                }));
                let [found, wanted] =
                    [found, whole].map(|y| y.slice(&cuts).unwrap().bytes().unwrap());
                assert!(
                    found == wanted,
                    "{part:?} of result {number} of {op:?} on {operands:?} by {map:?}"
                );
            }
        }
    }
}

/// A map that named everything would pass the test above.
#[test]
fn maps_name_no_more_than_is_read() {
    let same = Window { padding: Padding::Same, strides: [2, 1], dilations: [1, 2] };
    let (images, none) = (|| real(&[2, 8, 8, 4]), Activation::None);
    let twice = Sampling { align_corners: false, half_pixel_centers: true };
    let spread = TransposeConv2d(Window { strides: [2; 2], ..Window::PLAIN }, none);
    let part = [1..2, 2..4, 3..4, 0..2];
    for (case, slot, wanted) in [
        (case(Conv2d(same, none), [images(), real(&[4, 3, 3, 2])]), 0, [1..2, 4..8, 1..6, 0..2]),
        (case(Conv2d(same, none), [images(), real(&[4, 3, 3, 2])]), 1, [0..2, 0..3, 0..3, 0..2]),
        (
            case(DepthwiseConv2d(Window::PLAIN, none), [images(), real(&[1, 3, 1, 8])]),
            0,
            [1..2, 2..6, 3..4, 0..1],
        ),
        (
            case(spread, [ints(&[2, 17, 16, 2]), real(&[2, 3, 2, 4]), images()]),
            2,
            [1..2, 0..2, 1..2, 0..4],
        ),
        (case(ResizeBilinear(twice), [images(), ints(&[16, 16])]), 0, [1..2, 0..3, 1..3, 0..2]),
        (case(ResizeNearest(twice), [images(), ints(&[16, 16])]), 0, [1..2, 1..2, 1..2, 0..2]),
        (case(Pad, [images(), pairs(&[0, 0, 3, 0, 1, 1, 0, 0])]), 0, [1..2, 0..1, 2..3, 0..2]),
        (case(Concat { axis: 3 }, [images(), images()]), 1, [1..2, 2..4, 3..4, 0..0]),
        (case(Transpose, [images(), ints(&[0, 3, 1, 2])]), 0, [1..2, 3..4, 0..2, 2..4]),
        (case(Reshape, [images(), ints(&[2, 32, 4, 2])]), 0, [1..2, 0..8, 0..8, 0..4]),
        (case(Reshape, [real(&[2, 2, 2, 8]), ints(&[2, 4, 4, 2])]), 0, [1..2, 1..2, 0..2, 6..8]),
        (
            case(Cumsum { exclusive: false, reverse: false }, [images(), int(1)]),
            0,
            [1..2, 0..4, 3..4, 0..2],
        ),
        (case(Normalize::Softmax, [images()]), 0, [1..2, 2..4, 3..4, 0..4]),
        (case(Binary::Add.plain(), [images(), real(&[2, 1, 1, 4])]), 1, [1..2, 0..1, 0..1, 0..2]),
    ] {
        let (map, result) = (&case.maps(&mut || false).unwrap()[0], &case.eval(case.1.clone())[0]);
        let operand = case.1[slot].as_ref().unwrap();
        assert_eq!(
            map.needed(slot, &part, operand.shape(), result.shape()),
            wanted,
            "{:?}",
            case.0
        );
    }
}

#[test]
fn work_is_counted() {
    let (images, none) = (|| real(&[2, 8, 8, 4]), Activation::None);
    let halving = Window { strides: [2; 2], ..Window::PLAIN };
    let rnn = Rnn { steps: Steps::BatchMajor, activation: Activation::Tanh };
    for (case, multiply_adds, steps) in [
        (case(Conv2d(Window::PLAIN, none), [images(), real(&[5, 3, 3, 4])]), 2 * 36 * 5 * 36, 0),
        (
            case(DepthwiseConv2d(Window::PLAIN, none), [images(), real(&[1, 3, 3, 4])]),
            2 * 36 * 4 * 9,
            0,
        ),
        (
            case(
                TransposeConv2d(halving, none),
                [ints(&[2, 16, 16, 3]), real(&[3, 2, 2, 4]), images()],
            ),
            512 * 12,
            0,
        ),
        (case(FullyConnected::PLAIN, [images(), real(&[7, 4])]), 512 * 7, 0),
        (case(BatchMatMul { adj_x: true, adj_y: false }, [images(), real(&[8, 5])]), 512 * 5, 0),
        (case(rnn, [&[2, 6, 4][..], &[3, 4], &[3, 3], &[3], &[2, 3]].map(real)), 12 * 21, 0),
        (
            case(
                Pool { kind: Pooling::Max, size: [2; 2], window: halving, activation: none },
                [images()],
            ),
            0,
            512,
        ),
        (
            case(Reduce { kind: Reduction::Mean, keep_dims: false }, [images(), ints(&[1, 2])]),
            0,
            512,
        ),
        (case(Binary::Add.plain(), [images(), real(&[4])]), 0, 512),
    ] {
        let (pool, values, results) = case.facts(&mut || false).unwrap();
        assert_eq!(
            case.0.work(Operands::new(&pool, &values), &results),
            Work { multiply_adds, steps },
            "{:?}",
            case.0
        );
    }
}
