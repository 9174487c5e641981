"""Which matrix of an AnnData is embedded: scanpy's rules, with layers and our correction added. It changes nothing."""

from dataclasses import dataclass, replace

import numpy as np

from scale_tsne._engine.matrix.containers import Matrix, first_columns
from scale_tsne._errors import InputError, say
from scale_tsne._options.maps import MapOptions, map_options

from .anndata.parts import matrix_x
from .records.kinds import RECIPE_KEY, GraphRecord, Record
from .records.origins import correction_of, is_gone, is_overtaken, read_record
from .study import Study

N_PCS = 50  # scanpy's default number of PCs, and the most variables that it embeds directly
PCA_KEYS = ("pca", "X_pca")  # in scanpy's order of preference
_HARMONY_KEY = "X_pca_harmony"


@dataclass(frozen=True)
class Chosen:
    matrix: Matrix
    """For as_rows; already cut to n_pcs."""
    name: str
    """How messages call it."""
    use_rep: str
    """The key really used, "X" included."""
    n_features: int
    """The number of columns that are embedded."""
    needs_pca: bool = False
    """`matrix` is X, and its PCs are yet to be computed."""
    named: bool = True
    """Whether the user named it, or it was taken by default."""


def find_matrix(study: Study, use_rep: str | None, n_pcs: int | None) -> Chosen:
    """The matrix that these options name, or the default one."""
    if n_pcs == 0:
        if use_rep not in (None, "X"):
            raise InputError(f"`n_pcs=0` means X, but `use_rep` is {use_rep!r}. Leave `n_pcs` out to use all of it.")
        use_rep, n_pcs = "X", None
    if use_rep is None:
        key = _default_key(study)
        return replace(find_matrix(study, key, n_pcs) if key else _pca_to_compute(study, n_pcs), named=False)
    matrix, name = study.matrix(use_rep)
    if not matrix.shape[1]:
        raise InputError(f"{name} has no columns. Choose another matrix with `use_rep`.")
    chosen = Chosen(matrix, name, use_rep, matrix.shape[1])
    return _cut(chosen, n_pcs) if use_rep in study.obsm else chosen  # the first genes are no PCs, as in scanpy


def recorded_matrix(study: Study, record: Record) -> Chosen:
    """The matrix that a map or a graph was made from, by a record of ours or of scanpy's."""
    if origin := record.made_from:
        if not study.has_matrix(origin.key) or is_gone(study, origin):
            raise InputError(
                f"The map was made from {origin.key!r}, which has since been replaced or deleted. "
                "Make the map again, or name another matrix to compare it with in `use_rep`."
            )
        return _cut(find_matrix(study, origin.key, None), origin.fingerprint.width)
    key, n_pcs = record.use_rep or (_uncorrected_key(study) if record.params else None), record.params.get("n_pcs")
    chosen = find_matrix(study, "X" if n_pcs == 0 else key, None if n_pcs is None else int(n_pcs))
    if chosen.needs_pca:
        raise InputError("The PCs that the map was made from are gone. Put them back, or name a matrix with `use_rep`.")
    if not record.params and (others := other_representations(study, chosen)):
        raise InputError(
            f"No record says what the map was made from: {chosen.use_rep!r}, {others[0]!r} or another matrix. "
            "Name it with `use_rep`."
        )
    return chosen


def mapped_matrix(study: Study, record: Record, use_rep: str | None = None) -> tuple[Chosen, MapOptions]:
    """The matrix that a map was made from, unless another is named, and the options that a search in it needs."""
    metric, method = record.params.get("metric", "euclidean"), record.params.get("neighbors", "auto")
    if use_rep is None and metric == "precomputed":
        raise InputError("This map was made from distances, not from the cells' values. Name those with `use_rep`.")
    used = {"metric": "euclidean" if metric == "precomputed" else metric, "dof": record.params.get("dof", 1.0)}
    chosen = find_matrix(study, use_rep, None) if use_rep else recorded_matrix(study, record)
    return chosen, map_options(neighbors="auto" if method == "stored" else method, **used)


