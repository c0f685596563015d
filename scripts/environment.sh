# Sourced from the repository's root. Puts a Python environment with the tests' packages on PATH.
# It is made in .venv, unless TFLITE_FUSE_VENV names one that is ready.
# `old_runtime` is the folder for TensorFlow Lite 2.14, on the platforms that it has a wheel for.

venv=${TFLITE_FUSE_VENV:-$PWD/.venv}
if [ -z "${TFLITE_FUSE_VENV:-}" ] && ! cat tests/requirements*.txt | cmp -s - "$venv/installed"; then
    "${PYTHON:-python3}" -m venv --clear "$venv"
    "$venv/bin/python" -m pip install --disable-pip-version-check -r tests/requirements.txt
    "$venv/bin/python" -m pip install --disable-pip-version-check --no-deps \
        -r tests/requirements-no-deps.txt
    "$venv/bin/python" -m pip install --disable-pip-version-check --no-deps \
        --target "$venv/old-runtime" -r tests/requirements-old-runtime.txt
    cat tests/requirements*.txt >"$venv/installed"
fi
export PATH="$venv/bin:$PATH"
old_runtime=$venv/old-runtime
