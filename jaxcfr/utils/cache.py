"""The folder of compiled programs, and its limits.

It holds JAX's own entries, which the command line turns on, and the library's. JAX's size limit
needs `filelock`, takes a lock for each read, and lists the folder for each write, so the folder is
trimmed here.
"""

import contextlib
import os
from pathlib import Path

from jaxcfr.utils.output_files import discard

JAX_ENTRIES, OUR_ENTRIES = "*-cache", "*.jaxcfr"
MOST_BYTES = 512 << 20
_MOST_ENTRIES = 2_000  # which keeps a listing quick


def default_folder() -> Path:
    """Where programs are kept, unless the user has given JAX a folder."""
    import platformdirs  # a run with the cache turned off does without it

    return platformdirs.user_cache_path("jaxcfr") / "compiled"


def size_limit() -> float:
    """The most bytes to keep, from JAX's variable."""
    text = os.environ.get("JAX_COMPILATION_CACHE_MAX_SIZE", str(MOST_BYTES))
    if not (text.isdecimal() or text == "-1"):
        raise ValueError(f"JAX_COMPILATION_CACHE_MAX_SIZE must be bytes or -1, not {text!r}")
    return float("inf" if text == "-1" else text)


def entries(folder: Path, *patterns: str) -> list[Path]:
    """The files that match any of the patterns, or none if the folder cannot be listed."""
    with contextlib.suppress(OSError):
        return [path for pattern in patterns for path in folder.glob(pattern)]
    return []


def trim(paths: list[Path], limit: float) -> None:
    """Remove the entries that were used longest ago, until the rest fit the limits."""
    found = []
    for path in paths:
        with contextlib.suppress(OSError):  # another process may have removed it
            status = path.stat()
            found.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    count = total = 0
    for _, size, path in sorted(found, reverse=True):
        if count < _MOST_ENTRIES and total + size <= limit:
            count, total = count + 1, total + size
        else:
            discard(path)
