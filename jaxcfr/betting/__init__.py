"""Bet sizes: choose a few, translate the rest, and measure the result in the real game."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
