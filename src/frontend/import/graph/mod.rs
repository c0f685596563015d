//! A graph as TensorFlow keeps it, in no order, and its conversion to a function's body.

mod control_flow;
mod references;
mod scopes;
mod tensor_arrays;
mod unsorted;

pub use references::{is_variable, is_writer};
pub use unsorted::{Graph, constant, first_result, new_node, producer, source, sources};

use crate::ir::source::{Body, Module, Name};
use crate::support::diagnostic::Result;

impl Graph {
    /// The body of the function `name`. Functions for its TF1 control flow go into `module`.
    pub fn into_body(mut self, name: &Name, module: &mut Module) -> Result<Body> {
        references::rewrite(&mut self)?;
        tensor_arrays::rewrite(&mut self)?;
        control_flow::rewrite(&mut self, name, module)?;
        self.sort()
    }
}
