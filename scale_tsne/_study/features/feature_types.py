"""What each feature is: a gene, a mitochondrial one, an antibody, a peak, a spike-in, a control."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from .gene_names import Genes, gene_names, genes_of

GENE = "Gene Expression"
PEAK = "Peaks"
_CONTROL_PROBE = "control probes"
_SPIKE_IN = "spike-ins"
ANTIBODY = "Antibody Capture"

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
# ERCC-00002, which R spells ERCC.00002, Lexogen's SIRV1 and ENCODE's gSpikein_phiX174. ERCC1 to
# ERCC8 are genes.
_SPIKE_IN_NAME = re.compile(r"(.*_)?(ercc[-._]?\d{4}|sirv\d|[gt]?spike-?in[-_]).*", re.I)
_BIOTYPE_COLUMN = re.compile("((feature|gene).?)?(bio)?types?", re.I)
_SPIKE_IN_BIOTYPE = re.compile("spike.?ins?", re.I)
_PEAK_NAME = re.compile(r"[\w.]+[:_-]\d+[_-]\d{3,}")  # chr1:1000-1500
_ANTIBODY_NAME = re.compile(
    r"(?!(?-i:adt-\d)$)"  # the worm's genes
    r"(.*([-_. ]total[-_]?seq[-_]?[abcd]|\|pabo)|(adt|hto)[-_].+|.+[-_]adt)",
    re.I,
)
# Each pattern with the words of which a name must hold one. They spare most names the pattern.
_BY_NAME = {
    _CONTROL_PROBE: (_CONTROL, ("blank", "neg", "control", "code", "region", "_")),
    _SPIKE_IN: (_SPIKE_IN_NAME, ("ercc", "sirv", "spike")),
    PEAK: (_PEAK_NAME, ("-", "_")),
    ANTIBODY: (_ANTIBODY_NAME, ("seq", "pabo", "adt", "hto")),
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
_PROTEIN_WORDS = ("nd", "nad", "co", "ct", "atp", "cy")  # each spelling holds one
_MITO_RNA = re.compile(r"mt[-:](rnr[12]|t[a-z][12]?)$", re.I)
_LONGEST_PROTEIN_NAME = 23
_FEWEST_BARE_NAMES = 5  # fewer are something else: COX2 is also a name of PTGS2
_CHROMOSOME_COLUMNS = ["chromosome", "chrom", "chr", "seqnames", "Chromosome"]
_MITO_CHROMOSOME = "(chr)?mt?|mtdna|mito.*"


class _SearchText:
    """Names as one text, which is searched many times faster than each name by itself."""

    def __init__(self, names: np.ndarray) -> None:
        self._text = " ".join(names).encode("ascii", "replace").lower()  # a byte for each letter
        lengths = np.fromiter(map(len, names), int, len(names))
        self._ends = np.cumsum(lengths + 1) - 1

    def holding(self, words: Sequence[str]) -> list[int]:
        """The places of the names that hold one of these words, in either case."""
        starts = []
        for word in words:
            starts += [match.start() for match in re.finditer(word.encode(), self._text)]
        return np.unique(np.searchsorted(self._ends, starts)).tolist()


def is_control(name: str) -> bool:
    return _CONTROL.fullmatch(name) is not None


def feature_types(var: pd.DataFrame) -> np.ndarray:
    """By the column that tells genes from other features, if there is one, and by their names."""
    types = _by_any_name(genes_of(var)).copy()
    stated = _stated_types(var)
    if stated is not None:
        # Cell Ranger calls all that is in its reference a gene.
        is_added_to_genes = (stated == GENE) & ((types == _CONTROL_PROBE) | (types == _SPIKE_IN))
        types = np.where(pd.isna(stated) | is_added_to_genes, types, stated)
    types[_stated_spike_ins(var)] = _SPIKE_IN
    return types


def _stated_spike_ins(var: pd.DataFrame) -> np.ndarray:
    """As by CELLxGENE's feature_biotype."""
    found = np.zeros(len(var), bool)
    for title, column in var.items():
        if _BIOTYPE_COLUMN.fullmatch(str(title)):
            words = [word for word in column.unique() if _SPIKE_IN_BIOTYPE.fullmatch(str(word))]
            found |= column.isin(words).to_numpy(bool)
    return found


