"""Lay out just the infosets and payoff rows that a pruning solver visits until its next review.

An infoset that is not visited keeps its strategy. So each of its sequences is a fixed multiple of
its *anchor*, the last visited sequence before it: payoff entries refer to the anchor, and the
sequence's sums are found from the anchor's afterwards. This runs on the host, where the cost
follows what is kept.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcfr.compiler.bounds import PayoffBounds
from jaxcfr.compiler.decisions import Bools, Floats, Ints
from jaxcfr.game import Game
from jaxcfr.kernels.operators import SparseOperator
from jaxcfr.kernels.stages import PlayerStage, Stage
from jaxcfr.kernels.sums import Segments, index_array
from jaxcfr.kernels.treeplex import Block, Treeplex
from jaxcfr.solvers.prune_state import PruneState, changing, with_changes
from jaxcfr.solvers.state import PlayerState, SolverState


class _KeptRows(NamedTuple):
    """What is kept of one row group of an operator."""

    owners: Ints  # [row]: old slots
    weights: Floats  # [row, entry]
    anchors: list[Ints]  # per other player [row, entry]: old slots


class _Columns(NamedTuple):
    """Where the infosets of a padded block lie in the whole one."""

    infosets: Ints  # [level, column]: flat; -1 on padding
    actions: Ints  # [level, action, column]: likewise

    @classmethod
    def of(cls, visited: Bools, width: int, size: int) -> "_Columns":
        (levels, count), (level, infoset) = visited.shape, np.nonzero(visited)
        chosen = np.full((levels, 1, size), -1)
        chosen[level, 0, visited.cumsum(axis=1)[visited] - 1] = infoset
        rows = np.arange(levels * width).reshape(levels, width, 1)
        infosets = np.where(chosen < 0, -1, rows[:, :1] // width * count + chosen)
        return cls(infosets[:, 0], np.where(chosen < 0, -1, rows * count + chosen))

    def gather(self, whole: Any) -> Any:
        index = self.actions if whole.ndim == 3 else self.infosets
        return np.where(index < 0, np.zeros((), whole.dtype), whole.ravel()[index])

    def scatter(self, whole: Any, part: Any) -> Any:
        index, changed = self.actions if whole.ndim == 3 else self.infosets, whole.copy()
        changed.ravel()[index[index >= 0]] = part[index >= 0]
        return changed


class _PlayerPart:
    """One player's part."""

    def __init__(self, player_stage: PlayerStage, own_state: PlayerState) -> None:
        self.player_stage, self.blocks = player_stage, player_stage.treeplex.blocks
        self.visited = [
            np.asarray(prune_state.visited & block.mask[:, 0])
            for prune_state, block in zip(own_state.rule_state, self.blocks, strict=True)
        ]
        shapes = [block.mask.shape for block in self.blocks]
        visited = _by_slot(True, [x[:, None] for x in self.visited], shapes)
        self.live = visited & _by_slot(False, [x.active for x in own_state.rule_state], shapes)
        self.likely = _by_slot(
            True, [prune_state.likely for prune_state in own_state.rule_state], shapes
        )
        # A relay is never an anchor, since checkpoints leave its sums out.
        self.frozen = ~visited | (np.asarray(player_stage.sequence) == 0)
        self.frozen[0] = False
        parent = _by_slot(0, [block.parent[:, None] for block in self.blocks], shapes)
        self.anchor = np.where(self.frozen, parent, np.arange(len(parent)))
        self.factor = np.where(self.frozen, _by_slot(1, own_state.strategy or (), shapes), 1)
        while len(pending := np.flatnonzero(self.frozen[self.anchor])):
            above = self.anchor[pending]
            self.factor[pending] *= self.factor[above]
            self.anchor[pending] = self.anchor[above]

    def rows(self, operator: Any, others: Sequence["_PlayerPart"]) -> list[_KeptRows]:
        slots = np.flatnonzero(self.live)
        row = (
            slots if operator.segments.row is None else operator.segments.row[slots].astype(int) - 1
        )
        groups = []
        for weights, ends in zip(operator.weights, operator.slots, strict=True):
            inside = (row >= 0) & (row < len(weights))
            kept, ends = weights[row[inside]], [x[row[inside]] for x in ends]
            if operator.multiples is not None:
                kept *= operator.multiples[slots[inside], None]
            for other, end in zip(others, ends, strict=True):
                kept *= other.factor[end] * other.likely[end]
            used = kept.any(axis=1)
            anchors = [other.anchor[end[used]] for other, end in zip(others, ends, strict=True)]
            groups.append(_KeptRows(slots[inside][used], kept[used], anchors))
            row = row - len(weights)
        return groups

    def pad(self, sizes: Sequence[int]) -> None:
        """Choose the new numbers, with room for so many infosets in each level of each block."""
        widths = [block.mask.shape[1] for block in self.blocks]
        self.columns = list(map(_Columns.of, self.visited, widths, sizes))
        masks, parents = [b.mask for b in self.blocks], [b.parent for b in self.blocks]
        self.old_slot, self.new_slot = _renumbering(masks, [c.actions for c in self.columns])
        _, self.new_value = _renumbering(parents, [c.infosets for c in self.columns])

    def treeplex(self) -> Treeplex:
        blocks = []
        for block, columns in zip(self.blocks, self.columns, strict=True):
            children = block.children.reshape(block.mask.size, -1)[columns.actions]
            parent = self.new_slot[columns.gather(block.parent)]
            blocks.append(Block(columns.gather(block.mask), parent, self.new_value[children]))
        return Treeplex(tuple(blocks), self.new_value[self.player_stage.treeplex.roots])

    def operator(
        self, groups: list[_KeptRows], sizes: Sequence[int], others: Sequence["_PlayerPart"]
    ) -> SparseOperator:
        row, start = np.zeros(len(self.old_slot), int), 1
        weights, slots = [], []
        for (owners, kept, anchors), size in zip(groups, sizes, strict=True):
            row[self.new_slot[owners]] = start + np.arange(len(owners))
            start, room = start + size, ((0, size - len(owners)), (0, 0))
            weights.append(np.pad(kept, room))
            pairs = zip(others, anchors, strict=True)
            slots.append(tuple(np.pad(other.new_slot[x], room) for other, x in pairs))
        return SparseOperator(tuple(weights), tuple(slots), Segments(index_array(row, start)))

    def gather(self, own_state: PlayerState) -> PlayerState:
        def blocks(arrays: Any) -> Any:
            return tuple(
                jax.tree.map(c.gather, x) for c, x in zip(self.columns, arrays, strict=True)
            )

        def by_slot(array: Any) -> Any:
            return np.where(self.old_slot < 0, 0, array[self.old_slot])

        without_review_arrays = (
            prune_state.without_review_arrays() for prune_state in own_state.rule_state
        )
        sums = by_slot(own_state.plan), by_slot(own_state.average)
        return PlayerState(blocks(without_review_arrays), blocks(own_state.strategy), *sums)

    def scatter(
        self, whole: PlayerState, part: PlayerState, count: int, settled: float
    ) -> PlayerState:
        """The whole state, less its plan, given the count and weight of the past iterations."""

        def blocks(*arrays: Any) -> Any:
            triples = zip(self.columns, *arrays, strict=True)
            return tuple(jax.tree.map(columns.scatter, x, y) for columns, x, y in triples)

        changes = blocks(map(changing, whole.rule_state), map(changing, part.rule_state))
        rule_state: list[PruneState] = list(map(with_changes, whole.rule_state, changes))
        shapes = [block.mask.shape for block in self.blocks]
        seen = (
            _by_slot(count, [prune_state.seen for prune_state in rule_state], shapes)[self.anchor]
            * self.factor
        )
        pairs = zip(rule_state, self.player_stage.treeplex.split(seen), strict=True)
        rule_state = [prune_state._replace(seen=block) for prune_state, block in pairs]

        average: Any = np.array(whole.average)
        average[self.old_slot[self.old_slot >= 0]] = part.average[self.old_slot >= 0]
        before = _by_slot(settled, [prune_state.settled for prune_state in rule_state], shapes)
        followed = before + (average - before)[self.anchor] * self.factor
        average = np.where(self.frozen, followed, average)
        return PlayerState(
            tuple(rule_state), blocks(whole.strategy, part.strategy), whole.plan, average
        )


