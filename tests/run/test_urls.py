"""Zarr stores at s3:// and http:// URLs. Every request goes to a server of this test's own."""

import os
import shutil
import socket
import subprocess
import sys
import traceback
from pathlib import Path

import anndata
import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from store_server import KEY_ID, SECRET, TOKEN, StoreServer
from workflow_tools import record_of, watch_reports, write_workflow

import scale_tsne
from scale_tsne._engine.matrix import remote
from scale_tsne._engine.matrix.containers import as_dense, load
from scale_tsne._engine.storage import servers
from scale_tsne._errors import InputError, Stopped
from scale_tsne.datasets import simulated_counts

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:.*zarr v[23]")
by_each_protocol = pytest.mark.parametrize("protocol", ["s3", "http"])
STUDY = "--counts --leiden 1 --max-iter 20"
FORMS = {"csr": sp.csr_matrix, "csc": sp.csc_matrix, "dense": as_dense}
LAYOUTS = {
    "format 2": (2, {}),
    "nested format 2": (2, {"chunk_key_encoding": {"name": "v2", "separator": "/"}}),
    "format 3": (3, {}),
    "shards": (3, {"shards": (64,)}),
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def forget_credentials():
    fsspec.get_filesystem_class("s3").clear_instance_cache()


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    with StoreServer(tmp_path_factory.mktemp("served")) as server:
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
                patch.delenv(name)
            for name, value in server.environment.items():
                patch.setenv(name, value)
            for protocol in ("s3", "s3a", "http", "https"):  # the user's may name an endpoint
                patch.setitem(fsspec.config.conf, protocol, {})
            patch.setattr(servers, "_PAUSES", (0, 0, 0))
            forget_credentials()
            yield server
            forget_credentials()
        server.shutdown()


@pytest.fixture(autouse=True)
def server(running_server):
    running_server.reset()
    for bucket in ("public", "private"):
        shutil.rmtree(running_server.folder / bucket, ignore_errors=True)
        (running_server.folder / bucket).mkdir()
    return running_server


def small(form="csr", seed=0):
    values = np.random.default_rng(seed).poisson(0.1, (60, 50)).astype(np.float32)
    obs = pd.DataFrame({"kind #1?": pd.Categorical(["a", "b"] * 30)})
    obs.index = [f"cell{row}" for row in range(60)]
    adata = anndata.AnnData(FORMS[form](sp.csr_matrix(values)), obs, uns={"note": {"text": "hi"}})
    adata.layers["more"] = sp.csr_matrix(2 * values)
    return adata


def stored(path, adata, layout="format 3", *, chunk=32, consolidated=True, **options):
    """A sparse X has chunks of so many entries. Those of zeros are not written."""
    zarr_format, of_layout = LAYOUTS[layout]
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format, use_consolidated=False)
    anndata.io.write_elem(root, "/", adata)
    for name in ("data", "indices", "indptr") if sp.issparse(adata.X) else ():
        del root["X"][name]
        values = getattr(adata.X, name)
        like = {"shape": values.shape, "dtype": values.dtype, "chunks": (chunk,)}
        # With `data=`, zarr 3.1.0 loses some of a shard's chunks.
        root["X"].create_array(name, **like, **of_layout, **options)[:] = values
    if consolidated:
        zarr.consolidate_metadata(path)
    return path


@pytest.fixture
def cells(server):
    return stored(server.folder / "public" / "cells.zarr", small())


@pytest.fixture(scope="module")
def counts():
    return simulated_counts(400)


def values_of(matrix):
    return as_dense(load(matrix))


def assert_same(one, other):
    np.testing.assert_array_equal(values_of(one.X), values_of(other.X), strict=True)
    pd.testing.assert_frame_equal(one.obs, other.obs)
    pd.testing.assert_frame_equal(one.var, other.var)
    for slot in ("layers", "obsm", "obsp", "varm"):
        assert set(getattr(one, slot)) == set(getattr(other, slot))
        for key, matrix in getattr(one, slot).items():
            np.testing.assert_array_equal(values_of(matrix), values_of(getattr(other, slot)[key]))


