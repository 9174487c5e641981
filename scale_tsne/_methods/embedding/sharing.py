"""The rows of p(j|i) that a graph's search found, which wait for a map of the same cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .conditionals import Searched
from .gather import RowRule


class SearchKey(NamedTuple):
    data: str
    """A digest of the rows."""
    metric: str
    method: str
    k: int


@dataclass
class SharedSearch:
    key: SearchKey
    searched: Searched | None
    """None once a map has had the chance to take it."""

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle or a copy of the graph that carries it gets None in its place."""
        return type(None), ()


def take_search(
    offered: Sequence[SharedSearch], key: SearchKey, rules: Sequence[RowRule]
) -> Searched | None:
    """The one that has rows for these rules. All are let go, since a map's budget omits them."""
    taken = None
    for shared in offered:
        searched = shared.searched
        shared.searched = None
        if searched and shared.key == key and searched.rows.keys() >= set(rules):
            taken = searched
    return taken
