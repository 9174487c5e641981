import importlib
import subprocess
import sys

import numba
import pytest

from scale_tsne._engine.jit import compiling
from scale_tsne._methods.layout import compile_ahead
from scale_tsne._options.maps import MapOptions

FILES = {
    "layout/kernels.py": (
        "from scale_tsne._engine.jit.compiling import kernel\n"
        "from toy.affinity.helpers import middle\n"
        "from toy.layout.below.constants import BELOW\n"
        "compute = kernel(lambda: BELOW + middle())\n"
    ),
    "layout/below/constants.py": "BELOW = 1\n",
    "affinity/helpers.py": (
        "from scale_tsne._engine.jit.compiling import helper\n"
        "from toy.neighbors.helpers import far\n"
        "middle = helper(lambda: 10 + far())\n"
    ),
    "neighbors/helpers.py": (
        "from scale_tsne._engine.jit.compiling import inlined\nfar = inlined(lambda: 100)\n"
    ),
    "files/reading.py": "UNRELATED = 1\n",
}


@pytest.mark.parametrize(
    "edited, result",
    [
        ("layout/below/constants.py", 112),
        ("affinity/helpers.py", 121),
        ("neighbors/helpers.py", 211),
        ("files/reading.py", 111),
    ],
)
def test_a_kernel_is_compiled_anew_only_if_a_file_that_it_uses_changes(
    edited, result, tmp_path, monkeypatch
):
    def as_a_new_process():
        compiling._cache_folder.cache_clear()
        try:
            compute = importlib.import_module("toy.layout.kernels").compute
            return compute(), bool(compute.stats.cache_hits)
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
                del sys.modules[name]

    for name, text in FILES.items():
        (tmp_path / "toy" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "toy" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    assert as_a_new_process() == (111, False)
    (tmp_path / "toy" / edited).write_text(FILES[edited].replace("1", "2"))
    assert as_a_new_process() == (result, result == 111)


def test_the_maps_of_a_job_wait_for_the_compiler_that_the_job_started(monkeypatch):
    started = []

    def start(options):
        waits_for_input = [sys.executable, "-c", "input()"]
        started.append(subprocess.Popen(waits_for_input, stdin=subprocess.PIPE))
        return started[-1]

    monkeypatch.setattr(compile_ahead, "_start_compiling", start)
    monkeypatch.setattr(compile_ahead, "steps_must_compile", lambda: True)
    with compile_ahead.compiling_ahead(MapOptions(), 2):
        with compile_ahead.compiling_ahead(MapOptions(), 2):
            (process,) = started
            process.stdin.write(b"\n")
            process.stdin.flush()
        assert process.returncode == 0
