//! Ops on the diagonals of matrices. Diagonal `d` holds the places whose column is `row + d`.

use easy_ext::ext;

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Arithmetic, Fills, Gathers, Reshapes, Sizes};
use crate::ir::operators::{Binary, MatrixDiag, MatrixSetDiag};
use crate::ir::{Builder, Value};
use crate::support::diagnostic::{Printable, Result, bail, ensure};

const CONSTANT_K: &str = "A range of diagonals must be constant.";

pub const ENTRIES: &[SourceOp] = &[
    op("MatrixBandPart", band_part),
    op("MatrixDiag", |b, args| {
        let [diagonal] = args.operands()?;
        b.push(MatrixDiag, &[diagonal])
    }),
    op("MatrixDiagV2", matrix_diag).note(CONSTANT_K),
    op("MatrixDiagV3", matrix_diag).note(CONSTANT_K),
    op("MatrixSetDiag", |b, args| {
        let [x, diagonal] = args.operands()?;
        let band = Band::main(b);
        b.set_band(x, diagonal, band)
    }),
    op("MatrixSetDiagV2", set_diag).note(CONSTANT_K),
    op("MatrixSetDiagV3", set_diag).note(CONSTANT_K),
    op("MatrixDiagPart", |b, args| {
        let [x] = args.operands()?;
        b.main_diagonal(x)
    }),
    op("MatrixDiagPartV2", diag_part).note(CONSTANT_K),
    op("MatrixDiagPartV3", diag_part).note(CONSTANT_K),
    op("Diag", |b, args| {
        let [diagonal] = args.operands()?;
        let flat = b.flatten(diagonal)?;
        let matrix = b.push(MatrixDiag, &[flat])?;
        b.reshape_to(matrix, &b.shape(diagonal).repeat(2))
    }),
    op("DiagPart", |b, args| {
        let [x] = args.operands()?;
        let (rank, half) = (b.rank(x), b.rank(x) / 2);
        ensure!(rank == 2 * half, InvalidModel, "the rank of {} must be even", b.fact(x));
        let matrix = b.merge_axes(x, &[0..half, half..rank])?;
        let diagonal = b.main_diagonal(matrix)?;
        b.reshape_to(diagonal, &b.shape(x)[..half])
    }),
];

/// Neighbouring diagonals. They are stored highest first, each padded to the longest.
#[derive(Clone, Copy, PartialEq)]
struct Band {
    /// An int32 scalar, like `highest`.
    lowest: Value,
    highest: Value,
    /// Whether the padding comes first, for diagonals above and below the main one.
    right_aligned: [bool; 2],
}

impl Band {
    fn single(number: Value) -> Self {
        Self { lowest: number, highest: number, right_aligned: [false; 2] }
    }

    fn main(b: &mut Builder) -> Self {
        Self::single(b.int(0))
    }

    fn read(b: &mut Builder, args: &Args, k: Value) -> Result<Self> {
        if b.vector_elements(k, "k")?.len() == 1 {
            return b.int32_scalar(k).map(Self::single);
        }
        let (lowest, highest) = match b.const_ints(k, "a range of diagonals")?[..] {
            [lowest, highest] if lowest == highest => return Ok(Self::single(b.int(lowest))),
            [lowest, highest] if lowest < highest => (b.int(lowest), b.int(highest)),
            _ => bail!(InvalidModel, "k must be one diagonal, or a lower and a higher one"),
        };
        let default = if args.op.ends_with("V3") { "RIGHT_LEFT" } else { "LEFT_LEFT" };
        let right_aligned = match args.attrs.get_or("align", default)? {
            "LEFT_LEFT" => [false, false],
            "LEFT_RIGHT" => [false, true],
            "RIGHT_LEFT" => [true, false],
            "RIGHT_RIGHT" => [true, true],
            other => bail!(InvalidModel, "alignment {} is unknown", Printable(other)),
        };
        Ok(Self { lowest, highest, right_aligned })
    }

    /// The trailing axes that hold the band. A single diagonal has no axis that counts it.
    fn axes(self) -> usize {
        if self.lowest == self.highest { 1 } else { 2 }
    }

    fn count(self, b: &mut Builder) -> Result<Value> {
        let gaps = b.sub(self.highest, self.lowest)?;
        b.with_scalar(Binary::Add, gaps, 1.0)
    }

    /// The number of its longest diagonal, which is the nearest to the main one.
    fn longest(self, b: &mut Builder) -> Result<Value> {
        let raised = b.with_scalar(Binary::Maximum, self.lowest, 0.0)?;
        b.binary(Binary::Minimum, raised, self.highest)
    }
}

