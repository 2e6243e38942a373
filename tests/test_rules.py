"""What a rule of one's own can ask for."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from poker import small_turn
from test_kernels import random_policy
from trees import flat, leaf, move
from typer.testing import CliRunner
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr import pure
from jaxcfr.cli.app import app


class MirrorDescent(jaxcfr.Rule):
    step: float = 0.5
    alpha: float = 0.1
    magnet: jaxcfr.Policy | None = None

    last_iterate = True

    def logits(self, feedback):
        pull = 0 if self.magnet is None else self.alpha * jnp.log(self.magnet)
        moved = self.step * (feedback.values + pull) + jnp.log(feedback.strategy)
        return jnp.where(feedback.mask, moved / (1 + self.step * self.alpha), -jnp.inf)

    def backup(self, state, feedback):
        return jax.nn.logsumexp(self.logits(feedback), axis=0) * (1 / self.step + self.alpha)

    def update(self, state, feedback):
        return jax.nn.softmax(self.logits(feedback), axis=0), state


class Copying(jaxcfr.Rule):
    """Plays its reference."""

    reference: jaxcfr.Policy

    def update(self, state, feedback):
        return self.reference, state


class Internal(jaxcfr.Rule):
    """Regret matching, with each pair of actions' regret and the last three values beside it."""

    def init(self, zeros):
        return {"last": jnp.stack([zeros[:1]] * 3), "pairs": zeros + zeros[:, None], "sum": zeros}

    def update(self, state, feedback):
        pairs = state["pairs"] + feedback.strategy[:, None] * (
            feedback.values - feedback.values[:, None]
        )
        last = jnp.concatenate([state["last"][1:], feedback.expected[None, None]])
        regrets = jnp.where(feedback.mask, pairs.sum(axis=0), 0)
        weights = jnp.maximum(regrets, 0) + abs(last).sum(axis=0)
        return weights, {"last": last, "pairs": pairs, "sum": regrets}

    def regrets(self, state):
        return state["sum"]


@pytest.mark.parametrize("name", ["kuhn_poker", "liars_dice(dice_sides=2)"])
def test_mirror_descent_has_the_iterates_of_openspiel(name):
    pyspiel = pytest.importorskip("pyspiel")
    from open_spiel.python.algorithms.mmd_dilated import MMDDilatedEnt

    theirs = MMDDilatedEnt(game := pyspiel.load_game(name), alpha=0.1, stepsize=0.5)
    for _ in range(25):
        theirs.update_sequences()
    result = jaxcfr.solve(game, jaxcfr.Solver(MirrorDescent(), alternating=False), 25)
    expected = jaxcfr.Policy.from_openspiel(result.game, theirs.get_policies())
    assert flat(result.policy.to_dict()) == pytest.approx(flat(expected.to_dict()), abs=1e-10)
    assert result.nash_conv == pytest.approx(jaxcfr.nash_conv(game, expected))


def test_a_strong_magnet_holds_the_answer_through_a_resume(load, tmp_path):
    game = load("openspiel:liars_dice(dice_sides=2)")
    solver = jaxcfr.Solver(MirrorDescent(alpha=1e6, magnet=(magnet := random_policy(game))))
    jaxcfr.solve(game, solver, 2, checkpoint=tmp_path / "run")
    result = jaxcfr.solve(game, solver, 4, resume=tmp_path / "run")
    assert flat(result.policy.to_dict()) == pytest.approx(flat(magnet.to_dict()), abs=1e-5)
    assert result.nash_conv == jaxcfr.solve(game, solver, 4).nash_conv
    with pytest.raises(ValueError, match="the run to resume used"):
        other = MirrorDescent(alpha=1e6, magnet=random_policy(game, 1))
        jaxcfr.solve(game, other, 4, resume=tmp_path / "run")


@pytest.mark.parametrize(
    "spec",
    ["kuhn", pytest.param(small_turn(isomorphism=False), marks=pytest.mark.lengthy)],
    ids=["kuhn", "turn"],
)
def test_a_rule_sees_the_reach_of_the_policy_that_it_starts_from(x64, spec):
    class Watching(jaxcfr.Rule):
        uses_own_reach = uses_others_reach = True

        def update(self, state, feedback):
            return feedback.strategy, state + feedback.own_reach + 1e3 * feedback.others_reach

        def regrets(self, state):
            return state

    game = jaxcfr.load(spec)
    solver = jaxcfr.Solver(Watching(), start=(policy := random_policy(game)))
    seen = jaxcfr.regrets(game, solver.step(game, solver.init(game)))[0]
    own, others = pure.reach(game, policy, 0)
    expected = game.outline.players[0].by_name(np.asarray(own + 1e3 * others))
    assert flat({0: seen}) == pytest.approx(flat({0: expected}))


