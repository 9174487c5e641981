"""What the page says of the clusters, and of the other groups that steps have found."""

from collections.abc import Iterator

import pandas as pd

from scale_tsne._steps.optional.leiden import ClustersRecord
from scale_tsne._steps.optional.markers import MarkersRecord
from scale_tsne._study.current import why_stale
from scale_tsne._study.labels import label_columns
from scale_tsne._study.markers import RankedGenes, ranked_genes
from scale_tsne._study.records.reading import our_records
from scale_tsne._study.study import Study

_TOP_GENES = 8


def group_tables(study: Study) -> dict[str, pd.DataFrame]:
    """For each column of labels, or with current marker genes: its groups' sizes and top genes."""
    markers = _current_markers(study)
    tables = {}
    for column in dict.fromkeys([*markers, *_columns_of_groups(study)]):
        sizes = study.column("obs", column).value_counts(sort=False)
        sizes = sizes[sizes > 0].rename(str)
        shares = (sizes / study.n_obs).map("{:.1%}".format)
        table = pd.DataFrame({"Group": sizes.index.astype(str), "Cells": sizes, "Share": shares})
        if ranked := markers.get(column):
            against = "all other cells" if ranked.against == "rest" else ranked.against
            genes = [_top_genes(ranked, group) for group in table["Group"]]
            table[f"Marker genes, against {against}"] = genes
        tables[column] = table
    return tables


def stale_groups(study: Study) -> Iterator[str]:
    """A line for each clustering and each set of markers that is stale, with its remedy."""
    for key, record in our_records(study, "clusters", "markers"):
        change = why_stale(study, record)
        if change and isinstance(record, MarkersRecord):
            yield f"uns[{key!r}] is left out: it {change}. `tl.markers` renews it."
        elif change and isinstance(record, ClustersRecord) and study.has(f"obs/{key}"):
            yield f"The clustering in obs[{key!r}] {change}. `tl.leiden` renews it."


def _current_markers(study: Study) -> dict[str, RankedGenes]:
    """By their column of obs. Of several entries, as after scanpy's filter, the first counts."""
    found: dict[str, RankedGenes] = {}
    for key, record in our_records(study, "markers"):
        if isinstance(record, MarkersRecord) and not why_stale(study, record):
            column = record.params.groupby
            found.setdefault(column, ranked_genes(study, key, record, column))
    return found


def _columns_of_groups(study: Study) -> list[str]:
    """Doublets, a map's islands and a projection have sections of their own."""
    labels = label_columns(study)
    columns = []
    for _, record in our_records(study):
        if record.step == "clusters":
            columns += [name for name in record.columns if study.has(f"obs/{name}")]
        elif record.step not in ("doublets", "islands", "map"):
            columns += [name for name in record.columns if name in labels]
    return columns


def _top_genes(ranked: RankedGenes, group: str) -> str:
    if group not in ranked.groups:
        return "not tested"
    is_raised = ranked.of(group)
    best = is_raised.index[is_raised][:_TOP_GENES]
    return ", ".join(map(ranked.names.label_of, best)) or "none"
