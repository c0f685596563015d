//! A file's description as text, which holds none of its control characters.

use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};

use super::report::{AppMetadata, TargetVerdict, TfliteFile, Verdict};
use crate::backends::Kernels;
use crate::report::TensorSpec;
use crate::support::diagnostic::Printable;

/// Of the reasons for one verdict. The JSON form has all.
const SHOWN: usize = 4;

impl Display for TfliteFile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "size: {} bytes, of which {} are weights", self.size, self.weight_bytes)?;
        write_list(f, "description", &self.description)?;
        write_list(f, "oldest runtime", &self.min_runtime_version)?;
        for signature in &self.signatures {
            match signature.key.as_str() {
                "" => writeln!(f, "no signature; inputs and outputs go by position")?,
                key => writeln!(f, "signature {}", Printable(key))?,
            }
            signature.inputs.iter().try_for_each(|x| writeln!(f, "  input  {}", Scaled(x)))?;
            signature.outputs.iter().try_for_each(|y| writeln!(f, "  output {}", Scaled(y)))?;
        }
        writeln!(f, "operators: {}", self.operators.values().sum::<usize>())?;
        let mut operators = Vec::from_iter(&self.operators);
        operators.sort_by_key(|&(_, count)| Reverse(count));
        for (name, count) in operators {
            writeln!(f, "{count:>10}  {}", Printable(name))?;
        }
        write_list(f, "custom operators", &self.custom_operators)?;
        write_list(f, "Flex operators", &self.flex_operators)?;
        if !self.largest_weights.is_empty() {
            writeln!(f, "largest weights, in bytes:")?;
        }
        for weight in &self.largest_weights {
            write!(f, "{:>10}  {}", weight.bytes, Scaled(&weight.tensor))?;
            if weight.scales > 1 {
                writeln!(f, ", {} scales", weight.scales)
            } else {
                writeln!(f)
            }?;
        }
        write_list(f, "metadata entries", self.metadata_entries.keys())?;
        self.metadata.iter().try_for_each(|metadata| metadata.fmt(f))?;
        match self.runs_on.as_slice() {
            [] => writeln!(f, "runs on: no target for certain")?,
            some => {
                write_list(f, "runs on", &Vec::from_iter(some.iter().map(ToString::to_string)))?
            }
        }
        let mut others = self.targets.iter().filter(|on| on.verdict != Verdict::Runs);
        others.try_for_each(|on| writeln!(f, "  {on}"))?;
        if let Some(bytes) = self.arena_bytes {
            crate::report::text::write_layers(f, &self.layers)?;
            writeln!(f, "tensor arena on micro: {bytes} bytes with {}", Kernels::default())?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {}", Printable(warning)))
    }
}

impl Display for TargetVerdict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Runs => return write!(f, "runs on {}", self.target),
            Verdict::Fails => "fails",
            Verdict::Unknown => "unknown",
        };
        let (shown, rest) = self.reasons.split_at(self.reasons.len().min(SHOWN));
        write!(f, "{verdict} on {}: {}", self.target, Printable(&shown.join("; ")))?;
        if rest.is_empty() { Ok(()) } else { write!(f, "; and {} more", rest.len()) }
    }
}

impl Display for AppMetadata {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "metadata:")?;
        for (key, text) in &self.about {
            writeln!(f, "  {key}: {}", Printable(text))?;
        }
        for (kind, tensors) in [("input ", &self.inputs), ("output", &self.outputs)] {
            for tensor in tensors {
                write!(f, "  {kind} {}", Printable(&tensor.name))?;
                if !tensor.mean.is_empty() {
                    write!(f, ", mean {:?}, deviation {:?}", tensor.mean, tensor.std)?;
                }
                tensor.files.iter().try_for_each(|file| write!(f, ", file {}", Printable(file)))?;
                writeln!(f)?;
            }
        }
        write_list(f, "  files", &self.files)
    }
}

/// Writes nothing if there is no item.
fn write_list<'a>(
    f: &mut Formatter<'_>,
    title: &str,
    items: impl IntoIterator<Item = &'a String>,
) -> fmt::Result {
    match Vec::from_iter(items.into_iter().map(String::as_str)).as_slice() {
        [] => Ok(()),
        items => writeln!(f, "{title}: {}", Printable(&items.join(", "))),
    }
}

struct Scaled<'a>(&'a TensorSpec);

impl Display for Scaled<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)?;
        match self.0.scale.zip(self.0.zero_point) {
            Some((scale, zero)) => write!(f, ", scale {scale}, zero point {zero}"),
            None => Ok(()),
        }
    }
}
