"""Matrix Market files with the names and the lists that GEO, R and the pipelines give them."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

from scale_tsne import read
from scale_tsne._errors import InputError
from scale_tsne._io.readers import files_of

COUNTS = np.random.default_rng(0).poisson(2, (6, 4))
CELLS, GENES = [f"AAAC{row}-1" for row in range(6)], ["CD3E", "nan", "NKG7", "CD4"]
BARCODES, FEATURES = (
    "\n".join(CELLS),
    "".join(f"ENSG{at}\t{gene}\n" for at, gene in enumerate(GENES)),
)


def write(folder, matrix, lists, counts=COUNTS.T):
    folder.mkdir(parents=True, exist_ok=True)
    scipy.io.mmwrite(folder / matrix, sp.coo_matrix(counts))
    for name, text in lists.items():
        (folder / name).write_text(text)


def from_r(names, **how):
    return pd.DataFrame({"x": names}, range(1, len(names) + 1)).to_csv(quoting=1, **how)


LAYOUTS = {
    "suffixes": (
        "GSM1_matrix_a.mtx",
        {"GSM1_barcodes_a.tsv": BARCODES, "GSM1_genes_a.tsv": FEATURES},
    ),
    "a series' features": (
        "GSM1_a.counts.mtx",
        {"GSM1_a.barcodes.txt": BARCODES, "GSE9_features.tsv": FEATURES},
    ),
    "write.csv": ("counts.mtx", {"cells.csv": from_r(CELLS), "genes.csv": from_r(GENES)}),
    "write.table": (
        "counts.mtx",
        {
            "cells.txt": from_r(CELLS, sep=" ", index_label=False),
            "genes.txt": from_r(GENES, sep=" ", header=False),
        },
    ),
    "Seurat's metadata": (
        "counts.mtx",
        {
            "metadata.csv": pd.DataFrame({"type": "T"}, CELLS).to_csv(),
            "gene_names.csv": "gene\n" + "\n".join(GENES),
        },
    ),
    "kallisto": (
        "cells_x_genes.mtx",
        {"cells_x_genes.barcodes.txt": BARCODES, "cells_x_genes.genes.txt": "\n".join(GENES)},
        COUNTS,
    ),
    "a third column of biotypes": (
        "matrix.mtx",
        {
            "barcodes.tsv": BARCODES,
            "genes.tsv": FEATURES.replace("\n", "\tlncRNA\n", 2).replace("7\n", "7\tmiRNA\n"),
        },
    ),
    "an antibody named as a gene": (
        "matrix.mtx",
        {
            "barcodes.tsv": BARCODES,
            "features.tsv": "CD4\tCD4\tAntibody Capture\n"
            + FEATURES.replace("\n", "\tGene Expression\n"),
        },
        np.vstack([[1] * 6, COUNTS.T]),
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
    cells = pd.DataFrame({"bc_wells": CELLS[:4], "sample": "s", "tscp_count": 7}).to_csv(
        index=False
    )
    genes = pd.DataFrame({"gene_id": list("abcd"), "gene_name": GENES, "genome": "hg38"}).to_csv(
        index=False
    )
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


def write_h5(path, counts=COUNTS, cells=CELLS):
    """As Cell Ranger 3 and later, with an antibody before the genes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    matrix = sp.csr_matrix(np.column_stack([[9] * len(counts), counts]))
    texts = {"barcodes": cells, "features/name": ["CD4", *GENES], "features/id": list("abcde")}
    texts["features/feature_type"] = ["Antibody Capture", *["Gene Expression"] * 4]
    numbers = {
        "data": matrix.data,
        "indices": matrix.indices,
        "indptr": matrix.indptr,
        "shape": matrix.shape[::-1],
    }
    with h5py.File(path, "w") as file:
        for name, values in (
            numbers | {name: np.array(text, "S") for name, text in texts.items()}
        ).items():
            file.create_dataset(f"matrix/{name}", data=values, compression="gzip")


def test_the_h5_files_of_a_study_are_not_copied_and_a_rewrite_is_noticed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write_h5(tmp_path / f"{name}.h5")
    assert_counts(read("a.h5"))
    assert list(read("a.h5", modality="Antibody Capture").var_names) == ["CD4"]
    adata = read("*.h5")
    np.testing.assert_array_equal(adata.X.compute().toarray(), np.tile(COUNTS, (2, 1)))
    assert not list(tmp_path.glob(".scale-tsne-*/*.h5"))
    write_h5(tmp_path / "b.h5", COUNTS + 1)
    with pytest.raises(InputError, match="has changed"):
        adata.X.compute()


MULTI = {  # a sample's matrix, and the others of the run
    "6": ("count/sample_feature_bc_matrix", "multi/count/raw_feature_bc_matrix"),
    "7 to 9": (
        "count/sample_filtered_feature_bc_matrix",
        "per_sample_outs/lung/count/sample_raw_feature_bc_matrix",
    ),
    "10": ("sample_filtered_feature_bc_matrix", "filtered_feature_bc_matrix"),
}


