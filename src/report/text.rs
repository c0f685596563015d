//! Reports and errors as text and as JSON. Neither form holds a model's control characters.

use std::fmt::{self, Display, Formatter};
use std::hash::Hash;

use indexmap::IndexMap;
use serde::Serialize;

use crate::options::Target;
use crate::report::{
    Check, CpuOperator, FloatOperator, FloatWeights, Fusion, Inspection, LayerCost, OutputQuality,
    Report, Stream, TensorSpec,
};
use crate::support::diagnostic::{Diagnostic, Printable};

/// A summary shows this many of one kind, and counts the rest.
const SHOWN: usize = 8;
const WORST_SHOWN: usize = 3;
const LAYERS_SHOWN: usize = 200;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let operators: usize = self.operators.values().sum();
        let plural = if operators == 1 { "" } else { "s" };
        writeln!(f, "{operators} operator{plural}, {} bytes", self.size)?;
        write_targets(f, &self.runs_on)?;
        write_needs(f, self)?;
        self.stream.iter().try_for_each(|stream| write_stream(f, stream))?;
        write_float16(f, self)?;
        write_weights_only(f, self)?;
        write_integers(f, self)?;
        write_float_weights(f, &self.float_weights)?;
        write_fusions(f, &self.fusions, SHOWN)?;
        for kernel in &self.custom_kernels {
            let (name, source) = (Printable(&kernel.name), Printable(&kernel.source));
            writeln!(f, "custom kernel to register: {name}\n  from: {source}")?;
        }
        write_notes(f, "", &self.notes)?;
        // What bears on one fusion stands below it.
        let is_noted = |warning: &&String| {
            self.fusions.iter().flat_map(|fusion| &fusion.notes).any(|note| warning.ends_with(note))
        };
        self.warnings
            .iter()
            .filter(|warning| !is_noted(warning))
            .try_for_each(|warning| writeln!(f, "warning: {}", Printable(warning)))
    }
}

impl Display for Inspection {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for signature in &self.signatures {
            match signature.key.as_str() {
                "" => writeln!(f, "no signature; inputs and outputs go by position")?,
                key => writeln!(f, "signature {}", Printable(key))?,
            }
            signature.inputs.iter().try_for_each(|input| writeln!(f, "  input  {input}"))?;
            signature.outputs.iter().try_for_each(|output| writeln!(f, "  output {output}"))?;
        }
        write_fusions(f, &self.fusions, usize::MAX)?;
        write_notes(f, "", &self.notes)?;
        match self.problems.as_slice() {
            [] => {
                if let Some(bytes) = self.arena_bytes {
                    write_layers(f, &self.layers)?;
                    writeln!(f, "arena: {bytes} bytes")?;
                }
                write_targets(f, &self.runs_on)?;
                writeln!(f, "every op can be converted")
            }
            problems => writeln!(f, "{}", Problems(problems)),
        }
    }
}

impl Display for TensorSpec {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", Printable(&self.name), self.dtype)?;
        let Some(shape) = &self.shape else { return f.write_str(" of unknown rank") };
        let dims: Vec<_> = shape.iter().map(|&size| size.into()).collect();
        crate::ir::Dims(&dims).fmt(f)
    }
}

fn write_targets(f: &mut Formatter<'_>, targets: &[Target]) -> fmt::Result {
    writeln!(f, "runs on: {}", Vec::from_iter(targets.iter().map(Target::to_string)).join(", "))
}

/// What the app must know about its target.
fn write_needs(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    if let (Some(bytes), Some(kernels), Some(release), Some(methods)) =
        (report.arena_bytes, report.kernels, &report.min_micro_release, &report.register)
    {
        writeln!(f, "arena: {bytes} bytes with {kernels}")?;
        write_peak(f, &report.layers)?;
        writeln!(f, "needs: TFLite Micro of {release} or later")?;
        writeln!(f, "register: {}", Printable(&methods.join(", ")))?;
    }
    let Some(left) = &report.cpu_operators else { return Ok(()) };
    match left.iter().map(|alike| alike.count).sum::<usize>() {
        0 => writeln!(f, "wholly on the {}", report.target.profile().processor)?,
        count => writeln!(f, "on the CPU: {count} of the operators")?,
    }
    for CpuOperator { operator, count, reason, .. } in left.iter().take(SHOWN) {
        writeln!(f, "  {count} {}: {reason}", Printable(operator))?;
    }
    match left.len().saturating_sub(SHOWN) {
        0 => Ok(()),
        rest => writeln!(f, "  and {rest} more kinds, which the report lists"),
    }
}

pub(crate) fn write_peak(f: &mut Formatter<'_>, layers: &[LayerCost]) -> fmt::Result {
    let Some(peak) = LayerCost::peak(layers) else { return Ok(()) };
    let (operator, node) = (Printable(&peak.operator), Printable(peak.origin.node()));
    writeln!(f, "peak: {} bytes live at {operator} of `{node}`", peak.live_bytes)
}

