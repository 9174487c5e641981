"""Changing a zarr store where it lies, and keeping its summaries of its own metadata true."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

from scale_tsne._engine.storage.access import take_over_access
from scale_tsne._engine.storage.replacing import flush, move_all, replacing
from scale_tsne._engine.storage.scratch import PREVIOUS, Scratch
from scale_tsne._study.anndata.objects import quietly

from .elements import TABLES, open_for_writing, store_entries

_V3_METADATA = "zarr.json"
_V2_GROUP = ".zgroup"
_V2_ATTRIBUTES = ".zattrs"
_V2_SUMMARY = ".zmetadata"

Move = tuple[Path, Path]
"""From where to where."""


def _is_v3(group: Path) -> bool:
    return (group / _V3_METADATA).exists()


def is_group_folder(folder: Path) -> bool:
    return _is_v3(folder) or (folder / _V2_GROUP).exists()


def consolidate(group: Path) -> None:
    import zarr

    with quietly():
        zarr.consolidate_metadata(group)


def groups_around(store: Path) -> list[Path]:
    """The groups that a store lies in, outermost first, as a table in a MuData or a SpatialData."""
    innermost_first = list(takewhile(is_group_folder, store.parents))
    return innermost_first[::-1]


def zarr_groups_of(store: Path, entries: Iterable[str]) -> list[Path]:
    """The store's root, and the slots that these entries lie in."""
    slots = {store / _slot_of(name) for name in entries}
    return [store, *sorted(slots)]


def _slot_of(entry: str) -> str:
    return entry.split("/")[0]


@contextmanager
def summaries_renewed(groups: Iterable[Path]) -> Iterator[None]:
    """A group that has consolidated metadata is without it inside the block, and gets it anew."""
    with ExitStack() as stack:
        for group in groups:
            stack.enter_context(_summary_renewed(group))
        yield


@contextmanager
def _summary_renewed(group: Path) -> Iterator[None]:
    is_v3 = _is_v3(group)
    file = group / (_V3_METADATA if is_v3 else _V2_SUMMARY)
    metadata = _read_json(file) if file.exists() else {}
    v3_summary = metadata.pop("consolidated_metadata", None)
    is_v2_summary = "zarr_consolidated_format" in metadata
    if not (v3_summary or is_v2_summary):
        yield
        return
    with Scratch(group.parent) as scratch:
        # zarr writes new files, which would lose the old ones' access.
        model = scratch.path / "access"
        model.touch()
        take_over_access(file, model)
        if is_v3:
            _write_json(file, metadata)
        else:
            file.unlink()
        try:
            yield
        finally:
            consolidate(group)
            for name in (_V3_METADATA, _V2_SUMMARY, _V2_GROUP, _V2_ATTRIBUTES):
                if (group / name).exists():
                    take_over_access(model, group / name)


def edit_store(store: Path, entries: Mapping[str, Any]) -> None:
    """Stage the entries outside the store, and rename them in."""
    slots = {_slot_of(name) for name in entries}
    tables = {slot: _attributes(store / slot) for slot in TABLES if slot in slots}
    # Records leave last and arrive first, so that no map is ever seen beside another map's record.
    names = sorted(entries, key=lambda name: name.startswith("uns/"))
    with Scratch(store.parent) as scratch:
        staged = scratch.path / "new.zarr"
        previous = scratch.path / PREVIOUS
        _stage(staged, entries, tables, zarr_format=3 if _is_v3(store) else 2)
        leaving = _moves_out(store, previous, names)
        arriving = _moves_in(staged, store, reversed(names))
        for new, place in arriving:
            take_over_access(place if place.exists() else place.parent, new)
        with summaries_renewed([*groups_around(store), *zarr_groups_of(store, entries)]):
            with _columns_unlisted(store, tables, names):
                previous.mkdir()
                move_all(leaving + arriving)
            for slot in tables:
                _list_columns(store / slot, _attributes(staged / slot)["column-order"])
        for _, place in arriving:
            flush(place.parent, contents=False)


def _stage(
    staged: Path, entries: Mapping[str, Any], tables: dict[str, dict[str, Any]], zarr_format: int
) -> None:
    """A store of the entries alone. `tables` has the attributes of those that get a column."""
    with open_for_writing(staged, zarr_format) as root:
        for slot, attributes in tables.items():
            root.create_group(slot, attributes=attributes)
        store_entries(root, entries)
    flush(staged)


def _moves_out(store: Path, previous: Path, names: list[str]) -> list[Move]:
    return [
        (store / name, previous / str(number))
        for number, name in enumerate(names)
        if (store / name).exists()
    ]


def _moves_in(staged: Path, store: Path, names: Iterable[str]) -> list[Move]:
    """A slot that the store lacks arrives whole. An entry that is deleted does not arrive."""
    moved = [name if (store / name).parent.exists() else _slot_of(name) for name in names]
    return [
        (staged / name, store / name) for name in dict.fromkeys(moved) if (staged / name).exists()
    ]


@contextmanager
def _columns_unlisted(
    store: Path, tables: dict[str, dict[str, Any]], names: list[str]
) -> Iterator[None]:
    """A table that lists a missing column cannot be read. If the block fails, the lists return."""
    with ExitStack() as undo:
        for slot, attributes in tables.items():
            listed = attributes["column-order"]
            undo.callback(_list_columns, store / slot, listed)
            staying = [key for key in listed if f"{slot}/{key}" not in names]
            _list_columns(store / slot, staying)
        yield
        undo.pop_all()


def _attributes(group: Path) -> dict[str, Any]:
    if _is_v3(group):
        return _read_json(group / _V3_METADATA)["attributes"]
    return _read_json(group / _V2_ATTRIBUTES)


def _list_columns(table: Path, columns: list[str]) -> None:
    is_v3 = _is_v3(table)
    file = table / (_V3_METADATA if is_v3 else _V2_ATTRIBUTES)
    content = _read_json(file)
    attributes = content["attributes"] if is_v3 else content
    attributes["column-order"] = columns
    _write_json(file, content)


def _read_json(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes())


def _write_json(file: Path, content: dict[str, Any]) -> None:
    with replacing(file) as staged:
        staged.write_text(json.dumps(content), encoding="utf-8")
