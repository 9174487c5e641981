"""Names join a column of obs. Those that are there are replaced only on request."""

import numpy as np
import pandas as pd

from scale_tsne._errors import InputError


class WouldReplace(InputError):
    """The explorer asks the `question`, with a button for the answer."""

    def __init__(self, question: str) -> None:
        super().__init__(f"{question} Pass `replace=True`, or choose another column.")
        self.question = question


def is_name(value: object) -> bool:
    return isinstance(value, str) and value != ""


def no_names(n_cells: int) -> pd.Categorical:
    return pd.Categorical.from_codes(np.full(n_cells, -1), pd.Index([], object))


def with_names(old: pd.Categorical, given: pd.Categorical, replace: bool) -> pd.Categorical:
    """Cells that are given no name keep theirs.

    The old names keep their order, and one that loses its last cell goes.
    """
    if not all(map(is_name, [*given.categories, *old.categories])):
        raise InputError("Give the cells a name, in a column that is new or holds only names.")
    categories = pd.Index(dict.fromkeys([*old.categories, *given.categories]), object)
    before = old.set_categories(categories).codes
    wanted = given.set_categories(categories).codes
    after = np.where(wanted < 0, before, wanted)

    is_taken = (before >= 0) & (before != after)
    if is_taken.any() and not replace:
        example = old[is_taken.argmax()]
        raise WouldReplace(
            f"{is_taken.sum():,} of these cells have another name there, such as {example!r}."
        )
    emptied = np.setdiff1d(pd.unique(before[is_taken]), pd.unique(after))
    names = pd.Categorical.from_codes(after, categories, ordered=old.ordered)
    return names.set_categories(categories.delete(emptied))
