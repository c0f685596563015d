//! Turns arrays into calls: finds the signature, cuts stacks into samples, and checks each one.

use super::array::Array;
use crate::ir::{DType, Dim, Dims, EntryPoint, Fact, Program, Tensor, may_equal, shape_of};
use crate::support::cancel;
use crate::support::diagnostic::{Diagnostic, Result, bail, ensure, error};

/// What `numpy.savez` calls the first array that has no name.
pub const FIRST_POSITION: &str = "arr_0";

/// One invocation of an entry point.
#[derive(Clone)]
pub struct Call {
    /// Of the sample, as the user counts them: by the row of a stack, or by its key.
    pub number: u64,
    pub entry: usize,
    pub inputs: Vec<Tensor>,
}

type Visit<'a> = &'a mut dyn FnMut(Call, Option<u64>) -> Result<()>;

pub struct Binder<'a> {
    program: &'a Program,
    order: &'a [String],
    visit: Visit<'a>,
    pub calls: u64,
    pub total: Option<u64>,
}

/// How an array falls into the inputs of calls.
struct Cut {
    parts: u64,
    /// Of the array's first axis, in each part.
    rows: u64,
    /// Of a part as it is stored, and as the input has it.
    stored: Vec<i64>,
    shape: Vec<i64>,
}

impl<'a> Binder<'a> {
    pub fn new(program: &'a Program, order: &'a [String], visit: Visit<'a>) -> Self {
        Self { program, order, visit, calls: 0, total: None }
    }

    pub fn has_input(&self, name: &str) -> bool {
        self.program.entries.iter().any(|entry| entry.inputs.iter().any(|input| input == name))
    }

    /// Runs the arrays of sample `number`, or without one a stack of samples.
    pub fn bind(
        &mut self,
        number: Option<u64>,
        key: Option<&str>,
        mut arrays: Vec<Array>,
    ) -> Result<()> {
        let subject = number.map_or("the samples".into(), |number| format!("sample {number}"));
        let takers = self.takers(key, &arrays).map_err(|error| error.within(&subject))?;
        let cuts = self
            .cuts(&takers[0], &arrays, number.is_none())
            .map_err(|error| error.within(&subject))?;
        let parts = cuts.first().map_or(1, |cut| cut.parts);
        if number.is_none() {
            self.total = Some(parts);
        }
        arrays.iter_mut().zip(&cuts).try_for_each(|(array, cut)| array.divide(parts, cut.rows))?;
        for part in 0..parts {
            cancel::checkpoint();
            let number = number.unwrap_or(part);
            let within = |error: Diagnostic| error.within(format!("sample {number}"));
            let read = arrays
                .iter_mut()
                .zip(&cuts)
                .map(|(array, cut)| array.next(&cut.stored)?.reshape(&cut.shape));
            let tensors = read.collect::<Result<Vec<_>>>().map_err(within)?;
            for (index, places) in &takers {
                let entry = &self.program.entries[*index];
                let facts = entry.inputs.iter().zip(entry.graph.facts(&entry.graph.inputs).iter());
                let inputs = facts
                    .zip(places)
                    .map(|((name, fact), &place)| checked(name, fact, &tensors[place]));
                let inputs = inputs.collect::<Result<_>>().map_err(within)?;
                (self.visit)(Call { number, entry: *index, inputs }, self.total)?;
                self.calls += 1;
            }
        }
        arrays.iter_mut().try_for_each(Array::finish)
    }

    /// Each entry point that takes just these arrays, with the place among them of each of its inputs.
    fn takers(&self, key: Option<&str>, arrays: &[Array]) -> Result<Vec<(usize, Vec<usize>)>> {
        let entries = self.program.entries.iter().enumerate();
        let entries =
            entries.filter(|(_, entry)| key.is_none_or(|key| entry.keys().any(|own| own == key)));
        let takers = Vec::from_iter(
            entries.filter_map(|(index, entry)| Some((index, self.places(entry, arrays)?))),
        );
        if takers.is_empty() {
            let list = |names: Vec<&String>| {
                Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(", ")
            };
            let takes = |entry: &EntryPoint| {
                format!("signature `{}` takes [{}]", entry.key, list(entry.inputs.iter().collect()))
            };
            let wanted = Vec::from_iter(self.program.entries.iter().map(takes)).join(", and ");
            let given = list(arrays.iter().map(|array| &array.name).collect());
            let addressed = key.map(|key| format!(" for `{key}`")).unwrap_or_default();
            bail!(InvalidOption, "the arrays{addressed} are [{given}], but {wanted}");
        }
        Ok(takers)
    }

