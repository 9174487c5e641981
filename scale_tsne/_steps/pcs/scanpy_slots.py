"""What a PCA of counts leaves in an object: its recipe, and the slots that scanpy's own functions would fill."""

import numpy as np
import pandas as pd

from scale_tsne._errors import say
from scale_tsne._options.counts import QUALITY_COLUMNS
from scale_tsne._study.features.count_matrix import Counts
from scale_tsne._study.features.gene_names import gene_names
from scale_tsne._study.records.kinds import RECIPE_KEY, Recipe
from scale_tsne._study.records.origins import cells_chosen, is_ours, our_records
from scale_tsne._study.study import COMING, Study, coming_matrix


def coming_pca(study: Study, n_comps: int, has_mito: bool) -> dict[str, object]:
    columns = [f"obs/{name}" for name in QUALITY_COLUMNS[: 4 if has_mito else 2]]
    entries = dict.fromkeys([*_free(study, columns), "varm/PCs", "uns/pca", f"uns/{RECIPE_KEY}"], COMING)
    return {**entries, "obsm/X_pca": coming_matrix(study.n_obs, n_comps)}


def scanpys_slots(
    study: Study, recipe: Recipe, counts: Counts, genes: np.ndarray, columns: dict[str, np.ndarray]
) -> dict[str, object]:
    places, n_vars = genes, study.adata.n_vars
    if counts.name == "raw.X":
        places = pd.Index(gene_names(study.var[[]])[:, 0]).get_indexer(recipe.genes)
    loadings = np.zeros((n_vars, recipe.loadings.shape[1]), np.float32)
    loadings[places[places >= 0]] = recipe.loadings[places >= 0]
    if "mask" not in recipe.params:
        columns = columns | {"var/highly_variable": np.isin(np.arange(n_vars), places)}
    entries: dict[str, object] = {path: columns[path] for path in _free(study, list(columns))}
    if foreign := [f"{path[:3]}[{path[4:]!r}]" for path in sorted(columns.keys() - entries.keys())]:
        say(f"Kept the earlier {', '.join(foreign)}")
    if "var/highly_variable" in entries and _free(study, ["uns/hvg"]):
        entries["uns/hvg"] = {"flavor": "seurat"}
    params: dict[str, object] = {"zero_center": True, "use_highly_variable": "var/highly_variable" in entries}
    if mask := "highly_variable" if params["use_highly_variable"] else recipe.params.get("mask"):
        params["mask_var"] = mask
    pca = {"params": params, "variance": recipe.variance, "variance_ratio": recipe.variance_ratio}
    return entries | {"varm/PCs": loadings, "uns/pca": pca}


def with_earlier_filters(study: Study, recipe: Recipe) -> Recipe:
    """Cells that an earlier run dropped are still gone, though its PCs are replaced."""
    earlier = next((each for _, each in our_records(study, "pcs") if each.n_cells >= study.n_obs), None)
    if not (isinstance(earlier, Recipe) and recipe.made_from):
        return recipe
    history = [*earlier.history, *earlier.methods[:-1], *cells_chosen(study.n_obs, earlier.n_cells)]
    recipe = recipe.replacing(
        made_from=recipe.made_from.model_copy(update={"history": history}), methods=list(recipe.told())
    )
    if (table := earlier.dropped) is None:
        return recipe
    lost = 0 if recipe.dropped is None else recipe.dropped["dropped"].reindex(table.index, fill_value=0)
    table = table.assign(dropped=table["dropped"] + lost)
    adds_up = (table["cells"] - table["dropped"]).sum() == recipe.n_cells  # not after a subset, or new names of samples
    return recipe.replacing(dropped=table) if adds_up else recipe


def _free(study: Study, paths: list[str]) -> list[str]:
    """The columns that may be written. Another tool's stay, since they may come from more genes."""
    return [path for path in paths if not study.has(path) or is_ours(study, path)]
