"""Named sets of arrays in a folder.

They are atomic, versioned, free of pickle, and tied to their data and options.
"""

import hashlib
import json
import re
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from scale_tsne._errors import InputError, warn

from .migrations import RETIRED_CHECKPOINTS
from .paths import AnyPath, local_path
from .replacing import replacing
from .shelf import write_arrays

FORMAT_VERSION = 1
_OUR_NAMES = re.compile(r"pcs|(p|descent|search|graph|correction|counts)(-[0-9a-f]{8})+")
_HEADER = ("format_version", "origin")  # what every checkpoint holds beside its own arrays
_REMEDY = "Choose another checkpoint folder, or delete this one to start anew."
# What each stage's checkpoints hold, the latest stage first.
_CONTENTS = {
    "descent": "the map so far",
    "p": "the affinities",
    "search": "part of the search",
    "graph": "the search for the graph",
    "correction": "the correction",
    "pcs": "the PCs",
    "counts": "part of the PCs",
}


def digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:32]


def furthest_work(names: Iterable[str]) -> str:
    """What the latest stage among these checkpoints holds, in a few words."""
    stages = {_stage_of(name) for name in names}
    for stage, words in _CONTENTS.items():
        if stage in stages:
            return words
    return ""


def _stage_of(name: str) -> str:
    return name.partition("-")[0]


def _is_checkpoint(path: Path) -> bool:
    if not (_OUR_NAMES.fullmatch(path.stem) or path.stem in RETIRED_CHECKPOINTS):
        return False
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return {f"{key}.npy" for key in _HEADER} <= set(archive.namelist())
    return False


def _check_header(
    path: Path, saved: Mapping[str, np.ndarray], origin: Mapping[str, object]
) -> None:
    if saved["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer scale_tsne. Upgrade to continue from it.")
    then = json.loads(str(saved["origin"]))
    now = json.loads(json.dumps(origin))  # in which tuples have become lists, too
    changed = sorted(key for key in then | now if then.get(key) != now.get(key))
    if changed:
        raise InputError(f"{path} comes from a run with other {', '.join(changed)}. {_REMEDY}")


class Checkpoint:
    """Without a folder it holds nothing and saves nothing."""

    def __init__(self, folder: AnyPath | None = None, interval: float = 60.0) -> None:
        self.folder = None if folder is None else local_path(folder).absolute()
        self.interval = interval  # least seconds between two saves of the descent
        self.used: set[str] = set()  # what this run saved or loaded; others may share the folder
        self.inherited: set[str] = set()  # what it loaded of an earlier run's work
        if self.folder is not None:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=self.folder).close()
            except OSError as error:
                raise InputError(
                    f"Cannot write checkpoints in {self.folder} ({error.strerror}). "
                    "Choose another folder."
                ) from None

    @property
    def kept(self) -> str:
        """The furthest work that is saved, in a few words; empty if there is none."""
        names = {path.stem for path in self._files()}
        if self.used:
            names &= self.used
        return furthest_work(names)

    def discard(self, stage: str) -> None:
        """Delete a stage's pieces, once what they add up to is saved."""
        for path in self._files():
            if path.stem.startswith(f"{stage}-"):
                path.unlink()

    def remove(self) -> None:
        """Delete the checkpoints and nothing else. The folder goes too, if that leaves it empty."""
        for path in self._files():
            path.unlink()
        if self.folder is not None:
            with suppress(OSError):
                self.folder.rmdir()

    def _files(self) -> list[Path]:
        if self.folder is None:
            return []
        return [path for path in self.folder.glob("*.npz") if _is_checkpoint(path)]

    def has(self, name: str) -> bool:
        return self.folder is not None and (self.folder / f"{name}.npz").exists()

    def origin(self, *stages: str) -> dict | None:
        """What the saved work of these stages depends on, if there is any."""
        for path in self._files():
            if _stage_of(path.stem) in stages:
                # Damage is left for `load` to name.
                with suppress(zipfile.BadZipFile, ValueError), np.load(path) as saved:
                    return json.loads(str(saved["origin"]))
        return None

    def load(self, name: str, origin: Mapping[str, object]) -> dict[str, np.ndarray] | None:
        """The saved arrays, if any. `origin` holds, as JSON values, all that they depend on."""
        if self.folder is None or not self.has(name):
            return None
        path = self.folder / f"{name}.npz"
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                _check_header(path, saved, origin)
                if name not in self.used:
                    self.inherited.add(name)
                self.used.add(name)
                return {key: saved[key] for key in saved.files if key not in _HEADER}
        except InputError:
            raise
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise InputError(
                f"{path} is damaged or is no checkpoint ({error}). {_REMEDY}"
            ) from None

    def save(
        self, name: str, origin: Mapping[str, object], arrays: Mapping[str, ArrayLike]
    ) -> None:
        if self.folder is None:
            return
        origin_text = json.dumps(origin)
        contents = {"format_version": FORMAT_VERSION, "origin": origin_text, **arrays}
        try:
            with replacing(self.folder / f"{name}.npz") as staged, staged.open("wb") as file:
                write_arrays(file, contents)
            self.used.add(name)
        except OSError as error:  # a full disk must not cost the work that is still in memory
            warn(
                f"Could not save a checkpoint in {self.folder} ({error.strerror}). "
                "The run goes on without it."
            )
