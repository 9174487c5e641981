"""Options in messages, as flags."""

import shlex

from .._options.counts import CountsOptions
from .._options.maps import Options
from .._options.reading import ReadOptions
from .flags import flag

_OF_THE_COMMANDS = ("in_place", "small", "plot", "color", "counts", "cells", "checkpoint")
_FLAGS = (
    {name: flag(name) for model in (Options, CountsOptions, ReadOptions) for name in model.model_fields}
    | {name: flag(name) for name in _OF_THE_COMMANDS}
    | {"output": "-o", "n_jobs": "--threads", "client": "--scheduler", "pp.pca_from_counts": "--counts"}
    | {"tl.tsne": "`scale-tsne embed`"}
)


def as_flag(name: str, value: object) -> str | None:
    if name not in _FLAGS or value is ... or value is True:
        return _FLAGS.get(name)
    if value is False:
        return flag(f"no_{name}")
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else "none" if value is None else str(value)
    return f"{_FLAGS[name]} {shlex.quote(text)}"
