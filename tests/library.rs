//! The public API, as another crate sees it.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use tflite_fuse::{Code, Converter, IoType, Quantization, Sample};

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
fn an_iterator_calibrates_one_conversion() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let converter =
        lstm().quantize(Quantization::Int8).io_type(IoType::Int8).calibration(samples());
    let converter = converter.on_sample(move |done, count| log.lock().unwrap().push((done, count)));
    let (_, report) = converter.convert_to_bytes().unwrap();
    assert_eq!(seen.lock().unwrap().last(), Some(&(12, Some(12))));
    let input = &report.signatures[0].inputs[0];
    assert_eq!(input.dtype, "int8");
    assert!((input.scale.unwrap() - 2.0 / 255.0).abs() < 1e-4);
    assert!(report.quantization.unwrap().outputs[0].snr_db.unwrap() > 25.0);
    let error = converter.convert_to_bytes().unwrap_err();
    assert!(error.to_string().contains("used up the samples"));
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
