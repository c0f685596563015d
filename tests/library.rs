//! The public API, as another crate sees it.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tflite_fuse::{
    CancelToken, Code, Converter, Inspection, IoType, Quantization, Report, Sample, Target,
    TfliteFile,
};

fn lstm() -> Converter {
    Converter::new("fixtures/keras_lstm")
}

#[test]
fn a_path_a_writer_and_bytes_get_the_same_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.tflite");
    let (bytes, report) = lstm().convert_to_bytes().unwrap();
    let mut written = Vec::new();
    assert_eq!(lstm().convert_to_writer(&mut written).unwrap(), report);
    assert_eq!(lstm().convert_to_path(&path).unwrap(), report);
    assert_eq!(report.size, bytes.len() as u64);
    assert!(written == bytes && std::fs::read(path).unwrap() == bytes);
}

#[test]
fn progress_reaches_the_size_of_the_file() {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&calls);
    let converter = lstm().on_progress(move |done, size| log.lock().unwrap().push((done, size)));
    let size = converter.convert_to_writer(io::sink()).unwrap().size;
    assert_eq!(calls.lock().unwrap().iter().max(), Some(&(size, size)));
}

#[test]
fn a_failing_writer_is_an_error_and_leaves_no_report() {
    struct Full;
    impl Write for Full {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(io::ErrorKind::StorageFull.into())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let converter = lstm().save_report(folder.path().join("report.json"));
    assert_eq!(converter.convert_to_writer(Full).unwrap_err().diagnostics()[0].code(), Code::Io);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn options_that_do_not_fit_are_errors() {
    let shapes = [&[1, -2, 8][..], &[1, i64::MAX, 8], &[1; 33]];
    let shaped = shapes.map(|sizes| lstm().input_shape("frames", sizes));
    for converter in shaped.into_iter().chain([lstm().output_order(["absent"])]) {
        let error = converter.convert_to_bytes().unwrap_err();
        assert_eq!(error.diagnostics()[0].code(), Code::InvalidOption, "{converter:?}");
    }
}

fn samples() -> impl Iterator<Item = Sample> + Send {
    (0..12).map(|number| {
        let frames = Vec::from_iter((0..40).map(|at| ((number * 40 + at) as f32).sin()));
        Sample::new().input("frames", &[1, 5, 8], &frames)
    })
}

#[test]
fn an_iterator_calibrates_every_conversion() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let converter =
        lstm().quantize(Quantization::Int8).io_type(IoType::Int8).calibration(samples());
    let converter = converter.on_sample(move |done, count| log.lock().unwrap().push((done, count)));
    let (bytes, report) = converter.convert_to_bytes().unwrap();
    assert_eq!(seen.lock().unwrap().last(), Some(&(12, Some(12))));
    let input = &report.signatures[0].inputs[0];
    assert_eq!(input.dtype, "int8");
    assert!((input.scale.unwrap() - 2.0 / 255.0).abs() < 1e-4);
    assert!(report.quantization.unwrap().outputs[0].snr_db.unwrap() > 25.0);
    assert!(converter.convert_to_bytes().unwrap().0 == bytes);
}

fn mlir(text: String) -> Converter {
    Converter::from_memory([("model.mlir", text)])
}

/// The conversions with these rows from an iterator, and from an `.npy` file.
fn with_rows(
    converter: Converter,
    name: &'static str,
    shape: &[usize],
    rows: Vec<Vec<f32>>,
) -> [(Vec<u8>, Report); 2] {
    let sizes = String::from_iter(shape.iter().map(|size| format!("{size}, ")));
    let header =
        format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {sizes})}}\n", rows.len());
    let elements = Vec::from_iter(rows.iter().flatten().flat_map(|x| x.to_le_bytes()));
    let length = (header.len() as u16).to_le_bytes();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&[b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), &elements].concat())
        .unwrap();
    let shape = shape.to_vec();
    let samples = rows.into_iter().map(move |row| Sample::new().input(name, &shape, &row));
    [converter.clone().calibration(samples), converter.calibration_file(file.path())]
        .map(|converter| converter.convert_to_bytes().unwrap())
}

fn waves(count: usize, length: usize) -> Vec<Vec<f32>> {
    let row = |number| Vec::from_iter((0..length).map(|at| ((number * length + at) as f32).sin()));
    (0..count).map(row).collect()
}

