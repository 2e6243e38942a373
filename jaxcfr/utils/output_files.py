"""Writes that replace a file whole or not at all, spare the inputs, and lose no finished work.

Before any work, `check_outputs` refuses a path that cannot be written or that is an input. A write
then goes through `replacing`, which fills a temporary file and renames it. If that fails after the
work is done, `Saver` writes to a spare file elsewhere, and the `OutputError` says where.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from jaxcfr.runner.result import Result
    from jaxcfr.runner.treeless import TreelessResult

PathLike: TypeAlias = str | os.PathLike[str]
Writer: TypeAlias = Callable[[PathLike], Any]  # writes a file at the path that it is given

PICTURES = ("png", "svg", "pdf")

# Windows replaces no file that is open, and a virus scanner opens each new one for a moment.
_PAUSES = 0.01, 0.05, 0.25
# A file that cannot take its place is kept beside it, with this added to its name. It is fixed for
# the process, so that repeated saves leave one such file and not many.
_MARK = secrets.token_hex(4)


class OutputError(OSError):
    """A file could not be written. The message names it, and any place that was used instead.

    Attributes:
        kept: the file that holds the contents instead, or None.
        result: the finished work, if `solve` raised this.
    """

    kept: Path | None = None
    result: Result | TreelessResult | None = None


def output_error(path: object, error: Exception) -> OutputError:
    """Any failure to write to this path, as an error that names it."""
    if isinstance(error, OutputError):
        return error
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    start = f"cannot write {path}: "
    failure = OutputError(start + cause.removeprefix(start))
    failure.errno, failure.__cause__ = getattr(error, "errno", None), error
    return failure


def _note_kept(failure: OutputError, kept: Path) -> None:
    failure.kept, failure.args = kept, (f"{failure}; saved as {kept} instead",)


def check_writable(path: PathLike) -> Path:
    """The real path of a file to write, after a trial write in its folder."""
    with _refusing(path):
        real = _destination(path)
        trial = _partial(real)
        try:
            trial.write_bytes(b"\0")
        finally:
            discard(trial)
    return real


def check_format(path: PathLike, formats: Sequence[str], verb: str) -> str:
    """The format that a file to write has by its suffix, after `check_writable`."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in formats:
        *others, last = (f".{name}" for name in formats)
        endings = f"{', '.join(others)} or {last}" if others else last
        raise ValueError(f"cannot {verb} to {path}: the name must end in {endings}")
    check_writable(path)
    return kind


def check_outputs(outputs: Mapping[str, PathLike | None], inputs: Mapping[str, object]) -> None:
    """Refuse an output that cannot be written, or that is an input or another output.

    Args:
        outputs, inputs: paths by what a message should call them. None stands for no file, as does
            an input that is no path.
    """
    taken = dict(inputs)
    for name, path in outputs.items():
        if path is None:
            continue
        for other, other_path in taken.items():
            if is_same_file(path, other_path):
                raise ValueError(f"{name} would overwrite {other} {other_path}: use another name")
        check_writable(path)
        taken[name] = path


def is_same_file(path: PathLike, other: object) -> bool:
    """Whether the other is a path to the same file, which need not exist yet."""
    if not isinstance(other, str | os.PathLike):
        return False
    try:
        return _real(path).samefile(_real(other))
    except OSError:
        return _real(path) == _real(other)


def previous_of(path: PathLike | None, resume: object = None) -> Path | None:
    """Where the file at `path` is to be kept: nowhere if there is none, or its run is resumed."""
    if path is None or not os.path.isfile(_real(path)):  # noqa: PTH113
        return None
    return None if is_same_file(path, resume) else Path(f"{_real(path)}.previous")


def keep_previous(path: PathLike, resume: object = None) -> None:
    """Copy a file that is about to be replaced to `previous_of` it."""
    if previous := previous_of(path, resume):
        with replacing(previous, "xb") as copy, _real(path).open("rb") as old:
            shutil.copyfileobj(old, copy)


@contextlib.contextmanager
def replacing(path: PathLike, mode: str, **options: Any) -> Iterator[IO[Any]]:
    """Open a new file that takes the place of `path` once it is complete and on the disk.

    Raises:
        OutputError: if the write fails. A complete file that cannot take that place is kept.
    """
    with _refusing(path):
        real = _destination(path)
    partial = _partial(real)
    try:
        with partial.open(mode, **options) as file:
            with contextlib.suppress(OSError):  # there is no old file, or the disk has no modes
                shutil.copymode(real, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
    except BaseException as error:
        discard(partial)
        if isinstance(error, OSError):
            raise output_error(path, error) from error
        raise
    try:
        _rename(partial, real)
    except OSError as error:
        failure = output_error(path, error)
        with contextlib.suppress(OSError):
            partial = partial.replace(real.with_stem(f"{real.stem}-{_MARK}"))
        if partial.exists():
            _note_kept(failure, partial)
        raise failure from error


class Saver:
    """Saves work to its path, as often as asked, or to one spare file while that fails."""

    def __init__(self, path: PathLike) -> None:
        self.path, self._spare_name = path, spare_name(Path(path).suffix)
        self._spare: Path | None = None

    def save(self, write: Writer) -> OutputError | None:
        """Call `write(path)`, and return its failure, if any."""
        failure = attempt(write, self.path)
        if failure and not failure.kept:
            if not (spare := rescue(write, self._spare_name)):
                return failure
            _note_kept(failure, spare)
        older, self._spare = self._spare, failure.kept if failure else None
        if older and older != self._spare:
            discard(older)
        return failure


def attempt(write: Writer, path: PathLike) -> OutputError | None:
    """Call `write(path)`, and return any failure in place of raising it."""
    try:
        write(path)
    except Exception as error:
        return output_error(path, error)
    return None


def spare_name(suffix: str) -> str:
    """A name that no other file has."""
    return f"jaxcfr-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}{suffix[:8]}"


def rescue(write: Writer, name: str) -> Path | None:
    """Save work in the user's state folder, or else the current or the temporary one."""
    import platformdirs  # which a run that saves nothing does without

    for folder in (platformdirs.user_state_path("jaxcfr"), Path(), None):
        with contextlib.suppress(Exception):
            path = Path(folder or tempfile.gettempdir(), name).absolute()
            path.parent.mkdir(parents=True, exist_ok=True)
            write(path)
            return path
    return None


def discard(path: Path) -> None:
    """Remove a file if that can be done."""
    with contextlib.suppress(OSError):
        path.unlink()


def _real(path: PathLike) -> Path:
    # Unlike those of `Path`, these functions accept a loop of links and an unknown user.
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


def _destination(path: PathLike) -> Path:
    """The real path of a file to write. An `OSError` says why it cannot be replaced."""
    real = _real(path)
    if not real.parent.is_dir():
        raise OSError(f"the folder {real.parent} does not exist")
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISREG(real.stat().st_mode):
            raise OSError("it exists and is not a regular file")
        if not os.access(real, os.W_OK):  # a rename would ignore this
            raise OSError("the file is read-only")
    return real


@contextlib.contextmanager
def _refusing(path: PathLike) -> Iterator[None]:
    """Turn an `OSError` into a `ValueError`: before the work, a bad path is bad input."""
    try:
        yield
    except OSError as error:
        raise ValueError(str(output_error(path, error))) from None


def _partial(real: Path) -> Path:
    """A new name in the same folder, from which a rename to the real one is atomic."""
    return real.with_name(f".jaxcfr-{secrets.token_hex(4)}.partial")


def _rename(partial: Path, real: Path) -> None:
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            partial.replace(real)
            return
        time.sleep(pause)
    partial.replace(real)
