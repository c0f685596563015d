//! Reorders elements.

use easy_ext::ext;

use crate::ir::build::{Reshapes, Sizes};
use crate::ir::operators::{Reverse, Transpose};
use crate::ir::{Builder, Shape, Value};
use crate::support::diagnostic::{Result, ensure};

#[ext(Transposes)]
pub impl Builder {
    fn transpose(&mut self, x: Value, permutation: &[usize]) -> Result<Value> {
        let source = self.shape(x);
        let complete = permutation.len() == source.len()
            && (0..source.len()).all(|axis| permutation.contains(&axis));
        ensure!(complete, InvalidModel, "the permutation does not fit {}", self.fact(x));
        if let Some([x, first]) = self.operands_of(x, Transpose)
            && let Some(first) = self.ints(first)
        {
            let both: Vec<usize> = permutation.iter().map(|&axis| first[axis] as usize).collect();
            return self.transpose(x, &both);
        }
        let shape: Shape = permutation.iter().map(|&axis| source[axis]).collect();
        if permutation.iter().filter(|&&axis| !source[axis].is(1)).is_sorted() {
            return self.reshape_to(x, &shape);
        }

        let order = self.int_vector(&permutation.iter().map(|&a| a as i64).collect::<Vec<_>>());
        self.push_moving(Transpose, &[x, order])
    }

    fn reverse(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        axes.iter().try_fold(x, |x, &axis| self.reverse_axis(x, axis))
    }

    fn reverse_axis(&mut self, x: Value, axis: usize) -> Result<Value> {
        if matches!(self.axis_size(x, axis)?.fixed(), Some(0 | 1)) {
            return Ok(x);
        }
        let axis = self.int_vector(&[axis as i64]);
        match self.operands_of(x, Reverse) {
            Some([source, earlier]) if earlier == axis => Ok(source),
            _ => self.push_moving(Reverse, &[x, axis]),
        }
    }
}
