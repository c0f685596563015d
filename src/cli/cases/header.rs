//! The comments at the top of a case: how to convert it, and what must then hold.

use std::str::FromStr;

use serde_json::Value as Json;

/// One conversion.
#[derive(Default)]
pub struct Run {
    pub line: usize,
    pub flags: Vec<String>,
    /// The flags of an earlier conversion, whose file is then the source.
    pub via: Option<Vec<String>>,
    pub samples: usize,
    pub inputs: Inputs,
    pub least_decibels: Option<f64>,
    /// The elements of each input and of each output.
    pub calls: Vec<[Vec<Vec<f64>>; 2]>,
    /// With the number of each one's line.
    pub checks: Vec<(usize, Check)>,
}

/// How seeded inputs are drawn.
pub struct Inputs {
    pub range: [f64; 2],
    /// Each is tried for all dynamic dimensions.
    pub sizes: Vec<i64>,
}

impl Default for Inputs {
    fn default() -> Self {
        Self { range: [-1.0, 1.0], sizes: vec![3, 1] }
    }
}

pub enum Check {
    /// The file has this many, or without a count any.
    Operator(String, Option<usize>),
    Report(Field),
    /// Of what `inspect` says about the file.
    File(Field),
    /// Text in the printed program, and whether it must be there or must not.
    Program(String, bool),
    Error(String),
}

pub struct Field {
    pointer: String,
    relation: Relation,
}

enum Relation {
    Is(Json),
    Has(String),
    Lacks(String),
    Above(f64),
    Below(f64),
}

impl Field {
    fn parse(text: &str) -> Result<Self, String> {
        let [pointer, relation, wanted] = Vec::from_iter(text.splitn(3, ' '))[..] else {
            return Err("expected POINTER RELATION VALUE".into());
        };
        let relation = match relation {
            "=" => Relation::Is(json(wanted)?),
            "has" => Relation::Has(wanted.into()),
            "lacks" => Relation::Lacks(wanted.into()),
            ">" => Relation::Above(number(wanted)?),
            "<" => Relation::Below(number(wanted)?),
            _ => return Err(format!("`{relation}` is no relation")),
        };
        Ok(Self { pointer: pointer.into(), relation })
    }

    /// A missing field is `null`, but lacks nothing, so that a misspelt pointer does not pass.
    pub fn check(&self, document: &Json) -> Result<(), String> {
        let found = document.pointer(&self.pointer).unwrap_or(&Json::Null);
        let holds = match &self.relation {
            Relation::Is(wanted) => found == wanted,
            Relation::Has(text) => found.to_string().contains(text),
            Relation::Lacks(text) => !found.is_null() && !found.to_string().contains(text),
            &Relation::Above(bound) => found.as_f64().is_some_and(|x| x > bound),
            &Relation::Below(bound) => found.as_f64().is_some_and(|x| x < bound),
        };
        if holds { Ok(()) } else { Err(format!("{} is {found}", self.pointer)) }
    }
}

/// The comments before the first `run:` are prose.
pub fn parse(text: &str) -> Result<Vec<Run>, String> {
    let comments =
        text.lines().map_while(|line| line.strip_prefix("//").or(line.strip_prefix('#')));
    let mut runs = Vec::<Run>::new();
    for (line, comment) in (1..).zip(comments.map(str::trim)).filter(|(_, text)| !text.is_empty()) {
        if let Some(flags) = comment.strip_prefix("run:") {
            runs.push(Run { line, flags: words(flags), ..Run::default() });
        } else if let Some(run) = runs.last_mut() {
            run.add(line, comment).map_err(|reason| format!("{line}: {reason}"))?;
        }
    }
    if runs.is_empty() { Err("1: the header has no `run:` line".into()) } else { Ok(runs) }
}

impl Run {
    fn add(&mut self, line: usize, comment: &str) -> Result<(), String> {
        let (key, text) = comment.split_once(':').ok_or("expected KEY: VALUE")?;
        let text = text.trim();
        let mut check = |check| self.checks.push((line, check));
        match key {
            "via" => self.via = Some(words(text)),
            _ if text.is_empty() => return Err(format!("`{key}:` needs a value")),
            "samples" => self.samples = number(text)?,
            "sizes" => self.inputs.sizes = numbers(text)?,
            "range" => {
                self.inputs.range = numbers(text)?.try_into().map_err(|_| "expected LOW HIGH")?
            }
            "snr" => self.least_decibels = Some(number(text)?),
            "call" => {
                let (inputs, outputs) =
                    text.split_once("->").ok_or("expected INPUTS -> OUTPUTS")?;
                self.calls.push([json(&format!("[{inputs}]"))?, json(&format!("[{outputs}]"))?]);
            }
            "has" => {
                for word in text.split_whitespace() {
                    check(match word.split_once('=') {
                        Some((name, count)) => Check::Operator(name.into(), Some(number(count)?)),
                        None => Check::Operator(word.into(), None),
                    });
                }
            }
            "lacks" => {
                words(text).into_iter().for_each(|name| check(Check::Operator(name, Some(0))))
            }
            "report" => check(Check::Report(Field::parse(text)?)),
            "file" => check(Check::File(Field::parse(text)?)),
            "ir has" | "ir lacks" => check(Check::Program(text.into(), key == "ir has")),
            "error" => check(Check::Error(text.into())),
            _ => return Err(format!("`{key}:` is no directive")),
        }
        Ok(())
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

fn number<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("`{text}` is no number"))
}

fn numbers<T: FromStr>(text: &str) -> Result<Vec<T>, String> {
    text.split_whitespace().map(number).collect()
}

fn json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| format!("`{text}`: {error}"))
}
