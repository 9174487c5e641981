"""Pictures of a map in scanpy's style. Like scanpy's, they note the categories' colours in uns."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
