# Sourced from the repository's root. Puts a Python environment with the tests' packages on PATH.
# It is made in .venv, unless TFLITE_FUSE_VENV names one that is ready.
# `old_runtime` is the folder for TensorFlow Lite 2.14, on the platforms that it has a wheel for.
# `micro_releases` has a folder for each older release of TFLite Micro.

venv=${TFLITE_FUSE_VENV:-$PWD/.venv}
# Only the modules that are used get compiled, which are a small part. Their bytecode must be kept.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$venv/bytecode
if [ -z "${TFLITE_FUSE_VENV:-}" ] && ! cat tests/requirements*.txt | cmp -s - "$venv/installed"; then
    "${PYTHON:-python3}" -m venv --clear "$venv"
    install=("$venv/bin/python" -m pip install --disable-pip-version-check --no-compile)
    "${install[@]}" -r tests/requirements.txt
    "${install[@]}" --no-deps -r tests/requirements-no-deps.txt
    "${install[@]}" --no-deps --target "$venv/old-runtime" -r tests/requirements-old-runtime.txt
    grep '^tflite-micro' tests/requirements-old-micro.txt | while read -r release; do
        folder=$venv/micro-releases/$(grep -oE '20[0-9]{6}' <<<"$release")
        "${install[@]}" --no-deps --target "$folder" "$release"
        # The oldest needs NumPy 1.
        [ ! -d "$folder" ] || ln -s "$venv"/old-runtime/numpy{,.libs} "$folder"
    done
    # Otherwise each of the tests' processes would compile these at the same time.
    TF_CPP_MIN_LOG_LEVEL=3 "$venv/bin/python" -c 'import flax.linen, keras, tensorflow, tf_keras'
    cat tests/requirements*.txt >"$venv/installed"
fi
export PATH="$venv/bin:$PATH"
old_runtime=$venv/old-runtime micro_releases=$venv/micro-releases
