"""A public tree that is unfolded from its distinct states equals the one that is walked."""

import dataclasses

import numpy as np
import pytest
from jaxcfr.games.liars_dice import liars_dice

import jaxcfr


@dataclasses.dataclass(frozen=True)
class Race:
    """Steps towards a goal, with a coin that depends on the hands after each long one."""

    goal: int = 6
    total: int = 0
    mover: int = 0
    line: str = ""
    num_players = 2
    hands = ("ab", "xyz")

    def pair_weights(self):
        return [[1, 2, 0], [3, 1, 1]]

    def player(self):
        return jaxcfr.TERMINAL if self.total >= self.goal else self.mover

    def actions(self, player):
        return [2, 1] if player else [1, 3, 2]

    def chance_outcomes(self):
        odds = np.array([[0.25], [1.0]])
        return {"heads": odds, "tails": 1 - odds}

    def infoset(self, player):
        return self.line

    def child(self, move):
        step = move if self.mover >= 0 else 0
        mover = {3: jaxcfr.CHANCE, "heads": 0, "tails": 1}.get(move, 1 - self.mover)
        line = f"{self.line} {move}"
        return dataclasses.replace(self, total=self.total + step, mover=mover, line=line)

    def payoffs(self):
        return np.array([1, -2, self.total]) * self.mover, self.total - self.goal

    def transposition_key(self):
        return self.total, self.mover


class HiddenRace(Race):
    """Nobody sees the coin."""

    def child(self, move):
        return super().child("heads" if move == "tails" else move)


@dataclasses.dataclass(frozen=True)
class Keyless:
    state: object

    def __getattr__(self, name):
        if name == "transposition_key":
            raise AttributeError(name)
        return getattr(self.state, name)

    def child(self, move):
        return Keyless(self.state.child(move))


@pytest.mark.parametrize("root", [liars_dice(2, 2), liars_dice(1, 3), Race(), HiddenRace()])
def test_keys_change_nothing(root):
    keyed, walked = (jaxcfr.load(x).outline for x in (root, Keyless(root)))
    assert (keyed.ordered_digest, keyed.histories) == (walked.ordered_digest, walked.histories)
    for field in ("pool", "deal", "sequences", "chance", "payoffs", "scales"):
        np.testing.assert_array_equal(getattr(keyed, field), getattr(walked, field))


def test_payoffs_are_not_asked_for_at_every_terminal():
    calls = []

    class Counted(Race):
        def payoffs(self):
            calls.append(self)
            return super().payoffs()

    terminals = len(jaxcfr.load(Counted(goal=16)).outline.chance)
    assert 0 < len(calls) < terminals / 10


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transposition_key": lambda self: self.total}, "same transposition_key"),
        ({"payoffs": lambda self: (len(self.line), 0)}, "same transposition_key"),
        ({"transposition_key": lambda self: [self.line]}, "not hashable"),
        ({"transposition_key": lambda self: ([self.line],)}, "not hashable"),
        ({"infoset": lambda self, player: [self.line]}, "not hashable"),
        ({"infoset": lambda self, player: self.total}, "imperfect recall"),
        ({"actions": lambda self, player: [1, 1]}, "distinct actions"),
        ({"actions": lambda self, player: []}, "distinct actions"),
        ({"player": lambda self: 2}, "player to move"),
    ],
)
def test_bad_rules_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        jaxcfr.load(type("Bad", (Race,), changes)())


def test_the_limit_holds():
    histories = jaxcfr.load(Race()).outline.histories
    jaxcfr.load(Race(), max_histories=histories)
    with pytest.raises(ValueError, match="too large"):
        jaxcfr.load(Race(), max_histories=histories - 1)
