"""What the page says of the input and of each map."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._slots.islands import Islands
from .._slots.records.kinds import Correction, MapRecord, shown
from .._slots.records.origins import in_memory, recipe_of
from .._slots.study import Study


class Input(NamedTuple):
    notes: list[str]
    samples: pd.DataFrame


@dataclass
class Findings:
    key: str
    record: MapRecord
    pictures: dict[str, bytes] = field(default_factory=dict)
    """PNGs, by their captions."""
    compared_with: str = ""
    scores: dict[str, float | pd.DataFrame] = field(default_factory=dict)
    correction: Correction | None = None
    islands: Islands | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def options(self) -> dict[str, str]:
        return {name: shown(value) for name, value in sorted(self.record.params.items())}


def describe_input(study: Study, maps: Sequence[Findings], notes: Sequence[str]) -> Input:
    inputs = {name: np.ravel(values) for name, values in in_memory(study.uns.get("inputs", {})).items()}
    samples = pd.DataFrame({"File": inputs.get("path", ()), "Cells read": inputs.get("n_cells", ())})
    samples.index = pd.Index(list(inputs.get("sample", ())), object)
    recipe = recipe_of(study)
    if recipe and recipe.dropped is not None and set(recipe.methods) <= set(maps[0].record.history):
        if set(recipe.dropped.index) != set(samples.index):
            samples = pd.DataFrame({"Cells read": recipe.dropped["cells"]})
        samples["Dropped by the filters"] = recipe.dropped["dropped"]
    return Input([str(line) for line in notes or inputs.get("notes", ())], samples)
