"""Many files become one AnnData whose matrices stay on disk."""

import gc
import inspect
import threading
import tracemalloc
import warnings
from pathlib import Path

import anndata
import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from scale_tsne import read
from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.estimate import PROCESS
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError
from scale_tsne._io.readers import find_inputs, read_inputs
from scale_tsne._io.readers.formats import read_file
from scale_tsne._io.readers.many.patterns import sample_names
from scale_tsne._options.reading import ReadOptions

GENES = np.array(["CD3E", "MS4A1", "NKG7", "CD4", "LYZ"])
COUNTS = np.random.default_rng(0).poisson(1, (9000, 5)).astype(np.float32)
SIZES = {"s1.h5ad": 4000, "s2.csv": 100, "s3.zarr": 900, "s10.h5ad": 4000}
SAMPLES = np.repeat(["s1", "s2", "s3", "s10"], list(SIZES.values()))


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(values, genes=GENES, **slots):
    obs = pd.DataFrame(index=[f"AAAC{row}-1" for row in range(values.shape[0])])
    return anndata.AnnData(values, obs=obs, var=pd.DataFrame(index=genes), **slots)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A pattern for CSR, text, dense and CSC files, each with the genes in another order."""
    folder, parts = (
        tmp_path_factory.mktemp("study"),
        np.split(COUNTS, np.cumsum(list(SIZES.values()))[:-1]),
    )
    forms = (sp.csr_matrix, np.array, np.array, sp.csc_matrix)
    for turn, (name, part, form) in enumerate(zip(SIZES, parts, forms, strict=True)):
        adata = cells(form(np.roll(part, turn, axis=1)), np.roll(GENES, turn))
        savers = {
            ".h5ad": adata.write_h5ad,
            ".zarr": adata.write_zarr,
            ".csv": adata.to_df().to_csv,
        }
        savers[Path(name).suffix](folder / name)
    return folder / "s*"


def test_files_are_stacked_by_the_names_of_their_genes(study):
    adata = read(study)
    np.testing.assert_array_equal(adata.X.compute().toarray(), COUNTS)
    assert (list(adata.var_names), list(adata.obs["sample"])) == (list(GENES), list(SAMPLES))
    assert adata.obs_names.is_unique and adata.obs_names[4000] == "AAAC0-1_s2"
    assert sp.issparse(read(study, backed=False).X)


def test_the_matrix_survives_a_choice_of_cells_and_scanpy(study):
    import scanpy

    mask = COUNTS[:, 0] > 0
    adata = read(study)[mask].copy()
    gc.collect()
    np.testing.assert_array_equal(
        sp.vstack(dask.compute(*as_rows(adata.X, "X").blocks)).toarray(), COUNTS[mask]
    )
    np.testing.assert_array_equal(
        scanpy.get.obs_df(adata[:, ["CD4"]].to_memory(), ["CD4"])["CD4"], COUNTS[mask, 3]
    )
    np.testing.assert_allclose(
        scanpy.pp.log1p(adata, copy=True).X.compute().toarray(), np.log1p(COUNTS[mask])
    )
    adata.write_h5ad("all.h5ad")
    np.testing.assert_array_equal(anndata.read_h5ad("all.h5ad").X.toarray(), COUNTS[mask])


@pytest.mark.slow
def test_workers_read_it(study, worker_client):
    adata = read(study)
    blocks = worker_client.compute(as_rows(adata.X, "X").blocks, sync=True)
    np.testing.assert_array_equal(sp.vstack(blocks).toarray(), COUNTS)


def test_the_working_copy_lasts_as_long_as_the_matrix(study):
    matrix = read(study).X
    gc.collect()
    assert len(list(Path().glob(".scale-tsne-*/*.h5"))) == 2  # the table and the small CSC file
    del matrix
    gc.collect()
    assert not list(Path().iterdir())


@pytest.mark.parametrize("limit", [{"n_jobs": 1}, {"memory": "1MB"}])
def test_many_files_need_the_memory_of_few(limit):
    values = np.random.default_rng(0).random((200, 400))
    for number in range(16):
        np.save(f"{number}.npy", values)
    read("[01].npy")  # the imports
    tracemalloc.start()
    adata = read("*.npy", **limit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < adata.X.nbytes / 2


def test_files_are_read_at_once_unless_the_budget_is_too_small(study, monkeypatch):
    paths, meeting, threads = find_inputs(study), threading.Barrier(4, timeout=60), set()

    def reading(*arguments, **options):
        threads.add(threading.get_ident())
        meeting.wait()
        return read_file(*arguments, **options)

    monkeypatch.setattr("scale_tsne._io.readers.many.in_parallel.read_file", reading)
    filters = warnings.filters[:]
    np.testing.assert_array_equal(
        read_inputs(paths, ReadOptions(), run=Run(4)).adata.X.compute().toarray(), COUNTS
    )
    assert (len(threads), warnings.filters) == (4, filters)
    meeting, threads = threading.Barrier(1), set()
    read_inputs(paths, ReadOptions(), run=Run(4, memory=int(PROCESS) + 1000))
    assert len(threads) == 1


def test_a_normalised_file_among_raw_ones_is_refused_and_such_a_layer_left_out():
    cells(COUNTS[:9], layers={"data": COUNTS[:9]}).write_h5ad("a.h5ad")
    cells(COUNTS[:9], layers={"data": np.log1p(COUNTS[:9])}).write_h5ad("b.h5ad")
    assert "data" not in read("*.h5ad").layers
    cells(COUNTS[:9] / 3).write_h5ad("b.h5ad")
    with pytest.raises(InputError, match=r"a\.h5ad holds whole numbers.*b\.h5ad holds"):
        read("*.h5ad")


@pytest.mark.filterwarnings("ignore:Variable names")
def test_genes_of_one_name_are_told_apart_by_their_ids():
    adata = cells(COUNTS[:9, :3], ["TBCE", "CD4", "TBCE"])
    adata.var["gene_ids"] = ["x", "y", "z"]
    adata.write_h5ad("a.h5ad")
    adata[:, ::-1].copy().write_h5ad("b.h5ad")
    np.testing.assert_array_equal(read("*.h5ad").X, np.tile(COUNTS[:9, :3], (2, 1)))


def test_layers_and_annotations_are_kept_but_own_pcs_do_not_pass_for_shared_ones():
    for name, obs in {
        "a": {"type": "T", "n": 1, "sample": "x"},
        "b": {"type": "B", "n": 2.5, "flag": True},
    }.items():
        adata = cells(
            COUNTS[:3],
            layers={"counts": COUNTS[3:6]},
            obsm={"X_pca": COUNTS[:3], "spatial": COUNTS[:3, :2]},
        )
        adata.obs = adata.obs.assign(**obs).add_suffix(name, axis=0)
        adata.raw = cells(COUNTS[6:9, :2], GENES[:2])
        adata.layers[name] = COUNTS[:3]
        adata.write_h5ad(f"{name}.h5ad")
    adata = read(["a.h5ad", "b.h5ad"])
    np.testing.assert_array_equal(adata.layers["counts"], np.tile(COUNTS[3:6], (2, 1)))
    np.testing.assert_array_equal(adata.raw.X, np.tile(COUNTS[6:9, :2], (2, 1)))
    assert (sorted(adata.obsm), adata.obs_names[0]) == (["X_pca_per_file", "spatial"], "AAAC0-1a")
    assert adata.obs.iloc[[0, 3]].astype(object).map(str).to_dict("list") == {
        "type": ["T", "B"],
        "n": ["1.0", "2.5"],
        "sample": ["a", "b"],
        "flag": ["nan", "True"],
        "sample_in_file": ["x", "nan"],
    }
    assert (
        "Left out, since the files differ in it: layers/a, layers/b" in adata.uns["inputs"]["notes"]
    )
    adata.write_h5ad("both.h5ad")


BAD = {
    "cut.h5ad": b"\x89HDF\r\n\x1a\n",
    "mouse.csv": b"Cd3e,Lyz2\n1.5,2\n3,4\n",
    "gap.csv": b"CD4,LYZ\n1.5,\n3,4\n",
}


@pytest.mark.parametrize("name", BAD)
def test_one_bad_file_is_named_and_nothing_stays(study, name):
    Path(name).write_bytes(BAD[name])
    with pytest.raises(InputError, match=name):
        read([study, name])
    assert [path.name for path in Path().iterdir()] == [name]


def test_what_is_no_input_is_refused(study):
    cases = {
        "matches no file": "*.loom",
        "given twice": [study, study],
        "is empty": [],
        "is no path": 5,
    }
    for message, paths in (
        cases | {"does not exist": "~old/x.h5ad", "name too long": "x" * 300}
    ).items():
        with pytest.raises(InputError, match=message):
            read(paths)


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ("t/a.1.fcs t/a.2.fcs", "a.1 a.2"),
        ("r/a/outs/filtered_feature_bc_matrix.h5 r/b/filtered_feature_bc_matrix.h5", "a b"),
        ("a/x/cells.csv.gz b/x/cells.csv.gz", "a b"),
        ("GSM1_a_matrix.mtx.gz GSM2_b_filtered_feature_bc_matrix.h5", "GSM1_a GSM2_b"),
        ("day1/a.fcs day1/b.fcs day2/a.fcs", "day1_a day1_b day2_a"),
    ],
)
def test_samples_are_named_by_what_differs(paths, names):
    assert sample_names([Path(path) for path in paths.split()]) == names.split()


SHEET = pd.DataFrame(
    {
        "sample": ["s10", "s1", "s2", "s3"],
        "donor": ["007", "008", "009", "007"],
        "dose": [0.5, 1, 2, 3],
    }
)
SHEETS = {
    "a.csv": SHEET.to_csv(index=False),
    "semicolons.csv": "Study 7;;\n\n" + SHEET.to_csv(index=False, sep=";", decimal=",") + ";;\n",
    "unnamed.tsv": SHEET.set_index("sample").rename_axis(None).to_csv(sep="\t"),
    "r.txt": SHEET.set_index("sample").to_csv(sep=" ", index_label=False),
    "files.csv": SHEET.assign(sample=["s10.h5ad", "s1.h5ad", "s2.csv", "./s3.zarr/"])
    .iloc[:, ::-1]
    .to_csv(index=False),
    "title.csv": "Study 7, second run, June\n" + SHEET.to_csv(index=False).replace("\n", "\n\n"),
    "capitals.csv": SHEET.assign(sample=SHEET["sample"].str.upper())
    .to_csv(index=False)
    .replace("sample", "SAMPLE"),
    "write.csv.csv": SHEET.set_axis(range(1, 5)).to_csv(quoting=2),
    "a.parquet": None,
}


@pytest.mark.parametrize("name", SHEETS)
def test_a_sheets_columns_go_to_obs(study, name):
    Path(name).write_text(SHEETS[name]) if SHEETS[name] else SHEET.to_parquet(name)
    obs, expected = (
        read(study, samples=name).obs.drop(columns="unnamed", errors="ignore"),
        SHEET.set_index("sample").loc[SAMPLES].reset_index(),
    )
    assert obs.astype(object).to_dict("list") == expected.to_dict("list")


def test_a_sample_on_one_side_only_is_an_error(study):
    cases = {
        "has no row for s10": SHEET[1:],
        "names s4, for which there is no input": pd.concat([SHEET[:1].assign(sample="s4"), SHEET]),
        "several rows for s10": pd.concat([SHEET, SHEET[:1]]),
        "No column of the sheet names the samples": SHEET.drop(columns="sample"),
    }
    for message, sheet in cases.items():
        sheet.to_csv("sheet.csv", index=False)
        with pytest.raises(InputError, match=message):
            read(study, samples="sheet.csv")


def test_labels_as_people_type_them():
    for name in ("Zoe\u0308", "b"):  # as macOS spells a file's name
        np.save(name, COUNTS[:1])
    Path("sheet.csv").write_text(
        "sample,site,group\nZo\xeb,Orle\u0301ans,ill\nb,Orl\xe9ans\0,Ill.\n", "utf-8"
    )
    with pytest.raises(InputError, match=r"'group' has 'Ill\.' and 'ill'"):
        read("*.npy", samples="sheet.csv")
    Path("sheet.csv").write_text(
        "sample,site,genotype\nZo\xeb,Orle\u0301ans,AA\nb,Orl\xe9ans\0,Aa\n", "utf-8"
    )
    obs = read("*.npy", samples="sheet.csv").obs
    assert (list(obs["site"]), list(obs["genotype"])) == (["Orl\xe9ans"] * 2, ["AA", "Aa"])


def described(sheet, names="ab"):
    for name in names:
        np.save(name, COUNTS[:1])
    Path("sheet.csv").write_text(sheet)
    return read([f"{name}.npy" for name in names], samples="sheet.csv").obs


def test_a_sheets_values_stay_as_they_were_typed():
    obs = described(
        "sample,animal,donor,well,dose,age\na,1.1,2.10,1E5,1,0.50\nb,1.10,2.20,2E3,1.0,0.25\n"
    )
    assert obs.iloc[:, 1:].to_numpy().T.tolist() == [
        *(["1.1", "1.10"], ["2.10", "2.20"], ["1E5", "2E3"], [1, 1], [0.5, 0.25])
    ]


KEYS = {
    "a column of pairs": ("paired_sample,Sample ID,kind\nb,a,tumour\na,b,normal", "ab"),
    "pairs with gaps": ("matched,id,kind\nb,a,tumour\n,b,normal", "ab"),
    "one control for all": ("control,id,kind\nb,a,tumour\nb,b,normal", "ab"),
    "row numbers": (",library,kind\n1,2,normal\n2,1,tumour", "12"),
    "numbered replicates": ("replicate,sample,kind\n1,2,normal\n2,1,tumour", "12"),
    "two that agree": ("name,file,kind\na,a.npy,tumour\nb,b.npy,normal", "ab"),
    "two columns under a title": ("My study\nid,kind\na,tumour\nb,normal", "ab"),
    "R's short header": ("kind\na tumour\nb normal", "ab"),
}


@pytest.mark.parametrize("case", KEYS)
def test_a_sheet_is_joined_on_the_column_that_the_files_support(case):
    assert list(described(*KEYS[case])["kind"]) == ["tumour", "normal"]


def test_a_sheet_in_which_two_columns_could_be_meant_is_refused():
    for sheet in ("id,pair\na,b\nb,a", "id,pair\na,b\ntypo,a", "sample,file\na,./b.npy\nb,./a.npy"):
        with pytest.raises(InputError, match="both name the samples"):
            described(sheet)
    with pytest.raises(InputError, match="'sample' has no row for b"):
        described("sample,pair\na,b\ntypo,a")
    with pytest.raises(InputError, match="no header"):
        described("a,tumour\nb,normal")


def test_a_sheet_describes_the_samples_of_a_merged_file():
    adata = cells(COUNTS[:4])
    adata.obs["sample"] = ["s1", "s2", "s3", "s10"]
    adata.write_h5ad("merged.h5ad")
    SHEET.to_csv("sheet.csv", index=False)
    assert list(read("merged.h5ad", samples="sheet.csv").obs["dose"]) == [1, 2, 3, 0.5]


def test_read_has_every_option_of_the_command_line_with_its_default():
    defaults = {
        name: parameter.default for name, parameter in inspect.signature(read).parameters.items()
    }
    assert ReadOptions().model_dump().items() <= defaults.items()


def test_decisions_are_always_logged_once(caplog):
    for name in "abc":
        cells(COUNTS[:9]).to_df().assign(**{"fov" if name < "c" else "batch": 1}).to_csv(
            f"{name}.csv"
        )
    caplog.set_level("INFO", "scale_tsne")
    read("*.csv")
    assert caplog.messages == [
        f"{Path.cwd()}/a.csv, {Path.cwd()}/b.csv: Set aside in obs: fov",
        f"{Path.cwd()}/c.csv: Set aside in obs: batch",
    ]
    for paths in ("*.csv", "a.csv"):
        caplog.clear()
        assert read(paths, verbose=True).uns["inputs"]["notes"] == caplog.messages
        assert any("Set aside in obs: fov" in line for line in caplog.messages)
