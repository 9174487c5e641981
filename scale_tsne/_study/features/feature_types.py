"""What each feature is: a gene, a mitochondrial gene, an antibody, a peak or a control."""

import re
from functools import lru_cache

import numpy as np
import pandas as pd

from .gene_names import gene_names

GENE = "Gene Expression"
PEAK = "Peaks"
_CONTROL_PROBE = "control probes"

_TYPE_COLUMN = re.compile("(feature.?)?types?|modality|assay", re.I)
_SPELLINGS = {GENE: "gene.?expression|gex|rna", PEAK: "peaks?|atac|chromatin.?accessibility"}
# Decoy probes and unused barcodes of the spatial platforms, and the reads that HTSeq and STAR gave
# to no gene.
_CONTROL = re.compile(
    r"(?!(?-i:neg-\d)$)"  # the worm's gene
    r"((blank|neg(ative)?[-_. ]?(control)?[-_. ]?(prb|probe|codeword)?"
    r"|(system|genomic)[-_. ]?control|false[-_. ]?code"
    r"|(unassigned|deprecated)[-_. ]?codeword|intergenic[-_. ]?region"
    r")([-_. ]?\d+|[-_. ][a-z]?\d+)"  # each of the above is numbered
    r"|neg(ative)?[-_. ]?(control|prb|probe).*|antisense_.+"
    r"|__(no_feature|ambiguous|too_low_aqual|not_aligned|alignment_not_unique)"
    r"|n_(unmapped|multimapping|nofeature|ambiguous))",
    re.I,
)
_BY_NAME = {
    _CONTROL_PROBE: _CONTROL,
    PEAK: re.compile(r"[\w.]+[:_-]\d+[_-]\d{3,}"),  # chr1:1000-1500
    "Antibody Capture": re.compile(
        r".*([-_. ]total[-_]?seq[-_]?[abcd]|\|pabo)|(adt|hto)[-_].+|.+[-_]adt", re.I
    ),
}
_FEWEST_PEAKS = 100

# The 13 proteins of an animal's mitochondrial genome, as people, mice, flies, worms and NCBI spell
# them.
_MITO_PROTEINS = {
    "ND1": "(nd|nad|nduo-)1",
    "ND2": "(nd|nad|nduo-)2",
    "ND3": "(nd|nad|nduo-)3",
    "ND4": "(nd|nad|nduo-)4",
    "ND4L": "(nd|nad|nduo-)4L",
    "ND5": "(nd|nad|nduo-)5",
    "ND6": "(nd|nad|nduo-)6",
    "CO1": "(co|cox|ctc-)(1|i)",
    "CO2": "(co|cox|ctc-)(2|ii)",
    "CO3": "(co|cox|ctc-)(3|iii)",
    "ATP6": "atp(ase|-)?6",
    "ATP8": "atp(ase|-)?8",
    "CYB": "cyb|cyt-?b|cob|ctb-1",
}
_MITO_PREFIX = re.compile(r"(?:.*_)?mt[-:]", re.I)  # perhaps behind a genome, as in mm10___mt-Nd1
_ANY_PROTEIN = "|".join(f"(?P<{name}>{rule})" for name, rule in _MITO_PROTEINS.items())
_MITO_PROTEIN = re.compile(rf"(?:.*_)?(?:mt[-:._]?)?(?:{_ANY_PROTEIN})", re.I)
_LONGEST_PROTEIN_NAME = 23
_FEWEST_BARE_NAMES = 5  # fewer are something else: COX2 is also a name of PTGS2
_CHROMOSOME_COLUMNS = ["chromosome", "chrom", "chr", "seqnames", "Chromosome"]
_MITO_CHROMOSOME = "(chr)?mt?|mtdna|mito.*"


def is_control(name: str) -> bool:
    return _CONTROL.fullmatch(name) is not None


def feature_types(var: pd.DataFrame) -> np.ndarray:
    """By the column that tells genes from other features, if there is one, and by their names."""
    by_name = _by_name(tuple(var.index.astype(str))).copy()
    stated = _stated_types(var)
    if stated is None:
        return by_name
    is_control_among_genes = (stated == GENE) & (by_name == _CONTROL_PROBE)
    return np.where(pd.isna(stated) | is_control_among_genes, by_name, stated)


def _stated_types(var: pd.DataFrame) -> np.ndarray | None:
    """From the first column of types that calls some features genes or peaks."""
    for title in var.columns:
        if not _TYPE_COLUMN.fullmatch(str(title)):
            continue
        words = set(var[title].dropna().astype(str))
        type_of = {word: _usual_spelling(word) for word in words}
        if GENE in type_of.values() or PEAK in type_of.values():
            return var[title].astype(str).map(type_of).to_numpy(object)
    return None


def _usual_spelling(stated_type: str) -> str:
    for usual, pattern in _SPELLINGS.items():
        if re.fullmatch(pattern, stated_type, re.I):
            return usual
    return stated_type


@lru_cache(4)
def _by_name(names: tuple[str, ...]) -> np.ndarray:
    types = np.full(len(names), GENE, object)
    for kind, pattern in _BY_NAME.items():
        types[[pattern.fullmatch(name) is not None for name in names]] = kind
    is_peak = types == PEAK
    enough_peaks = min(_FEWEST_PEAKS, len(types) / 2)
    if np.count_nonzero(is_peak) < enough_peaks:  # a few such names are those of genes
        types[is_peak] = GENE
    return types


def counted_as_genes(types: np.ndarray) -> np.ndarray:
    """Where there are no genes, as in a panel of antibodies alone, the commonest type stands in."""
    if GENE in types or not len(types):
        return types == GENE
    commonest = pd.Series(types).mode()[0]
    return types == commonest


def mitochondrial(var: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Which genes are mitochondrial, and which of the 13 proteins are not among them.

    var["mt"] decides, as scanpy's tutorials make it. Without one that marks any, the names do, or
    the chromosome.
    """
    names = gene_names(var)
    proteins = _mito_proteins(names)
    if "mt" in var.columns and var["mt"].dtype.kind == "b" and var["mt"].any():
        found = var["mt"].to_numpy(bool, na_value=False)
    else:
        found = _mito_by_name(names, proteins) | _mito_by_chromosome(var)

    names_tell_nothing = (proteins == "").all()
    if names_tell_nothing and found.sum() >= len(_MITO_PROTEINS):
        return found, []
    present = set(proteins[found])
    return found, [name for name in _MITO_PROTEINS if name not in present]


def _mito_proteins(names: np.ndarray) -> np.ndarray:
    """The mitochondrial protein that any of each gene's names spells, or ""."""
    proteins = np.full(len(names), "", object)
    for column in names.T:
        for at, name in enumerate(column):
            if len(name) > _LONGEST_PROTEIN_NAME:
                continue
            if match := _MITO_PROTEIN.fullmatch(name):
                proteins[at] = match.lastgroup
    return proteins


def _mito_by_name(names: np.ndarray, proteins: np.ndarray) -> np.ndarray:
    found = np.zeros(len(names), bool)
    for column in names.T:
        found |= [_MITO_PREFIX.match(name) is not None for name in column]
    if len(set(proteins) - {""}) >= _FEWEST_BARE_NAMES:
        found |= proteins != ""
    return found


def _mito_by_chromosome(var: pd.DataFrame) -> np.ndarray:
    found = np.zeros(len(var), bool)
    for title in var.columns.intersection(_CHROMOSOME_COLUMNS):
        chromosomes = var[title].astype(str)
        found |= chromosomes.str.fullmatch(_MITO_CHROMOSOME, case=False).to_numpy(bool)
    return found
