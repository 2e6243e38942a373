import functools
import itertools
from fractions import Fraction

import jax
import numpy as np
import pytest
from bimatrices import CASES, brute_force, tied_games
from unoptimised import unoptimised_compiles  # noqa: F401

from jaxcfr import normal
from jaxcfr.normal.host import dominance


def case(name):
    return CASES[name]["row"], CASES[name]["column"]


def test_the_steps_come_in_order():
    game, steps = normal.eliminate(case("iterated dominance"))
    assert [(step.player, step.action, *step.by) for step in steps] == [
        ("Column", "3", "2"),
        ("Row", "2", "1"),
        ("Column", "1", "2"),
    ]
    assert game.actions == (("1",), ("2",))
    assert str(steps[0]) == "Column drops 3, strictly dominated by 2"


def test_weak_dominance_is_asked_for():
    assert not normal.eliminate(case("weak dominance")).steps
    game, steps = normal.eliminate(case("weak dominance"), weak=True)
    assert game.actions == (("1",), ("1",))
    assert [step.strict for step in steps] == [False, True]
    assert not normal.dominated(np.zeros((3, 3)), weak=True)


def test_a_mixture_dominates_where_no_action_does():
    game = [[3, 0], [1, 1], [0, 3]], np.zeros((3, 2), int)
    assert not normal.dominated(game, mixed=False)
    (step,) = normal.dominated(game)
    assert (step.action, step.by) == ("2", {"1": Fraction(1, 2), "3": Fraction(1, 2)})


@pytest.mark.parametrize("weak", [False, True])
@pytest.mark.parametrize("shape", [(6, 3), (4, 2, 2)])
def test_small_and_large_games_agree_and_each_mixture_dominates(weak, shape, monkeypatch):
    games = np.random.default_rng(0).integers(0, 5, (25, len(shape), *shape))
    exact = [normal.dominated(game, weak=weak) for game in games]
    for game, steps in zip(map(normal.normal_form, games), exact, strict=True):
        for step in steps:
            player = game.players.index(step.player)
            own = dict(
                zip(game.actions[player], np.moveaxis(game.exact[player], player, 0), strict=True)
            )
            edge = sum(own[name] * share for name, share in step.by.items()) - own[step.action]
            assert sum(step.by.values()) == 1
            assert edge.min() > 0 if step.strict else weak and edge.min() == 0 < edge.max()
    assert any(len(step.by) > 1 for step in itertools.chain(*exact))

    monkeypatch.setattr(dominance, "_EXACT_CELLS", 0)
    for game, steps in zip(games, exact, strict=True):
        found = normal.dominated(game, weak=weak)
        assert [(s.player, s.action) for s in found] == [(s.player, s.action) for s in steps]


def test_the_travellers_dilemma_unravels():
    claims = np.arange(2, 101)
    payoffs = np.minimum(claims[:, None], claims) + 2 * np.sign(claims - claims[:, None])
    game, steps = normal.eliminate((payoffs, payoffs.T))
    assert game.actions == (("1",), ("1",))
    mixture = sum(payoffs[int(name) - 1].astype(object) * p for name, p in steps[0].by.items())
    assert steps[0].action == "99" and sum(steps[0].by.values()) == 1
    assert (mixture > payoffs[-1]).all()
    found = normal.nash(payoffs, payoffs.T)
    assert found.complete and [one.supports for one in found] == [[[0], [0]]]


def test_strict_elimination_keeps_every_equilibrium():
    for game in tied_games(0, 20, (4, 3), 9):
        left = normal.eliminate(game).game
        assert not normal.dominated(left)
        assert len(normal.nash(left)) == len(brute_force(*game)[0])


@pytest.mark.parametrize("weak", [False, True])
def test_the_mask_of_pure_dominance(weak):
    for game in tied_games(0, 20, (4, 2)):
        found = normal.dominated(game, weak=weak, mixed=False)
        for player, name in enumerate(["Row", "Column"]):
            flags = normal.dominates(game, player, weak).any(0)
            assert [s.action for s in found if s.player == name] == [
                str(action + 1) for action in np.flatnonzero(flags)
            ]


def left_by_brute_force(game, weak):
    """Each player in turn goes through the own actions, and drops one as soon as it is beaten."""
    kept, before = [list(range(count)) for count in game.shape[1:]], None
    while kept != before:
        before = [own.copy() for own in kept]
        for player, own in enumerate(kept):
            for action, rival in itertools.permutations(own.copy(), 2):
                if action in own and rival in own:
                    axes = *kept[:player], [[rival, action]], *kept[player + 1 :]
                    gains = [np.subtract(*game[player][cell]) for cell in itertools.product(*axes)]
                    if min(gains) > 0 or (weak and min(gains) == 0 < max(gains)):
                        own.remove(action)
    return kept


@pytest.mark.parametrize("weak", [False, True])
@pytest.mark.parametrize("shape", [(4,), (5, 4), (3, 2, 3)])
def test_the_masks_of_iterated_dominance(shape, weak):
    rng = np.random.default_rng(0)
    games = rng.integers(0, 3, (40, len(shape), *shape))
    games += np.indices(shape) * rng.integers(-1, 2, (40, len(shape), *[1] * len(shape)))
    batch = jax.jit(jax.vmap(functools.partial(normal.iterated_dominance, weak=weak)))(games)
    sizes = set()
    for game, *masks in zip(games, *map(np.asarray, batch), strict=True):
        expected = left_by_brute_force(game, weak)
        for found in (masks, normal.iterated_dominance(game, weak=weak)):
            assert [np.flatnonzero(mask).tolist() for mask in found] == expected
        if len(shape) > 1:  # the host reads one player's payoffs as a zero-sum matrix
            names = normal.eliminate(game, weak=weak, mixed=False).game.actions
            assert [[int(name) - 1 for name in own] for own in names] == expected
        sizes.add(sum(map(len, expected)))
    assert len(sizes) > 2


def test_iterated_dominance_takes_many_rounds_and_rounds_no_payoff():
    claims = np.arange(2, 31)
    payoffs = np.minimum(claims[:, None], claims) + 2 * np.sign(claims - claims[:, None])
    game = np.array([payoffs, payoffs.T])
    for table in (jax.numpy.asarray(game), game + 2**60, game + Fraction(1, 3)):
        assert np.all(normal.iterated_dominance(table))
        assert np.argwhere(normal.iterated_dominance(table, weak=True)).tolist() == [[0, 0], [1, 0]]
