"""Exploitability in a game with no stacks, where a bet may be any size in a range.

It is an exact best response on a fine grid of bets. The game with the whole grid is never built.
Only the responder's own bets branch over the grid, and since payoffs scale with the pot, all lines
that differ only in their sizes (a pattern) are valued in one batch, at one pot.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcfr.betting.restriction import (
    FOLD,
    RestrictedState,
    betting_rules,
    compiled_nodes,
    legal_sizes,
    stated_nodes,
)
from jaxcfr.betting.stackless import BetTree, TreePayoffs, read_payoffs
from jaxcfr.betting.translation import abstract_policy, spread
from jaxcfr.compiler.decisions import Floats, Ints
from jaxcfr.compiler.outline import Outline
from jaxcfr.compiler.states import CHANCE, TERMINAL
from jaxcfr.holdem.spot import Spot
from jaxcfr.policy import Policy
from jaxcfr.sources import GameSource
from jaxcfr.utils.checks import check_count, check_flag

# How many sizes to spread over the legal range, or the sizes themselves.
SizeGrid: TypeAlias = int | Iterable[float]

DEFAULT_GRID = 65
_MAX_GRID = 1_025
# The most ways for the responder to size their bets along one line. So many take some minutes.
_MAX_CHOICES = 2_000_000

_BATCH = 100_000  # the readings that are valued at once: about what fits the CPU's cache


def continuous_exploitability(
    policy: Policy, *, grid: SizeGrid = DEFAULT_GRID, deterministic: bool = False
) -> float:
    """Measure an abstract policy in its full game, where any legal bet is allowed.

    The policy reads bets by `translate`. The responder does not see the draws, and may bet any size
    on the grid or in the abstraction.

    Args:
        policy: for an abstraction of a zero-sum `BettingState` with no stacks.
        grid: a number of sizes, evenly spaced in 1 / (1 + size), or a list of them.
        deterministic: the policy reads each bet as its likelier neighbour.

    Returns:
        The exploitability. It is exact for those sizes, and so a lower bound on the real one.

    Raises:
        ValueError: if payoffs do not scale with the pot, or the grid is too fine for the game.

    Examples:
        >>> policy = jaxcfr.uniform_policy("continuous_leduc")
        >>> round(jaxcfr.betting.continuous_exploitability(policy, grid=5), 2)
        5.24
    """
    check_flag("deterministic", deterministic)
    outline, probabilities = abstract_policy(policy)

    def read() -> tuple[FullGame, BetTree, Ints]:
        rules = stackless_rules("continuous_exploitability", outline)
        return FullGame.of(rules), *compiled_bet_tree(outline)

    full, tree, rows = policy.game.host.cached("betting", read)
    weights = [np.asarray(p)[own] for p, own in zip(probabilities, rows, strict=True)]
    sizes = grid_sizes("grid", grid, full.bet_range)
    return float(full.exploitability(tree, weights, sizes, deterministic))


def stackless_rules(method: str, game: Any) -> GameSource:
    """As `betting_rules`, but a hold'em spot is refused in the name of `method`."""
    rules = betting_rules(game)
    if isinstance(rules.rules, Spot):
        raise ValueError(
            f"{method} cannot take a hold'em spot: it has stacks, so its payoffs do not scale with "
            "the pot. Solve it with fixed sizes, and measure those by lifted_exploitability in a "
            "spot that has more"
        )
    return rules


def compiled_bet_tree(outline: Outline) -> tuple[BetTree, Ints]:
    """A compiled game's betting, and `[player, node]`: the sequence of each own move, or 0."""
    tree, nodes = BetTree.of(compiled_nodes(outline))
    moves = [node.rows[0] if node.sizes else [0] * len(node.children) for node in nodes]
    rows = np.concatenate([[0], *moves]).astype(int)
    return tree, np.where(tree.mover == np.arange(2)[:, None], rows, 0)


