"""An exact best response on a fine grid of bets, to a translated policy in a game with no stacks.

The game with the whole grid is never built. Only the responder's own bets branch over the grid, and
since payoffs scale with the pot, all lines of one pattern are valued in one batch at one pot.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcfr.betting.lifting import abstract_policy
from jaxcfr.betting.menus import Restricted, betting_rules, legal_sizes
from jaxcfr.betting.nodes import FOLD, compiled_nodes, stated_nodes
from jaxcfr.betting.translation import spread
from jaxcfr.betting.trees import BetTree, Stakes, read_stakes
from jaxcfr.compiling.decisions import Floats, Ints
from jaxcfr.compiling.rules import CHANCE, TERMINAL
from jaxcfr.compiling.tree import Outline
from jaxcfr.holdem.spot import Spot
from jaxcfr.policy import Policy
from jaxcfr.solvers.settings import check_flag, check_number
from jaxcfr.statements import Statement

# How many sizes to spread over the legal range, or the sizes themselves.
Grid: TypeAlias = int | Iterable[float]

GRID = 65
_MAX_GRID = 1_025
_BATCH = 100_000  # readings: about what fits the cache


def continuous_exploitability(
    policy: Policy, *, grid: Grid = GRID, deterministic: bool = False
) -> float:
    """The exploitability of an abstract policy in its full game, where any legal bet is allowed.

    The policy reads bets by translation. The responder does not see the draws, and may bet any size
    on the grid or in the abstraction. The figure is exact for those sizes, and so a lower bound.

    Args:
        grid: a number of sizes, evenly spaced in 1 / (1 + size), or a list of them.
        deterministic: the policy reads each bet as its likelier neighbour.
    """
    check_flag("deterministic", deterministic)
    outline, probabilities = abstract_policy(policy)
    aids = policy.origin.source.aids
    if "betting" not in aids:
        aids["betting"] = FullGame.of(stackless_rules(outline)), *numbered(outline)
    full, tree, rows = aids["betting"]
    weights = [np.asarray(p)[own] for p, own in zip(probabilities, rows, strict=True)]
    return float(
        full.exploitability(tree, weights, grid_sizes("grid", grid, full.bet_range), deterministic)
    )


def stackless_rules(game: Any) -> Statement:
    rules = betting_rules(game)
    if isinstance(rules.rules, Spot):
        raise ValueError(
            "a hold'em spot has stacks, so its payoffs do not scale with the pot: "
            "use lifted_exploitability with a spot that has more sizes"
        )
    return rules


def numbered(outline: Outline) -> tuple[BetTree, Ints]:
    """A compiled game's betting, and `[player, node]`: the sequence of each own move, or 0."""
    tree, nodes = BetTree.of(compiled_nodes(outline))
    moves = [node.rows[0] if node.sizes else [0] * len(node.children) for node in nodes]
    rows = np.concatenate([[0], *moves]).astype(int)
    return tree, np.where(tree.mover == np.arange(2)[:, None], rows, 0)


def grid_sizes(name: str, grid: Grid, bet_range: tuple[float, float]) -> Floats:
    if isinstance(grid, Iterable):
        return np.array(legal_sizes(grid, bet_range))
    check_number(name, grid or 0, least=2, whole=True)
    if grid > _MAX_GRID:
        raise ValueError(f"{name} may have at most {_MAX_GRID:,} sizes, not {grid:,}")
    return np.unique(legal_sizes(spread(*bet_range, int(grid)), bet_range))


class FullGame(NamedTuple):
    """The rules, as a tree with the two extreme sizes wherever a bet is allowed."""

    tree: BetTree
    stakes: Stakes
    bet_range: tuple[float, float]

    @classmethod
    def of(cls, statement: Statement) -> "FullGame":
        name, root = statement
        tree, nodes = BetTree.of(stated_nodes(Restricted.of(root, root.bet_range)))
        return cls(tree, read_stakes(name, tree, nodes), root.bet_range)

    def exploitability(
        self, tree: BetTree, weights: list[Floats], grid: Floats, deterministic: bool = False
    ) -> float:
        """Against players who choose the moves of `tree` in proportion to `[node, hand]` weights."""
        bets = np.union1d(grid, tree.size[tree.size > 0])
        start = _Readings(np.zeros(1, int), np.zeros(1, int), np.ones(1), 1)
        responders = (
            _Responder(self, tree, 1 - other, tree.plan(other, weights[other]), bets, deterministic)
            for other in (0, 1)
        )
        return max(sum(float(r.worth(0, start).sum()) for r in responders) / 2, 0.0)


class _Readings(NamedTuple):
    """A batch of real lines. The translating player may have read each in several ways."""

    line: Ints  # [reading]
    seen: Ints  # [reading]: the abstract node
    draws: Floats  # [reading]: the probability of its translations
    lines: int

    def where(self, chosen: Any) -> "_Readings":
        return _Readings(self.line[chosen], self.seen[chosen], self.draws[chosen], self.lines)


