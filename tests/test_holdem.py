"""Solving hold'em spots, against postflop-solver, a plain game, and the game with no merging."""

import dataclasses
import functools
import itertools
import json
import re
from pathlib import Path
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from phevaluator import evaluate_cards
from test_files import Ascent
from test_transformations import run
from trees import Hedge, assert_close, random_policy
from unoptimised import optimised, unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr import pure
from jaxcfr.algorithms import UPDATE_RULES
from jaxcfr.holdem import Spot, read_spot, view
from jaxcfr.holdem.structure import SpotStructure

SPOTS = Path(__file__).parent / "data" / "holdem"
LIBRATUS = Path(__file__).parents[2] / "shared" / "data" / "libratus"
EXPECTED = json.loads((SPOTS / "expected.json").read_text())
LARGE = {"subgame1.txt", "turn.toml", "turn-any-two.toml", "flop.toml"}


def published(name):
    if name.endswith(".txt") and not (LIBRATUS / name).exists():
        pytest.skip("the Libratus endgames are absent")
    return read_spot((LIBRATUS if name.endswith(".txt") else SPOTS) / name)


@pytest.mark.parametrize("name", EXPECTED)
def test_counts_equal_postflop_solvers(name):
    info = SpotStructure(published(name)).info()
    for key in ("hands", "decisions", "terminals"):
        assert info[key] == EXPECTED[name][key]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in LARGE)) for n in EXPECTED]
)
@pytest.mark.usefixtures("optimised")
def test_value_and_equity_equal_postflop_solvers(name):
    game, expected = jaxcfr.load(published(name)), EXPECTED[name]
    result = jaxcfr.solve(game, target="0.1%" if name in LARGE else "0.02%")
    assert result.converged
    bound = 2 * (result.exploitability + expected["exploitability"])
    assert result.values[0] == pytest.approx(expected["value"], abs=bound)
    root = view(game, result.policy)
    assert root.mean(root.equity) == pytest.approx(expected["equity"], abs=1e-5)


DECK = [rank + suit for rank in "23456789TJQKA" for suit in "shdc"]


def split(cards):
    return tuple(re.findall("..", cards))


class PlainHoldem(NamedTuple):
    """Every deal spelt out. A raise is all-in, and so is a bet unless `small_bets`."""

    spot: Spot
    small_bets: bool
    board: tuple
    hands: tuple = ()
    paid: tuple = (0, 0)
    street: tuple = ()
    line: str = ""
    num_players = 2

    def player(self):
        if "fold" in self.street:
            return jaxcfr.TERMINAL
        if self.street == ("check", "check") or "call" in self.street:
            return jaxcfr.TERMINAL if len(self.board) == 5 else jaxcfr.CHANCE
        return len(self.street) % 2 if self.hands else jaxcfr.CHANCE

    def chance_outcomes(self):
        if self.hands:
            seen = self.board + split("".join(self.hands))
            weights = {card: 1 for card in DECK if card not in seen}
        else:
            weights = {
                (a, b): self.spot.oop[a] * self.spot.ip[b]
                for a, b in itertools.product(self.spot.oop, self.spot.ip)
                if len({*self.board, *split(a + b)}) == len(self.board) + 4
            }
        mass = sum(weights.values())
        return [(outcome, weight / mass) for outcome, weight in weights.items()]

    def actions(self, player):
        if self.paid[0] != self.paid[1]:
            return ["fold", "call"] + ["allin"] * (max(self.paid) < self.spot.stack)
        return ["check", f"bet{self.spot.pot // 2 + self.paid[0]}" if self.small_bets else "allin"]

    def infoset(self, player):
        return self.hands[player] + self.line

    def child(self, action):
        if not self.hands:
            return self._replace(hands=action)
        if self.player() == jaxcfr.CHANCE:
            street = self.street if self.paid[0] == self.spot.stack else ()
            line = f"{self.line} / {action}"
            return self._replace(board=(*self.board, action), street=street, line=line)
        paid, player = list(self.paid), self.player()
        if action.startswith("bet"):
            paid[player] += int(action[3:])
        paid[player] = {"call": max(paid), "allin": self.spot.stack}.get(action, paid[player])
        street, line = (*self.street, action), f"{self.line} {action}"
        return self._replace(paid=tuple(paid), street=street, line=line)

    def payoffs(self):
        if "fold" in self.street:
            sign = 1 if self.paid[0] > self.paid[1] else -1
        else:
            first, second = (evaluate_cards(*self.board, *split(hand)) for hand in self.hands)
            sign = np.sign(second - first)
        won = sign * (self.spot.pot / 2 + min(self.paid))
        return won, -won


