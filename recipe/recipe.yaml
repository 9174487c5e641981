# From the root of a clone:  rattler-build build --recipe recipe --channel conda-forge --output-dir ~/conda-bld
context:
  version: "0.4.0"

package:
  name: scale-tsne
  version: ${{ version }}

source:
  path: ..

build:
  number: 0
  noarch: python
  script: python -m pip install . --no-deps --no-build-isolation
  python:
    entry_points:
      - scale-tsne = scale_tsne._run.shell.app:main

requirements:
  host:
    - python >=3.11
    - hatchling >=1.27
    - pip
  run:
    - python >=3.11
    - anndata >=0.12.2
    - cryptography >=43
    - dask-core >=2025.5
    - dask-jobqueue >=0.9
    - distributed >=2025.5
    - h5py >=3.11
    - hdf5plugin >=4.4
    - imagecodecs >=2024.9.22
    - jinja2 >=3.1
    - lazy-loader >=0.4
    - locket >=1.0
    - matplotlib-base >=3.9
    - natsort >=8
    - numba >=0.61.2
    - numpy >=2.0
    - pandas >=2.2.2
    - pillow >=10.1
    - psutil >=6
    - pydantic >=2.12
    - pynndescent >=0.5.13
    - python-isal >=1.6
    - rich >=13.8
    - ruamel.yaml >=0.18.6
    - scanpy >=1.11.4
    - scikit-learn >=1.7
    - scipy >=1.14
    - threadpoolctl >=3.5
    - typer >=0.16
    - zarr >=3.1

tests:
  - python:
      imports:
        - scale_tsne
      pip_check: false  # conda-forge's python-isal 1.8.0 tells pip that its version is 0.0.0
  - script:
      - scale-tsne demo --n-cells 1000

about:
  summary: "Whole single-cell studies on a CPU: from samples' files to clusters, markers and a t-SNE map"
  license: BSD-3-Clause
  license_file: LICENSE
