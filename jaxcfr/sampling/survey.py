"""What some lines of uniform play tell of array rules whose tree is never built."""

import hashlib
from typing import NamedTuple

import numpy as np

from jaxcfr.compiling.array_rules import ArrayRules
from jaxcfr.compiling.batches import Batched, select
from jaxcfr.compiling.rules import TERMINAL
from jaxcfr.sampling.chunks import Scheme
from jaxcfr.sampling.draws import mix

MAX_DEPTH = 4096
_LINES = 128


class Survey(NamedTuple):
    depth: int  # of the longest line
    actions: int
    nodes: float  # in one traversal for each player, by Knuth's estimate
    fingerprint: str  # of the infosets, chance and payoffs along the lines


def survey(rules: ArrayRules, name: str, scheme: Scheme) -> Survey:
    """Follow the same lines every time, and check what the rules give on the way."""
    batched, digest = Batched(rules), hashlib.sha256()
    states, mover, _, _ = batched.root()
    states, mover = select(states, np.zeros(_LINES, int)), mover.repeat(_LINES)
    learners, (own, others) = np.arange(rules.num_players), (rate is None for rate in scheme)
    weights, nodes = np.ones((_LINES, rules.num_players)) / _LINES, 0.0
    for depth in range(MAX_DEPTH):
        nodes += weights.sum()
        if not len(going := np.flatnonzero(mover != TERMINAL)):
            return Survey(depth, batched.num_actions, nodes, digest.hexdigest())
        states, mover, weights = select(states, going), mover[going], weights[going]
        moves, decides = batched.moves(states, mover), mover >= 0
        tried = np.where(mover[:, None] == learners, own, others) & decides[:, None]
        weights = np.minimum(weights * np.where(tried, moves.width[:, None], 1), 1e100)
        luck = mix(np.arange(len(mover), dtype=np.uint32) + _LINES * (depth + 1))
        chosen = np.cumsum(moves.width) - 1 - luck % moves.width
        known = [part[decides] for part in (states if moves.key is None else [moves.key])]
        states, mover, *won = batched.children(
            states, mover, moves.parent[chosen], moves.move[chosen]
        )
        amounts = [x.astype(np.float32) for x in (moves.probability, *won) if x is not None]
        for array in (moves.move, mover, *known, *amounts):
            digest.update(array.tobytes())
    raise ValueError(f"{name} has a line of play over {MAX_DEPTH:,} moves long, too long to sample")
