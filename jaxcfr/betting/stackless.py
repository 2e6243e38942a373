"""An abstraction of a game with no stacks, as arrays over its nodes: cheap to read and to extend.

With no stacks, a called bet of x times the pot multiplies every later payoff by 1 + 2x. So the
subtree of any bet is that of a sibling, rescaled, and all payoffs are multiples of a few matrices.
SAEF and `continuous_exploitability` both rest on this.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxcfr.betting.restriction import FOLD, BetNode
from jaxcfr.betting.translation import lower_share
from jaxcfr.compiler.decisions import Floats, Ints
from jaxcfr.compiler.histories import runs
from jaxcfr.compiler.states import CHANCE, TERMINAL


class CopiedNodes(NamedTuple):
    """The nodes that some new bets bring, the bets themselves first. Each field is `[new node]`."""

    source: Ints  # the node that it copies
    parent: Ints  # numbered as in the enlarged tree
    addition: Ints  # which new bet it follows


@dataclasses.dataclass(frozen=True, eq=False)
class BetTree:
    """The public tree. Node 0 is the root, and every other comes after its parent.

    A move has the number of the node that it leads to.
    """

    player: Ints  # [node]: who moves there, or CHANCE or TERMINAL
    parent: Ints  # [node]: -1 at the root
    size: Floats  # [node]: of the move that leads here: FOLD, a bet's fraction, or else 0

    @classmethod
    def of(cls, root: BetNode) -> tuple["BetTree", list[BetNode]]:
        """The tree below a node, and the linked nodes in its order, which is breadth first."""
        nodes, parent, size = [root], [-1], [0.0]
        for number, node in enumerate(nodes):
            nodes += node.children
            parent += [number] * len(node.children)
            size += node.sizes or [0.0] * len(node.children)
        player = np.array([node.player for node in nodes])
        return cls(player, np.array(parent), np.array(size)), nodes

    def __len__(self) -> int:
        return len(self.player)

    @functools.cached_property
    def moves(self) -> Ints:
        """All nodes but the root, by parent and then by size."""
        return np.lexsort((self.size, self.parent))[1:]

    @functools.cached_property
    def width(self) -> Ints:
        """`[node]`: how many children it has."""
        return np.bincount(self.parent[1:], minlength=len(self))

    @functools.cached_property
    def first(self) -> Ints:
        """`[node]`: where its children begin in `moves`."""
        first: Ints = np.cumsum(self.width) - self.width
        return first

    @functools.cached_property
    def mover(self) -> Ints:
        """`[node]`: who made the move that leads here."""
        return np.append(CHANCE, self.player[self.parent[1:]])

    @functools.cached_property
    def levels(self) -> list[Ints]:
        """The nodes below the root, by depth."""
        return [nodes for nodes, _ in self.descend(np.zeros(1, int))]

    @functools.cached_property
    def last_moves(self) -> Ints:
        """`[player, node]`: the player's last move on the way here, or 0."""
        last = np.zeros((2, len(self)), int)
        for nodes in self.levels:
            own = self.mover[nodes] == np.arange(2)[:, None]
            last[:, nodes] = np.where(own, nodes, last[:, self.parent[nodes]])
        return last

    def child_of_size(self, size: float) -> Ints:
        """`[node]`: where its fold (FOLD) or its check or call (0) leads; itself if it has none."""
        child = np.arange(len(self))
        moves = np.flatnonzero((self.size == size) & (self.mover >= 0))
        child[self.parent[moves]] = moves
        return child

    def children(self, nodes: Ints) -> tuple[Ints, Ints]:
        """The children of some nodes, and for each the place of its parent among those."""
        place, rank = runs(self.width[nodes])
        return self.moves[self.first[nodes][place] + rank], place

    def descend(self, nodes: Ints) -> Iterator[tuple[Ints, Ints]]:
        """What `children` gives for these nodes, then for their children, and so on down."""
        while True:
            nodes, place = self.children(nodes)
            if not len(nodes):
                return
            yield nodes, place

    def subtree_sums(self, numbers: Floats) -> Floats:
        """`[node]`: its own number and those of all that it leads to."""
        sums = numbers.astype(float)
        for nodes in reversed(self.levels):
            sums += np.bincount(self.parent[nodes], sums[nodes], len(self))
        return sums

    def over_siblings(self, combine: np.ufunc, by_move: Floats) -> Floats:
        """`[node, hand]`: its moves' numbers combined, or 0 at a terminal."""
        combined, inner = np.zeros_like(by_move), np.flatnonzero(self.width)
        combined[inner] = combine.reduceat(by_move[self.moves], self.first[inner])
        return combined

    def neighbours(
        self, nodes: Ints, bets: Floats, lowest: Ints, deterministic: bool = False
    ) -> tuple[Ints, Ints, Floats]:
        """`[node, bet]`: the two moves that it is read as, and the probability of the smaller.

        Args:
            nodes: decisions.
            bets: real sizes.
            lowest: `[node]`: the smallest move that a bet may be read as.
            deterministic: as in `translate`.
        """
        # Complex numbers sort by their real part first.
        keys = (self.parent + 1j * self.size)[self.moves]
        above = np.searchsorted(keys, nodes[:, None] + 1j * bets)
        start = np.searchsorted(keys, nodes + 1j * self.size[lowest])[:, None]
        end = (self.first + self.width - 1)[nodes, None]
        low, high = (self.moves[place.clip(start, end)] for place in (above - 1, above))
        upper = self.size[high] + (low == high)
        share = lower_share(bets, self.size[low], upper, deterministic)
        return low, high, np.where(low == high, 1, share)

    def with_bets(self, models: Ints, sizes: Floats) -> tuple["BetTree", CopiedNodes]:
        """Add bets of these sizes, each beside its model and with a copy of the model's subtree."""
        parts = [CopiedNodes(models, self.parent[models], np.arange(len(models)))]
        start = len(self)
        for nodes, place in self.descend(models):
            parts.append(CopiedNodes(nodes, start + place, parts[-1].addition[place]))
            start += len(parts[-2].source)
        copies = CopiedNodes(*map(np.concatenate, zip(*parts, strict=True)))
        return BetTree(
            player=np.append(self.player, self.player[copies.source]),
            parent=np.append(self.parent, copies.parent),
            size=np.concatenate([self.size, sizes, self.size[copies.source[len(models) :]]]),
        ), copies

    def growth(self) -> Floats:
        """`[node]`: the pot as a multiple of the first, not counting an uncalled bet."""
        growth = np.ones(len(self))
        for nodes in self.levels:
            above = self.parent[nodes]
            called = self.size[above].clip(0) * (self.size[nodes] != FOLD)
            growth[nodes] = growth[above] * (1 + 2 * called)
        return growth

    def strategy(self, weights: Floats) -> Floats:
        """`[node, hand]`: each move's share of its siblings' weights, or uniform if all are 0."""
        mass = self.over_siblings(np.add, weights)[self.parent]
        shares: Floats = np.ones_like(weights) / self.width[self.parent, None].clip(1)
        np.divide(weights, mass, out=shares, where=mass > 0)
        return shares

    def plan(self, player: int, weights: Floats) -> Floats:
        """`[node, hand]`: the player's own reach, playing in proportion to each move's weight."""
        plan = self.strategy(weights)
        plan[self.mover != player] = 1
        for nodes in self.levels:
            plan[nodes] *= plan[self.parent[nodes]]
        return plan


