"""A policy plays the same in every spot with its tree, whatever each locks, merges or weighs."""

import dataclasses
import functools
import json

import numpy as np
import pytest
from released import FOLDER, LOCKS, turn
from test_holdem import relabellings, spread
from trees import assert_close
from typer.testing import CliRunner
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr import betting
from jaxcfr.cli.app import app
from jaxcfr.holdem import Spot, view

# It tells diamonds from clubs, which the free spot merges.
LOPSIDED = {"": {"AhAc": {"allin": 1}}, "check check 2h": {"KK": {"check": 0.25, "allin": 0.75}}}
CHANGES = {
    "free": {},
    "lopsided": {"locks": LOPSIDED},
    "locked": {"locks": LOCKS},
    "other locks": {"locks": {"": {"AhAc": {"check": 1}}, "allin": {"QQ": {"call": 1}}}},
    "reweighted": {"oop": "AA,KK:0.5,AsAd:0.25"},
    "unmerged": {"isomorphism": False},
    "narrower": {"ip": "QQ"},
}


@functools.cache
def game(name, **more):
    return jaxcfr.load(dataclasses.replace(turn(), **CHANGES[name] | more))


@functools.cache
def solved(name):
    return jaxcfr.solve(game(name), iterations=5)


def on_every_board(policy):
    """The oracle: names alone take a policy to the spot with no merging."""
    classes = "dc" if policy.outline.structure.num_symmetries > 1 else ""
    return spread(policy, game("unmerged"), classes).to_dict()


def for_target(named, target):
    """The unmerged target, and the part of a policy by name that it has."""
    whole = game(target, isomorphism=False)
    return whole, {p: {name: named[p][name] for name in whole.infosets(p)} for p in (0, 1)}


def forms(result, folder):
    result.save(folder / "run")
    jaxcfr.export_policy(result.policy, folder / "policy.json")
    return result.policy, result.policy.to_dict(), folder / "run", folder / "policy.json"


def read(target, form):
    is_file = not isinstance(form, dict | jaxcfr.Policy)
    return jaxcfr.load_policy(target, form) if is_file else form


QUICK = [
    ("lopsided", "free"),
    ("free", "lopsided"),
    ("free", "reweighted"),
    ("lopsided", "narrower"),
]
PAIRS = [(a, b) for a in CHANGES for b in CHANGES if a != "narrower"]


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("source", "target"),
    [pytest.param(*pair, marks=[pytest.mark.slow] * (pair not in QUICK)) for pair in PAIRS],
)
def test_a_policy_is_measured_as_in_the_spot_with_no_merging(tmp_path, source, target):
    whole, named = for_target(on_every_board(solved(source).policy), target)
    expected = jaxcfr.evaluate(whole, named)
    for form in forms(solved(source), tmp_path):
        found = jaxcfr.evaluate(game(target), read(game(target), form))
        assert np.array(found) == pytest.approx(np.array(expected), abs=1e-10)


def test_what_a_lock_gives_away_equals_that_in_the_expanded_game():
    policy, whole = solved("lopsided").policy, game("unmerged")
    values, gains = jaxcfr.evaluate(whole.with_payoffs(whole.payoffs), policy.to_dict())
    assert jaxcfr.nash_conv(game("free"), policy) == pytest.approx(gains.sum(), abs=1e-10)
    value, response = jaxcfr.best_response(game("free"), policy, 1)
    assert value == pytest.approx(values[1] + gains[1], abs=1e-10)
    assert jaxcfr.expected_values(game("free"), response)[1] == pytest.approx(value, abs=1e-10)


def test_suits_are_taken_apart_only_where_the_play_needs_it():
    free = game("free")
    even = jaxcfr.Policy.from_dict(free, on_every_board(solved("free").policy))
    assert even.outline is free.outline
    assert_close(even.to_dict(), solved("free").policy.to_dict())
    assert (
        jaxcfr.Policy.from_dict(free, solved("lopsided").policy.to_dict()).outline
        is not free.outline
    )


@pytest.mark.parametrize("current", [False, True])
@pytest.mark.parametrize("buckets", [None, pytest.param("strength", marks=pytest.mark.slow)])
def test_a_checkpoint_keeps_its_locked_probabilities(tmp_path, current, buckets):
    locked = game("lopsided")
    result = jaxcfr.solve(jaxcfr.abstract(locked, buckets) if buckets else locked, iterations=3)
    result.save(tmp_path / "run")
    named = jaxcfr.load_policy(game("free"), tmp_path / "run", current=current).to_dict()
    assert_close(named, (result.current_policy if current else result.policy).to_dict())
    assert named[0]["AhAc"] == {"check": 0, "allin": 1}
    assert named[0]["KdKc check check / 2h"] == {"check": 0.25, "allin": 0.75}