#[test]
fn an_iterator_and_a_file_give_the_same_remedy() {
    // The first column takes the whole range of an int8 input, and is then dropped.
    let model = mlir(
        r#"func.func @main(%x: tensor<1x4xf32>) -> tensor<1x3xf32>
            attributes {tf.entry_function = {inputs = "x", outputs = "y"}} {
          %at = "tf.Const"() {value = dense<[0, 1]> : tensor<2xi32>} : () -> tensor<2xi32>
          %size = "tf.Const"() {value = dense<[1, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
          %rest = "tf.Slice"(%x, %at, %size) : (tensor<1x4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x3xf32>
          %y = "tf.AddV2"(%rest, %rest) : (tensor<1x3xf32>, tensor<1x3xf32>) -> tensor<1x3xf32>
          return %y : tensor<1x3xf32>
        }"#
        .into(),
    );
    let mut rows = waves(20, 4);
    rows.iter_mut().for_each(|row| row[0] += 1e3);
    let [streamed, read] = with_rows(model.quantize(Quantization::Int8), "x", &[1, 4], rows);
    assert!(!read.1.quantization.as_ref().unwrap().lifted.is_empty());
    assert!(streamed == read);
}

#[test]
fn an_iterator_and_a_file_give_the_same_estimates() {
    let pinned = lstm().input_shape("frames", &[1, 5, 8]).target(Target::Gpu);
    let converter = pinned.quantize(Quantization::Fp16);
    let [streamed, read] = with_rows(converter, "frames", &[1, 5, 8], waves(6, 40));
    assert!(read.1.weights_only.is_some() && read.1.float16.is_some());
    assert!(streamed == read);
}

fn read_back<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

#[test]
fn reports_read_back_from_json() {
    let pinned = || lstm().input_shape("frames", &[1, 5, 8]);
    let integers =
        || pinned().quantize(Quantization::Int8).io_type(IoType::Int8).calibration(samples());
    let converters = [
        lstm(),
        pinned().target(Target::Gpu).quantize(Quantization::DynamicInt8).calibration(samples()),
        integers().target(Target::Micro),
        integers().target(Target::Npu),
    ];
    for converter in converters {
        let (bytes, report) = converter.convert_to_bytes().unwrap();
        assert_eq!(read_back::<Report>(&report), report);
        let file = tflite_fuse::inspect_tflite_bytes(bytes).unwrap();
        assert_eq!(read_back::<TfliteFile>(&file), file);
    }
    let inspection = Converter::new("fixtures/unsupported.mlir").inspect().unwrap();
    assert!(inspection.problems[0].origin().is_some());
    assert_eq!(read_back::<Inspection>(&inspection), inspection);
}

#[test]
fn a_check_fails_just_where_a_conversion_does() {
    assert_eq!(lstm().check().unwrap().runs_on, lstm().convert_to_bytes().unwrap().1.runs_on);
    // Only reading the weights finds this damage.
    let mut files = lstm_files("");
    files[2].1[..4096].iter_mut().for_each(|byte| *byte ^= 1);
    let unsupported = Converter::new("fixtures/unsupported.mlir").require_fusion(true);
    for converter in [unsupported, lstm().target(Target::Npu), Converter::from_memory(files)] {
        assert_eq!(converter.check().unwrap_err(), converter.convert_to_bytes().unwrap_err());
    }
}

/// Converts over an old file, which must stay. `arrange` sees to it that the token gets cancelled.
fn assert_cancelled(arrange: impl FnOnce(CancelToken) -> Converter) {
    let (folder, token) = (tempfile::tempdir().unwrap(), CancelToken::new());
    let path = folder.path().join("out.tflite");
    std::fs::write(&path, "old").unwrap();
    let converter =
        arrange(token.clone()).cancel_token(token).save_report(path.with_extension("json"));
    let error = converter.convert_to_path(&path).unwrap_err();
    assert_eq!(error.to_string(), "error[cancelled]: the conversion was cancelled");
    assert_eq!(std::fs::read(&path).unwrap(), b"old");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    assert_eq!(converter.check().unwrap_err(), error);
}

#[test]
fn another_thread_cancels_lowering() {
    // Each function calls the next twice, which makes half a million nodes.
    let function = |name: &str, body: &str| {
        format!(
            "func.func {name}(%x: tensor<f32>) -> tensor<f32> {{ {body} return %y : tensor<f32> }}\n"
        )
    };
    let call = |y, x, n: u32| {
        format!(r#"{y} = "tf.PartitionedCall"({x}) {{f = @f{n}}} : (tensor<f32>) -> tensor<f32> "#)
    };
    let mut text = function("@main", &call("%y", "%x", 0));
    for n in 0..19 {
        text += &function(
            &format!("private @f{n}"),
            &(call("%0", "%x", n + 1) + &call("%y", "%0", n + 1)),
        );
    }
    text += &function("private @f19", r#"%y = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>"#);
    let start = Instant::now();
    assert_cancelled(|token| {
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(200));
            token.cancel();
        });
        mlir(text)
    });
    assert!(start.elapsed() < Duration::from_secs(3), "{:?}", start.elapsed());
}

#[test]
fn calibration_and_the_search_after_it_are_cancelled() {
    for last in [3, 12] {
        assert_cancelled(|token| {
            let converter = lstm().quantize(Quantization::Int8).calibration(samples());
            converter.on_progress(|_, _| panic!("it went on to write")).on_sample(move |done, _| {
                assert!(done <= last, "it went on to sample {done}");
                if done == last {
                    token.cancel();
                }
            })
        });
    }
}

#[test]
fn writing_is_cancelled() {
    // Each thread that writes may finish a piece of 1 MiB, and there are at most four.
    let kind = "tensor<131072xf32>";
    let mut text = format!("func.func @main(%x0: {kind}) -> {kind} {{\n");
    for n in 1..=12 {
        let elements = format!("0000803F{n:02X}000040").repeat(1 << 16);
        text += &format!(
            r#"%w{n} = "tf.Const"() {{value = dense<"0x{elements}"> : {kind}}} : () -> {kind}
               %x{n} = "tf.Maximum"(%x{}, %w{n}) : ({kind}, {kind}) -> {kind}
            "#,
            n - 1
        );
    }
    let model = mlir(text + &format!("return %x12 : {kind} }}"));
    assert_cancelled(|token| {
        model.on_progress(move |written, size| {
            assert!(written < size, "it went on to byte {written} of {size}");
            token.cancel();
        })
    });
}

#[test]
fn a_sample_whose_elements_do_not_fill_its_shape_is_named() {
    let short = Sample::new().input("frames", &[1, 5, 8], &[0f32; 39]);
    let converter = lstm().quantize(Quantization::Int16x8).calibration(samples().chain([short]));
    let error = converter.convert_to_bytes().unwrap_err().to_string();
    assert!(error.contains("sample 12: `frames` has 39 elements, but its shape has 40"), "{error}");
}

fn lstm_files(prefix: &str) -> Vec<(String, Vec<u8>)> {
    let names =
        ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];
    let read = |name| std::fs::read(format!("fixtures/keras_lstm/{name}")).unwrap();
    names.map(|name| (format!("{prefix}{name}"), read(name))).into()
}

#[test]
fn buffers_give_the_same_file_as_a_folder() {
    let expected = lstm().convert_to_bytes().unwrap();
    for prefix in ["", "./", "export/1/", "export\\"] {
        assert!(Converter::from_memory(lstm_files(prefix)).convert_to_bytes().unwrap() == expected);
    }
    let path = "fixtures/unsupported.mlir";
    let in_memory = Converter::from_memory([("Model.MLIR", std::fs::read(path).unwrap())]);
    assert_eq!(in_memory.inspect().unwrap(), Converter::new(path).inspect().unwrap());
}

#[test]
fn a_tflite_file_is_a_source_on_disk_and_in_memory() {
    let path = "fixtures/keras_lstm_0.1.0.tflite";
    let in_memory = Converter::from_memory([("model.tflite", std::fs::read(path).unwrap())]);
    let [on_disk, in_memory] =
        [Converter::new(path), in_memory].map(|converter| converter.target(Target::Compiled));
    let converted = on_disk.convert_to_bytes().unwrap();
    assert!(in_memory.convert_to_bytes().unwrap() == converted);
    assert!(!tflite_fuse::inspect_tflite(path).unwrap().runs_on.contains(&Target::Compiled));
    assert!(converted.1.runs_on.contains(&Target::Compiled));
    assert_eq!(in_memory.check().unwrap().runs_on, converted.1.runs_on);
}

#[test]
fn missing_and_damaged_buffers_are_named() {
    let error =
        |files: Vec<_>| Converter::from_memory(files).convert_to_bytes().unwrap_err().to_string();
    // The disk has this file, and must not be asked.
    let mut files = lstm_files("fixtures/keras_lstm/");
    files.remove(1);
    assert!(error(files).contains("variables.index: no buffer has this name"));
    let mut files = lstm_files("");
    files[2].1.truncate(100);
    assert!(error(files).contains("is truncated"));
    assert!(error(Vec::new()).contains("the 0 buffers are not one model"));
    assert!(error([lstm_files("a/"), lstm_files("b/")].concat()).contains("are not one model"));
}

#[test]
fn metadata_reaches_every_kind_of_output_and_can_be_inspected() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.tflite");
    let converter = lstm().labels("scores", ["a", "b", "c", "d"]).metadata(r#"{"name": "Words"}"#);
    let report = converter.convert_to_path(&path).unwrap();
    assert_eq!(converter.convert_to_bytes().unwrap().0, std::fs::read(&path).unwrap());
    assert_eq!(converter.convert_to_c(path.with_extension("c")).unwrap(), report);

    let file = tflite_fuse::inspect_tflite(&path).unwrap();
    assert_eq!(tflite_fuse::inspect_tflite_bytes(std::fs::read(&path).unwrap()).unwrap(), file);
    assert_eq!((file.size, file.signatures), (report.size, report.signatures));
    let metadata = file.metadata.unwrap();
    assert_eq!(metadata.about["name"], "Words");
    assert_eq!(metadata.outputs[0].files, ["labels.txt"]);
}
