"""Finds the count matrix in a run's folder, and a .mtx file's lists of cells and features."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from scale_tsne._errors import InputError

from .notes import choose, listed
from .repeats import once

_MTX = re.compile(r".*\.mtx(\.gz)?", re.I)
_H5 = re.compile(r".*matri(x|ces)(_h5)?\.h5", re.I)
_LIST = re.compile(r".*\.(tsv|csv|txt)(\.gz)?", re.I)
# The words that tell the kind of a list, best first.
_KINDS = {
    "features": ("features", "genes", "gene", "feature", "cols"),
    "barcodes": ("barcodes", "barcode", "cells", "cell", "metadata", "rows"),
}
_COMMON = {"matrix", "mtx", "count", "counts", "dge", "all", "names", "tsv", "csv", "txt", "gz"}
NAC = ("mature", "nascent", "ambiguous")  # the parts of a count in kb-python's nac workflow
_MOST_DEPTH = 4  # of a matrix below its run's folder


def multi_samples(folder: Path) -> list[Path]:
    """The samples' folders, if `cellranger multi` wrote this. Other matrices are pooled or raw."""
    for samples in (folder / "outs/per_sample_outs", folder / "per_sample_outs", folder):
        # Unlike pathlib's, this test never raises.
        if samples.name == "per_sample_outs" and os.path.isdir(samples):  # noqa: PTH112
            return [path for path in samples.glob("[!.]*") if path.is_dir()]
    return []


def find_matrix_file(folder: Path, genome: str | None) -> Path:
    """The folder's own matrix, or else the one below it that holds the called cells."""
    samples = multi_samples(folder)
    if len(samples) > 1:
        raise InputError(
            "It holds several samples of `cellranger multi`. Pass those in per_sample_outs."
        )
    if samples:
        return find_matrix_file(samples[0], genome)
    found = _matrices(folder, 0)
    if all("raw" in _words(path.name) for path in found):
        top = folder / "outs" if (folder / "outs").is_dir() else folder
        found = [matrix for depth in range(_MOST_DEPTH + 1) for matrix in _matrices(top, depth)]
    if not found:
        raise _no_matrix(folder)
    found = _without_unpacked_twins(_best_matrices(found, folder))

    # Cell Ranger 1 and 2 write a folder for each genome.
    by_genome = {
        path.parent.name: path for path in found if path.parent.parent.name.endswith("_matrices")
    }
    if genome and len(by_genome) == len(found):
        return by_genome[choose("genome", genome, list(by_genome))]
    if len(found) > 1:
        inside = listed([str(path.relative_to(folder)) for path in found], 6)
        raise InputError(
            f"It holds several matrices ({inside}). "
            "Pass one of them, or a pattern for all that you want."
        )
    return found[0]


def _no_matrix(folder: Path) -> InputError:
    files = [path.name for path in _visible_in(folder) if path.is_file()]
    ending = f", or a pattern for many. It holds {listed(files, 6)}." if files else "."
    return InputError(
        "This folder is no zarr store and holds no matrix.mtx. "
        f"Pass the file that holds the cells{ending}"
    )


def _best_matrices(found: list[Path], folder: Path) -> list[Path]:
    """Each preference in turn narrows them, unless none meets it."""

    def is_filtered(path: Path) -> bool:
        return "filtered" in _words(str(path.relative_to(folder)))

    def is_not_raw(path: Path) -> bool:
        return "raw" not in _words(str(path.relative_to(folder)))

    def is_main_of_kb_python(path: Path) -> bool:
        return path.name.removesuffix(".gz") in ("cells_x_genes.mtx", "cells_x_genes.mature.mtx")

    def has_usual_name(path: Path) -> bool:
        return path.suffix == ".h5" or "matrix" in _words(path.name)

    for is_better in (is_filtered, is_not_raw, is_main_of_kb_python, has_usual_name):
        found = list(filter(is_better, found)) or found
    return found


def _without_unpacked_twins(found: list[Path]) -> list[Path]:
    """Cell Ranger writes each matrix as NAME.h5, and again into a folder NAME."""
    packed = [path for path in found if path.suffix == ".h5"]
    twins = {path.with_name(re.sub(r"(_h5)?\.h5", "", path.name)) for path in packed}
    return [path for path in found if twins.isdisjoint(path.parents)]


