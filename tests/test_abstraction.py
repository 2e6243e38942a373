"""Solving with buckets. How buckets are found is in test_bucketing.py."""

import dataclasses
import json
import random
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from trees import Hedge, Matrix, assert_close, chance, leaf, move, random_tree
from typer.testing import CliRunner
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr.cli.app import app
from jaxcfr.holdem import Spot
from jaxcfr.kernels.sums import add_by_sorting
from jaxcfr.runner.result import Check
from jaxcfr.runner.stopping import Stopping

slow = pytest.mark.slow

# Hearts and diamonds are interchangeable, so some rivers are merged.
TURN = Spot("Ks9s5c4c", 10, 20, oop="AA,99,AQs,87s:0.5", ip="KK,QQ,KQs,JTs", bets="a", raises="a")


class Scaleless(jaxcfr.Rule):
    """Blind to the size of a bucket, as regret matching is, but with no ties for rounding."""

    def update(self, state, feedback):
        total = state + feedback.values
        return jnp.exp(3 * total / (abs(total).sum(0) + 1e-300)), total


def identity(game):
    return [np.arange(len(game.infosets(player))) for player in range(game.num_players)]


def at_random(game, seed, labels=2):
    """Buckets that join any infosets with equal actions, so that recall is imperfect."""
    rng = random.Random(seed)
    return [
        {name: (*actions, rng.randrange(labels)) for name, actions in game.columns(p).items()}
        for p in range(game.num_players)
    ]


def run(solver, game, count=5):
    with jax.enable_x64(True):
        state = solver.init(game)
        for _ in range(count):
            state = solver.step(game, state)
        return state, solver.policy(game, state).to_dict()


def plain_abstract_hedge(game, count=5, responds=False):
    """The average policy of `Hedge` on buckets, worked out over the list of terminals."""
    tree, numbers = game.outline.expanded, game.buckets.to_arrays()
    regrets, sums = (
        [{b: np.zeros(w) for b, w in zip(own, d.width)} for own, d in zip(numbers, tree.players)]  # noqa: B905
        for _ in range(2)
    )

    def actions(player, infoset):
        return tree.players[player].first[infoset] + np.arange(tree.players[player].width[infoset])

    def plan(player, strategies):
        found = np.ones(tree.players[player].num_sequences)
        for infoset, parent in enumerate(tree.players[player].parent):
            found[actions(player, infoset)] = found[parent] * strategies[infoset]
        return found

    def values(player, plans, reduce):
        reach = np.prod([x[tree.sequences[:, p]] for p, x in enumerate(plans) if p != player], 0)
        won = reach * tree.chance * tree.payoffs[:, player]
        found = np.bincount(tree.sequences[:, player], won, len(plans[player]))
        for infoset, parent in reversed(list(enumerate(tree.players[player].parent))):
            found[parent] += reduce(infoset, found[actions(player, infoset)])
        return [found[actions(player, infoset)] for infoset in range(len(numbers[player]))]

    def current(player):
        weights = [np.exp(3 * regrets[player][bucket]) for bucket in numbers[player]]
        return [x / x.sum() for x in weights]

    for player in list(range(game.num_players)) * count:
        playing, plans = current(player), [plan(p, current(p)) for p in range(game.num_players)]
        if responds:
            best = [q == q.max() for q in values(1 - player, plans, lambda _, q: q.max())]
            plans[1 - player] = plan(1 - player, [x / x.sum() for x in best])
        for infoset, q in enumerate(values(player, plans, lambda i, q, p=playing: q @ p[i])):
            regrets[player][numbers[player][infoset]] += q - q @ playing[infoset]
            sums[player][numbers[player][infoset]] += plans[player][actions(player, infoset)]
    return {
        player: {
            name: dict(zip(names, sums[player][b] / sums[player][b].sum(), strict=True))
            for name, names, b in zip(d.infosets, d.actions, numbers[player], strict=True)
        }
        for player, d in enumerate(tree.players)
    }


@pytest.fixture(scope="module")
def coarse():
    return jaxcfr.abstract("leduc", "strength(count=2)")


