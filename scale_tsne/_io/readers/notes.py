"""What a reader has to say about a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from scale_tsne._errors import InputError, suggest


@dataclass
class LeftOutMarker:
    """A cytometer's marker that the user's choice of columns keeps out of the features."""

    place: int
    """Among the columns that are no features."""
    name: str
    channel: str
    title: str = ""
    """Of its column in obs, once it has one."""


@dataclass
class ReadingNotes:
    notes: list[str] = field(default_factory=list)
    """What was read and what was set aside."""
    decisions: list[str] = field(default_factory=list)
    """What was decided for the user. It is told even to one who asks for no notes."""
    left_out: list[LeftOutMarker] = field(default_factory=list)
    intensities: bool = False
    """Whether the values are a cytometer's, where a zero is a measurement and not a lack of one."""
    panel: bool = False
    """Whether its controls or kind of feature show that the file lists all that was looked for."""


def listed(names: Sequence[str], limit: int = 16) -> str:
    """All the names, or of more than `limit`, the first ones and the last."""
    if len(names) > limit:
        names = [*names[: limit - 1], "...", *names[-1:]]
    return ", ".join(name if name.isprintable() else repr(name) for name in names)


def choose(option: str, wanted: str | None, present: Sequence[str]) -> str:
    """The one of several things in a file that an option names."""
    if wanted is None and len(present) == 1:
        return present[0]
    if wanted is None:
        raise InputError(
            f"It holds more than one {option}. Choose with `{option}`. {suggest('', present)}"
        )
    if wanted not in present:
        raise InputError(f"It has no {option} {wanted!r}. {suggest(wanted, present)}")
    return wanted
