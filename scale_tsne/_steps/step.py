"""What a step is, and the one way in which a list of them is checked and run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import ClassVar

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.memory import budget, check_memory
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.checkpoint import furthest_work
from scale_tsne._errors import noting_lines, noting_warnings, say
from scale_tsne._study.study import Changes, Study


class Step(ABC):
    """It changes nothing itself."""

    follows_maps: ClassVar[bool] = True
    """In a job. What need not runs first, while there are workers."""

    @abstractmethod
    def check(self, study: Study) -> Changes:
        """Refuse all that can be refused quickly. Gives stand-ins for what `run` will make, for later checks."""

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        return Estimate()

    @abstractmethod
    def run(self, study: Study, run: Run) -> Changes: ...


@dataclass(frozen=True)
class Say(Step):
    """A line on a decision that was made while the list was put together."""

    line: str

    def check(self, study: Study) -> Changes:
        say(self.line)
        return Changes()

    def run(self, study: Study, run: Run) -> Changes:
        return Changes()


@dataclass(frozen=True)
class Plan:
    """Steps that have passed their checks."""

    steps: Sequence[Step]
    states: Sequence[Study]
    """The study before each step and after the last, with stand-ins for what is not yet made."""
    notes: Sequence[str]

    def memory(self, threads: int, workers: int) -> Estimate:
        each = (step.memory(study, threads, workers) for step, study in zip(self.steps, self.states, strict=False))
        return reduce(Estimate.then, each, Estimate())

    def run(self, run: Run, tell: Callable[[str], None]) -> Iterator[Study]:
        """Gives the study after each step. `tell` gets the lines that the checks could not yet give."""
        study, said, before, held = self.states[0], set(self.notes), Estimate(), run.held
        try:
            run.free = budget(run) + held
            check_memory(study.n_obs, self.memory, run)
            spills = run.spill is not None
            for step, planned in zip(self.steps, self.states, strict=False):
                run.raise_if_stopped()
                run.held = held + before.pinned + before.stays * (not spills)
                check_memory(study.n_obs, partial(step.memory, planned), run)
                before = before.then(step.memory(planned, 1, 0))
                with noting_warnings(study.warnings), noting_lines(lines := list[str]()):
                    changes = _run_step(step, study, run)
                for line in (line for line in lines if line not in said):
                    said.add(line)
                    tell(line)
                yield (study := study.after(changes))
        finally:
            run.end_spilling()
            run.free, run.held = None, held


def _run_step(step: Step, study: Study, run: Run) -> Changes:
    inherited_before = set(run.checkpoint.inherited)
    changes = step.run(study, run)
    if work := furthest_work(run.checkpoint.inherited - inherited_before):
        say(f"Continued from the checkpoint, which held {work}")
    return changes


def check_steps(study: Study, steps: Sequence[Step]) -> Plan:
    states, notes = [study], list[str]()
    for step in steps:
        with noting_warnings(study.warnings), noting_lines(notes):
            states.append(states[-1].after(step.check(states[-1])))
    return Plan(steps, states, list(dict.fromkeys(notes)))