class TreePayoffs(NamedTuple):
    """What the nodes of a `BetTree` pay. As first read, they leave out the growth of the pot."""

    matrices: Floats  # [kind, first player's hand, second's]
    # [node]: its matrix. That is chance's probability of dealing each pair of hands and coming
    # here, and at a terminal it is multiplied by the payoff.
    kind: Ints
    amount: Floats  # [node]: the first player wins this multiple of the matrix; 0 unless terminal

    def of_nodes(self, nodes: Ints) -> "TreePayoffs":
        """The payoffs of a tree whose nodes are copies of these."""
        return TreePayoffs(self.matrices, self.kind[nodes], self.amount[nodes])

    def facing(self, player: int) -> Floats:
        """`[kind, other's hand, own hand]`: the matrices as the player wins them."""
        return -self.matrices if player else self.matrices.swapaxes(1, 2)


def read_payoffs(name: str, tree: BetTree, nodes: list[BetNode]) -> TreePayoffs:
    """Read the payoffs, and check that they are zero-sum and scale with the pot."""
    root = nodes[0].state
    shape = tuple(map(len, root.hands))
    deal = np.broadcast_to(root.pair_weights(), shape)
    chance, growth = {0: deal / deal.sum()}, tree.growth()
    # Lines that differ only in the sizes of their bets share a pattern.
    pattern, patterns = [0], {(-1, 0.0): 0}
    matrices: dict[int, Any] = {}
    for number, node in enumerate(nodes):
        own = pattern[number]
        odds = dict(node.state.chance_outcomes()).values() if node.player == CHANCE else ()
        labels = np.sign(node.sizes).tolist() or range(len(odds))
        for label, probability in zip(labels, odds or [1] * len(labels), strict=True):
            pattern.append(patterns.setdefault((own, label), len(patterns)))
            chance.setdefault(pattern[-1], chance[own] * probability)
        matrix = chance[own]
        if node.player == TERMINAL:
            won, lost = (matrix * payoff / growth[number] for payoff in node.state.payoffs())
            matrix = matrices.get(own, won)
            if not np.abs([won + lost, won - matrix]).max() <= 1e-9 * np.abs(won).max():
                raise ValueError(
                    f"for saef and continuous_exploitability, {name} must be zero-sum, with "
                    "payoffs in proportion to the pot whatever the bets were, and is not at "
                    f"{node.state!r}. Solve it with fixed sizes, and use lifted_exploitability"
                )
        matrices.setdefault(own, matrix)
    return _pooled(np.array([matrices[p] for p in range(len(patterns))]), pattern, tree)


def _pooled(matrices: Floats, pattern: list[int], tree: BetTree) -> TreePayoffs:
    """Store the matrices that are equal but for their sign and rounding once."""
    flat = matrices.reshape(len(matrices), -1)
    sign = np.sign(flat[np.arange(len(flat)), (flat != 0).argmax(axis=1)])
    keys = np.round(flat * sign[:, None] / np.abs(flat).max().clip(1e-300), 13) + 0.0
    _, chosen, kind = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    amount = sign[pattern] * (tree.player == TERMINAL)
    return TreePayoffs((matrices * sign[:, None, None])[chosen], kind[pattern], amount)
