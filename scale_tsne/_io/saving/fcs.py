"""Maps and labels as new channels of the events' own FCS files, for FlowJo and its peers."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._engine.storage.replacing import replacing
from scale_tsne._errors import InputError
from scale_tsne._io.readers import Part
from scale_tsne._io.readers.compensation import was_rewritten
from scale_tsne._io.readers.event_checksums import CHECKSUM, EVENT, checksums
from scale_tsne._io.readers.fcs import ADDED_CHANNELS, LINEARIZED_CHANNELS
from scale_tsne._io.readers.fcs_segments import MATRICES, open_fcs
from scale_tsne._io.readers.formats import explained, format_of
from scale_tsne._io.readers.notes import ReadingNotes
from scale_tsne._options.reading import ReadOptions

from .fcs_format import write_fcs
from .table import named_axes
from .targets import check_writable, resolved

SAMPLE_CHANNEL = "SampleID"
_EVENTS_AT_ONCE = 2**16
_MUST_AGREE = (*MATRICES, "$TIMESTEP")  # keywords that are needed to read the values rightly
_SMALL_NUMBER = re.compile(r"0|[1-9][0-9]{0,5}")
_CHANNEL_KEYWORD = re.compile(r"\$P\d+[NSGR]")
_FORBIDDEN_IN_FILE_NAMES = re.compile(r'[<>:"/\\|?*]')
_NOT_IN_OBJECT = 0  # the checksum of an event that is none of the object's cells
_REREAD = "Read all tubes in one call of scale_tsne.read and map those, or save as .h5ad."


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
    labels: Mapping[str, pd.Categorical],
    *,
    as_folder: bool,
) -> list[Path]:
    """All tubes in one file, or each in its own. The maps and the labels are of every event."""
    target = resolved(target)
    plan = _plan(target, parts, options, as_folder)
    if as_folder:
        target.mkdir(parents=True, exist_ok=True)
    label_channels, legend = _numbered_labels(labels)
    added = named_axes(maps) | label_channels
    limits = {name: _limits(values) for name, values in added.items()}
    limits[SAMPLE_CHANNEL] = (0, len(parts) + 1)
    for path, tubes in plan.items():
        keywords = _with_channels(_shared_keywords(tubes), limits)
        keywords |= {f"SCALE_TSNE_SAMPLE_{tube.number}": tube.part.sample for tube in tubes}
        keywords["$FIL"] = path.name
        keywords |= legend
        _write_tubes(path, tubes, options, keywords, list(added.values()))
    return list(plan)


def _numbered_labels(
    labels: Mapping[str, pd.Categorical],
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """A channel for each column of labels, and the keywords that say what its numbers mean."""
    channels = {}
    legend = {}
    for name, column in labels.items():
        texts = [str(label) for label in column.categories]
        if all(_SMALL_NUMBER.fullmatch(text) for text in texts):
            numbers = [int(text) for text in texts]
        else:
            numbers = list(range(1, len(texts) + 1))
        by_code = np.array([*numbers, np.nan], np.float32)  # a missing label has the code -1
        channels[name] = by_code[column.codes]
        for number, text in zip(numbers, texts, strict=True):
            if text != str(number):
                legend[f"SCALE_TSNE_{name}_{number}".upper()] = text
    return channels, legend


def _limits(values: np.ndarray) -> tuple[float, float]:
    return float(np.nanmin(values)), float(np.nanmax(values))


def save_events(
    target: Path,
    adata: AnnData,
    maps: Mapping[str, np.ndarray],
    labels: Mapping[str, pd.Categorical],
    *,
    as_folder: bool,
) -> None:
    """`save_fcs` for an object from `read`, which may since have lost or reordered cells."""
    inputs = adata.uns.get("inputs", {})
    names_its_files = all(key in inputs for key in ("path", "sample", "n_cells"))
    if not (names_its_files and EVENT in adata.obs and CHECKSUM in adata.obs):
        raise InputError(
            f"FCS output needs uns['inputs'], obs[{EVENT!r}] and obs[{CHECKSUM!r}] "
            f"to find the cells' events. {_REREAD}"
        )
    starts = np.cumsum([0, *inputs["n_cells"]])
    n_events = starts[-1]
    samples = [str(sample) for sample in inputs["sample"]]
    rows = _rows_of_events(adata.obs, samples, starts)

    known = _known_checksums(adata.obs, rows, n_events)
    spans = pairwise(starts.tolist())
    parts = [
        Part(Path(path), sample, range(first, last), known[first:last])
        for path, sample, (first, last) in zip(inputs["path"], samples, spans, strict=True)
    ]

    event_maps = {}
    for key, places in maps.items():
        event_maps[key] = np.full((n_events, places.shape[1]), np.nan, np.float32)
        event_maps[key][rows] = places
    cell_of_event = np.full(n_events, -1)
    cell_of_event[rows] = np.arange(len(rows))
    event_labels = {
        name: column.take(cell_of_event, allow_fill=True) for name, column in labels.items()
    }
    options = ReadOptions(data_set=inputs.get("data_set"))
    save_fcs(target, parts, options, event_maps, event_labels, as_folder=as_folder)


def _rows_of_events(obs: pd.DataFrame, samples: list[str], starts: np.ndarray) -> np.ndarray:
    """Each cell's row among the events of all tubes."""
    tube = np.zeros(len(obs), int)
    if len(samples) > 1:
        tube = pd.Index(samples).get_indexer(obs.get("sample", [None]))
    if (tube < 0).any():
        raise InputError(
            "obs['sample'] does not name the files that were read. Put new names in another column."
        )
    events = _as_numbers(obs[EVENT])
    tube_sizes = np.diff(starts)
    is_an_event = (events >= 0) & (events < tube_sizes[tube]) & (events % 1 == 0)
    if is_an_event.all():
        rows = starts[tube] + events.astype(np.int64)
        most_cells_of_an_event = np.bincount(rows).max(initial=0)
        if most_cells_of_an_event <= 1:
            return rows
    raise InputError(
        f"obs[{EVENT!r}] does not give each cell an event of its own in the files that were read. "
        f"{_REREAD}"
    )


