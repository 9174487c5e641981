"""Takes out of each detector what the other dyes spilled into it, unless that was done before."""

import numpy as np

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .fcs_segments import MATRICES, DataSet
from .marker_channels import COMPENSATED, detector_of
from .notes import Report, listed

_DECLINE = "Pass `compensate=False` to take the values as they are, or export them compensated."


def compensate(events: np.ndarray, data: DataSet, features: list[int], options: ReadOptions, report: Report) -> bool:
    """Changes `events` in place, and returns whether it did."""
    if any(map(COMPENSATED.match, np.array(data.each("N"))[features])):
        report.decisions.append("The channels are marked as compensated, and are taken as they are")
        return False
    names, matrix = _find_matrix(data)
    if options.compensate and not len(matrix):
        raise InputError("It holds no spillover matrix. Leave `compensate` out, or export compensated values.")
    if np.array_equal(matrix, np.eye(len(matrix))):
        return False
    if not names and not options.compensate:
        raise InputError(
            "Its matrix in $COMP names no channels, and makers differ in what such a one means. "
            f"`compensate=True` takes it for spillover, with a row for each dye. {_DECLINE}"
        )
    channels = _channels(names, data) if names else features if len(matrix) == len(features) else range(events.shape[1])
    if len(channels) != len(matrix) or not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < len(matrix):
        raise InputError(f"Its spillover matrix is incomplete or singular. {_DECLINE}")
    values = events[:, channels]
    transformed = not options.cofactor and np.abs(values).max(initial=0) < 20
    if not options.compensate and (transformed or _lacks_spillover(values[:: len(values) // 50_000 + 1], matrix)):
        state = "transformed" if transformed else "compensated"
        report.decisions.append(f"The values are already {state}, so no spillover is taken out (see `compensate`)")
        return False
    events[:, channels] = values @ np.linalg.inv(matrix)
    report.decisions.append(f"Compensated {len(channels)} channels with the file's spillover matrix (see `compensate`)")
    return True


def _find_matrix(data: DataSet) -> tuple[list[str], np.ndarray]:
    for key in MATRICES:
        count, *fields = (field.strip() for field in data.keywords.get(key, "").strip().rstrip(",").split(","))
        size = int(count) if count.isdecimal() else 0
        names, numbers = ([], fields) if len(fields) == size**2 else (fields[:size], fields[size:])
        if len(numbers) == 2 * size**2:  # decimal commas
            numbers = [f"{whole}.{part}" for whole, part in zip(numbers[::2], numbers[1::2], strict=True)]
        if size and numbers:  # MACSQuant lists only the names where it has no matrix
            try:
                matrix = np.array(numbers, float).reshape(size, size)
            except ValueError:
                raise InputError(f"Its spillover matrix is incomplete or singular. {_DECLINE}") from None
            if names or matrix.diagonal().any():  # without a diagonal, it records what the instrument has subtracted
                return names, matrix / 100 if (matrix.diagonal() == 100).all() else matrix
    return [], np.eye(0)


def _channels(names: list[str], data: DataSet) -> list[int]:
    known = {str(at + 1): at for at in range(data.number("$PAR"))}  # some makers number the channels
    known |= {detector_of(name): at for each in map(data.each, "SN") for at, name in enumerate(each)}
    if missing := [name for name in names if detector_of(name) not in known]:
        raise InputError(f"Its spillover matrix needs channels that it lacks ({listed(missing, 4)}). {_DECLINE}")
    exact = {name: at for at, name in enumerate(data.each("N"))}
    return [exact.get(name, known[detector_of(name)]) for name in names]


def _lacks_spillover(values: np.ndarray, matrix: np.ndarray) -> bool:
    """R keeps the matrix in files that it has compensated. In raw events, a bright dye shows wherever it spills."""
    if len(values) < 200:
        return False
    brightest = np.argsort(values, axis=0)[-len(values) // 20 :]
    seen = np.array([np.median(values[rows], axis=0) for rows in brightest.T])  # a row for each dye
    expected = (matrix - np.diag(matrix.diagonal())) * seen.diagonal()[:, None]
    telling = (matrix > 0.03) & (expected > 2 * np.abs(np.quantile(values, 0.05, axis=0)))  # well above the noise
    return bool(5 * np.count_nonzero(telling & (seen < expected / 4)) > np.count_nonzero(telling))
