"""RTCFR+, whose answer is its last iterate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from trees import random_tree

import jaxcfr
from jaxcfr import pure

GOOFSPIEL = (
    "openspiel:turn_based_simultaneous_game("
    "game=goofspiel(num_cards=4,imp_info=True,points_order=descending))"
)


def plain_rtcfr(game, mu, period, iterations):
    """The method on the sequence form's matrix, one infoset at a time."""
    form = jaxcfr.sequence_form(game)
    below = []  # per player and sequence, the sequences of each infoset that follows it
    for constraints in form.constraints:
        rows = constraints.toarray()
        below.append([[np.flatnonzero(x > 0) for x in rows[column < 0]] for column in rows.T])
    regrets = [np.zeros(len(own)) for own in below]

    def strategy(player, actions):
        weights = regrets[player][actions]
        return weights / weights.sum() if weights.any() else np.full(len(actions), 1 / len(actions))

    def plan(player):
        x, waiting = np.ones(len(below[player])), [0]
        for sequence in waiting:
            for actions in below[player][sequence]:
                x[actions] = x[sequence] * strategy(player, actions)
                waiting.extend(actions)
        return x

    def learn(player, immediate, sequence):
        value = immediate[sequence]
        for actions in below[player][sequence]:
            values = np.array([learn(player, immediate, action) for action in actions])
            value += (mean := strategy(player, actions) @ values)
            regrets[player][actions] = np.maximum(regrets[player][actions] + values - mean, 0)
        return value

    references = [plan(0), plan(1)]
    for t in range(1, iterations + 1):
        for player, payoffs in enumerate([form.payoffs[0], form.payoffs[1].T]):
            if t % period == 1:
                references[player] = plan(player)
            learn(player, payoffs @ plan(1 - player) - mu * (plan(player) - references[player]), 0)
    return plan(0), plan(1)


def test_iterates_follow_the_formula(x64):
    game = jaxcfr.load(random_tree(2, players=2, depth=6, ties=False))
    policy = jaxcfr.solve(game, jaxcfr.rtcfr_plus(0.02, 4), 11).policy
    for player, expected in enumerate(plain_rtcfr(game, 0.02, 4, 11)):
        plan = pure.realization_plans(game, policy)[player]
        assert np.asarray(plan) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (GOOFSPIEL, {1000: 9.5e-3, 3000: 2.9e-3, 10_000: 7.3e-6, 20_000: 1.8e-8}),
        ("liars_dice(sides=4)", {3000: 1e-16}),
        ("leduc", {3000: 3.3e-5}),
    ],
    ids=["goofspiel", "dice", "leduc"],
)
@pytest.mark.lengthy
def test_exploitability_falls_as_in_another_implementation(spec, expected):
    # Rounding decides ties between regrets in the last two, which moves their figures.
    factor = 1.1 if spec == GOOFSPIEL else 5
    result = jaxcfr.solve(spec, "rtcfr+", max(expected), check_every=1000)
    found = {check.iteration: check.exploitability for check in result.history}
    for iteration, figure in expected.items():
        assert figure / factor - 1e-15 < found[iteration] < figure * factor + 1e-15


@pytest.mark.lengthy
def test_a_good_start_is_kept_and_improved(load):
    game = load("liars_dice(sides=4)")
    rough = jaxcfr.solve(game, "sapcfr+", 1000)
    started = jaxcfr.solve(game, jaxcfr.rtcfr_plus(start=rough.policy), 100)
    assert started.exploitability < rough.exploitability / 10


def test_jit_vmap_and_sweep_agree_with_solve(x64, kuhn):
    def nash_conv(mu):
        solver = jaxcfr.rtcfr_plus(mu, 7)
        state = solver.advance(kuhn, solver.init(kuhn), 30)
        return pure.nash_conv(kuhn, solver.policy(kuhn, state))

    strengths = [0.01, 0.1]
    expected = [jaxcfr.solve(kuhn, jaxcfr.rtcfr_plus(mu, 7), 30).nash_conv for mu in strengths]
    assert expected[0] != pytest.approx(expected[1])
    assert np.asarray(jax.jit(jax.vmap(nash_conv))(jnp.array(strengths))) == pytest.approx(expected)
    runs = jaxcfr.sweep(kuhn, "rtcfr+(period=7)", 30, settings={"mu": strengths}).runs
    assert [jaxcfr.nash_conv(kuhn, run.policy) for run in runs] == pytest.approx(expected)


@pytest.mark.parametrize("settings", ["mu=-1", "period=0"])
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match="must be a number of at least"):
        jaxcfr.solve("kuhn", f"rtcfr+({settings})")
