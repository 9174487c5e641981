"""What the page says of the files that were read."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from scale_tsne._engine.storage.paths import Location
from scale_tsne._engine.storage.urls import Url, is_url
from scale_tsne._steps.map_records import MapRecord
from scale_tsne._steps.pcs.recipe import Recipe, recipe_of
from scale_tsne._study.records.fields import in_memory
from scale_tsne._study.study import Study


class InputSummary:
    """The files go by their names: a page that is passed on should not tell where they lay."""

    def __init__(
        self, study: Study, first_map: MapRecord, notes: Sequence[str], files: Sequence[Location]
    ) -> None:
        stored = in_memory(study.uns.get("inputs", {}))
        inputs = {name: np.ravel(values) for name, values in stored.items()}
        paths = [Url.parse(path) if is_url(path) else Path(path) for path in inputs.get("path", ())]
        files = files or paths
        if not files and getattr(study.adata, "filename", None):
            files = [study.adata.filename]
        files = [path.absolute() for path in files]

        folders = {Path.cwd(), Path("~").expanduser()} | _shared(paths) | _shared(files)
        names = [str(folder) for folder in folders if folder.name]
        self._folders = sorted(names, key=len, reverse=True)

        self.files = [self.without_folders(str(path)) for path in files]
        self.notes = [str(line) for line in notes or inputs.get("notes", ())]
        table = {
            "File": [self.without_folders(str(path)) for path in paths],
            "Cells read": inputs.get("n_cells", ()),
        }
        samples = pd.DataFrame(table, pd.Index(list(inputs.get("sample", ())), object))
        self.samples = _with_dropped(samples, study, first_map).rename_axis("Sample").reset_index()

    def without_folders(self, text: str) -> str:
        for folder in self._folders:
            text = re.sub(r"(?<![\w./\\-])" + re.escape(folder + os.sep), "", text)
        return text


def _shared(paths: Sequence[Location]) -> set[Location]:
    """The folders that all these lie in."""
    folders: list[set[Location]] = [set(path.parents) for path in paths]
    return set.intersection(*folders) if folders else set()


def recipe_behind(study: Study, record: MapRecord) -> Recipe | None:
    """That of the PCs, if the map descends from them."""
    recipe = recipe_of(study)
    if recipe is None or record.made_from is None:
        return None
    pcs = recipe.matrices["X_pca"]
    descends = any(pcs.covers(origin.fingerprint) for origin in record.made_from.lineage)
    return recipe if descends else None


def _with_dropped(samples: pd.DataFrame, study: Study, record: MapRecord) -> pd.DataFrame:
    """With the account of the filters."""
    recipe = recipe_behind(study, record)
    if recipe is None or recipe.dropped is None:
        return samples
    if set(recipe.dropped.index) != set(samples.index):
        samples = pd.DataFrame({"Cells read": recipe.dropped["cells"]})
    samples["Dropped by the filters"] = recipe.dropped["dropped"]
    return samples
