"""Pictures of a map in scanpy's style. None of them changes the object unless it is asked to."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
