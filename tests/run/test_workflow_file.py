"""Reading workflow files: what they mean, and how they are refused."""

import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from scale_tsne._errors import InputError
from scale_tsne._options.counts import CountsOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.reading import ReadOptions
from scale_tsne._run.workflow.spec import json_schema
from scale_tsne._run.workflow.workflow import load_workflow
from scale_tsne._run.workflow.yaml_file import MAX_BYTES, MAX_DEPTH, MAX_VALUES

ROOT = Path(__file__).parents[2]
SHIPPED = sorted((ROOT / "workflows").glob("*.yaml"))
START = "version: 1\ninput: in.h5ad\noutput: out.h5ad\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "flow.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_workflow(tmp_path / "flow.yaml")

    return load


def test_the_file_becomes_the_job_of_the_python_options(load, tmp_path):
    workflow = load("""\
version: 1
input:
  path: data/in.csv
  transpose: yes
  cells: {column: 2024, values: [007, 1.10, 3, NO, true, 2024-01-05]}
counts: {n_top_genes: 1_000, target_sum: 1e4}
tsne: {metric: cosine, perplexity: 50}
maps:
  plain:
  wide: &wide {perplexity: [30, 300], random_state: 1}
  wide 2: {<<: *wide, random_state: 2}
output: {path: /results/out.zarr, small: true, plot: ~/map.png, color: type}
""")
    job, files = workflow.spec, workflow.files
    assert files.inputs == (tmp_path / "data" / "in.csv",)
    assert files.read == ReadOptions(transpose=True)
    assert job.input.cells.column == "2024"
    assert job.input.cells.values == ("007", "1.10", "3", "NO", "True", "2024-01-05")
    assert job.recipe == CountsOptions(n_top_genes=1000, target_sum=10_000)
    assert job.all_maps == [
        MapOptions(metric="cosine", perplexity=50, key_added="plain"),
        MapOptions(metric="cosine", perplexity=(30, 300), random_state=1, key_added="wide"),
        MapOptions(metric="cosine", perplexity=(30, 300), random_state=2, key_added="wide 2"),
    ]
    assert files.outputs == [Path("/results/out.zarr"), Path.home() / "map.png"]
    assert (job.output.small, job.output.color) == (True, "type")
    assert workflow.workdir == tmp_path / "flow.run"


