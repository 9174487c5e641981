"""Only measurements become features, and no row is dropped on a guess."""

import numpy as np
import pandas as pd
import pytest

from scale_tsne import read
from scale_tsne._errors import InputError

N = 120
RANDOM = np.random.default_rng(0)
# Real genes whose names come close to those of identifiers, controls, shapes and channels.
GENES = [
    "ID2",
    "Id1",
    "BID",
    "Max",
    "NEGR1",
    "FSCN1",
    "SS18",
    "HLA-A",
    "HLA-H",
    "Sumo1",
    "ERCC1",
    "CELA1",
    "X5",
]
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


@pytest.mark.parametrize(
    "title", ["Cell_Index", "EntityID", "ObjectNumber", "cellid", "Event #", "Zellnummer"]
)
def test_an_identifier_names_the_cells(saved, title):
    adata = read(saved(pd.concat([pd.Series(KEYS, name=title), COUNTS], axis=1)))
    assert_counts(adata)
    assert list(adata.obs_names) == [str(key) for key in KEYS]


def test_large_counts_are_no_identifiers(saved):
    frame = pd.DataFrame({name: RANDOM.choice(900_000, N, replace=False) for name in "abcd"})
    assert read(saved(frame)).n_vars == 4


BESIDE_THE_GENES = {
    "Xenium": (
        "x_centroid y_centroid transcript_counts control_probe_counts unassigned_codeword_counts "
        "total_counts cell_area nucleus_area nucleus_count NegControlProbe_00042 "
        "NegControlCodeword_0500 BLANK_0006 antisense_PROKR2"
    ),
    "MERSCOPE": (
        "fov volume center_x center_y min_x max_y anisotropy perimeter_area_ratio solidity Blank-17"
    ),
    "CosMx": (
        "fov Area AspectRatio Width Height CenterX_local_px CenterY_global_px x_slide_mm NegPrb3 "
        "Negative10 SystemControl121 FalseCode7"
    ),
    "Visium": (
        "in_tissue array_row array_col pxl_row_in_fullres pxl_col_in_fullres imagerow imagecol x y"
    ),
    "Seurat": (
        "nCount_RNA nFeature_RNA percent.mt seurat_clusters RNA_snn_res.0.8 S.Score UMAP_1 "
        "tSNE_2 orig.ident"
    ),
    "scater and scanpy": (
        "sum detected sizeFactor subsets_Mito_percent n_genes_by_counts pct_counts_mt leiden_0.5"
    ),
}


@pytest.mark.parametrize("source", BESIDE_THE_GENES)
def test_places_shapes_totals_and_controls_go_to_obs(saved, source):
    names = BESIDE_THE_GENES[source].split()
    path = saved(COUNTS.assign(**{name: RANDOM.uniform(1, 500, N) for name in names}))
    adata = read(path)
    assert_counts(adata)
    assert list(adata.obs) == names
    assert list(read(path, columns=names[1]).var_names) == [names[1]]


def test_a_table_that_only_describes_its_cells_is_refused_unless_it_holds_plain_points(saved):
    places = pd.DataFrame(
        RANDOM.random((N, 4)), columns=["x_centroid", "y_centroid", "cell_area", "blur"]
    )
    for frame in (places, places.iloc[:, :2]):
        with pytest.raises(InputError, match=r"mostly describes its cells.*`columns`"):
            read(saved(frame))
    assert read(saved(places), columns="*").n_vars == 4
    assert read(saved(pd.DataFrame(RANDOM.random((N, 3)), columns=list("xyz")))).n_vars == 3
    assert read(saved(pd.DataFrame(RANDOM.random((N, 4)), columns=list("wxyz")))).n_vars == 4


def test_cosmx_background_rows_are_left_out_and_cells_numbered_from_0_are_not(saved):
    fov, number = np.divmod(np.arange(N), 40)
    background = COUNTS.mul(np.where(number, 1, 30), axis=0)
    for frame in (
        COUNTS.assign(fov=fov, cell_ID=number),
        background.assign(FOV=fov, CELL_ID=number),
    ):
        adata = read(saved(frame))
        np.testing.assert_array_equal(adata.X, COUNTS[number > 0])
        assert any("cell ID 0 are left out" in line for line in adata.uns["inputs"]["notes"])
    assert read(saved(COUNTS.assign(fov=1, cell_ID=np.arange(N)))).n_obs == N - 1
    assert_counts(read(saved(COUNTS.assign(fov=fov, cell_id=number))))


