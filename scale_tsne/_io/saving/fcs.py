"""Maps and labels as new channels of the events' own FCS files, for FlowJo and its peers."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scale_tsne._engine.storage.replacing import replacing
from scale_tsne._errors import InputError
from scale_tsne._io.readers import Part
from scale_tsne._io.readers.compensation import was_rewritten
from scale_tsne._io.readers.event_checksums import checksums
from scale_tsne._io.readers.fcs import LINEARIZED_CHANNELS
from scale_tsne._io.readers.fcs_segments import MATRICES, open_fcs
from scale_tsne._io.readers.formats import explained, format_of
from scale_tsne._io.readers.notes import ReadingNotes
from scale_tsne._options.reading import ReadOptions

from .fcs_channels import SAMPLE_CHANNEL, added_channels, sample_keyword, with_channels
from .fcs_format import write_fcs
from .table import Column
from .targets import check_writable, resolved

_EVENTS_AT_ONCE = 2**16
_MUST_AGREE = (*MATRICES, "$TIMESTEP")  # keywords that are needed to read the values rightly
_CHANNEL_KEYWORD = re.compile(r"\$P\d+[NSGR]")
_FORBIDDEN_IN_FILE_NAMES = re.compile(r'[<>:"/\\|?*]')
NOT_IN_OBJECT = 0  # the checksum of an event that is none of the object's cells
REREAD = (
    "Read all tubes in one call of scale_tsne.read and map those, or delete uns['inputs'] to write "
    "the values that the study holds."
)


class _Channel(NamedTuple):
    """All that gives a channel's values their meaning."""

    name: str
    marker: str
    gain: float


@dataclass(frozen=True)
class _Tube:
    """What is known of a file without holding its events."""

    part: Part
    number: int
    keywords: dict[str, str]
    fits_float32: bool

    def channels(self) -> list[_Channel]:
        channels = []
        for number in range(1, int(self.keywords["$PAR"]) + 1):
            name, marker, gain = (self.keywords.get(f"$P{number}{key}", "") for key in "NSG")
            channels.append(_Channel(name.strip(), marker.strip(), float(gain.strip() or 1)))
        return channels


def check_fcs_output(
    target: Path, parts: Sequence[Part], options: ReadOptions, *, as_folder: bool
) -> None:
    """Refuse what `save_fcs` would."""
    _plan(resolved(target), parts, options, as_folder)


def save_fcs(
    target: Path,
    parts: Sequence[Part],
    options: ReadOptions,
    maps: Mapping[str, np.ndarray],
    columns: Mapping[str, Column],
    *,
    as_folder: bool,
) -> list[Path]:
    """All tubes in one file, or each in its own. The maps and the columns are of every event."""
    target = resolved(target)
    plan = _plan(target, parts, options, as_folder)
    if as_folder:
        target.mkdir(parents=True, exist_ok=True)
    added = added_channels(maps, columns)
    limits = added.limits
    for path, tubes in plan.items():
        keywords = with_channels(_shared_keywords(tubes), limits)
        keywords = with_channels(keywords, {SAMPLE_CHANNEL: (0, len(parts) + 1)})
        keywords["$ORIGINALITY"] = "DataModified" if was_rewritten(keywords) else "Appended"
        keywords |= {sample_keyword(tube.number): tube.part.sample for tube in tubes}
        keywords["$FIL"] = path.name
        keywords |= added.legend
        _write_tubes(path, tubes, options, keywords, list(added.values.values()))
    return list(plan)


def _plan(
    target: Path, parts: Sequence[Part], options: ReadOptions, as_folder: bool
) -> dict[Path, list[_Tube]]:
    """The tubes of each file to write."""
    paths = _files_of_tubes(target, parts) if as_folder else [target] * len(parts)
    check_outputs(paths, parts, as_folder)

    plan: dict[Path, list[_Tube]] = {}
    for number, (path, part) in enumerate(zip(paths, parts, strict=True), start=1):
        tube = _read_tube(part, number, options)[0]  # its events must not stay in memory
        plan.setdefault(path, []).append(tube)
    for tubes in plan.values():
        _check_alike(tubes)
    return plan


def _files_of_tubes(folder: Path, parts: Sequence[Part]) -> list[Path]:
    names = [_with_fcs_ending(part.file) for part in parts]
    if len({name.lower() for name in names}) < len(names):  # they came from different folders
        return files_of_samples(folder, [part.sample for part in parts])
    return [folder / name for name in names]


def files_of_samples(folder: Path, samples: Sequence[str]) -> list[Path]:
    names = [_FORBIDDEN_IN_FILE_NAMES.sub("_", sample) + ".fcs" for sample in samples]
    [(commonest, times)] = Counter(name.lower() for name in names).most_common(1)
    if times > 1:
        raise InputError(f"{times} samples would be written as {commonest}. Name them differently.")
    return [folder / name for name in names]


def _with_fcs_ending(path: Path) -> str:
    return path.name if path.suffix.lower() == ".fcs" else f"{path.stem}.fcs"


