"""Only measurements become features, and no row is dropped on a guess."""

import numpy as np
import pandas as pd
import pytest

from scale_tsne import read
from scale_tsne._errors import InputError, TSNEWarning

N = 120
RANDOM = np.random.default_rng(0)
# Real genes whose names come close to those of identifiers, controls, shapes and channels.
GENES = ["ID2", "Id1", "BID", "Max", "NEGR1", "FSCN1", "SS18", "HLA-A", "HLA-H", "Sumo1", "ERCC1", "CELA1", "X5"]
COUNTS = pd.DataFrame(RANDOM.poisson(3, (N, len(GENES))), columns=GENES)
KEYS = RANDOM.choice(900_000, N, replace=False)


@pytest.fixture(params=["csv", "parquet"])
def saved(request, tmp_path):
    def save(frame):
        path = tmp_path / f"table.{request.param}"
        getattr(frame, f"to_{request.param}")(path, index=False)
        return path

    return save


def assert_counts(adata):
    assert list(adata.var_names) == GENES
    np.testing.assert_array_equal(adata.X, COUNTS)


@pytest.mark.parametrize("title", ["Cell_Index", "EntityID", "ObjectNumber", "cellid", "Event #", "Zellnummer"])
def test_an_identifier_names_the_cells(saved, title):
    adata = read(saved(pd.concat([pd.Series(KEYS, name=title), COUNTS], axis=1)))
    assert_counts(adata)
    assert list(adata.obs_names) == [str(key) for key in KEYS]


def test_large_counts_are_no_identifiers(saved):
    frame = pd.DataFrame({name: RANDOM.choice(900_000, N, replace=False) for name in "abcd"})
    assert read(saved(frame)).n_vars == 4


BESIDE_THE_GENES = {
    "Xenium": "x_centroid y_centroid transcript_counts control_probe_counts unassigned_codeword_counts total_counts "
    "cell_area nucleus_area nucleus_count NegControlProbe_00042 NegControlCodeword_0500 BLANK_0006 antisense_PROKR2",
    "MERSCOPE": "fov volume center_x center_y min_x max_y anisotropy perimeter_area_ratio solidity Blank-17",
    "CosMx": "fov Area AspectRatio Width Height CenterX_local_px CenterY_global_px x_slide_mm NegPrb3 Negative10 "
    "SystemControl121 FalseCode7",
    "Visium": "in_tissue array_row array_col pxl_row_in_fullres pxl_col_in_fullres imagerow imagecol x y",
    "Seurat": "nCount_RNA nFeature_RNA percent.mt seurat_clusters RNA_snn_res.0.8 S.Score UMAP_1 tSNE_2 orig.ident",
    "scater and scanpy": "sum detected sizeFactor subsets_Mito_percent n_genes_by_counts pct_counts_mt leiden_0.5",
}


@pytest.mark.parametrize("source", BESIDE_THE_GENES)
def test_places_shapes_totals_and_controls_go_to_obs(saved, source):
    names = BESIDE_THE_GENES[source].split()
    path = saved(COUNTS.assign(**{name: RANDOM.uniform(1, 500, N) for name in names}))
    adata = read(path)
    assert_counts(adata)
    assert list(adata.obs) == names
    assert list(read(path, columns=names[1]).var_names) == [names[1]]


def test_a_table_of_nothing_but_places_is_embedded_with_a_warning(saved):
    with pytest.warns(TSNEWarning, match="mostly describes its cells"):
        assert read(saved(pd.DataFrame(RANDOM.random((N, 3)), columns=list("xyz")))).n_vars == 3
    assert read(saved(pd.DataFrame(RANDOM.random((N, 4)), columns=list("wxyz")))).n_vars == 4


