"""Compile games into padded tensors, and solve them with jitted JAX kernels."""

import time

import lazy_loader

_IMPORTED_AT = time.time()  # a source file that changes later may not be the code that runs

# The public names are listed in __init__.pyi. They load on first use, so `--help` needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
