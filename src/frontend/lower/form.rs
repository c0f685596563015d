//! How a value crosses the boundary of a subgraph.
//!
//! Only tensors can cross at run time. A [`Form`] says which tensors stand for a value, and how the
//! other side puts the value together again. Constants and handles need none.

use super::list::ListValues;
use super::refusal::{refuse, tensors_in};
use super::values::Conditions;
use crate::ir::build::Lists;
use crate::ir::{Builder, DType, Dim, Fact, Known, List, Shape, Value};
use crate::support::diagnostic::{Result, bail, ensure};

#[derive(Clone)]
pub enum Form {
    Static(Fact),
    Tensor(Fact),
    Blank { dtype: DType, element: Option<Shape>, length: Box<Form> },
    Stacked { rows: Fact, sized: bool },
    Optional(Option<Vec<Form>>),
}

/// Optionals inside optionals do not occur in practice, and would need unbounded recursion.
fn component(b: &Builder, value: Value) -> Result<Form> {
    let nested = matches!(b.fact(value).known, Known::Optional(Some(_)));
    ensure!(!nested, UnsupportedUse, "an optional inside an optional enters a loop or branch");
    Form::of(b, value)
}

impl Form {
    /// The form of exactly this value.
    pub fn of(b: &Builder, value: Value) -> Result<Self> {
        let fact = b.fact(value);
        Ok(match &fact.known {
            Known::Nothing | Known::Dims(_) => Self::Tensor(fact.clone()),
            Known::Constant(_) | Known::Variable(_) | Known::Table(_) => Self::Static(fact.clone()),
            Known::Optional(None) => Self::Optional(None),
            Known::Optional(Some(parts)) => Self::Optional(Some(
                parts.iter().map(|&part| component(b, part)).collect::<Result<_>>()?,
            )),
            Known::List(list) => match (**list).clone() {
                List::Blank { dtype, element, length } => {
                    Self::Blank { dtype, element, length: Box::new(Self::of(b, length)?) }
                }
                List::Stacked { rows, sizes } => {
                    Self::Stacked { rows: b.fact(rows).without_value(), sized: sizes.is_some() }
                }
            },
        })
    }

    pub fn refused() -> Self {
        Self::Tensor(Fact::unranked(DType::Unknown))
    }

    pub fn is_refused(&self) -> bool {
        matches!(self, Self::Tensor(fact) if fact.is_refused())
    }

    /// The form of any value with this one's type and shape.
    pub fn without_value(self) -> Self {
        match self {
            Self::Static(fact) | Self::Tensor(fact) if fact.dtype.is_data() => {
                Self::Tensor(fact.without_value())
            }
            Self::Optional(Some(parts)) => {
                Self::Optional(Some(parts.into_iter().map(Self::without_value).collect()))
            }
            form => form,
        }
    }

