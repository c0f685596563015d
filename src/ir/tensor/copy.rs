//! Copies elements from one window to another, in memory.

use std::array::from_fn;

use super::window::Window;

/// Columns that are transposed at once. With a fixed count, the loop has no bounds check on its
/// loads and one vector store for each row.
const STRIP: usize = 8;

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: isize,
    to: usize,
}

/// Both windows have the same sizes, and the steps of `to` are positive and descend.
pub fn copy(source: &[u8], from: &Window, target: &mut [u8], to: &Window, element_size: usize) {
    let mut axes: Vec<Axis> = Vec::with_capacity(to.axes.len());
    for (from, to) in from.axes.iter().zip(&to.axes).filter(|(_, to)| to.size > 1) {
        let axis = Axis { size: to.size as usize, from: from.step as isize, to: to.step as usize };
        match axes.last_mut() {
            Some(outer)
                if outer.from == axis.from * axis.size as isize
                    && outer.to == axis.to * axis.size =>
            {
                *outer = Axis { size: outer.size * axis.size, ..axis };
            }
            _ => axes.push(axis),
        }
    }
    // The axes that are contiguous on either side go innermost.
    axes.sort_by_key(|axis| (axis.to == 1, axis.from == 1));
    let (at, target) = (from.offset as usize, &mut target[to.offset as usize * element_size..]);
    match element_size {
        1 => nest::<1>(source.as_chunks().0, at, target.as_chunks_mut().0, &axes),
        2 => nest::<2>(source.as_chunks().0, at, target.as_chunks_mut().0, &axes),
        4 => nest::<4>(source.as_chunks().0, at, target.as_chunks_mut().0, &axes),
        8 => nest::<8>(source.as_chunks().0, at, target.as_chunks_mut().0, &axes),
        _ => nest::<16>(source.as_chunks().0, at, target.as_chunks_mut().0, &axes),
    }
}

fn nest<const N: usize>(source: &[[u8; N]], at: usize, target: &mut [[u8; N]], axes: &[Axis]) {
    let position = |axis: Axis, index: usize| at.wrapping_add_signed(axis.from * index as isize);
    match *axes {
        [] => target[0] = source[at],
        [Axis { size, from: 1, to: 1 }] => target[..size].copy_from_slice(&source[at..][..size]),
        [Axis { size, from: 0, to: 1 }] => target[..size].fill(source[at]),
        [axis] => {
            (0..axis.size)
                .for_each(|index| target[index * axis.to] = source[position(axis, index)]);
        }
        [rows @ Axis { from: 1, .. }, columns @ Axis { from: 1.., to: 1, .. }] => {
            transpose(&source[at..], target, rows, columns);
        }
        [outer, ..] => {
            for index in 0..outer.size {
                nest(source, position(outer, index), &mut target[index * outer.to..], &axes[1..]);
            }
        }
    }
}

/// `rows` and `columns` are those of the target.
fn transpose<T: Copy>(source: &[T], target: &mut [T], rows: Axis, columns: Axis) {
    let line = |column: usize| &source[column * columns.from as usize..][..rows.size];
    let whole_strips = columns.size / STRIP * STRIP;
    for column in (0..whole_strips).step_by(STRIP) {
        let lines: [&[T]; STRIP] = from_fn(|at| line(column + at));
        for row in 0..rows.size {
            let gathered: [T; STRIP] = from_fn(|at| lines[at][row]);
            target[row * rows.to + column..][..STRIP].copy_from_slice(&gathered);
        }
    }
    for column in whole_strips..columns.size {
        for (row, &element) in line(column).iter().enumerate() {
            target[row * rows.to + column] = element;
        }
    }
}
