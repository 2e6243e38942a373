"""Leduc with its suits merged, on the sparse operator: the game of the pruning papers."""

import functools

from jaxcfr.games.poker import Poker, Table

import jaxcfr


@functools.cache
def merged_leduc(*sizes):
    bets = tuple({str(x): x for x in row} for row in sizes) or ({"": 2}, {"": 4})
    table = Table(2, tuple("JJQQKK"), 2, bets, max_bets=2)
    return jaxcfr.load(Poker(table, (1, 1), (0, 1), (0, 1)))


def small_turn(**options):
    """Two streets, with merged suits and an all-in before the river."""
    sizes = {"bets": {"turn": "50%,a", "river": "a"}, "raises": ""}
    return jaxcfr.holdem.Spot("Kh9h5h3s", 100, 150, "AA,76s", "QQ,KQs", **sizes, **options)
