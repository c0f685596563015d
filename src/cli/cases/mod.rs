//! Runs the text programs in `fixtures/cases`, whose README has their format.
//!
//! They are read as the test runs, so a new case needs no build. `CASES=gpu/` picks some by their path.

mod header;
mod numbers;
mod run;
mod tests;

use std::fs;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

const FOLDER: &str = "fixtures/cases";

#[test]
fn text_programs() {
    let filter = std::env::var("CASES").unwrap_or_default();
    let mut paths = programs_in(FOLDER.as_ref());
    paths.retain(|path| path.to_string_lossy().replace('\\', "/").contains(&filter));
    assert!(!paths.is_empty(), "no case has `{filter}` in its path");
    let mut failed = Vec::new();
    for path in &paths {
        let failures = failures(path, &fs::read_to_string(path).unwrap());
        let verdict = if failures.is_empty() { "ok" } else { "FAILED" };
        println!("case {} ... {verdict}", path.display());
        failed.extend(failures.iter().map(|failure| format!("{}:{failure}", path.display())));
    }
    assert!(failed.is_empty(), "\n\n{}\n", failed.join("\n\n"));
}

fn programs_in(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            paths.extend(programs_in(&path));
        } else if path.extension().is_some_and(|kind| kind == "mlir" || kind == "pbtxt") {
            paths.push(path);
        }
    }
    paths.sort();
    paths
}

/// What does not hold of the case that `text` is, each with the number of its line in front.
fn failures(path: &Path, text: &str) -> Vec<String> {
    let runs = match header::parse(text) {
        Ok(runs) => runs,
        Err(failure) => return vec![failure],
    };
    let of_run = |one: &header::Run| {
        catch_unwind(|| run::failures(path, text, one)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
            vec![format!("{}: it panicked: {text}", one.line)]
        })
    };
    runs.iter().flat_map(of_run).collect()
}
