"""A file's spillover matrix: what each dye spills into the other detectors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .fcs_segments import MATRICES, DataSet
from .marker_channels import COMPENSATED, are_raw_detectors, detector_of
from .notes import ReadingNotes, listed

_DECLINE = "Pass `compensate=False` to take the values as they are, or export them compensated."
_UNUSABLE = f"Its spillover matrix is incomplete or singular. {_DECLINE}"
_MARKED = "The channels are marked as compensated, and are taken as they are"


@dataclass(frozen=True)
class Spillover:
    channels: list[int]
    """Their positions in the file."""
    matrix: np.ndarray
    """A row for each dye."""

    def taken_out_of(self, values: np.ndarray) -> np.ndarray:
        """`values` has a column for each of the channels."""
        return values @ np.linalg.inv(self.matrix)


def find_spillover(
    data: DataSet,
    stains: list[int],
    features: list[int],
    options: ReadOptions,
    report: ReadingNotes,
) -> Spillover | None:
    """None where the keywords alone show that there is nothing to take out."""
    if options.compensate is False:
        return None
    all_channels = data.each("N")
    if any(COMPENSATED.match(all_channels[at]) for at in features):
        report.decisions.append(_MARKED)
        return None
    names, matrix = _find_matrix(data)
    if options.compensate and not len(matrix):
        raise InputError(
            "It holds no spillover matrix. Leave `compensate` out, or export compensated values."
        )
    if np.array_equal(matrix, np.eye(len(matrix))):
        return None
    if _holds_spectra(names, [all_channels[at] for at in (*stains, *features)]):
        report.decisions.append("The channels are unmixed, and are taken as they are")
        return None
    if not names and not options.compensate:
        raise InputError(
            "Its matrix in $COMP names no channels, and makers differ in what such a one means. "
            f"`compensate=True` takes it for spillover, with a row for each dye. {_DECLINE}"
        )

    if names:
        channels = _channels(names, data)
    else:
        guesses = (stains, features, list(range(len(all_channels))))
        channels = next((guess for guess in guesses if len(guess) == len(matrix)), [])
    if any(COMPENSATED.match(all_channels[at]) for at in channels):
        report.decisions.append(_MARKED)
        return None
    if len(channels) != len(matrix) or not _is_invertible(matrix):
        raise InputError(_UNUSABLE)
    return Spillover(channels, matrix)


def _holds_spectra(names: Sequence[str], channels_in_use: Sequence[str]) -> bool:
    """BD's spectral cytometers keep there what their raw detectors were unmixed with."""
    in_use = set(map(detector_of, channels_in_use))
    return any(are_raw_detectors(names)) and in_use.isdisjoint(map(detector_of, names))


def _is_invertible(matrix: np.ndarray) -> bool:
    return bool(np.isfinite(matrix).all() and np.linalg.matrix_rank(matrix) == len(matrix))


def _find_matrix(data: DataSet) -> tuple[list[str], np.ndarray]:
    """The names of its channels, if it gives any, and the matrix. Both are empty if it has none."""
    for key in MATRICES:
        size, names, numbers = _split_keyword(data.keywords.get(key, ""))
        if not size or not numbers:  # MACSQuant lists only the names where it has no matrix
            continue
        try:
            matrix = np.array(numbers, float).reshape(size, size)
        except ValueError:
            raise InputError(_UNUSABLE) from None
        # Without a diagonal, it records what the instrument has subtracted.
        if names or matrix.diagonal().any():
            in_percent = (matrix.diagonal() == 100).all()
            return names, matrix / 100 if in_percent else matrix
    return [], np.eye(0)


def _split_keyword(value: str) -> tuple[int, list[str], list[str]]:
    """It lists the matrix's size, then its channels' names or none, and then its numbers."""
    count, *fields = (field.strip() for field in value.strip().rstrip(",").split(","))
    size = int(count) if count.isdecimal() else 0
    n_names = 0 if len(fields) == size**2 else size
    names, numbers = fields[:n_names], fields[n_names:]
    if len(numbers) == 2 * size**2:  # decimal commas
        halves = zip(numbers[::2], numbers[1::2], strict=True)
        numbers = [f"{whole}.{fraction}" for whole, fraction in halves]
    return size, names, numbers


def _channels(names: list[str], data: DataSet) -> list[int]:
    """The positions of the channels that a matrix names."""
    known = {str(at + 1): at for at in range(data.number("$PAR"))}  # some makers number them
    for key in ("S", "N"):  # labels, and then the channels' own names, which prevail
        known |= {detector_of(name): at for at, name in enumerate(data.each(key))}
    missing = [name for name in names if detector_of(name) not in known]
    if missing:
        raise InputError(
            f"Its spillover matrix needs channels that it lacks ({listed(missing, 4)}). {_DECLINE}"
        )
    exact = {name: at for at, name in enumerate(data.each("N"))}
    return [exact.get(name, known[detector_of(name)]) for name in names]
