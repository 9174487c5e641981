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

from .elements import TABLES, open_for_writing, write_entries


def is_group_folder(folder: Path) -> bool:
    return (folder / "zarr.json").exists() or (folder / ".zgroup").exists()


def consolidate(group: Path) -> None:
    import zarr

    with quietly():
        zarr.consolidate_metadata(group)


def groups_around(store: Path) -> list[Path]:
    """The groups that a store lies in, from the outermost, as a table does in a MuData or a SpatialData."""
    return list(takewhile(is_group_folder, store.parents))[::-1]


def groups_of(store: Path, entries: Iterable[str]) -> list[Path]:
    return [store, *sorted({store / name.split("/")[0] for name in entries})]


@contextmanager
def summaries_renewed(groups: Iterable[Path]) -> Iterator[None]:
    """Each of these groups that has consolidated metadata is without it inside the block, and gets it anew."""
    with ExitStack() as stack:
        for group in groups:
            stack.enter_context(_summary_renewed(group))
        yield


@contextmanager
def _summary_renewed(group: Path) -> Iterator[None]:
    file = group / ("zarr.json" if (group / "zarr.json").exists() else ".zmetadata")
    metadata = json.loads(file.read_bytes()) if file.exists() else {}
    if not (metadata.pop("consolidated_metadata", None) or "zarr_consolidated_format" in metadata):
        yield
        return
    with Scratch(group.parent) as scratch:
        (model := scratch.path / "access").touch()  # zarr writes new files, which would lose the old ones' access
        take_over_access(file, model)
        if file.name == "zarr.json":
            _write_json(file, metadata)
        else:
            file.unlink()
        try:
            yield
        finally:
            consolidate(group)
            for name in ("zarr.json", ".zmetadata", ".zgroup", ".zattrs"):
                if (group / name).exists():
                    take_over_access(model, group / name)


def edit_store(store: Path, entries: Mapping[str, Any]) -> None:
    """Stage the entries outside the store, and rename them in."""
    tables = {slot: _attributes(store / slot) for slot in TABLES if any(n.startswith(f"{slot}/") for n in entries)}
    with Scratch(store.parent) as scratch:
        staged, previous = scratch.path / "new.zarr", scratch.path / PREVIOUS
        with open_for_writing(staged, zarr_format=3 if (store / "zarr.json").exists() else 2) as root:
            for slot, attributes in tables.items():
                root.create_group(slot, attributes=attributes)
            write_entries(root, entries)
        flush(staged)
        # Records leave last and arrive first, so that no map is ever seen beside another map's record.
        names = sorted(entries, key=lambda name: name.startswith("uns/"))
        leaving = [(store / name, previous / str(place)) for place, name in enumerate(names) if (store / name).exists()]
        roots = [name if (store / name).parent.exists() else name.split("/")[0] for name in reversed(names)]
        arriving = [(staged / name, store / name) for name in dict.fromkeys(roots) if (staged / name).exists()]
        for new, place in arriving:
            take_over_access(place if place.exists() else place.parent, new)
        with summaries_renewed([*groups_around(store), *groups_of(store, entries)]), ExitStack() as undo:
            for slot, attributes in tables.items():  # a table that lists a missing column cannot be read
                undo.callback(_list_columns, store / slot, attributes["column-order"])
                _list_columns(store / slot, [key for key in attributes["column-order"] if f"{slot}/{key}" not in names])
            previous.mkdir()
            move_all(leaving + arriving)
            undo.pop_all()
            for slot in tables:
                _list_columns(store / slot, _attributes(staged / slot)["column-order"])
        for _, path in arriving:
            flush(path.parent, contents=False)


def _attributes(group: Path) -> dict[str, Any]:
    if (group / "zarr.json").exists():
        return json.loads((group / "zarr.json").read_bytes())["attributes"]
    return json.loads((group / ".zattrs").read_bytes())


def _list_columns(table: Path, columns: list[str]) -> None:
    file = table / ("zarr.json" if (table / "zarr.json").exists() else ".zattrs")
    metadata = json.loads(file.read_bytes())
    (metadata["attributes"] if file.name == "zarr.json" else metadata)["column-order"] = columns
    _write_json(file, metadata)


def _write_json(file: Path, content: dict[str, Any]) -> None:
    with replacing(file) as staged:
        staged.write_text(json.dumps(content), encoding="utf-8")
