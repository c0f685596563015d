//! The custom forms of the ops that surround TensorFlow's, which are always generic themselves.

use nom::Parser;
use nom::combinator::opt;
use nom::sequence::{delimited, terminated};

use super::file::Grammar;
use super::operations::{operand, value};
use super::tokens::{
    Parsed, after, commas, count, is_next, list, number, starting, string, symbol, token,
};
use super::{Attribute, Dictionary, Operand, Operation, Region, Type};
use crate::frontend::import::mlir::fault::{Fault, fault};
use crate::ir::DType;
use crate::support::diagnostic::error;

/// Branches of one `_SwitchN`, each of which is a result that the text does not spell out.
const MAX_WAYS: usize = 256;

impl<'a> Grammar<'_, 'a> {
    /// Parses what follows the name of `op`.
    pub fn custom(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        if let Some(name) = full_name(&op.name) {
            op.name = name.into();
        }
        match &*op.name {
            "builtin.module" => self.module(input, op),
            "func.func" => self.function(input, op),
            "func.call" => self.call(input, op),
            "func.return" | "stablehlo.return" | "tf_executor.fetch" | "tf_executor.yield"
            | "tf_device.return" => self.terminator(input, op),
            "arith.constant" | "stablehlo.constant" | "chlo.constant" => self.constant(input, op),
            "tensor.cast" | "quant.qcast" | "quant.dcast" => self.cast(input, op),
            "tf_executor.graph" | "tf_executor.island" => self.island(input, op),
            name if name.starts_with("tf_executor.") => self.executor(input, op),
            name if matches!(name.split_once('.'), Some(("stablehlo" | "chlo" | "sdy", _))) => {
                self.stablehlo(input, op)
            }
            name if !name.contains('.') => {
                Err(fault!(op.span, Corrupt, "expected an operation").into())
            }
            _ => {
                let error = error!(
                    UnsupportedFormat,
                    "this is not an op of TensorFlow's dialects or of StableHLO"
                )
                .with_help("give MLIR as `tf.mlir.experimental` prints it, or the SavedModel");
                Err(Fault::new(op.span, error).into())
            }
        }
    }

    /// `module ::= 'module' symbol? attributes region`
    fn module(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let (rest, (_, attrs, region)) =
            (starting("@", symbol), |i| self.attributes(i), |i| self.region(i)).parse(input)?;
        (op.attrs, op.regions) = (attrs, vec![region]);
        Ok((rest, ()))
    }

    /// `attributes ::= ('attributes' dictionary)?`
    pub fn attributes(self, input: &'a str) -> Parsed<'a, Dictionary<'a>> {
        after("attributes", |i| self.dictionary(i)).map(Option::unwrap_or_default).parse(input)
    }

    /// ```text
    /// function ::= 'func.func' visibility? symbol '(' ((value ':')? slot),* ')'
    ///              ('->' (type | '(' slot,* ')'))? attributes region?
    /// slot     ::= type dictionary? location
    /// ```
    fn function(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let slot = |input| {
            (|i| self.ty(i), |i| self.any_dictionary(i), |i| self.location(i))
                .map(|(ty, attrs, location)| ((ty, Attribute::Dictionary(attrs)), location))
                .parse(input)
        };
        let results = |input| match is_next("(", input) {
            true => list("(", slot.map(|(slot, _)| slot), ")").parse(input),
            false => self.ty(input).map(|(rest, ty)| (rest, vec![(ty, Attribute::Other)])),
        };
        let visibility = opt(token("private").or(token("public")).or(token("nested")));
        let params = list("(", (starting("%", terminated(value, token(":"))), slot), ")");
        let (rest, (visibility, name, params, results, attrs)) =
            (visibility, symbol, params, after("->", results), |i| self.attributes(i))
                .parse(input)?;

        let (names, ((param_types, param_attrs), param_locations)): (Vec<_>, ((Vec<_>, _), _)) =
            params.into_iter().unzip();
        let (result_types, result_attrs) = results.into_iter().flatten().unzip();
        let params = names.into_iter().zip(param_types.clone()).collect();
        op.attrs = attrs;
        op.attrs.push("sym_name", Attribute::Symbol(name, Dictionary::default()));
        op.attrs.push("sym_visibility", Attribute::String(visibility.unwrap_or("public")));
        op.attrs.push("function_type", Attribute::Type(Type::Function(param_types, result_types)));
        op.attrs.push("arg_attrs", Attribute::List(param_attrs));
        op.attrs.push("res_attrs", Attribute::List(result_attrs));
        if !is_next("{", rest) || is_next("{-#", rest) {
            return Ok((rest, ()));
        }
        let (rest, region) = self.region(rest)?;
        op.regions.push(if region.params.is_empty() {
            Region { params, param_locations, ..region }
        } else {
            region
        });
        Ok((rest, ()))
    }

    /// `call ::= 'func.call' symbol '(' operand,* ')' typed`
    fn call(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let (rest, (callee, operands)) = (symbol, list("(", operand, ")")).parse(input)?;
        op.attrs.push("callee", Attribute::Symbol(callee, Dictionary::default()));
        op.operands = operands;
        self.typed(rest, op)
    }

    /// `terminator ::= word dictionary? (operand,+ ':' type,+)? dictionary?`
    fn terminator(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let operands = terminated(commas(operand), (token(":"), commas(|i| self.ty(i))));
        let attrs = |i| self.any_dictionary(i);
        let (rest, operands) = delimited(attrs, starting("%", operands), attrs).parse(input)?;
        op.operands = operands;
        Ok((rest, ()))
    }

    /// `constant ::= 'arith.constant' dictionary? attribute`
    fn constant(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let (rest, (_, value)) =
            (|i| self.any_dictionary(i), |i| self.attribute(i)).parse(input)?;
        op.result_types.push(match &value {
            Attribute::Elements(_, _, ty) => ty.clone(),
            Attribute::Number(_, dtype) => Type::Element(dtype.unwrap_or(DType::I64), Vec::new()),
            Attribute::Bool(_) => Type::Element(DType::Bool, Vec::new()),
            _ => Type::Element(DType::Unknown, Vec::new()),
        });
        op.attrs.push("value", value);
        Ok((rest, ()))
    }

    /// `cast ::= ('tensor.cast' | 'quant.qcast' | 'quant.dcast') operand dictionary? ':' type 'to' type`
    fn cast(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let ty = |i| self.ty(i);
        let (rest, (operand, .., to)) =
            (operand, |i| self.any_dictionary(i), token(":"), ty, token("to"), ty).parse(input)?;
        (op.operands, op.result_types) = (vec![operand], vec![to]);
        Ok((rest, ()))
    }

    /// ```text
    /// island ::= ('tf_executor.graph' | 'tf_executor.island' controls)
    ///            ('wraps' operation | region dictionary?)
    /// ```
    fn island(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let inner = self.deeper(input)?;
        let (rest, (controls, wrapped)) =
            (controls, after("wraps", |i| inner.operation(i))).parse(input)?;
        let (rest, region) = match wrapped {
            Some(wrapped) => {
                op.wraps = true;
                (rest, Region { ops: vec![wrapped], ..Region::default() })
            }
            None => terminated(|i| self.region(i), |i| self.any_dictionary(i)).parse(rest)?,
        };
        (op.operands, op.regions) = (controls, vec![region]);
        Ok((rest, ()))
    }

    /// ```text
    /// executor ::= word ('[' operand ']')? operand,* ('of' count controls)?
    ///              ('frame' string ('parallel_iterations' number)? 'constant'?)?
    ///              (':' type,+)? dictionary?
    /// ```
    ///
    /// Switch, Merge, Enter and their kin. One type stands for that of each data result.
    fn executor(self, input: &'a str, op: &mut Operation<'a>) -> Parsed<'a, ()> {
        let link = starting("[", list("[", operand, "]"));
        let ways = after("of", (count::<usize>, controls));
        let iterations = after("parallel_iterations", number);
        let frame = after("frame", (string, iterations, opt(token("constant"))));
        let types = after(":", commas(|i| self.ty(i)));
        let (rest, (link, operands, ways, frame, types, attrs)) =
            (link, starting("%", commas(operand)), ways, frame, types, |i| self.any_dictionary(i))
                .parse(input)?;
        let (ways, controls) = ways.unwrap_or_default();
        if ways > MAX_WAYS {
            return Err(fault!(op.span, Limit, "this op has more than {MAX_WAYS} branches").into());
        }
        (op.operands, op.attrs) = ([link, operands, controls].concat(), attrs);
        if let Some((name, _, constant)) = frame {
            op.attrs.push("frame_name", Attribute::String(name));
            op.attrs.push("is_constant", Attribute::Bool(constant.is_some()));
        }
        op.result_types = match (types.and_then(|types| types.into_iter().next()), &*op.name) {
            (None, _) | (_, "tf_executor.NextIteration.Sink") => Vec::new(),
            (Some(Type::Function(_, results)), _) => results,
            (Some(ty), "tf_executor.Switch") => vec![ty; 2],
            (Some(ty), "tf_executor._SwitchN") => vec![ty; ways],
            (Some(ty), "tf_executor.Merge") => vec![ty, Type::Element(DType::I32, Vec::new())],
            (Some(ty), _) => vec![ty],
        };
        Ok((rest, ()))
    }
}

/// `controls ::= ('(' operand,* ')')?`
fn controls(input: &str) -> Parsed<'_, Vec<Operand<'_>>> {
    starting("(", list("(", operand, ")")).parse(input)
}

/// The name of an op whose dialect may go unsaid.
fn full_name(name: &str) -> Option<&'static str> {
    let names = ["builtin.module", "func.func", "func.call", "func.return", "arith.constant"];
    names.into_iter().find(|full| full.split_once('.').is_some_and(|(_, short)| short == name))
}
