"""A save keeps everything, never damages the old file, and never loses the map."""

import errno
import os
import shutil
import signal
import struct
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from saving_tools import encodings, files, plain, read, rich, small, write

from scale_tsne._engine.matrix.containers import load
from scale_tsne._engine.storage import replacing as saving_steps
from scale_tsne._errors import InputError, SaveError
from scale_tsne._io import lazy as lazy_files
from scale_tsne._io.lazy import cell_name_blocks, open_lazily
from scale_tsne._io.saving import annotated, arrays, table, targets
from scale_tsne._io.saving.annotated import copy_cell_names, save_anndata, save_with_input
from scale_tsne._io.saving.rescue import rescuing
from scale_tsne._io.saving.targets import check_writable
from scale_tsne._study.anndata.objects import assemble, quietly
from scale_tsne._study.study import write_entries

KINDS = ["h5ad", "zarr2", "zarr3", "zarr2-plain", "zarr3-plain"]  # plain: not consolidated


def entries(n_cells=6, seed=1):
    return {"obsm/X_tsne": np.full((n_cells, 2), seed, np.float32), "uns/tsne": {"seed": seed}}


def assert_saved(before, path, new):
    expected = plain(before)
    for name, value in new.items():
        expected[name.split("/")[0]][name.split("/")[1]] = value
    np.testing.assert_equal(plain(read(path)), expected)


def save_or_rescue(source, target, new, names=None, **options):
    """As a job saves."""
    obs = pd.DataFrame(index=range(len(new["obsm/X_tsne"])))
    var = pd.DataFrame(index=range(len(new.get("varm/PCs", ())))).rename(index=str)
    results = assemble(None, obs, var)
    write_entries(results, new)
    with rescuing(target, lambda: results, names or source):
        save_with_input(source, target, new, **options)


def is_consolidated(path):
    return zarr.open_group(path, mode="r").metadata.consolidated_metadata is not None


@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_new_file_keeps_everything(kind, tmp_path):
    (tmp_path / "input").mkdir()
    adata = rich()
    adata.obs["full"] = pd.array(list("uvwxyz"), "string")
    source = write(adata, tmp_path / "input", kind)
    before, unchanged = read(source), files(source.parent)
    for name in ("out.h5ad", "out.zarr"):
        save_with_input(source, tmp_path / name, entries())
        assert_saved(before, tmp_path / name, entries())
        assert "nullable-string-array" not in encodings(tmp_path / name)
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


@pytest.mark.parametrize("kind", KINDS[:3])
def test_columns_and_graphs_are_added_in_place(kind, tmp_path):
    truth = small()
    truth.obs["old"], truth.obs["kept"] = 1, 2
    path = write(truth, tmp_path, kind)
    new = {
        "obs/old": pd.Categorical(list("xyxyxy")),
        "obs/n": pd.Series(np.arange(6.0)),
        "var/used": np.arange(6) < 2,
    }
    new |= {"varm/PCs": np.ones((6, 2)), "obsp/distances": sp.csr_matrix(np.eye(6))}
    save_with_input(path, path, new)
    for name, value in new.items():
        getattr(truth, name.split("/")[0])[name.split("/")[1]] = getattr(value, "values", value)
    assert_saved(truth, path, {})


@pytest.mark.parametrize("kind", ["zarr2", "zarr3"])
def test_consolidated_metadata_is_renewed_inside_and_around_a_store(kind, tmp_path):
    zarr.open_group(outer := tmp_path / "study.zarr", mode="w", zarr_format=int(kind[4]))
    path = write(small(), outer, kind)
    with quietly():
        for group in (path / "obsm", path, outer):
            zarr.consolidate_metadata(group)
    save_with_input(path, path, {"obsm/new": np.ones((6, 2))})
    save_with_input(path, tmp_path / "copy.zarr", {"obsm/newer": np.ones((6, 2))})
    for group, key in [(outer, "in.zarr/obsm/new"), (path, "obsm/new"), (path / "obsm", "new")]:
        assert key in zarr.open_group(group, mode="r", use_consolidated=True)
    assert "newer" in zarr.open_group(
        tmp_path / "copy.zarr" / "obsm", mode="r", use_consolidated=True
    )


