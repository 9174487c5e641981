"""Fast t-SNE for single-cell data of any size.

The public surface is what is named here. Modules whose names begin with an underscore may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._version import __version__

if TYPE_CHECKING:
    from . import datasets, pp, tl
    from ._estimator import TSNE

__all__ = ["TSNE", "__version__", "datasets", "pp", "tl"]


def __getattr__(name: str) -> Any:
    # On first use, so that the command line starts without Numba, and tl.tsne without scikit-learn.
    if name == "TSNE":
        return import_module("._estimator", __name__).TSNE
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
