"""`--report FILE.html`."""

import json
from html.parser import HTMLParser

import pytest

import tflite_fuse
from harness import LSTM, ROOT, cli

SAMPLES = "--quantize", "int8", "--calibration", ROOT / "fixtures/keras_lstm.npz"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("flags", [(), ("--target", "gpu"), ("--target", "micro", *SAMPLES)])
def test_the_page_has_the_report_and_needs_nothing_else(tmp_path, flags):
    command = "convert", LSTM, "-o", tmp_path / "m.tflite", "--input-shape", "frames=1,20,8", *flags
    for name in ("report.HTML", "report.json"):
        assert cli(*command, "--report", tmp_path / name).returncode == 0
    page, report = Page(tmp_path / "report.HTML"), json.loads((tmp_path / name).read_text())
    assert page.tags.count("rect") == len(report["layers"]) + 1
    assert "script" not in page.tags and not page.attributes & {"src", "href"}
    peak = max(layer["live_bytes"] for layer in report["layers"])
    assert f"The peak is {peak:,} bytes" in page.text and f"{report['size']:,} bytes" in page.text
    assert all(fusion["function"] in page.text for fusion in report["fusions"])
    if "micro" in flags:
        assert f"{report['arena_bytes']:,} bytes" in page.text
        assert page.text.count(str(report["quantization"]["layer_losses"][0]["snr_db"])) > 1


def test_names_stay_text(tmp_path):
    name, model = "<script>alert('x')</script>&amp;", tmp_path / "model.mlir"
    model.write_text(
        "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n"
        f'  %y = "tf.Tanh"(%x) : (tensor<4xf32>) -> tensor<4xf32> loc("{name}")\n'
        "  return %y : tensor<4xf32>\n}\n"
    )
    tflite_fuse.convert(model, target="micro", report=tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert "script" not in page.tags and name in page.text
