"""The labels that leave AnnData with a map: those that steps wrote, and the explorer's names."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .current import is_another_map
from .records.reading import our_records
from .study import Study

NAMES = "annotation"  # the explorer's column
DOUBLET_SCORE, IS_DOUBLET = "doublet_score", "predicted_doublet"  # as scanpy names them
_MOST_NUMBERED_LABELS = 1000


def cluster_columns(study: Study) -> list[str]:
    written = [name for _, record in our_records(study, "clusters") for name in record.columns]
    return [name for name in written if study.has(f"obs/{name}")]


def label_columns(study: Study, asked: Sequence[str] = ()) -> dict[str, pd.Categorical]:
    """With the `asked` columns that hold labels. The islands of an earlier map are left out."""
    written = []
    for _, record in our_records(study):
        if not (record.of_map and is_another_map(study, record.of_map)):
            written += record.columns
    labels = {}
    for name in [*written, NAMES]:
        if study.has(f"obs/{name}"):
            column = study.column("obs", name)
            if column.dtype == "category" or name == IS_DOUBLET:
                labels[name] = pd.Categorical(column)
    for name in asked:
        if not _holds_amounts(column := study.column("obs", name)):
            labels[name] = pd.Categorical(column)
    return labels


def _holds_amounts(column: pd.Series) -> bool:
    """Whole numbers are labels, as those of donors are, unless there are very many."""
    if pd.api.types.is_integer_dtype(column):
        return column.nunique() > _MOST_NUMBERED_LABELS
    return pd.api.types.is_float_dtype(column)


def joined_labels(whole: pd.Series, part: pd.Categorical, rows: np.ndarray) -> pd.Categorical:
    """The cells in `rows` get the part's labels, which stand where their first old one stood."""
    old = pd.Categorical(whole).rename_categories(str)
    first = max(old.codes[rows].min(), 0)
    in_order = [*old.categories[:first], *part.categories, *old.categories[first:]]
    categories = pd.Index(dict.fromkeys(in_order), object)
    codes = old.set_categories(categories).codes.copy()
    codes[rows] = part.set_categories(categories).codes
    return pd.Categorical.from_codes(codes, categories).remove_unused_categories()


def score_columns(study: Study, asked: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """The numbers that labels were called from, and the `asked` columns that hold amounts."""
    scores = {}
    if any(our_records(study, "doublets")) and study.has(f"obs/{DOUBLET_SCORE}"):
        scores[DOUBLET_SCORE] = study.column("obs", DOUBLET_SCORE).to_numpy(np.float32)
    for name in asked:
        if _holds_amounts(column := study.column("obs", name)):
            is_plain = isinstance(column.dtype, np.dtype)
            scores[name] = (
                column.to_numpy() if is_plain else column.to_numpy(float, na_value=np.nan)
            )
    return scores