@pytest.mark.parametrize("version", MULTI)
def test_cell_ranger_multi_gives_its_samples(tmp_path, version):
    (own, other), outs = MULTI[version], tmp_path / "run1" / "outs"
    write_h5(outs / f"{other}.h5", COUNTS + 1)
    for count, (name, rows) in enumerate({"lung": slice(2, 6), "liver": slice(2)}.items(), 1):
        write_h5(outs / "per_sample_outs" / name / f"{own}.h5", COUNTS[rows], CELLS[rows])
        for path in (outs.parent, outs, outs / "per_sample_outs", [outs.parent]):
            adata = read(path, backed=False)
            assert list(adata.obs["sample"]) == ["liver"] * 2 * (count - 1) + ["lung"] * 4
    assert_counts(adata)
    shutil.copytree(outs, tmp_path / "run2" / "outs")
    assert list(read(f"{tmp_path}/run*").obs["sample"].unique()) == [
        "run1_liver",
        "run1_lung",
        "run2_liver",
        "run2_lung",
    ]


@pytest.mark.parametrize(
    "header", ["library_id,molecule_h5", "sample_id,molecule_h5", "sample_id,sample_outs"]
)
def test_cell_ranger_aggr_gives_each_barcode_the_row_of_its_suffix(tmp_path, header):
    cells, outs = (
        [f"AAAC{at}-{row}" for at, row in enumerate([2, 2, 1, 3, 3, 3])],
        tmp_path / "aggr" / "outs",
    )
    sheet = f"{header},donor\n10,/a,1.1\n9,/b,1.10\n02,/c,1.1\n"
    expected = {
        "sample": ["9", "9", "10", "02", "02", "02"],
        "donor": ["1.10", "1.10", "1.1", "1.1", "1.1", "1.1"],
    }
    write_h5(outs / "count" / "filtered_feature_bc_matrix.h5", cells=cells)
    write_h5(moved := tmp_path / "GSE1.h5", cells=cells)
    (outs / "aggregation.csv").write_text(sheet)
    (own := tmp_path / "sheet.csv").write_text(sheet.replace(",", ";"))
    for adata in (
        read(outs.parent),
        read(outs, samples=outs / "aggregation.csv"),
        read(moved, samples=own),
    ):
        assert adata.obs[["sample", "donor"]].to_dict("list") == expected
    assert outs / "aggregation.csv" in files_of(outs)
    for text, barcodes in ((sheet.rsplit("02", 1)[0], cells), (sheet, CELLS)):
        own.write_text(text)
        write_h5(moved, cells=barcodes)
        with pytest.raises(InputError, match="suffixes are not -1 to"):
            read(moved, samples=own)


PARTS, IDS = [COUNTS, COUNTS[::-1] * 2, COUNTS % 2], [f"ENSG{at}" for at in range(4)]


@pytest.mark.parametrize("cells", [4, 6])
def test_alevin_fry_gives_one_column_for_each_gene(tmp_path, cells):
    for name, ends in {"plain": [""], "usa": ["", "-U", "-A"]}.items():
        lists = {"quants_mat_rows.txt": "\n".join(CELLS[:cells])}
        lists["quants_mat_cols.txt"] = "\n".join(gene + end for end in ends for gene in IDS)
        write(
            tmp_path / name / "af_quant/alevin",
            "quants_mat.mtx",
            lists,
            np.hstack(PARTS[: len(ends)])[:cells],
        )
        np.testing.assert_array_equal(
            read(tmp_path / name).X.toarray(), sum(PARTS[: len(ends)])[:cells]
        )
    assert list(read(f"{tmp_path}/*/af_quant").obs["sample"].unique()) == ["plain", "usa"]
    (tmp_path / "usa/af_quant/gene_id_to_name.tsv").write_text(
        "ENSG3\tCD4\nENSG0\tCD3E\nENSG9\tLYZ\n"
    )
    adata = read(tmp_path / "usa")
    assert (list(adata.var_names), list(adata.var["gene_ids"])) == (
        ["CD3E", "ENSG1", "ENSG2", "CD4"],
        IDS,
    )
    np.testing.assert_array_equal(adata.layers["unspliced"].toarray(), PARTS[1][:cells])
    assert "sum of the spliced, unspliced, ambiguous" in adata.uns["inputs"]["notes"][-1]


@pytest.mark.parametrize("cells", [4, 6])
@pytest.mark.parametrize("names", [[""], [".mature", ".nascent", ".ambiguous", ".total"]])
def test_kb_python_gives_its_called_cells_with_all_their_counts(tmp_path, cells, names):
    lists = {"barcodes": CELLS[:cells], "genes": IDS, "genes.names": GENES}
    lists = {f"cells_x_genes.{kind}.txt": "\n".join(lines) for kind, lines in lists.items()}
    for folder, more in {"counts_filtered": 0, "counts_unfiltered": 1}.items():
        for name, part in zip(names, [*PARTS, sum(PARTS)], strict=False):
            write(tmp_path / folder, f"cells_x_genes{name}.mtx", lists, part[:cells] + more)
        write(
            tmp_path / folder / "cellranger",
            "matrix.mtx",
            {"barcodes.tsv": BARCODES, "genes.tsv": FEATURES},
        )
    adata = read(tmp_path)
    np.testing.assert_array_equal(adata.X.toarray(), sum(PARTS[: len(names)])[:cells])
    assert (list(adata.var_names), list(adata.var["gene_ids"])) == (GENES, IDS)
    one = read(tmp_path / "counts_filtered" / f"cells_x_genes{names[0]}.mtx")
    np.testing.assert_array_equal(one.X.toarray(), COUNTS[:cells])
