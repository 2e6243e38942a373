"""All that reaches below JAX to XLA's runtime: executables as bytes, and CPU devices of our own.

JAX's own way to store an executable is a pickle, and its count of CPU devices is a global setting
that is fixed once it has done any work.
"""

import functools
import os
from collections.abc import Sequence
from typing import Any

import jax
import jaxlib.version
import numpy as np
from jax.extend.backend import get_compile_options
from jax.sharding import NamedSharding, Sharding
from jax.stages import Lowered
from jaxlib import xla_client

# Settings that say where programs are kept or what is logged, and not what they compute.
_HARMLESS = ("cache", "log", "jax_num_cpu_devices")


@functools.cache
def own_cpu_devices(count: int) -> tuple[jax.Device, ...]:
    """CPU devices that JAX does not list, so that making them changes nothing for the caller."""
    client: Any = xla_client.make_cpu_client(num_devices=count)
    return tuple(client.devices())


def devices_of(sharding: Sharding) -> list[Any]:
    """The devices of a sharding, in the order in which a program runs on them."""
    if isinstance(sharding, NamedSharding):
        return list(np.ravel(sharding.mesh.devices))
    return list(sharding.device_set)


def compiler_facts(devices: Sequence[Any]) -> Any:
    """What a compiled program depends on, beside its function, its arguments and its options."""
    settings = [(k, v) for k, v in jax.config.values.items() if not any(x in k for x in _HARMLESS)]
    # The topology includes the CPU's model and instruction sets.
    machine = xla_client.get_topology_for_devices(devices).fingerprint(), [x.id for x in devices]
    versions = jax.__version__, jaxlib.version.__version__
    return versions, machine, sorted(settings), os.environ.get("XLA_FLAGS", "").split()


def takes_only_its_arguments(program: Lowered) -> bool:
    """False if JAX would also pass it constants, as newer versions do with all but tiny ones."""
    module: Any = program.compiler_ir()
    (main,) = (part for part in module.body if part.attributes["sym_name"].value == "main")
    return len(main.arguments) == len(jax.tree.leaves(program.args_info))


def compile_afresh(program: Lowered, devices: Sequence[Any], options: dict[str, Any]) -> Any:
    """XLA's executable, never from JAX's cache: one that was loaded serialises without its code."""
    client, ids = devices[0].client, np.array([[device.id for device in devices]])
    settings = get_compile_options(
        1, len(devices), ids, env_options_overrides=options, backend=client
    )
    where = xla_client.DeviceList(tuple(devices))
    return client.compile_and_load(program.compiler_ir(), where, settings)


def load_executable(data: bytes, devices: Sequence[Any]) -> Any:
    """Undo an executable's `serialize`."""
    where = xla_client.DeviceList(tuple(devices))
    return devices[0].client.deserialize_executable(data, executable_devices=where)


def execute(
    executable: Any, arguments: Sequence[jax.Array], results: Sequence[jax.ShapeDtypeStruct]
) -> list[jax.Array]:
    """Run an executable, given the shapes and shardings of its results."""
    parts = executable.execute_sharded(arguments).disassemble_into_single_device_arrays()
    return [
        jax.make_array_from_single_device_arrays(whole.shape, whole.sharding, own)
        if isinstance(whole.sharding, NamedSharding)
        else own[0]
        for whole, own in zip(results, parts, strict=True)
    ]
