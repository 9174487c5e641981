"""Which names of a var are symbols and which are IDs, and what they tell of a feature."""

import numpy as np
import pandas as pd
import pytest

from scale_tsne._study.features.feature_types import GENE, feature_types, mitochondrial
from scale_tsne._study.features.gene_names import genes_of, with_names_from

SYMBOLS = ["CD79A", "MS4A1", "LYZ", "MT-ND1"]
IDS = ["ENSG00000105369", "ENSG00000156738", "ENSG00000090382", "ENSG00000198888"]
NUMBERS = ["0", "1", "2", "3"]
NO_IDS = [""] * 4


def var_of(index, **columns):
    return pd.DataFrame(columns, index=index)


@pytest.mark.parametrize("dtype", [object, "category", "string"])
@pytest.mark.parametrize(
    ("index", "columns", "ids"),
    [
        pytest.param(IDS, {"feature_name": SYMBOLS}, IDS, id="CELLxGENE"),
        pytest.param(NUMBERS, {"feature_id": IDS, "feature_name": SYMBOLS}, IDS, id="Census"),
        pytest.param(list("7359"), {"feature_id": IDS, "feature_name": SYMBOLS}, IDS, id="subset"),
        pytest.param(SYMBOLS, {"gene_ids": IDS}, IDS, id="Cell Ranger"),
        pytest.param(IDS, {"gene_symbols": SYMBOLS}, IDS, id="scanpy by IDs"),
        pytest.param(IDS, {"gene_symbols-0": SYMBOLS}, IDS, id="concatenated"),
        pytest.param(SYMBOLS, {"features": SYMBOLS}, NO_IDS, id="SeuratDisk"),
        pytest.param(NUMBERS, {"_index": SYMBOLS}, NO_IDS, id="SeuratDisk's raw"),
        pytest.param(IDS, {"ID": IDS, "Symbol": SYMBOLS}, IDS, id="SingleCellExperiment"),
        pytest.param(SYMBOLS, {"Accession": IDS}, IDS, id="loom"),
        pytest.param(NUMBERS, {"Accession": IDS, "Gene": SYMBOLS}, IDS, id="loom, numbered"),
        pytest.param(list("abcd"), {"gene_name": SYMBOLS}, list("abcd"), id="unknown IDs"),
        pytest.param(SYMBOLS, {"gene": IDS}, NO_IDS, id="IDs under another title"),
        pytest.param(SYMBOLS, {"gene_name": [f"{s} protein" for s in SYMBOLS]}, NO_IDS, id="prose"),
        pytest.param(SYMBOLS, {"gene": ["A", "A", "A", "B"]}, NO_IDS, id="nearest genes"),
        pytest.param(SYMBOLS, {"mgi_symbol": [s.title() for s in SYMBOLS]}, NO_IDS, id="mouse"),
    ],
)
def test_each_tools_symbols_and_ids(index, columns, ids, dtype):
    var = var_of(index, **columns).astype(dtype)
    genes = genes_of(var)
    assert (list(genes.symbols), list(genes.ids)) == (SYMBOLS, ids)
    assert genes.have_ids == (ids != NO_IDS)
    for names in (SYMBOLS, index, ids if genes.have_ids else SYMBOLS):
        assert [genes.find(name).tolist() for name in names] == [[0], [1], [2], [3]]
    assert not len(genes.find(""))
    assert mitochondrial(var)[0].tolist() == [False, False, False, True]


def test_the_users_column_comes_first():
    genes = genes_of(var_of(IDS, feature_name=SYMBOLS, mine=list("abcd")), "mine")
    assert (list(genes.symbols), list(genes.ids)) == (list("abcd"), IDS)


@pytest.mark.parametrize("gap", [None, "", "nan", "NA"])
def test_a_gene_without_a_symbol_goes_by_its_id(gap):
    genes = genes_of(var_of(IDS, symbol=[gap, gap, gap, "LYZ"]))
    assert list(genes.labels) == [*IDS[:3], "LYZ"]


