"""Fills the page in, and saves it."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from scale_tsne._engine.storage.replacing import replacing
from scale_tsne._errors import InputError
from scale_tsne._study.records.kinds import shown
from scale_tsne._study.study import Study
from scale_tsne._version import __version__

from .findings import Findings, Input
from .methods import Methods


def check_report(target: Path) -> None:
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write the report to {target}. End its name with .html.")


def write_page(
    target: Path,
    study: Study,
    source: Input,
    groups: Mapping[str, pd.DataFrame],
    maps: Sequence[Findings],
    warnings: Sequence[str],
) -> None:
    import jinja2

    recorded = [] if warnings else [text for each in maps for text in each.record.warnings or ()]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"count": lambda n: f"{int(n):,}", "base64": lambda data: base64.b64encode(data).decode()}
    page = environment.get_template("page.html").render(
        version=__version__,
        study=study,
        input=source,
        groups=groups,
        shown=shown,
        warnings=list(dict.fromkeys([*warnings, *recorded, *(text for each in maps for text in each.warnings)])),
        maps=maps,
        methods=Methods(study, maps),
    )
    with replacing(target) as staged:
        staged.write_text(page, "utf-8", "replace")
