"""Pictures of the maps that a job has made, and of those that a file holds."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from anndata import AnnData

from scale_tsne._display.saving import check_picture, save_picture
from scale_tsne._engine.storage.paths import Location
from scale_tsne._io.lazy import read_cell_names
from scale_tsne._io.readers import Input, read_input
from scale_tsne._io.saving.targets import check_writable
from scale_tsne._options.reading import ReadOptions
from scale_tsne._options.values import StatedKind
from scale_tsne._study.maps import map_key, result_key
from scale_tsne._study.study import Study, write_entries

from .files import check_is_no_input
from .opening import find_colors, study_in


def draw_made(
    target: Path, made: Study, keys: Sequence[str], colors: Sequence[str], names: Path | None
) -> None:
    reader = _reader_of_names(names, made.rows) if names else None
    save_picture(target, with_columns(made, colors), keys, colors, names=reader)


def with_columns(study: Study, names: Sequence[str]) -> AnnData:
    """The job's own object, with its results, and with these columns if they were left on disk."""
    in_obs = [name for name in names if study.has(f"obs/{name}")]
    columns = {f"obs/{name}": study.column("obs", name).array for name in in_obs}
    write_entries(study.adata, study.entries | columns)
    return study.adata


def open_to_draw(file: Location, target: Path) -> Input:
    check_picture(target)
    check_is_no_input(target, [file])
    check_writable(target)
    return read_input(file, ReadOptions(), [])


def draw_stored(
    file: Location,
    target: Path,
    keys: Sequence[str],
    colors: Sequence[str],
    *,
    layer: str | None,
    values: StatedKind | None,
    dimensions: Sequence[int],
    links: bool,
    split: str | None = None,
) -> None:
    source = open_to_draw(file, target)
    study = study_in(source)
    keys = [map_key(study, key) for key in keys] or [map_key(study, None)]
    colors = find_colors(study, colors, layer)
    islands = [result_key(key, "island") for key in keys] if links else []
    splits = [] if split is None else [split]
    for name in splits:
        study.column("obs", name)  # it refuses a column that is missing
    adata = with_columns(study, [*colors, *islands, *splits])
    names = _reader_of_names(file, None) if source.lazy else None
    save_picture(
        target,
        adata,
        keys,
        colors,
        layer=layer,
        values=values,
        dimensions=dimensions,
        links=links,
        split=split,
        names=names,
    )


def _reader_of_names(
    file: Location, rows: np.ndarray | None
) -> Callable[[np.ndarray], Sequence[str]]:
    def read(cells: np.ndarray) -> Sequence[str]:
        in_file = cells if rows is None else rows[cells]
        rising, order = np.unique(in_file, return_inverse=True)
        return read_cell_names(file, rising)[order]

    return read
