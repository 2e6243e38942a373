"""Information abstraction: infosets that share a bucket share their regrets and their play."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
