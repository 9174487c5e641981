"""Maps and labels as new channels of the FCS files that the events came from, for FlowJo and its peers to gate on."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._engine.storage.replacing import replacing
from scale_tsne._errors import InputError
from scale_tsne._io.readers import Part
from scale_tsne._io.readers.event_checksums import CHECKSUM, EVENT, checksums
from scale_tsne._io.readers.fcs import ADDED_CHANNELS
from scale_tsne._io.readers.fcs_segments import MATRICES, open_fcs
from scale_tsne._io.readers.formats import explained, format_of
from scale_tsne._io.readers.notes import Report
from scale_tsne._options.reading import ReadOptions

from .fcs_format import write_fcs
from .table import named_axes
from .targets import check_writable, resolved

SAMPLE_CHANNEL = "SampleID"
_EVENTS_AT_ONCE = 2**16
_NEEDED = (*MATRICES, "$TIMESTEP")  # to read the values rightly
_NUMBER = re.compile(r"0|[1-9][0-9]{0,5}")
_REREAD = "Read all tubes in one call of scale_tsne.read and map those, or save as .h5ad."


@dataclass(frozen=True)
class _Tube:
    """What is known of a file without holding its events."""

    part: Part
    number: int
    keywords: dict[str, str]
    fits_float32: bool

    def scales(self) -> list[tuple[object, ...]]:
        """For each channel, all that gives its values their meaning."""
        numbers = range(1, int(self.keywords["$PAR"]) + 1)
        described = [[self.keywords.get(f"$P{number}{key}", "").strip() for key in "NSG"] for number in numbers]
        return [(name, marker, float(gain or 1)) for name, marker, gain in described]


def check_fcs_output(target: Path, parts: Sequence[Part], options: ReadOptions, *, as_folder: bool) -> None:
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
    axes = named_axes(maps)
    legend = dict[str, str]()
    for name, column in labels.items():
        texts = [str(label) for label in column.categories]
        numbers = list(map(int, texts)) if all(map(_NUMBER.fullmatch, texts)) else range(1, len(texts) + 1)
        axes[name] = np.array([*numbers, np.nan], np.float32)[column.codes]
        legend |= {
            f"SCALE_TSNE_{name}_{number}".upper(): text
            for number, text in zip(numbers, texts, strict=True)
            if text != str(number)
        }
    limits = {name: (float(np.nanmin(values)), float(np.nanmax(values))) for name, values in axes.items()}
    for path, tubes in plan.items():
        keywords = _with_channels(_shared_keywords(tubes), limits | {SAMPLE_CHANNEL: (0, len(parts) + 1)})
        keywords |= {f"SCALE_TSNE_SAMPLE_{tube.number}": tube.part.sample for tube in tubes} | {"$FIL": path.name}
        keywords |= legend
        shape = sum(len(tube.part.rows) for tube in tubes), len(tubes[0].scales()) + len(axes) + 1
        dtype = np.dtype(np.float32 if all(tube.fits_float32 for tube in tubes) else np.float64)
        with replacing(path) as staged:
            write_fcs(staged, keywords, shape, dtype, _blocks(tubes, options, list(axes.values())))
    return list(plan)


def save_events(
    target: Path,
    adata: AnnData,
    maps: Mapping[str, np.ndarray],
    labels: Mapping[str, pd.Categorical],
    *,
    as_folder: bool,
) -> None:
    """`save_fcs` for an object that `read` made, which may since have lost cells or changed their order."""
    inputs = adata.uns.get("inputs", {})
    if not {"path", "sample", "n_cells"} <= inputs.keys() or not {EVENT, CHECKSUM} <= {*adata.obs}:
        raise InputError(
            f"FCS output needs uns['inputs'], obs[{EVENT!r}] and obs[{CHECKSUM!r}] to find the cells' events. {_REREAD}"
        )
    starts = np.cumsum([0, *inputs["n_cells"]])
    samples = [str(sample) for sample in inputs["sample"]]
    rows, known = _rows_of_events(adata.obs, samples, starts), np.zeros(starts[-1])
    known[rows] = pd.to_numeric(adata.obs[CHECKSUM], errors="coerce").to_numpy(float, na_value=np.nan)
    known[rows[known[rows] == 0]] = np.nan  # 0 would pass for an event that is not in the object
    parts = [
        Part(Path(path), sample, range(first, last), known[first:last])
        for path, sample, (first, last) in zip(inputs["path"], samples, pairwise(starts.tolist()), strict=True)
    ]
    spread = {key: np.full((starts[-1], places.shape[1]), np.nan, np.float32) for key, places in maps.items()}
    for key, places in maps.items():
        spread[key][rows] = places
    cells = np.full(starts[-1], -1)
    cells[rows] = np.arange(len(rows))
    labels = {name: column.take(cells, allow_fill=True) for name, column in labels.items()}
    save_fcs(target, parts, ReadOptions(data_set=inputs.get("data_set")), spread, labels, as_folder=as_folder)


def _rows_of_events(obs: pd.DataFrame, samples: list[str], starts: np.ndarray) -> np.ndarray:
    """Each cell's row among the events of all tubes."""
    tube = np.zeros(len(obs), int)
    if len(samples) > 1:
        tube = pd.Index(samples).get_indexer(obs.get("sample", [None]))
    if (tube < 0).any():
        raise InputError("obs['sample'] does not name the files that were read. Put new names in another column.")
    events = pd.to_numeric(obs[EVENT], errors="coerce").to_numpy(float, na_value=np.nan)
    if ((events >= 0) & (events < np.diff(starts)[tube]) & (events % 1 == 0)).all():
        rows = starts[tube] + events.astype(np.int64)
        if np.bincount(rows).max(initial=0) <= 1:
            return rows
    raise InputError(
        f"obs[{EVENT!r}] does not give each cell an event of its own in the files that were read. {_REREAD}"
    )


