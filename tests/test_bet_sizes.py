"""Translation and lifting, against hand calculations and a lifted player who really draws."""

import dataclasses
import functools
import pickle
import re
from typing import NamedTuple

import numpy as np
import pytest
from jaxcfr.games.continuous_leduc import continuous_leduc
from jaxcfr.games.poker import leduc
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr import CHANCE, TERMINAL, Policy, betting
from jaxcfr.holdem import Spot


@functools.cache
def game_with(*sizes):
    return jaxcfr.load(continuous_leduc(sizes=sizes))


def random_policy(game, seed, least=-0.2):
    """By default some actions are never played, so that some infosets are never reached."""
    rng = np.random.default_rng(seed)
    weights = (rng.uniform(least, 1, shape).clip(0) ** 2 for shape in game.shapes)
    rows = (d.normalise(w) for d, w in zip(game.outline.players, weights, strict=True))
    return Policy(tuple(rows), game.names)


class Street(NamedTuple):
    """One round with up to three bets: a betting game that shares no code with the catalogue."""

    sizes: tuple
    stack: float = np.inf
    paid: tuple = (1.0, 1.0)
    line: tuple = ()

    num_players, hands, bet_range = 2, ("abc", "xy"), (0.1, 2.0)

    def pair_weights(self):
        return np.array([[1, 2], [3, 1], [2, 0]])

    def player(self):
        over = self.line[-1:] == ("fold",) or (len(self.line) > 1 and self.line[-1] == "call")
        return TERMINAL if over else len(self.line) % 2

    def actions(self, player):
        bets = sum(not isinstance(move, str) for move in self.line)
        return [*self.sizes * (bets < 3), "call", *["fold"] * (bets > 0)]

    def fraction(self, action):
        return {"fold": None, "call": 0}.get(action, action)

    def bet(self, fraction):
        return fraction

    def infoset(self, player):
        return "".join(f" {move}" for move in self.line)

    def child(self, action):
        paid = list(self.paid)
        if action != "fold":
            paid[self.player()] = min(max(paid) * (1 + 2 * self.fraction(action)), self.stack)
        return self._replace(paid=tuple(paid), line=(*self.line, action))

    def payoffs(self):
        edge = (-1) ** len(self.line) if self.line[-1] == "fold" else [[-1, -1], [1, -1], [1, 1]]
        won = min(self.paid) * np.array(edge)
        return won, -won


class KeyedStreet(Street):
    """The sizes of the bets change no payoff, so its key leaves them out."""

    def transposition_key(self):
        return tuple(move if isinstance(move, str) else "bet" for move in self.line)

    def payoffs(self):
        won = (-1) ** len(self.line) if self.line[-1] == "fold" else 0.5
        return won, -won


def test_chosen_sizes_may_depend_on_more_than_the_transposition_key():
    def sizes(state):
        bets = [move for move in state.line if not isinstance(move, str)]
        return bets[:1] if len(bets) == 2 else [0.5, 1]

    keyed, plain = (betting.restrict(kind((1.0,)), sizes) for kind in (KeyedStreet, Street))
    assert keyed.sequences(0) == plain.sequences(0)


def test_translation_has_the_published_values():
    assert betting.translate(0.6, [1, 0.5]) == pytest.approx({0.5: 0.75, 1: 0.25})
    assert betting.threshold(0, 1) == pytest.approx(1 / 3)
    for bet, read in ((0.5, 0.5), (1, 1), (0.1, 0.5), (7, 1)):
        assert betting.translate(bet, [0.5, 1]) == {read: 1}
    shares = [betting.translate(x, [0, 1])[0] for x in np.linspace(0, 0.99, 12)]
    assert shares[0] == 1 and all(np.diff(shares) < 0)
    assert betting.translate(1 / 3, [0, 1]) == pytest.approx({0: 0.5, 1: 0.5})
    assert betting.translate(0.33, [0, 1], deterministic=True) == {0: 1}
    assert betting.translate(0.34, [0, 1], deterministic=True) == {1: 1}


