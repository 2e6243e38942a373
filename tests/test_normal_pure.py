"""The functions of normal-form games that work under `jit` and `vmap`."""

import itertools
import re
from fractions import Fraction
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from bimatrices import CASES, brute_force, listed, rounded, tied_games
from hazards import gpu_hazards
from unoptimised import optimised, unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr import normal


def test_expectations_match_a_sum_over_profiles(x64):
    random = np.random.default_rng(0)
    game = random.integers(0, 3, (3, 2, 3, 4))
    strategies = [random.dirichlet(np.ones(size)) for size in game.shape[1:]]
    values = np.zeros((3, 4))
    stable = np.ones(game.shape[1:], bool)
    for cell, player in itertools.product(np.ndindex(game.shape[1:]), range(3)):
        chance = np.prod([strategies[p][cell[p]] for p in range(3) if p != player])
        values[player, cell[player]] += chance * game[player][cell]
        options = game[player][(*cell[:player], slice(None), *cell[player + 1 :])]
        stable[cell] &= game[player][cell] == options.max()
    expected = [own @ values[p, : len(own)] for p, own in enumerate(strategies)]

    def everything(game, strategies):
        return (
            normal.expected_payoffs(game, strategies),
            normal.regrets(game, strategies),
            normal.best_responses(game, strategies, 2),
            normal.pure_equilibria(game),
            normal.is_nash(game, strategies),
        )

    for function in (everything, jax.jit(everything)):
        payoffs, regrets, best, pure, is_nash = map(np.asarray, function(game, strategies))
        assert payoffs == pytest.approx(expected)
        assert regrets == pytest.approx(values.max(1) - expected)
        assert np.flatnonzero(best).tolist() == [values[2].argmax()]
        assert (pure == stable).all() and not is_nash
    assert gpu_hazards(everything, game, strategies) == set()


def test_the_nash_check_allows_rounding_and_nothing_else():
    game = np.array([[1, 0], [0, 2]]), -np.array([[1, 0], [0, 2]])
    for third in (1 / 3, np.float32(1 / 3), Fraction(1, 3)):
        assert normal.is_nash(game, [[2 * third, third]] * 2)
    assert not normal.is_nash(game, [[0.667, 0.333]] * 2)
    assert normal.is_nash(game, [[0.667, 0.333]] * 2, tolerance=1e-2)
    assert not normal.is_nash(game, [[2, 1]] * 2)
    assert not normal.is_nash(np.zeros((2, 2, 2)), [[1.5, -0.5]] * 2)
    with pytest.raises(ValueError, match=r"\(A, -A\)"):
        normal.regrets(game[0], [[1, 0]] * 2)
    with pytest.raises(ValueError, match="lengths"):
        normal.regrets(game, [[1, 0, 0]] * 2)


def filled(slots, index):
    return rounded(zip(*(own[index][slots.mask[index]] for own in slots[:2]), strict=True))


@pytest.mark.lengthy
@pytest.mark.parametrize(("shape", "dtype"), [((4, 4), "f4"), ((3, 5), "f8")])
@pytest.mark.usefixtures("optimised")
def test_a_batch_of_degenerate_games_is_solved_as_nash_solves_them(shape, dtype):
    games = np.concatenate([tied_games(levels, 130, shape, levels) for levels in (2, 3, 5, 10)])
    moved = games * 0.1 + 0.3
    solve = jax.jit(jax.vmap(lambda game: normal.extreme_equilibria(*game, size=64)))
    with jax.enable_x64(dtype == "f8"):
        both = [jax.device_get(solve(x.astype(dtype))) for x in (games, moved)]
    for index in range(len(games) - 1, 0, -3):
        expected = normal.nash(games[index])
        for slots in both:
            assert filled(slots, index) == rounded(expected)
            assert slots.found[index] == len(expected)
            assert slots.degenerate[index] == expected.degenerate
    assert not both[0].row[~both[0].mask].any()
    assert both[0].settled.all() and both[1].settled.all()


