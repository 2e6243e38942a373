"""Make pruning pay: run the iterations between its reviews on a smaller copy of the game.

In the pure solver, pruning only masks actions, so an iteration costs as much as ever. But the
pruned set is fixed from one review to the next. For that stretch, the host gathers what is left of
the game and the state into shorter arrays, runs those, and scatters the state back.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

from jaxcfr.compiler.decisions import Ints
from jaxcfr.game import Game
from jaxcfr.kernels.compilation import lower
from jaxcfr.kernels.operators import SparseOperator
from jaxcfr.solvers.prune_compaction import Compaction
from jaxcfr.solvers.pruning import Pruning
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.state import SolverState, with_plans

# A run compacts once it has touched as many nodes as it could in the time of one compilation.
COMPILE_NODES = 2e9
_SPARE = 1.25  # arrays are this much longer than is needed, so that they serve for many reviews
_LEAST = 32  # shorter arrays would be fused, and so rounded, differently
# Each new size is a compilation, so sizes shrink only once the run has doubled and this would do.
_SHRINK = 0.75


def can_compact(solver: Solver, game: Game) -> bool:
    """Whether the solver asks for compaction, and the game's operators allow it."""
    operators = (own.operator for own in game.stages[0].players)
    return solver.traits.compacts and all(isinstance(x, SparseOperator) for x in operators)


class CompactedAdvance:
    """Stands in for the compiled `advance` of a pruning solver.

    Which iterations are compacted depends on the state alone, so a resumed run keeps its bits.
    """

    def __init__(
        self,
        advance: Callable[..., SolverState],
        host_game: Game,
        options: dict[str, Any],
        timed: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        self.advance, self.host_game, self.options, self.timed = advance, host_game, options, timed
        self.program: Any = None
        self.sizes: Ints = np.zeros((), int)
        self.sized_at, self.review = 0, -1

    def __call__(self, solver: Pruning, game: Game, state: SolverState, count: int) -> SolverState:
        goal = int(state.iteration) + count
        while (now := int(state.iteration)) < goal:
            extras = jax.device_get(state.extras)
            start = math.ceil(COMPILE_NODES / max(extras["full"], 1))
            if now < start or extras["credit"] < 0:
                end = start if now < start else int(extras["due"])
                state = self.advance(solver, game, state, min(goal, end) - now)
                continue
            state = with_plans(game, self._run_compacted(solver, state, goal - now))
            if int(state.iteration) < goal:
                state = self.advance(solver, game, state, 1)
        return state

    def _run_compacted(self, solver: Pruning, state: SolverState, count: int) -> SolverState:
        """Run on the smaller game, for so many iterations or until the next review."""
        whole: SolverState = jax.tree.map(np.asarray, state)
        if self.review != whole.extras["reviews"]:
            self.review = int(whole.extras["reviews"])
            self.compaction = Compaction(self.host_game, whole)
            self._resize(self.compaction.needed, int(whole.iteration))
            self.small = jax.device_put(self.compaction.small_game(self.sizes))
        arguments = solver, self.small, self.compaction.gather(whole), count
        if self.program is None:
            with self.timed("jit"):
                quietly = Pruning.advance_until_review
                self.program = lower(quietly, *arguments, compiler_options=self.options).compile()
        after = self.compaction.scatter(whole, jax.tree.map(np.asarray, self.program(*arguments)))
        merged: SolverState = jax.tree.map(
            lambda held, old, new: held if new is old else jax.device_put(new, held.sharding),
            state,
            whole,
            after,
        )
        return merged

    def _resize(self, needed: Ints, now: int) -> None:
        """Choose the lengths of the smaller game's arrays, and drop the program if they change."""
        ample = (_SPARE * needed + _LEAST).astype(int) // 8 * 8
        if now >= 2 * self.sized_at and ample.sum() < _SHRINK * self.sizes.sum():
            self.sizes = ample
        elif self.program is None or (needed > self.sizes).any():
            self.sizes = np.maximum(ample, self.sizes)
        else:
            return
        self.sized_at, self.program = now, None
