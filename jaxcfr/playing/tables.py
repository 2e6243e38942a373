"""Array rules that read a table of histories."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.compiling.array_rules import ArrayRules
from jaxcfr.compiling.histories import Histories
from jaxcfr.compiling.rules import CHANCE
from jaxcfr.game import Game
from jaxcfr.kernels.masters import register_masters
from jaxcfr.kernels.sums import Data
from jaxcfr.origin import Origin
from jaxcfr.policy import Policy


class History(NamedTuple):
    """A state of a compiled game. What a game does not have is 0."""

    node: jax.Array  # below 0 while the hands are being dealt
    hands: jax.Array  # [2]: columns of the players' arrays in a `Policy`
    board: jax.Array


@register_masters
@dataclasses.dataclass(frozen=True)
class Master:
    """A float64 array that is read at the caller's precision."""

    array: Data

    def read(self) -> jax.Array:
        return jnp.asarray(jax.tree.leaves(self)[0])

    def at(self, *index: Any) -> jax.Array:
        return at(self.read(), *index)


def at(table: Data, *index: Any) -> jax.Array:
    """`table[index]`, clipped, since the rules also run at states of the wrong kind."""
    return jnp.asarray(table).at[index].get(mode="clip", wrap_negative_indices=False)


class CompiledRules(ArrayRules):
    """A compiled game as array rules. An action is a place among its infoset's actions."""

    mover: Data  # [node], and so on as in `Histories`
    width: Data
    first_child: Data
    index: Data
    players: int
    num_actions: int  # the length of `legal`
    num_outcomes: int  # the length of `chance`
    origin: Origin

    @property
    def num_players(self) -> int:
        return self.players

    def initial(self) -> History:
        return History(jnp.int32(0), jnp.zeros(2, jnp.int32), jnp.int32(0))

    def deal(self, key: jax.Array) -> History:
        """The root of the public tree with random hands, or the first state if there are none."""
        return self.dealt(jax.random.uniform(key, (self.deal_draws,)))

    @property
    def deal_draws(self) -> int:
        return 0

    def dealt(self, draws: jax.Array) -> History:
        """`deal`, given `deal_draws` uniform numbers."""
        return self.initial()

    def player(self, state: History) -> jax.Array:
        return at(self.mover, state.node)

    def legal(self, state: History) -> jax.Array:
        return jnp.arange(self.num_actions) < at(self.width, state.node)

    def child(self, state: History, action: jax.Array) -> History:
        return state._replace(node=at(self.first_child, state.node) + jnp.int32(action))

    def sequence(self, state: History) -> jax.Array:
        """The row of the mover's first action in their array in a `Policy`."""
        return at(self.index, state.node)

    def positions(self, state: History) -> jax.Array:
        """`[action]`: places in the mover's flattened array, or 0, which no action has."""
        rows = self.sequence(state) + jnp.arange(self.num_actions, dtype=jnp.int32)
        return jnp.where(self.legal(state) & (self.player(state) >= 0), self._flat(state, rows), 0)

    def read(self, state: History, arrays: Sequence[Data]) -> jax.Array:
        """`[action]`: the mover's entries in arrays shaped like a policy's; 0 where illegal."""
        positions, mover = self.positions(state), self.player(state)
        entries = [at(Master(x).read().ravel(), positions) for x in arrays]
        return jnp.select([(mover == p) & (positions > 0) for p in range(self.players)], entries)

    def locked(self, state: History) -> jax.Array:
        """`[action]`: the probabilities that the mover is bound to, or -1 for all if free."""
        return jnp.full(self.num_actions, -1.0)

    def probabilities(self, state: History, policy: Policy) -> jax.Array:
        """`[action]`: how the mover plays under a policy, with any lock obeyed."""
        own, locked = self.read(state, policy.probabilities), self.locked(state)
        return jnp.where(locked >= 0, locked.astype(own.dtype), own)

    def completed(self, arrays: Sequence[Data]) -> tuple[Data, ...]:
        """Fill in arrays shaped like a policy's that were written only at `positions`.

        Hands that differ only by merged suits share one position, and here each gets a copy.
        """
        return tuple(arrays)

    def infoset(self, state: History) -> jax.Array:
        return jnp.stack([self.player(state), self._flat(state, self.sequence(state))])

    def infoset_name(self, key: list[int]) -> str:
        decisions = self.origin.source.tree.players[key[0]]
        sequence, *hand = map(int, np.unravel_index(key[1], decisions.shape))
        return decisions.name(decisions.owner[sequence], *hand)

    def _flat(self, state: History, rows: jax.Array) -> jax.Array:
        return rows


class TreeRules(CompiledRules):
    """A game with a node for each history."""

    probability: Master  # [node]
    amounts: Master  # [terminal, player]

    @classmethod
    def of(cls, game: Game) -> "TreeRules":
        table = game.tree.history_table
        return cls(
            **shared_fields(game, table),
            num_outcomes=most_outcomes(table),
            probability=Master(table.probability),
            amounts=Master(game.tree.expanded.payoffs),
        )

    def chance(self, state: History) -> jax.Array:
        outcomes = jnp.arange(self.num_outcomes)
        odds = self.probability.at(at(self.first_child, state.node) + outcomes)
        return jnp.where(outcomes < at(self.width, state.node), odds, 0)

    def chance_child(self, state: History, outcome: jax.Array) -> History:
        return self.child(state, outcome)

    def payoffs(self, state: History) -> jax.Array:
        return self.amounts.at(at(self.index, state.node))


def shared_fields(game: Game, nodes: Any) -> dict[str, Any]:
    """The fields of `CompiledRules` but `num_outcomes`, from the like-named arrays of `nodes`."""
    names = "mover", "width", "first_child", "index"
    return {
        **{name: np.asarray(getattr(nodes, name), np.int32) for name in names},
        "players": game.num_players,
        "num_actions": int(nodes.width[nodes.mover >= 0].max(initial=1)),
        "origin": game.origin,
    }


def most_outcomes(table: Histories) -> int:
    return int(table.width[table.mover == CHANCE].max(initial=0))
