"""The modules of the crate and of the Python package import one another in one direction."""

import collections
import functools
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def assert_no_circle(imports):
    graphlib.TopologicalSorter({name: used - {name} for name, used in imports.items()}).prepare()


def rust_modules():
    """The code of each module by its path, without comments and tests."""
    modules = {}
    for path in (ROOT / "src").rglob("*.rs"):
        parts = path.relative_to(ROOT / "src").with_suffix("").parts
        if not {"tests", "testing", "snapshots", "main"} & set(parts):
            code = re.sub(r"//.*", "", path.read_text()).split("#[cfg(test)]\nmod tests {")[0]
            modules[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = code
    return modules


def paths_in(code):
    """Each path that starts with a module's name, with the groups of a `use` spread out."""
    while group := re.search(r"((?:\w+::)+)\{([^{}]*)\}", code):
        items = (group[1] + item.strip() for item in group[2].split(",") if item.strip())
        code = code[: group.start()] + ", ".join(items) + code[group.end() :]
    return [tuple(path.split("::")) for path in re.findall(r"\b[a-z_0-9]+(?:::[\w*]+)+", code)]


def defining_module(modules, start, path):
    """Follows a path from the module `start`, also through `pub use`. Another crate gives None."""
    if path[0] not in ("crate", "super") and (*start, path[0]) not in modules:
        return None
    here = start
    for name in path:
        if name in ("crate", "super"):
            here = here[:-1] if name == "super" else ()
        elif (*here, name) in modules:
            here = (*here, name)
        else:
            for export in exports(modules[here]):
                if export[-1] in (name, "*"):
                    found = defining_module(modules, here, (*export[:-1], name))
                    if found and (export[-1] == name or defines(modules[found], name)):
                        return found
            break
    return here


@functools.cache
def exports(code):
    return paths_in(" ".join(re.findall(r"pub(?:\(.*\))? use [^;]*;", code)))


def defines(code, name):
    return re.search(rf"\b(struct|enum|trait|fn|const|type) {re.escape(name)}\b", code)


def imports_by_folder(modules):
    """For each folder, the files and folders in it that each of those uses."""
    folders = collections.defaultdict(lambda: collections.defaultdict(set))
    for module, code in modules.items():
        for path in set(paths_in(code)):
            used = defining_module(modules, module, path) or ()
            for depth, (own, other) in enumerate(zip(module, used, strict=False)):
                if own != other:
                    folders[module[:depth]][own].add(other)
                    break
    return folders


def test_rust_modules():
    folders, circles = imports_by_folder(rust_modules()), {}
    assert "ir" in folders[()]["backends"] and "gpu" in folders["backends",]["web"]
    for folder, imports in folders.items():
        try:
            assert_no_circle(imports)
        except graphlib.CycleError as error:
            circles["/".join(folder)] = error.args[1]
    assert not circles


def test_a_circle_through_a_re_export_is_found():
    modules = {
        (): "",
        ("ir",): "pub use graph::{Graph, Node};",
        ("ir", "graph"): "use super::op::Op;",
        ("ir", "op"): "use crate::ir::{Node, other::{a, b}};",
    }
    with pytest.raises(graphlib.CycleError):
        assert_no_circle(imports_by_folder(modules)["ir",])


def test_python_modules():
    imports = {}
    for path in (ROOT / "python/tflite_fuse").glob("*.py"):
        groups = re.findall(r"from \.(\w+) import|from \. import (.*)", path.read_text())
        imports[path.stem] = set(re.findall(r"\w+", " ".join(map("".join, groups))))
    assert sum(map(len, imports.values())) > len(imports)
    assert_no_circle(imports)
