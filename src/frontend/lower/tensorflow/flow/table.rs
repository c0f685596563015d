//! Static lookup tables.
//!
//! TFLite's table maps only strings to int64 and back. With other types a key is first turned into
//! a row number, by that table or by a binary search, and the row's value is then gathered.

use super::vocabulary;
use crate::frontend::lower::resources::Resources;
use crate::frontend::lower::source_op::{Args, SourceOp, left_out, reads, writes};
use crate::ir::build::{Arithmetic, Fills, Gathers, Joins, Reshapes, Sizes};
use crate::ir::operators::{Binary, Hashtable, HashtableFind};
use crate::ir::source::Name;
use crate::ir::{Builder, DType, Fact, Known, Tensor, Value};
use crate::support::diagnostic::{Result, bail, ensure, error};

const MUTABLE: &str = "TFLite's tables cannot change. Use a StaticHashTable.";

pub const ENTRIES: &[SourceOp] = &[
    reads("HashTableV2", handle).note("Keys are strings or integers."),
    writes("LookupTableImportV2", import).note("The keys and values must be constant."),
    writes("InitializeTableV2", import).note("The keys and values must be constant."),
    writes("InitializeTableFromTextFileV2", import_file).note("The file must be an asset."),
    reads("LookupTableFindV2", find),
    reads("LookupTableSizeV2", size),
    left_out("MutableHashTableV2", MUTABLE),
    left_out("MutableDenseHashTableV2", MUTABLE),
];

fn name_of(b: &Builder, handle: Value) -> Result<Name> {
    match &b.fact(handle).known {
        Known::Table(name) => Ok(name.clone()),
        _ => bail!(UnsupportedUse, "which table it uses must be known at conversion"),
    }
}

fn handle(b: &mut Builder, resources: &mut Resources, node: &Args) -> Result<Vec<Value>> {
    let name: Name = node.attrs.get::<&str>("shared_name")?.into();
    let types = [node.attrs.get("key_dtype")?, node.attrs.get("value_dtype")?];
    resources.table_types.insert(name.clone(), types);
    Ok(vec![b.value(Fact::handle(DType::Resource, Known::Table(name)))])
}

fn import(b: &mut Builder, resources: &mut Resources, node: &Args) -> Result<Vec<Value>> {
    let [handle, keys, values] = node.operands()?;
    let flat = |value| match b.tensor(value) {
        Some(tensor) => tensor.reshape(&[tensor.len()]),
        None => Err(error!(UnsupportedUse, "the keys and values must be constant")),
    };
    let (keys, values) = (flat(keys)?, flat(values)?);
    ensure!(keys.len() == values.len(), InvalidModel, "{keys:?} keys are given {values:?} values");
    resources.fill_table(name_of(b, handle)?, keys, values)
}

fn import_file(b: &mut Builder, resources: &mut Resources, node: &Args) -> Result<Vec<Value>> {
    let [handle, file] = node.operands()?;
    let name = name_of(b, handle)?;
    let file = b.tensor(file).map(Tensor::strings).transpose()?.unwrap_or_default();
    let asset = file.first().and_then(|file| resources.assets.get(file));
    let asset =
        asset.ok_or_else(|| error!(UnsupportedUse, "its file is not an asset of the model"))?;
    let [keys, values] = vocabulary::read(asset, node.attrs, resources.table_types[&name])?;
    resources.fill_table(name, keys, values)
}

impl Resources {
    /// As in TensorFlow, a table is filled once, and a key that repeats counts once.
    fn fill_table(&mut self, name: Name, keys: Tensor, values: Tensor) -> Result<Vec<Value>> {
        let mut rows: Vec<usize> = (0..keys.len() as usize).collect();
        if keys.dtype() == DType::String {
            let (strings, mut seen) = (keys.strings()?, std::collections::HashSet::new());
            rows.retain(|&row| seen.insert(&strings[row]));
        } else {
            ensure!(keys.dtype().is_index(), UnsupportedUse, "keys cannot be {}", keys.dtype());
            let numbers = keys.ints()?;
            rows.sort_by_key(|&row| numbers[row]);
            rows.dedup_by_key(|row| numbers[*row]);
        }
        let pick = |all: &Tensor| all.take(&[rows.len() as i64], rows.iter().copied());
        let contents = [pick(&keys)?, pick(&values)?];
        self.tables.entry(name).or_insert(contents);
        Ok(Vec::new())
    }

