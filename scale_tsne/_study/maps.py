"""Maps in obsm and their records in uns."""

from collections.abc import Mapping

import numpy as np
from anndata import AnnData

from scale_tsne._engine.matrix.containers import load, numeric_matrix
from scale_tsne._engine.matrix.finite import not_finite
from scale_tsne._errors import InputError, say, suggest
from scale_tsne._options.maps import MapOptions

from .records.kinds import MapRecord
from .records.migrations import step_of
from .records.origins import read_record
from .study import COMING, Study, coming_matrix


def coming_map(study: Study, options: MapOptions, replaces_only_maps: bool = True) -> dict[str, object]:
    """Stand-ins for a map and its record, if they may be written."""
    key = options.key_added
    if key is not None and (study.is_coming(f"obsm/{key}") or study.is_coming(f"uns/{key}")):
        raise InputError(f"Another result of this run is saved under {key!r}. Give the map another `key_added`.")
    if replaces_only_maps and key is not None and not is_map(study, key):
        flat = getattr(study.obsm.get(key), "shape", ())[1:] in ((2,), (3,)) and "tsne" in key.lower()
        if not flat and (slot := "obsm" if key in study.obsm else "uns" if key in study.uns else None):
            raise InputError(
                f"`key_added={key!r}` would replace {slot}[{key!r}], which is no t-SNE map. Choose another key."
            )
    if key is None and "tsne" in study.obsm:
        say("scanpy may plot the older obsm['tsne'] in place of this map. `key_added='tsne'` replaces that one")
    records = dict.fromkeys((f"uns/{name}" for name in _keys_to_write(study, options)), COMING)
    return {f"obsm/{options.obsm_key}": coming_matrix(study.n_obs, options.n_components), **records}


def check_record_key(study: Study, key: str, step: str, telltale: str = "") -> None:
    """A result replaces only one of its own kind: ours, or another tool's that has the field `telltale`."""
    entry = study.uns.get(key)
    if not (entry is None or step_of(entry) == step or (isinstance(entry, Mapping) and telltale in entry)):
        raise InputError(
            f"`key_added={key!r}` would replace uns[{key!r}], which is something else. Choose another key."
        )


def map_changes(study: Study, options: MapOptions, coordinates: np.ndarray, record: MapRecord) -> dict[str, object]:
    matrices = study.fingerprints_of({options.obsm_key: coordinates})
    record = record.replacing(step="map", n_cells=study.n_obs, matrices=matrices, methods=[])
    records = [entry for key in _keys_to_write(study, options) for entry in record.entries(key).items()]
    return {f"obsm/{options.obsm_key}": coordinates} | dict(records)


def map_key(study: Study | AnnData, key: str | None) -> str:
    """The key in obsm of the map with this `key_added`, or with this name in scanpy's plots, such as "umap"."""
    wanted = ("X_tsne", "tsne") if key is None else (key, f"X_{key}")
    for candidate in wanted:
        if candidate in study.obsm:
            return candidate
    raise InputError(f"There is no map {wanted[0]!r} in obsm. Run `tl.tsne` first. {suggest(wanted[0], study.obsm)}")


def result_key(obsm_key: str, suffix: str) -> str:
    """The key in obs or uns of what was found out about a map, such as "tsne_quality"."""
    return f"{'tsne' if obsm_key == 'X_tsne' else obsm_key}_{suffix}"


def read_map(study: Study, obsm_key: str) -> np.ndarray:
    return read_coordinates(study.obsm[obsm_key], f"obsm[{obsm_key!r}]", study.n_obs, (2, 3))


def map_record(study: Study, obsm_key: str) -> MapRecord:
    """Ours, scanpy's, or an empty one. Of two, ours counts only if it is of these coordinates."""
    records = [read_record(study, key, MapRecord) or MapRecord() for key in _record_keys(study, obsm_key)]
    if len({each.use_rep for each in records}) > 1:
        records = [each for each in records if not each.step or describes(each, study, obsm_key)] or records
    if len({each.use_rep for each in records}) > 1:
        raise InputError("uns['X_tsne'] and uns['tsne'] name different matrices for one map. Delete the older.")
    return records[0] if records else MapRecord()


def describes(record: MapRecord, study: Study, obsm_key: str) -> bool:
    """Whether the coordinates are still the ones that the record is of."""
    return any(then.covers(study.fingerprint(obsm_key)) for then in record.matrices.values())


def is_map(study: Study | AnnData, key: str) -> bool:
    """Whether obsm[key] is a t-SNE map, ours or scanpy's, rather than some other start."""
    record = study.uns.get(key)
    return key in ("X_tsne", "tsne") or (
        isinstance(record, Mapping) and ("early_exaggeration" in record.get("params", ()) or "n_reference" in record)
    )


def _keys_to_write(study: Study, options: MapOptions) -> list[str]:
    """X_tsne can have two records, and neither may go on describing the map that was there before."""
    return sorted({options.uns_key, *_record_keys(study, options.obsm_key)})


def _record_keys(study: Study, obsm_key: str) -> list[str]:
    """Where uns describes this map. uns["tsne"] does for X_tsne, unless it was made with the map in obsm["tsne"]."""
    keys = [obsm_key, "tsne"] if obsm_key == "X_tsne" and not _tsne_has_its_own_record(study) else [obsm_key]
    return [key for key in keys if isinstance(study.uns.get(key), Mapping)]


def _tsne_has_its_own_record(study: Study) -> bool:
    record = study.uns.get("tsne")
    if "tsne" not in study.obsm or not isinstance(record, Mapping):
        return False
    return not step_of(record) or record.get("params", {}).get("key_added") == "tsne"


def read_coordinates(matrix: object, name: str, n_cells: int, widths: tuple[int, ...]) -> np.ndarray:
    values = load(numeric_matrix(matrix, name))
    values = np.asarray(values.toarray() if hasattr(values, "toarray") else values, np.float32)
    if len(values) != n_cells or values.shape[1] not in widths:
        raise InputError(f"{name} has shape {values.shape}. It needs {n_cells} rows and {widths[0]} columns.")
    if error := not_finite(values, name):
        raise error
    return values
