"""The batches that columns of obs name."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._errors import InputError
from .study import Study


def batch_codes(study: Study, columns: Sequence[str], among: np.ndarray | None = None) -> np.ndarray:
    """Each cell's combination of these columns, numbered in order of appearance. Only cells `among` need one."""
    batches = np.zeros(study.n_obs, np.int32)
    for key in columns:
        codes, levels = study.column("obs", key).factorize()
        if missing := np.count_nonzero(codes < 0 if among is None else codes[among] < 0):
            raise InputError(f"{missing} cells have no batch in obs[{key!r}]. Fill it in, or drop those cells.")
        if 2 * len(levels) > max(len(codes), 2):
            raise InputError(f"obs[{key!r}] has {len(levels)} values, too many for batches. Name a coarser column.")
        batches = pd.factorize(batches.astype(np.int64) * len(levels) + codes.clip(0))[0].astype(np.int32)
    return batches
