"""Runs steps on a given Run, which the public functions make for themselves."""

import re
from collections.abc import Mapping
from contextlib import contextmanager
from logging.handlers import BufferingHandler

import numpy as np
import scipy.sparse as sp

from scale_tsne._errors import log
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.maps import MakeMaps
from scale_tsne._steps.pcs.lineage import steps_from_counts
from scale_tsne._steps.plan import check_steps
from scale_tsne._steps.preparing import before_a_search
from scale_tsne._study import representation
from scale_tsne._study.study import Study


def contents(adata):
    slots = {slot: _comparable(getattr(adata, slot)) for slot in ("obsm", "obsp", "varm", "uns")}
    return slots, adata.obs.to_csv(), adata.var.to_csv()


def _comparable(value):
    if isinstance(value, Mapping):
        return [(key, _comparable(each)) for key, each in value.items()]
    if sp.issparse(value):
        value = value.toarray()
    if isinstance(value, np.ndarray):
        values = repr(value.tolist()) if value.dtype.hasobject else value.tobytes()
        return value.dtype, value.shape, values
    return repr(value)


def run_steps(adata, steps, run):
    """Gives the last study, and the lines that were said."""
    plan, lines = check_steps(Study(adata), steps), []
    *_, study = plan.run(run, lines.append)
    study.commit(adata)
    for line in (*plan.notes, *lines):
        log.info(line)
    return study, [*plan.notes, *lines]


def make_maps(adata, maps, run):
    steps, maps = before_a_search(Study(adata), maps, ())
    return run_steps(adata, [*steps, MakeMaps(maps)], run)


def counts_to_pcs(adata, options, run):
    return run_steps(adata, steps_from_counts(Study(adata), options), run)


def find_matrix(adata, use_rep, n_pcs):
    return representation.find_matrix(Study(adata), use_rep, n_pcs)


def choose_matrix(adata, use_rep, n_pcs, run):
    """What a map would be made from, once the steps before it have run.

    The object is not changed.
    """
    steps, maps = before_a_search(Study(adata), [MapOptions(use_rep=use_rep, n_pcs=n_pcs)], ())
    for line in check_steps(Study(adata), [*steps, MakeMaps(maps)]).notes:
        log.info(line)
    *_, study = check_steps(Study(adata), steps).run(run, log.info)
    return representation.find_matrix(study, use_rep, n_pcs)


def correct_batches(adata, columns, run):
    columns = (columns,) if isinstance(columns, str) else tuple(columns)
    return run_steps(adata, before_a_search(Study(adata), [MapOptions()], columns)[0], run)[0]


@contextmanager
def says(match):
    """As pytest.warns, for the lines that the library logs."""
    handler = BufferingHandler(10**6)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
    lines = [record.getMessage() for record in handler.buffer]
    assert any(re.search(match, line) for line in lines), lines
