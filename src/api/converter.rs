//! The library's entry point.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::frontend::import::Model;
use crate::ir::samples::Progress;
use crate::options::Options;
use crate::pipeline;
use crate::pipeline::{Built, Purpose};
use crate::report::text;
use crate::report::{Error, Inspection, Report};
use crate::support::cancel::CancelToken;
use crate::support::destination::Destination;
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::limits::{MAX_DIM, MAX_RANK};
use crate::support::location::Location;
use crate::tflite::c;
use crate::tflite::write::Plan;

/// A source model and the choices for converting it.
///
/// The model is a SavedModel folder, a frozen GraphDef (`.pb`, `.pbtxt`), StableHLO as bytecode, an
/// `.mlir` file or a `.tflite` file. It is read anew by each conversion, and must not change during one.
#[derive(Clone)]
#[must_use]
pub struct Converter {
    model: Model,
    /// What must not be overwritten.
    originals: Vec<PathBuf>,
    pub(super) options: Options,
    report_path: Option<PathBuf>,
    progress: Arc<dyn Fn(u64, u64) + Send + Sync>,
    cancel: CancelToken,
}

/// A model that the Python package has exported, with the names and the order that it declares.
#[cfg(feature = "cli")]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject))]
pub(crate) struct Export {
    pub(super) path: PathBuf,
    inputs: Vec<String>,
    outputs: Vec<String>,
    input_order: Vec<String>,
    output_order: Vec<String>,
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
        let path = model.into();
        Self::of(Model::from(&path), vec![path])
    }

    /// A converter for several ONNX, StableHLO or frozen models, each with the key of the signature that it
    /// becomes. Weights that they have in common are stored once.
    pub fn from_signatures(
        models: impl IntoIterator<Item = (impl Into<String>, impl Into<PathBuf>)>,
    ) -> Self {
        let models = Vec::from_iter(
            models.into_iter().map(|(key, path)| (key.into(), Location::from(path))),
        );
        let paths = models.iter().map(|(_, model)| model.path().into()).collect();
        Self::of(Model::Several(models), paths)
    }

    fn of(model: Model, originals: Vec<PathBuf>) -> Self {
        let (options, progress) = (Options::default(), Arc::new(|_, _| {}));
        Self { model, originals, options, report_path: None, progress, cancel: CancelToken::new() }
    }

    /// A converter for a model whose files are in memory. Their bytes are shared, not copied.
    ///
    /// The names are those in a SavedModel's folder, such as `saved_model.pb` and
    /// `variables/variables.index`, or that of a single file with its extension, such as
    /// `model.tflite`.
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
        Self::of(Location::of_buffers(files).into(), Vec::new())
    }

    /// A converter for options that clap or serde has read.
    #[cfg(feature = "cli")]
    pub(crate) fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Reads an export in place of the model, which is still not overwritten. Options win over what
    /// the export declares.
    #[cfg(feature = "cli")]
    pub(crate) fn exported_to(mut self, export: Export) -> Self {
        let options = &mut self.options;
        if options.inputs.is_empty() {
            options.inputs = export.inputs;
            options.input_order.extend(export.input_order);
        }
        if options.outputs.is_empty() {
            options.outputs = export.outputs;
            options.output_order.extend(export.output_order);
        }
        Self { model: export.path.into(), ..self }
    }

    /// Also saves the report, if the conversion succeeds: as a page if the name ends in `.html`, and else as JSON.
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

    /// Lets another thread stop a conversion or an inspection, which then fails with
    /// [`Code::Cancelled`](crate::Code::Cancelled). It leaves no file, and replaces none.
    pub fn cancel_token(mut self, token: CancelToken) -> Self {
        self.cancel = token;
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
        self.convert(&[&source, &header], |plan, (built, report), progress| {
            sources.write_source(plan, source.file(), progress)?;
            header.write(&sources.header_text(&built.program, report, &built.labels))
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

    /// Like [`Self::inspect`], but fails just where a conversion would, as `inspect --check` does.
    /// It reads every weight, and writes nothing.
    pub fn check(&self) -> Result<Inspection, Error> {
        let inspection = self.inspect_for(Purpose::Convert)?;
        match inspection.problems.is_empty() {
            true => Ok(inspection),
            false => Err(Error::new(inspection.problems)),
        }
    }

    pub(crate) fn inspect_for(&self, purpose: Purpose) -> Result<Inspection, Error> {
        self.check_shapes()?;
        let inspection =
            self.cancel.guard(|| pipeline::inspect(&self.model, &self.options, purpose))?;
        self.cancel.check()?;
        Ok(inspection)
    }

    /// The program that would be written, or with `meaning` the one that legalization would get.
    #[cfg(feature = "cli")]
    pub(crate) fn program(&self, meaning: bool) -> Result<crate::ir::Program, Error> {
        if !meaning {
            return Ok(pipeline::build(&self.model, &self.options).map_err(Error::new)?.program);
        }
        let module = crate::frontend::import::read(&self.model, &self.options)?;
        Ok(pipeline::stages::meaning(&module, &self.options)?.lowered.program)
    }

    /// Nothing is put in place until both the model and the report have been written.
    fn convert(
        &self,
        outputs: &[&Destination],
        write: impl FnOnce(&Plan, (&Built, &Report), &(dyn Fn(u64) + Sync)) -> Result<()>,
    ) -> Result<Report, Error> {
        self.check_shapes()?;
        let open = |path| self.destination(path);
        let report_file = self.report_path.as_deref().map(open).transpose()?;
        let collide = report_file.iter().any(|a| outputs.iter().any(|b| a.collides_with(b)));
        ensure!(!collide, InvalidOption, "the report and the converted model need different paths");
        let report = self.cancel.guard(|| {
            let converted = pipeline::convert(&self.model, &self.options, |plan, built, report| {
                write(plan, (built, report), &|written| {
                    (self.progress)(written, report.size);
                    // Each thread that writes comes by here.
                    self.cancel.checkpoint();
                })
            });
            converted.map_err(Error::new)
        })?;
        self.cancel.check()?;
        if let Some((file, path)) = report_file.as_ref().zip(self.report_path.as_ref()) {
            let is =
                |name: &str| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(name));
            file.write(&if is("html") || is("htm") {
                report.to_html()
            } else {
                text::json(&report)
            })?;
        }
        Destination::commit(&Vec::from_iter(report_file.iter().chain(outputs.iter().copied())))?;
        Ok(report)
    }

    fn destination(&self, path: &Path) -> Result<Destination> {
        Destination::open(path, &self.originals, self.options.files())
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
