"""The records of pp.neighbors, tl.markers, tl.islands and tl.quality in format 1, which later
releases must open.
"""

from pathlib import Path

import anndata
import pytest

from scale_tsne._display.report.methods import Methods
from scale_tsne._errors import InputError
from scale_tsne._steps.judging import open_judged
from scale_tsne._steps.optional.quality import stored_scores
from scale_tsne._study.graphs import stored_distances
from scale_tsne._study.islands import stored_islands
from scale_tsne._study.study import Study

FILE = Path(__file__).parents[1] / "fixtures" / "analysis1" / "judged.h5ad"


def test_they_open_and_a_newer_format_is_refused():
    adata = anndata.read_h5ad(FILE)  # a line of 120 cells, whose map is cut after 80
    islands = stored_islands(Study(adata), None)
    assert islands.sizes.tolist() == [80, 40] and islands.pairs.tolist() == [[0, 1]]
    assert stored_scores(Study(adata), "X_tsne", open_judged(Study(adata), None, None))["islands"][
        "cells"
    ].tolist() == [80, 40]
    assert stored_distances(Study(adata), "neighbors").nnz == 120 * 4
    assert all(
        said in Methods(Study(adata), []).paragraph
        for said in ("5 nearest neighbours", "group of tsne_island")
    )
    adata.uns["tsne_islands"]["format_version"] = 3
    with pytest.raises(InputError, match="newer"):
        stored_islands(Study(adata), None)