def check_outputs(paths: list[Path], parts: Sequence[Part], as_folder: bool) -> None:
    if as_folder and paths[0].parent.is_file():
        raise InputError(f"{paths[0].parent} is a file. Name a folder for the tubes.")
    inputs = {resolved(part.file) for part in parts}
    for path in dict.fromkeys(paths):
        if resolved(path) in inputs:
            raise InputError(f"{path} is an input, and would be replaced. Choose another output.")
        missing_folders = [folder for folder in path.parents if not folder.exists()]
        if as_folder and missing_folders:
            check_writable(missing_folders[-1])  # the outermost, which is made first
        else:
            check_writable(path)


def _check_alike(tubes: list[_Tube]) -> None:
    first, *others = tubes
    for tube in others:
        unshared = set(first.channels()) ^ set(tube.channels())
        differing = sorted({channel.name for channel in unshared})
        differing += [
            key for key in _MUST_AGREE if first.keywords.get(key) != tube.keywords.get(key)
        ]
        has_matrix = not first.keywords.keys().isdisjoint(MATRICES)
        if has_matrix and was_rewritten(first.keywords) != was_rewritten(tube.keywords):
            differing.append("the program that saved them")  # which may have compensated one
        if differing:
            raise InputError(
                f"{first.part.path} and {tube.part.path} differ in {', '.join(differing[:8])}, "
                "so one FCS file cannot hold both. Name a folder as the output, for one file each."
            )


def _read_tube(part: Part, number: int, options: ReadOptions) -> tuple[_Tube, np.ndarray]:
    """The tube, and its events as they will be written."""
    with explained(part.path, format_of(part.path)):
        data = open_fcs(part.file, options.data_set, ReadingNotes())[0]
        events = data.events
        fits_float32 = np.array_equal(events.astype(np.float32), events, equal_nan=True)
    if not _are_the_mapped_cells(events, part):
        raise InputError(
            f"The mapped cells are not the events in {part.path}: it was exported anew, "
            f"or the object was joined or edited by hand. {REREAD}"
        )
    keywords = data.keywords
    # The standard forbids a logarithmic amplifier on floats, and readers disagree on its meaning.
    if data.amplifiers:
        linear = data.linear()
        for at, (decades, lowest) in data.amplifiers.items():
            events[:, at] = linear[:, at]
            keywords[f"$P{at + 1}R"] = f"{lowest * 10**decades:.0f}"
            keywords[f"$P{at + 1}G"] = ""
        names = data.each("N")
        keywords[LINEARIZED_CHANNELS] = ",".join(sorted(names[at] for at in data.amplifiers))
    return _Tube(part, number, keywords, fits_float32), events


def _are_the_mapped_cells(events: np.ndarray, part: Part) -> bool:
    if len(events) != len(part.rows):
        return False
    known = part.checksums
    if known is None:
        return True
    differs = (known != NOT_IN_OBJECT) & (known != checksums(events))
    return not differs.any()


def _shared_keywords(tubes: list[_Tube]) -> dict[str, str]:
    """The first tube's channels with the widest ranges, and other keywords on which all agree."""
    first, *others = tubes
    shared = {}
    for key, value in first.keywords.items():
        all_agree = all(tube.keywords.get(key) == value for tube in others)
        if all_agree or _CHANNEL_KEYWORD.fullmatch(key):
            shared[key] = value
    for tube in others:
        for number, column in enumerate(_channel_order(first, tube), start=1):
            key = f"$P{number}R"
            own_range = tube.keywords[f"$P{column + 1}R"]
            shared[key] = max(shared[key], own_range, key=float)
    return shared


def _channel_order(first: _Tube, tube: _Tube) -> list[int]:
    """Where the first tube's channels are in this one."""
    wanted = first.channels()
    found = tube.channels()
    if wanted == found:  # two may be alike
        return list(range(len(wanted)))
    return [found.index(channel) for channel in wanted]


def _write_tubes(
    path: Path,
    tubes: list[_Tube],
    options: ReadOptions,
    keywords: dict[str, str],
    added: list[np.ndarray],
) -> None:
    n_events = sum(len(tube.part.rows) for tube in tubes)
    n_channels = len(tubes[0].channels()) + len(added) + 1  # the last is the sample's
    fits_float32 = all(tube.fits_float32 for tube in tubes)
    dtype = np.dtype(np.float32 if fits_float32 else np.float64)
    blocks = _event_blocks(tubes, options, added)
    with replacing(path) as staged:
        write_fcs(staged, keywords, (n_events, n_channels), dtype, blocks)


def _event_blocks(
    tubes: list[_Tube], options: ReadOptions, added: list[np.ndarray]
) -> Iterator[np.ndarray]:
    for tube in tubes:
        _, events = _read_tube(tube.part, tube.number, options)
        order = _channel_order(tubes[0], tube)
        for first in range(0, len(events), _EVENTS_AT_ONCE):
            in_tube = slice(first, first + _EVENTS_AT_ONCE)
            in_study = tube.part.rows[in_tube]
            new_columns = [values[in_study.start : in_study.stop] for values in added]
            sample = np.full(len(in_study), tube.number)
            yield np.column_stack([events[in_tube, order], *new_columns, sample])
