"""Set JAX's devices up, which is possible only before it does any work."""

import os
from typing import NamedTuple

# By default XLA aborts when a CPU device has waited 40 s for another, as it does after Ctrl-Z.
_PATIENCE = (
    "--xla_cpu_collective_call_terminate_timeout_seconds=-1"
    " --xla_cpu_collective_call_warn_stuck_timeout_seconds=-1"
)


class Cluster(NamedTuple):
    """This process's place among several that run the same command."""

    coordinator: str | None = None
    processes: int | None = None
    process: int | None = None


def start_devices(count: int | None, cluster: Cluster | None = None) -> int | None:
    """Join any other processes and make the CPU devices. Gives the `devices` argument to use."""
    import jax

    processes = 1 if cluster is None else _checked_size(cluster)
    if count is not None and count % processes:
        raise ValueError(f"--devices is the total, so {count} must divide among {processes}")
    if count is not None and count > 1:
        os.environ["XLA_FLAGS"] = f"{_PATIENCE} {os.environ.get('XLA_FLAGS', '')}"
        if jax.config.values["jax_num_cpu_devices"] < count // processes:
            jax.config.update("jax_num_cpu_devices", count // processes)
    if cluster is None or processes == 1:
        return count
    # JAX would otherwise listen on every interface, and keep SIGTERM to itself.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(*cluster, coordinator_bind_address=cluster.coordinator)
    return count or jax.device_count()


def _checked_size(cluster: Cluster) -> int:
    coordinator, processes, process = cluster
    if coordinator is None or processes is None or process is None:
        if cluster != Cluster():
            raise ValueError("--coordinator, --processes and --process are given together")
        return 1
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"--coordinator must be HOST:PORT, not {coordinator!r}")
    if process >= processes:
        raise ValueError(f"--process counts from 0, so it must be below {processes}")
    return processes
