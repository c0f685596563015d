"""`--labels`, `--normalize` and `--metadata`, against the readers in `tflite-support`."""

import ctypes.util
import json
import os
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import runtime
import tflite_fuse
from annotated import DETECTION, implements
from harness import (
    assert_close,
    check,
    cli,
    convert,
    export,
    inspect,
    ints,
    refused,
    scratch,
    spec,
    tensorflow_outputs,
)
from subcases import subtest

IMAGE = spec(None, 8, 8, 3, name="image")
PETS = ["cat", "Hund mit Ö", "bird, small"]
_readers = runtime.Runtime(
    "the Task Library", "task_worker.py", PYTHONPATH=str(runtime.OLD_PACKAGES)
)


def read(task, path, pixels=()):
    """Skips the test unless this machine has the readers. CI allows no such skip."""
    has_package = (runtime.OLD_PACKAGES / "tflite_support").is_dir()
    if not (has_package and ctypes.util.find_library("usb-1.0")):
        reason = "the Task Library needs Linux on x86-64, Python 3.11 and libusb"
        assert "TFLITE_FUSE_ALL_RUNTIMES" not in os.environ, reason
        pytest.skip(reason)
    return _readers.ask((task, str(path), np.asarray(pixels).tolist()), f"{task} failed on {path}")


def file(content):
    path = scratch() / "given.txt"
    text = json.dumps(content) if isinstance(content, dict) else content
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def labels(output, names=PETS):
    return "--labels", f"{output}={file(chr(10).join(names))}"


def photo(height=8, width=8):
    return ints(height, width, 3, low=0, high=256, dtype=np.uint8)


@pytest.fixture(scope="module")
def classifier():
    filters = np.random.default_rng(0).standard_normal((3, 3, 3, 3), np.float32)

    def serve(image):
        features = tf.nn.relu(tf.nn.conv2d(image, filters, 1, "VALID"))
        return {"scores": tf.nn.softmax(tf.reduce_mean(features, [1, 2]))}

    return export(serve, IMAGE)


@pytest.fixture(scope="module")
def fused_detector():
    """Its outputs are in another order than the operator's, and it finds nothing in a dark image."""
    anchors = np.float32([[0.25, 0.25, 0.25, 0.5], [0.75, 0.5, 0.25, 0.5], [0.5, 0.5, 1, 1]])
    scores = np.float32([[[0, 0.9, 0], [0, 0, 0.6], [0, 0.1, 0.1]]])
    stub = implements("TFLite_Detection_PostProcess", lambda *_: (tf.zeros([]),) * 4, **DETECTION)

    def serve(image):
        brightness = tf.round(tf.reduce_mean(image))
        found = stub(tf.zeros([1, 3, 4]), scores * brightness, tf.constant(anchors))
        return dict(zip(["where", "kinds", "chances", "found"], found, strict=True))

    return export(serve, spec(1, 8, 8, 3, name="image"))


@pytest.mark.parametrize(
    ("mean", "std"), [([127.5], [127.5]), ([123.0, 116.0, 103.0], [58.0, 57.0, 90.0])]
)
def test_a_classifier_runs_on_the_task_library(classifier, mean, std):
    pixels, numbers = photo(), ",".join(map(str, mean + std))
    calls = [np.float32((pixels[None] - mean) / std)]
    converted = check(classifier, calls, *labels("scores"), "--normalize", f"image={numbers}")
    assert converted.report["size"] == converted.path.stat().st_size
    assert converted.report["warnings"] == []
    (found,) = read("classify", converted.path, pixels)
    (expected,) = tensorflow_outputs(classifier, calls)
    assert_close([found[name] for name in PETS], expected["scores"][0])


def test_the_task_library_refuses_it_without_metadata(classifier):
    converted = convert(classifier)
    assert inspect(converted.path)["metadata"] is None
    with pytest.raises(runtime.Failure, match="NormalizationOptions"):
        read("classify", converted.path, photo())


@pytest.mark.parametrize(
    ("shape", "flags", "note", "failure"),
    [
        ((1, 8, 8, 3), [], "pass --normalize image=MEAN,STD", "Expected ImageProperties"),
        ((1, 8, 8, 1), ["--normalize", "image=0,1"], "one image with 3 channels", "Only RGB"),
        ((2, 8, 8, 3), ["--normalize", "image=0,1"], "one image with 3 channels", "1 x height"),
    ],
)
def test_a_note_says_what_the_task_library_will_refuse(shape, flags, note, failure):
    model = export(lambda x: tf.reduce_mean(x, [1, 3])[:1, :3], spec(*shape, name="image"))
    converted = convert(model, *labels("y0"), *flags)
    assert note in converted.summary
    with pytest.raises(runtime.Failure, match=failure):
        read("classify", converted.path, photo())


