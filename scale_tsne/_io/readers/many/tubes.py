"""What is settled for a cytometer's tubes together: compensation, and the markers in obs."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from scale_tsne._engine.storage.paths import Location
from scale_tsne._errors import InputError
from scale_tsne._io.readers.compensation import Evidence, State, decide
from scale_tsne._io.readers.fcs import evidence_of_compensation
from scale_tsne._io.readers.formats import explained, format_of
from scale_tsne._io.readers.marker_channels import COMPENSATED, detector_of
from scale_tsne._io.readers.notes import LeftOutMarker
from scale_tsne._io.readers.stoppable import StoppablePool
from scale_tsne._options.reading import ReadOptions
from scale_tsne._study.features.channels import MARKERS_IN_OBS, marker_of

from .samples import Sample


def states_of_compensation(
    paths: Sequence[Location], options: ReadOptions, pool: StoppablePool
) -> dict[Location, State]:
    """Of the tubes for which neither the user nor the keywords settle it."""
    if options.compensate is not None:
        return {}
    on_disk = [path for path in paths if isinstance(path, Path)]
    tubes = [path for path in on_disk if "compensate" in format_of(path).options]
    found = pool.map(partial(_evidence, options=options), tubes, "spillover")
    evidence = [each for each in found if each]
    return dict(zip((each.path for each in evidence), decide(evidence), strict=True))


def _evidence(path: Path, options: ReadOptions) -> Evidence | None:
    with explained(path, format_of(path)):
        return evidence_of_compensation(path, options)


def shared_markers_in_obs(samples: Sequence[Sample], options: ReadOptions) -> list[str]:
    """The titles of those that all files have. Each first gets one spelling in all tables."""
    first_titles: dict[str, str] = {}
    listings = []
    for sample in samples:
        renamed = _spell_alike(sample, first_titles, options.join)
        titles = map(str, sample.uns.get(MARKERS_IN_OBS, ()))  # type: ignore[call-overload]
        listings.append([renamed.get(title, title) for title in titles])
    if options.cofactor:
        _check_transformed_alike(samples)
    return [title for title in listings[0] if all(title in listing for listing in listings)]


def _spell_alike(sample: Sample, first_titles: dict[str, str], join: str | None) -> dict[str, str]:
    """Renames its markers after those met before, and returns the new titles by the old."""
    markers = sample.features.report.left_out
    keys = [_key(marker, join) for marker in markers]
    uses = Counter(keys)
    renamed = {}
    for marker, key in zip(markers, keys, strict=True):
        if uses[key] > 1:
            continue
        title = first_titles.setdefault(key, marker.title)
        if title not in sample.obs:
            renamed[marker.title] = title
            marker.title = title
    sample.obs.columns = [renamed.get(title, title) for title in sample.obs]
    return renamed


def _key(marker: LeftOutMarker, join: str | None) -> str:
    if join == "detector":
        return detector_of(marker.channel)
    return marker_of(COMPENSATED.sub("", marker.name)) or marker.name


def _check_transformed_alike(samples: Sequence[Sample]) -> None:
    """A table's values tell a marker from a dose, and may tell otherwise in the next table."""
    titles = [{marker.title for marker in sample.features.report.left_out} for sample in samples]
    in_any = set().union(*titles)
    for sample, own in zip(samples, titles, strict=True):
        if doubtful := sorted((in_any - own).intersection(sample.obs)):
            raise InputError(
                f"Column {doubtful[0]!r} seems to be a marker in some files, but not in "
                f"{sample.features.path}. Name it in `cofactor`, with 0 to leave it as it is."
            )
