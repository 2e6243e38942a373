"""The abstract game: with perfect recall, the buckets are the infosets of a smaller game.

It has one stage and no private hands, and any solver or evaluator takes it as it does any other.
Its payoffs are the sums of the full game's, so a bucket's values are the sums of its members'.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from jaxcfr.abstraction.bucket_maps import bucket_sum
from jaxcfr.abstraction.bucket_payoffs import (
    BucketTerminals,
    NoAbstractGame,
    Scaled,
    public_terminals,
    spot_terminals,
)
from jaxcfr.abstraction.numbering import NumberedBuckets
from jaxcfr.compiler.decisions import Floats, Ints
from jaxcfr.compiler.layout import Layout, compact_layout, laid_out_players, single_stage
from jaxcfr.compiler.outline import Outline, Tree
from jaxcfr.compiler.padding import Costs, in_chunks
from jaxcfr.compiler.public_tree import PublicTree
from jaxcfr.compiler.treeplex_layout import TreeplexLayout, lay_out_treeplex
from jaxcfr.game import Game, compiled_game
from jaxcfr.holdem.outline import is_spot
from jaxcfr.kernels.buckets import BucketOperator
from jaxcfr.kernels.stages import Operators
from jaxcfr.kernels.sums import index_array


def abstract_game(full: Outline, numbered: list[NumberedBuckets]) -> Game:
    """The game of every player's buckets.

    Raises:
        NoAbstractGame: with the reason.
    """
    if not (is_spot(full) or isinstance(full, Tree | PublicTree)):
        raise NoAbstractGame(f"the payoffs of {full.name} are not those of a tree")
    if not all(own.has_perfect_recall for own in numbered):
        raise NoAbstractGame("they have imperfect recall")

    def shared() -> dict[str, Any]:
        players = tuple(own.as_decisions() for own in numbered)
        same = {key: getattr(full, key) for key in ("histories", "num_action_ids")}
        return {"name": f"{full.name} in buckets", "players": players, **same}

    if isinstance(full, Tree):
        pairs = zip(numbered, full.sequences.T, strict=True)
        ends = np.hstack([own.sequences(sequences) for own, sequences in pairs])
        tree = Tree(**shared(), sequences=ends, chance=full.chance, payoffs=full.payoffs)
        return compiled_game(tree, compact_layout(tree))
    if isinstance(full, PublicTree):
        terminals = public_terminals(full, numbered)
    else:
        assert is_spot(full)
        terminals = spot_terminals(full.structure, numbered)
    outline = BucketOutline(**shared(), full=full, terminals=terminals)
    return compiled_game(outline, outline.layout(complete=False))


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class BucketOutline(Outline):
    """The abstract game of a hold'em spot or a public tree, whose terminals pay by matrices."""

    full: Outline
    terminals: list[BucketTerminals]

    @property
    def expanded(self) -> NoReturn:
        raise ValueError(
            f"this needs every terminal history, as sampling, matches and solve_exact do, but "
            f"{self.name} has summed them up: use the game that it is the abstract game of"
        )

    @property
    def is_constant_sum(self) -> bool:
        return self.full.is_constant_sum

    @property
    def payoff_sizes(self) -> Floats:
        return self.full.payoff_sizes

    @property
    def payoff_checksums(self) -> list[float]:
        # Buckets are named after one member each, so the names do not tell all buckets apart.
        squares = sum(float(np.square(x.pool).sum()) for x in self._payoffs(0))
        return [squares, *self.full.payoff_checksums]

    @property
    def pot(self) -> float | None:
        return self.full.pot

    def payoff_extremes(self, player: int) -> tuple[Ints, Floats, Floats]:
        parts = []
        for group in self.terminals:
            ends, (least, most) = group.sequences[player], group.extremes[player]
            terminal = np.nonzero(ends >= 0)[0]
            parts.append((ends[ends >= 0], least[terminal], most[terminal]))
        ends, least, most = map(np.concatenate, zip(*parts, strict=True))
        return ends, least, most

    def layout(self, complete: bool) -> Layout:
        """The arrays, with forced moves too if `complete`."""
        costs = Costs.for_payoffs(sum(group.sequences[0].size for group in self.terminals))
        players = [lay_out_treeplex(p, (p.width > 1) | complete, costs) for p in self.players]
        operators = [self._operator(players, p, self._payoffs(p)) for p in (0, 1)]
        return single_stage(self, players, operators)

    def complete_layout(self) -> Layout:
        return self.layout(complete=True)

    def reach_operators(self, layout: Layout) -> Operators:
        players, _ = laid_out_players(self, np.zeros((2, 0), int), layout)
        chance = [group.chance for group in self.terminals]
        return (tuple(self._operator(players, player, chance) for player in (0, 1)),)

    def _payoffs(self, player: int) -> list[Scaled]:
        return [group.payoffs[player] for group in self.terminals]

    def _operator(
        self, players: Sequence[TreeplexLayout], player: int, amounts: list[Scaled]
    ) -> BucketOperator:
        own, other = players[player], players[1 - player]
        matrices, scales, slots, targets = [], [], [], []
        for group, (pool, matrix, scale) in zip(self.terminals, amounts, strict=True):
            ours, theirs = group.sequences[player], group.sequences[1 - player]
            place, of_chunk, length = in_chunks(matrix, may_hold_all=True)
            terminal = np.full((len(of_chunk), length), -1)
            terminal.flat[place] = np.arange(len(place))
            is_real = (terminal >= 0)[..., None] & (ours[terminal] >= 0)
            chosen = pool[of_chunk]
            matrices.append(np.ascontiguousarray(chosen if player else chosen.swapaxes(1, 2)))
            scales.append(np.append(scale, 0)[terminal])
            # Padding reads any slot, which its row of the matrix then multiplies by 0.
            slots.append(
                index_array(other.nearest_slot[theirs[terminal]], other.treeplex.num_slots)
            )
            targets.append(np.where(is_real, own.nearest_slot[ours[terminal]], -1).ravel())
        summing = bucket_sum(np.concatenate(targets), own.treeplex.num_slots)
        return BucketOperator(tuple(matrices), tuple(scales), tuple(slots), summing)
