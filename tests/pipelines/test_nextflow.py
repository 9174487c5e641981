"""The module, run by Nextflow."""

import json
import re
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import scale_tsne

MODULE = Path(__file__).resolve().parents[2] / "workflows" / "nextflow" / "scaletsne" / "embed"
PIPELINE = """
include { SCALETSNE_EMBED } from './embed/main'

workflow {
    def counts = params.counts.collect { name -> file(name) }
    SCALETSNE_EMBED([[id: params.id], counts, params.sheet ? file(params.sheet) : []])
    channel.topic('versions').view { entry -> entry.join(' ') }
}
"""
CONFIG = """
process {
    cpus = 1
    memory = '2 GB'
    ext.args = '--n-comps 20 --leiden 2'
}
"""


@pytest.fixture
def run(engine, study, tmp_path):
    """Runs the pipeline, and gives the folder of its one task."""
    nextflow = engine("nextflow")
    shutil.copytree(MODULE, tmp_path / "embed")
    (tmp_path / "main.nf").write_text(PIPELINE)
    (tmp_path / "nextflow.config").write_text(CONFIG)

    def run(counts, sheet, *flags):
        (tmp_path / "params.json").write_text(
            json.dumps({"id": study.prefix, "counts": counts, "sheet": sheet})
        )
        said = nextflow(
            "run",
            "main.nf",
            "-offline",
            "-ansi-log",
            "false",
            "-params-file",
            "params.json",
            *flags,
        )
        assert f"SCALETSNE_EMBED scaletsne {scale_tsne.__version__}" in said
        (script,) = tmp_path.glob("work/*/*/.command.sh")
        return script.parent

    return run


@pytest.mark.slow
def test_the_module_goes_from_counts_to_markers(run, study):
    task = run(study.files, study.sheet)
    study.check(task)
    assert "--memory 2048MiB" in (task / ".command.sh").read_text()


@pytest.mark.slow
def test_the_stub_makes_the_same_files(run, study):
    task = run(study.files[:1], "", "-stub-run")
    assert [
        (task / f"{study.prefix}.{end}").stat().st_size for end in ("h5ad", "markers.csv", "png")
    ] == [0, 0, 0]


def test_the_description_names_the_inputs_and_outputs_of_the_process():
    meta, process = YAML(typ="safe").load(MODULE / "meta.yml"), (MODULE / "main.nf").read_text()
    inputs, outputs = re.search(r"(?s)input:(.*)output:(.*)when:", process).groups()
    argument = re.compile(r"""(?:val|path|eval)\(["']?(.+?)["']?[,)]""")

    def names(channels):
        return [name for channel in channels for element in channel for name in element]

    assert f"process {meta['name'].upper()} " in process
    assert names(meta["input"]) == argument.findall(inputs)
    emitted = {
        line.split("emit: ")[1]: argument.findall(line) for line in outputs.strip().splitlines()
    }
    assert {name: names(channels) for name, channels in meta["output"].items()} == emitted
    assert meta["topics"] == {"versions": meta["output"]["versions_scaletsne"]}
