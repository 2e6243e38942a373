"""Run the engine's CFR on a `BetTree`, with the sums kept by node so that they outlive a layout."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.betting.room import Outgrown, Placed, Room
from jaxcfr.betting.stakes import Stakes
from jaxcfr.betting.trees import BetTree
from jaxcfr.compiling.decisions import Floats
from jaxcfr.jitting import jit
from jaxcfr.kernels.options import ONE_CORE, PLAIN_EMITTERS, SAME_BITS
from jaxcfr.kernels.payoff import Payoff
from jaxcfr.kernels.stages import Seat, Stage
from jaxcfr.kernels.sums import Data
from jaxcfr.kernels.treeplex import down
from jaxcfr.solvers.rules import Feedback, Rule
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.state import Learner
from jaxcfr.solvers.sweeps import Clock, sweep

_SPARE = 2.5
_SMALL_TREE = 5_000  # nodes


class Sums(NamedTuple):
    """One player's sums over iterations, each `[move, hand]`. Other players' moves hold zeros."""

    regrets: Any
    values: Any  # of the strategy, at the infoset where the move is made
    average: Any  # the player's own reach. Row 0, the root, counts the iterations.

    @classmethod
    def zeros(cls, tree: BetTree, stakes: Stakes) -> list["Sums"]:
        return [cls(*np.zeros((3, len(tree), hands))) for hands in stakes.matrices.shape[1:]]


class Entry(NamedTuple):
    """How one player comes to a part of a game, each `[move, hand]`."""

    reach: Floats  # the probability of arriving at the part that holds the move
    bonus: Floats  # what the move wins whatever the other player does


class _Remembering(Rule):
    """Regret matching that also sums each infoset's value, which a new action is compared with."""

    def update(self, state: Any, feedback: Feedback) -> tuple[jax.Array, Any]:
        regrets = state[0] + feedback.regrets
        return regrets, (regrets, state[1] + feedback.expected)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Entered:
    """A payoff operator with both players' `Entry` applied."""

    payoff: Payoff
    reach: Data  # [other's slot, hand]
    bonus: Data  # [slot, hand]

    def __call__(self, others: Sequence[jax.Array], board: None, dtype: Any) -> jax.Array:
        return self.payoff([others[0] * self.reach], board, dtype) + self.bonus


class Rooms:
    """The shapes that CFR has been compiled for. A game and its recovery games share them."""

    def __init__(self) -> None:
        self.compiled: list[Room] = []
        self.jit_seconds = 0.0

    def load(self, tree: BetTree, stakes: Stakes, entry: Sequence[Entry] = ()) -> "Loaded":
        """Put a tree on the device, in the first room that it fits or else in a new one."""
        for room in self.compiled:
            with contextlib.suppress(Outgrown):
                return Loaded(tree, room.lay_out(tree, stakes), entry)
        # In a small room an iteration's time is mostly fixed, so there spare room is nearly free.
        self.compiled.append(Room(max(_SPARE, _SMALL_TREE / len(tree))))
        loaded = Loaded(tree, self.compiled[-1].lay_out(tree, stakes), entry)
        start = time.perf_counter()
        loaded.run(Sums.zeros(tree, stakes), 0)
        self.jit_seconds += time.perf_counter() - start
        return loaded


class Loaded:
    """A tree on the device."""

    def __init__(self, tree: BetTree, placed: list[Placed], entry: Sequence[Entry]) -> None:
        self._tree, self._placed, seats = tree, placed, []
        for player, (seat, _) in enumerate(placed):
            other = placed[1 - player].seat
            reach: Floats = np.ones(other.sequence.shape + other.treeplex.hands)
            bonus: Floats = np.zeros(seat.sequence.shape + seat.treeplex.hands)
            if entry:
                reach = entry[1 - player].reach[other.sequence]
                bonus = entry[player].bonus[seat.sequence]
            seats.append(dataclasses.replace(seat, payoff=_Entered(seat.payoff, reach, bonus)))
        with jax.enable_x64(True):
            self.seats = jax.device_put(tuple(seats))

    def run(self, sums: Sequence[Sums], count: int) -> list[Sums]:
        """The sums after more iterations of CFR with alternating updates."""
        # Padding reads the root's row. Its regrets are 0, and nothing reads its average back.
        pairs = zip(self._placed, sums, strict=True)
        by_slot = [np.stack(own).take(seat.sequence, axis=1) for (seat, _), own in pairs]
        with jax.enable_x64(True):
            by_slot = jax.device_get(_iterate(self.seats, by_slot, count))
        after = []
        for player, ((_, slot), arrays) in enumerate(zip(self._placed, by_slot, strict=True)):
            by_node = arrays.take(slot, axis=1) * (self._tree.mover == player)[:, None]
            by_node[:, 0] = arrays[:, 0]
            after.append(Sums(*by_node))
        return after


def iterate(seats: tuple[Seat, ...], sums: list[jax.Array], count: Any) -> list[jax.Array]:
    """Advance each player's `Sums`, stacked and by slot."""
    follow = functools.partial(Solver(_Remembering()).follow, Clock(jnp.ones(()), decay=1))

    def resume(seat: Seat, stacked: jax.Array) -> Learner:
        treeplex, (regrets, values, average) = seat.treeplex, stacked
        regrets = treeplex.split(regrets)
        memory = tuple(zip(regrets, (block[:, 0] for block in treeplex.split(values)), strict=True))
        strategy = treeplex.normalise(regrets)
        return Learner(
            memory, strategy, down(treeplex, strategy, jnp.ones_like(average[:1])), average
        )

    def step(_: Any, learners: Any) -> Any:
        for player in (0, 1):
            _, learners = sweep([Stage(seats)], [player], learners, follow)
        return learners

    def stacked(seat: Seat, learner: Learner) -> jax.Array:
        regrets = tuple(block for block, _ in learner.memory)
        values = tuple(jnp.broadcast_to(v[:, None], r.shape) for r, v in learner.memory)
        joined = (seat.treeplex.join(blocks, learner.average.dtype) for blocks in (regrets, values))
        return jnp.stack([*joined, learner.average])

    (learners,) = jax.lax.fori_loop(0, count, step, (tuple(map(resume, seats, sums)),))
    return list(map(stacked, seats, learners))


_iterate = jit(iterate, compiler_options=ONE_CORE | PLAIN_EMITTERS | SAME_BITS)
