"""scanpy's entry of marker genes: as a table for people, and in a form that every file can hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

_HEADINGS = {"names": "gene", "scores": "score", "logfoldchanges": "log2_fold_change", "pvals_adj": "adjusted_p"}
_SLASH = "\N{DIVISION SLASH}"
_HEADER_ROOM = 60_000  # bytes; HDF5 keeps the fields of a record array in 64 kB


def marker_table(entry: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each group and ranked gene, from an entry that has `pts`."""
    parts = []
    for group, rows in zip(entry["names"].dtype.names, entry["gene_rows"], strict=True):
        columns = {"cluster": group, "rank": np.arange(len(rows)) + 1}
        columns |= {heading: entry[key][group] for key, heading in _HEADINGS.items()}
        shares = {"share_inside": entry["pts"], "share_outside": entry["pts_rest"]}
        parts.append(pd.DataFrame(columns | {name: each[group].to_numpy()[rows] for name, each in shares.items()}))
    return pd.concat(parts, ignore_index=True)


def storable(value: object, in_hdf5: bool) -> object:
    """In uns, a record array of too many fields becomes a table, and a slash that would part a column is disguised."""
    fields = getattr(getattr(value, "dtype", None), "names", None) or ()
    if in_hdf5 and sum(len(name.encode()) + 80 for name in fields) > _HEADER_ROOM:
        value = pd.DataFrame(value)
    if not isinstance(value, pd.DataFrame):
        return value
    names = set(map(str, value.columns))
    parted = [name.split("/") for name in names if "/" in name]
    is_safe = in_hdf5 and not any({"", "."} & {*parts} or _folders(parts) & names for parts in parted)
    return value if is_safe or not parted else value.rename(columns=lambda name: str(name).replace("/", _SLASH))


def _folders(parts: list[str]) -> set[str]:
    return {"/".join(parts[:count]) for count in range(1, len(parts))}


def restored(entry: Any) -> Any:
    """An entry of uns as it was before `storable`, if it is one of marker genes."""
    if not (isinstance(entry, dict) and {"names", "scores", "params"} <= entry.keys()):
        return entry
    for key, table in entry.items():
        if isinstance(table, pd.DataFrame):
            table = table.rename(columns=lambda name: name.replace(_SLASH, "/"))
            entry[key] = table if key.startswith("pts") else table.to_records(index=False)
    return entry