def test_games_that_float64_cannot_settle_are_marked_and_solved_again(x64):
    games = 10**9 * tied_games(0, 30, (4, 4)) + tied_games(1, 30, (4, 4))
    games[0] = tied_games(0, 1, (4, 4))[0] + 2**60
    games[1] = 1 - np.eye(4)
    expected = [normal.nash(game) for game in games]
    rows, columns = games.swapaxes(0, 1)
    slots = normal.nash_batch(rows.reshape(2, 15, 4, 4), columns.reshape(2, 15, 4, 4), devices=4)
    assert slots.found.ravel().tolist() == list(map(len, expected))
    assert slots.mask.shape == (2, 15, max(map(len, expected))) and slots.settled.all()
    for index, own in zip(np.ndindex(2, 15), expected, strict=True):
        assert filled(slots, index) == rounded(own)
        assert slots.degenerate[index] == own.degenerate
    pure = jax.device_get(normal.extreme_equilibria(rows, columns))
    is_wrong = pure.found != slots.found.ravel()
    assert is_wrong.any() and not (is_wrong & pure.settled)[1:].any()


@pytest.mark.parametrize(
    ("row", "message"),
    [([[np.inf]], "infinite"), ([[1, 2]], "one shape"), ([1], "matrices"), ([["1"]], "integers")],
)
def test_a_bad_batch_is_refused(row, message):
    with pytest.raises(ValueError, match=message):
        normal.nash_batch(row, [[1]])


@pytest.mark.lengthy
@pytest.mark.usefixtures("optimised")
def test_float32_games_that_are_nearly_degenerate():
    games = np.random.default_rng(0).random((60, 2, 3, 3)).astype("f4")
    # Only rounding parts the last row from a mixture of the others.
    games[:, 0, 2] = 0.3 * games[:, 0, 0] + 0.7 * games[:, 0, 1]
    games[:20, 1, 0, 0] = -1e6
    for batch in (games, tied_games(0, 60, (3, 3)).astype("i4") + 10**9):
        slots = jax.device_get(normal.extreme_equilibria(*batch.swapaxes(0, 1), size=16))
        assert slots.row.dtype == np.float32
        for index, game in enumerate(batch.tolist()):
            expected, degenerate = brute_force(*game)
            assert filled(slots, index) == rounded(expected)
            assert slots.degenerate[index] == degenerate
    counts = jax.vmap(normal.support_enumeration)(*games[20:].swapaxes(0, 1)).mask.sum(1)
    for count, game in zip(counts.tolist(), games[20:].tolist(), strict=True):
        expected, degenerate = brute_force(*game)
        assert count == len(expected) or degenerate
    games[0, 0, 0, 0], games[1, 1, 0, 0] = np.nan, np.inf
    assert not normal.extreme_equilibria(*games.swapaxes(0, 1), size=16).found[:2].any()


def test_a_shift_does_not_swamp_the_payoffs():
    table = np.array([[2, 0], [0, 1]])

    @jax.jit
    def answers(shifted):
        game, even, mixed = (shifted, shifted), jnp.full((2, 2), 0.5), jnp.array([[1, 2]] * 2) / 3
        flags = normal.best_responses(game, even, 0), normal.is_nash(game, [even[0], mixed[0]])
        return normal.regrets(game, even), *flags, normal.equilibrium_on(*game, [1, 1], [1, 1]).row

    for shifted in (table + 10**9, table + 1e5):
        regrets, best, is_nash, row = (x.tolist() for x in answers(shifted))
        assert (regrets, best, is_nash) == ([0.25, 0.25], [True, False], False)
        assert row == pytest.approx([1 / 3, 2 / 3])
    assert normal.regrets(np.array([[-100, 100]], np.int8), [[1, 0]]).tolist() == [200]


