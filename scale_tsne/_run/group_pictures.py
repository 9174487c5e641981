"""A heatmap or a dot plot of the groups that a file holds."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from anndata import AnnData
from matplotlib.figure import Figure

from scale_tsne import pl, tl
from scale_tsne._display.pictures.color_names import is_a_gene
from scale_tsne._display.saving import save_figure
from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.paths import Location
from scale_tsne._engine.storage.scratch import scratch_parent
from scale_tsne._errors import InputError, say
from scale_tsne._options.checks import split_list
from scale_tsne._options.values import StatedKind
from scale_tsne._study.features.places import markers_in_obs
from scale_tsne._study.markers import ranked_genes, stored_markers
from scale_tsne._study.study import Study

from .drawing import open_to_draw, with_columns
from .opening import study_in
from .schedulers.site import Site
from .schedulers.workers import worker_count, workers_for

_TOTALS = ("total_counts", "n_genes_by_counts")  # of obs; they outlast dropped genes
_MARKERS = "markers_to_draw"  # in uns
_GENES_KEPT = 10
_LEAST_BUDGET = 10**6  # bytes; it is refused with the amount that is needed


@dataclass(frozen=True)
class GroupPicture:
    is_heatmap: bool
    """Or else it is a dot plot."""
    groupby: str
    genes: Sequence[str]
    layer: str | None
    values: StatedKind | None


def draw_groups(file: Location, target: Path, wanted: GroupPicture, site: Site, run: Run) -> None:
    if target.suffix.lower() == ".html":
        raise InputError(f"Only a map can be a page. End {target} with .png, .pdf or .svg.")
    study = study_in(open_to_draw(file, target))
    study.column("obs", wanted.groupby)  # it refuses a column that is missing
    in_obs = markers_in_obs(study)
    adata = with_columns(study, [wanted.groupby, *in_obs, *_TOTALS])
    genes = _gene_names(study, wanted.genes, in_obs) or None

    run.scratch = scratch_parent(run.scratch, target.resolve().parent)
    plt.switch_backend("agg")  # no window is wanted
    with ExitStack() as stack:
        if worker_count(site):
            stack.enter_context(workers_for(run, site, Estimate(), say=lambda _: None))
        options: dict[str, Any] = {
            "groupby": wanted.groupby,
            "layer": wanted.layer,
            "values": wanted.values,
            "n_jobs": run.threads,
            "client": run.client,
            "memory": _memory_left(run, adata),
            "scratch": run.scratch,
        }
        if wanted.is_heatmap:
            figure = pl.heatmap(adata, var_names=genes, return_fig=True, **options)
        else:
            key = _MARKERS if genes else _key_of_markers(adata, options)
            figure = pl.dotplot(adata, genes, key=key, return_fig=True, **options)
    assert isinstance(figure, Figure)
    save_figure(figure, target, bbox_inches="tight")
    plt.close(figure)


def _memory_left(run: Run, adata: AnnData) -> int | None:
    """Beside the columns of obs that were loaded."""
    if run.memory is None:
        return None
    return max(run.memory - int(adata.obs.memory_usage().sum()), _LEAST_BUDGET)


def _key_of_markers(adata: AnnData, options: dict[str, Any]) -> str:
    """Of stored markers of these very groups, or else of new ones, which are not saved."""
    study, groupby = Study(adata), options["groupby"]
    for key in study.uns:
        with suppress(InputError):  # they are of other groups
            if markers := stored_markers(study, key):
                ranked_genes(study, key, markers, groupby)
                return key
    say(f"The file has no markers of {groupby!r}, so they are found now")
    tl.markers(adata, key_added=_MARKERS, n_genes=_GENES_KEPT, progress=False, **options)
    return _MARKERS


def _gene_names(study: Study, given: Sequence[str], in_obs: Sequence[str]) -> list[str]:
    """Commas part names, unless a name has them."""
    names = []
    for text in given:
        is_one_name = text in in_obs or is_a_gene(study.adata, text)
        names += [text] if is_one_name else split_list([text])
    return names
