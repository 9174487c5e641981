"""Every container gives the same float32 blocks, or is refused for its true cause."""

import gc
import pickle
import shutil
import tracemalloc

import anndata as ad
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from step_tools import choose_matrix, find_matrix, says

from scale_tsne._engine.matrix import by_columns, rows, stored
from scale_tsne._engine.matrix.containers import first_columns, load
from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, Stopped, WorkerError
from scale_tsne._io.lazy import open_lazily, read_cell_names
from scale_tsne._study.anndata.objects import quietly
from scale_tsne._study.anndata.selection import (
    detach_backed_view,
    select_cells,
    spread_rows,
    take_cells,
)
from scale_tsne._study.study import Study

VALUES = np.random.default_rng(0).poisson(0.7, (9000, 7)).astype(np.float32)  # three blocks
FORMS = {"dense": np.asarray, "csr": sp.csr_matrix, "csc": sp.csc_matrix}


def read_all(matrix, client=None):
    """The values, after checking all that Rows promises."""
    found = as_rows(matrix, "M")
    blocks = Executor(Run(client=client), "check").compute(found.blocks)
    assert found.bounds == rows.block_bounds(*found.shape)
    assert [block.shape[0] for block in blocks] == np.diff(found.bounds).tolist()
    for block in blocks:
        assert block.dtype == np.float32
        if found.sparse:
            fresh = sp.csr_array((block.data, block.indices, block.indptr), block.shape)
            assert type(block) is sp.csr_array and fresh.has_canonical_format and block.data.all()
        else:
            assert type(block) is np.ndarray and block.flags.c_contiguous
    return np.vstack([block.toarray() if found.sparse else block for block in blocks])


def write(adata, path):
    with quietly():
        adata.write_zarr(path) if path.suffix == ".zarr" else adata.write_h5ad(path)
    return path


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


CONTAINERS = {
    **{
        name: lambda x, name=name: x.astype(name)
        for name in ("float16", "float64", "uint8", "int64", ">f4")
    },
    **{
        name: getattr(sp, name)
        for name in ("csr_matrix", "csc_array", "coo_matrix", "bsr_array", "lil_matrix")
    },
    "dok": sp.dok_array,
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "table": lambda x: pd.DataFrame(x).astype({0: "Int64", 1: "uint8", 2: "Float32"}),
    "dask": lambda x: da.from_array(x, chunks=((0, 10, 5000, 0, 3990, 0), (3, 0, 4))),
    "dask-unknown": lambda x: da.from_array(x, chunks=(700, -1))[
        da.ones(len(x), dtype=bool, chunks=700)
    ],
    "dask-csc": lambda x: da.from_array(x, chunks=(-1, 2)).map_blocks(sp.csc_matrix),
    "dask-coo": lambda x: da.from_array(x, chunks=(999, -1)).map_blocks(sp.coo_matrix),
    "dask-wrong-meta": lambda x: da.from_array(x, chunks=(999, 4)).map_blocks(
        sp.csr_matrix, meta=x[:0]
    ),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_containers_give_the_same_blocks(kind):
    np.testing.assert_array_equal(read_all(CONTAINERS[kind](VALUES)), VALUES)


@pytest.mark.parametrize("form", FORMS)
def test_booleans(form):
    np.testing.assert_array_equal(read_all(FORMS[form](VALUES > 0)), VALUES > 0)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(0, 9000), max_size=6),
    st.lists(st.integers(0, 7), max_size=2),
    st.booleans(),
)
def test_chunking_never_changes_the_blocks(row_cuts, column_cuts, sparse):
    chunks = [
        tuple(np.diff([0, *sorted(cuts), n]).tolist())
        for cuts, n in ((row_cuts, 9000), (column_cuts, 7))
    ]
    matrix = da.from_array(VALUES, chunks=tuple(chunks))
    np.testing.assert_array_equal(
        read_all(matrix.map_blocks(sp.csr_matrix) if sparse else matrix), VALUES
    )


