"""The steps by which SAEF adds bets: choose them, give them a past, and join it to that of all.

`choose_bets` takes the first step. A new bet then needs the regrets that it would have had all
along, which come from `RecoveryGames` or `by_transfer`. `discounted` joins those to the old ones
as published, and `appended` does so for a solver whose average forgets by itself. All of it is
NumPy on the host, but for the iterations of the recovery games.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from jaxcfr.betting.restriction import FOLD
from jaxcfr.betting.saef_cfr import Capacities, NodeSums, SubgameEntry
from jaxcfr.betting.stackless import BetTree, CopiedNodes, TreePayoffs
from jaxcfr.compiler.decisions import Floats, Ints
from jaxcfr.compiler.states import CHANCE, TERMINAL


@dataclasses.dataclass(frozen=True, eq=False)
class ActionAbstraction:
    """The game with the bets that it has so far."""

    tree: BetTree
    unit_payoffs: TreePayoffs  # as if the pot never grew

    @functools.cached_property
    def payoffs(self) -> TreePayoffs:
        """The real payoffs, with the growth of the pot."""
        return self.unit_payoffs._replace(amount=self.unit_payoffs.amount * self.tree.growth())

    @functools.cached_property
    def costs(self) -> Floats:
        """`[node]`: the sequences and payoff entries that an iteration touches here."""
        matrices, kind, amount = self.unit_payoffs
        entries = np.count_nonzero(matrices, axis=(1, 2))[kind] * (amount != 0)
        hands = np.array([0, *matrices.shape[1:]])[self.tree.mover.clip(-1) + 1]
        return np.asarray(2.0 * entries + hands)

    @functools.cached_property
    def copy_costs(self) -> Floats:
        """`[node]`: the cost of a new bet that is modelled on it."""
        return self.tree.subtree_sums(self.costs)


class NewBets(NamedTuple):
    """Some bets to add."""

    models: Ints  # [bet]: the sibling whose subtree it copies
    sizes: Floats  # [bet]


class _RegretTransfer:
    """Estimates a player's regret for any bet size, as if the other had met it like a sibling."""

    def __init__(self, game: ActionAbstraction, sums: list[NodeSums], player: int) -> None:
        tree, payoffs, own = game.tree, game.payoffs, sums[player]
        bets = np.flatnonzero((tree.mover == player) & (tree.size > 0))
        folds = tree.child_of_size(FOLD)[bets]
        matrices = payoffs.facing(player)[payoffs.kind[folds]] * payoffs.amount[folds, None, None]
        folded = np.einsum("bo,boh->bh", sums[1 - player].average[folds], matrices)
        # The regret is affine in the size: only the value of an immediate fold does not grow.
        self.fixed, self.growing = np.zeros((2, *own.regrets.shape))
        self.fixed[bets] = folded - own.values[bets]
        growth = 1 + 2 * tree.size[bets, None]
        self.growing[bets] = (own.regrets[bets] - self.fixed[bets]) / growth
        self.touched = np.count_nonzero(matrices)

    def regrets(self, models: Ints, sizes: Floats) -> Floats:
        """`[..., hand]`: the regret for bets of these sizes, each met as its model was."""
        regrets: Floats = self.fixed[models] + (1 + 2 * sizes[..., None]) * self.growing[models]
        return regrets


