# Builds the wheels and the binaries of a tagged version, and attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux-wheels:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup default 1.95
      - run: sudo apt-get update && sudo apt-get install -y qemu-user
      - run: scripts/build-wheels
      - run: scripts/test-wheels
      - uses: actions/upload-artifact@v4
        with:
          name: linux-wheels
          path: dist/

  native:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin, wheel: true }
          - { runner: macos-15-intel, target: x86_64-apple-darwin, wheel: true }
          - { runner: windows-latest, target: x86_64-pc-windows-msvc, wheel: true, suffix: .exe }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    env:
      BINARY: tflite-fuse${{ matrix.suffix }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup default 1.95
      - name: Build the binary, and convert a model with it
        run: |
          cargo build --release --locked
          "target/release/$BINARY" convert fixtures/keras_lstm -o binary.tflite --require-fusion
          mkdir dist
          tar -czf "dist/tflite-fuse-$TARGET.tar.gz" LICENSE -C target/release "$BINARY"
      - name: Build the wheel, and convert a model with it
        if: matrix.wheel
        run: |
          python -m pip install maturin==1.16.0
          maturin build --release --locked --out dist
          python -m pip install dist/*.whl
          python -m tflite_fuse convert fixtures/keras_lstm -o wheel.tflite
          cmp binary.tflite wheel.tflite
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist/

  draft:
    if: github.ref_type == 'tag'
    needs: [linux-wheels, native]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
