"""`saef` and its result: a solver on a betting game, with checks at which its abstraction grows.

`saef_cfr.py` has the iterations, `saef_capacity.py` their shapes, and `saef_additions.py` what a
check does.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcfr.algorithms import RuleLike
from jaxcfr.betting.continuous import (
    DEFAULT_GRID,
    FullGame,
    SizeGrid,
    compiled_bet_tree,
    grid_sizes,
    stackless_rules,
)
from jaxcfr.betting.restriction import RestrictedState, stated_nodes
from jaxcfr.betting.saef_additions import (
    ActionAbstraction,
    Enlargement,
    RecoveryGames,
    appended,
    by_transfer,
    choose_bets,
    discounted,
)
from jaxcfr.betting.saef_cfr import Capacities, NodeSums, summing_solver
from jaxcfr.betting.stackless import BetTree, read_payoffs
from jaxcfr.compiler.decisions import Floats
from jaxcfr.compiler.states import CHANCE, TERMINAL
from jaxcfr.game import Game
from jaxcfr.loading import load
from jaxcfr.policy import Policy
from jaxcfr.runner.loop import Engine, run_loop
from jaxcfr.sources import GameLike, GameSource
from jaxcfr.utils.checks import check_count, check_number
from jaxcfr.utils.defaults import DEFAULT_ITERATIONS
from jaxcfr.utils.specs import unknown

_INITIALISERS = ("recovery", "transfer")
# By default, checks are at least so many iterations apart, and this share of those done.
_LEAST_INTERVAL, _INTERVAL_SHARE = 5, 0.05
# The least length of a recovery game, with a uniform average and with one that forgets. A shorter
# one would credit the new bet with the other player's first blunders.
_LEAST_RECOVERY, _LEAST_FORGETTING_RECOVERY = 300, 100
# A large new subtree is exploitable until it has had further bets of its own. So with an average
# that forgets, after this share of a run, no bet may add more than this share of the tree.
_LATE, _LATE_BET = 0.6, 0.01


class _GrownSizes(dict[int, dict[str, list[float]]]):
    """Player -> public infoset -> bet sizes. Called with a state, it gives the sizes there."""

    def __call__(self, state: Any) -> list[float]:
        return self[state.player()].get(str(state.infoset(state.player())), [])


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Growth:
    """A run of SAEF so far. The properties are computed when they are first read.

    Attributes:
        iterations: on the abstraction, without those of the recovery games.
        nodes_touched: by the iterations, the checks and the recovery games.
        additions: how many bets have been added.
        compilations: how many padded shapes the run has used.
        seconds: as `build`, `jit`, `iterate` and `grow`, without the time in a callback.
    """

    iterations: int
    nodes_touched: int
    additions: int
    compilations: int
    seconds: dict[str, float]
    _rules: GameSource
    _full: FullGame
    _grid: Floats
    _tree: BetTree
    _sums: list[NodeSums]

    @functools.cached_property
    def exploitability(self) -> float:
        """In the full game: the `continuous_exploitability` of `policy`, on the run's grid."""
        return self._full.exploitability(self._tree, [s.average for s in self._sums], self._grid)

    @property
    def decisions(self) -> int:
        """The public decision points of the abstraction, counted on each board."""
        return int((self._tree.player >= 0).sum())

    @functools.cached_property
    def sizes(self) -> dict[int, dict[str, list[float]]]:
        """Player -> public infoset -> the fractions of the pot that may be bet there."""
        tree, found = self._tree, _GrownSizes({0: {}, 1: {}})
        stack = [(0, self._rules.rules)] if tree.width[0] else []
        while stack:
            node, state = stack.pop()
            children = tree.moves[tree.first[node] :][: tree.width[node]]
            player, sizes = state.player(), tree.size[children].tolist()
            if player == CHANCE:
                moves = list(dict(state.chance_outcomes()))
            else:
                offered = {state.fraction(action): action for action in state.actions(player)}
                bets = [size for size in sizes if size > 0]
                moves = [offered[size] for size in (None, 0) if size in offered]
                moves += map(state.bet, bets)
                found[player] |= {str(state.infoset(player)): bets} if bets else {}
            pairs = zip(children[::-1], moves[::-1], strict=True)
            stack += [(c, state.child(move)) for c, move in pairs if tree.player[c] != TERMINAL]
        return found

    @functools.cached_property
    def game(self) -> Game:
        """The abstraction as a compiled game."""
        name, root, _ = self._rules
        restricted = RestrictedState.of(root, _GrownSizes(self.sizes))
        return load(GameSource(f"{name} with grown bets", restricted))

    @functools.cached_property
    def policy(self) -> Policy:
        """The average policy, for `game`."""
        # The compiled game's nodes are the same, numbered breadth first.
        order, probabilities = np.hstack([0, *self._tree.levels]), []
        sequences = compiled_bet_tree(self.game.outline)[1]
        for decisions, rows, own in zip(
            self.game.outline.players, sequences, self._sums, strict=True
        ):
            weights = np.zeros(decisions.shape)
            weights[rows] = own.average[order]
            probabilities.append(decisions.normalise(weights))
        return Policy(tuple(probabilities), self.game.names)

    def __repr__(self) -> str:
        return (
            f"Growth({self._rules.name!r}, iterations={self.iterations}, "
            f"additions={self.additions}, decisions={self.decisions})"
        )


