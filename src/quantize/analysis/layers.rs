//! The constant weights of a program's layers, and what the samples multiply them by.

use std::collections::{HashMap, HashSet};

use super::relations::{Handling, Relations};
use super::values::{Id, Values};
use crate::ir::operators::{Conv2d, DepthwiseConv2d, FullyConnected, Lstm, Slide, TransposeConv2d};
use crate::ir::{DType, Graph, Node, Range, Role, Scaling, Tensor, Value};
use crate::support::diagnostic::Result;

/// The covariances of all layers together have at most this many elements. The smallest come first.
const MAX_COVARIANCES: usize = 1 << 21;

/// Rounding against a covariance takes time that grows with the cube of this.
const MAX_DEPTH: usize = 1 << 10;

/// Clustered weights have at most this many values beside 0.
const MAX_CLUSTERS: usize = 64;

/// How many of the rows that a layer computes at once are looked at.
const ROWS_PER_CALL: usize = 32;

/// Weights, which any number of nodes may share, seen as a row for each output channel.
pub struct Matrix {
    pub tensor: Tensor,
    pub axis: usize,
    pub rows: usize,
    pub depth: usize,
    /// Each of this many runs of rows reads input channels of its own.
    pub groups: usize,
    /// The LSTM's kernel takes only a per-tensor scale.
    pub allows_per_channel: bool,
    pub is_dense: bool,
    pub readers: usize,
    /// The largest absolute weight.
    pub largest: f32,
    /// Whether its rows have only a few distinct values, so that the file compresses well.
    pub is_clustered: bool,
    /// The quantized values and scales of the source, if the kernel takes those.
    pub in_source: Option<Tensor>,
}

/// Sums over the vectors that the rows of a [`Matrix`] were multiplied by, for each group.
#[derive(Clone)]
pub struct Moments {
    pub count: usize,
    pub sums: Vec<f64>,
    /// Of the product of each two elements, below the diagonal and on it. Empty if they are not kept.
    pub products: Vec<f32>,
}

pub struct Layers {
    pub matrices: Vec<Matrix>,
    /// The matrix that a constant is.
    index: HashMap<Id, usize>,
}

impl Layers {
    /// Weights that the source stores in the type `kept` stay as they are.
    pub fn of(values: &Values, relations: &Relations, kept: Option<DType>) -> Result<Self> {
        let mut layers = Self { matrices: Vec::new(), index: HashMap::new() };
        let mut alike = HashMap::<_, Vec<usize>>::new();
        for (&(graph, node), &handling) in values.nodes.iter().zip(&relations.handlings) {
            for (slot, axis) in weight_slots(node).filter(|_| handling == Handling::Computes) {
                let Some(tensor) = graph.fact(node.inputs[slot]).tensor() else { continue };
                let (groups, allows_per_channel) =
                    (groups(graph, node, tensor), !node.op.is::<Lstm>());
                let candidates = alike
                    .entry((tensor.fingerprint(), tensor.shape(), axis, groups, allows_per_channel))
                    .or_default();
                let mut found = None;
                for &earlier in candidates.iter().rev().take(8) {
                    if found.is_none()
                        && layers.matrices[earlier].tensor.has_same_elements(tensor)?
                    {
                        found = Some(earlier);
                    }
                }
                let number = found.unwrap_or(layers.matrices.len());
                if found.is_none() {
                    let rows = tensor.shape()[axis] as usize;
                    let (depth, largest) =
                        (tensor.len() as usize / rows.max(1), tensor.magnitudes(None)?[0]);
                    let in_source = kept.and_then(|dtype| {
                        in_source(tensor, dtype, allows_per_channel.then_some(axis))
                    });
                    let is_per_tensor = in_source
                        .as_ref()
                        .and_then(Tensor::scales)
                        .is_some_and(|scales| scales.values.len() == 1);
                    let mut matrix = Matrix {
                        in_source,
                        tensor: tensor.clone(),
                        axis,
                        rows,
                        depth,
                        groups,
                        allows_per_channel: allows_per_channel
                            && !is_per_tensor
                            && kept != Some(DType::U8),
                        is_dense: node.op.is::<FullyConnected>(),
                        readers: 0,
                        largest,
                        is_clustered: false,
                    };
                    if matrix.in_source.is_none() {
                        matrix.find_clusters()?;
                    }
                    layers.matrices.push(matrix);
                    candidates.push(number);
                }
                layers.matrices[number].readers += 1;
                layers.index.insert(values.id(graph, node.inputs[slot]), number);
            }
        }
        Ok(layers)
    }

    pub fn number(&self, values: &Values, graph: &Graph, weights: Value) -> usize {
        self.index[&values.id(graph, weights)]
    }

    /// Empty ones for each matrix.
    pub fn moments(&self) -> Vec<Moments> {
        let size = |matrix: &Matrix| matrix.groups * matrix.depth * matrix.depth;
        let empty = |matrix: &Matrix| Moments {
            count: 0,
            sums: vec![0.0; matrix.groups * matrix.depth],
            products: Vec::new(),
        };
        let mut moments = Vec::from_iter(self.matrices.iter().map(empty));
        let mut order = Vec::from_iter(
            self.matrices.iter().zip(&mut moments).filter(|(matrix, _)| matrix.depth <= MAX_DEPTH),
        );
        order.sort_by_key(|(matrix, _)| size(matrix));
        let mut total = 0;
        for (matrix, moments) in order {
            total += size(matrix);
            moments.products.resize(if total <= MAX_COVARIANCES { size(matrix) } else { 0 }, 0.0);
        }
        moments
    }
}