def grid_sizes(name: str, grid: SizeGrid, bet_range: tuple[float, float]) -> Floats:
    """The rising sizes of a grid. `name` is the argument that an error blames."""
    if isinstance(grid, Iterable):
        return np.array(legal_sizes(grid, bet_range))
    count = check_count(name, grid, 2, _MAX_GRID)
    return np.unique(legal_sizes(spread(*bet_range, count), bet_range))


class FullGame(NamedTuple):
    """The rules, as a tree with the two extreme sizes wherever a bet is allowed."""

    tree: BetTree
    payoffs: TreePayoffs
    bet_range: tuple[float, float]

    @classmethod
    def of(cls, source: GameSource) -> FullGame:
        name, root, _ = source
        tree, nodes = BetTree.of(stated_nodes(RestrictedState.of(root, root.bet_range)))
        return cls(tree, read_payoffs(name, tree, nodes), root.bet_range)

    def responses(self, tree: BetTree, grid: Floats) -> Floats:
        """The responder's sizes: the grid and an abstraction's own, if legal and not too many."""
        bets = np.array(legal_sizes(np.union1d(grid, tree.size[tree.size > 0]), self.bet_range))
        rules, made = self.tree, np.zeros((2, len(self.tree)), int)
        for nodes in rules.levels:
            own = (rules.mover[nodes] == np.arange(2)[:, None]) & (rules.size[nodes] > 0)
            made[:, nodes] = made[:, rules.parent[nodes]] + own
        if len(bets) ** (most := int(made.max())) > _MAX_CHOICES:
            raise ValueError(
                f"a responder with {len(bets):,} sizes and up to {most} bets in a hand has over "
                f"{_MAX_CHOICES:,} ways to size them: use a coarser grid"
            )
        return bets

    def exploitability(
        self, tree: BetTree, weights: list[Floats], grid: Floats, deterministic: bool = False
    ) -> float:
        """Of choosing the moves of `tree` in proportion to each player's `[node, hand]` weights."""
        bets, won = self.responses(tree, grid), 0.0
        for other, own in enumerate(weights):
            plan = tree.plan(other, own)
            won += _GridResponder(self, 1 - other, tree, plan, bets, deterministic).value()
        return max(won / 2, 0.0)


class _LineBatch(NamedTuple):
    """A batch of real lines. The translating player may have read each in several ways."""

    line: Ints  # [reading]
    seen: Ints  # [reading]: the abstract node
    draws: Floats  # [reading]: the probability of its translations
    lines: int

    def where(self, chosen: Any) -> _LineBatch:
        return _LineBatch(self.line[chosen], self.seen[chosen], self.draws[chosen], self.lines)


