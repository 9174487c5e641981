"""What the page says of the input and of each map. What tl.quality and tl.islands stored is not computed again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._errors import InputError, noting_warnings, warn
from .._picture.saving import picture_png
from .._runtime.run import Run
from .._slots.islands import Islands, island_column, link_pieces, pieces_of, stored_islands
from .._slots.judged import open_judged
from .._slots.objects import assemble
from .._slots.quality import sample_scores, stored_scores
from .._slots.representation import RECIPE_KEY
from .._slots.results import map_key, map_record, read_map, read_record


class Input(NamedTuple):
    notes: list[str]
    samples: pd.DataFrame


@dataclass
class Findings:
    key: str
    record: Mapping[str, Any]
    pictures: dict[str, bytes] = field(default_factory=dict)
    """PNGs, by their captions."""
    compared_with: str = ""
    scores: dict[str, Any] = field(default_factory=dict)
    islands: Islands | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def options(self) -> dict[str, str]:
        return {name: shown(value) for name, value in sorted(self.record.get("params", {}).items())}


def shown(value: Any) -> str:
    return ", ".join(f"{each:g}" if isinstance(each, float) else str(each) for each in np.ravel(value).tolist())


def describe_input(adata: AnnData, notes: Sequence[str]) -> Input:
    inputs, dropped = read_record(adata, "inputs"), read_record(adata, RECIPE_KEY).get("dropped")
    samples = pd.DataFrame({"File": inputs.get("path", ()), "Cells read": inputs.get("n_cells", ())})
    samples.index = pd.Index(list(inputs.get("sample", ())), object)
    if isinstance(dropped, pd.DataFrame):
        if set(dropped.index) != set(samples.index):
            samples = pd.DataFrame({"Cells read": dropped["cells"]})
        samples["Dropped by the filters"] = dropped["dropped"]
    return Input([str(line) for line in notes or inputs.get("notes", ())], samples)


def examine(adata: AnnData, key: str | None, use_rep: str | None, colors: Sequence[str], run: Run) -> Findings:
    key = map_key(adata, key)
    found, (places, _) = Findings(key, map_record(adata, key)), read_map(adata, key)
    for color in colors:
        found.pictures[f"Coloured by {color}."] = picture_png(adata, key, [color])
    with noting_warnings() as found.warnings:
        try:
            _judge(found, adata, use_rep, run)
        except InputError as error:  # the rest of the page is still true
            if use_rep is not None:
                raise
            warn(f"obsm[{key!r}] has no scores. {error}")
    if found.islands is not None:
        obs = pd.DataFrame({"island": island_column(found.islands)})
        picture = picture_png(assemble(None, obs, pd.DataFrame(), obsm={key: places}), key, ["island"], found.islands)
        found.pictures["Coloured by island. A line joins two that lie apart here, but touch in the data."] = picture
    elif not colors:
        found.pictures["Coloured by density."] = picture_png(adata, key)
    return found


def _judge(found: Findings, adata: AnnData, use_rep: str | None, run: Run) -> None:
    judged = open_judged(adata, found.key, use_rep)
    found.compared_with = f"{judged.chosen.n_features:,} columns of {judged.chosen.name}"
    found.scores = stored_scores(adata, judged) or sample_scores(adata, judged, judged.read(run))
    if judged.places.shape[1] == 2:
        found.islands = stored_islands(adata, found.key, judged) or link_pieces(judged, pieces_of(judged), run)