@pytest.mark.skipif(sys.platform != "linux", reason="Python has extended attributes on Linux only")
@pytest.mark.parametrize("kind", ["h5ad", "zarr3"])
def test_in_place_keeps_acls_and_extended_attributes(kind, tmp_path):
    path = write(small(), tmp_path, kind)
    rules = [
        (1, 7, -1),
        (2, 5, 4321),
        (4, 0, -1),
        (16, 5, -1),
        (32, 0, -1),
    ]  # the owner, and user 4321 to read
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *rule) for rule in rules)
    wanted = {"system.posix_acl_access": acl, "user.project": b"atlas"}
    for each in (path, *path.rglob("*")):
        for name, value in wanted.items():
            try:
                os.setxattr(each, name, value)
            except OSError:
                pytest.skip(f"this file system has no {name}")
    save_with_input(path, path, entries() | {"obsm/new": np.ones((6, 2)), "obs/n": np.arange(6)})
    for each in (path, *path.rglob("*")):
        assert {name: os.getxattr(each, name) for name in os.listxattr(each)} == wanted, each


@pytest.mark.parametrize("kind", ["h5ad", "zarr3"])
def test_saves_that_overlap_keep_every_map(kind, tmp_path):
    path = write(small(), tmp_path, kind)
    with quietly(), ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda key: save_with_input(path, path, {f"obs/{key}": np.arange(6)}), "abc"))
    assert sorted(read(path).obs) == ["a", "b", "c"] and list(tmp_path.iterdir()) == [path]


def test_without_locks_a_save_that_was_overtaken_starts_again(tmp_path, monkeypatch):
    path, write_entries = write(small(), tmp_path, "h5ad"), annotated.store_entries

    def overtaken(root, new):
        monkeypatch.setattr(annotated, "store_entries", write_entries)
        save_with_input(path, path, {"obsm/other": np.ones((6, 2))})
        write_entries(root, new)

    monkeypatch.setattr(annotated, "only_writer", nullcontext)
    monkeypatch.setattr(annotated, "store_entries", overtaken)
    save_with_input(path, path, {"obsm/own": np.ones((6, 2))})
    assert set(read(path).obsm) == {"X_tsne", "other", "own"}


def test_names_that_were_set_aside_outlive_the_input_and_an_interrupt(tmp_path):
    source, names = write(small(), tmp_path, "h5ad"), tmp_path / "names.h5ad"
    copy_cell_names(source, names)
    new = entries() | {"obs/n": np.arange(6), "varm/PCs": np.ones((6, 2))}
    with pytest.raises(KeyboardInterrupt) as interrupt:
        save_or_rescue(
            source, tmp_path / "out.h5ad", new, check=lambda: signal.raise_signal(signal.SIGINT)
        )
    source.unlink()
    with pytest.raises(SaveError, match="does not exist") as failure:
        save_or_rescue(source, tmp_path / "out.h5ad", new, names=names)
    for found in map(rescued, (interrupt, failure)):
        assert found.obs["n"].to_dict() == dict(zip("abcdeé", range(6), strict=True))
        assert (found.obsm["X_tsne"] == 1).all() and found.varm["PCs"].shape == (6, 2)


