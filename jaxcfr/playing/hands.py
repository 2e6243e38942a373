"""Array rules for a public tree that is stored once, with the private hands in the state."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.compiling.decisions import Floats
from jaxcfr.compiling.public import PublicHistories, PublicTree
from jaxcfr.compiling.rules import CHANCE
from jaxcfr.game import Game
from jaxcfr.kernels.sums import Data, total
from jaxcfr.playing.tables import CompiledRules, History, Master, at, most_outcomes, shared_fields

_NARROW = 16  # so many outcomes cost about as much as the rest of a step


class HandRules(CompiledRules):
    """Chance first picks the pair of hands, one digit of its number at a time.

    The base is `num_outcomes`, so that no step costs a pass over the hands or their pairs. Only
    `chance` and `chance_child` pass through the states within the deal; `deal` skips them.
    """

    num_hands: tuple[int, int]
    digits: tuple[Master, ...]  # per digit [the digits before, digit]: running sums of probability

    def initial(self) -> History:
        return super().initial()._replace(node=jnp.int32(-len(self.digits)))

    @property
    def deal_draws(self) -> int:
        return len(self.digits)

    def dealt(self, draws: jax.Array) -> History:
        pair = jnp.int32(0)
        for sums, draw in zip(self.digits, draws, strict=True):
            pair = pair * self.num_outcomes + jnp.int32(total(jnp.int32(sums.at(pair) <= draw)))
        return super().initial()._replace(hands=self._hands(pair))

    def player(self, state: History) -> jax.Array:
        return jnp.where(state.node < 0, CHANCE, super().player(state))

    def chance(self, state: History) -> jax.Array:
        steps = [state.node == node for node in range(-len(self.digits), 0)]
        sums = jnp.select(steps, [sums.at(self._pair(state)) for sums in self.digits])
        return jnp.where(state.node < 0, jnp.diff(sums, prepend=0), self._public_chance(state))

    def chance_child(self, state: History, outcome: jax.Array) -> History:
        hands = self._hands(self._pair(state) * self.num_outcomes + jnp.int32(outcome))
        dealt = History(state.node + 1, hands, state.board)
        public = self._public_child(state, outcome)
        return History(*(jnp.where(state.node < 0, *x) for x in zip(dealt, public, strict=True)))

    def _public_chance(self, state: History) -> jax.Array:
        raise NotImplementedError

    def _public_child(self, state: History, outcome: jax.Array) -> History:
        return self.child(state, outcome)

    def _column(self, state: History, player: int) -> jax.Array:
        return state.hands[player]

    def _flat(self, state: History, rows: jax.Array) -> jax.Array:
        first, second = (rows * self.num_hands[p] + self._column(state, p) for p in (0, 1))
        return jnp.where(self.player(state) == 0, first, second)

    def _pair(self, state: History) -> jax.Array:
        return state.hands[0] * self.num_hands[1] + state.hands[1]

    def _hands(self, pair: jax.Array) -> jax.Array:
        return jnp.stack(jnp.divmod(pair, self.num_hands[1]))


def deal_fields(weights: Floats, public_outcomes: int) -> dict[str, Any]:
    """The fields that deal hands by `[first player's hand, second's]` weights."""
    widest = max(public_outcomes, _NARROW)
    count = next(n for n in itertools.count(1) if widest**n >= weights.size)
    base = next(b for b in itertools.count(max(public_outcomes, 1)) if b**count >= weights.size)
    digits, mass = [], weights.ravel()
    for _ in range(count):
        rows = math.ceil(len(mass) / base)
        sums = np.pad(mass, (0, rows * base - len(mass))).reshape(rows, base).cumsum(axis=1)
        mass = sums[:, -1]
        # Each row ends in exactly 1, so a draw never falls on a pair that has no weight.
        digits.append(Master(sums / np.where(mass > 0, mass, 1)[:, None]))
    return {"num_hands": weights.shape, "digits": tuple(digits[::-1]), "num_outcomes": base}


class PublicRules(HandRules):
    """A game that was stated as a `PublicState`."""

    probability: Master  # [node], and so on as in `PublicHistories`
    odds: Master
    kind: Data
    pool: Master  # and so on as in `PublicTree`
    matrices: Data
    scales: Master

    @classmethod
    def of(cls, game: Game, tree: PublicTree) -> "PublicRules":
        table = tree.history_table
        assert isinstance(table, PublicHistories)
        used, matrices = np.unique(tree.payoffs, return_inverse=True)
        return cls(
            **shared_fields(game, table),
            **deal_fields(tree.pool[tree.deal], most_outcomes(table)),
            probability=Master(table.probability),
            odds=Master(table.odds),
            kind=table.kind,
            pool=Master(tree.pool[used]),
            matrices=matrices.astype(np.int32),
            scales=Master(tree.scales),
        )

    def _public_chance(self, state: History) -> jax.Array:
        outcomes = jnp.arange(self.num_outcomes)
        children = at(self.first_child, state.node) + outcomes
        odds = self.probability.at(children) * self.odds.at(at(self.kind, children), *state.hands)
        return jnp.where(outcomes < at(self.width, state.node), odds, 0)

    def payoffs(self, state: History) -> jax.Array:
        terminal = at(self.index, state.node)
        return self.scales.at(terminal) * self.pool.at(at(self.matrices, terminal), *state.hands)
