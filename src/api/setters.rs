//! The methods of [`Converter`] that stand for the command's flags.

use std::path::PathBuf;

use super::converter::Converter;
use crate::ir::samples::{Calibration, Sample};
use crate::options::{
    Given, IoType, Kernels, Normalization, Quantization, RamBudget, RangeMethod, RnnForm, Size,
    StreamAxis, StreamStorage, Target, WeightType,
};

impl Converter {
    /// Converts only the signatures with these keys.
    pub fn signatures(mut self, keys: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.signatures = strings(keys);
        self
    }

    /// Gives these inputs and outputs their channels as the last axis, where the source has them as the second.
    pub fn channels_last(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.channels_last = strings(names);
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

    /// Cuts the model at these tensors, which become inputs. Or gives names to the inputs of a StableHLO module.
    pub fn inputs(mut self, tensors: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.inputs = strings(tensors);
        self
    }

    /// Cuts the model at these tensors, which become the outputs. Or gives names to the outputs of a StableHLO module.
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

    /// For [`Target::Micro`], the library that the arena is planned and reported for. The file is right on all.
    pub fn kernels(mut self, kernels: impl Into<Option<Kernels>>) -> Self {
        self.options.kernels = kernels.into();
        self
    }

    /// Makes each call take `hop` new frames on this axis of an input. Call it for each input that streams.
    pub fn stream(mut self, input: impl Into<String>, axis: usize, hop: u64) -> Self {
        self.options.stream.insert(input.into(), StreamAxis(axis, hop));
        self
    }

    /// Where a streaming file keeps its state.
    pub fn stream_state(mut self, storage: StreamStorage) -> Self {
        self.options.stream_state = storage;
        self
    }

    /// For [`Target::Micro`], computes layers in tiles until the arena fits: a number of bytes, or
    /// [`RamBudget::Least`]. The results stay the same.
    pub fn max_ram(mut self, budget: impl Into<RamBudget>) -> Self {
        self.options.max_ram = Some(budget.into());
        self
    }

    /// For [`Target::Micro`], gives layers of an integer model int4 weights until the file has at most so many bytes.
    pub fn max_flash(mut self, bytes: u64) -> Self {
        self.options.max_flash = Some(Size(bytes));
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

    /// Gives another type to the weights of the nodes that a pattern names, as in [`Self::keep_float`].
    /// Of several patterns that name a node, the last counts.
    pub fn weight_type(mut self, pattern: impl Into<String>, kind: WeightType) -> Self {
        let pattern = pattern.into();
        self.options.weight_types.shift_remove(&pattern);
        self.options.weight_types.insert(pattern, kind);
        self
    }

    /// Stores weights that are mostly zeros without them.
    pub fn sparse(mut self, sparse: bool) -> Self {
        self.options.sparse = sparse;
        self
    }

    /// With [`Quantization::Fp16`] and samples, lets XNNPACK compute in float16 on processors that can.
    /// Conversion fails if the samples show that to be unsafe.
    pub fn float16_arithmetic(mut self, allow: bool) -> Self {
        self.options.float16_arithmetic = allow;
        self
    }

    /// Calibrates an integer model on these samples, or measures one with smaller weights. The file
    /// is the same as from [`Self::calibration_file`] with the same samples.
    ///
    /// The iterator runs once. Its samples are kept for further attempts and conversions: the first
    /// 16 MiB in memory, and any more in a temporary file.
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
        self.options.input_type = Some(kind);
        self
    }

    /// Sets the type of an integer model's real outputs.
    pub fn output_type(mut self, kind: IoType) -> Self {
        self.options.output_type = Some(kind);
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
    /// from 0 to 255. Give one number of each, or per-channel ones.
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
}

fn strings(items: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}
