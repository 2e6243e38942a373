"""Work as nodes touched: the sequences and the payoff entries that a pass visits.

With private hands an entry is a terminal and a pair of hands, as in the game written out.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxcfr.game import Game
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.stages import BoardView, Play, Stage, sum_boards, with_operators
from jaxcfr.kernels.traversal import traverse


def counting(stages: Sequence[Stage]) -> list[Stage]:
    """The stages with every entry worth 1, so that values under plans of 0 and 1 are counts."""
    return with_operators(stages, [[own.operator.counting() for own in x.players] for x in stages])


@jit
def nodes_per_iteration(game: Game) -> jax.Array:
    """The nodes in an iteration of CFR with no pruning, as the widest float allowed."""

    def play(view: BoardView, player: int, _: None) -> tuple[Play, None, None]:
        ones = tuple(mask.astype(float) for mask in view.treeplexes[player].masks)
        plan = view.treeplexes[player].join(ones, entries=view.entries[player])
        return Play(ones, plan), None, None

    def finish(view: BoardView, player: int, *_: Any) -> tuple[jax.Array, None]:
        return jnp.zeros_like(view.entries[player]), None

    everyone, dtype = range(game.num_players), jnp.result_type(float)
    found, _ = traverse(counting(game.stages), everyone, dtype, None, play, finish)
    sequences = (
        sum_boards(game.stages, index, own.treeplex.join(own.treeplex.masks, bool).sum(dtype=dtype))
        for index, stage in enumerate(game.stages)
        for own in stage.players
    )
    return jnp.asarray(sum(entries.expected for entries in found) + sum(sequences))