# With ties, shared cards, a hand in both ranges, and a hand that the board blocks.
OOP = {"AsKs": 1, "QhJh": 0.5, "7d7c": 0.25, "Ts9s": 1}
IP = {"AsKs": 0.5, "AdKh": 1, "QdJh": 0.75}


@pytest.mark.parametrize("board", ["Ts8s4h9c2d", "Ts8s4h9c", "Ts8s4h"])
def test_the_card_operator_equals_a_plain_game(board):
    flop = len(board) == 6
    oop = {hand: weight for hand, weight in OOP.items() if not flop or hand != "7d7c"}
    spot = Spot(board, 100, 400, oop, IP, "a" if flop else "50%", "a", isomorphism=False)
    ours, plain = jaxcfr.load(spot), jaxcfr.load(PlainHoldem(spot, not flop, split(board)))
    policy, everywhere = random_policy(plain, 0), jaxcfr.uniform_policy(ours).to_dict()
    for player, infosets in policy.items():
        # The spot also names hands that, on some boards, no hand of the other range can meet.
        assert all(everywhere[player][name].keys() == row.keys() for name, row in infosets.items())
        everywhere[player] |= infosets
    expected = np.array(jaxcfr.evaluate(plain, policy))
    assert np.array(jaxcfr.evaluate(ours, everywhere)) == pytest.approx(expected, abs=1e-10)
    if not flop:
        expanded = ours.with_payoffs(ours.payoffs)
        assert np.array(jaxcfr.evaluate(expanded, everywhere)) == pytest.approx(expected, abs=1e-10)


def small(board="9s8s4h2s", **changes):
    """Spots that differ little, so that many share a compilation."""
    bets = {"flop": "a", "turn": "a", "river": "a"} if len(board) == 6 else "50%"
    ranges = "AA,KQs:0.5,JTo,99", "QQ,AKo:0.7,76s,T9s"
    return dataclasses.replace(Spot(board, 100, 400, *ranges, bets, "a"), **changes)


def relabellings(classes):
    """Every way to permute the suits within classes such as "sh dc", as a function of text."""
    groups = classes.split()
    for images in itertools.product(*map(itertools.permutations, groups)):
        suits = dict(zip("".join(groups), itertools.chain(*images), strict=True))
        table = {card: card[0] + suits.get(card[1], card[1]) for card in DECK}
        yield functools.partial(re.compile("[2-9TJQKA][shdc]").sub, lambda m, t=table: t[m[0]])


def spread(policy, game, classes):
    """A merged game's policy on every board of the unmerged game, matched by names alone."""
    arrays, renamings = [], list(relabellings(classes))
    for merged, full, source in zip(
        policy.outline.players, game.outline.players, policy.probabilities, strict=True
    ):
        first = dict(zip(merged.infosets, merged.first, strict=True))
        column = {frozenset(split(hand)): index for index, hand in enumerate(merged.hands)}
        columns = {f: [column[frozenset(split(f(hand)))] for hand in full.hands] for f in renamings}
        array = full.uniform()
        for name, start, width in zip(full.infosets, full.first, full.width, strict=True):
            rename = next(f for f in renamings if f(name) in first)
            rows = source[first[rename(name)] :][:width]
            array[start : start + width, : len(full.hands)] = rows[:, columns[rename]]
        arrays.append(array)
    return jaxcfr.Policy(tuple(arrays), game.names)


LOPSIDED = {"ip": "QQ,AKo:0.7,76s,T9s,AhJh"}
LOCKED = {"locks": {"check check 3h": {"AA": {"check": 1}, "KsQs": {"check": 1}}}}


