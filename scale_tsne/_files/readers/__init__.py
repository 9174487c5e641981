"""Every input format behind one call."""

from .formats import Input, read_input

__all__ = ["Input", "read_input"]