def _stated_types(var: pd.DataFrame) -> np.ndarray | None:
    """From the first column of types that calls some features genes or peaks."""
    for title in var.columns:
        if not _TYPE_COLUMN.fullmatch(str(title)):
            continue
        codes, words = pd.factorize(var[title])
        types = [_usual_spelling(str(word)) for word in words]
        if GENE in types or PEAK in types:
            return np.array([*types, None], object)[codes]  # a missing one has the code -1
    return None


def _usual_spelling(stated_type: str) -> str:
    for usual, pattern in _SPELLINGS.items():
        if re.fullmatch(pattern, stated_type, re.I):
            return usual
    return stated_type


@lru_cache(4)
def _by_any_name(genes: Genes) -> np.ndarray:
    types = _by_name(genes.var_names)
    if genes.symbols is genes.var_names:
        return types
    return np.where(types == GENE, _by_name(genes.symbols), types)


def _by_name(names: np.ndarray) -> np.ndarray:
    types = np.full(len(names), GENE, object)
    text = _SearchText(names)
    for kind, (pattern, words) in _BY_NAME.items():
        types[[at for at in text.holding(words) if pattern.fullmatch(names[at])]] = kind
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


def marks_mitochondrial(var: pd.DataFrame) -> bool:
    return "mt" in var.columns and var["mt"].dtype.kind == "b" and bool(var["mt"].any())


def mitochondrial(var: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Which genes are mitochondrial, and which of the 13 proteins are not among them.

    var["mt"] decides, as scanpy's tutorials make it. Without one that marks any, the names do, or
    the chromosome.
    """
    names = np.column_stack([gene_names(var), genes_of(var).symbols])
    proteins = _mito_proteins(names)
    if marks_mitochondrial(var):
        found = var["mt"].to_numpy(bool, na_value=False)
    else:
        found = _mito_by_name(names, proteins) | _mito_by_chromosome(var)

    # Under names of another scheme, nothing shows that any is missing.
    has_known_names = (proteins != "").any() or any(map(_MITO_RNA.search, names[found].ravel()))
    if not has_known_names:
        return found, []
    present = set(proteins[found])
    return found, [name for name in _MITO_PROTEINS if name not in present]


def _mito_proteins(names: np.ndarray) -> np.ndarray:
    """The mitochondrial protein that any of each gene's names spells, or ""."""
    proteins = np.full(len(names), "", object)
    for column in names.T:
        for at in _SearchText(column).holding(_PROTEIN_WORDS):
            name = column[at]
            if len(name) > _LONGEST_PROTEIN_NAME:
                continue
            if match := _MITO_PROTEIN.fullmatch(name):
                proteins[at] = match.lastgroup
    return proteins


def _mito_by_name(names: np.ndarray, proteins: np.ndarray) -> np.ndarray:
    found = np.zeros(len(names), bool)
    for column in names.T:
        candidates = _SearchText(column).holding(["mt"])
        found[[at for at in candidates if _MITO_PREFIX.match(column[at])]] = True
    if len(set(proteins) - {""}) >= _FEWEST_BARE_NAMES:
        found |= proteins != ""
    return found


def _mito_by_chromosome(var: pd.DataFrame) -> np.ndarray:
    found = np.zeros(len(var), bool)
    for title in var.columns.intersection(_CHROMOSOME_COLUMNS):
        chromosomes = var[title].astype(str)
        found |= chromosomes.str.fullmatch(_MITO_CHROMOSOME, case=False).to_numpy(bool)
    return found
