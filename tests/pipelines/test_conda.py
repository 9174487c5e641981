"""The conda files, against pyproject.toml."""

import tomllib
from pathlib import Path

from ruamel.yaml import YAML

import scale_tsne

ROOT = Path(__file__).resolve().parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]
CONDA_NAMES = {
    "dask[array,distributed]": ["dask-core", "distributed"],
    "isal": ["python-isal"],
    "matplotlib": ["matplotlib-base"],
}


def load(path):
    return YAML(typ="safe").load(ROOT / path)


def for_conda(requirements):
    bounds = (line.split(">=") for line in ["python" + PROJECT["requires-python"], *requirements])
    return {
        f"{name}>={version}" for ours, version in bounds for name in CONDA_NAMES.get(ours, [ours])
    }


def test_the_environment_has_the_bounds_of_the_package_and_of_its_notebook_extras():
    extras = PROJECT["optional-dependencies"]
    listed = {line for line in load("environment.yml")["dependencies"] if isinstance(line, str)}
    assert listed == for_conda(PROJECT["dependencies"] + extras["jupyter"] + extras["explore"]) | {
        "pip"
    }


def test_the_recipe_describes_this_package():
    recipe = load("recipe/recipe.yaml")
    needs = {
        part: {line.replace(" ", "") for line in lines}
        for part, lines in recipe["requirements"].items()
    }
    assert needs["run"] == for_conda(PROJECT["dependencies"])
    assert needs["host"] == for_conda(PYPROJECT["build-system"]["requires"]) | {"pip"}
    assert recipe["build"]["python"]["entry_points"] == [
        " = ".join(script) for script in PROJECT["scripts"].items()
    ]
    assert recipe["context"]["version"] == scale_tsne.__version__
    assert recipe["about"]["license"] == PROJECT["license"]


def test_the_nextflow_module_asks_for_this_version():
    needs = load("workflows/nextflow/scaletsne/embed/environment.yml")["dependencies"]
    assert needs == [f"local::scale-tsne={scale_tsne.__version__}"]
