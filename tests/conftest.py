import gc
import os
import sys
import tempfile
import zlib

import pytest

import subcases

# TensorFlow reads these when it is imported. oneDNN would change its results from CPU to CPU.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
# The models are small and run a few times, so threads and a compiler's passes cost more than they save.
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# Tracing makes millions of objects, and at the default rate a fifth of the time goes to scanning them.
gc.set_threshold(50_000, 20, 100)
pytest.register_assert_rewrite(
    "harness", "integers", "jax_harness", "old_micro", "sweep", "target_sweep", "targets"
)


def pytest_collection_finish():
    # What the imports made stays for good, so no collection needs to scan it.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def temporary_files(tmp_path_factory):
    """Keeps scratch folders where pytest clears them."""
    tempfile.tempdir = str(tmp_path_factory.mktemp("scratch"))


@pytest.fixture(autouse=True)
def reported_subtests(subtests):
    with subcases.reporting_to(subtests):
        yield


@pytest.fixture(autouse=True)
def seeded(request):
    """A test gets the same numbers whichever tests ran before it."""
    seed = zlib.crc32(request.node.name.encode()) % 2**31
    if harness := sys.modules.get("harness"):
        harness.reseed(seed)
    for keras in filter(None, map(sys.modules.get, ["keras", "tf_keras"])):
        keras.utils.set_random_seed(seed)
