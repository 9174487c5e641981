"""Messages name options as Python does, in backticks. Each front end shows them as its own users would type them."""

import ast
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Self

from scale_tsne._engine.runtime.events import Say
from scale_tsne._errors import TSNEWarning

Spelling = Callable[[str, object], str | None]
"""From an option's name and its value (`...` if none is named) to what a user types. None if it is no option."""

_OPTION = re.compile(r"`([\w.]+)(?:=([^`]+))?`")


def respell(message: str, spelling: Spelling) -> str:
    def typed(option: re.Match[str]) -> str:
        value: object = option[2] or ...
        with suppress(ValueError, SyntaxError):  # what is no literal, such as N, stands for one
            value = ast.literal_eval(option[2] or "")
        return spelling(option[1], value) or option[0]

    return _OPTION.sub(typed, message)


@dataclass
class UserLog:
    """Tells the user of a job in one spelling, and remembers what it said."""

    spelling: Spelling
    show_note: Say
    show_warning: Say
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def say(self, line: str) -> None:
        self.notes.append(respell(line, self.spelling))
        self.show_note(self.notes[-1])

    @contextmanager
    def speaking(self) -> Iterator[Self]:
        """Respell the errors that leave the block. Show each warning once, and none about the libraries' future."""
        with warnings.catch_warnings():
            for category in (FutureWarning, DeprecationWarning, PendingDeprecationWarning):
                warnings.simplefilter("ignore", category)
            warnings.simplefilter("always", TSNEWarning)
            warnings.showwarning = self._warn
            try:
                yield self
            except Exception as error:
                error.args = tuple(respell(each, self.spelling) if type(each) is str else each for each in error.args)
                raise

    def _warn(self, message: Warning | str, *_: object, **__: object) -> None:
        if (line := respell(" ".join(str(message).split()), self.spelling)) not in self.warnings:
            self.warnings.append(line)
            self.show_warning(f"Warning: {line}")
