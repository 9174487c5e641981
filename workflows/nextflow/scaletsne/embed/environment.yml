# scale-tsne is on no public channel. "local" is ~/conda-bld, where recipe/recipe.yaml says how to build it.
channels:
  - local
  - conda-forge
  - nodefaults
dependencies:
  - local::scale-tsne=0.4.0
