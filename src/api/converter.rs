//! The library's entry point.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::api::error::Error;
use crate::ir::Program;
use crate::ir::samples::{Calibration, Progress, Sample};
use crate::options::{
    Given, IoType, Kernels, Normalization, Options, Quantization, RangeMethod, RnnForm, Target,
};
use crate::pipeline;
use crate::pipeline::Purpose;
use crate::report::text;
use crate::report::{Inspection, Report};
use crate::support::destination::Destination;
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::limits::{MAX_DIM, MAX_RANK};
use crate::support::location::Location;
use crate::tflite::c;
use crate::tflite::write::Plan;

/// A source model and the choices for converting it.
///
/// The model is a SavedModel folder, a frozen GraphDef (`.pb`, `.pbtxt`) or StableHLO as
/// bytecode, or an `.mlir` file. It is
/// read anew by each conversion, and must not change during one.
#[derive(Clone)]
#[must_use]
pub struct Converter {
    model: Location,
    /// What must not be overwritten.
    original: PathBuf,
    options: Options,
    report_path: Option<PathBuf>,
    progress: Arc<dyn Fn(u64, u64) + Send + Sync>,
}

impl fmt::Debug for Converter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Converter");
        fields.field("model", &self.model).field("options", &self.options).finish_non_exhaustive()
    }
}

impl Converter {
    /// A converter for all signatures of the model at this path.
    pub fn new(model: impl Into<PathBuf>) -> Self {
        let (original, progress) = (model.into(), Arc::new(|_, _| {}));
        let model = Location::from(&original);
        Self { model, original, options: Options::default(), report_path: None, progress }
    }

    /// A converter for a model whose files are in memory. Their bytes are shared, not copied.
    ///
    /// The names are those in a SavedModel's folder, such as `saved_model.pb` and
    /// `variables/variables.index`, or that of a single file with its extension.
    ///
    /// ```
    /// let names = ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];
    /// let files = names.map(|name| (name, std::fs::read(format!("fixtures/keras_lstm/{name}")).unwrap()));
    /// let (bytes, _) = tflite_fuse::Converter::from_memory(files).convert_to_bytes()?;
    /// assert_eq!(&bytes[4..8], b"TFL3");
    /// # Ok::<(), tflite_fuse::Error>(())
    /// ```
    pub fn from_memory(
        files: impl IntoIterator<Item = (impl Into<String>, impl AsRef<[u8]> + Send + 'static)>,
    ) -> Self {
        let files = files.into_iter().map(|(name, bytes)| (name.into(), Bytes::from_owner(bytes)));
        Self { model: Location::of_buffers(files), ..Self::new("") }
    }

    /// Reads an export in place of the model, which is still not overwritten.
    #[cfg(feature = "cli")]
    pub(crate) fn exported_to(self, path: PathBuf) -> Self {
        Self { model: path.into(), ..self }
    }

    /// Converts only the signatures with these keys.
    pub fn signatures(mut self, keys: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.signatures = strings(keys);
        self
    }

    /// Reads the meta graph with these tags. The default is the only one, or else `serve`.
    pub fn tags(mut self, tags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.tags = strings(tags);
        self
    }

    /// Names the platforms that a StableHLO module was exported for, in their order, if its file does not.
    pub fn platforms(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.platforms = strings(names);
        self
    }

    /// Cuts a SavedModel or a GraphDef at these tensors, which become inputs. Or gives names to the inputs of a StableHLO module.
    pub fn inputs(mut self, tensors: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.inputs = strings(tensors);
        self
    }

    /// Cuts a SavedModel or a GraphDef at these tensors, which become the outputs. Or gives names to the outputs of a StableHLO module.
    pub fn outputs(mut self, tensors: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.outputs = strings(tensors);
        self
    }

    /// Pins the shape of an input. A size of -1 leaves that dimension as it is.
    pub fn input_shape(mut self, name: impl Into<String>, sizes: &[i64]) -> Self {
        let shape = sizes.iter().map(|&size| (size != -1).then_some(size)).collect();
        self.options.input_shapes.insert(name.into(), shape);
        self
    }

    /// Puts these inputs first in each signature that has them, for apps that go by position.
    pub fn input_order(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.input_order = strings(names);
        self
    }

    /// Puts these outputs first in each signature that has them, for apps that go by position.
    pub fn output_order(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.output_order = strings(names);
        self
    }

    /// Makes the file for this runtime. It then loads and is right there, or conversion fails.
    pub fn target(mut self, target: Target) -> Self {
        self.options.target = target;
        self
    }

    /// For [`Target::Micro`], the library that the report's figures are for. The file is the same for all.
    pub fn kernels(mut self, kernels: impl Into<Option<Kernels>>) -> Self {
        self.options.kernels = kernels.into();
        self
    }

    /// Picks how recurrent layers are written. By default the target does.
    pub fn rnn(mut self, form: RnnForm) -> Self {
        self.options.rnn = Some(form);
        self
    }

    /// Stores weights, and for an integer model also activations, in a smaller type.
    pub fn quantize(mut self, quantization: impl Into<Option<Quantization>>) -> Self {
        self.options.quantize = quantization.into();
        self
    }

    /// How many weights share a scale in [`Quantization::DynamicInt4`]: 32, the default, 64, 128 or 256.
    pub fn block_size(mut self, size: impl Into<Option<u32>>) -> Self {
        self.options.block_size = size.into();
        self
    }

    /// Calibrates an integer model on these samples, or measures one with smaller weights. They are
    /// read once, in order, by the next conversion.
    pub fn calibration(
        mut self,
        samples: impl IntoIterator<Item = Sample, IntoIter: Send + 'static>,
    ) -> Self {
        self.options.calibration = Some(Calibration::stream(samples.into_iter()));
        self
    }

    /// Calibrates an integer model on the samples in an `.npz` or `.npy` file.
    pub fn calibration_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.calibration = Some(Calibration::File(path.into()));
        self
    }

