"""The `plot` command."""

import shlex
from collections.abc import Mapping
from functools import partial
from typing import Annotated

import typer

from scale_tsne._engine.runtime.run import start_run
from scale_tsne._errors import InputError, OptionPath
from scale_tsne._options.checks import split_list
from scale_tsne._options.values import kind_from
from scale_tsne._run.typed_paths import typed_location, typed_path

from .console import exit_statuses, user_log_on_console
from .flags import option
from .launching import MEMORY, SCHEDULER, SCRATCH, THREADS, WORKERS, RunningFlags, site_of
from .spelling import as_flag_after_embed

_MAP = "The map"
_GROUPS = "In place of the map"

_FILE = typer.Argument(metavar="FILE", help="An h5ad or zarr that holds a map or clusters.")
_OUTPUT = option(
    None, "A .png, .pdf or .svg, or an .html page to explore.", "-o", "--output", metavar="PATH"
)
_LAYER = option(None, "The layer to read genes from.", metavar="NAME")
_VALUES = option(None, "What the genes' matrix holds, as in embed.", metavar="NAME")
_COLOR = option(_MAP, "Columns of obs or genes. By default the density.", metavar="KEY,...")
_SPLIT = option(_MAP, "A panel for each value of this column, such as sample.", metavar="KEY")
_KEY = option(_MAP, "The maps, by their keys in obsm. By default X_tsne.", metavar="KEY,...")
_DIMENSIONS = option(_MAP, "Two axes of a 3-D map, from 0. Default: 0,1.", metavar="N,N")
_LINKS = option(_MAP, "Draw the joins between islands that tl.islands stored.", "--links")
_HEATMAP = option(
    _GROUPS, "The median markers of this column's groups, for cytometry.", metavar="KEY"
)
_DOTPLOT = option(_GROUPS, "A dot plot of the genes of this column's groups.", metavar="KEY")
_GENES = option(
    _GROUPS,
    "The genes or markers. By default all in a heatmap, and each group's best in a dot plot.",
    metavar="NAME,...",
)

_OWN_FLAGS = {
    "pl.dotplot": "--dotplot",
    "var_names": "--genes",
    "split": "--split",
    "tl.markers": "`scale-tsne embed --markers`",
}


def plot_command(
    file: Annotated[str, _FILE],
    *,
    output: Annotated[str, _OUTPUT],
    layer: Annotated[str | None, _LAYER] = None,
    values: Annotated[str | None, _VALUES] = None,
    color: Annotated[list[str] | None, _COLOR] = None,
    split: Annotated[str | None, _SPLIT] = None,
    key: Annotated[list[str] | None, _KEY] = None,
    dimensions: Annotated[str | None, _DIMENSIONS] = None,
    links: Annotated[bool, _LINKS] = False,
    heatmap: Annotated[str | None, _HEATMAP] = None,
    dotplot: Annotated[str | None, _DOTPLOT] = None,
    genes: Annotated[list[str] | None, _GENES] = None,
    threads: Annotated[int | None, THREADS] = None,
    workers: Annotated[int, WORKERS] = 0,
    scheduler: Annotated[str | None, SCHEDULER] = None,
    memory: Annotated[str | None, MEMORY] = None,
    scratch: Annotated[str | None, SCRATCH] = None,
) -> None:
    """Draw a stored map, or a heatmap or a dot plot of its clusters. The file is not changed."""
    picture = "dotplot" if heatmap is None else "heatmap"
    groupby = dotplot if heatmap is None else heatmap
    with exit_statuses(), user_log_on_console(partial(_as_flag, picture)):
        source, target = typed_location(file), typed_path(output)
        kind = kind_from(values)
        how = RunningFlags(
            threads=threads, workers=workers, scheduler=scheduler, memory=memory, scratch=scratch
        )
        if groupby is None:
            _refuse({"genes": genes, **vars(how)}, "needs --heatmap or --dotplot")
            axes = _axes(dimensions)
            from scale_tsne._run.drawing import draw_stored

            draw_stored(
                source,
                target,
                split_list(key or []),
                color or [],
                layer=layer,
                values=kind,
                dimensions=axes,
                links=links,
                split=split,
            )
        else:
            others = {
                "color": color,
                "split": split,
                "key": key,
                "dimensions": dimensions,
                "links": links,
                "dotplot": heatmap and dotplot,
            }
            _refuse(others, f"does not go with --{picture}")
            from scale_tsne._run.schedulers.workers import with_processes

            run = start_run(threads, None, memory=memory, scratch=scratch and typed_path(scratch))
            with with_processes(site_of(how)) as site:  # before the imports start threads
                from scale_tsne._run.group_pictures import GroupPicture, draw_groups

                wanted = GroupPicture(heatmap is not None, groupby, genes or [], layer, kind)
                draw_groups(source, target, wanted, site, run)
        print(f"Wrote {target}")


def _as_flag(picture: str, name: str, value: object, section: OptionPath) -> str | None:
    flag = f"--{picture}" if name == "groupby" else _OWN_FLAGS.get(name)
    if flag is None:
        return as_flag_after_embed(name, value, section)
    return flag if value is ... else f"{flag} {shlex.quote(str(value))}"


def _refuse(flags: Mapping[str, object], reason: str) -> None:
    for name, value in flags.items():
        if value:
            raise InputError(f"--{name} {reason}. Leave it out, or draw each picture on its own.")


def _axes(dimensions: str | None) -> tuple[int, ...]:
    axes = split_list(["0,1" if dimensions is None else dimensions])
    if not all(axis.isdecimal() for axis in axes):
        raise InputError(f"--dimensions {dimensions!r} should be two numbers, such as 0,2.")
    return tuple(map(int, axes))
