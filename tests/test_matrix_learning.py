import itertools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from unoptimised import optimised, unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr.algorithms import ALGORITHMS
from jaxcfr.normal import (
    NormalForm,
    fictitious_play,
    plot_best_responses,
    regret_against,
    regret_matching_policy,
)
from jaxcfr.normal.host.diagram import best_response_boxes, draw_best_responses

ROUNDS = np.random.default_rng(0).random((400, 3)) * [1, 0.9, 0.8]


class Hedge(jaxcfr.Rule):
    rate: float

    def update(self, state, feedback):
        state += feedback.values
        return jax.nn.softmax(self.rate * state, axis=0), state


def test_the_policy_of_regret_matching_and_its_derivatives(x64):
    regrets = np.random.default_rng(0).integers(-4, 3, (5, 40, 3))
    policies = regret_matching_policy(regrets)
    slopes = jax.jit(jax.vmap(jax.jacrev(regret_matching_policy)))(regrets.reshape(-1, 3) * 1.0)
    assert 20 < (regrets.max(-1) <= 0).sum() < 180
    rows = regrets.reshape(-1, 3), np.reshape(policies, (-1, 3)), np.asarray(slopes)
    for own, policy, slope in zip(*rows, strict=True):
        mass = own[own > 0].sum()
        expected = own.clip(0) / mass if mass else np.full(3, 1 / 3)
        np.testing.assert_array_equal(policy, expected)
        np.testing.assert_allclose(slope, (np.eye(3) - expected[:, None]) * (own > 0) / (mass or 1))


@pytest.mark.parametrize("scale", [1e-30, 1, 1e38])
def test_the_policy_of_regret_matching_at_the_ends_of_float32(scale):
    regrets = jnp.array([3 * scale, -3e38, scale, 0])
    assert regret_matching_policy(regrets).tolist() == pytest.approx([0.75, 0, 0.25, 0])
    slope = np.array(jax.grad(lambda x: regret_matching_policy(x)[0])(regrets), float)
    assert slope == pytest.approx(np.array([1, 0, -3, 0]) / 16 / scale, rel=1e-5, abs=1e-37)


@pytest.mark.parametrize("numbers", [[2**40, 3 * 2**40], [Fraction(1, 7), Fraction(3, 7)]], ids=str)
def test_large_integers_and_fractions_keep_their_values(numbers):
    for given in numbers, np.array(numbers):
        assert regret_matching_policy(given).tolist() == pytest.approx([0.25, 0.75])
    assert regret_against(np.array([numbers] * 2)).strategies[1].tolist() == [0, 1]


@pytest.mark.parametrize("regrets", [1, [], [1, np.nan], [[1], [1, 2]], [1j, 1]], ids=str)
def test_bad_regrets_are_refused(regrets):
    with pytest.raises(ValueError, match="regrets must"):
        regret_matching_policy(regrets)