def assert_no_secret(*texts, folder=None):
    files = [file for file in folder.rglob("*") if file.is_file()] if folder else []
    for content in [*(text.encode() for text in texts), *(file.read_bytes() for file in files)]:
        for secret in (KEY_ID, TOKEN, *SECRET.split("/")):
            assert secret.encode() not in content


def refusal(work, *arguments, kind=InputError):
    """Its message. Nothing that a traceback can show holds a secret."""
    with pytest.raises(kind) as caught:
        work(*arguments)
    error = caught.value
    while error is not None:
        assert_no_secret(repr(error), str(error), *traceback.format_exception(error))
        error = error.__context__
    return str(caught.value)


def read_whole(url):
    return scale_tsne.read(url, backed=False)


@by_each_protocol
@pytest.mark.parametrize(
    ("form", "layout"),
    [
        ("csr", "shards"),
        ("csc", "format 2"),
        ("dense", "format 3"),
        *(slow("csr", layout) for layout in ("format 2", "nested format 2", "format 3")),
        slow("csc", "shards"),
        slow("dense", "format 2"),
    ],
)
def test_a_url_gives_what_the_disk_does(server, protocol, form, layout):
    path = stored(server.folder / "public" / "my cells.zarr", small(form), layout)
    adata = scale_tsne.read(server.url(protocol, path) + "/")
    assert_same(adata, scale_tsne.read(path))
    assert adata.uns["note"] == {"text": "hi"}


def test_a_server_may_ignore_ranges(server):
    path = stored(server.folder / "public" / "cells.zarr", small(), "shards")
    server.heeds_ranges = False
    assert_same(scale_tsne.read(server.url("http", path)), small())


@pytest.mark.parametrize("layout", ["format 2", slow("format 3")])
def test_only_a_web_server_needs_consolidated_metadata(server, layout):
    path = stored(server.folder / "public" / "cells", small(), layout, consolidated=False)
    assert_same(scale_tsne.read(server.url("s3", path)), small())
    assert "zarr.consolidate_metadata" in refusal(scale_tsne.read, server.url("http", path))


def test_in_a_bucket_a_stale_summary_misleads_no_more_than_on_disk(server, cells):
    root = zarr.open_group(cells, mode="a", use_consolidated=False)
    anndata.io.write_elem(root["obsm"], "later", np.ones((60, 2)))
    assert "later" in scale_tsne.read(server.url("s3", cells)).obsm


def test_a_server_may_deny_the_files_that_it_lacks(server):
    with zarr.config.set({"array.write_empty_chunks": True}):
        path = stored(server.folder / "public" / "cells.zarr", small(), "format 2")
    server.status_of_absent = 403
    url = server.url("http", path)
    assert_same(scale_tsne.read(url), small())
    (path / "X/data/2").unlink()
    message = refusal(read_whole, url)
    assert "status 403 for X/data/2" in message and "answer 404" in message


@by_each_protocol
def test_opening_asks_for_nothing_twice_and_for_no_counts(server, protocol):
    cells = stored(server.folder / f"counted-{protocol}" / "cells.zarr", small())
    scale_tsne.read(server.url(protocol, cells))
    # It has its own bucket, since requests of a test that met an error may still arrive.
    requests = {asked: n for asked, n in server.requests.items() if "counted" in asked[1]}
    fetched = {path: n for (method, path), n in requests.items() if method == "GET"}
    assert set(fetched.values()) == {1}
    assert not [path for path in fetched if "/X/" in path and "/c/" in path]
    n_metadata = len(list(cells.rglob("zarr.json")))
    n_masks = len(list(cells.rglob("mask")))  # with pandas 3, all text has one
    assert sum(requests.values()) <= {"s3": n_metadata + 8, "http": 15 + n_masks}[protocol]


