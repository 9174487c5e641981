"""Every input format behind one call, for one file or many.

Importing this is quick: readers load on first use.
"""

from .formats import Input, Part, files_of, format_of, read_input
from .many import find_inputs, read_inputs

__all__ = ["Input", "Part", "files_of", "find_inputs", "format_of", "read_input", "read_inputs"]
