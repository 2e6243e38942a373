"""Spell out a public tree with private hands as one row per terminal history."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxcfr.compiling.decisions import Floats, RangeDecisions
from jaxcfr.compiling.tree import Outline, Tree
from jaxcfr.defaults import MAX_HISTORIES


class PublicTerminal(NamedTuple):
    sequences: tuple[int, int]
    chance: Floats  # [first player's hand, second's]
    payoffs: tuple[Floats, Floats]  # per player, each of which broadcasts to `chance`


def expand(outline: Outline, terminals: Iterable[PublicTerminal], count: int) -> Tree:
    """The full tree, given the public terminals and how many there are."""
    players = [p for p in outline.players if isinstance(p, RangeDecisions)]
    if (size := count * len(players[0].hands) * len(players[1].hands)) > MAX_HISTORIES:
        raise ValueError(
            f"this needs every terminal history, and {outline.name} has about {size:.2g} "
            f"where the limit is {MAX_HISTORIES:,}"
        )
    numbers = [decisions.flat_sequences() for decisions in players]
    sequences, chances, payoffs = [], [], []
    for ends, chance, amounts in terminals:
        hands = np.nonzero(chance)
        sequences.append([numbers[p][ends[p]][hands[p]] for p in (0, 1)])
        chances.append(chance[hands])
        payoffs.append([np.broadcast_to(amount, chance.shape)[hands] for amount in amounts])
    return Tree(
        name=outline.name,
        players=tuple(decisions.flat for decisions in players),
        histories=outline.histories,
        num_action_ids=outline.num_action_ids,
        sequences=np.concatenate(sequences, axis=1).T,
        chance=np.concatenate(chances),
        payoffs=np.concatenate(payoffs, axis=1, dtype=float).T,
    )