def test_cosmx_background_rows_are_named(saved):
    with pytest.warns(TSNEWarning, match="3 rows have the cell ID 0"):
        assert_counts(read(saved(COUNTS.assign(fov=np.arange(N) // 40, cell_ID=np.arange(N) % 40))))


def test_a_cytometers_table_loses_its_scatter_and_heights(saved):
    names = ["FSC-A", "SSC-H", "CD3-A", "CD3-H", "CD4-A", "Time"]
    assert list(read(saved(pd.DataFrame(RANDOM.random((N, 6)), columns=names))).var_names) == ["CD3-A", "CD4-A"]


def test_feature_counts_gives_neither_gene_lengths_as_cells_nor_unassigned_reads_as_genes(tmp_path):
    table = pd.concat([COUNTS.T.add_prefix("c"), pd.DataFrame(9, ["__no_feature"], [f"c{at}" for at in range(N)])])
    table = table.assign(Chr="chr1", Start=KEYS[: len(table)], Length=KEYS[-len(table) :])
    (tmp_path / "a.txt").write_text("# a comment\n" * 150 + table.to_csv(sep="\t", index_label="Geneid"))
    assert_counts(read(tmp_path / "a.txt", transpose=True))


def test_geos_series_matrix(tmp_path):
    table = COUNTS.T.add_prefix("GSM").to_csv(sep="\t", index_label="ID_REF", quoting=2)
    details = "!Sample_taxid" + "\t9606" * N + "\n!series_matrix_table_begin\n"
    (tmp_path / "a.txt").write_text(f"{details}{table}!series_matrix_table_end\n")
    assert_counts(read(tmp_path / "a.txt", transpose=True))


def test_rows_named_like_comments_are_kept(tmp_path):
    COUNTS.add_prefix("#", axis=0).to_csv(tmp_path / "a.csv", index_label="#id")
    assert_counts(read(tmp_path / "a.csv"))


def test_numpys_commented_header_names_the_right_columns(tmp_path):
    for mark in " ,":
        np.savetxt(tmp_path / "a.txt", COUNTS, header=mark.join(GENES), delimiter=mark)
        assert_counts(read(tmp_path / "a.txt"))


def test_a_long_table_is_never_taken_for_cells(saved):
    long = COUNTS.rename_axis("cell").reset_index().melt("cell", var_name="gene", value_name="count").query("count > 0")
    twice = pd.concat([long, long])  # two samples with the same barcodes
    for frame in (long, long.assign(log=np.log(long["count"])), long.rename(columns={"gene": "Var2"}), twice):
        with pytest.raises(InputError, match="long form, with one row for each 'cell' and"):
            read(saved(frame))
    assert read(saved(long), columns="count").shape == (len(long), 1)
    with pytest.warns(TSNEWarning, match="long form"):
        read(saved(pd.DataFrame({"i": long["cell"], "j": pd.factorize(long["gene"])[0], "x": long["count"]})))


def test_only_a_row_that_proves_to_be_totals_is_dropped(tmp_path):
    def rows_read(values, last="last"):
        pd.DataFrame(values, index=[*(f"c{at}" for at in range(len(values) - 1)), last]).to_csv(tmp_path / "a.csv")
        return read(tmp_path / "a.csv").n_obs

    values = RANDOM.normal(size=(N, 4))
    centred = np.vstack([values - values.mean(axis=0), [0.001] * 4]).round(4)
    assert rows_read(centred) == N + 1
    assert rows_read(centred, "Total") == N
    assert rows_read(np.vstack([COUNTS, COUNTS.sum()]), "Gesamt") == N
    with pytest.warns(TSNEWarning, match="The row 'Mean'"):
        assert rows_read(np.vstack([COUNTS, COUNTS.mean()]), "Mean") == N + 1


def with_value(value):
    frame = COUNTS.astype(float)
    frame.loc[[7, 110], "BID"] = value
    return frame


@pytest.mark.parametrize("mark", [3e38, -3.4028235e38, 9.96921e36, 1e30])
def test_a_mark_near_the_largest_float_is_refused(saved, mark):
    with pytest.raises(InputError, match=r"Column 'BID' holds .* for '7'.*missing value"):
        read(saved(with_value(mark)))


@pytest.mark.parametrize("mark", [-999, -9999, 99999, -2147483648, 1e20])
def test_a_smaller_mark_gets_a_warning(saved, mark):
    with pytest.warns(TSNEWarning, match="Column 'BID' holds .* for '7'"):
        read(saved(with_value(mark)))


def test_values_that_are_all_large_are_no_marks(saved):
    assert read(saved(COUNTS * 1e12)).n_obs == read(saved((COUNTS - 3) * 1e35)).n_obs == N
    assert read(saved((COUNTS * 300).clip(upper=999))).n_obs == N


def test_the_reported_tables(shared_data):
    adata = read(shared_data / "reports" / "rhapsody_cell_index.csv")
    assert (adata.shape, adata.X.sum(), list(adata.obs_names[:2])) == ((300, 100), 19_377, ["592205", "704531"])
    assert "7 row(s) above it skipped" in adata.uns["inputs"]["notes"][1]
    with pytest.raises(InputError, match="long form"):
        read(shared_data / "reports" / "csv_long_format.csv")


def test_visium_positions_without_a_header_are_refused(tmp_path):
    row, column = np.divmod(np.arange(N * 4), 64)
    column = 2 * column + row % 2
    barcodes = ["".join(letters) + "-1" for letters in RANDOM.choice(list("ACGT"), (len(row), 16))]
    spots = pd.DataFrame([row % 3 > 0, row, column, 900 + 120 * row, 700 + 69 * column], columns=barcodes).T.astype(int)
    spots.to_csv(path := tmp_path / "tissue_positions_list.csv", header=False)
    with pytest.raises(InputError, match="positions of Visium spots"):
        read(path)
    assert read(path, columns=["3", "4"]).shape == (len(spots), 2)
    spots.assign(**{"5": 1}).drop(columns=2).to_csv(path, header=False)
    assert read(path).shape == spots.shape
