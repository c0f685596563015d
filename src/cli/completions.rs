//! The scripts that complete commands and flags in a shell.

use clap::CommandFactory;
use clap_complete::Shell;

use super::arguments::Command;

pub fn script(shell: Shell) -> String {
    // Clap would offer the hidden commands too.
    let all = Command::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("tflite-fuse").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "tflite-fuse", &mut script);
    // For bash, clap spells a name with a hyphen in two ways, which then do not match.
    String::from_utf8_lossy(&script).replace("tflite__subcmd__fuse", "tflite__fuse")
}