@pytest.mark.parametrize(
    ("branch", "points", "infosets"), [(2, 196, 1_680), (3, 676, 5_928), (5, 3_844, 34_224)]
)
def test_the_fixed_abstractions_have_the_published_sizes(branch, points, infosets):
    players = jaxcfr.load(continuous_leduc(branch)).outline.players
    lines = {re.sub("/ .", "/", name) for player in players for name in player.infosets}
    assert len(lines) == points  # whatever the board
    assert sum(player.counts[0] for player in players) == infosets


def test_a_raise_is_a_fraction_of_the_pot_after_calling():
    state = continuous_leduc()
    for fraction in (0.5, 0.25):
        state = state.child(state.bet(fraction))
    assert state.infoset(0) == " bet50% raise25%"
    assert state.child("fold").payoffs() == [-2, 2]
    end = state.child("call").child(0).child("check").child("check")
    assert end.payoffs()[0].tolist() == [[0, 3, 3], [-3, 0, -3], [-3, 3, 0]]


def test_ranks_are_dealt_as_leducs_cards_are():
    ranks, cards = continuous_leduc(), leduc()
    for board, (_, odds) in enumerate(ranks.chance_outcomes()):
        dealt = sum(p for card, p in cards.chance_outcomes() if card // 2 == board)
        merged = (cards.pair_weights() * dealt).reshape(3, 2, 3, 2).sum(axis=(1, 3))
        np.testing.assert_allclose(2 * ranks.pair_weights() * odds, merged)


def value_with_draws(root, sizes, abstract, real, player):
    """The first player's value where `player` draws each translation once, and keeps it."""

    def play(policy, state, mover, action):
        hands = root.hands[mover]
        row = np.array([policy[mover][h + state.infoset(mover)][str(action)] for h in hands])
        return row[None] if mover else row[:, None]

    def visit(state, seen, weight):
        if (mover := state.player()) == TERMINAL:
            return (weight * state.payoffs()[0]).sum()
        if mover == CHANCE:
            outcomes = state.chance_outcomes()
            return sum(visit(state.child(o), seen.child(o), weight * p) for o, p in outcomes)
        total = 0
        for action in (seen if mover == player else state).actions(mover):
            odds = (
                play(abstract, seen, mover, action)
                if mover == player
                else play(real, state, mover, action)
            )
            read = {action: 1}
            if mover != player and (size := state.fraction(action)):
                read = {seen.bet(x): p for x, p in betting.translate(size, sizes).items()}
            for move, share in read.items():
                total += visit(state.child(action), seen.child(move), weight * odds * share)
        return total

    return visit(root, root._replace(sizes=sizes), root.pair_weights() / root.pair_weights().sum())


@pytest.mark.parametrize("player", [0, 1])
def test_a_lifted_policy_plays_as_one_that_keeps_its_draws(player):
    sizes = (0.01, 0.4, 1.0)
    full, abstract = game_with(*sizes), random_policy(game_with(0.01, 1.0), 0)
    other, lifted = random_policy(full, 1).to_dict(), betting.lift(full, abstract).to_dict()
    found = jaxcfr.expected_values(full, other | {player: lifted[player]})[0]
    root = continuous_leduc(sizes=sizes)
    assert found == pytest.approx(
        value_with_draws(root, (0.01, 1.0), abstract.to_dict(), other, player)
    )


def test_a_small_bet_is_read_as_a_check():
    policy = random_policy(jaxcfr.load(Street((1.0,))), 2)
    rows, lifted = policy.to_dict()[1], betting.lift(Street((1 / 3, 1.0)), policy).to_dict()[1]
    checked, bet, found = rows["x call"], rows["x 1.0"], lifted[f"x {1 / 3}"]
    assert found["fold"] == pytest.approx(bet["fold"] / 2)
    assert found["call"] == pytest.approx((bet["call"] + checked["call"]) / 2)
    assert found["1.0"] == pytest.approx((bet["1.0"] + checked["1.0"]) / 2)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("root", "grid", "menu"),
    [
        (continuous_leduc(), (0.01, 0.4, 1.0), [0.01, 1]),
        (continuous_leduc(), (0.01, 0.4, 1.0), 0.4),
        (
            continuous_leduc(),
            (0.01, 0.4, 1.0),
            lambda state: [[0.01, 1], [], [0.4, 1], [1]][len(state.infoset(0)) % 4],
        ),
        (Street((1.0,)), (0.1, 0.3, 0.5, 1.0, 2.0), [0.5, 1]),
    ],
)
def test_the_responder_agrees_with_a_best_response_in_the_whole_game(
    root, grid, menu, deterministic
):
    full = game_with(*grid) if len(grid) == 3 else jaxcfr.load(Street(grid))
    policy = random_policy(betting.restrict(root, menu), 3)
    found = betting.continuous_exploitability(policy, grid=grid, deterministic=deterministic)
    exact = betting.lifted_exploitability(full, policy, deterministic=deterministic)
    assert found == pytest.approx(exact, abs=1e-12)