def find_list(matrix: Path, kind: str) -> Path:
    """The list whose name has the matrix's own words, such as its sample's; else a shared one."""
    lists = once(_lists_in, matrix.parent, known_by=matrix.parent)[kind]
    own = _own_words(matrix)
    if own in lists.by_words:
        return lists.by_words[own]

    free = list(lists.free)
    if kind == "barcodes":  # another sample's would name the cells wrongly, with nothing to show it
        free = [words for words in free if lists.free[words] <= own]
    if len(free) == 1:
        return lists.by_words[free[0]]
    expected = re.sub(r"(matrix)?\.mtx(\.gz)?", "", matrix.name) + kind
    raise InputError(
        f"{expected}.tsv or {expected}.tsv.gz is missing. Put it beside {matrix.name}."
    )


class _Lists(NamedTuple):
    """Those of one kind in a folder, which in GEO's archives may hold thousands of samples."""

    by_words: dict[frozenset[str], Path]
    """The best list for each set of own words."""
    free: dict[frozenset[str], set[str]]
    """The sets that are no matrix's, each also without the accession of its series."""


def _lists_in(folder: Path) -> dict[str, _Lists]:
    """By their kind."""
    inside = _visible_in(folder)
    of_matrices = [_own_words(path) for path in inside if _MTX.fullmatch(path.name)]
    taken = set(filter(None, of_matrices))
    found = {kind: _Lists({}, {}) for kind in _KINDS}
    lists = [path for path in inside if _LIST.fullmatch(path.name)]
    for path in sorted(lists, key=_rank_of_list):
        if kind := _kind(path).name:
            words = _own_words(path)
            found[kind].by_words.setdefault(words, path)
            if words not in taken:
                found[kind].free[words] = _without_accession(words)
    return found


def _rank_of_list(path: Path) -> tuple[int, bool, bool]:
    """Lower is better. Names are better than IDs, but kb-python's are read as a companion."""
    holds_names = "names" in path.name
    from_kb_python = "x_genes" in path.name
    return _kind(path).rank, ".tsv" not in path.name, holds_names == from_kb_python


def companions(matrix: Path) -> dict[str, Path]:
    """Optional files that pipelines leave near a matrix: symbols, nac's parts, and aggr's sheet."""
    folder = matrix.absolute().parent
    near = {}
    if matrix.name.startswith("cells_x_genes"):
        if "mature" in matrix.name:
            near = {part: matrix.with_name(matrix.name.replace("mature", part)) for part in NAC}
        near["symbols"] = folder / "cells_x_genes.genes.names.txt"
    elif matrix.name.startswith("quants_mat"):
        near["symbols"] = folder.parent / "gene_id_to_name.tsv"
    elif sheet := _sheet_of_aggr(folder):
        near["samples"] = sheet
    return {role: path for role, path in near.items() if path.is_file()}


def _sheet_of_aggr(folder: Path) -> Path | None:
    for above in (folder, folder.parent, folder.parent.parent):
        if above.name == "outs":
            return next(above.glob("aggregation*.csv"), None)
    return None


def _visible_in(folder: Path) -> list[Path]:
    visible = [path for path in folder.iterdir() if not path.name.startswith(".")]
    return sorted(visible, key=str)


def _matrices(folder: Path, depth: int) -> list[Path]:
    inside = sorted(folder.glob("*/" * depth + "*"))
    visible = [path for path in inside if not path.name.startswith(".")]
    return [path for path in visible if _MTX.fullmatch(path.name) or _H5.fullmatch(path.name)]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


class _Kind(NamedTuple):
    name: str | None
    rank: int
    """Of the word that tells it."""


def _kind(path: Path) -> _Kind:
    """By the last word that tells, as in cells_x_genes.barcodes.txt."""
    words = _words(path.name)
    mentions_features = not set(words).isdisjoint(_KINDS["features"])
    for word in reversed(words):
        if word == "metadata" and mentions_features:  # as in gene_metadata.csv
            continue
        for kind, telling in _KINDS.items():
            if word in telling:
                return _Kind(kind, telling.index(word))
    return _Kind(None, 0)


def _own_words(path: Path) -> frozenset[str]:
    """The words of its name that no pipeline put there."""
    words = frozenset(_words(path.name))
    return words.difference(_COMMON, NAC, ("total", "nucleus"), *_KINDS.values())


def _without_accession(words: frozenset[str]) -> set[str]:
    return {word for word in words if not re.fullmatch(r"gse\d+", word)}
