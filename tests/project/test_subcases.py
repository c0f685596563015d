"""One failure in a loop hides no other, also with the workers that `scripts/test` uses."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]

LOOPS = """
from subcases import failing, subtest

def check(number):
    for runtime in ("old", "new"):
        with subtest(runtime):
            assert number == 2 or (number, runtime) == (3, "old")

def test_loop():
    for number in (1, 2, 3):
        with subtest(number):
            check(number)

def test_expected_failure():
    with failing():
        check(1)
"""


def test_each_failure_is_reported(tmp_path):
    shutil.copy(TESTS / "conftest.py", tmp_path)
    shutil.copy(TESTS / "helpers/subcases.py", tmp_path)
    (tmp_path / "test_loops.py").write_text(LOOPS)
    command = [sys.executable, "-m", "pytest", "--quiet", "-rfEs", "--numprocesses", "1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1, done.stdout + done.stderr
    labels = re.findall(r"^SUBFAILED\[(.*?)\] test_loops.py::(\w+)", done.stdout, re.MULTILINE)
    assert labels == [(label, "test_loop") for label in ("1, old", "1, new", "3, new")], done.stdout
