"""Reads the files of a study one at a time, and stacks them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from anndata.utils import make_index_unique

from ...._errors import InputError, warn
from ...._matrix.containers import corner, is_dask, is_table, unwrap
from ...._matrix.stored import StoredMatrix
from ...._matrix.values import not_finite
from ...._options.reading import ReadOptions
from ...._slots.objects import assemble
from ...._slots.parts import layer_keys
from ..columns import add_columns, categories
from ..events import CHECKSUM, EVENT
from ..formats import Format, Input, Part, check_input, read_file, recorded
from ..report import Report, listed
from .matrices import Spill, stack
from .paths import sample_names
from .sheet import read_sheet, spellings
from .tables import match_features, stack_cells

# Each file's were made in a space of its own, so they must not pass for the study's.
_OWN_SPACE = re.compile(r"(x_)?(pca|tsne|umap).*", re.I)


@dataclass(frozen=True)
class _Sample:
    """What is kept of a file while the others are read."""

    obs: pd.DataFrame
    var: pd.DataFrame
    raw_var: pd.DataFrame | None
    matrices: dict[str, StoredMatrix]
    """Under "X", "raw", "layers/NAME" and "obsm/NAME"."""
    keys: list[str]
    """Of all its matrices, also those that an earlier file lacks and that were therefore not kept."""
    uns: dict[str, object]


def read_study(paths: Sequence[Path], options: ReadOptions, scratch: Path | None = None) -> Input:
    forms = [check_input(path, options) for path in paths]
    names, report, reports = sample_names(paths), Report(), [Report() for _ in paths]
    if len(paths) == 1:
        adata = read_file(paths[0], forms[0], options, reports[0])
        sizes, own = [adata.n_obs], adata.obs.get("sample")  # a file that was merged before has its own samples
        samples = pd.Series(pd.Categorical(names * adata.n_obs)) if own is None else categories(own)
        known = spellings(paths, names) if own is None else {name: name for name in samples.cat.categories}
        sheet = read_sheet(options.samples, known, options, report) if options.samples else None
    else:
        sheet = read_sheet(options.samples, spellings(paths, names), options, report) if options.samples else None
        adata, sizes = _stack_files(paths, forms, names, options, Spill(scratch), reports, report)
        samples = pd.Series(pd.Categorical.from_codes(np.repeat(np.arange(len(names)), sizes), pd.Index(names, object)))
    columns = {"sample": samples}
    if sheet is not None:
        by_cell = sheet.reindex([*samples.cat.categories]).reset_index(drop=True).reindex(samples.cat.codes.to_numpy())
        ours = (EVENT, CHECKSUM) if CHECKSUM in adata.obs else ()
        columns |= {f"{name}_in_sheet" if name in ours else name: column for name, column in by_cell.items()}
        report.notes.append(f"From {options.samples}: {listed(list(sheet)) or 'no further columns'}")
    add_columns(adata.obs, columns, report)
    rows = [range(*span) for span in pairwise([0, *accumulate(sizes)])]
    parts = tuple(Part(*part).tied_to(adata) for part in zip(paths, names, rows, strict=True))
    for message in (*_once_each(paths, [own.warnings for own in reports]), *report.warnings):
        warn(message)
    what = f"{len(paths):,} files" if len(paths) > 1 else paths[0]
    head = f"Read {what}: {adata.n_obs:,} cells, {adata.n_vars:,} features"
    counted = listed([f"{name} ({size:,})" for name, size in zip(names, sizes, strict=True)])
    of_the_first = [f"{paths[0]}: {note}" for note in reports[0].notes]
    decisions = (*_once_each(paths, [own.decisions for own in reports]), *report.decisions)
    notes = (head, f"Samples: {counted}", *of_the_first, *report.notes, *decisions)
    return recorded(Input(adata, False, notes, parts, decisions), options)


def _stack_files(
    paths: Sequence[Path],
    forms: Sequence[Format],
    names: Sequence[str],
    options: ReadOptions,
    spill: Spill,
    reports: Sequence[Report],
    report: Report,
) -> tuple[AnnData, list[int]]:
    samples: list[_Sample] = []
    try:
        for path, form, own in zip(paths, forms, reports, strict=True):
            samples.append(_put_aside(read_file(path, form, options, own), path, spill, samples[-1:]))
            match_features([samples[0].var, samples[-1].var], [paths[0], path], Report())  # to refuse it early
        return _join(samples, paths, names, report), [len(sample.obs) for sample in samples]
    except BaseException:
        spill.discard()
        raise


def _put_aside(adata: AnnData, path: Path, spill: Spill, before: Sequence[_Sample]) -> _Sample:
    if not adata.n_obs:
        raise InputError(f"{path} holds no cells. Leave it out.")
    found = {"X": adata.X, "raw": None if adata.raw is None else adata.raw.X}
    found |= {f"layers/{key}": adata.layers[key] for key in layer_keys(adata)}
    found |= {f"obsm/{key}": value for key, value in adata.obsm.items()}
    loaded = adata.X is not None and not is_dask(adata.X)
    if loaded and (error := not_finite(adata.X.tocsr() if sp.issparse(adata.X) else adata.X, str(path))):
        raise error
    usable = {key: value for key, value in found.items() if _is_matrix(value)}
    matrices = {key: spill.on_disk(value) for key, value in usable.items() if all(key in s.matrices for s in before)}
    if before and ("X" in usable) != ("X" in before[0].matrices):
        raise InputError(f"{path} has {'an' if 'X' in usable else 'no'} X of numbers, unlike the files before it.")
    var = _unique(adata.var)
    var = next((sample.var for sample in before if sample.var.equals(var)), var)  # a hundred equal tables are one
    uns = {key: value for key, value in adata.uns.items() if key in ("arcsinh", "compensation")}
    return _Sample(adata.obs, var, _unique(adata.raw.var) if "raw" in matrices else None, matrices, list(usable), uns)


def _unique(var: pd.DataFrame) -> pd.DataFrame:
    return var.set_axis(make_index_unique(var.index.astype(object)))


def _is_matrix(value: object) -> bool:
    if value is None:
        return False
    matrix = unwrap(value)
    dtypes = matrix.dtypes if is_table(matrix) else [matrix.dtype]
    return len(matrix.shape) == 2 and all(dtype.kind in "biuf" for dtype in dtypes)


def _join(samples: Sequence[_Sample], paths: Sequence[Path], names: Sequence[str], report: Report) -> AnnData:
    var, columns = match_features([sample.var for sample in samples], paths, report)
    slots: dict[str, dict[str, object]] = {"layers": {}, "obsm": {}}
    matrix, left_out = None, []
    for key in dict.fromkeys(key for sample in samples for key in sample.keys):
        parts = [sample.matrices[key] for sample in samples if key in sample.matrices]
        slot, _, name = key.partition("/")
        if len(parts) < len(samples) or (slot == "obsm" and len({part.shape[1] for part in parts}) > 1):
            left_out.append(key)
        elif slot == "X":
            _check_same_scale(parts, paths, report)
            matrix = stack(parts, columns)
        elif slot == "raw":
            raw_var, raw_columns = match_features([sample.raw_var for sample in samples], paths, report)
            slots["raw"] = {"X": stack(parts, raw_columns), "var": raw_var}
        elif slot == "layers":
            slots[slot][name] = stack(parts, columns)
        else:
            if _OWN_SPACE.fullmatch(name):
                name += "_per_file"
                report.notes.append(f"Each file's own {key} is kept as obsm[{name!r}]: files need not share its axes")
            slots[slot][name] = stack(parts)
    if left_out:
        report.decisions.append(f"Left out, since the files differ in it: {listed(left_out)}")
    uns = samples[0].uns | ({"arcsinh": {"cofactor": var["cofactor"].to_numpy()}} if "cofactor" in var else {})
    return assemble(matrix, stack_cells([sample.obs for sample in samples], names, report), var, uns=uns, **slots)


def _check_same_scale(parts: Sequence[StoredMatrix], paths: Sequence[Path], report: Report) -> None:
    """A normalised file among raw ones would make an island of its own."""
    whole = []
    for part in parts:
        values = corner(part)
        whole.append(not ((values.data if sp.issparse(values) else values) % 1).any())
    if len(set(whole)) > 1:
        report.warnings.append(
            f"{paths[whole.index(True)]} holds whole numbers and {paths[whole.index(False)]} fractions. "
            "Check that all files hold raw counts, or all were normalised alike."
        )


def _once_each(paths: Sequence[Path], lines: Sequence[list[str]]) -> list[str]:
    """A line that a hundred files have is told once."""
    files: dict[str, list[str]] = {}
    for path, own in zip(paths, lines, strict=True):
        for line in own:
            files.setdefault(line, []).append(str(path))
    return [line if len(names) == len(paths) else f"{listed(names, 3)}: {line}" for line, names in files.items()]
