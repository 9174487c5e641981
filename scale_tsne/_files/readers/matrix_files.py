"""Finds the count matrix in a run's folder, and the lists of cells and features that belong to a .mtx file."""

import re
from pathlib import Path

from ..._errors import InputError
from .report import choose, listed

_MTX = re.compile(r".*\.mtx(\.gz)?", re.I)
_H5 = re.compile(r".*matri(x|ces)(_h5)?\.h5", re.I)
_LIST = re.compile(r".*\.(tsv|csv|txt)(\.gz)?", re.I)
# The words that tell the kind of a list, best first.
_KINDS = {
    "features": ("features", "genes", "gene", "feature"),
    "barcodes": ("barcodes", "barcode", "cells", "cell", "metadata"),
}
_COMMON = {"matrix", "mtx", "count", "counts", "dge", "all", "names", "tsv", "csv", "txt", "gz"}


def find_matrix(folder: Path, genome: str | None) -> Path:
    """The folder's own matrix, or else the one below it that holds the called cells."""
    found = _matrices(folder, 0)
    if all("raw" in _words(path.name) for path in found):
        top = folder / "outs" if (folder / "outs").is_dir() else folder
        found = [matrix for depth in range(5) for matrix in _matrices(top, depth)]
    if not found:
        tables = sorted(path.name for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
        raise InputError(
            "This folder is no zarr store and holds no matrix.mtx. Pass the file that holds the cells"
            + (f", or a pattern for many. It holds {listed(tables, 6)}." if tables else ".")
        )
    found = [path for path in found if "filtered" in _words(str(path.relative_to(folder)))] or found
    found = [path for path in found if path.suffix == ".h5" or "matrix" in _words(path.name)] or found
    twins = {path.with_name(re.sub(r"(_h5)?\.h5", "", path.name)) for path in found if path.suffix == ".h5"}
    found = [path for path in found if twins.isdisjoint(path.parents)]
    genomes = {path.parent.name: path for path in found if path.parent.parent.name.endswith("_matrices")}
    if genome and len(genomes) == len(found):  # Cell Ranger 1 and 2 write a folder for each
        return genomes[choose("genome", genome, list(genomes))]
    if len(found) > 1:
        inside = listed([str(path.relative_to(folder)) for path in found], 6)
        raise InputError(f"It holds several matrices ({inside}). Pass one of them, or a pattern for all that you want.")
    return found[0]


def find_list(matrix: Path, kind: str) -> Path:
    """The list whose name has the matrix's own words, such as its sample's; else one that several matrices share."""
    beside = sorted(path for path in matrix.parent.iterdir() if path.name[0] != ".")
    lists = [path for path in beside if _LIST.fullmatch(path.name) and _kind(path)[0] == kind]
    lists.sort(key=lambda path: (_kind(path)[1], ".tsv" not in path.name, "names" not in path.name))
    own, others = _own_words(matrix), [_own_words(path) for path in beside if _MTX.fullmatch(path.name)]
    if exact := [path for path in lists if _own_words(path) == own]:
        return exact[0]
    free = [path for path in lists if _own_words(path) not in others or not _own_words(path)]
    if kind == "barcodes":  # another sample's would name the cells wrongly, and nothing would show it
        free = [path for path in free if _without_accession(_own_words(path)) <= own]
    if len({_own_words(path) for path in free}) == 1:
        return free[0]
    prefix = re.sub(r"(matrix)?\.mtx(\.gz)?", "", matrix.name)
    raise InputError(f"{prefix}{kind}.tsv or {prefix}{kind}.tsv.gz is missing. Put it beside {matrix.name}.")


def _matrices(folder: Path, depth: int) -> list[Path]:
    inside = sorted(folder.glob("*/" * depth + "*"))
    return [path for path in inside if (_MTX.fullmatch(path.name) or _H5.fullmatch(path.name)) and path.name[0] != "."]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _kind(path: Path) -> tuple[str | None, int]:
    """By the last word that tells, as in cells_x_genes.barcodes.txt; and that word's rank."""
    for word in reversed(_words(path.name)):
        for kind, telling in _KINDS.items():
            if word in telling and (word != "metadata" or not {*_words(path.name)} & {*_KINDS["features"]}):
                return kind, telling.index(word)
    return None, 0


def _own_words(path: Path) -> frozenset[str]:
    return frozenset(_words(path.name)).difference(_COMMON, *_KINDS.values())


def _without_accession(words: frozenset[str]) -> set[str]:
    return {word for word in words if not re.fullmatch(r"gse\d+", word)}