def _known_checksums(obs: pd.DataFrame, rows: np.ndarray, n_events: int) -> np.ndarray:
    """For each event. NaN, which matches nothing, stands for a cell's that cannot be true."""
    of_cells = _as_numbers(obs[CHECKSUM])
    known = np.full(n_events, _NOT_IN_OBJECT, float)
    known[rows] = np.where(of_cells == _NOT_IN_OBJECT, np.nan, of_cells)
    return known


def _as_numbers(column: pd.Series) -> np.ndarray:
    return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)


def _plan(
    target: Path, parts: Sequence[Part], options: ReadOptions, as_folder: bool
) -> dict[Path, list[_Tube]]:
    """The tubes of each file to write."""
    for part in parts:
        if not part.is_fcs:
            raise InputError(
                f"FCS output keeps the input's channels, and {part.path} is no FCS file. "
                "Save as .h5ad."
            )
    if as_folder:
        if target.exists() and not target.is_dir():
            raise InputError(f"{target} is a file. Name a folder for the tubes.")
        paths = [target / name for name in _file_names(parts)]
    else:
        paths = [target] * len(parts)
    _check_outputs(paths, parts, as_folder)

    plan: dict[Path, list[_Tube]] = {}
    for number, (path, part) in enumerate(zip(paths, parts, strict=True), start=1):
        tube = _read_tube(part, number, options)[0]  # its events must not stay in memory
        plan.setdefault(path, []).append(tube)
    for tubes in plan.values():
        _check_alike(tubes)
    return plan


def _file_names(parts: Sequence[Part]) -> list[str]:
    names = [_with_fcs_ending(part.file) for part in parts]
    if len({name.lower() for name in names}) < len(names):  # they came from different folders
        names = [_FORBIDDEN_IN_FILE_NAMES.sub("_", part.sample) + ".fcs" for part in parts]
    [(commonest, times)] = Counter(name.lower() for name in names).most_common(1)
    if times > 1:
        raise InputError(
            f"{times} tubes would be written as {commonest}. Give their files different names."
        )
    return names


def _with_fcs_ending(path: Path) -> str:
    return path.name if path.suffix.lower() == ".fcs" else f"{path.stem}.fcs"


def _check_outputs(paths: list[Path], parts: Sequence[Part], as_folder: bool) -> None:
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
            f"or the object was joined or edited by hand. {_REREAD}"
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
    differs = (known != _NOT_IN_OBJECT) & (known != checksums(events))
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


def _with_channels(
    keywords: dict[str, str], limits: dict[str, tuple[float, float]]
) -> dict[str, str]:
    """The keywords with these channels added, given with their lowest and highest values."""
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
        added.append(name)
    keywords[ADDED_CHANNELS] = ",".join(added)
    keywords["$ORIGINALITY"] = "DataModified" if was_rewritten(keywords) else "Appended"
    return keywords


def _unused_name(wanted: str, taken: set[str]) -> str:
    name = wanted
    number = 1
    while name in taken:
        number += 1
        name = f"{wanted}.{number}"
    return name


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