fn band_part(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, below, above] = args.operands()?;
    let sizes = b.matrix_sizes(x)?;
    let ([rows, columns], mut kept) = (b.coordinates(sizes)?, Vec::new());
    for (reach, from, to) in [(below, columns, rows), (above, rows, columns)] {
        let reach = b.int32_scalar(reach)?;
        let (unlimited, distance) = (b.with_scalar(Binary::Less, reach, 0.0)?, b.sub(to, from)?);
        let near = b.binary(Binary::LessEqual, distance, reach)?;
        let everywhere = b.uniform(unlimited) == Some(1.0);
        kept.push(if everywhere { unlimited } else { b.binary(Binary::Or, unlimited, near)? });
    }
    let (inside, zero) = (b.binary(Binary::And, kept[0], kept[1])?, b.scalar_like(x, 0.0)?);
    b.select(inside, x, zero)
}

fn matrix_diag(b: &mut Builder, args: &Args) -> Result<Value> {
    let [diagonals, k, rows, columns, padding] = args.operands()?;
    let band = Band::read(b, args, k)?;
    let given = [b.int32_scalar(rows)?, b.int32_scalar(columns)?];
    let open = given.map(|size| b.uniform(size) == Some(-1.0));
    if band == Band::main(b) && open == [true; 2] && b.uniform(padding) == Some(0.0) {
        return b.push(MatrixDiag, &[diagonals]);
    }
    let (length, longest) = (b.last_size(diagonals)?, band.longest(b)?);
    let mut margins = b.diagonal_starts(longest)?;
    if open == [true; 2] {
        margins = [b.add(margins[0], margins[1])?; 2];
    }
    // A given size is never below the least one, and -1 always is.
    let [rows, columns] = [0, 1].map(|axis| {
        let least = b.add(length, margins[axis])?;
        b.binary(Binary::Maximum, given[axis], least)
    });
    let padding = b.reshape_to(padding, &[])?;
    b.place_band(diagonals, band, [rows?, columns?], padding)
}

fn set_diag(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, diagonals, k] = args.operands()?;
    let band = Band::read(b, args, k)?;
    b.set_band(x, diagonals, band)
}

fn diag_part(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, k, padding] = args.operands()?;
    let band = Band::read(b, args, k)?;
    b.band_of(x, band, (band.axes() == 2).then_some(padding))
}

#[ext(Diagonals)]
impl Builder {
    fn last_size(&mut self, x: Value) -> Result<Value> {
        self.dim(x, self.rank(x).saturating_sub(1))
    }

    fn matrix_sizes(&mut self, x: Value) -> Result<[Value; 2]> {
        let Some(batch) = self.rank(x).checked_sub(2) else {
            bail!(InvalidModel, "{} is not a matrix", self.fact(x));
        };
        Ok([self.dim(x, batch)?, self.dim(x, batch + 1)?])
    }

    /// The row and the column of each place, in shapes that broadcast to the matrix.
    fn coordinates(&mut self, [rows, columns]: [Value; 2]) -> Result<[Value; 2]> {
        let rows = self.iota(rows)?;
        Ok([self.expand_dims(rows, 1)?, self.iota(columns)?])
    }

    /// Picks from the last `axes` axes of `x`, by row-major position.
    fn gather_trailing(&mut self, x: Value, axes: usize, positions: Value) -> Result<Value> {
        let Some(batch) = self.rank(x).checked_sub(axes) else {
            bail!(InvalidModel, "{} must have at least {axes} axes", self.fact(x));
        };
        let groups: Vec<_> =
            (0..batch).map(|a| a..a + 1).chain(Some(batch..batch + axes)).collect();
        let flat = self.merge_axes(x, &groups)?;
        self.gather(flat, positions, batch, 0)
    }

    fn main_diagonal(&mut self, x: Value) -> Result<Value> {
        let band = Band::main(self);
        self.band_of(x, band, None)
    }

    fn set_band(&mut self, x: Value, diagonals: Value, band: Band) -> Result<Value> {
        let sizes = self.matrix_sizes(x)?;
        let (shape, stored) = (self.shape(x), self.shape(diagonals));
        let mut expected = shape[..shape.len() - 2].to_vec();
        for size in &[band.count(self)?, self.longest_diagonal(band, sizes)?][2 - band.axes()..] {
            expected.push(self.single_element(*size, "a size")?);
        }
        let fits = expected.len() == stored.len()
            && expected.iter().zip(&stored).all(|(a, b)| a.may_equal(*b));
        ensure!(
            fits,
            InvalidModel,
            "diagonals {} do not fit {}",
            self.fact(diagonals),
            self.fact(x)
        );
        if band == Band::main(self) {
            return self.push(MatrixSetDiag, &[x, diagonals]);
        }
        self.place_band(diagonals, band, sizes, x)
    }

