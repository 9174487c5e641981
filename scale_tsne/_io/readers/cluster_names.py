"""A table of clusters and their names, as people type it or a spreadsheet saves it."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from scale_tsne._errors import InputError

from .columns import one_spelling
from .delimited import Row, read_table_rows, too_many_fields, with_width
from .formats import TEXT, explained, format_of
from .many.sheet import check_one_spelling
from .notes import listed
from .roles import words

_CLUSTER_TITLE = re.compile(r"(seurat )?(clusters?|groups?)( (id|no|nr|number))?|id")
_METHOD_TITLE = re.compile(r"(leiden|louvain).*")
_NAME_TITLE = re.compile(r"(\w+ )?(annotations?|names?|labels?|(cell ?)?types?|populations?)")
_NUMBERED = re.compile(r"\d[\d.,-]*")  # as "3" is, and "3,1" of a lineage
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0+)?")
_EXAMPLE = "Give each row a cluster and its name, under a header such as leiden,annotation."


class ClusterNames(NamedTuple):
    names: dict[str, str]
    """By the clusters, as they were typed. A name that was left blank is empty."""
    column: str | None = None
    """The column of obs that the header names."""


def plain_label(label: object) -> str:
    """A spreadsheet or pandas may have made 3.0 or 03 of cluster 3."""
    text = unicodedata.normalize("NFKC", str(label)).strip()
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def is_any_clustering(title: str) -> bool:
    """Whether a title such as "cluster" would do for any column of clusters."""
    return bool(_CLUSTER_TITLE.fullmatch(words(title)))


def names_by_cluster(pairs: Iterable[tuple[object, object]]) -> dict[str, str]:
    """A cluster may come several times, as in a table of markers, but has only one name."""
    names: dict[str, str] = {}
    for label, value in pairs:
        cluster = one_spelling(label).strip()
        name = _as_name(cluster, value)
        earlier = names.get(cluster)
        if name and earlier and name != earlier:
            raise InputError(
                f"Cluster {cluster!r} is named both {earlier!r} and {name!r}. Keep one."
            )
        names[cluster] = earlier or name
    if not any(names.values()):
        raise InputError("No cluster is given a name. Name at least one.")
    check_one_spelling("name", list(names.values()))
    return names


def _as_name(cluster: str, value: object) -> str:
    if isinstance(value, str):
        return " ".join(one_spelling(value).split())
    if pd.isna(value) is True:
        return ""
    raise InputError(f"The name of cluster {cluster!r} should be text, not {value!r}.")


def read_cluster_names(
    path: Path, encoding: str, columns: Collection[str], clusters: Collection[str]
) -> ClusterNames:
    """`columns` are those of obs. The known `clusters` tell a first row from a header."""
    if not path.is_file():
        raise InputError(f"The table of names {path} is no file. Check the path.")
    if format_of(path) is not TEXT:
        raise InputError(f"{path} is no text table. Save the names as CSV.")
    with explained(path, TEXT):
        rows = _without_margins(read_table_rows(path, encoding))
        header, body = _header_and_body(rows, columns, clusters)
        header, body = _without_row_numbers(header, body)
        of_clusters, of_names = _places(header, columns)
        pairs = []
        for at, row in body.items():
            fields = _fitted(row, len(header), of_clusters, at)
            if fields[of_clusters]:
                pairs.append((fields[of_clusters], fields[of_names]))
            elif fields[of_names]:
                raise InputError(f"Row {at + 1} has a name and no cluster. Add its cluster.")
        return ClusterNames(names_by_cluster(pairs), _column_named(header[of_clusters], columns))


def _without_margins(rows: dict[int, Row]) -> dict[int, Row]:
    """Without the empty columns to the left of the table, and each row's empty last fields."""
    filled = {at: [place for place, field in enumerate(row) if field] for at, row in rows.items()}
    left = min((places[0] for places in filled.values() if len(places) > 1), default=0)
    trimmed = {at: row[left : filled[at][-1] + 1] for at, row in rows.items()}
    return {at: row for at, row in trimmed.items() if row}


def _header_and_body(
    rows: dict[int, Row], columns: Collection[str], clusters: Collection[str]
) -> tuple[Row, dict[int, Row]]:
    """Title lines are left out. A table without a header gets one of two empty titles."""
    above: dict[int, Row] = {}
    for at, row in rows.items():
        if _NUMBERED.fullmatch(row[0]) or row[0] in clusters:
            break
        above[at] = row
    wide = [at for at, row in above.items() if len(set(row)) > 1]
    if not wide:
        body = {at: row for at, row in rows.items() if at not in above}
        if not body:
            raise InputError(f"It has only one column. {_EXAMPLE}")
        return ["", ""], body

    def n_known_titles(at: int) -> int:
        return sum(_is_of_clusters(title, columns) or _is_of_names(title) for title in rows[at])

    first = max(wide, key=n_known_titles)
    header = [title.lstrip("# ") for title in rows[first]]
    return header, {at: row for at, row in rows.items() if at > first and row != rows[first]}


def _without_row_numbers(header: Row, body: dict[int, Row]) -> tuple[Row, dict[int, Row]]:
    """pandas writes them under an empty title, and R's write.table under none."""
    firsts = [row[0] for row in body.values()]
    if len(header) > 2 and not header[0]:
        header = header[1:]
    elif not (_counts_rows(firsts) and all(len(row) > len(header) for row in body.values())):
        return header, body
    return header, {at: row[1:] for at, row in body.items()}


def _counts_rows(fields: Row) -> bool:
    return len(fields) > 1 and fields == [str(at + 1) for at in range(len(fields))]


def _places(header: Row, columns: Collection[str]) -> tuple[int, int]:
    """Where the clusters are, and where their names."""
    of_names = [at for at, title in enumerate(header) if _is_of_names(title)]
    of_clusters = [at for at, title in enumerate(header) if _is_of_clusters(title, columns)]
    of_clusters = [at for at in of_clusters if at not in of_names]
    if len(header) == 2:
        is_swapped = of_clusters == [1] and of_names == [0]
        return (1, 0) if is_swapped else (0, 1)
    of_names = [at for at in of_names if words(header[at]) == "annotation"] or of_names
    if len(of_clusters) != 1 or len(of_names) != 1:
        raise InputError(
            f"It is unclear which of {listed(header)} hold the clusters and their names. "
            "Keep only those two columns."
        )
    return of_clusters[0], of_names[0]


def _is_of_clusters(title: str, columns: Collection[str]) -> bool:
    return title in columns or is_any_clustering(title) or bool(_METHOD_TITLE.match(words(title)))


def _is_of_names(title: str) -> bool:
    return bool(_NAME_TITLE.fullmatch(words(title)))


def _fitted(row: Row, width: int, of_clusters: int, at: int) -> Row:
    """A lineage's cluster 3,1 is often typed without its quotes."""
    if len(row) <= width:
        return with_width(row, width)
    end = of_clusters + len(row) - width + 1
    pieces = row[of_clusters:end]
    if not all(map(_NUMBERED.fullmatch, pieces)):
        raise too_many_fields(at + 1)
    return [*row[:of_clusters], ",".join(pieces), *row[end:]]


def _column_named(title: str, columns: Collection[str]) -> str | None:
    """One such as leiden_2 is meant as a column even if obs lacks it."""
    if title in columns:
        return title
    for column in columns:
        if column.casefold() == title.casefold():
            return column
    return title if _METHOD_TITLE.match(words(title)) else None