def test_duplicates_unsorted_columns_and_stored_zeros_are_tidied_in_a_copy():
    arrays = (np.float32([1, 2, 3, 0, 5, -5]), np.int32([2, 0, 2, 1, 0, 0]), np.int32([0, 3, 6]))
    matrix = sp.csr_matrix(tuple(array.copy() for array in arrays), shape=(2, 3))
    np.testing.assert_array_equal(read_all(matrix), [[2, 0, 4], [0, 0, 0]])
    for before, after in zip(arrays, (matrix.data, matrix.indices, matrix.indptr), strict=True):
        np.testing.assert_array_equal(before, after)


def test_float32_in_memory_is_not_copied():
    blocks = Executor(Run(), "check").compute(as_rows(VALUES, "M").blocks)
    assert all(np.shares_memory(block, VALUES) for block in blocks)
    matrix = sp.csr_matrix(np.ones((9000, 100), np.float32))
    tracemalloc.start()
    kept = as_rows(matrix, "M")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert kept.sparse and peak < matrix.data.nbytes / 10


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.array([["1", "2"]]), "text"),
        (np.array([[1, None]]), "text or other objects"),
        (pd.DataFrame({"a": [1], "id": ["x"]}), "'id'"),
        (pd.DataFrame({"cluster": pd.Categorical([1])}), "'cluster'"),
        (np.ones((2, 2), complex), "complex"),
        (sp.csr_array(np.ones((2, 2), complex)), "complex"),
        (np.ones((2, 2, 2)), r"\(2, 2, 2\)"),
    ],
)
def test_what_is_no_real_matrix_is_refused(matrix, cause):
    with pytest.raises(InputError, match=f"^M .*{cause}"):
        as_rows(matrix, "M")


def test_missing_values_arrive_as_nan():
    for matrix in (
        pd.DataFrame({"a": pd.array([1, None], "Int64")}),
        np.ma.array([[1], [7]], mask=[[0], [1]]),
    ):
        np.testing.assert_array_equal(read_all(matrix), [[1], [np.nan]])


@pytest.mark.parametrize("form", FORMS)
def test_values_beyond_float32_are_not_taken_for_infinite_or_constant(form):
    values = VALUES.astype(np.float64)
    with pytest.raises(InputError, match="too small for float32"):
        read_all(FORMS[form](values * 1e-60))
    values[5000, 3] = np.inf
    assert np.isinf(read_all(FORMS[form](values))[5000, 3])
    values[5000, 3] = -1e300
    with pytest.raises(
        InputError, match=r"-1e\+300 at row 5000, column 3, which is too large for float32"
    ):
        read_all(FORMS[form](values))


@pytest.fixture
def small_reads(monkeypatch):
    """Limits at which a small matrix takes the paths of a huge one."""
    monkeypatch.setattr(by_columns, "ENTRIES_PER_STRIP", 8000)
    monkeypatch.setattr(rows, "MAX_CHUNK_BAND", 1000)
    monkeypatch.setattr(stored, "ELEMENTS_PER_READ", 14_000)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_files_give_the_same_blocks_however_they_are_opened(
    form, suffix, tmp_path, monkeypatch, small_reads
):
    path = write(ad.AnnData(FORMS[form](VALUES)), tmp_path / f"in{suffix}")
    monkeypatch.chdir(tmp_path)
    chosen = np.random.default_rng(1).permutation(9000)[:5000]
    lazy = open_lazily(path.name)
    np.testing.assert_array_equal(read_all(ad.experimental.read_lazy(path).X), VALUES)
    backed = ad.read_h5ad(path.name, backed="r") if suffix == ".h5ad" else lazy
    monkeypatch.chdir(tmp_path.parent)
    for adata in (lazy, backed):
        matrix = find_matrix(adata, "X", None).matrix
        assert as_rows(matrix, "X").lazy
        np.testing.assert_array_equal(read_all(matrix), VALUES)
        part = find_matrix(take_cells(adata, chosen), "X", None).matrix
        np.testing.assert_array_equal(read_all(first_columns(part, 3)), VALUES[chosen, :3])
    if backed.isbacked:
        view = find_matrix(backed[chosen, [5, 1]], "X", None).matrix
        assert isinstance(view, stored.StoredMatrix)
        np.testing.assert_array_equal(read_all(view), VALUES[chosen][:, [5, 1]])
    np.testing.assert_array_equal(sp.csr_array(lazy.X.compute()).toarray(), VALUES)
    gc.collect()
    assert [each.name for each in tmp_path.iterdir()] == [path.name]


