"""Whether a spot fits the memory, which is known before it is laid out."""

import math

import jax

from jaxcfr.holdem.structure import SpotStructure
from jaxcfr.utils.memory import host_bytes

# Saving or reading a result takes copies of the state.
_COPIES = 3


def device_memory() -> int | None:
    """The bytes of the default device, or None for a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def _memory() -> float:
    """The bytes of the machine or its container. Accelerators together must hold one copy."""
    return min(host_bytes(), _COPIES * jax.device_count() * (device_memory() or math.inf))


def check_memory(structure: SpotStructure, max_bytes: float | None = None) -> float:
    """How many times a float32 solve of the spot fits the memory. Raise unless it fits once."""
    info, max_bytes = structure.info(), _memory() if max_bytes is None else max_bytes
    if not _COPIES * info["bytes"] <= max_bytes:
        first, second = info["hands"]
        raise ValueError(
            f"the spot needs {info['bytes'] / 1e9:.3g} GB to solve and {_COPIES} times that to "
            f"save, but the limit is {max_bytes / 1e9:.3g} GB. It has {info['decisions']:,} "
            f"decisions, {info['boards'][-1]:,} rivers, and {first:,} hands against {second:,}: "
            "cut bet sizes on the turn and river first, then set max_raises, or narrow the ranges"
        )
    return float(max_bytes / (_COPIES * info["bytes"]))