    /// Sets the type of an integer model's real inputs and outputs.
    pub fn io_type(self, kind: IoType) -> Self {
        self.input_type(kind).output_type(kind)
    }

    /// Sets the type of an integer model's real inputs.
    pub fn input_type(mut self, kind: IoType) -> Self {
        self.options.input_type = kind;
        self
    }

    /// Sets the type of an integer model's real outputs.
    pub fn output_type(mut self, kind: IoType) -> Self {
        self.options.output_type = kind;
        self
    }

    /// Picks how the samples decide an integer model's ranges.
    pub fn ranges(mut self, method: RangeMethod) -> Self {
        self.options.ranges = method;
        self
    }

    /// Gives layers 16-bit activations until each output has this signal-to-noise ratio, or fails.
    pub fn min_snr(mut self, decibels: impl Into<Option<f64>>) -> Self {
        self.options.min_snr = decibels.into();
        self
    }

    /// Leaves in float32 each source node whose name, op or function holds one of these patterns.
    /// A `*` stands for any text, and letter case does not count.
    pub fn keep_float(mut self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.keep_float = strings(patterns);
        self
    }

    /// Makes a declined fusion an error.
    pub fn require_fusion(mut self, require: bool) -> Self {
        self.options.require_fusion = require;
        self
    }

    /// Fuses annotated functions without checking that their bodies compute what the operators do.
    pub fn trust_annotations(mut self, trust: bool) -> Self {
        self.options.trust_annotations = trust;
        self
    }

    /// Computes float64 tensors in float32, where they would be refused. Inputs and outputs keep
    /// their type.
    pub fn float64_as_float32(mut self, narrow: bool) -> Self {
        self.options.float64_as_float32 = narrow;
        self
    }

    /// Lowers the body of each function whose fused kernel stock LiteRT lacks.
    pub fn portable(mut self, portable: bool) -> Self {
        self.options.portable = portable;
        self
    }

    /// Writes an op that cannot be lowered as a custom operator, whose kernel the app registers.
    pub fn allow_custom_ops(mut self, allow: bool) -> Self {
        self.options.allow_custom_ops = allow;
        self
    }

    /// Writes each composite or annotated function of these names as a custom operator, whose kernel the app registers.
    pub fn custom_ops(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.custom_ops = strings(names);
        self
    }

    /// Merges and replaces operators to make the model faster, which is the default.
    pub fn optimize(mut self, optimize: bool) -> Self {
        self.options.skip_optimization = !optimize;
        self
    }

    /// Packs the names of an output's classes into TFLite metadata.
    pub fn labels(
        mut self,
        output: impl Into<String>,
        labels: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        self.options.metadata.labels.insert(output.into(), Given::Value(strings(labels)));
        self
    }

    /// Like [`Self::labels`], from a text file with one label on each line.
    pub fn labels_file(mut self, output: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.options.metadata.labels.insert(output.into(), Given::File(path.into()));
        self
    }

    /// Says in TFLite metadata that an input is an image, and takes `(pixel - mean) / std` for pixels
    /// from 0 to 255. Give one number of each, or one for each channel.
    pub fn normalize(mut self, input: impl Into<String>, mean: &[f32], std: &[f32]) -> Self {
        let normalization = Normalization { mean: mean.into(), std: std.into() };
        self.options.metadata.normalizations.insert(input.into(), normalization);
        self
    }

    /// Makes the model apply the numbers of [`Self::normalize`] itself, so that it takes pixels.
    pub fn normalize_in_model(mut self, inside: bool) -> Self {
        self.options.metadata.normalizes_in_model = inside;
        self
    }

    /// Gives the rest of TFLite metadata, as the JSON text that `docs/metadata.md` describes.
    pub fn metadata(mut self, json: impl Into<String>) -> Self {
        self.options.metadata.json = Some(Given::Value(json.into()));
        self
    }

