"""Which matrix a step takes: scanpy's rules, with layers and our correction added."""

from dataclasses import dataclass, replace

import numpy as np

from scale_tsne._engine.matrix.containers import Matrix, first_columns
from scale_tsne._errors import InputError, say
from scale_tsne._options.maps import MapOptions, map_options

from .anndata.parts import matrix_x
from .current import correction_in, current_correction, has_unit_pcs, is_overtaken
from .records.model import RECIPE_KEY, Record, StoredGraph
from .records.reading import has_changed, read_record
from .study import Study

N_PCS = 50  # scanpy's default number of PCs, and the most variables that it embeds directly
PCA_KEYS = ("pca", "X_pca")  # in scanpy's order of preference
UNIT_KEY = "X_pca_unit"  # the balanced recipe's PCs, with each cell at unit length
HARMONY_KEY = "X_pca_harmony"


@dataclass(frozen=True)
class Representation:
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


def find_matrix(study: Study, use_rep: str | None, n_pcs: int | None) -> Representation:
    """The matrix that these options name, or the default one."""
    if n_pcs == 0:
        if use_rep not in (None, "X"):
            raise InputError(
                f"`n_pcs=0` means X, but `use_rep` is {use_rep!r}. "
                "Leave `n_pcs` out to use all of it."
            )
        return find_matrix(study, "X", None)
    if use_rep is None:
        key = _default_key(study)
        default = find_matrix(study, key, n_pcs) if key else pca_to_compute(study, n_pcs)
        return replace(default, named=False)
    matrix, name = study.matrix(use_rep)
    if not matrix.shape[1]:
        raise InputError(f"{name} has no columns. Choose another matrix with `use_rep`.")
    chosen = Representation(matrix, name, use_rep, matrix.shape[1])
    if use_rep not in study.obsm:  # the first genes are no PCs, as in scanpy
        return chosen
    return _cut(chosen, n_pcs)


def recorded_matrix(study: Study, record: Record) -> Representation:
    """The matrix that a map or a graph was made from, by a record of ours or of scanpy's."""
    if origin := record.made_from:
        if not study.has_matrix(origin.key) or has_changed(study, origin):
            raise InputError(
                f"The map was made from {origin.key!r}, which has since been replaced or deleted. "
                "Run `tl.tsne` again, or name another matrix to compare it with in `use_rep`."
            )
        return _cut(find_matrix(study, origin.key, None), origin.fingerprint.width)
    has_options = bool(record.params.as_dict())
    key = record.use_rep
    if record.params.n_pcs == 0:
        key = "X"
    elif key is None and has_options:
        key = _uncorrected_key(study)
    chosen = find_matrix(study, key, record.params.n_pcs)
    if chosen.needs_pca:
        raise InputError(
            "The PCs that the map was made from are gone. "
            "Put them back, or name a matrix with `use_rep`."
        )
    others = _other_representations(study, chosen)
    if others and not has_options:
        raise InputError(
            f"No record says what the map was made from: {chosen.use_rep!r}, {others[0]!r} or "
            "another matrix. Name it with `use_rep`."
        )
    return chosen


def mapped_matrix(
    study: Study, record: Record, use_rep: str | None = None
) -> tuple[Representation, MapOptions]:
    """The matrix that a map was made from, unless another is named, and how to search in it."""
    params = record.params
    metric = params.graph_metric or params.metric
    if use_rep is None and metric == "precomputed":
        raise InputError(
            "This map was made from distances, not from the cells' values. "
            "Name those with `use_rep`."
        )
    chosen = find_matrix(study, use_rep, None) if use_rep else recorded_matrix(study, record)
    search = map_options(
        metric="euclidean" if metric in (None, "precomputed") else metric,
        neighbors="auto" if params.neighbors in (None, "stored") else params.neighbors,
        dof=params.dof or 1.0,
    )
    return chosen, search


def stored_pcs(study: Study) -> str | None:
    """The key of the PCs in obsm: ours, scanpy's, or as R spells them."""
    if RECIPE_KEY in study.uns and "X_pca" in study.obsm:
        return "X_pca"
    from_r = [key for key in study.obsm if key.lower().removeprefix("x_") == "pca"]
    return next((key for key in (*PCA_KEYS, *from_r) if key in study.obsm), None)


