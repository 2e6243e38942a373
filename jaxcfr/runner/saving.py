"""Losing no work: a run's checkpoint file, and the exceptions that carry its result.

The file is tested before the work begins. A save that fails later never ends the run, which goes on
and saves to a spare file. Whatever does end it early, the exception holds the work so far.
"""

from __future__ import annotations

import contextlib
import contextvars
import logging
import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from jaxcfr.runner.processes import ProcessGroup
from jaxcfr.runner.result import Progress, Result
from jaxcfr.utils.display import printable
from jaxcfr.utils.memory import spare_bytes
from jaxcfr.utils.output_files import (
    OutputError,
    PathLike,
    Saver,
    check_outputs,
    is_same_file,
    keep_previous,
    previous_of,
)

if TYPE_CHECKING:
    from jaxcfr.runner.sweep_table import Sweep
    from jaxcfr.runner.treeless import TreelessResult

# A failed save is logged and not warned of, since a filter could turn a warning into an error.
_LOG = logging.getLogger("jaxcfr")

_ENDS_WHOLE = contextvars.ContextVar("ends_whole", default=True)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `solve` or `sweep`.

    Attributes:
        result: the work so far: a `Result`, a `TreelessResult` or a `Sweep`.
        failure: why the checkpoint could not be written, or None.
    """

    result: Result | TreelessResult | Sweep

    def __init__(self, result: Progress | Sweep, failure: OutputError | None = None) -> None:
        super().__init__(f"stopped at iteration {result.iterations:,}")
        self.failure = failure
        attach_result(self, result, failure)


def attach_result(error: BaseException, result: object, failure: OutputError | None = None) -> None:
    """Make the work so far the `result` of the exception that ends it."""
    vars(error)["result"] = result
    error.add_note(
        "the work so far is this exception's .result (at a prompt: sys.last_value.result)"
    )
    if failure:
        error.add_note(str(failure))


@contextlib.contextmanager
def ending_in_parts() -> Iterator[None]:
    """Leave the results of `solve` spread over their processes, even where each has the room."""
    token = _ENDS_WHOLE.set(False)
    try:
        yield
    finally:
        _ENDS_WHOLE.reset(token)


def checkpoint_files(
    name: str, path: PathLike | None, resume: object = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """For `check_outputs`, the files that a checkpoint writes and the one that it must spare."""
    outputs = {name: path, f"the .previous copy of {name}": previous_of(path, resume)}
    goes_on = path is not None and is_same_file(path, resume)
    return outputs, {"the checkpoint": None if goes_on else resume}


class Saving:
    """When and where a run saves. With no path, it saves nothing.

    The first process writes the file, and every process learns whether that worked.

    Attributes:
        failure: that of the latest save, or None.
    """

    def __init__(
        self,
        processes: ProcessGroup,
        path: PathLike | None,
        every: float | None,
        resume: object,
        inputs: dict[str, Any],
    ) -> None:
        """Refuse a path that cannot be written, or that is among the `inputs`."""
        self.failure: OutputError | None = None
        self._processes, self._path, self._resume = processes, path, resume
        self._every = math.inf if every is None else every
        self._next_save, self._is_due, self._last_warning = math.inf, False, ""
        own = path if processes.is_leader else None
        self._saver = None if own is None else Saver(own)
        outputs, resumed = checkpoint_files("checkpoint=", own, resume)
        processes.call("the check of the file", lambda: check_outputs(outputs, inputs | resumed))

    def begin(self) -> None:
        """Copy any file that the first save would replace, and start the clock."""

        def copy() -> None:
            if self._saver:
                keep_previous(self._saver.path, self._resume)

        self._processes.call("the .previous copy", copy)
        self._next_save = time.monotonic() + self._every

    def is_due(self) -> bool:
        """Whether it is time to save by any process's clock."""
        if self._path is not None:
            self._is_due = bool(self._processes.most(time.monotonic() >= self._next_save))
        return self._is_due

    def save_if_due(self, result: Progress) -> None:
        """Save in mid-run if `is_due` has said so. A failure is logged, unless it is a repeat."""
        if not self._is_due:
            return
        self._write(result)
        # The failure's traceback holds the result, and the engine could then not work in place.
        warning, self.failure = printable(str(self.failure or "")), None
        if warning and warning != self._last_warning and self._processes.is_leader:
            _LOG.warning("%s; the run goes on", warning)
        self._last_warning, self._next_save = warning, time.monotonic() + self._every

    def save(self, result: Progress) -> None:
        """Save the result that ends the run, and put any error in `failure`.

        A state that is spread over processes is then joined in each, so that any one can read it
        alone. That is done only if each has room for it and for its policy, which is as large.
        """
        self._write(result)
        if (handle := result._handle).is_spread:
            may_join = _ENDS_WHOLE.get() and 2 * handle.whole_bytes <= spare_bytes()
            if not self._processes.most(not may_join):
                _ = handle.whole

    def _write(self, result: Progress) -> None:
        if self._path is None:
            return
        with result._reading():
            self.failure = self._saver.save(result.save) if self._saver else None
        if self._processes.most(self.failure is not None) and not self._processes.is_leader:
            self.failure = OutputError(f"cannot write {self._path}: see the first process's error")
