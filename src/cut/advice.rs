//! Words a cut as flags.

use crate::diagnostic::{Diagnostic, error};
use crate::options::Options;
use crate::report::{Signature, TensorSpec};

/// The arguments of `--signature`, `--inputs` and `--outputs`. Those that are not needed are empty.
pub struct Proposal {
    pub signatures: Vec<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

impl Proposal {
    pub fn applied_to(&self, options: &Options) -> Options {
        let signatures =
            if self.signatures.is_empty() { &options.signatures } else { &self.signatures };
        let mut options = Options {
            signatures: signatures.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            input_order: Vec::new(),
            output_order: Vec::new(),
            ..options.clone()
        };
        options.input_shapes.retain(|name, _| self.inputs.is_empty() || self.inputs.contains(name));
        options
    }

    /// `signature` and `problems` are those of the model with this cut.
    pub fn advice(&self, signature: &Signature, problems: &[Diagnostic]) -> Option<Diagnostic> {
        if !problems.is_empty() {
            return None;
        }
        let flags = [
            ("--signature", &self.signatures),
            ("--inputs", &self.inputs),
            ("--outputs", &self.outputs),
        ];
        let given = flags.iter().filter(|(_, names)| !names.is_empty());
        let flags = given.map(|(flag, names)| format!("{flag} {}", for_shell(&names.join(","))));
        let list = |ends: &[TensorSpec]| {
            Vec::from_iter(ends.iter().map(|end| format!("`{end}`"))).join(" and ")
        };
        let supplies = format!("supplies {}", list(&signature.inputs));
        let gets = format!("goes on from {}", list(&signature.outputs));
        let (part, job) = match (self.inputs.is_empty(), self.outputs.is_empty()) {
            (false, true) => ("front", supplies),
            (true, false) => ("tail", gets),
            _ => ("front and the tail", format!("{supplies}, and {gets}")),
        };
        let help = format!(
            "pass {} to convert the rest. The app then {job}",
            Vec::from_iter(flags).join(" ")
        );
        Some(
            error!(UnsupportedUse, "only the {part} of the model cannot be converted")
                .with_help(help),
        )
    }
}

fn for_shell(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:,".contains(c);
    if word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
