"""A bar for each stage on stderr, which gives way to one line when the map is done."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TaskProgressColumn, TextColumn
from rich.table import Column

from scale_tsne._engine.runtime.events import Event

from .base import Display
from .stages import Stages


class TerminalDisplay(Display):
    def __init__(self) -> None:
        self._stages = Stages()
        self._tasks: dict[str, TaskID] = {}
        self._summary = ""
        title_column = Column(no_wrap=True, min_width=13)
        detail_column = Column(no_wrap=True, ratio=1)
        self._bars = Progress(
            SpinnerColumn("line"),  # it turns without events too, as while kernels compile
            TextColumn("{task.description}", markup=False, table_column=title_column),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TextColumn("{task.fields[detail]}", markup=False, table_column=detail_column),
            console=Console(stderr=True),
            refresh_per_second=3,
            transient=True,
            expand=True,
            redirect_stdout=False,  # stdout may be a pipe, and must not end up on stderr
        )

    def __call__(self, event: Event) -> None:
        self._stages.update(event)
        stage = self._stages.by_name[event.stage]
        detail = stage.timing if stage.finished else stage.detail
        if event.stage not in self._tasks:
            self._bars.start()
            self._tasks[event.stage] = self._bars.add_task(stage.title, total=100, detail=detail)
        # rich's own thread draws it.
        self._bars.update(self._tasks[event.stage], completed=stage.percent, detail=detail)

    def finish(self, coordinates: np.ndarray, record: Mapping[str, Any]) -> None:
        self._summary = self._stages.summary(coordinates, record)

    def close(self, error: BaseException | None) -> None:
        if self._tasks:
            self._bars.stop()
        if self._summary:
            self._bars.console.out(self._summary, highlight=False)
