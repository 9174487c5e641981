"""t-SNE maps. Those of one source share its search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from numpy.typing import ArrayLike

from scale_tsne._engine.matrix.containers import first_columns
from scale_tsne._engine.runtime.estimate import Estimate, estimate_maps
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, say, suggest
from scale_tsne._methods.embedding.cells import check_size
from scale_tsne._methods.embedding.embed import embed
from scale_tsne._methods.embedding.problem import Request
from scale_tsne._options.maps import STARTS, MapOptions
from scale_tsne._study.maps import (
    coming_map,
    describes,
    is_map,
    map_changes,
    map_record,
    read_coordinates,
    read_map,
)
from scale_tsne._study.records.kinds import CORRECTION_KEY, MapRecord
from scale_tsne._study.records.origins import is_gone
from scale_tsne._study.study import Changes, Study

from .sources import check_source, open_source, source_width
from .step import Step

_SHARED_BY_A_SEARCH = ("use_rep", "n_pcs", "neighbors_key", "affinities_key", "metric", "neighbors")


@dataclass(frozen=True)
class MakeMaps(Step):
    maps: Sequence[MapOptions]
    start: ArrayLike | None = None
    replaces_only_maps: bool = True
    """False if the results go elsewhere than into the object."""

    def check(self, study: Study) -> Changes:
        check_size(study.n_obs)
        return Changes(self.coming(study))

    def coming(self, study: Study) -> dict[str, object]:
        entries = dict[str, object]()
        for options in self.pointed(study):
            check_source(study, options)
            if not study.is_coming(f"obsm/{options.init}"):
                self._request(study, options)
            entries |= coming_map(study, options, self.replaces_only_maps)
        return entries

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        return estimate_maps(study.n_obs, self.width(study), self.maps, threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        groups: dict[tuple[object, ...], list[Request]] = {}
        for options in self.pointed(study):
            shared = tuple(getattr(options, name) for name in _SHARED_BY_A_SEARCH)
            corrected = f"obsm/{options.use_rep}" in study.entries and f"uns/{CORRECTION_KEY}" in study.entries
            groups.setdefault(shared, []).append(replace(self._request(study, options), corrected=corrected))
        jobs = [(open_source(study, [request.options for request in group], run), group) for group in groups.values()]
        results = embed([(each.source, group) for each, group in jobs], run, list(filter(None, (getattr(graph, "shared_search", None) for graph in study.obsp.values()))))
        requests, entries = [(each, request) for each, group in jobs for request in group], dict[str, object]()
        for (each, request), (coordinates, facts) in zip(requests, results, strict=True):
            facts["params"] |= each.params | ({} if self.start is None else {"init": "array"})
            record = MapRecord(made_from=each.origin(), warnings=list(dict.fromkeys(study.warnings)) or None, **facts)
            entries |= map_changes(study, request.options, coordinates, record)
        return Changes(entries)

    def pointed(self, study: Study) -> list[MapOptions]:
        """A map that names no matrix takes the one that the steps before it have made."""
        return [each.replacing(use_rep=study.use_rep) if each.takes_default else each for each in self.maps]

    def width(self, study: Study) -> int:
        return max(source_width(study, options) for options in self.pointed(study))

    def _request(self, study: Study, options: MapOptions) -> Request:
        widths, known = (options.n_components,), [*STARTS, *study.obsm]
        if self.start is not None:
            return Request(options, read_coordinates(self.start, "init", study.n_obs, widths))
        if options.init in STARTS:
            return Request(options)
        if options.init not in known:
            raise InputError(f"`init={options.init!r}` is no known start. {suggest(options.init, known)}")
        (matrix, name), finished = study.matrix(options.init), is_map(study, options.init)
        if not finished and matrix.shape[1] > options.n_components:
            matrix = first_columns(matrix, options.n_components)
        start = read_coordinates(matrix, name, study.n_obs, widths)
        return Request(options, start, "finished" if finished else "arbitrary")


class KeepMap(Step):
    """The stored map, as if it had just been made."""

    @staticmethod
    def can(study: Study) -> bool:
        if not study.has("obsm/X_tsne") or (
            (record := map_record(study, "X_tsne")).step and record.n_cells != study.n_obs
        ):
            return False
        return not (record.made_from and describes(record, study, "X_tsne") and is_gone(study, record.made_from))

    def check(self, study: Study) -> Changes:
        say("The stored map is kept. Any option of a map, such as `random_state=0`, makes a new one")
        return Changes({"obsm/X_tsne": read_map(study, "X_tsne"), "uns/tsne": study.uns.get("tsne")})

    def run(self, study: Study, run: Run) -> Changes:
        return self.check(study)
