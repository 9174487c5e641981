"""Every option that decides a map, with its default and its check. All front ends build these."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from ._errors import InputError, suggest

MAX_CELLS = 250_000_000  # an entry of P holds its column and its weight in 32 bits
MAX_PERPLEXITY = 10_000
MAX_ITER = 1_000_000

EUCLIDEAN_METRICS = ("euclidean", "cosine", "correlation")  # these become Euclidean once the rows are normalised
OTHER_METRICS = (
    *("sqeuclidean", "manhattan", "chebyshev", "minkowski", "canberra", "braycurtis", "haversine", "hamming"),
    *("jaccard", "dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule", "precomputed"),
)
_METRIC_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}


def _plain_number(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        raise ValueError("should be a number, not true or false")
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


_Number = BeforeValidator(_plain_number)
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), _Number]
Perplexity = Annotated[float, Field(gt=0, le=MAX_PERPLEXITY), _Number]
Key = Annotated[str, Field(min_length=1)]


class Options(BaseModel):
    """The options of one map."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    use_rep: Key | None = None
    """The matrix to embed: "X", or a key of obsm or of layers. By default the PCs, or X up to 50 variables."""
    n_pcs: Annotated[int, Field(ge=0), _Number] | None = None
    """Use only this many columns of the representation; 0 means X."""
    neighbors_key: Key | None = None
    """Use the stored neighbour graph with this uns key (scanpy's is "neighbors") and search nothing."""
    affinities_key: Key | None = None
    """Lay out the P that pp.affinities stored under this key."""
    key_added: Key | None = None
    """The key in obsm and uns. By default obsm["X_tsne"] and uns["tsne"]."""
    n_components: Annotated[Literal[2, 3], _Number] = 2
    """The number of axes of the map."""
    perplexity: Perplexity | Annotated[tuple[Perplexity, ...], Field(min_length=1, max_length=16), _Number] = 30.0
    """About how many neighbours each cell keeps close. Several values are averaged into one P."""
    metric: str = "euclidean"
    """The distance between cells."""
    neighbors: Literal["auto", "exact", "buckets", "pynndescent"] = "auto"
    """How neighbours are searched."""
    init: Key = "pca"
    """The start: "pca", "random", "spectral", or a key of obsm."""
    schedule: Literal["auto", "fast", "classic"] = "auto"
    """The steps of the descent. "auto" is classic below 10,000 cells and fast from there."""
    max_iter: Annotated[int, Field(ge=1, le=MAX_ITER), _Number] | None = None
    """The number of steps, the exaggerated ones included. By default the schedule's own."""
    learning_rate: Positive | Literal["auto"] = "auto"
    """A number is a constant rate in scanpy's units, on the classic schedule."""
    early_exaggeration: Positive | None = None
    """The factor on attraction in the first steps. By default 12, and none when init is a finished map."""
    exaggeration: Positive | None = None
    """The factor on attraction in the last phase. By default 1, and 4 in the atlas recipe."""
    dof: Annotated[float, Field(ge=0.1, le=100), _Number] = 1.0
    """The tail of the map's kernel. Below 1 it is heavier, and splits clusters more finely."""
    recipe: Literal["atlas"] | None = None
    """With "atlas", start from a multi-scale map of a sample, which keeps more of the global structure."""
    random_state: Annotated[int, Field(ge=0, lt=2**63), _Number] = 0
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

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, metric: str) -> str:
        metric = _METRIC_ALIASES.get(metric, metric)
        if metric not in EUCLIDEAN_METRICS + OTHER_METRICS:
            raise ValueError(f"is not a known metric. {suggest(metric, EUCLIDEAN_METRICS + OTHER_METRICS)}")
        return metric

    @field_validator("key_added")
    @classmethod
    def _storable_key(cls, key: str | None) -> str | None:
        if key is not None and (key.startswith(".") or "/" in key or "\\" in key or not key.isprintable()):
            raise ValueError("cannot be saved as a key; leave out slashes, control characters and a leading dot")
        return key

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if self.neighbors == "buckets" and self.metric not in EUCLIDEAN_METRICS:
            raise ValueError(f"neighbors='buckets' cannot search by {self.metric!r}; use neighbors='auto'")
        if self.schedule == "fast" and self.learning_rate != "auto":
            raise ValueError("schedule='fast' sets its own rates; leave learning_rate out, or use schedule='classic'")
        if self.neighbors_key and self.affinities_key:
            raise ValueError("neighbors_key and affinities_key both give the graph; pass only one")
        if self.recipe and (self.neighbors_key or self.affinities_key or self.metric == "precomputed"):
            raise ValueError("recipe='atlas' searches a sample of the cells, so it needs their values, not a graph")
        if self.recipe and self.init != "pca":
            raise ValueError("recipe='atlas' makes its own start; leave init out")
        return self


def make_options(**given: Any) -> Options:
    """Options from keywords, or one line on the first thing that is wrong with them."""
    for name in given.keys() - Options.model_fields.keys():
        raise InputError(f"Unknown option {name!r}. {suggest(name, Options.model_fields)}")
    try:
        return Options(**given)
    except ValidationError as failure:
        error = failure.errors()[0]
        reason = error["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
        subject = "".join(f"{name}={given[str(name)]!r} " for name in error["loc"][:1])
        raise InputError(f"{subject}{reason}.") from None


def seed_from(source: Any) -> Any:
    """An integer seed from an int, None, a RandomState or a Generator. The global state is never touched."""
    if isinstance(source, np.random.RandomState):
        return int(source.randint(2**31))
    if source is None or isinstance(source, np.random.Generator | np.random.SeedSequence | np.random.BitGenerator):
        return int(np.random.default_rng(source).integers(2**31))
    return source
