"""CFR for SAEF, on a tree that keeps growing.

A compiled game has fixed shapes, and SAEF adds bets every few iterations. So a `Capacity` lays each
tree out with spare room, and most additions need no new compilation. Slots move whenever the tree
is laid out again, so between calls the regrets and averages are kept by node, as `NodeSums`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.betting.stackless import BetTree, TreePayoffs
from jaxcfr.compiler.decisions import Decisions, Floats, Ints
from jaxcfr.compiler.padding import BlockPlacement, rank_within
from jaxcfr.compiler.treeplex_layout import lay_out_treeplex, padded_to, widened
from jaxcfr.game import Game
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.operators import ConstantOperator, HandMatrixOperator, RangeOperator
from jaxcfr.kernels.stages import PlayerStage, Stage
from jaxcfr.kernels.sums import Segments, index_array
from jaxcfr.kernels.treeplex import Treeplex
from jaxcfr.kernels.xla import ONE_CORE, PLAIN_EMITTERS, SAME_BITS
from jaxcfr.solvers.rules import Feedback, Rule
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.state import PlayerState, SolverState, with_plans

# A new capacity is this many times as large as its first tree, and holds at least so many nodes.
# On a small tree an iteration's time is mostly fixed, so there the padding is nearly free.
_SPARE, _SMALL_TREE = 2.5, 5_000
# Infosets with up to so many actions may get a narrow block, in place of their height's widest.
_WIDTHS = (2, 4, 7)
_WORTH_A_BLOCK = 8_000  # the gathers that such a block must save in an iteration
_CHUNK = 32  # so many terminals share a copy of their matrix
_SPARE_ROOTS = 256  # room for further infosets that follow no move of the player's

# A context in which a compilation is timed.
_Timer: TypeAlias = Callable[[], contextlib.AbstractContextManager[None]]


class _CapacityExceeded(Exception):
    """A tree does not fit a capacity's shapes."""


class _BlockShape(NamedTuple):
    """The padded shape of one block of a treeplex."""

    height: int  # the most decisions of the player's that can follow its infosets
    actions: int
    children: int  # the most infosets that directly follow one action
    columns: int  # how many infosets it holds


