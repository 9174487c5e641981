# yaml-language-server: $schema=schema.json
#
#   scale-tsne run workflows/one-machine.yaml
#
# This runs as it is, on simulated counts. Paths are relative to this file.
version: 1

input:
  simulated_cells: 3000           # replace this line by:  path: my-cells.h5ad
  # cells: {column: cell_type, values: [CD4 T, CD8 T]}

counts:                           # the input holds raw counts; remove this section if it has PCs
  n_top_genes: 500
  n_comps: 30

tsne:                             # options of scale_tsne.tl.tsne, common to all the maps
  random_state: 0

maps:                             # optional; without it there is one map, obsm["X_tsne"]
  X_tsne: {perplexity: 30}
  X_tsne_coarse: {perplexity: 100}

output:
  path: ../demo/workflow/maps.h5ad
  plot: ../demo/workflow/maps.png
  color: cell_type

workdir: ../demo/workflow/run     # the log, the record and the checkpoints

# cluster: {type: local, cores: 8, workers: 2}
