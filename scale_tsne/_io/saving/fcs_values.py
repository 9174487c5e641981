"""FCS files of the values that a study holds, for cells that have no FCS files of their own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.containers import (
    Matrix,
    as_dense,
    is_sparse,
    is_stored_by_columns,
    load,
    take_rows,
)
from scale_tsne._engine.matrix.scanning import read_columns
from scale_tsne._engine.storage.replacing import replacing
from scale_tsne._errors import InputError
from scale_tsne._io.readers.fcs import ADDED_CHANNELS
from scale_tsne._io.readers.fcs_segments import open_keywords
from scale_tsne._io.readers.formats import explained, format_of
from scale_tsne._io.readers.notes import ReadingNotes
from scale_tsne._study.anndata.parts import matrix_x
from scale_tsne._study.features.feature_types import ANTIBODY
from scale_tsne._study.features.gene_names import genes_of
from scale_tsne._study.features.matrix import feature_matrix
from scale_tsne._study.features.places import markers_in_obs
from scale_tsne._study.fingerprints import groups_of
from scale_tsne._study.study import Study

from .fcs import check_outputs, files_of_samples
from .fcs_channels import (
    SAMPLE_CHANNEL,
    Limits,
    added_channels,
    limits_of,
    sample_keyword,
    with_channels,
)
from .fcs_format import write_fcs
from .table import Column
from .targets import check_room

MOST_FEATURES = 500  # more are no panel, and would make a dense table of all genes
_VALUES_AT_ONCE = 2**22
_BYTES_A_VALUE = 4


@dataclass(frozen=True)
class _Panel:
    """The features that become channels."""

    names: list[str]
    matrix: Matrix
    columns: np.ndarray

    def blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of these rows at a time, with their values."""
        height = max(_VALUES_AT_ONCE // max(self.matrix.shape[1], 1), 1)
        for first in range(0, len(rows), height):
            some = rows[first : first + height]
            yield some, as_dense(load(take_rows(self.matrix, some))[:, self.columns])


def _panel_of(study: Study) -> _Panel:
    """All of a narrow X, and of a wide one only the antibodies."""
    nothing = _Panel([], np.empty((study.n_obs, 0), np.float32), np.arange(0))
    if matrix_x(study.adata) is None:
        return nothing
    features = feature_matrix(study, None)
    columns = np.arange(len(features.var))
    if len(columns) > MOST_FEATURES:
        columns = np.flatnonzero(features.types == ANTIBODY)
    if not 0 < len(columns) <= MOST_FEATURES:
        return nothing
    names = genes_of(features.var).labels[columns]
    return _Panel(list(map(str, names)), features.matrix, columns)


def _by_rows(panel: _Panel) -> _Panel:
    """A matrix that lies by columns would be read whole for each block of rows."""
    matrix = panel.matrix
    if is_stored_by_columns(matrix):
        values = read_columns(matrix, panel.columns).T
        return _Panel(panel.names, values, np.arange(len(panel.names)))
    return _Panel(panel.names, matrix.tocsr(), panel.columns) if is_sparse(matrix) else panel


def check_values(target: Path, study: Study, *, as_folder: bool) -> str:
    """Refuse what `save_values` would. Gives a line on the channels that it will write."""
    paths = list(_plan(target, study, as_folder))
    panel = _panel_of(study)
    nearest_folder = next(folder for folder in paths[0].parents if folder.exists())
    check_room(nearest_folder / target.name, _BYTES_A_VALUE * study.n_obs * len(panel.names))
    n_features = study.adata.n_vars
    if panel.names and len(panel.names) == n_features:
        return f"The FCS channels are the {n_features:,} features, with the values that X holds"
    antibodies = f", and the {len(panel.names):,} antibodies as X holds them" if panel.names else ""
    line = f"The FCS channels are the map and the labels{antibodies}"
    is_wide = n_features > MOST_FEATURES
    return f"{line}; {n_features:,} features are too many for channels" if is_wide else line


def save_values(
    target: Path,
    study: Study,
    maps: Mapping[str, np.ndarray],
    columns: Mapping[str, Column],
    *,
    as_folder: bool,
) -> list[Path]:
    """All cells in one file, or each sample in its own."""
    plan = _plan(target, study, as_folder)
    panel = _by_rows(_panel_of(study))
    markers = {name: study.column("obs", name).to_numpy() for name in markers_in_obs(study)}
    added = added_channels(maps, {name: columns[name] for name in columns if name not in markers})
    samples = _samples(study)
    numbers = np.where(samples.codes < 0, np.nan, samples.codes + 1.0).astype(np.float32)
    beside = [*markers.values(), *added.values.values(), numbers]

    limits, fits_float32 = _survey(panel, study.n_obs)
    keywords = {"$PAR": "0"}
    for name, own in [*zip(panel.names, limits, strict=True), *_limits(markers)]:
        keywords = with_channels(keywords, {name: own}, are_measured=True)
    of_samples = {SAMPLE_CHANNEL: (0, len(samples.categories) + 1)}
    keywords = with_channels(with_channels(keywords, added.limits), of_samples) | added.legend
    for number, name in enumerate(samples.categories, start=1):
        keywords[sample_keyword(number)] = str(name)

    dtype = np.dtype(np.float32 if fits_float32 else np.float64)
    for path, rows in plan.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        shape = len(rows), len(panel.names) + len(beside)
        blocks = _event_blocks(panel, beside, rows)
        with replacing(path) as staged:
            write_fcs(staged, keywords | {"$FIL": path.name}, shape, dtype, blocks)
    return list(plan)


def _limits(columns: Mapping[str, np.ndarray]) -> list[tuple[str, Limits]]:
    return [(name, limits_of(values)) for name, values in columns.items()]


def _survey(panel: _Panel, n_cells: int) -> tuple[list[Limits], bool]:
    """The keywords come before the events, and need each channel's limits and the type."""
    lowest, highest = np.zeros((2, len(panel.names)))
    fits_float32 = True
    for _, block in panel.blocks(np.arange(n_cells)):
        finite = np.where(np.isfinite(block), block, 0)
        lowest = np.minimum(lowest, finite.min(axis=0))
        highest = np.maximum(highest, finite.max(axis=0))
        fits_float32 &= np.array_equal(finite.astype(np.float32), finite)
    return list(zip(lowest, highest, strict=True)), fits_float32


def _event_blocks(
    panel: _Panel, beside: list[np.ndarray], rows: np.ndarray
) -> Iterator[np.ndarray]:
    for some, block in panel.blocks(rows):
        yield np.column_stack([block, *(values[some] for values in beside)])


def _samples(study: Study) -> pd.Categorical:
    if study.has("obs/sample"):
        return groups_of(study.column("obs", "sample"))
    return pd.Categorical.from_codes(np.zeros(study.n_obs, np.int8), pd.Index(["cells"]))


def _plan(target: Path, study: Study, as_folder: bool) -> dict[Path, np.ndarray]:
    """The rows of each file to write."""
    plan = {target: np.arange(study.n_obs)}
    if as_folder:
        samples = _samples(study)
        if not study.has("obs/sample") or samples.isna().any():
            raise InputError(
                "A folder gets an FCS file for each sample, and obs['sample'] does not name each "
                "cell's. Name one file that ends in .fcs."
            )
        paths = files_of_samples(target, list(map(str, samples.categories)))
        by_sample = np.argsort(samples.codes, kind="stable")
        ends = np.cumsum(np.bincount(samples.codes))
        plan = dict(zip(paths, np.split(by_sample, ends[:-1]), strict=True))
    check_outputs(list(plan), (), as_folder)
    if original := next(filter(_is_an_original, plan), None):
        raise InputError(
            f"{original} is an FCS file that we did not write, and would be replaced. "
            "Choose another output."
        )
    return plan


def _is_an_original(path: Path) -> bool:
    """The study's own tubes may have been moved here, and they hold what the study does not."""
    try:
        with explained(path, format_of(path)):
            data, _ = open_keywords(path, 1, ReadingNotes())
    except InputError:  # it is missing, or no FCS file
        return False
    return ADDED_CHANNELS not in data.keywords