@by_each_protocol
@pytest.mark.parametrize(
    ("array", "layout"),
    [("data", "format 3"), slow("indices", "nested format 2"), slow("indptr", "format 2")],
)
def test_a_lost_chunk_is_never_read_as_zeros(server, protocol, array, layout):
    path = stored(server.folder / "public" / "cells.zarr", small(), layout)
    key = zarr.open_array(path / "X" / array, mode="r").metadata.encode_chunk_key((0,))
    (path / "X" / array / key).unlink()
    url = server.url(protocol, path)
    assert f"X in {url} lacks the chunk {array}/{key}" in refusal(read_whole, url)


@pytest.mark.slow
@by_each_protocol
def test_an_emptied_shard_is_refused(server, protocol):
    path = stored(server.folder / "public" / "cells.zarr", small(), "shards")
    (path / "X/data/c/2").write_bytes(b"")
    message = refusal(read_whole, server.url(protocol, path))
    assert "lacks the chunk" in message and "data/c/2" in message


@by_each_protocol
def test_chunks_that_were_never_written_are_read(server, protocol):
    adata = small()
    adata.X.data[adata.X.indptr[10] : adata.X.indptr[40]] = 0
    path = stored(server.folder / "public" / "cells.zarr", adata)
    assert not (path / "X/data/c/3").exists()
    assert_same(scale_tsne.read(server.url(protocol, path)), adata)


@by_each_protocol
@pytest.mark.parametrize("fault", [500, slow("cut")])
def test_a_failed_request_is_repeated_and_then_told(server, protocol, fault):
    path = stored(server.folder / "public" / "cells.zarr", small("dense"))
    url = server.url(protocol, path)
    adata = scale_tsne.read(url)
    server.fault = lambda method, path: fault if method == "GET" else None
    assert f"{url} cannot be fetched" in refusal(load, adata.X, kind=ConnectionError)

    faults = iter([fault, fault])
    server.fault = lambda method, path: next(faults, None) if method == "GET" else None
    np.testing.assert_array_equal(load(adata.X), small("dense").X)


@by_each_protocol
def test_a_store_that_was_rewritten_is_noticed_and_can_be_read_again(server, cells, protocol):
    url = server.url(protocol, cells)
    adata = scale_tsne.read(url)
    stored(cells, small(seed=1))
    assert "has changed since it was opened" in refusal(load, adata.X)
    assert_same(scale_tsne.read(url), small(seed=1))


def test_a_chunk_that_goes_from_a_bucket_is_noticed_even_in_a_dense_matrix(server):
    path = stored(server.folder / "public" / "cells.zarr", small("dense"))
    adata = scale_tsne.read(server.url("s3", path))
    (path / "X/c/0/0").unlink()
    assert "has changed" in refusal(load, adata.X)


def test_a_worker_that_comes_later_notices_a_change(server, cells):
    adata = scale_tsne.read(server.url("s3", cells))
    shutil.copy(cells / "X/data/c/1", cells / "X/data/c/2")
    remote._open_once.cache_clear()
    assert "has changed" in refusal(load, adata.X)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("s3://absent/cells.zarr", "no bucket 'absent'"),
        ("s3://public/absent.zarr", "no zarr store at s3://public/absent.zarr"),
        ("s3://public", "no zarr store at s3://public"),
        ("{web}/public/absent.zarr", "no zarr store at"),
        ("{web}/private/cells.zarr", "is denied (status 403"),
        ("{web}/public/cells.h5ad", "Download it"),
        ("s3://public/cells.zarr.zip", "Download it"),
        ("s3://public/*.zarr", "each store's whole URL"),
        ("ftp://127.0.0.1/cells.zarr", "neither a path nor"),
    ],
)
def test_what_is_no_store_is_refused_with_its_cause(server, url, cause):
    (server.folder / "public" / "notes.txt").write_text("This is no store.")
    assert cause in refusal(scale_tsne.read, url.format(web=server.address))


def test_a_server_that_is_down_is_told_from_a_store_that_is_absent():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/cells.zarr"
        assert "cannot be fetched" in refusal(scale_tsne.read, url, kind=ConnectionError)


