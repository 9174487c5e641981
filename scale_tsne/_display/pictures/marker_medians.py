"""What a heatmap shows: each group's median of each marker, on a scale that all markers share."""

import numpy as np
import pandas as pd

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError
from scale_tsne._methods.counts.medians import estimate_medians, medians_and_quantiles
from scale_tsne._study.features.matrix import FeatureMatrix
from scale_tsne._study.features.values import CERTAIN_COUNTS, IN_WORDS, LOG_BASES

from .grouped import STAGE, Grouped, Part

_ENDS = (0.01, 0.99)  # the quantiles of a marker's cells that its scale runs between


def refuse_counts(features: FeatureMatrix) -> None:
    kind = features.expected_kind
    if kind in (*CERTAIN_COUNTS, *LOG_BASES):
        raise InputError(
            f"{features.name} holds {IN_WORDS[kind]}, whose medians are mostly zero. "
            "Use `pl.dotplot`, or if these are intensities, pass `values='intensities'`."
        )


def find_medians(chosen: Grouped, run: Run) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Groups by markers: the medians, and where those lie from 0 to 1 among all cells.

    Scaled by the medians alone, a marker that no group has would look as bright as any.
    """
    for part in chosen.parts:
        if part.features is not None:
            refuse_counts(part.features)
    summaries = pd.concat([_summarize(part, run) for part in chosen.parts], axis=1)
    medians = summaries.iloc[: -len(_ENDS)].set_axis(chosen.labels)
    low, high = summaries.iloc[-2], summaries.iloc[-1]
    low = low.clip(lower=0)  # negative intensities are noise, and none should look like some
    # A rare group's marker may lie beyond the ends, which then move out to its median.
    return medians, _between(medians, np.fmin(low, medians.min()), np.fmax(high, medians.max()))


def scaled_by_rows(medians: pd.DataFrame) -> pd.DataFrame:
    return scaled_by_columns(medians.T).T


def scaled_by_columns(medians: pd.DataFrame) -> pd.DataFrame:
    return _between(medians, medians.min(), medians.max())


def _between(medians: pd.DataFrame, low: pd.Series, high: pd.Series) -> pd.DataFrame:
    return (medians - low) / (high - low).replace(0, 1)


def _estimate(part: Part, threads: int, workers: int) -> Estimate:
    kept = Estimate.of_kept(part.stand_in.nbytes, workers)
    reading = part.estimate_reading(threads, workers) + kept
    return reading.then(estimate_medians(part.stand_in, part.n_groups, threads, workers))


def _summarize(part: Part, run: Run) -> pd.DataFrame:
    with part.within_budget(run, _estimate):
        rows, executor = part.rows(run), Executor(run, STAGE)
        found = medians_and_quantiles(rows, part.codes, part.n_groups, _ENDS, executor)
    return pd.DataFrame(found, columns=part.titles)