@pytest.mark.parametrize(
    "spec, solver",
    [
        ("kuhn", jaxcfr.pcfr_plus()),
        pytest.param("kuhn(players=3)", jaxcfr.dcfr(alternating=False), marks=slow),
        pytest.param("kuhn", jaxcfr.cfr_br(), marks=slow),
        pytest.param("kuhn", jaxcfr.cfr_br(seat=1), marks=slow),
        pytest.param("kuhn", jaxcfr.mccfr_external(), marks=slow),
        pytest.param("blotto", jaxcfr.Solver(Hedge()), marks=slow),
        pytest.param("leduc", jaxcfr.zero_reach(), marks=slow),
        pytest.param("leduc", jaxcfr.zero_reach(guard=True), marks=slow),
        pytest.param("liars_dice(sides=3)", jaxcfr.Solver(Hedge()), marks=slow),
        pytest.param(TURN, jaxcfr.Solver(Scaleless()), marks=slow),
    ],
)
def test_identity_buckets_give_the_unabstracted_iterates(spec, solver):
    game = jaxcfr.load(spec)
    assert_close(run(solver, jaxcfr.abstract(game, identity(game)))[1], run(solver, game)[1])


@pytest.mark.parametrize(
    "stated",
    [
        pytest.param(random_tree(3, players=3, ties=False), marks=slow),
        "leduc(raises=1)",
        dataclasses.replace(TURN, isomorphism=False),
        *(pytest.param(random_tree(seed, ties=False), marks=slow) for seed in range(5)),
    ],
)
def test_any_buckets_follow_a_plain_implementation(stated):
    game = jaxcfr.load(stated)
    abstracted = jaxcfr.abstract(game, at_random(game, 0))
    found, expected = run(jaxcfr.Solver(Hedge()), abstracted)[1], plain_abstract_hedge(abstracted)
    assert_close(found, expected)


def test_the_responder_of_cfr_br_ignores_the_buckets():
    game = jaxcfr.load(random_tree(1, zero_sum=True, ties=False))
    abstracted = jaxcfr.abstract(game, at_random(game, 0))
    expected = plain_abstract_hedge(abstracted, responds=True)
    assert_close(run(jaxcfr.cfr_br(Hedge()), abstracted)[1], expected)


def test_a_relay_passes_the_reach_on():
    def guess(name, prize):
        return move(0, name, **{f"a{i}": leaf(x, -x) for i, x in enumerate([prize, 0.3])})

    many = chance(*((1 / 300, guess(f"g{i}", i / 500)) for i in range(300)))
    game = jaxcfr.load(move(0, "top", go=many, **{f"b{i}": leaf(0.1, -0.1) for i in range(40)}))
    abstracted = jaxcfr.abstract(game, [lambda name: name[:2], None])
    assert_close(run(jaxcfr.Solver(Hedge()), abstracted)[1], plain_abstract_hedge(abstracted))


@slow
@pytest.mark.parametrize("solver", [jaxcfr.Solver(Hedge(0.3)), jaxcfr.cfr_br(Hedge(0.3))])
@pytest.mark.parametrize("board", ["Ks9s5c4c", "Ks9s5s"])
def test_a_merged_board_counts_for_all_that_it_stands_for(board, solver):
    def by_ranks(name):
        return re.sub(r" / ..", "", name[0] + name[2] + name[4:])

    merged = jaxcfr.abstract(dataclasses.replace(TURN, board=board), [by_ranks] * 2)
    whole = dataclasses.replace(TURN, board=board, isomorphism=False)
    found, expected = (run(solver, g)[1] for g in (merged, jaxcfr.abstract(whole, [by_ranks] * 2)))
    assert len(found[0]) < len(expected[0])
    assert_close(found, {p: {name: expected[p][name] for name in own} for p, own in found.items()})


@slow
def test_a_locked_hand_neither_follows_nor_teaches_its_bucket():
    spot = Spot("Ks9s5c4c2d", 10, 20, oop="AA", ip="KK,QQ", bets="a")
    locked = jaxcfr.load(dataclasses.replace(spot, locks={"allin": {"KK": {"fold": 1}}}))
    abstracted = jaxcfr.abstract(locked, "strength(count=1)")
    policy = jaxcfr.solve(abstracted, "cfr+", 50).policy.to_dict()[1]
    assert policy["KhKd allin"]["fold"] == 1
    assert policy["QhQd allin"]["fold"] > 0.99