@pytest.mark.parametrize(("protocol", "library"), [("s3", "s3fs"), ("http", "aiohttp")])
def test_a_missing_library_is_named(server, monkeypatch, protocol, library):
    monkeypatch.setattr(sys.modules["fsspec.registry"], "registry", {})
    for module in (library, "fsspec.implementations.http"):
        monkeypatch.setitem(sys.modules, module, None)
    url = server.url(protocol, server.folder / "public" / "cells.zarr")
    assert f"pip install {library}" in refusal(scale_tsne.read, url)


@pytest.mark.slow
def test_keys_may_be_wrong_or_absent_and_then_be_put_right(server, cells, monkeypatch):
    private = server.url("s3", shutil.copytree(cells, server.folder / "private" / "cells.zarr"))
    forget_credentials()
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", "ANOTHERKEY")
        assert "is denied (AccessDenied)" in refusal(scale_tsne.read, private)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            patch.delenv(name)
        assert "FSSPEC_S3_ANON=true" in refusal(scale_tsne.read, server.url("s3", cells))
        fsspec.config.set_conf_env(anonymous := {}, {"FSSPEC_S3_ANON": "true"})
        patch.setitem(fsspec.config.conf, "s3", anonymous["s3"])
        assert scale_tsne.read(server.url("s3", cells)).n_obs == 60
    assert scale_tsne.read(private).n_obs == 60


def test_a_web_server_takes_the_login_of_netrc(server, cells, tmp_path, monkeypatch):
    url = server.url("http", shutil.copytree(cells, server.folder / "private" / "cells.zarr"))
    assert '{"client_kwargs": {"trust_env": true}}' in refusal(scale_tsne.read, url)
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login {KEY_ID} password {SECRET}\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setitem(fsspec.config.conf, "http", {"client_kwargs": {"trust_env": True}})
    assert_same(scale_tsne.read(url), small())


def test_the_signed_url_of_a_redirect_is_not_shown(server, cells):
    adata = scale_tsne.read(server.url("http", cells))
    server.fault = lambda method, path: 302 if path.startswith("public") else None
    assert "is denied" in refusal(load, adata.X)


@pytest.mark.parametrize(
    "url",
    [
        f"s3://{KEY_ID}:{SECRET}@public/cells.zarr",
        f"https://{TOKEN}@127.0.0.1/cells.zarr",
        f"https://127.0.0.1/cells.zarr?signature={TOKEN}",
        f"simplecache::s3://{KEY_ID}:{TOKEN}@public/cells.zarr",
    ],
    ids=["keys", "login", "signed", "chained"],
)
def test_a_secret_in_a_url_is_refused_and_not_repeated(cells, cli, tmp_path, url):
    for path in (url, Path(url), [url], [[url]]):
        assert "..." in refusal(scale_tsne.read, path)
    refusal(scale_tsne.write, url, small())
    refusal(lambda: scale_tsne.read(cells, samples=url))
    said = [
        cli(words.format(url=url, cells=cells), status=2).err
        for words in (
            "embed {url} -o out.h5ad",
            "embed {cells} -o {url}",
            "embed {cells} -o out.h5ad --markers {url}",
            "embed {cells} -o out.h5ad --leiden {url}",
            "project {cells} -o out.h5ad --reference {url}",
            "plot {url} -o map.png",
            "plot {cells} {url} -o map.png",
            "run {url}",
        )
    ]
    for sections in ({"input": url}, {"input": [url, None]}, {"markers": url}, {url: 1}):
        file = write_workflow(tmp_path, **{"input": str(cells), **sections})
        said.append(cli("run", [file], status=2).err)
        file.unlink()
    assert_no_secret(*said, folder=tmp_path)


def test_a_url_is_only_read(cli):
    url = "s3://public/cells.zarr"
    assert "--in-place cannot change" in cli("embed", url, "--in-place", status=2).err
    assert "Use a local path" in cli("embed", url, "-o s3://public/out.zarr", status=2).err
    assert "Use a local path" in refusal(scale_tsne.write, "s3://public/tubes/", small())


