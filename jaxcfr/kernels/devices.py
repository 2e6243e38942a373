"""Several devices, in one process or many: choosing them, and sharing arrays out and back.

The library uses one mesh with one axis. An array is either `SPLIT` along its first axis, with a
part on each device, or `COPIED` whole to each. `place` and `place_parts` put host arrays there,
`sharded` runs a function on each device's part, and `fetch` brings the results back.
"""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcfr.kernels.compilation import jit
from jaxcfr.utils.checks import check_count

_T = TypeVar("_T")

# How many of JAX's devices to use, or which. None is the default device alone.
Devices: TypeAlias = int | Sequence[jax.Device] | None

AXIS = "devices"
SPLIT, COPIED = PartitionSpec(AXIS), PartitionSpec()


def mesh_of(devices: Devices) -> Mesh | None:
    """The mesh of one axis over these devices, or None for the default device alone."""
    if devices is None:
        return None
    if isinstance(devices, Sequence) and not isinstance(devices, str):
        chosen = list(devices)
        if not all(isinstance(device, jax.Device) for device in chosen):
            raise ValueError(f"devices must be a count or a list of JAX devices, not {devices!r}")
        if not 0 < len(chosen) == len(set(chosen)):
            raise ValueError("devices must name at least one device, and each only once")
    else:
        count, processes = check_count("devices", devices, 1), jax.process_count()
        if count == 1:
            return None
        if count > jax.device_count():
            raise ValueError(_too_few(count, jax.devices()))
        if count % processes:
            raise ValueError(f"{count} devices cannot be taken evenly from {processes} processes")
        chosen = [d for p in range(processes) for d in jax.local_devices(p)[: count // processes]]
    owners = {device.process_index for device in chosen}
    if owners != {jax.process_index()} and len(owners) < jax.process_count():
        raise ValueError("devices must come from this process alone, or from every process")
    return Mesh(np.array(chosen), (AXIS,))


def _too_few(count: int, available: Sequence[Any]) -> str:
    platform = available[0].platform
    advice = f': call jax.config.update("jax_num_cpu_devices", {count}) before JAX does any work'
    found = f"{count} devices were asked for, but JAX has {len(available)} of the kind {platform}"
    return found + (advice if platform == "cpu" else "")


def first_device(arrays: Any) -> Any:
    """The first of this process's devices that hold a pytree of arrays."""
    return jax.tree.leaves(arrays)[0].addressable_shards[0].device


def usable_cores() -> int:
    """How many of the CPU's cores this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def device_name(arrays: Any = None) -> str:
    """The platform and kind of the device that holds these arrays, or else of JAX's default one.

    Returns:
        Such as `"gpu (NVIDIA H100 80GB HBM3)"`, or `"cpu"` where the kind says no more.
    """
    held = [leaf for leaf in jax.tree.leaves(arrays) if isinstance(leaf, jax.Array)]
    # A new array follows `jax.default_device`, which `jax.devices()` does not.
    devices = (held[0] if held else jax.device_put(np.int32(0))).devices()
    kinds = sorted({(device.platform, device.device_kind) for device in devices})
    return ", ".join(name if kind == name else f"{name} ({kind})" for name, kind in kinds)


def place(arrays: _T, mesh: Mesh | None, spec: PartitionSpec) -> _T:
    """Put whole host arrays, which every process holds, on a mesh or else the default device.

    Args:
        spec: `SPLIT` to give each device an equal part of the first axis, or `COPIED`.
    """
    if mesh is None:
        alone: _T = jax.device_put(arrays)
        return alone

    def part(device: int) -> _T:
        def of(array: Any) -> Any:
            return np.split(array, mesh.size)[device] if spec == SPLIT else array

        own: _T = jax.tree.map(lambda x: of(np.asarray(x)), arrays)
        return own

    return place_parts(part, mesh, lambda _: spec)


def place_parts(
    part: Callable[[int], _T], mesh: Mesh, spec_of: Callable[[jax.Array], PartitionSpec]
) -> _T:
    """Give each device its own arrays, and join them into arrays over the whole mesh.

    Each process makes only its own devices' parts, one at a time. A plain `jax.device_put` would
    need the whole arrays on the host, and would send them between processes to compare the copies.

    Args:
        part: gives the host arrays of the device with this number.
        spec_of: given one device's array, `COPIED` if every device has the same, or else a spec
            that splits the first axis among all the devices.
    """
    parts = [
        jax.device_put(part(number), device)
        for number, device in enumerate(mesh.devices.flat)
        if device in mesh.local_devices
    ]

    def join(*shards: jax.Array) -> jax.Array:
        shape, spec = shards[0].shape, spec_of(shards[0])
        whole = shape if spec == COPIED else (mesh.size * shape[0], *shape[1:])
        return jax.make_array_from_single_device_arrays(whole, NamedSharding(mesh, spec), [*shards])

    joined: _T = jax.tree.map(join, *parts)
    return joined


def fetch(arrays: _T) -> _T:
    """The whole arrays in NumPy. If they span processes, every process must make this call."""

    def one(array: Any) -> Any:
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            assert isinstance(array.sharding, NamedSharding)
            array = jax.device_put(array, NamedSharding(array.sharding.mesh, COPIED))
        return np.asarray(array)

    fetched: _T = jax.tree.map(one, arrays)
    return fetched


def sharded(
    function: Callable[..., _T], mesh: Mesh, inputs: Any, outputs: Any
) -> Callable[..., _T]:
    """Turn a function of one device's part of some arrays into a function of the whole arrays.

    Args:
        inputs, outputs: `SPLIT` or `COPIED`, or a tree of them like a prefix of the arrays'.
    """
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def over_batch(
    function: Callable[..., Any], mesh: Mesh | None, **options: Any
) -> Callable[..., Any]:
    """Compile `function(batch, *shared)` so that each device takes an equal part of the batch.

    The batch and the results are trees of arrays with a first axis of items, which must not affect
    each other. The results come back in NumPy. Keep the returned function, which holds the program.

    Args:
        options: for `jax.jit`.
    """
    if mesh is None:
        alone = jit(function, **options)
        return lambda *arguments: fetch(alone(*arguments))
    program = jit(
        sharded(lambda x, rest: function(x, *rest), mesh, (SPLIT, COPIED), SPLIT), **options
    )

    def run(batch: Any, *shared: Any) -> Any:
        count = len(jax.tree.leaves(batch)[0])
        # Spare places repeat the last item, which is sure to be valid.
        items = np.minimum(np.arange(-(-count // mesh.size) * mesh.size), count - 1)
        padded = jax.tree.map(lambda x: np.asarray(x)[items], batch)
        results = program(place(padded, mesh, SPLIT), place(shared, mesh, COPIED))
        return jax.tree.map(lambda x: x[:count], fetch(results))

    return run
