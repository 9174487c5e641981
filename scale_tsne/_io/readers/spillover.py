"""Takes out of each detector what the other dyes spilled into it, unless that was done before."""

import math

import numpy as np

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .fcs_segments import MATRICES, DataSet
from .marker_channels import COMPENSATED, detector_of
from .notes import ReadingNotes, listed

_DECLINE = "Pass `compensate=False` to take the values as they are, or export them compensated."
_UNUSABLE = f"Its spillover matrix is incomplete or singular. {_DECLINE}"

_LARGEST_TRANSFORMED = 20  # raw intensities reach far higher
_EVENTS_LOOKED_AT = 50_000
_FEWEST_EVENTS = 200  # to tell whether they are compensated
_LEAST_VISIBLE_SPILL = 0.03


def compensate(
    events: np.ndarray,
    data: DataSet,
    features: list[int],
    options: ReadOptions,
    report: ReadingNotes,
) -> bool:
    """Changes `events` in place, and returns whether it did."""
    all_channels = data.each("N")
    if any(COMPENSATED.match(all_channels[at]) for at in features):
        report.decisions.append("The channels are marked as compensated, and are taken as they are")
        return False
    names, matrix = _find_matrix(data)
    if options.compensate and not len(matrix):
        raise InputError(
            "It holds no spillover matrix. Leave `compensate` out, or export compensated values."
        )
    if np.array_equal(matrix, np.eye(len(matrix))):
        return False
    if not names and not options.compensate:
        raise InputError(
            "Its matrix in $COMP names no channels, and makers differ in what such a one means. "
            f"`compensate=True` takes it for spillover, with a row for each dye. {_DECLINE}"
        )

    if names:
        channels = _channels(names, data)
    elif len(matrix) == len(features):
        channels = features
    else:
        channels = list(range(events.shape[1]))
    if len(channels) != len(matrix) or not _is_invertible(matrix):
        raise InputError(_UNUSABLE)

    values = events[:, channels]
    state = None if options.compensate else _processed_state(values, matrix, options)
    if state:
        report.decisions.append(
            f"The values are already {state}, so no spillover is taken out (see `compensate`)"
        )
        return False
    events[:, channels] = values @ np.linalg.inv(matrix)
    report.decisions.append(
        f"Compensated {len(channels)} channels with the file's spillover matrix (see `compensate`)"
    )
    return True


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


def _processed_state(values: np.ndarray, matrix: np.ndarray, options: ReadOptions) -> str | None:
    """What the values show to have been done to them, or None if they are raw."""
    if not options.cofactor and np.abs(values).max(initial=0) < _LARGEST_TRANSFORMED:
        return "transformed"
    step = len(values) // _EVENTS_LOOKED_AT + 1
    return "compensated" if _lacks_spillover(values[::step], matrix) else None


def _lacks_spillover(values: np.ndarray, matrix: np.ndarray) -> bool:
    """R keeps the matrix in files that it has compensated.

    In raw events, a bright dye shows wherever it spills.
    """
    if len(values) < _FEWEST_EVENTS:
        return False
    n_brightest = math.ceil(len(values) / 20)
    brightest = np.argsort(values, axis=0)[-n_brightest:]
    seen = np.array([np.median(values[rows], axis=0) for rows in brightest.T])  # a row for each dye
    spill = matrix - np.diag(matrix.diagonal())
    expected = spill * seen.diagonal()[:, None]
    noise = np.abs(np.quantile(values, 0.05, axis=0))
    telling = (matrix > _LEAST_VISIBLE_SPILL) & (expected > 2 * noise)
    absent = telling & (seen < expected / 4)
    return bool(5 * np.count_nonzero(absent) > np.count_nonzero(telling))