def stored_pcs(study: Study) -> str | None:
    """The key of the PCs in obsm: ours, scanpy's, or as R spells them."""
    if RECIPE_KEY in study.uns and "X_pca" in study.obsm:
        return "X_pca"
    from_r = [key for key in study.obsm if key.lower().removeprefix("x_") == "pca"]
    return next((key for key in (*PCA_KEYS, *from_r) if key in study.obsm), None)


def other_representations(study: Study, chosen: Chosen) -> list[str]:
    """The other keys of obsm that are too wide to be maps."""
    keys = (key for key in study.obsm if key != chosen.use_rep and key not in getattr(study, "mod", ()))
    return [key for key in keys if np.prod(getattr(study.obsm[key], "shape", ())[1:]) > 3]


def _default_key(study: Study) -> str | None:
    return latest.key if (latest := correction_of(study)) else _uncorrected_key(study)


def _uncorrected_key(study: Study) -> str | None:
    """scanpy's default: X if it is narrow, and else the PCs, which are None if they are yet to be computed."""
    stored, wide = stored_pcs(study), study.adata.n_vars > N_PCS
    if wide or (stored and (RECIPE_KEY in study.uns or matrix_x(study.adata) is None)):
        return stored
    return "X"


def _cut(chosen: Chosen, width: int | None) -> Chosen:
    if width is None:
        return chosen
    if width > chosen.n_features:
        raise InputError(f"`n_pcs={width}`, but {chosen.name} has only {chosen.n_features} columns. Lower `n_pcs`.")
    return replace(chosen, matrix=first_columns(chosen.matrix, width), n_features=width)


def space_of_graph(study: Study) -> Chosen | None:
    """What the stored graph was built on, if that is not the default, and no newer PCs or correction of ours exist."""
    graph = read_record(study, "neighbors", GraphRecord)
    if graph is None or not graph.use_rep or not study.has_matrix(graph.use_rep) or is_overtaken(study, graph):
        return None
    if graph.use_rep == _default_key(study) or (graph.made_from and is_gone(study, graph.made_from)):
        return None
    return recorded_matrix(study, graph)


def remark_on(study: Study, chosen: Chosen) -> None:
    """Tell the user what they may not expect of this choice."""
    if correction := correction_of(study, chosen.use_rep):
        say(correction.note)
    elif chosen.needs_pca:
        others = ", ".join(map(repr, other_representations(study, chosen)))
        say(
            f"X has {chosen.matrix.shape[1]} variables and there are no PCs, so a PCA is computed first, as in scanpy. "
            f"Pass `use_rep='X'` to embed X itself{f', or a key of obsm: {others}' if others else ''}"
        )
    elif not chosen.named and _HARMONY_KEY in study.obsm and not correction_of(study, _HARMONY_KEY):
        say(f"{chosen.name} is used, as in scanpy. For Harmony's PCs, pass `use_rep={_HARMONY_KEY!r}`")


def variable_genes(study: Study) -> np.ndarray:
    """The columns that scanpy's PCA uses by default."""
    if "highly_variable" not in study.columns("var"):
        return np.arange(study.adata.n_vars)
    return np.flatnonzero(study.column("var", "highly_variable").to_numpy(bool, na_value=False))


def _pca_to_compute(study: Study, n_pcs: int | None) -> Chosen:
    matrix, name = study.matrix("X")
    n_genes = len(variable_genes(study))
    most = min(study.n_obs, n_genes) - 1
    if (n_pcs or 1) > most:
        raise InputError(
            f"{study.n_obs} cells and {n_genes} usable variables allow only {max(most, 0)} PCs. "
            "Lower `n_pcs`, or pass `use_rep='X'`."
        )
    return Chosen(matrix, name, "X_pca", n_pcs or min(N_PCS, most), needs_pca=True)
