"""A map's scores in uns, and each cell's in obs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._errors import InputError
from .._options.maps import STARTS, Options, make_options
from .._runtime.run import Run
from .._trust.islands import Pieces, find_pieces
from .._trust.scores import Data, score, score_cells
from .._trust.stability import compare_islands
from .islands import link_pieces, pieces_of, store_islands
from .judged import Judged, open_judged
from .maps import make_maps
from .parts import table_column
from .results import map_record, open_for_results, read_record, result_key

FORMAT_VERSION = 1
_MAX_CLASSES = 5000
_CELLS_AT_ONCE = 10_000_000  # over all the maps that share one search


def score_map(
    adata: AnnData, key: str | None, use_rep: str | None, labels: str | None, seeds: int, run: Run
) -> dict[str, Any]:
    """Compute everything, and only then write it."""
    judged = open_judged(adata, key, use_rep)
    classes = None if labels is None else _class_codes(adata, labels)
    pieces = pieces_of(judged) if seeds else None
    data = judged.read(run)
    scores, each = sample_scores(adata, judged, data, classes), score_cells(data, judged.places)
    del data  # other maps need the room
    if pieces is not None:
        scores |= {"seeds": seeds, "islands": compare_islands(pieces, _other_maps(adata, judged, seeds, run))}
        store_islands(adata, judged, link_pieces(judged, pieces, run))
    name = result_key(judged.key, "quality")
    open_for_results(adata)
    adata.obs[name], adata.uns[name] = each, {"format_version": FORMAT_VERSION, **judged.record, **scores}
    return scores


def sample_scores(adata: AnnData, judged: Judged, data: Data, classes: np.ndarray | None = None) -> dict[str, Any]:
    """It writes nothing."""
    scores = score(data, judged.places, classes)
    if (recall := map_record(adata, judged.key).get("neighbor_recall")) is not None:
        scores["search_recall"] = float(recall)
    return scores


def stored_scores(adata: AnnData, judged: Judged) -> dict[str, Any] | None:
    """What tl.quality found, unless the map or its cells have changed since."""
    record = read_record(adata, result_key(judged.key, "quality"), FORMAT_VERSION)
    return dict(record) if judged.is_subject_of(record) else None


def _class_codes(adata: AnnData, labels: str) -> np.ndarray:
    codes, classes = pd.factorize(table_column(adata, "obs", labels))
    if not 3 <= len(classes) <= _MAX_CLASSES:
        raise InputError(f"obs[{labels!r}] has {len(classes)} classes. Give `labels` a column of 3 to {_MAX_CLASSES}.")
    return codes.astype(np.int16)


def _other_maps(adata: AnnData, judged: Judged, count: int, run: Run) -> Iterator[Pieces]:
    given = _options_used(adata, judged)
    first = given.pop("random_state", 0) + 1
    maps = [make_options(**given, random_state=seed, key_added=f"seed {seed}") for seed in range(first, first + count)]
    step = max(_CELLS_AT_ONCE // adata.n_obs, 1)
    for turn in range(0, count, step):
        for result in make_maps(adata, maps[turn : turn + step], replace(run, seconds={}), write=False):
            yield find_pieces(result.coordinates)


def _options_used(adata: AnnData, judged: Judged) -> dict[str, Any]:
    """The options in our record of the map. Another tool's map, or a projection, is made again with our defaults."""
    ours = "n_iter" in map_record(adata, judged.key)
    given = {name: np.asarray(value).tolist() for name, value in judged.params.items() if name in Options.model_fields}
    given = given if ours else {}
    given.pop("key_added", None)
    if given.get("init", "pca") not in {*STARTS, *adata.obsm} - {
        judged.key
    }:  # the start is gone, and its steps with it
        given = {name: value for name, value in given.items() if name not in ("init", "early_exaggeration", "max_iter")}
    return given | {
        "use_rep": judged.chosen.use_rep,
        "n_pcs": judged.chosen.n_features,
        **judged.options.model_dump(include={"metric", "neighbors"}),
    }
