"""The page on a comparison of conditions."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from scale_tsne._display.report.page import write_page
from scale_tsne._display.saving import as_png
from scale_tsne._methods.conditions.deseq import FEWEST_COUNTS
from scale_tsne._methods.conditions.t_tests import name_of_test
from scale_tsne._options.conditions import SIGNIFICANT
from scale_tsne._study.conditions.abundance import Abundance
from scale_tsne._study.conditions.design import Design

from .differences import Differences

DRAWING = 200e6  # bytes, for Matplotlib and its pictures
_MOST_GENES = 15  # of each test
_TEST = ["group", "condition"]


def write_comparison(
    target: Path, found: Differences, abundance: Abundance, warnings: Sequence[str]
) -> None:
    from matplotlib.figure import Figure

    from scale_tsne._display.pictures.abundance import draw_abundance
    from scale_tsne._display.pictures.volcanoes import draw_volcanoes

    volcanoes, shares = Figure(), Figure()
    draw_volcanoes(volcanoes, found.table)
    has_shares = len(found.census.groups) > 1
    if has_shares:
        draw_abundance(shares, abundance)
    write_page(
        target,
        " ".join(_methods(found, has_shares)),
        template="comparison.html",
        found=found,
        significant=SIGNIFICANT,
        overview=_overview(found),
        left_out=pd.DataFrame(found.left_out),
        volcanoes=as_png(volcanoes),
        leading=_leading_genes(found.table),
        shares=has_shares and as_png(shares),
        share_tests=abundance.tests,
        warnings=warnings,
    )


def _leading_genes(table: pd.DataFrame) -> dict[object, pd.DataFrame]:
    """Of each test in which any differ."""
    tests = table[table["padj"] < SIGNIFICANT].groupby(_TEST, sort=False)
    columns = ["gene", "log2_fold_change", "padj"]
    return {test: genes[columns].head(_MOST_GENES) for test, genes in tests}


def _overview(found: Differences) -> pd.DataFrame:
    """A row for each test."""
    table = found.table
    differs = table["padj"] < SIGNIFICANT
    marks = table[_TEST].assign(
        tested=table["pvalue"].notna(),
        up=differs & (table["statistic"] > 0),
        down=differs & (table["statistic"] < 0),
    )
    overview = marks.groupby(_TEST, sort=False).sum().reset_index()
    sizes = found.census.pools.sizes
    overview.insert(2, "samples", [len(test.pools) for test in found.tests])
    overview.insert(3, "cells", [sizes[test.pools].sum() for test in found.tests])
    return overview


def _methods(found: Differences, has_shares: bool) -> Iterator[str]:
    design = found.census.design
    options = design.options
    is_adjusted = any(test.contrast.covariates.size for test in found.tests)
    t_test = name_of_test(design.paired is not None, is_adjusted)
    cells = f"its cells of each {options.within}" if options.within else "its cells"
    yield (
        f"Each {options.by} was compared with {design.reference}, with samples as replicates"
        f"{''.join(_adjustments(design))}."
    )
    if found.summaries.are_sums:
        yield f"A sample's counts were summed over {cells}."
        yield (
            f"Genes with {FEWEST_COUNTS} counts or more were tested by the Wald test of DESeq2 "
            f"(Love et al., 2014), in PyDESeq2 {version('pydeseq2')} (Muzellec et al., 2023)."
        )
    else:
        yield f"A sample's median of each marker was taken over {cells}, and tested by {t_test}."
    yield f"A sample took part where it had at least {options.min_cells} cells."
    if has_shares:
        yield f"The arcsine square roots of the groups' shares were tested by {t_test}."
    yield "P-values were adjusted by Benjamini and Hochberg's method, for each test on its own."


def _adjustments(design: Design) -> Iterator[str]:
    if design.paired:
        yield f", paired by {design.paired}"
    for name, column in design.covariates.items():
        kind = "categories" if column.dtype == "category" else "a number"
        yield f", adjusted for {name} as {kind}"
