# yaml-language-server: $schema=schema.json
#
#   scale-tsne submit slurm-nodes.yaml --dry-run
#   scale-tsne submit slurm-nodes.yaml
#
# One job of several nodes, for sites that limit the number of jobs or let no job submit another. Inside an
# allocation of your own (sbatch or salloc), use `scale-tsne run` instead.
version: 1
input: atlas.h5ad                 # paths are relative to this file
counts: true                      # raw counts, with the default recipe; remove it if the input has PCs
output: {path: results/atlas.h5ad, plot: results/atlas.png, color: cell_type}

cluster:
  type: slurm
  nodes: 4                        # a worker on each; the first also runs the descent
  cores: 32                       # on each node
  # memory: 128GB                 # on each node; by default from the estimate
  walltime: 12:00:00
  # interface: ib0
