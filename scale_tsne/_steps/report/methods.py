"""A paragraph for a paper. Each sentence comes from the record of a step that was really run."""

from collections.abc import Iterator, Sequence

from scale_tsne._steps.map_records import describes
from scale_tsne._study.current import is_current, is_gone
from scale_tsne._study.records.model import Origin, Record
from scale_tsne._study.records.reading import maker_of, our_records
from scale_tsne._study.study import Study

from .findings import Findings

_TO_FILL_IN = "describe how it was made"


def methods_paragraph(study: Study, maps: Sequence[Findings]) -> str:
    sentences = [sentence for found in maps for sentence in found.record.history]
    for found in maps:
        sentences += _of_map(study, found)
    for record in _results_beside(study, maps):
        sentences += record.methods
    return " ".join(dict.fromkeys(sentences))


def _of_map(study: Study, found: Findings) -> Iterator[str]:
    record = found.record
    if not record.step:
        yield f"[The map {found.key} has no record of scale_tsne's: {_TO_FILL_IN}.]"
    elif not describes(record, study, found.key):
        yield f"[The map {found.key} was changed after scale_tsne made it: {_TO_FILL_IN}.]"
    else:
        yield from record.methods
        if study.n_obs < record.n_cells:
            yield f"{study.n_obs:,} of its {record.n_cells:,} cells are shown."
    if scores := found.scores:
        yield (
            f"The map keeps {scores['neighbors_kept']:.0%} of each cell's ten nearest neighbours, "
            f"and its distances have a Spearman correlation of "
            f"{scores['distance_correlation']:.2f} with those in the data."
        )


def _results_beside(study: Study, maps: Sequence[Findings]) -> list[Record]:
    """The current results that rest on no other matrix of ours than the maps do."""
    origins = [found.record.made_from for found in maps if found.record.made_from]
    lineage = [ancestor for origin in origins for ancestor in origin.lineage]
    results = []
    for _, record in our_records(study):
        if record.matrices or not record.methods:  # matrices are told of in the maps' history
            continue
        if is_current(study, record) and _rests_on(study, record, lineage):
            results.append(record)
    return sorted(results, key=_depth)


def _rests_on(study: Study, record: Record, lineage: Sequence[Origin]) -> bool:
    origin = record.made_from
    if origin is None or not maker_of(study, origin.key):  # the input's own, which needs no account
        return True
    return any(each.key == origin.key and not is_gone(study, each) for each in lineage)


def _depth(record: Record) -> tuple[bool, bool]:
    """A saved study has lost its order. A graph comes before its clusters, and those before what
    is made from groups of cells."""
    return record.partition is not None, record.of_graph is not None or bool(record.columns)