    /// Like [`Self::metadata`], from a file.
    pub fn metadata_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.metadata.json = Some(Given::File(path.into()));
        self
    }

    /// Also saves the report as JSON, if the conversion succeeds.
    pub fn save_report(mut self, path: impl Into<PathBuf>) -> Self {
        self.report_path = Some(path.into());
        self
    }

    /// Calls `progress` with the bytes written so far and the file's size, from any thread.
    pub fn on_progress(mut self, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.progress = Arc::new(progress);
        self
    }

    /// Calls `progress` with the samples that calibration has run, and their count if that is known.
    pub fn on_sample(
        mut self,
        progress: impl Fn(u64, Option<u64>) + Send + Sync + 'static,
    ) -> Self {
        self.options.on_sample = Some(Progress(Arc::new(progress)));
        self
    }

    /// Converts to a file, which appears whole or not at all. Weights are streamed.
    pub fn convert_to_path(&self, path: impl AsRef<Path>) -> Result<Report, Error> {
        let path = path.as_ref();
        let output = self.destination(path)?;
        ensure!(!output.is_terminal(), InvalidOption, "cannot write a binary model to a terminal");
        self.convert(&[&output], |plan, _, progress| match output.is_seekable() {
            true => plan.write_to_file(output.file(), progress),
            false => plan.write_to(&mut output.file(), progress),
        })
    }

    /// Converts to an array in a `.c` or `.cc` file, with a header beside it. Both appear, or neither.
    pub fn convert_to_c(&self, path: impl AsRef<Path>) -> Result<Report, Error> {
        let sources = c::Sources::new(path.as_ref())?;
        let source = self.destination(path.as_ref())?;
        let header = self.destination(&sources.header)?;
        let collide = source.collides_with(&header);
        ensure!(!collide, InvalidOption, "the source file and its header need different paths");
        self.convert(&[&source, &header], |plan, (program, report), progress| {
            sources.write_source(plan, source.file(), progress)?;
            header.write(&sources.header_text(program, report)?)
        })
    }

    /// Converts to a writer. After an error, the writer may hold a part of the file.
    pub fn convert_to_writer(&self, mut writer: impl Write) -> Result<Report, Error> {
        self.convert(&[], |plan, _, progress| plan.write_to(&mut writer, progress))
    }

    /// Converts to memory.
    pub fn convert_to_bytes(&self) -> Result<(Vec<u8>, Report), Error> {
        let mut bytes = Vec::new();
        let report = self.convert(&[], |plan, _, progress| {
            let size = plan.size();
            let reserved = bytes.try_reserve_exact(size.try_into().unwrap_or(usize::MAX));
            reserved.map_err(|_| error!(Limit, "the model's {size} bytes do not fit in memory"))?;
            plan.write_to(&mut bytes, progress)
        })?;
        Ok((bytes, report))
    }

    /// Says what a conversion would do. It fails only if the model cannot be read.
    pub fn inspect(&self) -> Result<Inspection, Error> {
        self.inspect_for(Purpose::Describe)
    }

    pub(crate) fn inspect_for(&self, purpose: Purpose) -> Result<Inspection, Error> {
        self.check_shapes()?;
        Ok(pipeline::inspect(&self.model, &self.options, purpose)?)
    }

    /// The program that would be written, or with `meaning` the one that legalization would get.
    #[cfg(feature = "cli")]
    pub(crate) fn program(&self, meaning: bool) -> Result<Program, Error> {
        if !meaning {
            return Ok(pipeline::build(&self.model, &self.options).map_err(Error::new)?.program);
        }
        let module = crate::frontend::import::read(&self.model, &self.options)?;
        Ok(pipeline::meaning(&module, &self.options)?.lowered.program)
    }

    /// Nothing is put in place until both the model and the report have been written.
    fn convert(
        &self,
        outputs: &[&Destination],
        write: impl FnOnce(&Plan, (&Program, &Report), &(dyn Fn(u64) + Sync)) -> Result<()>,
    ) -> Result<Report, Error> {
        self.check_shapes()?;
        let open = |path| self.destination(path);
        let report_file = self.report_path.as_deref().map(open).transpose()?;
        let collide = report_file.iter().any(|a| outputs.iter().any(|b| a.collides_with(b)));
        ensure!(!collide, InvalidOption, "the report and the converted model need different paths");
        let report = pipeline::convert(&self.model, &self.options, |plan, program, report| {
            write(plan, (program, report), &|written| (self.progress)(written, report.size))
        });
        let report = report.map_err(Error::new)?;
        if let Some(file) = &report_file {
            file.write(&text::json(&report))?;
        }
        Destination::commit(&Vec::from_iter(report_file.iter().chain(outputs.iter().copied())))?;
        Ok(report)
    }

    fn destination(&self, path: &Path) -> Result<Destination> {
        Destination::open(path, &self.original, self.options.files())
    }

    fn check_shapes(&self) -> Result<()> {
        for (name, shape) in &self.options.input_shapes {
            let fits = shape.iter().flatten().all(|size| (0..=MAX_DIM).contains(size));
            ensure!(
                fits && shape.len() <= MAX_RANK,
                InvalidOption,
                "the shape of `{name}` can have up to {MAX_RANK} sizes, each from -1 to {MAX_DIM}"
            );
        }
        Ok(())
    }
}

fn strings(items: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}
