"""Set JAX's devices up, which is possible only before it does any work."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from jaxcfr.cli.terminal import Guarded

# By default XLA aborts when a CPU device has waited 40 s for another, as it does after Ctrl-Z.
_PATIENCE = (
    "--xla_cpu_collective_call_terminate_timeout_seconds=-1"
    " --xla_cpu_collective_call_warn_stuck_timeout_seconds=-1"
)
# Each device repeats the first street, which is as much work as a river or two.
_MOST_CORES = 8
_DAY = 86_400  # how long the others wait at the end, while the first writes its files


class Cluster(NamedTuple):
    """This process's place among several that run the same command."""

    coordinator: str | None = None
    processes: int | None = None
    process: int | None = None


def start_devices(count: int | None, cluster: Cluster | None = None) -> int | None:
    """Join any other processes and make the CPU devices. Gives the `devices` argument to use."""
    import jax
    from jax.experimental import multihost_utils

    processes = 1 if cluster is None else _checked_size(cluster)
    if count is not None and count % processes:
        raise ValueError(f"--devices is the total, so {count} must divide among {processes}")
    os.environ["XLA_FLAGS"] = f"{_PATIENCE} {os.environ.get('XLA_FLAGS', '')}"
    own = usable_cores() if count is None and processes == 1 else (count or 1) // processes
    if own > max(jax.config.values["jax_num_cpu_devices"], 1):
        with contextlib.suppress(RuntimeError):  # a program that calls the command has begun
            jax.config.update("jax_num_cpu_devices", own)
    if cluster is None or processes == 1:
        return count
    # The CPU's transport prints to descriptor 1, where only the report belongs.
    sys.stdout = Guarded(os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding), "standard output")
    os.dup2(2, 1)
    # JAX would otherwise listen on every interface, and keep SIGTERM to itself.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        *cluster,
        cluster_detection_method="deactivate",  # Slurm and Open MPI would get one GPU a process
        coordinator_bind_address=cluster.coordinator,
        shutdown_timeout_seconds=_DAY,
    )
    # CPUs give up on their first exchange after 30 s, so it comes before any game is built.
    multihost_utils.sync_global_devices("start")
    return count or jax.device_count()


def fail(status: int) -> NoReturn:
    """Exit. One of several processes must not wait for the others, which are waiting for it."""
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        os._exit(status)
    sys.exit(status)


@contextlib.contextmanager
def failing_on_ctrl_c() -> Iterator[None]:
    """Until a run has begun, the other processes cannot be told to stop."""
    try:
        yield
    except KeyboardInterrupt:
        fail(130)


def usable_cores() -> int:
    """How many CPU devices share the boards of a turn or flop, unless the user says."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, _MOST_CORES)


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
    if process == 0 and processes > 1:
        _check_free(host, int(port))
    return processes


def _check_free(host: str, port: int) -> None:
    """JAX can crash if it cannot listen."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), port), family=family).close()
    except OSError as error:
        raise ValueError(
            f"--coordinator must be a free port on the machine of process 0: {error.strerror}"
        ) from None
