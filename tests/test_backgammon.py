import random

import jax
import numpy as np
import pyspiel
import pytest
from jaxcfr.games.backgammon import backgammon

import jaxcfr

SCORINGS = {"win": "winloss_scoring", "gammon": "enable_gammons", "backgammon": "full_scoring"}
RULES = backgammon()


@jax.jit
def options(state):
    return RULES.legal(state), jax.vmap(RULES.child, (None, 0))(state, np.arange(26 * 26))


def plays(**position):
    legal, _ = options(backgammon(**position).initial())
    return {RULES.action_name(action) for action in np.flatnonzero(legal)}


def seen_by_openspiel(state):
    """The checkers on the points, and the player if the turn goes on."""
    points = [state.board(0, 23 - i) for i in range(24)] + [state.board(1, i) for i in range(24)]
    return bytes(points), max(state.current_player(), -1)


@pytest.mark.parametrize("scoring", SCORINGS)
def test_random_games_reach_the_positions_that_openspiels_do(scoring):
    rules, rng = backgammon(scoring), random.Random(scoring)
    game = pyspiel.load_game(f"backgammon(scoring_type={SCORINGS[scoring]})")
    roll = jax.jit(rules.chance_child)
    outcomes = {tuple(roll(rules.start, k).dice.tolist()): k for k in range(21)}
    wins = set()
    for _ in range(12):
        theirs, ours = game.new_initial_state(), rules.start
        choices = theirs.legal_actions()[::2]  # the openings that player 0 wins
        while not theirs.is_terminal():
            if theirs.is_chance_node():
                outcome = rng.choice(choices or theirs.legal_actions())
                dice = sorted(map(int, theirs.action_to_string(outcome)[-3:-1]), reverse=True)
                theirs, ours, choices = theirs.child(outcome), roll(ours, outcomes[*dice]), None
            assert ours.mover == theirs.current_player()
            legal, after = jax.device_get(options(ours))
            goes_on = (after.dice[:, 0] > 0) & after.pips.all(axis=1)
            mover = np.where(goes_on, after.mover, -1)
            found = {
                (after.checkers[a, :, 1:25].tobytes(), mover[a]): a for a in legal.nonzero()[0]
            }
            expected = {seen_by_openspiel(s): s for s in map(theirs.child, theirs.legal_actions())}
            assert found.keys() == expected.keys()
            assert (after.pips == after.checkers @ np.arange(26))[legal].all()
            assert (after.checkers[legal].sum(axis=2) == 15).all()
            key = rng.choice(sorted(found))
            theirs, ours = expected[key], ours._make(leaf[found[key]] for leaf in after)
        assert rules.player(ours) == jaxcfr.TERMINAL
        assert rules.payoffs(ours).tolist() == theirs.returns()
        wins.add(max(theirs.returns()))
    assert max(wins) == rules.bounds[1]


def test_the_higher_die_is_played_if_only_one_can_be():
    assert plays(first=[24], second=[12, 12], roll=[5, 6]) == {"high from 24"}
    assert plays(first=[24], second=[7, 7, 12, 12], roll=[5, 6]) == {"low from 24"}
    assert plays(first=[25, 8], second=[5, 5, 6, 6], roll=[5, 6]) == {"pass"}


def test_the_opening_roll_is_no_double():
    assert np.count_nonzero(RULES.chance(RULES.initial())) == 15
    later = backgammon(first=[6, 5]).initial()
    assert sorted(36 * RULES.chance(later)) == pytest.approx([1] * 6 + [2] * 15)
    assert RULES.evaluate(later).tolist() == pytest.approx([156 / 178, -156 / 178])


@pytest.mark.parametrize(
    ("position", "message"),
    [
        ({"first": [1]}, "both cannot hold it"),
        ({"first": [6] * 16}, "15 checkers"),
        ({"second": [26]}, "from 1 to 25"),
        ({"roll": 3}, "two dice"),
        ({"scoring": "cube"}, "win, gammon, backgammon"),
    ],
)
def test_impossible_positions_are_refused(position, message):
    with pytest.raises(ValueError, match=message):
        backgammon(**position)
