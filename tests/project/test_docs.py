"""Runs every `sh` and `python` block of the README and the docs, and follows their links.

A page's blocks run in order, in a folder of their own that has a copy of `fixtures/`. Its Python
blocks share their variables. The README's Rust blocks are doctests.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tflite_fuse
from harness import BINARY, ROOT
from subcases import subtest

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(\S*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
CARGO_RUN = re.compile(r"cargo run\b[^\n]*? -- |(?:\./)?target/release/tflite-fuse ")
# These build, install or test the project. `scripts/test-installs` runs the installs.
NOT_RUN = re.compile(
    r"^(?:\w+=\S+ )*(?:cargo |pip |maturin |git clone |(?:\./)?(scripts/\S+|\.ci/\S+)).*",
    re.MULTILINE,
)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_shell(code):
    def skip(line):
        assert not line[1] or os.access(ROOT / line[1], os.X_OK), f"{line[1]} cannot be run"
        return ""

    # Only the Python package's command can verify.
    command = f"""tflite-fuse() {{
        if [ "$1" = verify ]; then "{sys.executable}" -m tflite_fuse "$@"; else "{BINARY}" "$@"; fi
    }}"""
    code = NOT_RUN.sub(skip, CARGO_RUN.sub("tflite-fuse ", code))
    environment = os.environ | {
        "PYTHONPATH": str(Path(tflite_fuse.__file__).parent.parent),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
    }
    subprocess.run(
        ["bash", "-euo", "pipefail", "-c", f"{command}\n{code}"], env=environment, check=True
    )


@every_page
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    (tmp_path / "docs").mkdir()
    monkeypatch.chdir(tmp_path)
    variables = {}
    for indent, language, code in BLOCK.findall(page.read_text()):
        with subtest(code.strip().partition("\n")[0]):
            code = re.sub(f"^{indent}", "", code, flags=re.MULTILINE)
            if language in ("sh", "bash", "shell"):
                run_shell(code)
            elif language == "python":
                # AutoGraph reads a function's source from its file.
                file = tmp_path / f"example_{len(os.listdir(tmp_path))}.py"
                file.write_text(code)
                variables = runpy.run_path(str(file), variables)


@every_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        with subtest(file, anchor):
            target = page.parent / file if file else page
            assert target.exists(), f"there is no {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
