//! The scripts that complete commands and flags in a shell.

use clap::{Arg, ArgAction, CommandFactory, ValueHint, value_parser};
use clap_complete::Shell;

use super::arguments::Command;
use crate::Target;

pub fn script(shell: Shell) -> String {
    // Clap would offer the hidden commands too.
    let all = Command::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set());
    let shown = shown.map(|command| match command.get_name() {
        "verify" => verify().about(command.get_about().cloned().unwrap_or_default()),
        _ => command.clone(),
    });
    let mut command =
        clap::Command::new("tflite-fuse").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "tflite-fuse", &mut script);
    // For bash, clap spells a name with a hyphen in two ways, which then do not match.
    String::from_utf8_lossy(&script).replace("tflite__subcmd__fuse", "tflite__fuse")
}

/// The Python package parses these. A test holds them against its `--help`.
fn verify() -> clap::Command {
    let flag = |name| Arg::new(name).long(name);
    clap::Command::new("verify")
        .args(["model", "converted"].map(|name| Arg::new(name).value_hint(ValueHint::AnyPath)))
        .arg(flag("target").value_parser(value_parser!(Target)))
        .arg(flag("data").value_hint(ValueHint::FilePath))
        .args(["layers", "trust-code"].map(|name| flag(name).action(ArgAction::SetTrue)))
        .args(["tolerance", "min-snr", "seed", "tags"].map(flag))
}
