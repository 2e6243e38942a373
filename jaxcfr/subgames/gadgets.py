"""Gadgets: what each method of re-solving puts in front of a subgame, whatever the kind of game.

The *player* is the one whose play is replaced, and the *opponent* is the other. An *entry* is a
last move of the opponent before the subgame, and its *alternative* is what the opponent's best
response to the blueprint wins from there. A *margin* is the alternative less what a best response
wins against the new play. Arrays have a last axis of the opponent's hands, which has the length 1
in a game without any.

`tree_subgames.py` and `spot_subgames.py` cut a `Subgame` out of each kind of game, and compile it
with an `Augmentation` from here.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from jaxcfr.compiler.decisions import Bools, Floats, Ints
from jaxcfr.evaluation.passes import Arrays, action_values, best_actions
from jaxcfr.game import Game
from jaxcfr.kernels.one_off import one_off
from jaxcfr.kernels.treeplex import maximum
from jaxcfr.policy import Policy, uniform_policy

ENTER = "enter"  # the opponent's action that leads into the subgame

AddedInfosets: TypeAlias = list[tuple[str, tuple[str, ...]]]  # each one's name and actions
# Per player, the rows of a policy's array that lie inside the subgame.
InnerPlay: TypeAlias = Sequence[Any]


class AddedTerminals(NamedTuple):
    """The terminals that a gadget adds. None depends on the player's own hand."""

    opponent: Ints  # [terminal]: the opponent's last sequence, as the gadget numbers it
    own: Ints  # [terminal]: the player's
    chance: Floats  # [terminal, hand]
    won: Floats  # [terminal, hand]: by the opponent


class Augmentation(NamedTuple):
    """What makes a gadget of a subgame.

    Each added infoset follows the empty sequence. In a policy's array their actions come first,
    from row 1, and the subgame's own sequences end it.
    """

    opponent: AddedInfosets
    own: AddedInfosets
    entering: Ints  # [entry]: the opponent's sequence that leads in
    scale: Floats  # [entry, hand]: what chance is multiplied by inside
    terminals: AddedTerminals


class Subgame(abc.ABC):
    """A part of a game, with the probability that the player's blueprint comes there as chance."""

    player: int
    rows: list[Ints]  # per player: the subgame's sequences in the whole game
    entries: list[str]  # their names
    hands: Sequence[str]  # the opponent's; empty in a game without hands
    reach: Floats  # [entry, hand]: the probability that chance and the player lead there
    opponent_reach: Floats  # [entry, hand]: the opponent's own probability of coming there
    # In the shape of the player's `rows` of a policy: whether their blueprint enters above each.
    is_reached: Bools

    @abc.abstractmethod
    def build(self, added: Augmentation, name: str) -> Game:
        """Compile a gadget. It is zero-sum, with the opponent's payoffs of the whole game."""

    @abc.abstractmethod
    def resized(self, sizes: dict[str, Any]) -> Subgame:
        """The same subgame with other `bets` or `raises`, so that `rows` no longer apply."""

    @property
    def lengths(self) -> list[int]:
        """How many sequences each player has in the subgame."""
        return [len(rows) for rows in self.rows]

    def in_order(self, own: Any, opponents: Any) -> tuple[Any, Any]:
        """Something of the player's and of the opponent's, with player 0's first."""
        return (opponents, own) if self.player else (own, opponents)

    def inner_play(self, policy: Policy) -> InnerPlay:
        """Views of the subgame's rows in a policy of any of its gadgets."""
        pairs = zip(policy.probabilities, self.lengths, strict=True)
        return [array[len(array) - length :] for array, length in pairs]

    def uniform_play(self) -> InnerPlay:
        return self.inner_play(uniform_policy(self._bare[0]))

    def opponent_values(self, play: InnerPlay) -> Floats:
        """`[entry, hand]`: what the opponent's best response wins once there; 0 if unreached."""
        (game, added), policy = self._bare, self._entering(play)
        with jax.enable_x64(True):
            values = _best_values(game.arrays, policy.arrays, 1 - self.player)
        weight = self.reach * added.scale
        won: Floats = np.asarray(values)[added.entering].reshape(weight.shape)
        return won / np.where(weight > 0, weight, np.inf)

    def own_value(self, play: InnerPlay) -> float:
        """What the player's best response wins against an opponent who always enters."""
        game, added = self._bare
        with jax.enable_x64(True):
            won = float(_best_value(game.arrays, self._entering(play).arrays, self.player))
        return float(won / (self.reach * added.scale).sum())

    @functools.cached_property
    def _bare(self) -> tuple[Game, Augmentation]:
        """A gadget whose alternatives are 0, in which a best response costs the subgame alone."""
        added = _enter_or_take(self, np.zeros_like(self.reach))
        return self.build(added, "the subgame"), added

    def _entering(self, play: InnerPlay) -> Policy:
        """The policy of `_bare` in which the opponent always enters, and then both play so."""
        game, added = self._bare
        policy = uniform_policy(game)
        for blank, rows in zip(self.inner_play(policy), play, strict=True):
            blank[...] = rows
        choices: Any = policy.probabilities[1 - self.player]
        choices[added.entering - 1], choices[added.entering] = 0, 1
        return policy


