//! Writes Python's types of reports and options from the Rust ones, by way of their JSON Schema.

use std::collections::BTreeSet;

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value};

use crate::{
    Diagnostic, IoType, Quantization, RangeMethod, Report, RnnForm, StreamStorage, TfliteFile,
    WeightType,
};

const FILE: &str = "python/tflite_fuse/_types.py";
const COMMAND: &str = "UPDATE_PYTHON_TYPES=1 cargo test --lib python_types";

/// Ruff's, so that it leaves the file as it is.
const LINE_LENGTH: usize = 100;

#[test]
fn are_current() {
    let module = module();
    if std::env::var_os("UPDATE_PYTHON_TYPES").is_some() {
        std::fs::write(FILE, &module).unwrap();
    }
    let written = std::fs::read_to_string(FILE).unwrap().replace("\r\n", "\n");
    assert!(written == module, "{FILE} is stale, so run: {COMMAND}");
}

fn module() -> String {
    let mut generator = SchemaSettings::default().for_serialize().into_generator();
    let roots = [
        generator.subschema_for::<Report>(),
        generator.subschema_for::<Diagnostic>(),
        generator.subschema_for::<TfliteFile>(),
        generator.subschema_for::<IoType>(),
        generator.subschema_for::<Quantization>(),
        generator.subschema_for::<RangeMethod>(),
        generator.subschema_for::<RnnForm>(),
        generator.subschema_for::<StreamStorage>(),
        generator.subschema_for::<WeightType>(),
    ];
    let mut writer = Writer {
        schemas: generator.definitions(),
        seen: BTreeSet::new(),
        aliases: Vec::new(),
        classes: Vec::new(),
    };
    roots.iter().for_each(|root| drop(writer.annotation(root.as_value(), true)));
    writer.aliases.sort();
    format!(
        "\"\"\"The types of reports, which are the command line's JSON, and of options.\n\n\
         Do not edit. It is written from the Rust types by\n`{COMMAND}`.\n\"\"\"\n\n\
         from typing import Literal, TypedDict\n\n{}{}",
        writer.aliases.concat(),
        writer.classes.concat()
    )
}

struct Writer<'a> {
    schemas: &'a Map<String, Value>,
    seen: BTreeSet<String>,
    aliases: Vec<String>,
    /// Each follows those that it names.
    classes: Vec<String>,
}

impl Writer<'_> {
    /// A field that may be left out is left out for `None`, so it is not `nullable`.
    fn annotation(&mut self, schema: &Value, nullable: bool) -> String {
        if let Some(path) = schema["$ref"].as_str() {
            let name = path.rsplit('/').next().unwrap();
            if self.seen.insert(name.into()) {
                self.define(name, &self.schemas[name]);
            }
            return name.into();
        }
        let kinds = match (&schema["anyOf"], &schema["type"]) {
            (Value::Array(all), _) => {
                Vec::from_iter(all.iter().map(|one| self.annotation(one, true)))
            }
            (_, Value::Array(all)) => all.iter().map(|kind| self.of_kind(kind, schema)).collect(),
            (_, kind) => vec![self.of_kind(kind, schema)],
        };
        Vec::from_iter(kinds.into_iter().filter(|kind| nullable || kind != "None")).join(" | ")
    }

    fn of_kind(&mut self, kind: &Value, schema: &Value) -> String {
        match kind.as_str() {
            Some("array") => format!("list[{}]", self.annotation(&schema["items"], true)),
            Some("object") => {
                format!("dict[str, {}]", self.annotation(&schema["additionalProperties"], true))
            }
            Some("string") => "str".into(),
            Some("integer") => "int".into(),
            Some("number") => "float".into(),
            Some("boolean") => "bool".into(),
            Some("null") => "None".into(),
            _ => panic!("Python has no type for {schema}"),
        }
    }

    fn define(&mut self, name: &str, schema: &Value) {
        let Some(fields) = schema["properties"].as_object() else {
            return self.aliases.push(literal(name, schema));
        };
        assert!(!schema["additionalProperties"].is_object(), "a TypedDict has fixed keys: {name}");
        let (mut always, mut sometimes) = (String::new(), String::new());
        for (field, kind) in fields {
            let is_required = items(&schema["required"]).any(|required| required == field);
            let line = format!("    {field}: {}\n", self.annotation(kind, is_required));
            if is_required { &mut always } else { &mut sometimes }.push_str(&line);
        }
        // Python 3.10 lacks `NotRequired`.
        self.classes.push(match (always.is_empty(), sometimes.is_empty()) {
            (false, true) => format!("\n\nclass {name}(TypedDict):\n{always}"),
            (true, _) => format!("\n\nclass {name}(TypedDict, total=False):\n{sometimes}"),
            (false, false) => format!(
                "\n\nclass _{name}(TypedDict):\n{always}\n\nclass {name}(_{name}, total=False):\n{sometimes}"
            ),
        });
    }
}

/// Variants with comments each have a schema of their own.
fn literal(name: &str, schema: &Value) -> String {
    let variants = items(&schema["oneOf"]).chain([schema]);
    let values = variants.flat_map(|variant| items(&variant["enum"]).chain(variant.get("const")));
    let values = Vec::from_iter(values.map(Value::to_string));
    assert!(!values.is_empty(), "Python has no type for {schema}");
    match format!("{name} = Literal[{}]", values.join(", ")) {
        line if line.len() <= LINE_LENGTH => line + "\n",
        _ => format!("{name} = Literal[\n    {},\n]\n", values.join(",\n    ")),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