/// What an operator costs, for each of the first.
pub(crate) fn write_layers(f: &mut Formatter<'_>, layers: &[LayerCost]) -> fmt::Result {
    if !layers.is_empty() {
        writeln!(f, "{:>12}{:>12}{:>12}  operator", "live bytes", "flash bytes", "work")?;
    }
    for LayerCost { operator, origin, live_bytes, flash_bytes, work } in
        layers.iter().take(LAYERS_SHOWN)
    {
        let (operator, node) = (Printable(operator), Printable(origin.node()));
        writeln!(f, "{live_bytes:>12}{flash_bytes:>12}{work:>12}  {operator} of `{node}`")?;
    }
    match layers.len().saturating_sub(LAYERS_SHOWN) {
        0 => write_peak(f, layers),
        rest => writeln!(f, "  and {rest} more, which --json lists")
            .and_then(|()| write_peak(f, layers)),
    }
}

fn write_stream(f: &mut Formatter<'_>, stream: &Stream) -> fmt::Result {
    for input in &stream.inputs {
        let window = input.window.map(|frames| format!(", for a window of {frames}"));
        writeln!(
            f,
            "streams: input {} takes {} frames{}",
            Printable(&input.name),
            input.hop,
            window.unwrap_or_default()
        )?;
    }
    for output in &stream.outputs {
        writeln!(
            f,
            "streams: output {} gives {} frames, {} late",
            Printable(&output.name),
            output.frames,
            output.delay
        )?;
    }
    let whole = stream.window_work.map(|work| format!(", against {work} for a whole window"));
    writeln!(
        f,
        "each call: {} bytes of state, work {}{}",
        stream.state_bytes,
        stream.work,
        whole.unwrap_or_default()
    )
}

/// It follows an output's name.
fn estimate(output: &OutputQuality) -> String {
    let snr = output.snr_db.map(|snr| format!(", {snr:.1} dB"));
    let agreement = output.agreement.map(|share| format!(", {:.1}% equal", 100.0 * share));
    [snr, agreement].into_iter().flatten().collect()
}

fn write_float16(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    let Some(found) = &report.float16 else { return Ok(()) };
    for output in &found.outputs {
        writeln!(f, "in float16: output {}{}", Printable(&output.name), estimate(output))?;
    }
    match found.rescaled.len() {
        0 => Ok(()),
        count => writeln!(f, "nodes rescaled to fit float16: {count}"),
    }
}

fn write_weights_only(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    for output in report.weights_only.iter().flat_map(|found| &found.outputs) {
        let (name, error) = (Printable(&output.quality.name), estimate(&output.quality));
        let top1 = output.top1_agreement.map(|share| format!(", {:.1}% top-1", 100.0 * share));
        writeln!(f, "with smaller weights: output {name}{error}{}", top1.unwrap_or_default())?;
    }
    Ok(())
}

fn write_float_weights(f: &mut Formatter<'_>, all: &[FloatWeights]) -> fmt::Result {
    for FloatWeights { origin, bytes, reason, .. } in all.iter().take(WORST_SHOWN) {
        let (node, reason) = (Printable(origin.node()), Printable(reason));
        writeln!(f, "float weights: {bytes} bytes at `{node}`: {reason}")?;
    }
    match all.len().saturating_sub(WORST_SHOWN) {
        0 => Ok(()),
        rest => writeln!(f, "  and {rest} more, which the report lists"),
    }
}

fn write_integers(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    let Some(model) = &report.quantization else { return Ok(()) };
    for signature in &report.signatures {
        let tensors = signature
            .inputs
            .iter()
            .map(|tensor| ("input", tensor))
            .chain(signature.outputs.iter().map(|tensor| ("output", tensor)));
        for (kind, tensor) in tensors {
            let scale = tensor
                .scale
                .zip(tensor.zero_point)
                .map(|(scale, zero)| format!(", scale {scale}, zero point {zero}"));
            let quality = model.outputs.iter().find(|output| {
                kind == "output"
                    && (&output.signature, &output.name) == (&signature.key, &tensor.name)
            });
            let rest = String::from_iter([scale, quality.map(estimate)].into_iter().flatten());
            writeln!(f, "{kind} {tensor}{rest}")?;
        }
    }
    if let Some(part) = model.parts.iter().min_by(|a, b| a.snr_db.total_cmp(&b.snr_db)) {
        let (node, output) = (Printable(part.origin.node()), Printable(&part.output));
        writeln!(f, "noisiest part: `{node}` in output {output}, {:.1} dB", part.snr_db)?;
    }
    for layer in model.worst_layers.iter().take(WORST_SHOWN) {
        writeln!(f, "loses most: `{}`, {:.1} dB", Printable(layer.origin.node()), layer.snr_db)?;
    }
    if !model.lifted.is_empty() {
        writeln!(f, "layers promoted to int16: {}", model.lifted.len())?;
    }
    if !model.int4_layers.is_empty() {
        writeln!(f, "layers with int4 weights: {}", model.int4_layers.len())?;
    }
    for FloatOperator { operator, reason, origin, .. } in model.float_operators.iter().take(SHOWN) {
        writeln!(
            f,
            "stays float: {} of `{}`, as {reason}",
            Printable(operator),
            Printable(origin.node())
        )?;
    }
    match model.float_operators.len().saturating_sub(SHOWN) {
        0 => Ok(()),
        rest => writeln!(f, "  and {rest} more, which the report lists"),
    }
}

