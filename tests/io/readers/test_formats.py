"""Each format, written by its own library, is read to the same values."""

import gzip
import shutil
import sys

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from anndata import AnnData

from scale_tsne._errors import InputError
from scale_tsne._io.lazy import StoredColumns
from scale_tsne._io.readers import read_input
from scale_tsne._options.reading import ReadOptions

COUNTS = np.random.default_rng(0).poisson(2, (40, 5)).astype(np.float32)
CELLS = [f"cell{row}" for row in range(40)]
GENES = ["CD3E", "nan", "NKG7", "CD4", "CD8"]


def read(path, **options):
    return read_input(path, ReadOptions(**options)).adata


def assert_counts(adata, columns=slice(None)):
    np.testing.assert_array_equal(
        adata.X.toarray() if sp.issparse(adata.X) else adata.X, COUNTS[:, columns]
    )
    assert list(adata.obs_names) == CELLS
    assert list(adata.var_names) == GENES[columns]


def test_parquet_keeps_names_and_sets_other_columns_aside(tmp_path):
    frame = pd.DataFrame(COUNTS, index=CELLS, columns=GENES).astype({"CD4": "Int64"})
    frame = frame.assign(
        day=pd.Timestamp("2024-01-02"), cell_id=np.arange(40) * 7 % 40, **{"a/b": ["x", None] * 20}
    )
    frame.to_parquet(tmp_path / "t.parquet")
    adata = read(tmp_path / "t.parquet")
    assert_counts(adata)
    assert list(adata.obs) == ["day", "cell_id", "a_b"]
    adata.write_h5ad(tmp_path / "t.h5ad")
    frame[GENES].astype(float).T.to_parquet(tmp_path / "genes.parquet")
    assert_counts(read(tmp_path / "genes.parquet", transpose=True))


def test_npy(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, COUNTS.T.astype(">i2"))
    np.testing.assert_array_equal(read(path, transpose=True).X, COUNTS)
    np.save(path, COUNTS)
    np.testing.assert_allclose(
        read(path, exclude_columns=("0",), cofactor=5).X, np.arcsinh(COUNTS[:, 1:] / 5)
    )
    np.save(path, np.zeros((3, 4, 5)))
    with pytest.raises(InputError, match=r"shape \(3, 4, 5\)"):
        read(path)
    np.save(path, np.array([[{}, {}]]), allow_pickle=True)
    with pytest.raises(InputError, match="Python objects"):
        read(path)


@pytest.fixture
def fcs(tmp_path):
    flowio = pytest.importorskip("flowio")
    events = np.column_stack([np.arange(40) * 0.5, COUNTS[:, 0] + 1e4, COUNTS])
    channels = ["Time", "FSC-A", *(f"FL{number}-A" for number in range(5))]
    with (tmp_path / "a.fcs").open("wb") as file:
        flowio.create_fcs(
            file, events.ravel().tolist(), channels, opt_channel_names=["", "", *GENES]
        )
    return tmp_path / "a.fcs"


