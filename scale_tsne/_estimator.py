"""t-SNE of plain arrays, as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from scale_tsne._display.progress.display import open_display
from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.run import Run, start_run
from scale_tsne._engine.storage.migrations import upgraded_estimator
from scale_tsne._errors import InputError, suggest, warn
from scale_tsne._methods.affinities.perplexity import neighbors_needed
from scale_tsne._methods.embedding.cells import MIN_CELLS, Source
from scale_tsne._methods.embedding.embed import embed
from scale_tsne._methods.embedding.problem import Request
from scale_tsne._methods.projection.placing import project
from scale_tsne._options.checks import Seed, seed_from
from scale_tsne._options.maps import STARTS, MapOptions, map_options
from scale_tsne._study.edges import clean_distances
from scale_tsne._study.maps import read_coordinates

# The arguments that are options of a map as they stand.
_PASSED_ON = (
    "n_components",
    "perplexity",
    "early_exaggeration",
    "learning_rate",
    "max_iter",
    "metric",
    "schedule",
    "neighbors",
    "exaggeration",
    "dof",
    "recipe",
    "distance_weight",
)


class TSNE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A scikit-learn estimator with the arguments of `sklearn.manifold.TSNE`, and `transform`.

    The other arguments are those of `tl.tsne`. `transform` places rows on the fitted map, as
    `tl.project` does; for the fitted rows themselves that is near their places in `embedding_`, but
    not the same.

    Args:
        verbose: Show progress.
        method: Accepted and ignored, as are `angle`, `min_grad_norm` and `n_iter_without_progress`:
            the accuracy of the forces is fixed, and every step of the schedule is taken.
        metric_params: Must be empty.

    Attributes:
        embedding_: The map of the fitted rows.
        kl_divergence_: Its KL divergence.
        n_iter_: The number of steps taken.

    Examples:
        >>> places = scale_tsne.TSNE(perplexity=50).fit_transform(adata.obsm["X_pca"])
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float | Sequence[float] = 30.0,
        early_exaggeration: float = 12.0,
        learning_rate: float | str = "auto",
        max_iter: int | None = None,
        n_iter_without_progress: int = 300,
        min_grad_norm: float = 1e-7,
        metric: str = "euclidean",
        metric_params: dict[str, object] | None = None,
        init: str | ArrayLike = "pca",
        verbose: int = 0,
        random_state: Seed = None,
        method: str = "barnes_hut",
        angle: float = 0.5,
        n_jobs: int | None = None,
        schedule: str = "auto",
        neighbors: str = "auto",
        exaggeration: float | None = None,
        dof: float = 1.0,
        recipe: str | None = None,
        distance_weight: float = 0.0,
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.early_exaggeration = early_exaggeration
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_iter_without_progress = n_iter_without_progress
        self.min_grad_norm = min_grad_norm
        self.metric = metric
        self.metric_params = metric_params
        self.init = init
        self.verbose = verbose
        self.random_state = random_state
        self.method = method
        self.angle = angle
        self.n_jobs = n_jobs
        self.schedule = schedule
        self.neighbors = neighbors
        self.exaggeration = exaggeration
        self.dof = dof
        self.recipe = recipe
        self.distance_weight = distance_weight

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Compute the map of the rows of X; with `metric="precomputed"`, X holds distances."""
        options = self._options()
        if self.method == "exact":
            warn("method='exact' is not offered, so Barnes-Hut forces are used. Leave method out.")
        keeps_rows = self.metric != "precomputed"  # for `transform`
        rows = self._checked(X, ensure_min_samples=MIN_CELLS, copy=keeps_rows)
        start = None
        if not isinstance(self.init, str):
            start = read_coordinates(self.init, "init", rows.shape[0], (options.n_components,))

        with open_display(bool(self.verbose)) as display:
            run = start_run(self.n_jobs, None, display)
            source = _source_of(rows, options, run)
            (result,) = embed([(source, [Request(options, start)])], run)
            self.embedding_ = result.coordinates
            display.finish(result.coordinates, result.record)

        self.kl_divergence_ = result.record["kl_divergence"]
        self.n_iter_ = result.record["n_iter"]
        self._fitted = rows if keeps_rows else None
        self._searched_with = options.model_dump(include={"metric", "neighbors", "dof"})
        self._n_features_out = options.n_components
        return self

    def fit_transform(self, X: ArrayLike, y: object = None) -> np.ndarray:
        """Fit, and return the map."""
        return self.fit(X).embedding_.copy()

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Place new rows on the fitted map."""
        check_is_fitted(self)
        if self._fitted is None:
            raise InputError(
                "A map of precomputed distances cannot place new rows. Fit on the rows themselves."
            )
        values = self._checked(X, reset=False)
        run = start_run(self.n_jobs, None)
        new_rows = as_rows(values, "X", run)
        fitted_rows = as_rows(self._fitted, "the fitted X", run)
        options = map_options(**self._searched_with)
        return project(new_rows, fitted_rows, self.embedding_, options, run).coordinates

    def _options(self) -> MapOptions:
        init = self.init if isinstance(self.init, str) else "random"  # an array is passed apart
        if init not in STARTS:
            raise InputError(f"init={init!r} is no known start. {suggest(init, STARTS)}")
        if self.metric_params:
            raise InputError(
                "metric_params is not supported. "
                "Compute the distances, and pass metric='precomputed'."
            )
        given = {name: getattr(self, name) for name in _PASSED_ON}
        return map_options(init=init, random_state=seed_from(self.random_state), **given)

    def _checked(self, X: ArrayLike, **rules: object) -> np.ndarray | sp.csr_array:
        return validate_data(self, X, accept_sparse="csr", dtype=np.float32, order="C", **rules)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded_estimator(state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _source_of(X: np.ndarray | sp.csr_array, options: MapOptions, run: Run) -> Source:
    if options.metric != "precomputed":
        return Source(as_rows(X, "X", run))
    k = neighbors_needed(options.perplexities, X.shape[0] - 1)
    return Source(distances=clean_distances(X, "X", k))
