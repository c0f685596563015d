//! Words a cut as flags.

use crate::options::Options;
use crate::report::Signature;
use crate::support::diagnostic::{Diagnostic, error};

/// The arguments of `--signature`, `--inputs` and `--outputs`. Those that are not needed are empty.
pub struct Proposal {
    pub signatures: Vec<String>,
    pub inputs: Vec<String>,
    /// For each input, the feature of a `tf.Example` that it stands for.
    pub features: Vec<Option<String>>,
    pub outputs: Vec<String>,
}

impl Proposal {
    /// For the default target, so that sizes stay dynamic and no samples are needed.
    pub fn applied_to(&self, options: &Options) -> Options {
        let signatures =
            if self.signatures.is_empty() { &options.signatures } else { &self.signatures };
        let mut options = Options {
            signatures: signatures.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            tags: options.tags.clone(),
            input_shapes: options.input_shapes.clone(),
            custom_ops: options.custom_ops.clone(),
            allow_custom_ops: options.allow_custom_ops,
            float64_as_float32: options.float64_as_float32,
            portable: options.portable,
            ..Options::default()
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
        let inputs =
            signature.inputs.iter().enumerate().map(|(at, tensor)| match self.features.get(at) {
                Some(Some(key)) => format!("the feature `{key}` as `{tensor}`"),
                _ => format!("`{tensor}`"),
            });
        let supplies = format!("supplies {}", Vec::from_iter(inputs).join(" and "));
        let outputs = Vec::from_iter(signature.outputs.iter().map(|tensor| format!("`{tensor}`")));
        let gets = format!("goes on from {}", outputs.join(" and "));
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
