"""The labels that leave AnnData with a map: clusters, islands, projected labels, and names from the explorer."""

import pandas as pd

from .records.origins import our_records
from .study import Study

NAMES = "annotation"  # the explorer's column


def cluster_columns(study: Study) -> list[str]:
    return [path.removeprefix("obs/") for _, record in our_records(study, "clusters") for path in record.wrote]


def label_columns(study: Study) -> dict[str, pd.Categorical]:
    written = (path[4:] for _, record in our_records(study) for path in record.wrote if path.startswith("obs/"))
    columns = {name: study.column("obs", name) for name in [*written, NAMES] if study.has(f"obs/{name}")}
    return {name: pd.Categorical(column) for name, column in columns.items() if column.dtype == "category"}
