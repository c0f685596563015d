//! Einsum, as transposes and reshapes around one matrix product.

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{
    Arithmetic, Fills, Gathers, Products, Reductions, Reshapes, Sizes, Transposes,
};
use crate::ir::operators::{Binary, Reduction};
use crate::ir::{Builder, Dim, Shape, Value};
use crate::support::diagnostic::{Result, bail, ensure, error};
use crate::support::limits::MAX_RANK;

pub const ENTRIES: &[SourceOp] = &[op("Einsum", einsum)];

#[derive(Clone, Copy, PartialEq)]
enum Label {
    Letter(char),
    /// An axis under the ellipsis, counted from its end. Only these broadcast.
    Hidden(usize),
}

/// A tensor with a label for each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

fn einsum(b: &mut Builder, args: &Args) -> Result<Value> {
    let equation: &str = args.attrs.get("equation")?;
    let (inputs, output) = equation
        .split_once("->")
        .ok_or_else(|| error!(InvalidModel, "the equation has no `->`"))?;
    let count = inputs.split(',').count();
    ensure!(count == args.inputs.len(), InvalidModel, "the equation needs {count} operands");
    let (mut terms, mut hidden) = (Vec::new(), 0);
    for (subscripts, &value) in inputs.split(',').zip(args.inputs) {
        let unnamed = b.rank(value).saturating_sub(parse(subscripts, 0)?.len());
        let labels = parse(subscripts, unnamed)?;
        let fits = labels.len() == b.rank(value);
        ensure!(fits, InvalidModel, "`{subscripts}` does not fit {}", b.fact(value));
        hidden = hidden.max(unnamed);
        terms.push(Term { value, labels }.diagonal(b)?);
    }
    ensure!(hidden == 0 || output.contains("..."), InvalidModel, "the output lacks the ellipsis");
    let output = parse(output, hidden)?;
    let bound = output.iter().all(|label| terms.iter().any(|term| term.labels.contains(label)));
    ensure!(bound, InvalidModel, "the output has a label that no operand has");

    let wanted = distinct(&output);
    let result = match &terms[..] {
        [only] => only.summed_to(b, &wanted)?,
        [x, y] => {
            let x = x.summed_to(b, &[&wanted[..], &y.labels].concat())?;
            let y = y.summed_to(b, &[&wanted[..], &x.labels].concat())?;
            contract(b, x, y, &wanted)?
        }
        _ => bail!(InvalidModel, "takes one or two operands"),
    };
    result.spread(b, &output)
}

/// The labels of one side, whose ellipsis, if it has one, stands for `hidden` axes.
fn parse(subscripts: &str, hidden: usize) -> Result<Vec<Label>> {
    let (before, after, hidden) = match subscripts.split_once("...") {
        Some((before, after)) => (before, after, hidden),
        None => (subscripts, "", 0),
    };
    let letters =
        |text: &str| Vec::from_iter(text.chars().filter(|c| *c != ' ').map(Label::Letter));
    let labels = [letters(before), (0..hidden).rev().map(Label::Hidden).collect(), letters(after)];
    let labels = labels.concat();
    ensure!(labels.len() <= MAX_RANK, Limit, "a tensor has more than {MAX_RANK} dimensions");
    ensure!(!labels.contains(&Label::Letter('.')), InvalidModel, "the equation has a stray dot");
    Ok(labels)
}

fn select(labels: &[Label], keep: impl Fn(&Label) -> bool) -> Vec<Label> {
    labels.iter().copied().filter(keep).collect()
}

fn distinct(labels: &[Label]) -> Vec<Label> {
    let firsts = (0..labels.len()).filter(|&axis| !labels[..axis].contains(&labels[axis]));
    firsts.map(|axis| labels[axis]).collect()
}

/// The first two axes that share a label.
fn repeat(labels: &[Label]) -> Option<[usize; 2]> {
    let earlier = |axis: usize| labels[..axis].iter().position(|label| *label == labels[axis]);
    (0..labels.len()).find_map(|axis| Some([earlier(axis)?, axis]))
}

