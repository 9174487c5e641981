"""From patterns to paths, and from paths to the names of samples."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from scale_tsne._engine.storage.paths import AnyPath, local_path
from scale_tsne._errors import InputError
from scale_tsne._io.readers.formats import stem
from scale_tsne._io.readers.matrix_files import multi_samples

# What pipelines call their own files and folders, whatever the sample.
_STANDARD = re.compile(
    r"(^|[-_.])((sample_)?(filtered|raw)_(feature|gene|peak)_bc_matri(x|ces)(_h5)?|(cell_feature_|count_)?matrix)$"
    r"|^(outs|per_sample_outs|count|filtered|raw|DGE_(un)?filtered|Solo\.out|Gene(Full)?|sample_feature_bc_matrix)$"
    r"|^(af_quant|alevin|quants_mat|counts_(un)?filtered|cells_x_genes)$"
)


def find_inputs(paths: AnyPath | Iterable[AnyPath]) -> tuple[Path, ...]:
    """The paths in the given order. Patterns and runs of `cellranger multi` give theirs as s1, s2, s10."""
    from natsort import natsorted

    given = [paths] if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable) else list(paths)
    found: dict[str, Path] = {}
    for entry in given:
        if not isinstance(entry, str | os.PathLike) or not os.fspath(entry):
            raise InputError(f"{entry!r:.60} is no path. Pass a path, a pattern, or a list of them.")
        text = os.fspath(local_path(entry) if os.fspath(entry).startswith("~") else entry)
        is_pattern = re.search(r"[*?[]", text) and not os.path.lexists(local_path(text))
        matches = natsorted(glob.glob(text, recursive=True)) if is_pattern else [text]  # noqa: PTH207
        if not matches:
            raise InputError(f"{text} does not exist, and matches no file as a pattern. Check the path.")
        for match in (each for path in map(Path, matches) for each in natsorted(multi_samples(path), str) or [path]):
            if (real := os.path.realpath(match)) in found:
                raise InputError(f"{match} is given twice (also as {found[real]}). Name each input once.")
            found[real] = match
    if not found:
        raise InputError("There is no input: the list of paths is empty.")
    return tuple(found.values())


def sample_names(paths: Sequence[Path]) -> list[str]:
    """The file's name, or where those are all alike, the nearest folder's that differs. As many as tell them apart."""
    names = []
    for path in paths:
        path = Path(os.path.abspath(path))  # noqa: PTH100  # links keep the names that the user gave them
        parts = [_STANDARD.sub("", part) for part in (*path.parts[1:-1], stem(path))]
        names.append([part for part in parts if part] or [stem(path)])
    while len(names) > 1 and all(len(parts) > 1 and parts[-1] == names[0][-1] for parts in names):
        names = [parts[:-1] for parts in names]
    for depth in range(1, max(map(len, names)) + 1):
        if len(set(joined := ["_".join(parts[-depth:]) for parts in names])) == len(names):
            return joined
    same = [str(path) for path, name in zip(paths, joined, strict=True) if joined.count(name) > 1]
    raise InputError(f"{same[0]} and {same[1]} seem to hold the same sample. Pass only one, or rename one.")