    /// An array goes by an input's name or position, which may follow the signature's key and a slash.
    fn places(&self, entry: &EntryPoint, arrays: &[Array]) -> Option<Vec<usize>> {
        let mut ordered = Vec::from_iter(&entry.inputs);
        ordered.sort_by_key(|&name| {
            self.order.iter().position(|first| first == name).unwrap_or(usize::MAX)
        });
        let place = |input: &String| {
            let position = format!("arr_{}", ordered.iter().position(|&name| name == input)?);
            let is_it = |name: &str| name == input || name == position;
            arrays.iter().position(|array| {
                let mut keyed =
                    entry.keys().filter_map(|key| array.name.strip_prefix(key)?.strip_prefix('/'));
                is_it(&array.name) || keyed.any(is_it)
            })
        };
        let places = entry.inputs.iter().map(place).collect::<Option<Vec<_>>>()?;
        let uses_all =
            places.len() == arrays.len() && (0..arrays.len()).all(|place| places.contains(&place));
        uses_all.then_some(places)
    }

    /// In the order of the arrays.
    fn cuts(
        &self,
        (index, places): &(usize, Vec<usize>),
        arrays: &[Array],
        is_stack: bool,
    ) -> Result<Vec<Cut>> {
        let entry = &self.program.entries[*index];
        let mut inputs = Vec::from_iter(places.iter().zip(&entry.inputs).zip(&entry.graph.inputs));
        inputs.sort();
        let mut cuts: Vec<Cut> = Vec::new();
        for &((&place, name), &value) in &inputs {
            let (fact, shape) = (entry.graph.fact(value), &arrays[place].shape);
            let Some(cut) = cut(shape, fact, is_stack) else {
                let error = error!(
                    InvalidOption,
                    "`{name}` has shape {}, but the input is {fact}",
                    Dims(&shape_of(shape))
                );
                return Err(if is_stack {
                    error.with_help("stack the samples along the first axis")
                } else {
                    error
                });
            };
            if let Some(Cut { parts, .. }) = cuts.first().filter(|first| first.parts != cut.parts) {
                bail!(
                    InvalidOption,
                    "`{name}` has {} samples, but `{}` has {parts}",
                    cut.parts,
                    inputs[0].0.1
                );
            }
            cuts.push(cut);
        }
        Ok(cuts)
    }
}

/// A stack with a dynamic batch dimension gives one row to each call. Rows that fill no batch are left out.
fn cut(shape: &[i64], fact: &Fact, is_stack: bool) -> Option<Cut> {
    let fits =
        |sizes: &[i64]| fact.shape.as_ref().is_none_or(|dims| may_equal(dims, &shape_of(sizes)));
    let whole =
        |as_input: Vec<i64>| Cut { parts: 1, rows: 0, stored: shape.to_vec(), shape: as_input };
    if !is_stack && fits(shape) {
        return Some(whole(shape.to_vec()));
    }
    if let [count, rest @ ..] = shape {
        let batch = fact.dims().first().copied().and_then(Dim::fixed).unwrap_or(1).max(1);
        let stored = |rows: i64| [&[rows], rest].concat();
        if fits(&stored(batch)) && (*count >= batch || *count == 0) {
            return Some(Cut {
                parts: (count / batch) as u64,
                rows: batch as u64,
                stored: stored(batch),
                shape: stored(batch),
            });
        }
        if fits(rest) {
            return Some(Cut {
                parts: *count as u64,
                rows: 1,
                stored: stored(1),
                shape: rest.to_vec(),
            });
        }
    }
    let batched = [&[1], shape].concat();
    match is_stack {
        true => (shape.is_empty() && fits(shape)).then(|| whole(Vec::new())),
        false => fits(&batched).then(|| whole(batched)),
    }
}

/// The tensor in the input's type.
fn checked(name: &str, fact: &Fact, tensor: &Tensor) -> Result<Tensor> {
    let (given, wanted, shape) = (tensor.dtype(), fact.dtype, tensor.shape());
    let fits = fact.shape.as_ref().is_none_or(|dims| may_equal(dims, &shape_of(shape)));
    let alike = given == wanted
        || given.is_float() && wanted.is_float()
        || (given.is_integer() || given == DType::Bool) && wanted.is_integer();
    ensure!(fits && alike, InvalidOption, "`{name}` is {tensor:?}, but the input is {fact}");
    if wanted.is_float() {
        let tensor = if given == wanted {
            tensor.clone()
        } else {
            Tensor::from_floats(wanted, shape, tensor.floats()?)?
        };
        let elements = tensor.f32s()?;
        if let Some(at) =
            elements.iter().position(|x| !x.is_finite()).filter(|_| wanted != DType::F64)
        {
            bail!(
                InvalidOption,
                "element {at} of `{name}` is {}, but a finite {wanted} is needed",
                elements[at]
            );
        }
        return Ok(tensor);
    }
    if given == wanted {
        return Ok(tensor.clone());
    }
    let narrowed = Tensor::from_ints(wanted, shape, tensor.ints()?)?;
    ensure!(
        narrowed.floats()? == tensor.floats()?,
        InvalidOption,
        "`{name}` has a number that {wanted} cannot hold"
    );
    Ok(narrowed)
}
