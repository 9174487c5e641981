"""Files to an AnnData, as the command line reads them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from anndata import AnnData

from scale_tsne._display.progress.display import Progress, open_display
from scale_tsne._engine.runtime.memory import budget
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import allowed_threads
from scale_tsne._engine.storage.paths import check_is_local, located
from scale_tsne._errors import InputError, log
from scale_tsne._io.loading import load_graphs, load_maps
from scale_tsne._io.readers import find_inputs, read_input
from scale_tsne._io.readers.many.in_parallel import read_study
from scale_tsne._options.checks import bytes_from, from_arguments
from scale_tsne._options.reading import ReadOptions
from scale_tsne._options.values import StatedKind
from scale_tsne._study.features.matrix import feature_matrix
from scale_tsne._study.features.places import with_word
from scale_tsne._study.study import Study, write_entries


def read(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    backed: Literal["r"] | bool | None = None,
    *,
    samples: str | os.PathLike[str] | None = None,
    join: Literal["inner", "outer", "detector"] | None = None,
    transpose: bool | None = None,
    columns: str | Sequence[str] = (),
    exclude_columns: str | Sequence[str] = (),
    header: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str = "utf-8",
    values: StatedKind | None = None,
    cofactor: float | Sequence[float] | Mapping[str, float] | None = None,
    compensate: bool | None = None,
    data_set: int | None = None,
    modality: str | None = None,
    genome: str | None = None,
    n_jobs: int | None = None,
    memory: int | str | None = None,
    progress: Progress = None,
    verbose: bool = False,
) -> AnnData:
    """Read one file, or the many files of a study, in any format that the command line takes.

    Matrices in h5ad and zarr stay in their files, as Dask arrays. For scanpy's sake the maps are
    loaded, and so is the neighbour graph, if it takes at most 0.5 GB and a quarter of `memory`.

    One file of another format is loaded. Many are read in parallel into a hidden folder, which
    lasts as long as the result does. It lies in Dask's `temporary-directory`, or else in the
    working folder.

    Args:
        paths: A file or a Cell Ranger folder, a pattern such as `"runs/*/"`, the `s3://` or
            `https://` URL of a zarr store, or a list of them.
        backed: False loads all matrices into memory. `"r"` is the same as the default.
        samples: A sample sheet: a table with a row for each sample, whose columns go to `obs`.
        join: For files whose features differ: `"inner"` keeps those that all have, and `"outer"`
            all, with zeros. `"detector"` matches FCS channels whatever their labels. By default,
            what the files show to be right.
        transpose: Whether the table has genes in rows and cells in columns. By default it has if
            its names show so.
        columns: The columns or channels to use as features; `*` is a wildcard. By default, all
            measurements.
        exclude_columns: Columns that hold numbers but are no features. They go to `obs`.
        header: Whether the table's first row names its columns. By default it does unless it holds
            only numbers.
        decimal: The table's decimal mark. By default, the one that its numbers show.
        encoding: The text encoding of tables and of the sample sheet.
        values: What `X` holds: `"counts"`, also corrected ones or TPM; their logarithms, `"log"`,
            `"log2"` or `"log10"`; a cytometer's `"intensities"`; `"scaled"` values; or `"other"`
            ones. By default, what the format and the values show. It is kept in
            `uns["tsne_values"]` for the calls that follow, which takes a pass over `X`.
        cofactor: Values become arcsinh(x / cofactor): usually 5 for mass cytometry and 150 for
            flow; 0 leaves them. Also one for each feature, as a list or as in
            `{"CD3": 500, "*": 150}`. FCS files need it.
        compensate: Whether to apply each FCS file's spillover matrix. By default yes, if not yet
            compensated.
        data_set: Which of an FCS file's data sets to read, from 1.
        modality: The modality of an h5mu file, or the feature type of Cell Ranger output.
        genome: The genome to take from Cell Ranger output that holds several.
        n_jobs: How many files to read at a time. By default, one for each core.
        memory: A budget, such as `"8GB"`, that may lower that number. By default, what is free.
        progress: As in `tl.tsne`, for many files.
        verbose: Log all that was read. What was decided for you, such as columns set aside, is
            logged in any case.

    Returns:
        The cells of all files, in their order, with their features matched by ID or name. For a
        list, a pattern or a sheet, `obs["sample"]` names each cell's file or folder. For FCS files,
        `obs["event"]` is each cell's row in its file, and `obs["event_checksum"]` ties it to that
        event's values. `uns["inputs"]` lists the paths and what was read, except for one h5ad or
        zarr store alone.

    Examples:
        >>> study = scale_tsne.read("runs/*/", samples="sheet.csv")
        >>> tubes = scale_tsne.read("tubes/*.fcs", cofactor=150)
    """
    if backed not in (None, "r", True, False):
        raise InputError(
            f"`backed={backed!r}` is not offered: files are only read. Save with scale_tsne.write."
        )
    if isinstance(columns, str):
        columns = (columns,)
    if isinstance(exclude_columns, str):
        exclude_columns = (exclude_columns,)
    options = from_arguments(ReadOptions, locals())
    if options.samples:
        check_is_local(options.samples)
    found = find_inputs(paths)
    run = Run(allowed_threads(n_jobs), memory=None if memory is None else bytes_from(memory))

    # A list or a pattern gives a study with samples, even if there is only one file in it.
    names_one_file = isinstance(paths, str | os.PathLike) and found == (located(paths),)
    if names_one_file and samples is None:
        source = read_input(found[0], options)
    else:
        with open_display(progress) as run.listener:
            source = read_study(found, options, None, run)
    if values:
        features = feature_matrix(with_word(Study(source.adata), values), None)
        write_entries(source.adata, features.record_of_its_kind())
    lines = source.notes if verbose else source.decisions
    for line in lines:
        log.info(line)
    if backed is False:
        return source.adata.to_memory()
    load_maps(source.adata)
    load_graphs(source.adata, budget(run))
    return source.adata