    /// Makes this form hold values of the `other` form too, and says whether that changed it.
    /// `outer` is the graph around the subgraph: a symbol that it lacks means nothing there.
    pub fn widen(&mut self, other: &Self, outer: &Builder) -> Result<bool> {
        let widened = match (&mut *self, other) {
            (this, _) if this.is_refused() => return Ok(false),
            (_, other) if other.is_refused() => Self::refused(),
            (Self::Tensor(fact), Self::Tensor(other) | Self::Static(other)) => {
                return widen_fact(fact, other);
            }
            (Self::Static(fact), Self::Static(other)) => match (&fact.known, &other.known) {
                (Known::Variable(a), Known::Variable(b)) | (Known::Table(a), Known::Table(b))
                    if a == b =>
                {
                    return Ok(false);
                }
                _ => bail!(UnsupportedUse, "a variable or table is chosen at run time"),
            },
            (Self::Blank { length, .. }, Self::Blank { length: other, .. }) => {
                if length.as_dim() == other.as_dim()
                    || matches!(&**length, Self::Tensor(fact) if matches!(fact.known, Known::Nothing))
                {
                    return Ok(false);
                }
                **length = Self::Tensor(Fact::new(DType::I32, []));
                return Ok(true);
            }
            (Self::Blank { length, .. }, Self::Stacked { rows, sized }) => {
                let mut shape = rows.dims().to_vec();
                shape[0] = shape[0].join(length.as_dim());
                let mut list = Self::Stacked { rows: Fact::new(rows.dtype, shape), sized: *sized };
                list.forget_inner_symbols(outer);
                list
            }
            (Self::Stacked { rows, .. }, Self::Blank { length, .. }) => {
                let mut shape = rows.dims().to_vec();
                shape[0] = length.as_dim();
                return widen_fact(rows, &Fact::new(rows.dtype, shape));
            }
            (Self::Stacked { rows, sized }, Self::Stacked { rows: other, sized: other_sized }) => {
                let newly_sized = *other_sized && !std::mem::replace(sized, true);
                return Ok(widen_fact(rows, other)? | newly_sized);
            }
            (Self::Optional(None), Self::Optional(None)) => return Ok(false),
            (Self::Optional(Some(parts)), Self::Optional(Some(others)))
                if parts.len() == others.len() =>
            {
                let mut pairs = parts.iter_mut().zip(others);
                return pairs.try_fold(false, |changed, (a, b)| Ok(a.widen(b, outer)? | changed));
            }
            (Self::Optional(Some(_)), Self::Optional(Some(_))) => {
                bail!(UnsupportedUse, "the length of a sequence is decided at run time")
            }
            (Self::Optional(_), Self::Optional(_)) => {
                bail!(UnsupportedUse, "whether an optional has a value is decided at run time")
            }
            _ => bail!(
                InvalidModel,
                "a value is of one kind on one path and of another on the other"
            ),
        };
        *self = widened;
        Ok(true)
    }

    /// Forgets the sizes that only a subgraph of `outer` can name.
    pub fn forget_inner_symbols(&mut self, outer: &Builder) {
        let shape = match self {
            Self::Tensor(fact) | Self::Stacked { rows: fact, .. } => &mut fact.shape,
            Self::Blank { element, .. } => element,
            Self::Optional(Some(parts)) => {
                return parts.iter_mut().for_each(|part| part.forget_inner_symbols(outer));
            }
            Self::Static(_) | Self::Optional(None) => return,
        };
        for dim in shape.iter_mut().flatten() {
            if dim.fixed().is_none() && outer.symbol_axis(*dim).is_none() {
                *dim = Dim::Unknown;
            }
        }
    }

    /// What is known of an integer scalar.
    fn as_dim(&self) -> Dim {
        let (Self::Static(fact) | Self::Tensor(fact)) = self else { return Dim::Unknown };
        match &fact.known {
            Known::Constant(tensor) => tensor.ints().ok().and_then(|n| n.first().copied()).into(),
            Known::Dims(elements) => elements.first().copied().unwrap_or(Dim::Unknown),
            _ => Dim::Unknown,
        }
    }

    /// The facts of the tensors that cross.
    pub fn facts(&self) -> Vec<Fact> {
        match self {
            Self::Static(_) | Self::Optional(None) => Vec::new(),
            Self::Tensor(fact) => vec![fact.clone()],
            Self::Blank { length, .. } => length.facts(),
            Self::Stacked { rows, sized } => {
                let table = [rows.dims()[0], Dim::Fixed(rows.dims().len() as i64 - 1)];
                [rows.clone()]
                    .into_iter()
                    .chain(sized.then(|| Fact::new(DType::I32, table)))
                    .collect()
            }
            Self::Optional(Some(parts)) => parts.iter().flat_map(Self::facts).collect(),
        }
    }

