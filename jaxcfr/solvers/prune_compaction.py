"""Lay out just the part of a game that a pruning solver needs for a stretch of iterations.

A player's infoset is kept if some payoff below it is *live*: the player has not pruned it, and the
others have lately played towards it. At any other infoset all values are 0, so it *rests*: its
strategy stays, and its regrets are only discounted. Each of its sequences is then a fixed multiple
of its *anchor*, the last kept sequence before it. Payoffs refer to the anchor, and the sequence's
average is found from the anchor's afterwards.

`advance_stretch` runs the smaller game, and stops when something that was left out gains reach.
All else here runs on the host, with NumPy's arrays.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.compiler.decisions import Bools, Ints
from jaxcfr.game import Game
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.operators import Anchors
from jaxcfr.kernels.stages import PlayerStage, Stage
from jaxcfr.kernels.sums import Room, index_array, padded_rows
from jaxcfr.kernels.treeplex import Block, Treeplex
from jaxcfr.solvers.pruning import PartialPruning
from jaxcfr.solvers.rules import Feedback, RuleState, apply_rule
from jaxcfr.solvers.state import PlayerState, SolverState


class SmallGame(NamedTuple):
    """What stays fixed in a stretch."""

    game: Game
    watched: tuple[Bools, ...]  # per player [slot]: where reach would lead to a payoff left out


class Stretch(NamedTuple):
    """What changes in a stretch."""

    state: SolverState  # its averages start from 0
    kept: Any  # what the whole averages have kept of themselves; in float32 it would drift
    # The rule's state at two infosets that rest, with one action each. Its numbers start from 1 at
    # the first and -1 at the second, so they are the discounts so far.
    resting: RuleState


def advance_stretch(
    solver: PartialPruning, small: SmallGame, stretch: Stretch, goal: jax.Array, stride: jax.Array
) -> tuple[Stretch, Stretch, jax.Array]:
    """Iterate until the goal, or until a stride in which something watched is played.

    Returns:
        The stretch before and after the last stride, and whether that stride is right.
    """

    def iterate(_: jax.Array, stretch: Stretch) -> Stretch:
        timestep, zeros = solver.timestep(stretch.state), jnp.zeros((1, 2), stretch.state.dtype)
        unreached = Feedback(zeros, zeros[0], zeros + 1, zeros == 0, timestep.t)
        _, resting = apply_rule(solver.kept_rule(timestep.decay), stretch.resting, unreached)
        state = solver.iterate_as_pruned(small.game, stretch.state)
        return Stretch(state, stretch.kept * timestep.decay, resting)

    def take_stride(carry: tuple[Any, ...]) -> tuple[Stretch, Stretch, jax.Array]:
        before = carry[1]
        after = lax.fori_loop(
            0, jnp.minimum(stride, goal - before.state.iteration), iterate, before
        )
        # The average holds every earlier plan of the stretch, so one test covers the stride.
        pairs = zip(after.state.player_states[0], small.watched, strict=True)
        strays = [jnp.any((own.average + own.plan > 0) & x) for own, x in pairs]
        return before, after, ~jnp.any(jnp.stack(strays))

    start = stretch, stretch, jnp.array(True)
    return lax.while_loop(lambda x: x[2] & (x[1].state.iteration < goal), take_stride, start)


class Compaction:
    """The live part of a game of one stage, and the maps between its state and the whole one.

    Attributes:
        nodes: the sequences and payoff entries that are live.
    """

    def __init__(
        self, solver: PartialPruning, game: Game, state: SolverState, played: Sequence[Bools]
    ) -> None:
        """Choose what to keep.

        Args:
            played: per player `[slot]`: what they are likely to play. It must include their plans
                before and after the last iteration, so that what rests has had values of 0 once.
        """
        self.solver, self.state = solver, state
        owns = zip(game.stages[0].players, state.player_states[0], played, strict=True)
        self.parts = [_Part(stage, own, solver.active(own), x) for stage, own, x in owns]
        counts = _count_entries(game.stages[0], [part.is_live for part in self.parts])
        self.nodes = sum(map(_Part.keep, self.parts, jax.device_get(counts)))

    def small_game(self, room: Room) -> SmallGame | None:
        """The game that `gather` and `scatter` then refer to, if its operators allow one."""
        treeplexes = [part.lay_out(room) for part in self.parts]
        anchors, watched = zip(*map(_Part.anchors, self.parts, treeplexes), strict=True)
        players = []
        for player, (part, treeplex) in enumerate(zip(self.parts, treeplexes, strict=True)):
            slots = np.where(part.is_paid[part.old_slot], part.old_slot, -1)
            others = anchors[:player] + anchors[player + 1 :]
            if (operator := part.stage.operator.restricted(slots, others, room)) is None:
                return None
            sequence = padded_rows(part.stage.sequence, part.old_slot)
            players.append(PlayerStage(treeplex, operator, sequence))
        return SmallGame(Game((Stage(tuple(players)),), ()), watched)

    def gather(self) -> Stretch:
        """The start of the stretch."""
        extras: dict[str, Any] = self.state.extras
        signs = np.array([1, -1], self.state.dtype)
        if self.solver.next_review(self.state) == math.inf:  # otherwise the reviews count the nodes
            extras = extras | {"live": np.asarray(self.nodes, extras["live"].dtype)}
        states = (tuple(part.gather() for part in self.parts),)
        resting = jax.tree.map(
            lambda x: (np.ones(x.shape) * signs).astype(x.dtype),
            jax.eval_shape(self.solver.kept_rule().init, signs[None]),
        )
        state = dataclasses.replace(self.state, player_states=states, extras=extras)
        return Stretch(state, np.float64(1), resting)

    def scatter(self, stretch: Stretch) -> SolverState:
        """The whole state that a stretch stands for."""
        pairs = zip(self.parts, stretch.state.player_states[0], strict=True)
        states = tuple(part.scatter(own, stretch.kept, stretch.resting) for part, own in pairs)
        extras = stretch.state.extras | {"live": self.state.extras["live"]}
        return dataclasses.replace(stretch.state, player_states=(states,), extras=extras)


@jit
def _count_entries(stage: Stage, is_live: list[jax.Array]) -> list[jax.Array]:
    """Per player `[slot]`: the payoff entries there at which all the others' slots are live."""
    plans = [
        jnp.broadcast_to(x, (*own.treeplex.hands, len(x))).T.astype("float32")
        for own, x in zip(stage.players, is_live, strict=True)
    ]
    counts = (own.operator.counting().apply(plans, p, None) for p, own in enumerate(stage.players))
    return [x.reshape(len(x), -1).sum(axis=1) for x in counts]


