"""The channels that FCS output gains: the maps' axes, labels as numbers, and the sample."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from scale_tsne._io.readers.fcs import ADDED_CHANNELS

from .table import Column, beside_axes, named_axes

SAMPLE_CHANNEL = "SampleID"
_SMALL_NUMBER = re.compile(r"0|[1-9][0-9]{0,5}")

Limits = tuple[float, float]
"""A channel's lowest and highest value."""


class AddedChannels(NamedTuple):
    values: dict[str, np.ndarray]
    legend: dict[str, str]
    """The keywords that say what the labels' numbers mean."""

    @property
    def limits(self) -> dict[str, Limits]:
        return {name: limits_of(values) for name, values in self.values.items()}


def added_channels(maps: Mapping[str, np.ndarray], columns: Mapping[str, Column]) -> AddedChannels:
    channels = {}
    legend: dict[str, str] = {}
    for name, column in beside_axes(named_axes(maps), columns).items():
        if isinstance(column, np.ndarray):
            channels[name] = column
        else:
            channels[name], meanings = _numbered(column)
            legend |= {_keyword(name, number): text for number, text in meanings.items()}
    return AddedChannels(channels, legend)


def _numbered(labels: pd.Categorical) -> tuple[np.ndarray, dict[int, str]]:
    """With the label of each number, unless the labels are those very numbers."""
    texts = [str(label) for label in labels.categories]
    if all(_SMALL_NUMBER.fullmatch(text) for text in texts):
        numbers = [int(text) for text in texts]
        meanings = {}
    else:
        numbers = list(range(1, len(texts) + 1))
        meanings = dict(zip(numbers, texts, strict=True))
    by_code = np.array([*numbers, np.nan], np.float32)  # a missing label has the code -1
    return by_code[labels.codes], meanings


def _keyword(column: str, number: int) -> str:
    """SCALE_TSNE_SAMPLE_1 explains the channel SampleID, which may be numbered otherwise."""
    name = "obs_sample" if column.lower() == "sample" else column
    return f"SCALE_TSNE_{name}_{number}".upper()


def sample_keyword(number: int) -> str:
    return f"SCALE_TSNE_SAMPLE_{number}"


def limits_of(values: np.ndarray) -> Limits:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)


def with_channels(
    keywords: Mapping[str, str], limits: Mapping[str, Limits], are_measured: bool = False
) -> dict[str, str]:
    """The keywords with these channels added. Our reader takes only measured ones for markers."""
    keywords = dict(keywords)
    n_channels = int(keywords["$PAR"])
    taken = {keywords[f"$P{number}N"] for number in range(1, n_channels + 1)}
    added = [name for name in keywords.get(ADDED_CHANNELS, "").split(",") if name]
    for number, (wanted, (lowest, highest)) in enumerate(limits.items(), start=n_channels + 1):
        name = _unused_name(wanted.replace(",", "_"), taken)  # the standard forbids commas
        low = int(np.floor(lowest))
        high = int(np.ceil(highest))
        keywords[f"$P{number}N"] = name
        keywords[f"$P{number}S"] = name
        keywords[f"$P{number}R"] = str(max(high, -low) + 1)
        keywords[f"$P{number}D"] = f"Linear,{low},{high}"
        taken.add(name)
        if not are_measured:
            added.append(name)
    keywords["$PAR"] = str(n_channels + len(limits))
    keywords[ADDED_CHANNELS] = ",".join(added)
    return keywords


def _unused_name(wanted: str, taken: set[str]) -> str:
    name = wanted
    number = 1
    while name in taken:
        number += 1
        name = f"{wanted}.{number}"
    return name