def _plan(target: Path, parts: Sequence[Part], options: ReadOptions, as_folder: bool) -> dict[Path, list[_Tube]]:
    """The tubes of each file to write."""
    for part in parts:
        if not part.is_fcs:
            raise InputError(f"FCS output keeps the input's channels, and {part.path} is no FCS file. Save as .h5ad.")
    if as_folder and target.exists() and not target.is_dir():
        raise InputError(f"{target} is a file. Name a folder for the tubes.")
    paths = [target / name for name in _file_names(parts)] if as_folder else [target] * len(parts)
    inputs = {resolved(part.path) for part in parts}
    for path in dict.fromkeys(paths):
        if resolved(path) in inputs:
            raise InputError(f"{path} is an input, and would be replaced. Choose another output.")
        missing = [folder for folder in path.parents if not folder.exists()]
        check_writable(missing[-1] if as_folder and missing else path)
    plan: dict[Path, list[_Tube]] = {}
    for number, (path, part) in enumerate(zip(paths, parts, strict=True), start=1):
        plan.setdefault(path, []).append(_read(part, number, options)[0])
    for tubes in plan.values():
        _check_alike(tubes)
    return plan


def _file_names(parts: Sequence[Part]) -> list[str]:
    names = [f"{part.path.stem}.fcs" if part.path.suffix.lower() != ".fcs" else part.path.name for part in parts]
    if len({name.lower() for name in names}) < len(names):  # they came from different folders
        names = [re.sub(r'[<>:"/\\|?*]', "_", part.sample) + ".fcs" for part in parts]
    name, times = Counter(name.lower() for name in names).most_common(1)[0]
    if times > 1:
        raise InputError(f"{times} tubes would be written as {name}. Give their files different names.")
    return names