class _GridResponder:
    """One player against another who translates by the same rules as in `lift`.

    Args:
        full: the rules and their payoffs.
        player: who responds.
        tree: the other player's abstraction.
        plan: `[node, hand]`: the other player's own reach in `tree`.
        bets: the responder's sizes, with all of the abstraction's among them.
        deterministic: as in `translate`.
    """

    def __init__(
        self,
        full: FullGame,
        player: int,
        tree: BetTree,
        plan: Floats,
        bets: Floats,
        deterministic: bool,
    ) -> None:
        self.rules, self.payoffs, self.player, self.tree = full.tree, full.payoffs, player, tree
        self.bets, self.deterministic = bets, deterministic
        self.plan, self.reached = np.ascontiguousarray(plan.T), np.asarray(plan.any(axis=1))
        # [node]: where a check or call leads, and where checks and calls lead until the round ends.
        self.passive = self.settled = tree.child_of_size(0)
        while not np.array_equal(self.settled, further := self.passive[self.settled]):
            self.settled = further
        self.rank = np.searchsorted(bets, tree.size)  # [node]: which of `bets` leads there

    def value(self) -> float:
        """What the best response wins."""
        root = np.zeros(1, int)
        return float(self._worth(0, _LineBatch(root, root, np.ones(1), 1)).sum())

    def _worth(self, node: int, readings: _LineBatch, called: Any = 1.0) -> Floats:
        """`[hand, line]`: the counterfactual values, as if the pot here were the first pot.

        Args:
            node: the lines' pattern, in the rules.
            called: `[line]`: what the pot grows by unless the mover folds.
        """
        player, seen = self.rules.player[node], readings.seen
        if player == TERMINAL:
            masses = (row[seen] * readings.draws for row in self.plan)
            reach = [np.bincount(readings.line, mass, readings.lines) for mass in masses]
            matrix = self.payoffs.facing(self.player)[self.payoffs.kind[node]]
            won: Floats = self.payoffs.amount[node] * matrix.T @ np.array(reach)
            return won
        children = self.rules.children(np.array([node]))[0].tolist()
        if player == CHANCE:
            return self._deal(children, readings)
        by_kind = {np.sign(self.rules.size[child]): child for child in children}
        choose = self._respond if player == self.player else self._follow
        folded, played_on = choose(by_kind.get(FOLD), by_kind[0], by_kind.get(1), readings)
        if folded is None:
            return np.asarray(played_on * called)
        combine = np.maximum if player == self.player else np.add
        return np.asarray(combine(folded, played_on * called))

    def _deal(self, children: list[int], readings: _LineBatch) -> Floats:
        """The sum over chance's outcomes. An abstract round that is still open is checked down."""
        tree, seen = self.tree, self.settled[readings.seen]
        dealt, first = tree.player[seen] == CHANCE, tree.first[seen]
        values = []
        for place, child in enumerate(children):
            after = np.where(dealt, tree.moves[(first + place) * dealt], seen)
            values.append(self._worth(child, readings._replace(seen=after)))
        return functools.reduce(np.add, values)

    def _respond(
        self, fold: int | None, passive: int, bet: int | None, readings: _LineBatch
    ) -> tuple[Floats | None, Floats]:
        """The values of a fold, and of the best other move."""
        line, seen, draws, lines = readings
        in_step = self.tree.player[seen] == self.player
        after = np.where(in_step, self.passive[seen], seen)
        best = self._worth(passive, readings._replace(seen=after))
        if bet is not None and len(seen):
            nodes, which = np.unique(seen, return_inverse=True)
            batches = min(len(self.bets), 1 + 2 * len(seen) * len(self.bets) // _BATCH)
            for bets in np.array_split(self.bets, batches):
                table = self.tree.neighbours(nodes, bets, self.passive[nodes], self.deterministic)
                low, high, share = (column[which] for column in table)
                # Where it is not the responder's turn in the abstraction, the bet goes unseen.
                low[~in_step], share[~in_step] = seen[~in_step, None], 1
                longer = line[:, None] + lines * np.arange(len(bets))
                split = _LineBatch(
                    np.append(longer, longer),
                    np.append(low, high),
                    np.append(draws[:, None] * share, draws[:, None] * (1 - share)),
                    lines * len(bets),
                )
                called = np.repeat(1 + 2 * bets, lines)
                values = self._worth(bet, split.where(split.draws > 0), called)
                best = np.maximum(best, values.reshape(len(best), -1, lines).max(axis=1))
        return None if fold is None else self._worth(fold, readings), best

    def _follow(
        self, fold: int | None, passive: int, bet: int | None, readings: _LineBatch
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
        total = self._worth(passive, _LineBatch(line, seen, draws, readings.lines))
        if bet is not None and bets.any():
            # Readings that bet the same size stay together, as one line that the responder sees.
            raised, count = moves.where(bets), len(self.bets)
            keys = raised.line * count + self.rank[raised.seen]
            keys, line = np.unique(keys, return_inverse=True)
            longer = _LineBatch(line, raised.seen, raised.draws, len(keys))
            values = self._worth(bet, longer, 1 + 2 * self.bets[keys % count])
            total = total + [np.bincount(keys // count, row, readings.lines) for row in values]
        return None if fold is None else self._worth(fold, moves.where(folds)), total
