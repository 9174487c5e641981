"""Print the API reference from the docstrings: python docs/make_api.py > docs/api.md"""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import scale_tsne

NAMES = ["tl.tsne", "tl.project", "tl.quality", "pp.affinities", "TSNE", "datasets.simulated_counts"]
HEAD = """# API reference

These names, the [command line](command-line.md) and the [workflow file](clusters.md) are the whole public surface.
Their names and meanings stay in every release; exact coordinates and default values may improve. Bad input raises
`ValueError` or `TypeError`, with nothing changed. This page is made from the docstrings by `docs/make_api.py`.
"""


def section(name: str) -> Iterator[str]:
    thing: Any = scale_tsne
    for part in name.split("."):
        thing = getattr(thing, part)
    arguments = []
    for parameter in inspect.signature(thing).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in arguments:
            arguments.append("*")
        if parameter.kind is not parameter.VAR_KEYWORD:
            default = parameter.default
            shown = "" if default is parameter.empty else "=..." if type(default) is object else f"={default!r}"
            arguments.append(parameter.name + shown)
    yield f"## `scale_tsne.{name}`\n\n`{name}({', '.join(arguments)})`\n"
    text = re.sub(r"\n {8}", " ", inspect.getdoc(thing) or "")
    text = re.sub(r"^ {4}(\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^(Args|Returns|Attributes):$", r"**\1**\n", text, flags=re.MULTILINE)
    yield re.sub(r"^ {4}", "", text, flags=re.MULTILINE) + "\n"


if __name__ == "__main__":
    print("\n".join([HEAD, *(line for name in NAMES for line in section(name))]), end="")
