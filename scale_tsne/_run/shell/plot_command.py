"""The `plot` command."""

from typing import Annotated

import typer

from scale_tsne._errors import InputError
from scale_tsne._options.checks import split_list
from scale_tsne._options.values import kind_from
from scale_tsne._run.typed_paths import typed_location, typed_path

from .console import exit_statuses, user_log_on_console
from .flags import option
from .spelling import as_flag_after_embed

_FILE = typer.Argument(metavar="FILE", help="An h5ad or zarr that holds a map.")
_OUTPUT = option(
    None, "A .png, .pdf or .svg, or an .html page to explore.", "-o", "--output", metavar="PATH"
)
_COLOR = option(None, "Columns of obs or genes. By default the density.", metavar="KEY,...")
_KEY = option(None, "The maps, by their keys in obsm. By default X_tsne.", metavar="KEY,...")
_LAYER = option(None, "The layer to read genes from.", metavar="NAME")
_VALUES = option(None, "What the genes' matrix holds, as in embed.", metavar="NAME")
_DIMENSIONS = option(None, "Two axes of a 3-D map, from 0. Default: 0,1.", metavar="N,N")
_LINKS = option(None, "Draw the joins between islands that tl.islands stored.", "--links")


def plot_command(
    file: Annotated[str, _FILE],
    *,
    output: Annotated[str, _OUTPUT],
    color: Annotated[list[str] | None, _COLOR] = None,
    key: Annotated[list[str] | None, _KEY] = None,
    layer: Annotated[str | None, _LAYER] = None,
    values: Annotated[str | None, _VALUES] = None,
    dimensions: Annotated[str, _DIMENSIONS] = "0,1",
    links: Annotated[bool, _LINKS] = False,
) -> None:
    """Draw a stored map. Nothing is computed, and the file is not changed."""
    with exit_statuses(), user_log_on_console(as_flag_after_embed):
        axes = split_list([dimensions])
        if not all(axis.isdecimal() for axis in axes):
            raise InputError(f"--dimensions {dimensions!r} should be two numbers, such as 0,2.")
        source, target = typed_location(file), typed_path(output)
        from scale_tsne._run.drawing import draw_stored

        draw_stored(
            source,
            target,
            split_list(key or []),
            color or [],
            layer=layer,
            values=kind_from(values),
            dimensions=tuple(map(int, axes)),
            links=links,
        )
        print(f"Wrote {target}")
