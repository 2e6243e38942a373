"""Files that released versions wrote still open whole, and their runs go on as they did then."""

import json

import numpy as np
import pytest
from released import FOLDER, PRUNED, RUNS, SMALL
from trees import flat
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr.holdem import Spot

EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", RUNS | PRUNED)
def test_a_checkpoint_gives_its_policies(load, name):
    game = load((RUNS | PRUNED)[name].game)
    for kind in ("average", "current"):
        policy = jaxcfr.load_policy(game, FOLDER / name, current=kind == "current")
        assert jaxcfr.nash_conv(game, policy) == pytest.approx(EXPECTED[name][kind], abs=1e-9)


# The locked spot has merged suits too.
ALIKE = ("merged-v1.npz", "predictive-v1.npz", "responding-v1.npz")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in ALIKE)) for name in RUNS]
)
def test_a_checkpoint_resumes_whole(load, tmp_path, name):
    run, path, expected = RUNS[name], FOLDER / name, EXPECTED[name]
    game, whole = run.load(), load(run.game)
    jaxcfr.solve(game, iterations=6, resume=path).save(tmp_path / "again")
    with np.load(path) as before, np.load(tmp_path / "again") as after:
        for key in set(before) - {"record"}:
            is_migrated = run.buckets or name == "pruning-v1.npz"
            if not (is_migrated and key.startswith(("player", "tallies"))):
                np.testing.assert_array_equal(after[key], before[key], err_msg=key)
    for current in (False, True):
        old, new = (
            flat(jaxcfr.load_policy(whole, x, current=current).to_dict())
            for x in (path, tmp_path / "again")
        )
        assert new == pytest.approx(old, abs=1e-6)

    jaxcfr.solve(game, run.algorithm, 12, resume=path, checkpoint=tmp_path / "more")
    policy = jaxcfr.load_policy(whole, tmp_path / "more")
    assert jaxcfr.nash_conv(whole, policy) == pytest.approx(expected["resumed"], rel=1e-3)


@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.lengthy) for n in PRUNED])
def test_a_pruned_run_goes_on_as_well_as_it_did(load, name):
    run, path = PRUNED[name], FOLDER / name
    start = jaxcfr.solve(load(run.game), iterations=405, resume=path)
    with np.load(path) as saved:
        assert start.nodes_touched == saved["tallies/touched"]
        regrets = np.concatenate([saved[f"player{player}/memory0"] for player in (0, 1)])
    found = np.array(list(flat(start.regrets).values()))
    assert found.clip(0).sum() == pytest.approx(regrets.clip(0).sum())
    # Partial pruning keeps its rule's iterates. The others now review at other times.
    tolerance = 1e-6 if name.startswith("partial") else 0.2
    resumed = jaxcfr.solve(load(run.game), run.algorithm, 810, resume=path)
    assert resumed.nash_conv == pytest.approx(EXPECTED[name]["resumed"], rel=tolerance)


def test_the_first_files_open(kuhn):
    resumed = jaxcfr.solve(kuhn, iterations=100, resume=FOLDER / "kuhn-v1.npz")
    assert resumed.nash_conv == pytest.approx(0.00238881, rel=1e-5)
    for name in ("kuhn-v1.npz", "kuhn-v1.json"):
        policy = jaxcfr.load_policy(kuhn, FOLDER / name)
        assert jaxcfr.nash_conv(kuhn, policy) == pytest.approx(0.0653742, rel=1e-5)


def test_a_spot_with_bets_on_the_river_alone_opens():
    spot = Spot("Kh9h5h3s", 100, 50, "AA", "QQ", bets={"turn": "", "river": "a"})
    resumed = jaxcfr.solve(spot, iterations=8, resume=FOLDER / "turn-v1.npz")
    unbroken = jaxcfr.solve(spot, "constant-dcfr", 8)
    assert resumed.nash_conv == pytest.approx(unbroken.nash_conv, rel=1e-3)


def test_a_re_solved_policy_opens(kuhn):
    policy = jaxcfr.load_policy(kuhn, FOLDER / "resolved-v1.npz")
    assert jaxcfr.nash_conv(kuhn, policy) == pytest.approx(7 / 12)


@pytest.mark.parametrize(
    ("name", "game"),
    [
        ("river-v1.json", Spot("Kh9h5h3s2d", 100, 50, "AA,KK:0.5", "QQ,76s", "a")),
        ("treeless-v1.json", SMALL),
    ],
)
def test_a_json_policy_opens_whole(load, name, game):
    written = json.loads((FOLDER / name).read_text())["policy"]
    read = flat(jaxcfr.load_policy(load(game), FOLDER / name).to_dict())
    listed = flat({int(player): infosets for player, infosets in written.items()})
    assert {key: read[key] for key in listed} == pytest.approx(listed, abs=1e-12)