def test_a_finer_grid_can_only_find_more():
    policy = random_policy(betting.restrict(Street((1.0,)), [0.1, 2]), 4)
    found = [betting.continuous_exploitability(policy, grid=n) for n in (2, 3, 9, 129, 257)]
    assert all(np.diff(found) >= -1e-12) and found[-1] == pytest.approx(found[-2], rel=1e-4)


def test_a_restricted_game_is_the_game_stated_with_those_sizes():
    game = betting.restrict(game_with(0.01, 1.0), [1, 0.4, 0.01])
    assert game.name == "continuous_leduc with bets of 1%, 40%, 100%"
    copy, stated = pickle.loads(pickle.dumps(game.outline)), game_with(0.01, 0.4, 1.0).outline
    assert copy.same_decisions(stated) and copy.has_checksums(stated.payoff_checksums)


RIVER = Spot("Kh9d5c3s2h", 100, 400, "AA,99,76s,QJs", "KQs,TT,55,A4s", "25%,50%,75%,100%,a")
TURN = Spot("Kh9h5h3h", 100, 150, "AA,QJs", "KQs,TT", "25%,50%,a", "a")
PLAIN_TURN = dataclasses.replace(TURN, isomorphism=False)


def test_a_restricted_spot_gains_no_bet_or_raise_that_it_lacked():
    def spot(size):
        bets = {"turn": {"oop": "", "ip": size}, "river": size}
        return dataclasses.replace(TURN, bets=bets, raises={"oop": size, "ip": ""})

    restricted = betting.restrict(spot("25%,50%,a"), [0.25])
    assert restricted.outline.same_decisions(jaxcfr.load(spot("25%")).outline)


