"""What the page says of the input, of the clusters and of each map."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from scale_tsne._study.islands import Islands
from scale_tsne._study.labels import cluster_columns
from scale_tsne._study.records.kinds import Correction, MapRecord, MarkersRecord, Record
from scale_tsne._study.records.origins import in_memory, our_records, recipe_of
from scale_tsne._study.study import Study

_MOST_ROWS, _TOP_GENES = 100, 8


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

    def island_table(self, study: Study, column: str | None) -> pd.DataFrame:
        """Each island's size, its main groups in a column of obs, and its own links."""
        assert self.islands is not None
        islands, rows = self.islands, []
        groups = pd.Categorical(study.column("obs", column)) if column else None
        for island, size in enumerate(islands.sizes[:_MOST_ROWS]):
            row = {"Island": str(island), "Cells": size}
            if groups is not None:
                shares = groups[islands.of_cell == island].value_counts().nlargest(10) / size
                row[f"Made of ({column})"] = ", ".join(f"{k} ({v:.0%})" for k, v in shares.items() if v >= 0.03)
            own = (islands.pairs == island).any(axis=1)
            links = zip(islands.pairs[own].sum(axis=1) - island, islands.cells[own], strict=True)
            rows.append(row | {"Linked to": ", ".join(f"island {k} (by {n:,} cells)" for k, n in links) or "none"})
        return pd.DataFrame(rows)


class Input:
    """The files go by their names: a page that is passed on should not tell where they lay."""

    def __init__(self, study: Study, maps: Sequence[Findings], notes: Sequence[str], files: Sequence[Path]) -> None:
        inputs = {name: np.ravel(values) for name, values in in_memory(study.uns.get("inputs", {})).items()}
        paths = [Path(path) for path in inputs.get("path", ())]
        files = files or paths or [path for path in [getattr(study.adata, "filename", None)] if path]
        folders = {Path.cwd(), Path("~").expanduser()}
        for group in paths, [path.absolute() for path in files]:
            folders |= {up for path in group[:1] for up in path.parents if all(up in each.parents for each in group)}
        self._folders = sorted((str(folder) for folder in folders if folder.name), key=len, reverse=True)
        self.files = [self.without_folders(str(path.absolute())) for path in files]
        self.notes = [str(line) for line in notes or inputs.get("notes", ())]
        table = {"File": [self.without_folders(str(path)) for path in paths], "Cells read": inputs.get("n_cells", ())}
        samples, recipe = pd.DataFrame(table, pd.Index(list(inputs.get("sample", ())), object)), recipe_of(study)
        if recipe and recipe.dropped is not None and set(recipe.methods) <= set(maps[0].record.history):
            if set(recipe.dropped.index) != set(samples.index):
                samples = pd.DataFrame({"Cells read": recipe.dropped["cells"]})
            samples["Dropped by the filters"] = recipe.dropped["dropped"]
        self.samples = samples.rename_axis("Sample").reset_index()

    def without_folders(self, text: str) -> str:
        for folder in self._folders:
            text = re.sub(r"(?<![\w./\\-])" + re.escape(folder + os.sep), "", text)
        return text


def is_current(study: Study, record: Record) -> bool:
    if isinstance(record, MarkersRecord) and record.group_sizes is not None:
        if (column := record.params["groupby"]) not in study.columns("obs"):
            return False
        sizes = study.column("obs", column).value_counts().to_numpy()
        return np.array_equal(np.sort(sizes[sizes > 0]), record.group_sizes)
    return record.n_cells == study.n_obs


def group_tables(study: Study) -> dict[str, pd.DataFrame]:
    """For each column of clusters, or with marker genes: its groups' sizes and top genes."""
    markers = {each.params["groupby"]: each for _, each in our_records(study, "markers") if is_current(study, each)}
    tables = {}
    for column in (name for name in dict.fromkeys([*markers, *cluster_columns(study)]) if study.has(f"obs/{name}")):
        sizes = study.column("obs", column).value_counts(sort=False).loc[lambda sizes: sizes > 0].rename(str)
        shares = (sizes / study.n_obs).map("{:.1%}".format)
        table = pd.DataFrame({"Group": sizes.index.astype(str), "Cells": sizes, "Share": shares})
        if (record := markers.get(column)) and (ranked := record.model_extra):
            genes, scores = pd.DataFrame(ranked["names"]), pd.DataFrame(ranked["scores"])
            top = {group: ", ".join(genes[group][scores[group] > 0][:_TOP_GENES]) or "none" for group in genes}
            against = "all other cells" if record.params["reference"] == "rest" else record.params["reference"]
            table[f"Marker genes, against {against}"] = [top.get(group, "not tested") for group in table["Group"]]
        tables[column] = table
    return tables