def test_a_released_checkpoint_is_measured_in_other_spots():
    for name, source, target in [("locked", "locked", "free"), ("merged", "free", "lopsided")]:
        path = FOLDER / f"{name}-v1.npz"
        expected = for_target(on_every_board(jaxcfr.load_policy(game(source), path)), target)
        found = jaxcfr.nash_conv(game(target), jaxcfr.load_policy(game(target), path))
        assert found == pytest.approx(jaxcfr.nash_conv(*expected), rel=1e-6)
    with pytest.raises(ValueError, match="does not record the locks"):
        jaxcfr.load_policy(game("free"), FOLDER / "locked-v1.npz", current=True)


@pytest.mark.slow
def test_a_released_checkpoint_learns_its_locks_when_it_is_saved_again(tmp_path):
    path = tmp_path / "run"
    again = jaxcfr.solve(game("locked"), iterations=6, resume=FOLDER / "locked-v1.npz")
    again.save(path)
    current = jaxcfr.load_policy(game("free"), path, current=True)
    assert_close(current.to_dict(), again.current_policy.to_dict())


def test_a_view_shows_each_suit_its_own_play():
    policy = solved("lopsided").policy
    for line in ("", "check check 7c", "check check 7d"):
        found, expected = (view(game(name), policy, line) for name in ("free", "unmerged"))
        for field in ("weights", "strategy", "action_ev"):
            np.testing.assert_allclose(getattr(found, field), getattr(expected, field))
    root = view(game("free"), policy)
    assert root.hand("AhAc").strategy["allin"] == 1 > root.hand("AhAd").strategy["allin"]


def test_the_command_line_measures_a_locked_run_in_the_free_spot(tmp_path):
    spot = turn()
    keys = "board", "pot", "stack", "oop", "ip", "bets"
    (path := tmp_path / "free.toml").write_text(
        "\n".join(f"{key} = {json.dumps(getattr(spot, key))}" for key in keys)
    )
    expected = jaxcfr.nash_conv(game("unmerged"), solved("lopsided").policy)
    for file in forms(solved("lopsided"), tmp_path)[2:]:
        words = [str(path), str(file), "--json"]
        measured = json.loads(CliRunner().invoke(app, ["evaluate", *words]).stdout)
        assert measured["nash_conv"] == pytest.approx(expected, abs=1e-10)
        shown = json.loads(CliRunner().invoke(app, ["show", *words, "--hands", "AhAc"]).stdout)
        assert shown["hands"][0]["strategy"]["allin"] == 1


@pytest.mark.slow
def test_a_locked_run_is_a_blueprint_in_the_free_spot():
    found, expected = (
        jaxcfr.resolve(game(name), solved("lopsided"), "check check 7c", 1, iterations=5)
        for name in ("free", "unmerged")
    )
    assert found.margins == pytest.approx(expected.margins)
    assert_close(found.policy.to_dict(), expected.policy.to_dict())


def test_a_locked_run_plays_a_match_in_the_free_spot():
    found = jaxcfr.match(game("free"), solved("free"), solved("lopsided"), hands=2000)
    expected = jaxcfr.match(game("unmerged"), solved("free"), solved("lopsided"), hands=2)
    assert found.by_seat == pytest.approx(expected.by_seat, abs=1e-10)
    assert abs(found.mean - found.exact) < 5 * found.deviation / found.hands**0.5


@pytest.mark.lengthy
def test_buckets_that_join_suits_refuse_a_warm_start_that_tells_them_apart():
    coarse = jaxcfr.abstract(game("free"), "strength(count=2)")
    with pytest.raises(ValueError, match="the warm start tells apart suits that the buckets"):
        jaxcfr.solve(coarse, iterations=1, warm_start=solved("lopsided"))


@pytest.mark.lengthy
def test_a_locked_run_warm_starts_the_free_spot_and_that_run_resumes(tmp_path):
    start = {"warm_start": solved("lopsided"), "dtype": "float64"}
    first = jaxcfr.solve(game("free"), iterations=0, checkpoint=tmp_path / "run", **start)
    assert first.nash_conv == pytest.approx(
        jaxcfr.nash_conv(game("free"), start["warm_start"].policy)
    )
    whole = jaxcfr.solve(game("free"), iterations=3, **start)
    for resume in first, tmp_path / "run":
        assert jaxcfr.solve(game("free"), iterations=3, resume=resume).nash_conv == whole.nash_conv


