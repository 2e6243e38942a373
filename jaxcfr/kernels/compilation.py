"""Compiling, with a limit on the programs that are kept.

JAX keeps thousands of programs for each function that lives. On a CPU each holds megabytes and up
to 400 memory maps, and Linux ends a process that has 65,530. So the library compiles through this
module, in one of two ways:

- `jit` is for a function that lives as long as the process, and compiles it when it is called.
- `compile_together` is for the few programs of one run. It compiles them side by side before they
  are called, so that their time and their memory can be known. `cached_programs` also keeps them.
"""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from jax.stages import Lowered

MAX_TRACES = 64  # among all the functions from `jit`

_traced: list[Any] = []  # a jitted function for each of its traces
_lock = threading.Lock()
_thread = threading.local()  # its `is_tracing` is true inside any function from `jit`


class _TooManyTraces(Exception):
    """Leaves a trace before it has begun, so that the caches can be cleared outside it."""


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function as `jax.jit(function, **options)` does, for calls only.

    Past `MAX_TRACES`, all such functions drop their programs. The caller's own keep theirs.
    """

    # Python runs this body only when JAX has no trace for the arguments.
    @functools.wraps(function)
    def counted(*arguments: Any, **keywords: Any) -> Any:
        is_nested = getattr(_thread, "is_tracing", False)
        with _lock:
            if len(_traced) >= MAX_TRACES and not is_nested:
                raise _TooManyTraces
            _traced.append(jitted)
        _thread.is_tracing = True
        try:
            return function(*arguments, **keywords)
        finally:
            _thread.is_tracing = is_nested

    jitted = jax.jit(counted, **options)

    # A cache that is cleared during a trace loses that trace too, which would then compile twice.
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        while True:
            try:
                return jitted(*arguments, **keywords)
            except _TooManyTraces:
                with _lock:
                    for full in set(_traced):
                        full.clear_cache()
                    _traced.clear()

    return call


def lower(function: Callable[..., Any], *arguments: Any, **options: Any) -> Lowered:
    """Lower a function for arguments of these shapes, with the options of `jax.jit`.

    JAX keeps a program for as long as its function lives. So this wraps the function in a new
    object, and the program is freed as soon as its holder drops it.
    """
    return jax.jit(functools.partial(function), **options).lower(*arguments)


def compile_together(tree: Any, compile_one: Callable[[Lowered], Any] = Lowered.compile) -> Any:
    """Compile those leaves of a pytree that are from `lower`.

    They are all lowered first, since lowering can crash while another thread compiles.
    """
    leaves, structure = jax.tree.flatten(tree)
    lowered = [leaf for leaf in leaves if isinstance(leaf, Lowered)]
    # XLA's passes are mostly serial, so side by side they take less time.
    with ThreadPoolExecutor() as pool:
        programs = pool.map(compile_one, lowered)
    leaves = [next(programs) if isinstance(leaf, Lowered) else leaf for leaf in leaves]
    return jax.tree.unflatten(structure, leaves)


def cached_programs(limit: int) -> Callable[[Callable[..., Any]], Any]:
    """Decorate a function that lowers some programs, so that it gives them compiled.

    The function takes hashable arguments, such as shapes, and returns a pytree in which some leaves
    are from `lower`. The results for the last `limit` sets of arguments are kept.
    """

    def decorate(lower_all: Callable[..., Any]) -> Any:
        @functools.lru_cache(limit)
        @functools.wraps(lower_all)
        def compiled(*arguments: Any) -> Any:
            return compile_together(lower_all(*arguments))

        return compiled

    return decorate


def bytes_of(arrays: Any) -> int:
    """The size of a pytree of arrays, or of their shapes and dtypes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(arrays))
