"""The `plot` command."""

from typing import Annotated

import typer

from scale_tsne._errors import InputError
from scale_tsne._run.typed_paths import typed_path

from .common import option
from .console import exit_statuses, speaking
from .flags import split_list
from .spelling import as_flag_after_embed


def plot_command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An h5ad or zarr that holds a map.")],
    *,
    output: Annotated[
        str, option(None, "A .png, .pdf or .svg, or an .html page to explore.", "-o", "--output", metavar="PATH")
    ],
    color: Annotated[
        list[str] | None, option(None, "Columns of obs or genes. By default the density.", metavar="KEY,...")
    ] = None,
    key: Annotated[
        list[str] | None, option(None, "The maps, by their keys in obsm. By default X_tsne.", metavar="KEY,...")
    ] = None,
    layer: Annotated[str | None, option(None, "The layer to read genes from.", metavar="NAME")] = None,
    dimensions: Annotated[str, option(None, "Two axes of a 3-D map, from 0. Default: 0,1.", metavar="N,N")] = "0,1",
    links: Annotated[bool, option(None, "Draw the joins between islands that tl.islands stored.", "--links")] = False,
) -> None:
    """Draw a stored map. Nothing is computed, and the file is not changed."""
    with exit_statuses(), speaking(as_flag_after_embed):
        if not all(map(str.isdecimal, axes := split_list([dimensions]))):
            raise InputError(f"--dimensions {dimensions!r} should be two numbers, such as 0,2.")
        paths, keys = (typed_path(file), typed_path(output)), split_list(key or [])
        from scale_tsne._run.drawing import draw_stored

        draw_stored(*paths, keys, color or [], layer=layer, dimensions=tuple(map(int, axes)), links=links)
        print(f"Wrote {paths[1]}")
