"""scanpy's arguments that have no counterpart here. Each is refused by name, with the remedy."""

from collections.abc import Mapping
from typing import NamedTuple

from scale_tsne._errors import InputError, did_you_mean


class NotOffered(NamedTuple):
    remedy: str
    harmless: tuple[object, ...] = (None,)
    """The values that ask for nothing but what is done anyway."""


_OFF = (None, False)
_ONLY_WRITES = NotOffered("The result is written to the object, or with `copy` to a copy.", _OFF)
_NO_SEED = NotOffered("The result depends on the data alone, so leave it out.", (None, 0))
_OF_SCRUBLET = NotOffered("The method is not Scrublet, so leave it out.")
_OF_THE_SOLVER = NotOffered("The PCA always works in blocks, and chooses its own solver.", _OFF)
_GENES_BY_MASK = NotOffered("Name a true/false column of var with `mask`.")
_COUNTS_BY_LAYER = NotOffered("Name the raw counts with `layer`.")

OF_MARKERS = {
    "mean_in_log_space": NotOffered(
        "For those fold changes, run scanpy's on `get.normalized(adata)`.", (True,)
    ),
}
OF_NEIGHBORS = {
    "distances": NotOffered("For a graph of given distances, use scanpy's."),
    "metric_kwds": NotOffered("For a metric with options, use scanpy's.", (None, {})),
    "out": _ONLY_WRITES,
    "transformer": NotOffered("Choose the search with `neighbors`."),
    "use": NotOffered("Name the matrix with `use_rep`."),
}
OF_DOUBLETS = {
    "adata_sim": _OF_SCRUBLET,
    "batch": NotOffered("Name the column with `batch_key`."),
    "expected_doublet_rate": NotOffered("Pass `expected_rate`."),
    "get_doublet_neighbor_parents": _OF_SCRUBLET,
    "knn_dist_metric": _OF_SCRUBLET,
    "log_transform": _OF_SCRUBLET,
    "mean_center": _OF_SCRUBLET,
    "n_neighbors": _OF_SCRUBLET,
    "n_prin_comps": _OF_SCRUBLET,
    "normalize_variance": _OF_SCRUBLET,
    "out": _ONLY_WRITES,
    "random_state": _NO_SEED,
    "rng": _NO_SEED,
    "sim_doublet_ratio": _OF_SCRUBLET,
    "stdev_doublet_rate": _OF_SCRUBLET,
    "synthetic_doublet_umi_subsampling": _OF_SCRUBLET,
    "threshold": NotOffered("Compare obs['doublet_score'] with your limit."),
    "use": _COUNTS_BY_LAYER,
    "use_approx_neighbors": _OF_SCRUBLET,
    "verbose": NotOffered("Pass `progress=False` for silence.", (True,)),
}
OF_PCA = {
    "chunk_size": _OF_THE_SOLVER,
    "chunked": _OF_THE_SOLVER,
    "dtype": NotOffered("The PCs are float32.", ("float32",)),
    "key_added": NotOffered("The PCs go to obsm['X_pca']."),
    "mask_var": _GENES_BY_MASK,
    "obsm": NotOffered("For the PCs of a matrix in obsm, use scanpy's."),
    "out": _ONLY_WRITES,
    "random_state": _NO_SEED,
    "return_info": NotOffered("The loadings are in varm['PCs'], and the rest in uns['pca'].", _OFF),
    "rng": _NO_SEED,
    "svd_solver": _OF_THE_SOLVER,
    "use": _COUNTS_BY_LAYER,
    "use_highly_variable": _GENES_BY_MASK,
    "zero_center": NotOffered("The genes are always centred.", (True,)),
}


def refuse_not_offered(
    given: Mapping[str, object],
    of_scanpy: Mapping[str, NotOffered],
    arguments: Mapping[str, object],
) -> None:
    """`given` are the keywords that a function does not name, and `arguments` its `locals()`."""
    for name, value in given.items():
        if name not in of_scanpy:
            hint = did_you_mean(name, arguments, most=1)
            raise TypeError(f"There is no argument {name!r}. {hint}".rstrip())
        remedy, harmless = of_scanpy[name]
        is_array = hasattr(value, "shape")  # it has no one truth value
        if is_array or value not in harmless:
            raise InputError(f"scanpy's `{name}` is not offered. {remedy}")