/// `axis` is the one along which the kernel takes scales, if any. Only uint8 may have a zero point.
fn in_source(weights: &Tensor, dtype: DType, axis: Option<usize>) -> Option<Tensor> {
    let stored = &weights.narrow_source()?.tensor;
    let scales = stored.scales().filter(|_| stored.dtype() == dtype)?;
    let is_per_tensor = scales.values.len() == 1;
    let fits = match dtype {
        DType::U8 => is_per_tensor,
        _ => scales.zero == 0 && (is_per_tensor || scales.axis == axis),
    };
    fits.then(|| stored.clone())
}

/// The operands of an integer layer that are weights, each with its axis of output channels.
pub fn weight_slots(node: &Node) -> impl Iterator<Item = (usize, usize)> {
    let slots = (0..node.inputs.len()).filter(|_| node.op.integers().scaling == Scaling::Layer);
    slots.filter_map(|slot| match node.op.role(slot) {
        Role::Weights(axis) if node.inputs[slot] != Value::ABSENT => Some((slot, axis)),
        _ => None,
    })
}

fn groups(graph: &Graph, node: &Node, weights: &Tensor) -> usize {
    let channels = graph.fact(node.inputs[0]).dims().last().and_then(|dim| dim.fixed());
    match channels {
        Some(channels) if node.op.is::<Conv2d>() => {
            (channels / weights.shape()[3].max(1)).max(1) as usize
        }
        Some(channels) if node.op.is::<DepthwiseConv2d>() => channels.max(1) as usize,
        _ => 1,
    }
}

impl Matrix {
    /// If all rows share their values they get a per-tensor scale, and so share quantized values too.
    fn find_clusters(&mut self) -> Result<()> {
        let (weights, depth) = (self.load()?, self.depth.max(1));
        let is_clustered = |weights: &[f32]| {
            let (kept, mut seen) = (weights.iter().filter(|&&x| x != 0.0), HashSet::new());
            kept.clone().all(|x| !seen.insert(x.to_bits()) || seen.len() <= MAX_CLUSTERS)
                && 4 * seen.len() <= kept.count()
        };
        let shares_values = is_clustered(&weights)
            && weights.chunks(depth).all(|row| Range::of(row).magnitude() >= self.largest / 4.0);
        self.is_clustered = shares_values || weights.chunks(depth).all(is_clustered);
        self.allows_per_channel &= !shares_values;
        Ok(())
    }

    /// The elements, row after row.
    pub fn load(&self) -> Result<Vec<f32>> {
        let flat = self.tensor.load()?;
        Ok(if self.axis == 0 {
            flat
        } else {
            flat.reshape(&[self.depth as i64, self.rows as i64])?.transpose(&[1, 0])?
        }
        .f32s()?
        .to_vec())
    }

    /// The reverse of [`Self::load`].
    pub fn stored(&self, rows: &Tensor) -> Result<Tensor> {
        let rows = if self.axis == 0 { rows.clone() } else { rows.transpose(&[1, 0])?.load()? };
        rows.reshape(self.tensor.shape())
    }
}

impl Moments {
    /// Adds some of the vectors with which `node` has just computed `result`, by its weights in `slot`.
    pub fn watch(
        &mut self,
        matrix: &Matrix,
        node: &Node,
        slot: usize,
        input: &Tensor,
        result: &Tensor,
    ) -> Result<()> {
        let is_recurrent = node.op.is::<Lstm>() && Lstm::RECURRENT_WEIGHTS.contains(&slot);
        let source = if is_recurrent { result } else { input };
        let (elements, count) = (source.f32s()?, result.len() as usize / matrix.rows.max(1));
        let stride = (count / ROWS_PER_CALL) | 1;
        let rows = (0..count).skip(self.count / ROWS_PER_CALL % stride).step_by(stride);
        let window = node
            .op
            .get()
            .map(|&Conv2d(window, _)| window)
            .or(node.op.get().map(|&DepthwiseConv2d(window, _)| window));
        let Some(window) = window else {
            if !node.op.is::<TransposeConv2d>() {
                rows.for_each(|row| {
                    self.add(matrix, &elements[row * matrix.depth..][..matrix.depth])
                });
            }
            return Ok(());
        };
        let slide = Slide::new(window, input.shape(), &matrix.tensor.shape()[1..], result.shape());
        let (channels, run) = (input.shape()[3] as usize, matrix.depth / slide.taps().max(1));
        if channels != matrix.groups * run {
            return Ok(());
        }
        for row in rows {
            let mut vectors = vec![0.0; matrix.groups * matrix.depth];
            slide.visit(row, |tap, pixel| {
                let runs = elements[pixel * channels..][..channels].chunks(run);
                vectors
                    .chunks_mut(matrix.depth)
                    .zip(runs)
                    .for_each(|(vector, own)| vector[tap * run..][..run].copy_from_slice(own));
            });
            self.add(matrix, &vectors);
        }
        Ok(())
    }

    /// `vectors` has one for each group.
    fn add(&mut self, matrix: &Matrix, vectors: &[f32]) {
        if matrix.depth == 0 || !vectors.iter().all(|x| x.is_finite()) {
            return;
        }
        self.count += 1;
        self.sums.iter_mut().zip(vectors).for_each(|(sum, &x)| *sum += f64::from(x));
        for (square, vector) in
            self.products.chunks_mut(matrix.depth * matrix.depth).zip(vectors.chunks(matrix.depth))
        {
            for (at, (row, &x)) in square
                .chunks_mut(matrix.depth)
                .zip(vector)
                .enumerate()
                .filter(|(_, (_, x))| **x != 0.0)
            {
                row[..=at].iter_mut().zip(vector).for_each(|(sum, y)| *sum += x * y);
            }
        }
    }
}
