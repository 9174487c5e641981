"""Tools in scanpy's style: each takes an AnnData, and adds its result to it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
