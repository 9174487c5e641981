"""Every option that decides a map, with its default and its check. All front ends build these."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from scale_tsne._errors import suggest

from .checks import Key, NewKey, Number, OptionsModel, Positive, RandomState, validated

MAX_CELLS = 250_000_000  # an entry of P holds its column and its weight in 32 bits
MAX_PERPLEXITY = 10_000
MAX_ITER = 1_000_000

# These become Euclidean once the rows are normalised.
EUCLIDEAN_METRICS = ("euclidean", "cosine", "correlation")
BUCKET_METRICS = (*EUCLIDEAN_METRICS, "manhattan")
OTHER_METRICS = (
    "sqeuclidean",
    "manhattan",
    "chebyshev",
    "minkowski",
    "canberra",
    "braycurtis",
    "haversine",
    "hamming",
    "jaccard",
    "dice",
    "rogerstanimoto",
    "russellrao",
    "sokalsneath",
    "yule",
    "precomputed",
)
_METRIC_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}


STARTS = ("pca", "random", "spectral")
Perplexity = Annotated[float, Field(gt=0, le=MAX_PERPLEXITY), Number]
Perplexities = Annotated[tuple[Perplexity, ...], Field(min_length=1, max_length=16), Number]


class MapOptions(OptionsModel):
    """The options of one map."""

    use_rep: Key | None = None
    """The matrix to embed: "X", or a key of obsm or of layers. By default the PCs, or X up to 50
    variables."""
    n_pcs: Annotated[int, Field(ge=0), Number] | None = None
    """Use only this many columns of the representation; 0 means X."""
    neighbors_key: Key | None = None
    """Use the stored neighbour graph with this uns key (scanpy's is "neighbors") and search
    nothing."""
    affinities_key: Key | None = None
    """Lay out the P that pp.affinities stored under this key."""
    key_added: NewKey | None = None
    """The key in obsm and uns. By default obsm["X_tsne"] and uns["tsne"]."""
    n_components: Annotated[Literal[2, 3], Number] = 2
    """The number of axes of the map."""
    perplexity: Perplexity | Perplexities = 30.0
    """About how many neighbours each cell keeps close. Several values are averaged into one P."""
    metric: str = "euclidean"
    """The distance between cells."""
    neighbors: Literal["auto", "exact", "buckets", "pynndescent"] = "auto"
    """How neighbours are searched."""
    init: Key = "pca"
    """The start: "pca", "random", "spectral", or a key of obsm."""
    schedule: Literal["auto", "fast", "classic"] = "auto"
    """The steps of the descent. "auto" is classic up to 3,000 cells, and turns into the fast one as
    they grow."""
    max_iter: Annotated[int, Field(ge=1, le=MAX_ITER), Number] | None = None
    """The number of steps, the exaggerated ones included. By default the schedule's own."""
    learning_rate: Positive | Literal["auto"] = "auto"
    """A number is a constant rate in scanpy's units, on the classic schedule."""
    early_exaggeration: Positive | None = None
    """The factor on attraction in the first steps. By default 12, less in large maps, and none from
    a finished map."""
    exaggeration: Positive | None = None
    """The factor on attraction in the last phase. By default 1, and 4 in the atlas recipe."""
    dof: Annotated[float, Field(ge=0.1, le=100), Number] = 1.0
    """The tail of the map's kernel. Below 1 it is heavier, and splits clusters more finely."""
    distance_weight: Annotated[float, Field(ge=0, le=1), Number] = 0.0
    """How strongly the distances between clusters follow those in the data. 0 is plain t-SNE; 0.3
    is a good choice."""
    recipe: Literal["atlas"] | None = None
    """With "atlas", start from a multi-scale map of a sample, which keeps more of the global
    structure."""
    random_state: RandomState = 0
    """The seed."""

    @property
    def perplexities(self) -> tuple[float, ...]:
        return self.perplexity if isinstance(self.perplexity, tuple) else (self.perplexity,)

    @property
    def obsm_key(self) -> str:
        return self.key_added or "X_tsne"

    @property
    def uns_key(self) -> str:
        return self.key_added or "tsne"

    @property
    def is_of_graph(self) -> bool:
        return bool(self.neighbors_key or self.affinities_key) or self.metric == "precomputed"

    @property
    def takes_default(self) -> bool:
        """Whether the choice of the matrix is left to us."""
        return not (self.use_rep or self.n_pcs == 0 or self.is_of_graph)

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, metric: str) -> str:
        metric = _METRIC_ALIASES.get(metric, metric)
        known = EUCLIDEAN_METRICS + OTHER_METRICS
        if metric not in known:
            raise ValueError(f"is not a known metric. {suggest(metric, known)}")
        return metric

    @field_validator("neighbors", mode="before")
    @classmethod
    def _as_recorded(cls, method: object, info: ValidationInfo) -> object:
        """The record of a graph's map says "stored", and can be passed back as it is."""
        given = info.data
        has_graph = given.get("neighbors_key") or given.get("affinities_key")
        if str(method) == "stored" and (has_graph or given.get("metric") == "precomputed"):
            return "auto"
        return method

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if self.neighbors == "buckets" and self.metric not in BUCKET_METRICS:
            raise ValueError(
                f"`neighbors='buckets'` cannot search by {self.metric!r}; use `neighbors='auto'`"
            )
        if self.schedule == "fast" and self.learning_rate != "auto":
            raise ValueError(
                "the fast schedule sets its own rates; leave `learning_rate` out, "
                "or use the classic one"
            )
        if self.neighbors_key and self.affinities_key:
            raise ValueError(
                "`neighbors_key` and `affinities_key` both give the graph; pass only one"
            )
        if self.recipe and self.is_of_graph:
            raise ValueError(
                "`recipe='atlas'` searches a sample of cells, so it needs their values, not a graph"
            )
        if self.recipe and self.init != "pca":
            raise ValueError("`recipe='atlas'` makes its own start; leave `init` out")
        return self


def map_options(**given: Any) -> MapOptions:
    return validated(MapOptions, given)