def test_only_buckets_are_stored():
    game = jaxcfr.load(TURN)
    sizes = [
        sum(x.size for x in jax.tree.leaves(jax.eval_shape(jaxcfr.cfr().init, g).player_states))
        for g in (game, jaxcfr.abstract(game, "strength(count=2)"))
    ]
    assert sizes[1] < 200 < sizes[0] / 30


def test_an_unreachable_target_ends_the_run_with_the_full_games_figure(coarse, leduc):
    result = jaxcfr.solve(coarse, "cfr+", target=1e-3)
    assert not result.converged and "buckets" in result.reason and result.iterations < 2_000
    assert result.exploitability == pytest.approx(jaxcfr.exploitability(leduc, result.policy))
    assert result.exploitability > 0.05
    policy, regrets = result.policy.to_dict()[1], result.regrets[1]
    first = {}
    for name, bucket in coarse.buckets.to_dict()[1].items():
        other = first.setdefault(bucket, name)
        assert (policy[name], regrets[name]) == (policy[other], regrets[other])


def test_buckets_that_join_nothing_are_not_blamed_for_a_plateau():
    game = jaxcfr.load(Matrix(((1, -1, 1e5), (-2, 3, -1e5), (0, 0.5, -1))))
    result = jaxcfr.solve(jaxcfr.abstract(game, identity(game)), target=0.04)
    assert result.converged and result.iterations > 1_000


def test_a_checkpoint_resumes_with_its_own_buckets_only(coarse, leduc, tmp_path):
    path = tmp_path / "run.npz"
    half = jaxcfr.solve(coarse, "cfr+", 10, checkpoint=path)
    assert_close(jaxcfr.load_policy(leduc, path).to_dict(), half.policy.to_dict())
    relabelled = jaxcfr.abstract(leduc, [1000 - x for x in coarse.buckets.to_arrays()])
    resumed, whole = (
        jaxcfr.solve(relabelled, None, 20, resume=path),
        jaxcfr.solve(coarse, "cfr+", 20),
    )
    assert resumed.policy.to_dict() == whole.policy.to_dict()
    first, second = coarse.buckets.to_dict().values()
    first["Js"], first["Ks"] = first["Ks"], first["Js"]
    with pytest.raises(ValueError, match="used other buckets"):
        jaxcfr.solve(jaxcfr.abstract(leduc, [first, second]), resume=path)


@slow
def test_a_run_with_buckets_and_one_without_do_not_mix(coarse, leduc):
    for game, other, used in (coarse, leduc, "buckets"), (leduc, coarse, "no buckets"):
        with pytest.raises(ValueError, match=f"used {used}"):
            jaxcfr.solve(other, resume=jaxcfr.solve(game, "cfr+", 1))


@slow
@pytest.mark.parametrize("algorithm", [None, "pcfr+", "cfr-br(seat=1)", "mccfr-external"])
def test_a_spot_resumes_and_is_measured_in_full(algorithm):
    game = jaxcfr.abstract(TURN, "histogram(count=2)")
    whole, half = (jaxcfr.solve(game, algorithm, count) for count in (40, 20))
    assert jaxcfr.solve(game, iterations=40, resume=half).policy.to_dict() == whole.policy.to_dict()
    assert whole.exploitability == pytest.approx(jaxcfr.exploitability(TURN, whole.policy))
    assert whole.exploitability < whole.history[0].exploitability / 2


@slow
def test_cfr_br_ends_no_more_exploitable_than_abstract_cfr(coarse):
    ends = []
    for algorithm in ("cfr+", "cfr-br(rule='cfr+')"):
        history = jaxcfr.solve(coarse, algorithm, 40_000, check_every=20_000).history
        assert history[-1].exploitability == pytest.approx(history[-2].exploitability, rel=0.03)
        ends.append(history[-1].exploitability)
    assert ends[1] < ends[0]


@slow
def test_sampling_finds_the_same_abstract_equilibrium(coarse):
    sampled = jaxcfr.solve(coarse, "mccfr-external", target=1e-3)
    assert "buckets" in sampled.reason
    assert sampled.values == pytest.approx(jaxcfr.solve(coarse, "cfr+").values, abs=0.01)