    fn find_natively(
        &mut self,
        b: &mut Builder,
        name: Name,
        contents: [Tensor; 2],
        [wanted, default]: [Value; 2],
    ) -> Result<Value> {
        let [key, value] = contents.each_ref().map(Tensor::dtype);
        self.emitted_tables.insert(name.clone(), contents);
        let table = b.push(Hashtable { name, key, value }, &[])?;
        b.push(HashtableFind, &[table, wanted, default])
    }
}

fn size(b: &mut Builder, resources: &mut Resources, node: &Args) -> Result<Vec<Value>> {
    let [keys, _] = resources.loaded(&resources.tables, &name_of(b, node.operands::<1>()?[0])?)?;
    Ok(vec![b.scalar(DType::I64, keys.len() as f64)?])
}

fn find(b: &mut Builder, resources: &mut Resources, node: &Args) -> Result<Vec<Value>> {
    let [handle, wanted, default] = node.operands()?;
    let name = name_of(b, handle)?;
    let [keys, values] = resources.loaded(&resources.tables, &name)?.clone();
    let fits = b.dtype(wanted) == keys.dtype() && b.dtype(default) == values.dtype();
    ensure!(fits, InvalidModel, "the table maps {} to {}", keys.dtype(), values.dtype());
    ensure!(b.fact(wanted).shape.is_some(), UnsupportedUse, "the rank of the keys must be known");
    let default = b.reshape_to(default, &[crate::ir::Dim::Fixed(1)])?;
    let count = keys.len();
    let rows = match (keys.dtype(), values.dtype()) {
        _ if count == 0 => {
            let (shape, zero) = (b.shape_tensor(wanted)?, b.int(0));
            b.fill(shape, zero)?
        }
        (DType::String, DType::I64) | (DType::I64, DType::String) => {
            return Ok(vec![resources.find_natively(
                b,
                name,
                [keys, values],
                [wanted, default],
            )?]);
        }
        (DType::String, _) => {
            let numbers = Tensor::from_ints(DType::I64, &[count], 0..count)?;
            let missing = b.constant(Tensor::from_ints(DType::I64, &[1], [count])?);
            resources.find_natively(b, name, [keys, numbers], [wanted, missing])?
        }
        _ => search(b, keys, wanted)?,
    };
    let values = b.constant(values);
    let values = b.concat(&[values, default], 0)?;
    Ok(vec![b.gather(values, rows, 0, 0)?])
}

/// The row of each wanted key among the sorted `keys`, or their count where there is none.
fn search(b: &mut Builder, keys: Tensor, wanted: Value) -> Result<Value> {
    let count = keys.len();
    let (keys, last, missing) = (b.constant(keys), b.int(count - 1), b.int(count));
    // Settles one bit, from the highest, of the last row whose key is not above the wanted one.
    let mut row = b.int(0);
    for bit in (0..(count as u64).next_power_of_two().ilog2()).rev() {
        let step = b.int(1 << bit);
        let probe = b.add(row, step)?;
        let probe = b.binary(Binary::Minimum, probe, last)?;
        let key = b.gather(keys, probe, 0, 0)?;
        let reached = b.binary(Binary::LessEqual, key, wanted)?;
        row = b.select(reached, probe, row)?;
    }
    let key = b.gather(keys, row, 0, 0)?;
    let found = b.binary(Binary::Equal, key, wanted)?;
    b.select(found, row, missing)
}
