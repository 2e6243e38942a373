"""Warm starts into, out of and between abstractions."""

import numpy as np
import pytest
from poker import small_turn
from trees import flat
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr import pure
from jaxcfr.solvers import unpadding

slow, lengthy = pytest.mark.slow, pytest.mark.lengthy
COARSE, FINE = "strength(count=[2, 1])", "strength(count=[2, 3])"


def started(game, policy, algorithm="cfr", iterations=0, **options):
    return jaxcfr.solve(game, algorithm, iterations, warm_start=policy, dtype="float64", **options)


def test_a_bucket_plays_the_mean_of_its_members_by_their_reach(x64, leduc):
    coarse, solver, random = jaxcfr.abstract(leduc, COARSE), jaxcfr.cfr(), np.random.default_rng(0)
    weights = [random.random(shape) for shape in leduc.shapes]
    policy = pure.policy_from_plans(leduc, weights)
    found = solver.policy(coarse, jaxcfr.warm_start(solver, coarse, policy, 1).state)
    for player, plan in enumerate(pure.realization_plans(leduc, policy)):
        buckets, by_action = coarse.buckets.to_arrays()[player], pure.to_table(leduc, plan, player)
        sums = np.zeros((buckets.max() + 1, by_action.shape[1]))
        np.add.at(sums, buckets, by_action)
        means = sums / sums.sum(axis=1, keepdims=True)
        assert found.to_array(player)[0] == pytest.approx(means[buckets])


@pytest.mark.parametrize(
    ("stated", "algorithm"),
    [
        pytest.param("leduc", "cfr", marks=lengthy),
        pytest.param("leduc", "cfr-br(seat=1)", marks=slow),
        pytest.param(small_turn(), "zero-reach", marks=slow),
        pytest.param(small_turn(), "cfr-br", marks=slow),
    ],
)
def test_a_coarse_run_starts_finer_buckets_and_the_full_game(stated, algorithm, tmp_path):
    game, path = jaxcfr.load(stated), tmp_path / "coarse"
    rough = jaxcfr.solve(
        jaxcfr.abstract(game, COARSE), "cfr", 100, dtype="float64", checkpoint=path
    )
    for finer, source in (jaxcfr.abstract(game, FINE), path), (game, rough):
        warm = started(finer, source, algorithm)
        assert flat(warm.policy.to_dict()) == pytest.approx(flat(rough.policy.to_dict()))
        later = jaxcfr.solve(finer, iterations=300, resume=warm)
        assert later.nash_conv < 0.9 * rough.nash_conv


@pytest.mark.parametrize(
    "stated", [pytest.param("leduc", marks=lengthy), pytest.param(small_turn(), marks=slow)]
)
def test_cfr_br_gets_the_regrets_of_the_abstract_game(stated):
    game = jaxcfr.abstract(stated, FINE)
    rough = jaxcfr.solve(game, "cfr", 100)
    plain, table = (started(game, rough, x, warm_iterations=50) for x in ("cfr", "cfr-br"))
    assert flat(table.regrets) == pytest.approx(flat(plain.regrets))
    assert max(flat(plain.regrets).values()) > 0


@slow
@pytest.mark.parametrize("algorithm", ["cfr", "cfr-br(seat=0)"])
def test_an_abstraction_restarts_near_its_unbroken_curve(algorithm):
    game = jaxcfr.abstract("leduc(ranks=5)", "lossless")
    half = jaxcfr.solve(game, algorithm, 500)
    for more in 10, 100, 1000:
        unbroken = jaxcfr.solve(game, iterations=500 + more, resume=half)
        assert started(game, half, algorithm, more).nash_conv < 1.4 * unbroken.nash_conv


@lengthy
def test_a_policy_with_no_room_starts_finer_buckets(leduc, monkeypatch, tmp_path):
    monkeypatch.setattr(unpadding, "has_room", lambda _: False)
    rough = jaxcfr.solve(jaxcfr.abstract(leduc, COARSE), "cfr", 30, checkpoint=tmp_path / "run")
    finer = jaxcfr.abstract(leduc, FINE)
    for source in rough, tmp_path / "run":
        warm = jaxcfr.solve(finer, "cfr", 0, warm_start=source, dtype="float32")
        assert warm.nash_conv == pytest.approx(rough.nash_conv, rel=1e-5)
        assert warm.state.dtype == "float32"
    with pytest.raises(ValueError, match="kept by bucket"):
        started(leduc, rough)


def test_imperfect_recall_is_refused_as_the_goal(leduc):
    forgetful = jaxcfr.abstract(leduc, "strength(count=2, perfect_recall=false)")
    message = "a warm start cannot use these buckets.*imperfect recall. Use a cold start, or"
    with pytest.raises(ValueError, match=message):
        started(forgetful, "uniform")