class Compaction:
    """What one interval visits of a game with the sparse operator. All arrays are NumPy's.

    Attributes:
        needed: the least size of each block and row group.
    """

    def __init__(self, game: Game, state: SolverState) -> None:
        player_stages, states = game.stages[0].players, state.player_states[0]
        self.game, self.sides = game, list(map(_PlayerPart, player_stages, states))
        has_bounds = any(
            prune_state.bounds for own_state in states for prune_state in own_state.rule_state
        )
        operators = [
            [player_stage.operator for player_stage in player_stages],
            *(game.reach or ()) * has_bounds,
        ]
        self.rows = [
            [side.rows(own[player], self._others(player)) for own in operators]
            for player, side in enumerate(self.sides)
        ]
        columns = (x.sum(axis=1).max() for side in self.sides for x in side.visited)
        rows = (len(group.owners) for own in self.rows for groups in own for group in groups)
        self.needed = np.array([*columns, *rows], int)

    def small_game(self, sizes: Ints) -> Game:
        """The game that `gather` and `scatter` then refer to. Its shapes depend only on `sizes`."""
        room = iter(sizes.tolist())
        for side in self.sides:
            side.pad([next(room) for _ in side.blocks])
        player_stages, reach = [], []
        for player, (side, own) in enumerate(zip(self.sides, self.rows, strict=True)):
            others = self._others(player)
            operators = [side.operator(rows, [next(room) for _ in rows], others) for rows in own]
            player_stages.append(
                PlayerStage(
                    side.treeplex(), operators[0], side.player_stage.sequence[side.old_slot]
                )
            )
            reach.append(operators[-1])
        return Game(
            (Stage(tuple(player_stages)),), (), reach=(tuple(reach),), bounds=PayoffBounds((), ())
        )

    def gather(self, state: SolverState) -> SolverState:
        states = tuple(map(_PlayerPart.gather, self.sides, state.player_states[0]))
        return dataclasses.replace(state, player_states=(states,))

    def scatter(self, whole: SolverState, part: SolverState) -> SolverState:
        """The whole state with the part's progress, and with its old plans."""
        past = int(part.iteration - part.extras["reviewed"]), float(part.extras["settled"])
        triples = zip(self.sides, whole.player_states[0], part.player_states[0], strict=True)
        states = tuple(side.scatter(old, new, *past) for side, old, new in triples)
        return dataclasses.replace(part, player_states=(states,))

    def _others(self, player: int) -> list[_PlayerPart]:
        return self.sides[:player] + self.sides[player + 1 :]


def _by_slot(root: Any, blocks: Sequence[Any], shapes: Sequence[tuple[int, ...]]) -> Any:
    flat = [np.broadcast_to(x, shape).ravel() for x, shape in zip(blocks, shapes, strict=True)]
    return np.concatenate([np.array([root], flat[0].dtype if flat else None), *flat])


def _renumbering(whole: Sequence[Any], picked: Sequence[Ints]) -> tuple[Ints, Ints]:
    """For arrays laid end to end after a place 0: each new place's old one or -1, and back or 0."""
    starts = np.cumsum([1, *(array.size for array in whole)])
    parts = (
        np.where(x < 0, -1, start + x).ravel() for start, x in zip(starts, picked, strict=False)
    )
    old = np.concatenate([[0], *parts])
    new = np.zeros(starts[-1], int)
    new[old[old >= 0]] = np.flatnonzero(old >= 0)
    return old, index_array(new, len(old))
