"""A study as FCS: on the events of the files that it was read from, or else as its own values."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from scale_tsne._errors import InputError
from scale_tsne._io.readers import Part
from scale_tsne._io.readers.event_checksums import CHECKSUM, EVENT
from scale_tsne._options.reading import ReadOptions
from scale_tsne._study.records.fields import in_memory
from scale_tsne._study.study import Study

from .fcs import NOT_IN_OBJECT, REREAD, check_fcs_output, save_fcs
from .fcs_values import check_values, save_values
from .table import Column
from .targets import resolved


def check_study(target: Path, study: Study, *, as_folder: bool) -> str:
    """Refuse what `save_study` would. Gives a line on where the channels will come from."""
    target = resolved(target)
    if _has_its_tubes(study):
        parts, _ = _tubes_and_rows(study)
        check_fcs_output(target, parts, _read_options(study), as_folder=as_folder)
        return "The FCS channels are those of the files that the study was read from"
    line = check_values(target, study, as_folder=as_folder)
    if gone := [tube for tube in _tubes(study) if not tube.exists()]:
        return f"{line}, since {gone[0]} is no longer there"
    return line


def save_study(
    target: Path,
    study: Study,
    maps: Mapping[str, np.ndarray],
    columns: Mapping[str, Column],
    *,
    as_folder: bool,
) -> list[Path]:
    """The study may have lost or reordered cells since it was read."""
    target = resolved(target)
    if not _has_its_tubes(study):
        return save_values(target, study, maps, columns, as_folder=as_folder)
    parts, rows = _tubes_and_rows(study)
    cell_of_event = np.full(parts[-1].rows.stop, -1)
    cell_of_event[rows] = np.arange(len(rows))

    def of_events(values: Column) -> Column:
        return pd.api.extensions.take(values, cell_of_event, allow_fill=True)

    event_maps = {key: np.asarray(of_events(places)) for key, places in maps.items()}
    event_columns = {name: of_events(column) for name, column in columns.items()}
    options = _read_options(study)
    return save_fcs(target, parts, options, event_maps, event_columns, as_folder=as_folder)


def _inputs(study: Study, key: str) -> list:
    """A field of the record of what was read."""
    record = in_memory(study.uns.get("inputs"))
    return np.ravel(record.get(key, ())).tolist() if isinstance(record, Mapping) else []


def _tubes(study: Study) -> list[Path]:
    """Those that the study was read from, if all its inputs were FCS files."""
    paths = [Path(path) for path in _inputs(study, "path")]
    return paths if all(Part(path, "", range(0)).is_fcs for path in paths) else []


def _has_its_tubes(study: Study) -> bool:
    tubes = _tubes(study)
    knows_its_events = study.has(f"obs/{EVENT}") and study.has(f"obs/{CHECKSUM}")
    knows_its_files = tubes and _inputs(study, "sample") and _inputs(study, "n_cells")
    return bool(knows_its_events and knows_its_files) and all(tube.exists() for tube in tubes)


def _read_options(study: Study) -> ReadOptions:
    return ReadOptions(data_set=next(iter(_inputs(study, "data_set")), None))


def _tubes_and_rows(study: Study) -> tuple[list[Part], np.ndarray]:
    """The files, and each cell's row among all their events."""
    starts = np.cumsum([0, *_inputs(study, "n_cells")])
    samples = [str(sample) for sample in _inputs(study, "sample")]
    rows = _rows_of_events(study, samples, starts)
    known = _known_checksums(study, rows, starts[-1])
    spans = pairwise(starts.tolist())
    parts = [
        Part(path, sample, range(first, last), known[first:last])
        for path, sample, (first, last) in zip(_tubes(study), samples, spans, strict=True)
    ]
    return parts, rows


def _rows_of_events(study: Study, samples: list[str], starts: np.ndarray) -> np.ndarray:
    """Each cell's row among the events of all tubes."""
    tube = np.zeros(study.n_obs, int)
    if len(samples) > 1:
        named = study.column("obs", "sample") if study.has("obs/sample") else [None]
        tube = pd.Index(samples).get_indexer(named)
    if (tube < 0).any():
        raise InputError(
            "obs['sample'] does not name the files that were read. Put new names in another column."
        )
    events = _as_numbers(study.column("obs", EVENT))
    tube_sizes = np.diff(starts)
    is_an_event = (events >= 0) & (events < tube_sizes[tube]) & (events % 1 == 0)
    if is_an_event.all():
        rows = starts[tube] + events.astype(np.int64)
        most_cells_of_an_event = np.bincount(rows).max(initial=0)
        if most_cells_of_an_event <= 1:
            return rows
    raise InputError(
        f"obs[{EVENT!r}] does not give each cell an event of its own in the files that were read. "
        f"{REREAD}"
    )


def _known_checksums(study: Study, rows: np.ndarray, n_events: int) -> np.ndarray:
    """For each event. NaN, which matches nothing, stands for a cell's that cannot be true."""
    of_cells = _as_numbers(study.column("obs", CHECKSUM))
    known = np.full(n_events, NOT_IN_OBJECT, float)
    known[rows] = np.where(of_cells == NOT_IN_OBJECT, np.nan, of_cells)
    return known


def _as_numbers(column: pd.Series) -> np.ndarray:
    return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