    /// Matrices of these `sizes`, with the band taken from `diagonals` and the rest from `outside`.
    fn place_band(
        &mut self,
        diagonals: Value,
        band: Band,
        sizes: [Value; 2],
        outside: Value,
    ) -> Result<Value> {
        let ([rows, columns], longest) = (self.coordinates(sizes)?, self.last_size(diagonals)?);
        let (numbers, highest) = (self.sub(columns, rows)?, band.highest);
        let not_below = self.binary(Binary::GreaterEqual, numbers, band.lowest)?;
        let not_above = self.binary(Binary::LessEqual, numbers, highest)?;
        let inside = self.binary(Binary::And, not_below, not_above)?;

        let (lines, along) =
            (self.sub(highest, numbers)?, self.binary(Binary::Minimum, rows, columns)?);
        let (starts, indents) = (self.mul(lines, longest)?, self.indents(band, numbers, sizes)?);
        let firsts = self.add(starts, indents)?;
        let positions = self.add(firsts, along)?;
        self.gather_where(inside, diagonals, band.axes(), positions, outside)
    }

    /// The stored form of a band. `padding` is for a band of several diagonals.
    fn band_of(&mut self, x: Value, band: Band, padding: Option<Value>) -> Result<Value> {
        let sizes = self.matrix_sizes(x)?;
        let (count, longest, highest) =
            (band.count(self)?, self.longest_diagonal(band, sizes)?, band.highest);
        let [lines, places] = self.coordinates([count, longest])?;
        let numbers = if padding.is_some() { self.sub(highest, lines)? } else { highest };
        let indents = self.indents(band, numbers, sizes)?;
        let along = self.sub(places, indents)?;
        let [first_row, first_column] = self.diagonal_starts(numbers)?;
        let (rows, columns) = (self.add(along, first_row)?, self.add(along, first_column)?);
        let row_starts = self.mul(rows, sizes[1])?;
        let positions = self.add(row_starts, columns)?;
        let Some(padding) = padding else { return self.gather_trailing(x, 2, positions) };

        let lengths = self.diagonal_lengths(numbers, sizes)?;
        let begun = self.with_scalar(Binary::GreaterEqual, along, 0.0)?;
        let unfinished = self.binary(Binary::Less, along, lengths)?;
        let inside = self.binary(Binary::And, begun, unfinished)?;
        self.gather_where(inside, x, 2, positions, padding)
    }

    /// Like [`Self::gather_trailing`], with `outside` wherever a position is not `inside`.
    fn gather_where(
        &mut self,
        inside: Value,
        x: Value,
        axes: usize,
        positions: Value,
        outside: Value,
    ) -> Result<Value> {
        let zero = self.int(0);
        let positions = self.select(inside, positions, zero)?;
        let picked = self.gather_trailing(x, axes, positions)?;
        self.select(inside, picked, outside)
    }

    /// The first row and the first column of the diagonals with these numbers.
    fn diagonal_starts(&mut self, numbers: Value) -> Result<[Value; 2]> {
        let column = self.with_scalar(Binary::Maximum, numbers, 0.0)?;
        Ok([self.sub(column, numbers)?, column])
    }

    fn diagonal_lengths(&mut self, numbers: Value, [rows, columns]: [Value; 2]) -> Result<Value> {
        let [first_row, first_column] = self.diagonal_starts(numbers)?;
        let (down, across) = (self.sub(rows, first_row)?, self.sub(columns, first_column)?);
        self.binary(Binary::Minimum, down, across)
    }

    fn longest_diagonal(&mut self, band: Band, sizes: [Value; 2]) -> Result<Value> {
        let number = band.longest(self)?;
        self.diagonal_lengths(number, sizes)
    }

    /// The padding that is stored before each of the diagonals with these numbers.
    fn indents(&mut self, band: Band, numbers: Value, sizes: [Value; 2]) -> Result<Value> {
        let zero = self.int(0);
        if band.right_aligned == [false; 2] {
            return Ok(zero);
        }
        let (longest, lengths) =
            (self.longest_diagonal(band, sizes)?, self.diagonal_lengths(numbers, sizes)?);
        let spare = self.sub(longest, lengths)?;
        let [above, below] = band.right_aligned.map(|right| if right { spare } else { zero });
        let is_above = self.binary(Binary::Greater, numbers, zero)?;
        self.select(is_above, above, below)
    }
}