def test_references_and_starts_serve_buckets_and_sampling(kuhn):
    coarse = jaxcfr.abstract(kuhn, lambda name: name[1:])
    policy = jaxcfr.solve(coarse, "cfr", 3).policy
    for game, solver, count in [
        (coarse, jaxcfr.Solver(Copying(policy)), 1),
        (coarse, jaxcfr.Solver(jaxcfr.rules.RegretMatching(), start=policy), 0),
        (kuhn, jaxcfr.mccfr_external(Copying(policy), batch=2), 1),
    ]:
        current = jaxcfr.solve(game, solver, count).current_policy
        assert flat(current.to_dict()) == pytest.approx(flat(policy.to_dict()))


def test_starts_and_references_hold_where_no_payoff_follows(tmp_path):
    idle = move(1, "idle", x=leaf(0, 0), y=leaf(0, 0))
    reply = move(1, "reply", x=leaf(2, -2), y=leaf(-1, 1))
    game, path = jaxcfr.load(move(0, "first", a=idle, b=reply)), tmp_path / "run"
    assert not game.numberings[1].is_complete
    policy = random_policy(game)
    starting = jaxcfr.Solver(jaxcfr.rules.RegretMatching(), start=policy)
    jaxcfr.solve(game, Copying(policy), 1, checkpoint=path)
    for found in [
        jaxcfr.solve(game, starting, 1).policy,
        jaxcfr.sweep(game, starting, 1).runs[0].policy,
        jaxcfr.solve(game, Copying(policy), 2, resume=path).current_policy,
        jaxcfr.solve(game, jaxcfr.mccfr_external(Copying(policy), batch=2), 1).current_policy,
    ]:
        assert found.to_dict()[1]["idle"] == pytest.approx(policy.to_dict()[1]["idle"])


@pytest.mark.parametrize("spec", ["openspiel:liars_dice(dice_sides=3)", "leduc(raises=1)"])
def test_a_state_with_further_axes_resumes_and_shows_its_regrets(spec, tmp_path):
    game, path = jaxcfr.load(spec), tmp_path / "run"
    first = jaxcfr.solve(game, Internal(), 5, checkpoint=path)
    resumed, unbroken = (jaxcfr.solve(game, Internal(), 9, resume=x) for x in (path, None))
    assert resumed.regrets == unbroken.regrets
    assert resumed.nash_conv == unbroken.nash_conv
    shown = json.loads(CliRunner().invoke(app, ["show", spec, str(path), "--json"]).stdout)
    row = shown["infosets"][0]
    assert row["regrets"] == first.regrets[row["player"]][row["infoset"]]


def test_what_cannot_work_is_refused(kuhn, leduc):
    class Computing(jaxcfr.rules.RegretMatching):
        def regrets(self, state):
            return 2 * state

    class Misshapen(jaxcfr.rules.RegretMatching):
        def init(self, zeros):
            return zeros[..., None]

    for message, call in {
        "cannot run MirrorDescent": lambda: jaxcfr.mccfr_external(MirrorDescent()),
        "values in a way of its own": lambda: jaxcfr.zero_reach(MirrorDescent()),
        "cannot use these buckets": lambda: jaxcfr.solve(
            jaxcfr.abstract(leduc, "strength(count=2, perfect_recall=false)"), MirrorDescent()
        ),
        "reference is a policy for another game": lambda: jaxcfr.solve(
            kuhn, Copying(jaxcfr.uniform_policy(leduc))
        ),
        "arrays as it is": lambda: jaxcfr.solve(kuhn, Computing()),
        "further axes before": lambda: jaxcfr.solve(kuhn, Misshapen()),
        "start must be": lambda: jaxcfr.Solver(Internal(), start={}),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


class Plain(jaxcfr.rules.RegretMatching):
    """Plain CFR, by way of everything that a rule can ask for."""

    uses_own_reach = uses_others_reach = True

    def backup(self, state, feedback):
        return (feedback.values * feedback.strategy).sum(axis=0)


@pytest.mark.parametrize(
    "spec",
    ["liars_dice(sides=2)", pytest.param(small_turn(isomorphism=False), marks=pytest.mark.lengthy)],
    ids=["dice", "turn"],
)
def test_devices_and_sweeps_run_whatever_a_rule_asks_for(spec):
    game = jaxcfr.load(spec)
    starts = [random_policy(game, seed) for seed in (0, 1)]
    runs = jaxcfr.sweep(game, Plain(), 2, settings={"start": starts}, dtype="float64").runs
    assert len({run.name for run in runs}) == 2
    shared = jaxcfr.solve(
        game, jaxcfr.Solver(Plain(), start=starts[1]), 2, dtype="float64", devices=2
    )
    plain = jaxcfr.Solver(jaxcfr.rules.RegretMatching(), start=starts[1])
    expected = jaxcfr.solve(game, plain, 2, dtype="float64").nash_conv
    assert shared.devices == 2
    assert shared.nash_conv == pytest.approx(expected)
    assert jaxcfr.nash_conv(game, runs[1].policy) == pytest.approx(expected)
