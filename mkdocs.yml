site_name: scale_tsne
site_description: t-SNE on Dask, and the single-cell study around it
strict: true
use_directory_urls: false  # so that the pages also open from a folder
hooks: [docs/examples_hook.py]
exclude_docs: |
  /*.py
  __pycache__/

theme:
  name: material
  font: false  # its fonts come from another host
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false, warn_missing_types: false}
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Install: index.md
      - A first study: first-study.md
      - A study of cytometry: cytometry-study.md
  - Make a map:
      - The steps of a study: study.md
      - Read your files: input.md
      - What the values are: values.md
      - Start from raw counts: counts.md
      - Work in a notebook: notebooks.md
      - Save the results: saving.md
  - Use a map:
      - Draw and explore it: pictures.md
      - Check it: trust.md
      - Compare conditions: conditions.md
      - Go on in scanpy: scanpy.md
      - Place new cells on it: projection.md
  - Run a pipeline:
      - Run from the shell: command-line.md
      - Write a workflow file: workflows.md
      - Use a batch scheduler: schedulers.md
      - Call it from other tools: pipelines.md
      - Size a large run: scaling.md
  - Reference:
      - Python API: api.md
      - Method: method.md
      - Performance: performance.md
      - Architecture: architecture.md
