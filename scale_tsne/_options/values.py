"""The user's word on what a matrix of features holds."""

from typing import Literal

from .checks import OptionsModel, validated

StatedKind = Literal["counts", "log", "log2", "log10", "intensities", "scaled", "other"]


class ValuesOptions(OptionsModel):
    values: StatedKind | None = None


def kind_from(values: object) -> StatedKind | None:
    return validated(ValuesOptions, {"values": values}).values
