"""A paragraph for a paper. Each sentence comes from the record of a step that led to the map, and none is a default."""

from collections.abc import Iterator, Sequence

from scale_tsne._study.maps import describes
from scale_tsne._study.records.origins import our_records
from scale_tsne._study.study import Study

from .findings import Findings, is_current

REFERENCES = {
    "de Leeuw, 1977": "de Leeuw (1977). Applications of convex analysis to multidimensional scaling. Recent "
    "Developments in Statistics.",
    "Dong et al., 2011": "Dong, Charikar and Li (2011). Efficient k-nearest neighbor graph construction for generic "
    "similarity measures. Proceedings of the 20th International Conference on World Wide Web.",
    "Kang et al., 2021": "Kang et al. (2021). Efficient and precise single-cell reference atlas mapping with Symphony. "
    "Nature Communications 12.",
    "Kobak and Berens, 2019": "Kobak and Berens (2019). The art of using t-SNE for single-cell transcriptomics. "
    "Nature Communications 10.",
    "Kobak et al., 2019": "Kobak, Linderman, Steinerberger, Kluger and Berens (2019). Heavy-tailed kernels reveal a "
    "finer cluster structure in t-SNE visualisations. ECML PKDD.",
    "Korsunsky et al., 2019": "Korsunsky et al. (2019). Fast, sensitive and accurate integration of single-cell data "
    "with Harmony. Nature Methods 16.",
    "McInnes et al., 2018": "McInnes, Healy and Melville (2018). UMAP: Uniform Manifold Approximation and Projection "
    "for dimension reduction. arXiv:1802.03426.",
    "Satija et al., 2015": "Satija, Farrell, Gennert, Schier and Regev (2015). Spatial reconstruction of single-cell "
    "gene expression data. Nature Biotechnology 33.",
    "Traag et al., 2019": "Traag, Waltman and van Eck (2019). From Louvain to Leiden: guaranteeing well-connected "
    "communities. Scientific Reports 9.",
    "van der Maaten, 2014": "van der Maaten (2014). Accelerating t-SNE using tree-based algorithms. JMLR 15.",
    "van der Maaten and Hinton, 2008": "van der Maaten and Hinton (2008). Visualizing data using t-SNE. JMLR 9.",
    "Zheng et al., 2019": "Zheng, Pawar and Goodman (2019). Graph drawing by stochastic gradient descent. "
    "IEEE Transactions on Visualization and Computer Graphics 25.",
}


class Methods:
    def __init__(self, study: Study, maps: Sequence[Findings]) -> None:
        sentences = [sentence for each in maps for sentence in each.record.history]
        sentences += [sentence for each in maps for sentence in _of_map(study, each)]
        # Of other steps, what rests on nothing but the maps' own history. A saved study has lost their order.
        for record in sorted((each for _, each in our_records(study)), key=lambda each: len(each.history)):
            if not record.matrices and set(record.history) <= set(sentences) and is_current(study, record):
                sentences += record.methods
        self.paragraph = " ".join(dict.fromkeys(sentences))
        self.references = [entry for name, entry in REFERENCES.items() if name in self.paragraph]


def _of_map(study: Study, found: Findings) -> Iterator[str]:
    record, scores = found.record, found.scores
    if not (record.step and describes(record, study, found.key)):
        what = "was changed after scale_tsne made it" if record.step else "has no record of scale_tsne's"
        yield f"[The map {found.key} {what}: describe how it was made.]"
    else:
        yield from record.methods
        yield from [f"{study.n_obs:,} of its {record.n_cells:,} cells are shown."] * (study.n_obs < record.n_cells)
    if scores:
        yield (
            f"The map keeps {scores['neighbors_kept']:.0%} of each cell's ten nearest neighbours, and its distances "
            f"have a Spearman correlation of {scores['distance_correlation']:.2f} with those in the data."
        )
