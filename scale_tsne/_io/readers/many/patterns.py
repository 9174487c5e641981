"""From patterns to paths, and from paths to the names of samples."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from scale_tsne._engine.storage.paths import AnyPath, Location, located
from scale_tsne._engine.storage.urls import Url, without_secrets
from scale_tsne._errors import InputError
from scale_tsne._io.readers.formats import stem
from scale_tsne._io.readers.matrix_files import multi_samples

# What pipelines call their own files and folders, whatever the sample.
_STANDARD = re.compile(
    r"(^|[-_.])((sample_)?(filtered|raw)_(feature|gene|peak)_bc_matri(x|ces)(_h5)?"
    r"|(cell_feature_|count_)?matrix)$"
    r"|^(outs|per_sample_outs|count|filtered|raw|DGE_(un)?filtered|Solo\.out|Gene(Full)?"
    r"|sample_feature_bc_matrix|af_quant|alevin|quants_mat|counts_(un)?filtered|cells_x_genes)$"
)


def find_inputs(paths: AnyPath | Iterable[AnyPath | Location]) -> tuple[Location, ...]:
    """Absolute paths, in the given order.

    Patterns and `cellranger multi` give theirs as s1, s2, s10.
    """
    if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable):
        paths = [paths]
    by_real_path: dict[str, Location] = {}
    for entry in paths:
        for path in _expand(entry):
            real = str(path) if isinstance(path, Url) else os.path.realpath(path)
            if real in by_real_path:
                raise InputError(
                    f"{path} is given twice (also as {by_real_path[real]}). Name each input once."
                )
            by_real_path[real] = path
    if not by_real_path:
        raise InputError("There is no input: the list of paths is empty.")
    return tuple(by_real_path.values())


def _expand(entry: object) -> list[Location]:
    """The inputs that one path or pattern stands for."""
    from natsort import natsorted

    if isinstance(entry, Url):
        return [entry]
    if not isinstance(entry, str | os.PathLike) or not os.fspath(entry):
        shown = without_secrets(repr(entry))[:60]
        raise InputError(f"{shown} is no path. Pass a path, a pattern, or a list of them.")
    text = os.fspath(entry)
    whole = located(text)
    if isinstance(whole, Url):
        return [whole]
    matches = [whole]
    if re.search(r"[*?[]", text) and not os.path.lexists(whole):
        matches = natsorted(_matches(whole, only_folders=text.endswith(("/", os.sep))), key=str)
    if not matches:
        raise InputError(
            f"{text} does not exist, and matches no file as a pattern. Check the path."
        )
    inputs: list[Location] = []
    for path in matches:
        samples = natsorted(multi_samples(path), key=str)
        inputs += samples or [path]
    return inputs


def _matches(pattern: Path, *, only_folders: bool) -> list[Path]:
    """The folders that exist are no pattern, though one may be named "run [2]"."""
    folder = next(filter(os.path.isdir, pattern.parents))
    escaped = Path(glob.escape(str(folder))) / pattern.relative_to(folder)
    ending = os.sep if only_folders else ""
    return list(map(Path, glob.glob(f"{escaped}{ending}", recursive=True)))  # noqa: PTH207


def sample_names(paths: Sequence[Location]) -> list[str]:
    """The file's name, or where those are all alike, the nearest folder's that differs.

    As many folders' names are put before it as it takes to tell the samples apart.
    """
    parts_of = [_telling_parts(path) for path in paths]
    while _share_last_part(parts_of):
        parts_of = [parts[:-1] for parts in parts_of]
    for depth in range(1, max(map(len, parts_of)) + 1):
        names = ["_".join(parts[-depth:]) for parts in parts_of]
        if len(set(names)) == len(names):
            return names
    same = [path for path, name in zip(paths, names, strict=True) if names.count(name) > 1]
    raise InputError(
        f"{same[0]} and {same[1]} seem to hold the same sample. Pass only one, or rename one."
    )


def _telling_parts(path: Location) -> list[str]:
    """The names of its folders and its own, without what pipelines call theirs."""
    # Links are not resolved, and so keep the names that the user gave them.
    path = located(path)
    folders = path.parts[1:-1]
    parts = [_STANDARD.sub("", part) for part in (*folders, stem(path))]
    return list(filter(None, parts)) or [stem(path)]


def _share_last_part(parts_of: list[list[str]]) -> bool:
    """Whether there are several that all end alike, and have more parts to go by."""
    last = parts_of[0][-1]
    return len(parts_of) > 1 and all(len(parts) > 1 and parts[-1] == last for parts in parts_of)
