"""Matrix Market files under the names, and with the lists, that GEO, R and the pipelines give them."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

from scale_tsne import read
from scale_tsne._errors import InputError
from scale_tsne._files.readers import files_of

COUNTS = np.random.default_rng(0).poisson(2, (6, 4))
CELLS, GENES = [f"AAAC{row}-1" for row in range(6)], ["CD3E", "nan", "NKG7", "CD4"]
BARCODES, FEATURES = "\n".join(CELLS), "".join(f"ENSG{at}\t{gene}\n" for at, gene in enumerate(GENES))


def write(folder, matrix, lists, counts=COUNTS.T):
    folder.mkdir(parents=True, exist_ok=True)
    scipy.io.mmwrite(folder / matrix, sp.coo_matrix(counts))
    for name, text in lists.items():
        (folder / name).write_text(text)


def from_r(names, **how):
    return pd.DataFrame({"x": names}, range(1, len(names) + 1)).to_csv(quoting=1, **how)


LAYOUTS = {
    "suffixes": ("GSM1_matrix_a.mtx", {"GSM1_barcodes_a.tsv": BARCODES, "GSM1_genes_a.tsv": FEATURES}),
    "a series' features": ("GSM1_a.counts.mtx", {"GSM1_a.barcodes.txt": BARCODES, "GSE9_features.tsv": FEATURES}),
    "write.csv": ("counts.mtx", {"cells.csv": from_r(CELLS), "genes.csv": from_r(GENES)}),
    "write.table": (
        "counts.mtx",
        {"cells.txt": from_r(CELLS, sep=" ", index_label=False), "genes.txt": from_r(GENES, sep=" ", header=False)},
    ),
    "Seurat's metadata": (
        "counts.mtx",
        {"metadata.csv": pd.DataFrame({"type": "T"}, CELLS).to_csv(), "gene_names.csv": "gene\n" + "\n".join(GENES)},
    ),
    "kallisto": (
        "cells_x_genes.mtx",
        {"cells_x_genes.barcodes.txt": BARCODES, "cells_x_genes.genes.txt": "\n".join(GENES)},
        COUNTS,
    ),
    "control probes": (
        "matrix.mtx",
        {"barcodes.tsv": BARCODES, "features.tsv": FEATURES + "x\tNegPrb1\n"},
        np.vstack([COUNTS.T, [1] * 6]),
    ),
}


def assert_counts(adata):
    np.testing.assert_array_equal(adata.X.toarray(), COUNTS)
    assert (list(adata.obs_names), list(adata.var_names)) == (CELLS, GENES)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout):
    write(tmp_path, *LAYOUTS[layout])
    assert_counts(read(tmp_path))
    assert set(files_of(tmp_path)) == set(tmp_path.iterdir())


def test_parse_has_cells_in_rows_even_when_square(tmp_path):
    cells = pd.DataFrame({"bc_wells": CELLS[:4], "sample": "s", "tscp_count": 7}).to_csv(index=False)
    genes = pd.DataFrame({"gene_id": list("abcd"), "gene_name": GENES, "genome": "hg38"}).to_csv(index=False)
    write(tmp_path, "DGE.mtx", {"cell_metadata.csv": cells, "all_genes.csv": genes}, COUNTS[:4])
    adata = read(tmp_path)
    np.testing.assert_array_equal(adata.X.toarray(), COUNTS[:4])
    assert (list(adata.var_names), adata.obs["tscp_count"].sum()) == (GENES, 28)


def test_another_samples_barcodes_are_never_taken(tmp_path):
    write(tmp_path, "GSM1_matrix.mtx", {"GSM2_barcodes.tsv": BARCODES, "features.tsv": FEATURES})
    with pytest.raises(InputError, match=r"GSM1_barcodes\.tsv\.gz is missing"):
        read(tmp_path)


def test_a_runs_folder_gives_its_called_cells(tmp_path):
    lists = {"barcodes.tsv": BARCODES, "features.tsv": FEATURES}
    for run, inside in {"a": "outs", "b": "", "c": "outs/per_sample_outs/c/count"}.items():
        write(tmp_path / run / inside / "filtered_feature_bc_matrix", "matrix.mtx", lists)
        write(tmp_path / run / inside / "raw_feature_bc_matrix", "matrix.mtx", lists, COUNTS.T + 1)
        assert_counts(read(tmp_path / run))
    for pattern in ("*/", "**/filtered_feature_bc_matrix"):
        assert list(read(f"{tmp_path}/{pattern}").obs["sample"].cat.categories) == ["a", "b", "c"]
    with pytest.raises(InputError, match="several matrices"):
        read(tmp_path)


def test_the_reported_folders(shared_data):
    cases = {
        "mtx_shared_features/SAMPLE1_control_matrix.mtx.gz": (300, "control1", 20_440),
        "mtx_shared_features/SAMPLE2_treated_matrix.mtx.gz": (200, "treated1", 11_916),
        "mtx_parse": (300, "01_01_01", 17_880),
    }
    for name, expected in cases.items():
        adata = read(shared_data / "reports" / name)
        assert (adata.n_obs, adata.obs_names[0], adata.X.sum()) == expected
        assert list(adata.var_names) == [f"GENE{number}" for number in range(1, 101)]
    assert list(adata.obs) == ["sample", "species", "gene_count", "tscp_count"]