@pytest.mark.parametrize("game", [RIVER, PLAIN_TURN, Street((0.5, 1.0)), continuous_leduc()])
def test_lifting_to_the_same_game_changes_nothing(game):
    policy = random_policy(jaxcfr.load(game), 5)
    lifted = betting.lift(game, policy)
    for found, expected in zip(lifted.probabilities, policy.probabilities, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_spot_is_lifted_by_fractions_of_its_pot():
    policy = random_policy(betting.restrict(RIVER, [0.5, 1]), 6)
    rows, lifted = policy.to_dict(), betting.lift(RIVER, policy).to_dict()
    share = betting.translate(0.75, [0.5, 1])[0.5]
    small, large = rows[1]["TsTh bet50"], rows[1]["TsTh bet100"]
    assert lifted[1]["TsTh bet75"]["fold"] == pytest.approx(
        share * small["fold"] + (1 - share) * large["fold"]
    )
    assert lifted[1]["TsTh allin"]["fold"] == pytest.approx(large["fold"])
    assert lifted[0]["AsAh"] == pytest.approx(
        rows[0]["AsAh"] | {"bet25": 0, "bet75": 0, "allin": 0}
    )


def test_a_lifted_turn_reads_a_bet_the_same_way_on_the_river():
    policy = random_policy(jaxcfr.load(dataclasses.replace(PLAIN_TURN, bets="25%,a")), 7, least=0.1)
    rows, lifted = policy.to_dict()[1], betting.lift(PLAIN_TURN, policy).to_dict()[1]
    # Read as all-in, the abstract hand is over after the call, and the player checks it down.
    share = betting.translate(0.5, [0.25, 1.5])
    small, large = (
        share[x] * rows[f"TsTd {b}"]["call"] for x, b in ((0.25, "bet25"), (1.5, "allin"))
    )
    for river in ("2c", "Jd", "As"):
        checks = rows[f"TsTd bet25 call / {river} check"]["check"]
        found = lifted[f"TsTd bet50 call / {river} check"]["check"]
        assert found == pytest.approx((small * checks + large) / (small + large))


def test_merged_suits_stay_merged():
    lifted = betting.lift(TURN, uniform(dataclasses.replace(TURN, bets="50%")))
    assert lifted.outline.structure.num_symmetries > 1
    lifted.outline.check_policy(lifted.probabilities)


def uniform(game):
    return jaxcfr.uniform_policy(jaxcfr.load(game))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: continuous_leduc(sizes=[0.5, 1.5]),
            "a bet of 1.5 of the pot is outside the legal range, 0.01 to 1",
        ),
        (lambda: continuous_leduc(4), "branch must be 2, 3 or 5, not 4"),
        (lambda: continuous_leduc(2, [1]), "not both"),
        (lambda: betting.translate(-1, [1]), "not -1"),
        (lambda: betting.translate(0.5, []), "one or more fractions"),
        (lambda: betting.translate([0.5], [1]), r"not \[0.5\]"),
        (lambda: betting.restrict(Street((1.0,)), [3]), "a bet of 3 .* 0.1 to 2"),
        (lambda: betting.restrict(Street((1.0,)), lambda _: [0.05]), "a bet of 0.05"),
        (lambda: betting.restrict(Street((1.0,)), "50%"), "not '50%'"),
        (lambda: betting.restrict(RIVER, [0]), "a bet of 0"),
        (lambda: betting.restrict(jaxcfr.abstract(RIVER, "strength"), [1]), "lose the buckets"),
        (lambda: betting.restrict("leduc", [1]), "leduc does not state its bets"),
        (lambda: betting.lift(RIVER, uniform("kuhn")), "kuhn does not state its bets"),
        (lambda: betting.lift(RIVER, {}), "not a dict"),
        (lambda: betting.lift(RIVER, uniform(Street((1.0,)))), "for Street, .* only one is a hold"),
        (lambda: betting.lift(TURN, uniform(RIVER)), "differ in their board"),
        (lambda: betting.lift(dataclasses.replace(RIVER, ip="TT"), uniform(RIVER)), "ranges"),
        (lambda: betting.lift(continuous_leduc(ranks=4), uniform(game_with(1.0))), "their hands"),
        (lambda: betting.lift(continuous_leduc(suits=3), uniform(game_with(1.0))), "their deal"),
        (lambda: betting.lift(Street((1.0,)), uniform(Street((1.0,), paid=(2, 2)))), "payoffs"),
        (lambda: betting.lift(Street((1.0,)), uniform(Street((5.0,)))), "a bet of 5"),
        (lambda: betting.continuous_exploitability(uniform(RIVER)), "has stacks"),
        (lambda: betting.continuous_exploitability(uniform(Street((1.0,), 6))), "in proportion"),
        (lambda: betting.continuous_exploitability(uniform(Street((5.0,)))), "a bet of 5"),
        (
            lambda: betting.continuous_exploitability(uniform(game_with(1.0)), grid=[2]),
            "a bet of 2",
        ),
        (lambda: betting.continuous_exploitability(uniform(game_with(1.0)), grid=1), "grid must"),
        (
            lambda: betting.continuous_exploitability(uniform(game_with(1.0)), grid=10**6),
            "to 1,025",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_solve_says_that_it_measured_only_the_abstraction():
    assert "abstraction's bet sizes only" in jaxcfr.load("continuous_leduc").outline.note
    spot = Spot("Kh9d5c3s2h", 100, 400, "AA,76s", "KQs", bets="50%,100%")
    assert "abstraction's bet sizes only" in betting.restrict(spot, [1]).outline.note
