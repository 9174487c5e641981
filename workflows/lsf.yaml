# yaml-language-server: $schema=schema.json
#
#   scale-tsne submit lsf.yaml --dry-run
#   scale-tsne submit lsf.yaml
#
# If the job reaches its walltime, submit it again: it continues from its last checkpoint.
version: 1
input: atlas.h5ad                 # paths are relative to this file
counts: true                      # raw counts, with the default recipe; remove it if the input has PCs
output: {path: results/atlas.h5ad, plot: results/atlas.png, color: cell_type}

cluster:
  type: lsf
  queue: normal
  # account: my-lab                # the project
  cores: 32                       # of the driver's job, which runs the descent
  # memory: 128GB                 # by default from the estimate
  walltime: 12:00:00
  workers:                        # released once P is gathered; remove this to do everything in one job
    jobs: 8
    cores: 8
    # memory: 32GB                # by default from the estimate
  # interface: ib0
  # setup: [module load python]
  # directives: ['-R "rusage[mem=32GB]"']
