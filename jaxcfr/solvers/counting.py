"""Work as nodes touched: the sequences and the payoff entries that a pass visits.

With private hands an entry is a terminal and a pair of hands, as in the game written out.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxcfr.game import Game
from jaxcfr.jitting import jit
from jaxcfr.kernels.cards import CardPayoff
from jaxcfr.kernels.payoff import Payoff
from jaxcfr.kernels.stages import Play, Site, Stage, sum_boards, with_operators
from jaxcfr.kernels.walk import traverse


def counting(stages: Sequence[Stage]) -> list[Stage]:
    """The stages with every entry worth 1, so that values under plans of 0 and 1 are counts."""

    def support(payoff: Payoff) -> Payoff:
        unsigned = payoff.paying_one() if isinstance(payoff, CardPayoff) else payoff
        ones: Payoff = jax.tree.map(lambda x: x != 0 if x.dtype.kind == "f" else x, unsigned)
        return ones

    return with_operators(stages, [[support(seat.payoff) for seat in s.seats] for s in stages])


@jit
def nodes_per_iteration(game: Game) -> jax.Array:
    """The nodes in an iteration of CFR with no pruning, as the widest float allowed."""

    def play(site: Site, player: int, _: None) -> tuple[Play, None, None]:
        ones = tuple(mask.astype(float) for mask in site.treeplexes[player].masks)
        return site.play(player, ones), None, None

    def finish(site: Site, player: int, *_: Any) -> tuple[jax.Array, None]:
        return jnp.zeros_like(site.entries[player]), None

    everyone, dtype = range(game.num_players), jnp.result_type(float)
    reports, _ = traverse(counting(game.stages), everyone, dtype, None, play, finish)
    sequences = (
        sum_boards(game.stages, index, block.mask.sum(dtype=dtype) * math.prod(seat.treeplex.hands))
        for index, stage in enumerate(game.stages)
        for seat in stage.seats
        for block in seat.treeplex.blocks
    )
    return jnp.asarray(sum(report.expected for report in reports) + sum(sequences))
