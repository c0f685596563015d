//! Ops, regions and blocks.

use super::cursor::{Cursor, damaged, entry};
use super::{Reader, deeper, vhlo};
use crate::frontend::import::stablehlo::tree::{Id, Operation, Param, Region};
use crate::ir::source::Attr;
use crate::support::diagnostic::{Result, ensure};

// The bits that say which parts an op has.
const ATTRIBUTES: u8 = 1;
const RESULTS: u8 = 1 << 1;
const OPERANDS: u8 = 1 << 2;
const SUCCESSORS: u8 = 1 << 3;
const REGIONS: u8 = 1 << 4;
const USE_ORDERS: u8 = 1 << 5;
const PROPERTIES: u8 = 1 << 6;

/// The values that an operand's number can stand for. Each region that is open has a run of slots.
#[derive(Default)]
struct Scope {
    slots: Vec<Option<Id>>,
    next: usize,
}

impl Reader {
    pub(super) fn top_level(&mut self, mut c: Cursor) -> Result<Vec<Operation>> {
        Ok(self.block(&mut c, &mut Scope::default(), 0)?.ops)
    }

    fn region(&mut self, c: &mut Cursor, scope: &mut Scope, depth: usize) -> Result<Region> {
        let blocks = c.number()?;
        ensure!(blocks <= 1, UnsupportedFormat, "a region of several blocks is not read");
        if blocks == 0 {
            return Ok(Region::default());
        }
        let (values, outer) = (c.number()?, (scope.slots.len(), scope.next));
        // Each value takes a byte for its type.
        if values > c.0.len() as u64 {
            return Err(damaged("a region has more values than bytes"));
        }
        self.spend(values as usize)?;
        scope.next = outer.0;
        scope.slots.resize(outer.0 + values as usize, None);
        let region = self.block(c, scope, deeper(depth)?)?;
        scope.slots.truncate(outer.0);
        scope.next = outer.1;
        Ok(region)
    }

    fn block(&mut self, c: &mut Cursor, scope: &mut Scope, depth: usize) -> Result<Region> {
        let ((count, has_params), mut params) = (c.flagged()?, Vec::new());
        if has_params {
            params = c.list(|c| {
                let (ty, has_location) = c.flagged()?;
                let name = if has_location { self.location(c.number()?, 0)? } else { None };
                Ok(Param { id: self.define(scope)?, fact: self.ty(ty, 0)?, name })
            })?;
            if c.byte()? != 0 {
                skip_use_orders(c, params.len())?;
            }
        }
        let ops = (0..count).map(|_| self.operation(c, scope, depth)).collect::<Result<_>>()?;
        Ok(Region { params, ops })
    }

    fn define(&mut self, scope: &mut Scope) -> Result<Id> {
        let slot = scope
            .slots
            .get_mut(scope.next)
            .ok_or_else(|| damaged("a region's values are miscounted"))?;
        (scope.next, self.next_value) = (scope.next + 1, self.next_value + 1);
        Ok(*slot.insert(self.next_value))
    }

    fn operation(&mut self, c: &mut Cursor, scope: &mut Scope, depth: usize) -> Result<Operation> {
        let versioned = entry(&self.op_names, c.number()?, "op name")?.clone();
        self.spend(versioned.len())?;
        let (op, property_names) = vhlo::describe(&versioned)?;
        let (parts, name) = (c.byte()?, self.location(c.number()?, 0)?);
        let has = |part: u8| parts & part != 0;
        let mut op = Operation { op, name, ..Operation::default() };
        if has(ATTRIBUTES)
            && let Some(Attr::Dictionary(attrs)) = self.attribute(c.number()?, 0)?
        {
            op.attrs = attrs;
        }
        if has(PROPERTIES) {
            let mut values =
                Cursor(entry(&self.properties, c.number()?, "set of properties")?.clone());
            for name in property_names.split_whitespace() {
                if let Some(value) = self.attribute(values.number()?, 0)? {
                    op.attrs.set(name, value);
                }
            }
        }
        let types = if has(RESULTS) { c.list(|c| self.ty(c.number()?, 0))? } else { Vec::new() };
        if has(OPERANDS) {
            let undefined = || damaged("a value is used before it is defined");
            op.operands =
                c.list(|c| entry(&scope.slots, c.number()?, "value")?.ok_or_else(undefined))?;
        }
        ensure!(!has(SUCCESSORS), UnsupportedFormat, "a region of several blocks is not read");
        if has(USE_ORDERS) {
            skip_use_orders(c, types.len())?;
        }
        if has(REGIONS) {
            let mut regions = |count, c: &mut Cursor, scope: &mut Scope| {
                (0..count).map(|_| self.region(c, scope, depth)).collect::<Result<_>>()
            };
            op.regions = match c.flagged()? {
                (count, false) => regions(count, c, scope)?,
                // Regions that use nothing from outside count their values from 0, in a section of their own.
                (count, true) => regions(count, &mut c.section()?, &mut Scope::default())?,
            };
        }
        op.results =
            types.into_iter().map(|ty| Ok((self.define(scope)?, ty))).collect::<Result<_>>()?;
        Ok(op)
    }
}

/// The order in which MLIR lists each value's uses, which has no meaning.
fn skip_use_orders(c: &mut Cursor, values: usize) -> Result<()> {
    for _ in 0..if values > 1 { c.number()? } else { 1 } {
        if values > 1 {
            c.number()?;
        }
        for _ in 0..c.flagged()?.0 {
            c.number()?;
        }
    }
    Ok(())
}
