name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  tests:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-latest, python: "3.11"}
          - {os: ubuntu-latest, python: "3.14"}
          - {os: macos-latest, python: "3.14"}
          - {os: windows-latest, python: "3.14"}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: python -m pip install .
      - name: Run a whole study as a user does
        working-directory: ${{ runner.temp }}
        run: |
          scale-tsne demo
          scale-tsne embed demo/counts.h5ad --counts --leiden 1 --markers markers.csv --workers 2 \
            -o study.h5ad --plot map.png --report report.html
      - run: python -m pip install -e '.[test]'
      - name: Test everything
        if: runner.os == 'Linux'
        run: python -m pytest -q -n 2
      # Other folders have tests that need /proc, fork or POSIX signals.
      - name: Test the computation
        if: runner.os != 'Linux'
        run: python -m pytest -q -n 2 tests/methods tests/engine/test_{chunks,hdf5,rows,same_map,checksum}.py

  pipelines:
    name: Nextflow, Snakemake and R
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
          cache: pip
      - uses: mamba-org/setup-micromamba@v2
      - uses: nf-core/setup-nextflow@v2
      - run: python -m pip install -e . pytest
      - run: .ci/engines "$RUNNER_TEMP/engines"
      - name: Test with each engine
        run: |
          export PATH="$RUNNER_TEMP/engines/bin:$PATH"
          command -v nextflow && command -v snakemake && command -v Rscript || exit 1  # or their tests would skip
          python -m pytest -m slow tests/pipelines
