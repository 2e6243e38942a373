"""A solver's iterations for SAEF, on a tree that keeps growing.

Slots move whenever the tree is laid out again, so from one layout to the next the solver's state is
kept by node, as `NodeSums`.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.algorithms import RuleLike, as_solver
from jaxcfr.betting.saef_capacity import Capacity, CapacityExceeded
from jaxcfr.betting.stackless import BetTree, TreePayoffs
from jaxcfr.compiler.decisions import Floats, Ints
from jaxcfr.game import Game
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.operators import ConstantOperator, RangeOperator
from jaxcfr.kernels.stages import PlayerStage, Stage
from jaxcfr.kernels.xla import ONE_CORE, PLAIN_EMITTERS, SAME_BITS
from jaxcfr.solvers.rules import Feedback, Rule, apply_rule, needs_tree, no_regrets, regrets_leaf
from jaxcfr.solvers.settings import Hyperparameter
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.state import PlayerState, SolverState

# A new capacity is this many times as large as its first tree, and has so many nodes more. A small
# tree grows fast and iterates quickly, so there padding costs less than compiling again.
_SPARE, _SPARE_NODES = 1.5, 10_000
_FIRST_SPARE_NODES = 1_000  # the first capacity stays small, since it serves the recovery games

# A context in which a compilation is timed.
_Timer: TypeAlias = Callable[[], contextlib.AbstractContextManager[None]]


class NodeSums(NamedTuple):
    """One player's sums over iterations, each `[move, hand]`. Other players' moves hold zeros.

    The first three weight the iterations as the solver's average does.
    """

    regrets: Any
    values: Any  # of the strategy, at the infoset where the move is made
    average: Any  # the player's own reach. Row 0, the root, has the weight of all iterations.
    rule_state: Any  # the regrets as the rule keeps them

    @classmethod
    def zeros(cls, tree: BetTree, payoffs: TreePayoffs) -> list[NodeSums]:
        return [cls(*np.zeros((4, len(tree), hands))) for hands in payoffs.matrices.shape[1:]]


class SubgameEntry(NamedTuple):
    """How one player comes to the parts of a game that are solved alone, each `[move, hand]`."""

    reach: Floats  # the probability of arriving at the part that holds the move
    bonus: Floats  # what the move wins whatever the other player does


class _Summing(Rule):
    """A rule that also sums the regrets and each infoset's value, with the average's weights.

    Those regrets bound the average's exploitability under any rule, and can be rescaled to another
    bet. A rule's own cannot, once they are floored or discounted by sign.
    """

    inner: Rule
    gamma: Hyperparameter

    def update(self, state: Any, feedback: Feedback) -> tuple[jax.Array, Any]:
        regrets, values, own = state
        weights, own = apply_rule(self.inner, own, feedback)
        decay = (1 - 1 / feedback.iteration) ** feedback.at(self.gamma)
        regrets, values = regrets * decay + feedback.regrets, values * decay + feedback.expected
        return weights, (regrets, values, own)


def summing_solver(rule: RuleLike) -> Solver:
    """The solver that keeps `NodeSums` for a rule, if its state can move to a larger tree."""
    try:
        solver = as_solver(rule)
    except ValueError as error:
        raise ValueError(f"saef cannot read its rule: {error}") from None
    if reason := _unsuitable(solver):
        raise ValueError(
            f"saef cannot run {solver.name}: {reason}. Use an update rule such as dcfr+, dcfr or "
            "cfr, or give this one to solve with fixed bet sizes"
        )
    if solver.start is not None:
        raise ValueError(
            f"saef cannot run {solver.name} from a start policy, which has no rows for new bets. "
            "Leave start out"
        )
    if regrets_leaf(solver.rule) is None:
        raise no_regrets(f"saef cannot run {solver.name}: to give new bets a past, it")
    return dataclasses.replace(solver, rule=_Summing(solver.rule, solver.gamma))


def _unsuitable(solver: Solver) -> str | None:
    """Why a solver cannot run on a tree that grows, if it cannot."""
    if type(solver) is not Solver:
        return "choosing a bet takes the regrets of plain iterations over the whole tree"
    if solver.rule.last_iterate:
        return "it answers with its last iterate, and bets are chosen against the average policy"
    if needs_tree(solver.rule):
        return "its backup, reach or reference needs the whole tree, and a recovery game has a part"
    state = solver.rule.init(jnp.zeros((3, 2)))
    if not isinstance(state, jax.Array) or state.any():
        return "its state is not just regrets that start at 0, and a new bet gets nothing else"
    return None


class Capacities:
    """The shapes that a solver has been compiled for. A game and its recovery games share them."""

    def __init__(self, solver: Solver, compiling: _Timer = contextlib.nullcontext) -> None:
        self.compiled: list[Capacity] = []
        self._solver, self._compiling = solver, compiling

    def load(
        self,
        tree: BetTree,
        payoffs: TreePayoffs,
        sums: Sequence[NodeSums],
        iteration: int = 0,
        entries: Sequence[SubgameEntry] = (),
    ) -> TreeRun:
        """Resume a run on a tree, in the first capacity that it fits or else in a new one."""

        def run_in(capacity: Capacity) -> TreeRun:
            layouts = capacity.lay_out(tree, payoffs)
            return TreeRun(self._solver, tree, layouts, sums, iteration, entries)

        for capacity in self.compiled:
            with contextlib.suppress(CapacityExceeded):
                return run_in(capacity)
        more = _SPARE_NODES if self.compiled else _FIRST_SPARE_NODES
        self.compiled.append(Capacity(tree, int(_SPARE * len(tree)) + more))
        run = run_in(self.compiled[-1])
        with self._compiling():
            run.advance(0)
        return run


class TreeRun:
    """A tree that is laid out, and a solver's state on it.

    Both are NumPy arrays. Most layouts serve for a single call, which copies them to the device
    faster than `jax.device_put` does.

    Args:
        solver: from `summing_solver`.
        tree: the game's nodes.
        layouts: from `Capacity.lay_out`.
        sums: each player's state so far.
        iteration: how many iterations made those sums, which sets the rule's discounts.
        entries: for each player if the tree holds recovery games, and otherwise empty.
    """

    def __init__(
        self,
        solver: Solver,
        tree: BetTree,
        layouts: list[tuple[PlayerStage, Ints]],
        sums: Sequence[NodeSums],
        iteration: int,
        entries: Sequence[SubgameEntry],
    ) -> None:
        self.solver, self._tree, self._layouts, players = solver, tree, layouts, []
        for player, (own, _) in enumerate(layouts):
            other, _ = layouts[1 - player]
            # A whole game has neutral terms, so that it shares a program with its recovery games.
            reach: Floats = np.ones(other.shape)
            bonus: Floats = np.zeros(own.shape)
            if entries:
                reach = entries[1 - player].reach[other.sequence]
                bonus = entries[player].bonus[own.sequence]
            operator = RangeOperator(own.operator, reach) + ConstantOperator(bonus)
            players.append(dataclasses.replace(own, operator=operator))
        self.game = Game((Stage(tuple(players)),), numberings=())
        states = tuple(self._by_slot(player, own) for player, own in enumerate(sums))
        self.state = SolverState((states,), np.asarray(iteration))  # type: ignore[arg-type]

    def advance(self, count: int) -> None:
        """Run so many more iterations."""
        with jax.enable_x64(True):
            after = _advance(self.solver, self.game, self.state, count)
            self.state = jax.tree.map(np.asarray, after)

    def sums(self) -> list[NodeSums]:
        """Each player's state, by node."""
        states = self.state.player_states[0]
        found = [self._by_node(player, own) for player, own in enumerate(states)]
        # An average of NaN would be read as uniform play, and measured as that.
        if not all(np.isfinite(array).all() for own in found for array in own):
            raise ValueError(
                f"{self.solver.name} gave NaN or infinite numbers in saef: check the rule and its "
                "settings"
            )
        return found

    def _by_slot(self, player: int, sums: NodeSums) -> PlayerState:
        """The state that has these sums.

        Its first iteration plays by regret matching, so a predictive rule loses one prediction.
        """
        stage, _ = self._layouts[player]
        strategy = self._tree.strategy(sums.rule_state.clip(0))
        plan = self._tree.plan(player, strategy)
        # Padding reads the root's row. Its regrets are 0, and nothing reads its average back.
        strategy[0] = 0
        regrets, values, average, own, strategy, plan = (
            array.take(stage.sequence, axis=0) for array in (*sums, strategy, plan)
        )
        split = stage.treeplex.split
        rule_state = zip(split(regrets), (x[:, 0] for x in split(values)), split(own), strict=True)
        return PlayerState(tuple(rule_state), split(strategy), plan, average)  # type: ignore[arg-type]

    def _by_node(self, player: int, state: PlayerState) -> NodeSums:
        stage, slot = self._layouts[player]
        by_slot = np.zeros((4, *stage.shape))
        sums = NodeSums(*by_slot)
        sums.average[:] = state.average
        # A split of a NumPy array gives views of it.
        blocks = map(stage.treeplex.split, (sums.regrets, sums.values, sums.rule_state))
        for (regrets, values, own), *views in zip(state.rule_state, *blocks, strict=True):
            for view, block in zip(views, (regrets, values[:, None], own), strict=True):
                np.copyto(view, block)
        by_node = by_slot.take(slot, axis=1) * (self._tree.mover == player)[:, None]
        by_node[:, 0] = by_slot[:, 0]
        return NodeSums(*by_node)


_advance = jit(Solver.advance, compiler_options=ONE_CORE | PLAIN_EMITTERS | SAME_BITS)
