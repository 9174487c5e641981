"""Fills the page in, and saves it."""

import base64
from pathlib import Path

from scale_tsne._engine.storage.replacing import replacing
from scale_tsne._errors import InputError
from scale_tsne._study.records.model import shown
from scale_tsne._version import __version__

from .meanings import MEANINGS
from .references import references_in


def check_report(target: Path) -> None:
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write the report to {target}. End its name with .html.")


def write_page(target: Path, methods: str, template: str = "page.html", **contents: object) -> None:
    """`contents` are the other names that the template uses."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["count"] = lambda n: f"{int(n):,}"
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = environment.get_template(template).render(
        version=__version__,
        shown=shown,
        meanings=MEANINGS,
        methods=methods,
        references=references_in(methods),
        **contents,
    )
    with replacing(target) as staged:
        staged.write_text(page, "utf-8", "replace")
