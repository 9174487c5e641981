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
from scale_tsne._engine.runtime.run import start_run
from scale_tsne._errors import InputError, suggest, warn
from scale_tsne._methods.affinities.perplexity import neighbors_needed
from scale_tsne._methods.embedding.cells import MIN_CELLS, Source
from scale_tsne._methods.embedding.embed import embed
from scale_tsne._methods.embedding.problem import Request
from scale_tsne._methods.projection.placing import project
from scale_tsne._options.checks import Seed, seed_from
from scale_tsne._options.maps import STARTS, map_options
from scale_tsne._study.graphs import clean_distances
from scale_tsne._study.maps import read_coordinates

_PASSED_ON = (
    *("n_components", "perplexity", "early_exaggeration", "learning_rate", "max_iter", "metric"),
    *("schedule", "neighbors", "exaggeration", "dof", "recipe", "distance_weight"),
)


class TSNE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A scikit-learn estimator that takes the arguments of `sklearn.manifold.TSNE`, and can also `transform`.

    The other arguments are those of `tl.tsne`. `transform` places rows on the fitted map, as `tl.project` does; for the
    fitted rows themselves that is near their places in `embedding_`, but not the same.

    Args:
        verbose: Show progress.
        method: Accepted and ignored, as are `angle`, `min_grad_norm` and `n_iter_without_progress`: the
            accuracy of the forces is fixed, and every step of the schedule is taken.
        metric_params: Must be empty.

    Attributes:
        embedding_: The map of the fitted rows.
        kl_divergence_: Its KL divergence.
        n_iter_: The number of steps taken.

    Examples:
        >>> places = scale_tsne.TSNE(perplexity=50).fit_transform(adata.obsm["X_pca"])
    """

    distance_weight = 0.0  # for one that was pickled without it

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
        """Compute the map of the rows of X, or with `metric="precomputed"` of a square matrix of distances."""
        named = isinstance(self.init, str)
        if named and self.init not in STARTS:
            raise InputError(f"init={self.init!r} is no known start. {suggest(self.init, STARTS)}")
        if self.metric_params:
            raise InputError("metric_params is not supported. Compute the distances, and pass metric='precomputed'.")
        given = {name: getattr(self, name) for name in _PASSED_ON}
        options = map_options(
            init=self.init if named else "random", random_state=seed_from(self.random_state), **given
        )
        if self.method == "exact":
            warn("method='exact' is not offered, so Barnes-Hut forces are used. Leave method out.")
        rows = self._checked(X, ensure_min_samples=MIN_CELLS, copy=self.metric != "precomputed")
        start = None if named else read_coordinates(self.init, "init", rows.shape[0], (options.n_components,))
        with open_display(bool(self.verbose)) as display:
            run = start_run(self.n_jobs, None, display)
            if self.metric == "precomputed":
                source = Source(
                    distances=clean_distances(rows, "X", neighbors_needed(options.perplexities, rows.shape[0] - 1))
                )
            else:
                source = Source(as_rows(rows, "X", run))
            ((self.embedding_, record),) = embed([(source, [Request(options, start)])], run)
            display.finish(self.embedding_, record)
        self.kl_divergence_, self.n_iter_ = record["kl_divergence"], record["n_iter"]
        self._fitted = None if self.metric == "precomputed" else rows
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
            raise InputError("A map of precomputed distances cannot place new rows. Fit on the rows themselves.")
        values, run = self._checked(X, reset=False), start_run(self.n_jobs, None)
        rows = as_rows(values, "X", run), as_rows(self._fitted, "the fitted X", run)
        return project(*rows, self.embedding_, map_options(**self._searched_with), run).coordinates

    def _checked(self, X: ArrayLike, **rules: object) -> np.ndarray | sp.csr_array:
        return validate_data(self, X, accept_sparse="csr", dtype=np.float32, order="C", **rules)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.pairwise = True, self.metric == "precomputed"
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
