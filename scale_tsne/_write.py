"""`scale_tsne.write`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData

from scale_tsne._engine.matrix.containers import is_dask, load, sources_of
from scale_tsne._engine.runtime.run import start_run
from scale_tsne._engine.storage.paths import check_is_local
from scale_tsne._engine.storage.replacing import only_writer
from scale_tsne._errors import InputError, say
from scale_tsne._io.lazy import open_lazily
from scale_tsne._io.saving.elements import named_values
from scale_tsne._io.saving.table import Column, save_csv
from scale_tsne._io.saving.targets import check_writable, resolved
from scale_tsne._io.saving.whole import write_whole
from scale_tsne._study.anndata.objects import assemble
from scale_tsne._study.labels import label_columns, score_columns
from scale_tsne._study.maps import is_map
from scale_tsne._study.study import Study


def write(path: str | os.PathLike[str], adata: AnnData, *, obs: str | Sequence[str] = ()) -> None:
    """Save an AnnData, whole or not at all.

    Matrices that lie on disk are copied block by block, and never loaded. The file is written
    beside its place, and then takes that place in one step. It may be the very file that `adata`
    reads its matrices from; they are then read from the new one.

    Args:
        path: Its ending chooses the format. `.h5ad` and `.zarr` hold the whole object. `.csv` holds
            the cells' names, the t-SNE maps and the labels that this package made. For cells that
            `read` took from FCS files, `.fcs` holds those files' events with these as new channels,
            and a text that ends in `/` names a folder for one such file per tube. Other cells get
            the values of `X` as channels, or of over 500 features only the antibodies.
        adata: The object. Its values do not change.
        obs: More columns of `obs` for a `.csv` or an `.fcs`, such as `"condition"`.

    Raises:
        ValueError: The path cannot be written, or a value cannot be stored. No file has changed.
        OSError: The write failed, as on a full disk. No file has changed.

    Examples:
        >>> scale_tsne.write("study.h5ad", adata)
    """
    if not isinstance(adata, AnnData):
        raise TypeError(f"write takes a path and then an AnnData, not {type(adata).__name__}.")
    check_is_local(path)
    ending = Path(path).suffix.lower()
    as_folder = os.fspath(path).endswith(("/", os.sep)) and ending != ".zarr"
    asked = [obs] if isinstance(obs, str) else list(obs)
    if as_folder or ending == ".fcs":
        _write_fcs(adata, resolved(path), asked, as_folder)
        return
    if ending not in (".h5ad", ".zarr", ".csv"):
        raise InputError(f"Cannot write {path}: its name should end in .h5ad, .zarr, .csv or .fcs.")
    check_writable(path)
    target = resolved(path)
    if ending == ".csv":
        study = Study(adata)
        labels, scores = label_columns(study, asked), score_columns(study, asked)
        save_csv(target, lambda: adata.obs_names, _maps(adata), labels, scores)
    else:
        _write_object(adata, target)


def _maps(adata: AnnData) -> dict[str, np.ndarray]:
    keys = [key for key in adata.obsm if is_map(adata, key)]
    if not keys:
        raise InputError(
            "There is no t-SNE map in obsm, and this format is for maps. "
            "Run tl.tsne first, or save as .h5ad."
        )
    return {key: np.asarray(load(adata.obsm[key])) for key in keys}


def _write_fcs(adata: AnnData, target: Path, asked: list[str], as_folder: bool) -> None:
    from scale_tsne._io.saving.fcs_study import check_study, save_study

    study = Study(adata)
    maps = _maps(adata)
    columns: dict[str, Column] = {**label_columns(study, asked), **score_columns(study, asked)}
    say(check_study(target, study, as_folder=as_folder))
    save_study(target, study, maps, columns, as_folder=as_folder)


def _write_object(adata: AnnData, target: Path) -> None:
    run = start_run(None, None)
    with only_writer(target):
        if adata.is_view or not target.exists():
            write_whole(adata, target, run)
            return
        if adata.filename is not None and resolved(adata.filename) == target:
            # Windows replaces no file that is open, and anndata opens a closed one again by itself.
            write_whole(adata, target, run, before_rename=adata.file.close)
        else:
            write_whole(adata, target, run)
        _read_from_new_file(adata, target)


def _read_from_new_file(adata: AnnData, target: Path) -> None:
    """The object's lazy matrices name rows of the old file, which may be other cells in the new."""
    stale = [(slot, key) for slot, key, matrix in _matrices(adata) if _may_read(matrix, target)]
    if not stale:
        return
    saved = open_lazily(target, [])
    for slot, key in stale:
        if slot == "raw":
            raw = saved.raw
            adata.raw = assemble(raw.X, adata.obs[[]], raw.var, varm=dict(raw.varm))
        elif slot == "X":
            adata.X = saved.X
        else:
            getattr(adata, slot)[key] = getattr(saved, slot)[key]


def _matrices(adata: AnnData) -> Iterator[tuple[str, str, Any]]:
    """Each with its slot and its key."""
    if not adata.isbacked:
        yield "X", "", adata.X
        if adata.raw is not None:
            yield "raw", "", adata.raw.X
    for slot in ("layers", "obsm", "varm", "obsp", "varp"):
        for key, matrix in named_values(adata, slot).items():
            yield slot, key, matrix


def _may_read(matrix: Any, file: Path) -> bool:
    if not is_dask(matrix):
        return False
    sources = sources_of(matrix)
    if not sources:  # those of another library's Dask array are not known
        return True
    return any(source.path.resolve() == file for source in sources)