def test_a_policy_is_lifted_across_mergings():
    for source, target in [("lopsided", "free"), ("free", "unmerged")]:
        lifted = betting.lift(game(target), solved(source).policy)
        assert_close(lifted.to_dict(), on_every_board(solved(source).policy))


def test_a_dict_may_tell_merged_suits_apart_before_the_deal():
    named, whole = solved("free").policy.to_dict(), on_every_board(solved("free").policy)
    named[0]["AhAc"] = whole[0]["AhAc"] = {"allin": 1}
    expected = jaxcfr.nash_conv(game("unmerged"), whole)
    assert jaxcfr.nash_conv(game("free"), named) == pytest.approx(expected, abs=1e-10)


def test_a_dict_must_say_how_to_play_each_merged_board():
    monotone = jaxcfr.load(Spot("Ks9s5s3s", 100, 50, "AA", "QQ", "a"))
    named = jaxcfr.uniform_policy(monotone).to_dict()
    named[0]["AsAd check check / 2h"] = {"allin": 1}
    with pytest.raises(ValueError, match="tells apart suits on Ks9s5s3s2h, so it does not say"):
        jaxcfr.Policy.from_dict(monotone, named)


def random_symmetric(merged, seed):
    """Random play in which hands that differ only by merged suits play alike."""
    structure, random, arrays = merged.outline.structure, np.random.default_rng(seed), []
    for player, (decisions, hands) in enumerate(
        zip(merged.outline.players, structure.ranges, strict=True)
    ):
        weights = random.random(decisions.shape)
        for street, rows in zip(structure.streets, structure.sequences[player], strict=True):
            own = rows[:, street.players[player].num_entries :]
            stand_ins = hands.orbits(street.boards, structure.num_symmetries)[:, 0]
            weights[own] = np.take_along_axis(weights[own], stand_ins[:, None], axis=2)
        arrays.append(decisions.normalise(weights))
    return jaxcfr.Policy(tuple(arrays), merged.names)


@pytest.mark.parametrize(
    ("board", "classes", "lopsided"),
    [
        ("9s8s4s2s", "hdc", "AA,KhKs"),
        ("9s9h4d4c", "sh dc", "AA,KsKd,KhKc"),  # the same boards, but suits swap only in pairs
        pytest.param("9s8s4s", "hdc", "AA,KhKs", marks=pytest.mark.slow),
    ],
)
def test_each_hand_plays_the_same_under_every_merging(tmp_path, board, classes, lopsided):
    spot = Spot(board, 100, 50, "AA,KK", "QQ", "a")
    merged, whole = (jaxcfr.load(dataclasses.replace(spot, isomorphism=x)) for x in (True, False))
    partly = jaxcfr.load(dataclasses.replace(spot, oop=f"KK:0.5,{lopsided}"))
    assert 1 < partly.outline.structure.num_symmetries < len(list(relabellings(classes)))

    policy = random_symmetric(merged, 0)
    expected = spread(policy, whole, classes).to_dict()
    through = jaxcfr.Policy.from_dict(partly, policy.to_dict())
    assert through.outline is partly.outline
    assert_close(jaxcfr.Policy.from_dict(whole, through.to_dict()).to_dict(), expected)

    policy = random_symmetric(partly, 1)
    through = jaxcfr.Policy.from_dict(merged, policy.to_dict())
    assert (
        through.outline.structure.symmetries.tolist()
        == partly.outline.structure.symmetries.tolist()
    )
    assert_close(through.to_dict(), policy.to_dict())


def test_another_tree_or_a_missing_hand_is_refused(tmp_path):
    wider, deeper = game("free", ip="QQ,76s,JhTh"), game("free", bets="25%,a")
    for form in forms(solved("free"), tmp_path):
        with pytest.raises(ValueError, match="no play for JhTh, which ip holds"):
            jaxcfr.evaluate(wider, read(wider, form))
        with pytest.raises(ValueError, match=r"another game|lacks"):
            jaxcfr.evaluate(deeper, read(deeper, form))
    with pytest.raises(ValueError, match=r"another game: .* pot, stack"):
        jaxcfr.load_policy(game("free", pot=120), tmp_path / "run")
    with pytest.raises(ValueError, match="A warm start can take it"):
        jaxcfr.solve(game("lopsided"), resume=tmp_path / "run")
    with pytest.raises(ValueError, match="load_policy"):
        jaxcfr.evaluate(game("free"), tmp_path / "run")


def test_suits_that_would_not_fit_apart_are_refused():
    tight = jaxcfr.load(turn(), max_bytes=1.25 * game("free").outline.structure.info()["bytes"])
    with pytest.raises(ValueError, match="with those apart the spot needs"):
        jaxcfr.evaluate(tight, solved("lopsided").policy)