@pytest.mark.slow
def test_local_files_need_none_of_the_libraries(cells):
    program = "import sys, scale_tsne; scale_tsne.read(sys.argv[1], False); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, cells], text=True).split()
    assert {"s3fs", "aiohttp", servers.__name__, remote.__name__}.isdisjoint(modules)


def chunks_fetched(server, array):
    requests = server.requests.items()
    return [n for (method, path), n in requests if method == "GET" and f"/{array}/c/" in path]


@pytest.mark.long
@pytest.mark.parametrize(
    ("protocol", "form", "output"),
    [
        ("s3", "csr", "zarr"),
        slow("s3", "csc", "zarr"),
        slow("http", "dense", "h5ad"),
    ],
)
def test_a_study_has_the_same_bits_as_from_disk(server, counts, cli, protocol, form, output):
    adata = anndata.AnnData(FORMS[form](counts.X), counts.obs, counts.var)
    path = stored(server.folder / "public" / "cells.zarr", adata, chunk=2**14)
    url = server.url(protocol, path)
    assert f"Read {url}: 400 cells" in cli("embed", url, STUDY, f"-o fetched.{output}").out
    cli("embed", [path], STUDY, f"-o local.{output}")
    assert_same(scale_tsne.read(f"fetched.{output}"), scale_tsne.read(f"local.{output}"))