def test_a_cytometers_table_loses_its_scatter_and_heights(saved):
    names = ["FSC-A", "SSC-H", "CD3-A", "CD3-H", "CD4-A", "Time"]
    assert list(read(saved(pd.DataFrame(RANDOM.random((N, 6)), columns=names))).var_names) == [
        "CD3-A",
        "CD4-A",
    ]


def test_feature_counts_gives_neither_gene_lengths_as_cells_nor_unassigned_reads_as_genes(tmp_path):
    table = pd.concat(
        [COUNTS.T.add_prefix("c"), pd.DataFrame(9, ["__no_feature"], [f"c{at}" for at in range(N)])]
    )
    table = table.assign(Chr="chr1", Start=KEYS[: len(table)], Length=KEYS[-len(table) :])
    (tmp_path / "a.txt").write_text(
        "# a comment\n" * 150 + table.to_csv(sep="\t", index_label="Geneid")
    )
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
    long = (
        COUNTS.rename_axis("cell")
        .reset_index()
        .melt("cell", var_name="gene", value_name="count")
        .query("count > 0")
    )
    twice = pd.concat([long, long])  # two samples with the same barcodes
    for frame in (
        long,
        long.assign(log=np.log(long["count"])),
        long.rename(columns={"gene": "Var2"}),
        twice,
    ):
        with pytest.raises(InputError, match="long form, with one row for each 'cell' and"):
            read(saved(frame))
    assert read(saved(long), columns="count").shape == (len(long), 1)
    with pytest.raises(InputError, match="long form"):
        read(
            saved(
                pd.DataFrame(
                    {"i": long["cell"], "j": pd.factorize(long["gene"])[0], "x": long["count"]}
                )
            )
        )
    three_markers = COUNTS.iloc[:, :3].assign(fov=np.arange(N) // 40, cell_id=1 + np.arange(N) % 40)
    assert read(saved(three_markers)).shape == (N, 3)


def test_rows_that_sum_up_the_table_are_dropped_and_no_others(tmp_path):
    def rows_read(values, last="last"):
        pd.DataFrame(values, index=[*(f"c{at}" for at in range(len(values) - 1)), last]).to_csv(
            tmp_path / "a.csv"
        )
        return read(tmp_path / "a.csv").n_obs

    values = RANDOM.normal(size=(N, 4))
    centred = np.vstack([values - values.mean(axis=0), [0.001] * 4]).round(4)
    assert rows_read(centred) == N + 1
    assert rows_read(centred, "Total") == N
    assert rows_read(np.vstack([COUNTS, COUNTS.sum()]), "Gesamt") == N
    for label in ("Mean", "Mittelwert"):
        assert rows_read(np.vstack([COUNTS, COUNTS.mean().round(2)]), label) == N
    assert rows_read(np.vstack([COUNTS, COUNTS.mean().round()])) == N + 1


def test_summaries_above_and_below_the_cells_are_dropped(saved):
    cells, summary = COUNTS.add_prefix("c", axis=0), COUNTS.agg(["sum", "mean", "median", "std"])
    for frame in (pd.concat([cells, summary]), pd.concat([summary[:1], cells])):
        assert_counts(read(saved(frame.reset_index(names="cell"))))


def with_value(value):
    frame = COUNTS.astype(float)
    frame.loc[[7, 110], "BID"] = value
    return frame


@pytest.mark.parametrize(
    "mark", [3e38, -3.4028235e38, 9.96921e36, 1e30, -999, -9999, 99999, -2147483648, 1e20]
)
def test_a_mark_for_a_missing_value_is_refused(saved, mark):
    with pytest.raises(InputError, match=r"Column 'BID' holds .* for '7'.*missing value"):
        read(saved(with_value(mark)))


def test_a_count_that_only_looks_like_a_mark_is_read_once_the_features_are_named(saved):
    assert read(saved(with_value(999)), columns="*").X.max() == 999
    with pytest.raises(InputError, match="missing value"):
        read(saved(with_value(-999)), columns="*")


def test_values_that_are_all_large_are_no_marks(saved):
    assert read(saved(COUNTS * 1e12)).n_obs == read(saved((COUNTS - 3) * 1e35)).n_obs == N
    assert read(saved((COUNTS * 300).clip(upper=999))).n_obs == N


def test_the_reported_tables(shared_data):
    adata = read(shared_data / "reports" / "rhapsody_cell_index.csv")
    assert (adata.shape, adata.X.sum(), list(adata.obs_names[:2])) == (
        (300, 100),
        19_377,
        ["592205", "704531"],
    )
    assert "7 row(s) above it skipped" in adata.uns["inputs"]["notes"][1]
    with pytest.raises(InputError, match="long form"):
        read(shared_data / "reports" / "csv_long_format.csv")


def test_visium_positions_without_a_header_are_refused(tmp_path):
    row, column = np.divmod(np.arange(N * 4), 64)
    column = 2 * column + row % 2
    barcodes = ["".join(letters) + "-1" for letters in RANDOM.choice(list("ACGT"), (len(row), 16))]
    spots = pd.DataFrame(
        [row % 3 > 0, row, column, 900 + 120 * row, 700 + 69 * column], columns=barcodes
    ).T.astype(int)
    spots.to_csv(path := tmp_path / "tissue_positions_list.csv", header=False)
    with pytest.raises(InputError, match="positions of Visium spots"):
        read(path)
    assert read(path, columns=["3", "4"]).shape == (len(spots), 2)
    spots.assign(**{"5": 1}).drop(columns=2).to_csv(path, header=False)
    assert read(path).shape == spots.shape


BARCODES = ["".join(letters) + "-1" for letters in RANDOM.choice(list("ACGT"), (N, 16))]


def test_genes_in_rows_are_transposed_where_the_names_show_it(saved):
    cells, with_actb = [f"cell {at}" for at in range(N)], [*GENES[:-1], "Actb"]
    for genes, names in (
        (GENES, BARCODES),
        (with_actb, cells),
        ([f"ENSG{at:011}" for at in range(13)], cells),
    ):
        table = (
            pd.DataFrame(COUNTS.to_numpy().T, genes, names)
            .assign(Length=KEYS[:13])
            .reset_index(names="name")
        )
        adata = read(saved(table))
        np.testing.assert_array_equal(adata.X, COUNTS)
        assert (list(adata.obs_names), list(adata.var_names), list(adata.var)) == (
            names,
            genes,
            ["Length"],
        )
        assert read(saved(table), transpose=False).n_obs == 13


def test_a_gene_far_down_the_rows_shows_it_too(saved):
    table = COUNTS.set_axis([*(f"g{at}" for at in range(N - 1)), "GAPDH"]).set_axis(
        list("abcdefghijklm"), axis=1
    )
    np.testing.assert_array_equal(read(saved(table.reset_index(names="name"))).X, COUNTS.T)


def test_rows_that_may_be_genes_are_refused_and_cells_are_never_transposed(saved):
    loadings = (
        pd.DataFrame(RANDOM.random((3, 4)), ["ACTB", "CD4", "LYZ"])
        .add_prefix("PC_")
        .reset_index(names="name")
    )
    with pytest.raises(InputError, match=r"`transpose=True`.*`transpose=False`"):
        read(saved(loadings))
    guides = COUNTS.set_axis([barcode[:14] for barcode in BARCODES[:13]], axis=1).assign(
        cell=BARCODES
    )
    targets = COUNTS.rename(columns={"X5": "ACTB"}).assign(
        name=["GAPDH", *(f"t{at}" for at in range(N - 1))]
    )
    assert read(saved(guides)).n_obs == read(saved(targets)).n_obs == N


MASS_TABLES = {
    "Helios": (
        "89Y_CD45 191Ir_DNA1 193Ir_DNA2 195Pt_Live_Dead 140Ce_EQ_Beads 102Pd_BC1 190BCKG 131Xe "
        "142Nd 145Nd_CD4"
    ),
    "R": "X89Y_CD45 X191Ir_DNA.1 X198Pt_Cisplatin X104Pd beadDist Center Residual X145Nd_CD4",
    "Cytobank": (
        "CD3(110:114)Dd Cell_length DNA-1(Ir191)Dd Viability(Pt195)Dd BC4(Tb159)Dd CD4(Nd145)Dd"
    ),
    "markers only": "CD45 DNA1 DNA2 Viability barcode_3 Event_length CD4",
    "detectors only": "Y89Di Ir191Di Ir193Di Pt195Di Ce140Di Pd102Di BCKG190Di Xe131Di Nd145Di",
}


@pytest.mark.parametrize("source", MASS_TABLES)
def test_a_mass_cytometers_table_keeps_only_its_markers(saved, source):
    names = MASS_TABLES[source].split()
    assert (
        list(read(saved(pd.DataFrame(RANDOM.random((N, len(names))), columns=names))).var_names)
        == names[:: len(names) - 1]
    )


def test_genes_named_like_technical_channels_stay(saved):
    genes = ["DNA2", "Bc1", "Cd163", "Cd109", "Cd101", "Ly108", "Gp130", "EQTN", "LD1"]
    assert list(read(saved(COUNTS.iloc[:, :9].set_axis(genes, axis=1))).var_names) == genes
