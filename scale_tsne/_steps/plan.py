"""The one way in which steps are ordered, checked and run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.unpacking import bytes_to_keep
from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.memory import budget, check_memory, release_freed_memory
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.checkpoint import furthest_work
from scale_tsne._errors import InputError, in_section, noting_lines, noting_warnings, say
from scale_tsne._io.saving.table import check_table
from scale_tsne._study.records.fields import is_remnant, step_of
from scale_tsne._study.records.model import Record
from scale_tsne._study.study import Changes, Defaults, Entries, Study

from .step import CLUSTERS, AlsoWrites, Step, UnexpectedValues, Writes

_COMING = "to be computed"  # stands in for an entry while the steps are checked


@dataclass(frozen=True)
class Plan:
    """Steps that have passed their checks."""

    steps: Sequence[Step]
    states: Sequence[Study]
    """The study before each step and after the last, with stand-ins for what is not yet made."""
    notes: Sequence[str]
    _estimates: dict[tuple[int, int, int], Estimate] = field(default_factory=dict, init=False)

    def memory(self, threads: int, workers: int) -> Estimate:
        total = Estimate.of(0)
        for at in range(len(self.steps)):
            total = total.then(self._planned_memory(at, threads, workers))
        return total

    def _planned_memory(self, at: int, threads: int, workers: int) -> Estimate:
        """It is remembered, since a step may read the first rows of a matrix for it."""
        key = at, threads, workers
        if key not in self._estimates:
            self._estimates[key] = self.steps[at].memory(self.states[at], threads, workers)
        return self._estimates[key]

    def memory_of_counts(self, workers: int) -> Estimate:
        """What is unpacked and kept, beside `memory`. A run can do without it."""
        sizes = {}
        for step, study in zip(self.steps, self.states, strict=False):
            if (counts := step.unpacks(study)) and counts.key not in sizes:
                sizes[counts.key] = bytes_to_keep(counts.matrix, has_workers=workers > 0)
        return Estimate.of_kept(sum(sizes.values()), workers)

    def needs_workers(self, run: Run) -> bool:
        for step in self.steps:
            if step.needs_workers(run):
                return True
            if step.releases_workers:
                break
        return False

    def run(self, run: Run, tell: Callable[[str], None]) -> Iterator[Study]:
        """Gives the study after each step. `tell` gets the lines that the checks did not give."""
        study = self.states[0]
        said = set(self.notes)
        held_by_input = run.held
        so_far = Estimate()
        try:
            run.free = budget(run) + held_by_input
            check_memory(study.n_obs, self.memory, run)
            run.spare = budget(run) - self.memory(run.tasks, 0).driver
            is_spilling = run.spill is not None
            for at, step in enumerate(self.steps):
                run.raise_if_stopped()
                run.held = held_by_input + so_far.pinned + (0 if is_spilling else so_far.stays)
                estimate_for: Callable[[int, int], Estimate] = partial(self._planned_memory, at)
                if at > 0:  # only now are the cells that stayed, and the clusters, known
                    estimate_for = cache(partial(step.memory, study))
                check_memory(study.n_obs, estimate_for, run)
                so_far = so_far.then(estimate_for(run.tasks, 0))
                lines: list[str] = []
                with noting_warnings(study.warnings), noting_lines(lines), in_section(step.section):
                    changes = run_step(step, study, run)
                for line in lines:
                    if line not in said:
                        said.add(line)
                        tell(line)
                study = study.after(changes)
                release_freed_memory(run)
                yield study
        finally:
            run.end_spilling()
            run.free = None
            run.held = held_by_input


def run_step(step: Step, study: Study, run: Run) -> Changes:
    inherited_before = set(run.checkpoint.inherited)
    changes = _run_until_sure(step, study, run)
    if work := furthest_work(run.checkpoint.inherited - inherited_before):
        say(f"Continued from the checkpoint, which held {work}")
    entries = dict(changes.entries)
    for name in step.writes.labels:
        entries[f"obs/{name}"] = pd.Categorical(entries[f"obs/{name}"])
    defaults = changes.defaults.updated(_defaults_of(step.writes))
    return replace(changes, entries=entries, defaults=defaults)


def _run_until_sure(step: Step, study: Study, run: Run) -> Changes:
    """Each further try knows one more of the study's matrices, so they end."""
    while True:
        with suppress(UnexpectedValues):
            return step.run(study, run)


def in_order(steps: Sequence[Step]) -> list[Step]:
    """Each after those that write what it reads, and else as given. The workers go last."""
    waiting = sorted(steps, key=lambda step: step.releases_workers)
    ordered = []
    while waiting:
        ready = [step for step in waiting if not _waits_for_any(step, waiting)]
        ordered.append((ready or waiting)[0])  # in a circle, its check names what it lacks
        waiting.remove(ordered[-1])
    return ordered


def _waits_for_any(step: Step, others: Sequence[Step]) -> bool:
    coming = set()
    for other in others:
        if other is not step:
            coming.update(other.writes.paths)
            if other.writes.are_clusters:
                coming.add(CLUSTERS)
    return not coming.isdisjoint(step.reads)


def check_steps(study: Study, steps: Sequence[Step]) -> Plan:
    states = [study]
    notes: list[str] = []
    for at, step in enumerate(steps):
        with noting_warnings(study.warnings), noting_lines(notes), in_section(step.section):
            _check_writes(study, step, steps[:at])
            also = step.check(states[-1]) or AlsoWrites()
        states.append(states[-1].after(_stand_ins(states[-1], step.writes, also)))
    return Plan(steps, states, list(dict.fromkeys(notes)))


def _check_writes(study: Study, step: Step, earlier: Sequence[Step]) -> None:
    for key, kind in step.writes.records.items():
        check_record_key(study, key, kind)
    for table in step.writes.tables:
        check_table(table)
    for other in earlier:
        shared = set(other.writes.paths) & set(step.writes.paths)
        if shared and other.section != step.section:
            key = min(shared).split("/", 1)[1]
            raise InputError(
                f"Another result of this run is saved under {key!r}. Choose another `key_added`.",
                (other.section,),
            )


def check_record_key(study: Study, key: str, kind: type[Record]) -> None:
    """A result replaces only one of its own kind, ours or another tool's."""
    entry = study.uns.get(key)
    if entry is None or is_remnant(entry) or step_of(entry) == kind.step_name():
        return
    if not step_of(entry) and isinstance(entry, Mapping) and kind.field_of_other_tools in entry:
        return
    raise InputError(
        f"The result would replace uns[{key!r}], which is something else. "
        "Delete that, or choose another `key_added`."
    )


def _stand_ins(study: Study, writes: Writes, also: AlsoWrites) -> Changes:
    entries: Entries = dict.fromkeys([*writes.paths, *also.paths], _COMING)
    widths = {options.obsm_key: options.n_components for options in writes.maps}
    for key, width in {**widths, **also.matrices}.items():
        # It has the shape, and takes no memory.
        entries[f"obsm/{key}"] = np.broadcast_to(np.float32("nan"), (study.n_obs, width))
    return Changes(entries, defaults=also.defaults.updated(_defaults_of(writes)), are_coming=True)


def _defaults_of(writes: Writes) -> Defaults:
    return Defaults(clusters=writes.labels if writes.are_clusters else ())