class _Columns(NamedTuple):
    """Which infosets of a block the smaller game has."""

    infosets: Ints  # [level, column]: its place within the level of the whole block, or -1

    def gather(self, whole: Any, axis: int) -> Any:
        """Its part of the block's array, whose infosets lie on this axis, with 0 on padding."""
        pairs = zip(whole, self.infosets, strict=True)
        return np.stack([padded_rows(level, infosets, axis - 1) for level, infosets in pairs])

    def scatter(self, whole: Any, part: Any, axis: int) -> None:
        level, column = np.nonzero(self.infosets >= 0)
        actions = (slice(None),) * (axis - 1)
        whole[level, *actions, self.infosets[level, column]] = part[level, *actions, column]


class _Part:
    """One player's part. A slot is kept with all of its hands, or with none.

    Attributes:
        is_live: `[slot]`: whether the other players' passes allow for any reach there.
        is_paid: `[slot]`: whether it is active, and has a payoff entry that is live.
        is_kept: `[slot]`: whether it is the empty sequence, or its infoset is kept.
        old_slot: for each slot of the smaller game, the one here, or -1 on padding.
    """

    def __init__(self, stage: PlayerStage, state: PlayerState, active: Any, played: Bools) -> None:
        self.stage, self.state, self.treeplex = stage, state, stage.treeplex
        self.strategy = _joined(state.current(self.treeplex))
        is_active = np.ones_like(played) if active is None else _joined(active)
        live, is_played = played & is_active, self.strategy > 0
        for slots, parent in self._levels():
            above = live.take(parent, axis=0)
            _by_action(live[slots], parent)[:] |= above & _by_action(is_played[slots], parent)
        self.is_live, self.is_active = _any_hand(live), _any_hand(is_active)

    def keep(self, counts: Any) -> float:
        """Keep the infosets above the `[slot]` counts of live entries, and count the nodes."""
        self.is_paid = (counts > 0) & self.is_active
        self.is_kept = self.is_paid.copy()
        for slots, parent in reversed(list(self._levels())):
            actions = _by_action(self.is_kept[slots], parent)
            actions[:] = actions.any(axis=0)
            self.is_kept[parent[actions[0]]] = True
        self.is_kept[0] = True
        slots = np.count_nonzero(self.is_kept & _joined([x.mask for x in self.treeplex.blocks]))
        entries = counts[self.is_paid].sum(dtype=float)
        return float(entries + (slots - 1) * math.prod(self.treeplex.hands))

    def lay_out(self, room: Room) -> Treeplex:
        """Number the kept infosets and slots, and give their treeplex."""

        def packed(by_slot: Any) -> _Columns:
            rank = (is_kept := by_slot[:, 0]).cumsum(axis=1)
            infosets = np.full((len(rank), room(int(rank.max()), rank.shape[1])), -1)
            level, infoset = np.nonzero(is_kept)
            infosets[level, rank[level, infoset] - 1] = infoset
            return _Columns(infosets)

        blocks = self.treeplex.blocks
        self.columns = list(map(packed, self.treeplex.split(self.is_kept)))
        self.old_slot, self.new_slot = self._renumbering([block.mask for block in blocks])
        _, new_infoset = self._renumbering([block.parent for block in blocks])

        def small(columns: _Columns, block: Block) -> Block:
            hands = math.prod(self.treeplex.hands)
            return Block(
                mask := columns.gather(block.mask, 2),
                self.new_slot[columns.gather(block.parent, 1)],
                new_infoset[columns.gather(block.children, 2)],
                None if block.run_mask is None else np.repeat(mask, hands, axis=2),
            )

        roots = new_infoset[self.treeplex.roots]
        return Treeplex(tuple(map(small, self.columns, blocks)), roots, self.treeplex.hands)

    def anchors(self, small: Treeplex) -> tuple[Anchors, Bools]:
        """The plan as the others' operators see it, and the slots to watch in the smaller game."""
        anchor, share = np.arange(len(self.is_kept)), self.strategy.copy()
        share[self.is_kept] = 1
        for slots, parent in self._levels():
            rests = np.flatnonzero(~self.is_kept[slots][: len(parent)])
            _by_action(anchor[slots], parent)[:, rests] = anchor[parent[rests]]
            _by_action(share[slots], parent)[:, rests] *= share[parent[rests]]
        self.anchor, self.share = self.new_slot[anchor], share
        left_out = np.flatnonzero(~self.is_live)
        slot, *hand = np.nonzero(share[left_out])
        watched = np.zeros((small.num_slots, *small.hands), bool)
        watched[self.anchor[left_out[slot]], *hand] = True
        return Anchors(self.anchor, (share.T * self.is_live).T), watched

    def gather(self) -> PlayerState:
        def small(columns: _Columns, block: Any) -> Any:
            return jax.tree.map(lambda x: columns.gather(x, self._axis(x)), block)

        rule_state, strategy = (
            tuple(map(small, self.columns, blocks))
            for blocks in (self.state.rule_state, self.state.current(self.treeplex))
        )
        plan: Any = padded_rows(self.state.plan, self.old_slot)
        return PlayerState(rule_state, strategy, plan, np.zeros_like(plan))

    def scatter(self, small: Any, kept: Any, resting: RuleState) -> PlayerState:
        def rested(whole: Any, discounts: Any) -> Any:
            positive, negative = discounts.ravel()
            if whole.dtype == bool or positive == -negative == 1:
                return whole.copy()
            return whole * np.where(whole > 0, positive, -negative)

        rule_state = tuple(jax.tree.map(rested, x, resting) for x in self.state.rule_state)
        strategy: Any = tuple(map(np.array, self.state.current(self.treeplex)))
        small_strategy = small.current(self.treeplex)
        for index, columns in enumerate(self.columns):
            wholes = jax.tree.leaves((rule_state[index], strategy[index]))
            parts = jax.tree.leaves((small.rule_state[index], small_strategy[index]))
            for whole, part in zip(wholes, parts, strict=True):
                columns.scatter(whole, part, self._axis(whole))
        plan, average = (x.take(self.anchor, axis=0) for x in (small.plan, small.average))
        average *= self.share
        average += float(kept) * self.state.average
        return PlayerState(rule_state, strategy, plan * self.share, average)

    def _axis(self, array: Any) -> int:
        """That of the infosets in a block's array of the state."""
        return int(array.ndim - 1 - len(self.treeplex.hands))

    def _levels(self) -> Iterator[tuple[slice, Ints]]:
        """Each level's slots and its infosets' parents, from the root on."""
        start = 1
        for block in self.treeplex.blocks:
            for mask, parent in zip(block.mask, block.parent, strict=True):
                yield slice(start, start := start + mask.size), np.asarray(parent)

    def _renumbering(self, arrays: Sequence[Any]) -> tuple[Ints, Ints]:
        """For the blocks' arrays after a place 0: each new place's old one or -1, and back or 0."""
        starts, parts = np.cumsum([1, *(array.size for array in arrays)]), [np.zeros(1, int)]
        for columns, start, array in zip(self.columns, starts, arrays, strict=False):
            places = start + np.arange(array.size).reshape(array.shape)
            found = columns.gather(places, places.ndim - 1).ravel()
            parts.append(np.where(found, found, -1))
        old, new = np.concatenate(parts), np.zeros(starts[-1], int)
        new[old[old >= 0]] = np.flatnonzero(old >= 0)
        return old, index_array(new, len(old))


def _joined(blocks: Sequence[Any]) -> Any:
    """One array over the slots, with 1 for the empty sequence."""
    rows = [x.reshape(-1, *x.shape[3:]) for x in blocks]
    return np.concatenate([np.ones_like(rows[0][:1]), *rows])


def _by_action(level: Any, parent: Ints) -> Any:
    """A level's slots as a view of `[action, infoset]`."""
    return level.reshape(-1, len(parent), *level.shape[1:])


def _any_hand(by_slot: Bools) -> Bools:
    return np.asarray(by_slot.reshape(len(by_slot), -1).any(axis=1))
