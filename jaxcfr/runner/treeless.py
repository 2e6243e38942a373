"""A run of Monte Carlo CFR on array rules with no tree: its engine and its result.

The state is a hash table of the infosets that have been sampled. Its arrays have fixed shapes, so
when it fills, or a line of play outgrows its stack, the engine copies it into larger ones.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxcfr.compiler.array_rules import ArrayRules
from jaxcfr.compiler.decisions import Floats
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.xla import NO_LIBRARIES, PLAIN_EMITTERS, SAME_BITS, SHORT_LANES, WIDE_VECTORS
from jaxcfr.runner.engines import SolveEngine
from jaxcfr.runner.placement import Placement
from jaxcfr.runner.result import Progress
from jaxcfr.sampling.infoset_table import TableSnapshot, TreelessState, should_grow
from jaxcfr.sampling.policy import SampledPolicy, play_out, snapshot_policy
from jaxcfr.sampling.rollouts import MAX_DEPTH, Fingerprint
from jaxcfr.sampling.solver import MonteCarlo
from jaxcfr.sampling.treeless import TreelessSolver
from jaxcfr.sources import GameSource
from jaxcfr.storage.treeless_checkpoint import TreelessCheckpoint, check_game, write_treeless
from jaxcfr.utils.output_files import PathLike

_COMPILER = WIDE_VECTORS | SHORT_LANES | NO_LIBRARIES | PLAIN_EMITTERS | SAME_BITS

_play_out = jit(play_out, static_argnames="depth", compiler_options=_COMPILER)


@functools.partial(jit, donate_argnums=2, static_argnums=4, compiler_options=_COMPILER)
def _advance_until(solver: MonteCarlo, rules: ArrayRules, state: Any, goal: int, limit: int) -> Any:
    """Step until an iteration, or until the state should grow."""
    return lax.while_loop(
        lambda state: (state.iteration < goal) & ~should_grow(state, limit),
        functools.partial(solver.step, rules),
        state,
    )


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TreelessResult(Progress):
    """A run so far that built no tree, and so has no best responses to measure it by.

    If the game can be compiled after all, evaluate `policy.to_policy(game)`.

    Attributes:
        name: that of the game.
        rules: the game's array rules.
        solver: the solver that ran, with its seed.
        iterations: how many are done, those before a resume included.
        reason: why the run ended, in words; empty in a callback before the end.
        seconds: the time of this call, as `build`, `jit`, `iterate` and `evaluate`.
        device: the platform and kind of the device that ran it.
        converged: always False.
        exploitability: always None, and NaN in the `history`.
        nash_conv: likewise.
    """

    name: str
    rules: ArrayRules
    solver: MonteCarlo
    _fingerprint: Fingerprint

    exploitability = None
    nash_conv = None

    @property
    def values(self) -> Floats:
        """`[player]`: the mean payoffs in 16,384 games of `policy`."""
        means: Floats = self._payoffs.mean(axis=(1, 2))
        return means

    @property
    def standard_errors(self) -> Floats:
        """`[player]`: the standard errors of `values`."""
        batches = self._payoffs.mean(axis=2)  # the games of one batch are not independent
        errors: Floats = batches.std(axis=1, ddof=1) / math.sqrt(batches.shape[1])
        return errors

    @property
    def infosets(self) -> int:
        """How many infosets the table holds."""
        return int(self._state.index.size) - 1

    @property
    def nodes_touched(self) -> int:
        """How many nodes all the traversals have visited."""
        return round(float(self._state.extras["touched"]))

    @property
    def note(self) -> str:
        """What the figures do not promise, and any limit that the run has met."""
        notes = ["no tree was built, so the values are sampled and exploitability is unknown"]
        if self.infosets + 1 >= TreelessSolver(self.solver).max_rows(self._state):
            notes.append("the table is full, and other infosets play uniformly: see max_infosets")
        if self._state.extras["cut"] and self._state.depth == MAX_DEPTH:
            notes.append(f"lines of over {MAX_DEPTH:,} moves were ended with evaluate(state)")
        return "; ".join(notes)

    @functools.cached_property
    def policy(self) -> SampledPolicy:
        """The average policy."""
        return snapshot_policy(self.rules, TableSnapshot.of(self._state), current=False)

    @functools.cached_property
    def current_policy(self) -> SampledPolicy:
        """The policy that the next iteration would play."""
        return snapshot_policy(self.rules, TableSnapshot.of(self._state), current=True)

    def save(self, path: PathLike) -> None:
        write_treeless(path, self.to_checkpoint())

    def to_checkpoint(self) -> TreelessCheckpoint:
        """What `save` writes, in memory."""
        table = TableSnapshot.of(self._state)
        run = self._record(table.rows.reach.dtype, table.extras)
        return TreelessCheckpoint(
            **vars(run), table=table, game=self.name, fingerprint=self._fingerprint
        )

    @property
    def _state(self) -> TreelessState:
        state: TreelessState = self._handle.whole
        return state

    @functools.cached_property
    def _payoffs(self) -> Floats:
        """`[player, batch, game]`: the payoffs of games in which everyone plays `policy`."""
        with jax.enable_x64(True):
            return np.array(_play_out(self.policy, self._state.depth))

    def __repr__(self) -> str:
        return self._describe(self.name, f"infosets={self.infosets}")


class TreelessEngine(SolveEngine[TreelessResult]):
    """The engine for array rules with no tree. Each new size of its table takes a compilation."""

    def __init__(
        self, source: GameSource, solver: Any, dtype: str, saved: TreelessCheckpoint | None
    ) -> None:
        super().__init__(solver, dtype, saved, Placement())
        self._source, self._treeless = source, TreelessSolver(solver)
        self._advance = self._advance_growing
        with self.timed("jit"):
            table, self._fingerprint = self._treeless.first_table(source.rules, source.name, dtype)
            if saved is not None:
                then = saved.game, saved.fingerprint
                check_game("the result", *then, source.name, self._fingerprint)
                table = saved.table.cast_like(table)
            self._limit = self._treeless.max_rows(table)
            self._arguments = self._put_solver(solver), self.placement.put(source.rules)
            self._state = self._compiled_for(table)

    def check(self) -> TreelessResult:
        self._require_finite(self._state.extras["finite"])
        name, rules, _ = self._source
        own = {"name": name, "rules": rules, "_fingerprint": self._fingerprint}
        return self._result(TreelessResult, math.nan, math.nan, **own)

    def _compiled_for(self, table: TableSnapshot) -> Any:
        """The table as a state on the device. A call of no iterations compiles its program."""
        state = self._treeless.restore(table)
        return jax.block_until_ready(_advance_until(*self._arguments, state, 0, self._limit))

    def _advance_growing(self, solver: MonteCarlo, rules: Any, state: Any, count: int) -> Any:
        goal, limit = self.iteration + count, self._limit
        while int((state := _advance_until(solver, rules, state, goal, limit)).iteration) < goal:
            with self.timed("jit"):
                # The old state is let go first, so that the two never share the device's memory.
                table, state = TableSnapshot.of(state).grown(limit), None
                state = self._compiled_for(table)
        return state
