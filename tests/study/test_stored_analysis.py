"""The records of pp.neighbors, tl.markers, tl.islands and tl.quality in format 1, which later
releases must open.
"""

from pathlib import Path

import anndata
import pytest

from scale_tsne._errors import InputError
from scale_tsne._steps.evaluation import open_map
from scale_tsne._steps.optional.quality import quality_record
from scale_tsne._steps.report.methods import methods_paragraph
from scale_tsne._study.edges import stored_distances
from scale_tsne._study.graphs import named_graph
from scale_tsne._study.islands import stored_islands
from scale_tsne._study.study import Study

FILE = Path(__file__).parents[1] / "fixtures" / "analysis1" / "judged.h5ad"


def test_they_open_and_a_newer_format_is_refused():
    adata = anndata.read_h5ad(FILE)  # a line of 120 cells, whose map is cut after 80
    islands = stored_islands(Study(adata), None)
    assert islands.sizes.tolist() == [80, 40] and islands.pairs.tolist() == [[0, 1]]
    quality = quality_record(Study(adata), "X_tsne")
    assert open_map(Study(adata), None, None).is_subject_of(quality)
    assert quality.scores["islands"]["cells"].tolist() == [80, 40]
    assert stored_distances(Study(adata), named_graph(Study(adata), "neighbors")).nnz == 120 * 4
    assert all(
        said in methods_paragraph(Study(adata), [])
        for said in ("5 nearest neighbours", "group of tsne_island")
    )
    adata.uns["tsne_islands"]["format_version"] = 99
    with pytest.raises(InputError, match="newer"):
        stored_islands(Study(adata), None)
