"""The payoff kernel for hands of two cards, in time linear in the number of hands.

The other player's hands are listed once under each of their cards and once under "all", each list
from weak to strong. One running sum over the lists then gives any hand's total against weaker or
stronger hands, less those that hold either of its cards.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.kernels.operators import Operator, nonzero_entries
from jaxcfr.kernels.pytrees import static
from jaxcfr.kernels.stages import on_board
from jaxcfr.kernels.sums import Data, take, total
from jaxcfr.kernels.xla import (
    SHORT_ROWS,
    is_cpu,
    materialise,
    materialise_on_cpu,
    traced_once,
    transposed,
)

# The running sum works in groups of groups of these sizes. Fewer, larger ones take fewer kernels.
# The first divides the count of places, since counts of hands are multiples of 16.
_RADICES, _ACCELERATOR_GROUP = (6, 4, 6), 16


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Ranking:
    """How one player's hands meet the other's on a board. Places are rows of the running sum."""

    order: Data  # [place]: the other's hands, list after list
    bounds: Data  # [list + 1]: the place where each list starts; "all" is last
    cards: Data  # [2, hand]: the lists of its cards
    twin: Data  # [hand]: the other's hand of the same two cards, or one that has no weight
    ties: Data | None  # [3, 2, hand]: where equal hands start and end, in "all" and its two lists
    live: Data  # [hand]: not blocked by the board
    others_live: Data  # [other's hand]
    equity: Data | None  # [other's hand, hand]: wins less losses over the cards to come


class CardOperator(Operator):
    """Folds and showdowns of one street. A slot leads straight to at most one of each."""

    sources: Data  # [source]: the other's slots; folds read a first part and showdowns a last
    rows: Data  # [2, slot]: the fold and the showdown that it leads to
    amounts: Data  # [2, slot]: their payoffs times chance; 0 where there is none
    weights: Data  # [hand]: the player's range
    other_weights: Data  # [other's hand]
    members: Data  # [list, other's hand]: whether it is in that list
    rankings: Ranking  # after the first street, with a leading axis of boards
    num_folds: int = static()  # the length of that first part
    num_showdowns: int = static()  # and of the last; -1 if showdowns pay as folds do

    compiler_options = SHORT_ROWS

    def paying_one(self) -> "CardOperator":
        """The operator whose every payoff is 1, where a showdown is just another fold."""
        if self.num_showdowns < 0:
            return self
        shift = np.array([[0], [len(self.sources) - self.num_showdowns]], self.rows.dtype)
        return dataclasses.replace(
            self,
            rows=(self.rows + shift) * (self.amounts != 0),
            amounts=(self.amounts != 0).astype(self.amounts.dtype),
            rankings=dataclasses.replace(self.rankings, ties=None, equity=None),
            num_folds=len(self.sources),
            num_showdowns=-1,
        )

    def counting(self) -> Operator:
        return nonzero_entries(self.paying_one())

    def on_boards(self, select: Callable[[Data], Data]) -> Self:
        return dataclasses.replace(self, rankings=jax.tree.map(select, self.rankings))

    def apply(self, plans: Sequence[jax.Array], player: int, board: jax.Array | None) -> jax.Array:
        dtype = plans[player].dtype
        if not len(self.sources):  # a street with no bets
            return jnp.zeros((self.rows.shape[1], len(self.weights)), dtype)
        # A gather whose indices are sliced on the fly does not vectorise.
        ranking: Ranking = materialise_on_cpu(on_board(self.rankings, board))
        other_weights = jnp.asarray(self.other_weights, dtype) * ranking.others_live
        reach = materialise(take(plans[1 - player], self.sources) * other_weights)
        outcomes = self._outcomes(reach, ranking)

        values = jnp.zeros((self.rows.shape[1], 1), dtype)
        for kind, outcome in outcomes.items():
            values += (
                take(outcome, self.rows[kind]) * jnp.asarray(self.amounts, dtype)[kind, :, None]
            )
        return materialise(values * (jnp.asarray(self.weights, dtype) * ranking.live))

    @traced_once
    def _outcomes(self, reach: jax.Array, ranking: Ranking) -> dict[int, jax.Array]:
        """For folds (0) and showdowns (1), if there are any: `[source, hand]` sums of the reach."""
        by_hand, outcomes = transposed(reach), {}
        first, last = slice(self.num_folds), slice(len(reach) - self.num_showdowns, None)
        if ranking.ties is None or ranking.equity is not None:
            members = jnp.asarray(self.members, reach.dtype)
            lists = jnp.matmul(members, by_hand, precision="highest")
            if ranking.equity is not None:
                equity = ranking.equity.astype(reach.dtype)
                outcomes[1] = jnp.matmul(reach[last], equity, precision="highest")
        else:
            if is_cpu():
                sums = _running_sums(by_hand, _RADICES, ranking.order)
            else:
                sums = _sums_by_product(materialise(take(by_hand, ranking.order)))
            bounds = take(sums, ranking.bounds)
            lists = bounds[1:] - bounds[:-1]
            # weaker - stronger = (below ties - list's start) - (list's end - above ties)
            ends = _without_cards((bounds[1:] + bounds[:-1])[:, last], ranking)
            ties = total(take(sums[:, last], ranking.ties), axis=1)
            lead, ends = materialise_on_cpu((ties[0] - ties[1] - ties[2], ends))
            outcomes[1] = transposed(materialise_on_cpu(lead - ends))
        if self.num_folds:
            # A fold is paid by all of the other's hands but those that hold one of this hand's
            # cards. The hand with both cards is taken off twice, and so is added back.
            apart = _without_cards(lists[:, first], ranking) + take(by_hand[:, first], ranking.twin)
            outcomes[0] = transposed(materialise_on_cpu(apart))
        if self.num_showdowns < 0:
            outcomes[1] = outcomes[0]
        return outcomes


def _without_cards(lists: jax.Array, ranking: Ranking) -> jax.Array:
    """`[hand, source]`: the entry for "all", less those for the hand's two cards."""
    # Half of "all" goes with each card, so that one gather does it. XLA vectorises a gather only
    # in a loop that reads little else.
    return total(take(materialise_on_cpu(lists[-1] / 2 - lists), ranking.cards))


