"""Options in messages, as flags."""

import shlex
from functools import cache

from scale_tsne._errors import OptionPath
from scale_tsne._run.messages import option_path
from scale_tsne._steps.optional import optional_steps

from .flags import flags_of_compare, flags_of_embed, flags_of_project

# What messages name, and is no option of a job.
_OTHERS = {
    "output": "-o",
    "cells": "--cells",
    "checkpoint": "--checkpoint",
    "memory": "--memory",
    "scratch": "--scratch",
    "n_jobs": "--threads",
    "client": "--scheduler",
    "dimensions": "--dimensions",
    "links": "--links",
    "pp.pca_from_counts": "--counts",
    "tl.tsne": "`scale-tsne embed`",
    "tl.project": "`scale-tsne project`",
    **{f"tl.{step}": f"--{step}" for step in optional_steps()},
    "tl.leiden": "--leiden 1",
    "tl.compare": "`scale-tsne compare`",
}


@cache
def _flags() -> dict[OptionPath | None, str]:
    return {flag.path: str(flag) for flag in (*flags_of_embed(), *flags_of_project())}


def as_flag(name: str, value: object, section: OptionPath) -> str | None:
    flag = _OTHERS.get(name) or _flags().get(option_path(name, section))
    return _with_value(flag, value)


def _with_value(flag: str | None, value: object) -> str | None:
    if flag is None or value is ... or value is True:
        return flag
    if value is False:
        return flag.replace("--", "--no-", 1)
    return f"{flag} {shlex.quote(_as_text(value))}"


def as_flag_after_embed(name: str, value: object, section: OptionPath) -> str | None:
    """For the commands that take a map, and cannot make one."""
    if name == "pp.pca_from_counts":
        return "`scale-tsne embed --counts`"
    return as_flag(name, value, section)


def as_flag_of_compare(name: str, value: object, section: OptionPath) -> str | None:
    own = {flag.name: str(flag) for flag in flags_of_compare()}
    if name in own:
        return _with_value(own[name], value)
    return as_flag_after_embed(name, value, section)


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "none" if value is None else str(value)
