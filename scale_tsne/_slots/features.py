"""Features that an assay counts beside its genes, to measure its own errors."""

import re

import numpy as np
import pandas as pd

from .gene_names import gene_names

# Decoy probes and unused barcodes of the spatial platforms, and the reads that HTSeq and STAR gave to no gene.
CONTROL = re.compile(
    r"(blank|neg(ative)?[-_. ]?(control)?[-_. ]?(prb|probe|codeword)?|(system|genomic)[-_. ]?control|false[-_. ]?code"
    r"|(unassigned|deprecated)[-_. ]?codeword|intergenic[-_. ]?region)([-_. ]?\d+|[-_. ][a-z]?\d+)"
    r"|neg(ative)?[-_. ]?(control|prb|probe).*|antisense_.+"
    r"|__(no_feature|ambiguous|too_low_aqual|not_aligned|alignment_not_unique)"
    r"|n_(unmapped|multimapping|nofeature|ambiguous)",
    re.I,
)


def is_control(name: str) -> bool:
    return CONTROL.fullmatch(name) is not None


def mitochondrial(var: pd.DataFrame) -> np.ndarray:
    """var["mt"], as scanpy's tutorials make it, or else the genes with a name that begins with MT- or mt-."""
    if "mt" in var.columns and var["mt"].dtype.kind == "b":
        return var["mt"].to_numpy(bool, na_value=False)
    return np.any([pd.Index(names).str.match("mt[-:]", case=False) for names in gene_names(var).T], axis=0)
