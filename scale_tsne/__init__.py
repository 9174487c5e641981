"""Fast t-SNE for single-cell data of any size."""

from ._version import __version__

__all__ = ["__version__"]
