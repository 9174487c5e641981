"""Fills the page in, and saves it. The rest is imported on use, so that checking a name stays quick."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .._errors import InputError

if TYPE_CHECKING:
    from anndata import AnnData

    from .._runtime.run import Run


def check_report(target: Path) -> None:
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write the report to {target}. End its name with .html.")


def write_report(
    target: Path,
    adata: "AnnData",
    keys: Sequence[str | None],
    run: "Run",
    *,
    color: Sequence[str] = (),
    notes: Sequence[str] = (),
    warnings: Sequence[str] = (),
    use_rep: str | None = None,
) -> None:
    """`notes` and `warnings` are what the user was told on the way; without them, those in the records are shown."""
    import jinja2

    from .._storage.replacing import replacing
    from .._version import __version__
    from .findings import describe_input, examine
    from .methods import Methods

    check_report(target)
    maps = [examine(adata, key, use_rep, color, run) for key in keys]
    recorded = [] if warnings else [text for each in maps for text in each.record.get("warnings", ())]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"count": lambda n: f"{int(n):,}", "base64": lambda data: base64.b64encode(data).decode()}
    page = environment.get_template("page.html").render(
        version=__version__,
        n_cells=adata.n_obs,
        input=describe_input(adata, notes),
        warnings=list(dict.fromkeys([*warnings, *recorded, *(text for each in maps for text in each.warnings)])),
        maps=maps,
        methods=Methods(adata, maps),
    )
    with replacing(target) as staged:
        staged.write_text(page, "utf-8", "replace")
