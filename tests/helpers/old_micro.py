"""Runs `.tflite` files on older releases of TFLite Micro, where each is right or does not load."""

import os
import sys
from datetime import date
from pathlib import Path

import runtime
from subcases import subtest

# Where `scripts/environment.sh` puts them, on the platforms that they have wheels for.
RELEASES = {
    date.fromisoformat(folder.name): runtime.Runtime(
        f"TFLite Micro of {folder.name}", "old_micro_worker.py", PYTHONPATH=str(folder)
    )
    for folder in sorted(Path(sys.prefix, "micro-releases").glob("*"))
}
assert len(RELEASES) == 3 or "TFLITE_FUSE_ALL_RUNTIMES" not in os.environ


def runs(converted, calls):
    """The outputs on each release that runs the file, by its name. Those that the report names must."""
    model = runtime.view(converted.path)
    graph, signature = model.Subgraphs(0), model.SignatureDefs(0)
    inputs, outputs = (
        [names[index] for index in runtime.items(graph, side)]
        for side in ("Inputs", "Outputs")
        for names in [{x.TensorIndex(): x.Name().decode() for x in runtime.items(signature, side)}]
    )
    feeds = [[feed[name] for name in inputs] for _, feed in calls]
    oldest = date.fromisoformat(converted.report.get("min_micro_release", str(date.max)))
    results = {}
    for day, release in RELEASES.items():
        with subtest(release.name):
            label = f"{release.name} failed on {converted.path}"
            found, log = release.ask((str(converted.path), feeds, len(outputs)), label)
            assert found is not None or day < oldest, f"{label}: {log}"
            if found is not None:
                results[release.name] = [dict(zip(outputs, ys, strict=True)) for ys in found]
    return results
