"""How much memory this process may use, and how much of that is left."""

import contextlib
import ctypes
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_PROCESS = Path("/proc/self")
# Less than this is taken without a look at the memory, which costs milliseconds.
_LITTLE_BYTES = 32 << 20


class NoRoom(ValueError):
    """An allocation was refused before it began, so all else is as it was."""


def host_bytes() -> float:
    """The machine's memory, or the least limit of the process's cgroup and of those above it.

    It is infinite on a system that tells neither.
    """
    limits = [math.inf]
    if os.name == "posix":
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # no limit is no file, or the word "max"
            limits.append(int(file.read_text()))
    return float(min(limits))


def spare_bytes() -> float:
    """`host_bytes`, less what this process holds once it has given back all that it has freed.

    Building and compiling free hundreds of megabytes in small blocks. glibc keeps those, but puts
    no large array in them, so they would count against the process until it ends.
    """
    held = 0
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):  # other C libraries have no such call
            ctypes.CDLL(None).malloc_trim(0)
        with contextlib.suppress(OSError):
            _, resident, in_files, *_ = map(int, (_PROCESS / "statm").read_text().split())
            held = (resident - in_files) * os.sysconf("SC_PAGE_SIZE")
    return host_bytes() - held


def has_room(needed: float) -> bool:
    """Whether the process can take so many more bytes."""
    return needed <= _LITTLE_BYTES or needed <= spare_bytes()


def require_room(needed: float, what: str, advice: str) -> None:
    """Raise `NoRoom` if so many more bytes would get the process killed."""
    if not has_room(needed):
        spare = spare_bytes()
        raise NoRoom(
            f"{what} needs {needed / 1e9:.3g} GB of memory, and only {max(spare, 0) / 1e9:.3g} GB "
            f"is left: {advice}"
        )


def _limit_files() -> Iterator[Path]:
    """Where cgroups of version 1 and 2 keep the limits that bind this process."""
    try:
        groups, mounts = (
            os.fsdecode((_PROCESS / name).read_bytes()).splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    # Version 2 has one hierarchy, which names no controllers.
    paths = {
        controller: Path(path)
        for _, controllers, path in (line.split(":", 2) for line in groups)
        for controller in controllers.split(",")
    }
    for mount in mounts:
        _, _, _, root, folder, *_, kind, _, options = mount.split(" ")
        if kind == "cgroup2":
            path, name = paths.get(""), "memory.max"
        elif kind == "cgroup" and "memory" in options.split(","):
            path, name = paths.get("memory"), "memory.limit_in_bytes"
        else:
            continue
        # A container mounts only its own part of the hierarchy.
        below = path.relative_to(root) if path and path.is_relative_to(root) else Path()
        yield from (folder / group / name for group in (below, *below.parents))