def test_regret_matching_against_a_plain_loop(x64):
    regrets, strategies, history = np.zeros(3), [], []
    for payoffs in ROUNDS:
        weights = regrets.clip(0) if regrets.max() > 0 else np.ones(3)
        strategies.append(weights / weights.sum())
        regrets += payoffs - payoffs @ strategies[-1]
        history.append(regrets.max())
    learning = regret_against(ROUNDS)
    assert np.allclose(learning.strategies, strategies, rtol=0, atol=1e-9)
    assert np.allclose(learning.regret, history, rtol=0, atol=1e-9)
    assert np.allclose(learning.earnings, (ROUNDS * strategies).sum(1), rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_rule_keeps_its_regret_small(name):
    assert regret_against(ROUNDS, name).regret[-1] < np.sqrt(ROUNDS.size)


def test_a_users_rule_under_jit_and_vmap():
    rates = jnp.array([0.0, 0.3])
    learning = jax.jit(jax.vmap(lambda rate: regret_against(ROUNDS, Hedge(rate))))(rates)
    expected = jax.nn.softmax(rates[:, None] * ROUNDS[:-1].sum(0))
    assert np.allclose(learning.strategies[:, -1], expected, atol=1e-4)


def plain_fictitious_play(payoffs, iterations, alternating):
    def worth(player, weights):
        values = np.moveaxis(payoffs[player], player, -1)
        for own in weights[:player] + weights[player + 1 :]:
            values = np.tensordot(own, values, 1)
        return values

    counts, played = [np.zeros(n, int) for n in payoffs.shape[1:]], []
    for done in range(iterations):
        seen = counts if alternating and done else [own + (not done) for own in counts]
        for player in range(len(payoffs)):
            played.append(worth(player, seen).argmax())
            counts[player][played[-1]] += 1
    shares = [own / iterations for own in counts]
    gains = [worth(p, shares).max() - worth(p, shares) @ own for p, own in enumerate(shares)]
    return played, shares, np.mean(gains)


@pytest.mark.parametrize("alternating", [False, True])
@pytest.mark.parametrize("shape", [(2, 3, 4), (3, 2, 3, 2)])
def test_fictitious_play_against_whole_numbers(shape, alternating):
    games = np.random.default_rng(1).integers(-2, 3, (20, *shape))
    batch = jax.vmap(lambda game: fictitious_play(game, 60, alternating=alternating))(games)
    for i, payoffs in enumerate(games):
        played, shares, exploitability = plain_fictitious_play(payoffs, 60, alternating)
        assert np.ravel(batch.actions)[i * len(played) :][: len(played)].tolist() == played
        assert np.allclose(np.asarray(batch.strategies[1])[i], shares[1])
        assert np.asarray(batch.exploitability)[i, -1] == pytest.approx(exploitability, abs=1e-6)


def test_fictitious_play_finds_an_uneven_mixture():
    played = fictitious_play([[2, -1], [-1, 1]], 10_000)
    assert np.allclose(played.strategies, [0.4, 0.6], atol=0.02)


@pytest.mark.usefixtures("optimised")
def test_millions_of_rounds_in_float32_do_not_drift():
    matrix = 0.37 * np.array([[2, -1], [-1, 1]]) + 0.11
    played = fictitious_play(matrix, 2_000_000, alternating=True)
    x, y = (np.array(own, float) for own in played.strategies)
    exploitability = ((matrix @ y).max() - (x @ matrix).min()) / 2
    assert exploitability < 1e-5
    assert played.exploitability[-1] == pytest.approx(exploitability, abs=1e-7)

    levers = np.repeat(np.float32([[0.1, 0.3], [0.31, 0.1]]), 1_000_000, axis=0)
    learning = regret_against(levers)
    earned = (np.array(learning.strategies, float) * levers).sum()
    assert learning.regret[-1] == pytest.approx(levers.sum(0, float).max() - earned, abs=0.1)


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [
        (regret_against, [[1, 2]], "round, action"),
        (regret_against, [[[1, 2], [3]]], "equal length"),
        (regret_against, [[[1, np.nan]]], "NaN"),
        (regret_against, [ROUNDS, "hedge"], "unknown algorithm"),
        (fictitious_play, ["chicken", 0], "iterations"),
        (fictitious_play, ["chicken", 1.5], "iterations"),
        (jax.jit(fictitious_play), [np.ones((3, 2, 2))], "player"),
        (plot_best_responses, ["rock_paper_scissors", "a.png"], "3x3"),
        (plot_best_responses, ["chicken", "a.gif"], r"\.png, \.svg or \.pdf"),
    ],
)
def test_bad_input(function, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        function(*arguments)


def test_the_drawn_sets_are_the_best_responses_in_every_kind_of_game():
    grid = [Fraction(i, 6) for i in range(7)]
    for gains, player in itertools.product(itertools.product(range(-1, 3), repeat=2), (0, 1)):
        own = np.array([gains, (0, 0)])
        boxes = best_response_boxes(NormalForm.of(own, own.T), player)
        for point in itertools.product(grid, grid):
            mine, other = point[::-1] if player else point
            values = own @ [other, 1 - other]
            drawn = any(
                all(a <= x <= b for x, (a, b) in zip(point, box, strict=True)) for box in boxes
            )
            assert drawn == (values @ [mine, 1 - mine] == values.max())


def test_the_diagram_marks_the_equilibria_and_keeps_labels_as_text(tmp_path):
    labels = {"players": ["_$\\a$", "B"], "actions": [["$\\b$", "x"]] * 2, "name": "$\\c$"}
    game = NormalForm.of([[3, 0], [0, 2]], [[2, 0], [0, 3]], **labels)
    (axes,) = draw_best_responses(game).axes
    marks = sorted(line.get_xydata()[0].tolist() for line in axes.lines if line.get_gid())
    assert np.allclose(marks, [[0, 0], [0.6, 0.4], [1, 1]])
    plot_best_responses(game, tmp_path / "a.svg")
    assert "best responses of _$\\a$" in (tmp_path / "a.svg").read_text()


def test_control_characters_in_a_diagram_are_spelled_out():
    game = NormalForm.of(np.eye(2), players=["A\a", "B"], actions=["\x1bx"] * 2, name="\0")
    figure = draw_best_responses(game)
    assert figure.axes[0].get_title() == r"\x00"
    assert figure.axes[0].get_xlabel() == r"A\x07: probability of playing \x1b"
    assert figure.legends[0].get_texts()[0].get_text() == r"best responses of A\x07"