def test_workers_read_their_own_rows(tmp_path, worker_client, small_reads):
    path = write(ad.AnnData(sp.csc_matrix(VALUES), obsm={"a": VALUES}), tmp_path / "in.h5ad")
    adata = open_lazily(path)
    assert len(pickle.dumps(as_rows(adata.obsm["a"], "a").blocks)) < VALUES.nbytes / 20
    for matrix in (adata.X, adata.obsm["a"], CONTAINERS["dask"](VALUES), sp.csr_array(VALUES)):
        np.testing.assert_array_equal(read_all(matrix, worker_client), VALUES)
    writable = ad.read_h5ad(write(ad.AnnData(VALUES), tmp_path / "open.h5ad"), backed="r+")
    np.testing.assert_array_equal(read_all(writable.X, worker_client), VALUES)
    path.unlink()
    with pytest.raises(WorkerError, match="cannot see the input"):
        read_all(adata.obsm["a"], worker_client)


def test_csc_is_converted_in_bounded_memory_and_can_be_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(by_columns, "ENTRIES_PER_STRIP", 20_000)
    monkeypatch.setattr("scale_tsne._engine.matrix.blocks._USUAL_HEIGHTS", (100, 100))
    matrix = sp.csc_matrix(np.ones((4000, 300), np.float32))
    adata = open_lazily(write(ad.AnnData(matrix), tmp_path / "in.h5ad"))
    held, build = [], sp.csr_array.__init__

    def record(self, *arguments, **options):
        build(self, *arguments, **options)
        held.append(self.nnz)

    with (
        monkeypatch.context() as patch
    ):  # every piece that is read or written passes through a csr_array
        patch.setattr(sp.csr_array, "__init__", record)
        as_rows(adata.X, "X")
    assert sum(held) >= 2 * matrix.nnz and max(held) <= 100 * 300
    run = Run()
    run.stop.set()
    with pytest.raises(Stopped):
        as_rows(adata.X, "X", run)


def test_offsets_past_two_to_the_31(tmp_path):
    """HDF5 stores only the chunks that were written, so the file is small."""
    start = 2**32 + 5
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": (3, 2**33)})
        group["indptr"] = [0, start, start + 2, start + 3]
        group.create_dataset("data", (start + 3,), "f4", chunks=(64,))[start:] = [1, 2, 3]
        group.create_dataset("indices", (start + 3,), "i8", chunks=(64,))[start:] = [0, 2**32, 7]
        matrix = stored.StoredMatrix.describe(tmp_path / "huge.h5", group)
    block = rows.as_float32(matrix.take(slice(1, 3)).read())
    assert (block.indptr.tolist(), block.indices.tolist(), block.data.tolist()) == (
        [0, 2, 3],
        [0, 2**32, 7],
        [1, 2, 3],
    )