def test_batches_nest_and_slots_may_run_out():
    rows = np.array([[[[1, 0]]], [[[0, 0]]]])
    solve = jax.vmap(lambda row: normal.extreme_equilibria(row, np.zeros((1, 1, 2)), size=1))
    slots = solve(rows)
    assert slots.found.tolist() == [[2], [2]]
    assert slots.mask.shape == (2, 1, 1) and slots.mask.all()
    with pytest.raises(ValueError, match="use nash"):
        normal.extreme_equilibria(*np.zeros((2, 12, 12)))


def test_given_supports_and_their_gradient(x64):
    game = jnp.array([[0.0, 2], [1, 0]]), jnp.array([[0.0, 1], [2, 0]])
    supports = jnp.array([[1, 1, 1, 1], [1, 0, 0, 1], [1, 0, 1, 0], [1, 1, 1, 0], [0, 0, 0, 0]])
    found = jax.vmap(lambda flags: normal.equilibrium_on(*game, flags[:2], flags[2:]))(supports)
    assert found.mask.tolist() == [True, True, False, False, False]
    assert found.row[0].tolist() == pytest.approx([2 / 3, 1 / 3])
    assert not found.row[2:].any()
    indifferent = normal.equilibrium_on(0 * game[0], 0 * game[1], [1, 1], [1, 0])
    assert indifferent.mask and indifferent.row.tolist() == [0.5, 0.5]

    def share(prize):
        return normal.equilibrium_on(game[0].at[0, 1].set(prize), game[1], [1, 1], [1, 1]).column[0]

    assert float(jax.jit(jax.grad(share))(2.0)) == pytest.approx(1 / 9)


def test_support_enumeration_lists_each_equilibrium_once():
    case = CASES["three equilibria"]
    found = normal.support_enumeration(*jnp.array([case["row"], case["column"]]))
    assert filled(jax.device_get(found), ...) == rounded(listed(case))
    row, column, mask = found
    assert found.settled and len(row) == len(column) == len(mask)
    shifted = jnp.array([case["row"], case["column"]], float) + 1e9
    assert not normal.support_enumeration(*shifted).settled


def test_lemke_howson_never_cycles_on_ties():
    games = tied_games(0, 300, (5, 6)).astype("f4")
    from_labels = jax.vmap(lambda game, k: normal.lemke_howson(*game, k, 200), (None, 0))
    found = jax.device_get(jax.jit(jax.vmap(from_labels, (0, None)))(games, np.arange(11)))
    assert found.mask.all()
    for game, row, column in zip(games, found.row, found.column, strict=True):
        assert normal.is_nash(game, (row, column), 1e-4).all()


def test_lemke_howson_gives_up_cleanly():
    game = jnp.eye(2), -jnp.eye(2)
    assert not normal.lemke_howson(*game, max_pivots=1).mask


@pytest.mark.parametrize("optimiser", [None, optax.lbfgs()])
def test_descent_finds_an_uneven_mix(optimiser):
    found = normal.exploitability_descent([[1, 0], [0, 2]], optimiser, 400)
    assert np.array(found.strategies) == pytest.approx(np.array([[2 / 3, 1 / 3]] * 2), abs=2e-3)
    assert found.nash_conv == found.history.min() < 2e-3
    assert found.history.shape == (401,)


def test_descent_on_a_tree(kuhn):
    found = normal.exploitability_descent(kuhn)
    assert jaxcfr.nash_conv(kuhn, found.strategies) == pytest.approx(found.nash_conv)
    assert found.nash_conv < 5e-3
    with pytest.raises(ValueError, match="one of optax"):
        normal.exploitability_descent(kuhn, optax.adam)


def test_descent_under_vmap():
    tables = jax.random.normal(jax.random.key(0), (4, 3, 3))
    optimiser = optax.adam(optax.cosine_decay_schedule(0.2, 500))
    found = jax.vmap(lambda table: normal.descend((table, -table), optimiser, 500))(tables)
    assert found.nash_conv.max() < 0.02


def test_the_traceable_functions_import_none_of_the_exact_host_code():
    for path in (Path(normal.__file__).parent / "traceable").glob("*.py"):
        assert not re.search(r"(from|import) jaxcfr\.(exact|normal\.host)", path.read_text()), path
