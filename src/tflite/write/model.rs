//! What the subgraphs of a file share while it is written.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use flatbuffers::FlatBufferBuilder;
use indexmap::IndexSet;

use super::buffers::Buffers;
use crate::ir::{Graph, Sink, Version};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::BuiltinOperator;

/// Tables share one space of ids with variables, which the runtime numbers from 0.
const FIRST_TABLE_ID: i32 = 1 << 30;

/// The most that the description of a model may take, which leaves its builder room to finish.
const MAX_HEAD: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct OperatorCode<'a> {
    pub builtin: BuiltinOperator,
    pub custom: Option<&'a str>,
    pub version: Version,
}

#[derive(Default)]
pub struct Model<'a> {
    pub fbb: FlatBufferBuilder<'static>,
    pub buffers: Buffers,
    pub sparse: super::sparse::SparseConstants,
    pub vectors: super::vectors::Vectors,
    /// For each tensor of each subgraph, its offset in Micro's arena, or -1.
    pub arena_offsets: Vec<i32>,
    pub names: super::names::Names,
    /// The subgraphs in the order of their indices. Writing one may append others.
    pub graphs: Vec<(&'a Graph, &'static str)>,
    pub codes: IndexSet<OperatorCode<'a>>,
    pub counts: BTreeMap<&'a str, usize>,
    tables: HashMap<Arc<str>, i32>,
}

impl<'a> Sink<'a> for Model<'a> {
    fn builder(&mut self) -> &mut FlatBufferBuilder<'static> {
        &mut self.fbb
    }

    fn add_subgraph(&mut self, graph: &'a Graph, role: &'static str) -> i32 {
        self.graphs.push((graph, role));
        self.graphs.len() as i32 - 1
    }

    fn table_id(&mut self, name: &Arc<str>) -> i32 {
        let next = FIRST_TABLE_ID + self.tables.len() as i32;
        *self.tables.entry(name.clone()).or_insert(next)
    }

    fn reserve(&self, extra: usize) -> Result<()> {
        let size = self.fbb.unfinished_data().len() + extra;
        ensure!(size <= MAX_HEAD, Limit, "the model is larger than 1 GiB without its weights");
        Ok(())
    }
}

impl<'a> Model<'a> {
    /// Counts one use of `code`, and gives its index.
    pub fn use_code(&mut self, code: OperatorCode<'a>) -> u32 {
        let name = code.custom.or(code.builtin.variant_name()).unwrap_or_default();
        *self.counts.entry(name).or_default() += 1;
        self.codes.insert_full(code).0 as u32
    }
}
