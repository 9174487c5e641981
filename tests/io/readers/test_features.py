"""Which features of many files are the same, and what becomes of those that some lack."""

import copy

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

from scale_tsne import read
from scale_tsne._errors import InputError
from scale_tsne._study.features.gene_names import gene_names, match_genes

pytestmark = pytest.mark.filterwarnings("ignore:Variable names")
IDS, SYMBOLS = (
    np.array([f"ENSG{at:011}" for at in range(60)]),
    np.array([f"G{at}" for at in range(60)], object),
)
COUNTS = np.random.default_rng(0).poisson(2, (40, 60)).astype(np.float32)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(name, values, names, ids=None, **slots):
        var = pd.DataFrame({} if ids is None else {"gene_ids": ids}, pd.Index(names, object))
        anndata.AnnData(values, var=var, **copy.deepcopy(slots)).write_h5ad(
            path := tmp_path / f"{name}.h5ad"
        )
        return path

    return save


def dense(matrix):
    return sp.csr_matrix(matrix.compute()).toarray()


@pytest.mark.parametrize("seed", range(12))
def test_a_matrix_that_was_split_into_files_is_read_back(saved, tmp_path, seed):
    """Each file has its own order and its own symbols, and lists only genes that it detected."""
    random, paths = np.random.default_rng(seed), []
    counts = random.poisson(np.geomspace(0.005, 3, 60), (120, 60)).astype(np.float32)
    for at, part in enumerate(np.array_split(counts, random.integers(2, 5))):
        genes, symbols = random.permutation(np.flatnonzero(part.any(axis=0))), SYMBOLS.copy()
        symbols[random.choice(60, 6)] = random.choice(["TBCE", "G7", f"NEW{at}"], 6)
        ids, form = (
            IDS + np.array(random.choice(["", f".{at + 1}"])),
            random.choice(["mtx", "symbols", "ids"]),
        )
        if form == "mtx":
            paths.append(folder := tmp_path / f"s{at}")
            folder.mkdir()
            scipy.io.mmwrite(folder / "matrix.mtx", sp.coo_matrix(part[:, genes].T))
            (folder / "barcodes.tsv").write_text("".join(f"c{cell}\n" for cell in range(len(part))))
            (folder / "genes.tsv").write_text(
                "".join(f"{ids[gene]}\t{symbols[gene]}\n" for gene in genes)
            )
        else:
            names = (symbols[genes], ids[genes]) if form == "symbols" else (ids[genes],)
            paths.append(
                saved(
                    f"s{at}",
                    random.choice([sp.csr_matrix, sp.csc_matrix, np.array])(part[:, genes]),
                    *names,
                )
            )
    adata = read(paths)
    found = [int(name[4:15]) for name in adata.var.get("gene_ids", adata.var_names)]
    assert sorted(found) == list(np.flatnonzero(counts.any(axis=0))) and adata.var_names.is_unique
    np.testing.assert_array_equal(dense(adata.X), counts[:, found])


def test_ids_go_before_symbols_here_and_in_projection(saved):
    swapped = SYMBOLS[[1, 0, *range(2, 60)]]
    adata = read([saved("a", COUNTS, SYMBOLS, IDS), saved("b", COUNTS, swapped, IDS)])
    np.testing.assert_array_equal(dense(adata.X), np.tile(COUNTS, (2, 1)))
    reference = gene_names(pd.DataFrame({"gene_ids": IDS}, SYMBOLS))
    query = pd.DataFrame({"gene_ids": [*IDS[:59], "ENSG99999999999"]}, swapped)
    assert match_genes(reference, query).tolist() == [*range(59), -1]


def test_names_serve_where_a_file_has_no_ids_or_other_ones(saved):
    first = saved("a", COUNTS, ["HLA-A", *SYMBOLS[1:]], IDS)
    for ids in (None, [f"NM_{at:06}" for at in range(60)]):
        adata = read([first, saved("b", COUNTS[:, ::-1], [*SYMBOLS[:0:-1], "HLA.A"], ids)])
        np.testing.assert_array_equal(dense(adata.X), np.tile(COUNTS, (2, 1)))


def test_genes_of_one_name_are_left_out_where_nothing_tells_them_apart(saved):
    names = ["TBCE", "TBCE", *SYMBOLS[2:]]
    adata = read([saved("a", COUNTS, names), saved("b", COUNTS[:, 1:], names[1:])], join="outer")
    np.testing.assert_array_equal(dense(adata.X), np.tile(COUNTS[:, 2:], (2, 1)))
    assert any(
        "no IDs tell apart" in line and "TBCE" in line for line in adata.uns["inputs"]["notes"]
    )


def pair(saved, values, **slots):
    """The first file lacks the last ten genes, and the second the first ten."""
    return [
        saved("a", values[:, :50], SYMBOLS[:50], **slots),
        saved("b", values[:, 10:], SYMBOLS[10:], **slots),
    ]


def test_whole_references_and_intensities_give_what_all_share(saved):
    with_undetected = COUNTS * (np.arange(60) % 5 > 0)
    for values in (with_undetected, COUNTS + 0.5):
        adata = read(pair(saved, values))
        np.testing.assert_array_equal(dense(adata.X), np.tile(values[:, 10:50], (2, 1)))
        assert any(
            "20 feature(s)" in line and "G0, G1" in line for line in adata.uns["inputs"]["notes"]
        )
    with pytest.raises(InputError, match="zeros cannot stand for"):
        read(pair(saved, COUNTS + 0.5), join="outer")


def test_panels_with_controls_are_not_filled_even_where_their_own_genes_are_rare(tmp_path):
    table = (
        pd.DataFrame(COUNTS, columns=SYMBOLS)
        .assign(rare=np.arange(40) == 3, **{"Blank-1": 0})
        .astype(int)
    )
    table.to_csv(tmp_path / "a.csv")
    table.drop(columns="rare").to_csv(tmp_path / "b.csv")
    assert list(read(tmp_path / "*.csv").var_names) == list(SYMBOLS)


def test_lists_that_could_be_either_are_refused_and_join_settles_it(saved):
    paths = pair(saved, COUNTS, layers={"scaled": COUNTS[:, :50] - 0.5, "counts": COUNTS[:, :50]})
    with pytest.raises(InputError, match=r"`join='outer'`.*`join='inner'`"):
        read(paths)
    np.testing.assert_array_equal(
        dense(read(paths, join="inner").X), np.tile(COUNTS[:, 10:50], (2, 1))
    )
    adata, gene = read(paths, join="outer"), np.arange(60)
    np.testing.assert_array_equal(
        dense(adata.X), np.vstack([COUNTS * (gene < 50), COUNTS * (gene >= 10)])
    )
    assert "counts" in adata.layers and "scaled" not in adata.layers


def test_one_common_gene_that_a_file_lacks_is_left_out(saved):
    assert read([saved("a", COUNTS, SYMBOLS), saved("b", COUNTS[:, 1:], SYMBOLS[1:])]).n_vars == 59


def test_columns_without_names_must_be_as_many(saved):
    np.save("a.npy", COUNTS + 0.5)
    np.save("b.npy", COUNTS[:, 1:] + 0.5)
    with pytest.raises(InputError, match="too few named features"):
        read("*.npy")
