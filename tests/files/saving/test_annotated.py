"""A save keeps everything, never damages the old file, and never loses the map."""

import errno
import os
import shutil
import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr

from scale_tsne._anndata.objects import quietly
from scale_tsne._errors import InputError
from scale_tsne._files.lazy import open_lazily
from scale_tsne._files.saving import arrays, targets
from scale_tsne._files.saving.annotated import SaveError, check_writable, save_anndata, save_with_input
from scale_tsne._matrix.containers import load
from scale_tsne._runtime import replacing as saving_steps

KINDS = ["h5ad", "zarr2", "zarr3", "zarr2-plain", "zarr3-plain"]  # plain: not consolidated


def entries(n_cells=6, seed=1):
    return {"obsm/X_tsne": np.full((n_cells, 2), seed, np.float32), "uns/tsne": {"seed": seed}}


def small():
    adata = ad.AnnData(np.eye(6, dtype=np.float32), obsm={"X_tsne": np.zeros((6, 2), np.float32)})
    adata.obs_names, adata.uns["tsne"] = list("abcdeé"), {"seed": 0, "stale": 1}
    return adata


def rich():
    adata = small()
    adata.obs["type"] = pd.Categorical(["x", None, "y"] * 2, ordered=True)
    adata.obs["note"] = pd.array(["<b>", None, ""] * 2, "string")
    adata.obs["n"] = pd.array([1, None, 3] * 2, "Int32")
    adata.layers["csc"], adata.obsp["empty"] = sp.csc_matrix(adata.X), sp.csr_matrix((6, 6))
    adata.obsm["table"] = adata.obs[["n"]]
    adata.uns["mixed"] = {"text": "é", "flag": True, "none": np.zeros((0, 3)), "cube": np.ones((2, 2, 2))}
    adata.raw = adata
    return adata


def write(adata, folder, kind):
    with quietly(), ad.settings.override(allow_write_nullable_strings=True):
        if kind == "h5ad":
            adata.write_h5ad(path := folder / "in.h5ad", convert_strings_to_categoricals=False)
        else:
            ad.io.write_elem(
                zarr.open_group(path := folder / "in.zarr", mode="w", zarr_format=int(kind[4])), "/", adata
            )
            if not kind.endswith("plain"):
                zarr.consolidate_metadata(path)
    return path


def read(path):
    with warnings.catch_warnings(action="ignore"):
        if path.suffix == ".zip":
            return ad.read_zarr(zarr.open_group(zarr.storage.ZipStore(path), mode="r"))
        return ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path)


