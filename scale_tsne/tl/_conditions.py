from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd
from anndata import AnnData

from scale_tsne._display.progress.display import Progress
from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._options.checks import from_arguments
from scale_tsne._options.conditions import (
    FEWEST_CELLS,
    DesignOptions,
    DifferencesOptions,
    PseudobulkOptions,
)
from scale_tsne._options.values import StatedKind
from scale_tsne._steps.calling import call, study_of
from scale_tsne._steps.conditions.abundance import abundance_in
from scale_tsne._steps.conditions.differences import FindDifferences
from scale_tsne._steps.conditions.pseudobulk import Pseudobulk
from scale_tsne._study.conditions.abundance import Abundance
from scale_tsne._study.conditions.census import census_of
from scale_tsne._study.features.places import with_word_on_expression

if TYPE_CHECKING:
    from distributed import Client


def pseudobulk(
    adata: AnnData,
    within: str | None = None,
    *,
    sample: str = "sample",
    layer: str | None = None,
    values: StatedKind | None = None,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    progress: Progress = None,
    memory: int | str | None = None,
    scratch: AnyPath | None = None,
) -> AnnData:
    """Sum the raw counts of each sample and group, in one pass over counts that may stay on disk.

    Of a cytometer's intensities it takes the medians, also of the markers that were left out of
    the map. The arguments not listed are those of `markers`.

    Args:
        within: The column of `obs` that holds the groups. By default a sample's cells are one.
        sample: The column of `obs` that names the samples.
        layer: The layer that holds the raw counts, or "raw". By default they are found.

    Returns:
        An AnnData with a row for each sample and group that has cells. Its `obs` has `n_cells` and
        the columns that go with the samples, and `uns["summary"]` is "sum" or "median".

    Examples:
        >>> bulk = scale_tsne.tl.pseudobulk(adata, "cell_type")
    """
    step = Pseudobulk(from_arguments(PseudobulkOptions, locals()))
    study = with_word_on_expression(study_of(adata), values, layer, None)
    return call(study, [step], n_jobs, client, progress, memory=memory, scratch=scratch).answer


def compare(
    adata: AnnData,
    by: str,
    *,
    within: str | None = None,
    paired: str | None = None,
    reference: str | float | None = None,
    sample: str | None = None,
    covariates: str | Sequence[str] = (),
    min_cells: int = FEWEST_CELLS,
    layer: str | None = None,
    values: StatedKind | None = None,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    progress: Progress = None,
    memory: int | str | None = None,
    scratch: AnyPath | None = None,
) -> pd.DataFrame:
    """Find the genes that differ between conditions, with samples as the replicates.

    The sums of `pseudobulk` are tested by PyDESeq2 (the extra `compare`), and its medians by a
    t-test. A design without replicates, or a confounded one, is refused. A warning names the
    groups that have too few cells. The arguments not listed are those of `pseudobulk`.

    Args:
        by: The column of `obs` that holds the conditions.
        within: The column that holds the groups, such as cell types. Each is tested on its own.
            By default all cells are one group.
        paired: The column that names the donors, if each gave samples to several conditions.
        reference: The condition that each other one is compared with. By default the one that is
            named like a control, or else the first.
        sample: The column that names the replicates. By default the donors of `paired`, or else
            "sample".
        covariates: Columns to adjust for, such as batch, sex or age. Running numbers that samples
            share, such as 1, 2 and 3, are categories.
        min_cells: A sample with fewer cells in a group is left out of that group's test.

    Returns:
        A table with a row for each `group`, `condition` and `gene`, the clearest first. It has
        `log2_fold_change`, `pvalue` and `padj`, which is adjusted within the group and condition.
        Genes with under 10 counts are left out, and those that DESeq2 filters have no `padj`. For
        medians it also has their `difference`, which for arcsinh values is ln 2 times the
        `log2_fold_change`.

    Examples:
        >>> table = scale_tsne.tl.compare(adata, "condition", within="cell_type", paired="donor")
        >>> table[table["padj"] < 0.05].groupby("group").size()
    """
    step = FindDifferences(from_arguments(DifferencesOptions, locals()))
    study = with_word_on_expression(study_of(adata), values, layer, None)
    made = call(study, [step], n_jobs, client, progress, memory=memory, scratch=scratch)
    return made.answer.table


def abundance(
    adata: AnnData,
    by: str,
    within: str,
    *,
    paired: str | None = None,
    reference: str | float | None = None,
    sample: str | None = None,
    covariates: str | Sequence[str] = (),
    min_cells: int = FEWEST_CELLS,
) -> Abundance:
    """Find each sample's share of each group, and test whether conditions differ in those shares.

    It is a t-test of their arcsine square roots, with samples as the replicates. Cells in no group
    are not counted. The arguments are those of `compare`, but `min_cells` is of a whole sample.

    Returns:
        Two tables. `shares` has each `sample`'s `n_cells` and `share` of each `group`. `tests` has
        each group's mean `share` and `reference_share`, `log2_fold_change`, `pvalue` and `padj`.

    Examples:
        >>> found = scale_tsne.tl.abundance(adata, "condition", "cell_type", paired="donor")
        >>> found.tests.sort_values("padj")
    """
    options = from_arguments(DesignOptions, locals())
    return abundance_in(census_of(study_of(adata), options))