def test_fcs_embeds_transformed_markers_only(fcs):
    adata = read(fcs, cofactor=5)
    np.testing.assert_allclose(adata.X, np.arcsinh(COUNTS / 5), rtol=1e-6)
    assert (list(adata.var_names), list(adata.obs)) == (
        GENES,
        ["Time", "FSC-A", "event", "event_checksum"],
    )
    np.testing.assert_array_equal(
        read(fcs, cofactor=0, columns=("FL0-A", "CD4")).X, COUNTS[:, [0, 3]]
    )
    with pytest.raises(InputError, match="`cofactor`"):
        read(fcs)
    fcs.write_bytes(fcs.read_bytes()[:-100])
    with pytest.raises(InputError, match="cannot be read as an FCS file"):
        read(fcs, cofactor=5)


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    pd.DataFrame(COUNTS, columns=GENES).to_parquet(tmp_path / "a.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match="pip install pyarrow"):
        read(tmp_path / "a.parquet")


@pytest.mark.filterwarnings("ignore")
def test_h5mu_gives_one_modality_with_the_shared_annotations(tmp_path, mudata):
    rna = AnnData(
        sp.csr_matrix(COUNTS), obs=pd.DataFrame(index=CELLS), var=pd.DataFrame(index=GENES)
    )
    protein = AnnData(
        COUNTS[:9:-1, :2], obs=pd.DataFrame(index=CELLS[:9:-1]), var=pd.DataFrame(index=["a", "b"])
    )
    both = mudata.MuData({"rna": rna, "protein": protein})
    both.obs["label"] = [name.upper() for name in both.obs_names]
    both.write(tmp_path / "a.h5mu")
    assert_counts(read(tmp_path / "a.h5mu", modality="rna"))
    assert list(read(tmp_path / "a.h5mu", modality="protein").obs["label"]) == [
        name.upper() for name in CELLS[:9:-1]
    ]
    with pytest.raises(InputError, match=r"`modality`.*'protein', 'rna'"):
        read(tmp_path / "a.h5mu")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_loom(tmp_path):
    loompy = pytest.importorskip("loompy")
    cells = {"CellID": np.array(CELLS), "type": np.array(["Naïve", "B"] * 20), "PCA": COUNTS[:, :2]}
    loompy.create(
        str(tmp_path / "a.loom"),
        {"": COUNTS.T, "spliced": 2 * COUNTS.T},
        {"Gene": np.array(GENES)},
        cells,
    )
    adata = read(tmp_path / "a.loom")
    assert_counts(adata)
    assert list(adata.obs["type"][:2]) == ["Naïve", "B"]
    np.testing.assert_array_equal(adata.obsm["PCA"], COUNTS[:, :2])
    np.testing.assert_array_equal(adata.layers["spliced"].toarray(), 2 * COUNTS)


def test_a_matrix_folder_as_geo_holds_it(tmp_path):
    scipy.io.mmwrite(tmp_path / "GSM1_matrix.mtx", sp.coo_matrix(COUNTS.T))
    kinds = 3 * ["Gene Expression"] + 2 * ["Antibody Capture"]
    features = "".join(
        f"id{gene}\t{gene}\t{kind}\n" for gene, kind in zip(GENES, kinds, strict=True)
    )
    (tmp_path / "GSM1_features.tsv.gz").write_bytes(gzip.compress(features.encode()))
    with pytest.raises(InputError, match=r"GSM1_barcodes\.tsv\.gz is missing"):
        read(tmp_path)
    (tmp_path / "GSM1_barcodes.tsv").write_text("\n".join(CELLS))
    assert_counts(read(tmp_path), slice(3))
    assert "2 Antibody Capture" in read_input(tmp_path, ReadOptions()).notes[-1]

    shutil.copy(tmp_path / "GSM1_matrix.mtx", tmp_path / "GSM2_matrix.mtx")
    with pytest.raises(InputError, match=r"several matrices \(GSM1_matrix.mtx, GSM2_matrix.mtx\)"):
        read(tmp_path)
    assert_counts(read(tmp_path / "GSM1_matrix.mtx", modality="Antibody Capture"), slice(3, 5))
    (tmp_path / "GSM1_barcodes.tsv").write_text("\n".join(CELLS[1:]))
    with pytest.raises(InputError, match="39 barcodes"):
        read(tmp_path / "GSM1_matrix.mtx")


@pytest.mark.parametrize(
    ("folder", "h5"),
    [
        ("10x-v1/filtered_gene_bc_matrices", "10x-v1/filtered_gene_bc_matrices_h5.h5"),
        ("10x-v3/filtered_feature_bc_matrix", "10x-v3/filtered_feature_bc_matrix.h5"),
    ],
)
def test_cell_ranger_folders_equal_their_h5_as_scanpy_reads_it(shared_data, folder, h5):
    import scanpy

    expected = scanpy.read_10x_h5(shared_data / "formats" / h5)
    expected.var_names_make_unique()
    for adata in (read(shared_data / "formats" / folder), read(shared_data / "formats" / h5)):
        assert (adata.X != expected.X).nnz == 0
        assert list(adata.obs_names) == list(expected.obs_names)
        assert list(adata.var_names) == list(expected.var_names)
        assert list(adata.var["gene_ids"]) == list(expected.var["gene_ids"])


def test_stray_index_columns_of_a_published_table(shared_data):
    path = shared_data / "formats" / "Lib1-4_E3.5.csv.gz"
    adata, expected = read(path), pd.read_csv(path, index_col=2).iloc[:, 2:]
    np.testing.assert_array_equal(adata.X, expected)
    assert list(adata.obs_names) == list(expected.index)


@pytest.mark.parametrize(
    "ending", ["h5", "h5mu", "loom", "fcs", "npy", "parquet", "csv.gz", "csv.xz", "tsv", "mtx"]
)
def test_a_file_that_is_not_what_its_name_says_is_refused(tmp_path, ending):
    path = tmp_path / f"a.{ending}"
    path.write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(InputError, match=f"a.{ending}"):
        read(path)


def test_refusals_name_the_remedy(tmp_path):
    (tmp_path / "a.rds").write_text("x")
    (tmp_path / "a.csv").write_text("a,b\n1.5,2\n")
    h5py.File(tmp_path / "a.h5", "w").close()
    cases = {
        "a.rds": "Write it from R",
        "a.h5": "no count matrix",
        "b.csv": "does not exist",
        ".": "no matrix.mtx",
    }
    for name, message in cases.items():
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)
    with pytest.raises(InputError, match="`genome` does not apply to a text table"):
        read(tmp_path / "a.csv", genome="mm10")


def test_stored_columns_give_all_cell_names_in_blocks(tmp_path, monkeypatch):
    names = [f"cell{row}" for row in range(7)]
    anndata.AnnData(obs=pd.DataFrame(index=names)).write_h5ad(tmp_path / "a.h5ad")
    monkeypatch.setattr("scale_tsne._io.lazy.NAMES_PER_BLOCK", 3)
    blocks = StoredColumns(tmp_path / "a.h5ad").cell_names()
    assert [list(block) for block in blocks] == [names[:3], names[3:6], names[6:]]
