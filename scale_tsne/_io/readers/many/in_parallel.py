"""Reads the files of a study, as many at a time as threads and memory allow, and stacks them."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate, pairwise, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from anndata.utils import make_index_unique

from scale_tsne._engine.matrix.containers import is_dask, is_table, unwrap
from scale_tsne._engine.matrix.finite import not_finite
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._engine.runtime.estimate import PROCESS
from scale_tsne._engine.runtime.memory import budget
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.scratch import Scratch, scratch_parent, working_folder
from scale_tsne._errors import InputError
from scale_tsne._io.readers.columns import categories
from scale_tsne._io.readers.formats import (
    Input,
    Part,
    check_input,
    memory_to_read,
    read_file,
    recorded,
)
from scale_tsne._io.readers.notes import Report, listed
from scale_tsne._options.reading import ReadOptions
from scale_tsne._study.anndata.objects import assemble, quietly
from scale_tsne._study.anndata.parts import layer_keys

from .joining import Listing, feature_keys, holds_counts, match_features
from .matrices import on_disk, stack
from .patterns import sample_names
from .sheet import add_samples, name_aggregated, read_sheet, spellings
from .tables import stack_cells

# Each file's were made in a space of its own, so they must not pass for the study's.
_OWN_SPACE = re.compile(r"(x_)?(pca|tsne|umap).*", re.I)


class _Sample(NamedTuple):
    """What is kept of a file while the others are read."""

    obs: pd.DataFrame
    features: Listing
    raw: Listing | None
    matrices: dict[str, StoredMatrix]
    """Under "X", "raw", "layers/NAME" and "obsm/NAME"."""
    uns: dict[str, object]


def read_study(paths: Sequence[Path], options: ReadOptions, scratch: Path | None, run: Run | None) -> Input:
    for path in paths:
        check_input(path, options)
    names, report, reports = sample_names(paths), Report(), [Report()]
    known = spellings(paths, names)
    if len(paths) == 1:
        adata = read_file(paths[0], options, reports[0])
        if options.samples and "sample" not in adata.obs:
            name_aggregated(adata, options.samples, options, report)
        sizes, own = [adata.n_obs], adata.obs.get("sample")  # a file that was merged before has its own samples
        samples = pd.Categorical(names * adata.n_obs) if own is None else categories(own).array
        sheet = read_sheet(options, known if own is None else {name: name for name in samples.categories}, report)
    else:
        sheet, folder = read_sheet(options, known, report), working_folder(scratch_parent(scratch))
        try:
            files = _open_all(paths, options, folder, run or Run())
            with quietly():
                adata = _join(files, names, options.join, report)
        except BaseException:
            folder.remove()
            raise
        sizes, reports = [len(file.obs) for file in files], [file.features.report for file in files]
        samples = pd.Categorical.from_codes(np.repeat(np.arange(len(names)), sizes), pd.Index(names, object))
    add_samples(adata.obs, samples, sheet, report)
    rows = [range(*span) for span in pairwise([0, *accumulate(sizes)])]
    parts = tuple(Part(*part).tied_to(adata) for part in zip(paths, names, rows, strict=True))
    files_read = f"{len(paths):,} files" if len(paths) > 1 else paths[0]
    head = f"Read {files_read}: {adata.n_obs:,} cells, {adata.n_vars:,} features"
    counted = listed([f"{name} ({size:,})" for name, size in zip(names, sizes, strict=True)])
    of_the_first = [f"{paths[0]}: {note}" for note in reports[0].notes]
    decisions = (*_once_each(paths, reports), *dict.fromkeys(report.decisions))
    notes = (head, f"Samples: {counted}", *of_the_first, *report.notes, *decisions)
    return recorded(Input(adata, False, notes, parts, decisions), options)


def _open_all(paths: Sequence[Path], options: ReadOptions, folder: Scratch, run: Run) -> list[_Sample]:
    largest = np.cumsum(sorted(map(memory_to_read, paths), reverse=True)[: run.threads])
    samples: list[_Sample] = []
    # Filters of warnings are global. This block outlasts the threads, and so puts right whatever they leave.
    with quietly(), ThreadPoolExecutor(max(int((largest <= budget(run) - PROCESS).sum()), 1)) as pool:
        for sample in pool.map(_put_aside, paths, repeat(options), repeat(folder)):
            samples.append(sample)
            if sample.features.var.equals(samples[0].features.var):  # a hundred equal tables are one
                sample.features.var = samples[0].features.var
            feature_keys([samples[0].features, sample.features], options.join)  # to refuse it early
    return samples


def _put_aside(path: Path, options: ReadOptions, folder: Scratch) -> _Sample:
    if not (adata := read_file(path, options, report := Report(), on_disk=True)).n_obs:
        raise InputError(f"{path} holds no cells. Leave it out.")
    found = {"X": adata.X, "raw": None if adata.raw is None else adata.raw.X}
    found |= {f"layers/{key}": adata.layers[key] for key in layer_keys(adata)}
    found |= {f"obsm/{key}": value for key, value in adata.obsm.items()}
    loaded = adata.X is not None and not is_dask(adata.X)
    if loaded and (error := not_finite(adata.X.tocsr() if sp.issparse(adata.X) else adata.X, str(path))):
        raise error
    matrices = {key: on_disk(value, folder) for key, value in found.items() if _is_matrix(value)}
    raw = Listing(path, _unique(adata.raw.var), matrices["raw"], report) if "raw" in matrices else None
    uns = {key: value for key, value in adata.uns.items() if key in ("arcsinh", "compensation")}
    return _Sample(adata.obs, Listing(path, _unique(adata.var), matrices.get("X"), report), raw, matrices, uns)


def _unique(var: pd.DataFrame) -> pd.DataFrame:
    return var.set_axis(make_index_unique(var.index.astype(object)))


def _is_matrix(value: object) -> bool:
    if value is None:
        return False
    matrix = unwrap(value)
    dtypes = matrix.dtypes if is_table(matrix) else [matrix.dtype]
    return len(matrix.shape) == 2 and all(dtype.kind in "biuf" for dtype in dtypes)


def _join(samples: Sequence[_Sample], names: Sequence[str], join: str | None, report: Report) -> AnnData:
    files = [sample.features for sample in samples]
    if 0 < len(lacking := [file.path for file in files if file.matrix is None]) < len(files):
        raise InputError(f"{lacking[0]} has no X of numbers, unlike the other files. Leave it out.")
    var, columns = match_features(files, join, report)
    if "cofactor" in files[0].var and "cofactor" not in var:
        raise InputError("`cofactor` gives a marker different values in different files. Name them: CD3=150,CD4=500.")
    slots: dict[str, dict[str, object]] = {"layers": {}, "obsm": {}}
    matrix, left_out, filled = None, [], min(kept.min(initial=0) for kept in columns) < 0
    for key in dict.fromkeys(key for sample in samples for key in sample.matrices):
        parts = [part for sample in samples if (part := sample.matrices.get(key))]
        slot, _, name = key.partition("/")
        if len(parts) < len(samples) or (slot == "obsm" and len({part.shape[1] for part in parts}) > 1):
            left_out.append(key)
        elif slot == "obsm":
            if _OWN_SPACE.fullmatch(name):
                name += "_per_file"
                report.notes.append(f"Each file's own {key} is kept as obsm[{name!r}]: files need not share its axes")
            slots[slot][name] = stack(parts)
        elif not _same_scale(parts, files, must=slot == "X"):
            left_out.append(key)
        elif slot == "X":
            matrix = stack(parts, columns)
        elif slot == "raw":
            raw_var, raw_columns = match_features([sample.raw for sample in samples if sample.raw], join, report)
            slots["raw"] = {"X": stack(parts, raw_columns), "var": raw_var}
        elif filled and not replace(files[0], matrix=parts[0]).absent_is_zero:
            left_out.append(key)
        else:
            slots[slot][name] = stack(parts, columns)
    if left_out:
        report.decisions.append(f"Left out, since the files differ in it: {listed(left_out)}")
    uns = {key: value for sample in reversed(samples) for key, value in sample.uns.items()}
    uns |= {"arcsinh": {"cofactor": var["cofactor"].to_numpy()}} if "cofactor" in var else {}
    return assemble(matrix, stack_cells([sample.obs for sample in samples], names, report), var, uns=uns, **slots)


def _same_scale(parts: Sequence[StoredMatrix], files: Sequence[Listing], must: bool) -> bool:
    """A normalised file among raw ones would make an island of its own."""
    kinds = {
        holds_counts(part): file.path for part, file in zip(parts, files, strict=True) if not file.report.intensities
    }
    if must and len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} holds counts and {kinds[False]} does not. "
            "Pass raw counts for all files, or files that were all normalised alike."
        )
    return len(kinds) < 2


def _once_each(paths: Sequence[Path], reports: Sequence[Report]) -> list[str]:
    """What was decided for a hundred files is told once."""
    files: dict[str, list[str]] = {}
    for path, report in zip(paths, reports, strict=True):
        for line in report.decisions:
            files.setdefault(line, []).append(str(path))
    return [line if len(names) == len(paths) else f"{listed(names, 3)}: {line}" for line, names in files.items()]
