"""The labels that leave AnnData with a map: those that steps wrote, and the explorer's names."""

import pandas as pd

from .current import is_another_map
from .records.reading import our_records
from .study import Study

NAMES = "annotation"  # the explorer's column


def cluster_columns(study: Study) -> list[str]:
    written = [name for _, record in our_records(study, "clusters") for name in record.columns]
    return [name for name in written if study.has(f"obs/{name}")]


def label_columns(study: Study) -> dict[str, pd.Categorical]:
    """The islands of an earlier map are left out."""
    written = []
    for _, record in our_records(study):
        if not (record.of_map and is_another_map(study, record.of_map)):
            written += record.columns
    labels = {}
    for name in [*written, NAMES]:
        if study.has(f"obs/{name}"):
            column = study.column("obs", name)
            if column.dtype == "category":
                labels[name] = pd.Categorical(column)
    return labels
