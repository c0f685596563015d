//! LiteRT.js takes inputs and outputs of three types only. Others travel in one of those.

use indexmap::{IndexMap, IndexSet};

use super::bounds::{self, Bounds};
use crate::backends::common::obstacle::Obstacle;
use crate::backends::common::site::interface;
use crate::ir::DType::{
    BF16, Bool, C64, C128, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64,
};
use crate::ir::build::Casts;
use crate::ir::operators::{Cast, Refused};
use crate::ir::{Builder, Copier, DType, EntryPoint, Fact, Program, Value, element_count};
use crate::passes::prune::prune;
use crate::support::diagnostic::Result;

const TYPES: &[DType] = &[F32, I32, U8];

/// The type that stands in for one that it lacks.
fn carrier(dtype: DType) -> Option<DType> {
    match dtype {
        Bool => Some(U8),
        F16 | BF16 | F64 => Some(F32),
        I8 | I16 | U16 | U32 | I64 | U64 => Some(I32),
        _ => None,
    }
}

/// The names of the inputs and outputs that were changed, by their type in the source.
type Changes = IndexMap<DType, IndexSet<String>>;

/// An output that might lose something keeps its type, and so is an obstacle. It gives notes.
pub fn narrow(program: &mut Program) -> Result<Vec<String>> {
    let mut changes = Changes::new();
    if Refused::reasons(program.graphs()).is_empty() {
        for entry in &mut program.entries {
            if interface(entry).any(|(_, fact)| carrier(fact.dtype).is_some()) {
                narrow_entry(entry, &mut changes)?;
            }
        }
    }
    let note = |(dtype, names): (DType, IndexSet<String>)| {
        let (verb, carrier) = (if names.len() == 1 { "is" } else { "are" }, carrier(dtype)?);
        let how = match dtype {
            Bool => ", with 0 for false and 1 for true",
            U32 => ", with the same bits",
            _ => "",
        };
        let names = Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(", ");
        Some(format!("LiteRT.js takes no {dtype}, so {names} {verb} {carrier}{how}."))
    };
    Ok(changes.into_iter().filter_map(note).collect())
}

fn narrow_entry(entry: &mut EntryPoint, changes: &mut Changes) -> Result<()> {
    let (old, mut b) = (&entry.graph, Builder::default());
    let mut record = |dtype, name: &String| changes.entry(dtype).or_default().insert(name.clone());
    let (mut copier, mut given) = (Copier::new(old), Vec::new());
    for (name, &input) in entry.inputs.iter().zip(&old.inputs) {
        let fact = old.fact(input);
        let dtype = carrier(fact.dtype).unwrap_or(fact.dtype);
        let outer = b.input(Fact { dtype, ..fact.clone() })?;
        let inner = convert(&mut b, outer, fact.dtype)?;
        copier.bind(&b, input, inner);
        // A negative number wraps around in an unsigned type.
        given.push(Bounds::of_type(if fact.dtype == I64 { I32 } else { fact.dtype }));
        if dtype != fact.dtype {
            record(fact.dtype, name);
        }
    }
    let (mut outputs, bounds) = (copier.copy_all(&mut b)?, bounds::of_outputs(old, &given));
    for ((name, output), bounds) in entry.outputs.iter().zip(&mut outputs).zip(bounds) {
        let dtype = b.dtype(*output);
        let fits = match dtype {
            I64 | U64 => Bounds::of_type(I32).contains(bounds),
            F64 => b.made_by::<Cast>(*output).is_some_and(|(_, x)| F32.holds(b.dtype(x[0]))),
            _ => true,
        };
        if let Some(carrier) = carrier(dtype).filter(|_| fits) {
            b.origin = b.producer(*output).map(|node| node.origin.clone()).unwrap_or_default();
            *output = convert(&mut b, *output, carrier)?;
            record(dtype, name);
        }
    }
    entry.graph = b.finish(outputs);
    prune(&mut entry.graph);
    Ok(())
}

fn convert(b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    if b.dtype(x) == U32 || dtype == U32 { b.bitcast(x, dtype) } else { b.cast(x, dtype) }
}

pub fn obstacles(program: &Program) -> Vec<Obstacle> {
    let tensors = program.entries.iter().flat_map(interface);
    tensors.filter_map(|(name, fact)| obstacle(name, fact)).collect()
}

fn obstacle(name: &str, fact: &Fact) -> Option<Obstacle> {
    let dtype = fact.stored_type();
    if fact.fixed_shape().is_none() {
        // It compares each input's shape with one that has -1 there.
        let reason = format!("cannot take the dynamic dimension of `{name}`, which is {fact}");
        return Obstacle::new(reason, "pass --input-shape, and pad outputs in the model");
    }
    if element_count(fact.dims()).is(0) {
        let help = "leave it out with --inputs or --outputs";
        return Obstacle::new(format!("has no buffer for `{name}`, which is empty"), help);
    }
    let help = match dtype {
        _ if TYPES.contains(&dtype) => return None,
        _ if fact.quant.is_some() => "pass --io-type uint8 or float32",
        I64 | U64 => "its values may not fit in int32; if they do, cast it to int32 in the model",
        F64 => "cast it to float32 in the model",
        C64 | C128 => "give its real and imaginary parts apart",
        _ => "leave it out with --inputs or --outputs, and do that part in JavaScript",
    };
    Obstacle::new(format!("takes only float32, int32 and uint8, and `{name}` is {fact}"), help)
}