    /// The tensors that stand for `value`, which this form has been widened to hold.
    pub fn take_apart(&self, b: &mut Builder, value: Value) -> Result<Vec<Value>> {
        Ok(match (self, b.fact(value).known.clone()) {
            (Self::Static(_) | Self::Optional(None), _) => Vec::new(),
            _ if self.is_refused() && !b.fact(value).is_refused() => {
                vec![refuse(b, None, &[value], false)?]
            }
            (Self::Optional(Some(forms)), Known::Optional(Some(parts))) => {
                take_all_apart(b, forms, &parts)?
            }
            (Self::Blank { length, .. }, _) => length.take_apart(b, tensors_in(b, value)[0])?,
            (Self::Stacked { rows: wanted, sized }, Known::List(list)) => {
                let (rows, sizes) = match *list {
                    List::Stacked { rows, sizes } => (rows, sizes),
                    List::Blank { length, .. } => {
                        let columns = [Dim::Fixed(wanted.dims().len() as i64 - 1)];
                        let sizes = sized.then(|| b.blank_rows(DType::I32, length, &columns));
                        (
                            b.blank_rows(wanted.dtype, length, &wanted.dims()[1..])?,
                            sizes.transpose()?,
                        )
                    }
                };
                match (sized, sizes) {
                    (false, _) => vec![rows],
                    (true, Some(sizes)) => vec![rows, sizes],
                    (true, None) => vec![rows, b.full_sizes(rows)?],
                }
            }
            _ => vec![value],
        })
    }

    /// The value that the next `tensors` stand for.
    fn assemble(&self, b: &mut Builder, tensors: &mut impl Iterator<Item = Value>) -> Value {
        let mut next = || tensors.next().expect("one tensor for each of the form's facts");
        match self {
            Self::Static(fact) => match fact.tensor() {
                Some(tensor) => b.constant(tensor.clone()),
                None => b.value(fact.clone()),
            },
            Self::Tensor(_) => next(),
            Self::Stacked { sized, .. } => {
                b.list_value(List::Stacked { rows: next(), sizes: sized.then(next) })
            }
            Self::Blank { dtype, element, length } => {
                let length = length.assemble(b, tensors);
                b.list_value(List::Blank { dtype: *dtype, element: element.clone(), length })
            }
            Self::Optional(forms) => {
                let parts = forms
                    .as_ref()
                    .map(|forms| forms.iter().map(|form| form.assemble(b, tensors)).collect());
                b.optional(parts)
            }
        }
    }
}

fn widen_fact(fact: &mut Fact, other: &Fact) -> Result<bool> {
    ensure!(fact.dtype == other.dtype, InvalidModel, "a value is either {fact} or {other}");
    ensure!(fact.rank() == other.rank(), UnsupportedUse, "a value is either {fact} or {other}");
    let mut changed = false;
    for (dim, other) in fact.shape.iter_mut().flatten().zip(other.dims()) {
        if !matches!(dim, Dim::Unknown) && dim != other {
            (*dim, changed) = (Dim::Unknown, true);
        }
    }
    Ok(changed)
}

pub fn facts(forms: &[Form]) -> Vec<Fact> {
    forms.iter().flat_map(Form::facts).collect()
}

pub fn take_all_apart(b: &mut Builder, forms: &[Form], values: &[Value]) -> Result<Vec<Value>> {
    let parts = forms.iter().zip(values).map(|(form, &value)| form.take_apart(b, value));
    Ok(parts.collect::<Result<Vec<_>>>()?.concat())
}

pub fn assemble_all(b: &mut Builder, forms: &[Form], tensors: Vec<Value>) -> Vec<Value> {
    let mut tensors = tensors.into_iter();
    forms.iter().map(|form| form.assemble(b, &mut tensors)).collect()
}

/// A builder for a subgraph of `outer` that takes values of these forms, and those values in it.
pub fn enter(outer: &Builder, forms: &[Form]) -> Result<(Builder, Vec<Value>)> {
    let (mut inner, tensors) = outer.subgraph(&facts(forms))?;
    let values = assemble_all(&mut inner, forms, tensors);
    Ok((inner, values))
}
