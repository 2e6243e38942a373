"""How buckets are found: lossless merging, hand strengths, distances and clustering."""

import dataclasses
import itertools
import re

import numpy as np
import pytest
from scipy import optimize
from test_abstraction import Scaleless
from trees import chance, leaf, move, random_tree
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr.abstraction import clustering, hand_strengths
from jaxcfr.abstraction.buckets import joint_labels, renumbered
from jaxcfr.abstraction.clustering import Points, city_block, cluster
from jaxcfr.abstraction.hand_strength import showdowns
from jaxcfr.holdem import Spot
from jaxcfr.holdem.cards import HANDS, hand_index, parse_cards, strength
from jaxcfr.holdem.compiler import rankings
from jaxcfr.holdem.streets import Board
from jaxcfr.holdem.structure import Range

slow = pytest.mark.slow

TURN = Spot("Ks9s5c4c", 10, 20, oop="AA,99,AQs,87s:0.5", ip="KK,QQ,KQs:0.3,JTs", bets="a")
# No flush is possible, so suits do not matter, though no two of them are interchangeable.
RAINBOW = Spot("Kh9d5c3s", 10, 20, oop="AA,QQ:0.5,87", ip="AA,JJ,76", bets="a")
METHODS = ["strength", "histogram", "potential"]


def groups(buckets):
    found = {}
    for name, bucket in buckets.items():
        found.setdefault(bucket, set()).add(name)
    return set(map(frozenset, found.values()))


def test_leduc_merges_to_288_infosets_with_the_same_value(leduc):
    merged = jaxcfr.abstract(leduc, "lossless")
    assert len(leduc.infosets(0) + leduc.infosets(1)) == 936
    assert merged.buckets.counts == (144, 144) and merged.buckets.perfect_recall
    suitless = {name: re.sub(r"([JQK])[sh]", r"\1", name) for name in leduc.infosets(1)}
    assert groups(merged.buckets.to_dict()[1]) == groups(suitless)
    result = jaxcfr.solve(merged, target=1e-4)
    assert result.converged and result.values[0] == pytest.approx(-0.085606424, abs=2e-4)


@slow
def test_openspiels_leduc_merges_too(load):
    assert jaxcfr.abstract(load("openspiel:leduc_poker"), "lossless").buckets.counts == (144, 144)


def copy_for(name, prize, depth=0):
    """A game in which player 0 knows `name`, and the prize comes after a line of play."""
    node = leaf(prize, -prize)
    for step in range(depth):
        node = move(1, f"step {step}", on=node, off=leaf(3, -3))
    return move(0, name, stay=node, quit=leaf(0.5, -0.5))


@pytest.mark.parametrize("depth", [1, pytest.param(80, marks=slow)])
def test_signals_merge_whatever_their_odds_but_not_for_other_payoffs(depth):
    signals = (0.5, "a", 1), (0.2, "b", 1), (0.3, "c", 1.001)
    game = chance(*((odds, copy_for(name, prize, depth)) for odds, name, prize in signals))
    found = jaxcfr.abstract(game, "lossless").buckets.to_dict()[0]
    assert groups(found) == {frozenset("ab"), frozenset("c")}


@slow
@pytest.mark.parametrize(
    "stated",
    [
        *(random_tree(seed, players=2 + seed % 2) for seed in range(4)),
        "leduc(players=3,ranks=2,raises=1)",
        "liars_dice(dice=2,sides=2)",
        "goofspiel(cards=4)",
        TURN,
        RAINBOW,
        dataclasses.replace(RAINBOW, locks={"": {"AsAh": {"check": 1}}}),
        dataclasses.replace(TURN, board="Ks9s5s"),
    ],
)
def test_lossless_buckets_leave_the_iterates_alone(stated):
    game = jaxcfr.load(stated)
    merged, whole = (
        jaxcfr.solve(g, Scaleless(), 5, dtype="float64")
        for g in (jaxcfr.abstract(game, "lossless"), game)
    )
    assert merged.values == pytest.approx(whole.values)
    assert merged.nash_conv == pytest.approx(whole.nash_conv)


