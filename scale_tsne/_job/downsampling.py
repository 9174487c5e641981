"""Maps of a seeded sample of each input, on which the other cells are then placed."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from .._files.readers import Part
from .._matrix.containers import take_rows, unwrap
from .._matrix.rows import as_rows
from .._options.maps import Options
from .._pipeline.projection import project
from .._runtime.run import Run
from .._slots.maps import make_maps
from .._slots.projection import mapped_matrix
from .._slots.representation import choose_matrix, find_matrix
from .._slots.results import write_map
from .._slots.selection import spread_rows, take_cells

SAMPLED = "tsne_sampled"  # in obs


def sample_cells(parts: Sequence[Part], rows: np.ndarray | None, size: int, seed: int) -> np.ndarray:
    """Rising positions among `rows`, the cells that are left: `size` from each file, or all that it has."""
    ends = np.array([0, *(part.rows.stop for part in parts)])
    ends = ends if rows is None else np.searchsorted(rows, ends)
    drawn = [
        first + np.random.default_rng([seed, number]).choice(count, min(size, count), replace=False)
        for number, (first, count) in enumerate(zip(ends[:-1], np.diff(ends), strict=True))
    ]
    return np.sort(np.concatenate(drawn))


def map_sample(cells: AnnData, sampled: np.ndarray, maps: Sequence[Options], size: int, run: Run) -> None:
    """Write the sample's maps in `cells`, with NaN for the others."""
    for options in maps:
        if find_matrix(cells, options.use_rep, options.n_pcs).needs_pca:  # the others need the same PCs
            cells.obsm.update(choose_matrix(cells, options.use_rep, options.n_pcs, run).computed)
    sample = take_cells(cells, sampled)
    make_maps(sample, maps, run)
    cells.obs[SAMPLED] = np.isin(np.arange(cells.n_obs), sampled, kind="table")
    for options in maps:
        record = sample.uns[options.uns_key]
        record["params"]["downsample"] = size
        record |= {"n_projected": cells.n_obs - len(sampled)}
        write_map(cells, options, spread_rows(sample.obsm[options.obsm_key], sampled, cells.n_obs), record)


def place_the_rest(cells: AnnData, maps: Sequence[Options], run: Run) -> None:
    is_sampled = cells.obs[SAMPLED].to_numpy()
    sampled, others = np.flatnonzero(is_sampled), np.flatnonzero(~is_sampled)
    for options in maps if len(others) else ():
        mapped, search = mapped_matrix(cells, cells.uns[options.uns_key]["params"])
        rest, known = (as_rows(take_rows(unwrap(mapped.matrix), rows), mapped.name, run) for rows in (others, sampled))
        places = cells.obsm[options.obsm_key]
        places[others] = project(rest, known, places[sampled], search, run).coordinates
