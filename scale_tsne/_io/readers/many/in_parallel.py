"""Reads the files of a study, as many at a time as threads and memory allow."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from scale_tsne._engine.matrix.containers import is_dask, is_table, unwrap
from scale_tsne._engine.matrix.finite import not_finite
from scale_tsne._engine.runtime.estimate import PROCESS
from scale_tsne._engine.runtime.memory import budget
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.paths import Location
from scale_tsne._engine.storage.scratch import Scratch, scratch_parent, working_folder
from scale_tsne._errors import InputError
from scale_tsne._io.readers.columns import categories, list_markers
from scale_tsne._io.readers.compensation import State, why_left_alone
from scale_tsne._io.readers.formats import (
    Input,
    Part,
    check_input,
    memory_to_read,
    read_file,
    recorded,
)
from scale_tsne._io.readers.notes import ReadingNotes, listed
from scale_tsne._io.readers.repeats import sparing_repeats
from scale_tsne._io.readers.spilling import call_spilling, spilling_to
from scale_tsne._io.readers.stoppable import StoppablePool, call_stoppably, show_progress
from scale_tsne._options.reading import ReadOptions
from scale_tsne._study.anndata.objects import quietly
from scale_tsne._study.anndata.parts import layer_keys
from scale_tsne._study.features.channels import MARKERS_IN_OBS
from scale_tsne._study.features.matrix import record_of_intensities
from scale_tsne._study.study import write_entries

from .feature_lists import FeatureLists
from .joining import Listing, check_related
from .matrices import kept_on_disk
from .patterns import sample_names
from .samples import Sample, contents_of
from .sheet import add_samples, name_aggregated, read_sheet, spellings
from .stacking import stack_samples
from .tubes import shared_markers_in_obs, states_of_compensation

_FOR_NAMES = 40 * 10**6  # bytes while a file is opened, however small it is


@dataclass(frozen=True)
class _Files:
    """The files of a study, and how they are read."""

    paths: Sequence[Location]
    names: list[str]
    """Of their samples."""
    options: ReadOptions
    report: ReadingNotes
    """On the study as a whole."""


@sparing_repeats()
def read_study(
    paths: Sequence[Location],
    options: ReadOptions,
    scratch: Path | None,
    run: Run,
    on_disk: bool = False,
) -> Input:
    """The files as one AnnData with obs["sample"]. Each phase ends soon after `run.stop` is set.

    `on_disk` is for a single file, as in `read_file`. Many are never held in memory.
    """
    files = call_stoppably(run, _check_and_name, paths, options)
    if len(paths) == 1 and on_disk:
        return call_spilling(run, scratch, partial(_read_only_file, files, on_disk))
    if len(paths) == 1:
        return call_stoppably(run, _read_only_file, files, on_disk)
    sheet = call_stoppably(run, _read_sheet_of, files)
    n_threads = call_stoppably(run, _files_at_a_time, paths, run)
    folder = working_folder(scratch_parent(scratch))
    try:
        samples = _read_all(files, folder, n_threads, run)
        show_progress(run, "joining", 0, 1)
        source = call_stoppably(run, _joined, files, samples, sheet)
        show_progress(run, "joining", 1, 1)
        return source
    except BaseException:
        folder.remove()
        raise


def _check_and_name(paths: Sequence[Location], options: ReadOptions) -> _Files:
    for path in paths:
        check_input(path, options)
    return _Files(paths, sample_names(paths), options, ReadingNotes())


def _read_sheet_of(files: _Files) -> pd.DataFrame | None:
    return read_sheet(files.options, spellings(files.paths, files.names), files.report)


def _read_only_file(files: _Files, on_disk: bool) -> Input:
    options = files.options
    of_the_file = ReadingNotes()
    adata = read_file(files.paths[0], options, of_the_file, on_disk=on_disk)
    if options.samples and "sample" not in adata.obs:
        name_aggregated(adata, options.samples, options, files.report)
    if "sample" in adata.obs:  # a file that was merged before has its own samples
        sample_of_cell = categories(adata.obs["sample"]).array
        known = {name: name for name in sample_of_cell.categories}
        sheet = read_sheet(options, known, files.report)
    else:
        sample_of_cell = pd.Categorical([files.names[0]] * adata.n_obs)
        sheet = _read_sheet_of(files)
    add_samples(adata, sample_of_cell, sheet, files.report)
    return _as_input(adata, files, [adata.n_obs], [of_the_file])


def _files_at_a_time(paths: Sequence[Location], run: Run) -> int:
    """As many as fit the budget even if they are the largest, and at least one."""
    largest = sorted(map(memory_to_read, paths), reverse=True)[: run.threads]
    fits = np.cumsum(np.add(largest, _FOR_NAMES)) <= budget(run) - PROCESS
    return max(int(fits.sum()), 1)


def _read_all(files: _Files, folder: Scratch, n_threads: int, run: Run) -> list[Sample]:
    samples: list[Sample] = []
    # Filters of warnings are global. This block outlasts the threads, and so puts right whatever
    # they leave.
    with quietly(), StoppablePool(ThreadPoolExecutor(n_threads), run) as pool:
        states = states_of_compensation(files.paths, files.options, pool)
        read_one = partial(
            _put_aside,
            options=files.options,
            states=states,
            folder=folder,
            lists=FeatureLists(folder),
            pool=pool,
        )
        checked = set()
        for sample in pool.map(read_one, files.paths, "files"):
            samples.append(sample)
            listing = sample.features
            if listing.feature_list not in checked:  # to refuse it early
                checked.add(listing.feature_list)
                check_related(samples[0].features, listing, files.options.join)
    return samples


def _put_aside(
    path: Location,
    options: ReadOptions,
    states: dict[Location, State],
    folder: Scratch,
    lists: FeatureLists,
    pool: StoppablePool,
) -> Sample:
    """Reads one file, and keeps its matrices on disk."""
    report = ReadingNotes()
    if state := states.get(path):
        options = options.model_copy(update={"compensate": state == "raw"})
        if state != "raw":
            report.decisions.append(why_left_alone(state))
    with spilling_to(lambda: folder, pool):
        adata = read_file(path, options, report, on_disk=True)
    _check_values(adata, path)
    found = _matrices_of(adata)
    with pool.uninterrupted():  # an exception inside one of HDF5's writes can crash the process
        matrices = {key: kept_on_disk(matrix, folder, pool.check) for key, matrix in found.items()}
    features = Listing(path, lists.add(adata.var), matrices.get("X"), report)
    raw = None
    if "raw" in matrices:
        raw = Listing(path, lists.add(adata.raw.var), matrices["raw"], report)
    kept = ("arcsinh", "compensation", MARKERS_IN_OBS)
    uns = {key: value for key, value in adata.uns.items() if key in kept}
    return Sample(adata.obs, features, raw, matrices, uns, contents_of(adata, options.values))


def _check_values(adata: AnnData, path: Location) -> None:
    """Loaded values are checked now, while a message can still name their file."""
    if not adata.n_obs:
        raise InputError(f"{path} holds no cells. Leave it out.")
    if adata.X is None or is_dask(adata.X):
        return
    values = adata.X.tocsr() if sp.issparse(adata.X) else adata.X
    if error := not_finite(values, str(path)):
        raise error


def _matrices_of(adata: AnnData) -> dict[str, object]:
    """Those of numbers, under the keys of `Sample.matrices`."""
    found = {"X": adata.X}
    if adata.raw is not None:
        found["raw"] = adata.raw.X
    found |= {f"layers/{key}": adata.layers[key] for key in layer_keys(adata)}
    found |= {f"obsm/{key}": value for key, value in adata.obsm.items()}
    return {key: value for key, value in found.items() if _is_matrix(value)}


def _is_matrix(value: object) -> bool:
    if value is None:
        return False
    matrix = unwrap(value)
    dtypes = matrix.dtypes if is_table(matrix) else [matrix.dtype]
    return len(matrix.shape) == 2 and all(dtype.kind in "biuf" for dtype in dtypes)


def _joined(files: _Files, samples: Sequence[Sample], sheet: pd.DataFrame | None) -> Input:
    markers = shared_markers_in_obs(samples, files.options)
    with quietly():
        adata = stack_samples(samples, files.names, files.options.join, files.report)
    list_markers(adata, markers)
    if all(sample.contents.kinds.get("X") == "intensities" for sample in samples):
        write_entries(adata, record_of_intensities())
    sizes = [len(sample.obs) for sample in samples]
    codes = np.repeat(np.arange(len(samples)), sizes)
    sample_of_cell = pd.Categorical.from_codes(codes, pd.Index(files.names, object))
    add_samples(adata, sample_of_cell, sheet, files.report)
    return _as_input(adata, files, sizes, [sample.features.report for sample in samples])


def _as_input(
    adata: AnnData, files: _Files, sizes: list[int], reports: list[ReadingNotes]
) -> Input:
    """`sizes` and `reports` are those of each file."""
    paths = files.paths
    spans = pairwise([0, *accumulate(sizes)])
    parts = tuple(
        Part(path, name, range(first, last)).tied_to(adata)
        for path, name, (first, last) in zip(paths, files.names, spans, strict=True)
    )
    what = f"{len(paths):,} files" if len(paths) > 1 else paths[0]
    counted = [f"{part.sample} ({len(part.rows):,})" for part in parts]
    of_the_first = [f"{paths[0]}: {note}" for note in reports[0].notes]
    decisions = (*_once_each(paths, reports), *dict.fromkeys(files.report.decisions))
    notes = (
        f"Read {what}: {adata.n_obs:,} cells, {adata.n_vars:,} features",
        f"Samples: {listed(counted)}",
        *of_the_first,
        *files.report.notes,
        *decisions,
    )
    source = Input(adata, lazy=False, notes=notes, parts=parts, decisions=decisions)
    return recorded(source, files.options)


def _once_each(paths: Sequence[Location], reports: Sequence[ReadingNotes]) -> list[str]:
    """What was decided for a hundred files is told once."""
    decided_for: dict[str, list[str]] = {}
    for path, report in zip(paths, reports, strict=True):
        for line in report.decisions:
            decided_for.setdefault(line, []).append(str(path))
    return [
        line if len(files) == len(paths) else f"{listed(files, 3)}: {line}"
        for line, files in decided_for.items()
    ]