/// Multiplies two terms, and sums over the labels that are not `wanted`, which both have.
fn contract(b: &mut Builder, mut x: Term, mut y: Term, wanted: &[Label]) -> Result<Term> {
    for label in select(&x.labels, |label| matches!(label, Label::Letter(_)) && y.has(label)) {
        let (left, right) = (x.sizes(b, &[label])[0], y.sizes(b, &[label])[0]);
        ensure!(left.may_equal(right), InvalidModel, "one label has sizes {left} and {right}");
    }
    if x.labels.iter().all(|label| wanted.contains(label)) {
        let (x, y) = (x.aligned(b, wanted)?, y.aligned(b, wanted)?);
        return Ok(Term { value: b.mul(x, y)?, labels: wanted.to_vec() });
    }
    // Weights belong on the right. Failing that, the operand that gives the output's last axis.
    let rank_of = |term: &Term, other: &Term| {
        let last = wanted.iter().rfind(|label| term.has(label) != other.has(label));
        (b.tensor(term.value).is_some(), last.is_some_and(|label| term.has(label)))
    };
    if rank_of(&x, &y) > rank_of(&y, &x) {
        std::mem::swap(&mut x, &mut y);
    }
    let summed = select(&x.labels, |label| !wanted.contains(label));
    let batch = select(wanted, |label| x.has(label) && y.has(label));
    let rows = select(&x.labels, |label| !y.has(label));
    let columns = select(wanted, |label| !x.has(label));
    let free_sizes = [x.sizes(b, &rows), y.sizes(b, &columns)].concat();

    // Without batch labels, the right operand is one matrix, so the rows need not be merged.
    let (outer, inner) = match batch.is_empty() {
        true => rows.split_at(rows.len().saturating_sub(1)),
        false => (&batch[..], &rows[..]),
    };
    let (left, adj_x) = x.matrices(b, outer, inner, &summed)?;
    let (right, adj_y) = y.matrices(b, &batch, &summed, &columns)?;
    let product = b.matmul(left, right, adj_x, adj_y)?;
    let shape = [&b.shape(product)[..batch.len()], &free_sizes].concat();
    Ok(Term { value: b.reshape_to(product, &shape)?, labels: [batch, rows, columns].concat() })
}

impl Term {
    fn has(&self, label: &Label) -> bool {
        self.labels.contains(label)
    }

    /// The axes of those `labels` that this term has.
    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, b: &Builder, labels: &[Label]) -> Shape {
        let shape = b.shape(self.value);
        self.axes(labels).into_iter().map(|axis| shape[axis]).collect()
    }

    /// Keeps one axis for each label, with the elements whose indices agree on all of them.
    fn diagonal(mut self, b: &mut Builder) -> Result<Self> {
        while let Some(pair) = repeat(&self.labels) {
            let others = (0..self.labels.len()).filter(|axis| !pair.contains(axis));
            let order: Vec<usize> = pair.into_iter().chain(others).collect();
            let moved = b.transpose(self.value, &order)?;
            let shape = b.shape(moved);
            ensure!(shape[0].may_equal(shape[1]), InvalidModel, "one label has two sizes");
            let flat = b.merge_leading(moved, 2)?;
            let (size, one) = (b.dim(moved, 0)?, b.int(1));
            let (indices, step) = (b.iota(size)?, b.add(size, one)?);
            let positions = b.mul(indices, step)?;
            self.value = b.gather(flat, positions, 0, 0)?;
            self.labels = order[1..].iter().map(|&axis| self.labels[axis]).collect();
        }
        Ok(self)
    }

    fn summed_to(&self, b: &mut Builder, kept: &[Label]) -> Result<Self> {
        let axes = self.axes(&select(&self.labels, |label| !kept.contains(label)));
        let value = b.reduce(Reduction::Sum, self.value, &axes, false)?;
        Ok(Self { value, labels: select(&self.labels, |label| kept.contains(label)) })
    }

    /// The tensor with one axis for each of `labels`: of size 1 if it lacks or repeats the label.
    fn aligned(&self, b: &mut Builder, labels: &[Label]) -> Result<Value> {
        let moved = b.transpose(self.value, &self.axes(&distinct(labels)))?;
        let size = |axis: usize| {
            let own = self.sizes(b, &labels[axis..=axis]).pop();
            own.filter(|_| !labels[..axis].contains(&labels[axis])).unwrap_or(Dim::Fixed(1))
        };
        let shape: Shape = (0..labels.len()).map(size).collect();
        b.reshape_to(moved, &shape)
    }

    /// The tensor as matrices, and whether they are transposed. The last axis stays last if it
    /// can, because a transpose is then either needless or a copy of whole rows.
    fn matrices(
        &self,
        b: &mut Builder,
        batch: &[Label],
        rows: &[Label],
        columns: &[Label],
    ) -> Result<(Value, bool)> {
        let transposed = rows.last() == self.labels.last();
        let (rows, columns) = if transposed { (columns, rows) } else { (rows, columns) };
        let moved = b.transpose(self.value, &self.axes(&[batch, rows, columns].concat()))?;
        let (first, split) = (self.axes(batch).len(), self.labels.len() - columns.len());
        let mut groups: Vec<_> = (0..first).map(|axis| axis..axis + 1).collect();
        groups.extend([first..split, split..self.labels.len()]);
        Ok((b.merge_axes(moved, &groups)?, transposed))
    }

    /// The tensor in the order of `output`. A label that repeats there makes a diagonal.
    fn spread(&self, b: &mut Builder, output: &[Label]) -> Result<Value> {
        let mut result = self.aligned(b, output)?;
        for (axis, label) in output.iter().enumerate() {
            let Some(first) = output[..axis].iter().position(|other| other == label) else {
                continue;
            };
            let size = b.dim(result, first)?;
            let indices = b.iota(size)?;
            let [down, across] =
                [first, axis].map(|at| b.vector_on_axis(indices, at, output.len()));
            let on_diagonal = b.binary(Binary::Equal, down?, across?)?;
            let zero = b.scalar_like(result, 0.0)?;
            result = b.select(on_diagonal, result, zero)?;
        }
        Ok(result)
    }
}