def plain(value):
    """An AnnData as nested lists and dicts, to compare."""
    if isinstance(value, ad.AnnData | ad.Raw):
        slots = ("X", "obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns", "raw")
        return {slot: plain(getattr(value, slot, None)) for slot in slots}
    if isinstance(value, pd.DataFrame):
        kinds = [(dtype.kind, getattr(dtype, "ordered", False)) for dtype in value.dtypes]
        return [value.to_csv(na_rep="<missing>"), kinds]
    if sp.issparse(value):
        return [value.format, value.toarray()]
    if hasattr(value, "items"):
        return {key: plain(each) for key, each in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype.kind not in "biuf" else value


def assert_saved(before, path, new):
    expected = plain(before)
    for name, value in new.items():
        expected[name.split("/")[0]][name.split("/")[1]] = value
    np.testing.assert_equal(plain(read(path)), expected)


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def is_consolidated(path):
    return zarr.open_group(path, mode="r").metadata.consolidated_metadata is not None


@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_new_file_keeps_everything(kind, tmp_path):
    (tmp_path / "input").mkdir()
    source = write(rich(), tmp_path / "input", kind)
    before, unchanged = read(source), files(source.parent)
    for name in ("out.h5ad", "out.zarr"):
        save_with_input(source, tmp_path / name, entries())
        assert_saved(before, tmp_path / name, entries())
    assert files(source.parent) == unchanged
    assert {path.name for path in tmp_path.iterdir()} == {"input", "out.h5ad", "out.zarr"}


@pytest.mark.parametrize("kind", KINDS)
def test_in_place_keeps_the_format_the_permissions_and_links(kind, tmp_path):
    path = write(small(), tmp_path, kind)
    if kind == "zarr3-plain":
        shutil.rmtree(path / "obsm")
    path.chmod(0o750)
    (link := tmp_path / f"link{path.suffix}").symlink_to(path)
    before = read(path)
    save_with_input(link, link, entries())
    assert_saved(before, path, entries())
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o750
    if kind != "h5ad":
        assert is_consolidated(path) != kind.endswith("plain")
        assert zarr.open_group(path, mode="r")["obsm/X_tsne"].metadata.zarr_format == int(kind[4])


REAL_FILES = [
    *("anndata_archive_v0.5.0.h5ad", "anndata_archive_v0.7.8.h5ad", "anndata_archive_v0.7.8.zarr.zip"),
    *(
        "anndata_archive_v0.11.4.h5ad",
        "pbmc68k_reduced_rewritten.h5ad",
        "scirpy_wu2020_200.h5ad",
        "10x-10k-subset.zarr",
    ),
]


@pytest.mark.parametrize("suffix", [".h5ad", pytest.param(".zarr", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", REAL_FILES)
def test_real_files_are_read_and_survive(name, suffix, shared_data, tmp_path):
    source = shared_data / "formats" / name
    before = read(source)
    lazy = open_lazily(source, before.obs.columns)
    pd.testing.assert_frame_equal(lazy.obs.set_axis(before.obs_names), before.obs, check_column_type=False)
    if before.X is not None:
        assert (sp.csr_array(load(lazy.X)) != sp.csr_array(before.X)).nnz == 0
    save_with_input(source, tmp_path / f"out{suffix}", entries(before.n_obs))
    assert_saved(before, tmp_path / f"out{suffix}", entries(before.n_obs))


def test_ragged_data_survives_and_does_not_stop_a_read(tmp_path):
    import awkward

    adata, ragged = small(), [[1], [], [2, 3]] * 2
    with quietly():
        adata.obsm["airr"] = awkward.Array(ragged)
    source = write(adata, tmp_path, "h5ad")
    assert open_lazily(source, []).obsm["airr"].dtype == object
    assert open_lazily(source).obsm["airr"].to_list() == ragged
    save_with_input(source, tmp_path / "out.zarr", entries())
    assert read(tmp_path / "out.zarr").obsm["airr"].to_list() == ragged


def test_a_change_of_format_loads_no_matrix(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "ELEMENTS_PER_STEP", 2**17)
    monkeypatch.setattr(arrays, "ELEMENTS_PER_CHUNK", 2**17)
    matrix = np.random.default_rng(0).random((1000, 4000), np.float32)
    source = write(ad.AnnData(matrix), tmp_path, "h5ad")
    tracemalloc.start()
    save_with_input(source, tmp_path / "middle.zarr", entries(1000))
    save_with_input(tmp_path / "middle.zarr", tmp_path / "out.h5ad", entries(1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < matrix.nbytes / 3
    np.testing.assert_array_equal(read(tmp_path / "out.h5ad").X, matrix)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_an_earlier_store_is_replaced(can_exchange, tmp_path, monkeypatch):
    if not can_exchange:
        monkeypatch.setattr(saving_steps, "_exchange", lambda *_: False)
    path, adata = write(small(), tmp_path, "zarr2"), ad.AnnData(np.ones((2, 2)))
    save_anndata(adata, path)
    assert_saved(adata, path, {})
    assert list(tmp_path.iterdir()) == [path]


def test_outputs_that_cannot_be_written_are_found_first(tmp_path, monkeypatch):
    source, store = write(small(), tmp_path, "h5ad"), write(small(), tmp_path, "zarr3")
    (tmp_path / "thesis.zarr").mkdir()
    (tmp_path / "thesis.zarr" / "chapter").touch()
    source.chmod(0o444)
    before = files(tmp_path)
    for target, origin, cause in [
        (source, source, "read-only"),
        (tmp_path / "absent" / "out.h5ad", None, "does not exist"),
        (tmp_path / "thesis.zarr", None, "delete its files"),
        (store / "obsm" / "out.h5ad", store, "inside"),
        (tmp_path / "out.zarr.zip", None, "zip"),
        (Path("s3://bucket/out.zarr"), None, "not on a file system"),
        (tmp_path / ("x" * 300), None, "too long"),
    ]:
        with pytest.raises(InputError, match=cause):
            check_writable(target, origin)
    usage = shutil.disk_usage(tmp_path)._replace(free=targets.MARGIN + 100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    check_writable(store, store)
    with pytest.raises(InputError, match="Make room"):
        check_writable(tmp_path / "out.h5ad", source)
    assert files(tmp_path) == before


def test_a_file_that_is_open_elsewhere(tmp_path):
    path = write(small(), tmp_path, "h5ad")
    with h5py.File(path) as reader:
        save_with_input(path, path, entries())
        assert reader["uns/tsne/seed"][()] == 0 and read(path).uns["tsne"] == {"seed": 1}
    script = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        with pytest.raises(InputError, match="open for writing in another program"):
            open_lazily(path)
        with pytest.raises(SaveError, match="another program") as failure:
            save_with_input(path, path, entries(seed=2))
    assert rescued(failure).uns["tsne"] == {"seed": 2} and read(path).uns["tsne"] == {"seed": 1}


def rescued(failure):
    return read(Path(str(failure.value).split("The map is safe in ")[1]))


def test_a_map_outlives_its_folder_and_a_changed_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = write(small(), tmp_path, "h5ad")
    with pytest.raises(SaveError, match="does not exist") as first:
        save_anndata(small(), tmp_path / "gone" / "in.h5ad")
    with pytest.raises(SaveError, match="now has 6 cells") as second:
        save_with_input(source, source, entries(5))
    assert list(rescued(first).obs_names) == list("abcdeé") and rescued(second).obsm["X_tsne"].shape == (5, 2)


@pytest.mark.parametrize("failing", ["obsm", "uns"])
def test_a_failed_rename_in_a_store_is_undone(failing, tmp_path, monkeypatch):
    path, replace = write(small(), tmp_path, "zarr3"), Path.replace

    def replace_or_fail(old, new):
        if old.parent.parts[-2:] == ("new.zarr", failing) and Path(new).is_relative_to(path):
            raise OSError(errno.EDQUOT, "")
        return replace(old, new)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(SaveError, match="quota") as failure:
        save_with_input(path, path, entries())
    assert_saved(small(), path, {})
    assert is_consolidated(path) and rescued(failure).uns["tsne"] == {"seed": 1}


def run_script(name, *arguments):
    """Call a function of this file in a new process, which has no threads yet and so can fork."""
    script = f"import runpy, sys; runpy.run_path({__file__!r})[{name!r}](*sys.argv[1:])"
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


def save_under_limits(folder):
    """The system refuses writes past a size, as a quota does: in the copy, in the new entry, and in the last bytes."""
    import resource

    folder, (_, hard) = Path(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    source = write(ad.AnnData(np.random.default_rng(0).random((3000, 40))), folder, "h5ad")
    save_with_input(source, folder / "whole.h5ad", entries(3000))
    before, size, whole = source.read_bytes(), source.stat().st_size, (folder / "whole.h5ad").stat().st_size
    for limit, target in [*((n, source) for n in (size // 2, size + 100, whole - 1)), (size // 4, folder / "out.zarr")]:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard))
        with pytest.raises(SaveError) as failure:
            save_with_input(source, target, entries(3000))
        assert "too large" in str(failure.value), failure.value
        assert rescued(failure).obsm["X_tsne"].shape == (3000, 2) and source.read_bytes() == before
    assert not list(folder.glob(".*")) and not (folder / "out.zarr").exists()


@pytest.mark.slow
def test_a_disk_that_fills_up_in_the_write(tmp_path):
    run_script("save_under_limits", tmp_path)


def kill_at_every_step(folder, kind, output):
    """SIGKILL a save before its first change to any file, then before its second, and so on to its end."""
    import signal

    pristine, folder = Path(folder) / "pristine", Path(folder) / "work"
    pristine.mkdir()
    name = write(small(), pristine, kind).name
    source, target = folder / name, folder / output
    if output != name:
        save_anndata(small(), pristine / output)
    old = files(pristine)
    states = {"old": plain(small()), "new": plain(small())}
    states["new"]["obsm"]["X_tsne"], states["new"]["uns"]["tsne"] = entries().values()

    def save_until(step):
        changes, staged = iter(range(10**6)), iter(range(10**6))

        def count():
            if next(changes) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        def on_audit(event, details):
            if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod") or (
                event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
            ):
                # Of the hundreds of files that a store is staged in, a sample will do.
                touches_target = any(str(path).startswith(str(target)) for path in details[:2])
                if touches_target or kind + target.suffix == "h5ad.h5ad" or next(staged) % 40 == 0:
                    count()

        def on_call(frame, event, _):  # HDF5 writes from C, unseen by audit hooks
            if event == "call" and frame.f_code.co_name in ("create_dataset", "create_group", "__delitem__", "close"):
                count() if "h5py" in frame.f_code.co_filename and (kind == "h5ad" or next(staged) % 8 == 0) else None

        sys.addaudithook(on_audit)
        sys.setprofile(on_call if target.suffix == ".h5ad" else None)
        save_with_input(source, target, entries())

    for step in range(10**6):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(pristine, folder)
        if (child := os.fork()) == 0:
            try:
                save_until(step)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        now = {path: content for path, content in files(folder).items() if not path.parts[0].startswith(".")}
        if now == old and status:
            print("old")
            continue
        found, expected = plain(read(target)), states["new"]
        if source == target and target.is_dir() and status:  # the one case in which a reader may find no map
            seed = found["uns"].get("tsne", {}).get("seed")
            assert "X_tsne" not in found["obsm"] or (found["obsm"]["X_tsne"] == seed).all()
            found, expected = (state | {"obsm": {}, "uns": {}} for state in (found, expected))
        np.testing.assert_equal(found, expected)
        print("changed")
        if not status:
            return


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "output"),
    [("h5ad", "in.h5ad"), ("zarr2", "in.zarr"), ("zarr3", "in.zarr"), ("zarr3", "out.h5ad"), ("h5ad", "out.zarr")],
)
def test_a_kill_at_any_step_leaves_the_old_file_whole(kind, output, tmp_path):
    seen = run_script("kill_at_every_step", tmp_path, kind, output).split()
    assert seen.count("old") >= 2 and seen.count("changed") >= 1


def test_what_a_killed_save_left_goes_with_the_next(tmp_path):
    script = "import os, pathlib, sys; from scale_tsne._runtime.scratch import Scratch\n"
    script += "kept = Scratch(pathlib.Path(sys.argv[1])); os._exit(0)"
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert list(tmp_path.iterdir())
    with saving_steps.replacing(tmp_path / "slow.csv") as live:
        live.write_text("x")
        save_anndata(small(), tmp_path / "out.h5ad")
    assert {path.name for path in tmp_path.iterdir()} == {"slow.csv", "out.h5ad"}