@pytest.mark.slow
def test_names_pass_through_in_blocks(tmp_path, monkeypatch):
    for module, name in ((lazy_files, "NAMES_PER_BLOCK"), (table, "_ROWS_AT_ONCE")):
        monkeypatch.setattr(module, name, 1000)
    names = pd.Index([f"{row:0100}" for row in range(40_000)], name="barcode")
    source, rows = (
        write(ad.AnnData(obs=pd.DataFrame(index=names)), tmp_path, "h5ad"),
        np.arange(3, 40_000, 2),
    )
    places = np.float32(np.column_stack([rows, -rows]))
    tracemalloc.start()
    copy_cell_names(source, small_file := tmp_path / "small.h5ad", rows)
    save_with_input(small_file, small_file, {"obsm/X_tsne": places})
    table.save_csv(
        tmp_path / "out.csv",
        lambda: chain.from_iterable(cell_name_blocks(small_file)),
        {"X_tsne": places},
        {},
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * len(rows)  # less than the chosen names' letters
    pd.testing.assert_index_equal(read(small_file).obs_names, names[rows])
    found = pd.read_csv(tmp_path / "out.csv", dtype={"Barcode": str})
    assert (
        found["Barcode"].tolist() == names[rows].tolist()
        and found["tSNE_1"].tolist() == rows.tolist()
    )


@pytest.mark.slow
def test_opening_costs_nothing_for_each_cell(tmp_path):
    """HDF5 stores only the chunks that were written, so the file is small."""
    n_cells = 200_000_000
    with h5py.File(
        path := write(ad.AnnData(var=pd.DataFrame(index=list("abc"))), tmp_path, "h5ad"), "r+"
    ) as file:
        del file["obs/_index"]
        file.create_dataset("obs/_index", (n_cells,), h5py.string_dtype(), chunks=(1024,))
        file.pop("X", None)
        file.create_dataset("X", (n_cells, 3), "f4", chunks=(1024, 3))
        graph = file.create_group("obsp/distances")
        graph.attrs.update({"encoding-type": "csr_matrix", "shape": (n_cells, n_cells)})
        for name in ("data", "indices", "indptr"):
            graph.create_dataset(name, (n_cells + 1,), "i8", chunks=(1024,))
    tracemalloc.start()
    adata = open_lazily(path, [])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert adata.shape == (n_cells, 3) and peak < n_cells / 10


@pytest.mark.parametrize("folder", ["run 12:", "s3:", "~old", "~root"])
def test_folders_with_odd_names(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(folder).mkdir()
    save_anndata(small(), f"./{folder}/in.h5ad")
    assert (
        open_lazily(Path(folder, "in.h5ad")).n_obs == read(tmp_path / folder / "in.h5ad").n_obs == 6
    )


REAL_FILES = [  # those from before anndata 0.7 cannot stay on disk; test_real_files.py saves them
    *(
        "anndata_archive_v0.7.8.h5ad",
        "anndata_archive_v0.7.8.zarr.zip",
        "anndata_archive_v0.11.4.h5ad",
    ),
    *("pbmc68k_reduced_rewritten.h5ad", "scirpy_wu2020_200.h5ad"),
]


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
@pytest.mark.parametrize("name", REAL_FILES)
@pytest.mark.slow
def test_real_files_are_read_and_survive(name, suffix, shared_data, tmp_path):
    source = shared_data / "formats" / name
    before = read(source)
    lazy = open_lazily(source, before.obs.columns)
    pd.testing.assert_frame_equal(
        lazy.obs.set_axis(before.obs_names), before.obs, check_column_type=False
    )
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


@pytest.mark.slow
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
    script = (
        "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        with pytest.raises(InputError, match="open for writing in another program"):
            open_lazily(path)
        with pytest.raises(SaveError, match="another program") as failure:
            save_or_rescue(path, path, entries(seed=2))
    assert rescued(failure).uns["tsne"] == {"seed": 2} and read(path).uns["tsne"] == {"seed": 1}


def rescued(failure):
    return read(Path(str(failure.value).split("The results are safe in ")[1]))


def test_a_map_outlives_its_folder_and_a_changed_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = write(small(), tmp_path, "h5ad")
    target = tmp_path / "gone" / "in.h5ad"
    with pytest.raises(SaveError, match="does not exist") as first, rescuing(target, small):
        save_anndata(small(), target)
    with pytest.raises(SaveError, match="now has 6 cells") as second:
        save_or_rescue(source, source, entries(5))
    assert list(rescued(first).obs_names) == list("abcdeé") and rescued(second).obsm[
        "X_tsne"
    ].shape == (5, 2)


def test_a_failed_save_leaves_the_rescue_to_its_caller(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = write(small(), tmp_path, "h5ad")
    with pytest.raises(InputError, match="does not exist"):
        save_anndata(small(), tmp_path / "gone" / "in.h5ad")
    with pytest.raises(InputError, match="now has 6 cells"):
        save_with_input(source, source, entries(5))
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("failing", ["obsm", "uns"])
def test_a_failed_rename_in_a_store_is_undone(failing, tmp_path, monkeypatch):
    path, replace = write(small(), tmp_path, "zarr3"), Path.replace

    def replace_or_fail(old, new):
        if old.parent.parts[-2:] == ("new.zarr", failing) and Path(new).is_relative_to(path):
            raise OSError(errno.EDQUOT, "")
        return replace(old, new)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(SaveError, match="quota") as failure:
        save_or_rescue(path, path, entries())
    assert_saved(small(), path, {})
    assert is_consolidated(path) and rescued(failure).uns["tsne"] == {"seed": 1}


def run_script(name, *arguments):
    """Call a function of this file in a new process, which has no threads yet and so can fork."""
    script = f"import runpy, sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
    script += f"runpy.run_path({__file__!r})[{name!r}](*sys.argv[1:])"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def save_under_limits(folder):
    """The system refuses writes past a size, as a quota does.

    That happens in the copy, in the new entry, and in the last bytes.
    """
    import resource

    folder, (_, hard) = Path(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    source = write(ad.AnnData(np.random.default_rng(0).random((3000, 40))), folder, "h5ad")
    (folder / "whole.h5ad").write_bytes(source.read_bytes())
    save_with_input(folder / "whole.h5ad", folder / "whole.h5ad", entries(3000))
    before, size, whole = (
        source.read_bytes(),
        source.stat().st_size,
        (folder / "whole.h5ad").stat().st_size,
    )
    for limit, target in [
        *((n, source) for n in (size // 2, size + 100, whole - 1)),
        (size // 4, folder / "out.zarr"),
    ]:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard))
        with pytest.raises(SaveError) as failure:
            save_or_rescue(source, target, entries(3000))
        assert "too large" in str(failure.value), failure.value
        assert rescued(failure).obsm["X_tsne"].shape == (3000, 2) and source.read_bytes() == before
    assert not list(folder.glob(".*")) and not (folder / "out.zarr").exists()


@pytest.mark.slow
def test_a_disk_that_fills_up_in_the_write(tmp_path):
    run_script("save_under_limits", tmp_path)


def kill_at_every_step(folder, kind, output):
    """SIGKILL a save before its first change to any file, then before its second, and so on."""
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
            if event == "call" and frame.f_code.co_name in (
                "create_dataset",
                "create_group",
                "__delitem__",
                "close",
            ):
                count() if "h5py" in frame.f_code.co_filename and (
                    kind == "h5ad" or next(staged) % 8 == 0
                ) else None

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
        now = {
            path: content
            for path, content in files(folder).items()
            if not path.parts[0].startswith(".")
        }
        if now == old and status:
            print("old")
            continue
        found, expected = plain(read(target)), states["new"]
        if (
            source == target and target.is_dir() and status
        ):  # the one case in which a reader may find no map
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
    [
        ("h5ad", "in.h5ad"),
        ("zarr2", "in.zarr"),
        ("zarr3", "in.zarr"),
        ("zarr3", "out.h5ad"),
        ("h5ad", "out.zarr"),
    ],
)
def test_a_kill_at_any_step_leaves_the_old_file_whole(kind, output, tmp_path):
    seen = run_script("kill_at_every_step", tmp_path, kind, output).split()
    assert seen.count("old") >= 2 and seen.count("changed") >= 1


def test_what_a_killed_save_left_goes_with_the_next(tmp_path):
    script = "import os, pathlib, sys; from scale_tsne._engine.storage.scratch import Scratch\n"
    script += "kept = Scratch(pathlib.Path(sys.argv[1])); os._exit(0)"
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert list(tmp_path.iterdir())
    with saving_steps.replacing(tmp_path / "slow.csv") as live:
        live.write_text("x")
        save_anndata(small(), tmp_path / "out.h5ad")
    assert {path.name for path in tmp_path.iterdir()} == {"slow.csv", "out.h5ad"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_scratch_folders_go_when_a_signal_ends_the_process(number, tmp_path):
    script = "import pathlib, signal, sys; from scale_tsne._engine.storage.scratch import Scratch\n"
    script += (
        f"signal.signal({number}, signal.SIG_DFL); kept = Scratch(pathlib.Path(sys.argv[1]))\n"
    )
    script += f"signal.raise_signal({number})"
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -number
    assert not list(tmp_path.iterdir())