@pytest.mark.parametrize(
    ("text", "counts"), [("true", CountsOptions()), ("{}", CountsOptions()), ("false", None)]
)
def test_counts_is_a_switch_too(load, text, counts):
    assert load(f"{START}counts: {text}").spec.counts == counts


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("slurm", "SLURM").replace("version: 1", "version: '1'").encode(),
        lambda text: f"%YAML 1.1\n---\n{text}...\n".encode(),
        lambda text: f"{text}tsne:\n  # perplexity: 50\n".encode(),
    ],
)
def test_other_ways_to_save_the_file_mean_the_same(load, save):
    text = (
        START.replace("in.h5ad", "Zellen ü.h5ad")
        + "cluster:\n  type: slurm\n  walltime: 12:00:00\n"
    )
    assert load(save(text)).spec == load(text).spec


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("walltime", "12:00:00", 12 * 3600),
        ("walltime", "'00:00:30'", 30),
        ("walltime", "1-02:03:04", 93_784),
        ("walltime", "90m", 5400),
        ("walltime", "1.5 hours", 5400),
        ("memory", "8GB", 8 * 10**9),
        ("memory", "8GiB", 8 * 2**30),
        ("memory", "8G", 8 * 2**30),
        ("memory", "1.5 tb", 15 * 10**11),
        ("account", "0123", "0123"),
        ("account", "123", "123"),
    ],
)
def test_times_sizes_and_names(load, key, text, value):
    assert (
        getattr(load(f"{START}cluster:\n  type: slurm\n  {key}: {text}\n").spec.cluster, key)
        == value
    )


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (
            "tsne:\n  metric: cosine\n  perplexty: 5",
            6,
            "Unknown key 'perplexty' in tsne. Did you mean 'perplexity'?",
        ),
        ("maps:\n  a: {}\n  maps:\n    dofs: 1", 7, "in maps.maps. Did you mean 'dof'?"),
        ("counts:\n  n_top_gene: 5", 5, "Did you mean 'n_top_genes'?"),
        (
            "cluster:\n  type: pbs\n  workers:\n    job: 2",
            7,
            "in cluster.workers. Did you mean 'jobs'?",
        ),
        ("cluster:\n  type: pbs\n  nodes: 2", 6, "Unknown key 'nodes'"),
        ("clustre: {}", 4, "Did you mean 'cluster'?"),
        ("perplexity: 5", 4, "It belongs under tsne."),
        ("cluster:\n  cores: 2\n  type: slrum", 6, "Did you mean 'slurm'?"),
        ("cluster:\n  cores: 2", 4, "type is missing"),
        ("cluster: slurm", 4, "should be a section"),
        ("cluster:\n  type: dask", 4, "lacks the key 'address'"),
        ("cluster:\n  type: lsf\n  walltime: 12:00", 6, "such as 12:00:00"),
        ("cluster:\n  type: lsf\n  walltime: 60", 6, "such as 12:00:00"),
        ("cluster:\n  type: lsf\n  memory: 8", 6, "such as 8GB"),
        ("cluster:\n  type: lsf\n  cores: true", 6, "not true or false"),
        ("cluster:\n  type: sge\n  queue: $(id)", 6, "should be a name"),
        ('cluster:\n  type: sge\n  account: "a\\n"', 6, "should be a name"),
        ('cluster:\n  type: sge\n  directives:\n    - -V\n    - "a\\nid"', 8, "one line"),
        ("cluster:\n  type: slurm\n  nodes: 2\n  workers: {jobs: 2}", 4, "both nodes and workers"),
        ("tsne:\n  perplexity: -1", 5, "tsne.perplexity is -1, but should be greater than 0"),
        ("tsne:\n  perplexity: 30,5", 5, "valid number"),
        ("tsne:\n  perplexity:", 5, "is empty"),
        ("tsne:\n  n_components: 4", 5, "2 or 3"),
        ("tsne:\n  n_components: '3'", 5, "without quotes"),
        ("tsne:\n  metric: cosin", 5, "Did you mean 'cosine'?"),
        (
            "tsne: {schedule: fast}\nmaps:\n  a: {}\n  b: {learning_rate: 9}",
            7,
            "sets its own rates",
        ),
        ("maps:\n  a/b: {}", 5, "cannot be saved as a key"),
        ("maps:\n  a:\n    key_added: b", 6, "Remove key_added"),
        ("maps:\n  - perplexity: 5", 4, "should be a section"),
        ("maps:\n  a: {}\n  a: {}", 6, "given twice"),
        ("maps: {" + ", ".join(f"m{n}: {{}}" for n in range(101)) + "}", 4, "at most 100"),
        ("counts: {correct: a}\ncorrect: b", 5, "also given under counts"),
        ("project: {reference: r.h5ad}\ncounts: true", 5, "counts is for making a map"),
        ("project:\n  reference: r.h5ad\n  label: a", 6, "Did you mean 'labels'?"),
        ("memory: 8", 4, "such as 8GB"),
        ("counts:", 4, "counts: true"),
        ('workdir: "a\\0b"', 4, "no path can"),
        ("workdir: {{ folder }}", 4, "A key should be a word"),
        ("workdir: !!python/name:os.getcwd ''", 4, "has no meaning here"),
        ("tsne:\n\tdof: 1", 5, "Not valid YAML"),
        ("tsne: *nothing", 4, "undefined alias"),
        ("---\nversion: 1", 4, "single document"),
    ],
)
def test_a_mistake_is_one_line_with_its_place(load, text, line, words):
    with pytest.raises(
        InputError, match=f"flow.yaml, line {line}: .*{re.escape(words)}"
    ) as refusal:
        load(START + text)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no workflow"),
        ("- a", "no workflow"),
        (START.replace("version: 1\n", ""), "Add 'version: 1'"),
        (START.replace("1", "2") + "new_key: 1", "needs a newer scale_tsne"),
        (START.replace("output", "ouput"), "line 3: .*Did you mean 'output'"),
        (START.replace("out.h5ad", "{plot: a.png}"), "line 3: .*either .*output.* or .*in_place"),
        (
            START.replace("in.h5ad", "{transpose: true}"),
            "line 2: .*either a path or simulated_cells",
        ),
        (START.replace("in.h5ad", ""), "line 2: .*either a path or simulated_cells"),
        (START.replace("in.h5ad", "ü").encode("cp1252"), "line 2: .*UTF-8"),
        (b"\x89HDF\r\n\x1a\n\0\0", "not plain text"),
        ("%YAML 1.9\n---\n" + START, "Not valid YAML"),
    ],
)
def test_a_file_that_is_no_workflow(load, text, words):
    with pytest.raises(InputError, match=words):
        load(text)


