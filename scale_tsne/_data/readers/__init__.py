"""Every input format behind one call."""

from .formats import Input, read_input
from .options import ReadOptions

__all__ = ["Input", "ReadOptions", "read_input"]