def _running_sums(rows: jax.Array, radices: Sequence[int], order: Data | None = None) -> jax.Array:
    """For each row, or each of `rows[order]`, the sum of all before it.

    `jnp.cumsum` is ten times slower on a CPU.
    """
    if not radices:  # a product this small would take far longer to start than to do
        earlier = jnp.tri(len(rows), k=-1, dtype=rows.dtype)
        return materialise(total(earlier[:, :, None] * rows, axis=1))
    (size, *larger), (count, width) = radices, rows.shape
    if order is None:
        groups = jnp.pad(rows, ((0, -count % size), (0, 0))).reshape(-1, size, width)
        places = list(jnp.unstack(groups, axis=1))
    else:  # gathering twice is quicker than storing the gathered rows
        count, places = len(order), [take(rows, order[place::size]) for place in range(size)]
    sums = _running_sums(materialise(functools.reduce(jnp.add, places)), larger)[:, None]
    for place, terms in enumerate(places[:-1]):
        sums += (jnp.arange(size) > place).astype(rows.dtype)[:, None] * terms[:, None]
    return jnp.reshape(materialise(sums), (-1, width))[:count]


def _sums_by_product(rows: jax.Array) -> jax.Array:
    """`_running_sums` in three kernels of an accelerator, where slices would each take one."""
    size = _ACCELERATOR_GROUP
    groups = rows.reshape(-1, size, rows.shape[1])
    earlier = np.tri(len(groups), k=-1, dtype=rows.dtype)
    starts = jnp.matmul(earlier, groups.sum(axis=1), precision="highest")
    padding = (0, 0), (size, 0), (0, 0)
    within = lax.reduce_window(groups, 0.0, lax.add, (1, size, 1), (1, 1, 1), padding)[:, :-1]
    return jnp.reshape(materialise(starts[:, None] + within), rows.shape)
