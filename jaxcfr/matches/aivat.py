"""AIVAT (Burch, Schmid, Moravcik, Morrill and Bowling 2018) as tables to add up along a hand.

AIVAT takes from a payoff the luck of each known move: H after it, less the mean of H over its
alternatives. Here H is exact for a reference profile, in which a known side plays as it does and
the other side as a model does. The sum then telescopes, and leaves the reference's own value plus
what each move of the other side gained on the model. If that side is known too, its gain at a
decision is the mean over its strategy.

With two players and constant sum, H is the other side's counterfactual value over its reach, which
averages over every hand that the known player could hold. Otherwise H is per history.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from jaxcfr.compiler.decisions import Floats
from jaxcfr.compiler.states import TERMINAL
from jaxcfr.evaluation.passes import action_values, expected_payoffs
from jaxcfr.game import Game
from jaxcfr.kernels.one_off import one_off
from jaxcfr.kernels.pytrees import fresh_views

_Profile: TypeAlias = Sequence[Any]  # each player's array of probabilities

_expected_payoffs = one_off(expected_payoffs)


class Gains(NamedTuple):
    """An estimate of one seat's lead: `base`, plus the entry of every action that was taken.

    Exactly one of the two tables is given.
    """

    base: float  # the lead under the reference profile
    by_sequence: Floats | None  # over the players' flattened policy arrays, end to end
    by_node: Floats | None  # over the histories: of the action that leads there


def gains(
    game: Game, seat: int, reference: _Profile, modelled: list[int], known: _Profile | None
) -> Gains:
    """The tables for one seating. Arrays are those of a policy, with any locks applied.

    Args:
        game: a compiled game on the host.
        seat: whose lead is estimated.
        reference: the profile whose exact values are H.
        modelled: the seats where `reference` is only a model of the play.
        known: the profile that is really played, if those seats' play is known too.
    """
    if game.outline.is_constant_sum:
        return _by_infoset(game, seat, reference, modelled[0], known)
    return _by_history(game, seat, reference, modelled, known)


def lead(payoffs: Any, seat: Any) -> Any:
    """A seat's payoff less the mean of all, from a first axis of players."""
    return payoffs[seat] - sum(payoffs) / len(payoffs)


def exact_lead(game: Game, profile: _Profile, seat: int) -> float:
    """The expected `lead` of a seat."""
    with jax.enable_x64(True):
        payoffs = np.asarray(_expected_payoffs(game.arrays, fresh_views(tuple(profile))))
    return float(lead(payoffs, seat))


@functools.partial(one_off, static_argnums=3)
def _values_and_reach(game: Game, paying_one: Game, profile: _Profile, player: int) -> Any:
    """A player's action values in both games. As one program they share most of their kernels."""
    return action_values(game, profile, player), action_values(paying_one, profile, player)


def _by_infoset(
    game: Game, seat: int, reference: _Profile, other: int, known: _Profile | None
) -> Gains:
    """Two players and constant sum: the seat's lead moves by what `other` gains at each infoset."""
    policy, decisions = fresh_views(tuple(reference)), game.outline.players[other]
    paying_one = dataclasses.replace(game.arrays, stages=tuple(game.reach_stages))
    with jax.enable_x64(True):
        values, reach = map(np.asarray, _values_and_reach(game.arrays, paying_one, policy, other))
    # Counterfactual values over the others' reach are expected payoffs, given the infoset.
    values = values / np.where(reach > 0, reach, np.inf)

    def mean(strategy: Any) -> Floats:
        """For each sequence, the value of its infoset under a strategy."""
        means: Floats = np.zeros_like(values)
        means[1:] = decisions.infoset_sums(values * strategy)[decisions.owner[1:]]
        return means

    gained = (values if known is None else mean(known[other])) - mean(reference[other])
    arrays = [np.zeros(np.size(array)) for array in reference]
    arrays[other] = gained.ravel() * (1 if other == seat else -1)
    return Gains(exact_lead(game, reference, seat), np.concatenate(arrays), None)


def _by_history(
    game: Game, seat: int, reference: _Profile, modelled: list[int], known: _Profile | None
) -> Gains:
    """Any game: back the seat's lead up through every history, and take differences of that."""
    table = game.outline.history_table
    parent = table.parent.clip(0)
    mover = np.where(table.parent < 0, TERMINAL, table.mover[parent])  # who led to each node
    sequence = table.index[parent] + np.arange(len(table)) - table.first_child[parent]

    def probabilities(profile: _Profile) -> Floats:
        """`[node]`: the probability of the move that leads there."""
        found = np.array(table.probability, float)
        for player, array in enumerate(profile):
            found[mover == player] = array[sequence[mover == player]]
        return found

    values, ends, played = np.zeros(len(table)), table.mover == TERMINAL, probabilities(reference)
    values[ends] = lead(game.outline.expanded.payoffs.T, seat)[table.index[ends]]
    for start, end in reversed(list(zip(table.levels[1:], table.levels[2:], strict=False))):
        np.add.at(values, parent[start:end], played[start:end] * values[start:end])
    after = values
    if known is not None:
        after = np.bincount(parent[1:], (probabilities(known) * values)[1:], len(table))[parent]
    return Gains(float(values[0]), None, np.isin(mover, modelled) * (after - values[parent]))
