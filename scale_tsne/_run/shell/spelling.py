"""Options in messages, as flags."""

import shlex

from scale_tsne._options.analysis import FURTHER_STEPS
from scale_tsne._options.counts import CountsOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.projection import ProjectOptions
from scale_tsne._options.reading import ReadOptions

from .flags import flag

_MODELS = (MapOptions, CountsOptions, ReadOptions, ProjectOptions)
_OF_THE_COMMANDS = (
    *("in_place", "small", "plot", "color", "report", "dimensions", "links"),
    *("counts", "cells", "downsample", "reference", "checkpoint", "memory", "scratch"),
)
_FLAGS = (
    {name: flag(f"{step}_{name}") for step, model in FURTHER_STEPS.items() for name in model.model_fields}
    | {f"tl.{step}": flag(step) for step in FURTHER_STEPS}
    | {name: flag(name) for model in _MODELS for name in model.model_fields}
    | {name: flag(name) for name in _OF_THE_COMMANDS}
    | {"output": "-o", "n_jobs": "--threads", "client": "--scheduler", "pp.pca_from_counts": "--counts"}
    | {"tl.tsne": "`scale-tsne embed`", "tl.project": "`scale-tsne project`", "tl.leiden": "--leiden 1"}
)


def as_flag(name: str, value: object) -> str | None:
    if name not in _FLAGS or value is ... or value is True:
        return _FLAGS.get(name)
    if value is False:
        return flag(f"no_{name}")
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else "none" if value is None else str(value)
    return f"{_FLAGS[name]} {shlex.quote(text)}"


def as_flag_after_embed(name: str, value: object) -> str | None:
    """For the commands that take a map, and cannot make one."""
    return "`scale-tsne embed --counts`" if name == "pp.pca_from_counts" else as_flag(name, value)
