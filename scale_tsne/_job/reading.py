"""Reads a job's input. Of a file that stays on disk, only the columns of obs that the job names are loaded."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import replace

from .._files.lazy import open_anndata, open_lazily
from .._files.readers import Input
from .._picture.columns import check_colors


def with_columns(source: Input, needed: Iterable[str], optional: Iterable[str] = ()) -> Input:
    """An input that was opened without its obs, with these columns, and those of `optional` that it has."""
    stored = stored_columns(source)
    names = dict.fromkeys([*needed, *(name for name in optional if name in stored)])
    return replace(source, adata=open_lazily(source.parts[0].path, names)) if source.lazy and names else source


def find_colors(source: Input, given: Sequence[str], layer: str | None = None, coming: Sequence[str] = ()) -> list[str]:
    """The colours, checked. `coming` are columns that the job will add. Commas part names, unless a name has them."""
    columns, colors = [*stored_columns(source), *coming], []
    for text in given:
        whole = text in columns or text in source.adata.var_names
        colors += [text] if whole else next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [""])
    check_colors(source.adata, colors, layer=layer, obs_columns=columns)
    return colors


def stored_columns(source: Input) -> list[str]:
    if source.lazy:
        with open_anndata(source.parts[0].path.absolute()) as root:
            return list(root["obs"].attrs["column-order"])
    return list(source.adata.obs.columns)
