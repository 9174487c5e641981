# From the root of a clone:  conda env create -f environment.yml  (or mamba, or micromamba)
name: scale-tsne
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - anndata>=0.12.2
  - cryptography>=43
  - dask-core>=2025.5
  - dask-jobqueue>=0.9
  - distributed>=2025.5
  - h5py>=3.11
  - hdf5plugin>=4.4
  - imagecodecs>=2024.9.22
  - jinja2>=3.1
  - lazy-loader>=0.4
  - locket>=1.0
  - matplotlib-base>=3.9
  - natsort>=8
  - numba>=0.61.2
  - numpy>=2.0
  - pandas>=2.2.2
  - pillow>=10.1
  - psutil>=6
  - pydantic>=2.12
  - pynndescent>=0.5.13
  - python-isal>=1.6
  - rich>=13.8
  - ruamel.yaml>=0.18.6
  - scanpy>=1.11.4
  - scikit-learn>=1.7
  - scipy>=1.14
  - threadpoolctl>=3.5
  - typer>=0.16
  - zarr>=3.1
  # The display in notebooks, and Dask's dashboard
  - anywidget>=0.9
  - bokeh>=3.9
  - ipywidgets>=7.7
  - pip
  - pip:
      - .