def _doubling(levels, width):
    return "a0: &a0 [x]\n" + "".join(
        f"a{n}: &a{n} [{f'*a{n - 1}, ' * width}]\n" for n in range(1, levels)
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param("#" * MAX_BYTES, "256 KiB", id="bytes"),
        pytest.param("a: " + "[" * 100_000, f"more than {MAX_DEPTH} deep", id="brackets"),
        pytest.param("a:\n" + "- " * 100_000, f"more than {MAX_DEPTH} deep", id="dashes"),
        pytest.param("a: [" + "1," * MAX_VALUES + "]", "20,000 keys and values", id="values"),
        pytest.param(
            _doubling(12, 10), "20,000 keys and values", id="a trillion values by aliases"
        ),
        pytest.param(_doubling(40, 1), f"more than {MAX_DEPTH} deep", id="depth by aliases"),
        pytest.param("a: &a [*a]", f"more than {MAX_DEPTH} deep", id="an alias in itself"),
        pytest.param("a: &a {<<: *a}", f"more than {MAX_DEPTH} deep", id="a merge of itself"),
        pytest.param(
            f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]", "256 KiB", id="long text by aliases"
        ),
    ],
)
def test_limits(load, text, words):
    with pytest.raises(InputError, match=words):
        load(START + text)


def test_the_shipped_schema_is_current():
    shipped = json.loads((ROOT / "workflows" / "schema.json").read_text())

    def outline(schema):  # releases of pydantic differ in the details
        sections = {"Workflow": schema, **schema["$defs"]}
        return {
            (name, key): (field.get("description"), field.get("default"), field.get("enum"))
            for name, section in sections.items()
            for key, field in section.get("properties", {}).items()
        }

    assert outline(shipped) == outline(json_schema()), (
        "run: python -m scale_tsne._run.workflow.spec > workflows/schema.json"
    )


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.name)
def test_shipped_files_load_and_match_the_schema(file, load):
    validator = jsonschema.Draft202012Validator(
        json.loads((ROOT / "workflows" / "schema.json").read_text())
    )
    every_option = re.sub(r"(?m)^( *)# (\w+: )", r"\1\2", file.read_text())
    for text in (file.read_text(), every_option):
        load(text)
        values = YAML(typ="safe", pure=True).load(text)
        validator.validate(values)
    assert not validator.is_valid(values | {"tsne": {"perplexty": 5}})
    assert not validator.is_valid(values | {"tsne": {"perplexity": "many"}})


def test_the_conda_environment_has_the_dependencies_of_the_package():
    conda = YAML(typ="safe").load(ROOT / "environment.yml")
    names = {
        "dask[array,distributed]": "dask-core",
        "matplotlib": "matplotlib-base",
        "isal": "python-isal",
    }
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    needed = [
        names.get(name, name) + ">=" + version
        for name, version in (line.split(">=") for line in needed)
    ]
    assert [line for line in needed if line not in conda["dependencies"]] == []
    assert conda["channels"] == ["conda-forge", "nodefaults"]
    assert conda["dependencies"][-1] == {"pip": ["."]}