class _Responder:
    """The other player translates by the same rules as in `lifting.py`."""

    def __init__(
        self,
        full: FullGame,
        tree: BetTree,
        player: int,
        plan: Floats,
        bets: Floats,
        deterministic: bool,
    ) -> None:
        self.rules, self.stakes, self.tree, self.player = full.tree, full.stakes, tree, player
        self.bets, self.deterministic = bets, deterministic
        self.plan, self.reached = np.ascontiguousarray(plan.T), plan.any(axis=1)
        self.passive = self.settled = tree.child_of_size(0)
        while not np.array_equal(self.settled, further := self.passive[self.settled]):
            self.settled = further
        self.rank = np.searchsorted(bets, tree.size)

    def worth(self, node: int, readings: _Readings, called: Any = 1.0) -> Floats:
        """`[hand, line]`: the counterfactual values, as if the pot here were the first pot.

        Args:
            node: the lines' pattern, in the rules.
            called: `[line]`: what the pot grows by unless the mover folds.
        """
        player, seen = self.rules.player[node], readings.seen
        if player == TERMINAL:
            masses = (row[seen] * readings.draws for row in self.plan)
            reach = [np.bincount(readings.line, mass, readings.lines) for mass in masses]
            matrix = self.stakes.facing(self.player)[self.stakes.kind[node]]
            won: Floats = self.stakes.amount[node] * matrix.T @ np.array(reach)
            return won
        children = self.rules.children(np.array([node]))[0].tolist()
        if player == CHANCE:
            return self._deal(children, readings)
        by_kind = {np.sign(self.rules.size[child]): child for child in children}
        choose = self._respond if player == self.player else self._follow
        folded, played_on = choose(by_kind.get(FOLD), by_kind[0], by_kind.get(1), readings)
        if folded is None:
            return np.multiply(played_on, called)
        combine = np.maximum if player == self.player else np.add
        return np.asarray(combine(folded, played_on * called))

    def _deal(self, children: list[int], readings: _Readings) -> Floats:
        tree, seen = self.tree, self.settled[readings.seen]
        dealt, first = tree.player[seen] == CHANCE, tree.first[seen]
        values = []
        for place, child in enumerate(children):
            after = np.where(dealt, tree.moves[(first + place) * dealt], seen)
            values.append(self.worth(child, readings._replace(seen=after)))
        return functools.reduce(np.add, values)

    def _respond(
        self, fold: int | None, passive: int, bet: int | None, readings: _Readings
    ) -> tuple[Floats | None, Floats]:
        """The values of a fold, and of the best other move."""
        line, seen, draws, lines = readings
        in_step = self.tree.player[seen] == self.player
        after = np.where(in_step, self.passive[seen], seen)
        best = self.worth(passive, readings._replace(seen=after))
        if bet is not None and len(seen):
            nodes, which = np.unique(seen, return_inverse=True)
            batches = min(len(self.bets), 1 + 2 * len(seen) * len(self.bets) // _BATCH)
            for bets in np.array_split(self.bets, batches):
                table = self.tree.neighbours(nodes, bets, self.passive[nodes], self.deterministic)
                low, high, share = (column[which] for column in table)
                # Where it is not the responder's turn in the abstraction, the bet goes unseen.
                low[~in_step], share[~in_step] = seen[~in_step, None], 1
                longer = line[:, None] + lines * np.arange(len(bets))
                split = _Readings(
                    np.append(longer, longer),
                    np.append(low, high),
                    np.append(draws[:, None] * share, draws[:, None] * (1 - share)),
                    lines * len(bets),
                )
                values = self.worth(
                    bet, split.where(split.draws > 0), np.repeat(1 + 2 * bets, lines)
                )
                best = np.maximum(best, values.reshape(len(best), -1, lines).max(axis=1))
        return None if fold is None else self.worth(fold, readings), best

    def _follow(
        self, fold: int | None, passive: int, bet: int | None, readings: _Readings
    ) -> tuple[Floats | None, Floats]:
        """The values of the other player's fold, and of all their other moves together."""
        tree = self.tree
        in_step = tree.player[readings.seen] == 1 - self.player
        waiting, acting = readings.where(~in_step), readings.where(in_step)
        seen, place = tree.children(acting.seen)
        moves = acting.where(place)._replace(seen=seen).where(self.reached[seen])
        size = tree.size[moves.seen]
        folds, bets = (size == FOLD) & (fold is not None), (size > 0) & (bet is not None)
        parts = zip(moves.where(~folds & ~bets)[:3], waiting[:3], strict=True)
        line, seen, draws = (np.append(*pair) for pair in parts)
        total = self.worth(passive, _Readings(line, seen, draws, readings.lines))
        if bet is not None and bets.any():
            # Readings that bet the same size stay together, as one line that the responder sees.
            raised, count = moves.where(bets), len(self.bets)
            keys, line = np.unique(
                raised.line * count + self.rank[raised.seen], return_inverse=True
            )
            longer = _Readings(line, raised.seen, raised.draws, len(keys))
            values = self.worth(bet, longer, 1 + 2 * self.bets[keys % count])
            total = total + [np.bincount(keys // count, row, readings.lines) for row in values]
        return None if fold is None else self.worth(fold, moves.where(folds)), total
