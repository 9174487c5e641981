"""A panel for each group, with a dot for each sample's share of it, and a line for each donor."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scale_tsne._errors import warn
from scale_tsne._options.conditions import SIGNIFICANT
from scale_tsne._study.conditions.abundance import Abundance

from .fonts import set_fonts
from .legends import wrapped
from .small_panels import MOST_PANELS, small_panels

_SPREAD = 0.15  # of the dots to each side, where the conditions lie 1 apart
_HEADROOM = 1.2  # above the highest dot, for the p-values


def draw_abundance(figure: Figure, abundance: Abundance) -> list[Axes]:
    shares, tests = abundance
    groups = list(shares["group"].unique())
    if len(groups) > MOST_PANELS:
        groups = list(tests.sort_values("pvalue")["group"].unique()[:MOST_PANELS])
        warn(f"The picture of the shares has the {MOST_PANELS} groups that differ most.")
    conditions = list(dict.fromkeys([*tests["reference"], *shares["condition"]]))

    panels = small_panels(figure, len(groups), max(0.5 * len(conditions) + 1.2, 2.2), 2.6)
    for panel, group in zip(panels, groups, strict=True):
        _draw_samples(panel, shares[shares["group"] == group], conditions)
        _add_p_values(panel, tests[tests["group"] == group], conditions)
        panel.set_title(wrapped(group, 22), size="medium")
    figure.supylabel("Share of the sample's cells", size="medium")
    set_fonts(*panels)
    return panels


def _draw_samples(panel: Axes, samples: pd.DataFrame, conditions: list[str]) -> None:
    places = pd.Index(conditions).get_indexer(samples["condition"])
    is_paired = "pair" in samples
    # A donor's dots share their offset, so that its line does not cross the others by chance.
    numbers = samples["pair" if is_paired else "sample"].factorize()[0]
    offsets = np.linspace(-_SPREAD, _SPREAD, numbers.max() + 1)[numbers]
    samples = samples.assign(x=places + offsets).sort_values("x")
    if is_paired:
        for _, own in samples.groupby("pair", observed=True):
            panel.plot(own["x"], own["share"], color="lightgray", linewidth=0.8, zorder=1)
    colors = [f"C{place % 10}" for place in samples["x"].round().astype(int)]
    panel.scatter(samples["x"], samples["share"], 18, colors, clip_on=False, zorder=2)

    names = [wrapped(name, 14) for name in conditions]
    panel.set_xticks(range(len(names)), names, rotation=0 if len(names) <= 2 else 90)
    panel.set_xlim(-0.5, len(names) - 0.5)
    panel.set_ylim(0, _HEADROOM * (samples["share"].max() or 1))
    panel.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")


def _add_p_values(panel: Axes, tests: pd.DataFrame, conditions: list[str]) -> None:
    for condition, padj in tests[["condition", "padj"]].dropna().itertuples(index=False):
        panel.annotate(
            f"padj\n{padj:.2g}",
            (conditions.index(condition), 1),
            xycoords=("data", "axes fraction"),
            ha="center",
            va="top",
            size="x-small",
            weight="bold" if padj < SIGNIFICANT else "normal",
        )
