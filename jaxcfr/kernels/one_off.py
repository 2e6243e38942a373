"""Compiling a pass that runs only a few times, and so may not repay the compiler's work."""

from collections.abc import Callable
from typing import Any

import jax

from jaxcfr.kernels.compilation import bytes_of, jit
from jaxcfr.kernels.xla import BRIEF

_SMALL_BYTES = 8 << 20  # a pass over more would lose as much in running as it saves in compiling


def one_off(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a function as `jit` does, but unoptimised if its arrays are small.

    The choice rests on shapes alone, so equal inputs round alike. Call the result from the host,
    since only the outermost `jit` may set the compiler's options.
    """
    usual, quick = jit(function, **options), jit(function, compiler_options=BRIEF, **options)

    def call(*arguments: Any) -> Any:
        arrays = [leaf for leaf in jax.tree.leaves(arguments) if hasattr(leaf, "dtype")]
        return (quick if bytes_of(arrays) <= _SMALL_BYTES else usual)(*arguments)

    return call
