"""`view`: a solved spot at one line of play, hand by hand, as a poker player reads it."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np

from jaxcfr.compiler.decisions import Floats, Ints
from jaxcfr.evaluation.host import on_host
from jaxcfr.evaluation.passes import values_on_board
from jaxcfr.holdem.cards import (
    HANDS,
    card_name,
    compatible,
    hand_index,
    hand_name,
    lead,
    parse_cards,
)
from jaxcfr.holdem.notation import parse_line, parse_range
from jaxcfr.holdem.outline import SpotOutline
from jaxcfr.holdem.structure import stakes
from jaxcfr.policy import PolicyLike
from jaxcfr.sources import GameLike

PLAYERS = "OOP", "IP"


class Hand(NamedTuple):
    """The figures of a `View` for one combination, or their means by share for several.

    Attributes:
        strategy: each action's probability.
        ev: the EV of that strategy, in chips.
        action_ev: each action's EV.
        equity: the share of the pot if nobody bets again.
    """

    strategy: dict[str, float]
    ev: float
    action_ev: dict[str, float]
    equity: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class View:
    """The player to act at one line. Arrays cover the hands of the range that the board allows.

    An EV is the chips that the hand takes from here on, the pot included, so folding is worth 0. EV
    and equity are NaN for a hand that the other player's range cannot meet here.

    Attributes:
        name: the spot's.
        line: the actions and cards that lead here.
        board: the cards on the table.
        player: who acts: 0 is out of position.
        pot: with every bet so far.
        actions: those that the player has.
        hands: their names, such as `"AhKh"`.
        cards: `[hand, 2]`, numbered as in `jaxcfr.holdem.cards`.
        weights: `[hand]`: its weight in the range, times its probability of playing this line.
        shares: `[hand]`: the probability of holding it here, given both ranges; 0 if unreached.
        strategy: `[action, hand]` probabilities.
        action_ev: `[action, hand]`: the EV of each action.
        equity: `[hand]`: its share of the pot if nobody bets again.
    """

    name: str
    line: tuple[str, ...]
    board: tuple[str, ...]
    player: int
    pot: int
    actions: tuple[str, ...]
    hands: tuple[str, ...]
    cards: Ints
    weights: Floats
    shares: Floats
    strategy: Floats
    action_ev: Floats
    equity: Floats

    @property
    def ev(self) -> Floats:
        """`[hand]`: the EV of its strategy."""
        mean: Floats = (self.strategy * self.action_ev).sum(axis=0)
        return mean

    @property
    def frequencies(self) -> dict[str, float]:
        """How often the whole range takes each action."""
        return {
            action: self.mean(row) for action, row in zip(self.actions, self.strategy, strict=True)
        }

    def mean(self, by_hand: Floats) -> float:
        """Average over the range, with each hand counting by its share.

        Args:
            by_hand: `[hand]` numbers, such as `ev`.

        Returns:
            Their mean, or NaN if play never comes here.
        """
        held = self.shares > 0
        return float(by_hand[held] @ self.shares[held]) if held.any() else math.nan

    def find(self, hands: str) -> Ints:
        """Look hands up.

        Args:
            hands: a combination such as `"AhKh"`, or a range such as `"TT+,AKs"`.

        Returns:
            Their indices on the axis of hands.

        Raises:
            ValueError: if the player can hold none of them here.
        """
        named = parse_range(hands) > 0
        found: Ints = np.flatnonzero(named[hand_index(*self.cards.T)])
        if found.size:
            return found
        if not named.any():
            raise ValueError(f"{hands!r} names no hand")
        board = " ".join(self.board)
        cause = "is to act here, and has none in their range"
        if np.isin(HANDS[named], parse_cards(board)).any(axis=1).all():
            cause = f"cannot hold a card of the board, {board}"
        raise ValueError(f"no hand of {hands!r}: {PLAYERS[self.player]} {cause}")

    def hand(self, hands: str) -> Hand:
        """Say what some hands do here, and what they are worth.

        Args:
            hands: a combination such as `"AhKh"`, a class such as `"AKs"`, or a range.

        Returns:
            Their figures, averaged by share.

        Raises:
            ValueError: if the player can hold none of them here.
        """
        found = self.find(hands)
        # Hands that never come here have no share, but they still have a strategy.
        held = found[self.shares[found] > 0]
        found, weights = (held, self.shares[held]) if held.size else (found, None)

        def mean(by_hand: Floats) -> float:
            return float(np.average(by_hand[found], weights=weights))

        strategy, action_ev = (
            dict(zip(self.actions, map(mean, table), strict=True))
            for table in (self.strategy, self.action_ev)
        )
        return Hand(strategy, mean(self.ev), action_ev, mean(self.equity))

    def __repr__(self) -> str:
        place = f"{self.name!r}, line={' '.join(self.line)!r}, player={self.player}"
        return f"View({place}, actions={self.actions}, hands={len(self.hands)})"


def view(game: GameLike, policy: PolicyLike, line: str = "") -> View:
    """Read a policy for a hold'em spot at one line of play.

    Args:
        game: the spot, compiled or not.
        policy: for it, or for any spot with its board and tree.
        line: the actions and cards so far, such as `"check bet100 call 7d"`.

    Returns:
        The strategy, EV and equity of each hand of the player to act.

    Raises:
        ValueError: if the game is no spot, or the line does not lead to a decision.

    Examples:
        >>> spot = jaxcfr.holdem.Spot("Kh9d5c3s2h", 100, 100, oop="AA,QJs", ip="KQs", bets="a")
        >>> facing = jaxcfr.holdem.view(spot, jaxcfr.uniform_policy(spot), "check allin")
        >>> round(facing.hand("AA").action_ev["call"])
        200
    """
    game, policy = on_host(game, policy, by_bucket=True)
    if not isinstance(outline := game.outline, SpotOutline):
        raise ValueError(f"{game.name} is not a hold'em spot")
    structure, words = outline.structure, parse_line(line)
    located = structure.locate(words)
    node = structure.node(located.end)
    player, rows = node.player, structure.rows(located.end)

    # Per player: the hands that the board allows, their columns on the merged board, their reach,
    # and their probabilities of the moves so far and, for the mover, of the actions here.
    hands, columns, weights, played = [], [], [], []
    for p, (own, decisions) in enumerate(zip(structure.ranges, outline.players, strict=True)):
        hands.append(own.hands[~np.isin(HANDS[own.hands], located.cards).any(axis=1)])
        columns.append(own.column(hand_index(*located.relabel[HANDS[hands[p]]].T)))
        taken = [
            structure.rows(step)[a] for step, a in located.steps if structure.node(step).player == p
        ]
        played.append(
            decisions.obeying(policy.probabilities[p], [*taken, *(rows if p == player else [])])[
                :, columns[p]
            ]
        )
        weights.append(own.weights[columns[p]] * played[p][: len(taken)].prod(axis=0))

    street, board, _ = located.end
    with jax.enable_x64(True):
        by_slot = np.asarray(values_on_board(game.arrays, policy.arrays, player, board)[street])
    sequences = np.atleast_2d(game.stages[street].players[player].sequence)[board]
    values = by_slot[(sequences == rows[:, None]).argmax(axis=1)][:, columns[player]]
    stake = stakes(structure)[street]
    # A counterfactual value is an EV times chance and the other's reach, which are divided out.
    met = compatible(hands[player], hands[1 - player]) @ weights[1 - player]
    # Rounding leaves noise in a value, which a far smaller reach would blow up.
    per_meeting = 1 / np.where(met > 1e-10 * weights[1 - player].sum(), met, np.nan)
    chance = stake.chance * structure.ranges[player].weights[columns[player]]
    edge = lead(located.cards, hands[player], hands[1 - player]) @ weights[1 - player]
    shares = np.where(np.isnan(per_meeting), 0, weights[player] * met)
    return View(
        name=game.name,
        line=words,
        board=tuple(map(card_name, located.cards)),
        player=player,
        pot=structure.spot.pot + sum(node.paid),
        actions=node.actions,
        hands=tuple(map(hand_name, hands[player].tolist())),
        cards=HANDS[hands[player]],
        weights=weights[player],
        shares=shares / (shares.sum() or 1),
        strategy=played[player][-len(rows) :],
        action_ev=values / chance * per_meeting + structure.spot.pot / 2 + node.paid[player],
        equity=0.5 + 0.5 * edge / stake.runouts * per_meeting,
    )
