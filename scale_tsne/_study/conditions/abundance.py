"""The result of `tl.abundance`, which pictures take too."""

from typing import NamedTuple

import pandas as pd


class Abundance(NamedTuple):
    shares: pd.DataFrame
    """A row for each group and sample."""
    tests: pd.DataFrame
    """A row for each group, and each condition but the reference."""
