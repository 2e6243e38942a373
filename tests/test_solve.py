import contextlib
import signal

import numpy as np
import pytest
from trees import Matrix

import jaxcfr

# Shapley's game, on which regret matching cycles.
SHAPLEY = Matrix([[0, 2, 0], [0, 0, 1], [1, 0, 0]], [[0, 0, 1], [1, 0, 0], [0, 1, 0]])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_target_is_met_by_the_returned_policy(leduc, dtype):
    result = jaxcfr.solve(leduc, target=1e-3, dtype=dtype)
    assert result.converged
    assert result.exploitability <= 1e-3 < result.history[-2].exploitability
    assert jaxcfr.exploitability(leduc, result.policy) == pytest.approx(result.exploitability, 1e-9)
    assert result.values[0] == pytest.approx(-0.085606424, abs=2e-3)
    assert result.history[-1][:3] == (result.iterations, result.exploitability, result.nash_conv)
    assert result.state.dtype == dtype


def test_a_target_alone_sets_no_cap(kuhn):
    result = jaxcfr.solve(kuhn, "cfr(alternating=false)", target=2e-4)
    assert result.converged
    assert result.iterations > 300_000


def test_iteration_counts(kuhn):
    assert jaxcfr.solve(kuhn).iterations == 1000
    result = jaxcfr.solve(kuhn, "cfr", 37, target=1e-9, check_every=15)
    assert [check.iteration for check in result.history] == [15, 30, 37]
    assert (result.converged, result.reason) == (False, "the iteration count was reached")
    assert jaxcfr.solve(kuhn, iterations=0).nash_conv == pytest.approx(11 / 12)


def test_a_time_limit(leduc):
    result = jaxcfr.solve(leduc, iterations=10**15, time_limit=0.05, check_every=10**15)
    assert result.reason == "the time limit was reached"
    assert 0 < result.iterations < 10**15


@pytest.mark.parametrize(
    ("game", "options", "reason"),
    [
        (
            "kuhn",
            {"target": 1e-12, "dtype": "float32", "algorithm": "cfr+"},
            "precision of float32",
        ),
        ("kuhn", {"target": 1e-30}, "below rounding noise"),
        (Matrix([[1, -1], [-1, 1]]), {"target": 0}, "below rounding noise"),
        (SHAPLEY, {"target": 1e-6, "algorithm": "regret-matching"}, "need not converge"),
    ],
)
def test_a_target_that_cannot_be_met_ends_with_the_reason(game, options, reason):
    result = jaxcfr.solve(game, **options)
    assert not result.converged
    assert reason in result.reason


def test_the_plateau_after_one_huge_payoff_is_no_stall():
    table = [[3, -1, 1e5], [-1, 1, 1e5], [-1e5, -1e5, 0]]
    assert jaxcfr.solve(Matrix(table), target=1e-2).converged


def test_a_rule_that_never_learns_is_stopped(kuhn):
    class Idle(jaxcfr.Rule):
        def update(self, state, feedback):
            return state, state

    assert "slowly or not at all" in jaxcfr.solve(kuhn, Idle(), target=0.01).reason


def test_a_rule_that_gives_nan_is_an_error_and_spares_the_checkpoint(kuhn, tmp_path):
    class Breaks(jaxcfr.Rule):
        def update(self, state, feedback):
            return feedback.values * (25 - feedback.iteration) ** 0.5, state

    with pytest.raises(ValueError, match="Breaks gave NaN"):
        jaxcfr.solve(kuhn, Breaks(), checkpoint=tmp_path / "run", save_every=0)
    assert np.isfinite(jaxcfr.nash_conv(kuhn, jaxcfr.load_policy(kuhn, tmp_path / "run")))


def test_a_callback_sees_each_check_and_can_stop(kuhn):
    seen = []

    def callback(now):
        seen.append(now)
        return now.iterations == 20

    result = jaxcfr.solve(kuhn, "cfr", callback=callback)
    assert (result.iterations, result.reason) == (20, "the callback ended the run")
    assert [now.iterations for now in seen] == [1, 2, 5, 10, 20]
    assert len(seen[2].history) == 3
    assert seen[3].policy.to_dict() == jaxcfr.solve(kuhn, "cfr", 10).policy.to_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "cfr++"}, r"Valid: regret-matching, cfr, cfr\+"),
        ({"algorithm": "dcfr(alfa=1)"}, "Valid: alpha, beta, gamma, alternating"),
        ({"algorithm": "dcfr(alpha=big)"}, "alpha must be a number"),
        ({"algorithm": "dcfr(gamma=-1)"}, "gamma must be a number of at least 0"),
        ({"algorithm": jaxcfr.cfr}, "algorithm must be"),
        ({"iterations": -1}, "iterations must be"),
        ({"iterations": 2.5}, "iterations must be a whole number"),
        ({"target": float("nan")}, "target must be"),
        ({"target": -1}, "target must be"),
        ({"dtype": "float16"}, "float32 or float64"),
        ({"checkpoint": "no/such/folder/run"}, "does not exist"),
    ],
)
def test_bad_options(kuhn, options, message):
    with pytest.raises(ValueError, match=message):
        jaxcfr.solve(kuhn, **options)


def test_ctrl_c_that_python_drops_still_ends_the_run(kuhn):
    def as_in_a_finaliser(result):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(jaxcfr.Interrupted) as stop:
        jaxcfr.solve(kuhn, iterations=50, check_every=10, callback=as_in_a_finaliser)
    assert stop.value.result.iterations == 10