def test_lossless_buckets_in_holdem_go_beyond_symmetries_of_suits():
    game = jaxcfr.load(RAINBOW)
    first = jaxcfr.abstract(game, "lossless").buckets.to_dict()[0]
    opening = groups({name: bucket for name, bucket in first.items() if " " not in name})
    assert sorted(map(len, opening)) == [6, 6, 16]
    assert first["QsQh check check / 2s"] == first["QdQc check check / 2h"]
    assert first["QsQh check check / 2s"] != first["QsQh check check / 4s"]


@pytest.mark.parametrize("size", [0, 1, 300])
@pytest.mark.parametrize("values", [range(9), [-3, 0, 5], [0, 2**61, 2**62], ["b", "a"]], ids=str)
def test_labels_are_numbered_as_a_dict_numbers_them(size, values):
    random = np.random.default_rng(size)
    keys, others = random.choice(values, size), random.integers(4, size=size)
    for found, given in (
        (renumbered(keys), keys.tolist()),
        (renumbered(joint_labels(renumbered(keys), others)), zip(keys, others, strict=True)),
    ):
        known = {}
        assert found.tolist() == [known.setdefault(key, len(known)) for key in given]


def test_aces_and_kings_have_their_published_strengths():
    rng = np.random.default_rng(0)
    for text, published in ("AsAh", 0.852), ("KsKh", 0.824):
        deck = np.setdiff1d(np.arange(52), cards := parse_cards(text))
        boards = [Board(rng.permutation(deck)[:5], 0, 1, np.zeros(1, int)) for _ in range(2000)]
        own = Range(np.array([hand_index(*cards)]), np.eye(16)[0])
        anything = Range(np.arange(1326), np.pad(np.ones(1326), (0, 2)))
        mass, lead = showdowns(rankings(own, anything, boards, None, 1), anything.weights)
        assert (mass[:, 0] == 990).all()
        assert (1 + lead[:, 0].mean() / 990) / 2 == pytest.approx(published, abs=0.006)


@pytest.mark.parametrize("board", ["Ks9s5c4c", "Ks9s5s"])
def test_strengths_in_a_spot_match_a_count_of_showdowns(board):
    spot = dataclasses.replace(TURN, board=board)
    game = jaxcfr.load(spot)
    names, found = game.infosets(0), hand_strengths(game)[0]
    for index in [0, 12, *np.random.default_rng(0).integers(len(names), size=12)]:
        own = parse_cards(names[index][:4])
        seen = spot.cards + parse_cards("".join(re.findall("/ (..)", names[index])))
        deck = [card for card in range(52) if card not in own + seen]
        boards = np.array([seen + rest for rest in itertools.combinations(deck, 5 - len(seen))])
        won = met = 0
        for other in np.flatnonzero(spot.weights[1]):
            free = boards[~np.isin(boards, HANDS[other]).any(axis=1)]
            if not np.isin(own, HANDS[other]).any():
                a, b = (
                    strength(np.c_[free, np.tile(x, (len(free), 1))]) for x in (own, HANDS[other])
                )
                won += spot.weights[1][other] * (1 + np.sign(a - b)).sum() / 2
                met += spot.weights[1][other] * len(free)
        assert found[index] == pytest.approx(won / met), names[index]


def test_strengths_in_leduc(leduc):
    found = dict(zip(leduc.infosets(0), hand_strengths(leduc)[0], strict=True))
    # A king ties the other king. It beats each of the four lower cards unless that pairs.
    assert found["Ks"] == pytest.approx((0.5 + 4 * 3 / 4) / 5)
    assert found["Js check check / Jh"] == pytest.approx(1)
    assert found["Qs check check / Kh"] == pytest.approx(2.5 / 4)


def transport_program(ground, supply, demand):
    rows, columns = (
        np.kron(np.eye(len(supply)), np.ones(len(supply))),
        np.tile(np.eye(len(supply)), len(supply)),
    )
    return optimize.linprog(
        ground.ravel(), A_eq=np.r_[rows, columns], b_eq=np.r_[supply, demand]
    ).fun


