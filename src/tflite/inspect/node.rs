//! One operator of a file with its tensors, and what its code says of their roles.

use std::collections::HashSet;

use crate::ir::operators::Custom;
use crate::ir::{DType, Dim, Fact};
use crate::support::schema::BuiltinOperator as B;
use crate::tflite::read::model::{Code, Model, Operator, Subgraph, Tensor};

#[derive(Clone, Copy)]
pub struct Node<'m, 'a> {
    pub code: &'m Code,
    pub operator: &'m Operator<'a>,
    pub graph: &'m Subgraph<'a>,
}

impl<'a> Model<'a> {
    pub fn nodes_of<'m>(&'m self, graph: &'m Subgraph<'a>) -> impl Iterator<Item = Node<'m, 'a>> {
        let node = move |operator: &'m Operator<'a>| Node {
            code: &self.codes[operator.code],
            operator,
            graph,
        };
        graph.operators.iter().map(node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node<'_, 'a>> {
        self.subgraphs.iter().flat_map(|graph| self.nodes_of(graph))
    }

    /// Without repeats of an unknown custom operator, whose name is all that counts, and may be long.
    pub fn nodes_to_judge(&self) -> impl Iterator<Item = Node<'_, 'a>> {
        let mut seen = HashSet::new();
        self.nodes().filter(move |node| {
            node.code.builtin != B::CUSTOM
                || Custom::STOCK.contains(&node.code.name.as_str())
                || seen.insert(node.operator.code)
        })
    }

    pub fn tensors(&self) -> impl Iterator<Item = &Tensor<'a>> {
        self.subgraphs.iter().flat_map(|graph| &graph.tensors)
    }
}

impl Tensor<'_> {
    /// The type in which operators think of it: float32 for quantized reals.
    pub fn meaning(&self) -> DType {
        if self.is_quantized() { DType::F32 } else { self.kind.dtype() }
    }

    pub fn fact(&self) -> Fact {
        let dims = self.shape.iter().map(|size| size.map_or(Dim::Unknown, Dim::Fixed));
        Fact::new(self.meaning(), Vec::from_iter(dims))
    }
}

impl<'m, 'a> Node<'m, 'a> {
    /// The name of a builtin, which no custom operator can pass for.
    pub fn builtin(self) -> &'m str {
        if self.code.builtin == B::CUSTOM { "CUSTOM" } else { &self.code.name }
    }

    pub fn input(self, slot: usize) -> Option<&'m Tensor<'a>> {
        Some(&self.graph.tensors[(*self.operator.inputs.get(slot)?)?])
    }

    pub fn inputs(self) -> impl Iterator<Item = &'m Tensor<'a>> {
        self.operator.inputs.iter().flatten().map(|&index| &self.graph.tensors[index])
    }

    pub fn outputs(self) -> impl Iterator<Item = &'m Tensor<'a>> {
        self.operator.outputs.iter().map(|&index| &self.graph.tensors[index])
    }

    pub fn rank(self) -> usize {
        self.inputs().chain(self.outputs()).map(|tensor| tensor.shape.len()).max().unwrap_or(0)
    }

    /// The tensor whose type picks the kernel.
    pub fn data(self) -> Option<&'m Tensor<'a>> {
        match self.builtin() {
            "SPLIT" | "FILL" | "SELECT" | "SELECT_V2" | "SCATTER_ND" | "ASSIGN_VARIABLE" => {
                self.input(1)
            }
            "TRANSPOSE_CONV" | "CONV_3D_TRANSPOSE" | "ONE_HOT" => self.input(2),
            "EMBEDDING_LOOKUP" | "RANDOM_UNIFORM" | "RANDOM_STANDARD_NORMAL" | "READ_VARIABLE" => {
                self.outputs().next()
            }
            _ => self.input(0),
        }
    }

    /// The places of the operands that decide the shape of a result.
    pub fn size_slots(self) -> &'static [usize] {
        match self.builtin() {
            "FILL" | "SPLIT" | "TRANSPOSE_CONV" | "CONV_3D_TRANSPOSE" => &[0],
            "RANDOM_UNIFORM" | "RANDOM_STANDARD_NORMAL" => &[0],
            "RESHAPE" | "EXPAND_DIMS" | "BROADCAST_TO" | "TILE" | "TRANSPOSE" | "REVERSE_V2" => {
                &[1]
            }
            "PAD" | "PADV2" | "MIRROR_PAD" | "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR" => &[1],
            "SUM" | "MEAN" | "REDUCE_PROD" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_ANY" => &[1],
            "REDUCE_ALL" | "ARG_MAX" | "ARG_MIN" | "CUMSUM" | "ONE_HOT" | "TOPK_V2" => &[1],
            "RFFT2D" | "SPARSE_TO_DENSE" | "SEGMENT_SUM" => &[1],
            "SCATTER_ND" => &[2],
            "MULTINOMIAL" => &[0, 1],
            "SLICE" | "SPLIT_V" | "SPACE_TO_BATCH_ND" | "BATCH_TO_SPACE_ND" | "DILATE" => &[1, 2],
            name if name.starts_with("UNSORTED_SEGMENT") => &[1, 2],
            "RANGE" => &[0, 1, 2],
            "STRIDED_SLICE" => &[1, 2, 3],
            _ => &[],
        }
    }

    pub fn computed_sizes(self) -> impl Iterator<Item = usize> {
        let slots = self.size_slots().iter().copied();
        slots.filter(move |&slot| self.input(slot).is_some_and(|sizes| !sizes.is_constant))
    }
}