def _other_representations(study: Study, chosen: Representation) -> list[str]:
    """The other keys of obsm that are too wide to be maps."""
    forms_of_pcs = ("X_pca", UNIT_KEY)
    same = forms_of_pcs if chosen.use_rep in forms_of_pcs else (chosen.use_rep,)
    found = []
    for key, matrix in study.obsm.items():
        width = np.prod(getattr(matrix, "shape", ())[1:])
        if key not in same and width > 3:
            found.append(key)
    return found


def _default_key(study: Study) -> str | None:
    if correction := current_correction(study):
        return next(iter(correction.matrices))
    return UNIT_KEY if has_unit_pcs(study) else _uncorrected_key(study)


def _uncorrected_key(study: Study) -> str | None:
    """scanpy's default: X if it is narrow, and else the PCs. None if those are yet to be made."""
    pcs = stored_pcs(study)
    if study.adata.n_vars > N_PCS:
        return pcs
    if pcs and (RECIPE_KEY in study.uns or matrix_x(study.adata) is None):
        return pcs
    return "X"


def _cut(chosen: Representation, width: int | None) -> Representation:
    if width is None:
        return chosen
    if width > chosen.n_features:
        raise InputError(
            f"`n_pcs={width}`, but {chosen.name} has only {chosen.n_features} columns. "
            "Lower `n_pcs`."
        )
    return replace(chosen, matrix=first_columns(chosen.matrix, width), n_features=width)


def space_of_graph(study: Study) -> Representation | None:
    """What the stored graph was built on, if that is not the default, and nothing newer is."""
    graph = read_record(study, "neighbors", StoredGraph)
    if graph is None or not graph.use_rep or not study.has_matrix(graph.use_rep):
        return None
    if graph.use_rep == _default_key(study) or is_overtaken(study, graph):
        return None
    if origin := graph.made_from:
        is_replaced = any(has_changed(study, each) for each in origin.lineage)
        if is_replaced or not study.has_matrix(origin.key):
            return None
    return recorded_matrix(study, graph)


def correction_note(key: str, correction: Record) -> str:
    batches = " and ".join(map(repr, correction.params.correct))
    return f"Using obsm[{key!r}], which Harmony corrected for {batches}"


def remark_on(study: Study, chosen: Representation) -> None:
    """Tell the user what they may not expect of this choice."""
    if correction := correction_in(study, chosen.use_rep):
        say(correction_note(chosen.use_rep, correction))
    elif chosen.needs_pca:
        line = (
            f"X has {chosen.matrix.shape[1]} variables and there are no PCs, so a PCA is computed "
            "first, as in scanpy. Pass `use_rep='X'` to embed X itself"
        )
        if others := _other_representations(study, chosen):
            line += f", or a key of obsm: {', '.join(map(repr, others))}"
        say(line)
    elif not chosen.named and HARMONY_KEY in study.obsm and not correction_in(study, HARMONY_KEY):
        remedy = f"For Harmony's PCs, pass `use_rep={HARMONY_KEY!r}`"
        say(f"{chosen.name} is used, as in scanpy. {remedy}")


def marked_genes(study: Study) -> np.ndarray:
    """The columns that scanpy's PCA uses by default."""
    if "highly_variable" not in study.columns("var"):
        return np.arange(study.adata.n_vars)
    return np.flatnonzero(study.column("var", "highly_variable").to_numpy(bool, na_value=False))


def pca_to_compute(study: Study, n_pcs: int | None) -> Representation:
    matrix, name = study.matrix("X")
    n_genes = len(marked_genes(study))
    most = min(study.n_obs, n_genes) - 1
    if (n_pcs or 1) > most:
        raise InputError(
            f"{study.n_obs} cells and {n_genes} usable variables allow only {max(most, 0)} PCs. "
            "Lower `n_pcs`, or pass `use_rep='X'`."
        )
    return Representation(matrix, name, "X_pca", n_pcs or min(N_PCS, most), needs_pca=True)
