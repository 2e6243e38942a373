"""Choices that were made for a GPU with none to measure on, each with the other way to make it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import jaxcfr
from jaxcfr.holdem.cards import HANDS, board_strengths, compatible


def in_turn(spec: Any) -> jaxcfr.Game:
    """The spot with the next street's boards played in turn. A flop's rivers stay at once."""
    game = jaxcfr.load(spec)
    first, *later = game.stages
    assert first.deal is not None
    first = dataclasses.replace(first, deal=dataclasses.replace(first.deal, at_once=False))
    return dataclasses.replace(game, stages=(first, *later))


def by_product(spec: Any) -> jaxcfr.Game:
    """The spot with a matrix of wins less losses for each river, as all-ins have before it."""
    game = jaxcfr.load(spec)
    outline: Any = game.outline
    ranges, last = outline.structure.ranges, game.stages[-1]
    cards = [board.cards for board in outline.structure.streets[-1].boards]
    first, second = (board_strengths(cards, HANDS[own.hands]) for own in ranges)
    first, second = first[:, :, None], second[:, None, :]
    wins = (first > second).astype(np.int8) - (first < second)
    wins *= compatible(*(own.hands for own in ranges))
    wins = np.pad(wins, [(0, 0), *((0, own.size - len(own.hands)) for own in ranges)])

    def with_equity(own: Any, equity: Any) -> Any:
        equity = np.ascontiguousarray(equity if last.boards else equity[0])
        rankings = dataclasses.replace(own.operator.rankings, equity=equity)
        operator = dataclasses.replace(own.operator, rankings=rankings)
        return dataclasses.replace(own, operator=operator)

    players = tuple(map(with_equity, last.players, (wins.swapaxes(1, 2), -wins)))
    last = dataclasses.replace(last, players=players)
    return dataclasses.replace(game, stages=(*game.stages[:-1], last))


def in_tight_blocks(spec: Any) -> jaxcfr.Game:
    """The game as a CPU lays it out, with less padding and more kernels."""
    with mock.patch("jaxcfr.kernels.xla.HAS_PLUGIN", False):
        return jaxcfr.load(spec)


class Choice(NamedTuple):
    usual: str
    other: str
    games: tuple[str, ...]
    load: Callable[[Any], jaxcfr.Game] = jaxcfr.load  # for the other way
    flags: str = ""  # XLA's, for the other way


CHOICES = {
    "loop": Choice(
        "a command buffer for each iteration",
        "the whole loop in a command buffer",
        ("leduc", "battleship", "river"),
        # The first flag alone leaves no command buffer at all.
        flags="--xla_gpu_enable_command_buffer=+WHILE --xla_gpu_graph_min_graph_size=1",
    ),
    "showdowns": Choice("by running sum", "by product", ("river", "turn", "flop"), by_product),
    "boards": Choice("at once", "in turn", ("turn", "flop"), in_turn),
    "blocks": Choice("wide", "tight, as on a CPU", ("leduc", "battleship"), in_tight_blocks),
}
