"""Fast t-SNE for single-cell data of any size.

The public surface is what `__init__.pyi` names. Modules whose names begin with an underscore may
change in any release.
"""

import lazy_loader

# On first use, so that the command line starts without Numba, and tl.tsne without scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
