"""What comes before a search: a default choice of its matrix, PCs where there are none, and a correction."""

from collections.abc import Sequence
from dataclasses import dataclass

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError
from scale_tsne._options.counts import Corrected, CountsOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._study.features.count_matrix import find_counts
from scale_tsne._study.records.kinds import Record
from scale_tsne._study.records.origins import correction_of, origin_of
from scale_tsne._study.representation import (
    N_PCS,
    PCA_KEYS,
    Chosen,
    find_matrix,
    remark_on,
    space_of_graph,
    variable_genes,
)
from scale_tsne._study.study import Changes, Study, coming_matrix

from .correction import Correct
from .pcs.from_counts import steps_from_counts
from .step import Say, Step

RECORD_KEY = "tsne_pca"


def before_a_search(
    study: Study, searches: Sequence[MapOptions], correct: Corrected, follow_graph: bool = True
) -> tuple[list[Step], list[MapOptions]]:
    """The steps that make the matrix for these searches, and the searches' options once those have run."""
    if correct and any(each.is_of_graph for each in searches):
        raise InputError("`correct` needs the cells' values, and the map is made from a graph. Leave one out.")
    if correct and len({(each.use_rep, each.n_pcs) for each in searches}) > 1:
        raise InputError("`correct` changes one matrix. Give all the maps the same `use_rep` and `n_pcs`.")
    steps: list[Step] = []
    if by_default := [each for each in searches if each.takes_default]:
        if correct is False and (latest := correction_of(study)):
            searches = [each.replacing(use_rep=latest.use_rep) if each.takes_default else each for each in searches]
        elif follow_graph and not correct and (space := space_of_graph(study)):
            steps = [Say(f"Using {space.name}, on which the stored graph was built; `use_rep` names another matrix")]
            width = None if space.use_rep in PCA_KEYS else space.n_features
            searches = [
                each.replacing(use_rep=space.use_rep, n_pcs=each.n_pcs or width) if each.takes_default else each
                for each in searches
            ]
        elif options := _recipe_for_counts(study, by_default, correct):
            said = Say("X holds raw counts, so they are normalised and their PCs are used, as by `pp.pca_from_counts`")
            return [said, *steps_from_counts(study, options)], list(searches)
    steps.append(DefaultPCA(searches))
    if not correct:
        return steps, list(searches)
    replaced = [key for each in searches for key in (each.uns_key, each.obsm_key)]
    steps.append(Correct(correct, searches[0].use_rep, searches[0].n_pcs, replaced))
    return steps, [each.replacing(use_rep=None, n_pcs=None) for each in searches]


def _recipe_for_counts(study: Study, searches: Sequence[MapOptions], correct: Corrected) -> CountsOptions | None:
    """Raw counts as they are would be laid out by their depth."""
    chosen = find_matrix(study, None, None)
    if not (chosen.needs_pca or chosen.use_rep == "X"):
        return None
    (counts := find_counts(study, None)).refuse_peaks()
    if counts.values.kind not in ("counts", "mixed") or not counts.values.is_clear:
        return None
    if not chosen.needs_pca or study.has("varm/PCs"):
        raise InputError(
            "X looks like raw counts, whose map would mostly show their depth. Normalise them with "
            "`pp.pca_from_counts`, or pass `use_rep='X'` to embed the values as they are."
        )
    return CountsOptions(n_comps=max(N_PCS, *(each.n_pcs or 0 for each in searches)), correct=correct)


@dataclass(frozen=True)
class DefaultPCA(Step):
    """The one that scanpy falls back on where X is wide."""

    searches: Sequence[MapOptions]
    """Those that follow. If none needs PCs that are missing, this does nothing."""

    def check(self, study: Study) -> Changes:
        if (chosen := self._wanted(study)) is None:
            return Changes()
        remark_on(study, chosen)
        return Changes({"obsm/X_pca": coming_matrix(study.n_obs, chosen.n_features)})

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        return Estimate(stays=4 * study.n_obs * chosen.n_features if (chosen := self._wanted(study)) else 0)

    def run(self, study: Study, run: Run) -> Changes:
        if (chosen := self._wanted(study)) is None:
            return Changes()
        from scale_tsne._methods.counts.pca import default_pca

        genes = variable_genes(study)
        pcs = default_pca(chosen.matrix, genes, chosen.n_features, run)
        record = Record(
            step="pca",
            n_cells=study.n_obs,
            made_from=origin_of(study, "X"),
            matrices=study.fingerprints_of({"X_pca": pcs}),
            methods=[f"{pcs.shape[1]} principal components were computed from {len(genes):,} features."],
        )
        return Changes(record.entries(RECORD_KEY, {"obsm/X_pca": pcs}))

    def _wanted(self, study: Study) -> Chosen | None:
        chosen = (find_matrix(study, each.use_rep, each.n_pcs) for each in self.searches if not each.is_of_graph)
        return max((each for each in chosen if each.needs_pca), key=lambda each: each.n_features, default=None)
