//! Strided selections from a flat sequence of elements.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub size: i64,
    pub step: i64,
}

/// The positions `offset + Σ index * step`, in row-major order of the indices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub offset: i64,
    pub axes: Vec<Axis>,
}

impl Window {
    /// Every element of a row-major tensor, in order.
    pub fn dense(shape: &[i64]) -> Self {
        let axis = |(axis, &size)| Axis { size, step: shape[axis + 1..].iter().product() };
        Self { offset: 0, axes: shape.iter().enumerate().map(axis).collect() }
    }

    pub fn sizes(&self) -> Vec<i64> {
        self.axes.iter().map(|axis| axis.size).collect()
    }

    pub fn len(&self) -> i64 {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// Whether each position follows the one before.
    pub fn is_contiguous(&self) -> bool {
        matches!(self.merged().axes[..], [] | [Axis { step: 1, .. }])
    }

    pub fn positions(&self) -> impl Iterator<Item = i64> + use<> {
        let (axes, mut position) = (self.axes.clone(), self.offset);
        let mut index = vec![0; axes.len()];
        (0..self.len()).map(move |_| {
            let current = position;
            for (index, axis) in index.iter_mut().zip(&axes).rev() {
                *index += 1;
                position += axis.step;
                if *index < axis.size {
                    break;
                }
                *index = 0;
                position -= axis.size * axis.step;
            }
            current
        })
    }

    pub fn permuted(&self, permutation: &[usize]) -> Self {
        Self { offset: self.offset, axes: permutation.iter().map(|&at| self.axes[at]).collect() }
    }

    /// The caller has checked that the sizes broadcast to `shape`.
    pub fn broadcast(&self, shape: &[i64]) -> Self {
        let mut axes: Vec<Axis> = shape.iter().map(|&size| Axis { size, step: 0 }).collect();
        for (to, from) in axes.iter_mut().rev().zip(self.axes.iter().rev()) {
            to.step = if from.size == 1 { 0 } else { from.step };
        }
        Self { offset: self.offset, axes }
    }

    /// The box of these `sizes` whose first index is `start`.
    pub fn part(&self, start: &[i64], sizes: &[i64]) -> Self {
        let skipped: i64 = self.axes.iter().zip(start).map(|(axis, start)| axis.step * start).sum();
        let axes = self.axes.iter().zip(sizes).map(|(axis, &size)| Axis { size, step: axis.step });
        Self { offset: self.offset + skipped, axes: axes.collect() }
    }

    /// The same positions on the fewest axes.
    pub fn merged(&self) -> Self {
        let mut axes: Vec<Axis> = Vec::with_capacity(self.axes.len());
        for &axis in self.axes.iter().filter(|axis| axis.size != 1) {
            match axes.last_mut() {
                Some(outer) if outer.step == axis.size * axis.step => {
                    *outer = Axis { size: outer.size * axis.size, step: axis.step };
                }
                _ => axes.push(axis),
            }
        }
        Self { offset: self.offset, axes }
    }

    /// The same positions on axes of these `sizes`, which subdivide the axes that it has.
    pub fn split(&self, sizes: &[i64]) -> Self {
        let mut coarse = self.axes.iter().rev();
        let mut rest = Axis { size: 1, step: 0 };
        let mut axes = Vec::with_capacity(sizes.len());
        for &size in sizes.iter().rev() {
            if rest.size == 1 {
                rest = coarse.next().copied().unwrap_or(rest);
            }
            axes.push(Axis { size, step: rest.step });
            rest = Axis { size: rest.size / size, step: rest.step * size };
        }
        axes.reverse();
        Self { offset: self.offset, axes }
    }

    /// What this window selects from the sequence that `inner` selects, if that is a window too: no
    /// step may carry from one of the inner axes into the next. Neither window may be empty.
    pub fn through(&self, inner: &Self) -> Option<Self> {
        let inner = inner.merged();
        let digits = Self::dense(&inner.sizes()).axes;
        let first: Vec<i64> = digits.iter().map(|d| self.offset / d.step % d.size).collect();
        let (mut lowest, mut highest) = (first.clone(), first.clone());
        let mut axes = Vec::new();
        for &(mut rest) in self.merged().axes.iter().rev() {
            while rest.size > 1 && rest.step != 0 {
                let at = digits.iter().position(|digit| digit.step <= rest.step.abs())?;
                let (digit, stride) = (digits[at], rest.step / digits[at].step);
                let fits = (rest.size - 1) * stride.abs() < digit.size;
                let size = if fits { rest.size } else { digit.size / stride.abs() };
                if rest.step % digit.step != 0 || size < 2 || rest.size % size != 0 {
                    return None;
                }
                let bound = if stride < 0 { &mut lowest } else { &mut highest };
                bound[at] += (size - 1) * stride;
                axes.push(Axis { size, step: stride * inner.axes[at].step });
                rest = Axis { size: rest.size / size, step: rest.step * size };
            }
            axes.push(rest);
        }
        axes.reverse();
        let inside = |at: usize| lowest[at] >= 0 && highest[at] < digits[at].size;
        let offset = inner.part(&first, &[]).offset;
        (0..digits.len()).all(inside).then(|| Self { offset, axes }.merged())
    }
}

/// The fewest sizes that subdivide the axes of all `windows`, which are merged and equally long.
pub fn common_sizes<'a>(windows: impl Iterator<Item = &'a Window>) -> Option<Vec<i64>> {
    let mut spans = vec![1];
    for window in windows {
        spans.extend(Window::dense(&window.sizes()).axes.iter().map(|axis| axis.size * axis.step));
    }
    spans.sort_unstable();
    spans.dedup();
    spans.windows(2).rev().map(|pair| (pair[1] % pair[0] == 0).then(|| pair[1] / pair[0])).collect()
}
