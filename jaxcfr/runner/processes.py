"""The processes that share a run under `jax.distributed`, and what they must agree on.

Every process runs the same Python and makes the same compiled calls, which exchange numbers. If one
left the loop alone, the others would hang. So they compare their inputs before they start, and
agree on each decision that follows from a clock, a callback or a signal. For a process that is
alone, all of this costs nothing.
"""

import contextlib
import functools
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from jaxcfr.game import Game
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.devices import AXIS, COPIED, SPLIT, place_parts, sharded
from jaxcfr.solvers.solver import Solver
from jaxcfr.storage.checkpoint import Checkpoint
from jaxcfr.storage.run_record import continuing, describe
from jaxcfr.utils.pieces import in_pieces
from jaxcfr.utils.signals import interrupting_once, signals_held

_FAILED = 2  # a function's answer, beside False and True


class OtherFailed(RuntimeError):
    """The run ends here because it has ended in another process."""


class ProcessGroup:
    """The processes whose devices are in a mesh. All must call the same methods in the same order.

    Attributes:
        mesh: the devices, or None for the default one.
        is_alone: whether this is the only process.
        is_leader: whether this is the one that writes files.
    """

    def __init__(self, mesh: Mesh | None) -> None:
        self.mesh = mesh
        self.is_alone = mesh is None or not mesh.is_multi_process
        self.is_leader = self.is_alone or jax.process_index() == 0
        self._pending: list[int] = []
        # CPUs give up on their first exchange after 30 s, so it precedes any long work.
        self.check_same({"devices": mesh and [device.id for device in mesh.devices.flat]})

    def wait(self) -> None:
        """Go on once every process has come this far."""
        self.most(0)

    def most(self, number: float) -> float:
        """The largest of the processes' numbers. It waits for them all."""
        return number if self.is_alone else float(from_each(number).max())

    def call(self, name: str, function: Callable[[], Any]) -> bool:
        """Whether the function returns True in any process. If it raises in one, all raise."""
        try:
            answer = function()
        except (Exception, SystemExit):
            self.most(_FAILED)
            raise
        verdict = self.most(isinstance(answer, bool | np.bool_) and bool(answer))
        if verdict == _FAILED:
            raise OtherFailed(f"{name} failed in another process: see its output")
        return bool(verdict)

    def check_same(self, facts: dict[str, Any]) -> None:
        """Refuse a run whose processes differ, since it would hang or mix their answers."""
        if self.is_alone:
            return
        sums = from_each([zlib.crc32(repr(fact).encode()) for fact in facts.values()])
        if names := [name for name, x in zip(facts, sums.T, strict=True) if np.ptp(x)]:
            raise ValueError(f"the processes must make one run, but differ in {', '.join(names)}")

    @contextlib.contextmanager
    def in_step(self) -> Iterator[None]:
        """Note Ctrl-C for `answer_signals`, so that all processes stop at the same iteration.

        A process that is alone need not wait for that, and is interrupted at once.
        """
        with (interrupting_once if self.is_alone else signals_held)() as self._pending:
            try:
                yield
            finally:
                self._pending.clear()  # the run has ended anyway

    def answer_signals(self) -> None:
        """Raise `KeyboardInterrupt` in every process if any has had a signal."""
        if self.most(len(self._pending)):
            raise KeyboardInterrupt


def from_each(numbers: Any) -> Any:
    """`[process, ...]`: every process's numbers. It waits for them all."""
    with _exchanging(), jax.enable_x64(True):
        return multihost_utils.process_allgather(np.asarray(numbers, float))


def merged(array: Any, mesh: Mesh) -> Any:
    """Join the processes' arrays, bit for bit. Where they differ, all but one must be 0."""
    data = np.ravel(array).view(np.uint8)
    # Each length is another program, so the lengths are powers of 2.
    words = np.zeros(1 << max(len(data) - 1, 4095).bit_length(), np.uint8)
    words[: len(data)] = data
    each, largest = _merger(mesh)
    with _exchanging():
        parts = place_parts(lambda _: words.view(np.uint32), each, lambda _: SPLIT)
        found = np.asarray(largest(parts).addressable_data(0))
    return found.view(np.uint8)[: len(data)].view(array.dtype).reshape(array.shape)


@functools.cache
def _merger(mesh: Mesh) -> tuple[Mesh, Any]:
    """A mesh with one device of each process, and a program that takes their arrays' maximum."""
    devices = {device.process_index: device for device in mesh.devices.flat}
    each = Mesh(np.array(list(devices.values())), (AXIS,))
    return each, jit(sharded(lambda x: lax.pmax(x, AXIS), each, SPLIT, COPIED))


@contextlib.contextmanager
def _exchanging() -> Iterator[None]:
    """Report the failure of an exchange as what it nearly always means."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise ConnectionError("another process has ended or is late: see its output") from error


def check_same_run(
    processes: ProcessGroup, game: Game, solver: Solver, dtype: str, saved: Checkpoint | None
) -> None:
    """Refuse a run unless every process has the same bits to start from, and the same step."""
    if processes.is_alone:
        return
    facts = {
        "game": game_checksum(game),
        "buckets": game.buckets and (game.buckets.name, game.buckets.counts),
        "algorithm": describe(solver),
        "dtype": dtype,
        "starting point": saved and _saved_checksum(saved),
    }
    processes.check_same(facts)
    check_same_step(processes, game, solver, dtype)


def check_same_step(processes: ProcessGroup, game: Game, solver: Solver, dtype: str) -> None:
    """Compare what a method adds to the game, and the code of a user's rule or schedule."""
    if processes.is_alone:
        return
    game, text = solver.prepare(game).arrays, ""
    try:
        continuing(describe(solver), None)
    except ValueError:  # it has code of the user's, which only the lowered step shows
        with jax.enable_x64(True):
            state = jax.eval_shape(lambda game: solver.init(game, dtype), game)
            step = jax.jit(lambda game, state: solver.step(game, state))
            text = step.lower(game, state).as_text()
    added = jax.tree.leaves((game.reach, game.bounds, game.history_rules))
    processes.check_same({"game": _checksum(added), "rule or schedule": text})


def game_checksum(game: Game) -> tuple[str, int]:
    """A checksum that changes with any name, and any bit of a payoff, a lock or a bucket."""
    return game.outline.names_digest, _checksum(jax.tree.leaves((game.stages, game.numberings)))


def _saved_checksum(saved: Checkpoint) -> tuple[int, int]:
    """A checksum of all that a checkpoint holds but the seconds."""
    run = saved.iterations, saved.history[:, :3], *jax.tree.leaves(saved.extras)
    arrays = jax.tree.leaves([player_state[:3] for player_state in saved.player_states])
    with saved.reading():
        return _checksum(run), _checksum(piece for x in arrays for piece in in_pieces(x))


def _checksum(arrays: Iterable[Any]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(np.ravel(array).view(np.uint8).data, total)
    return total
