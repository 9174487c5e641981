"""The steps that a job runs on request. A file here gives its name to a flag and a workflow key.

It defines `steps_of_a_job(options, maps)`, and `OPTIONS`, the model of its options. Importing this
package is quick.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from scale_tsne._options.analysis import OPTIONS_OF_STEPS, StepOptions
from scale_tsne._options.maps import MapOptions

if TYPE_CHECKING:
    from scale_tsne._steps.step import Step


@cache
def optional_steps() -> dict[str, type[StepOptions]]:
    """Their options, by their names. A file whose options `_options` lists is not imported."""
    found = dict(OPTIONS_OF_STEPS)
    for module in iter_modules(__path__):
        if module.name not in found:
            found[module.name] = import_module(f".{module.name}", __name__).OPTIONS
    return found


def requested_steps(asked: Mapping[str, StepOptions], maps: Sequence[MapOptions]) -> list["Step"]:
    """`maps` are those that the job makes."""
    steps = []
    for name, options in asked.items():
        for step in import_module(f".{name}", __name__).steps_of_a_job(options, maps):
            if step not in steps:  # scores over several seeds need the islands too
                steps.append(step)
    return steps