def _check_alike(tubes: list[_Tube]) -> None:
    first = tubes[0]
    for tube in tubes[1:]:
        differing = sorted({str(scale[0]) for scale in set(first.scales()) ^ set(tube.scales())})
        if differing := differing + [key for key in _NEEDED if first.keywords.get(key) != tube.keywords.get(key)]:
            raise InputError(
                f"{first.part.path} and {tube.part.path} differ in {', '.join(differing[:8])}, so one FCS file cannot "
                "hold both. Name a folder as the output, for one file each."
            )


def _read(part: Part, number: int, options: ReadOptions) -> tuple[_Tube, np.ndarray]:
    with explained(part.path, format_of(part.path)):
        data = open_fcs(part.path, options.data_set, Report())[0]
        events, keywords, known = data.events, data.keywords, part.checksums
        fits = np.array_equal(events.astype(np.float32), events, equal_nan=True)
    if len(events) != len(part.rows) or (known is not None and ((known != 0) & (known != checksums(events))).any()):
        raise InputError(
            f"The mapped cells are not the events in {part.path}: it was exported anew, or the object was joined or "
            f"edited by hand. {_REREAD}"
        )
    # The standard forbids a logarithmic amplifier on floats, and readers disagree on what it would mean.
    linear = data.linear() if data.amplifiers else events
    for at, (decades, lowest) in data.amplifiers.items():
        events[:, at] = linear[:, at]
        keywords |= {f"$P{at + 1}R": f"{lowest * 10**decades:.0f}", f"$P{at + 1}G": ""}
    return _Tube(part, number, keywords, fits), events


def _shared_keywords(tubes: list[_Tube]) -> dict[str, str]:
    """The first tube's channels, and the other keywords on which all tubes agree."""
    first = tubes[0]
    of_channel = re.compile(r"\$P\d+[NSGR]")
    shared = {
        key: value
        for key, value in first.keywords.items()
        if of_channel.fullmatch(key) or all(tube.keywords.get(key) == value for tube in tubes)
    }
    for tube in tubes[1:]:
        for number, other in enumerate(_order(first, tube), start=1):
            shared[f"$P{number}R"] = max(shared[f"$P{number}R"], tube.keywords[f"$P{other + 1}R"], key=float)
    return shared


def _order(first: _Tube, tube: _Tube) -> list[int]:
    """Where the first tube's channels are in this one."""
    wanted, found = first.scales(), tube.scales()
    return list(range(len(wanted))) if wanted == found else [found.index(scale) for scale in wanted]


def _with_channels(keywords: dict[str, str], limits: dict[str, tuple[float, float]]) -> dict[str, str]:
    """The keywords with these channels added, given with their lowest and highest values."""
    keywords, n_channels = dict(keywords), int(keywords["$PAR"])
    taken = {keywords[f"$P{number}N"] for number in range(1, n_channels + 1)}
    added = list(filter(None, keywords.get(ADDED_CHANNELS, "").split(",")))
    for number, (wanted, (low, high)) in enumerate(limits.items(), start=n_channels + 1):
        wanted = wanted.replace(",", "_")  # the standard forbids commas
        name = next(name for n in count(1) if (name := wanted if n == 1 else f"{wanted}.{n}") not in taken)
        low, high = int(np.floor(low)), int(np.ceil(high))
        described = {"N": name, "S": name, "R": str(max(high, -low) + 1), "D": f"Linear,{low},{high}"}
        keywords |= {f"$P{number}{key}": value for key, value in described.items()}
        taken.add(name)
        added.append(name)
    return keywords | {ADDED_CHANNELS: ",".join(added), "$ORIGINALITY": "Appended"}


def _blocks(tubes: list[_Tube], options: ReadOptions, axes: list[np.ndarray]) -> Iterator[np.ndarray]:
    for tube in tubes:
        events, order = _read(tube.part, tube.number, options)[1], _order(tubes[0], tube)
        for first in range(0, len(events), _EVENTS_AT_ONCE):
            rows = tube.part.rows[first : first + _EVENTS_AT_ONCE]
            places = [values[rows.start : rows.stop] for values in axes]
            yield np.column_stack([events[first : first + len(rows), order], *places, np.full(len(rows), tube.number)])
