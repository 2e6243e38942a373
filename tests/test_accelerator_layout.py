"""The layout and the kernels that only an accelerator gets, run on the CPU beside the usual."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcfr
from jaxcfr import pure
from jaxcfr.holdem import Spot

RANGES = "AA,KQs:0.6,JTo:0.3,76s", "QQ:0.8,AKo:0.7,T9s"
LOCKS = {"": {"check": 0.25, "allin": 0.75}}


class Smooth(jaxcfr.Rule):
    """CFR+ with a rounded corner, so that rounding decides no ties."""

    def update(self, state, feedback):
        weights = jnp.logaddexp(state + feedback.regrets, 0)
        return weights, weights


@contextlib.contextmanager
def as_on_a_gpu():
    with (
        mock.patch("jaxcfr.kernels.xla.HAS_PLUGIN", True),
        mock.patch("jax.default_backend", lambda: "gpu"),
        mock.patch("jaxcfr.holdem.compiler.device_memory", lambda: 2**36),
    ):
        jax.clear_caches()  # of kernels that were traced for a CPU
        yield
    jax.clear_caches()


def lengthy(*arguments):
    return pytest.param(*arguments, marks=pytest.mark.lengthy)


def slow(*arguments):
    return pytest.param(*arguments, marks=pytest.mark.slow)


def assert_same_policy(found, expected):
    for ours, theirs in zip(found.probabilities, expected.probabilities, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.parametrize(
    "stated",
    [
        "leduc(raises=1)",
        lengthy("kuhn(players=3)"),
        lengthy("goofspiel(cards=4)"),
        lengthy(Spot("Kh9d5c3s2h", 100, 200, *RANGES, "50%", "a")),
        lengthy(Spot("Kh9h5c3c", 100, 100, *RANGES, "a", "a", locks=LOCKS)),
        slow(Spot("Kh9h5h", 100, 150, *RANGES, {"flop": "a", "turn": "", "river": "a"})),
    ],
    ids=["leduc", "three players", "goofspiel", "river", "locked turn", "flop"],
)
def test_a_run_is_the_same_as_on_a_cpu(stated):
    def run():
        result = jaxcfr.solve(stated, Smooth(), 4, dtype="float64")
        return result.game.stages[-1].players[0].treeplex.paths, result.evaluation, result.policy

    no_paths, expected, usual = run()
    with as_on_a_gpu():
        paths, found, policy = run()
    assert no_paths is None
    assert paths is not None
    np.testing.assert_allclose(found, expected, atol=1e-10)
    assert_same_policy(policy, usual)


@pytest.mark.lengthy
def test_the_reach_on_a_river_is_the_same_as_on_a_cpu(x64):
    def reach():
        game = jaxcfr.load(Spot("Kh9d5c3s2h", 100, 100, *RANGES, "a", "a"))
        return pure.reach(game, jaxcfr.uniform_policy(game), 1)

    expected = reach()
    with as_on_a_gpu():
        jax.tree.map(lambda *both: np.testing.assert_allclose(*both, atol=1e-12), reach(), expected)


@pytest.mark.lengthy
def test_a_checkpoint_moves_from_an_accelerator_to_a_cpu(tmp_path):
    with as_on_a_gpu():
        jaxcfr.solve("leduc(raises=1)", "cfr+", 3).save(tmp_path / "run")
        expected = jaxcfr.solve("leduc(raises=1)", "cfr+", 4).policy
    resumed = jaxcfr.solve("leduc(raises=1)", iterations=4, resume=tmp_path / "run")
    assert_same_policy(resumed.policy, expected)


def test_an_accelerator_gets_fewer_blocks_and_bounded_padding(load):
    usual = load("liars_dice").stages[0].players[0].treeplex
    with as_on_a_gpu():
        wide = jaxcfr.load("liars_dice").stages[0].players[0].treeplex
    assert len(wide.blocks) < len(usual.blocks)
    assert wide.num_slots < 3 * usual.num_slots