def test_damaged_files_are_refused_for_their_cause(tmp_path):
    path = write(ad.AnnData(sp.csr_matrix(VALUES)), tmp_path / "in.h5ad")
    (tmp_path / "cut.h5ad").write_bytes(path.read_bytes()[:50_000])
    (tmp_path / "text.h5ad").write_text("a,b\n1,2\n")
    (tmp_path / "empty.zarr").mkdir()
    h5py.File(tmp_path / "other.h5ad", "w").close()
    causes = {
        "cut.h5ad": "truncated",
        "text.h5ad": "no h5ad",
        "empty.zarr": "no zarr",
        "other.h5ad": "no obs",
    }
    for name, cause in (causes | {"absent.h5ad": "does not exist"}).items():
        with pytest.raises(InputError, match=cause):
            open_lazily(tmp_path / name)
    with h5py.File(path, "r+") as file:
        file["X/indices"][100] = 10**9
    with pytest.raises(InputError, match=r"X in .* is damaged"):
        read_all(open_lazily(path).X)


@pytest.fixture
def annotated():
    types = pd.Categorical(np.array(["B", "T", "NK", None])[np.arange(9000) % 4], ["B", "NK", "T"])
    obs = pd.DataFrame({"type": types, "day": np.arange(9000) % 3, "ok": np.arange(9000) < 5})
    obs["dose"] = np.float32([0.1, 3, np.nan])[obs["day"]]
    obs.index = [f"c{row}" for row in range(9000)]
    obsm = {"table": obs[["day", "ok"]], "text": obs[["day", "type"]], "X_pca": VALUES * 2}
    graph = sp.csr_matrix((np.arange(9000.0), (np.arange(9000), np.arange(9000)[::-1])))
    uns = {"type_colors": ["red", "green", "blue"]}
    return ad.AnnData(
        VALUES, obs=obs, obsm=obsm, obsp={"graph": graph}, layers={"counts": VALUES + 1}, uns=uns
    )


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr", ".zip"])
def test_a_choice_of_cells_from_a_file_opened_without_names(annotated, suffix, tmp_path):
    path = write(annotated, tmp_path / ("in.h5ad" if suffix == ".h5ad" else "in.zarr"))
    if suffix == ".zip":
        path = shutil.make_archive(str(path), "zip", path)
    adata = open_lazily(path, ["type", None])
    assert isinstance(adata.obs.index, pd.RangeIndex) and list(adata.obs) == ["type"]
    chosen = select_cells(Study(adata).column("obs", "type"), "type", ["T", "B"])
    part, truth = take_cells(adata, chosen), annotated[annotated.obs["type"].isin(["T", "B"])]
    assert part.obs.index.tolist() == chosen.tolist()
    assert read_cell_names(path, chosen).tolist() == truth.obs_names.tolist()
    assert list(part.uns["type_colors"]) == ["red", "blue"] and list(
        part.obs["type"].cat.categories
    ) == ["B", "T"]
    for key, values in {
        "counts": truth.layers["counts"],
        "table": truth.obsm["table"].astype(float),
    }.items():
        np.testing.assert_array_equal(read_all(find_matrix(part, key, None).matrix), values)
    assert (load(part.obsp["graph"]) != truth.obsp["graph"]).nnz == 0
    assert load(adata.obsp["graph"]).nnz == 9000  # its stored zero included
    with pytest.raises(InputError, match="text"):
        find_matrix(part, "text", None)
    with pytest.raises(InputError, match="Did you mean 'type'"):
        open_lazily(path, ["typ"])


def test_cells_are_chosen_by_text_in_any_kind_of_column(annotated):
    days = np.arange(9000) % 3
    for column, values, truth in [
        ("day", ["2"], days == 2),
        ("dose", ["0.1", "3"], days < 2),
        ("ok", ["true"], np.arange(9000) < 5),
    ]:
        np.testing.assert_array_equal(
            select_cells(Study(annotated).column("obs", column), column, values),
            np.flatnonzero(truth),
        )
    with pytest.raises(InputError, match=r"No cell has 'NKT'.*Did you mean 'NK'"):
        select_cells(Study(annotated).column("obs", "type"), "type", ["B", "NKT"])
    np.testing.assert_array_equal(
        spread_rows(np.float32([[1, 2]]), np.array([1]), 2), [[np.nan, np.nan], [1, 2]]
    )


