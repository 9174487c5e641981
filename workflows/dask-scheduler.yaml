# yaml-language-server: $schema=schema.json
#
#   scale-tsne run dask-scheduler.yaml
#
# The PCs and the neighbour search run on the workers of a Dask scheduler that is already up. They need this version
# of scale_tsne, and must see the input under the same path. The descent runs where you type the command.
version: 1
input: atlas.h5ad
counts: true                      # raw counts, with the default recipe
output: {path: results/atlas.h5ad, plot: results/atlas.png, color: cell_type}

cluster:
  type: dask
  address: tls://head-node:8786   # tcp:// if the scheduler has no TLS; then remove the next four lines
  tls:
    ca_file: ~/.dask/ca.pem
    cert: ~/.dask/client.pem
    key: ~/.dask/client-key.pem
  wait: 10m                       # give up after this long without a worker
