"""Finds the count matrix in a run's folder, and the lists of cells and features that belong to a .mtx file."""

import os
import re
from pathlib import Path

from scale_tsne._errors import InputError

from .notes import choose, listed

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


def multi_samples(folder: Path) -> list[Path]:
    """The folders of the samples, if this is a run of `cellranger multi`. Its other matrices are pooled or raw."""
    for samples in (folder / "outs/per_sample_outs", folder / "per_sample_outs", folder):
        if samples.name == "per_sample_outs" and os.path.isdir(samples):  # noqa: PTH112  # this never raises
            return [path for path in samples.glob("[!.]*") if path.is_dir()]
    return []


def find_matrix(folder: Path, genome: str | None) -> Path:
    """The folder's own matrix, or else the one below it that holds the called cells."""
    if samples := multi_samples(folder):
        if len(samples) > 1:
            raise InputError("It holds several samples of `cellranger multi`. Pass those in per_sample_outs.")
        return find_matrix(samples[0], genome)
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
    for better in (
        lambda path: "filtered" in _words(str(path.relative_to(folder))),
        lambda path: "raw" not in _words(str(path.relative_to(folder))),
        lambda path: path.name.removesuffix(".gz") in ("cells_x_genes.mtx", "cells_x_genes.mature.mtx"),
        lambda path: path.suffix == ".h5" or "matrix" in _words(path.name),
    ):
        found = list(filter(better, found)) or found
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
    lists.sort(
        key=lambda path: (_kind(path)[1], ".tsv" not in path.name, ("names" in path.name) == ("x_genes" in path.name))
    )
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


def companions(matrix: Path) -> dict[str, Path]:
    """The optional files that a pipeline leaves near this matrix: symbols, the other parts of nac, and aggr's sheet."""
    folder, near = matrix.absolute().parent, {}
    if matrix.name.startswith("cells_x_genes"):
        near = {part: matrix.with_name(matrix.name.replace("mature", part)) for part in NAC if "mature" in matrix.name}
        near["symbols"] = folder / "cells_x_genes.genes.names.txt"
    elif matrix.name.startswith("quants_mat"):
        near["symbols"] = folder.parent / "gene_id_to_name.tsv"
    elif outs := next((each for each in [folder, *folder.parents][:3] if each.name == "outs"), None):
        near["samples"] = next(outs.glob("aggregation*.csv"), outs)
    return {role: path for role, path in near.items() if path.is_file()}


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
    return frozenset(_words(path.name)).difference(_COMMON, NAC, ("total", "nucleus"), *_KINDS.values())


def _without_accession(words: frozenset[str]) -> set[str]:
    return {word for word in words if not re.fullmatch(r"gse\d+", word)}
