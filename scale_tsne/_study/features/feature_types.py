"""What each feature is: a gene, a mitochondrial gene, an antibody, a peak, a control, or a technical channel."""

import re
from functools import lru_cache

import numpy as np
import pandas as pd

from .gene_names import gene_names

GENE, PEAK = "Gene Expression", "Peaks"

_TYPE_COLUMN = re.compile("(feature.?)?types?|modality|assay", re.I)
_TYPES = {GENE: "gene.?expression|gex|rna", PEAK: "peaks?|atac|chromatin.?accessibility"}
# Decoy probes and unused barcodes of the spatial platforms, and the reads that HTSeq and STAR gave to no gene.
_CONTROL = re.compile(
    r"(?!(?-i:neg-\d)$)"  # the worm's gene
    r"((blank|neg(ative)?[-_. ]?(control)?[-_. ]?(prb|probe|codeword)?|(system|genomic)[-_. ]?control|false[-_. ]?code"
    r"|(unassigned|deprecated)[-_. ]?codeword|intergenic[-_. ]?region)([-_. ]?\d+|[-_. ][a-z]?\d+)"
    r"|neg(ative)?[-_. ]?(control|prb|probe).*|antisense_.+"
    r"|__(no_feature|ambiguous|too_low_aqual|not_aligned|alignment_not_unique)"
    r"|n_(unmapped|multimapping|nofeature|ambiguous))",
    re.I,
)
_BY_NAME = {
    "control probes": _CONTROL,
    PEAK: re.compile(r"[\w.]+[:_-]\d+[_-]\d{3,}"),  # chr1:1000-1500
    "Antibody Capture": re.compile(r".*([-_. ]total[-_]?seq[-_]?[abcd]|\|pabo)|(adt|hto)[-_].+|.+[-_]adt", re.I),
}
# The 13 proteins of an animal's mitochondrial genome, as people, mice, flies, worms and NCBI spell them.
_MITO_PROTEINS = {
    **{f"ND{n}": f"(nd|nad|nduo-){n}" for n in ("1", "2", "3", "4", "4L", "5", "6")},
    **{f"CO{n}": f"(co|cox|ctc-)({n}|{'i' * n})" for n in (1, 2, 3)},
    **{f"ATP{n}": f"atp(ase|-)?{n}" for n in (6, 8)},
    "CYB": "cyb|cyt-?b|cob|ctb-1",
}
_MITO_PREFIX = re.compile(r"(?:.*_)?mt[-:]", re.I)  # perhaps behind a genome, as in mm10___mt-Nd1
_MITO_PROTEIN = re.compile(
    r"(?:.*_)?(?:mt[-:._]?)?(?:" + "|".join(f"(?P<{name}>{rule})" for name, rule in _MITO_PROTEINS.items()) + ")", re.I
)


def is_control(name: str) -> bool:
    return _CONTROL.fullmatch(name) is not None


def feature_types(var: pd.DataFrame) -> np.ndarray:
    """By the column that tells genes from other features, if there is one, and by their names."""
    types = _by_name(tuple(var.index.astype(str))).copy()
    for stated in (var[title].dropna().astype(str) for title in var.columns if _TYPE_COLUMN.fullmatch(str(title))):
        kinds = {
            each: next((k for k, rule in _TYPES.items() if re.fullmatch(rule, each, re.I)), each)
            for each in set(stated)
        }
        if set(kinds.values()) & _TYPES.keys():
            told = var[stated.name].astype(str).map(kinds).to_numpy(object)
            return np.where(pd.isna(told) | ((told == GENE) & (types == "control probes")), types, told)
    return types


@lru_cache(4)
def _by_name(names: tuple[str, ...]) -> np.ndarray:
    types = np.full(len(names), GENE, object)
    for kind, pattern in _BY_NAME.items():
        types[[pattern.fullmatch(name) is not None for name in names]] = kind
    if np.count_nonzero(types == PEAK) < min(100, len(types) / 2):  # a few such names are those of genes
        types[types == PEAK] = GENE
    return types


def counted_as_genes(types: np.ndarray) -> np.ndarray:
    """Where there are no genes, as in a panel of antibodies alone, the commonest type stands in for them."""
    return types == (GENE if GENE in types or not len(types) else pd.Series(types).mode()[0])


def mitochondrial(var: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Which genes are mitochondrial, and which of the 13 proteins are not among them.

    var["mt"] decides, as scanpy's tutorials make it. Without one that marks any, the names do, or the chromosome.
    """
    names, proteins = gene_names(var), np.full(len(var), "", object)
    found = np.zeros(len(var), bool)
    for column in names.T:
        found |= [_MITO_PREFIX.match(name) is not None for name in column]
        for at in np.flatnonzero([len(name) < 24 for name in column]):
            proteins[at] = match.lastgroup if (match := _MITO_PROTEIN.fullmatch(column[at])) else proteins[at]
    if len(set(proteins) - {""}) > 4:  # a few bare names are something else: COX2 is also a name of PTGS2
        found |= proteins != ""
    for title in var.columns.intersection(["chromosome", "chrom", "chr", "seqnames", "Chromosome"]):
        found |= var[title].astype(str).str.fullmatch("(chr)?mt?|mtdna|mito.*", case=False).to_numpy(bool)
    if "mt" in var.columns and var["mt"].dtype.kind == "b" and var["mt"].any():
        found = var["mt"].to_numpy(bool, na_value=False)
    missing = [name for name in _MITO_PROTEINS if name not in set(proteins[found])]
    return found, missing if found.sum() < len(_MITO_PROTEINS) or (proteins != "").any() else []
