"""Whether a spot fits the memory, which is known before it is laid out."""

import jax

from jaxcfr.holdem.structure import SpotStructure
from jaxcfr.utils.memory import host_bytes

# Beside a spot's `bytes`, a solve holds padding, names, and the tables once more on the host.
_HEADROOM = 1.25
# Every host builds all the tables and names. In a large spot they take about a tenth of its bytes.
_MOST_HOSTS = 8


def device_memory() -> int | None:
    """The bytes of the default device, or None for a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def _memory() -> float:
    """The bytes of all the devices. CPUs have those of each process's machine or container."""
    host, device = host_bytes(), device_memory()
    total = jax.device_count() * device if device else jax.process_count() * host
    return min(total, _MOST_HOSTS * host)


def check_memory(
    structure: SpotStructure, max_bytes: float | None = None, with_state: bool = True
) -> float:
    """How many times a float32 solve of the spot fits the memory.

    Raises:
        ValueError: unless it fits once, or without `with_state` unless its tables and names do.
    """
    info, max_bytes = structure.info(), _memory() if max_bytes is None else max_bytes
    whole = _HEADROOM * float(info["bytes"])
    if not (needed := whole if with_state else whole / _MOST_HOSTS) <= max_bytes:
        first, second = info["hands"]
        fits_buckets = whole / _MOST_HOSTS <= max_bytes
        raise ValueError(
            f"the spot needs {needed / 1e9:.3g} GB {'to solve' if with_state else 'with buckets'}, "
            f"but the limit is {max_bytes / 1e9:.3g} GB. It has {info['decisions']:,} "
            f"decisions, {info['boards'][-1]:,} rivers, and {first:,} hands against {second:,}: "
            "cut bet sizes on the turn and river first, then set max_raises, or narrow the ranges"
            + (". With buckets it would fit" if fits_buckets else "")
        )
    return max_bytes / whole