@pytest.mark.slow
@by_each_protocol
def test_a_study_fetches_the_counts_once(server, cli, monkeypatch, protocol):
    """Even if they are not compressed, and few of them fit among the recent chunks."""
    adata = simulated_counts(3000)
    path = server.folder / "public" / "cells.zarr"
    stored(path, adata, chunk=adata.X.nnz // 100, compressors=None)
    monkeypatch.setattr(remote._recent_chunks, "n", adata.X.data.nbytes // 2)
    more = "--doublets --markers markers.csv --report report.html -o out.zarr"
    cli("embed", server.url(protocol, path), STUDY, more)
    for array in ("X/data", "X/indices"):
        assert 100 <= sum(chunks_fetched(server, array)) <= 125


def test_urls_and_paths_are_samples_alike(server, cells, tmp_path):
    other = stored(cells.with_name("other.zarr"), small("csc", 1), "format 2")
    third = shutil.copytree(cells, tmp_path / "third.zarr")
    urls = [server.url("s3", cells), server.url("http", other), str(third)]
    sheet = tmp_path / "sheet.csv"
    sheet.write_text(f"sample,donor\n{urls[0]},D1\nother,D2\nthird.zarr,D3\n")
    study = scale_tsne.read(urls, samples=sheet)
    assert study.uns["inputs"]["path"] == urls
    assert list(study.obs["donor"].unique()) == ["D1", "D2", "D3"]
    sheet.write_text("sample,donor\ncells,D1\nother,D2\nthird,D3\n")
    scale_tsne.write(tmp_path / "study.h5ad", study)
    assert_same(study, scale_tsne.read([cells, other, third], samples=sheet))
    np.testing.assert_array_equal(
        values_of(anndata.read_h5ad(tmp_path / "study.h5ad").X), values_of(study.X)
    )
    assert "given twice" in refusal(scale_tsne.read, [urls[0], urls[0] + "/"])


@pytest.mark.slow
def test_the_other_commands_take_a_url(server, counts, cli):
    path = stored(server.folder / "public" / "cells.zarr", counts, chunk=2**16)
    url, study = server.url("s3", path), path.with_name("study.zarr")
    assert "Will write" in cli("embed", url, STUDY, "-o out.h5ad --dry-run").out
    assert not chunks_fetched(server, "X/data")[1:]
    cli("embed", url, STUDY, "--qc --min-genes 100 -o", [study])
    for source, name in ((server.url("http", study), "fetched"), (str(study), "local")):
        cli("plot", [source], f"-o {name}.png --color leiden,{counts.var_names[0]}")
        cli("project", url, "--reference", [source], f"-o {name}.csv")
    cli("plot", server.url("s3", study), "-o page.html")
    for ending in ("png", "csv"):
        assert Path(f"fetched.{ending}").read_bytes() == Path(f"local.{ending}").read_bytes()


@pytest.mark.slow
@by_each_protocol
def test_the_map_is_rescued_if_the_store_is_rewritten_midway(
    server, cells, cli, monkeypatch, protocol
):
    def then(stage, done, total):
        if stage == "layout" and changes:
            changes.pop()()

    def gain():
        root = zarr.open_group(cells, mode="a", use_consolidated=False)
        anndata.io.write_elem(root["obsm"], "later", np.ones((60, 2)))
        zarr.consolidate_metadata(cells)

    watch_reports(monkeypatch, then)
    words = ["embed", server.url(protocol, cells), "--use-rep X --perplexity 5 --max-iter 20"]
    changes = [gain]
    cli(*words, "-o out.h5ad")
    assert not changes
    changes = [lambda: stored(cells, small(seed=1))]
    assert "was rewritten during the run" in cli(*words, "-o map.csv", status=1).err
    assert Path("map.rescued.h5ad").exists()


@pytest.mark.slow
@by_each_protocol
def test_a_workflow_continues_and_knows_when_it_is_finished(
    server, counts, cli, tmp_path, monkeypatch, protocol
):
    def stop_once(stage, done, total):
        if stage == "layout" and stops:
            raise stops.pop()

    path = stored(server.folder / "public" / "cells.zarr", counts, chunk=2**16)
    url = server.url(protocol, path)
    job = {"counts": True, "tsne": {"max_iter": 20}}
    file = write_workflow(tmp_path, input=url, **job)
    stops = [Stopped("Stopped.")]
    watch_reports(monkeypatch, stop_once)
    cli("run", [file], status=75)
    assert list((tmp_path / "flow.run/checkpoints").glob("*.npz"))
    assert_no_secret(folder=tmp_path)
    cli("run", [file])
    assert record_of(file)["result"]["inputs"] == [url]
    cli("run", [write_workflow(tmp_path, "local", input=str(path), output="local.h5ad", **job)])
    assert_same(anndata.read_h5ad("out.h5ad"), anndata.read_h5ad("local.h5ad"))

    assert "nothing to do" in cli("run", [file]).out
    stored(path, counts[::-1].copy(), chunk=2**16)
    assert "Changed since the finished run: the input file" in cli("run --dry-run", [file]).out


@pytest.mark.slow
def test_workers_fetch_the_counts_and_no_output_holds_a_key(server, counts, cli, tmp_path):
    halves = {"a": counts[:200].copy(), "b": counts[200:].copy()}
    paths = [
        stored(server.folder / "private" / f"{name}.zarr", half, chunk=2**12)
        for name, half in halves.items()
    ]
    urls = [server.url("s3", path) for path in paths]
    job = {"counts": True, "leiden": 1, "tsne": {"max_iter": 20}}
    output = {"path": "out.h5ad", "report": "report.html"}
    workers = {"type": "local", "workers": 2}
    file = write_workflow(tmp_path, input=urls, output=output, cluster=workers, **job)
    command = [sys.executable, "-m", "scale_tsne", "run", file]
    package = {"PYTHONPATH": str(Path(scale_tsne.__file__).parents[1])}
    done = subprocess.run(command, env=os.environ | package, capture_output=True, text=True)
    assert done.returncode == 0 and "Unclosed" not in done.stderr, done.stderr
    assert server.requests["LIST", "private"] > 2 * 2 * len(urls)  # more than the driver's

    local = write_workflow(tmp_path, "local", input=list(map(str, paths)), output="d.h5ad", **job)
    cli("run", [local])
    assert_same(anndata.read_h5ad("out.h5ad"), anndata.read_h5ad("d.h5ad"))
    queued = write_workflow(tmp_path, "queued", input=urls, cluster={"type": "slurm"}, **job)
    scripts = cli("submit --dry-run", [queued]).out
    assert "#SBATCH" in scripts
    assert_no_secret(done.stdout, done.stderr, scripts, folder=tmp_path)
    assert "s3://" not in Path("report.html").read_text()  # as with folders, it gives only names