def saef(
    game: GameLike,
    iterations: int | None = None,
    *,
    rule: RuleLike = "dcfr+",
    work: float | None = None,
    time_limit: float | None = None,
    factor: float = 1.01,
    initialise: str = "recovery",
    candidates: SizeGrid = 33,
    grid: SizeGrid = DEFAULT_GRID,
    check_every: int | None = None,
    callback: Callable[[Growth], object] | None = None,
) -> Growth:
    """Solve from a coarse abstraction, adding bets wherever their regret repays their size.

    This is simultaneous abstraction and equilibrium finding, in float64. At each check, a bet is
    added if factor X / size < (X + (2 - 1/T) Y) / (size + the bet's size). X is the player's regret
    summed over infosets, Y what the bet adds to it, a size the nodes that an iteration touches, and
    T the weight of the iterations so far. Regrets weight the iterations as the average does. The
    run stops at the first limit that it meets.

    An average whose `gamma` is above 0, or a schedule, forgets early iterations by itself. Then an
    addition discounts nothing, and the new bet starts with no positive regret. Once such a run has
    used 60% of a limit, it adds no bet that is larger than 1% of the tree.

    Args:
        game: a zero-sum `BettingState` with no stacks, its spec, or its compiled game. The sizes
            that it offers are the first abstraction.
        iterations: the most to run; 1,000 if no limit is given.
        rule: a `Rule`, or the spec or solver of a plain algorithm, which also brings its `gamma`
            and `alternating`. Its state must be its regrets alone, as it is for every built-in
            rule but `rtcfr+`. The published method, and its bound on regret, are those of `"cfr"`.
        work: the most nodes to touch, checks and recovery games included.
        time_limit: seconds of iterating and growing; compiling does not count.
        factor: above 1, it holds back bets that would gain little.
        initialise: new regrets come from a `"recovery"` game, or by `"transfer"` from a sibling.
        candidates: the sizes that may be added, as a number or a list like `grid`.
        grid: the responder's sizes for the result's exploitability, as a number or a list.
        check_every: iterations between checks; by default 5% of those done, and at least 5.
        callback: called with the run so far before each check. Returning True ends the run.

    Returns:
        The grown abstraction, its average policy, and that policy's real exploitability.

    Raises:
        ValueError: if an option is out of range, the rule is unsuitable or gives NaN, or the game
            has buckets or payoffs that do not scale with the pot.

    References:
        Brown and Sandholm, "Simultaneous Abstraction and Equilibrium Finding in Games", 2015.

    Examples:
        >>> grown = jaxcfr.betting.saef("continuous_leduc", 60, initialise="transfer", grid=3)
        >>> grown.additions > 0, grown.exploitability < 1
        (True, True)
    """
    for name, count, least in (("iterations", iterations, 0), ("check_every", check_every, 1)):
        if count is not None:
            check_count(name, count, least)
    check_number("work", work, least=0)
    check_number("time_limit", time_limit, least=0)
    check_number("factor", math.nan if factor is None else factor, least=1)
    if initialise not in _INITIALISERS:
        raise unknown("way to initialise", str(initialise), _INITIALISERS)
    if (iterations, work, time_limit) == (None, None, None):
        iterations = DEFAULT_ITERATIONS
    last, budget, allowed = (math.inf if x is None else x for x in (iterations, work, time_limit))

    engine = _SaefEngine(game, rule, candidates, grid)
    interval = 0

    def iterations_left() -> float:
        if engine.run_seconds >= allowed:
            return 0
        each = max(engine.game.costs.sum(), 1)
        return float(min(last - engine.iteration, np.floor((budget - engine.touched) / each)))

    def next_goal() -> int:
        nonlocal interval
        interval = check_every or max(_LEAST_INTERVAL, int(_INTERVAL_SHARE * engine.iteration))
        return engine.iteration + int(min(iterations_left(), interval))

    def check() -> bool:
        answer = callback(engine.result()) if callback else None
        if isinstance(answer, bool | np.bool_) and answer:
            return True
        used = (engine.iteration, last), (engine.touched, budget), (engine.run_seconds, allowed)
        is_late = engine.forgets and any(done > _LATE * limit for done, limit in used)
        largest = _LATE_BET * engine.game.costs.sum() if is_late else math.inf
        # A bet that is added at the very end could only be paid for, and never used.
        if iterations_left() >= interval:
            engine.grow(factor, largest, initialise == "recovery", budget)
        return False

    run_loop(engine, next_goal, check, lambda: engine.run_seconds >= allowed)
    return engine.result()


