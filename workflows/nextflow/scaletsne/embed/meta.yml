name: scaletsne_embed
description: From a study's raw counts to its PCs, Leiden clusters, marker genes and t-SNE map
keywords:
  - single-cell
  - t-SNE
  - clustering
  - marker genes
tools:
  - scaletsne:
      description: "Whole single-cell studies on a CPU: from samples' files to clusters, markers and a t-SNE map"
      doi: ""
      licence: ["BSD-3-Clause"]
      identifier: ""

input:
  - - meta:
        type: map
        description: Groovy Map that names the study, e.g. `[ id:'study1' ]`
    - counts:
        type: file
        description: Raw counts in one or more files or folders with different names (h5ad, zarr, Cell Ranger output)
        ontologies: []
    - samples:
        type: file
        description: A sample sheet with a row for each input, or `[]` for none
        pattern: "*.{csv,tsv}"
        ontologies: []

output:
  h5ad:
    - - meta:
          type: map
          description: Groovy Map that names the study, e.g. `[ id:'study1' ]`
      - "*.h5ad":
          type: file
          description: The counts with the PCs, clusters, markers and map
          pattern: "*.h5ad"
          ontologies: []
  markers:
    - - meta:
          type: map
          description: Groovy Map that names the study, e.g. `[ id:'study1' ]`
      - "*.markers.csv":
          type: file
          description: Each cluster's marker genes
          pattern: "*.markers.csv"
          ontologies: []
  plot:
    - - meta:
          type: map
          description: Groovy Map that names the study, e.g. `[ id:'study1' ]`
      - "*.png":
          type: file
          description: A picture of the map
          pattern: "*.png"
          ontologies: []
  versions_scaletsne:
    - - "${task.process}":
          type: string
          description: The process
      - scaletsne:
          type: string
          description: The tool
      - "scale-tsne --version | sed 's/.* //'":
          type: eval
          description: The tool's version

topics:
  versions:
    - - "${task.process}":
          type: string
          description: The process
      - scaletsne:
          type: string
          description: The tool
      - "scale-tsne --version | sed 's/.* //'":
          type: eval
          description: The tool's version