@slow
def test_a_batch_of_settings_and_a_copy_keep_the_buckets(kuhn):
    game = jaxcfr.abstract(kuhn, [lambda name: name[1:]] * 2)

    def play(game, alpha):
        solver = jaxcfr.dcfr(alpha)
        return solver.policy(game, solver.advance(game, solver.init(game), 9)).probabilities[0]

    batch = jax.jit(jax.vmap(play, (None, 0)))(game, jnp.array([1.0, 2.0]))
    assert np.allclose(batch[1], play(jax.device_put(game).on_host(), 2.0), atol=1e-6)
    assert len(np.unique(batch[1])) <= 5


def test_a_gpus_way_to_add_rows_gives_the_same_sums():
    rng = np.random.default_rng(0)
    sums, kind, rows = rng.random((9, 4)), rng.integers(7, size=30, dtype="u2"), rng.random((30, 4))
    found = np.asarray(jax.jit(add_by_sorting)(sums, kind, rows))
    np.add.at(sums, kind, rows)
    assert np.allclose(found, sums)


@pytest.mark.parametrize(
    "buckets, message",
    [
        (
            {"J": 0, "Q check bet": 0},
            r"different actions: 'J' \(check, bet\) and 'Q check bet' \(f",
        ),
        (
            {"J": "x", "K check": "x"},
            "'x' joins .* players: 'J' of player 0 and 'K check' of player 1",
        ),
        ({"A": 0}, "'A', which is no infoset of the game"),
        ({1: {"J": 0}}, "'J', which is no infoset of player 1"),
        (lambda name: [name], "bucket of 'J' must be hashable"),
        ([[0, 1], None], r"must be 6 whole numbers or strings, one for each of game.infosets\(0\)"),
        ([np.zeros(6), None], "not float64"),
        ([None], "an entry for each of the 2 players"),
        (None, "buckets must be a method"),
        ("strenght", "Did you mean strength"),
        ("strength", "kuhn has no hand strengths"),
        ("strength(count=0)", "count must be a whole number of at least 1"),
        ("potential(seed=-1)", "seed must be"),
        ("histogram(bins=1e9)", "bins must be a whole number from 2 to 1,000"),
        ("histogram(perfect_recall=3)", "true or false"),
    ],
)
def test_bad_buckets_are_named(kuhn, buckets, message):
    with pytest.raises(ValueError, match=message):
        jaxcfr.abstract(kuhn, buckets)


def test_what_cannot_keep_to_buckets_says_so(coarse):
    forgetful = jaxcfr.abstract("leduc", "strength(count=2, perfect_recall=false)")
    with pytest.raises(
        ValueError, match=r"rbp cannot use these buckets.*imperfect recall.*Use cfr"
    ):
        jaxcfr.solve(forgetful, "rbp")
    with pytest.raises(ValueError, match="cfr-br cannot use buckets with this rule"):
        jaxcfr.solve(coarse, "cfr-br(rule='rtcfr+')")
    with pytest.raises(ValueError, match="cannot keep to buckets"):
        jaxcfr.solve_exact(coarse)
    with pytest.raises(ValueError, match="would lose the buckets"):
        coarse.with_payoffs(coarse.payoffs)
    with pytest.raises(ValueError, match="tell apart suits"):
        jaxcfr.abstract(TURN, {"AhQh": 0, "AsQs": 0})


def test_the_command_reports_the_buckets(coarse):
    options = ["--buckets", "strength(count=2)", "--algorithm", "cfr+", "--iterations", "9"]
    record = json.loads(CliRunner().invoke(app, ["solve", "leduc", *options, "--json"]).stdout)
    assert (record["buckets"], record["bucket_counts"]) == (coarse.buckets.name, [66, 66])
    assert record["exploitability"] == jaxcfr.solve(coarse, "cfr+", 9).exploitability


def test_one_huge_payoff_is_not_taken_for_the_floor_of_the_buckets():
    tree, target = jaxcfr.load("leduc(bets=[2,4],raises=1)").outline, 1e-3
    payoffs = tree.expanded.payoffs.copy()
    payoffs[0] *= 1e4
    skewed = dataclasses.replace(tree.expanded, payoffs=payoffs)
    flat_curve = [Check(iteration, 0.5, 1.0, 0.0) for iteration in range(10, 1001, 10)]
    reasons = [
        Stopping(outline, "float64", 0, None, target, None, lossy=True).reason(flat_curve, 0)
        for outline in (tree, skewed)
    ]
    assert "these buckets" in reasons[0] and reasons[1] == ""