@functools.partial(one_off, static_argnums=2)
def _best_values(game: Game, policy: Arrays, player: int) -> Any:
    """The counterfactual value of each of a player's sequences, if they play best after it."""
    return action_values(game, policy, player, maximum)


@functools.partial(one_off, static_argnums=2)
def _best_value(game: Game, policy: Arrays, player: int) -> Any:
    """What a player's best response wins."""
    return best_actions(game, policy, player)[0]


def augmentation(
    method: str, subgame: Subgame, alternatives: Floats, trial: InnerPlay
) -> Augmentation:
    """What a method puts in front of the subgame.

    Args:
        method: as in `resolve`.
        subgame: where it goes.
        alternatives: `[entry, hand]`.
        trial: any play in the subgame. The better it is, the sooner max-margin converges.
    """
    if method == "resolve":
        return _enter_or_take(subgame, alternatives)
    if method == "unsafe":
        return _always_enter(subgame)
    if subgame.hands:
        return _claim_a_margin(subgame, alternatives, trial)
    return _pick_an_entry(subgame, alternatives)


def _enter_or_take(subgame: Subgame, alternatives: Floats) -> Augmentation:
    """The re-solve gadget: at each entry the opponent takes the alternative, or enters."""
    reach, entering = subgame.reach, 2 + 2 * np.arange(len(subgame.entries))
    # The entries' reach can add up to over 1. Since it is never scaled down, the gadget's NashConv
    # bounds what the new play can lose in the whole game.
    scale = np.full(reach.shape, max(1 / reach.sum(), 1))
    terminals = AddedTerminals(entering - 1, 0 * entering, reach * scale, alternatives)
    choices: AddedInfosets = [(entry, ("take", ENTER)) for entry in subgame.entries]
    return Augmentation(choices, [], entering, scale, terminals)


def _always_enter(subgame: Subgame) -> Augmentation:
    """Unsafe solving: the opponent has no choice, and comes in as the blueprint does."""
    if not (mass := (subgame.reach * subgame.opponent_reach).sum()):
        raise ValueError(
            f"player {1 - subgame.player}'s blueprint never leads into the subgame, so unsafe "
            "re-solving has no range to play against: use the method resolve"
        )
    entering, nothing = 1 + np.arange(len(subgame.entries)), subgame.reach[:0]
    terminals = AddedTerminals(entering[:0], entering[:0], nothing, nothing)
    forced: AddedInfosets = [(entry, (ENTER,)) for entry in subgame.entries]
    return Augmentation(forced, [], entering, subgame.opponent_reach / mass, terminals)


def _pick_an_entry(subgame: Subgame, alternatives: Floats) -> Augmentation:
    """Max-margin without hands: the opponent picks one entry, and pays its alternative to go in."""
    reached, entering = np.flatnonzero(subgame.reach), np.zeros(len(subgame.entries), int)
    entering[reached] = picks = 1 + np.arange(len(reached))
    terminals = AddedTerminals(picks, 0 * picks, np.ones((len(picks), 1)), -alternatives[reached])
    choice = "entry", tuple(subgame.entries[i] for i in reached.tolist())
    return Augmentation([choice], [], entering, _inverse(subgame.reach), terminals)


def _claim_a_margin(subgame: Subgame, alternatives: Floats, trial: InnerPlay) -> Augmentation:
    """Max-margin where every hand chooses for itself, since no infoset can span the hands.

    The player mixes a low and a high level into a claim t, and wins t less the shortfall of each
    margin m below it: a hand that enters is paid t - m. That, t - sum(max(t - m, 0)), is at most
    the least margin, and equals it for the best t.
    """
    reach, added = subgame.reach, _enter_or_take(subgame, alternatives)
    # The best least margin is no less than the trial's, and no more than the best mean margin
    # against the opponent's part of the trial.
    low = float((alternatives - subgame.opponent_values(trial))[reach > 0].min())
    high = max(low, float(np.average(alternatives, weights=reach)) + subgame.own_value(trial))
    # For each level there is a terminal after each entry, and one where the opponent pays the
    # claim itself, which is shared out among the hands.
    reached = 1.0 * (reach > 0)
    shares = reached.sum(axis=0, keepdims=True) / reached.sum()
    won = [x for t in (low, high) for x in (t - alternatives, np.full_like(shares, -t))]
    terminals = AddedTerminals(
        opponent=np.tile(np.append(added.entering, 0), 2),
        own=np.repeat([1, 2], len(reach) + 1),
        chance=np.vstack([reached, shares] * 2),
        won=np.vstack(won),
    )
    claim = " level", ("low", "high")
    return added._replace(own=[claim], scale=_inverse(reach), terminals=terminals)


def _inverse(reach: Floats) -> Floats:
    inverse: Floats = np.divide(1, reach, out=np.zeros_like(reach), where=reach > 0)
    return inverse