def test_inspect_warns_if_the_labels_are_cut_off(classifier):
    whole = convert(classifier, *labels("scores")).path
    assert inspect(whole)["warnings"] == []
    (warning,) = inspect(file(whole.read_bytes()[:-9]))["warnings"]
    assert "names `labels.txt`, but the model is cut short" in warning


def test_an_integer_classifier_takes_pixels(classifier):
    photos, samples = np.stack([photo() for _ in range(20)]), scratch() / "samples.npy"
    np.save(samples, photos / np.float32(255))
    flags = "--quantize", "int8", "--calibration", samples, *labels("scores"), "--io-type"
    converted = convert(classifier, *flags, "uint8", "--normalize", "image=0,255")
    assert "Task Library" not in converted.summary
    (found,) = read("classify", converted.path, photos[0])
    (expected,) = tensorflow_outputs(classifier, [photos[:1] / np.float32(255)])
    assert_close([found[name] for name in PETS], expected["scores"][0], 0.05)

    misleading = *flags, "uint8", "--normalize", "image=127.5,127.5"
    refused(classifier, "a mean of 0 and a deviation of 255", *misleading)
    assert read("classify", convert(classifier, *flags, "uint8").path, photos[0]) == [found]
    assert (
        "--io-type uint8" in convert(classifier, *flags, "int8", "--normalize", "image=0,1").summary
    )


def test_labels_alone_make_a_uint8_input_an_image():
    """MediaPipe's tasks refuse an input that the metadata calls anything else."""
    image = spec(1, 8, 8, 3, dtype=tf.uint8, name="image")
    model = export(lambda x: tf.reduce_mean(tf.cast(x, tf.float32), [1, 2]), image)
    converted = convert(model, *labels("y0"))
    (described,) = read("display", converted.path)[0]["subgraph_metadata"][0][
        "input_tensor_metadata"
    ]
    assert described["content"]["content_properties_type"] == "ImageProperties"
    assert described["process_units"][0]["options"] == {"mean": [0], "std": [1]}
    assert read("classify", converted.path, np.full((8, 8, 3), 2)) == [dict.fromkeys(PETS, 2)]
    refused(model, "takes pixels already", "--normalize", "image=127.5,127.5")