def test_distances_agree_with_a_linear_program():
    rng = np.random.default_rng(0)
    histograms, places = rng.dirichlet(np.full(7, 0.5), 6), rng.random((7, 2))
    pairs = list(itertools.product(histograms, repeat=2))

    features, distance = clustering.on_a_line(histograms, places[:, 0])
    exact = [transport_program(abs(places[:, :1] - places[:, 0]), *pair) for pair in pairs]
    assert distance(features, features).ravel() == pytest.approx(exact, abs=1e-7)

    ground = np.linalg.norm(places[:, None] - places, axis=2)
    exact = np.array([transport_program(ground, *pair) for pair in pairs])
    greedy = clustering.transport(ground, histograms, histograms).ravel()
    assert (greedy >= exact - 1e-7).all() and greedy.sum() < 1.1 * exact.sum()


def test_clustering_finds_the_best_weighted_split():
    rng = np.random.default_rng(0)
    values, weights = np.sort(rng.random(12)), rng.random(12) ** 4

    def cost(labels):
        means = np.bincount(labels, weights * values) / np.bincount(labels, weights)
        return weights @ (values - means[labels]) ** 2

    best = min(cost(np.digitize(range(12), x)) for x in itertools.combinations(range(1, 12), 2))
    points = clustering.Points(values[:, None], clustering.city_block)
    assert cost(clustering.cluster(points, weights, 3, 20, rng).labels) == pytest.approx(best)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("stated", ["leduc(ranks=7)", TURN])
def test_lossy_buckets_have_the_size_and_the_recall_that_were_asked_for(load, stated, method):
    game = load(stated) if isinstance(stated, str) else jaxcfr.load(stated)
    for recall, most in (True, 6), (False, 3):
        wanted = getattr(jaxcfr.abstraction, method)([2, 3], perfect_recall=recall, seed=1)
        buckets = jaxcfr.abstract(game, wanted).buckets
        assert buckets.perfect_recall == recall
        by_line = {}
        for name, bucket in buckets.to_dict()[0].items():
            by_line.setdefault(re.sub(r"^\S+|(?<=/) \S+", "", name), set()).add(bucket)
        assert len(by_line[""]) == 2 and 3 <= len(by_line[" check check /"]) <= most
        assert sum(map(len, by_line.values())) == buckets.counts[0]
        # The name is a spec, and the same seed gives the same buckets.
        assert jaxcfr.abstract(game, buckets.name).buckets.to_dict() == buckets.to_dict()


@pytest.mark.parametrize("method", METHODS)
def test_lossy_buckets_on_a_flop_keep_the_symmetry_of_suits(method):
    game = jaxcfr.load(dataclasses.replace(TURN, board="Ks9s5s"))
    buckets = jaxcfr.abstract(game, f"{method}(count=[all, 3, 4], perfect_recall=false)").buckets
    assert jaxcfr.abstract(game, buckets.to_arrays()).buckets.counts == buckets.counts


def test_only_histograms_tell_a_draw_from_a_steady_hand():
    # A draw wins a quarter of the rivers outright. Eights beat a quarter of the range on most.
    spot = Spot("Ks9s5c4d", 10, 20, oop="QsJs,8h8d,KdKc,3h3d", ip="KQo,KJo,77,66", bets="a")
    for method in METHODS:
        found = jaxcfr.abstract(spot, f"{method}(count=[3, 8])").buckets.to_dict()[0]
        assert (found["QsJs"] == found["8h8d"]) == (method == "strength")


def test_games_and_counts_that_do_not_fit_are_refused(load, leduc):
    with pytest.raises(ValueError, match="which hand wins depends on the play"):
        jaxcfr.abstract(load("liars_dice(sides=3)"), "strength")
    with pytest.raises(ValueError, match="count has 3 entries, and the rounds of leduc are 2"):
        jaxcfr.abstract(leduc, "strength(count=[2, 2, 2])")


@pytest.mark.filterwarnings("error")
def test_points_that_differ_by_rounding_share_a_cluster():
    points = Points(np.array([[0.3], [0.1 + 0.2]]), city_block)
    assert cluster(points, np.ones(2), 2, 1, np.random.default_rng(0)).labels.tolist() == [0, 0]