def choose_bets(
    game: ActionAbstraction, sums: list[NodeSums], candidates: Floats, factor: float, limit: float
) -> tuple[NewBets, float]:
    """The bets that meet the condition, at most one at a node, and the nodes touched to find them.

    With X the player's regret summed over infosets, and Y what the bet would add to that, the
    condition is: factor X / size < (X + (2 - 1/T) Y) / (size + the bet's size). A bet's size is
    the nodes that an iteration would touch in its subtree, and may not be above `limit`.
    """
    tree, size, touched = game.tree, game.costs.sum(), 0.0
    weight = 2 - 1 / max(sums[0].average[0, 0], 1)
    models, sizes = [], []
    for player, own in enumerate(sums):
        transfer = _RegretTransfer(game, sums, player)
        largest = tree.over_siblings(np.maximum, own.regrets).clip(0)
        bets = tree.moves[(tree.mover[tree.moves] == player) & (tree.size[tree.moves] > 0)]
        nodes, first = np.unique(tree.parent[bets], return_index=True)
        # Each [node, candidate], and then [node, candidate, hand].
        low, high, share = tree.neighbours(nodes, candidates, bets[first])
        below, above = transfer.regrets(low, candidates), transfer.regrets(high, candidates)
        mixed = above + share[..., None] * (below - above)
        gains = (mixed - largest[nodes, None]).clip(0).sum(axis=2)
        gains[np.isclose(tree.size[low], candidates) | np.isclose(tree.size[high], candidates)] = 0
        touched += transfer.touched + mixed.size + (tree.mover == player).sum() * mixed.shape[2]

        best = np.arange(len(nodes)), gains.argmax(axis=1)
        # The other player meets the new bet as the sibling that concedes less.
        conceded = [(x[best] - largest[nodes]).clip(0).sum(axis=1) for x in (below, above)]
        model = np.where(conceded[0] <= conceded[1], low[best], high[best])
        gain, cost, regret = gains[best], game.copy_costs[model], largest.sum()
        gain[cost > limit] = 0
        for k in np.argsort(-gain / cost, kind="stable")[: np.count_nonzero(gain)]:
            if factor * regret * (size + cost[k]) < (regret + weight * gain[k]) * size:
                models.append(model[k])
                sizes.append(candidates[best[1][k]])
                regret, size = regret + gain[k], size + cost[k]
    return NewBets(np.array(models, int), np.array(sizes)), touched


class Enlargement(NamedTuple):
    """A game just after some bets were added. The new nodes follow the old ones."""

    old: ActionAbstraction
    new: ActionAbstraction
    bets: NewBets
    copies: CopiedNodes

    @classmethod
    def of(cls, old: ActionAbstraction, bets: NewBets) -> "Enlargement":
        tree, copies = old.tree.with_bets(*bets)
        source = np.append(np.arange(len(old.tree)), copies.source)
        return cls(old, ActionAbstraction(tree, old.unit_payoffs.of_nodes(source)), bets, copies)

    def sides(self, player: int) -> tuple[Floats, Floats]:
        """`[new node, 1]` masks of the player's moves: from their own new bets on, and the rest."""
        moved = self.new.tree.mover[len(self.old.tree) :] == player
        gained = moved[self.copies.addition]
        return (moved & gained)[:, None] * 1.0, (moved & ~gained)[:, None] * 1.0


def by_transfer(step: Enlargement, sums: list[NodeSums]) -> list[NodeSums]:
    """The new nodes' sums: the siblings' own, with regrets and values rescaled to the new pot."""
    (models, sizes), (source, _, addition) = step.bets, step.copies
    scale = ((1 + 2 * sizes) / (1 + 2 * step.old.tree.size[models]))[addition, None]
    found = []
    for player, own in enumerate(sums):
        regrets, values = own.regrets[source] * scale, own.values[source] * scale
        regrets[: len(models)] = _RegretTransfer(step.old, sums, player).regrets(models, sizes)
        values[: len(models)] = own.values[models]
        gaining, facing = step.sides(player)
        average, rule_state = own.average[source] * facing, own.rule_state[source] * scale
        found.append(NodeSums(regrets * gaining, values * gaining, average, rule_state))
    return found


def discounted(step: Enlargement, sums: list[NodeSums], new: list[NodeSums]) -> list[NodeSums]:
    """The old and new sums together, times a w that keeps the regrets within CFR's bound.

    For a player, w is the sum of squared positive regrets without the new bets' own, over that with
    them. The smaller of the two is used. The rule takes the new nodes' regrets as its own.
    """
    weight = 1.0
    for own, added in zip(sums, new, strict=True):
        squares = np.square(added.regrets.clip(0)).sum(axis=1)
        at_bets, inside = np.split(squares, [len(step.bets.sizes)])
        before = np.square(own.regrets.clip(0)).sum() + inside.sum()
        if before > 0:
            weight = min(weight, float(before / (before + at_bets.sum())))
    return _joined(sums, [added._replace(rule_state=added.regrets) for added in new], weight)


def appended(step: Enlargement, sums: list[NodeSums], new: list[NodeSums]) -> list[NodeSums]:
    """The old and new sums together, where the new bets themselves start with no positive regret.

    That regret is for a past that the average is about to forget. It would swamp the small regrets
    of a fast rule, and hold back further bets for as long as it lasted.
    """
    joined = _joined(sums, new, 1.0)
    bets = len(step.old.tree) + np.arange(len(step.bets.sizes))
    for own in joined:
        own.regrets[bets], own.rule_state[bets] = own.regrets[bets].clip(max=0), 0
    return joined


