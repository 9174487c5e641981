"""Messages name options as Python does, in backticks. Each front end shows them as its own users would type them."""

import ast
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .._errors import TSNEWarning
from .._runtime.events import Say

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


@contextmanager
def respelled_errors(spelling: Spelling) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.args = tuple(respell(part, spelling) if isinstance(part, str) else part for part in error.args)
        raise


@contextmanager
def warnings_to(say: Say, spelling: Spelling) -> Iterator[None]:
    """One line for each warning, and none about the libraries' own future."""
    with warnings.catch_warnings():
        for category in (FutureWarning, DeprecationWarning, PendingDeprecationWarning):
            warnings.simplefilter("ignore", category)
        warnings.simplefilter("default", TSNEWarning)
        warnings.showwarning = lambda message, *_, **__: say(respell(" ".join(str(message).split()), spelling))
        yield
