//! Resource variables and lookup tables.

use std::collections::HashMap;

use bytes::Bytes;

use crate::ir::source::Name;
use crate::ir::{
    AxisMap, DType, Dim, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Run,
    Tensor, Work, element_count, fixed_dims, may_equal, operands, option, options, tensor_type,
    vector,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::schema::BuiltinOperator as B;

#[derive(Clone, Debug, PartialEq)]
pub struct VarHandle {
    pub name: Name,
}

operands!(VarHandle {});

impl Operator for VarHandle {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, _: Operands<Fact>) -> Result<Vec<Fact>> {
        Ok(vec![Fact::new(DType::Resource, [])])
    }

    fn eval(&self, _: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::handle(&format!("variable {}", self.name))])
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let options = options!(|sink| VarHandleOptions VarHandleOptionsArgs {
            container: Some(sink.builder().create_shared_string("")),
            shared_name: Some(sink.builder().create_string(&self.name)),
        });
        Encoding::builtin(B::VAR_HANDLE, (1, "2.6.0"), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::VAR_HANDLE)?;
        let container = vector!(from, VarHandleOptions::VT_CONTAINER, 1);
        let own = vector!(from, VarHandleOptions::VT_SHARED_NAME, 1);
        let name = if container.is_empty() { own } else { [container, own].join(&b'/') };
        Some(Self { name: String::from_utf8(name).ok()?.into() })
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, _: Operands<Fact>, _: &[Fact]) -> Work {
        Work::NONE
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReadVariable {
    pub dtype: DType,
}

operands!(ReadVariable { HANDLE: Other });

impl Operator for ReadVariable {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        check_handle(&x[Self::HANDLE])?;
        Ok(vec![Fact::unranked(self.dtype)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let contents = run.machine.resource(&x[Self::HANDLE])?;
        ensure!(contents.len() == 1, InvalidModel, "a variable is read before it is written");
        Ok(contents.clone())
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::READ_VARIABLE, (1, "2.6.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::READ_VARIABLE)?;
        Some(Self { dtype: from.y.get(0)?.dtype })
    }

    fn integers(&self) -> Integers {
        Integers::CARRIED
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AssignVariable {
    /// Whether the variable's shape can change.
    pub resizable: bool,
}

operands!(AssignVariable { HANDLE: Other, VALUE: Data });

impl Operator for AssignVariable {
    const EFFECT: Effect = Effect::Writes;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        check_handle(&x[Self::HANDLE]).map(|()| Vec::new())
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        *run.machine.resource(&x[Self::HANDLE])? = vec![x[Self::VALUE].clone()];
        Ok(Vec::new())
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::ASSIGN_VARIABLE, (1, "2.6.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::ASSIGN_VARIABLE)?;
        Some(Self { resizable: fixed_dims(from.x.get(Self::VALUE)?.dims()).is_none() })
    }

    fn integers(&self) -> Integers {
        Integers::CARRIED
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }
}

/// The handle of a table from strings to int64, or from int64 to strings.
#[derive(Clone, Debug, PartialEq)]
pub struct Hashtable {
    pub name: Name,
    pub key: DType,
    pub value: DType,
}

operands!(Hashtable {});

impl Operator for Hashtable {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, _: Operands<Fact>) -> Result<Vec<Fact>> {
        Ok(vec![Fact::new(DType::Resource, [Dim::Fixed(1)])])
    }

    fn eval(&self, _: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::handle(&format!("table {}", self.name)).reshape(&[1])?])
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let options = options!(|sink| HashtableOptions HashtableOptionsArgs {
            table_id: sink.table_id(&self.name),
            key_dtype: tensor_type(self.key)?,
            value_dtype: tensor_type(self.value)?,
        });
        Encoding::builtin(B::HASHTABLE, (1, "2.5.0"), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::HASHTABLE)?;
        let id: i32 = option!(from, HashtableOptions::VT_TABLE_ID);
        Some(Self {
            name: format!("table_{id}").into(),
            key: option!(from, HashtableOptions::VT_KEY_DTYPE),
            value: option!(from, HashtableOptions::VT_VALUE_DTYPE),
        })
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, _: Operands<Fact>, _: &[Fact]) -> Work {
        Work::NONE
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HashtableImport;

operands!(HashtableImport { TABLE: Other, KEYS: Other, VALUES: Other });

impl Operator for HashtableImport {
    const EFFECT: Effect = Effect::Writes;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [table, keys, values] = x.first();
        ensure!(
            may_equal(keys.dims(), values.dims()),
            InvalidModel,
            "{keys} keys are given {values} values"
        );
        check_handle(table).map(|()| Vec::new())
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        *run.machine.resource(&x[Self::TABLE])? =
            vec![x[Self::KEYS].clone(), x[Self::VALUES].clone()];
        Ok(Vec::new())
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::HASHTABLE_IMPORT, (1, "2.5.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::HASHTABLE_IMPORT).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HashtableFind;

operands!(HashtableFind { TABLE: Other, KEYS: Other, DEFAULT: Data });

impl Operator for HashtableFind {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [table, keys, default] = x.first();
        check_handle(table)?;
        ensure!(
            element_count(default.dims()).is(1),
            InvalidModel,
            "the default must be one element, not {default}"
        );
        Ok(vec![Fact::new(default.dtype, keys.dims())])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [table, wanted, default] = x.first();
        let [keys, values] = &run.machine.resource(table)?.clone()[..] else {
            bail!(InvalidModel, "a table is read before it is filled");
        };
        let rows = run.prepared(Self::TABLE, keys, || {
            Ok(HashMap::<_, _>::from_iter(key_bytes(keys)?.into_iter().zip(1..)))
        })?;
        let both = Tensor::concat(&[default.clone(), values.clone()], 0, &[1 + values.len()])?;
        run.taken(&both, key_bytes(wanted)?.iter().map(|key| rows.get(key).copied().unwrap_or(0)))
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::HASHTABLE_FIND, (1, "2.5.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::HASHTABLE_FIND).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, _: Operands<Fact>, _: &[Fact]) -> Vec<AxisMap> {
        Vec::new()
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }
}

fn key_bytes(keys: &Tensor) -> Result<Vec<Bytes>> {
    let Some(size) = keys.dtype().size() else { return keys.strings() };
    let bytes = keys.bytes()?;
    Ok(bytes.chunks(size).map(|key| bytes.slice_ref(key)).collect())
}

fn check_handle(handle: &Fact) -> Result<()> {
    ensure!(handle.dtype == DType::Resource, InvalidModel, "{handle} is not a variable or a table");
    Ok(())
}
