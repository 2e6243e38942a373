"""Buckets with perfect recall as a game of their own, and checkpoints that hold only buckets."""

import dataclasses
import json
import random

import jax
import numpy as np
import pytest
from test_abstraction import TURN, Scaleless, plain_abstract_hedge, run
from trees import Hedge, assert_close, random_tree
from typer.testing import CliRunner
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr import pure
from jaxcfr.cli.app import app
from jaxcfr.holdem import view
from jaxcfr.solvers import unpadding

slow = pytest.mark.slow


def recalling(game, seed):
    """Random buckets whose members follow one action of one bucket."""
    rng, found = random.Random(seed), []
    for decisions in game.outline.expanded.players:
        known, labels = {}, []
        for actions, parent in zip(decisions.actions, decisions.parent, strict=True):
            above = decisions.owner[parent]
            move = (labels[above], parent - decisions.first[above]) if parent else None
            labels.append(known.setdefault((move, actions, rng.randrange(2)), len(known)))
        found.append(np.array(labels, int))
    return found


@pytest.fixture(scope="module")
def turn():
    return jaxcfr.abstract(TURN, "histogram(count=2)")


@pytest.mark.parametrize(
    "stated",
    [
        random_tree(7, ties=False),
        "leduc(raises=1)",
        dataclasses.replace(TURN, isomorphism=False),
        pytest.param(random_tree(3, players=3, ties=False), marks=slow),
        pytest.param("liars_dice(sides=3)", marks=slow),
        pytest.param(dataclasses.replace(TURN, board="Ks9s5c4c2d"), marks=slow),
        *(pytest.param(random_tree(seed, ties=False), marks=slow) for seed in range(5)),
    ],
)
def test_the_abstract_game_follows_a_plain_implementation(stated):
    game = jaxcfr.load(stated)
    abstracted = jaxcfr.abstract(game, recalling(game, 0))
    state, policy = run(jaxcfr.Solver(Hedge()), abstracted)
    assert state.is_abstract and abstracted.buckets.perfect_recall
    assert_close(policy, plain_abstract_hedge(abstracted))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        pytest.param({"board": "Ks9s5s"}, marks=slow),
        pytest.param(
            {"board": "Ks9s9h", "bets": {"flop": "a", "turn": "", "river": ""}}, marks=slow
        ),
        pytest.param({"bets": {"turn": "", "river": "50%,a"}}, marks=slow),
    ],
)
def test_a_spot_with_merged_suits_has_the_iterates_of_a_table_of_buckets(changes):
    game = jaxcfr.abstract(dataclasses.replace(TURN, **changes), "strength(count=2)")
    solver, in_table = jaxcfr.Solver(Hedge(0.3)), dataclasses.replace(game, abstract=None)
    assert game.abstract is not None
    assert_close(run(solver, game)[1], run(solver, in_table)[1])


@pytest.mark.parametrize("stated", ["leduc", pytest.param(TURN, marks=slow)])
@pytest.mark.lengthy
def test_a_policy_has_the_same_values_and_reach_in_both_games(stated):
    game, solver = jaxcfr.abstract(stated, "strength(count=2)"), jaxcfr.Solver(Scaleless())
    with jax.enable_x64(True):
        state = solver.advance(game, solver.init(game), 3)
        full, shared = (solver.policy(x, state) for x in (game, game.abstract))
    assert jaxcfr.expected_values(game.abstract, shared) == pytest.approx(
        jaxcfr.expected_values(game, full)
    )
    members, sums = jaxcfr.inspect(game, full)[1], {}
    if stated == "leduc":  # a merged board stands for several
        for name, bucket in game.buckets.to_dict()[1].items():
            sums[bucket] = sums.get(bucket, 0) + members[name].others_reach
        for name, figures in jaxcfr.inspect(game.abstract, shared)[1].items():
            assert figures.others_reach == pytest.approx(sums[game.buckets.to_dict()[1][name]])


@pytest.mark.lengthy
def test_a_rule_with_a_backup_and_a_start_runs_on_buckets(leduc):
    game = jaxcfr.abstract(leduc, "lossless")
    rough = jaxcfr.solve(leduc, "cfr+", 100)
    solver = jaxcfr.rtcfr_plus(mu=0.001, start=rough.policy)
    assert jaxcfr.solve(game, solver, 0).nash_conv == pytest.approx(rough.nash_conv)
    assert jaxcfr.solve(game, solver, 2000).nash_conv < rough.nash_conv / 3


@pytest.mark.parametrize(
    ("stated", "buckets", "obstacle"),
    [
        ("leduc", "strength(count=2, perfect_recall=false)", "imperfect recall"),
        ("kuhn", "lossless", "join nothing"),
        (dataclasses.replace(TURN, locks={"": {"AA": {"check": 1}}}), "strength", "a locked hand"),
        (TURN, [lambda name: name[4:], None], "imperfect recall|player 1 has none"),
        (TURN, lambda name: None, "merges by suit"),
    ],
)
def test_buckets_say_why_they_make_no_game(stated, buckets, obstacle):
    game = jaxcfr.abstract(stated, buckets)
    assert game.abstract is None
    assert any(part in game.buckets.obstacle for part in obstacle.split("|"))