@pytest.mark.parametrize(
    ("board", "changes", "classes"),
    [
        pytest.param("9s8s4s2s", {}, "hdc", marks=pytest.mark.slow),
        ("9s8s4h2s", {}, "dc"),
        ("9s9h4d4c", {}, "sh dc"),
        ("9s8s4s2s", LOPSIDED, "dc"),
        ("9s8s4h2s", {"oop": "AA,KQs:0.5,JTo,99,KdQd:0.4"}, ""),
        pytest.param("9s8s4s2s", LOCKED, "dc", marks=pytest.mark.slow),
        ("9s8s4h2s", {"locks": {"check check 3h": {"KdQd": {"check": 1}}}}, ""),
        pytest.param("9s8s4s", {}, "hdc", marks=pytest.mark.slow),
        pytest.param("9s8s4h", {}, "dc", marks=pytest.mark.lengthy),
        pytest.param("9s9h4d", {}, "sh", marks=pytest.mark.slow),
        pytest.param("9s8s4s", LOPSIDED, "dc", marks=pytest.mark.lengthy),
        pytest.param("9s8s4s", LOCKED, "dc", marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_merging_suits_changes_nothing(board, changes, classes):
    merged, full = (jaxcfr.load(small(board, **changes, isomorphism=i)) for i in (True, False))
    assert merged.outline.structure.num_symmetries == len(list(relabellings(classes)))
    assert (merged.outline.histories < full.outline.histories) == bool(classes)
    ours, theirs = (jaxcfr.solve(game, Hedge(20), 4, dtype="float64") for game in (merged, full))
    assert np.array(ours.evaluation) == pytest.approx(np.array(theirs.evaluation), abs=1e-9)
    everywhere = spread(ours.policy, full, classes)
    assert jaxcfr.exploitability(full, everywhere) == pytest.approx(ours.exploitability, abs=1e-9)

    # The last suit of a class is merged away.
    suit = classes[-1:] or "c"
    line = f"check check 7{suit} check check 3d" if len(board) == 6 else f"bet50 call 7{suit}"
    found, expected = view(merged, ours.policy, line), view(full, theirs.policy, line)
    assert (found.board, found.hands) == (expected.board, expected.hands)
    for field in ("weights", "shares", "strategy", "action_ev", "equity"):
        np.testing.assert_allclose(getattr(found, field), getattr(expected, field), atol=1e-8)


LOCKS = {
    "": {"check": 0.25, "bet50": 0.75},
    "bet50": {"QQ": {"fold": 1}, "76s": {"call": 0.5, "allin": 0.5}},
    "bet50 call 3h": {"AA": {"check": 0.9, "bet100": 0.1}},
}
FIXED = [
    (0, r"\w{4}", {"check": 0.25, "bet50": 0.75}),
    (1, "Q.Q. bet50", {"fold": 1, "call": 0, "allin": 0}),
    (1, "7.6. bet50", {"fold": 0, "call": 0.5, "allin": 0.5}),
    (0, "A.A. bet50 call / 3h", {"check": 0.9, "bet100": 0.1}),
]


def locked(named):
    """A policy with the locks written in, and the (player, infoset) of each."""
    named, places = {player: dict(rows) for player, rows in named.items()}, set()
    for player, pattern, row in FIXED:
        names = [name for name in named[player] if re.fullmatch(pattern, name)]
        assert names
        named[player] |= dict.fromkeys(names, row)
        places |= {(player, name) for name in names}
    return named, places


@pytest.mark.lengthy
def test_locks_bind_the_solver_and_best_responses():
    game, free = (jaxcfr.load(small(locks=locks, isomorphism=False)) for locks in (LOCKS, {}))
    result = jaxcfr.solve(game, target="0.05%", dtype="float64")
    assert result.converged
    solved = result.policy.to_dict()
    for named in (solved, result.current_policy.to_dict()):
        assert_close(named, locked(named)[0])
    assert jaxcfr.expected_values(free, solved) == pytest.approx(result.values, abs=1e-9)
    assert jaxcfr.exploitability(free, solved) > 20 * result.exploitability

    policy = random_policy(game, 0)
    obedient, places = locked(policy)
    values, gains = jaxcfr.evaluate(game, policy)
    assert values == pytest.approx(jaxcfr.expected_values(free, obedient), abs=1e-9)
    for player in (0, 1):
        value, response = jaxcfr.best_response(game, policy, player)
        named = response.to_dict()
        for name, row in named[player].items():
            if (player, name) in places:
                assert row == pytest.approx(obedient[player][name])
            else:
                assert max(row.values()) == 1
        assert value == pytest.approx(values[player] + gains[player], abs=1e-9)
        assert jaxcfr.expected_values(free, locked(named)[0])[player] == pytest.approx(value)


@pytest.mark.parametrize(
    ("locks", "message"),
    [
        ({"bet60": {"fold": 1}}, "'bet60' is not an action at first: check, bet50"),
        ({"check": {"call": 1}}, "lock at 'check': unknown action: 'call'"),
        ({"check check": {"check": 1}}, "name the next card"),
        ({"check check 9s": {"check": 1}}, "not '9s'"),
        ({"": {"QQ": {"check": 1}}}, "lock at '': 'QQ' matches no hand that oop, who acts there"),
        ({"check": {"QQ": {"check": 1}, "AA": {"check": 1}}}, "'AA' matches no hand that ip"),
        ({"": {"9s9h": {"check": 1}}}, "'9s9h' matches no hand .* on 9s8s4h2s"),
        ({"check check Ah": {"AsAh": {"check": 1}}}, "'AsAh' matches no hand .* on 9s8s4h2sAh"),
        ({"": {"AA": {"check": 1}, "KK+": {"bet50": 1}}}, r"'KK\+' has no effect"),
        ({"": {"AA": {"check": 1}, "aa": {"bet50": 1}}}, "'aa' has no effect"),
        ({"bet50 fold": {"check": 1}}, "the hand is over"),
    ],
)
def test_a_lock_must_fit_the_tree(locks, message):
    with pytest.raises(ValueError, match=message):
        SpotStructure(small(locks=locks))


@pytest.fixture(scope="module")
def turn():
    return jaxcfr.load(small())


# One rule that plays by its regrets and one that stores a strategy are quick; the rest are alike.
@pytest.mark.parametrize(
    "name",
    [
        name
        if name in ("multiplicative-cfr+", "sapcfr+")
        else pytest.param(name, marks=pytest.mark.slow)
        for name in UPDATE_RULES
    ],
)
@pytest.mark.usefixtures("optimised")
def test_every_algorithm_converges_and_resumes_with_the_same_bits(turn, name, tmp_path):
    first = jaxcfr.solve(turn, name, 7, checkpoint=tmp_path / "run")
    count = 1000 if name == "regret-matching" else 300  # simultaneous updates are slower
    unbroken = jaxcfr.solve(turn, name, count, check_every=count)
    assert unbroken.exploitability < min(first.exploitability / 5, 0.03 * turn.outline.pot)
    resumed = jaxcfr.solve(turn, iterations=count, resume=tmp_path / "run", check_every=count)
    chex.assert_trees_all_equal(resumed.policy.probabilities, unbroken.policy.probabilities)
    assert resumed.regrets == unbroken.regrets
    assert resumed.nash_conv == unbroken.nash_conv
    saved = jaxcfr.load_policy(turn, tmp_path / "run")
    assert jaxcfr.nash_conv(turn, saved) == pytest.approx(first.nash_conv, abs=1e-9)


@pytest.mark.lengthy
def test_a_rule_of_ones_own_resumes_with_the_same_bits(turn, tmp_path):
    jaxcfr.solve(turn, Ascent(), 3, checkpoint=tmp_path / "run")
    resumed = jaxcfr.solve(turn, Ascent(), 6, resume=tmp_path / "run")
    unbroken = jaxcfr.solve(turn, Ascent(), 6)
    chex.assert_trees_all_equal(resumed.policy.probabilities, unbroken.policy.probabilities)
    assert unbroken.exploitability < unbroken.history[0].exploitability


def test_a_checkpoint_of_another_spot_is_refused(turn, tmp_path):
    result = jaxcfr.solve(turn, iterations=2, checkpoint=tmp_path / "run")
    for other in [
        small(stack=401),
        small(oop="AA,KQs:0.6,JTo,99"),
        small(ip="QQ,AKo:0.7,65s,T9s"),
        small(isomorphism=False),
        small(locks={"": {"check": 1}}),
        small("9s8s4h3s"),
    ]:
        for start in (tmp_path / "run", result):
            with pytest.raises(ValueError, match="another game"):
                jaxcfr.solve(other, resume=start)
    assert jaxcfr.solve(small(name="renamed"), iterations=3, resume=result).iterations == 3


@pytest.mark.lengthy
def test_pure_functions_under_jit_and_vmap(turn, x64):
    def measured(game, rate):
        return pure.exploitability(game, run(jaxcfr.Solver(Hedge(rate)), game, 4))

    found = jax.jit(jax.vmap(measured, (None, 0)))(turn, jnp.array([5.0, 20.0]))
    expected = [jaxcfr.solve(turn, Hedge(r), 4, dtype="float64").exploitability for r in (5, 20)]
    assert found.tolist() == pytest.approx(expected, abs=1e-9)
    assert expected[0] != pytest.approx(expected[1])


@pytest.mark.usefixtures("optimised")
def test_a_spot_with_similar_ranges_is_not_compiled_again(turn):
    jaxcfr.solve(turn, iterations=2)
    compilations = []

    def listen(event, seconds, **_):
        compilations.extend([event] * ("compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        other = small("KhTh7s3h", pot=120, oop="AA,QJo,55", ip="JJ,AQo,98s,66")
        jaxcfr.solve(other, iterations=2)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not compilations


@pytest.mark.lengthy
def test_gradients_pass_through_the_card_operator(turn, x64):
    uniform = jaxcfr.uniform_policy(turn)
    value, slope = jax.value_and_grad(lambda p: jaxcfr.pure.expected_values(turn, p)[0])(uniform)
    # The value is linear in the root's probabilities, which are rows 1 and up of the first player.
    rows = slice(1, 1 + len(turn.outline.players[0].actions[0]))
    assert float((slope.probabilities[0] * uniform.probabilities[0])[rows].sum()) == pytest.approx(
        float(value)
    )


def test_streets_with_no_bets_pay_the_equity():
    spot = jaxcfr.holdem.Spot("Kh9d5c3s", 100, 100, "AsAd", "QsQd", bets="")
    assert jaxcfr.solve(spot, iterations=1).values[0] == pytest.approx(100 * 42 / 44 - 50)


def test_a_checkpoint_knows_where_a_lock_is(tmp_path):
    def locked(card):
        locks = {f"check check {card}": {"check": 1}}
        return jaxcfr.holdem.Spot("Kh9d5c3s", 100, 50, "AA", "QQ", bets="a", locks=locks)

    jaxcfr.solve(locked("2c"), iterations=1, checkpoint=tmp_path / "run")
    for card in ("2d", "4h", "4d", "4c", "5s", "5h", "5d", "6s"):
        with pytest.raises(ValueError, match="another game"):
            jaxcfr.solve(locked(card), resume=tmp_path / "run")


@pytest.mark.lengthy
def test_a_finer_target_moves_a_resumed_run_to_float64():
    spot = jaxcfr.holdem.Spot("Kh9d5c3s2h", 100, 100, "AA,76s", "QQ", bets="a")
    coarse = jaxcfr.solve(spot, target="1%")
    fine = jaxcfr.solve(spot, target="0.001%", resume=coarse)
    assert (coarse.state.dtype, fine.state.dtype, fine.converged) == ("float32", "float64", True)
    room = 2 * SpotStructure(spot).info()["bytes"]
    with pytest.raises(ValueError, match="not in float64"):
        jaxcfr.solve(jaxcfr.load(spot, max_bytes=room), target="0.001%")


def test_a_spot_that_will_not_fit_is_refused_with_what_to_cut():
    with pytest.raises(ValueError, match=r"needs [\d.]+ GB.*limit is 0\.001 GB.*cut bet sizes"):
        jaxcfr.load(SPOTS / "flop.toml", max_bytes=1e6)
    huge = dataclasses.replace(
        published("turn-any-two.toml"), board="Kh9d5c", stack=5000, bets="33%,75%,a", raises="3x,a"
    )
    with pytest.raises(ValueError, match="cut bet sizes"):
        jaxcfr.load(huge, max_bytes=64e9)