/// Functions with one verdict stand together, so that its reason and notes appear once.
fn write_fusions(f: &mut Formatter<'_>, fusions: &[Fusion], shown: usize) -> fmt::Result {
    let verdicts = group(fusions, |fusion| {
        (&fusion.operator, &fusion.reason, (fusion.check, &fusion.check_reason), &fusion.notes)
    });
    for ((operator, reason, check, notes), alike) in verdicts {
        let functions = group(alike, |fusion| (&fusion.function, &fusion.annotation));
        for ((function, annotation), calls) in functions.iter().take(shown) {
            let what = Printable(if annotation.is_empty() { "loop" } else { annotation });
            let times =
                if calls.len() > 1 { format!(", {} calls", calls.len()) } else { "".into() };
            let subject = format!("{what} (`{}`{times})", Printable(function));
            match operator {
                Some(operator) => writeln!(f, "fused: {subject} -> {}", Printable(operator))?,
                None => writeln!(f, "not fused: {subject}")?,
            }
        }
        if functions.len() > shown {
            writeln!(f, "  and {} more like these", functions.len() - shown)?;
        }
        if let Some(reason) = reason {
            writeln!(f, "  reason: {}", Printable(reason))?;
        }
        let verdict = match check.0 {
            Check::Agrees => "agrees",
            Check::Differs => "differs",
            Check::Unchecked => "unchecked",
        };
        match check.1.as_ref().filter(|_| check.1 != reason) {
            Some(why) => writeln!(f, "  check: {verdict}: {}", Printable(why))?,
            None => writeln!(f, "  check: {verdict}")?,
        }
        write_notes(f, "  ", notes)?;
    }
    Ok(())
}

fn write_notes(f: &mut Formatter<'_>, indent: &str, notes: &[String]) -> fmt::Result {
    notes.iter().try_for_each(|note| writeln!(f, "{indent}note: {}", Printable(note)))
}

/// Displays diagnostics by op and then by message. No op is left out, but repeats are.
pub(crate) struct Problems<'a>(pub &'a [Diagnostic]);

impl Display for Problems<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut blocks = Vec::new();
        let mut shown = 0;
        for of_op in group(self.0, |d| (d.code(), d.origin().map(|at| at.op()))).into_values() {
            for alike in group(of_op, |d| (d.message(), d.help())).into_values().take(SHOWN) {
                shown += alike.len().min(SHOWN);
                blocks.push(with_all_origins(&alike));
            }
        }
        if shown < self.0.len() {
            let total = self.0.len();
            blocks.push(format!(
                "{shown} of {total} faults are shown; `tflite-fuse inspect --json` lists each one"
            ));
        }
        f.write_str(&blocks.join("\n"))
    }
}

/// The first diagnostic, with the others' origins below its own.
fn with_all_origins(alike: &[&Diagnostic]) -> String {
    let mut lines: Vec<String> = alike[0].to_string().lines().map(String::from).collect();
    let origins = alike.iter().take(SHOWN).skip(1).filter_map(|other| other.origin());
    let rest = (alike.len() > SHOWN).then(|| format!("  and at {} more", alike.len() - SHOWN));
    let below = lines.len().min(2);
    lines.splice(below..below, origins.map(|origin| format!("  at {origin}")).chain(rest));
    lines.join("\n")
}

/// Groups items in the order in which each key first appears.
fn group<'a, T, K: Hash + Eq>(
    items: impl IntoIterator<Item = &'a T>,
    key: impl Fn(&'a T) -> K,
) -> IndexMap<K, Vec<&'a T>> {
    let mut groups = IndexMap::<K, Vec<&T>>::new();
    items.into_iter().for_each(|item| groups.entry(key(item)).or_default().push(item));
    groups
}

/// Indented JSON. It escapes more than JSON requires, because it is often shown on a terminal.
pub(crate) fn json(value: &impl Serialize) -> String {
    let text = serde_json::to_string_pretty(value).expect("reports have only strings as keys");
    let mut escaped = String::with_capacity(text.len() + 1);
    for c in text.chars().chain(['\n']) {
        if c < '\x7f' {
            escaped.push(c);
        } else {
            escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    escaped
}
