"""Game files: Gambit's .nfg and .efg, and tables of payoffs as CSV."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