@pytest.mark.filterwarnings("ignore:.*raw counts")
def test_use_rep_and_n_pcs(annotated, tmp_path):
    lazy = ad.experimental.read_lazy(write(annotated, tmp_path / "in.zarr"))
    for adata in (annotated, annotated[:], lazy):
        for use_rep, n_pcs, truth in [
            ("X", None, VALUES),
            (None, 0, VALUES),
            ("X", 3, VALUES),
            ("counts", 2, VALUES + 1),
            ("X_pca", 4, VALUES[:, :4] * 2),
            ("table", 1, annotated.obs[["day"]]),
        ]:
            np.testing.assert_array_equal(
                read_all(choose_matrix(adata, use_rep, n_pcs, Run()).matrix), truth
            )
        assert len(select_cells(Study(adata).column("obs", "type"), "type", ["NK"])) == 2250
    for use_rep, n_pcs, cause in [
        ("X_pca", 8, "only 7"),
        ("X_pac", None, "mean 'X_pca'"),
        ("counts", 0, "means X"),
    ]:
        with pytest.raises(InputError, match=cause):
            find_matrix(annotated, use_rep, n_pcs)


def test_a_backed_view_can_take_results_and_stays_lazy(annotated, tmp_path):
    annotated.raw = ad.AnnData(sp.csr_matrix(VALUES[:, :2]))
    whole = ad.read_h5ad(write(annotated, tmp_path / "in.h5ad"), backed="r")
    view = whole[[3, 4, 80]]
    detach_backed_view(view)
    view.obsm["X_tsne"] = np.zeros((3, 2))
    assert (
        isinstance(view.X, da.Array)
        and "X_tsne" not in whole.obsm
        and whole.X.shape == VALUES.shape
    )
    np.testing.assert_array_equal(view.X.compute(), VALUES[[3, 4, 80]])
    np.testing.assert_array_equal(view.raw.X.compute().toarray(), VALUES[[3, 4, 80], :2])
    np.testing.assert_array_equal(view.layers["counts"], VALUES[[3, 4, 80]] + 1)


def test_objects_without_x(tmp_path):
    bare = ad.AnnData(obsm={"X_pca": VALUES, "other": VALUES})
    for adata in (
        bare,
        ad.read_h5ad(write(bare, tmp_path / "in.h5ad"), backed="r"),
        open_lazily(tmp_path / "in.h5ad"),
    ):
        assert find_matrix(adata, None, None).use_rep == "X_pca"
        with pytest.raises(InputError, match=r"no X.*'other'"):
            find_matrix(adata, "X", None)


def test_the_fallback_pca_is_scanpys(tmp_path, monkeypatch):
    import scanpy

    from scale_tsne._methods.counts import pca
    from scale_tsne.datasets import simulated_counts

    adata = simulated_counts(300, 90)
    adata.X.data = np.log1p(adata.X.data)
    adata.var["highly_variable"] = np.arange(90) % 4 > 0
    truth = scanpy.pp.pca(adata.X[:, adata.var["highly_variable"].to_numpy()], n_comps=5)
    with says("PCA is computed first"):
        np.testing.assert_allclose(choose_matrix(adata, None, 5, Run()).matrix, truth, atol=1e-3)
        monkeypatch.setattr(pca, "MAX_LOADED", 100)
        monkeypatch.setattr(scanpy.pp, "pca", None)
        for matrix in (adata.X, adata.X.toarray()):
            lazy = open_lazily(write(ad.AnnData(matrix, var=adata.var), tmp_path / "in.h5ad"))
            np.testing.assert_allclose(
                abs(choose_matrix(lazy, None, 5, Run()).matrix), abs(truth), atol=1e-3
            )
        matrix[7, 5] = np.nan
        with pytest.raises(InputError, match="NaN at row 7, column 5"):
            choose_matrix(ad.AnnData(matrix, var=adata.var), None, 5, Run())
    assert not adata.obsm
