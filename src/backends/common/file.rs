//! A finished file as a runtime meets it, whoever wrote it.

use indexmap::IndexSet;

use super::site::Site;
use crate::ir::Program;
use crate::ir::operators::Foreign;
use crate::support::schema::BuiltinOperator as B;

/// What a file holds beyond its program. The default stands for one that this converter is about to write.
#[derive(Default)]
pub struct Container<'a> {
    pub codes: Vec<OperatorCode<'a>>,
    /// These count even if nothing reads them.
    pub has_variable_tensors: bool,
    pub has_strings: bool,
    /// Whether buffers lie behind the flatbuffer, as in a file past 2 GiB.
    pub has_offsets: bool,
    /// Whether a constant is sparse, compressed, in another file, or quantized in an unknown way.
    pub has_special_storage: bool,
    /// Whether a tensor has a type of under 8 bits, or another that the IR lacks.
    pub has_foreign_types: bool,
    /// Whether all of those are int4 constants.
    pub has_only_int4: bool,
    /// Whether a tensor has several scales, and not one for each index of their axis.
    pub has_stray_scales: bool,
    /// Whether a signature has another subgraph than the first.
    pub has_later_signatures: bool,
}

#[derive(Clone, Copy)]
pub struct OperatorCode<'a> {
    pub builtin: B,
    pub name: &'a str,
    pub version: i32,
    pub is_used: bool,
}

pub struct File<'a> {
    pub program: &'a Program,
    pub container: &'a Container<'a>,
    /// One for each node, those of subgraphs included.
    pub nodes: &'a [Site<'a>],
}

impl<'a> File<'a> {
    /// The nodes that an operator stands for, whose operands have passed its checks.
    pub fn sites(&self) -> impl Iterator<Item = Site<'a>> + use<'a> {
        self.nodes.iter().copied().filter(|site| !site.op.is::<Foreign>())
    }

    /// The other nodes, of whose operands nothing can be assumed.
    pub fn foreign(&self) -> impl Iterator<Item = (&'a Foreign, Site<'a>)> + use<'a> {
        self.nodes.iter().filter_map(|&site| {
            let foreign = site.op.get::<Foreign>()?;
            Some((foreign, Site { code: foreign.code, ..site }))
        })
    }

    pub fn used_codes(&self) -> impl Iterator<Item = &'a OperatorCode<'a>> + use<'a> {
        self.container.codes.iter().filter(|code| code.is_used)
    }
}

/// Why a file is not known to run on a target. The tables are cautious, so most reasons are doubts.
#[derive(Default)]
pub struct Findings {
    pub failures: IndexSet<String>,
    pub doubts: IndexSet<String>,
}

impl Findings {
    /// For a fact that stops the runtime, or makes it wrong.
    pub fn fail(&mut self, reason: impl Into<String>) {
        self.failures.insert(reason.into());
    }

    pub fn doubt(&mut self, reason: impl Into<String>) {
        self.doubts.insert(reason.into());
    }

    pub fn is_empty(&self) -> bool {
        self.failures.is_empty() && self.doubts.is_empty()
    }
}