class _SaefEngine(Engine):
    """The abstraction so far, each player's sums on it, and the count of nodes touched."""

    check_phase = "grow"

    def __init__(
        self, game: GameLike, rule: RuleLike, candidates: SizeGrid, grid: SizeGrid
    ) -> None:
        super().__init__()
        if isinstance(game, Game) and game.buckets is not None:
            raise ValueError(
                "saef cannot take buckets: the infosets after a new bet would have none. Give it "
                "the game without them, or choose sizes with restrict before jaxcfr.abstract"
            )
        solver = summing_solver(rule)
        # Whether late iterations outweigh early ones in the average.
        self.forgets = callable(solver.gamma) or bool(solver.gamma > 0)
        self.seconds = {"build": 0.0, **self.seconds}
        self.additions, self.touched = 0, 0.0
        with self.timed("build"):
            self.rules = name, root, _ = stackless_rules("saef", game)
            self.candidates = grid_sizes("candidates", candidates, root.bet_range)
            self.grid = grid_sizes("grid", grid, root.bet_range)
            self.full = FullGame.of(self.rules)
            tree, nodes = BetTree.of(stated_nodes(root))
            # A grid that is too fine is refused now, and not when the result is measured.
            self.full.responses(tree, np.union1d(self.grid, self.candidates))
            self.game = ActionAbstraction(tree, read_payoffs(name, tree, nodes))
            self.sums = NodeSums.zeros(tree, self.game.payoffs)
            self.capacities = Capacities(solver, lambda: self.timed("jit"))
            self.run = self.capacities.load(tree, self.game.payoffs, self.sums)

    def advance(self, count: int) -> None:
        self.run.advance(count)
        self.sums = self.run.sums()
        self.touched += count * self.game.costs.sum()

    def grow(self, factor: float, largest: float, recover: bool, budget: float) -> None:
        """Add the bets that meet the condition, unless giving them a past would pass the budget.

        `largest` bounds the size of each bet's subtree, and `budget` the nodes of the run.
        """
        with self.timed("grow"):
            bets, touched = choose_bets(self.game, self.sums, self.candidates, factor, largest)
            self.touched += touched
            if not len(bets.sizes):
                return
            step = Enlargement.of(self.game, bets)
            recovery = self.recovery_games(step) if recover else None
            # A transfer reads each new node once.
            touched = recovery.touched if recovery else step.new.costs[len(step.old.tree) :].sum()
            if self.touched + touched > budget:
                return
            new = recovery.run(self.capacities) if recovery else by_transfer(step, self.sums)
            join = appended if self.forgets else discounted
            self.game, self.sums = game, sums = step.new, join(step, self.sums, new)
            self.run = self.capacities.load(game.tree, game.payoffs, sums, self.iteration)
            self.additions += len(bets.sizes)
            self.touched += touched

    def recovery_games(self, step: Enlargement) -> RecoveryGames:
        """The games for some new bets, about as long as the past that the average remembers."""
        if self.forgets:
            return RecoveryGames(step, self.sums, self.iteration / 2, _LEAST_FORGETTING_RECOVERY)
        return RecoveryGames(step, self.sums, self.sums[0].average[0, 0], _LEAST_RECOVERY)

    def result(self) -> Growth:
        return Growth(
            iterations=self.iteration,
            nodes_touched=round(self.touched),
            additions=self.additions,
            compilations=len(self.capacities.compiled),
            seconds=dict(self.seconds),
            _rules=self.rules,
            _full=self.full,
            _grid=self.grid,
            _tree=self.game.tree,
            _sums=self.sums,
        )
