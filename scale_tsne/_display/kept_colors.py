"""A name keeps its colour when its column is written anew. Importing this is quick."""

import numpy as np
import pandas as pd

from scale_tsne._study.records.fields import in_memory
from scale_tsne._study.study import Entries, Study


def kept_colors(study: Study, column: str, names: pd.Categorical) -> Entries:
    """For a column that is about to hold these names. scanpy's colours go by their order."""
    key = f"{column}_colors"
    if key not in study.uns or not study.has(f"obs/{column}"):
        return {}
    from matplotlib.colors import is_color_like

    from .explorer.naming import palette_of

    old = pd.Categorical(study.column("obs", column)).categories
    colors = map(str, np.ravel(in_memory(study.uns[key])))
    known = {name: color for name, color in zip(old, colors, strict=False) if is_color_like(color)}
    return {f"uns/{key}": palette_of(list(names.categories), known)}
