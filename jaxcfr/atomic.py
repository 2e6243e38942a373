"""Writes that replace a file whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

PICTURES = ("png", "svg", "pdf")


def check_writable(path: PathLike) -> Path:
    """The real path of a file to write, after checks that can be made before the work is done."""
    real = Path(path).expanduser().resolve()
    if real.exists() and not real.is_file():
        raise ValueError(f"cannot write {path}: it exists and is not a regular file")
    if not real.parent.is_dir():
        raise ValueError(f"cannot write {path}: the folder {real.parent} does not exist")
    if not os.access(real.parent, os.W_OK) or (real.exists() and not os.access(real, os.W_OK)):
        raise ValueError(f"cannot write {path}: permission denied")
    return real


def check_format(path: PathLike, formats: Sequence[str], verb: str) -> str:
    """The format that a file to write has by its suffix, after `check_writable`."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in formats:
        *others, last = (f".{name}" for name in formats)
        raise ValueError(
            f"cannot {verb} to {path}: the name must end in {', '.join(others)} or {last}"
        )
    check_writable(path)
    return kind


def keep_previous(path: PathLike, unless: PathLike | None) -> None:
    """Copy a file that is about to be replaced to `path.previous`, unless it is the other file."""
    real = check_writable(path)
    if real.exists() and (unless is None or Path(unless).expanduser().resolve() != real):
        with real.open("rb") as old, replacing(f"{real}.previous", "xb") as copy:
            shutil.copyfileobj(old, copy)


@contextlib.contextmanager
def replacing(path: PathLike, mode: str, **options: Any) -> Iterator[IO[Any]]:
    """Open a new file that takes the place of `path` once it is complete and on the disk."""
    real = check_writable(path)
    partial = real.with_name(f".jaxcfr-{secrets.token_hex(4)}.partial")
    try:
        with partial.open(mode, **options) as file:
            if real.exists():
                shutil.copymode(real, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(real)
    finally:
        partial.unlink(missing_ok=True)
