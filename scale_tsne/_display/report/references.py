"""The works that the steps' sentences cite, by the words that cite them."""

REFERENCES = {
    "de Leeuw, 1977": (
        "de Leeuw (1977). Applications of convex analysis to multidimensional scaling. Recent "
        "Developments in Statistics."
    ),
    "Dong et al., 2011": (
        "Dong, Charikar and Li (2011). Efficient k-nearest neighbor graph construction for "
        "generic similarity measures. Proceedings of the 20th International Conference on World "
        "Wide Web."
    ),
    "Germain et al., 2021": (
        "Germain et al. (2021). Doublet identification in single-cell sequencing data using "
        "scDblFinder. F1000Research 10."
    ),
    "Kang et al., 2021": (
        "Kang et al. (2021). Efficient and precise single-cell reference atlas mapping with "
        "Symphony. Nature Communications 12."
    ),
    "Kobak and Berens, 2019": (
        "Kobak and Berens (2019). The art of using t-SNE for single-cell transcriptomics. "
        "Nature Communications 10."
    ),
    "Kobak et al., 2019": (
        "Kobak, Linderman, Steinerberger, Kluger and Berens (2019). Heavy-tailed kernels reveal "
        "a finer cluster structure in t-SNE visualisations. ECML PKDD."
    ),
    "Korsunsky et al., 2019": (
        "Korsunsky et al. (2019). Fast, sensitive and accurate integration of single-cell data "
        "with Harmony. Nature Methods 16."
    ),
    "Love et al., 2014": (
        "Love, Huber and Anders (2014). Moderated estimation of fold change and dispersion for "
        "RNA-seq data with DESeq2. Genome Biology 15."
    ),
    "McInnes et al., 2018": (
        "McInnes, Healy and Melville (2018). UMAP: Uniform Manifold Approximation and "
        "Projection for dimension reduction. arXiv:1802.03426."
    ),
    "Muzellec et al., 2023": (
        "Muzellec, Teleńczuk, Cabeli and Andreux (2023). PyDESeq2: a python package for bulk "
        "RNA-seq differential expression analysis. Bioinformatics 39."
    ),
    "Satija et al., 2015": (
        "Satija, Farrell, Gennert, Schier and Regev (2015). Spatial reconstruction of "
        "single-cell gene expression data. Nature Biotechnology 33."
    ),
    "Traag et al., 2019": (
        "Traag, Waltman and van Eck (2019). From Louvain to Leiden: guaranteeing well-connected "
        "communities. Scientific Reports 9."
    ),
    "van der Maaten, 2014": (
        "van der Maaten (2014). Accelerating t-SNE using tree-based algorithms. JMLR 15."
    ),
    "van der Maaten and Hinton, 2008": (
        "van der Maaten and Hinton (2008). Visualizing data using t-SNE. JMLR 9."
    ),
    "Wolock et al., 2019": (
        "Wolock, Lopez and Klein (2019). Scrublet: computational identification of cell doublets "
        "in single-cell transcriptomic data. Cell Systems 8."
    ),
    "Zheng et al., 2019": (
        "Zheng, Pawar and Goodman (2019). Graph drawing by stochastic gradient descent. IEEE "
        "Transactions on Visualization and Computer Graphics 25."
    ),
}


def references_in(paragraph: str) -> list[str]:
    return [entry for citation, entry in REFERENCES.items() if citation in paragraph]
