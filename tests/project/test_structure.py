"""The modules of the crate and of the Python package import one another in one direction."""

import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def assert_no_circle(imports):
    assert sum(map(len, imports.values())) > len(imports)
    graphlib.TopologicalSorter({name: used - {name} for name, used in imports.items()}).prepare()


def test_rust_modules():
    imports = {}
    for path in (ROOT / "src").rglob("*.rs"):
        module = Path(path.relative_to(ROOT / "src").parts[0]).stem
        if "test" in str(path.relative_to(ROOT)) or module in ("lib", "main", "snapshots"):
            continue
        code = re.sub(r"//.*", "", path.read_text()).split("#[cfg(test)]\nmod tests {")[0]
        groups = re.findall(r"crate::(\w+|\{[^}]*\})", code)
        imports.setdefault(module, set()).update(re.findall(r"\w+", " ".join(groups)))
    assert_no_circle(imports)


def test_python_modules():
    imports = {}
    for path in (ROOT / "python/tflite_fuse").glob("*.py"):
        groups = re.findall(r"from \.(\w+) import|from \. import (.*)", path.read_text())
        imports[path.stem] = set(re.findall(r"\w+", " ".join(map("".join, groups))))
    assert_no_circle(imports)