def test_preparing_never_drops_the_buckets(turn):
    assert pure.prepare(turn).buckets is turn.buckets
    forced = jaxcfr.abstract("liars_dice(sides=2)", "lossless")
    for prepare in pure.prepare, lambda game: pure.stack([game]):
        with pytest.raises(ValueError, match=r"would lose the buckets.*use solver\.prepare"):
            prepare(forced)


def test_a_state_that_is_not_for_these_buckets_is_refused(kuhn):
    game, solver = jaxcfr.abstract(kuhn, {"J": 0, "Q": 0}), jaxcfr.cfr()
    for stepping, state in (solver, solver.init(kuhn)), (jaxcfr.cfr_br(), solver.init(game)):
        with pytest.raises(ValueError, match="another method, or from the game without its"):
            stepping.step(game, state)


def test_the_guard_of_zero_reach_needs_bounds_only_for_the_buckets(turn):
    prepared = jaxcfr.zero_reach(guard=True).prepare(turn)
    assert prepared.bounds is None and prepared.abstract.bounds is not None


def test_an_abstract_card_game_has_no_histories_to_sample(turn):
    with pytest.raises(ValueError, match=r"as sampling.*use the game that it is the abstract game"):
        jaxcfr.solve(turn.abstract, "mccfr-outcome")


def test_checks_are_rare_where_they_cost_many_iterations(turn):
    checks = [check.iteration for check in jaxcfr.solve(turn).history]
    assert checks[0] >= 20 and checks[-1] == 1000


def test_a_checkpoint_holds_only_buckets_and_serves_the_full_game(turn, tmp_path):
    half = jaxcfr.solve(turn, iterations=20, checkpoint=tmp_path / "run")
    with np.load(tmp_path / "run") as file:
        assert file["player0/average"].shape == turn.abstract.shapes[0]
        assert json.loads(file["record"].tobytes())["version"] == 2
    assert_close(jaxcfr.load_policy(TURN, tmp_path / "run").to_dict(), half.policy.to_dict())
    other_ranges = dataclasses.replace(TURN, ip="KK,QQ:0.5,KQs,JTs")
    assert_close(
        jaxcfr.load_policy(other_ranges, tmp_path / "run").to_dict(), half.policy.to_dict()
    )
    resumed = jaxcfr.solve(turn, iterations=40, resume=tmp_path / "run")
    assert resumed.policy.to_dict() == jaxcfr.solve(turn, iterations=40).policy.to_dict()


@pytest.mark.parametrize("name", ["row", "start", "kinds", "firsts", "width"])
def test_a_damaged_index_is_refused(turn, tmp_path, name):
    jaxcfr.solve(turn, iterations=1, checkpoint=tmp_path / "run")
    with np.load(tmp_path / "run") as file:
        arrays = dict(file)
    arrays[f"player1/buckets/{name}"] = arrays[f"player1/buckets/{name}"].astype("u4") + 10**6
    np.savez(tmp_path / "damaged.npz", **arrays)
    with pytest.raises(ValueError, match="damaged"):
        jaxcfr.load_policy(turn, tmp_path / "damaged.npz")


def test_a_policy_with_no_room_stays_by_bucket(turn, monkeypatch):
    whole = jaxcfr.solve(turn, iterations=20).policy
    monkeypatch.setattr(unpadding, "has_room", lambda _: False)
    result = jaxcfr.solve(turn, iterations=20)
    assert jaxcfr.nash_conv(TURN, result.policy) == pytest.approx(result.nash_conv, rel=1e-12)
    found, expected = (view(turn, x, "check check 2d check") for x in (result.policy, whole))
    np.testing.assert_allclose(found.strategy, expected.strategy)
    np.testing.assert_allclose(found.action_ev, expected.action_ev)
    for use in (result.policy.to_dict, lambda: jaxcfr.best_response(turn, result.policy, 0)):
        with pytest.raises(ValueError, match="kept by bucket"):
            use()
    with pytest.raises(ValueError, match="for another game"):
        jaxcfr.nash_conv("leduc", result.policy)


@pytest.mark.lengthy
def test_a_spot_that_is_too_large_is_solved_in_buckets(tmp_path):
    spot, out = tmp_path / "spot.toml", str(tmp_path / "run")
    spot.write_text(
        f'board = "{TURN.board}"\npot = 10\nstack = 20\noop = "{TURN.oop}"\nip = "{TURN.ip}"\n'
        'bets = "a"\nraises = "a"\n'
    )
    limit = json.loads(CliRunner().invoke(app, ["info", str(spot), "--json"]).stdout)["bytes"] / 2

    def command(name, *more):
        return CliRunner().invoke(app, [name, str(spot), *more, f"--max-bytes={limit}", "--json"])

    assert "With buckets it would fit" in str(command("solve").exception)
    options = "--buckets", "histogram(count=2)", "--iterations", "20"
    solved = json.loads(command("solve", *options, "--out", out).stdout)
    assert json.loads(command("evaluate", out).stdout)["nash_conv"] == pytest.approx(
        solved["nash_conv"]
    )
    assert "GB to solve" in str(command("solve", *options, "--algorithm", "cfr-br").exception)
