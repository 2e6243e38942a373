"""What a command must set up before JAX does any work: its devices and its cache of programs.

JAX never replaces an entry of its cache, and only warns of one that it cannot read. So damaged ones
are removed here.
"""

import contextlib
import os
import re
import socket
import sys
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from jaxcfr.cli.output import GuardedStream
from jaxcfr.utils import cache
from jaxcfr.utils.output_files import check_writable, discard

# By default XLA aborts when a CPU device has waited 40 s for another, as it does after Ctrl-Z.
_NO_TIMEOUTS = (
    "--xla_cpu_collective_call_terminate_timeout_seconds=-1"
    " --xla_cpu_collective_call_warn_stuck_timeout_seconds=-1"
)
_DAY = 86_400  # how long the others wait at the end, while the first writes its files

_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"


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
    os.environ["XLA_FLAGS"] = f"{_NO_TIMEOUTS} {os.environ.get('XLA_FLAGS', '')}"
    own = (count or 1) // processes
    if own > max(jax.config.values["jax_num_cpu_devices"], 1):
        with contextlib.suppress(RuntimeError):  # a program that calls the command has begun
            jax.config.update("jax_num_cpu_devices", own)
    if cluster is None or processes == 1:
        return count
    # The CPU's transport prints to descriptor 1, where only the report belongs.
    sys.stdout = GuardedStream(
        os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding), "standard output"
    )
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


def _checked_size(cluster: Cluster) -> int:
    """The number of processes, if the three options agree."""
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
    """Refuse a port that is taken, since JAX can crash if it cannot listen."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), port), family=family).close()
    except OSError as error:
        raise ValueError(
            f"--coordinator must be a free port on the machine of process 0: {error.strerror}"
        ) from None


@contextlib.contextmanager
def compilation_cache() -> Iterator[None]:
    """Give JAX a cache folder for the length of a command. It must not have been imported yet."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    folder = cache.default_folder()
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or not _is_usable(folder):
        yield
        return
    limit = cache.size_limit()
    os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = "-1"  # the folder is trimmed once, at the end
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    # XLA would add files of its own on a GPU, which could be neither counted nor repaired.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")
    show = warnings.showwarning

    def repair_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if trouble := re.match(_TROUBLE, str(message)):
            _repair(folder, trouble[2], was_read=trouble[1] == "reading")
        else:
            show(message, *details, **more)

    warnings.filterwarnings("always", _TROUBLE)
    warnings.showwarning = repair_or_show
    try:
        yield
    finally:
        if "jax" in sys.modules:
            cache.trim(cache.entries(folder, cache.JAX_ENTRIES, cache.OUR_ENTRIES), limit)


def _repair(folder: Path, program: str, was_read: bool) -> None:
    """Remove a program's damaged entries. After a failed read, JAX compiles and writes anew."""
    entries = [
        x for x in cache.entries(folder, cache.JAX_ENTRIES) if x.name.startswith(f"{program}-")
    ]
    damaged = [path for path in entries if not _is_whole(path)]
    # The warning names only the program, and an entry that is whole may still not load.
    for path in damaged or (entries if was_read else []):
        discard(path)


def _is_usable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder / "trial")
    except (OSError, ValueError):
        return False
    return True


def _is_whole(path: Path) -> bool:
    """Whether an entry decompresses. Under Zstandard none does, and a repair only removes more."""
    try:
        zlib.decompress(path.read_bytes())
    except (OSError, zlib.error):
        return False
    return True
