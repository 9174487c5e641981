"""New cells on a finished map, with its labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._errors import InputError, say, warn
from .._matrix.rows import as_rows
from .._options.maps import Options
from .._options.projection import ProjectOptions
from .._pipeline.projection import Vote, project
from .._runtime.run import Run
from .._slots.parts import layer_keys
from .._slots.query.route import find_route, follow_route
from .._slots.records.kinds import MapRecord
from .._slots.records.origins import origin_of
from .._slots.representation import Chosen, mapped_matrix
from .._slots.results import coming_map, map_changes, map_key, map_record, read_map
from .._slots.study import COMING, Changes, Detail, Study
from .step import Step

UNKNOWN = "unknown"
_FAR = 3.0  # when most cells score above this, the two spaces are unlikely to be one


@dataclass(frozen=True)
class Project(Step):
    reference: Study
    options: ProjectOptions

    def check(self, study: Study) -> Changes:
        options, (mapped, _) = self.options, self._mapped()
        for label in options.labels:
            self.reference.column("obs", label)
        if not study.n_obs:
            raise InputError("The query has no cells. Pass an object with at least one.")
        voted = (f"obs/{label}_{kind}" for label in options.labels for kind in ("predicted", "confidence"))
        entries = coming_map(study, options.target) | dict.fromkeys([f"obs/{options.uns_key}_distance", *voted], COMING)
        route = find_route(study, self.reference, mapped, options)
        if (recorded := self._record.use_rep) not in (None, mapped.use_rep):
            say(f"The map was made from {recorded!r}, but cells are compared by {mapped.name}, as `use_rep` says")
        say(Detail(f"Comparing the reference's {mapped.name} with {route}"))
        return Changes(entries)

    def run(self, study: Study, run: Run) -> Changes:
        reference, options, (mapped, search) = self.reference, self.options, self._mapped()
        places = read_map(reference, map_key(reference, options.key))
        labels = {label: pd.Categorical(reference.column("obs", label)) for label in options.labels}
        route = find_route(study, reference, mapped, options)
        own, judged, computed = follow_route(route, study, reference, mapped, run)
        rows = as_rows(own.matrix, f"The query's {own.name}", run), as_rows(mapped.matrix, mapped.name, run)
        result = project(*rows, places, search, run, [column.codes for column in labels.values()], judged)
        if np.median(result.distance) > _FAR:
            warn("Most query cells lie far from every reference cell. Check that both are in the same space.")
        entries: dict[str, object] = {f"obs/{options.uns_key}_distance": result.distance}
        for (label, column), vote in zip(labels.items(), result.votes, strict=True):
            entries |= _label_entries(label, column, vote, reference.uns.get(f"{label}_colors"), options.unknown_below)
        record = MapRecord(
            params={"use_rep": own.use_rep, "n_features": mapped.n_features, "metric": search.metric},
            made_from=origin_of(study.after(Changes(computed)), own.use_rep, mapped.n_features),
            wrote=list(entries),
            n_reference=reference.n_obs,
            symphony=judged is not None or None,
            seconds={stage: round(time, 3) for stage, time in run.seconds.items()},
        )
        return Changes(map_changes(study, options.target, result.coordinates, record) | computed | entries)

    @property
    def _record(self) -> MapRecord:
        return map_record(self.reference, map_key(self.reference, self.options.key))

    def _mapped(self) -> tuple[Chosen, Options]:
        """A matrix that the user names, and that both sides have, is compared with its namesake."""
        reference, record, named = self.reference, self._record, self.options.use_rep
        shared = named in reference.obsm or (not record.use_rep and named in ("X", *layer_keys(reference.adata)))
        return mapped_matrix(reference, record, named if shared and named != record.use_rep else None)


def _label_entries(
    label: str, column: pd.Categorical, vote: Vote, colors: object, unknown_below: float | None
) -> dict[str, object]:
    predicted = pd.Categorical.from_codes(vote.winners, dtype=column.dtype)
    colors = None if colors is None else list(np.asarray(colors))
    if unknown_below is not None:
        predicted = predicted.rename_categories(str)  # numbers beside a word could not be saved
        if UNKNOWN not in predicted.categories:
            predicted, colors = predicted.add_categories(UNKNOWN), colors and [*colors, "#bbbbbb"]
        predicted[vote.confidence < unknown_below] = UNKNOWN
    entries = {f"obs/{label}_predicted": predicted, f"obs/{label}_confidence": vote.confidence}
    return entries | ({f"uns/{label}_predicted_colors": colors} if colors else {})