def test_versions_of_ids_do_not_matter():
    versioned = [f"{IDS[0]}.9", f"{IDS[1]}.14", f"{IDS[1]}.14_PAR_Y", IDS[3]]
    for var in (var_of(versioned), var_of(SYMBOLS, gene_ids=versioned)):
        typed = [IDS[0], f"{IDS[1]}.2", versioned[2], f"{IDS[3]}.1"]
        assert [genes_of(var).find(name).tolist() for name in typed] == [[0], [1], [2], [3]]
    assert not len(genes_of(var_of(["AL627309.1"])).find("AL627309"))


@pytest.mark.parametrize(
    ("var", "endings"),
    [
        (var_of(IDS[:2], feature_name=["TBCE", "TBCE"]), IDS),
        (var_of(IDS[:2], feature_name=[f"TBCE_{each}" for each in IDS[:2]]), IDS),
        (var_of(["TBCE", "TBCE"], gene_ids=IDS[:2]), IDS),
        (var_of(["TBCE", "TBCE"]), ["1", "2"]),
    ],
)
def test_genes_that_share_a_symbol_are_told_apart(var, endings):
    others = pd.DataFrame(dict.fromkeys(var.columns, SYMBOLS), index=SYMBOLS)
    if "feature_name" in var:
        others.index = [f"ENSG{number:011}" for number in range(4)]
    genes = genes_of(pd.concat([var, others]))
    assert genes.find("TBCE").tolist() == [0, 1]
    for place in (0, 1):
        assert genes.labels[place] == f"TBCE_{endings[place]}"
        assert genes.find(genes.labels[place]).tolist() == [place]


def test_a_change_to_var_is_seen():
    var = var_of(IDS, feature_name=SYMBOLS)
    assert len(genes_of(var).find("LYZ"))
    var.iloc[2, 0] = "ERCC-00002"
    assert not len(genes_of(var).find("LYZ")) and feature_types(var)[2] != GENE


@pytest.mark.parametrize(
    "var", [var_of(IDS[2:0:-1], feature_name=SYMBOLS[2:0:-1]), var_of(SYMBOLS, gene_ids=IDS)[1:3]]
)
def test_a_raw_without_columns_has_the_symbols_of_var(var):
    genes = genes_of(with_names_from(var_of(IDS), var))
    assert (list(genes.symbols), list(genes.ids)) == ([IDS[0], *SYMBOLS[1:3], IDS[3]], IDS)


SPIKE_INS = [
    "ERCC-00002",
    "ERCC.00003",
    "ERCC_00004",
    "Ercc-00009",
    "ERCC-00012 (spike-in control)",
    "gSpikein_ERCC-00130",
    "gSpikein_phiX174",
    "SIRV1",
    "SIRV4001",
]
LOOK_ALIKES = [f"ERCC{number}" for number in range(1, 9)]
LOOK_ALIKES += ["ERCC6L2", "ERCC8-AS1", "Ercc1", "ERCC1.1", "SIRT1", "adt-1", "βTub56D"]


@pytest.mark.parametrize("form", ["index", "column", "called genes"])
def test_spike_ins_are_no_genes(form):
    names = LOOK_ALIKES + SPIKE_INS
    var = var_of(names)
    if form == "column":
        var = var_of([f"ENSG{number:011}" for number in range(len(names))], Symbol=names)
    elif form == "called genes":
        var["feature_types"] = "Gene Expression"
    assert feature_types(var).tolist() == [GENE] * len(LOOK_ALIKES) + ["spike-ins"] * len(SPIKE_INS)


def test_cellxgenes_types():
    var = var_of(
        IDS,
        feature_biotype=["gene", "gene", "gene", "spike-in"],
        feature_type=["protein_coding", "lncRNA", "misc_RNA", "synthetic"],
    )
    assert feature_types(var.astype("category")).tolist() == [GENE] * 3 + ["spike-ins"]


def test_controls_and_antibodies_are_known_by_their_symbols():
    var = var_of(IDS, feature_name=["CD4", "CD4_TotalSeqB", "NegPrb1", "BLANK_0001"])
    assert (feature_types(var) == GENE).tolist() == [True, False, False, False]


def test_a_var_with_no_genes():
    var = var_of([], feature_name=np.array([], object))
    assert len(mitochondrial(var)[0]) == len(feature_types(var)) == len(genes_of(var).labels) == 0