class Capacity:
    """Padded shapes. The first tree that is laid out sets them, `spare` times as large as it is."""

    def __init__(self, spare: float) -> None:
        self._spare = spare
        self._shapes: dict[int, list[_BlockShape]] = {}
        self._lengths: dict[tuple[str, int], int] = {}

    def lay_out(self, tree: BetTree, payoffs: TreePayoffs) -> list[tuple[PlayerStage, Ints]]:
        """Lay a tree out in these shapes. `payoffs` must include the growth of the pot.

        Returns:
            For each player, a stage whose `sequence` gives the node of each slot, and `[node]`:
            the slot of the player's last move on the way there.
        """
        treeplexes, slots = zip(*(self._treeplex(tree, payoffs, p) for p in (0, 1)), strict=True)
        placed = []
        for player, (treeplex, slot) in enumerate(zip(treeplexes, slots, strict=True)):
            moves, node = np.flatnonzero(tree.mover == player), np.zeros(treeplex.num_slots, int)
            node[slot[moves]] = moves
            operator = self._payoff(payoffs, player, treeplexes, slots)
            placed.append((PlayerStage(treeplex, operator, node), slot))
        return placed

    def _length(self, name: tuple[str, int], needed: int, wanted: float) -> int:
        """The padded length of an axis, which is `wanted` if this is the first tree."""
        if needed > (length := self._lengths.setdefault(name, math.ceil(wanted))):
            raise _CapacityExceeded
        return length

    def _treeplex(self, tree: BetTree, payoffs: TreePayoffs, player: int) -> tuple[Treeplex, Ints]:
        """The player's treeplex, and `[node]`: the slot of their last move."""

        def place(*sizes: Ints) -> list[BlockPlacement]:
            if player not in self._shapes:
                self._shapes[player] = _block_shapes(self._spare, *sizes)
            return _place_infosets(self._shapes[player], *sizes)

        nodes = np.flatnonzero(tree.player == player)
        moves, _ = tree.children(nodes)
        sequence = np.zeros(len(tree), int)
        sequence[moves] = 1 + np.arange(len(moves))
        sequence = sequence[tree.last_moves[player]]
        unnamed = [("",) * width for width in range(tree.width.max() + 1)]
        actions = [unnamed[width] for width in tree.width[nodes].tolist()]
        decisions = Decisions([""] * len(nodes), actions, sequence[nodes], np.append(0, moves))
        hands = (payoffs.matrices.shape[1 + player],)
        treeplex, slot, _ = lay_out_treeplex(decisions, np.ones(len(nodes), bool), place, hands)
        count = treeplex.roots.shape[-1]
        length = self._length(("roots", player), count, count + _SPARE_ROOTS)
        return widened(treeplex, length, [x.children for x in self._shapes[player]]), slot[sequence]

    def _payoff(
        self,
        payoffs: TreePayoffs,
        player: int,
        treeplexes: tuple[Treeplex, ...],
        slots: tuple[Ints, ...],
    ) -> HandMatrixOperator:
        """The player's operator, with the terminals in chunks that each have one matrix."""
        paying = np.flatnonzero(payoffs.amount)
        kind, own = payoffs.kind[paying], slots[player][paying]
        chunks = -(-np.bincount(kind) // _CHUNK)
        wanted = self._spare * len(paying) / _CHUNK + len(payoffs.matrices)
        count = self._length(("chunks", player), int(chunks.sum()), wanted)
        place = (np.cumsum(chunks) - chunks)[kind] * _CHUNK + rank_within(kind)
        # The last chunk stays zero, for padding to read.
        scales, others = np.zeros((count + 1, _CHUNK)), np.zeros((count + 1, _CHUNK), int)
        scales.flat[place], others.flat[place] = payoffs.amount[paying], slots[1 - player][paying]
        rank = rank_within(own)
        most = int(rank.max(initial=0)) + 1
        shape = treeplexes[player].num_slots, self._length(("terminals", player), most, most)
        terminals = np.full(shape, scales.size - 1)
        terminals[own, rank] = place
        kinds = np.repeat(np.arange(len(chunks)), chunks)
        return HandMatrixOperator(
            matrices=payoffs.facing(player)[padded_to(kinds, count + 1)],
            scales=scales,
            slots=index_array(others, treeplexes[1 - player].num_slots),
            terminals=(index_array(terminals, scales.size),),
            segments=Segments(None),
        )


def _block_shapes(spare: float, height: Ints, width: Ints, fan_out: Ints) -> list[_BlockShape]:
    """For each height from the top, narrow blocks where they pay, and one that fits any infoset."""
    shapes = []
    for level in reversed(range(height.max(initial=-1) + 1)):
        widths, fan_outs = width[height == level], fan_out[height == level]
        widest, most = (int(1.5 * x.max()) + 6 * bool(x.any()) for x in (widths, fan_outs))
        # Infosets with bets gain more, so a share of them will outgrow any narrow block.
        left, drift = np.ones(len(widths), bool), (spare - 1) * (widths > 2).sum() / 2
        for actions in _WIDTHS:
            if not (members := left & (widths <= actions)).any():
                members = widths <= actions
            usual = np.quantile(fan_outs[members], 0.9) if members.any() else 0
            children = min(most, math.ceil(1.25 * usual) + (actions // 2 if usual else 0))
            members &= left & (fan_outs <= children)
            columns = math.ceil(spare * members.sum() + (drift if actions == _WIDTHS[-1] else 0))
            if columns * (widest * (6 + most) - actions * (6 + children)) > _WORTH_A_BLOCK:
                shapes.append(_BlockShape(level, actions, children, columns))
                left &= ~members
                drift /= 8 if actions == _WIDTHS[-1] else 1
        shapes.append(_BlockShape(level, widest, most, math.ceil(spare * left.sum() + drift) + 4))
    return shapes


def _place_infosets(
    shapes: list[_BlockShape], height: Ints, width: Ints, fan_out: Ints
) -> list[BlockPlacement]:
    """Put each infoset in the first block that has a column for it."""
    left, placements = np.ones(len(height), bool), []
    for level, actions, children, columns in shapes:
        fits = left & (height == level) & (width <= actions) & (fan_out <= children)
        members = np.flatnonzero(fits)[:columns]
        left[members], column = False, np.arange(len(members))
        placements.append(BlockPlacement(members, 0 * column, column, (1, actions, columns)))
    if left.any():
        raise _CapacityExceeded
    return placements


class NodeSums(NamedTuple):
    """One player's sums over iterations, each `[move, hand]`. Other players' moves hold zeros."""

    regrets: Any
    values: Any  # of the strategy, at the infoset where the move is made
    average: Any  # the player's own reach. Row 0, the root, counts the iterations.

    @classmethod
    def zeros(cls, tree: BetTree, payoffs: TreePayoffs) -> list[NodeSums]:
        return [cls(*np.zeros((3, len(tree), hands))) for hands in payoffs.matrices.shape[1:]]


class SubgameEntry(NamedTuple):
    """How one player comes to the parts of a game that are solved alone, each `[move, hand]`."""

    reach: Floats  # the probability of arriving at the part that holds the move
    bonus: Floats  # what the move wins whatever the other player does


class _RegretsAndValues(Rule):
    """Regret matching that also sums each infoset's value, which a new action is compared with."""

    def update(self, state: Any, feedback: Feedback) -> tuple[jax.Array, Any]:
        regrets = state[0] + feedback.regrets
        return regrets, (regrets, state[1] + feedback.expected)


class Capacities:
    """The shapes that CFR has been compiled for. A game and its recovery games share them."""

    def __init__(self, compiling: _Timer = contextlib.nullcontext) -> None:
        self.compiled: list[Capacity] = []
        self._compiling = compiling

    def load(
        self, tree: BetTree, payoffs: TreePayoffs, entries: Sequence[SubgameEntry] = ()
    ) -> DeviceTree:
        """Put a tree on the device, in the first capacity that it fits or else in a new one."""
        for capacity in self.compiled:
            with contextlib.suppress(_CapacityExceeded):
                return DeviceTree(tree, capacity.lay_out(tree, payoffs), entries)
        self.compiled.append(Capacity(max(_SPARE, _SMALL_TREE / len(tree))))
        on_device = DeviceTree(tree, self.compiled[-1].lay_out(tree, payoffs), entries)
        with self._compiling():
            on_device.run(NodeSums.zeros(tree, payoffs), 0)
        return on_device


class DeviceTree:
    """A tree that is laid out and on the device, with the maps between its nodes and its slots."""

    def __init__(
        self,
        tree: BetTree,
        layouts: list[tuple[PlayerStage, Ints]],
        entries: Sequence[SubgameEntry],
    ) -> None:
        self._tree, self._layouts, players = tree, layouts, []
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
        with jax.enable_x64(True):
            self.game = jax.device_put(Game((Stage(tuple(players)),), numberings=()))

    def run(self, sums: Sequence[NodeSums], count: int) -> list[NodeSums]:
        """The sums after more iterations of CFR with alternating updates."""
        # Padding reads the root's row. Its regrets are 0, and nothing reads its average back.
        pairs = zip(self._layouts, sums, strict=True)
        by_slot = [np.stack(own).take(stage.sequence, axis=1) for (stage, _), own in pairs]
        with jax.enable_x64(True):
            by_slot = jax.device_get(_iterate(self.game, by_slot, count))
        after = []
        for player, ((_, slot), arrays) in enumerate(zip(self._layouts, by_slot, strict=True)):
            by_node = arrays.take(slot, axis=1) * (self._tree.mover == player)[:, None]
            by_node[:, 0] = arrays[:, 0]
            after.append(NodeSums(*by_node))
        return after


def iterate(game: Game, sums: list[jax.Array], count: int) -> list[jax.Array]:
    """Advance each player's `NodeSums`, stacked as `[field, slot, hand]`, by way of a solver."""

    def resumed(treeplex: Treeplex, stacked: jax.Array) -> PlayerState:
        regrets, values = treeplex.split(stacked[0]), treeplex.split(stacked[1])
        rule_state = tuple(zip(regrets, (block[:, 0] for block in values), strict=True))
        return PlayerState(rule_state, treeplex.normalise(regrets), None, stacked[2])

    def stacked(treeplex: Treeplex, own: PlayerState) -> jax.Array:
        regrets = tuple(block for block, _ in own.rule_state)
        values = tuple(jnp.broadcast_to(v[:, None], r.shape) for r, v in own.rule_state)
        joined = (treeplex.join(blocks, own.average.dtype) for blocks in (regrets, values))
        return jnp.stack([*joined, own.average])

    treeplexes = [own.treeplex for own in game.stages[0].players]
    # Plain CFR treats all iterations alike, so it need not know how many came before.
    state = SolverState((tuple(map(resumed, treeplexes, sums)),), iteration=jnp.zeros((), int))
    state = Solver(_RegretsAndValues()).advance(game, with_plans(game, state), count)
    return list(map(stacked, treeplexes, state.player_states[0]))


_iterate = jit(iterate, compiler_options=ONE_CORE | PLAIN_EMITTERS | SAME_BITS)
