import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anndata import AnnData

from .._files.saving.targets import check_writable
from .._progress.display import open_display
from .._report.page import check_report, write_report
from .._runtime.events import Listener
from .._runtime.run import start_run
from .._slots.objects import check_annotated


def report(
    adata: AnnData,
    path: str | os.PathLike[str],
    *,
    key: str | Sequence[str] | None = None,
    color: str | Sequence[str] | None = None,
    use_rep: str | None = None,
    n_jobs: int | None = None,
    client: Any = None,
    progress: bool | Listener | None = None,
) -> None:
    """Write one offline page: the input, warnings, map, scores, linked islands, options, and a paragraph of methods.

    The paragraph and its citations are made from the records in `uns`. Other tools' steps are yours to add.

    Args:
        adata: An object with a map and the representation that it was made from. It is not changed.
        path: The page's name, which ends in `.html`.
        key: The `key_added` that the map was made with, or several.
        color: Columns of `obs`, or genes. Each gets a picture.
        use_rep: The representation to compare with. By default the one in the map's record.
        n_jobs: The number of threads.
        client: A `distributed.Client` for the search.
        progress: As in `tsne`.

    Returns:
        `None`. It shows what `tl.quality` and `tl.islands` stored about this very map, and computes what they did not.
    """
    check_annotated(adata)
    check_report(Path(path))
    check_writable(path)
    keys = [key] if key is None or isinstance(key, str) else list(key)
    colors = [color] if isinstance(color, str) else list(color or ())
    with open_display(progress, adata) as display:
        write_report(Path(path), adata, keys, start_run(n_jobs, client, display), color=colors, use_rep=use_rep)
