"""What the name of a column says about it.

Names are compared by their words: CenterX_px is "center x px".
"""

import re
from collections.abc import Sequence

import numpy as np

FIRST_ROWS = 100  # how many values of a column are looked at, where its name does not tell

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[#%]")

_CELL = r"(cell|barcode|spot|event|object|entity|row)s?"
_GENE = r"(gene|feature|entrez|ensembl|transcript)s?"
_IDENTIFIER = re.compile(
    rf"unnamed( \d+)+|level 0|row ?names?|obs names|(.* )?(id|index|idx|uu?id|barcode)"
    rf"|{_CELL} ?(id|name|number|num|no|#)?"
)
_UNNAMED_IN_READR = re.compile(r"\.\.\.\d+")
_GENE_COLUMN = re.compile(rf"{_GENE} ?(gene)? ?(id|name|symbol)?s?|symbol")
_LABEL = re.compile(
    r"(.* )?(cluster|label|ident)s?|cell ?type|class|target|time|(leiden|louvain|.*snn res)( .*)?"
    r"|(batch|donor|patient|subject|sample|replicate|plate|well|slide|fov|roi|file)"
    r"( ?(id|number|num|no|#))?"
)
_PLACE = (
    r"(center|centre|centroid|pos(ition)?|location|coord(inate)?"
    r"|global|local|min|max|spatial|slide|cell|px|um|mm|m)"
)
# Numbers about a cell that were not measured on a gene or marker.
_DESCRIPTION = re.compile(
    # Where it is.
    rf"({_PLACE} )+[xyz]( {_PLACE})*|[xyz]( {_PLACE})+|(centroid|spatial) \d"
    r"|(array|pxl|image) ?(row|col).*|in tissue"
    # Its shape.
    r"|((cell|nucleus|nuclear|nuc) )?"
    r"(area|volume|perimeter|width|height|solidity|eccentricity|circularity)( .*)?"
    r"|aspect ratio|anisotropy"
    # Its totals and scores.
    r"|(nucleus|transcript|barcode|gene|umi|tscp|m?read) count|nucleus distance|qv"
    r"|(log 1 p )?(n (count|feature|gene|umi)s?|total counts?)( .*)?"
    r"|(transcript|.* (probe|control|codeword)) counts"
    r"|(pct|percent) (counts|mt|mito|ribo|rb|hb).*|subsets .*|size ?factors?|sum|total|detected"
    r"|(s|g 2 m|doublet) score"
    # Earlier maps.
    r"|(.* )?(t ?sne|umap|opt ?sne)( .*)?"
)
_GENE_DESCRIPTION = re.compile(
    r"chr(om(osome)?)?|strand|(gene |effective )?(start|end|length)|total|sum|mean|average"
)


def words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(words(name)) or _UNNAMED_IN_READR.fullmatch(name))


def names_cells(name: str) -> bool:
    return re.fullmatch(rf"{_CELL}( ?(id|name|index|barcode))?", words(name)) is not None


def names_genes(name: str) -> bool:
    return _GENE_COLUMN.fullmatch(words(name)) is not None


def is_label(name: str) -> bool:
    return _LABEL.fullmatch(words(name)) is not None


def is_bookkeeping(name: str, first_values: np.ndarray) -> bool:
    """Whether a column of numbers holds identifiers, labels or row numbers."""
    if is_identifier(name) or names_genes(name) or is_label(name):
        return True
    if (first_values != np.round(first_values)).any():
        return False
    if not name:
        return True
    steps = np.diff(first_values)
    counts_up = len(first_values) >= 5 and (steps == 1).all()
    always_rises = len(first_values) >= 20 and (steps > 0).all()
    return bool(counts_up or always_rises)


def leading_key(first_rows: np.ndarray) -> bool:
    """Whether the first column alone holds whole numbers that never repeat, as a key does."""
    if len(first_rows) < 30 or first_rows.shape[1] < 3:
        return False
    whole = (first_rows == np.round(first_rows)).all(axis=0)
    steps = np.diff(np.sort(first_rows, axis=0), axis=0)
    share_distinct = (steps != 0).mean(axis=0)
    first_is_key = whole[0] and share_distinct[0] == 1
    like_keys = whole & (share_distinct > 0.9)
    return bool(first_is_key and not like_keys[1:].any())


def descriptions(names: Sequence[str], of_genes: bool = False) -> list[bool]:
    """Which columns describe the rows, as coordinates, areas and totals do."""
    if of_genes:
        return [_GENE_DESCRIPTION.fullmatch(words(name)) is not None for name in names]
    letters = {name.lower() for name in names if len(name) == 1 and name.isalpha()}
    are_axes = letters in ({"x", "y"}, {"x", "y", "z"})  # among a, b, c they are no coordinates
    axes = letters if are_axes else set()
    return [name.lower() in axes or bool(_DESCRIPTION.fullmatch(words(name))) for name in names]