def _joined(sums: list[NodeSums], new: list[NodeSums], weight: float) -> list[NodeSums]:
    """Each player's old rows and then the new ones, all times a weight."""
    pairs = (zip(own, added, strict=True) for own, added in zip(sums, new, strict=True))
    return [NodeSums(*(np.concatenate(pair) * weight for pair in own)) for own in pairs]


class RecoveryGames:
    """Small games that give new bets the past that they missed.

    In each, the bettor either stops and takes what the infoset has been worth so far, or makes the
    new bet. The other player arrives as their average strategy does. The games of one check are
    solved side by side, as one tree.

    Args:
        step: the new bets.
        sums: those of the game before them.
        age: the iterations to run for a bet that play always comes to.
        least: the fewest iterations to run.

    Attributes:
        iterations: how many `run` will take.
        touched: the nodes that it will touch, known beforehand so that a budget can refuse it.
    """

    def __init__(self, step: Enlargement, sums: list[NodeSums], age: float, least: int) -> None:
        self._step, self._sums = step, sums
        tree, (matrices, kind, _) = step.old.tree, step.old.unit_payoffs
        nodes = tree.parent[step.bets.models]
        # Per player [addition, hand]: their own reach of its node, summed over iterations.
        self._arrivals = [own.average[tree.last_moves[p, nodes]] for p, own in enumerate(sums)]
        meetings = [
            (matrices[kind[nodes]].sum(axis=2 - player) * arrivals).sum(axis=1)
            for player, arrivals in enumerate(self._arrivals)
        ]
        # As many iterations as chance and the other player have brought play here.
        visits = np.choose(1 - tree.player[nodes], meetings).max()
        self.iterations = max(math.ceil(visits * age / sums[0].average[0, 0]), least)
        choices = 2 * np.array(matrices.shape[1:])[tree.player[nodes]].sum()  # a stop and its value
        self.touched = self.iterations * float(step.new.costs[len(tree) :].sum() + choices)

    def run(self, capacities: Capacities) -> list[NodeSums]:
        """The new nodes' sums: the bettor's regrets, the other's average, and both rule states."""
        step, (tree, payoffs) = self._step, self._forest()
        models, addition = step.bets.models, step.copies.addition
        count, past = len(models), self._sums[0].average[0, 0]
        stops, new = slice(1 + count, 1 + 2 * count), slice(1 + 2 * count, None)
        start, entry = NodeSums.zeros(tree, payoffs), []
        for player, own in enumerate(self._sums):
            reach, bonus = np.ones_like(start[player].average), np.zeros_like(start[player].average)
            reach[new] = np.where(step.sides(player)[1], self._arrivals[player][addition] / past, 1)
            bonus[stops] = own.values[models] / past
            entry.append(SubgameEntry(reach, bonus))
        recovery = capacities.load(tree, payoffs, start, entries=entry)
        recovery.advance(self.iterations)

        found = []
        for player, (own, run) in enumerate(zip(self._sums, recovery.sums(), strict=True)):
            regrets, values, average = (array[new] / run.average[0, 0] for array in run[:3])
            regrets, values = regrets * past, values * past
            # The new bet is compared with the infoset's real past, not with the recovery game's.
            regrets[:count] += values[:count] - own.values[models]
            values[:count] = own.values[models]
            average *= self._arrivals[player][addition]
            gaining, facing = step.sides(player)
            weighted = regrets * gaining, values * gaining, average * facing
            found.append(NodeSums(*weighted, run.rule_state[new]))
        return found

    def _forest(self) -> tuple[BetTree, TreePayoffs]:
        """A root, then a decision for each addition, then a stop for each, then the new nodes."""
        old, new, count = self._step.old.tree, self._step.new.tree, len(self._step.bets.models)
        head, decisions, added = 1 + 2 * count, 1 + np.arange(count), np.arange(len(old), len(new))
        later = new.parent[added[count:]] - len(old) + head
        tree = BetTree(
            player=np.r_[CHANCE, new.mover[added[:count]], [TERMINAL] * count, new.player[added]],
            parent=np.r_[-1, 0 * decisions, decisions, decisions, later],
            size=np.r_[np.zeros(head), new.size[added]],
        )
        # Before the new nodes nothing pays, as at the game's root.
        return tree, self._step.new.payoffs.of_nodes(np.r_[np.zeros(head, int), added])
