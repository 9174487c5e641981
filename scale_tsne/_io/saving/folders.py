"""Copies a zarr store file by file, on the workers if they see both folders."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from threading import Event as Flag

from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.runtime.run import Run

_FILES_A_TASK = 64


def copy_files(source: Path, target: Path, run: Run) -> None:
    """shutil.copytree, less the permissions: a copy of a read-only store must be writable."""
    files = list(_make_folders(source, target))
    lots = [files[first : first + _FILES_A_TASK] for first in range(0, len(files), _FILES_A_TASK)]
    if run.client is not None:
        run = replace(run, stop=Flag())  # a request to stop is met by ending the save
        tasks = [task("copy-files", _copy_if_seen, files=lot) for lot in lots]
        were_seen = Executor(run, "saving").compute(tasks, span=None)
        lots = [lot for lot, was_seen in zip(lots, were_seen, strict=True) if not was_seen]
    for lot in lots:
        _copy(lot)


def _make_folders(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """Gives each file, and the place for its copy."""
    target.mkdir()
    for path in source.iterdir():
        if path.is_dir():
            yield from _make_folders(path, target / path.name)
        else:
            yield path, target / path.name


def _copy_if_seen(files: list[tuple[Path, Path]]) -> bool:
    are_seen = all(file.exists() and copy.parent.exists() for file, copy in files)
    if are_seen:
        _copy(files)
    return are_seen


def _copy(files: list[tuple[Path, Path]]) -> None:
    for file, copy in files:
        shutil.copyfile(file, copy)
