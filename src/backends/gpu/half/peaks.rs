//! Runs the samples once in float32, and keeps the largest magnitude of each tensor.

use std::collections::HashMap;

use super::trial::{self, Inputs};
use crate::backends::backend::Evidence;
use crate::ir::interpret::{Interpreter, Watcher, address};
use crate::ir::samples::{Calibration, Call};
use crate::ir::{DType, Graph, Node, Program, Tensor, Value};
use crate::support::diagnostic::Result;

/// The trial takes up to this many calls of an entry, and more only within this many steps.
const MAX_CALLS: i64 = 32;
const MAX_STEPS: i64 = 1 << 35;

/// Of the finite elements, by the address of a graph and a value in it.
#[derive(Default)]
pub struct Peaks {
    found: HashMap<(usize, Value), f32>,
    /// Over all computed tensors of the running call.
    of_call: f32,
}

impl Peaks {
    pub fn of(&self, graph: usize, value: Value) -> f64 {
        self.found.get(&(graph, value)).copied().unwrap_or(0.0).into()
    }

    fn see(&mut self, graph: &Graph, value: Value, tensor: &Tensor) -> Result<f32> {
        if tensor.dtype() != DType::F32 {
            return Ok(0.0);
        }
        // Magnitudes are ordered as their bits are, and a maximum of integers is vectorized.
        let bits = |x: &f32| if x.abs() < f32::INFINITY { x.abs().to_bits() as i32 } else { 0 };
        let peak = f32::from_bits(tensor.f32s()?.iter().map(bits).fold(0, i32::max) as u32);
        let known = self.found.entry((address(graph), value)).or_default();
        *known = known.max(peak);
        Ok(peak)
    }
}

impl Watcher for Peaks {
    fn input(&mut self, graph: &Graph, value: Value, tensor: &mut Tensor) -> Result<()> {
        self.see(graph, value, tensor).map(drop)
    }

    fn node(
        &mut self,
        graph: &Graph,
        node: &Node,
        _: &[Option<Tensor>],
        results: &mut [Tensor],
    ) -> Result<()> {
        for x in node.operands() {
            if let Some(constant) = graph.fact(x).tensor()
                && !self.found.contains_key(&(address(graph), x))
            {
                self.see(graph, x, constant)?;
            }
        }
        for (&y, result) in node.outputs.iter().zip(results) {
            self.of_call = self.see(graph, y, result)?.max(self.of_call);
        }
        Ok(())
    }
}

pub struct Measured {
    pub count: u64,
    pub peaks: Peaks,
    /// For each entry, its first calls, and then the later one with the largest tensor.
    pub calls: Vec<Vec<Inputs>>,
}

pub fn measure(program: &Program, samples: &Calibration, evidence: &Evidence) -> Result<Measured> {
    let mut interpreter = Interpreter::watched(Peaks::default());
    interpreter.start(program)?;
    let room = program.entries.iter().map(|entry| MAX_STEPS / trial::work(&entry.graph).max(1));
    let room = Vec::from_iter(room.map(|count| count.clamp(2, MAX_CALLS) as usize));
    let (mut calls, mut loudest) = (vec![Vec::new(); room.len()], vec![0.0; room.len()]);
    let progress = evidence.on_sample;
    let coverage = samples.for_each_call(program, evidence.input_order, progress, |call| {
        interpreter.watcher.of_call = 0.0;
        call.run(program, &mut interpreter, Call::BUDGET)?;
        let (own, peak) = (&mut calls[call.entry], interpreter.watcher.of_call);
        if own.len() < room[call.entry] || peak > loudest[call.entry] {
            own.truncate(room[call.entry] - 1);
            own.push(call.inputs);
            loudest[call.entry] = peak;
        }
        Ok(())
    })?;
    let count = coverage.of_all_signatures(program)?.calls();
    Ok(Measured { count, peaks: interpreter.watcher, calls })
}