@pytest.mark.parametrize("io_type", [None, "float32", "uint8"])
def test_the_model_can_normalize_pixels_itself(classifier, io_type):
    mean, std = np.float32([123, 116, 103]), np.float32([58, 57, 90])
    photos, samples = np.stack([photo() // 2 + 60 for _ in range(20)]), scratch() / "samples.npy"
    flags = [*labels("scores"), "--normalize", "image=123,116,103,58,57,90"]
    if io_type:
        flags += ["--quantize", "int8", "--calibration", samples, "--io-type", io_type]
        np.save(samples, (photos - mean) / std)
        refused(classifier, "`image`", *flags, "--normalize-in-model")
        np.save(samples, photos.astype(io_type))
    else:
        assert "pass --normalize-in-model" in convert(classifier, *flags).summary
    converted = convert(classifier, *flags, "--normalize-in-model")
    (described,) = inspect(converted.path)["metadata"]["inputs"]
    assert (described["mean"], described["std"]) == ([0], [1])
    (found,) = read("classify", converted.path, photos[0])
    (expected,) = tensorflow_outputs(classifier, [(photos[:1] - mean) / std])
    assert_close([found[name] for name in PETS], expected["scores"][0], 0.05 if io_type else 1e-4)


def test_the_fused_detector_needs_no_roles(fused_detector):
    flags = *labels("kinds", PETS[:2]), "--normalize", "image=0,255"
    converted = convert(fused_detector, *flags)
    assert "Task Library" not in converted.summary
    assert read("detect", converted.path, np.full((40, 80, 3), 255)) == [
        (PETS[0], pytest.approx(0.9), [0, 5, 40, 10]),
        (PETS[1], pytest.approx(0.6), [20, 25, 40, 10]),
    ]
    refused(fused_detector, "`kinds` has 2 classes, but there are 3 labels", *labels("kinds"))
    refused(fused_detector, "`chances` has a detector's scores", *labels("chances"))
    wrong = file({"outputs": {"kinds": {"role": "scores"}}})
    refused(fused_detector, "`kinds` has the classes of", "--metadata", wrong)


def test_another_detector_gets_its_roles_from_the_file():
    def serve(image):
        one = tf.round(tf.reduce_max(image))
        values = {"a": [[0.75]], "b": [1.0], "c": [[[0.25, 0.5, 0.5, 1.0]]], "d": [[2.0]]}
        return {name: one * value for name, value in values.items()}

    order = ["left", "top", "right", "bottom"]
    outputs = {"a": {"role": "scores"}, "b": {"role": "count"}, "d": {"role": "classes"}}
    card = file({"outputs": outputs | {"c": {"role": "boxes", "order": order}}})
    flags = "--metadata", card, *labels("d"), "--normalize", "image=0,255"
    converted = convert(export(serve, IMAGE), *flags)
    found = read("detect", converted.path, np.full((40, 80, 3), 255))
    assert found == [(PETS[2], 0.75, [20, 20, 20, 20])]


def test_the_full_schema_reads_every_field(fused_detector):
    about = {"name": "n", "description": "d\x1b[2J", "version": "v", "author": "a", "license": "l"}
    outputs = {"where": {"role": "boxes", "units": "pixels"}}
    card = file(about | {"inputs": {"image": {"description": "i"}}, "outputs": outputs})
    flags = "--metadata", card, *labels("kinds", PETS[:2]), "--normalize", "image=51,102"
    converted = convert(fused_detector, *flags)
    assert "boxes as ratios" in converted.summary
    shown, files = read("display", converted.path)
    assert files == {"labels.txt": f"{PETS[0]}\n{PETS[1]}\n".encode()}

    def content(kind, **properties):
        return {"content_properties_type": f"{kind}Properties", "content_properties": properties}

    listed = {"range": {"min": 2, "max": 2}}
    options = {"mean": [51], "std": [102]}
    image = {
        "name": "image",
        "description": "i",
        "content": content("Image", color_space="RGB"),
        "process_units": [{"options_type": "NormalizationOptions", "options": options}],
        "stats": {"max": [2], "min": [-0.5]},
    }
    box = content("BoundingBox", index=[1, 0, 3, 2], type="BOUNDARIES", coordinate_type="PIXEL")
    packed = [{"name": "labels.txt", "type": "TENSOR_VALUE_LABELS"}]
    graph = {
        "input_tensor_metadata": [image],
        "output_tensor_metadata": [
            {"name": "score", "content": content("Feature") | listed},
            {"name": "number of detections", "content": content("Feature")},
            {
                "name": "category",
                "content": content("Feature") | listed,
                "associated_files": packed,
            },
            {"name": "location", "content": box | listed},
        ],
        "output_tensor_groups": [
            {"name": "detection_result", "tensor_names": ["location", "category", "score"]}
        ],
    }
    assert shown == about | {"subgraph_metadata": [graph], "min_parser_version": "1.2.0"}

    ours = inspect(converted.path)["metadata"]
    assert about.items() <= ours.items() and ours["outputs"][2]["files"] == ["labels.txt"]
    assert ours["inputs"] == [{"name": "image", "files": [], **options}]
    assert "\x1b" not in cli("inspect", converted.path).stdout


def test_each_output_has_its_own_labels_and_no_name_reaches_the_archive():
    def serve(image):
        means = tf.reduce_mean(image, [1, 2])
        return {"../a": means, "b": means[:, :2]}

    flags = *labels("b", ["x", "y"]), *labels("../a"), "--normalize", "image=0,1"
    converted = convert(export(serve, IMAGE), *flags)
    assert zipfile.ZipFile(converted.path).namelist() == ["labels_0.txt", "labels_1.txt"]
    found = read("classify", converted.path, np.full((8, 8, 3), [1, 2, 3]))
    assert found == [dict(zip(PETS, [1, 2, 3], strict=True)), {"x": 1, "y": 2}]


def test_files_as_people_save_them_give_the_same_model(classifier):
    def made(text, card, encoding="utf-8"):
        names, card = file(text.encode(encoding)), file(card.encode(encoding))
        return convert(
            classifier, "--labels", f"scores={names}", "--metadata", card
        ).path.read_bytes()

    text, card = "a\n\nö\n", '{\n"license": "ö"\n}'
    clean = made(text, card)
    assert made(text.strip(), card.replace("license", "licence")) == clean
    assert made(text + "\n \n", card) == made(text.replace("\n", " \r"), card) == clean
    for encoding in ("utf-8-sig", "utf-16"):
        with subtest(encoding):
            assert made(text.replace("\n", "\r\n"), card.replace("\n", "\r\n"), encoding) == clean


@pytest.mark.parametrize(
    ("flag", "prefix", "content", "error"),
    [
        ("--labels", "scores=", "a\nb\n", "`scores` has 3 classes, but there are 2 labels"),
        ("--labels", "scores=", "\r\n", "there are no labels"),
        ("--labels", "scores=", b"a\nb\n\xf6", "is not UTF-8 text"),
        ("--labels", "score=", "a", "has no output `score`; it has `scores`"),
        ("--labels", "scores=missing.txt", None, "cannot read missing.txt"),
        ("--labels", "scores=/dev/zero", None, "larger than 64 MiB"),
        ("--normalize", "image=0,0", None, "each deviation above 0"),
        ("--normalize", "image=nan,1", None, "must be finite"),
        ("--normalize", "scores=0,1", None, "has no input `scores`"),
        ("--metadata", "", "[]", "expected a JSON object"),
        ("--metadata", "", '{"name": "a",\n}', "at line 2"),
        ("--metadata", "", {"nmae": "a"}, "unknown field `nmae`"),
        ("--metadata", "", {"outputs": {"scores": {"role": "box"}}}, "expected one of `boxes`"),
        ("--metadata", "", {"outputs": {"scores": {"role": "boxes"}}}, "[batch, detections, 4]"),
        ("--metadata", "", {"outputs": {"scores": {"units": "pixels"}}}, "needs the role `boxes`"),
    ],
)
def test_bad_metadata_is_refused(classifier, flag, prefix, content, error):
    value = prefix if content is None else f"{prefix}{file(content)}"
    refused(classifier, error, flag, value)
    assert cli("inspect", classifier, "--check", flag, value).returncode == 1


def test_malformed_flags_are_usage_errors(classifier):
    twice = "--normalize", "image=0,1", "--normalize", "image=0,2"
    for flags in [
        ("--labels", "a.txt"),
        ("--normalize", "image=1"),
        ("--normalize", "x=a,b"),
        twice,
        ("--normalize-in-model",),
    ]:
        with subtest(flags):
            assert cli("inspect", classifier, *flags).returncode == 2


def test_only_an_image_of_a_fixed_size_is_normalized():
    model = export(lambda *xs: [-x for x in xs], spec(1, None, None, 1), spec(1, 3, 8, 8))
    refused(model, "pin its height and width with --input-shape", "--normalize", "x0=0,1")
    refused(model, "an image is [batch", "--normalize", "x1=0,0,0,1,1,1", "--normalize-in-model")
    refused(model, "takes one mean and one deviation", "--normalize", "x0=0,0,0,1,1,1")
    refused(model, "an image is [batch, height, width, channels]", "--normalize", "x1=0,1")


def test_python_takes_files_and_values(classifier):
    card = {"name": "pets"}
    flags = *labels("scores"), "--normalize", "image=1,2,3,9,9,9", "--metadata", file(card)
    expected = convert(classifier, *flags).path.read_bytes()
    normalize = {"image": (np.array([1, 2, 3]), 9)}
    for names, rest in [(PETS, card), (file("\n".join(PETS)), file(card))]:
        with subtest(names, rest):
            made = tflite_fuse.convert(
                classifier, labels={"scores": names}, normalize=normalize, metadata=rest
            )
            assert made.model == expected
    inside = tflite_fuse.convert(classifier, normalize=normalize, normalize_in_model=True)
    assert (
        inside.model == convert(classifier, *flags[2:4], "--normalize-in-model").path.read_bytes()
    )
    with pytest.raises(tflite_fuse.ConversionError, match="has a line break"):
        tflite_fuse.convert(classifier, labels={"scores": ["a", "b", "c\nd"]})
    with pytest.raises(TypeError, match="a dict by output name"):
        tflite_fuse.convert(classifier, labels=PETS)
    for unordered in [{"cat": 2, "dog": 0, "bird": 1}, set(PETS), range(3)]:
        with subtest(unordered), pytest.raises(TypeError, match="in the order of the classes"):
            tflite_fuse.convert(classifier, labels={"scores": unordered})
